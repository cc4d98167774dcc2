"""Continue a column's curve past its training range, as far as a backtest supports.

The backtest hides the rows past a cutoff, fits a line to the partial residuals before it, and
forecasts the hidden rows. That is repeated for several cutoffs, as in rolling-origin evaluation
(Tashman 2000). A curve goes on only if those forecasts beat holding it level.

The result is plain data: one more knot past an end of the column, with no rows at it. Past that
knot a curve is level, so a mistyped value earns a bounded adjustment.
"""

from dataclasses import replace
from decimal import ROUND_DOWN, Context
from typing import NamedTuple

import numpy as np

from nearkin._utils.parallel import map_tasks
from nearkin._utils.typing import Floats
from nearkin.auto.basis import SplineBasis, interpolate
from nearkin.auto.derived import CALENDAR_YEARS, DAYS_IN_YEAR
from nearkin.auto.embedding import Embedding
from nearkin.auto.parameters import AdditiveModel, Parameters
from nearkin.auto.training_data import TrainingData
from nearkin.core.conformal import heaped_ends

_CUTOFFS = (0.5, 0.65, 0.8)  # as shares of the column's range
_WINDOWS = (1.0, 0.5, 0.25)  # how much of that range before a cutoff a line is fitted to
_FEWEST_ROWS = 8  # on each side of a cutoff
_LEAST_SKILL = 0.5  # the share of a level forecast's squared bias that a line must remove
_LEAST_SKILL_IN_A_SEASON = 0.9
_SIGNIFICANT = 3.0  # standard errors
_LEAST_RELATIVE_ERROR = 0.15  # of the continued part of a curve
_MOST_LOG_RISE = float(np.log(2))
_SHORTER_WINDOW_COST = 1.5  # a shorter window must do this much better
_NEAR_YEARS = 3.0  # a time is not far until this long after the last, however short the history
_TIME_WEIGHT = 1e-4  # of a time's usual part in the distance; not 0, as coordinates must rise


class Trend(NamedTuple):
    """How a curve goes on past one end of its column.

    Attributes
    ----------
    reach : float
        How far it goes on, in the column's units.
    rise : float
        How much it changes over that distance.
    error : float
        The standard error of ``rise``.
    """

    reach: float
    rise: float
    error: float


class _Line(NamedTuple):
    """A least-squares line, with its ``level`` at the last value that it was fitted to."""

    level: float
    slope: float
    slope_error: float


def extend_trends(parameters: Parameters, data: TrainingData) -> Parameters:
    """Return parameters, which were fitted to ``data``, with their curves continued.

    A later time also all but stops counting as distance, since no training row can be near it.
    """
    gam, basis = parameters.gam, parameters.gam.basis
    years, is_log = _time_columns(basis, data), gam.link == "log"
    trends = {(column, 1): Trend(float(np.ptp(basis.knots[column])), 0, 0) for column in years}
    if gam.link == "softmax":
        return _with_knots(parameters, trends, years)
    targets, positions = np.log(data.y) if is_log else data.y, basis.positions(data.points)
    scores = basis.design_matrix(positions) @ gam.coefficients[:-1, 0] + gam.coefficients[-1, 0]

    def trends_of(column: int) -> dict[tuple[int, int], Trend]:
        values = basis.values(data.points, column)
        own = interpolate(gam.coefficients, positions[:, column])[:, 0]
        partial, known = targets - scores + own, np.flatnonzero(np.isfinite(values))
        known, found = known[np.argsort(values[known], kind="stable")], {}
        for side in (-1, 1):
            rows = known[::side]
            if trend := _find_trend(side * values[rows], partial[rows], years.get(column)):
                found[column, side] = _at_most_double(trend) if is_log else trend
        return found

    columns = [at for at in _number_columns(basis, data) if at in years or at in gam.active_columns]
    for found in map_tasks(trends_of, columns, len(targets) * 1e-7):
        trends |= found
    rises = np.array([trend.rise for trend in trends.values()])
    headroom = _headroom(-targets, -scores, -rises), _headroom(targets, scores, rises)
    return _with_knots(replace(parameters, headroom=headroom), trends, years)


def _number_columns(basis: SplineBasis, data: TrainingData) -> list[int]:
    """Return the basis's columns of plain numbers or dates that vary."""
    sources, width = basis.sources, data.points.numbers.shape[1]
    cyclic = np.isin(sources, data.cycles) | np.isin(sources - 1, data.cycles)
    plain = (sources < width) & ~cyclic & ~basis.is_derived
    return [at for at, knots in enumerate(basis.knots) if len(knots) > 1 and plain[at]]


def _time_columns(basis: SplineBasis, data: TrainingData) -> dict[int, float]:
    """Return the columns of dates or of calendar years, each with a year's length in its units."""
    years, (earliest, latest) = {}, CALENDAR_YEARS
    for column in _number_columns(basis, data):
        if basis.sources[column] in data.dates:
            years[column] = DAYS_IN_YEAR
        elif earliest <= basis.knots[column][0] < basis.knots[column][-1] <= latest:
            years[column] = 1.0
    return years


def _find_trend(values: Floats, residuals: Floats, year: float | None) -> Trend | None:
    """Backtest the whole range and, if a time trend has turned, its later parts.

    A season can pass for a trend, so no part is shorter than a ``year``, and a whole range that is
    must be all but straight.
    """
    short = year is not None and len(values) > 0 and values[-1] - values[0] < 0.95 * year
    whole = _backtest(values, residuals, _LEAST_SKILL_IN_A_SEASON if short else _LEAST_SKILL)
    if whole is None or whole.rise or year is None:
        return whole
    for length in (whole.reach / 2, whole.reach / 4):
        length = max(length, year)
        start = values.searchsorted(values[-1] - length)
        part = _backtest(values[start:], residuals[start:]) if start else None
        if part and part.rise:  # a trend that has turned once may turn again
            reach = min(2 * length, whole.reach)
            return Trend(reach, part.rise * reach / part.reach, whole.error * reach / whole.reach)
    return whole


def _backtest(values: Floats, residuals: Floats, least_skill: float = _LEAST_SKILL) -> Trend | None:
    """Return how ``residuals`` go on past the last of the ascending ``values``.

    The rise is 0 if no line forecast well, and the result is None if too few rows could tell.
    """
    if len(values) < 3 * _FEWEST_ROWS:
        return None
    outliers = len(values) // 100
    low, high = values[outliers], values[-1 - outliers]
    ends = np.unique(values.searchsorted(low + (high - low) * np.array(_CUTOFFS), "right"))
    ends = ends[(ends >= _FEWEST_ROWS) & (ends <= len(values) - _FEWEST_ROWS)]
    if high == low or not len(ends):
        return None
    x = (values - low) / (high - low)
    # For each cutoff: the slope that each window forecast, the hidden rows' slope, its variance.
    forecast, (actual, variance) = np.zeros((len(_WINDOWS), len(ends))), np.zeros((2, len(ends)))
    for at, end in enumerate(ends):
        lines = [_fit_line(x[:end], residuals[:end], window) for window in _WINDOWS]
        ahead, change = x[end:] - x[end - 1], residuals[end:] - lines[-1].level
        forecast[:, at] = [line.slope for line in lines]
        actual[at] = ahead @ change / (ahead @ ahead)
        variance[at] = np.mean((change - actual[at] * ahead) ** 2) / (ahead @ ahead)
    errors, level_error = np.square(forecast - actual).mean(1), np.square(actual).mean()
    noise = variance.mean()
    best = int(np.argmin((errors + noise) * _SHORTER_WINDOW_COST ** np.arange(len(errors))))
    line, recent = (_fit_line(x, residuals, _WINDOWS[at]) for at in (best, -1))

    # If the last rows have left the line by more than earlier ones did, keep what both agree on.
    slope, turn = line.slope, abs(recent.slope - line.slope)
    usual_turn = np.sqrt(np.square(forecast[-1] - forecast[best]).mean())
    turned = turn > max(_SIGNIFICANT * recent.slope_error, 2 * usual_turn)
    if turned:
        slope = float(np.median([0, line.slope, recent.slope]))
    if (
        errors[best] < (1 - least_skill) * level_error
        and level_error > _SIGNIFICANT**2 * noise
        and abs(slope) > _SIGNIFICANT * (recent if turned else line).slope_error
    ):
        error = max(np.sqrt(errors[best]), turn * turned, _LEAST_RELATIVE_ERROR * abs(slope))
        return Trend(float(values[-1] - low), slope * x[-1], float(error * x[-1]))
    return Trend(float(high - low), 0.0, float(np.sqrt(max(level_error - noise, 0))))


def _fit_line(x: Floats, y: Floats, window: float) -> _Line:
    """Fit a line to the last ``window`` of the ascending ``x``: at least a few rows, two values."""
    last = x[-1]
    start = min(x.searchsorted(last - window), x.searchsorted(last) - 1, len(x) - _FEWEST_ROWS)
    start = x.searchsorted(x[max(start, 0)])
    x, y = x[start:], y[start:]
    centred, mean = x - x.mean(), y.mean()
    squares = centred @ centred
    if x[0] == last:
        return _Line(mean, 0.0, np.inf)
    slope = centred @ y / squares
    residuals = y - mean - slope * centred
    error = np.sqrt(residuals @ residuals / (len(x) - 2) / squares)
    return _Line(mean + slope * centred[-1], float(slope), float(error))


def _at_most_double(trend: Trend) -> Trend:
    """Shorten a trend in logarithms so that it at most doubles or halves a value."""
    share = _MOST_LOG_RISE / max(abs(trend.rise), _MOST_LOG_RISE)
    error = min(trend.error * share, _MOST_LOG_RISE / 2)
    return Trend(trend.reach * share, trend.rise * share, error)


def _headroom(targets: Floats, scores: Floats, rises: Floats) -> float:
    """Return how far a prediction may exceed the greatest target, on the scores' scale.

    The trends may take it there. So may a new combination of values, if the curves predict the top
    tenth of the targets much better than a cap below that tenth does. Neither passes a
    greatest target that many rows share, which is the end of a scale.
    """
    greatest, cap = targets.max(), np.quantile(targets, 0.9)
    if greatest in heaped_ends(targets):
        return 0.0
    above = scores > cap
    capped, free = (np.square(targets[above] - guess).sum() for guess in (cap, scores[above]))
    combined = greatest - cap if free < capped / 4 else 0
    room = float(rises.max(initial=0) + combined)
    return float(Context(2, ROUND_DOWN).create_decimal(room))  # in full, it would tell a target


def _with_knots(
    parameters: Parameters, trends: dict[tuple[int, int], Trend], years: dict[int, float]
) -> Parameters:
    """Add a knot for each trend, which is keyed by its column and its side, -1 or 1.

    A time whose trend stops soon gets a second knot, up to which only its error grows.
    """
    embedding, basis = parameters.embedding, parameters.gam.basis
    hyperparameters, curves = parameters.hyperparameters, parameters.gam.coefficients
    limit = parameters.gam.residual_limit
    if not hyperparameters.strength and any(trend.rise for trend in trends.values()):
        hyperparameters, curves = hyperparameters._replace(strength=1.0), np.zeros_like(curves)
        limit = np.inf  # with no curves there are no residuals
    knots, added = list(basis.knots), []
    for (column, side), trend in sorted(trends.items()):
        span, slope, pieces = basis.span(column), embedding.mean_slopes[column], [trend]
        if side > 0 and column in years:
            slope *= _TIME_WEIGHT
            if (more := _NEAR_YEARS * years[column] / trend.reach) > 1.01:
                error = np.hypot(trend.error * more**0.5, trend.rise * (more**0.5 - 1))
                pieces.append(Trend(trend.reach * more, trend.rise, error))
        end = span.start if side < 0 else span.stop - 1
        edge, origin = basis.knots[column][end - span.start], embedding.coordinates[end]
        for reach, rise, error in pieces:
            knot, coordinate = edge + side * reach, origin + side * reach * slope
            if coordinate != origin and knot != edge:
                knots[column] = np.sort(np.append(knots[column], knot))
                # A trend counts in full, whatever the strength of the adjustments.
                height = curves[end] + rise / (hyperparameters.strength or 1)
                added.append((end + (side > 0), coordinate, height, error))
    if not added:
        return parameters
    indices, coordinates, heights, errors = map(np.array, zip(*added, strict=True))
    embedding = Embedding(
        replace(basis, knots=knots),
        np.insert(embedding.coordinates, indices, coordinates),
        np.insert(embedding.mismatch_costs, indices, 0),
        np.insert(embedding.frequencies, indices, 0),
    )
    curves = np.insert(curves, indices, heights, 0)
    trend_errors = np.insert(np.zeros(len(basis.column_of)), indices, errors)
    gam = AdditiveModel(embedding.basis, curves, parameters.gam.link, trend_errors, limit)
    return Parameters(embedding, gam, hyperparameters, parameters.headroom)
