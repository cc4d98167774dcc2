"""The bases of the plain and Auto estimators that predict: `Classifier` and `Regressor`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin

from nearkin._utils.typing import ColumnLike, Floats, Mask, TableLike
from nearkin.core.aggregation import Aggregator, MeanAggregator, VoteAggregator
from nearkin.core.checks import check_lengths
from nearkin.core.filters import Among, Within
from nearkin.core.fitted import Answers, AnswersT, FittedModel, answer_batch, classify_batch
from nearkin.core.head import PredictionHead
from nearkin.core.source import BatchFunction
from nearkin.core.targets import positive_code, read_labels, read_values, read_weights
from nearkin.models.base import NeighbourModel, refuse_beside_dask
from nearkin.models.persistence.saving import pack_aggregator, unpack_aggregator
from nearkin.search import Progress
from nearkin.table.frames import is_dask


class Predictor(NeighbourModel):
    """An estimator whose `fit` sets ``training_set_`` and ``aggregator_``."""

    aggregator_: Aggregator
    target_names_: tuple[str, ...] = ()
    _flat = True  # whether a single output is predicted as a 1-D array

    def snapshot(self) -> FittedModel:
        """Return the fitted state with the present parameters. For nearkin's own use."""
        while True:  # `add_rows` on another thread replaces the rows and their targets at once
            source, head = self._base, self._prediction_head()
            if source is self.training_set_:
                return FittedModel(source, head, self._k, self.n_jobs, self._excludes_entities)

    def _prediction_head(self) -> PredictionHead:
        """Return a plain head. As in scikit-learn, ``weights`` may change with no refit."""
        return PredictionHead(self.aggregator_.weighted(self.weights), self._flat)

    def answer(
        self,
        X: TableLike | None,
        *,
        leave_out: ColumnLike | None = None,
        progress: Progress = None,
        among: Among = None,
        within: Within = None,
    ) -> Answers:
        """Return predictions, probabilities and neighbour counts from one search.

        Parameters
        ----------
        X : table of shape (n_queries, n_features) or None
            None is the training rows, each without itself. A Dask table gets Dask arrays.
        leave_out : array-like of shape (n_queries,), optional
            For each query, a training row that may not be its neighbour, or -1; see `own_rows`.
        progress : callable, optional
            Called with the number of queries that have just been finished.
        among, within : optional
            Filters on the training rows, for this call alone; see `explain`.

        Returns
        -------
        Answers
            A named tuple: ``predictions``, as from `predict`; ``values``, the means or the
            probabilities, (n_queries, outputs or classes); and ``found``, how many rows had a say.

        See Also
        --------
        explain : The rows behind each answer.

        Examples
        --------
        >>> from nearkin import KNNRegressor
        >>> KNNRegressor(1).fit([[0], [2], [9]], [10, 20, 90]).answer([[1]])
        Answers(predictions=array([15.]), values=array([[15.]]), found=array([2]))
        """
        return self._ask(answer_batch, X, leave_out, progress, among, within)

    def predict(
        self, X: TableLike | None, *, among: Among = None, within: Within = None
    ) -> NDArray[Any]:
        """Predict the target of each row of a table.

        Parameters
        ----------
        X : table of shape (n_queries, n_features) or None
            None is the training rows, each without itself. A Dask table gets a Dask array.
        among, within : optional
            Filters on the training rows, for this call alone; see `explain`.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
            A query with no eligible neighbour gets NaN, or None for a class, and a notice says so.

        See Also
        --------
        answer : Predictions, probabilities and neighbour counts together.
        explain : The rows behind each prediction.

        Examples
        --------
        >>> from nearkin import KNNRegressor
        >>> KNNRegressor(2).fit([[0], [2], [9]], [10, 20, 90]).predict([[1], [8]])
        array([15., 55.])
        """
        function = classify_batch if isinstance(self, Classifier) else answer_batch
        return self._ask(function, X, among=among, within=within).predictions

    def _ask(
        self,
        function: BatchFunction[AnswersT],
        X: TableLike | None,
        leave_out: ColumnLike | None = None,
        progress: Progress = None,
        among: Among = None,
        within: Within = None,
    ) -> AnswersT:
        """Return `FittedModel.ask`, at once or, for a Dask table, lazily."""
        if X is None or not is_dask(X):
            model = self._filtered(self.snapshot(), among, within)
            return model.ask(function, X, leave_out, progress)
        from nearkin.cluster.queries import ask_lazily

        refuse_beside_dask(leave_out=leave_out, among=among, within=within)
        return ask_lazily(self.snapshot(), function, X)

    def _scored(
        self, X: TableLike | None, n_targets: int, sample_weight: ColumnLike | None
    ) -> tuple[NDArray[Any], Mask, Floats | None]:
        """Return the predictions that can be scored, which rows they are, and their weights."""
        answers = self.answer(X)
        if is_dask(X):
            from nearkin.cluster.partitions import computed

            answers = computed(answers)
        check_lengths(len(answers.found), n_targets)
        kept = ~np.isnan(answers.values[:, 0])
        if not kept.any():
            raise ValueError(f"None of the {len(kept)} rows has a prediction to score.")
        weights = read_weights(sample_weight, len(kept))
        return answers.predictions[kept], kept, None if weights is None else weights[kept]

    def _state(self) -> dict[str, Any]:
        aggregator = pack_aggregator(self._prediction_head().aggregator)
        return {**super()._state(), "aggregator": aggregator, "target_names": self.target_names_}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self.aggregator_ = unpack_aggregator(state["aggregator"])
        self.target_names_ = tuple(state["target_names"])


class Classifier(ClassifierMixin, Predictor):  # type: ignore[misc]
    """A predictor of classes."""

    aggregator_: VoteAggregator

    @property
    def classes_(self) -> NDArray[Any]:
        """The classes, sorted. The columns of `predict_proba` are in this order."""
        return self.aggregator_.classes[self.aggregator_.sorting]

    @property
    def class_order_(self) -> NDArray[Any]:
        """The classes in the order given by ``classes``, which settles ties and is displayed."""
        return self.aggregator_.classes

    @property
    def positive_(self) -> object:
        """The class named as ``positive``, else the second of two in `class_order_`, else None."""
        classes = self.class_order_
        if self.positive is None and len(classes) != 2:
            return None
        return classes[positive_code(self.positive, self.classes, classes)]

    def predict_proba(
        self, X: TableLike | None, *, among: Among = None, within: Within = None
    ) -> Floats:
        """Return each class's share of the vote, for each row of a table.

        Parameters
        ----------
        X : table of shape (n_queries, n_features) or None
            None is the training rows, each without itself. A Dask table gets a Dask array.
        among, within : optional
            Filters on the training rows, for this call alone; see `explain`.

        Returns
        -------
        ndarray of shape (n_queries, n_classes)
            In the order of ``classes_``. A query with no eligible neighbour gets NaN.

        See Also
        --------
        predict : The class that wins.

        Examples
        --------
        >>> from nearkin import KNNClassifier
        >>> KNNClassifier(2).fit([[0], [1], [9]], ["a", "b", "b"]).predict_proba([[0], [9]])
        array([[0.5, 0.5],
               [0. , 1. ]])
        """
        return self.answer(X, among=among, within=within).values

    def score(
        self, X: TableLike | None, y: ColumnLike, sample_weight: ColumnLike | None = None
    ) -> float:
        """Return the accuracy. Rows with no prediction are left out, and counted in a notice.

        Parameters
        ----------
        X : table of shape (n_queries, n_features) or None
            None is the training rows, each without itself.
        y : array-like of shape (n_queries,)
            The true classes.
        sample_weight : array-like of shape (n_queries,), optional

        Returns
        -------
        float

        See Also
        --------
        nearkin.evaluate : More scores, with margins, and safe to use on training rows.

        Examples
        --------
        >>> from nearkin import KNNClassifier
        >>> KNNClassifier(1).fit([[0], [9]], ["a", "b"]).score([[1], [2]], ["a", "b"])
        0.5
        """
        codes, classes = read_labels(y, strict=False)
        predictions, kept, weights = self._scored(X, len(codes), sample_weight)
        return float(np.average(predictions == classes[codes[kept]], weights=weights))


class Regressor(RegressorMixin, Predictor):  # type: ignore[misc]
    """A predictor of values."""

    aggregator_: MeanAggregator

    def score(
        self, X: TableLike | None, y: ColumnLike, sample_weight: ColumnLike | None = None
    ) -> float:
        """Return R^2. Rows with no prediction are left out, and counted in a notice.

        Parameters
        ----------
        X : table of shape (n_queries, n_features) or None
            None is the training rows, each without itself.
        y : array-like of shape (n_queries,) or (n_queries, n_outputs)
            The true values.
        sample_weight : array-like of shape (n_queries,), optional

        Returns
        -------
        float

        See Also
        --------
        nearkin.evaluate : More scores, with margins, and safe to use on training rows.

        Examples
        --------
        >>> from nearkin import KNNRegressor
        >>> KNNRegressor(1).fit([[0], [9]], [10, 20]).score([[1], [8]], [10, 20])
        1.0
        """
        from sklearn.metrics import r2_score  # slow to import

        actual = read_values(y)
        predictions, kept, weights = self._scored(X, len(actual), sample_weight)
        return float(r2_score(actual[kept], predictions, sample_weight=weights))

    def _state(self) -> dict[str, Any]:
        return {**super()._state(), "single_output": self._flat}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._flat = state["single_output"]
