"""Categories: one-hot encoded in the block of codes, or each standing for a number."""

import numpy as np

from nearkin._utils.typing import Ints
from nearkin.distances.points import MISSING
from nearkin.table.column import Column
from nearkin.table.column_map import Block
from nearkin.table.fields import ONE_HOT, Field
from nearkin.table.kinds.base import MISMATCH, ColumnKind, Scaling
from nearkin.table.kinds.number import centres_and_divisors
from nearkin.table.summaries import Moments, Summary, Tally


class CategoryKind(ColumnKind):
    """A two-level, ordered or unordered category. `Field.encoding` chooses its block."""

    def __init__(self, key_forms: tuple[str, ...] = ("level",)) -> None:
        super().__init__(key_forms)

    def block(self, field: Field) -> Block:
        return "codes" if field.encoding in ONE_HOT else "numbers"

    def scaling(self, field: Field, summary: Summary, position: int) -> Scaling:
        tally = summary.tallies[position]
        if field.encoding in ONE_HOT:
            return _scale_one_hot(field, tally.counts)
        return _scale_numbered(field, tally)

    def read(self, field: Field, column: Column) -> Column:
        """Return the cells with each known category spelt as it was in training."""
        if column.type != "text":
            return column
        column = field.as_text(column)
        levels = column.levels
        if not levels.is_text:
            return column
        codes = field.levels.find(levels, field.match_case)[:-1]
        cells = np.where((codes == MISSING) & levels.missing, np.array(None), levels.values)
        cells[codes >= 0] = field.levels.values[codes[codes >= 0]]
        if cells.tolist() == levels.labels:
            return column
        return Column.coded(column.values, Column.of(cells), levels.ordered)

    def feature_names(self, field: Field, name: str, width: int) -> list[str]:
        if field.encoding in ONE_HOT:
            return [f"{name}_{label}" for label in field.levels.labels]
        return [name]

    def treatment(self, field: Field, scaling: Scaling) -> str:
        encoding = str(field.encoding).replace("_", "-")
        if field.encoding not in ONE_HOT and field.scale != "none":
            return f"{encoding}, {super().treatment(field, scaling)}"
        return (
            encoding if isinstance(field.scale, str) else f"{encoding}, divided by {field.scale:g}"
        )


def _scale_one_hot(field: Field, counts: Ints) -> Scaling:
    """Return the value of each category's one-hot column, and what to subtract from the column."""
    if field.encoding == "zscored_one_hot":
        size = int(counts.sum())
        frequencies = counts / size
        variances = frequencies * (1 - frequencies) * (size / max(size - 1, 1))
        return Scaling(np.where(variances > 0, variances, 1.0) ** -0.5, frequencies)
    divisor = 1.0 if isinstance(field.scale, str) else field.scale
    if field.encoding == "one_over_n_hot":
        divisor *= len(counts)
    return Scaling(np.full(len(counts), 1 / divisor), np.zeros(len(counts)))


def _scale_numbered(field: Field, tally: Tally) -> Scaling:
    """Scale the numbers that stand for the categories, as any other numbers are."""
    numbers, counts = field.level_numbers(), tally.counts
    size, present = counts.sum(), numbers[counts > 0]
    mean = numbers @ counts / size
    rms = ((numbers - mean) ** 2 @ counts / size) ** 0.5
    moments = Moments(*np.array([[size], [mean], [rms], [present.min()], [present.max()]]))
    centres, divisors = centres_and_divisors(field.scale, moments, map(tally.renumbered, [numbers]))
    step, sd = np.ptp(numbers[:2]) or 1.0, moments.sd[0]
    if field.scale == "auto":  # or a rare category would be many standard deviations away
        divisors = np.maximum(divisors, step / MISMATCH)
    unseen = step if field.kind == "two_level" or not sd else MISMATCH * sd
    return Scaling(1 / divisors, centres, unseen / divisors[0])
