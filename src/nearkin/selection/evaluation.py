"""Score a model or its predictions, always on rows that it did not learn from."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator

from nearkin._utils.errors import counted
from nearkin._utils.typing import ColumnLike, TableLike
from nearkin.core.splitters import CV
from nearkin.core.targets import holds_classes, label_array, read_labels, read_values, target_names
from nearkin.selection.held_out import predict_held_out
from nearkin.selection.labelled_data import recode, with_classes
from nearkin.selection.predictions import Predictions, out_of_fold
from nearkin.selection.ratios import ratios_by_group
from nearkin.selection.results import Evaluation
from nearkin.selection.summaries import describe_later, score_classes, score_values
from nearkin.table import Column, Table
from nearkin.table.column import is_missing


def evaluate(
    model: BaseEstimator | Predictions | ColumnLike,
    X: TableLike | None = None,
    y: ColumnLike | None = None,
    *,
    cv: CV = None,
    groups: ColumnLike | None = None,
    positive: Hashable | None = None,
    ratios: bool = False,
    by: str | ColumnLike | None = None,
    probabilities: ArrayLike | None = None,
    classes: Sequence[Hashable] | None = None,
) -> Evaluation:
    """Score predictions against the truth, beside the trivial baseline.

    Call it as ``evaluate(model, X, y)``, ``evaluate(predictions)`` or
    ``evaluate(actual, predicted)``. Rows with no prediction are left out and counted.

    Parameters
    ----------
    model : estimator, Predictions or array-like
        A fitted classifier or regressor, predictions already made, or the actual targets.
    X : table or array-like, optional
        The rows to predict, or the predicted targets. A row that a nearkin model was trained on is
        predicted without itself.
    y : array-like of shape (rows,) or (rows, outputs), optional
        The targets of ``X``.
    cv : int, splitter, list of folds or "loo", optional
        With this or ``groups``, copies of the model are fitted and scored out of fold. A number
        gives that many shuffled folds, which keep together the rows of one entity, and copies.
    groups : array-like of shape (rows,), optional
        Rows with the same label stay in the same fold.
    positive : label, optional
        The class that counts as the event. By default the model's, or the second of two.
    ratios : bool, default=False
        Whether to add the appraisers' ratio study.
    by : column name or (rows,) array-like, optional
        Adds the ratio study of each group.
    probabilities : array-like of shape (rows, classes), optional
        For ``evaluate(actual, predicted)``. Of two classes, the second's alone will do.
    classes : list, optional
        For ``evaluate(actual, predicted)``, the classes in order. Without these or probabilities,
        numbers are values, unless they are whole and few, or integers that are mostly exact.

    Returns
    -------
    Evaluation
        The scores with their margins of error, the baseline, and a summary in words.

    See Also
    --------
    nearkin.selection.out_of_fold : The predictions themselves.
    nearkin.report.write_report : The scores and their plots on one page.

    Examples
    --------
    >>> result = evaluate(["no", "no", "no", "yes"], ["no", "no", "yes", "yes"])
    >>> result.scores["kappa"], result.confusion.tolist()
    (0.5, [[2, 1], [0, 1]])
    >>> evaluate([100.0, 200.0], [110.0, 190.0]).scores["rmse"]
    10.0
    """
    table = None
    if isinstance(model, Predictions):
        predictions = model
    elif X is None:
        raise TypeError("Call evaluate(model, X, y), or evaluate(actual, predicted).")
    elif hasattr(model, "fit"):
        if y is None:
            raise ValueError("evaluate(model, X, y) requires y, but the target y is None.")
        table = Table.of(X)
        if cv is None and groups is None:
            predictions = replace(predict_held_out(model, X, y), target_names=target_names(y))
        else:
            predictions = out_of_fold(model, X, y, cv=cv, groups=groups)
    else:
        predictions = replace(
            _given(model, X, probabilities, classes), target_names=target_names(model)
        )

    if predictions.actual.shape[1:] == (1,):  # one target, which came as a table
        actual, predicted = predictions.actual[:, 0], predictions.predicted.ravel()
        predictions = replace(predictions, actual=actual, predicted=predicted)
    if predictions.classes is None:
        answered = np.isfinite(np.column_stack([predictions.predicted]).astype(float)).all(1)
    else:
        answered = recode(predictions.predicted, predictions.classes) >= 0
    if not answered.any():
        start = f"None of the {len(answered)} rows has a" if answered[1:].size else "There is no"
        raise ValueError(f"{start} prediction to score.")
    members = _groups(by, table, predictions)
    predictions = replace(
        predictions.take(answered), positive=predictions.positive if positive is None else positive
    )
    result = (
        score_values(predictions)
        if predictions.classes is None
        else score_classes(predictions, predictions.classes)
    )
    result.notes[:0] = predictions.notes
    if predictions.later is not None:
        later = evaluate(predictions.later, positive=predictions.positive)
        result = replace(result, summary=f"{result.summary} {describe_later(later)}", later=later)
    if unanswered := int((~answered).sum()):
        result.notes.append(
            f"{unanswered:,} of {len(answered):,} rows "
            + ("has no prediction and is" if unanswered == 1 else "have no prediction and are")
            + " left out."
        )
    if ratios or by is not None:
        if predictions.classes is not None:
            raise ValueError("A ratio study needs predicted values, not classes.")
        members = members and members.take(predictions.row_numbers)
        result.ratios.extend(ratios_by_group(predictions.actual, predictions.predicted, members))
    return replace(result, unanswered=unanswered)


def _given(
    actual: Any, predicted: Any, probabilities: ArrayLike | None, order: Sequence[Hashable] | None
) -> Predictions:
    """Read the arguments of ``evaluate(actual, predicted)``, as values or as classes."""
    predicted_values = (
        np.array(predicted, object) if isinstance(predicted, list) else np.asarray(predicted)
    )
    if len(predicted_values) != len(actual):
        raise ValueError(
            f"Got {counted(len(predicted_values), 'prediction')} for "
            f"{counted(len(actual), 'actual target')}."
        )
    cells = [None if is_missing(cell) else cell for cell in predicted_values.ravel().tolist()]
    known = [cell for cell in cells if cell is not None]
    if predicted_values.dtype == object:  # pandas' NA cannot be compared
        predicted_values = np.fromiter(cells, object, len(cells)).reshape(predicted_values.shape)
    if (
        order is None
        and probabilities is None
        and _are_values(np.asarray(actual), predicted_values, known)
    ):
        values = read_values(actual)
        if np.isinf(predicted_values := predicted_values.astype(float)).any():
            raise ValueError(
                f"Prediction {np.argwhere(np.isinf(predicted_values))[0, 0]} is infinite."
            )
        return Predictions(values, predicted_values.reshape(values.shape))
    codes, found = read_labels(actual, order)
    if order is None and known:
        # This refuses predictions that are none of the classes.
        with_classes(found, read_labels(label_array(known), strict=False)[1])
        classes = read_labels(label_array([*found.tolist(), *set(known)]), strict=False)[1]
    else:
        classes = read_labels(label_array(known), order)[1] if known else found
    if probabilities is not None:
        probabilities = np.asarray(probabilities, float)
        if probabilities.ndim == 1 and len(classes) == 2:
            probabilities = np.column_stack([1 - probabilities, probabilities])
        if probabilities.shape != (len(codes), len(classes)):
            raise ValueError(
                f"probabilities has shape {probabilities.shape}, but needs "
                f"{(len(codes), len(classes))}: rows by classes. List its "
                "columns' classes in `classes`."
            )
        stated = probabilities[recode(predicted_values.ravel(), classes) >= 0]
        if not ((stated >= 0) & (stated <= 1 + 1e-9)).all():
            raise ValueError("probabilities must lie between 0 and 1.")
    return Predictions(found[codes], predicted_values.reshape(len(codes)), probabilities, classes)


def _are_values(actual: NDArray[Any], predicted_values: NDArray[Any], known: list[Any]) -> bool:
    """Tell predicted values from predicted labels, which may be numbers too."""
    if actual.dtype.kind not in "fiu" or not all(isinstance(cell, Real) for cell in known):
        return any(isinstance(cell, float) for cell in known) and actual.dtype.kind == "O"
    if actual.size != predicted_values.size or actual.size != len(actual) or np.isinf(known).any():
        return True
    both = np.concatenate([actual.ravel(), known])
    often_exact = np.mean(actual.ravel() == predicted_values.ravel()) >= 0.5
    if often_exact and all(isinstance(cell, Integral) for cell in known):
        return False
    return not holds_classes(both)


def _groups(
    by: str | ColumnLike | None, table: Table | None, predictions: Predictions
) -> Column | None:
    """Return the column of groups that ``by`` names or holds."""
    if by is None:
        return None
    if isinstance(by, str):
        if table is None:
            raise ValueError(f"There is no table to take {by!r} from. Pass the column's values.")
        return table[by]
    column = Column.of(by)
    needed = int(predictions.row_numbers.max()) + 1 if table is None else len(table)
    at_least = table is None and predictions.rows is not None
    if len(column.values) < needed or (len(column.values) > needed and not at_least):
        raise ValueError(
            f"`by` has {counted(len(column.values), 'value')} for {counted(needed, 'row')}."
        )
    return column
