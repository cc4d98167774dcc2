"""What every kind of column provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.typing import Floats
from nearkin.table.column import Column
from nearkin.table.column_map import Block
from nearkin.table.fields import Field
from nearkin.table.summaries import Statistics, Summary, Tally

MISMATCH = 2**0.5
"""The distance between two one-hot categories, and the typical one between two z-scores."""

_METHOD_WORDS = {"auto": "z-score", "zscore": "z-score", "minmax": "min-max", "robust": "robust"}

StatisticsT = TypeVar("StatisticsT", bound=Statistics)


class Source(NamedTuple):
    """A column of a table, with the field that says how to read its cells."""

    field: Field
    column: Column


class Scaling(NamedTuple):
    """How much a difference counts in one column, before its weight.

    Attributes
    ----------
    factors : float64 array
        What differences are multiplied by. In the block of numbers there is one for each
        coordinate, so their count sets the column's width. In the block of codes there is one for
        each category, and a place has a single one, per kilometre.
    centres : float64 array
        One for each factor: what `TableEncoder.transform` subtracts. It changes no distance.
    unseen : float
        The scaled difference of an unseen category, where categories stand for numbers.
    """

    factors: Floats
    centres: Floats
    unseen: float = MISMATCH


class ColumnKind:
    """One kind of column. The defaults suit a column that holds a single value in each cell.

    Parameters
    ----------
    key_forms : tuple of str
        The forms in which a constraint may read the column; see ``keys`` in `TableEncoder.fit`.

    Attributes
    ----------
    source_counts : tuple of int
        How many columns ``"from"`` may list to build one of this kind. 0 stands for no ``"from"``.
    source_example : str
        The ``"from"`` list as an error message shows it.
    settings : tuple of str
        The kind's own settings in ``columns=``. Their values arrive in `Field.parameters`.
    """

    source_counts: ClassVar[tuple[int, ...]] = (0,)
    source_example: ClassVar[str] = ""
    settings: ClassVar[tuple[str, ...]] = ()

    def __init__(self, key_forms: tuple[str, ...] = ()) -> None:
        self.key_forms = key_forms

    def block(self, field: Field) -> Block:
        """Return the block of `Points` that the column fills.

        Only the block of numbers takes several coordinates from one column. The block of codes
        is filled by `Field.codes`.
        """
        return "numbers"

    def coordinates(self, field: Field, sources: Sequence[Source]) -> NDArray[Any]:
        """Return the cells as unscaled numbers, (rows,) or (rows, width).

        ``sources`` holds the column itself, or the columns that it is built from. A missing value
        is NaN in all of its coordinates.
        """
        return field.numbers(sources[0].column)

    def scaling(self, field: Field, summary: Summary, position: int) -> Scaling:
        """Return how much a difference counts in the summarised column at this position."""
        raise NotImplementedError(f"A column of kind {field.kind!r} is not in the distance.")

    def read(self, field: Field, column: Column) -> Column:
        """Return the cells as a model keeps and shows them, with words such as "NA" as missing."""
        if column.type != "text":
            return column
        column = field.as_text(column)
        levels = column.levels
        if not levels.is_text or not levels.missing.any():
            return column
        cells = np.where(levels.missing, np.array(None), levels.values)
        return Column.coded(column.values, Column.of(cells), levels.ordered)

    def feature_names(self, field: Field, name: str, width: int) -> list[str]:
        """Name the ``width`` columns that this one becomes in `TableEncoder.transform`."""
        return [name] if width == 1 else [f"{name}_{index}" for index in range(width)]

    def treatment(self, field: Field, scaling: Scaling) -> str:
        """Say in a few words, for `TableEncoder.summary`, how the column is encoded and scaled."""
        if field.scale == "none":
            return "as it is"
        if isinstance(field.scale, str) and field.scale in _METHOD_WORDS:
            return _METHOD_WORDS[field.scale]
        return f"divided by {1 / scaling.factors[0]:g}"


class SummarisingKind(ColumnKind, ABC, Generic[StatisticsT]):
    """A kind that gathers statistics of its own from the training rows.

    Numbers, dates and categories share the moments and counts that are taken of the whole table
    at once. Every other kind derives from this class. Fitting calls `summarise` on each part of
    the training rows and merges the results, then calls `fit`, and then `scale`.

    A column's weight is divided equally among its coordinates. So a column whose coordinates each
    have a scaled variance of 1 counts as much as one z-scored number, however wide it is.
    """

    @abstractmethod
    def summarise(self, field: Field, sources: Sequence[Source]) -> StatisticsT:
        """Return the statistics of some training rows. ``field`` is not fitted yet."""

    def infer(self, field: Field, tally: Tally) -> StatisticsT | None:
        """Return the statistics of a column of strings if it is of this kind, and else None.

        This is asked only about a column that the user gave no kind, and that spells neither
        numbers nor dates. ``tally`` holds its distinct strings and their counts.
        """
        return None

    def fit(self, field: Field, statistics: StatisticsT) -> Field:
        """Return the field, with whatever `coordinates` needs added to `Field.parameters`."""
        return field

    @abstractmethod
    def scale(self, field: Field, statistics: StatisticsT) -> Scaling:
        """Return how much a difference counts in each of the column's coordinates."""

    def scaling(self, field: Field, summary: Summary, position: int) -> Scaling:
        return self.scale(field, cast(StatisticsT, summary.statistics[position]))
