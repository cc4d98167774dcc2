"""`Rates`: what a difference in each column is worth, in the user's units, and how it is shown."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from nearkin._utils.display import DisplayTable, page_html, page_text, printable
from nearkin._utils.errors import counted, listing, unknown
from nearkin._utils.typing import Floats, Frame
from nearkin.explain.amounts import rounded_like, signed
from nearkin.table.column import Column, for_json
from nearkin.table.export import Cells, build_frame


class Rate(NamedTuple):
    """What a difference in one column is worth.

    Amounts are in the target's units, for a typical case. For classes they are changes in one
    class's probability, averaged over the training rows.

    Attributes
    ----------
    column : str
    per : str
        The difference that ``amount`` is for, such as "per unit", "per month" or "Y against N".
    amount : float or None
        None for a column that has only ``levels``, or no single rate, as a place has not.
    percent : float or None
        The same as a percentage, where the adjustment is one.
    margin : float or None
        Half the width of an approximate 95% confidence interval for ``amount``.
    low, high : float, str or None
        The range over which the rate was learned: all but the outermost 1% of the rows.
    rows : int
        The number of training rows behind it.
    source : {"learned", "user"}
    note : str
        What the user asked for, or how the rate varies.
    levels : tuple of Rate
        For a category, each common one against the commonest.
    against : str or None
        That commonest category.
    curve : ndarray of shape (points, 2), or None
        For a number or a date (as days since 1970), values and what each adds to a typical case.
    step : float
        How many units the rate is displayed for, such as 1,000 for a salary.

    See Also
    --------
    Rates : The rates of all of a model's columns.
    """

    column: str
    per: str
    amount: float | None = None
    percent: float | None = None
    margin: float | None = None
    low: float | str | None = None
    high: float | str | None = None
    rows: int = 0
    source: Literal["learned", "user"] = "learned"
    note: str = ""
    levels: tuple["Rate", ...] = ()
    against: str | None = None
    curve: Floats | None = None
    step: float = 1.0

    @property
    def has_curve(self) -> bool:
        """Whether there is more to plot than one amount."""
        return len(self.levels) > 1 or (self.curve is not None and bool(self.amount))

    @property
    def per_step(self) -> str:
        """The difference that the rate is displayed for, such as "per 0.1 ac"."""
        if self.step == 1:
            return self.per
        return f"per {printable(self.step)}{self.per.removeprefix('per')}".removesuffix(" unit")

    def label_of(self, level: "Rate") -> str:
        """Return the category that one of the ``levels`` is for."""
        return level.per.removesuffix(f" against {self.against}")


_EXPORTED = Rate._fields[: Rate._fields.index("levels")]


@dataclass(frozen=True, eq=False, repr=False)
class Rates(Mapping[str, Rate]):
    """A mapping from each adjusted column to its `Rate`, those that matter most first.

    This is an Auto model's ``rates_``. Print it, show it in a notebook, or call `to_frame`.

    Attributes
    ----------
    by_column : dict of str to Rate
    typical : float
        The typical value, or the share of the class.
    class_name : str or None
        The class whose probability the rates are for.
    notes : list of str
        How to read them.

    See Also
    --------
    nearkin.report.plot_rates : Plot a column's whole curve.

    Examples
    --------
    >>> import numpy as np
    >>> from nearkin import AutoKNNRegressor
    >>> area, age = np.random.default_rng(0).uniform(50, 150, (2, 300))
    >>> rates = AutoKNNRegressor().fit({"area": area, "age": age}, 3 * area - age).rates_
    >>> {name: round(rate.amount, 1) for name, rate in rates.items()}
    {'area': 3.0, 'age': -1.0}
    """

    by_column: dict[str, Rate]
    typical: float
    class_name: str | None
    notes: list[str]

    def __getitem__(self, column: str) -> Rate:
        if column not in self.by_column:
            raise KeyError(str(unknown("adjusted column", column, self.by_column)))
        return self.by_column[column]

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_column)

    def __len__(self) -> int:
        return len(self.by_column)

    def to_dict(self) -> list[dict[str, Any]]:
        """Return the rates as plain Python values.

        Returns
        -------
        list of dict
            The fields of `Rate` for each column or, if it has ``levels``, for each of those.
        """
        lines = [line for rate in self.values() for line in rate.levels or [rate]]
        return [{name: for_json(getattr(line, name)) for name in _EXPORTED} for line in lines]

    def to_frame(self, library: str | None = None) -> Frame:
        """Return the records of `to_dict` as a frame.

        Parameters
        ----------
        library : {"pandas", "polars", "pyarrow"}, optional
            By default pandas, if that is installed and Polars is not imported.

        Returns
        -------
        DataFrame
        """
        records = self.to_dict()
        columns = {name: Column.of([record[name] for record in records]) for name in _EXPORTED}
        return build_frame({name: Cells.of(column) for name, column in columns.items()}, library)

    def table(self, levels: int | None = 8) -> DisplayTable:
        """Lay the rates out for people. Their remarks are in `remarks`.

        Parameters
        ----------
        levels : int or None, default=8
            The most categories to list for a column, the commonest ones. None is all.

        Returns
        -------
        DisplayTable
        """
        rows: list[list[str]] = []
        for rate in self.values():
            lines = commonest(rate.levels, levels)
            if not rate.levels:
                rows.append([rate.column, *self._cells(rate)])
                continue
            rows.append([rate.column, f"against {rate.against}:", "", "", "", ""])
            for line in lines:
                rows.append(["", *self._cells(line._replace(per=f"  {rate.label_of(line)}"))])
            if (more := len(rate.levels) - len(lines)) > 0:
                rows.append(["", f"  and {more:,} more", "", "", "", ""])
        header = ["column", "difference", "worth", "± (95%)", "in percent", "learned from"]
        shown = [at for at in range(len(header)) if at < 3 or any(row[at] for row in rows)]
        header, *rows = ([row[at] for at in shown] for row in [header, *rows])
        return DisplayTable(header, rows, left=(0, 1, len(shown) - 1))

    @property
    def remarks(self) -> list[str]:
        """The `notes`, after a sentence for each rate that has a note of its own."""
        own = [f"{rate.column}: {rate.note}." for rate in self.values() if rate.note]
        return [*own, *self.notes]

    def _cells(self, rate: Rate) -> list[str]:
        is_probability, step, yours = self.class_name is not None, rate.step, rate.source == "user"
        digits = 10 if yours and rate.percent is None else 3
        worth = margin = percent = ""
        if rate.amount is not None:
            amount = rounded_like(rate.amount * step, (rate.margin or 0) * step)
            worth = signed(amount, is_probability, digits)
        if rate.margin is not None:
            margin = signed(rate.margin * step, is_probability, 2)[1:].removesuffix(" points")
        if rate.percent is not None:
            percent = f"{signed(rate.percent * step, digits=10 if yours else 2)}%"
        ends = brief(rate.low), brief(rate.high)
        origin = counted(rate.rows, "row") if rate.low is None else f"{ends[0]} to {ends[1]}"
        return [rate.per_step, worth, margin, percent, "your setting" if yours else origin]

    def to_text(self, levels: int | None = 8, width: int = 100) -> str:
        """Lay the rates and their remarks out for a terminal.

        Parameters
        ----------
        levels : int or None, default=8
            The most categories to list for a column. None is all.
        width : int, default=100
            The characters in a line of the remarks.

        Returns
        -------
        str
        """
        remarks = page_text([f"* {remark}" for remark in self.remarks], {}, width)
        return f"{self.table(levels).text()}\n\n{remarks}" if self else remarks

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return page_html(self.remarks, {"Rates": self.table()} if self else {})


def commonest(levels: Sequence[Rate], most: int | None) -> list[Rate]:
    """Return the ``most`` categories that have the most rows, in the order given."""
    kept = sorted(range(len(levels)), key=lambda at: -levels[at].rows)[:most]
    return [levels[at] for at in sorted(kept)]


def brief(value: float | str | None) -> str:
    """Format a column's own value, with no separators, as it may be a year."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def reading_notes(
    typical: float, class_name: str | None, link: str, strength: float, unadjusted: list[str]
) -> list[str]:
    """Return the sentences that say how to read a model's rates."""
    notes = ["Each rate holds the other columns equal. It describes the data, and proves no cause."]
    if class_name is not None:
        notes.append(
            f"Points are of the probability of {class_name}, on average over the training rows, "
            f"where it is {typical:.1%}."
        )
    elif link == "log":
        notes.append(
            "Learned adjustments are percentages. The amounts are those for a typical value of "
            f"{signed(typical)[1:]}."
        )
    if strength < 1:
        share = f"{strength:.0%}" if strength else "none"
        notes.append(f"Comparables get {share} of each learned rate, as that predicted best.")
    if unadjusted:
        notes.append(f"No rate was found for {listing(unadjusted, 12)}.")
    return notes
