"""scikit-learn's neighbour estimators, each on nearkin's search.

The k-nearest predictors also use nearkin's aggregators, so that tied rows share their weight.
Everything else above the search is inherited.
"""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import neighbors

from nearkin._utils.typing import ColumnLike, Floats, TableLike
from nearkin.core.aggregation import MeanAggregator, VoteAggregator
from nearkin.neighbors.search import KNeighborsSearch, RadiusSearch


class NearestNeighbors(KNeighborsSearch, RadiusSearch, neighbors.NearestNeighbors):  # type: ignore[misc]
    """Find the k nearest rows, or those within a radius.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbours, k.
    radius : float, default=1.0
        The greatest distance of a neighbour.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
    leaf_size : int, default=30
        With a compiled distance, nearkin chooses its own index whatever these two say.
    metric : str, callable or DistanceMetric, default="minkowski"
    p : float, default=2
    metric_params : dict, default=None
        The distance, the Minkowski power and the distance's other settings.
    n_jobs : int, default=None
        The number of threads. None and -1 use every core.

    Attributes
    ----------
    n_samples_fit_, n_features_in_ : int
        The numbers of training rows and columns.

    See Also
    --------
    nearkin.NearestNeighbors : The same search on raw tables, with constraints.

    Examples
    --------
    >>> NearestNeighbors(n_neighbors=2).fit([[0], [3], [10]]).kneighbors([[4]])
    (array([[1., 4.]]), array([[1, 0]]))
    """


class KNeighborsClassifier(KNeighborsSearch, neighbors.KNeighborsClassifier):  # type: ignore[misc]
    """Predict one class, or several, by a vote of the k nearest rows.

    Rows that tie for the k-th place share its vote.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbours, k.
    weights : {"uniform", "distance"} or callable, default="uniform"
        Equal weights, the inverse of the distance, or a function from distances to weights.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
    leaf_size : int, default=30
        With a compiled distance, nearkin chooses its own index whatever these two say.
    metric : str, callable or DistanceMetric, default="minkowski"
    p : float, default=2
    metric_params : dict, default=None
        The distance, the Minkowski power and the distance's other settings.
    n_jobs : int, default=None
        The number of threads. None and -1 use every core.

    Attributes
    ----------
    classes_ : ndarray, or a list of them for several outputs
        The classes, sorted.
    n_samples_fit_, n_features_in_ : int
        The numbers of training rows and columns.

    See Also
    --------
    nearkin.KNNClassifier : The same vote on raw tables, with explanations.

    Examples
    --------
    >>> model = KNeighborsClassifier(3).fit([[0], [1], [2], [9]], ["a", "a", "b", "b"])
    >>> model.predict([[0.5]]).tolist()
    ['a']
    """

    _votes: list[VoteAggregator]

    def _fit(self, X: TableLike, y: ColumnLike | None = None) -> Self:
        super()._fit(X, y)
        labels = self._y.reshape(len(self._y), -1).T.astype(np.int32, order="C")
        classes = self.classes_ if self.outputs_2d_ else [self.classes_]
        self._votes = [
            VoteAggregator(labels=codes, classes=names)
            for codes, names in zip(labels, classes, strict=True)
        ]
        return self

    def predict(self, X: TableLike | None) -> NDArray[Any]:
        """Return the class of each query, or a column of them for each output.

        With None for ``X``, each training row is predicted from the others.
        """
        if not self._can_find(self.n_neighbors, X):
            return super().predict(X)  # type: ignore[no-any-return]
        votes = [vote.weighted(self.weights) for vote in self._votes]
        winners = self._aggregate(X, [vote.winners for vote in votes])
        labels = [vote.name(codes) for vote, codes in zip(votes, winners, strict=True)]
        return np.column_stack(labels) if self.outputs_2d_ else labels[0]

    def predict_proba(self, X: TableLike | None) -> Floats | list[Floats]:
        """Return each class's share of each query's vote; for several outputs, a list of those."""
        if not self._can_find(self.n_neighbors, X):
            return super().predict_proba(X)  # type: ignore[no-any-return]
        votes = [vote.weighted(self.weights) for vote in self._votes]
        shares = self._aggregate(X, [vote.answer for vote in votes])
        return shares if self.outputs_2d_ else shares[0]


class KNeighborsRegressor(KNeighborsSearch, neighbors.KNeighborsRegressor):  # type: ignore[misc]
    """Predict one value, or several, as the mean of the k nearest rows.

    Rows that tie for the k-th place share its weight.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbours, k.
    weights : {"uniform", "distance"} or callable, default="uniform"
        Equal weights, the inverse of the distance, or a function from distances to weights.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
    leaf_size : int, default=30
        With a compiled distance, nearkin chooses its own index whatever these two say.
    metric : str, callable or DistanceMetric, default="minkowski"
    p : float, default=2
    metric_params : dict, default=None
        The distance, the Minkowski power and the distance's other settings.
    n_jobs : int, default=None
        The number of threads. None and -1 use every core.

    Attributes
    ----------
    n_samples_fit_, n_features_in_ : int
        The numbers of training rows and columns.

    See Also
    --------
    nearkin.KNNRegressor : The same mean on raw tables, with explanations.

    Examples
    --------
    >>> KNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.4]])
    array([15.])
    """

    _mean: MeanAggregator

    def _fit(self, X: TableLike, y: ColumnLike | None = None) -> Self:
        super()._fit(X, y)
        self._mean = MeanAggregator(targets=np.array(self._y, float).reshape(len(self._y), -1))
        return self

    def predict(self, X: TableLike | None) -> Floats:
        """Return the value of each query, or a column of them for each output.

        With None for ``X``, each training row is predicted from the others.
        """
        if not self._can_find(self.n_neighbors, X):
            return super().predict(X)  # type: ignore[no-any-return]
        [values] = self._aggregate(X, [self._mean.weighted(self.weights).answer])
        if self._y.dtype == np.float32 and self.weights in ("uniform", None):
            values = values.astype(np.float32)  # as scikit-learn's mean keeps that type
        return values if self._y.ndim > 1 else values[:, 0]


class RadiusNeighborsClassifier(RadiusSearch, neighbors.RadiusNeighborsClassifier):  # type: ignore[misc]
    """Predict one class, or several, by a vote of the rows within a radius.

    Parameters
    ----------
    radius : float, default=1.0
        The greatest distance of a neighbour.
    weights : {"uniform", "distance"} or callable, default="uniform"
        Equal weights, the inverse of the distance, or a function from distances to weights.
    outlier_label : label or "most_frequent", default=None
        The class of a query with no neighbour. With None, such a query is an error.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
    leaf_size : int, default=30
        With a compiled distance, nearkin chooses its own index whatever these two say.
    metric : str, callable or DistanceMetric, default="minkowski"
    p : float, default=2
    metric_params : dict, default=None
        The distance, the Minkowski power and the distance's other settings.
    n_jobs : int, default=None
        The number of threads. None and -1 use every core.

    Attributes
    ----------
    classes_ : ndarray, or a list of them for several outputs
        The classes, sorted.
    n_samples_fit_, n_features_in_ : int
        The numbers of training rows and columns.

    See Also
    --------
    KNeighborsClassifier : A vote of a fixed number of rows.

    Examples
    --------
    >>> model = RadiusNeighborsClassifier(2, outlier_label=-1).fit([[0], [1], [9]], [0, 0, 1])
    >>> model.predict([[0.5], [8]])
    array([0, 1])
    """

    def _fit(self, X: TableLike, y: ColumnLike | None = None) -> Self:
        super()._fit(X, y)
        if self._model is not None:  # under "brute", the inherited vote has a search of its own
            self._fit_method = "nearkin"
        return self


class RadiusNeighborsRegressor(RadiusSearch, neighbors.RadiusNeighborsRegressor):  # type: ignore[misc]
    """Predict one value, or several, as the mean of the rows within a radius.

    Parameters
    ----------
    radius : float, default=1.0
        The greatest distance of a neighbour.
    weights : {"uniform", "distance"} or callable, default="uniform"
        Equal weights, the inverse of the distance, or a function from distances to weights.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
    leaf_size : int, default=30
        With a compiled distance, nearkin chooses its own index whatever these two say.
    metric : str, callable or DistanceMetric, default="minkowski"
    p : float, default=2
    metric_params : dict, default=None
        The distance, the Minkowski power and the distance's other settings.
    n_jobs : int, default=None
        The number of threads. None and -1 use every core.

    Attributes
    ----------
    n_samples_fit_, n_features_in_ : int
        The numbers of training rows and columns.

    See Also
    --------
    KNeighborsRegressor : The mean of a fixed number of rows.

    Examples
    --------
    >>> RadiusNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.4]])
    array([15.])
    """

    _y: NDArray[Any]

    def _fit(self, X: TableLike, y: ColumnLike | None = None) -> Self:
        super()._fit(X, y)
        if self._y.dtype.kind != "f":  # or the NaN for "no neighbour" becomes a huge integer
            self._y = self._y.astype(float)
        return self


class KNeighborsTransformer(KNeighborsSearch, neighbors.KNeighborsTransformer):  # type: ignore[misc]
    """Transform rows into a sparse graph of their k nearest training rows.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether the graph holds distances or ones.
    n_neighbors : int, default=5
        The number of neighbours. A distance graph holds one more, as a row finds itself.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
    leaf_size : int, default=30
        With a compiled distance, nearkin chooses its own index whatever these two say.
    metric : str, callable or DistanceMetric, default="minkowski"
    p : float, default=2
    metric_params : dict, default=None
        The distance, the Minkowski power and the distance's other settings.
    n_jobs : int, default=None
        The number of threads. None and -1 use every core.

    Attributes
    ----------
    n_samples_fit_, n_features_in_ : int
        The numbers of training rows and columns.

    See Also
    --------
    kneighbors_graph : The same as a function.

    Examples
    --------
    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [3], [10]]).toarray()[2]
    array([0., 7., 0.])
    """


class RadiusNeighborsTransformer(RadiusSearch, neighbors.RadiusNeighborsTransformer):  # type: ignore[misc]
    """Transform rows into a sparse graph of the training rows within a radius.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether the graph holds distances or ones.
    radius : float, default=1.0
        The greatest distance of a neighbour.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
    leaf_size : int, default=30
        With a compiled distance, nearkin chooses its own index whatever these two say.
    metric : str, callable or DistanceMetric, default="minkowski"
    p : float, default=2
    metric_params : dict, default=None
        The distance, the Minkowski power and the distance's other settings.
    n_jobs : int, default=None
        The number of threads. None and -1 use every core.

    Attributes
    ----------
    n_samples_fit_, n_features_in_ : int
        The numbers of training rows and columns.

    See Also
    --------
    radius_neighbors_graph : The same as a function.

    Examples
    --------
    >>> RadiusNeighborsTransformer(radius=4).fit_transform([[0], [3], [10]]).toarray()[0]
    array([0., 3., 0.])
    """


class LocalOutlierFactor(KNeighborsSearch, neighbors.LocalOutlierFactor):  # type: ignore[misc]
    """Find rows that lie in sparser places than their neighbours do (Breunig et al., 2000).

    Parameters
    ----------
    n_neighbors : int, default=20
        The number of neighbours, k.
    contamination : "auto" or float, default="auto"
        The share of training rows that count as outliers. "auto" cuts at a factor of 1.5.
    novelty : bool, default=False
        Whether to judge new rows, with `predict` and `score_samples`, instead of the training
        rows, with `fit_predict`.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
    leaf_size : int, default=30
        With a compiled distance, nearkin chooses its own index whatever these two say.
    metric : str, callable or DistanceMetric, default="minkowski"
    p : float, default=2
    metric_params : dict, default=None
        The distance, the Minkowski power and the distance's other settings.
    n_jobs : int, default=None
        The number of threads. None and -1 use every core.

    Attributes
    ----------
    negative_outlier_factor_ : ndarray of shape (n_samples,)
        Near -1 for an ordinary training row, and lower for an outlier.
    n_samples_fit_, n_features_in_ : int
        The numbers of training rows and columns.

    See Also
    --------
    nearkin.models.outlier_scores : The same factor on raw tables.

    Examples
    --------
    >>> LocalOutlierFactor(2).fit_predict([[0], [1], [2], [3], [30]])
    array([ 1,  1,  1,  1, -1])
    """
