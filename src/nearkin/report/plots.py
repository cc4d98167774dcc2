"""Plots of scores, errors and importance. Each draws on ``ax`` or new axes, and returns them."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, PercentFormatter
from sklearn.metrics import auc, roc_curve

from nearkin._utils.typing import TableLike
from nearkin.models.predictors import Predictor
from nearkin.report.style import BLUE, GREY, INK, ORANGE, axes, label, plain_numbers
from nearkin.selection.curve import Curve
from nearkin.selection.decisions import Decisions
from nearkin.selection.importance import Importance, column_spread
from nearkin.selection.labelled_data import recode
from nearkin.selection.metrics import safe_divide
from nearkin.selection.results import Evaluation, title
from nearkin.selection.search_cv import KNNSearchCV

_MOST_POINTS = 1500
_MOST_CURVES = 10
_MOST_CLASSES = 12
_MOST_CORNERS = 300


def plot_tuning(search: KNNSearchCV | Predictor | Curve, ax: Axes | None = None) -> Axes:
    """Plot the score against k, in a band of one standard error.

    Parameters
    ----------
    search : KNNSearchCV, Auto model or Curve
        A fitted search or Auto model, or its curve.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default on a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    nearkin.KNNSearchCV : Score each k by cross-validation.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> curve = Curve(np.array([1, 5]), np.array([0.7, 0.9]), np.full(2, 0.03), "accuracy", 5)
    >>> plot_tuning(curve, Figure().subplots()).get_ylabel()
    'accuracy'
    """
    curve = getattr(search, "curve_", getattr(search, "tuning_", search))
    if not isinstance(curve, Curve):
        raise ValueError("There is no score against k: pass a model that was tuned over k.")
    ax, ks, sign = axes(ax), curve.ks, -1 if curve.name.startswith("neg_") else 1
    mean, error, marker = sign * curve.mean, np.nan_to_num(curve.spread), "." * (len(ks) <= 60)
    ax.plot(ks, mean, marker=marker, color=BLUE, label="validation")
    if error.any():
        band = mean - error, mean + error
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
    """Plot the confusion matrix, shaded by the share of each actual class.

    Of more than 12 classes, those with the most rows are shown.

    Parameters
    ----------
    evaluation : Evaluation
        What `nearkin.evaluate` returns for a classifier.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default on a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    plot_roc : The errors at every threshold.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import KNNClassifier, evaluate
    >>> X, y = np.arange(40.0).reshape(10, 4), ["a"] * 5 + ["b"] * 5
    >>> evaluation = evaluate(KNNClassifier(3).fit(X, y), X, y)
    >>> plot_confusion(evaluation, Figure().subplots()).get_xlabel()
    'predicted'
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
    """Plot the ROC curve of the positive class, or of each of up to 10 classes against the rest.

    Parameters
    ----------
    evaluation : Evaluation
        What `nearkin.evaluate` returns for a classifier that gives probabilities.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default on a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    plot_confusion : The errors of the predicted classes.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import KNNClassifier, evaluate
    >>> X, y = np.arange(40.0).reshape(10, 4), ["a"] * 5 + ["b"] * 5
    >>> evaluation = evaluate(KNNClassifier(3).fit(X, y), X, y)
    >>> plot_roc(evaluation, Figure().subplots()).get_ylabel()
    'found (sensitivity)'
    """
    predictions = evaluation.predictions
    if predictions.classes is None or predictions.probabilities is None:
        raise ValueError("A ROC curve needs classes and their probabilities.")
    actual, sizes = recode(predictions.actual, predictions.classes), evaluation.per_class["rows"]
    if np.count_nonzero(sizes) < 2:
        raise ValueError("A ROC curve needs rows of at least two classes.")
    codes = np.sort(np.argsort(-sizes, kind="stable")[: min(_MOST_CURVES, np.count_nonzero(sizes))])
    if len(sizes) == 2:
        codes = np.flatnonzero(predictions.classes == predictions.positive)
    ax, lines, names = axes(ax), [], []
    ax.plot([0, 1], [0, 1], color=GREY, linestyle=":", linewidth=1)
    for code in codes:
        false, true, _ = roc_curve(actual == code, predictions.probabilities[:, code])
        kept = np.linspace(0, len(false) - 1, min(len(false), _MOST_CORNERS)).round().astype(int)
        lines += ax.plot(false[kept], true[kept], color=BLUE if len(codes) == 1 else None)
        area = evaluation.scores["roc_auc"] if len(sizes) == 2 else auc(false, true)
        names.append(f"{label(predictions.classes[code], 16)}: AUC {area:.3f}")
    ax.legend(lines, names, frameon=False, loc="lower right", fontsize="small")
    ax.set(xlabel="false alarms (1 - specificity)", ylabel="found (sensitivity)")
    return ax


def plot_gains(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    """Plot the share of the positive class that is among the rows of highest probability.

    Parameters
    ----------
    evaluation : Evaluation
        What `nearkin.evaluate` returns for 50 rows or more of two classes, with probabilities.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default on a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on. A dot marks the rows that the model flags.

    See Also
    --------
    plot_calibration : Whether the probabilities mean what they say.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import evaluate
    >>> risks = np.linspace(0, 1, 50)
    >>> evaluation = evaluate(risks > 0.7, risks > 0.5, probabilities=risks)
    >>> plot_gains(evaluation, Figure().subplots()).get_ylabel()
    'share of True found'
    """
    decisions, ax = _with_bands(evaluation), axes(ax)
    tops, captured, _, _ = np.array(decisions.bands).T
    ax.plot([0, 1], [0, 1], color=GREY, linestyle=":", linewidth=1)
    ax.plot([0, *tops], [0, *captured], color=BLUE)
    outcome = decisions.outcome
    ax.plot(outcome.flagged_share, outcome.recall, "o", color=ORANGE, label="flagged")
    ax.legend(frameon=False, loc="lower right", fontsize="small")
    found = f"share of {label(decisions.positive, 16)} found"
    ax.set(xlabel="share of rows, highest probability first", ylabel=found)
    return _in_percent(ax)


def plot_calibration(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    """Plot how often the positive class occurs against its probability, by tenths of the rows.

    Parameters
    ----------
    evaluation : Evaluation
        What `nearkin.evaluate` returns for 50 rows or more of two classes, with probabilities.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default on a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    plot_gains : How well the probabilities rank the rows.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import evaluate
    >>> risks = np.linspace(0, 1, 50)
    >>> evaluation = evaluate(risks > 0.7, risks > 0.5, probabilities=risks)
    >>> plot_calibration(evaluation, Figure().subplots()).get_ylabel()
    'actual share'
    """
    decisions, ax = _with_bands(evaluation), axes(ax)
    _, _, predicted, observed = np.array(decisions.bands).T
    highest = max(predicted.max(), observed.max())
    ax.plot([0, highest], [0, highest], color=GREY, linestyle=":", linewidth=1)
    ax.plot(predicted, observed, "o-", color=BLUE, markersize=4)
    ax.set(xlabel=f"probability of {label(decisions.positive, 16)}", ylabel="actual share")
    return _in_percent(ax)


def _with_bands(evaluation: Evaluation) -> Decisions:
    if evaluation.decisions is None or not evaluation.decisions.bands:
        raise ValueError("This plot needs probabilities of two classes, for at least 50 rows.")
    return evaluation.decisions


def _in_percent(ax: Axes) -> Axes:
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter(PercentFormatter(1))
    return ax


def plot_predictions(evaluation: Evaluation, ax: Axes | None = None, *, output: int = 0) -> Axes:
    """Plot predicted against actual values.

    Of more than 1,500 rows, the ten worst and a sample of the others are shown.

    Parameters
    ----------
    evaluation : Evaluation
        What `nearkin.evaluate` returns for a regressor.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default on a new pyplot figure.
    output : int, default=0
        The position of the target to show, if there are several.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    plot_confusion : The same comparison for classes.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import KNNRegressor, evaluate
    >>> X, y = np.arange(10.0)[:, None], np.arange(10.0)
    >>> evaluation = evaluate(KNNRegressor(2).fit(X, y), X, y)
    >>> plot_predictions(evaluation, Figure().subplots()).get_ylabel()
    'predicted'
    """
    predictions = evaluation.predictions
    if predictions.classes is not None:
        raise ValueError("These predictions are classes; use plot_confusion.")
    actual, predicted = (
        np.column_stack([v])[:, output] for v in (predictions.actual, predictions.predicted)
    )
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
    """Plot a bar for each of the most important columns, with an error bar if there is one.

    Parameters
    ----------
    importance : Importance
        From `permutation_importance`, `filter_importance` or `column_spread`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default on a new pyplot figure.
    top : int, default=15
        The most columns to show.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    nearkin.report.plot_image : Importance by pixel.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> importance = column_spread({"area": [70, 80, 150], "rooms": [2, 3, 5]})
    >>> len(plot_importance(importance, Figure().subplots()).patches)
    2
    """
    ax, shown = axes(ax), importance.order()[:top][::-1]
    values, ticks = importance.values[shown], np.arange(len(shown))
    longest = 1.2 * values[np.isfinite(values)].max(initial=1)  # a perfect line has infinite |t|
    lengths = np.minimum(values, longest) - importance.floor
    errors = None if importance.spread is None else importance.spread[shown]
    ax.barh(ticks, lengths, 0.7, importance.floor, xerr=errors, color=BLUE, ecolor=GREY)
    ax.set_yticks(ticks, [label(importance.names[at], 24) for at in shown])
    ax.xaxis.set(major_locator=MaxNLocator(4), major_formatter=plain_numbers())
    ax.set_xlabel(importance.measure)
    ax.tick_params("y", length=0)
    return ax


def plot_spread(X: TableLike | Importance, ax: Axes | None = None) -> Axes:
    """Plot a histogram of the standard deviations of a table's columns.

    Parameters
    ----------
    X : table or Importance
        A table, or what `column_spread` returns for it.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default on a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    plot_importance : The same values as a bar for each column.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> plot_spread({"area": [70, 80, 150], "rooms": [2, 3, 5]}, Figure().subplots()).get_ylabel()
    'columns'
    """
    spread = X if isinstance(X, Importance) else column_spread(X)
    ax = axes(ax)
    ax.hist(spread.values[np.isfinite(spread.values)], 30, color=BLUE, edgecolor="white")
    ax.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
    ax.set(xlabel=spread.measure, ylabel="columns")
    return ax
