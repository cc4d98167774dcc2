"""A query and its comparables, by latitude and longitude."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from nearkin._utils.typing import Floats
from nearkin.explain import Explanation
from nearkin.report.site_map import coordinate_columns, read_degrees
from nearkin.report.style import BLUE, INK, ORANGE, axes, label

_MOST_LABELLED = 25


def plot_map(
    explanation: Explanation,
    query: int = 0,
    ax: Axes | None = None,
    *,
    coordinates: tuple[str | int, str | int] | None = None,
) -> Axes:
    """Plot one query and its comparables by latitude and longitude, true to scale.

    A comparable's size shows its weight, and its number is its rank by distance.

    Parameters
    ----------
    explanation : Explanation
        What a model's ``explain`` returns.
    query : int, default=0
        The position of the query to show.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default on a new pyplot figure.
    coordinates : (latitude column, longitude column), optional
        By default those of the model's place or distance, or the columns so named.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    nearkin.report.write_explanations : Pages with a map of the other training rows too.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import KNNRegressor
    >>> model = KNNRegressor(2).fit({"lat": [42.0, 42.1], "lon": [-93.6, -93.7]}, [200, 300])
    >>> explanation = model.explain({"lat": [42.05], "lon": [-93.6]})
    >>> plot_map(explanation, ax=Figure().subplots()).get_xlabel()
    'longitude'
    """
    explanation = explanation[query]
    degrees = locate(explanation, coordinates)
    if degrees is None:
        raise ValueError(
            "There is nothing to map: neither the case nor its comparables have coordinates. "
            "Name the columns with coordinates=(latitude, longitude)."
        )
    known = ~np.isnan(degrees.sum(1))
    centre = degrees[known][0]
    latitude = degrees[:, 0]
    longitude = centre[1] + (degrees[:, 1] - centre[1] + 180) % 360 - 180  # across the date line
    ax, weights = axes(ax), explanation.weights / (explanation.weights.max(initial=0) or 1)
    sizes = 30 + 150 * np.nan_to_num(weights)
    ax.scatter(longitude[1:], latitude[1:], sizes, BLUE, alpha=0.55, lw=0, label="comparables")
    if known[0]:
        ax.scatter(longitude[0], latitude[0], 150, ORANGE, marker="*", lw=0, label="this case")

    # Comparables that would overprint share a label.
    aspect = max(np.cos(np.radians(centre[0])), 0.01)
    flat = np.column_stack([longitude * aspect, latitude])
    near = 0.06 * np.ptp(flat[known], axis=0).max()
    labels: dict[int, list[str]] = {}
    for at in np.flatnonzero(known[1:])[:_MOST_LABELLED] + 1:
        beside = (other for other in labels if np.hypot(*(flat[other] - flat[at])) <= near)
        labels.setdefault(next(beside, at), []).append(str(at))
    for at, numbers in labels.items():
        text, point = label(", ".join(numbers), 20), (longitude[at], latitude[at])
        ax.annotate(text, point, (6, 6), textcoords="offset points", color=INK, size="small")

    ax.margins(0.18)
    ax.set_aspect(1 / aspect, "datalim")
    ax.xaxis.set(major_locator=MaxNLocator(3), major_formatter=FuncFormatter(_degrees))
    ax.yaxis.set(major_locator=MaxNLocator(4), major_formatter=FuncFormatter(_degrees))
    ax.set(xlabel="longitude", ylabel="latitude")
    ax.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax


def _degrees(value: float, _: int) -> str:
    return f"{round(value if abs(value) <= 180 else (value + 180) % 360 - 180, 7):.9g}"


def locate(
    explanation: Explanation, names: tuple[str | int, str | int] | None = None
) -> Floats | None:
    """Return the latitude and longitude of one query, then of its comparables; None if unknown."""
    columns = names or coordinate_columns(explanation)
    if not columns:
        return None
    tables = explanation.cases, explanation.comparables
    degrees = np.vstack([read_degrees(explanation, one, columns, not names) for one in tables])
    return None if np.isnan(degrees).all() else degrees
