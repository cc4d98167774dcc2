"""Leave out the rows that summarise a table: totals, subtotals, averages and the notes below them.

A label alone proves nothing, since a firm may be called Total and a rating Average. A row is a
summary if its numbers are the sums of the rows above it, or if its label, its place and its other
cells all say so. Blocks pass through one at a time, and only running sums are kept.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin._utils.errors import counted, listing, notify
from nearkin._utils.typing import Floats, Mask
from nearkin.files.header_detection import Block, FileLayout, is_note
from nearkin.files.values import without_blank_rows
from nearkin.table.parsing import is_missing_word, is_value, match_date

_SUM = (
    "(?:grand |sub[- ]?|sous[- ])?tota(?:l|ls|le|les|al|lt)|sum|(?:zwischen|gesamt)?summe|somme"
    "|suma|(?:ins)?gesamt|(?:gesamt|teil)?ergebnis|razem|итого?|всего|[合总總小][计計]"
)
_MEAN = "averages?|avg|mean|mittelwert|durchschnitt|moyenne|promedio|среднее|平均"
_WORD = f"(?:{_SUM}|{_MEAN}|median|min(?:imum)?|max(?:imum)?|count|std(?:[. ]*dev)?)"
# "Total", "Total for Bern", "Bern Total" and "2024 Total", but not "90 min". Polars uses it too.
_LABEL = rf"(?i)^[ *]*(?:{_WORD}(?:[ :.].*)?|[^0-9 ].* {_WORD}|.+ (?:{_SUM}|{_MEAN}))[ *:.]*$"
_NEVER_A_NAME = r"(?i)\W*(grand total|sub[- ]?total|sous[- ]total|zwischensumme)"
_DECIMAL_COMMA = r",(?:\d\d?|\d{4,})(?:[^\d,]|$)|\.\d{3}[.,]"
_DECIMAL_POINT = r"\.(?:\d\d?|\d{4,})(?:[^\d.]|$)|,\d{3}[.,]"

_MOST_SUMMED_COLUMNS = 40
_MOST_FOOTER_ROWS = 20
_MOST_SPANS = 50
# After this many rows with no text have proved to be data, only the footer's are checked.
_MOST_FALSE_ALARMS = 50


def without_totals(
    blocks: Iterable[Block], layout: FileLayout, decimal_comma: bool
) -> Iterator[Block]:
    """Yield the blocks without blank rows and summaries, then give a notice that counts those.

    Parameters
    ----------
    blocks : iterable of Block
        The cells, as text.
    layout : FileLayout
    decimal_comma : bool
        Whether ``1.234`` is more likely over a thousand, where a column does not show it.
    """
    filled = (Block(without_blank_rows(cells), progress) for cells, progress in blocks)
    finder, footer = None, None
    for block, following in pairwise(chain((one for one in filled if len(one.cells)), [None])):
        assert block is not None
        cells = block.cells if footer is None else pl.concat([footer, block.cells])
        finder = finder or _SummaryFinder(cells, layout, decimal_comma)
        start = finder.footer_start(cells)
        if following is not None:  # what looks like a footer is judged with the rows after it
            cells, footer = cells[:start], cells[start:]
        cells = finder.filter(cells, start, final=following is None)
        if len(cells):
            yield Block(cells, block.progress)
    if finder and (labels := finder.left_out):
        rows = counted(len(labels), "row")
        notify(f"Left out {rows} of totals, averages or notes: {listing(dict.fromkeys(labels))}.")


class _SpanComparison(NamedTuple):
    """A row's numbers beside the spans of rows that it could summarise.

    Attributes
    ----------
    values, rounding : (columns,) ndarray
        The row's numbers, with NaN for none, and how far each may have been rounded.
    total, present, nonzero : (spans, columns) ndarray
        Each span's sum, its number of values, and its number of values other than 0.
    """

    values: Floats
    rounding: Floats
    total: Floats
    present: Floats
    nonzero: Floats

    @property
    def sums(self) -> Mask:
        """Where the row's number is the span's sum."""
        return np.less_equal(np.abs(self.values - self.total), self.rounding)

    @property
    def means(self) -> Mask:
        """Where the row's number is the span's mean."""
        means = self.total / np.where(self.present > 1, self.present, np.nan)
        return np.less_equal(np.abs(self.values - means), self.rounding)

    @property
    def precise(self) -> Mask:
        """Which numbers have too many digits to match by chance."""
        return np.greater(np.abs(self.values), 40 * self.rounding)

    @property
    def n_values(self) -> int:
        """How many numbers the row has."""
        return int((~np.isnan(self.values)).sum())

    def share(self, matches: Mask) -> float:
        """Return the share of the row's numbers that match, in the span where most do."""
        return float(matches.sum(1).max() / max(self.n_values, 1))


class _SummaryFinder:
    """Finds the summary rows of one table, block by block from the top.

    Attributes
    ----------
    left_out : list of str
        What each summary row is called.
    """

    def __init__(self, first: pl.DataFrame, layout: FileLayout, decimal_comma: bool) -> None:
        self.left_out: list[str] = []
        self._top, self._decimal_comma = first.head(10), decimal_comma
        self._value_columns = layout.value_columns
        self._text_columns = sorted(set(range(first.width)) - set(layout.value_columns))
        # Running total, count and nonzero count; and as they stood at recent summaries.
        self._sums: Floats = np.zeros((3, 1))
        self._checkpoints: list[Floats] = []
        self._above: list[str] = []
        self._real_labels: set[tuple[int, str]] = set()
        self._false_alarms, self._after_summary = 0, False

    @cached_property
    def _date_columns(self) -> list[int]:
        top = self._top.fill_null("").rows()
        return [at for at in self._value_columns if any(match_date(row[at]) for row in top)]

    @cached_property
    def _number_columns(self) -> list[int]:
        return sorted(set(self._value_columns) - set(self._date_columns))[:_MOST_SUMMED_COLUMNS]

    def footer_start(self, cells: pl.DataFrame) -> int:
        """Return where the last rows begin that could all be summaries or notes."""
        start = len(cells)
        while start > max(0, len(cells) - _MOST_FOOTER_ROWS):
            row = _row(cells, start - 1)
            bare = not any(row[at] for at in self._text_columns)
            sparse = _is_lone_text(row) or (bare and not all(row))
            if not (sparse or _label_at(row) is not None or (bare and start == len(cells))):
                break
            start -= 1
        return start

    def filter(self, cells: pl.DataFrame, footer: int, final: bool) -> pl.DataFrame:
        """Return a block without its summaries.

        Rows from ``footer`` on end the table. No block follows the ``final`` one.
        """
        candidates = [*self._candidates(cells[:footer]), *range(footer, len(cells))]
        if not len(cells) or (final and not candidates):
            return cells
        numbers, summed, summaries = self._numbers(cells), 0, []
        # A footer with several labels, such as Min and Max, is a list of statistics.
        words = {cell for at in range(footer, len(cells)) for cell in _row(cells, at)}
        lists_statistics = sum(bool(re.fullmatch(rf"(?i){_WORD}:?", word)) for word in words) > 1
        for at in candidates:
            row, last = _row(cells, at), at >= footer
            column = _label_at(row)
            if column is None and not last and self._false_alarms > _MOST_FALSE_ALARMS:
                continue
            self._add(cells, numbers, summed, at)
            summed = at
            if not self._above:
                is_summary = final and self._heads_the_table(row, column, numbers[at:])
            elif last and _is_lone_text(row):
                is_summary = (
                    self._after_summary or is_note(max(row)) or _is_sum_label(max(row), True)
                )
            elif column is None:
                is_summary = self._is_unlabelled_summary(row, self._compare(row, numbers[at]), last)
            else:
                comparison = self._compare(row, numbers[at])
                is_summary = self._is_labelled_summary(
                    row, column, comparison, last, lists_statistics
                )
            if is_summary:
                summaries.append(at)
                text = row[column] if column is not None else _is_lone_text(row) and max(row)
                self.left_out.append(repr(text[:40]) if text else "sums with no label")
                self._checkpoints = [*self._checkpoints[-_MOST_SPANS:], self._sums]
                summed, self._after_summary = at + 1, True
            elif column is None:
                self._false_alarms += 1
            else:
                self._real_labels.add((column, row[column]))
        self._add(cells, numbers, summed, len(cells))
        return cells.filter(~pl.int_range(pl.len()).is_in(summaries)) if summaries else cells

    def _candidates(self, cells: pl.DataFrame) -> list[int]:
        """Return the rows that have a summary's label, or no text where rows usually have some."""
        columns = {at: cells.to_series(at) for at in sorted({0, *self._text_columns})}
        candidate = pl.repeat(self._false_alarms <= _MOST_FALSE_ALARMS, len(cells), eager=True)
        for column in columns.values():
            if candidate.any():
                candidate &= column.is_null() | (column == "")
        texts = pl.concat(column.unique() for column in columns.values())
        labels = texts.filter(texts.str.contains(_LABEL)).to_list()
        for at, column in columns.items() if labels else ():
            labelled = column.is_in(labels).fill_null(False)
            twice = column.filter(labelled & (column == column.shift())).unique()
            self._real_labels.update((at, text) for text in twice)  # a level, such as a rating
            real = [text for position, text in self._real_labels if position == at]
            candidate |= labelled & ~column.is_in(real).fill_null(False)
        return candidate.arg_true().to_list()

    def _numbers(self, cells: pl.DataFrame) -> Floats:
        """Return the numeric columns as floats, with NaN for any other cell."""
        numbers = np.empty((len(cells), len(self._number_columns)), order="F")
        for position, at in enumerate(self._number_columns):
            text = cells.to_series(at)
            values = text.cast(pl.Float64, strict=False)
            unread = values.null_count() > text.null_count()
            if self._decimal_comma or (
                unread and text.filter(values.is_null()).str.contains(r"\d").any()
            ):
                decimal_comma = text.str.contains(_DECIMAL_COMMA).any() or (
                    self._decimal_comma and not text.str.contains(_DECIMAL_POINT).any()
                )
                signed = text.str.replace(r"^\s*\(", "-")
                digits = signed.str.replace_all(r"[^\d,-]" if decimal_comma else r"[^\d.-]", "")
                values = digits.str.replace(",", ".").cast(pl.Float64, strict=False)
            numbers[:, position] = values.to_numpy()
        numbers[np.abs(numbers) > 1e150] = np.nan
        return numbers

    def _add(self, cells: pl.DataFrame, numbers: Floats, start: int, stop: int) -> None:
        """Count some rows as data."""
        if stop > start:
            self._sums = self._sums + _sums(numbers[start:stop])
            self._above, self._after_summary = _row(cells, stop - 1), False

    def _compare(self, row: list[str], values: Floats) -> _SpanComparison:
        """Compare a row with all the data above it, and with the data since each summary."""
        spans = np.stack([self._sums, *(self._sums - sums for sums in self._checkpoints)], axis=1)
        return _SpanComparison(values, self._rounding(row, values), *spans)

    def _rounding(self, row: list[str], values: Floats) -> Floats:
        printed: Floats = np.array([_rounding(row[at]) for at in self._number_columns])
        return printed + 1e-9 * np.abs(values)

    def _heads_the_table(self, row: list[str], column: int | None, numbers: Floats) -> bool:
        """Say whether the first row is the total of the ``numbers`` below it."""
        if column is None or not _is_sum_label(row[column]):
            return False
        below = _sums(numbers[1:])[:, None]
        comparison = _SpanComparison(numbers[0], self._rounding(row, numbers[0]), *below)
        return comparison.share(comparison.sums & (comparison.nonzero > 1)) >= 0.5

    def _is_unlabelled_summary(self, row: list[str], numbers: _SpanComparison, last: bool) -> bool:
        """Judge a row with no label. ``last`` says that it is in the footer."""
        if any(row[at] for at in self._text_columns):
            return False
        # With no label, chance must be ruled out: the sums are of several rows, and precise.
        sums = numbers.share(numbers.sums & numbers.precise & (numbers.nonzero > 2))
        if all(cell or not above for cell, above in zip(row, self._above, strict=True)):
            return numbers.n_values > 1 and sums == 1
        return sums >= 0.5 or (last and self._after_summary and numbers.share(numbers.means) >= 0.5)

    def _is_labelled_summary(
        self,
        row: list[str],
        column: int,
        numbers: _SpanComparison,
        last: bool,
        lists_statistics: bool,
    ) -> bool:
        """Judge a row whose cell in ``column`` reads like a summary's label."""
        label, above = row[column], self._above
        totalled = _is_sum_label(label)
        if totalled and numbers.share(numbers.sums & (numbers.nonzero > 1)) >= 0.5:
            return True
        # A real row has text of its own. A summary at most repeats the names of its group.
        own_text = any(
            row[at] not in ("", label, above[at]) and not re.match(r"[-\d(]", row[at])
            for at in self._text_columns
        )
        if own_text or (column, label) in self._real_labels:
            return False
        group = re.sub(rf"(?i)\b{_WORD}\b(?: for| of)?", "", label).strip(" :.*-()")
        names_group = bool(group) and group in above
        plain = names_group or not group
        if re.match(_NEVER_A_NAME, label) or (plain and column in self._value_columns):
            return True
        if last and (self._after_summary or (plain and lists_statistics)):
            return True

        emptied = any(
            above[at] and not row[at] for at in (*self._text_columns, *self._date_columns)
        )
        at_group_end = last or names_group or self._after_summary
        if not totalled:
            if at_group_end and plain and emptied and re.search(rf"(?i)\b(?:{_MEAN})\b", label):
                return True
            if at_group_end or emptied:
                return plain and numbers.share(numbers.means & numbers.precise) >= 0.5
            return (
                plain
                and numbers.n_values > 1
                and numbers.share(numbers.means & numbers.precise) == 1
            )
        if plain and numbers.share(numbers.sums) == 1:  # of a group of one row
            return True
        # Totals go stale when rows are added or deleted, but stay far above any one row.
        least = numbers.total * (0.5 if emptied else 1)
        enough_rows = numbers.nonzero > (2 if names_group or emptied else 4)
        large = (numbers.values >= least) & (least > 0) & enough_rows
        return at_group_end and (numbers.share(large) >= 0.5 or (emptied and not numbers.n_values))


def _sums(numbers: Floats) -> Floats:
    """Return each column's sum, its number of values, and its number of values other than 0."""
    known = ~np.isnan(numbers)
    numbers = numbers if known.all() else np.where(known, numbers, 0)
    return np.array([numbers.sum(0), np.count_nonzero(known, 0), np.count_nonzero(numbers, 0)])


def _row(cells: pl.DataFrame, at: int) -> list[str]:
    """Return a row's cells without padding, and with "" for a missing value."""
    return ["" if cell is None or is_missing_word(cell) else cell.strip() for cell in cells.row(at)]


def _label_at(row: list[str]) -> int | None:
    """Return the first column whose cell reads like a summary's label."""
    worded = (at for at, cell in enumerate(row) if cell and not cell.replace(".", "").isdecimal())
    return next((at for at in worded if re.match(_LABEL, row[at])), None)


def _is_sum_label(text: str, alone: bool = False) -> bool:
    """Say whether the text has a word for a sum: with ``alone``, and nothing else."""
    return bool(re.search(rf"(?i)^(?:{_SUM}):?$" if alone else rf"(?i)\b(?:{_SUM})\b", text))


def _is_lone_text(row: list[str]) -> bool:
    return len(row) > 1 and sum(map(bool, row)) == 1 and not is_value(max(row))


def _rounding(text: str) -> float:
    """Return half a unit of a number's last decimal place. Three digits may be thousands."""
    decimals = re.search(r"[.,](\d+)\D*$", text)
    count = len(decimals[1]) if decimals else 0
    return 0.5 * 10.0 ** -(0 if count == 3 and "," in text else min(count, 12))
