"""Principal component analysis, so that the scan reads short rows in place of wide ones.

A row becomes its leading principal components and the length of its residual. That lengthens no
Euclidean distance, so the filter stays a lower bound however the axes were chosen. The axes are
stored in *bands* of 32, which the projection kernel computes together.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin._utils import simd
from nearkin._utils.jit import aligned, frozen_record, inlined, jit
from nearkin._utils.parallel import balanced_spans, one_blas_thread, run_tasks
from nearkin._utils.simd import WIDTH, Float64x8, broadcast, fma, padded, read, write
from nearkin._utils.typing import Floats, Ints
from nearkin.distances.lower_bounds import LowerBound, bound_coordinates
from nearkin.distances.points import Points
from nearkin.distances.terms import Terms

SAMPLE = 1280  # rows to learn from; a fifth of them are held out, to choose how many axes
SLACK = 1e-5  # the leftover length is the root of a difference, which keeps half the digits
_BAND, _MOST_AXES, _BATCH = 4 * WIDTH, 128, 16


class PCAProjection(NamedTuple):
    """Orthonormal axes in the coordinates of a distance's lower bound."""

    centre: Floats  # (coordinates,)
    used: Ints  # the coordinates that vary enough to be read
    axes: Floats  # (bands, used, 32)

    @classmethod
    def learn(cls, sample: Floats, n_rows: int, itemsize: int) -> Self | None:
        """Return the axes that make scanning so many rows cheapest, or None if none do."""
        centre = sample.mean(axis=0)
        unit = max(sample.max() - centre.min(), centre.max() - sample.min(), 1e-100)
        rows = ((sample - centre) / unit).astype(np.float32)
        held_out, rows = rows[::5], np.delete(rows, slice(None, None, 5), axis=0)
        variances = np.einsum("ij,ij->j", rows, rows)
        order = np.argsort(variances)
        used = np.sort(order[np.cumsum(variances[order]) > 0.01 * variances.sum()])
        # The projected rows must not outweigh the given ones.
        most = min(_MOST_AXES, len(used) // 3, len(centre) * itemsize // 8) // _BAND * _BAND
        if not most:
            return None
        with one_blas_thread():
            axes = _principal_axes(rows[:, used], most)
            passing = _passing(held_out, held_out[:, used] @ axes.astype(np.float32))
        # In cycles a query; a search measures about twenty rows at best.
        counts = np.arange(_BAND, most + 1, _BAND)
        measured = 20 * passing ** (math.log(n_rows) / math.log(len(held_out)))
        costs = n_rows * (counts + 16) / 128 + measured * len(centre) / 2
        if costs.min() > 0.8 * n_rows * len(used) / 128:
            return None
        bands = aligned((int(costs.argmin()) + 1, len(used), _BAND))
        bands[:] = axes.reshape(len(used), -1, _BAND).swapaxes(0, 1)[: len(bands)]
        return frozen_record(cls(centre, used, bands))

    @property
    def width(self) -> int:
        """The coordinates of a projected row."""
        return len(self.axes) * _BAND + 1

    def of(
        self, terms: Terms, lower_bound: LowerBound, points: Points, rows: Any, n_jobs: int | None
    ) -> Points:
        """Project ``rows``, leaving the others zero. A missing value makes the residual NaN."""
        out = np.zeros((points.n_rows, self.width))

        def work(span: slice) -> None:
            coordinates, projected = (
                aligned((_BATCH, padded(lower_bound.width))),
                aligned((_BATCH, self.width)),
            )
            _project(self, terms, lower_bound, points, rows[span], coordinates, projected, out)

        run_tasks(work, balanced_spans(len(rows), self.axes.size * 2e-11, n_jobs), n_jobs)
        return Points.of(out, keys=points.keys).frozen()


def _principal_axes(rows: Any, count: int) -> Floats:
    """Approximate the leading axes by subspace iteration (Halko, Martinsson and Tropp, 2011)."""
    axes = rows.T @ (rows @ rows[:count].T)
    axes = np.linalg.qr(axes)[0]
    axes = np.linalg.qr((rows.T @ (rows @ axes)).astype(float))[0]
    scores = rows @ axes.astype(np.float32)
    return np.asarray(axes @ np.linalg.eigh((scores.T @ scores).astype(float))[1][:, ::-1])


def _passing(rows: Any, scores: Any) -> Floats:
    """Return, for each number of bands, how many rows pass the filter for each true neighbour."""

    def squares(part: Any) -> Any:
        lengths = np.einsum("ij,ij->i", part, part)
        return lengths[:, None] + lengths - 2 * part @ part.T

    bounds = np.partition(squares(rows), 4, axis=1)[:, 4:5]
    ends = range(_BAND, scores.shape[1] + 1, _BAND)
    return np.array(
        [max((squares(scores[:, :end]) <= bounds).sum(1).mean() / 5, 1) for end in ends]
    )


@inlined
def _added(
    sums: tuple[Float64x8, ...], axes: tuple[Float64x8, ...], value: float
) -> tuple[Float64x8, ...]:
    return (
        fma(axes[0], value, sums[0]),
        fma(axes[1], value, sums[1]),
        fma(axes[2], value, sums[2]),
        fma(axes[3], value, sums[3]),
    )


@inlined
def _band(band: Floats, used: Ints, coordinates: Floats, out: Floats, start: int) -> None:
    """Write 32 components of four rows."""
    a = b = c = d = broadcast(0.0), broadcast(0.0), broadcast(0.0), broadcast(0.0)
    for i in range(len(used)):
        column, first = np.uint32(used[i]), i * _BAND
        axes = (
            read(band, first),
            read(band, first + WIDTH),
            read(band, first + 2 * WIDTH),
            read(band, first + 3 * WIDTH),
        )
        a, b = _added(a, axes, coordinates[0, column]), _added(b, axes, coordinates[1, column])
        c, d = _added(c, axes, coordinates[2, column]), _added(d, axes, coordinates[3, column])
    for i, sums in enumerate((a, b, c, d)):
        for j, values in enumerate(sums):
            write(out[i], start + j * WIDTH, values)


@jit
def _project(
    projection: PCAProjection,
    terms: Terms,
    lower_bound: LowerBound,
    points: Points,
    rows: Any,
    coordinates: Floats,
    projected: Floats,
    out: Floats,
) -> None:
    last = out.shape[1] - 1
    for start in range(0, len(rows), _BATCH):
        batch = rows[start : start + _BATCH]
        bound_coordinates(terms, lower_bound, points, batch, False, coordinates)
        for i in range(len(batch)):
            squares = broadcast(0.0)
            for j in range(0, coordinates.shape[1], WIDTH):
                values = read(coordinates[i], j) - read(projection.centre, j)
                squares = fma(values, values, squares)
                write(coordinates[i], j, values)
            projected[i, last] = simd.reduce_sum(squares)
        for band in range(len(projection.axes)):
            for i in range(0, len(batch), 4):
                _band(
                    projection.axes[band],
                    projection.used,
                    coordinates[i:],
                    projected[i:],
                    band * _BAND,
                )
        for i, row in enumerate(batch):
            squares = broadcast(0.0)
            for j in range(0, last, WIDTH):
                values = read(projected[i], j)
                squares = fma(values, values, squares)
                write(out[row], j, values)
            left = projected[i, last] - simd.reduce_sum(squares)
            out[row, last] = 0.0 if left < 0 else math.sqrt(left)
