"""`AutoKNNRegressor` and `AutoKNNClassifier`. Their `fit` is `base.AutoPredictor.fit`."""

import warnings
from collections.abc import Mapping
from copy import copy
from typing import Any, Self, cast

from sklearn.exceptions import DataConversionWarning

from nearkin._utils.stored import State
from nearkin._utils.typing import ColumnLike, Floats, Mask, Seed, TableLike
from nearkin.auto.base import AutoPredictor
from nearkin.auto.head import AutoHead, Threshold
from nearkin.auto.scoring import HeldOutRows
from nearkin.core.aggregation import Aggregator, VoteAggregator, winning_class
from nearkin.core.checks import Targets
from nearkin.core.conformal import COVERAGE
from nearkin.core.constraints import ColumnNames, Limits
from nearkin.core.splitters import CV
from nearkin.core.targets import class_code
from nearkin.models.predictors import Classifier, Regressor
from nearkin.selection import decisions
from nearkin.selection.predictions import Predictions
from nearkin.table.specs import ColumnsArgument


class AutoKNNRegressor(Regressor, AutoPredictor):
    """Predict a value from comparable rows, each adjusted for how it differs. Needs no settings.

    `fit` learns the distance, k, the kernel and what a difference in each column is worth. A
    prediction is the weighted mean of the neighbours' adjusted targets, and `explain` shows every
    term of it.

    Parameters
    ----------
    max_neighbors : int, default=100
        The largest k to consider. A smaller one is used if it does as well.
    columns : dict, optional
        Overrules what is made of a column, by name or position: a kind such as ``"category"`` or
        ``"ignore"``, a list of ordered categories, or a dict of options. See `TableEncoder`.
    match : str or list of str, optional
        Columns in which a neighbour must equal the query. Like the next three constraints, it
        holds while learning too.
    before : str or dict, optional
        A date or number column in which a neighbour must be earlier than the query.
    exclude_same : str or list of str, optional
        Columns in which a neighbour must differ from the query, such as a patient's number.
    within : dict, optional
        For each column, the most by which a neighbour may differ from the query.
    one_per_entity : bool, default=True
        Whether the rows that share an identifier, such as the sales of one house, give at most one
        comparable: the nearest of them. If False, each row counts.
    cv : int, splitter or list of (train, test) rows, optional
        The folds. All but the last make the choices. By default there are five, by time with
        ``before`` and otherwise shuffled, which keep together ``groups``, the rows of one entity,
        and copies of a row.
    random_state : int, RandomState or None, default=0
        Seeds the folds and metric learning.
    n_jobs : int or None, default=-1
        The number of threads for learning and searching; -1 is all. It changes no answer.
    device : {"cpu", "cuda"}, default="cpu"
        Where the fitted model searches. A GPU gives the same answers, and needs the extra ``gpu``.

    Attributes
    ----------
    n_neighbors_ : int
        The k that was chosen.
    settings_ : dict
        All that was chosen: k, the kernel, and how much to adjust.
    column_weights_ : dict of str to float
        Each column's share of the distance, largest first.
    columns_ : dict
        ``columns`` with those weights in it, for a plain estimator.
    tuning_ : Curve or None
        The out-of-fold score for each k.
    held_out_ : Predictions
        The training rows as predicted out of fold; pass them to `evaluate`.
    giveaways_ : list of str
        The columns that by themselves all but give the target away.
    encoder_ : TableEncoder
        What was made of each column; see ``encoder_.summary()``.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they had any.
    n_samples_fit_ : int
        The number of training rows.

    See Also
    --------
    AutoKNNClassifier : The same for classes.
    KNNRegressor : Plain k-NN, with the distance and k that you give.

    Notes
    -----
    The adjustments come from a generalised additive model and a local linear regression, the
    distance from neighbourhood components analysis, and the intervals from conformal prediction.

    Examples
    --------
    >>> import numpy as np
    >>> area, age = np.random.default_rng(0).uniform(50, 150, (2, 300))
    >>> model = AutoKNNRegressor().fit({"area": area, "age": age}, 3 * area - age)
    >>> model.predict({"area": [100], "age": [100]}).round()
    array([200.])
    """

    def __init__(
        self,
        *,
        max_neighbors: int = 100,
        columns: ColumnsArgument = None,
        match: ColumnNames = None,
        before: ColumnNames | Limits = None,
        exclude_same: ColumnNames = None,
        within: Limits = None,
        one_per_entity: bool = True,
        cv: CV = None,
        random_state: Seed = 0,
        n_jobs: int | None = -1,
        device: str = "cpu",
    ) -> None:
        self.max_neighbors = max_neighbors
        self.columns = columns
        self.match = match
        self.before = before
        self.exclude_same = exclude_same
        self.within = within
        self.one_per_entity = one_per_entity
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device

    def predict_interval(self, X: TableLike, coverage: float = COVERAGE) -> Floats:
        """Return bounds that hold the true value in a given share of cases.

        They are wider where the neighbours are far or disagree, and stay within what the target can
        be. They are unbounded if the table has too few rows to vouch for that coverage.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
            The cases to predict.
        coverage : float, default=0.9
            The share of cases in which the truth is to be held, above 0 and below 1.

        Returns
        -------
        ndarray of shape (n_queries, 2)
            The lower and the upper bound; NaN for a query without a neighbour.

        See Also
        --------
        assess : Predictions, intervals and flags from one search.

        Examples
        --------
        >>> import numpy as np
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 500))
        >>> model = AutoKNNRegressor().fit({"x": x}, 10 + x + noise)
        >>> low, high = model.predict_interval({"x": [0]})[0]
        >>> bool(7 < low < 10 < high < 13)
        True
        """
        return cast(Floats, self.assess(X, coverage).intervals)

    def _make_aggregator(self, targets: Targets) -> Aggregator:
        if (width := targets.aggregator.width) > 1:
            raise ValueError(
                f"y has {width} columns, but a distance is learned for one target. "
                "Fit a model for each, for example with MultiOutputRegressor."
            )
        if not targets.flat:
            message = "A column-vector y was passed when a 1d array was expected."
            warnings.warn(f"{message} Its one column is used.", DataConversionWarning, stacklevel=4)
        return targets.aggregator

    def _as_predictions(self, held_out: HeldOutRows) -> Predictions:
        rows, targets = held_out.rows, self.aggregator_.targets
        predicted = held_out.values[:, 0]
        return Predictions(targets[rows, 0], predicted, rows=rows, baseline=targets.mean(0))


class AutoKNNClassifier(Classifier, AutoPredictor):
    """Predict a class from comparable rows, each vote adjusted for how the row differs.

    `fit` learns the distance, k, the kernel and how a difference in each column changes the odds.
    A probability is a weighted sum of the neighbours' adjusted votes and the base rate, and
    `explain` shows every term of it.

    Parameters
    ----------
    max_neighbors : int, default=100
        The largest k to consider. A smaller one is used if it does as well.
    columns : dict, optional
        Overrules what is made of a column, by name or position: a kind such as ``"category"`` or
        ``"ignore"``, a list of ordered categories, or a dict of options. See `TableEncoder`.
    class_weight : "balanced" or dict, optional
        Multiplies each class's votes. ``"balanced"`` gives every class the same total weight.
    classes : list, optional
        The classes, in the order that settles ties and is displayed. By default, sorted.
    positive : label, optional
        The class that scores treat as the event. By default the second of two.
    threshold : float, optional
        `predict` gives the positive class where its probability is at least this. By default it
        gives the likeliest class. It can be changed with ``set_params`` and no refit.
    costs : dict, optional
        What a ``"miss"`` and a ``"false_alarm"`` cost, as in ``{"miss": 5, "false_alarm": 1}``.
        Unless ``threshold`` is given, `fit` chooses the cheapest one on the held-out rows.
    match : str or list of str, optional
        Columns in which a neighbour must equal the query. Like the next three constraints, it
        holds while learning too.
    before : str or dict, optional
        A date or number column in which a neighbour must be earlier than the query.
    exclude_same : str or list of str, optional
        Columns in which a neighbour must differ from the query, such as a patient's number.
    within : dict, optional
        For each column, the most by which a neighbour may differ from the query.
    one_per_entity : bool, default=True
        Whether the rows that share an identifier, such as the sales of one house, give at most one
        comparable: the nearest of them. If False, each row counts.
    cv : int, splitter or list of (train, test) rows, optional
        The folds. All but the last make the choices. By default there are five, by time with
        ``before`` and otherwise shuffled, which keep together ``groups``, the rows of one entity,
        and copies of a row.
    random_state : int, RandomState or None, default=0
        Seeds the folds and metric learning.
    n_jobs : int or None, default=-1
        The number of threads for learning and searching; -1 is all. It changes no answer.
    device : {"cpu", "cuda"}, default="cpu"
        Where the fitted model searches. A GPU gives the same answers, and needs the extra ``gpu``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, sorted, as the columns of `predict_proba` are.
    positive_ : label or None
        The class that scores treat as the event.
    threshold_ : float or None
        The threshold in use, given or chosen.
    n_neighbors_ : int
        The k that was chosen.
    settings_ : dict
        All that was chosen: k, the kernel, and how much to adjust.
    column_weights_ : dict of str to float
        Each column's share of the distance, largest first.
    columns_ : dict
        ``columns`` with those weights in it, for a plain estimator.
    tuning_ : Curve or None
        The out-of-fold score for each k.
    held_out_ : Predictions
        The training rows as predicted out of fold; pass them to `evaluate`.
    giveaways_ : list of str
        The columns that by themselves all but give the target away.
    encoder_ : TableEncoder
        What was made of each column; see ``encoder_.summary()``.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they had any.
    n_samples_fit_ : int
        The number of training rows.

    See Also
    --------
    AutoKNNRegressor : The same for values.
    KNNClassifier : Plain k-NN, with the distance and k that you give.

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
        columns: ColumnsArgument = None,
        class_weight: str | Mapping[Any, float] | None = None,
        classes: ColumnLike | None = None,
        positive: object = None,
        threshold: float | None = None,
        costs: Mapping[str, float] | None = None,
        match: ColumnNames = None,
        before: ColumnNames | Limits = None,
        exclude_same: ColumnNames = None,
        within: Limits = None,
        one_per_entity: bool = True,
        cv: CV = None,
        random_state: Seed = 0,
        n_jobs: int | None = -1,
        device: str = "cpu",
    ) -> None:
        self.max_neighbors = max_neighbors
        self.columns = columns
        self.class_weight = class_weight
        self.classes = classes
        self.positive = positive
        self.threshold = threshold
        self.costs = costs
        self.match = match
        self.before = before
        self.exclude_same = exclude_same
        self.within = within
        self.one_per_entity = one_per_entity
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device

    @property
    def threshold_(self) -> float | None:
        """The probability from which the positive class is predicted; None for the likeliest."""
        rule = cast(AutoHead, self.snapshot().head).threshold
        return rule.probability if rule else None

    def with_threshold(self, threshold: float) -> Self:
        """Return a copy that decides at another threshold. Nothing is refitted.

        Parameters
        ----------
        threshold : float
            The probability from which the positive class is predicted.

        Returns
        -------
        AutoKNNClassifier
            It shares the fitted rows, and its ``held_out_`` follows the new threshold.

        See Also
        --------
        nearkin.selection.outcome_at : What a threshold would do to the held-out rows.

        Examples
        --------
        >>> import numpy as np
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 500))
        >>> model = AutoKNNClassifier().fit({"x": x}, x + noise > 0)
        >>> model.predict({"x": [-0.7]}), model.with_threshold(0.05).predict({"x": [-0.7]})
        (array([False]), array([ True]))
        """
        model = copy(self)
        model.threshold = threshold
        model.snapshot()  # checks it
        return model

    def _threshold_rule(self) -> Threshold | None:
        given = self._cheapest_threshold if self.threshold is None else self.threshold
        if given is None:
            return None
        if (positive := self.positive_) is None:
            raise decisions.no_positive_class(len(self.class_order_))
        return Threshold(class_code(positive, self.class_order_), decisions.check_threshold(given))

    def _prediction_head(self) -> AutoHead:
        head: AutoHead = self._head
        if (rule := self._threshold_rule()) is not None:
            head = copy(head)
            head.threshold = rule
        return head

    def _finish_fit(self) -> None:
        self._cheapest_threshold: float | None = None
        if self.costs is not None:
            held_out = self._as_predictions(self._result.held_out)
            self._cheapest_threshold = decisions.cheapest_threshold(held_out, self.costs)

    def _state(self) -> State:
        chosen = self._cheapest_threshold
        return super()._state() | ({} if chosen is None else {"cheapest_threshold": chosen})

    def _restore(self, state: State) -> None:
        super()._restore(state)
        self._cheapest_threshold = state.get("cheapest_threshold")

    def predict_sets(self, X: TableLike, coverage: float = COVERAGE) -> Mask:
        """Return sets of classes that hold the true one in a given share of cases.

        That holds for the cases of each class, however rare. A set always holds the likeliest
        class, so a model that is right more often than ``coverage`` covers more than was asked.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
            The cases to predict.
        coverage : float, default=0.9
            The share of cases in which the truth is to be held, above 0 and below 1.

        Returns
        -------
        boolean ndarray of shape (n_queries, n_classes)
            Whether each of ``classes_`` is in the set.

        See Also
        --------
        assess : Predictions, probabilities, sets and flags from one search.

        Examples
        --------
        >>> import numpy as np
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 500))
        >>> model = AutoKNNClassifier().fit({"x": x}, x + noise > 0)
        >>> model.predict_sets({"x": [0, 1.5]}).tolist()
        [[True, True], [False, True]]
        """
        return cast(Mask, self.assess(X, coverage).class_sets)

    def _make_aggregator(self, targets: Targets) -> Aggregator:
        read = cast(VoteAggregator, targets.aggregator)
        vote = VoteAggregator.of(self, read.labels, read.classes, row_weights=read.row_weights)
        if vote.allowed is not None and not vote.allowed.any():
            raise ValueError("class_weight gives every row a weight of zero, so none can vote.")
        if self.threshold is not None:
            decisions.check_threshold(self.threshold)
        if self.costs is not None:
            decisions.check_costs(self.costs)
        decides = self.threshold is not None or self.costs is not None
        if decides and self.positive is None and vote.width != 2:
            raise decisions.no_positive_class(vote.width)
        return vote

    def _as_predictions(self, held_out: HeldOutRows) -> Predictions:
        vote, rows, probabilities = self.aggregator_, held_out.rows, held_out.values
        rule = self._threshold_rule()
        codes = rule.decide(probabilities) if rule else winning_class(probabilities)
        return Predictions(
            vote.classes[vote.labels[rows]],
            vote.name(codes),
            probabilities,
            vote.classes,
            rows,
            vote.baseline(),
            self.positive_,
            threshold=rule.probability if rule else None,
            costs=self.costs,
        )
