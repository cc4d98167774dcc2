"""Format the amounts on a page: in the file's own currency, and rounded so that columns add up."""

from collections.abc import Mapping, Sequence
from math import floor, isfinite, log10
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.files.currency import CURRENCY
from nearkin.table.formatting import NumberFormat

_SIGNIFICANT_DIGITS = 4
_MINUS = "\u2212"


class FigureFormat(NamedTuple):
    """How the amounts of one column are shown.

    Attributes
    ----------
    before, after : str
        A currency sign or a unit, on either side of the digits.
    decimals : int
    decimal, thousands : str
        The marks among the digits.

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
        sizes = [abs(value) * self._factor for value in values if value and isfinite(value)]
        size = float(np.median(sizes)) if sizes else 1.0
        decimals = min(max(0, _SIGNIFICANT_DIGITS - 1 - floor(log10(size))), 12)
        if self.is_money and decimals in (1, 3):  # cents come in pairs
            decimals = 2
        return self._replace(decimals=decimals)

    @property
    def is_money(self) -> bool:
        """Whether there is a currency sign."""
        return bool(CURRENCY.search(f"{self.before} {self.after}"))

    @property
    def _factor(self) -> int:
        return 100 if self.after.strip() in ("%", "pts") else 1

    def text(self, value: float) -> str:
        """Format an amount; one that is not finite is empty."""
        if not isfinite(value):
            return ""
        digits = f"{abs(value) * self._factor:,.{self.decimals}f}"
        sign = _MINUS if value < 0 and digits.strip("0.,") else ""
        marks = str.maketrans({",": self.thousands, ".": self.decimal})
        return f"{sign}{self.before}{digits.translate(marks)}{self.after}"

    def signed(self, value: float) -> str:
        """Format a change, with a plus sign if it is an increase."""
        text = self.text(value)
        return f"+{text}" if value > 0 and text != self.text(0) else text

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
