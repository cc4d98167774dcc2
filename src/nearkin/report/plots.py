"""Plots of scores, errors and importance. Each draws on ``ax`` or new axes, and returns them."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from sklearn.metrics import auc, roc_curve

from nearkin.report.style import BLUE, GREY, INK, ORANGE, axes, label, plain_numbers
from nearkin.selection.curve import Curve
from nearkin.selection.importance import Importance, column_spread
from nearkin.selection.labelled_data import recode
from nearkin.selection.metrics import safe_divide
from nearkin.selection.results import Evaluation, title

_MOST_POINTS = 1500
_MOST_CURVES = 10
_MOST_CLASSES = 12
_MOST_CORNERS = 300


def plot_tuning(search: Any, ax: Axes | None = None) -> Axes:
    """Plot the score against k, in a band of one standard error.

    ``search`` is a fitted `KNNSearchCV`, a fitted Auto model, or a `Curve`.

    >>> from matplotlib.figure import Figure
    >>> curve = Curve(np.array([1, 5]), np.array([0.7, 0.9]), np.full(2, 0.03), "accuracy", 5)
    >>> plot_tuning(curve, Figure().subplots()).get_ylabel()
    'accuracy'
    """
    curve = getattr(search, "curve_", getattr(search, "tuning_", search))
    if not isinstance(curve, Curve):
        raise ValueError("There is no score against k: pass a model that was tuned over k.")
    ax, ks, sign = axes(ax), curve.ks, -1 if curve.name.startswith("neg_") else 1
    mean, spread, marker = sign * curve.mean, np.nan_to_num(curve.spread), "." * (len(ks) <= 60)
    ax.plot(ks, mean, marker=marker, color=BLUE, label="validation")
    if spread.any():
        band = mean - spread, mean + spread
        ax.fill_between(ks, *band, color=BLUE, alpha=0.15, linewidth=0, label="standard error")
    if curve.train is not None:
        ax.plot(ks, sign * curve.train, marker=marker, color=GREY, label="training")
    ax.axvline(curve.chosen, color=ORANGE, linestyle="--", linewidth=1, label=f"k = {curve.chosen}")
    if ks[-1] >= 20 * ks[0] and np.median(ks) < 0.3 * ks[-1]:
        ax.set_xscale("log")
        ax.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_locator=NullLocator())
    else:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter(plain_numbers())
    ax.set(xlabel="neighbours, k", ylabel=label(title(curve.name), 40))
    ax.legend(frameon=False)
    return ax


def plot_confusion(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    """Plot the confusion matrix, shaded by the share of each actual class, with its accuracy.

    Of more than 12 classes, those with the most rows are shown.
    """
    if evaluation.confusion is None:
        raise ValueError("A confusion matrix needs classes; for values, use plot_predictions.")
    ax, sizes = axes(ax), evaluation.per_class["rows"]
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_CLASSES])
    counts = evaluation.confusion[np.ix_(shown, shown)]
    shares, ticks = safe_divide(counts, sizes[shown, None], 0), np.arange(len(shown))
    ax.pcolormesh(ticks, ticks, shares, cmap="Blues", vmin=0, vmax=1, shading="nearest")
    style: dict[str, Any] = {"ha": "center", "va": "center", "size": min(11, 85 / len(shown))}
    for (row, column), count in np.ndenumerate(counts):
        if count or len(shown) < 6:
            colour = "white" if shares[row, column] > 0.55 else INK
            ax.text(column, row, f"{count:,}", color=colour, **style)
    classes = evaluation.classes
    names = [label(classes[at], 16) for at in shown]
    crowded = len(names) * max(map(len, names)) > 36
    ax.set_xticks(ticks, names, rotation=40 * crowded, ha="right" if crowded else "center")
    rates = [f" ({shares[at, at]:.0%})" if sizes[code] else "" for at, code in enumerate(shown)]
    ax.set_yticks(ticks, [name + rate for name, rate in zip(names, rates, strict=True)])
    ax.set(xlabel="predicted", ylabel="actual (accuracy)", ylim=(len(shown) - 0.5, -0.5))
    if len(shown) < len(sizes):
        ax.set_title(f"the {len(shown)} commonest of {len(sizes):,} classes", size="medium")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax


def plot_roc(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    """Plot the ROC curve of the positive class, or of each of up to 10 classes against the rest."""
    told = evaluation.predictions
    if told.classes is None or told.probabilities is None:
        raise ValueError("A ROC curve needs classes and their probabilities.")
    actual, sizes = recode(told.actual, told.classes), evaluation.per_class["rows"]
    if np.count_nonzero(sizes) < 2:
        raise ValueError("A ROC curve needs rows of at least two classes.")
    codes = np.sort(np.argsort(-sizes, kind="stable")[: min(_MOST_CURVES, np.count_nonzero(sizes))])
    if len(sizes) == 2:
        codes = np.flatnonzero(told.classes == told.positive)
    ax, lines, names = axes(ax), [], []
    ax.plot([0, 1], [0, 1], color=GREY, linestyle=":", linewidth=1)
    for code in codes:
        false, true, _ = roc_curve(actual == code, told.probabilities[:, code])
        kept = np.linspace(0, len(false) - 1, min(len(false), _MOST_CORNERS)).round().astype(int)
        lines += ax.plot(false[kept], true[kept], color=BLUE if len(codes) == 1 else None)
        area = evaluation.scores["roc_auc"] if len(sizes) == 2 else auc(false, true)
        names.append(f"{label(told.classes[code], 16)}: AUC {area:.3f}")
    ax.legend(lines, names, frameon=False, loc="lower right", fontsize="small")
    ax.set(xlabel="false alarms (1 - specificity)", ylabel="found (sensitivity)")
    return ax


def plot_predictions(evaluation: Evaluation, ax: Axes | None = None, *, output: int = 0) -> Axes:
    """Plot predicted against actual values. Of many rows, the worst and a sample are shown."""
    told = evaluation.predictions
    if told.classes is not None:
        raise ValueError("These predictions are classes; use plot_confusion.")
    actual, predicted = (np.column_stack([v])[:, output] for v in (told.actual, told.predicted))
    ax, shown = axes(ax), np.argsort(-np.abs(predicted - actual))
    if len(shown) > _MOST_POINTS:
        np.random.default_rng(0).shuffle(shown[10:])
        ax.set_title(f"{_MOST_POINTS:,} of {len(shown):,} rows", size="medium")
    shown = shown[:_MOST_POINTS]
    ends = [min(actual.min(), predicted.min()), max(actual.max(), predicted.max())]
    ax.plot(ends, ends, color=GREY, linewidth=1)
    ax.plot(actual[shown], predicted[shown], "o", color=BLUE, alpha=0.45, markersize=3.5, mew=0)
    for axis in ax.xaxis, ax.yaxis:
        axis.set(major_locator=MaxNLocator(4), major_formatter=plain_numbers())
    ax.set(xlabel="actual", ylabel="predicted")
    return ax


def plot_importance(importance: Importance, ax: Axes | None = None, *, top: int = 15) -> Axes:
    """Plot a bar for each of the ``top`` columns, with its spread if it has one."""
    ax, shown = axes(ax), importance.order()[:top][::-1]
    values, ticks = importance.values[shown], np.arange(len(shown))
    longest = 1.2 * values[np.isfinite(values)].max(initial=1)  # a perfect line has infinite |t|
    lengths = np.minimum(values, longest) - importance.floor
    spread = None if importance.spread is None else importance.spread[shown]
    ax.barh(ticks, lengths, 0.7, importance.floor, xerr=spread, color=BLUE, ecolor=GREY)
    ax.set_yticks(ticks, [label(importance.names[at], 24) for at in shown])
    ax.xaxis.set(major_locator=MaxNLocator(4), major_formatter=plain_numbers())
    ax.set_xlabel(importance.measure)
    ax.tick_params("y", length=0)
    return ax


def plot_spread(X: Any, ax: Axes | None = None) -> Axes:
    """Plot a histogram of the standard deviations of a table's columns, or of `column_spread`."""
    spread = X if isinstance(X, Importance) else column_spread(X)
    ax = axes(ax)
    ax.hist(spread.values[np.isfinite(spread.values)], 30, color=BLUE, edgecolor="white")
    ax.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
    ax.set(xlabel=spread.measure, ylabel="columns")
    return ax
