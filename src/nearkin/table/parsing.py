"""Parse missing values, numbers and dates as people write them.

The readers take the distinct values of one column of text, because only the whole column can say
whether ``1,234`` is over a thousand or ``03/04/2025`` is in March. What the values prove always
wins; the ``decimal`` and ``date_order`` arguments settle only what the values leave open.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearkin._utils.errors import Message, Setting, notify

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

_PLAIN = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf(?:inity)?)", re.I)
_CODE = re.compile(r"0\d+|\d{16,}")
_MONEY = r"(?:[A-Z]{1,2})?\$|[£€¥₹₩₽₺₪]|USD|EUR|GBP|CHF|CAD|AUD|JPY|INR"
_NUMBER = re.compile(
    rf"(?P<open>\()?(?P<sign>[+-])? ?(?P<money>{_MONEY})? ?(?P<inner>[-(])?"
    r"(?P<digits>\d(?:[\d.,' ]*\d)?\.?|[.,]\d+)(?:[eE](?P<power>[+-]?\d{1,3}))?(?P<minus>-)?"
    rf"(?: ?(?P<unit>%|{_MONEY}|[kcm]?m2?|[km]?g|lbs?|ft|°[CF]?)| (?P<word>[^\W\d][\w/]{{0,11}}))?"
    r"(?P<close>\))?"
)
_DIGITS = {
    ".": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[,' ]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d*)?"),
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
_DATE_HINT = re.compile(r"\d[-/.] ?\d+[-/.]|[-/ a-z](?:1[89]|2[01])\d\d|\d{4}[-/]\d|\d\W\w+\W+\d")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)


class Reading(NamedTuple):
    """A column's values, parsed.

    Attributes
    ----------
    values : ndarray
        float64 with NaN for a missing value, or datetime64[us] with NaT, in the order given.
    style : str or None
        The decimal mark or date order that the values proved, or else the one passed in.
    """

    values: NDArray[Any]
    style: str | None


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
    return bool(_split_number(text) or _split_date(text))


def read_numbers(
    values: Sequence[str],
    column: object,
    *,
    decimal: str | None = None,
    counts: ArrayLike | None = None,
    required: bool = False,
) -> Reading | None:
    """Read a column's distinct values as numbers, or return None if they are something else.

    A percentage is read as a fraction, as spreadsheets do. Digits with a leading zero, or too
    many for a float, are codes and not numbers.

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

    Examples
    --------
    >>> read_numbers(["1.234,5 €", "(12,50 €)", "NA"], "price")
    Reading(values=array([1234.5,  -12.5,    nan]), style=',')
    >>> read_numbers(["02134", "10001"], "zip") is None
    True
    """
    parts = _split_all(values, _split_number, "number", column, counts, required)
    if parts is None or (not required and any(_CODE.fullmatch(text.strip()) for text in values)):
        return None
    present = {values[position]: part for position, part in parts.items()}
    units = {part.unit: text for text, part in present.items() if part.digits.strip("0.,")}
    if any(not re.fullmatch(_MONEY, unit) for unit in units if unit):
        mixed = list(units.values())
    else:  # a currency sign is often typed on some rows only
        mixed = [text for unit, text in units.items() if unit]
    if len(mixed) > 1:
        problem = f"Column {column!r} mixes units, as in {mixed[0]!r} and {mixed[1]!r}"
        if required or not any(part.worded for part in present.values()):
            raise ValueError(_or_as_category(f"{problem}. Write them alike", column))
        notify(f"{problem}, so it is read as text.")
        return None
    decimal = _decimal_mark(present, column, decimal)
    numbers = np.full(len(values), np.nan)
    numbers[list(parts)] = [part.value(decimal or ".") for part in parts.values()]
    return Reading(numbers, decimal)


def read_dates(
    values: Sequence[str],
    column: object,
    *,
    date_order: str | None = None,
    counts: ArrayLike | None = None,
    required: bool = False,
) -> Reading | None:
    """Read a column's distinct values as dates, or return None if they are something else.

    Times with a zone are moved to UTC. Where dates are ``required``, a year alone, ``20250304``
    and a spreadsheet's serial number are dates too.

    Parameters
    ----------
    values, column, counts, required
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
    parts = _split_all(values, split, "date", column, counts, required)
    if parts is None:
        return None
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
    return Reading(dates, date_order)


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


def _split_all(
    values: Sequence[str],
    split: Callable[[str], Any],
    what: str,
    column: object,
    counts: ArrayLike | None,
    required: bool,
) -> dict[int, Any] | None:
    """Split the values that are not missing, by position; None if they are another kind."""
    if not required:
        probes = values[:: max(1, len(values) // _PROBES)]
        probes = [text for text in probes if text.strip() not in _MISSING_AMONG_VALUES]
        if 3 * sum(split(text) is not None for text in probes) < len(probes):
            return None
    parts = {
        position: split(text)
        for position, text in enumerate(values)
        if text.strip() not in _MISSING_AMONG_VALUES
    }
    unparsed = [position for position, part in parts.items() if part is None]
    if not unparsed:
        return parts if parts or required else None
    problem = f"Column {column!r} holds {what}s, but {values[unparsed[0]]!r} is not one"
    if len(unparsed) > 1:
        problem += f" (nor {'is 1 other value' if len(unparsed) == 2 else 'are other values'})"
    as_missing = Setting("gaps", "WORD", python="ReadOptions(gaps=...)")
    remedy = Message(
        f"{problem}. Correct it, or empty the cell (", as_missing, " reads a word as missing)"
    )
    if required:
        raise ValueError(Message(remedy, "."))
    good = len(parts) - len(unparsed)
    if good < len(unparsed):
        return None
    rows = np.ones(len(values)) if counts is None else np.asarray(counts)
    if rows[unparsed].sum() <= _RARE * rows[list(parts)].sum() or (
        good >= 8 and len(unparsed) <= 2
    ):
        raise ValueError(_or_as_category(remedy, column))
    notify(f"{problem}, so the column is read as text.")
    return None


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
    worded: bool = False

    def value(self, decimal: str) -> float:
        digits = self.digits
        if decimal == "," or not _PLAIN.fullmatch(digits):
            grouping = "[.' ]" if decimal == "," else "[,' ]"
            digits = re.sub(grouping, "", digits).replace(",", ".")
        number = float(f"{digits}e{self.power}" if self.power else digits)
        return -number if self.negative else number


def _split_number(text: str) -> _Number | None:
    text = text.strip()
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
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
    unit = match["money"] or match["unit"] or match["word"] or ""
    if match["money"] and (match["unit"] or match["word"]):
        return None
    power = int(match["power"] or 0) - 2 * (unit == "%")
    return _Number(match["digits"], marks, negative, power, unit, bool(match["word"]))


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
    return None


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
