"""Describe each row by its neighbours' targets and distances, for another model to learn from."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import TransformerMixin
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

from nearkin._utils.errors import notify, quietly, unknown
from nearkin._utils.progress import ProgressCallback, tracker
from nearkin._utils.typing import Floats, Ints
from nearkin.core.aggregation import Aggregator, read_target
from nearkin.core.constraints import Constraints
from nearkin.core.grouping import group_rows
from nearkin.core.multi_k import answers_by_k, mean_distances
from nearkin.core.splitters import count_folds
from nearkin.core.targets import read_groups, target_names
from nearkin.core.training_set import Progress, TrainingSet
from nearkin.core.weighting import Kernel, needs_beyond
from nearkin.distances import metric_name
from nearkin.distances.points import Points
from nearkin.models.base import NeighbourModel, check_k
from nearkin.models.feature_folds import feature_folds
from nearkin.models.neighbour_statistics import gap_allowance, moments, with_powers
from nearkin.models.persistence.saving import pack_aggregator, unpack_aggregator
from nearkin.models.predictors import (
    check_lengths,
    target_in_table,
)
from nearkin.search import Index, Neighbourhood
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
    weights, metric, p, metric_params, algorithm, scale, columns, n_jobs
        As in `KNNClassifier`, and so are ``match``, ``before``, ``exclude_same`` and ``within``.
    random_state : int, RandomState or None, default=0
        Shuffles the folds.

    Attributes
    ----------
    n_neighbors_ : list of int
    classes_ : ndarray or None
    fold_notes_ : tuple of str
        What the folds of `fit_transform` kept together.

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
        n_neighbors: Any = None,
        *,
        features: Any = None,
        task: str = "auto",
        cv: Any = None,
        weights: Kernel = "uniform",
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        scale: Any = "auto",
        columns: Any = None,
        match: Any = None,
        before: Any = None,
        exclude_same: Any = None,
        within: Mapping[Any, Any] | None = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Keep the rows of ``X`` and their targets. Only `fit_transform` uses ``groups``."""
        if metric_name(self.metric) == "precomputed":
            raise ValueError("Features are made fold by fold from rows, not precomputed distances.")
        base, aggregator = TrainingSet.fit(self, X), read_target(y, self.task)
        check_lengths(base.n_rows, len(aggregator.y))
        if aggregator.is_classifier and aggregator.width > _MOST_CLASSES:
            raise ValueError(
                f"The target has {aggregator.width:,} classes, and each would get features of its own; "
                f"the limit is {_MOST_CLASSES:,}. Merge the rare ones, or use task='regression'."
            )
        names, shown = target_names(y), base.table.names if base.table.named else ()
        for name in set(names).intersection(shown).difference(base.encoder.identifiers_):
            raise target_in_table(name)
        asked = self.n_neighbors
        if asked is None:
            asked = [k for k in _USUAL_KS if 2 * k <= base.n_rows] or 1
        ks = sorted({check_k(k, base.n_rows) for k in (asked if np.iterable(asked) else [asked])})
        made = _chosen(self.features, aggregator.is_classifier)
        if not ks:
            raise ValueError("n_neighbors is empty. Give at least one k, such as [5].")
        self.aggregator_ = aggregator.using(weights=self.weights, dimensions=len(base.sources))
        self.training_set_, self.target_names_ = base, names
        self.n_neighbors_, self.features_ = ks, made
        self.fold_notes_: tuple[str, ...] = ()
        return self

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        groups: Any = None,
        *,
        progress: ProgressCallback | None = None,
    ) -> Any:
        """Fit, and return each row's features from the rows of the other folds.

        Kinds, scales and ranges are learned again in each fold. Rows of one of the ``groups`` never
        describe each other. ``progress(done, total)`` is called as rows finish.
        """
        table = Table.of(X)
        base, aggregator = self.fit(table, y).training_set_, self.aggregator_
        advance = tracker(progress, base.n_rows)
        in_time_order = bool(Constraints(before=self.before).keys())
        if in_time_order and self.cv is None and groups is None:
            return self._reported(*self._describe(base, aggregator, base.points, advance))
        if count_folds(self.cv, base.n_rows):
            given = None if groups is None else read_groups(groups, base.n_rows)
            groups, self.fold_notes_ = group_rows(
                base.encoder, base.table, base.points, aggregator.y, given
            )
        features = np.full((base.n_rows, len(self._names())), np.nan)
        found = np.zeros(base.n_rows, np.int64)
        rows = table.to_frame() if isinstance(X, Mapping) else X  # a splitter counts with len
        for train, test in feature_folds(self.cv, rows, base.n_rows, groups, self.random_state):
            with quietly():  # the whole table has given its notices
                fold = TrainingSet.fit(self, table.take(train))
            queries = fold.encode(table.take(test), notify=False)
            features[test], found[test] = self._describe(
                fold, aggregator.take(train), queries, advance
            )
        return self._reported(features, found)

    def transform(self, X: Any) -> Any:
        """Return the features of new rows. For the training rows, use `fit_transform`."""
        base = self._base
        return self._reported(*self._describe(base, self.aggregator_, base.encode(X), None))

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        """Return the features' names, such as ``knn10_mean`` or ``knn_distance_yes``."""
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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def _names(self) -> list[str]:
        classes, width = self.classes_, self.aggregator_.width
        if classes is None:
            outputs = (
                [f"_{name}" for name in self.target_names_ or range(width)] if width > 1 else [""]
            )
            each = {"target": [f"mean{o}" for o in outputs], "spread": [f"sd{o}" for o in outputs]}
            nearest = {}
        else:
            each = {"target": [f"share_{label(name)}" for name in classes], "spread": ["impurity"]}
            nearest = {"class_distance": [f"knn_distance_{label(name)}" for name in classes]}
        each["distance"], nearest["distance"] = ["distance"], ["knn_nearest"]
        per_k = [name for feature in self.features_ for name in each.get(feature, [])]
        last = [name for feature in self.features_ for name in nearest.get(feature, [])]
        return [f"knn{k}_{name}" for k in self.n_neighbors_ for name in per_k] + last

    def _describe(
        self,
        base: TrainingSet,
        aggregator: Aggregator,
        queries: Points,
        progress: Progress,
    ) -> tuple[Floats, Ints]:
        """Return the queries' features among some training rows, and how many rows each found."""
        ks, made, count = self.n_neighbors_, self.features_, queries.n_rows
        features, found = np.empty((count, len(self._names()))), np.empty(count, np.int64)
        allowance = gap_allowance(base, queries)
        aggregator = aggregator if aggregator.is_classifier else with_powers(aggregator)
        labels = aggregator.y if aggregator.is_classifier and FEATURES[-1] in made else None
        if labels is not None:  # for these classes, the one search mostly finds enough rows
            common = np.flatnonzero(np.bincount(labels) * ks[-1] >= _PER_CLASS * len(labels))

        def visit(positions: Ints, neighbours: Neighbourhood) -> None:
            found[positions], scale = neighbours.row_counts(), allowance[positions, None]
            target = next(answers_by_k(neighbours, [aggregator], [ks]))
            if aggregator.is_classifier:
                spread = 1 - (target**2).sum(2, keepdims=True)
            else:
                target, spread = moments(target)
            distances = mean_distances(neighbours, [1, *ks])[:, :, None] * scale
            each = {"target": target, "spread": spread, "distance": distances[1:]}
            parts = [each[name][at] for at in range(len(ks)) for name in made if name in each]
            if "distance" in made:
                parts.append(distances[0])
            if labels is not None:
                parts.append(_class_distances(neighbours, labels, common, aggregator.width) * scale)
            features[positions] = np.hstack(parts)

        beyond = needs_beyond(aggregator.weights)
        base.each(queries, visit, k=ks[-1], beyond=beyond, n_jobs=self.n_jobs, progress=progress)
        if labels is not None:
            for code, nearest in enumerate(features[:, -aggregator.width :].T):
                asked = np.flatnonzero(np.isnan(nearest))
                apart = self._search_class(base, labels == code, queries.take(asked))
                nearest[asked] = apart * allowance[asked]
        return features, found

    def _search_class(
        self, base: TrainingSet, members: NDArray[np.bool_], queries: Points
    ) -> Floats:
        """Return the mean distance to a class's nearest rows, for queries with too few near them.

        An index of the class's rows alone keeps the searches of all classes to the cost of one.
        """
        distances = np.full(queries.n_rows, np.nan)

        def visit(positions: Ints, neighbours: Neighbourhood) -> None:
            distances[positions] = mean_distances(neighbours, [_PER_CLASS]).ravel()

        if queries.n_rows and members.any():
            points = base.points.take(np.flatnonzero(members))
            index = Index(points, base.distance, base.rules, base.algorithm)
            index.each(queries, visit, k=_PER_CLASS, n_jobs=self.n_jobs)
        return distances

    def _reported(self, features: Floats, found: Ints) -> Floats:
        k = self._k
        if (few := (found > 0) & (found < k)).any():
            message = (
                f"{few.sum()} of {len(found)} rows, first row {few.argmax()}, have fewer than {k} "
                "eligible neighbours. Those there are were used."
            )
            notify(message)
        if (none := found == 0).any():
            message = (
                f"{none.sum()} of {len(found)} rows, first row {none.argmax()}, have no neighbour, "
                "so their features are NaN: the constraints or the folds leave them none, or they "
                "have no value to be compared on."
            )
            notify(message)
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
    """Return (queries, width), known for those ``codes`` that have enough rows in the hood."""
    means, (distances, rows) = np.full((len(neighbours), width), np.nan), neighbours.nearest(0)
    held = np.where(distances < np.inf, labels[rows], -1)
    for code in codes:
        ranks = np.cumsum(held == code, axis=1, dtype=np.int32)
        total = np.where((held == code) & (ranks <= _PER_CLASS), distances, 0).sum(1)
        means[:, code] = np.where(ranks[:, -1] >= _PER_CLASS, total / _PER_CLASS, np.nan)
    return means


def _chosen(features: Any, has_classes: bool) -> list[str]:
    """Return the features to make, in the order of `FEATURES`."""
    possible = FEATURES if has_classes else FEATURES[:-1]
    asked = possible if features is None else [features] if isinstance(features, str) else features
    for name in asked or [""]:
        if name not in possible:
            raise unknown("feature", name, possible)
    return [name for name in possible if name in asked]
