"""Recognise the names and addresses of entities that have several rows each.

Such a column repeats, so it looks like a category. But it has a level for each customer or home,
which says nothing of a new one, and which lets an entity be its own evidence.
"""

import re

import numpy as np

from nearkin.table.identifiers import has_few_values, name_words
from nearkin.table.summaries import Tally
from nearkin.table.text_detection import holds_addresses

_FEWEST_VALUES = 20
_SALES_OF_A_HOME = 2  # on average; an address with more rows is a building's
_MISMATCH = 0.1  # of the rows: two people may share a name, and one may be spelled in two ways

_NAMES_A_PERSON = re.compile(
    r"(?:customer|client|patient|employee|member|student|borrower|applicant|tenant)(?: ?name)?|"
    r"full ?name|(?:.* )?e ?mail(?: address)?"
)
_NAMES_ANYTHING = re.compile(r"(?:.* )?(?:name|company|business|address|phone|telephone|mobile)")


def names_entities(name: str, tally: Tally) -> bool:
    """Say whether a column of strings holds the addresses of homes, or the names of people."""
    tally = tally.present()
    if not _has_many_values(name, tally):
        return False
    if _NAMES_A_PERSON.fullmatch(name_words(name)):
        return True
    return bool(tally.counts.mean() <= _SALES_OF_A_HOME and holds_addresses(name, tally))


def follows_identifier(name: str, tally: Tally, identifier: Tally) -> bool:
    """Say whether a column of strings has a value for each value of an identifier.

    The two then have the same counts of rows, in some order. For a column that is headed like a
    name, nearly the same will do.
    """
    tally = tally.present()
    if not _has_many_values(name, tally):
        return False
    ours, theirs = (np.sort(one.counts)[::-1] for one in (tally, identifier.present()))
    shared = min(len(ours), len(theirs))
    rows, matched = max(ours.sum(), theirs.sum()), np.minimum(ours[:shared], theirs[:shared]).sum()
    allowed = _MISMATCH if _NAMES_ANYTHING.fullmatch(name_words(name)) else 0.0
    return bool(matched >= (1 - allowed) * rows)


def _has_many_values(name: str, tally: Tally) -> bool:
    levels = tally.levels
    is_plain_text = levels.is_text and not levels.ordered
    return is_plain_text and len(levels) >= _FEWEST_VALUES and not has_few_values(name, tally)
