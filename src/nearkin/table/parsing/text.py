"""Tidy text, compare its spellings, and recognise the words that stand for a missing value."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable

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

_OTHER_WIDTH = re.compile("[\uff01-\uffee]+")  # full-width letters and digits, half-width kana
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_ANSWERS = dict.fromkeys(["yes", "y", "true", "t", "1"], "yes")
_ANSWERS |= dict.fromkeys(["no", "n", "false", "f", "0"], "no")
_OTHER_ANSWERS = 2  # such as "Unknown" and "Maybe"
_MOST_SPELLINGS = 100


def tidy(text: str) -> str:
    """Return the text without stray spaces, and with accents in their composed form.

    >>> tidy("  New   York ")
    'New York'
    """
    return " ".join(unicodedata.normalize("NFC", text).split())


def comparison_key(text: str) -> str:
    """Return the key under which spellings of one level or header are equal.

    Spaces, letter case, the width of characters and invisible marks make no difference.

    >>> comparison_key(" New york") == comparison_key("NEW YORK")
    True
    """
    if not text.isascii():
        text = _INVISIBLE.sub("", text)
        text = _OTHER_WIDTH.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text)
    return tidy(text).casefold()


def answer_key(text: str) -> str:
    """Return the `comparison_key`, with one key for all spellings of yes, and one for no."""
    key = comparison_key(text)
    return _ANSWERS.get(key, key)


def level_key(labels: Collection[str]) -> Callable[[str], str]:
    """Return the key for a column with these distinct values: `answer_key` if they are yes and no.

    >>> level_key(["Y", "Yes", "no", "Unknown"])("Y"), level_key(["N", "S", "E", "W"])("N")
    ('yes', 'n')
    """
    if len(labels) > _MOST_SPELLINGS:
        return comparison_key
    keys = {answer_key(text) for text in labels if not is_missing_word(text)}
    others = keys - {"yes", "no"}
    # Among other letters or numbers, "T" and "1" are codes.
    are_words = all(len(key) > 2 and not HAS_DIGIT.search(key) for key in others)
    are_answers = keys >= {"yes", "no"} and len(others) <= _OTHER_ANSWERS and are_words
    return answer_key if are_answers else comparison_key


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
