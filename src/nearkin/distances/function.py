"""Distances that nearkin cannot bound: a user's function, one of SciPy's, or a given matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nearkin._utils.typing import Floats, Ints
from nearkin.distances.metrics import Distance, arranged, needs_dense, refuse_missing
from nearkin.distances.points import Points


@dataclass(frozen=True)
class FunctionDistance(Distance):
    """``metric(query, row, **keywords)`` on float64 vectors, a name in SciPy, or "precomputed"."""

    metric: str | Callable[..., float]
    keywords: dict[str, Any]
    is_metric: bool

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.metric if isinstance(self.metric, str) else "user-defined"

    @property
    def power(self) -> float:
        return 1.0

    def state(self) -> dict[str, Any]:
        if callable(self.metric):
            raise ValueError(
                "A model whose metric is a function cannot be saved: a model file holds no code. "
                "Use a built-in distance, or pickle the model."
            )
        return {
            "kind": "function",
            "metric": self.metric,
            "keywords": self.keywords,
            "is_metric": self.is_metric,
        }

    def arrange(self, points: Points) -> Points:
        if points.is_sparse:
            raise needs_dense(self.name)
        refuse_missing(self.name, points)
        return arranged(self.name, points, as_sparse=False)

    def totals(self, queries: Points, points: Points, query_index: Ints, rows: Ints) -> Floats:
        totals = np.empty(len(rows))
        starts = np.flatnonzero(np.diff(query_index, prepend=-1))
        for start, stop in zip(starts, [*starts[1:], len(rows)], strict=False):
            query = queries.numbers[query_index[start]].astype(float)
            totals[start:stop] = self._distances_from(query, points, rows[start:stop])
        if not (totals >= 0).all():
            wrong = np.flatnonzero(~(totals >= 0))[0]
            raise ValueError(
                f"The {self.name} distance to training row {rows[wrong]} is {totals[wrong]}; "
                "a distance must be zero or more."
            )
        return totals

    def _distances_from(self, query: Floats, points: Points, rows: Ints) -> ArrayLike:
        """Return the distances from one query to some rows."""
        if self.metric == "precomputed":
            return query[rows]
        vectors = points.numbers[rows].astype(float)
        if callable(self.metric):
            return [self.metric(query, row, **self.keywords) for row in vectors]
        from scipy.spatial.distance import cdist

        return np.asarray(cdist(query[None], vectors, self.metric, **self.keywords)[0].clip(0))
