"""The part of `migration` that converts what an Auto model of format 1 learned."""

from nearkin._utils.stored import State


def migrate_auto(old: State) -> State:
    """Return the fields that an Auto model adds to its training set, given that of format 1."""
    return {"lesson": old["lesson"], "scores": old["scores"]}
