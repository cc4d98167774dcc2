"""`AutoKNNRegressor` and `AutoKNNClassifier`."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import DataConversionWarning

from nearkin._utils.typing import Floats, Ints
from nearkin.auto.base import AutoPredictor
from nearkin.core.aggregation import MeanAggregator, VoteAggregator, leaders
from nearkin.core.conformal import COVERAGE
from nearkin.core.targets import read_labels, read_values
from nearkin.models.predictors import Classifier, Regressor
from nearkin.selection.predictions import Predictions
from nearkin.table.frames import is_dask


class AutoKNNRegressor(Regressor, AutoPredictor):
    """Predict a value from comparable rows, each adjusted for how it differs. Needs no settings.

    `fit` learns the distance, k, the kernel and the adjustments. A prediction is the weighted mean
    of the neighbours' adjusted targets, and `explain` shows every term of it.

    Parameters
    ----------
    max_neighbors : int, default=100
        The most places that a neighbourhood may have. Fewer are used if they do as well.
    columns : dict, optional
        Overrules what is made of a column, as in `TableEncoder`.
    match, before, exclude_same, within
        Constraints on the neighbours, as in `NearestNeighbors`. They hold while learning too.
    cv : int, splitter or list of folds, optional
        All but the last fold make the choices. By default five folds, by time with ``before`` and
        otherwise shuffled. They keep together ``groups``, the rows of one entity, and copies.
    random_state : int, RandomState or None, default=0
    n_jobs : int or None, default=-1
        Threads for the search; -1 is all.

    Attributes
    ----------
    column_weights_, columns_, n_neighbors_, settings_, tuning_, held_out_, giveaways_

    Examples
    --------
    >>> import numpy as np
    >>> area, noise = np.random.default_rng(0).uniform(50, 150, (2, 300))
    >>> model = AutoKNNRegressor().fit({"area": area, "age": noise}, 3 * area - noise)
    >>> model.predict({"area": [100], "age": [100]}).round()
    array([200.])
    """

    def __init__(
        self,
        *,
        max_neighbors: int = 100,
        columns: Mapping[Any, Any] | None = None,
        match: Any = None,
        before: Any = None,
        exclude_same: Any = None,
        within: Mapping[Any, Any] | None = None,
        cv: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any, groups: Any = None, *, client: Any = None) -> Self:
        """Learn from the rows of ``X``. Rows of one of the ``groups`` never check each other."""
        if client or is_dask(X):
            return self._fit_shards(X, y, groups, client)
        rows, values = self._read(X), read_values(y)
        if values.ndim == 2 and values.shape[1] > 1:
            raise ValueError(
                f"y has {values.shape[1]} columns, but a distance is learned for one target. "
                "Fit a model for each, for example with MultiOutputRegressor."
            )
        if values.ndim == 2:
            message = "A column-vector y was passed when a 1d array was expected."
            warnings.warn(f"{message} Its one column is used.", DataConversionWarning, stacklevel=2)
        return self._learn(X, y, groups, rows, MeanAggregator(targets=values.reshape(-1, 1)))

    def predict_interval(self, X: Any, coverage: float = COVERAGE) -> Floats:
        """Return (queries, 2), bounds that hold the truth in a share ``coverage`` of cases.

        They are wider where the neighbours are far or disagree, and stay within what the target can
        be. They are unbounded if the table has too few rows to vouch for that coverage.
        """
        return self.assess(X, coverage).intervals  # type: ignore[return-value]

    def _beside_targets(self, rows: Ints, answers: Floats) -> Predictions:
        targets = self.aggregator_.targets
        return Predictions(targets[rows, 0], answers[:, 0], rows=rows, baseline=targets.mean(0))


class AutoKNNClassifier(Classifier, AutoPredictor):
    """Predict a class from comparable rows, each vote adjusted for how the row differs.

    The parameters and attributes are `AutoKNNRegressor`'s, and these.

    Parameters
    ----------
    class_weight : "balanced" or dict, optional
        Multiplies each class's votes.
    classes : list, optional
        The classes in order. By default, those of ``y``, sorted.
    positive : label, optional
        The class that scores treat as the event. By default the second of two.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(300, 4))
    >>> model = AutoKNNClassifier().fit(X, np.where(X[:, 0] > X[:, 1], "up", "down"))
    >>> model.predict([[1, -1, 0, 0]]).tolist()
    ['up']
    >>> sorted(list(model.column_weights_)[:2])
    ['x0', 'x1']
    """

    def __init__(
        self,
        *,
        max_neighbors: int = 100,
        columns: Mapping[Any, Any] | None = None,
        class_weight: Any = None,
        classes: Any = None,
        positive: Any = None,
        match: Any = None,
        before: Any = None,
        exclude_same: Any = None,
        within: Mapping[Any, Any] | None = None,
        cv: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any, groups: Any = None, *, client: Any = None) -> Self:
        """Learn from the rows of ``X``. Rows of one of the ``groups`` never check each other."""
        if client or is_dask(X):
            return self._fit_shards(X, y, groups, client)
        rows, (labels, classes) = self._read(X), read_labels(y, self.classes)
        aggregator = VoteAggregator.of(self, labels, classes)
        if aggregator.allowed is not None and not aggregator.allowed.any():
            raise ValueError("class_weight gives every row a weight of zero, so none can vote.")
        return self._learn(X, y, groups, rows, aggregator)

    def predict_sets(self, X: Any, coverage: float = COVERAGE) -> NDArray[np.bool_]:
        """Return (queries, classes), sets that hold the truth in a share ``coverage`` of cases.

        That holds for the cases of each class, however rare. A set always holds the likeliest
        class, so a model that is right more often than ``coverage`` covers more than was asked.
        """
        return self.assess(X, coverage).class_sets  # type: ignore[return-value]

    def _beside_targets(self, rows: Ints, answers: Floats) -> Predictions:
        aggregator = self.aggregator_
        codes = np.where(np.isnan(answers[:, 0]), -1, leaders(answers).argmax(1))
        labels = aggregator.classes[aggregator.labels[rows]], aggregator.name(codes)
        shares = np.bincount(aggregator.labels, minlength=aggregator.width) / len(aggregator.labels)
        return Predictions(*labels, answers, aggregator.classes, rows, shares, self.positive_)
