"""Turn predictions into an `Evaluation`: scores, margins, the baseline and a summary in words."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.display import printable
from nearkin._utils.errors import counted, listing
from nearkin._utils.typing import Floats, Ints
from nearkin.core.aggregation import winning_class
from nearkin.core.targets import class_code
from nearkin.search.neighbourhood import ranges
from nearkin.selection.decisions import decisions_of
from nearkin.selection.labelled_data import recode
from nearkin.selection.metrics import (
    CandidateOutputs,
    class_area,
    class_scores,
    class_totals,
    roc_area,
    safe_divide,
    value_scores,
)
from nearkin.selection.predictions import Predictions
from nearkin.selection.results import Evaluation, with_margin

_MOST_CLASSES = 5000
_BOOTSTRAP_CELLS = 10_000  # probabilities in one draw
_BOOTSTRAP_VALUES = 50_000
_Z = 1.96  # standard errors in a 95% margin
_FEWEST_GROUPS = 5


def score_classes(predictions: Predictions, classes: NDArray[Any]) -> Evaluation:
    """Score predicted classes, of which none is missing."""
    n_rows, width = len(predictions.actual), len(classes)
    if width > _MOST_CLASSES:
        raise ValueError(
            f"There are {width:,} classes, and at most {_MOST_CLASSES:,} can be evaluated. "
            "If the targets are values, give the predictions as floats."
        )
    positive = classes[
        -1 if predictions.positive is None else class_code(predictions.positive, classes)
    ]
    actual = recode(predictions.actual, classes)
    predicted_codes = recode(predictions.predicted, classes)
    counts = np.bincount(actual, minlength=width)
    shares = counts / n_rows if predictions.baseline is None else predictions.baseline
    commonest = int(winning_class(shares))
    trivial = np.broadcast_to(shares, (1, n_rows, width))
    outputs = trivial if predictions.probabilities is None else predictions.probabilities[None]
    answers = CandidateOutputs(actual, outputs, predicted_codes[None], np.ones(n_rows))
    named = class_scores(width, width - 1)

    def score(answers: CandidateOutputs, rows: Ints | slice = slice(None)) -> dict[str, float]:
        folds = None if predictions.folds is None else predictions.folds[rows]
        scores = {name: named[name](answers) for name in ("accuracy", "balanced_accuracy", "kappa")}
        if predictions.probabilities is not None:
            present = np.flatnonzero(counts)
            scored = present[-1:] if width == 2 else present
            scores["roc_auc"] = np.mean([_area(answers, code, folds) for code in scored], axis=0)
            scores["log_loss"] = -named["neg_log_loss"](answers)
            scores["brier"] = -named["neg_brier_score"](answers)
        return {name: value.item() for name, value in scores.items()}

    scores = score(answers)
    draws = max(_BOOTSTRAP_CELLS // width, 20 * width), int(np.clip(600 // width, 10, 100))
    margins = _bootstrap_margins(
        lambda rows: score(answers.take(rows), rows), _cases(predictions), *draws
    )
    if scores["accuracy"] in (0, 1):  # no draw differs, so the rule of three stands in
        margins["accuracy"] += min(3 / len(np.unique(_cases(predictions))), 1)
    baseline = score(
        answers._replace(outputs=trivial, predicted_codes=np.full((1, n_rows), commonest))
    )
    _, predicted, hits = class_totals(answers)[:, 0]
    sensitivity = safe_divide(hits, counts)
    specificity = 1 - safe_divide(predicted - hits, n_rows - counts)

    notes = []
    if (never := (predicted == 0) & (counts > 0)).any():
        lost = counts[never].sum()
        notes.append(
            f"Never predicted: {_some(classes[never])} ({counted(int(lost), 'row')}), so "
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
        f"On {_count(predictions)}, the model is right {_accuracy(scores, margins)}. "
        f"That is {verdict} always answering {classes.item(commonest)!r}, which is right "
        f"{baseline['accuracy']:.1%} of the time."
    )
    if width == 2 and not np.isnan(area := scores.get("roc_auc", np.nan)):
        summary += (
            f" Given one row of each class, it tells which is {np.asarray(positive).item()!r} "
            f"{area:.0%} of the time, where chance gives 50%."
        )
    if predictions.threshold is not None:
        summary += " A threshold gives up some accuracy to change the kind of error."
    return Evaluation(
        decisions=decisions_of(predictions),
        summary=summary,
        scores=scores,
        margins=margins,
        baseline=baseline,
        notes=notes,
        predictions=replace(predictions, positive=positive),
        confusion=np.bincount(actual * width + predicted_codes, None, width**2).reshape(
            width, width
        ),
        per_class={
            "rows": counts.astype(np.int64),
            "sensitivity": sensitivity,
            "specificity": specificity,
            "precision": safe_divide(hits, predicted),
            "f1": safe_divide(2 * hits, counts + predicted),
            "balanced_accuracy": (sensitivity + specificity) / 2,
        },
    )


def _area(answers: CandidateOutputs, code: int, folds: Ints | None) -> Floats:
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


def _cases(predictions: Predictions) -> Ints:
    """Number the predictions so that those of one row, or one group, count as one case."""
    return predictions.row_numbers if predictions.groups is None else predictions.groups


def _accuracy(scores: dict[str, float], margins: dict[str, float]) -> str:
    margin = "" if np.isnan(margins["accuracy"]) else f" (± {margins['accuracy']:.1%})"
    return f"{scores['accuracy']:.1%} of the time{margin}"


def _count(predictions: Predictions) -> str:
    """Say how many predictions there are, and of what, as in "1 held-out row"."""
    count, source = len(predictions.actual), predictions.source
    if count == 1:
        source = re.sub(r"\b(row|prediction)s\b", r"\1", source, count=1).replace(", each", ",")
    return f"{count:,} {source}"


def describe_later(later: Evaluation) -> str:
    """Say how the latest rows fare when only the earlier ones are known."""
    predictions, scores = later.predictions, later.scores
    start = f"On the {_count(predictions)}, it is"
    if predictions.classes is not None:
        return f"{start} right {_accuracy(scores, later.margins)}."
    error = with_margin(scores["mae"], later.margins["mae"], "mae")
    bias = float(np.mean(predictions.predicted - predictions.actual))
    leaning = f", and {printable(abs(bias))} too {'high' if bias > 0 else 'low'} overall"
    return f"{start} off by {error} on average{leaning * (abs(bias) > scores['mae'] / 3)}."


def score_values(predictions: Predictions) -> Evaluation:
    """Score predicted values, of which none is missing."""
    actual, predicted = (
        np.column_stack([a]).astype(float) for a in (predictions.actual, predictions.predicted)
    )
    mean = actual.mean(0) if predictions.baseline is None else predictions.baseline
    named, nonzero = value_scores(actual.mean(0)), actual != 0

    def score(actual: Floats, predicted: Floats) -> dict[str, float]:
        answers = CandidateOutputs(
            actual, predicted[None], np.empty((1, 0), int), np.ones(len(actual))
        )
        shares = np.abs(predicted - actual)[actual != 0] / np.abs(actual[actual != 0])
        return {
            "rmse": -named["neg_root_mean_squared_error"](answers).item(),
            "mae": -named["neg_mean_absolute_error"](answers).item(),
            "r2": named["r2"](answers).item(),
            "median_percentage_error": float(100 * np.median(shares)) if len(shares) else np.nan,
        }

    scores = score(actual, predicted)
    most_rows = _BOOTSTRAP_VALUES // actual.shape[1]
    margins = _bootstrap_margins(
        lambda at: score(actual[at], predicted[at]), _cases(predictions), most_rows
    )
    baseline = score(actual, np.broadcast_to(mean, actual.shape))
    notes = []
    if zeros := int((~nonzero).sum()):
        notes.append(f"The percentage error leaves out {counted(zeros, 'actual value')} of 0.")
    if len(actual) < 2:
        notes.append("R² is undefined for one row.")
    per_target = _by_target(predictions, mean) if actual.shape[1] > 1 else {}
    start = f"On {_count(predictions)}"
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
        predictions=predictions,
        per_target=per_target,
    )


def _by_target(predictions: Predictions, means: Floats) -> dict[str, Evaluation]:
    """Evaluate each of several targets in its own units."""
    names = predictions.target_names or [f"target {at}" for at in range(len(means))]
    return {
        name: score_values(
            replace(
                predictions,
                actual=predictions.actual[:, at],
                predicted=predictions.predicted[:, at],
                baseline=means[[at]],
                target_names=(name,),
            )
        )
        for at, name in enumerate(names)
    }


def _error(scores: dict[str, float], margins: dict[str, float], baseline: dict[str, float]) -> str:
    """Say how far off the predicted values are, beside the baseline."""
    text = f"the model is off by {with_margin(scores['mae'], margins['mae'], 'mae')} on average."
    gain = 1 - float(safe_divide(scores["mae"], baseline["mae"]))
    if np.isnan(gain):
        return f"{text} Always answering the mean is never off."
    share = "over 99%" if gain > 0.99 and scores["mae"] else f"{abs(gain):.0%}"
    return (
        f"{text} That is {share} {'less' if gain >= 0 else 'more'} than always answering "
        f"the mean, which is off by {printable(baseline['mae'])}."
    )


def _some(classes: NDArray[Any]) -> str:
    return f"class{'es' * (len(classes) > 1)} {listing(map(repr, classes.tolist()))}"


def _bootstrap_margins(
    score: Callable[[Ints], dict[str, float]], groups: Ints, most_rows: int, repeats: int = 100
) -> dict[str, float]:
    """Return the 95% margin of each score that ``score`` gives for some positions.

    Whole ``groups`` are drawn, as their rows tend to be right or wrong together. Past
    ``most_rows`` the draws are smaller, and their deviation is scaled to the whole. A margin is NaN
    if the groups are too few, or its score is mostly undefined.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    sizes, members = np.bincount(groups), np.argsort(groups, kind="stable")
    if len(sizes) < _FEWEST_GROUPS:
        return dict.fromkeys(score(members), np.nan)
    drawn = int(np.clip(len(sizes) * most_rows // len(groups), _FEWEST_GROUPS, len(sizes)))
    starts, random, samples = np.cumsum(sizes) - sizes, np.random.default_rng(0), []
    for _ in range(repeats):
        picked = random.integers(len(sizes), size=drawn)
        samples.append(score(members[ranges(starts[picked], sizes[picked])]))
    margins = {}
    for name in samples[0]:
        values = np.array([sample[name] for sample in samples])
        values = values[np.isfinite(values)]
        deviation = values.std(ddof=1) if 2 * len(values) > repeats else np.nan
        margins[name] = float(_Z * deviation * np.sqrt(drawn / len(sizes)))
    return margins
