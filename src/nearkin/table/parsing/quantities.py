"""Read a column of numbers or durations, and settle its decimal mark and its unit."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearkin._utils.errors import counted, notify
from nearkin.table.parsing.amounts import DIGIT_CODE, MONEY, PLAIN_NUMBER, NumberParts, split_amount
from nearkin.table.parsing.readings import (
    N_PROBES,
    RARE_SHARE,
    STRAY_UNIT,
    AmbiguousSpellingError,
    Reading,
    ambiguous_spelling,
    as_reading,
    or_as_category,
    probe_values,
    proved_style,
    split_all,
)
from nearkin.table.parsing.text import HAS_DIGIT
from nearkin.table.parsing.times import (
    DAY_SECONDS,
    are_durations,
    duration_seconds,
    durations_as_numbers,
)
from nearkin.table.units import find_unit, is_known_unit

_MAIN_UNIT = 0.8  # the share of the rows from which a unit makes any other a stray one
_MANY_RANGES = 30  # fewer distinct ranges, such as age bands, are categories
_NUMBER_WORDS = {
    re.compile(r"floor|storey|story", re.I): dict.fromkeys(
        ["ground", "ground floor", "g", "gf"], "0"
    )
    | dict.fromkeys(["basement", "lower ground"], "-1"),
    re.compile(r"bed|bhk", re.I): {"studio": "0"},
}
"""By the pattern of a column's name, the words that stand for numbers in it."""


def read_numbers(
    values: Sequence[str],
    column: object,
    *,
    decimal: str | None = None,
    counts: ArrayLike | None = None,
    required: bool = False,
    unit: str | None = None,
    placeholders: Collection[str] = (),
) -> Reading | None:
    """Read a column's distinct values as numbers, or return None if they are something else.

    A percentage is read as a fraction, as spreadsheets do, and a range as its midpoint. A word
    without a digit is a missing value, but for a few such as ``Ground`` among floors. Digits with a
    leading zero, or too many for a float, are codes and not numbers.

    Parameters
    ----------
    values : sequence of str
    column : object
        The column's name, for messages.
    decimal : {".", ","}, optional
        The decimal mark, where the values do not show it. Without it, ``1.234`` has a decimal
        point and ``1,234`` is an error.
    counts : array-like, optional
        The rows that hold each value, to tell a stray word from a level such as ``3+``.
    required : bool, default=False
        The column is known to hold numbers: anything else is an error, and None is not returned.
        Durations such as ``2h 50m`` are then minutes, and times such as ``16:30`` are hours.
    unit : str, optional
        The unit to convert into; by default the commonest. A value in a unit that does not
        convert is missing.
    placeholders : collection of str
        Words that are known to stand for a missing value in this column.

    Examples
    --------
    >>> read_numbers(["1.234,5 €", "(12,50 €)", "NA"], "price").values
    array([1234.5,  -12.5,    nan])
    >>> read_numbers(["256GB", "1TB", "100 - 200 GB", "-"], "disk").values
    array([ 256., 1024.,  150.,   nan])
    >>> read_numbers(["02134", "10001"], "zip") is None
    True
    """
    if are_durations(values, unit):
        return durations_as_numbers(values, column, unit) if required else None
    rows = np.ones(len(values), int) if counts is None else np.asarray(counts)
    written, values = values, _words_as_numbers(values, column, placeholders)
    if not required and not _mostly_numbers(values, rows):
        return None
    split = split_all(values, split_amount, "number", column, rows, required, placeholders)
    if split is None or (
        not required and any(DIGIT_CODE.fullmatch(text.strip()) for text in values)
    ):
        return None
    parts, words = split
    units = _settle_units(values, parts, rows, column, required, unit)
    if units is None:
        return None
    unit, factors = units
    decimal = _decimal_mark({values[at]: parts[at] for at in factors}, column, decimal)
    numbers = np.full(len(values), np.nan)
    numbers[list(factors)] = [parts[at].value(decimal or ".") * factors[at] for at in factors]
    worded: dict[str, list[int]] = {}
    for at in factors if values is not written else ():
        if values[at] != written[at]:
            worded.setdefault(f"read as {values[at]}", []).append(at)
    described = worded | {
        "read as the middle of the range": [at for at in factors if parts[at].upper],
        f"converted to {unit or 'plain numbers'}": [at for at in factors if factors[at] != 1],
        STRAY_UNIT: [at for at in parts if at not in factors],
    }
    notices = tuple(
        f"Column {column!r} has {counted(int(rows[some].sum()), 'value')} such as "
        f"{written[some[0]]!r}, {what}."
        for what, some in described.items()
        if some
    )
    return Reading(numbers, decimal, unit, words, notices)


def read_durations(
    values: Sequence[str],
    column: object,
    *,
    counts: ArrayLike | None = None,
    required: bool = False,
    placeholders: Collection[str] = (),
) -> Reading | None:
    """Read a column's distinct values as durations in days, or return None if they are not.

    The parameters are those of :func:`read_numbers`. ``2:50`` is hours and minutes. Where
    durations are ``required``, a column of plain numbers is taken as it is.

    >>> read_durations(["2h 24m", "PT12H", "1 day, 6:00:00", "36:00"], "takes").values
    array([0.1 , 0.5 , 1.25, 1.5 ])
    """
    probes = probe_values(values)
    if required and probes and all(PLAIN_NUMBER.fullmatch(text.strip()) for text in probes):
        days = read_numbers(values, column, required=True, unit="days", placeholders=placeholders)
        return days and days._replace(style=None, unit=None)
    split = split_all(values, duration_seconds, "duration", column, counts, required, placeholders)
    return as_reading(split, len(values), DAY_SECONDS)


def _words_as_numbers(
    values: Sequence[str], column: object, placeholders: Collection[str]
) -> Sequence[str]:
    """Replace the words that stand for numbers in a column of this name."""
    for pattern, numbers in _NUMBER_WORDS.items():
        if pattern.search(str(column)):
            return [
                text if text.strip() in placeholders else numbers.get(text.strip().casefold(), text)
                for text in values
            ]
    return values


def _mostly_numbers(values: Sequence[str], rows: NDArray[Any]) -> bool:
    """Say whether the values are not, in the main, bands such as ``10-19`` or codes like ``4B``."""
    probes = filter(None, map(split_amount, probe_values(values)))
    if not any(part.upper or part.doubtful for part in probes):
        return True
    parts = {at: part for at, text in enumerate(values) if (part := split_amount(text))}
    ranges = [at for at, part in parts.items() if part.upper]
    if 2 * rows[ranges].sum() > rows[list(parts)].sum():
        in_order = len(parts) == sum(map(bool, map(HAS_DIGIT.search, values)))
        return in_order and len(ranges) >= _MANY_RANGES
    doubtful = [at for at, part in parts.items() if part.doubtful]
    if rows[doubtful].sum() <= RARE_SHARE * rows[list(parts)].sum():
        return True
    # An unknown word that touches the digits is a unit if nearly every value has it.
    words = Counter(part.unit for part in parts.values())
    word, count = words.most_common(1)[0]
    quantities = {find_unit(word).quantity for word in words}
    if len(quantities) == 1 and len(words) > 1:
        return True
    is_unit = len(word) > 1 or (is_known_unit(word) and word != "")
    return is_unit and count >= max(3, _MAIN_UNIT * len(values) - 1)


def _settle_units(
    values: Sequence[str],
    parts: dict[int, NumberParts],
    rows: NDArray[Any],
    column: object,
    required: bool,
    unit: str | None,
) -> tuple[str | None, dict[int, float]] | None:
    """Return the column's unit, and what to multiply each value by that converts into it.

    None says that no unit prevails, so that the column is text. Zero needs no unit, and a number
    without one is in the column's.
    """
    if unit is None and not any(part.unit for part in parts.values()):
        return None, dict.fromkeys(parts, 1.0)
    totals: Counter[str] = Counter()
    examples = {}
    for at, part in parts.items():
        if part.digits.strip("0.,"):
            totals[part.unit] += int(rows[at])
            examples[part.unit] = values[at]
    if any(re.fullmatch(MONEY, word) for word in totals):
        del totals[""]  # a currency sign is often typed on some rows only

    def quantity(word: str) -> str:
        return find_unit(word).quantity

    def is_money_amount(word: str) -> bool:
        return quantity(word) == "count" or bool(re.fullmatch(MONEY, word))

    def converts(word: str, into: str) -> bool:
        counts = "count" in (quantity(word), quantity(into))
        with_money = counts and is_money_amount(word) and is_money_amount(into)
        return not word or with_money or quantity(word) == quantity(into)

    if unit is None and totals:
        words = sorted(totals, key=lambda word: (-totals[word], find_unit(word).size, word))
        mainly_bare = totals[""] >= _MAIN_UNIT * totals.total()
        covered = {
            into: sum(totals[word] for word in words if converts(word, into))
            for into in words[:N_PROBES]
        }
        unit = "" if mainly_bare else max(covered, key=covered.__getitem__)
        strays = [word for word in words if not converts(word, unit)]
        if "%" in totals and "" in totals:  # 30 among percentages may be 30% or 3000%
            unit, strays, covered["%"] = "%", [""], 0
        if strays and covered[unit] < _MAIN_UNIT * totals.total():
            shown = examples[unit], examples[strays[0]]
            problem = f"Column {column!r} mixes units, as in {shown[0]!r} and {shown[1]!r}"
            if required or all(is_known_unit(word) or not word[0].isalpha() for word in words):
                raise ValueError(or_as_category(f"{problem}. Write them alike", column))
            notify(f"{problem}, so it is read as text.")
            return None
    into = unit or ""
    factors = {
        at: find_unit(part.unit).size / find_unit(into).size if part.unit else 1.0
        for at, part in parts.items()
        if converts(part.unit, into) or not part.digits.strip("0.,")
    }
    # A sign or a percentage means the same in any column, so there is nothing to remember.
    is_sign = into == "%" or re.fullmatch(MONEY, into)
    return None if is_sign else unit, factors


def _decimal_mark(numbers: dict[str, NumberParts], column: object, given: str | None) -> str | None:
    styles_by_text = {text: number.marks for text, number in numbers.items()}
    mark = proved_style(styles_by_text, column, "decimal points and decimal commas") or given
    if mark:
        return mark
    for text, number in numbers.items():
        if number.unit in ("$", "£") and "," in number.digits:
            return "."
        if "," in number.digits or ("." in number.digits and number.unit in ("€", "EUR")):
            raise ambiguous_number(text, column)
    return None


def ambiguous_number(text: str, column: object) -> AmbiguousSpellingError:
    """Return the error for a number whose one mark may set off decimals or thousands."""
    problem = (
        f"Column {column!r} has numbers such as {text!r}, and none shows whether the mark sets "
        "off decimals or thousands. Name the decimal mark with "
    )
    return ambiguous_spelling(problem, column, "decimal", ".", ",")
