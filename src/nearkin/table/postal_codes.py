"""Recognise columns of postal codes, whose digits name a district and measure nothing."""

import re
from functools import lru_cache

from nearkin.table.identifiers import is_whole, name_words
from nearkin.table.summaries import Tally

_NAME = re.compile(
    r"(?:.* )?(?:(?:zip|postal)(?: ?(?:code|cd))?|(?:post|pin) ?code|zcta|plz|postleitzahl|"
    r"postnummer|(?:code|codigo|código) postal)(?: \d+| plus 4)?"
)
_MEASURED_BY_CODE = re.compile(r"\b(?:by|per|in|of|to|for|from|same)\b")
_CODE = re.compile(r"\d{3,10}(?:\.0)?|\d{2,5}[- ]\d{2,4}")


@lru_cache(maxsize=1 << 14)
def named_like_postal_code(name: str) -> bool:
    """Say whether a name is that of a postal code, and not of something measured for one.

    >>> [named_like_postal_code(name) for name in ("ZipCode", "Site Zip", "Income by zip", "gzip")]
    [True, True, False, False]
    """
    words = name_words(name)
    return bool(_NAME.fullmatch(words)) and not _MEASURED_BY_CODE.search(words)


def holds_postal_codes(name: str, tally: Tally) -> bool:
    """Say whether a column is named like a postal code, and most of its rows have such digits."""
    if not named_like_postal_code(name) or not is_whole(tally.levels):
        return False
    codes = [bool(_CODE.fullmatch(text.strip())) for text in tally.levels.labels]
    with_digits = [any(map(str.isdecimal, text)) for text in tally.levels.labels]
    return bool(2 * tally.counts[codes].sum() > tally.counts[with_digits].sum())
