"""The discriminant adaptive distance, DANN (Hastie and Tibshirani, 1996).

A query's nearest rows, with tri-cube weights, give a covariance within classes, W, and one between
them, B. The distance shrinks the neighbourhood across the local boundary and stretches it along::

    distance^2 = difference' inv(W) (B + epsilon W) inv(W) difference

A few rows cannot settle a whole covariance, so W first gets ``ridge`` times the columns' mean local
variance on its diagonal. The distance differs from query to query, so it is no metric.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.errors import Message, Setting
from nearkin._utils.parallel import spans
from nearkin._utils.typing import Floats, Ints
from nearkin.distances.shortlist import MetricParams

MOST_COLUMNS = 1000
"""Every query inverts a matrix of this order."""

_BLOCK = 2**17  # values in a thread's largest array, unless one query needs more


@dataclass(frozen=True)
class DiscriminantDistance:
    """The discriminant adaptive distance, with its settings checked."""

    name: str
    shortlist: int
    neighborhood: int
    epsilon: float
    ridge: float

    @classmethod
    def of(cls, params: object, n_rows: int, n_columns: int) -> Self:
        """Read a user's ``metric_params`` for a table of this size."""
        settings = MetricParams("dann", params, ("neighborhood", "epsilon", "ridge"))
        if n_columns > MOST_COLUMNS:
            raise ValueError(
                Message(
                    f"The dann distance takes up to {MOST_COLUMNS:,} columns, a level counting as "
                    f"one; got {n_columns:,}. Ignore some with ",
                    Setting("ignore", python="columns="),
                    ", or reduce them first, as PCA does.",
                )
            )
        rows = settings.count("neighborhood", min(max(n_rows // 5, 50), 500), 2)
        epsilon = settings.number("epsilon", 1.0, 1e-6, 1e6)
        ridge = settings.number("ridge", 0.5, 1e-6, 1e6)
        return cls("dann", settings.shortlist, rows, epsilon, ridge)

    def prepare(self, numbers: NDArray[Any], n_jobs: int | None) -> NDArray[Any]:
        """Return the rows as `shortlist_features` and `measure` take them: as they are."""
        return numbers

    def shortlist_features(self, numbers: NDArray[Any], n_jobs: int | None) -> NDArray[Any]:
        """Return the rows whose Euclidean distance draws up the shortlist: themselves."""
        return numbers

    def measure(
        self,
        queries: NDArray[Any],
        starts: Ints,
        numbers: NDArray[Any],
        rows: Ints,
        labels: NDArray[Any],
        nearest: tuple[Floats, Ints],
    ) -> Floats:
        """Return the distance from each query to ``numbers[rows[starts[q] : starts[q + 1]]]``.

        ``nearest`` is the Euclidean distances and the rows of each query's `neighborhood`, in
        order; an unfilled entry holds infinity and any row.
        """
        sizes, out, width = np.diff(starts), np.empty(len(rows)), numbers.shape[1]
        cells = max(sizes.max(), nearest[1].shape[1], width) * max(width, labels.max() + 1)
        for span in spans(len(queries), 1 + _BLOCK // int(cells)):
            near, weights = nearest[1][span], _tricube(nearest[0][span])
            matrices = self._matrices(numbers.take(near, 0), labels[near], weights)
            entries = starts[span, None] + np.arange(sizes[span].max())
            filled = entries < starts[1:][span, None]
            listed = numbers.take(rows.take(entries, mode="clip"), 0)
            apart = np.subtract(listed, queries[span, None], dtype=float)
            squares = np.einsum("qij,qij->qi", apart @ matrices, apart)
            out[entries[filled]] = squares[filled]
        return np.asarray(np.sqrt(out.clip(0)))

    def _matrices(self, near: NDArray[Any], labels: NDArray[Any], weights: Floats) -> Floats:
        """Return (queries, d, d) from (queries, k, d) rows, their labels and weights."""
        # From the nearest row, so that a column that is constant nearby has exactly no variance.
        near = np.subtract(near, near[:, :1], dtype=float)
        near -= weights[:, None] @ near
        present = np.flatnonzero(np.bincount(labels.ravel()))
        by_class = (labels[:, None] == present[:, None]) * weights[:, None]
        sums, priors = by_class @ near, by_class.sum(2, keepdims=True)
        between = sums.swapaxes(1, 2) @ np.divide(
            sums, priors, out=np.zeros_like(sums), where=priors > 0
        )
        total = near.swapaxes(1, 2) @ (near * weights[..., None])
        variance = np.trace(total, axis1=1, axis2=2) / near.shape[2]
        ridge = np.where(variance > 0, self.ridge * variance, 1.0)
        inverse = np.linalg.inv(total - between + ridge[:, None, None] * np.eye(near.shape[2]))
        return np.asarray(inverse @ between @ inverse + self.epsilon * inverse)


def _tricube(distances: Floats) -> Floats:
    """Return weights that sum to 1, or are all 0, and fade to nothing at the farthest row.

    So it does not matter which of the rows that tie as the farthest were given.
    """
    farthest = distances.max(1, keepdims=True, where=distances < np.inf, initial=0)
    parts = np.divide(distances, farthest, out=np.ones_like(distances), where=distances < farthest)
    fading = 1 - parts * parts * parts
    weights = fading * fading * fading
    return np.asarray(weights / np.maximum(weights.sum(1, keepdims=True), np.finfo(float).tiny))
