"""Turn predictions into an `Evaluation`: scores, margins, the baseline and a summary in words."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.display import printable
from nearkin._utils.errors import listing
from nearkin._utils.typing import Floats, Ints
from nearkin.core.targets import class_code
from nearkin.selection.margins import bootstrap_margins
from nearkin.selection.metrics import (
    Answers,
    class_area,
    class_scores,
    class_totals,
    ratio,
    roc_area,
    value_scores,
)
from nearkin.selection.predictions import Predictions
from nearkin.selection.results import Evaluation, with_margin
from nearkin.selection.study import recode

_MOST_CLASSES = 5000
_BOOTSTRAP_CELLS = 10_000  # probabilities in one draw
_BOOTSTRAP_VALUES = 50_000


def score_classes(told: Predictions, classes: NDArray[Any]) -> Evaluation:
    """Score predicted classes, of which none is missing."""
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

    def score(answers: Answers, rows: Ints | slice = slice(None)) -> dict[str, float]:
        folds = None if told.folds is None else told.folds[rows]
        scores = {name: named[name](answers) for name in ("accuracy", "balanced_accuracy", "kappa")}
        if told.probabilities is not None:
            present = np.flatnonzero(counts)
            scored = present[-1:] if width == 2 else present
            scores["roc_auc"] = np.mean([_area(answers, code, folds) for code in scored], axis=0)
            scores["log_loss"] = -named["neg_log_loss"](answers)
            scores["brier"] = -named["neg_brier_score"](answers)
        return {name: value.item() for name, value in scores.items()}

    scores = score(answers)
    draws = max(_BOOTSTRAP_CELLS // width, 20 * width), int(np.clip(600 // width, 10, 100))
    margins = bootstrap_margins(lambda rows: score(answers.take(rows), rows), _cases(told), *draws)
    if scores["accuracy"] in (0, 1):  # no draw differs, so the rule of three stands in
        margins["accuracy"] += min(3 / len(np.unique(_cases(told))), 1)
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
        f"On {n_rows:,} {told.source}, the model is right {_accuracy(scores, margins)}. "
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
        margins=margins,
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


def _area(answers: Answers, code: int, folds: Ints | None) -> Floats:
    """Return one class's ROC AUC over the pairs of rows that are in the same fold.

    A fold that holds more of a class leaves less of it to learn from, so pairs from different folds
    would be ranked against the truth.
    """
    if folds is None:
        return class_area(answers, code)
    own = 1.0 * (answers.actual == code)
    positives, negatives = np.bincount(folds, own), np.bincount(folds, 1 - own)
    if not (within := positives @ negatives):
        return class_area(answers, code)
    # Shifted apart, a row outranks every row of the earlier folds. Those pairs are then taken off.
    area = roc_area(answers.outputs[:, :, code] + 2 * folds, own, 1 - own)
    across = positives @ (np.cumsum(negatives) - negatives)
    return np.asarray((area * positives.sum() * negatives.sum() - across) / within)


def _cases(told: Predictions) -> Ints:
    """Number the predictions so that those of one row, or one group, count as one case."""
    return told.row_numbers if told.groups is None else told.groups


def _accuracy(scores: dict[str, float], margins: dict[str, float]) -> str:
    margin = "" if np.isnan(margins["accuracy"]) else f" (± {margins['accuracy']:.1%})"
    return f"{scores['accuracy']:.1%} of the time{margin}"


def describe_later(later: Evaluation) -> str:
    """Say how the latest rows fare when only the earlier ones are known."""
    told, scores = later.predictions, later.scores
    start = f"On the {len(told.actual):,} {told.source}, it is"
    if told.classes is not None:
        return f"{start} right {_accuracy(scores, later.margins)}."
    error = with_margin(scores["mae"], later.margins["mae"], "mae")
    bias = float(np.mean(told.predicted - told.actual))
    leaning = f", and {printable(abs(bias))} too {'high' if bias > 0 else 'low'} overall"
    return f"{start} off by {error} on average{leaning * (abs(bias) > scores['mae'] / 3)}."


def score_values(told: Predictions) -> Evaluation:
    """Score predicted values, of which none is missing."""
    actual, predicted = (np.column_stack([a]).astype(float) for a in (told.actual, told.predicted))
    mean = actual.mean(0) if told.baseline is None else told.baseline
    named, nonzero = value_scores(actual.mean(0)), actual != 0

    def score(actual: Floats, predicted: Floats) -> dict[str, float]:
        answers = Answers(actual, predicted[None], np.empty((1, 0), int), np.ones(len(actual)))
        shares = np.abs(predicted - actual)[actual != 0] / np.abs(actual[actual != 0])
        return {
            "rmse": -named["neg_root_mean_squared_error"](answers).item(),
            "mae": -named["neg_mean_absolute_error"](answers).item(),
            "r2": named["r2"](answers).item(),
            "median_percentage_error": float(100 * np.median(shares)) if len(shares) else np.nan,
        }

    scores = score(actual, predicted)
    most_rows = _BOOTSTRAP_VALUES // actual.shape[1]
    margins = bootstrap_margins(
        lambda at: score(actual[at], predicted[at]), _cases(told), most_rows
    )
    baseline = score(actual, np.broadcast_to(mean, actual.shape))
    notes = []
    if zeros := int((~nonzero).sum()):
        notes.append(f"The percentage error leaves out {zeros:,} actual values of 0.")
    if len(actual) < 2:
        notes.append("R² is undefined for one row.")
    per_target = _by_target(told, mean) if actual.shape[1] > 1 else {}
    start = f"On {len(actual):,} {told.source}"
    if per_target:
        parts = [
            f"For {name!r}, {_error(each.scores, each.margins, each.baseline)}"
            for name, each in per_target.items()
        ]
        summary = " ".join([f"{start}, each target has its own score.", *parts])
    else:
        summary = f"{start}, {_error(scores, margins, baseline)}"
        if (actual > 0).all():
            median = scores["median_percentage_error"]
            summary += f" Half of its answers are within {median:.1f}% of the truth."
    return Evaluation(
        summary=summary,
        scores=scores,
        margins=margins,
        baseline=baseline,
        notes=notes,
        predictions=told,
        per_target=per_target,
    )


def _by_target(told: Predictions, means: Floats) -> dict[str, Evaluation]:
    """Evaluate each of several targets in its own units."""
    names = told.target_names or [f"target {at}" for at in range(len(means))]
    return {
        name: score_values(
            replace(
                told,
                actual=told.actual[:, at],
                predicted=told.predicted[:, at],
                baseline=means[[at]],
                target_names=(name,),
            )
        )
        for at, name in enumerate(names)
    }


def _error(scores: dict[str, float], margins: dict[str, float], baseline: dict[str, float]) -> str:
    """Say how far off the predicted values are, beside the baseline."""
    text = f"the model is off by {with_margin(scores['mae'], margins['mae'], 'mae')} on average."
    gain = 1 - float(ratio(scores["mae"], baseline["mae"]))
    if np.isnan(gain):
        return f"{text} Always answering the mean is never off."
    return (
        f"{text} That is {abs(gain):.0%} {'less' if gain >= 0 else 'more'} than always answering "
        f"the mean, which is off by {printable(baseline['mae'])}."
    )


def _some(classes: NDArray[Any]) -> str:
    return f"class{'es' * (len(classes) > 1)} {listing(map(repr, classes.tolist()))}"
