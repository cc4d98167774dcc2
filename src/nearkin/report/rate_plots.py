"""Plot what each value of a column is worth to an Auto model."""

from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import FuncFormatter, MaxNLocator

from nearkin.auto import AutoKNNClassifier, AutoKNNRegressor, Rate, Rates
from nearkin.auto.rates import commonest
from nearkin.report.style import BLUE, GREY, ORANGE, axes, label, plain_numbers
from nearkin.table.column import to_dates

_MOST_LEVELS = 12


def plot_rates(
    model: AutoKNNRegressor | AutoKNNClassifier | Rates,
    column: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a column's curve: what each of its values adds, other things being equal.

    A number or a date is a line, measured from the typical case. The categories are dots with their
    95% margins, measured from the commonest. A rate that the user gave is orange.

    Parameters
    ----------
    model : Auto model or Rates
        A fitted model, or its ``rates_``.
    column : str, optional
        By default, the first of the rates.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default on a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    nearkin.auto.Rates : The same, as a table.

    Examples
    --------
    >>> import numpy as np
    >>> from matplotlib.figure import Figure
    >>> area, age = np.random.default_rng(0).uniform(50, 150, (2, 300))
    >>> model = AutoKNNRegressor().fit({"area": area, "age": age}, 3 * area - age)
    >>> plot_rates(model, "age", Figure().subplots()).get_xlabel()
    'age'
    """
    rates = model if isinstance(model, Rates) else getattr(model, "rates_", None)
    if not rates:
        raise ValueError("There are no rates to plot: pass an Auto model that makes adjustments.")
    rate, ax = rates[next(iter(rates)) if column is None else column], axes(ax)
    colour = ORANGE if rate.source == "user" else BLUE
    if rate.curve is None:
        _plot_levels(ax, rate, colour)
    else:
        _plot_curve(ax, rate, colour)
    worth = ax.xaxis if rate.curve is None else ax.yaxis
    points = FuncFormatter(lambda value, _: f"{100 * value:.10g}")
    worth.set_major_locator(MaxNLocator(5))
    worth.set_major_formatter(plain_numbers() if rates.class_name is None else points)
    unit = "worth" if rates.class_name is None else f"points of {label(rates.class_name)}"
    worth.set_label_text(unit if rate.curve is not None else f"{label(rate.column)}: {unit}")
    return ax


def _plot_curve(ax: Axes, rate: Rate, colour: str) -> None:
    assert rate.curve is not None
    values, amounts = rate.curve.T
    ax.axhline(0, color=GREY, linewidth=0.8)
    if isinstance(rate.low, str):
        ax.plot(to_dates(values), amounts, color=colour)
        locator = AutoDateLocator(minticks=3, maxticks=6)  # type: ignore[no-untyped-call]
        formatter = ConciseDateFormatter(locator)  # type: ignore[no-untyped-call]
        ax.xaxis.set(major_locator=locator, major_formatter=formatter)
    else:
        ax.plot(values, amounts, color=colour, marker="." * (len(values) <= 15))
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=not (values % 1).any()))
        if values[-1] >= 10_000:  # a smaller number may be a year
            ax.xaxis.set_major_formatter(plain_numbers())
    ax.set_xlabel(label(rate.column))


def _plot_levels(ax: Axes, rate: Rate, colour: str) -> None:
    levels = commonest(rate.levels, _MOST_LEVELS) or [rate]
    amounts, margins = ([one.amount or 0 for one in levels], [one.margin or 0 for one in levels])
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.errorbar(amounts, range(len(levels)), xerr=margins, fmt="o", markersize=4, color=colour)
    ax.set_yticks(range(len(levels)), [label(rate.label_of(one), 22) for one in levels])
    ax.set_ylim(-0.6, len(levels) - 0.4)
    ax.set_title(f"against {label(rate.against)}" if rate.levels else "", fontsize="medium")
