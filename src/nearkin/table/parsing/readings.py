"""What the readers share: applying a parser to a column, the `Reading`, and the errors."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearkin._utils.errors import Message, Setting, counted, listing, notify
from nearkin.table.parsing.text import HAS_DIGIT, MISSING_AMONG_VALUES, PLACEHOLDER

N_PROBES = 12
RARE_SHARE = 0.05
_MANY_VALUES = 8  # distinct ones: with fewer, a common word among them may be a category too
STRAY_UNIT = "in another unit, taken as missing"


class Reading(NamedTuple):
    """A column's values, parsed.

    Attributes
    ----------
    values : ndarray
        float64 with NaN for a missing value, or datetime64[us] with NaT, in the order given.
    style : str or None
        The decimal mark or date order that the values proved, or else the one passed in.
    unit : str or None
        The unit that the numbers are in, if any value has one; "" if only stray values do.
    placeholders : tuple of str
        The words, other than the usual ones, that were taken as missing values.
    notices : tuple of str
        What the user should know of ranges and of units that were converted or left out.
    """

    values: NDArray[Any]
    style: str | None
    unit: str | None = None
    placeholders: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()

    @property
    def has_stray_units(self) -> bool:
        """Whether some values are missing because of their unit. The last notice says so."""
        return any(notice.endswith(f"{STRAY_UNIT}.") for notice in self.notices)

    def conventions(self) -> dict[str, Any]:
        """Return the arguments with which later rows of the column are read in the same way."""
        unit = {} if self.unit is None else {"unit": self.unit}
        return unit | ({"placeholders": list(self.placeholders)} if self.placeholders else {})


class AmbiguousSpellingError(ValueError):
    """The values can be read in two ways, and nothing says which."""


def placeholder_notice(column: object, rows_by_word: dict[str, int]) -> str:
    """Say which words of a column were taken as missing values, and in how many cells."""
    words = (f"{word!r} ({counted(rows, 'cell')})" for word, rows in rows_by_word.items())
    return f"Taken as missing in {column!r}: {listing(words, 10, 'words')}."


def or_as_category(advice: str, column: object) -> Message:
    """Add to an error's advice that the column could be read as a category."""
    setting = Setting("columns", {column: "category"})
    return Message(advice, ", or make it a category with ", setting, ".")


def ambiguous_spelling(
    problem: str, column: object, name: str, one: str, other: str
) -> AmbiguousSpellingError:
    """Return an error that offers two values of a setting, which files and models both take."""
    where = f"in ReadOptions, or for a model as in columns={ {column: {name: one}}!r}"
    last = Setting(name, other, python=f"{name}={other!r} ({where})")
    return AmbiguousSpellingError(Message(problem, Setting(name, one), " or ", last, "."))


class _Split(NamedTuple):
    parts: dict[int, Any]  # of the values that are not missing, by position
    placeholders: tuple[str, ...]


def probe_values(values: Sequence[str]) -> list[str]:
    """Return an even sample of the values that hold a digit."""
    return list(filter(HAS_DIGIT.search, values[:: max(1, len(values) // N_PROBES)]))


def split_all(
    values: Sequence[str],
    split: Callable[[str], Any],
    what: str,
    column: object,
    counts: ArrayLike | None,
    required: bool,
    placeholders: Collection[str],
) -> _Split | None:
    """Parse each value that is not missing with ``split``; None if the column is of another kind.

    ``what`` names the kind in messages, such as "date". The other parameters are those of
    `read_numbers`. A few words without a digit are placeholders; a few other strays are an error.
    """
    if not required:
        probes = probe_values(values)
        if not probes or 3 * sum(split(text) is not None for text in probes) < len(probes):
            return None
    tried = {
        position: split(text)
        for position, text in enumerate(values)
        if text.strip() not in MISSING_AMONG_VALUES
    }
    parts = {position: part for position, part in tried.items() if part is not None}
    unparsed = [position for position, part in tried.items() if part is None]
    rows = np.ones(len(values)) if counts is None else np.asarray(counts)

    def are_rare(some: list[int]) -> bool:
        return len(some) <= len(parts) and rows[some].sum() <= RARE_SHARE * rows[list(tried)].sum()

    words = [at for at in unparsed if not HAS_DIGIT.search(values[at])]
    few_words = len(parts) >= _MANY_VALUES and len(words) <= 3 + len(parts) // 10
    if not (parts and (required or few_words or are_rare(words))):
        words = [
            at
            for at in words
            if values[at].strip() in placeholders or PLACEHOLDER.fullmatch(values[at].strip())
        ]
    if not (unparsed := sorted(set(unparsed).difference(words))):
        named = tuple(sorted({values[at].strip() for at in words}))
        return _Split(parts, named) if parts or required else None
    problem = f"Column {column!r} holds {what}s, but {values[unparsed[0]]!r} is not one"
    if len(unparsed) > 1:
        problem += f" (nor {'is 1 other value' if len(unparsed) == 2 else 'are other values'})"
    as_missing = Setting("gaps", "WORD", python="ReadOptions(gaps=...)")
    remedy = Message(
        f"{problem}. Correct it, or empty the cell (", as_missing, " reads a word as missing)"
    )
    if required:
        raise ValueError(Message(remedy, "."))
    if len(parts) < len(unparsed):
        return None
    if are_rare(unparsed) or (len(parts) >= _MANY_VALUES and len(unparsed) <= 2):
        raise ValueError(or_as_category(remedy, column))
    notify(f"{problem}, so the column is read as text.")
    return None


def as_reading(split: _Split | None, size: int, divisor: float) -> Reading | None:
    """Return the `Reading` of ``size`` values that were split into numbers, over a divisor."""
    if split is None:
        return None
    numbers = np.full(size, np.nan)
    numbers[list(split.parts)] = list(split.parts.values())
    return Reading(numbers / divisor, None, placeholders=split.placeholders)


def proved_style(styles_by_text: dict[str, set[str]], column: object, both: str) -> str | None:
    """Return the style that some value requires, given the styles that can parse each value."""
    needs = {min(styles): text for text, styles in styles_by_text.items() if len(styles) == 1}
    if len(needs) > 1:
        one, other = needs.values()
        problem = f"Column {column!r} mixes {both}, as in {one!r} and {other!r}. Write them alike"
        raise ValueError(or_as_category(problem, column))
    return next(iter(needs), None)
