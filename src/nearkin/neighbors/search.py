"""Mixins that put nearkin's search beneath scikit-learn's neighbour estimators.

They rely on four private names of scikit-learn: the method ``_fit``, and the attributes
``_fit_X``, ``_fit_method`` and ``_y`` that it sets. A distance that nearkin has not compiled, and
precomputed input, are left to scikit-learn's own code.
"""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.metrics import DistanceMetric
from sklearn.neighbors import VALID_METRICS
from sklearn.utils.validation import check_is_fitted, validate_data

from nearkin._utils.typing import ColumnLike, Floats, Ints, TableLike
from nearkin.core.fitted import FittedModel
from nearkin.core.radius import lists_within, rows_within, split_by_query
from nearkin.distances.registry import BUILTIN_METRICS
from nearkin.models import knn
from nearkin.search import Neighbourhood
from nearkin.search.request import collect, positions_by_label
from nearkin.search.ties import TIE

_NAMES = {
    spelling: name
    for name, metric in BUILTIN_METRICS.items()
    for spelling in (name, *metric.aliases)
    if spelling in VALID_METRICS["brute"]
}
_NAMES_OF_OBJECTS = {
    type(DistanceMetric.get_metric(name, dtype=dtype)): name
    for name in ("euclidean", "manhattan", "chebyshev")
    for dtype in (np.float32, np.float64)
}
_RADII_PER_DOUBLING = 16  # queries whose radii are this close together share one search
_FEW_QUERIES = 64


def _compiled_name(metric: object, is_sparse: bool) -> str | None:
    """Return nearkin's name for a scikit-learn ``metric``, or None if it is not compiled."""
    name = _NAMES.get(metric) if isinstance(metric, str) else _NAMES_OF_OBJECTS.get(type(metric))
    if name and is_sparse and not BUILTIN_METRICS[name].sparse:
        return None
    return name


class ExactSearch(BaseEstimator):  # type: ignore[misc]
    """Fits a `nearkin.NearestNeighbors` where scikit-learn would build a tree."""

    algorithm: str
    _model: knn.NearestNeighbors | None = None
    _metric_name: str | None = None

    def _fit(self, X: TableLike, y: ColumnLike | None = None) -> Self:
        rows = X._fit_X if isinstance(X, ExactSearch) else X
        self._model, self._metric_name = None, _compiled_name(self.metric, sparse.issparse(rows))
        if self._metric_name is None:
            super()._fit(rows, y)
            return self
        if self.metric not in VALID_METRICS.get(self.algorithm, [self.metric]):
            self._check_algorithm_metric()
        asked, self.algorithm = self.algorithm, "brute"  # checks the input, and builds nothing
        try:
            super()._fit(rows, y)
        finally:
            self.algorithm = asked
        self._fit_model()
        return self

    def _fit_model(self) -> None:
        assert self._metric_name is not None
        parameters = {**(self.metric_params or {})}
        if self._metric_name != "minkowski":
            parameters.pop("p", None)
        model = knn.NearestNeighbors(
            1, metric=self._metric_name, p=self.p, metric_params=parameters
        )
        self._model = model.fit(
            self._fit_X if sparse.issparse(self._fit_X) else np.asarray(self._fit_X)
        )

    def __getstate__(self) -> dict[str, Any]:
        """Leave out nearkin's copy of the rows, so that a pickle holds them once."""
        return {name: value for name, value in super().__getstate__().items() if name != "_model"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self._metric_name is not None and "_fit_X" in state:
            self._fit_model()

    def _snapshot(self) -> FittedModel:
        """Return the search. With ``n_jobs=None`` it uses every core, as brute force does."""
        assert self._model is not None
        return FittedModel(self._model.training_set_, None, 1, self.n_jobs or -1, False)

    def _checked(self, X: TableLike | None) -> Any:
        """Return queries as an array or sparse matrix; None stands for the training rows."""
        if X is None or self._is_plainly_valid(X):
            return X
        return validate_data(self, X, accept_sparse="csr", reset=False)

    def _is_plainly_valid(self, X: TableLike) -> bool:
        """Say whether a few queries would pass scikit-learn's checks, which outlast the search."""
        return (
            type(X) is np.ndarray
            and hasattr(self, "n_features_in_")  # it is not set by a fit on a tree or an estimator
            and X.dtype in (np.float64, np.float32)
            and X.shape[1:] == (self.n_features_in_,)
            and 0 < X.size == np.count_nonzero(np.isfinite(X[:_FEW_QUERIES]))
            and not hasattr(self, "feature_names_in_")
        )


class KNeighborsSearch(ExactSearch):
    """Replaces ``kneighbors``."""

    def kneighbors(
        self,
        X: TableLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> tuple[Floats, Ints] | Ints:
        """Find the nearest training rows to each query.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_queries, n_features), default=None
            The queries. None stands for the training rows, each without itself.
        n_neighbors : int, default=None
            How many rows to find. None stands for the estimator's own number.
        return_distance : bool, default=True
            Whether to return the distances too.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            Nearest first. Only returned with ``return_distance``.
        rows : ndarray of shape (n_queries, n_neighbors)
            Positions in the training rows. Among tied rows the lowest comes first.
        """
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        if not self._can_find(k, X):  # scikit-learn answers, or raises its usual error
            return super().kneighbors(X, n_neighbors, return_distance)  # type: ignore[no-any-return]
        distances, rows = self._snapshot().kneighbors(self._checked(X), k)
        return (distances, rows) if return_distance else rows

    def _can_find(self, k: object, X: TableLike | None) -> bool:
        """Say whether nearkin's search is fitted, and has ``k`` rows to offer each query."""
        if self._model is None or not isinstance(k, Integral):
            return False
        return bool(0 < int(k) <= self.n_samples_fit_ - (X is None))

    def _aggregate(
        self, X: TableLike | None, functions: Sequence[Callable[[Neighbourhood], NDArray[Any]]]
    ) -> list[NDArray[Any]]:
        """Search once, and return what each function makes of the neighbours, query by query."""
        model = self._snapshot()
        request = model.request(self._checked(X), k=self.n_neighbors)
        if (n_queries := request.queries.n_rows) == 1:  # there are no blocks to join
            neighbours = collect(model.source.search_blocks, request)
            return [function(neighbours) for function in functions]
        empty = [function(Neighbourhood.empty(self.n_neighbors)) for function in functions]
        results = [np.empty((n_queries, *part.shape[1:]), part.dtype) for part in empty]

        def visit(positions: Ints, neighbours: Neighbourhood) -> None:
            for result, function in zip(results, functions, strict=True):
                result[positions] = function(neighbours)

        model.source.search_blocks(request, visit)
        return results


class RadiusSearch(ExactSearch):
    """Replaces ``radius_neighbors``."""

    def radius_neighbors(
        self,
        X: TableLike | None = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> tuple[NDArray[np.object_], NDArray[np.object_]] | NDArray[np.object_]:
        """Find the training rows no farther than a radius from each query.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_queries, n_features), default=None
            The queries. None stands for the training rows, each without itself.
        radius : float or array of shape (n_queries,), default=None
            One radius, or one for each query. None stands for the estimator's own.
        return_distance : bool, default=True
            Whether to return the distances too.
        sort_results : bool, default=False
            Whether each query's rows must come nearest first. With a compiled distance they
            always do. As in scikit-learn, it needs ``return_distance``.

        Returns
        -------
        distances : object ndarray of shape (n_queries,)
            An array for each query. Only returned with ``return_distance``.
        rows : object ndarray of shape (n_queries,)
            An array of positions in the training rows for each query.
        """
        check_is_fitted(self)
        if self._model is None or (sort_results and not return_distance):
            return super().radius_neighbors(X, radius, return_distance, sort_results)  # type: ignore[no-any-return]
        radii = np.asarray(self.radius if radius is None else radius, float)
        if not radii.ndim:
            return lists_within(self._snapshot(), self._checked(X), float(radii), return_distance)
        *flats, counts = self._within_each(self._checked(X), radii)
        distances, rows = split_by_query(counts, *flats)
        return (distances, rows) if return_distance else rows

    def _within_each(self, X: Any, radii: Floats) -> tuple[Floats, Ints, Ints]:
        """Do as `rows_within` does, with a radius for each query."""
        queries, model, parts = self._fit_X if X is None else X, self._snapshot(), []
        if radii.shape != queries.shape[:1] or not (radii >= 0).all():
            raise ValueError(
                f"radius must be one number, or one for each of the {queries.shape[0]} queries, "
                f"and none below 0; got an array of shape {radii.shape}."
            )
        sizes = np.log2(radii.clip(1e-300, 1e300)) * _RADII_PER_DOUBLING
        for group in positions_by_label(sizes.astype(np.int64)):
            distances, rows, counts = rows_within(model, queries[group], float(radii[group].max()))
            query = np.repeat(group, counts)
            kept = (distances <= radii[query] * TIE) & ((rows != query) | (X is not None))
            parts.append((distances[kept], rows[kept], query[kept]))
        distances, rows, query = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(query, kind="stable")
        return distances[order], rows[order], np.bincount(query, minlength=len(radii))
