"""From a distance's name and the training rows to a fitted distance."""

from collections.abc import Mapping
from contextlib import nullcontext
from numbers import Real
from typing import Any

import numpy as np

from nearkin._utils.errors import Message, Setting
from nearkin._utils.jit import aligned, frozen_record
from nearkin._utils.parallel import one_blas_thread
from nearkin._utils.simd import WIDTH, padded
from nearkin._utils.typing import Floats
from nearkin.distances import statistics
from nearkin.distances import terms as formulas
from nearkin.distances.function import FunctionDistance
from nearkin.distances.metrics import (
    BuiltinDistance,
    Distance,
    arranged,
    level_table,
    needs_dense,
    refuse_missing,
)
from nearkin.distances.missing import MissingValues
from nearkin.distances.points import Points, Scales
from nearkin.distances.registry import (
    BUILTIN_METRICS,
    SCIPY_IS_METRIC,
    BuiltinMetric,
    Metric,
    metric_name,
)
from nearkin.distances.terms import DEGREE, EARTH_KM, Terms

_FORMULA_BY_POWER = {2: formulas.SQUARES, 1: formulas.ABSOLUTE, np.inf: formulas.LARGEST}
_SINGULAR = 1e-12  # a direction with less than this share of the largest variance has none


def fit_distance(
    metric: Metric,
    points: Points,
    scales: Scales | None = None,
    p: float | None = 2,
    params: Mapping[str, Any] | None = None,
    over: statistics.Over | None = None,
    complete: bool = False,
) -> Distance:
    """Fit a distance to the training rows.

    Parameters
    ----------
    metric : str or callable
        One of `METRICS` or an alias of one, or a function of two vectors.
    points : Points
        The training rows; or a sample of them, if ``over`` is given.
    scales : Scales, optional
        How much a difference counts in each coordinate. By default nothing is scaled.
    p : float, default=2
        The power of the Minkowski distance.
    params : dict, optional
        The user's ``metric_params``: ``w`` (a weight for each coordinate), ``p``, ``V`` or ``VI``
        as in scikit-learn, or a function's keyword arguments.
    over : callable, optional
        Applies a function to each shard, where the training rows are spread over a cluster.
    complete : bool, default=False
        Whether the rows are known to have no missing value, which saves a pass over them.

    Returns
    -------
    Distance

    Examples
    --------
    >>> points = Points.of([[0.0, 0.0], [3.0, 4.0]])
    >>> fit_distance("euclidean", points).pairs(points, points, np.array([0]), np.array([1]))
    array([5.])
    """
    name, params = metric_name(metric), dict(params or {})
    if callable(metric):
        return FunctionDistance(metric, params, is_metric=True)
    if name == "precomputed" and points.numbers.shape[1] != points.n_rows:
        raise ValueError(f"Precomputed distances must be square; got {points.numbers.shape}.")
    if name in SCIPY_IS_METRIC or name == "precomputed":
        return FunctionDistance(name, params, SCIPY_IS_METRIC.get(name, False))
    builtin = BUILTIN_METRICS[name]
    taken = builtin.parameters
    for key in params:
        if key not in taken and params[key] is not None:
            raise ValueError(
                f"The {name} distance has no parameter {key!r}; it takes "
                f"{' and '.join(map(repr, taken)) or 'none'} in metric_params."
            )
    is_sparse = points.is_sparse
    if is_sparse and not builtin.sparse:
        raise needs_dense(name)
    points = arranged(name, points, is_sparse)
    if scales is None or builtin.angle_unit:
        scales = Scales.plain(points)
    d = points.numbers.shape[1]
    origin = np.zeros(d) if is_sparse else statistics.origin(points)
    has_missing = (
        np.zeros(len(scales.weights), bool)
        if complete
        else statistics.missing_by_coordinate(points)
    )
    if over is None or builtin.angle_unit:
        over = statistics.over_blocks(points)
    else:
        has_missing = np.any(list(over(statistics.missing_by_coordinate)), axis=0)
    incomplete = has_missing.nonzero()[0]
    if len(incomplete) and (is_sparse or not builtin.mixed):
        refuse_missing(name, points, has_missing)
    p = builtin.p or params.get("p", p)
    terms = _terms(builtin, _checked_power(p), scales, params, origin, over)
    terms = frozen_record(terms._replace(has_missing=bool(len(incomplete))))
    is_metric = builtin.is_metric and terms.power >= 1
    missing = MissingValues.learn(terms, incomplete, origin, over)
    return BuiltinDistance(name, is_metric, is_sparse, terms, origin, missing)


def distance_from_state(state: dict[str, Any]) -> Distance:
    """Rebuild a distance from its `Distance.state`."""
    if state["kind"] == "function":
        return FunctionDistance(state["metric"], state["keywords"], state["is_metric"])
    return BuiltinDistance.from_state(state)


def _checked_power(p: object) -> float:
    if not isinstance(p, Real) or not float(p) > 0:
        raise ValueError(f"Minkowski's power p must be a number above 0; got {p!r}.")
    return float(p)


def _per_column(params: Mapping[str, Any], key: str, count: int) -> Floats:
    if params.get(key) is None:
        return np.ones(count)
    values = np.asarray(params[key], float)
    if values.shape != (count,) or not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(
            Message(
                f"metric_params[{key!r}] must hold a number, zero or more, for each of the {count} "
                f"columns in the distance; got {params[key]!r}. ",
                Setting("columns"),
                " sets weights by name.",
            )
        )
    return values


def _inverse(values: Floats) -> Floats:
    return np.divide(1, values, out=np.zeros(len(values)), where=values > 0)


def _terms(
    builtin: BuiltinMetric,
    p: float,
    scales: Scales,
    params: Mapping[str, Any],
    origin: Floats,
    over: statistics.Over,
) -> Terms:
    """Combine the scales, the weights and statistics of the rows into what the kernels read."""
    d, c = len(scales.numbers), len(scales.levels)
    weights = scales.weights * _per_column(params, "w", len(scales.weights))
    formula = (
        _FORMULA_BY_POWER.get(p, formulas.POWER) if builtin.formula is None else builtin.formula
    )
    power, in_radians = 1.0 if p == np.inf else p, builtin.angle_unit == "radians"
    number_scales, place_scales = weights[:d], weights[d + c :]
    starts, level_terms = level_table(formula, weights, scales, power)
    if formula in (formulas.UNEQUAL, formulas.GOWER, formulas.JACCARD):
        unseen = weights[: d + c]
        if formula == formulas.GOWER:
            widths, angles = statistics.ranges(over, d)
            number_scales = number_scales * _inverse(widths)
            place_scales = place_scales * _inverse(angles)
    else:
        means = np.add.reduceat(level_terms, starts[:-1]) / (starts[1:] - starts[:-1])
        mismatch = means * (1 if p == np.inf else 2)
        unseen = np.concatenate([number_scales * scales.unseen**power, mismatch])
        number_scales = number_scales ** (1 / power) * scales.numbers
        place_scales = place_scales ** (1 / power) * scales.places * (1 if in_radians else EARTH_KM)
    if builtin.divides_by_sd:
        if params.get("V") is None:
            count, _, variance = statistics.moments(over, np.arange(d), origin, number_scales)
            params = {"V": variance * count / np.maximum(count - 1, 1)}
        number_scales = number_scales * _inverse(_per_column(params, "V", d)) ** 0.5
    whitening = np.empty((0, 0))
    if formula == formulas.WHITENED:
        with one_blas_thread() if d <= 128 else nullcontext():
            whitening = _whitening(number_scales, params, origin, over)
    return Terms(
        formula=formula,
        power=power if builtin.takes_root else 1.0,
        has_missing=False,
        scales=np.concatenate([number_scales, np.zeros(padded(d) - d)]),
        weights=weights,
        unseen=np.concatenate([unseen, np.zeros(WIDTH)]),
        level_starts=starts,
        level_terms=level_terms,
        place_scales=place_scales,
        place_unit=1.0 if in_radians else DEGREE,
        whitening=whitening,
    )


def _whitening(
    scales: Floats, params: Mapping[str, Any], origin: Floats, over: statistics.Over
) -> Floats:
    """Return W such that Mahalanobis distance is the length of ``difference @ W``."""
    d = len(scales)
    key = "VI" if params.get("VI") is not None else "V"
    if params.get(key) is None:  # scales cancel, but a column of weight 0 is left out
        scales = np.sign(scales)
        matrix: Any = statistics.covariance(over, origin) * scales * scales[:, None]
    else:
        matrix = np.asarray(params[key], float)
    if matrix.shape != (d, d) or not np.isfinite(matrix).all():
        raise ValueError(
            f"Mahalanobis distance needs a finite {d} x {d} matrix {key}; got shape {matrix.shape}."
        )
    # Taking out each column's own scale first keeps a column in small units from looking singular.
    sd = np.abs(np.diag(matrix)) ** 0.5
    inverse_sd = _inverse(sd)
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2 * inverse_sd * inverse_sd[:, None])
    if values[0] < -1e-8 * abs(values[-1]):
        raise ValueError(f"Mahalanobis distance needs {key} to be positive semi-definite.")
    kept = values > _SINGULAR * values[-1]
    sign, column_factors = (1, sd) if key == "VI" else (-1, inverse_sd)
    factor = vectors[:, kept] * values[kept] ** (sign / 2) * (column_factors * scales)[:, None]
    triangle = np.linalg.qr(factor.T).R.T
    whitening = aligned((d, triangle.shape[1] + -triangle.shape[1] % (4 * WIDTH)))
    whitening[:, : triangle.shape[1]] = triangle
    return whitening
