"""Parse missing values, numbers, dates, durations and times of day as people write them.

The readers take the distinct values of one column of text, because only the whole column can say
whether ``1,234`` is over a thousand or ``03/04/2025`` is in March. What the values prove always
wins; the ``decimal`` and ``date_order`` arguments settle only what the values leave open.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearkin._utils.errors import Message, Setting, counted, listing, notify
from nearkin.table.units import find_unit, is_known_unit

MISSING_WORDS = frozenset(
    {"", "?", "NA", "N/A", "n/a", "NaN", "nan", "NaT", "<NA>", "NULL", "null"}
    | {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!", "#SPILL!", "#CALC!"}
    | {"#GETTING_DATA", "#FIELD!", "#BLOCKED!", "#CONNECT!", "#BUSY!", "#UNKNOWN!"}
)
# These could be levels, but not among numbers or dates. "None" and "-" could mean zero there.
_MISSING_AMONG_VALUES = MISSING_WORDS | {".", "na", "Na", "NAN", "Nan", "n.a.", "N/a", "Null"}
TWO_LETTER_CODE = "[A-Z]{2}"
_PROBES = 12
_RARE = 0.05
_MAIN_UNIT = 0.8  # the share of the rows from which a unit makes any other a stray one
_MANY_VALUES = 8  # distinct ones: with fewer, a common word among them may be a category too
_MANY_RANGES = 30  # fewer distinct ranges, such as age bands, are categories
_PLACEHOLDER = re.compile(r"[\W_]+|unknown|missing|tb[acd]|n\W?a\W?|null(?: \S+)?", re.I)
_STRAY_UNIT = "in another unit, taken as missing"
_DIGIT = re.compile(r"\d")

_PLAIN = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf(?:inity)?)", re.I)
_CODE = re.compile(r"0\d+|\d{16,}")
_MONEY = r"(?:[A-Z]{1,2})?\$|[£€¥₹₩₽₺₪]|USD|EUR|GBP|CHF|CAD|AUD|JPY|INR|Rs\.?"
_NUMBER = re.compile(
    rf"(?P<open>\()?(?P<sign>[+-])? ?(?P<money>{_MONEY})? ?(?P<inner>[-(])?"
    r"(?P<digits>\d(?:[\d.,' ]*\d)?\.?|[.,]\d+)(?:[eE](?P<power>[+-]?\d{1,3}))?(?P<minus>-)?"
    rf'(?: ?(?P<unit>%|{_MONEY}|°[CF]?|")'
    r"|(?P<space> )?(?P<word>(?i:sq\.? |square )?[^\W\d][\w/.]{0,11}))?"
    r"(?P<close>\))?"
)
_MAGNITUDES = {"k": 3, "m": 6, "b": 9}
_RANGE = re.compile(r"([^-]*\d[^-]*?) ?(?:-|\N{EM DASH}| to ) ?([^-]*\d[^-]*)")
_DIGITS = {
    ".": re.compile(
        r"(?:\d*|[1-9]\d{0,2}(?:[,' ]\d{3})+"
        r"|[1-9]\d{0,2}(?:,\d\d)+,\d{3}|0+(?:,00)*,000)(?:\.\d*)?"
    ),
    ",": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[.' ]\d{3})+)(?:,\d+)?"),
}
_TYPOGRAPHY = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")

MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
MONTHS = {
    name[:length].lower(): number
    for number, name in enumerate(MONTH_NAMES, start=1)
    for length in (3, 4, None)
}
WEEKDAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_WEEKDAYS = {
    name[:length].lower(): number
    for number, name in enumerate(WEEKDAY_NAMES, start=1)
    for length in (3, 4, 5, None)
}
_COMPASS = "n nne ne ene e ese se sse s ssw sw wsw w wnw nw nnw"
_COMPASS_POINTS = {name: 22.5 * at for at, name in enumerate(_COMPASS.split())}
_CLOCK = (
    r"(?:(?:T|,? )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?P<zone>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?)?"
)
_YEAR, _NAME, _DAY = r"(?P<year>\d{4}|\d\d)", r"(?P<name>[a-z]{3,9})\.?", r"(?P<day>\d\d?)"
_WEEKDAY = r"(?:(?P<weekday>(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*),? )?"
_DATE_FORMS = (
    rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.]{_DAY}",
    rf"(?P<first>\d\d?)[-/](?P<next>\d\d?)[-/]{_YEAR}",
    rf"(?=\d\d\.\d\d\.|.*\d{{4}})(?P<first>\d\d?)(?P<dot>\.) ?(?P<next>\d\d?)\. ?{_YEAR}",
    rf"{_WEEKDAY}{_DAY}(?:(?P<ordinal>st|nd|rd|th)|\.)?[- /]?{_NAME},?[- /]?{_YEAR}",
    rf"{_WEEKDAY}{_NAME}[- ]{_DAY}(?P<ordinal>st|nd|rd|th)?,?[- ]{_YEAR}",
    rf"{_NAME}[- ](?P<year>\d{{4}})",
    r"(?P<year>(?:1[89]|2[01])\d\d)[-/](?P<month>\d\d)",
    r"(?P<month>\d\d?)/(?P<year>(?:1[89]|2[01])\d\d)",
)
_COMPACT_MOMENT = (
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)[T _](?P<hour>\d\d):?(?P<minute>\d\d)"
    r"(?::?(?P<second>\d\d(?:\.\d+)?))?(?P<half>[ap]m)?(?P<zone>Z|[+-]\d\d(?::?\d\d)?)?"
)
_DATE_HINT = re.compile(
    r"\d[-/.] ?\d+[-/.]|[-/ a-z](?:1[89]|2[01])\d\d|\d{4}[-/]\d|\d\W\w+\W+\d|\d{8}[T _]\d"
)
_TIME = re.compile(
    r"(?P<hour>\d{1,4})(?::(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d))?(?P<fraction>\.\d+)?)?"
    r" ?(?:(?P<half>[ap])\.?m\.?)?",
    re.I,
)
_DURATION_PART = re.compile(r"(\d+(?:[.,]\d+)?) ?([a-z]+)\.?,? ?(?:and )?")
_DAY_SECONDS = 86_400
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)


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
        return any(notice.endswith(f"{_STRAY_UNIT}.") for notice in self.notices)

    def conventions(self) -> dict[str, Any]:
        """Return the arguments with which later rows of the column are read in the same way."""
        unit = {} if self.unit is None else {"unit": self.unit}
        return unit | ({"placeholders": list(self.placeholders)} if self.placeholders else {})


class AmbiguousSpellingError(ValueError):
    """The values can be read in two ways, and nothing says which."""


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


def is_value(text: str) -> bool:
    """Say whether the text, on its own, looks like a number or a date."""
    number = _split_number(text)
    return bool((number and not number.doubtful) or _split_date(text))


def may_be_value(text: str) -> bool:
    """Say whether the text can be a number or a date, if the rest of its column agrees."""
    return bool(_split_amount(text) or _split_date(text))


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
    without a digit is a missing value. Digits with a leading zero, or too many for a float, are
    codes and not numbers.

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
        return _durations_as_numbers(values, column, unit) if required else None
    rows = np.ones(len(values), int) if counts is None else np.asarray(counts)
    if not required and not _mostly_numbers(values, rows):
        return None
    split = _split_all(values, _split_amount, "number", column, rows, required, placeholders)
    if split is None or (not required and any(_CODE.fullmatch(text.strip()) for text in values)):
        return None
    parts, words = split
    units = _settle_units(values, parts, rows, column, required, unit)
    if units is None:
        return None
    unit, factors = units
    decimal = _decimal_mark({values[at]: parts[at] for at in factors}, column, decimal)
    numbers = np.full(len(values), np.nan)
    numbers[list(factors)] = [parts[at].value(decimal or ".") * factors[at] for at in factors]
    described = {
        "read as the middle of the range": [at for at in factors if parts[at].upper],
        f"converted to {unit or 'plain numbers'}": [at for at in factors if factors[at] != 1],
        _STRAY_UNIT: [at for at in parts if at not in factors],
    }
    notices = tuple(
        f"Column {column!r} has {counted(int(rows[some].sum()), 'value')} such as "
        f"{values[some[0]]!r}, {what}."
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
    probes = _probes(values)
    if required and probes and all(_PLAIN.fullmatch(text.strip()) for text in probes):
        days = read_numbers(values, column, required=True, unit="days", placeholders=placeholders)
        return days and days._replace(style=None, unit=None)
    split = _split_all(values, _seconds, "duration", column, counts, required, placeholders)
    return _as_reading(split, len(values), _DAY_SECONDS)


def read_times(
    values: Sequence[str],
    column: object,
    *,
    counts: ArrayLike | None = None,
    required: bool = False,
    placeholders: Collection[str] = (),
) -> Reading | None:
    """Read a column's distinct values as hours since midnight, or return None if they are not.

    The parameters are those of :func:`read_numbers`.

    >>> read_times(["16:30", "12:15 a.m.", "9 PM"], "leaves").values
    array([16.5 ,  0.25, 21.  ])
    """
    split = _split_all(values, _time_of_day, "time", column, counts, required, placeholders)
    return _as_reading(split, len(values), 3600)


def read_cycle_names(values: Sequence[str]) -> tuple[NDArray[np.float64], int] | None:
    """Read names of months, weekdays or compass points as numbers, and return their period too.

    >>> read_cycle_names(["Dec", "january", "-"]), read_cycle_names(["N", "SSW"])[1]
    ((array([12.,  1., nan]), 12), 360)
    """
    keys = [comparison_key(text).rstrip(".") for text in values]
    words = {
        key
        for key, text in zip(keys, values, strict=True)
        if text.strip() not in _MISSING_AMONG_VALUES and not _PLACEHOLDER.fullmatch(text.strip())
    }
    for numbers, period in (MONTHS, 12), (_WEEKDAYS, 7), (_COMPASS_POINTS, 360):
        if words and words <= numbers.keys():
            return np.array([numbers.get(key, np.nan) for key in keys], float), period
    return None


def is_compact_date(text: str) -> bool:
    """Say whether the text is a date in eight digits, such as ``20141013``."""
    return len(text) == 8 and text.isdecimal() and _split_known_date(text) is not None


def is_range(text: str) -> bool:
    """Say whether the text is a range of numbers, such as ``1375 - 1475``."""
    amount = _split_amount(text)
    return bool(amount and amount.upper)


def is_time(text: str) -> bool:
    """Say whether the text has the form of a time of day, such as ``16:05`` or ``4 pm``."""
    return _time_of_day(text) is not None


def is_duration(text: str) -> bool:
    """Say whether the text has the form of a duration, such as ``2h 50m`` or ``36:00``."""
    return _seconds(text) is not None


def placeholder_notice(column: object, rows_by_word: dict[str, int]) -> str:
    """Say which words of a column were taken as missing values, and in how many cells."""
    words = (f"{word!r} ({counted(rows, 'cell')})" for word, rows in rows_by_word.items())
    return f"Taken as missing in {column!r}: {listing(words, 10, 'words')}."


def read_dates(
    values: Sequence[str],
    column: object,
    *,
    date_order: str | None = None,
    counts: ArrayLike | None = None,
    required: bool = False,
    placeholders: Collection[str] = (),
) -> Reading | None:
    """Read a column's distinct values as dates, or return None if they are something else.

    Times with a zone are moved to UTC. Where dates are ``required``, a year alone, ``20250304``
    and a spreadsheet's serial number are dates too.

    Parameters
    ----------
    values, column, counts, required, placeholders
        As for :func:`read_numbers`.
    date_order : {"dmy", "mdy"}, optional
        Whether the day or the month comes first, where the values do not show it.

    Examples
    --------
    >>> dates = read_dates(["03/04/2025", "25/04/2025", "1 May 2025"], "sold")
    >>> dates.values.astype("datetime64[D]").astype(str).tolist(), dates.style
    (['2025-04-03', '2025-04-25', '2025-05-01'], 'dmy')
    """
    split = _split_known_date if required else _split_date
    found = _split_all(values, split, "date", column, counts, required, placeholders)
    if found is None:
        return None
    parts, words = found
    styles_by_text = {
        values[position]: {order for order in part if part[order]}
        for position, part in parts.items()
    }
    proved = _proved_style(styles_by_text, column, "day first and month first")
    ambiguous = [values[position] for position, part in parts.items() if part["dmy"] != part["mdy"]]
    if not proved and ambiguous and "." in ambiguous[0][:3]:
        proved = date_order or "dmy"
    date_order = proved or date_order
    if ambiguous and not date_order:
        problem = (
            f"Column {column!r} has dates such as {ambiguous[0]!r}, and none shows whether the "
            "day or the month comes first. Say which with "
        )
        raise _ambiguous(problem, column, "date_order", "dmy", "mdy")
    dates = np.full(len(values), "NaT", "datetime64[us]")
    dates[list(parts)] = [part[date_order or "dmy"] for part in parts.values()]
    return Reading(dates, date_order, placeholders=words)


def _or_as_category(advice: str, column: object) -> Message:
    setting = Setting("columns", {column: "category"})
    return Message(advice, ", or make it a category with ", setting, ".")


def _ambiguous(
    problem: str, column: object, name: str, one: str, other: str
) -> AmbiguousSpellingError:
    """Return an error that offers two values of a setting, which files and models both take."""
    where = f"in ReadOptions, or for a model as in columns={ {column: {name: one}}!r}"
    last = Setting(name, other, python=f"{name}={other!r} ({where})")
    return AmbiguousSpellingError(Message(problem, Setting(name, one), " or ", last, "."))


class _Split(NamedTuple):
    parts: dict[int, Any]  # of the values that are not missing, by position
    placeholders: tuple[str, ...]


def _probes(values: Sequence[str]) -> list[str]:
    """Return an even sample of the values that hold a digit."""
    return list(filter(_DIGIT.search, values[:: max(1, len(values) // _PROBES)]))


def _split_all(
    values: Sequence[str],
    split: Callable[[str], Any],
    what: str,
    column: object,
    counts: ArrayLike | None,
    required: bool,
    placeholders: Collection[str],
) -> _Split | None:
    """Split the values that are not missing; None if they are of another kind."""
    if not required:
        probes = _probes(values)
        if not probes or 3 * sum(split(text) is not None for text in probes) < len(probes):
            return None
    tried = {
        position: split(text)
        for position, text in enumerate(values)
        if text.strip() not in _MISSING_AMONG_VALUES
    }
    parts = {position: part for position, part in tried.items() if part is not None}
    unparsed = [position for position, part in tried.items() if part is None]
    rows = np.ones(len(values)) if counts is None else np.asarray(counts)

    def are_rare(some: list[int]) -> bool:
        return len(some) <= len(parts) and rows[some].sum() <= _RARE * rows[list(tried)].sum()

    words = [at for at in unparsed if not _DIGIT.search(values[at])]
    few_words = len(parts) >= _MANY_VALUES and len(words) <= 3 + len(parts) // 10
    if not (parts and (required or few_words or are_rare(words))):
        words = [
            at
            for at in words
            if values[at].strip() in placeholders or _PLACEHOLDER.fullmatch(values[at].strip())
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
        raise ValueError(_or_as_category(remedy, column))
    notify(f"{problem}, so the column is read as text.")
    return None


def _as_reading(split: _Split | None, size: int, divisor: float) -> Reading | None:
    if split is None:
        return None
    numbers = np.full(size, np.nan)
    numbers[list(split.parts)] = list(split.parts.values())
    return Reading(numbers / divisor, None, placeholders=split.placeholders)


def _proved_style(styles_by_text: dict[str, set[str]], column: object, both: str) -> str | None:
    """Return the style that some value requires, given the styles that can parse each value."""
    needs = {min(styles): text for text, styles in styles_by_text.items() if len(styles) == 1}
    if len(needs) > 1:
        one, other = needs.values()
        problem = f"Column {column!r} mixes {both}, as in {one!r} and {other!r}. Write them alike"
        raise ValueError(_or_as_category(problem, column))
    return next(iter(needs), None)


class _Number(NamedTuple):
    """A number split into its parts, before the decimal mark of its column is known."""

    digits: str
    marks: set[str]  # the decimal marks under which the digits are well formed
    negative: bool = False
    power: int = 0
    unit: str = ""
    doubtful: bool = False  # an unknown word touches the digits, as in the code 1Fam
    upper: "_Number | None" = None  # the other end of a range

    def value(self, decimal: str) -> float:
        digits = self.digits
        if decimal == "," or not _PLAIN.fullmatch(digits):
            grouping = "[.' ]" if decimal == "," else "[,' ]"
            digits = re.sub(grouping, "", digits).replace(",", ".")
        number = float(f"{digits}e{self.power}" if self.power else digits)
        if self.upper:
            return (number + self.upper.value(decimal)) / 2
        return -number if self.negative else number


def _plain_typography(text: str) -> str:
    text = text.strip()
    return text if text.isascii() else unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)


def _split_number(text: str) -> _Number | None:
    text = _plain_typography(text)
    if "." not in text and _PLAIN.fullmatch(text):
        return _Number(text, {".", ","})
    match = _NUMBER.fullmatch(text)
    if not match:
        return _Number(text, {"."}) if _PLAIN.fullmatch(text) else None
    bracket = bool(match["open"] or match["inner"] == "(")
    marks = {mark for mark, form in _DIGITS.items() if form.fullmatch(match["digits"])}
    if not marks or bracket != bool(match["close"]):
        return None
    negative = bracket or "-" in (match["sign"], match["inner"], match["minus"])
    word, power = match["word"] or "", int(match["power"] or 0)
    glued = bool(word) and not match["space"]
    if glued and (word in ("k", "K", "M", "bn") or (match["money"] and word in ("m", "B"))):
        word, glued, power = "", False, power + _MAGNITUDES[word[0].lower()]
    if match["money"] and (match["unit"] or find_unit(word).quantity != "count"):
        return None
    unit = word or match["money"] or match["unit"] or ""
    doubtful = glued and not (is_known_unit(word) and (len(word) > 1 or word in "mg"))
    if doubtful and _DIGIT.search(word):
        return None
    return _Number(match["digits"], marks, negative, power - 2 * (unit == "%"), unit, doubtful)


def _split_amount(text: str) -> _Number | None:
    """Split a number, or a range such as ``1375 - 1475 sqft``."""
    if number := _split_number(text):
        return number
    match = _RANGE.fullmatch(_plain_typography(text))
    low, high = map(_split_number, match.groups()) if match else (None, None)
    if not (low and high and (marks := low.marks & high.marks)) or low.negative or high.negative:
        return None
    if low.unit and high.unit and find_unit(low.unit) != find_unit(high.unit):
        return None
    if not low.power and low.value(max(marks)) <= high._replace(power=0).value(max(marks)):
        low = low._replace(power=high.power)  # as in 10-20% and 10-20K
    ends = low.value(max(marks)), high.value(max(marks))
    # Otherwise it is a code, a score, a month of a year or a telephone number.
    if not ends[0] <= ends[1] <= 100 * (ends[0] or ends[1]) or _CODE.fullmatch(low.digits):
        return None
    return low._replace(marks=marks, unit=high.unit or low.unit, doubtful=high.doubtful, upper=high)


def _mostly_numbers(values: Sequence[str], rows: NDArray[Any]) -> bool:
    """Say whether the values are not, in the main, bands such as ``10-19`` or codes like ``4B``."""
    probes = filter(None, map(_split_amount, _probes(values)))
    if not any(part.upper or part.doubtful for part in probes):
        return True
    parts = {at: part for at, text in enumerate(values) if (part := _split_amount(text))}
    ranges = [at for at, part in parts.items() if part.upper]
    if 2 * rows[ranges].sum() > rows[list(parts)].sum():
        in_order = len(parts) == sum(map(bool, map(_DIGIT.search, values)))
        return in_order and len(ranges) >= _MANY_RANGES
    doubtful = [at for at, part in parts.items() if part.doubtful]
    if rows[doubtful].sum() <= _RARE * rows[list(parts)].sum():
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
    parts: dict[int, _Number],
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
    if any(re.fullmatch(_MONEY, word) for word in totals):
        del totals[""]  # a currency sign is often typed on some rows only

    def quantity(word: str) -> str:
        return find_unit(word).quantity

    def is_money_amount(word: str) -> bool:
        return quantity(word) == "count" or bool(re.fullmatch(_MONEY, word))

    def converts(word: str, into: str) -> bool:
        counts = "count" in (quantity(word), quantity(into))
        with_money = counts and is_money_amount(word) and is_money_amount(into)
        return not word or with_money or quantity(word) == quantity(into)

    if unit is None and totals:
        words = sorted(totals, key=lambda word: (-totals[word], find_unit(word).size, word))
        mainly_bare = totals[""] >= _MAIN_UNIT * totals.total()
        covered = {
            into: sum(totals[word] for word in words if converts(word, into))
            for into in words[:_PROBES]
        }
        unit = "" if mainly_bare else max(covered, key=covered.__getitem__)
        strays = [word for word in words if not converts(word, unit)]
        if "%" in totals and "" in totals:  # 30 among percentages may be 30% or 3000%
            unit, strays, covered["%"] = "%", [""], 0
        if strays and covered[unit] < _MAIN_UNIT * totals.total():
            shown = examples[unit], examples[strays[0]]
            problem = f"Column {column!r} mixes units, as in {shown[0]!r} and {shown[1]!r}"
            if required or all(is_known_unit(word) or not word[0].isalpha() for word in words):
                raise ValueError(_or_as_category(f"{problem}. Write them alike", column))
            notify(f"{problem}, so it is read as text.")
            return None
    into = unit or ""
    factors = {
        at: find_unit(part.unit).size / find_unit(into).size if part.unit else 1.0
        for at, part in parts.items()
        if converts(part.unit, into) or not part.digits.strip("0.,")
    }
    # A sign or a percentage means the same in any column, so there is nothing to remember.
    is_sign = into == "%" or re.fullmatch(_MONEY, into)
    return None if is_sign else unit, factors


def _time_of_day(text: str) -> float | None:
    """Return the seconds since midnight."""
    match = _TIME.fullmatch(tidy(text))
    if not match or not (match["minute"] or match["half"]):
        return None
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] in "pP") if hour <= 12 else 25
    seconds = 3600 * hour + 60 * int(match["minute"] or 0) + int(match["second"] or 0)
    in_minutes = match["fraction"] and not match["second"]  # a lap time such as 1:23.4
    return None if seconds > _DAY_SECONDS or in_minutes else seconds + float(match["fraction"] or 0)


def _seconds(text: str) -> float | None:
    """Return the length of a duration."""
    text = tidy(text).lower()
    sign, text = -1 if text.startswith("-") else 1, text.removeprefix("-")
    if iso := re.fullmatch(r"p(\d+d)?(?:t(\d[\d.hms]+))?", text):
        text = "".join(iso.groups(""))
    total, at = 0.0, 0
    while part := _DURATION_PART.match(text, at):
        unit = find_unit("min" if part[2] == "m" else part[2])
        if unit.quantity != "time":
            return None
        total, at = total + float(part[1].replace(",", ".")) * unit.size, part.end()
    if at == len(text):
        return sign * total if at else None
    if re.fullmatch(r"\d+h[0-5]\d", text):
        return sign * (total + 60 * int(text[at:]))
    clock = _TIME.fullmatch(text, at)
    if not clock or not clock["minute"] or clock["half"]:
        return None
    seconds = 60 * int(clock["hour"]) + int(clock["minute"])
    if clock["second"] or not clock["fraction"]:
        seconds = 60 * seconds + int(clock["second"] or 0)
    return sign * (total + seconds + float(clock["fraction"] or 0))


def are_durations(values: Sequence[str], unit: str | None = None) -> bool:
    """Say whether the values are durations or times, and not all numbers with one unit each."""
    probes = _probes(values)
    if not probes or not all(is_duration(text) or is_time(text) for text in probes):
        return False
    if unit is not None:
        return find_unit(unit).quantity == "time"
    numbers = [_split_number(text) for text in values if _DIGIT.search(text)]
    quantities = {number and find_unit(number.unit).quantity for number in numbers}
    return None in quantities or len(quantities) > 1


def _durations_as_numbers(values: Sequence[str], column: object, unit: str | None) -> Reading:
    def seconds(text: str) -> float | None:
        return _time_of_day(text) if is_time(text) else _seconds(text)

    unit = unit or ("hours" if ":" in _probes(values)[0] else "minutes")
    split = _split_all(values, seconds, "duration", column, None, True, ())
    reading = _as_reading(split, len(values), find_unit(unit).size)
    assert reading is not None
    return reading._replace(unit=unit)


def _decimal_mark(numbers: dict[str, _Number], column: object, given: str | None) -> str | None:
    styles_by_text = {text: number.marks for text, number in numbers.items()}
    mark = _proved_style(styles_by_text, column, "decimal points and decimal commas") or given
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
    return _ambiguous(problem, column, "decimal", ".", ",")


def match_date(text: str) -> re.Match[str] | None:
    """Return the fields of a text that has the form of a date, as named groups."""
    if not _DATE_HINT.search(text):
        return None
    text = tidy(text)
    for form in _DATE_FORMS:  # compiled on first use: most tables hold no dates
        if match := re.fullmatch(form + _CLOCK, text, re.I):
            return match
    return re.fullmatch(_COMPACT_MOMENT, text, re.I)


def _split_date(text: str) -> dict[str, datetime | None] | None:
    """Return the moment that the text names in each date order, or None if it names none."""
    if not (match := match_date(text)):
        return None
    fields = match.groupdict()
    if "first" in fields:
        first, following = int(fields["first"]), int(fields["next"])
        moments = {
            "dmy": _moment(fields, following, first),
            "mdy": _moment(fields, first, following),
        }
    else:
        month = int(fields.get("month") or MONTHS.get(fields["name"].lower(), 0))
        moments = dict.fromkeys(("dmy", "mdy"), _moment(fields, month, int(fields.get("day", 1))))
    return moments if any(moments.values()) else None


def _split_known_date(text: str) -> dict[str, datetime | None] | None:
    text = text.strip()
    if re.fullmatch(r"\d{5}(?:\.\d+)?", text):
        moment = _SPREADSHEET_EPOCH + timedelta(seconds=round(float(text) * 86400))
        return {"dmy": moment, "mdy": moment}
    if match := re.fullmatch(r"(\d{4})(?:(\d\d)(\d\d))?(?:\.0)?", text):
        text = "-".join(match.groups("01"))
    return _split_date(text)


def _moment(fields: dict[str, Any], month: int, day: int) -> datetime | None:
    year, hour = int(fields["year"]), int(fields["hour"] or 0)
    if len(fields["year"]) == 2:  # as POSIX reads them
        year += 2000 if year < 69 else 1900
    if fields["half"]:
        hour = hour % 12 + 12 * (fields["half"].lower() == "pm")
    zone = fields["zone"] if fields["zone"] and fields["zone"][0] in "+-" else ""
    clock = f"{hour:02}:{fields['minute'] or '00'}:{fields['second'] or '00'}{zone}"
    try:
        moment = datetime.fromisoformat(f"{year:04}-{month:02}-{day:02}T{clock}")
        return moment.astimezone(UTC).replace(tzinfo=None) if zone else moment
    except (ValueError, OverflowError):
        return None
