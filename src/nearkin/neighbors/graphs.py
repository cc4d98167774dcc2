"""scikit-learn's two graph functions, on nearkin's search."""

from typing import Any

from sklearn.base import BaseEstimator
from sklearn.neighbors import kneighbors_graph as _kneighbors_graph
from sklearn.neighbors import radius_neighbors_graph as _radius_neighbors_graph

from nearkin._utils.typing import TableLike
from nearkin.distances.registry import Metric
from nearkin.models.graphs import Graph
from nearkin.neighbors.estimators import NearestNeighbors


def kneighbors_graph(
    X: TableLike | BaseEstimator,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: Metric = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Graph:
    """Return the graph that links each row to its k nearest rows.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features), or a fitted estimator
        The rows.
    n_neighbors : int
        The number of neighbours, k.
    mode : {"connectivity", "distance"}, default="connectivity"
        Whether the graph holds ones or distances.
    metric, p, metric_params, n_jobs
        As in `NearestNeighbors`.
    include_self : bool or "auto", default=False
        Whether a row is its own neighbour. "auto" says yes in connectivity mode.

    Returns
    -------
    sparse matrix of shape (n_samples, n_samples)

    Examples
    --------
    >>> kneighbors_graph([[0], [3], [10]], 1, mode="distance").toarray()[2]
    array([0., 7., 0.])
    """
    distance = {"metric": metric, "p": p, "metric_params": metric_params}
    if not isinstance(X, BaseEstimator):
        X = NearestNeighbors(n_neighbors=n_neighbors, n_jobs=n_jobs, **distance).fit(X)
    return _kneighbors_graph(X, n_neighbors, mode=mode, include_self=include_self, **distance)


def radius_neighbors_graph(
    X: TableLike | BaseEstimator,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: Metric = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Graph:
    """Return the graph that links each row to the rows within a radius.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features), or a fitted estimator
        The rows.
    radius : float
        The greatest distance of a neighbour.
    mode : {"connectivity", "distance"}, default="connectivity"
        Whether the graph holds ones or distances.
    metric, p, metric_params, n_jobs
        As in `NearestNeighbors`.
    include_self : bool or "auto", default=False
        Whether a row is its own neighbour. "auto" says yes in connectivity mode.

    Returns
    -------
    sparse matrix of shape (n_samples, n_samples)

    Examples
    --------
    >>> radius_neighbors_graph([[0], [3], [10]], 4).toarray()[0]
    array([0., 1., 0.])
    """
    distance = {"metric": metric, "p": p, "metric_params": metric_params}
    if not isinstance(X, BaseEstimator):
        X = NearestNeighbors(radius=radius, n_jobs=n_jobs, **distance).fit(X)
    return _radius_neighbors_graph(X, radius, mode=mode, include_self=include_self, **distance)
