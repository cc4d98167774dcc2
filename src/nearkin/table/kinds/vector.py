"""Vectors, such as a sentence model's embeddings, with all their numbers in one column.

For the cosine, each vector is divided by its length. The squared distance between two of them is
then ``2 * (1 - cosine)``, an ordinary sum over coordinates that every index can search.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.errors import unknown
from nearkin._utils.parallel import map_tasks, spans
from nearkin.table.column import Column
from nearkin.table.fields import Field
from nearkin.table.kinds.base import Scaling, Source, SummarisingKind
from nearkin.table.kinds.projection import Features, Projection
from nearkin.table.summaries import Moments, Tally
from nearkin.table.vectors import parse_vectors, read_vectors, spells_vectors

_METRICS = ("cosine", "euclidean")
_BLOCK_CELLS = 2**19


class VectorMoments(NamedTuple):
    """The moments of each coordinate of the column ``name``. Without any vector there are none."""

    name: str
    moments: Moments

    @property
    def n_present(self) -> int:
        """The number of rows that have a vector."""
        return int(self.moments.size[:1].sum())

    def plus(self, other: "VectorMoments") -> "VectorMoments":
        """Return the moments of both sets of rows."""
        if not self.n_present or not other.n_present:
            return self if self.n_present else other
        if len(self.moments.size) != len(other.moments.size):
            raise ValueError(
                f"Column {self.name!r} has vectors of {len(self.moments.size)} numbers in one part "
                f"of the table, and of {len(other.moments.size)} in another. Give them one length."
            )
        return self._replace(moments=self.moments.plus(other.moments))


class VectorKind(SummarisingKind[VectorMoments]):
    """A list of numbers of one length in each cell, compared by ``"cosine"`` or ``"euclidean"``."""

    settings = ("metric",)

    def coordinates(self, field: Field, sources: Sequence[Source]) -> NDArray[Any]:
        if projection := Projection.of(field):
            vectors = self.read(field, sources[0].column)
            blocks = spans(max(len(vectors.values), 1), _BLOCK_CELLS // vectors.values.shape[1] + 1)
            parts = [projection.coordinates(self.features(field, vectors.take(b))) for b in blocks]
            return np.concatenate(parts)
        return _compared(field, self.read(field, sources[0].column).values)

    def features(self, field: Field, column: Column) -> Features:
        """Return the vectors as they are compared, centred and with a mean squared length of 1."""
        vectors = self.read(field, column).values
        compared = _compared(field, vectors.astype(float))
        present = ~np.isnan(compared[:, 0])
        with np.errstate(over="ignore"):  # a vector has one key, whichever its dtype
            keys = np.fromiter(map(crc32, vectors[present].astype(np.float32, "C")), np.uint32)
        matrix = (compared[present] - field.parameters["mean"]) / field.parameters["deviation"]
        return Features(matrix, keys, np.where(present, np.cumsum(present) - 1, -1))

    def read(self, field: Field, column: Column) -> Column:
        mean = field.parameters.get("mean")
        vectors = read_vectors(column, field.name, None if mean is None else len(mean))
        return Column("vector", vectors) if vectors.shape[1] else Column.of([None] * len(vectors))

    def summarise(self, field: Field, sources: Sequence[Source]) -> VectorMoments:
        return _measure(field, read_vectors(sources[0].column, field.name))

    def infer(self, field: Field, tally: Tally) -> VectorMoments | None:
        if not spells_vectors(tally.levels, int(tally.counts.sum())):
            return None
        distinct = Column("text", np.arange(len(tally.levels)), tally.levels)
        vectors = parse_vectors(distinct)
        if vectors.type == "nested":  # `read` will refuse the others, and knows their rows
            lengths, counts = np.unique(vectors.values[vectors.values > 0], return_counts=True)
            usual = vectors.values == lengths[counts.argmax()]
            return _measure(field, parse_vectors(distinct.take(usual)).values)
        return _measure(field, np.repeat(vectors.values, tally.counts, axis=0))

    def fit(self, field: Field, statistics: VectorMoments) -> Field:
        moments = statistics.moments
        learned = {"mean": moments.mean, "deviation": float(np.linalg.norm(moments.sd)) or 1.0}
        return field._replace(parameters={**field.parameters, **learned})

    def scale(self, field: Field, statistics: VectorMoments) -> Scaling:
        return scale_together(field, statistics.moments.mean, field.parameters["deviation"])

    def treatment(self, field: Field, scaling: Scaling) -> str:
        projection = Projection.of(field)
        how = projection.describe() if projection else _metric(field)
        return f"{len(field.parameters['mean'])} numbers, by {how}"


def scale_together(field: Field, mean: NDArray[Any], deviation: float) -> Scaling:
    """Give all of a column's coordinates one factor, which keeps the angles between its cells.

    ``deviation`` is the cells' typical distance from their ``mean``. It counts as 1, as in a
    z-score, unless the column's scale is None or a number.
    """
    divisor = 1.0 if field.scale == "none" else field.scale
    divisor = deviation if isinstance(divisor, str) else divisor
    centres = np.zeros(len(mean)) if field.scale == "none" else np.asarray(mean, float)
    return Scaling(np.full(len(mean), len(mean) ** 0.5 / divisor), centres)


def _metric(field: Field) -> str:
    metric = field.parameters.get("metric", "cosine")
    if metric not in _METRICS:
        raise unknown(f"metric for column {field.name!r}:", metric, _METRICS)
    return str(metric)


def _compared(field: Field, vectors: NDArray[Any]) -> NDArray[Any]:
    """Return the vectors as the distance takes them. All zeros have no angle, so are missing."""
    if _metric(field) != "cosine":
        return vectors
    with np.errstate(all="ignore"):
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
        extreme = (lengths < 1e-15) | (lengths > 1e15)  # their squares vanish or overflow
        lengths[extreme] = np.hypot.reduce(vectors[extreme], axis=1, initial=0)
        return np.asarray(vectors / lengths[:, None])


def _measure(field: Field, vectors: NDArray[Any]) -> VectorMoments:
    """Take the moments a block at a time, so that no second copy of the vectors is held."""
    n_rows, length = vectors.shape
    blocks = spans(n_rows, _BLOCK_CELLS // (length + 1) + 1)
    parts = map_tasks(
        lambda rows: Moments.of(_compared(field, vectors[rows]).T), blocks, _BLOCK_CELLS * 2e-9
    )
    return VectorMoments(field.name, reduce(Moments.plus, parts, Moments.empty(length)))
