"""Write comparison grids as an Excel workbook, a sheet for each case, with live formulas.

The adjustments and the weights are numbers that the user may change. Net, gross, the adjusted
outcomes and the answer are formulas, stored with their results for programs that do not compute.
"""

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from xlsxwriter.utility import quote_sheetname, xl_range, xl_rowcol_to_cell

from nearkin.explain import Explanation
from nearkin.files.atomic import atomic_write
from nearkin.files.xlsx_writing import GRID_SUBJECT, MOST_COLUMNS, Book
from nearkin.report.grid import comparison_grids
from nearkin.report.grid_model import Cell, Grid, GridRow

MOST_SHEETS = 1000

_MOST_OTHERS = 1000
_LONGEST_SHEET_NAME = 31
_SHADE, _INPUT, _LINE = "#E9EEF3", "#0000FF", "#C5CCD3"
_HEADING: dict[str, Any] = {"bold": True, "bg_color": _SHADE, "bottom": 1}
_RESULT_ROW, _HEADING_ROW = 1, 2
_FIRST_COLUMN = 2  # after the labels and the subject
_OUTCOME, _NET, _ADJUSTED, _WEIGHT, _GROSS = range(3, 8)  # the columns of the other comparables


def write_workbook(
    path: str | os.PathLike[str],
    explanation: Explanation,
    *,
    show_emails: bool = False,
    currency: str | None = None,
) -> None:
    """Write each query's comparison grid as a sheet, in which the value follows the adjustments.

    With several queries, a first sheet lists them all.

    Parameters
    ----------
    path : str or path-like
        The ``.xlsx`` file to write. It appears only once it is complete.
    explanation : Explanation
        What a model's ``explain`` returns, for up to 1,000 queries.
    show_emails : bool, default=False
        Show e-mail addresses, which are otherwise hidden.
    currency : str, optional
        The sign to put before amounts, such as ``"$"``. A model that was fitted on the command
        line knows that of its file.

    See Also
    --------
    write_explanations : The same grids as pages to print.

    Examples
    --------
    >>> import pathlib, tempfile, zipfile
    >>> from nearkin import KNNRegressor
    >>> model = KNNRegressor(2).fit({"area": [70, 80, 150]}, [200, 220, 400])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "grid.xlsx")
    ...     write_workbook(path, model.explain({"area": [90]}))
    ...     zipfile.is_zipfile(path)
    True
    """
    content = workbook_bytes(explanation, show_emails, currency)
    with atomic_write(path) as file:
        file.write(content)


def workbook_bytes(
    explanation: Explanation, show_emails: bool = False, currency: str | None = None
) -> bytes:
    """Return the content of the file that `write_workbook` writes."""
    widest = (MOST_COLUMNS - _FIRST_COLUMN) // 2
    if len(explanation) > MOST_SHEETS or np.diff(explanation.starts).max(initial=0) > widest:
        raise ValueError(
            f"A workbook holds at most {MOST_SHEETS:,} cases, of {widest:,} comparables each. "
            "Explain fewer, or take them as a table."
        )
    grids = comparison_grids(
        explanation, show_emails, currency=currency, most_features=None, most_others=_MOST_OTHERS
    )
    book, names = Book(GRID_SUBJECT), _sheet_names(grids)
    if len(grids) != 1:
        _write_summary(book, grids, names)
    for grid, name in zip(grids, names, strict=True):
        _GridSheet(book, grid, name).write()
    return book.finish()


def _sheet_names(grids: Sequence[Grid]) -> list[str]:
    """Return distinct names that Excel accepts: each case's position, then its title."""
    names = (f"{at} {grid.title}" for at, grid in enumerate(grids, 1))
    plain = (re.sub(r"[\[\]:*?/\\'\U00010000-\U0010ffff]", " ", name) for name in names)
    return [name[:_LONGEST_SHEET_NAME].strip() for name in plain]


def _write_summary(book: Book, grids: Sequence[Grid], names: Sequence[str]) -> None:
    """List the cases, each with a formula that follows its own sheet."""
    sheet, plain = book.workbook.add_worksheet("Summary"), book.style()
    labels = {grid.total_label for grid in grids if grid.total_label}
    headings = ["Case", "Sheet", "As written", labels.pop() if len(labels) == 1 else "Answer"]
    for column, heading in enumerate(headings):
        book.write_text(sheet, 0, column, heading, book.style(bold=True, bg_color=_SHADE, bottom=1))
    for row, (grid, name) in enumerate(zip(grids, names, strict=True), 1):
        for column, text in enumerate([grid.title, name, grid.result]):
            book.write_text(sheet, row, column, text, plain)
        if grid.total.value is not None:
            formula = f"={quote_sheetname(name)}!{xl_rowcol_to_cell(_RESULT_ROW, 1)}"
            style = book.style(num_format=grid.total.code)
            sheet.write_formula(row, 3, formula, style, grid.total.value)
    sheet.set_column(0, 1, 32)
    sheet.set_column(2, 3, 20)
    sheet.freeze_panes(1, 0)


class _GridSheet:
    """Writes one case's sheet. Each comparable has a column of values, then one of amounts."""

    def __init__(self, book: Book, grid: Grid, name: str) -> None:
        self.book, self.grid = book, grid
        self.sheet = book.workbook.add_worksheet(name)
        self.last_column = _FIRST_COLUMN + max(
            2 * len(grid.comparables) - 1, 5 if grid.others else 3
        )
        top = _HEADING_ROW + 2
        self.rows = {row.role: at for at, row in enumerate(grid.rows, top)}  # the last of each role
        self.features = [at for at, row in enumerate(grid.rows, top) if row.role == "feature"]
        self.rated = [(at, row) for at, row in enumerate(grid.rows, top) if row.rates]

    def write(self) -> None:
        grid, sheet = self.grid, self.sheet
        title = " · ".join(filter(None, [grid.title, grid.subtitle]))
        self._put(0, 0, Cell(title), bold=True, font_size=14)
        self._write_headings()
        for at, row in enumerate(grid.rows, _HEADING_ROW + 2):
            self._write_row(at, row)
        below = self._write_reconciliation(_HEADING_ROW + len(grid.rows) + 3)
        below = self._write_rates(below)
        below = self._write_others(below)
        self._write_remarks(below)
        sheet.set_column(0, 0, 28)
        sheet.set_column(1, 1, 20)
        for column in range(_FIRST_COLUMN, self.last_column + 1):
            sheet.set_column(column, column, 13 if column % 2 else 20)
        sheet.freeze_panes(_HEADING_ROW + 2, _FIRST_COLUMN)
        sheet.hide_gridlines(2)
        sheet.set_landscape()
        sheet.set_margins(0.4, 0.4, 0.5, 0.5)
        sheet.repeat_columns(0, 1)
        sheet.fit_to_pages(max(1, -(-len(grid.comparables) // 5)), 0)

    def _put(self, row: int, column: int, cell: Cell, formula: str = "", **looks: object) -> None:
        style = self.book.style(num_format=cell.code, **looks)
        if cell.value is None:
            self.book.write_text(self.sheet, row, column, cell.text, style)
        elif formula:
            self.sheet.write_formula(row, column, f"={formula}", style, cell.value)
        else:
            self.sheet.write_number(row, column, cell.value, style)

    def _write_headings(self) -> None:
        grid = self.grid
        pairs = [("", ""), (grid.subject_label, grid.title)]
        for one in grid.comparables:
            pairs += [(f"Comparable {one.number}{' ◆' * one.forced}", one.heading), ("", "")]
        for column, (label, heading) in enumerate(pairs):
            self._put(_HEADING_ROW, column, Cell(label), bg_color=_SHADE)
            self._put(_HEADING_ROW + 1, column, Cell(heading), bg_color=_SHADE, bold=True, bottom=1)

    def _write_row(self, at: int, row: GridRow) -> None:
        looks: dict[str, Any] = {"bottom": 1, "bottom_color": _LINE}
        if row.role in ("outcome", "adjusted"):
            looks |= {"bold": True, "bg_color": _SHADE}
        self._put(at, 0, Cell(row.label), **looks)
        result = xl_rowcol_to_cell(_RESULT_ROW, 1) if row.role == "adjusted" else ""
        self._put(at, 1, row.subject, result, align="left", **looks)
        is_input = row.role in ("feature", "weight")
        for position, (value, amount) in enumerate(zip(row.values, row.amounts, strict=True)):
            column = _FIRST_COLUMN + 2 * position + 1
            share, formula = self._formulas(row, at, column)
            if row.role == "weight" and self.grid.comparables[position].reweighted:
                value = Cell("◆")
            if self.grid.comparables[position].large_adjustment and row.is_large(position):
                value = value._replace(code=f'{value.code}" ▲"')
            self._put(at, column - 1, value, share, align="left", indent=1, left=1, **looks)
            colour = {"font_color": _INPUT} if is_input else {}
            if row.role == "feature":  # an adjustment of 0 shows as an empty cell
                amount = amount._replace(code=amount.code.rpartition(";")[0] + ";")
            self._put(
                at,
                column,
                amount if amount.value is not None else Cell(),
                formula,
                **looks | colour,
            )

    def _formulas(self, row: GridRow, at: int, column: int) -> tuple[str, str]:
        """Return the formulas of a comparable's two cells in a row; one that has none is empty."""
        if row.role not in ("net", "gross", "adjusted"):
            return "", ""
        outcome = xl_rowcol_to_cell(self.rows["outcome"], column)
        if row.role == "adjusted":
            return "", f"{outcome}+{xl_rowcol_to_cell(self.rows['net'], column)}"
        share = f"{xl_rowcol_to_cell(at, column)}/ABS({outcome})"
        if not self.features:
            return share, "0"
        span = xl_range(self.features[0], column, self.features[-1], column)
        return share, f"SUM({span})" if row.role == "net" else f"SUMPRODUCT(ABS({span}))"

    def _write_reconciliation(self, top: int) -> int:
        """Write the weighted mean, and return the first free row.

        It divides by the sum of the weights, so that one weight can be changed by itself.
        """
        grid = self.grid
        if not grid.reconciliation:
            self._put(_RESULT_ROW, 0, Cell(grid.result), bold=True)
            return top
        for column, heading in enumerate(["Reconciliation", "Average", "Weight", "Contribution"]):
            side = "right" if column else "left"
            self._put(top, column, Cell(heading), bold=True, bg_color=_SHADE, bottom=1, align=side)
        weights, outcomes = (
            xl_range(row, _FIRST_COLUMN, row, self.last_column)
            for row in (self.rows["weight"], self.rows.get("adjusted", self.rows["outcome"]))
        )
        end = top + len(grid.reconciliation) + 1
        whole = xl_rowcol_to_cell(end, 2)
        for row, share in enumerate(grid.reconciliation, top + 1):
            mean, weight = (xl_rowcol_to_cell(row, column) for column in (1, 2))
            self._put(row, 0, Cell(share.label))
            if share.group == "listed":
                average = f"IF({weight}=0,0,SUMPRODUCT({weights},{outcomes})/{weight})"
                self._put(row, 1, share.mean, average)
                self._put(row, 2, share.weight, f"SUM({weights})")
            elif share.group == "others":
                first = end + 3 + (len(self.rated) + 2 if self.rated else 0)
                last = first + len(grid.others) - 1
                adjusted, shares = (xl_range(first, at, last, at) for at in (_ADJUSTED, _WEIGHT))
                average = f"IF({weight}=0,0,SUMPRODUCT({shares},{adjusted})/{weight})"
                self._put(row, 1, share.mean, average)
                self._put(row, 2, share.weight, f"SUM({shares})")
            else:
                self._put(row, 1, share.mean)
                self._put(row, 2, share.weight, font_color=_INPUT)
            self._put(row, 3, share.contribution, f"{mean}*{weight}/{whole}")
        total_weight = grid.reconciliation[0].weight._replace(value=1.0)
        for column, cell in enumerate([Cell(grid.total_label), Cell(), total_weight, grid.total]):
            formula = f"SUM({xl_range(top + 1, column, end - 1, column)})"
            self._put(end, column, cell, formula, bold=True, top=1)
        large: dict[str, Any] = {"bold": True, "font_size": 13, "align": "left"}
        self._put(_RESULT_ROW, 0, Cell(grid.total_label), **large)
        self._put(_RESULT_ROW, 1, grid.total, xl_rowcol_to_cell(end, 3), **large)
        return end + 2

    def _write_rates(self, top: int) -> int:
        """Write each adjustment over its difference, under its comparable; return the free row."""
        if not self.rated:
            return top
        for column in range(self.last_column + 1):
            self._put(top, column, Cell("" if column else "Rates applied"), **_HEADING)
        for row, (at, rated) in enumerate(self.rated, top + 1):
            self._put(row, 0, Cell(rated.label))
            self._put(row, 1, Cell(f"per {rated.unit}"))
            for position, rate in enumerate(rated.rates):
                column = _FIRST_COLUMN + 2 * position + 1
                amount, own, value = (xl_rowcol_to_cell(at, one) for one in (column, 1, column - 1))
                formula = "" if rated.subject.value is None else f"{amount}/({own}-{value})"
                self._put(row, column, rate, formula)
        return top + len(self.rated) + 2

    def _write_others(self, top: int) -> int:
        """Write a line for each comparable that is not in the grid; return the first free row."""
        grid = self.grid
        outcome = grid.row_of("outcome")
        if not grid.others or outcome is None:
            return top
        labels = [outcome.label, "Net adjustment", "Adjusted", "Weight", "Gross"]
        date = "Date" * any(one.date for one in grid.others)
        for column, label in enumerate(["The other comparables", "", date, *labels]):
            side = "right" if column >= _OUTCOME else "left"
            self._put(top, column, Cell(label), align=side, **_HEADING)
        for row, one in enumerate(grid.others, top + 1):
            for column, text in enumerate(
                [f"{one.number}. {one.heading}", one.reference, one.date]
            ):
                self._put(row, column, Cell(text))
            self._put(row, _OUTCOME, one.outcome)
            self._put(row, _NET, one.net, font_color=_INPUT)
            total = "+".join(xl_rowcol_to_cell(row, column) for column in (_OUTCOME, _NET))
            self._put(row, _ADJUSTED, one.adjusted, total)
            self._put(row, _WEIGHT, one.weight, font_color=_INPUT)
            mark = '" ▲"' * one.large_adjustment
            self._put(row, _GROSS, one.gross._replace(code=one.gross.code + mark))
        return top + len(grid.others) + 2

    def _write_remarks(self, top: int) -> None:
        grid = self.grid
        answer = [f"{grid.result_label}: {grid.result}", *grid.facts, grid.interval]
        hint = (
            "Blue figures may be changed, and the result follows. Weights need not add up to 100%."
        )
        sections = {
            "As written, before any change to this sheet": answer if grid.result else [],
            "What makes the difference": [f"{label} = {amount}" for label, amount in grid.reasons],
            "How the adjustments were set": [
                line.replace(" after the @", "") for line in grid.basis
            ],
            "Set by the preparer ◆": grid.overrides,
            "Notes": [*grid.notes, *grid.legend, *[hint] * bool(grid.reconciliation)],
        }
        row = top
        for heading, lines in sections.items():
            if lines:
                self._put(row, 0, Cell(heading), bold=True)
                for line in filter(None, lines):
                    row += 1
                    self._put(row, 0, Cell(line))
                row += 2
