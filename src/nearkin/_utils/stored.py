"""Tie the fields of a model file to the attributes that hold them in memory."""

from collections.abc import Mapping
from typing import Any

State = dict[str, Any]
"""Part of a model file: nested dicts and lists of JSON values and NumPy arrays."""


class StoredFields:
    """The stored fields of one record, each given as ``name_in_the_file="attribute"``.

    The names in the file are a promise to users, and are listed in docs/model-format.md. An
    attribute can be renamed freely, by changing the right-hand side alone.

    Examples
    --------
    >>> stored = StoredFields(real_part="real", imaginary_part="imag")
    >>> state = stored.of(1 + 2j)
    >>> state
    {'real_part': 1.0, 'imaginary_part': 2.0}
    >>> complex(**stored.arguments(state))
    (1+2j)
    """

    def __init__(self, **attributes: str) -> None:
        self._attributes = attributes

    def of(self, record: object) -> State:
        """Return a record's values, under their names in the file."""
        return {name: getattr(record, attribute) for name, attribute in self._attributes.items()}

    def arguments(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """Return stored values under the names of their attributes, to build the record from."""
        return {attribute: state[name] for name, attribute in self._attributes.items()}
