"""Columns of numbers, and the scaling methods that dates and numbered categories share."""

from collections.abc import Iterable
from typing import ClassVar

import numpy as np

from nearkin._utils.typing import Floats
from nearkin.table.categories import label
from nearkin.table.column import Column
from nearkin.table.fields import Field, ScaleMethod
from nearkin.table.kinds.base import ColumnKind, Scaling, Source
from nearkin.table.summaries import Moments, Summary, Tally

_TINIEST = np.finfo(float).tiny


class NumberKind(ColumnKind):
    """A number, which fills one coordinate."""

    settings: ClassVar[tuple[str, ...]] = ("unit", "placeholders")

    def __init__(self, key_forms: tuple[str, ...] = ("level", "number")) -> None:
        super().__init__(key_forms)

    def scaling(self, field: Field, summary: Summary, position: int) -> Scaling:
        tallies = (summary.tallies[at] for at in [position])
        moments = summary.moments.take([position])
        centres, divisors = centres_and_divisors(field.scale, moments, tallies)
        return Scaling(1 / divisors, centres)

    def read(self, field: Field, column: Column) -> Column:
        return Column("number", field.numbers(column))


def centres_and_divisors(
    method: ScaleMethod, moments: Moments, tallies: Iterable[Tally]
) -> tuple[Floats, Floats]:
    """Return what to subtract from some columns of numbers, and what to divide them by.

    ``tallies`` has an entry for each column, and is read only for the method "robust".
    """
    centres = np.zeros(len(moments.size))
    if method == "none":
        return centres, np.ones(len(centres))
    if not isinstance(method, str):
        return centres, np.full(len(centres), method)
    if method == "minmax":
        with np.errstate(over="ignore"):
            centres, divisors = moments.low, moments.high - moments.low
    elif method == "power_of_ten":
        largest = np.maximum(-moments.low, moments.high)
        divisors = 10 ** np.ceil(np.log10(np.where(largest > 0, largest, 1))).clip(max=308)
    elif method == "robust":
        quartiles = [tally.quantiles([0.25, 0.5, 0.75]) for tally in tallies]
        lower, centres, upper = np.reshape(quartiles, (-1, 3)).T
        divisors = np.where(upper > lower, upper - lower, moments.sd)
    else:
        centres, divisors = moments.mean, moments.sd
    return centres, np.where(divisors > 0, divisors.clip(_TINIEST, 1 / _TINIEST), 1.0)


def numbers_in_range(
    source: Source, what: str, low: int, high: int, order: str, whole: bool = False
) -> Floats:
    """Read a column that another is built from, such as a month, and refuse values out of range.

    ``what`` names its role, and ``order`` says how the source columns must be listed.
    """
    values = source.field._replace(kind="number").numbers(source.column).astype(float)
    wrong = (values < low) | (values > high) | (whole & (values > np.floor(values)))
    if wrong.any():
        raise ValueError(
            f"Column {source.field.name!r} holds {label(values[wrong][0])}, which is no {what} "
            f"({low} to {high}). Correct it, or check the order of the columns: {order}."
        )
    return values
