"""Split one number or range into its sign, digits and unit, before its column is consulted."""

import re
import unicodedata
from typing import NamedTuple

from nearkin.table.parsing.text import HAS_DIGIT
from nearkin.table.units import find_unit, is_known_unit

PLAIN_NUMBER = re.compile(r"[+-]?(?:(?:\d++\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf(?:inity)?)", re.I)
DIGIT_CODE = re.compile(r"0\d+|\d{16,}")
CURRENCY_SIGN = "[$£€¥₹₩₽₺₪₫฿₱₦]"
CURRENCY_CODE = "USD|EUR|GBP|CHF|CAD|AUD|JPY|INR|kr|zł|Kč"
MONEY = rf"[A-Z]{{1,2}}\$|{CURRENCY_SIGN}|{CURRENCY_CODE}|Rs\.?|kr\."
_NUMBER = re.compile(
    rf"(?P<open>\()?(?P<sign>[+-])? ?(?P<money>{MONEY})? ?(?P<inner>[-(])?"
    r"(?P<digits>\d(?:[\d.,' ]*\d)?\.?|[.,]\d+)(?:[eE](?P<power>[+-]?\d{1,3}))?(?P<minus>-)?"
    rf'(?: ?(?P<unit>%|{MONEY}|°[CF]?|")'
    r"|(?P<space> )?(?P<word>(?i:sq\.? |square )?[^\W\d][\w/.]{0,11}))?"
    r"(?P<close>\))?"
)
_MAGNITUDES = {"k": 3, "m": 6, "b": 9}
_RANGE = re.compile(r"([^-\d]*\d[^-]*?) ?(?:-|\N{EM DASH}| to ) ?([^-\d]*\d[^-]*)")
_LONGEST_RANGE = 100  # characters; on a long text, `_RANGE` would try every split
_DIGITS = {
    ".": re.compile(
        r"(?:\d*|[1-9]\d{0,2}(?:[,' ]\d{3})+"
        r"|[1-9]\d{0,2}(?:,\d\d)+,\d{3}|0+(?:,00)*,000)(?:\.\d*)?"
    ),
    ",": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[.' ]\d{3})+)(?:,\d+)?"),
}
_SUPERSCRIPT = re.compile(r"\d[\u00b9\u00b2\u00b3\u2070\u2074-\u2079\u2080-\u2089]")
_TYPOGRAPHY = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")


def is_range(text: str) -> bool:
    """Say whether the text is a range of numbers, such as ``1375 - 1475``."""
    amount = split_amount(text)
    return bool(amount and amount.upper)


class NumberParts(NamedTuple):
    """A number split into its parts, before the decimal mark of its column is known."""

    digits: str
    marks: set[str]  # the decimal marks under which the digits are well formed
    negative: bool = False
    power: int = 0
    unit: str = ""
    doubtful: bool = False  # an unknown word touches the digits, as in the code 1Fam
    upper: "NumberParts | None" = None  # the other end of a range

    def value(self, decimal: str) -> float:
        """Return the number, or the middle of a range, under this decimal mark."""
        digits = self.digits
        if decimal == "," or not PLAIN_NUMBER.fullmatch(digits):
            grouping = "[.' ]" if decimal == "," else "[,' ]"
            digits = re.sub(grouping, "", digits).replace(",", ".")
        number = float(f"{digits}e{self.power}" if self.power else digits)
        if self.upper:
            return (number + self.upper.value(decimal)) / 2
        return -number if self.negative else number


def _plain_typography(text: str) -> str:
    """Return text with ASCII digits, signs and spaces; "" if that would turn ``10²`` into 102."""
    text = text.strip()
    if text.isascii():
        return text
    plain = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    return "" if _SUPERSCRIPT.search(text) else plain


def split_number(text: str) -> NumberParts | None:
    """Split a single number, or return None if the text is not one."""
    text = _plain_typography(text)
    if "." not in text and PLAIN_NUMBER.fullmatch(text):
        return NumberParts(text, {".", ","})
    match = _NUMBER.fullmatch(text)
    if not match:
        return NumberParts(text, {"."}) if PLAIN_NUMBER.fullmatch(text) else None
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
    if doubtful and HAS_DIGIT.search(word):
        return None
    return NumberParts(match["digits"], marks, negative, power - 2 * (unit == "%"), unit, doubtful)


def split_amount(text: str) -> NumberParts | None:
    """Split a number, or a range such as ``1375 - 1475 sqft``."""
    if number := split_number(text):
        return number
    text = _plain_typography(text)
    match = _RANGE.fullmatch(text) if len(text) <= _LONGEST_RANGE else None
    low, high = map(split_number, match.groups()) if match else (None, None)
    if not (low and high and (marks := low.marks & high.marks)) or low.negative or high.negative:
        return None
    if low.unit and high.unit and find_unit(low.unit) != find_unit(high.unit):
        return None
    if not low.power and low.value(max(marks)) <= high._replace(power=0).value(max(marks)):
        low = low._replace(power=high.power)  # as in 10-20% and 10-20K
    ends = low.value(max(marks)), high.value(max(marks))
    # Otherwise it is a code, a score, a month of a year or a telephone number.
    if not ends[0] <= ends[1] <= 100 * (ends[0] or ends[1]) or DIGIT_CODE.fullmatch(low.digits):
        return None
    return low._replace(marks=marks, unit=high.unit or low.unit, doubtful=high.doubtful, upper=high)
