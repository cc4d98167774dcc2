"""Format amounts in the target's units, and changes in a probability.

A `FigureFormat` gives all the amounts of a sum the same decimals, so that they line up and add up.
`signed` rounds an amount that stands alone, such as a rate, to significant figures.
"""

from collections.abc import Mapping, Sequence
from math import floor, inf, isfinite, log10
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin._utils.display import printable
from nearkin.files.number_formats import CURRENCY
from nearkin.table.formatting import NumberFormat

_SIGNIFICANT_DIGITS = 4


class FigureFormat(NamedTuple):
    """How the amounts of one column are shown.

    Attributes
    ----------
    before, after : str
        A currency sign or a unit, on either side of the digits.
    decimals : int
    decimal, thousands : str
        The marks among the digits.
    minus : str
        The sign of a negative amount.

    Examples
    --------
    >>> dollars = FigureFormat(before="$")
    >>> dollars.text(172589.4), dollars.signed(4953.2), dollars.rounded(172589.4)
    ('$172,589', '+$4,953', '$173,000')
    """

    before: str = ""
    after: str = ""
    decimals: int = 0
    decimal: str = "."
    thousands: str = ","
    minus: str = "\u2212"

    @classmethod
    def of(cls, metadata: Mapping[str, Any], column: str) -> Self:
        """Return the sign and the marks that a model's training file gave this column."""
        if saved := metadata.get("formats", {}).get(column, {}).get("number"):
            written = NumberFormat(*saved)
            before, after = written.positive
            thousands = written.thousands or ("," if written.decimal == "." else ".")
            return cls(before.removeprefix("+"), after, 0, written.decimal, thousands)
        return cls(*metadata.get("currencies", {}).get(column, ()))

    def sized_for(self, values: Sequence[float]) -> Self:
        """Keep the decimals that give a typical one of these values four significant digits."""
        sizes = [abs(value) for value in values if value and isfinite(value)]
        return self.sized_like(float(np.median(sizes)) if sizes else 0.0)

    def sized_like(self, size: float) -> Self:
        """Keep the decimals that give an amount of this size four significant digits."""
        size = size * self._factor if 0 < size < inf else 1.0
        decimals = min(max(0, _SIGNIFICANT_DIGITS - 1 - floor(log10(size))), 12)
        if decimals in (1, 3) and self.is_money:  # cents come in pairs
            decimals = 2
        return self._replace(decimals=decimals)

    @property
    def is_money(self) -> bool:
        """Whether there is a currency sign."""
        return bool(CURRENCY.search(f"{self.before} {self.after}"))

    @property
    def _factor(self) -> int:
        return 100 if self.after.strip() in ("%", "pts", "points") else 1

    def text(self, value: float) -> str:
        """Format an amount; one that is not finite is empty."""
        if not isfinite(value):
            return ""
        digits = f"{abs(value) * self._factor:,.{self.decimals}f}"
        sign = self.minus if value < 0 and digits.strip("0.,") else ""
        if (self.thousands, self.decimal) != (",", "."):
            digits = digits.translate(str.maketrans({",": self.thousands, ".": self.decimal}))
        return f"{sign}{self.before}{digits}{self.after}"

    def is_visible(self, value: float) -> bool:
        """Say whether an amount is other than 0 when it is written."""
        return bool(round(value * self._factor, self.decimals))

    def signed(self, value: float) -> str:
        """Format a change, with a plus sign if it is an increase."""
        text = self.text(value)
        return f"+{text}" if value > 0 and self.is_visible(value) else text

    def rounded(self, value: float) -> str:
        """Format a concluded price as appraisers state it: to three significant digits."""
        if not isfinite(value) or abs(value) < 100:
            return self.text(value)
        return self._replace(decimals=0).text(round(value, 2 - floor(log10(abs(value)))))

    def round_parts(self, parts: Sequence[float], total: float) -> list[float]:
        """Round some parts so that they add up to the rounded total (largest remainder method).

        >>> FigureFormat().round_parts([1.4, 1.3, 0, 1.3], 4.0)
        [2.0, 1.0, 0.0, 1.0]
        """
        scale = 10.0**self.decimals * self._factor
        exact = np.array(parts, float) * scale
        if not np.isfinite(exact.sum() + total):
            return list(parts)
        whole = np.round(exact)
        short = round(total * scale - whole.sum())
        direction = np.sign(short)
        movable = np.flatnonzero(exact != whole)
        nearest = movable[np.argsort(direction * (whole - exact)[movable], kind="stable")]
        whole[nearest[: abs(short)]] += direction
        return list(map(float, whole / scale))

    def excel(self, signed: bool = False) -> str:
        """Return this format as a spreadsheet's format code."""
        digits = "#,##0" + ("." + "0" * self.decimals if self.decimals else "")
        before, after = ("".join(f"\\{sign}" for sign in side) for side in self[:2])
        code = f"{digits}%" if self._factor > 1 else f"{before}{digits}{after}"
        return f"+{code};-{code};{code}" if signed else code


PERCENT = FigureFormat(after="%", decimals=1)
POINTS = FigureFormat(after=" pts", decimals=1)

_PLAIN = FigureFormat(minus="-")
_PLAIN_POINTS = FigureFormat(after=" points", decimals=1, minus="-")


def plain_formats(is_probability: bool, largest: float) -> tuple[FigureFormat, FigureFormat]:
    """Return the formats of a total and of a change, in ASCII and with no currency.

    >>> total, change = plain_formats(True, 0.3)
    >>> total.text(0.3), change.signed(-0.0312)
    ('30.0%', '-3.1 points')
    """
    if is_probability:
        return PERCENT._replace(minus="-"), _PLAIN_POINTS
    form = _PLAIN.sized_like(largest)
    return form, form


def rounded_like(amount: float, margin: float) -> float:
    """Round an amount to the decimals that its margin has with two figures.

    >>> rounded_like(-62.74, 52.0), rounded_like(46.13, 0.0)
    (-63.0, 46.13)
    """
    return round(float(amount), 1 - floor(log10(margin))) if 0 < margin < inf else amount


def signed(amount: float, is_probability: bool = False, digits: int = 3) -> str:
    """Format an amount with its sign, rounded to so many significant figures.

    >>> signed(4937.2), signed(-0.0312, is_probability=True), signed(0.0)
    ('+4,940', '-3.12 points', '0')
    """
    rounded = float(f"{amount * (100 if is_probability else 1):.{digits}g}")
    return f"{'+' * (rounded > 0)}{printable(rounded, digits)}{' points' * is_probability}"
