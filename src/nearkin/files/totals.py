"""Leave out the rows that summarise a table: totals, subtotals, averages and the notes below them.

A label alone proves nothing, since a firm may be called Total and a rating Average. A row is a
summary if its numbers are the sums of the rows above it, or if its label, its place and its empty
cells all say so. Blocks pass through one at a time, and only running sums are kept.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearkin.errors import listing
from nearkin.files.layout import Layout, is_note, notice
from nearkin.files.values import without_blank_rows
from nearkin.table.spelling import is_gap, is_value

Floats = NDArray[np.float64]
Block = tuple[pl.DataFrame, float]

_SUM = (
    "(?:grand |sub[- ]?|sous[- ])?total(?:s|e|es|aal|t)?|sum|(?:zwischen|gesamt)?summe|somme|suma"
    "|(?:ins)?gesamt|(?:gesamt|teil)?ergebnis|razem|итого?|всего|[合总總小][计計]"
)
_STATISTIC = (
    "averages?|avg|mean|median|min(?:imum)?|max(?:imum)?|count|std(?:[. ]*dev)?|mittelwert"
    "|durchschnitt|moyenne|promedio|среднее|平均"
)
# These patterns are used by both Polars and `re`.
_WORD = f"(?:{_SUM}|{_STATISTIC})"
_LABEL = rf"(?i)^[\s*]*(?:{_WORD}(?:[ :.].{{0,60}})?|.{{1,60}} {_WORD}[:.]?)[\s*]*$"
_DECIMAL_COMMA = r",(?:\d\d?|\d{4,})(?:[^\d,]|$)|\.\d{3}[.,]"
_DECIMAL_POINT = r"\.(?:\d\d?|\d{4,})(?:[^\d.]|$)|,\d{3}[.,]"
_NEVER_A_NAME = re.compile(r"(?i)\W*(grand total|sub[- ]?total|sous[- ]total|zwischensumme)")

_MOST_SUMMED_COLUMNS = 40
_MOST_FOOTER_ROWS = 20
# After this many rows with no text have proved to be data, only the footer's are checked.
_MOST_FALSE_ALARMS = 50


class _Sums(NamedTuple):
    """Per numeric column, the sum of some rows and how many of them have a value that is not 0."""

    total: Floats
    count: Floats
    nonzero: Floats


def without_totals(blocks: Iterable[Block], layout: Layout, commas: bool) -> Iterator[Block]:
    """Yield the blocks without blank rows and summaries, then give a notice that counts those.

    Parameters
    ----------
    blocks : iterable of (DataFrame, float)
        Cells as text, each block with the share of the file that has been read.
    layout : Layout
    commas : bool
        Whether ``1.234`` is more likely over a thousand, where a column does not show it.
    """
    filled = ((without_blank_rows(cells), done) for cells, done in blocks)
    finder, footer = None, None
    for block, following in pairwise(chain((one for one in filled if len(one[0])), [None])):
        assert block is not None
        cells = block[0] if footer is None else pl.concat([footer, block[0]])
        finder = finder or _SummaryFinder(cells, layout, commas)
        start = finder.footer_start(cells)
        if following is None:
            cells = finder.filter(cells, start)
        else:  # what looks like a footer here is judged with the rows that follow it
            cells, footer = finder.filter(cells[:start], start), cells[start:]
        if len(cells):
            yield cells, block[1]
    if finder and (labels := finder.left_out):
        rows = "1 row" if len(labels) == 1 else f"{len(labels):,} rows"
        shown = listing(dict.fromkeys(labels), 5)
        notice(f"Left out {rows} of totals, averages or notes: {shown}.")


class _SummaryFinder:
    """Judges the rows of one table, from the top down.

    Attributes
    ----------
    left_out : list of str
        What each summary row is called.
    """

    def __init__(self, first: pl.DataFrame, layout: Layout, commas: bool) -> None:
        self.left_out: list[str] = []
        self._valued, self._commas = set(layout.valued), commas
        top = first.head(100)
        dated = r"\d[-/.]\d+[-/.]\d+(?:$|[ T]\d)|\d:\d\d|[A-Za-z]{3}.*\d{4}"
        grouped = r"^-?\d{1,3}(?:\.\d{3})+(?:$| )"
        self._numeric = [
            at
            for at, column in ((at, top.to_series(at)) for at in layout.valued)
            if not (column.str.contains(dated) & ~column.str.contains(grouped)).any()
        ][:_MOST_SUMMED_COLUMNS]
        self._textual = [at for at in range(first.width) if at not in self._valued]
        # Cumulative sums: of all the data so far, and as they stood at each recent summary.
        self._sums = np.zeros((3, len(self._numeric)))
        self._marks = [self._sums]
        self._above: list[str] = []
        self._real_labels: set[tuple[int, str]] = set()
        self._false_alarms, self._after_summary = 0, False

    def footer_start(self, cells: pl.DataFrame) -> int:
        """Return where the last rows begin that could all be summaries or notes."""
        start = len(cells)
        while start > max(0, len(cells) - _MOST_FOOTER_ROWS):
            row = _row(cells, start - 1)
            bare = not any(row[at] for at in self._textual)
            sparse = _is_lone_text(row) or (bare and not all(row))
            if not (sparse or _label_at(row) is not None or (bare and start == len(cells))):
                break
            start -= 1
        return start

    def filter(self, cells: pl.DataFrame, footer: int) -> pl.DataFrame:
        """Return a block without its summaries. Rows from ``footer`` on end the table."""
        if not len(cells):
            return cells
        numbers, summed, summaries = self._numbers(cells), 0, []
        for at in [*self._suspects(cells[:footer]), *range(footer, len(cells))]:
            row = _row(cells, at)
            column = _label_at(row)
            if column is None and at < footer and self._false_alarms > _MOST_FALSE_ALARMS:
                continue
            self._add(cells, numbers, summed, at)
            summed = at
            if self._is_summary(row, column, numbers[at], at >= footer):
                summaries.append(at)
                text = row[column] if column is not None else _is_lone_text(row) and max(row)
                self.left_out.append(repr(text[:40]) if text else "sums with no label")
                self._marks = [self._marks[0], *self._marks[1:][-50:], self._sums]
                summed, self._after_summary = at + 1, True
            elif column is None:
                self._false_alarms += 1
            else:
                self._real_labels.add((column, row[column]))
        self._add(cells, numbers, summed, len(cells))
        return cells.filter(~pl.int_range(pl.len()).is_in(summaries)) if summaries else cells

    def _suspects(self, cells: pl.DataFrame) -> list[int]:
        """Return the rows that have a summary's label, or no text where rows usually have some."""
        suspect = pl.repeat(False, len(cells), eager=True)
        bare = pl.repeat(self._false_alarms <= _MOST_FALSE_ALARMS, len(cells), eager=True)
        for at in {0, *self._textual}:
            column = cells.to_series(at)
            labelled = column.str.contains(_LABEL).fill_null(False)
            if labelled.any():  # a label on most rows, or twice in a row, is a level
                repeated = column.eq_missing(column.shift()) | column.eq_missing(column.shift(-1))
                self._real_labels.update((at, text) for text in column.filter(labelled & repeated))
                real = [text for place, text in self._real_labels if place == at]
                suspect |= labelled & ~column.is_in(real).fill_null(False)
            bare &= column.fill_null("") == ""
        return (suspect | bare).arg_true().to_list()

    def _numbers(self, cells: pl.DataFrame) -> Floats:
        """Return the numeric columns as floats, with NaN for any other cell."""
        numbers = np.empty((len(cells), len(self._numeric)), order="F")
        for place, at in enumerate(self._numeric):
            text = cells.to_series(at)
            values = text.cast(pl.Float64, strict=False)
            spelled = text.filter(values.is_null()).str.contains(r"\d").any()
            if spelled or self._commas:
                commas = text.str.contains(_DECIMAL_COMMA).any() or (
                    self._commas and not text.str.contains(_DECIMAL_POINT).any()
                )
                digits = text.str.replace(r"^\s*\(", "-").str.replace_all(
                    r"[^\d,-]" if commas else r"[^\d.-]", ""
                )
                values = digits.str.replace(",", ".").cast(pl.Float64, strict=False)
            numbers[:, place] = values.to_numpy()
        numbers[~(np.abs(numbers) < 1e150)] = np.nan
        return numbers

    def _add(self, cells: pl.DataFrame, numbers: Floats, start: int, stop: int) -> None:
        """Count some rows as data."""
        if stop > start:
            part = numbers[start:stop]
            known = ~np.isnan(part)
            sums = [part.sum(0, where=known), known.sum(0), (known & (part != 0)).sum(0)]
            self._sums = self._sums + np.array(sums)
            self._above, self._after_summary = _row(cells, stop - 1), False

    def _is_summary(self, row: list[str], column: int | None, values: Floats, last: bool) -> bool:
        if not self._above:
            return False
        if last and _is_lone_text(row) and (self._after_summary or is_note(max(row))):
            return True
        # A summary covers the whole table, or the rows since an earlier summary.
        spans = _Sums(*(self._sums - np.array(self._marks)).transpose(1, 0, 2))
        texts = [row[at] for at in self._numeric]
        given = int((~np.isnan(values)).sum())
        rounding = np.array([_rounding(text) for text in texts]) + 1e-9 * np.abs(values)
        is_sum = (np.abs(values - spans.total) <= rounding) & (spans.total != 0)
        is_mean = np.abs(values - spans.total / np.maximum(spans.count, 1)) <= rounding
        is_mean &= spans.count > 1
        emptied = any(above and not cell for above, cell in zip(self._above, row, strict=True))

        def mostly(matches: NDArray[np.bool_]) -> bool:
            return bool(given and 2 * matches.sum(1).max() >= given)

        if column is None:
            if any(row[at] for at in self._textual):
                return False
            # With no label, chance must be ruled out: the sums are of many rows, and not tiny.
            sums = is_sum & (spans.nonzero > 2) & (np.abs(values) > 40 * rounding)
            if not emptied and not self._after_summary:
                return given > 1 and sums.sum(1).max() == given
            return mostly(sums) or (last and self._after_summary and mostly(is_mean))

        label = row[column]
        if (column, label) in self._real_labels:
            return False
        totalled = bool(re.search(rf"(?i)\b(?:{_SUM})\b", label))
        if totalled and mostly(is_sum & (spans.nonzero > 1)):
            return True
        group = re.sub(rf"(?i)\b{_WORD}\b(?: for| of)?", "", label).strip(" :.*-()")
        names_group = bool(group) and group in self._above
        described = any(
            row[at] and row[at] != label and not re.match(r"[-\d(]", row[at])
            for at in self._textual
        )
        if described:
            return False
        if _NEVER_A_NAME.match(label) or column in self._valued:
            return True
        if not (last or names_group or self._after_summary):
            return False
        if (emptied and (names_group or not group)) or (self._after_summary and last):
            return True
        if not totalled:
            return mostly(is_mean)
        # Totals go stale when rows are deleted, and are then larger than the sums.
        stale = (values >= spans.total) & (spans.nonzero > (2 if names_group else 4))
        return mostly(is_sum) or mostly(stale & (spans.total > 0))


def _row(cells: pl.DataFrame, at: int) -> list[str]:
    """Return a row's cells without padding, and with "" for a missing value."""
    return ["" if cell is None or is_gap(cell) else cell.strip() for cell in cells.row(at)]


def _label_at(row: list[str]) -> int | None:
    """Return the first column whose cell reads like a summary's label."""
    worded = (at for at, cell in enumerate(row) if not cell.replace(".", "").isdecimal())
    return next((at for at in worded if re.match(_LABEL, row[at])), None)


def _is_lone_text(row: list[str]) -> bool:
    return len(row) > 1 and sum(map(bool, row)) == 1 and not is_value(max(row))


def _rounding(text: str) -> float:
    """Return half a unit of a number's last decimal place. Three digits may be thousands."""
    decimals = re.search(r"[.,](\d+)\D*$", text)
    places = len(decimals[1]) if decimals else 0
    return 0.5 * 10.0 ** -(0 if places == 3 and "," in text else min(places, 12))
