"""Score a model or its predictions, always on rows that it did not learn from."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from nearkin.distances.points import Floats, Ints
from nearkin.errors import listing
from nearkin.grids import show
from nearkin.models.predictors import Predictor
from nearkin.models.targets import class_code, label_array, read_labels, read_values
from nearkin.models.votes import ClassVoter, MeanVoter, read_target
from nearkin.selection.evaluation import Evaluation
from nearkin.selection.predictions import Predictions, out_of_fold
from nearkin.selection.ratios import ratio_study
from nearkin.selection.scores import (
    Answers,
    class_area,
    class_scores,
    class_totals,
    ratio,
    value_scores,
)
from nearkin.selection.study import Study, recode, with_classes
from nearkin.table import Column, Table

_MOST_CLASSES = 5000


def evaluate(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    cv: Any = None,
    groups: Any = None,
    positive: Any = None,
    ratios: bool = False,
    by: Any = None,
    probabilities: Any = None,
    classes: Any = None,
) -> Evaluation:
    """Score predictions against the truth, beside the trivial baseline.

    Call it as ``evaluate(model, X, y)``, ``evaluate(predictions)`` or
    ``evaluate(actual, predicted)``. Rows with no prediction are left out and counted.

    Parameters
    ----------
    model : a fitted classifier or regressor, `Predictions`, or the actual targets
    X : table, or the predicted targets
        A row that a nearkin model was trained on is not its own evidence.
    y : the targets of ``X``
    cv, groups : optional
        As in `KNNSearchCV`. With either, copies of the model are fitted and scored out of fold.
    positive : label, optional
        The class that counts as the event. By default the model's, or the second of two.
    ratios : bool, default=False
        Whether to add the appraisers' ratio study.
    by : column name or (rows,) array-like, optional
        Adds the ratio study of each group.
    probabilities, classes : optional
        For ``evaluate(actual, predicted)``: (rows, classes) probabilities, and the classes in
        order. Without either, numbers are values, unless they are whole and few, or integers
        that are mostly exact.

    Returns
    -------
    Evaluation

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
        told = model
    elif X is None:
        raise TypeError("Call evaluate(model, X, y), or evaluate(actual, predicted).")
    elif hasattr(model, "fit"):
        table = Table.of(X)
        if cv is None and groups is None:
            told = predict_fairly(model, X, y)
        else:
            told = out_of_fold(model, X, y, cv=cv, groups=groups)
    else:
        told = _given(model, X, probabilities, classes)

    if told.classes is None:
        answered = np.isfinite(np.column_stack([told.predicted]).astype(float)).all(1)
    else:
        answered = recode(told.predicted, told.classes) >= 0
    if not answered.any():
        raise ValueError(f"None of the {len(answered)} rows has a prediction to score.")
    members = _groups(by, table, told)
    told = replace(told.take(answered), positive=told.positive if positive is None else positive)
    result = _of_values(told) if told.classes is None else _of_classes(told, told.classes)
    if unanswered := int((~answered).sum()):
        result.notes.append(
            f"{unanswered:,} of {len(answered):,} rows have no prediction and are left out."
        )
    if ratios or by is not None:
        if told.classes is not None:
            raise ValueError("A ratio study needs predicted values, not classes.")
        members = members and members.take(told.row_numbers)
        result.ratios.extend(ratio_study(told.actual, told.predicted, members))
    return replace(result, unanswered=unanswered)


def fitted_model(model: Any) -> Any:
    """Return the fitted model, or the one that a search has chosen."""
    check_is_fitted(model)
    return getattr(model, "best_estimator_", model)


def predict_fairly(model: Any, X: Any, y: Any) -> Predictions:
    """Return a fitted model's predictions, without letting a training row speak for itself."""
    chooser, model = model, fitted_model(model)
    queries = X
    if isinstance(model, Pipeline) and isinstance(model[-1], Predictor):
        queries, model = model[:-1].transform(X) if len(model) > 1 else X, model[-1]
    study = Study.of(model, queries, y)
    rows = np.arange(len(study.actual))
    if not isinstance(model, Predictor):
        return Predictions.of(study, rows, study.ask(model, X, rows), model, "rows")
    own, source = model.own_rows(study.table), "rows that it has not seen"
    seen = int((own >= 0).sum())
    queries = study.table
    if seen and hasattr(type(chooser), "held_out_"):
        # It learnt from these targets, so leaving a row out of the search is not enough.
        if seen == len(rows):
            return _held_out(chooser, study, own) or out_of_fold(chooser, X, y)
        rows = np.flatnonzero(own < 0)
        queries, own = queries.take(rows), own[rows]
        source += f" ({seen:,} training rows are left out)"
    elif seen == len(rows):
        source = "training rows, each predicted without itself"
    elif seen:
        source = f"rows ({seen:,} are training rows, each predicted without itself)"
    told = Predictions.of(study, rows, study.ask(model, queries, rows, own), model, source)
    voter = model.voter_
    if isinstance(voter, ClassVoter):
        counts = np.bincount(voter.labels, voter.row_weights, study.width)
        return replace(told, baseline=counts / counts.sum())
    assert isinstance(voter, MeanVoter)
    return replace(told, baseline=np.average(voter.targets, 0, voter.row_weights))


def _held_out(chooser: Any, study: Study, own: Ints) -> Predictions | None:
    """Return the held-out predictions among these training rows; None if their targets differ."""
    held: Predictions = chooser.held_out_
    asked = np.full(fitted_model(chooser).n_samples_fit_, -1)
    asked[own] = np.arange(len(own))
    held = held.take(asked[held.row_numbers] >= 0)
    if not len(held.actual):
        raise ValueError(
            f"The model learnt from all {len(own)} of these rows, so a score on them would flatter "
            "it. Evaluate it on new rows, or on its whole training table."
        )
    rows = asked[held.row_numbers]
    return replace(held, rows=rows) if np.array_equal(study.targets(rows), held.actual) else None


def _given(actual: Any, predicted: Any, probabilities: Any, order: Any) -> Predictions:
    guesses = np.array(predicted, object) if isinstance(predicted, list) else np.asarray(predicted)
    if len(guesses) != len(actual):
        raise ValueError(f"There are {len(guesses)} predictions for {len(actual)} actual targets.")
    cells = guesses.ravel().tolist()
    known = [cell for cell in cells if cell is not None and cell == cell]
    if order is None and probabilities is None and _are_values(np.asarray(actual), guesses, known):
        values = read_values(actual)
        if np.isinf(guesses := guesses.astype(float)).any():
            raise ValueError(f"Prediction {np.argwhere(np.isinf(guesses))[0, 0]} is infinite.")
        return Predictions(values, guesses.reshape(values.shape))
    codes, found = read_labels(actual, order)
    if order is None and known:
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
                f"probabilities has shape {probabilities.shape}, but there are {len(codes)} rows "
                f"and {len(classes)} classes. List its columns' classes in `classes`."
            )
        stated = probabilities[recode(guesses.ravel(), classes) >= 0]
        if not ((stated >= 0) & (stated <= 1 + 1e-9)).all():
            raise ValueError("probabilities must lie between 0 and 1.")
    return Predictions(found[codes], guesses.reshape(len(codes)), probabilities, classes)


def _are_values(actual: NDArray[Any], guesses: NDArray[Any], known: list[Any]) -> bool:
    """Tell predicted values from predicted labels, which may be numbers too."""
    if actual.dtype.kind not in "fiu" or not all(isinstance(cell, Real) for cell in known):
        return any(isinstance(cell, float) for cell in known) and actual.dtype.kind == "O"
    if actual.size != guesses.size or actual.size != len(actual) or np.isinf(known).any():
        return True
    both = np.concatenate([actual.ravel(), known])
    often_exact = np.mean(actual.ravel() == guesses.ravel()) >= 0.5
    if often_exact and all(isinstance(cell, Integral) for cell in known):
        return False
    return isinstance(read_target(both, "auto"), MeanVoter)


def _groups(by: Any, table: Table | None, told: Predictions) -> Column | None:
    if by is None:
        return None
    if isinstance(by, str):
        if table is None:
            raise ValueError(f"There is no table to take {by!r} from. Pass the column's values.")
        return table[by]
    column = Column.of(by)
    needed = int(told.row_numbers.max()) + 1 if table is None else len(table)
    at_least = table is None and told.rows is not None
    if len(column.values) < needed or (len(column.values) > needed and not at_least):
        raise ValueError(f"`by` has {len(column.values)} values for {needed} rows.")
    return column


def _of_classes(told: Predictions, classes: NDArray[Any]) -> Evaluation:
    n_rows, width = len(told.actual), len(classes)
    if width > _MOST_CLASSES:
        raise ValueError(
            f"There are {width:,} classes, and at most {_MOST_CLASSES:,} can be evaluated. "
            "If the targets are values, give the predictions as floats."
        )
    positive = classes[-1 if told.positive is None else class_code(told.positive, classes)]
    actual, decided = recode(told.actual, classes), recode(told.predicted, classes)
    counts = np.bincount(actual, minlength=width)
    shares = counts / n_rows if told.baseline is None else told.baseline
    trivial = np.broadcast_to(shares, (1, n_rows, width))
    outputs = trivial if told.probabilities is None else told.probabilities[None]
    answers = Answers(actual, outputs, decided[None], np.ones(n_rows))
    named = class_scores(width, width - 1)

    def score(answers: Answers) -> dict[str, float]:
        scores = {name: named[name](answers) for name in ("accuracy", "balanced_accuracy", "kappa")}
        if told.probabilities is not None:
            present = np.flatnonzero(counts)
            scored = present[-1:] if width == 2 else present
            scores["roc_auc"] = np.mean([class_area(answers, code) for code in scored], axis=0)
            scores["log_loss"] = -named["neg_log_loss"](answers)
            scores["brier"] = -named["neg_brier_score"](answers)
        return {name: value.item() for name, value in scores.items()}

    scores = score(answers)
    baseline = score(
        answers._replace(outputs=trivial, decided=np.full((1, n_rows), shares.argmax()))
    )
    _, predicted, hits = class_totals(answers)[:, 0]
    sensitivity = ratio(hits, counts)
    specificity = 1 - ratio(predicted - hits, n_rows - counts)

    notes = []
    if (never := (predicted == 0) & (counts > 0)).any():
        lost = counts[never].sum()
        notes.append(
            f"Never predicted: {_some(classes[never])} ({lost:,} row{'s' * int(lost > 1)}), so "
            "precision is undefined there. Balanced class weights or a smaller k may help."
        )
    if not counts.all():
        notes.append(
            f"No row here is of {_some(classes[counts == 0])}, so some figures are undefined."
        )
    if (unlearnt := (shares == 0) & (counts > 0)).any():
        notes.append(f"No training row is of {_some(classes[unlearnt])}.")
    gain = scores["accuracy"] - baseline["accuracy"]
    verdict = "better than" if gain > 0 else "worse than" if gain < 0 else "no better than"
    summary = (
        f"On {n_rows:,} {told.source}, the model is right {scores['accuracy']:.1%} of the time. "
        f"That is {verdict} always answering {classes.item(shares.argmax())!r}, which is right "
        f"{baseline['accuracy']:.1%} of the time."
    )
    if width == 2 and not np.isnan(area := scores.get("roc_auc", np.nan)):
        summary += (
            f" Given one row of each class, it tells which is {np.asarray(positive).item()!r} "
            f"{area:.0%} of the time, where chance gives 50%."
        )
    return Evaluation(
        summary=summary,
        scores=scores,
        baseline=baseline,
        notes=notes,
        predictions=replace(told, positive=positive),
        confusion=np.bincount(actual * width + decided, None, width**2).reshape(width, width),
        per_class={
            "rows": counts.astype(np.int64),
            "sensitivity": sensitivity,
            "specificity": specificity,
            "precision": ratio(hits, predicted),
            "f1": ratio(2 * hits, counts + predicted),
            "balanced_accuracy": (sensitivity + specificity) / 2,
        },
    )


def _of_values(told: Predictions) -> Evaluation:
    actual = np.column_stack([told.actual]).astype(float)
    mean = actual.mean(0) if told.baseline is None else told.baseline
    named, nonzero = value_scores(actual.mean(0)), actual != 0

    def score(predicted: Floats) -> dict[str, float]:
        answers = Answers(actual, predicted[None], np.empty((1, 0), int), np.ones(len(actual)))
        shares = np.abs(predicted - actual)[nonzero] / np.abs(actual[nonzero])
        return {
            "rmse": -named["neg_root_mean_squared_error"](answers).item(),
            "mae": -named["neg_mean_absolute_error"](answers).item(),
            "r2": named["r2"](answers).item(),
            "median_percentage_error": float(100 * np.median(shares)) if len(shares) else np.nan,
        }

    scores = score(np.column_stack([told.predicted]).astype(float))
    baseline = score(np.broadcast_to(mean, actual.shape))
    notes = []
    if zeros := int((~nonzero).sum()):
        notes.append(f"The percentage error leaves out {zeros:,} actual values of 0.")
    if len(actual) < 2:
        notes.append("R² is undefined for one row.")
    if actual.shape[1] > 1:
        notes.append(f"Each score is averaged over the {actual.shape[1]} targets.")
    gain = 1 - float(ratio(scores["mae"], baseline["mae"]))
    summary = (
        f"On {len(actual):,} {told.source}, the model is off by {show(scores['mae'])} on average. "
    )
    if np.isnan(gain):
        summary += "Always answering the mean is never off."
    else:
        summary += (
            f"That is {abs(gain):.0%} {'less' if gain >= 0 else 'more'} than always answering the "
            f"mean, which is off by {show(baseline['mae'])}."
        )
    if (actual > 0).all():
        median = scores["median_percentage_error"]
        summary += f" Half of its answers are within {median:.1f}% of the truth."
    return Evaluation(
        summary=summary, scores=scores, baseline=baseline, notes=notes, predictions=told
    )


def _some(classes: NDArray[Any]) -> str:
    return f"class{'es' * (len(classes) > 1)} {listing(map(repr, classes.tolist()))}"
