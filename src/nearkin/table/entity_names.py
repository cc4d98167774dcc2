"""Recognise the names, codes and addresses of entities that have several rows each.

Such a column repeats, so it looks like a category. But it has a level for each customer or home,
which says nothing of a new one, and which lets an entity be its own evidence.
"""

import re

import numpy as np

from nearkin.table.identifiers import has_few_values, name_words
from nearkin.table.postal_codes import named_like_postal_code
from nearkin.table.summaries import Tally
from nearkin.table.text_detection import holds_addresses

_FEWEST_VALUES = 20
_MOST_RESALES = 2  # rows for each value, on average; an address with more is a building's
_MISMATCH = 0.1  # of the rows: two people may share a name, and one may be spelled in two ways

_NAMES_AN_ENTITY = re.compile(
    r"(?:customer|client|patient|employee|member|student|borrower|applicant|tenant)(?: ?name)?|"
    r"full ?name|(?:.* )?e ?mail(?: address)?|(?:.* )?(?:plate|vrm|chassis)"
)
_NAMES_A_TYPE = re.compile(r"\b(?:model|product|item|type|version|variant|trim|spec)\b")
_CODE = re.compile(r"(?=.*\d)(?=.*[A-Z])[A-Z\d][-A-Z\d ]{4,19}")
_NAMES_ANYTHING = re.compile(r"(?:.* )?(?:name|company|business|address|phone|telephone|mobile)")


def names_entities(name: str, tally: Tally) -> bool:
    """Say whether a column of strings holds people's names, or the addresses or codes of things."""
    tally = tally.present()
    if not _has_many_values(name, tally):
        return False
    if _NAMES_AN_ENTITY.fullmatch(name_words(name)):
        return True
    if tally.counts.mean() > _MOST_RESALES:
        return False
    return holds_addresses(name, tally) or _holds_serial_codes(name, tally)


def _holds_serial_codes(name: str, tally: Tally) -> bool:
    """Say whether nearly all cells are capitals and digits of about one length, as on a plate."""
    if _NAMES_A_TYPE.search(name_words(name)) or named_like_postal_code(name):
        return False
    cells = tally.levels.labels
    lengths = [len(cell) for cell in cells if _CODE.fullmatch(cell)]
    return bool(len(lengths) >= 0.9 * len(cells) and np.std(lengths) < 1)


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
