"""Tidy text, compare its spellings, and recognise the words that stand for a missing value."""

import re
import unicodedata
from collections.abc import Iterable

MISSING_WORDS = frozenset(
    {"", "?", "NA", "N/A", "n/a", "NaN", "nan", "NaT", "<NA>", "NULL", "null"}
    | {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!", "#SPILL!", "#CALC!"}
    | {"#GETTING_DATA", "#FIELD!", "#BLOCKED!", "#CONNECT!", "#BUSY!", "#UNKNOWN!"}
)
# These could be levels, but not among numbers or dates. "None" and "-" could mean zero there.
MISSING_AMONG_VALUES = MISSING_WORDS | {".", "na", "Na", "NAN", "Nan", "n.a.", "N/a", "Null"}
TWO_LETTER_CODE = "[A-Z]{2}"
PLACEHOLDER = re.compile(r"[\W_]+|unknown|missing|tb[acd]|n\W?a\W?|null(?: \S+)?", re.I)
HAS_DIGIT = re.compile(r"\d")


def tidy(text: str) -> str:
    """Return the text without stray spaces, and with accents in their composed form.

    >>> tidy("  New   York ")
    'New York'
    """
    return " ".join(unicodedata.normalize("NFC", text).split())


def comparison_key(text: str) -> str:
    """Return the key under which spellings of one level or header are equal.

    >>> comparison_key(" New york") == comparison_key("NEW YORK")
    True
    """
    return tidy(text).casefold()


def comparison_keys(texts: list[str]) -> list[str]:
    """Return the `comparison_key` of each text. One long text is tidied faster than many short.

    >>> comparison_keys([" New  york ", "", "ROME"])
    ['new york', '', 'rome']
    """
    keys = comparison_key("\0".join(texts)).replace(" \0", "\0").replace("\0 ", "\0").split("\0")
    return keys if len(keys) == len(texts) else list(map(comparison_key, texts))


def is_missing_word(text: str) -> bool:
    """Say whether the text stands for a missing value. ``None`` is a level like any other.

    >>> is_missing_word(" NA"), is_missing_word("?"), is_missing_word("None")
    (True, True, False)
    """
    return text.strip() in MISSING_WORDS


def are_two_letter_codes(values: Iterable[str]) -> bool:
    """Say whether most of a column's distinct values are codes, among which ``NA`` is one too.

    >>> are_two_letter_codes(["ZA", "NA", "BW", "?"]), are_two_letter_codes(["yes", "no", "NA"])
    (True, False)
    """
    words = [text.strip() for text in values if not is_missing_word(text)]
    return 2 * sum(map(bool, map(re.compile(TWO_LETTER_CODE).fullmatch, words))) > len(words)
