"""From a distance's name and the training rows to a fitted distance."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from numbers import Real
from typing import Any

import numpy as np

from nearkin._utils.errors import Message, Setting, unknown
from nearkin._utils.jit import aligned, frozen_record
from nearkin._utils.parallel import one_blas_thread
from nearkin._utils.simd import WIDTH, padded
from nearkin._utils.typing import Floats
from nearkin.distances import statistics
from nearkin.distances import terms as kinds
from nearkin.distances.function import SCIPY_IS_METRIC, FunctionDistance
from nearkin.distances.metrics import (
    ON_THE_GLOBE,
    BuiltinDistance,
    Distance,
    arranged,
    level_table,
    needs_dense,
    refuse_gaps,
)
from nearkin.distances.missing import Gaps
from nearkin.distances.points import Points, Scales
from nearkin.distances.shortlist import SHORTLISTS
from nearkin.distances.terms import DEGREE, EARTH_KM, Terms

Metric = str | Callable[..., float]

_POWERS = {"euclidean": 2, "sqeuclidean": 2, "seuclidean": 2, "manhattan": 1, "chebyshev": np.inf}
_KINDS = {
    "hamming": kinds.UNEQUAL,
    "gower": kinds.GOWER,
    "cosine": kinds.COSINE,
    "jaccard": kinds.JACCARD,
    "mahalanobis": kinds.WHITENED,
    "haversine": kinds.ABSOLUTE,
    "geographic": kinds.ABSOLUTE,
}
_ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
    "matching": "hamming",
}
_PARAMETERS = {"minkowski": ("w", "p"), "seuclidean": ("V",), "mahalanobis": ("V", "VI")}
_SINGULAR = 1e-12  # a direction with less than this share of the largest variance has none

METRICS = ("minkowski", *_POWERS, *_KINDS, *SCIPY_IS_METRIC, "precomputed")


def metric_name(metric: Metric) -> str:
    """Return a distance's name in nearkin, given any of scikit-learn's spellings."""
    if callable(metric):
        return "user-defined"
    name = _ALIASES.get(str(metric).lower(), str(metric).lower())
    if name not in METRICS:
        raise unknown("distance", metric, (*METRICS, *SHORTLISTS))
    return name


def is_minkowski(metric: Metric) -> bool:
    """Say whether a distance is of the Minkowski family, whose columns are scaled by default."""
    return metric_name(metric) in {"minkowski", *_POWERS} - {"seuclidean"}


def takes_columns(metric: Metric) -> bool:
    """Say whether a distance takes levels and places as they are, or needs plain numbers."""
    return is_minkowski(metric) or metric_name(metric) in ("hamming", "gower")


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
    metric : a name, or a function of two vectors
    points : the training rows
    scales : how much each column counts; by default, all as they are
    p : Minkowski's power
    params : ``w`` (column weights), ``p``, ``V`` or ``VI``; or a function's keywords
    over : where the training rows are in shards, the way to reach them; ``points`` is then a sample
    complete : whether the rows are known to have no gap
    """
    name, params = metric_name(metric), dict(params or {})
    if callable(metric):
        return FunctionDistance(metric, params, is_metric=True)
    if name == "precomputed" and points.numbers.shape[1] != points.n_rows:
        raise ValueError(f"Precomputed distances must be square; got {points.numbers.shape}.")
    if name in SCIPY_IS_METRIC or name == "precomputed":
        return FunctionDistance(name, params, SCIPY_IS_METRIC.get(name, False))
    taken = _PARAMETERS.get(name, () if name in ON_THE_GLOBE else ("w",))
    for key in params:
        if key not in taken and params[key] is not None:
            raise ValueError(
                f"The {name} distance has no parameter {key!r}; it takes "
                f"{' and '.join(map(repr, taken)) or 'none'} in metric_params."
            )
    is_sparse = points.is_sparse
    if is_sparse and name in ("gower", "mahalanobis", *ON_THE_GLOBE):
        raise needs_dense(name)
    points = arranged(name, points, is_sparse)
    if scales is None or name in ON_THE_GLOBE:
        scales = Scales.plain(points)
    d = points.numbers.shape[1]
    origin = np.zeros(d) if is_sparse else statistics.origin(points)
    gappy = np.zeros(len(scales.weights), bool) if complete else statistics.gaps_in(points)
    if over is None or name in ON_THE_GLOBE:
        over = statistics.over_blocks(points)
    else:
        gappy = np.any(list(over(statistics.gaps_in)), axis=0)
    if gappy.any() and (is_sparse or not takes_columns(name)):
        refuse_gaps(name, points, gappy)
    p = _POWERS.get(name, params.get("p", p)) if name not in _KINDS else 1
    terms = _terms(name, _checked_power(p), scales, params, origin, over)
    terms = frozen_record(terms._replace(gaps=bool(gappy.any())))
    is_metric = name not in ("cosine", "sqeuclidean") and terms.power >= 1
    gaps = Gaps.learn(terms, np.flatnonzero(gappy), origin, over)
    return BuiltinDistance(name, is_metric, is_sparse, terms, origin, gaps)


def _checked_power(p: Any) -> float:
    if not isinstance(p, Real) or not float(p) > 0:
        raise ValueError(f"Minkowski's power p must be a number above 0; got {p!r}.")
    return float(p)


def _per_column(params: Mapping[str, Any], key: str, count: int) -> Floats:
    values = np.ones(count) if params.get(key) is None else np.asarray(params[key], float)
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
    name: str,
    p: float,
    scales: Scales,
    params: Mapping[str, Any],
    origin: Floats,
    over: statistics.Over,
) -> Terms:
    """Fold the scales, the weights and what is learned from the rows into the kernels' form."""
    d, c = len(scales.numbers), len(scales.levels)
    weights = scales.weights * _per_column(params, "w", len(scales.weights))
    by_power = {2: kinds.SQUARES, 1: kinds.ABSOLUTE, np.inf: kinds.LARGEST}
    kind = _KINDS.get(name, by_power.get(p, kinds.POWER))
    power = 2.0 if kind in (kinds.COSINE, kinds.WHITENED) else 1.0 if p == np.inf else p
    number, place = weights[:d], weights[d + c :]
    starts, sides = level_table(kind, weights, scales, power)
    if kind in (kinds.UNEQUAL, kinds.GOWER, kinds.JACCARD):
        unseen = weights[: d + c]
        if kind == kinds.GOWER:
            widths, angles = statistics.ranges(over, d)
            number, place = number * _inverse(widths), place * _inverse(angles)
    else:
        means = np.add.reduceat(sides, starts[:-1]) / np.diff(starts)
        mismatch = means * (1 if p == np.inf else 2)
        unseen = np.concatenate([number * scales.unseen**power, mismatch])
        number = number ** (1 / power) * scales.numbers
        place = place ** (1 / power) * scales.places * (1 if name == "haversine" else EARTH_KM)
    if name == "seuclidean":
        if params.get("V") is None:
            count, _, variance = statistics.moments(over, np.arange(d), origin, number)
            params = {"V": variance * count / np.maximum(count - 1, 1)}
        number = number * _inverse(_per_column(params, "V", d)) ** 0.5
    whitening = np.empty((0, 0))
    if kind == kinds.WHITENED:
        with one_blas_thread() if d <= 128 else nullcontext():
            whitening = _whitening(number, params, origin, over)
    return Terms(
        kind=kind,
        power=1.0 if name in ("cosine", "sqeuclidean") else power,
        gaps=False,
        scales=np.concatenate([number, np.zeros(padded(d) - d)]),
        weights=weights,
        unseen=np.concatenate([unseen, np.zeros(WIDTH)]),
        level_starts=starts,
        level_terms=sides,
        place_scales=place,
        place_unit=1.0 if name == "haversine" else DEGREE,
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
    # Taking out each column's own spread first keeps a column in small units from looking singular.
    spread = np.abs(np.diag(matrix)) ** 0.5
    unit = _inverse(spread)
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2 * unit * unit[:, None])
    if values[0] < -1e-8 * abs(values[-1]):
        raise ValueError(f"Mahalanobis distance needs {key} to be positive semi-definite.")
    kept = values > _SINGULAR * values[-1]
    sign, spread = (1, spread) if key == "VI" else (-1, unit)
    factor = vectors[:, kept] * values[kept] ** (sign / 2) * (spread * scales)[:, None]
    triangle = np.linalg.qr(factor.T).R.T
    whitening = aligned((d, triangle.shape[1] + -triangle.shape[1] % (4 * WIDTH)))
    whitening[:, : triangle.shape[1]] = triangle
    return whitening
