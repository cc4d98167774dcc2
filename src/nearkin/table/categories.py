"""The distinct values of a column, and how another column's values are found among them."""

from collections.abc import Callable, Sequence
from decimal import Decimal, InvalidOperation
from functools import cached_property
from itertools import repeat
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nearkin.distances.points import MISSING, UNSEEN
from nearkin.table.parsing import (
    MISSING_WORDS,
    are_two_letter_codes,
    comparison_key,
    is_missing_word,
    level_key,
    tidy,
)
from nearkin.table.parsing.text import HAS_DIGIT

Codes = NDArray[np.int32]

TRUTH = {"false": 0, "true": 1}


def label(value: object) -> str:
    """Return a value as text, the same for 3 and 3.0.

    >>> label(3.0), label(2.5), label(True)
    ('3', '2.5', 'True')
    """
    if isinstance(value, float | np.floating) and abs(float(value)) < 1e18 and value == int(value):
        return str(int(value))
    return str(value)


def unpadded(text: str) -> str:
    """Return a code of digits without its leading zeros, as a spreadsheet would save it.

    >>> unpadded("007"), unpadded("00"), unpadded("07a")
    ('7', '0', '07a')
    """
    text = text.strip()
    return text.lstrip("0") or "0" if text.isdecimal() else text


def _by_value(text: str) -> object:
    """Return the key under which ``007`` equals 7, and ``TRUE`` equals 1."""
    text = comparison_key(text)
    try:
        number = Decimal(TRUTH.get(text, text))
    except InvalidOperation:
        return text
    return number if number.is_finite() else text


class Levels:
    """Distinct values: strings, booleans or numbers. Never changed, so slices of a table share it.

    Attributes
    ----------
    values : ndarray
        Of dtype object for strings.
    ordered : bool
        Whether their order means something.
    """

    def __init__(self, values: NDArray[Any] | Sequence[str], ordered: bool = False) -> None:
        self.values = values if isinstance(values, np.ndarray) else np.array(values, object)
        self.ordered = ordered
        self.is_text = self.values.dtype.kind == "O"
        # Caches: the values parsed as numbers or dates, lookup tables, and the last `find`.
        self.readings: dict[tuple[str, str | None], NDArray[np.float64]] = {}
        self._indexes: dict[Callable[[str], object], dict[object, int]] = {}
        self._spellings: dict[Callable[[str], object], NDArray[np.object_]] = {}
        self._last_find: tuple[NDArray[Any], bool, Codes] | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        return f"Levels({self.values!r}, ordered={self.ordered})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.values, self.ordered)

    @cached_property
    def labels(self) -> list[str]:
        """The values as text."""
        return self.values.tolist() if self.is_text else [label(value) for value in self.values]

    @cached_property
    def missing(self) -> NDArray[np.bool_]:
        """Which of the values are words for a missing value. ``NA`` among codes is not."""
        if not self.is_text or MISSING_WORDS.isdisjoint(map(str.strip, self.labels)):
            return np.zeros(len(self), bool)
        missing = np.fromiter(map(is_missing_word, self.labels), bool, len(self))
        doubtful = [at for at in np.flatnonzero(missing) if self.labels[at].strip() == "NA"]
        if doubtful and are_two_letter_codes(self.labels):
            missing[doubtful] = False
        return missing

    @cached_property
    def has_digits(self) -> bool:
        """Whether some of the values could spell a number or a date."""
        return self.is_text and any(map(HAS_DIGIT.search, self.labels))

    @cached_property
    def is_boolean(self) -> bool:
        """Whether the values are true and false, however spelled."""
        return 0 < len(self) <= 2 and all(comparison_key(text) in TRUTH for text in self.labels)

    @cached_property
    def key(self) -> Callable[[str], str]:
        """The function that gives all spellings of one level the same text."""
        return level_key(self.labels) if self.is_text else comparison_key

    @cached_property
    def is_clean(self) -> bool:
        """Whether no value is missing, has stray spaces or is another spelling of another."""
        if not self.is_text:
            return True
        whole = "\0".join(self.labels)  # one long text is checked faster than many short ones
        key = str.casefold if whole.isascii() and self.key is comparison_key else self.key
        return (
            not self.missing.any()
            and tidy(whole) == whole
            and not (" \0" in whole or "\0 " in whole)
            and (
                (key is str.casefold and (whole.isupper() or whole.islower()))
                or len(set(map(key, self.labels))) == len(self)
            )
        )

    @cached_property
    def sorting(self) -> tuple["Levels", NDArray[np.intp]]:
        """The levels in their own order if they have one, else sorted; and where each was."""
        if self.ordered:
            return self, np.arange(len(self))
        if self.is_text:
            order = np.array(sorted(range(len(self)), key=self.labels.__getitem__), np.intp)
        else:
            order = np.argsort(self.values)
        return Levels(self.values[order]), order

    def take(self, kept: NDArray[Any]) -> "Levels":
        """Return some of the levels."""
        taken = Levels(self.values[kept], self.ordered)
        taken._spellings = {key: spelled[kept] for key, spelled in self._spellings.copy().items()}
        return taken

    def plus(self, new: "Levels") -> "Levels":
        """Return these levels followed by some others, in no meaningful order."""
        if self.values.dtype.kind in "fiu" and new.values.dtype.kind in "fiu":
            return Levels(np.concatenate([self.values, new.values]))
        joined = Levels([*self.labels, *new.labels])
        for key, spelled in self._spellings.copy().items():
            joined._spellings[key] = np.concatenate([spelled, new._spelled(key)])
        return joined

    def find(self, other: "Levels", match_case: bool = False) -> Codes:
        """Return the code among these levels of each of ``other``'s values, followed by `MISSING`.

        Indexing the result with ``other``'s codes therefore recodes them. Spaces, letter
        case and the spelling of a number are forgiven where only one level can be meant.

        >>> Levels(["blue", "red"]).find(Levels([" Red", "green", "NA"])).tolist()
        [1, -2, -1, -1]
        """
        last = other._last_find
        if last and last[0] is self.values and last[1] == match_case:
            return last[2]
        matches: Any
        if "sorting" in vars(other) and other.sorting[0] is self:  # the training rows' own
            matches = np.empty(len(self), np.int32)
            matches[other.sorting[1]] = np.arange(len(self))
        elif len(self) and self.values.dtype.kind == other.values.dtype.kind != "O":
            levels, order = Levels(self.values).sorting if self.ordered else self.sorting
            order = order[np.searchsorted(levels.values, other.values).clip(max=len(self) - 1)]
            matches = np.where(self.values[order] == other.values, order, UNSEEN)
            if self.values.dtype.kind == "f" and self.values.dtype != other.values.dtype:
                # 0.1 differs between float32 and float64, but is written alike.
                matches = np.where(matches == UNSEEN, self._find_labels(other, True), matches)
        else:
            matches = self._find_labels(other, match_case)
        codes = np.empty(len(matches) + 1, np.int32)
        codes[:-1], codes[-1] = matches, MISSING
        other._last_find = self.values, match_case, codes
        return codes

    def exact_code(self, cell: object) -> int:
        """Return the code of the level that a string spells exactly; else `UNSEEN`."""
        return self._index(str).get(cell, UNSEEN) if type(cell) is str else UNSEEN

    def _find_labels(self, other: "Levels", match_case: bool) -> list[int]:
        matches = list(map(self._index(str).get, other.labels, repeat(UNSEEN)))
        if UNSEEN not in matches:
            return matches
        keys: list[Callable[[str], object]] = [tidy] if match_case else [tidy, comparison_key]
        if not match_case and self.key is not comparison_key:
            keys.append(self.key)
        keys.append(unpadded if self.is_text and other.is_text else _by_value)

        def guess(text: str) -> int:
            if is_missing_word(text):
                return self._index(tidy).get(tidy(text), MISSING)
            guesses = (self._index(key).get(key(text), UNSEEN) for key in keys)
            return next((code for code in guesses if code != UNSEEN), UNSEEN)

        pairs = zip(matches, other.labels, strict=True)
        return [guess(text) if code == UNSEEN else code for code, text in pairs]

    def _index(self, key: Callable[[str], object]) -> dict[object, int]:
        """Map each key to the one level that has it, or to `UNSEEN` if several do."""
        if key not in self._indexes:
            spellings = self.labels if key is str else self._spelled(key).tolist()
            index: dict[object, int] = dict(zip(spellings, range(len(self)), strict=True))
            if len(index) < len(self):
                shared = [text for code, text in enumerate(spellings) if index[text] != code]
                index.update(dict.fromkeys(shared, UNSEEN))
            self._indexes[key] = index
        return self._indexes[key]

    def _spelled(self, key: Callable[[str], object]) -> NDArray[np.object_]:
        """Return each level's key. These are slow to make, so `take` and `plus` hand them on."""
        if key not in self._spellings:
            keys = self.labels if key is tidy and self.is_clean else map(key, self.labels)
            self._spellings[key] = np.fromiter(keys, object, len(self))
        return self._spellings[key]

    @classmethod
    def union(cls, parts: Sequence["Levels"]) -> tuple["Levels", list[Codes]]:
        """Return the levels of all the parts, and for each part what `find` would give."""
        first = parts[0]
        if all(part is first for part in parts):
            union, matches = first, [np.arange(len(first))] * len(parts)
        elif not first.ordered and all(part.values.dtype.kind in "fiu" for part in parts):
            union = cls(np.unique(np.concatenate([part.values for part in parts])))
            matches = [np.searchsorted(union.values, part.values) for part in parts]
        else:
            index: dict[str, int] = {}
            matches = [
                np.array([index.setdefault(text, len(index)) for text in part.labels], int)
                for part in parts
            ]
            union = first if len(index) == len(first) else cls(list(index))
        return union, [np.append(codes, MISSING).astype(np.int32) for codes in matches]

    def state(self) -> dict[str, Any]:
        """Return the levels as JSON values and arrays."""
        return {"values": self.labels if self.is_text else self.values, "ordered": self.ordered}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild what `state` described."""
        return cls(state["values"], state["ordered"])
