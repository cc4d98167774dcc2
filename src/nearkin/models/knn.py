"""The estimators that do just as they are told: one distance, one k, one kernel."""

from collections.abc import Mapping
from typing import Any, Self, cast

import numpy as np

from nearkin._utils.parallel import count_threads
from nearkin._utils.typing import Floats, Ints
from nearkin.core.aggregation import Aggregator, MeanAggregator, VoteAggregator
from nearkin.core.targets import (
    read_labels,
    read_values,
    read_weights,
    target_names,
)
from nearkin.core.training_set import TrainingSet
from nearkin.core.weighting import Kernel
from nearkin.distances.points import Points
from nearkin.distances.shortlist import reranks
from nearkin.models.base import NeighbourModel, check_k
from nearkin.models.predictors import (
    Classifier,
    Predictor,
    Regressor,
    check_lengths,
    check_target_apart,
)
from nearkin.search import Neighbourhood
from nearkin.table.frames import is_dask


class _Plain(NeighbourModel):
    def _fit_shards(self, X: Any, y: Any, sample_weight: Any, client: Any) -> Self:
        from nearkin.cluster.fitting import fit_plain

        fit_plain(self, X, y, sample_weight, client)
        return self

    def _fit_training_set(self, X: Any) -> TrainingSet:
        check_k(self.n_neighbors)
        if self.n_jobs != -1:
            count_threads(self.n_jobs)
        if reranks(self.metric):
            from nearkin.core.reranking import Reranked

            return Reranked.of(self, X)
        return TrainingSet.fit(self, X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.metric == "precomputed"
        return tags


class NearestNeighbors(_Plain):
    """Exact nearest neighbours in an array, a sparse matrix or a raw table.

    Parameters
    ----------
    n_neighbors : int, default=5
    radius : float, default=1.0
        The default for `radius_neighbors`.
    metric : str or callable, default="minkowski"
        scikit-learn's spellings, ``"gower"``, ``"geographic"``, or a function of two rows.
        ``"tangent"`` and ``"distortion"``, for images of ``metric_params={"shape": (28, 28)}``,
        and the classifier's ``"dann"`` do not search every row: they re-rank an exact shortlist.
    p : float, default=2
        The Minkowski power; any number above 0.
    metric_params : dict, optional
    algorithm : str, default="auto"
        The index. It changes the time, never the answer; ``algorithm_`` says what was chosen.
    leaf_size : int, default=30
        Accepted so that scikit-learn's scripts run; the trees choose their own.
    scale : str, dict or None, default=None
        As in `TableEncoder`. ``"auto"`` is z-scores for the Minkowski family on dense input.
    columns : dict, optional
        Overrules what is made of a column, as in `TableEncoder`.
    match, before, exclude_same : column or list of columns, optional
        A neighbour must have the query's value there, a strictly earlier one, or another one.
        ``before={"t": 6}`` asks for at least 6 earlier, and ``"7 days"`` does so for dates.
    within : dict, optional
        How far a neighbour may be: ``{"sold": "12 months", "area": "20%", "where": "1 km"}``.
    n_jobs : int or None, default=-1
        Threads; -1 is all.

    Notes
    -----
    Fitted on a Dask frame or array, an estimator keeps its rows on the workers of ``fit``'s
    ``client``, by default the current one. Dask queries get lazy Dask arrays for answers.

    Examples
    --------
    >>> search = NearestNeighbors(2).fit([[0], [3], [10]])
    >>> search.kneighbors([[4]])
    (array([[1., 4.]]), array([[1, 0]]))
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        scale: Any = None,
        columns: Any = None,
        n_jobs: int | None = -1,
        radius: float = 1.0,
        leaf_size: int = 30,
        match: Any = None,
        before: Any = None,
        exclude_same: Any = None,
        within: Mapping[Any, Any] | None = None,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any = None, *, client: Any = None) -> Self:
        """Learn the columns of ``X`` and keep a copy of its rows. ``y`` is not used."""
        if client or is_dask(X):
            return self._fit_shards(X, None, None, client)
        self.training_set_ = self._fit_training_set(X)
        return self

    def add_rows(self, X: Any) -> Self:
        """Put more rows after the training rows. Kinds, scales and ranges stay as fitted."""
        self.training_set_ = self._base.extended(X)
        return self


class _PlainPredictor(_Plain, Predictor):
    @property
    def _aggregator(self) -> Aggregator:
        """The fitted voter, with the present kernel: as in scikit-learn, that needs no refit."""
        if self.aggregator_.weights is not self.weights:
            return self.aggregator_.using(weights=self.weights)
        return self.aggregator_

    def _settings(self, base: TrainingSet, n_targets: int, sample_weight: Any) -> dict[str, Any]:
        check_lengths(base.n_rows, n_targets)
        check_k(self.n_neighbors, base.n_rows)
        return {
            "weights": self.weights,
            "dimensions": len(base.sources),
            "row_weights": read_weights(sample_weight, base.n_rows),
        }

    def _adopt(self, base: TrainingSet, aggregator: Aggregator) -> Self:
        """Become the fitted model, once nothing more can go wrong."""
        if aggregator.allowed is not None and not aggregator.allowed.any():
            raise ValueError("Every row's weight is zero; some must have a weight above zero.")
        base.learn(aggregator)
        self.training_set_, self.aggregator_ = base, aggregator
        return self

    def _extend(
        self, X: Any, n_targets: int, sample_weight: Any
    ) -> tuple[TrainingSet, Floats | None]:
        """Return the casebase and the row weights with the new rows after the old."""
        base, n_old = self._base.extended(X), self.training_set_.n_rows
        check_lengths(base.n_rows - n_old, n_targets)
        old, new = self.aggregator_.row_weights, read_weights(sample_weight, n_targets)
        if old is None and new is None:
            return base, None
        old, new = (
            np.ones(n_old) if old is None else old,
            np.ones(n_targets) if new is None else new,
        )
        return base, np.concatenate([old, new])


class KNNClassifier(Classifier, _PlainPredictor):
    """Predict a class by a vote of the nearest training rows. Rows that tie share their places.

    Parameters
    ----------
    n_neighbors, metric, p, metric_params, algorithm, columns, n_jobs, leaf_size
        As in `NearestNeighbors`, and so are the constraints ``match``, ``before``,
        ``exclude_same`` and ``within``.
    scale : str, dict or None, default="auto"
        z-scores for the Minkowski family on dense input. None gives scikit-learn's answers.
    weights : str or callable, default="uniform"
        ``"uniform"``, ``"distance"`` (1/d), ``"triangular"``, ``"epanechnikov"``, ``"biweight"``,
        ``"triweight"``, ``"cosine"``, ``"inverse"``, ``"gaussian"``, ``"steep"``, ``"rank"``,
        ``"optimal"``, or a function from (queries, k) distances to weights.
    class_weight : "balanced" or dict, optional
        Multiplies each class's votes.
    tie_break : {"lowest", "nearest"}, default="lowest"
        A tied vote goes to the first class, or to the tied class with the nearest voter.
    classes : list, optional
        The classes, in the order that settles ties and is displayed. By default, those of ``y``,
        sorted. ``classes_`` and the columns of `predict_proba` are always sorted.
    positive : label, optional
        The class that scores treat as the event. By default the second of two.

    Examples
    --------
    >>> model = KNNClassifier(3).fit([[0], [1], [2], [9]], ["a", "a", "b", "b"])
    >>> model.predict([[0.5]]).tolist()
    ['a']
    >>> model.predict_proba([[0.5]]).round(2)
    array([[0.67, 0.33]])
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        scale: Any = "auto",
        columns: Any = None,
        n_jobs: int | None = -1,
        weights: Kernel = "uniform",
        class_weight: Any = None,
        tie_break: str = "lowest",
        classes: Any = None,
        positive: Any = None,
        leaf_size: int = 30,
        match: Any = None,
        before: Any = None,
        exclude_same: Any = None,
        within: Mapping[Any, Any] | None = None,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, client: Any = None) -> Self:
        """Keep the rows of ``X`` and their labels. ``sample_weight`` multiplies each row's vote."""
        if client or is_dask(X):
            return self._fit_shards(X, y, sample_weight, client)
        base = self._fit_training_set(X)
        check_target_apart(base, y)
        labels, classes = read_labels(y, self.classes)
        settings = self._settings(base, len(labels), sample_weight)
        aggregator = VoteAggregator.of(self, labels, classes, **settings)
        self._adopt(base, aggregator).target_names_ = target_names(y)
        return self

    def add_rows(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Put more rows after the training rows. Kinds, scales and ranges stay as fitted.

        The rows may bring new levels and new classes. Balanced class weights follow the new counts.
        """
        codes, found = read_labels(y, self.classes)
        base, row_weights = self._extend(X, len(codes), sample_weight)
        old = self.aggregator_
        both = [old.classes, found]
        if found.dtype.kind != old.classes.dtype.kind:
            both = [part.astype(object) for part in both]
        moved, classes = read_labels(np.concatenate(both), self.classes)
        labels = np.concatenate([moved[old.labels], moved[old.width + codes]])
        return self._adopt(base, old.using(labels=labels, classes=classes, row_weights=row_weights))

    def _winners(self, queries: Points, positions: Ints, neighbours: Neighbourhood) -> Ints:
        return cast(VoteAggregator, self._aggregator).winners(neighbours)


class KNNRegressor(Regressor, _PlainPredictor):
    """Predict values as the weighted mean of the nearest rows. Rows that tie share their places.

    The parameters are `KNNClassifier`'s, without those about classes.

    Examples
    --------
    >>> homes = {"area": [70, 80, 150], "street": ["Elm", "Elm", "Oak"]}
    >>> model = KNNRegressor(2).fit(homes, [200, 220, 400])
    >>> model.predict({"area": [90], "street": ["Elm"]})
    array([210.])
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        scale: Any = "auto",
        columns: Any = None,
        n_jobs: int | None = -1,
        weights: Kernel = "uniform",
        leaf_size: int = 30,
        match: Any = None,
        before: Any = None,
        exclude_same: Any = None,
        within: Mapping[Any, Any] | None = None,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, client: Any = None) -> Self:
        """Keep the rows of ``X`` and their targets, (rows,) or (rows, outputs)."""
        if client or is_dask(X):
            return self._fit_shards(X, y, sample_weight, client)
        base = self._fit_training_set(X)
        check_target_apart(base, y)
        values = read_values(y)
        settings = self._settings(base, len(values), sample_weight)
        self._adopt(base, MeanAggregator(targets=np.column_stack([values]), **settings))
        self._flat, self.target_names_ = values.ndim == 1, target_names(y)
        return self

    def add_rows(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Put more rows after the training rows. Kinds, scales and ranges stay as fitted."""
        values, names = np.column_stack([read_values(y)]), target_names(y)
        base, row_weights = self._extend(X, len(values), sample_weight)
        old = self.aggregator_
        if values.shape[1] != old.width:
            raise ValueError(f"y has {values.shape[1]} columns, but the model has {old.width}.")
        if names and sorted(names) == sorted(self.target_names_):
            values = values[:, [names.index(name) for name in self.target_names_]]
        targets = np.concatenate([old.targets, values])
        return self._adopt(base, old.using(targets=targets, row_weights=row_weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
