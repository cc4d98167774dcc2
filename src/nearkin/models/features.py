"""Describe each row by its neighbours' targets and distances, for another model to learn from."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

from nearkin._utils.errors import Message, Setting, quietly
from nearkin._utils.progress import ProgressCallback, tracker
from nearkin._utils.typing import ColumnLike, Floats, Ints, Seed, TableLike
from nearkin.core.aggregation import Aggregator, read_target
from nearkin.core.checks import check_k, check_lengths, target_in_table
from nearkin.core.constraints import ColumnNames, Constraints, Limits, several
from nearkin.core.grouping import group_rows
from nearkin.core.queries import report_shortage
from nearkin.core.source import NeighborSource
from nearkin.core.splitters import CV, count_folds
from nearkin.core.targets import read_groups, target_names
from nearkin.core.training_rows import Metric
from nearkin.core.training_set import TrainingSet, in_memory
from nearkin.core.weighting import Kernel
from nearkin.distances import metric_name
from nearkin.distances.shortlist import reranks
from nearkin.models.base import NeighbourModel
from nearkin.models.feature_folds import feature_folds
from nearkin.models.feature_values import FeatureMaker, feature_kinds
from nearkin.models.persistence.saving import pack_aggregator, unpack_aggregator
from nearkin.table import Table
from nearkin.table.specs import ColumnsArgument, ScaleArgument

_USUAL_KS = (3, 10, 30)
_MOST_CLASSES = 1000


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
        metric: Metric = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        scale: ScaleArgument = "auto",
        columns: ColumnsArgument = None,
        match: ColumnNames = None,
        before: ColumnNames | Limits = None,
        exclude_same: ColumnNames = None,
        within: Limits = None,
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
        if reranks(self.metric):
            raise ValueError(
                f"The {self.metric} distance re-ranks a shortlist, which cannot give features. "
                "Use a distance that searches every row, such as euclidean."
            )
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
        names, table = target_names(y), training_set.table
        for name in names if table.named else ():
            if name in table.names and name not in training_set.encoder.identifiers_:
                raise target_in_table(name)
        ks = _read_ks(self.n_neighbors, training_set.n_rows)
        kinds = feature_kinds(self.features, aggregator.is_classifier)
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
        training_set, maker = in_memory(self.fit(table, y).training_set_), self._maker()
        aggregator, n_rows = self.aggregator_, training_set.n_rows
        advance = tracker(progress, n_rows)
        in_time_order = bool(Constraints(before=self.before).keys())
        if in_time_order and self.cv is None and groups is None:
            return self._with_notices(*maker.compute(training_set, training_set.points, advance))
        if count_folds(self.cv, n_rows):
            given = None if groups is None else read_groups(groups, n_rows)
            groups, self.fold_notes_ = group_rows(
                training_set.encoder, training_set.table, training_set.points, aggregator.y, given
            )
        features, counts = np.full((n_rows, len(maker.names())), np.nan), np.zeros(n_rows, np.int64)
        rows = table.to_frame() if isinstance(X, Mapping) else X  # a splitter may count with len
        for train, test in feature_folds(self.cv, rows, n_rows, groups, self.random_state):
            with quietly():  # the whole table has given its notices
                fold = TrainingSet.fit(self, table.take(train))
            queries = fold.encode(table.take(test), notify=False)
            in_fold = maker._replace(aggregator=aggregator.take(train))
            features[test], counts[test] = in_fold.compute(fold, queries, advance)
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
        return self._with_notices(*model._maker().compute(training_set, training_set.encode(X)))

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
        return np.array(self._maker().names(), object)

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

    def _maker(self) -> FeatureMaker:
        ks, kinds = self.n_neighbors_, self.features_
        return FeatureMaker(ks, kinds, self.aggregator_, self.target_names_, self.n_jobs)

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
        self.target_names_, self.fold_notes_ = tuple(state["target_names"]), ()


def _read_ks(n_neighbors: int | Iterable[int] | None, n_rows: int) -> list[int]:
    """Return the distinct values of k, rising."""
    if n_neighbors is None:
        return [k for k in _USUAL_KS if 2 * k <= n_rows] or [1]
    if not (ks := sorted({check_k(k, n_rows) for k in several(n_neighbors)})):
        raise ValueError("n_neighbors is empty. Give at least one k, such as [5].")
    return ks
