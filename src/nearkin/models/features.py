"""Describe each row by its neighbours' targets and distances, for another model to learn from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

from nearkin._utils.errors import Message, Setting, quietly, unknown
from nearkin._utils.progress import ProgressCallback, tracker
from nearkin._utils.typing import ColumnLike, Floats, Ints, Seed, TableLike
from nearkin.core.aggregation import Aggregator, read_target
from nearkin.core.checks import check_k, check_lengths, target_in_table
from nearkin.core.constraints import Constraints
from nearkin.core.grouping import group_rows
from nearkin.core.multi_k import answers_by_k, mean_distances
from nearkin.core.queries import report_shortage
from nearkin.core.source import NeighborSource
from nearkin.core.splitters import CV, count_folds
from nearkin.core.targets import read_groups, target_names
from nearkin.core.training_set import TrainingSet, in_memory
from nearkin.core.weighting import Kernel, needs_bandwidth
from nearkin.distances import metric_name
from nearkin.distances.points import Points
from nearkin.models.base import NeighbourModel
from nearkin.models.feature_folds import feature_folds
from nearkin.models.neighbour_statistics import distance_inflation, moments, with_powers
from nearkin.models.persistence.saving import pack_aggregator, unpack_aggregator
from nearkin.search import Index, Neighbourhood, Progress, SearchRequest
from nearkin.table import Table
from nearkin.table.categories import Codes, label

FEATURES = ("target", "spread", "distance", "class_distance")

_USUAL_KS = (3, 10, 30)
_MOST_CLASSES = 1000
_PER_CLASS = 10
"""A class's distance is the mean of this many. The nearest alone is shared by a pair of rows in
different folds, and a boosted model learns from it whether their labels agree."""


class KNNFeatures(TransformerMixin, NeighbourModel):  # type: ignore[misc]
    """Make features from each row's neighbours, for several k from one search.

    `fit_transform` is out of fold: a row's own target never reaches its features. `transform` is
    for new rows, and uses every training row. A row with no eligible neighbour gets NaN.

    Parameters
    ----------
    n_neighbors : int or list of int, optional
        By default those of 3, 10 and 30 that are at most half the training rows.
    features : list of str, optional
        Which of these to make; by default all. "target": for each k, the neighbours' mean or each
        class's share. "spread": for each k, their standard deviation or Gini impurity. "distance":
        to the nearest row, and for each k the mean. "class_distance": the mean to each class's
        ten nearest rows.
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" takes numbers for classes only if they are whole, at most 10 and repeated.
    cv : int, splitter or list of folds, optional
        By default five shuffled folds, which keep together ``groups``, entities and copies. With
        ``before`` and no groups there are none: each row sees all the strictly earlier ones.
        A splitter is never shown the target.
    weights : str or callable, default="uniform"
        How a neighbour's weight falls with its distance: "uniform", "distance" (1/d), "triangular",
        "epanechnikov", "biweight", "triweight", "cosine", "inverse", "gaussian", "steep", "rank",
        "optimal", or a function from (queries, k) distances to weights.
    metric : str or callable, default="minkowski"
        One of scikit-learn's names, "gower", "geographic", or a function of two rows.
    p : float, default=2
        The Minkowski power; any number above 0.
    metric_params : dict, optional
        Further settings of the metric.
    algorithm : str, default="auto"
        The index. It changes the time, never the answer.
    scale : str, float, dict or None, default="auto"
        How numbers are scaled for the distance: "zscore", "minmax", "robust", "power_of_ten", a
        number to divide by, or None. "auto" is z-scores for the Minkowski family on dense input.
    columns : dict, optional
        Overrules what is made of a column, by its name or position, such as
        ``{"zip": "category", "note": "ignore", "area": {"weight": 2}}``.
    match, before, exclude_same : column or list of columns, optional
        A neighbour must have the row's value there, a strictly earlier one, or another one.
    within : dict, optional
        How far a neighbour may be: ``{"sold": "12 months", "area": "20%", "where": "1 km"}``.
    random_state : int, RandomState or None, default=0
        Shuffles the folds.
    device : {"cpu", "cuda"}, default="cpu"
        Where to search. A GPU gives the same answers, and needs the extra ``gpu``.
    n_jobs : int or None, default=-1
        The number of threads; -1 is all.

    Attributes
    ----------
    n_neighbors_ : list of int
        The values of k, in ascending order.
    features_ : list of str
        The kinds of feature that are made.
    classes_ : ndarray or None
        The classes, in the order of their features; None for a numeric target.
    fold_notes_ : tuple of str
        What the folds of `fit_transform` kept together.
    encoder_ : TableEncoder
        What was made of each column; see its ``summary()``.
    n_features_in_, n_samples_fit_ : int
        The numbers of training columns and rows.
    feature_names_in_ : ndarray of str
        The training columns' names, if they had any.

    See Also
    --------
    KNNImputer : Fill missing values from the nearest rows.
    sklearn.preprocessing.TargetEncoder : Another transformer whose fit is out of fold.

    Examples
    --------
    >>> maker = KNNFeatures([2], features=["target", "distance"], scale=None)
    >>> maker.fit([[0], [1], [5], [9]], [10.5, 20.5, 50, 90]).transform([[2]])
    array([[15.5,  1.5,  1. ]])
    >>> maker.get_feature_names_out().tolist()
    ['knn2_mean', 'knn2_distance', 'knn_nearest']
    """

    aggregator_: Aggregator

    def __init__(
        self,
        n_neighbors: int | Iterable[int] | None = None,
        *,
        features: str | Sequence[str] | None = None,
        task: str = "auto",
        cv: CV = None,
        weights: Kernel = "uniform",
        metric: str | Callable[..., float] = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        scale: str | float | Mapping[str, Any] | None = "auto",
        columns: Mapping[Any, Any] | None = None,
        match: str | int | Sequence[str | int] | None = None,
        before: str | int | Sequence[str | int] | Mapping[Any, Any] | None = None,
        exclude_same: str | int | Sequence[str | int] | None = None,
        within: Mapping[Any, Any] | None = None,
        random_state: Seed = 0,
        n_jobs: int | None = -1,
        device: str = "cpu",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.features = features
        self.task = task
        self.cv = cv
        self.weights = weights
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.scale = scale
        self.columns = columns
        self.match = match
        self.before = before
        self.exclude_same = exclude_same
        self.within = within
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device

    def fit(self, X: TableLike, y: ColumnLike | None, groups: ColumnLike | None = None) -> Self:
        """Keep the rows of ``X`` and their targets.

        Parameters
        ----------
        X : table
            A frame, an array, a dict of columns or a list of rows.
        y : array-like of shape (rows,) or (rows, outputs)
            Labels or values.
        groups : array-like of shape (rows,), optional
            Not used here, but by `fit_transform`.

        Returns
        -------
        self
        """
        if metric_name(self.metric) == "precomputed":
            raise ValueError("Features are made fold by fold from rows, not precomputed distances.")
        training_set, aggregator = TrainingSet.fit(self, X), read_target(y, self.task)
        check_lengths(training_set.n_rows, len(aggregator.y))
        if aggregator.is_classifier and aggregator.width > _MOST_CLASSES:
            raise ValueError(
                Message(
                    f"The target has {aggregator.width:,} classes, and each would get features of "
                    f"its own; the limit is {_MOST_CLASSES:,}. Merge the rare ones, or use ",
                    Setting("task", "regression"),
                    ".",
                )
            )
        names, columns = (
            target_names(y),
            training_set.table.names if training_set.table.named else (),
        )
        for name in set(names).intersection(columns).difference(training_set.encoder.identifiers_):
            raise target_in_table(name)
        wanted = self.n_neighbors
        if wanted is None:
            wanted = [k for k in _USUAL_KS if 2 * k <= training_set.n_rows] or 1
        ks = sorted(
            {check_k(k, training_set.n_rows) for k in (wanted if np.iterable(wanted) else [wanted])}
        )
        kinds = _feature_kinds(self.features, aggregator.is_classifier)
        if not ks:
            raise ValueError("n_neighbors is empty. Give at least one k, such as [5].")
        self.aggregator_ = aggregator.using(
            weights=self.weights, dimensions=training_set.n_coordinates
        )
        self.training_set_, self.target_names_ = training_set, names
        self.n_neighbors_, self.features_ = ks, kinds
        self.fold_notes_: tuple[str, ...] = ()
        return self

    def add_rows(self, X: TableLike, y: ColumnLike) -> Self:
        """Put more rows after the training rows. Kinds, scales and features stay as fitted.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The target. A new class would need features of its own, and is refused.

        Returns
        -------
        self

        See Also
        --------
        remove_rows : Take rows out.
        fit : Learn the columns again.
        """
        return self._add_rows(X, y)

    def _replace_rows(self, source: NeighborSource, aggregator: Aggregator | None) -> None:
        if aggregator is not None and aggregator.width != self.aggregator_.width:
            raise ValueError(
                "That would change the classes, and with them the features' columns. Fit again."
            )
        check_k(self._k, source.n_rows)
        super()._replace_rows(source, aggregator)

    def fit_transform(
        self,
        X: TableLike,
        y: ColumnLike | None = None,
        groups: ColumnLike | None = None,
        *,
        progress: ProgressCallback | None = None,
    ) -> Floats:
        """Fit, and return each row's features from the rows of the other folds.

        Kinds, scales and ranges are learned again in each fold.

        Parameters
        ----------
        X : table
            A frame, an array, a dict of columns or a list of rows.
        y : array-like of shape (rows,) or (rows, outputs)
            Labels or values.
        groups : array-like of shape (rows,), optional
            Rows with the same label are never each other's neighbours.
        progress : callable, optional
            Called with ``(done, total)`` as rows finish.

        Returns
        -------
        ndarray of shape (rows, features)
            With the columns of `get_feature_names_out`.
        """
        table = Table.of(X)
        training_set, aggregator = in_memory(self.fit(table, y).training_set_), self.aggregator_
        advance = tracker(progress, training_set.n_rows)
        in_time_order = bool(Constraints(before=self.before).keys())
        if in_time_order and self.cv is None and groups is None:
            return self._with_notices(
                *self._compute(training_set, aggregator, training_set.points, advance)
            )
        if count_folds(self.cv, training_set.n_rows):
            given = None if groups is None else read_groups(groups, training_set.n_rows)
            groups, self.fold_notes_ = group_rows(
                training_set.encoder, training_set.table, training_set.points, aggregator.y, given
            )
        features = np.full((training_set.n_rows, len(self._names())), np.nan)
        counts = np.zeros(training_set.n_rows, np.int64)
        rows = table.to_frame() if isinstance(X, Mapping) else X  # a splitter counts with len
        for train, test in feature_folds(
            self.cv, rows, training_set.n_rows, groups, self.random_state
        ):
            with quietly():  # the whole table has given its notices
                fold = TrainingSet.fit(self, table.take(train))
            queries = fold.encode(table.take(test), notify=False)
            features[test], counts[test] = self._compute(
                fold, aggregator.take(train), queries, advance
            )
        return self._with_notices(features, counts)

    def transform(self, X: TableLike) -> Floats:
        """Return the features of new rows. For the training rows, use `fit_transform`.

        Parameters
        ----------
        X : table
            A frame, an array, a dict of columns or a list of rows.

        Returns
        -------
        ndarray of shape (rows, features)
            With the columns of `get_feature_names_out`.
        """
        model = copy(self)  # another thread may replace the rows and their targets
        training_set = in_memory(model._base)
        return self._with_notices(
            *self._compute(training_set, model.aggregator_, training_set.encode(X), None)
        )

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> NDArray[Any]:
        """Return the features' names, such as ``knn10_mean`` or ``knn_distance_yes``.

        Parameters
        ----------
        input_features : list of str, optional
            The training columns' names, as scikit-learn's pipelines pass them.

        Returns
        -------
        ndarray of str
        """
        check_is_fitted(self)
        _check_feature_names_in(self, input_features, generate_names=False)
        return np.array(self._names(), object)

    @property
    def classes_(self) -> NDArray[Any] | None:
        """The classes in the order of their features; None for a numeric target."""
        return self.aggregator_.classes

    @property
    def _k(self) -> int:
        return self.n_neighbors_[-1]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def _names(self) -> list[str]:
        classes, width = self.classes_, self.aggregator_.width
        if classes is None:
            outputs = (
                [f"_{name}" for name in self.target_names_ or range(width)] if width > 1 else [""]
            )
            per_kind = {
                "target": [f"mean{o}" for o in outputs],
                "spread": [f"sd{o}" for o in outputs],
            }
            nearest = {}
        else:
            per_kind = {
                "target": [f"share_{label(name)}" for name in classes],
                "spread": ["impurity"],
            }
            nearest = {"class_distance": [f"knn_distance_{label(name)}" for name in classes]}
        per_kind["distance"], nearest["distance"] = ["distance"], ["knn_nearest"]
        per_k = [name for feature in self.features_ for name in per_kind.get(feature, [])]
        last = [name for feature in self.features_ for name in nearest.get(feature, [])]
        return [f"knn{k}_{name}" for k in self.n_neighbors_ for name in per_k] + last

    def _compute(
        self,
        training_set: TrainingSet,
        aggregator: Aggregator,
        queries: Points,
        progress: Progress,
    ) -> tuple[Floats, Ints]:
        """Return the queries' features among some training rows, and how many rows each found."""
        ks, kinds, count = self.n_neighbors_, self.features_, queries.n_rows
        features, counts = np.empty((count, len(self._names()))), np.empty(count, np.int64)
        inflation = distance_inflation(training_set, queries)
        aggregator = aggregator if aggregator.is_classifier else with_powers(aggregator)
        labels = aggregator.y if aggregator.is_classifier and FEATURES[-1] in kinds else None
        if labels is not None:  # for these classes, the one search mostly finds enough rows
            common = np.flatnonzero(np.bincount(labels) * ks[-1] >= _PER_CLASS * len(labels))

        def visit(positions: Ints, neighbours: Neighbourhood) -> None:
            counts[positions], scale = neighbours.row_counts(), inflation[positions, None]
            target = next(answers_by_k(neighbours, [aggregator], [ks]))
            if aggregator.is_classifier:
                spread = 1 - (target**2).sum(2, keepdims=True)
            else:
                target, spread = moments(target)
            distances = mean_distances(neighbours, [1, *ks])[:, :, None] * scale
            per_kind = {"target": target, "spread": spread, "distance": distances[1:]}
            parts = [
                per_kind[name][at] for at in range(len(ks)) for name in kinds if name in per_kind
            ]
            if "distance" in kinds:
                parts.append(distances[0])
            if labels is not None:
                parts.append(_class_distances(neighbours, labels, common, aggregator.width) * scale)
            features[positions] = np.hstack(parts)

        request = SearchRequest(
            queries,
            ks[-1],
            next_distance=needs_bandwidth(aggregator.weights),
            n_jobs=self.n_jobs,
            progress=progress,
        )
        training_set.search_blocks(request, visit)
        if labels is not None:
            for code, nearest in enumerate(features[:, -aggregator.width :].T):
                wanted = np.flatnonzero(np.isnan(nearest))
                distances = self._search_class(training_set, labels == code, queries.take(wanted))
                nearest[wanted] = distances * inflation[wanted]
        return features, counts

    def _search_class(
        self, training_set: TrainingSet, members: NDArray[np.bool_], queries: Points
    ) -> Floats:
        """Return the mean distance to a class's nearest rows, for queries with too few near them.

        An index of the class's rows alone keeps the searches of all classes to the cost of one.
        """
        distances = np.full(queries.n_rows, np.nan)

        def visit(positions: Ints, neighbours: Neighbourhood) -> None:
            distances[positions] = mean_distances(neighbours, [_PER_CLASS]).ravel()

        if queries.n_rows and members.any():
            points = training_set.points.take(np.flatnonzero(members))
            index = Index(points, training_set.distance, training_set.rules, training_set.algorithm)
            index.search_blocks(SearchRequest(queries, _PER_CLASS, n_jobs=self.n_jobs), visit)
        return distances

    def _with_notices(self, features: Floats, counts: Ints) -> Floats:
        outcome = "Their features are NaN, as are those of rows that the folds leave out"
        report_shortage(counts, self._k, bool(self._base.rules), outcome)
        return features

    def _saved_params(self) -> dict[str, Any]:
        """Leave out a splitter, which is code, and which `transform` does not need."""
        params: dict[str, Any] = self.get_params(deep=False)
        return params | {"cv": None} if hasattr(self.cv, "split") else params

    def _state(self) -> dict[str, Any]:
        return super()._state() | {
            "aggregator": pack_aggregator(self.aggregator_),
            "n_neighbors": self.n_neighbors_,
            "features": self.features_,
            "target_names": self.target_names_,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self.aggregator_ = unpack_aggregator(state["aggregator"])
        self.n_neighbors_, self.features_ = state["n_neighbors"], state["features"]
        self.target_names_ = tuple(state["target_names"])


def _class_distances(neighbours: Neighbourhood, labels: Codes, codes: Ints, width: int) -> Floats:
    """Return (queries, width), known for those ``codes`` that have enough neighbours."""
    means, (distances, rows) = np.full((len(neighbours), width), np.nan), neighbours.nearest(0)
    neighbour_labels = np.where(distances < np.inf, labels[rows], -1)
    for code in codes:
        ranks = np.cumsum(neighbour_labels == code, axis=1, dtype=np.int32)
        total = np.where((neighbour_labels == code) & (ranks <= _PER_CLASS), distances, 0).sum(1)
        means[:, code] = np.where(ranks[:, -1] >= _PER_CLASS, total / _PER_CLASS, np.nan)
    return means


def _feature_kinds(features: str | Sequence[str] | None, has_classes: bool) -> list[str]:
    """Return the features to make, in the order of `FEATURES`."""
    possible = FEATURES if has_classes else FEATURES[:-1]
    wanted = possible if features is None else [features] if isinstance(features, str) else features
    for name in wanted or [""]:
        if name not in possible:
            raise unknown("feature", name, possible)
    return [name for name in possible if name in wanted]
