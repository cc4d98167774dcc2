"""Recognise identifier columns by their names and values.

An identifier has one of three roles. It names an *entity*, such as a patient or a parcel; it is a
*counter*, which only numbers the rows of one file; or it has few values, each on many rows, and
serves as a category.
"""

import re
from functools import lru_cache
from heapq import nsmallest
from itertools import count
from typing import Literal

import numpy as np

from nearkin.table.categories import Levels
from nearkin.table.summaries import Tally

FILE_ROW = "file_row_id"
"""The column that the commands add to a table with no identifier: its rows' numbers, from 1.

It is named like an identifier, so that a refit needs no setting for it.
"""

_MOST_LEVELS = 1000  # of an identifier that serves as a category
_FEWEST_VALUES = 20  # from which to tell labels from measurements
_MANY_CODES, _SAMPLED_CODES = 10_000, 200
_COUNTER_DENSITY = 0.8  # a counter may skip the rows that were filtered out

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+|#|№")
_THING = (
    "account|acct|agent|applicant|application|article|asset|badge|booking|card|case|claim|client|"
    "contract|cust|customer|device|document|driver|emp|employee|invoice|item|listing|loan|machine|"
    "member|mls|order|parcel|part|participant|patient|person|personnel|phone|policy|product|"
    "property|record|reference|registration|respondent|review|sample|serial|shop|staff|store|"
    "student|subject|supplier|ticket|transaction|user|vehicle|vendor|kunden|personal|artikel"
)
_NUMBER = "number|no|nr|nbr|nummer|#|№"
_ROW_NUMBER = re.compile(
    rf"|unnamed(?: \d+)?|index level \d+|index|(?:file )?row ?(?:id|names?|index|num|{_NUMBER})"
)
_IDENTIFIER = re.compile(
    r"(?:.* )?(?:id|pid|uid|uuid|guid|identifier)(?: \d+)?|id .*|"
    rf"(?:{_THING})id|(?:.* )?(?:{_THING}|id|identification) ?(?:{_NUMBER}|key|ref)|"
    rf"(?:.* )?(?:apn|sku|mrn|ssn|vin|isbn|upc|ean|gtin|iban)(?: (?:{_NUMBER}|code))?"
)
_POSSIBLE_IDENTIFIER = re.compile(
    rf"(?:.* )?(?:{_NUMBER}|num|key|ref)|(?:{_THING}) ?(?:num|code)|"
    r"parcel|account|acct|mls|serial|pin|folio|patient|employee|subject|customer|participant"
)
_MEASUREMENT = re.compile(
    r"\b(?:of|per|total|count|avg|mean|max|min|year|quarter|month|week|day|hour|floor|step|cycle|"
    r"atomic|mass|mach|reynolds|wave|octane|zip|post|postal)\b|^(?:number|num|no|nr|n|#) ."
)


def name_words(name: str) -> str:
    """Return a name's words in lower case, split at punctuation and at camel case.

    >>> name_words("pickupGPSLat2"), name_words("DIRECCIÓN")
    ('pickup gps lat 2', 'dirección')
    """
    return " ".join(_WORD.findall(name.lower() if name.isupper() else name)).lower()


def _named_like_row_number(name: str) -> bool:
    return not name.strip() or bool(name_words(name) and _ROW_NUMBER.fullmatch(name_words(name)))


@lru_cache(maxsize=1 << 14)
def named_like_identifier(name: str) -> bool:
    """Say whether a name is that of an identifier or of an unnamed index.

    >>> [named_like_identifier(name) for name in ("storeId", "MLS #", "paid", "# Baths")]
    [True, True, False, False]
    """
    return _named_like_row_number(name) or bool(_IDENTIFIER.fullmatch(name_words(name)))


@lru_cache(maxsize=1 << 14)
def may_be_identifier(name: str) -> bool:
    """Say whether a column of this name could be an identifier, if its values agree.

    >>> [may_be_identifier(name) for name in ("Kennel No.", "Number of rooms", "Week number")]
    [True, False, False]
    """
    words = name_words(name)
    possible = _POSSIBLE_IDENTIFIER.fullmatch(words) and not _MEASUREMENT.search(words)
    return named_like_identifier(name) or bool(possible)


def is_whole(levels: Levels) -> bool:
    """Say whether no value is a fraction: a pipe's ID is its inner diameter, a measurement."""
    return levels.values.dtype.kind != "f" or bool((levels.values == levels.values.round()).all())


def is_identifier(name: str, tally: Tally) -> bool:
    """Say whether a column's name and values are those of an identifier, in any role.

    A doubtful name, such as ``Kennel No.``, needs many values that look like labels: a counter,
    codes with letters and digits, or numbers that all have the same four or more digits.
    """
    if not may_be_identifier(name) or not is_whole(tally.levels):
        return False
    if named_like_identifier(name):
        return True
    tally = tally.present()
    if len(tally.levels) < _FEWEST_VALUES or has_few_values(name, tally):
        return False
    tally = lowest_values(tally)
    labels = [text.strip() for text in tally.levels.labels]
    if not all(map(str.isdecimal, labels)):
        return not any(re.fullmatch(r"\W*[\d.,' ]+\W*|\D+", text) for text in labels)
    widths = set(map(len, labels))
    if len(widths) == 1 and min(widths) >= 4:
        return True
    return _is_run(tally) and bool(tally.counts.max() <= 3 * np.median(tally.counts))


def sample_of_codes(name: str, tally: Tally) -> Tally | None:
    """Return a sample that can stand for very many distinct strings, such as ``C-1041``, or None.

    It can where no cell in it is a whole number, as those of a counter are, and either the column
    is named like an identifier or each cell is one word with a letter.
    """
    n_levels = len(tally.levels)
    if n_levels <= _MANY_CODES or tally.levels.ordered or 25 * n_levels < 24 * tally.counts.sum():
        return None
    sample = tally.take(np.arange(_SAMPLED_CODES) * n_levels // _SAMPLED_CODES)
    cells = [text.strip() for text in sample.present().levels.labels]
    if any(map(str.isdecimal, cells)):
        return None
    are_words = all(len(cell.split()) == 1 and any(map(str.isalpha, cell)) for cell in cells)
    return sample if are_words or named_like_identifier(name) else None


def has_few_values(name: str, tally: Tally) -> bool:
    """Say whether an identifier has few values, each on many rows, as ``store_id`` has."""
    counts = tally.present().counts
    if not 1 < len(counts) <= _MOST_LEVELS or _named_like_row_number(name):
        return False
    if np.median(counts) < 5:  # one placeholder on many rows makes no category of the others
        return False
    rows_each = counts.mean()
    return bool(rows_each >= max(10, len(counts)) or (rows_each >= 20 and len(counts) <= 100))


def identifier_role(name: str, tally: Tally) -> Literal["entity", "counter", "label"]:
    """Say whether an identifier names an entity, counts the rows, or only labels them.

    Row positions, fractions and a constant only label rows.
    """
    tally = lowest_values(tally)
    if len(tally.levels) < 2 or _named_like_row_number(name) or not is_whole(tally.levels):
        return "label"
    return "counter" if tally.counts.max() == 1 and _is_run(tally) else "entity"


def lowest_values(tally: Tally) -> Tally:
    """Return as much of an identifier's tally as settles its role: that of its lowest values.

    The parts of a table may each be cut in this way before their tallies are merged.
    """
    tally = tally.present()
    levels = tally.levels
    if len(levels) <= _MOST_LEVELS:
        return tally
    if not levels.is_text:
        return tally.take(np.sort(np.argsort(levels.values)[: _MOST_LEVELS + 1]))
    labels = levels.labels
    lowest = nsmallest(_MOST_LEVELS + 1, zip(map(len, labels), labels, count()))
    return tally.take(np.sort([at for _, _, at in lowest]))


def _is_run(tally: Tally) -> bool:
    """Say whether the values are whole numbers that go up from 0 or 1, with few left out."""
    labels = [text.strip() for text in tally.levels.labels]
    if not all(text.isdecimal() and len(text) < 19 for text in labels):
        return False
    numbers = list(map(int, labels))
    starts_low = min(numbers) <= 1 + len(numbers) // 50
    return starts_low and len(numbers) >= _COUNTER_DENSITY * max(numbers)
