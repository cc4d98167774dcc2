"""The view model of a sales-comparison grid, which the page, the workbook and the server show.

All text in it is ready to be shown, but not escaped. A figure keeps its exact value beside its
rounded text, so that a workbook can compute with it.
"""

from math import isfinite
from typing import Literal, NamedTuple, Self

from nearkin.explain.amounts import FigureFormat
from nearkin.explain.overrides import MOST_GROSS_PERCENT, MOST_NET_PERCENT
from nearkin.report.site_map import SiteMap

Role = Literal["about", "outcome", "feature", "net", "gross", "adjusted", "weight"]


class Cell(NamedTuple):
    """One cell: its text and, if it is a number, its exact value and spreadsheet format code."""

    text: str = ""
    value: float | None = None
    code: str = "General"

    @classmethod
    def of(cls, form: FigureFormat, value: float) -> Self:
        """Return the cell of an amount; an empty one if that is not finite."""
        return cls(form.text(value), float(value), form.excel()) if isfinite(value) else cls()


class GridRow(NamedTuple):
    """One row of the grid.

    Attributes
    ----------
    role : {"about", "outcome", "feature", "net", "gross", "adjusted", "weight"}
        The rows come in this order. Only ``about`` and ``feature`` occur more than once.
    label : str
    subject : Cell
    values, amounts : list of Cell
        Two cells for each comparable. A feature has its value, then its adjustment. Net and gross
        have a percentage, then an amount. The outcome, the adjusted outcome and the weight are
        amounts, and ``about`` rows have only values.
    rates : tuple of Cell
        For a feature that holds numbers or dates, each adjustment for one ``unit`` of difference.
    unit : str
    """

    role: Role
    label: str
    subject: Cell
    values: list[Cell]
    amounts: list[Cell]
    rates: tuple[Cell, ...] = ()
    unit: str = ""

    def is_large(self, position: int) -> bool:
        """Say whether this row holds a net or gross adjustment that exceeds the guideline."""
        most = {"net": MOST_NET_PERCENT, "gross": MOST_GROSS_PERCENT}.get(self.role)
        return most is not None and 100 * abs(self.values[position].value or 0) > most


class Comparable(NamedTuple):
    """What heads one comparable's columns.

    Attributes
    ----------
    number : int
        Its place in the grid and on the map, from 1.
    row : int
        Its training row, from 0.
    identifier : str
        Its identifier; empty if it has none.
    heading : str
        Its address or name, or else its identifier or row.
    weight : float
        Its share of the answer.
    forced, reweighted : bool
        Whether the user chose it, and whether the user set its weight.
    large_adjustment : bool
        Whether its net or gross adjustment exceeds the guideline.
    """

    number: int
    row: int
    identifier: str
    heading: str
    weight: float
    forced: bool
    reweighted: bool
    large_adjustment: bool


class OtherComparable(NamedTuple):
    """A comparable that carries weight, and has a line below the grid in place of a column in it.

    ``outcome`` is its own value, and ``net`` and ``gross`` are as in the grid. ``reference`` is its
    identifier, unless that is the ``heading``.
    """

    number: int
    heading: str
    reference: str
    date: str
    outcome: Cell
    net: Cell
    gross: Cell
    adjusted: Cell
    weight: Cell
    large_adjustment: bool


class Share(NamedTuple):
    """One line of the reconciliation: a group of cases, and its weight times its mean.

    The ``group`` is ``listed`` for the grid's comparables, ``others`` for those in the list below
    it, ``rest`` for any beyond them, and ``base_rate`` for a classifier's smoothing.
    """

    group: Literal["listed", "others", "rest", "base_rate"]
    label: str
    mean: Cell
    weight: Cell
    contribution: Cell


class Grid(NamedTuple):
    """Everything that is handed over about one case.

    Attributes
    ----------
    number : int
        The case's number in its table.
    title : str
        The case's address, name or identifier.
    subtitle : str
        What else identifies it.
    subject_label : str
        What heads the case's column.
    result_label, result : str
        What was estimated, and the rounded value or the class.
    interval : str
        The likely range, in words; it may be empty.
    facts : list of str
        More of the answer: probabilities, or further targets.
    reasons : list of (str, str)
        From the typical value to this one, a label and an amount for each step.
    overrides : list of str
        What the user changed.
    notes : list of str
    comparables : list of Comparable
    rows : list of GridRow
    reconciliation : list of Share
    total_label : str
    total : Cell
        The sum of the reconciliation, before it is rounded to ``result``.
    legend : list of str
        How to read the grid.
    amount : FigureFormat
        The format of the outcome.
    map : SiteMap or None
    others_label : str
        What the map calls the other training rows.
    others : list of OtherComparable
    basis : list of str
        How the adjustments were set: a general sentence, then one for each row that has rates.
    """

    number: int
    title: str
    subtitle: str
    subject_label: str
    result_label: str
    result: str
    interval: str
    facts: list[str]
    reasons: list[tuple[str, str]]
    overrides: list[str]
    notes: list[str]
    comparables: list[Comparable]
    rows: list[GridRow]
    reconciliation: list[Share]
    total_label: str
    total: Cell
    legend: list[str]
    amount: FigureFormat
    map: SiteMap | None
    others_label: str
    others: list[OtherComparable]
    basis: list[str]

    def row_of(self, role: Role) -> GridRow | None:
        """Return the first row that has a role, if any does."""
        return next((row for row in self.rows if row.role == role), None)

    def panels(self, widest: int) -> list[range]:
        """Split the comparables' positions into the fewest even runs of at most ``widest``."""
        count = len(self.comparables)
        n_panels = -(-count // widest)
        ends = [-(-count * at // n_panels) for at in range(1, n_panels + 1)]
        return list(map(range, [0, *ends], ends))
