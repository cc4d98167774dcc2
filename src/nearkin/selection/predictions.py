"""Predictions beside the truth, for rows that the model did not learn from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from nearkin._utils.errors import quietly
from nearkin._utils.progress import ProgressCallback, tracking
from nearkin._utils.typing import ColumnLike, Floats, Frame, Ints, TableLike
from nearkin.core.aggregation import decode_classes
from nearkin.core.grouping import Grouping
from nearkin.core.output_columns import output_columns, prediction_columns
from nearkin.core.splitters import CV
from nearkin.core.targets import target_names
from nearkin.selection.candidates import FoldFit, check_folds, group_candidates
from nearkin.selection.labelled_data import LabelledData
from nearkin.selection.metrics import CandidateOutputs
from nearkin.selection.pipelines import layers
from nearkin.table import Table


@dataclass(frozen=True, eq=False)
class Predictions:
    """A model's predictions for some rows, beside their actual targets.

    Attributes
    ----------
    actual, predicted : (n,) labels or values, or (n, outputs) values
        A missing prediction is None or NaN.
    probabilities : (n, classes) or None
        A column for each of ``classes``.
    classes : (classes,) or None
        None for values.
    rows : (n,) int or None
        Each one's row in the table, if they are not simply its rows. Repeated folds predict a row
        more than once, and others not at all.
    baseline : (classes or outputs,) or None
        The training rows' class shares or mean. By default, those of ``actual``.
    positive : label or None
        The class that counts as the event. By default, the second of two.
    source : str
        Which rows these are, as words that can follow "on 300".
    folds : (n,) int or None
        The fold that predicted each row. ROC AUC compares only rows of one fold.
    groups : (n,) int or None
        Rows that were kept together share a number. Margins count them as one case.
    notes : tuple of str
        Sentences to print beside the score, such as what was kept together.
    target_names : tuple of str
        The names of several targets, if known.
    later : Predictions or None
        The latest rows, as predicted from the earlier ones alone, if a date matters.
    threshold : float or None
        The probability from which the positive class was predicted, if the model has one.
    costs : dict or None
        The model's costs of a miss and of a false alarm.

    See Also
    --------
    out_of_fold : Makes these.
    nearkin.evaluate : Scores these.

    Examples
    --------
    >>> Predictions(np.array([10.0, 20.0]), np.array([12.0, 19.0])).take(np.array([1])).rows
    array([1])
    """

    actual: NDArray[Any]
    predicted: NDArray[Any]
    probabilities: Floats | None = None
    classes: NDArray[Any] | None = None
    rows: Ints | None = None
    baseline: Floats | None = None
    positive: Any = None
    source: str = "rows"
    folds: Ints | None = None
    groups: Ints | None = None
    notes: tuple[str, ...] = ()
    target_names: tuple[str, ...] = ()
    later: "Predictions | None" = None
    threshold: float | None = None
    costs: Mapping[str, float] | None = None

    @classmethod
    def of(
        cls,
        data: LabelledData,
        rows: Ints,
        answers: CandidateOutputs,
        model: BaseEstimator,
        source: str,
    ) -> Self:
        """Put one candidate's answers for these rows beside their targets."""
        actual, outputs = data.targets(rows), answers.outputs[0]
        if data.classes is None:
            return cls(actual, data.decode(outputs), rows=rows, source=source)
        codes = np.where(np.isnan(outputs[:, 0]), -1, answers.predicted_codes[0])
        predicted = decode_classes(codes, data.classes)
        shares = outputs if hasattr(model, "predict_proba") else None
        positive = data.classes[data.positive]
        last = layers(model)[-1]
        return cls(
            actual,
            predicted,
            shares,
            data.classes,
            rows,
            positive=positive,
            source=source,
            threshold=getattr(last, "threshold_", None),
            costs=getattr(last, "costs", None),
        )

    @property
    def row_numbers(self) -> Ints:
        """(n,) each prediction's row in the table."""
        return np.arange(len(self.actual)) if self.rows is None else self.rows

    def take(self, kept: NDArray[Any]) -> Self:
        """Return some of the predictions, by position or by a mask.

        Parameters
        ----------
        kept : ndarray of int or bool
            Positions among the predictions, or a flag for each.

        Returns
        -------
        Predictions
        """
        return replace(
            self,
            actual=self.actual[kept],
            predicted=self.predicted[kept],
            probabilities=None if self.probabilities is None else self.probabilities[kept],
            rows=self.row_numbers[kept],
            folds=None if self.folds is None else self.folds[kept],
            groups=None if self.groups is None else self.groups[kept],
        )

    def grouped(self, grouping: Grouping) -> Self:
        """Return the predictions, with a record of how the table's rows were kept together."""
        groups = None if grouping.codes is None else grouping.codes[self.row_numbers]
        return replace(self, groups=groups, notes=grouping.notes)

    def to_frame(self, library: str | None = None) -> Frame:
        """Return a frame of ``row``, ``actual``, ``prediction`` and ``probability_<class>``.

        Parameters
        ----------
        library : {"polars", "pandas", "pyarrow"}, optional
            By default pandas, unless it is absent or the program has imported Polars.

        Returns
        -------
        frame
        """
        columns = {"row": self.row_numbers, **output_columns("actual", self.actual)}
        columns |= prediction_columns(self.predicted, self.probabilities, self.classes)
        return Table.of(columns).to_frame(library)


def out_of_fold(
    estimator: BaseEstimator,
    X: TableLike,
    y: ColumnLike,
    *,
    cv: CV = None,
    groups: ColumnLike | None = None,
    sample_weight: ColumnLike | None = None,
    progress: ProgressCallback | bool | None = None,
) -> Predictions:
    """Predict each validation row by a copy of the estimator fitted on its fold's training rows.

    Parameters
    ----------
    estimator : classifier or regressor
        From any library, fitted or not. It is cloned for each fold.
    X : table
        A frame, an array, a dict of columns or a list of rows.
    y : array-like of shape (rows,) or (rows, outputs)
        The targets.
    cv : int, splitter, list of folds or "loo", optional
        By default five shuffled folds, stratified for classes, which keep together the rows of one
        entity, and copies. A number gives that many such folds.
    groups : array-like of shape (rows,), optional
        Rows with the same label stay in the same fold.
    sample_weight : array-like of shape (rows,), optional
        Passed to the estimator's ``fit``.
    progress : bool or callable, optional
        By default a long run shows a bar in a terminal or a notebook. A callable is given
        ``(done, total)``.

    Returns
    -------
    Predictions
        In row order. A row appears once for each fold that validates on it.

    See Also
    --------
    nearkin.evaluate : Score the predictions.

    Examples
    --------
    >>> from nearkin import KNNRegressor
    >>> out_of_fold(KNNRegressor(1), [[0], [1], [5]], [10, 20, 30], cv="loo").predicted
    array([20., 10., 20.])
    """
    data = LabelledData.of(estimator, X, y, sample_weight)
    folds, grouping = data.split(cv, estimator, groups)
    check_folds(data, folds, group_candidates(estimator, [{}]))
    everything = np.arange(len(data.actual))
    tasks = [(estimator, *fold) for fold in folds or [(everything, everything)]]
    predictions = predict_folds(tasks, data, folds is None, progress).grouped(grouping)
    return replace(predictions, target_names=target_names(y))


def predict_folds(
    tasks: Sequence[tuple[BaseEstimator, Ints, Ints]],
    data: LabelledData,
    loo: bool,
    progress: ProgressCallback | bool | None = None,
) -> Predictions:
    """Fit each estimator on its training rows, and gather its predictions of the others.

    With ``loo`` the training rows are all the rows, and each is left out of its own search.
    """
    blocks: list[tuple[Ints, CandidateOutputs]] = []

    def visit(_: int, rows: Ints, answers: CandidateOutputs) -> None:
        blocks.append((rows, answers))
        advance(len(rows))

    with quietly(), tracking(progress, sum(len(test) for _, _, test in tasks)) as advance:
        for estimator, train, test in tasks:
            fold_fit = FoldFit(group_candidates(estimator, [{}])[0], data, train)
            fold_fit.run(test, visit, leave_out=test if loo else None)
    rows = np.concatenate([rows for rows, _ in blocks])
    order = np.argsort(rows, kind="stable")
    answers = CandidateOutputs.join([answers for _, answers in blocks]).take(order)
    source = "rows, each predicted without itself" if loo else "out-of-fold predictions"
    predictions = Predictions.of(data, rows[order], answers, fold_fit.model, source)
    folds = np.repeat(np.arange(len(tasks)), [len(test) for _, _, test in tasks])
    return predictions if loo else replace(predictions, folds=folds[order])
