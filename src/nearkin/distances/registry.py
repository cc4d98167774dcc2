"""The distances that ``metric=`` can name, and what sets each apart.

A built-in distance is one entry in `BUILTIN_METRICS`. The entry names a formula from ``terms``,
and everything that differs from one distance to the next is read from it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin._utils.errors import unknown
from nearkin.distances import terms
from nearkin.distances.shortlist import SHORTLISTS

Metric = str | Callable[..., float]
"""The ``metric`` argument: a name, or a function of two vectors."""


class BuiltinMetric(NamedTuple):
    """The description of one compiled distance.

    Attributes
    ----------
    formula : int or None
        One of the formulas in ``terms``. None chooses the one that suits the Minkowski power.
    p : float or None
        The Minkowski power. None takes the user's ``p``. With any formula, it is also the power
        of a category's term, and a weight is multiplied into the scale as its p-th root.
    aliases : tuple of str
        Its other names in scikit-learn.
    parameters : tuple of str
        The keys that it takes in ``metric_params``.
    scaled : bool
        Whether ``scale="auto"`` z-scores the columns.
    mixed : bool
        Whether it takes categories, places and missing values. If not, it is given the one-hot
        matrix, which must be complete.
    sparse : bool
        Whether it takes sparse input.
    takes_root : bool
        Whether the distance is the ``p``-th root of the combined terms. If not, it is their total.
    is_metric : bool
        Whether it obeys the triangle inequality (given ``p >= 1``), on which the cover tree relies.
    divides_by_sd : bool
        Whether it divides each column by its standard deviation.
    angle_unit : {"degrees", "radians"} or None
        Set for a great-circle distance, whose two columns are a latitude and a longitude.
    """

    formula: int | None = None
    p: float | None = 1
    aliases: tuple[str, ...] = ()
    parameters: tuple[str, ...] = ("w",)
    scaled: bool = False
    mixed: bool = False
    sparse: bool = False
    takes_root: bool = True
    is_metric: bool = True
    divides_by_sd: bool = False
    angle_unit: str | None = None


_MINKOWSKI = BuiltinMetric(scaled=True, mixed=True, sparse=True)

BUILTIN_METRICS = {
    "minkowski": _MINKOWSKI._replace(p=None, aliases=("p",), parameters=("w", "p")),
    "euclidean": _MINKOWSKI._replace(p=2, aliases=("l2",)),
    "sqeuclidean": _MINKOWSKI._replace(p=2, takes_root=False, is_metric=False),
    "seuclidean": BuiltinMetric(p=2, parameters=("V",), sparse=True, divides_by_sd=True),
    "manhattan": _MINKOWSKI._replace(p=1, aliases=("l1", "cityblock")),
    "chebyshev": _MINKOWSKI._replace(p=np.inf, aliases=("infinity",)),
    "hamming": BuiltinMetric(terms.UNEQUAL, aliases=("matching",), mixed=True, sparse=True),
    "gower": BuiltinMetric(terms.GOWER, mixed=True),
    "cosine": BuiltinMetric(terms.COSINE, p=2, sparse=True, takes_root=False, is_metric=False),
    "inner_product": BuiltinMetric(terms.INNER, p=2, takes_root=False, is_metric=False),
    "jaccard": BuiltinMetric(terms.JACCARD, sparse=True),
    "mahalanobis": BuiltinMetric(terms.WHITENED, p=2, parameters=("V", "VI")),
    "haversine": BuiltinMetric(terms.ABSOLUTE, parameters=(), angle_unit="radians"),
    "geographic": BuiltinMetric(terms.ABSOLUTE, parameters=(), angle_unit="degrees"),
}

SCIPY_IS_METRIC = {
    "braycurtis": False,
    "canberra": True,
    "correlation": False,
    "dice": False,
    "rogerstanimoto": True,
    "russellrao": False,
    "sokalsneath": True,
    "yule": False,
}
"""The distances that SciPy computes pair by pair, and whether the triangle inequality holds."""

METRICS = (*BUILTIN_METRICS, *SCIPY_IS_METRIC, "precomputed")
"""Every name that `fit_distance` takes, aliases aside."""

ON_THE_GLOBE = tuple(name for name, metric in BUILTIN_METRICS.items() if metric.angle_unit)
"""The great-circle distances."""

_ALIASES = {alias: name for name, metric in BUILTIN_METRICS.items() for alias in metric.aliases}


def metric_name(metric: Metric) -> str:
    """Return a distance's name in nearkin, given any of scikit-learn's spellings.

    >>> metric_name("L1")
    'manhattan'
    """
    if callable(metric):
        return "user-defined"
    name = _ALIASES.get(str(metric).lower(), str(metric).lower())
    if name not in METRICS:
        raise unknown("distance", metric, (*METRICS, *SHORTLISTS))
    return name


def metrics_that(holds: Callable[[BuiltinMetric], bool]) -> str:
    """List, for a message, the built-in distances of which something is true."""
    *others, last = (name for name, metric in BUILTIN_METRICS.items() if holds(metric))
    return f"{', '.join(others)} or {last}"


def scales_columns(metric: Metric) -> bool:
    """Say whether ``scale="auto"`` z-scores the columns for a distance."""
    return BUILTIN_METRICS.get(metric_name(metric), BuiltinMetric()).scaled


def takes_columns(metric: Metric) -> bool:
    """Say whether a distance takes categories and places as they are, or needs plain numbers."""
    return BUILTIN_METRICS.get(metric_name(metric), BuiltinMetric()).mixed
