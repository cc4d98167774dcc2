"""Conformal calibration, shared by plain and Auto models.

A nonconformity score says how wrong the answer for a held-out row was. If new cases resemble those
rows, a new score stays within a quantile of the held-out scores as often as was asked (Vovk,
Gammerman and Shafer, *Algorithmic Learning in a Random World*, 2005).
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr

from nearkin._utils.typing import Floats, Ints

COVERAGE = 0.9
"""The default share of cases in which an interval or a set of classes holds the truth."""

_FAR_QUANTILE = 0.99
_CONFIDENCE, _TOLERATED_MISSES = 0.9, 1.5
_HEAP_ROWS, _HEAP_SHARE = 5, 0.01
_PERCENT = 90, 100  # a largest target in this range is taken for a percentage


def conformal_quantile(scores: Floats, coverage: float) -> float:
    """Return the bound that a new score stays within, in a share ``coverage`` of cases.

    ``scores`` are the held-out nonconformity scores, ascending. If too few, the bound is infinite.
    """
    rank = math.ceil((len(scores) + 1) * coverage - 1e-9)
    return float(scores[max(rank, 1) - 1]) if rank <= len(scores) else np.inf


def class_quantiles(scores: Floats, labels: Ints, n_classes: int, coverage: float) -> Floats:
    """Return (classes,), a quantile of the sorted scores of each class's own rows.

    This is class-conditional (Mondrian) conformal prediction: each class is covered, however rare
    it is. One with too few rows is never ruled out.
    """
    by_class = scores[np.argsort(labels, kind="stable")]
    ends = np.cumsum(np.bincount(labels, minlength=n_classes))[:-1]
    return np.array([_cautious_quantile(part, coverage) for part in np.split(by_class, ends)])


def _cautious_quantile(scores: Floats, coverage: float) -> float:
    """Return the `conformal_quantile`, or a higher score where few rows make it a matter of luck.

    In nine fits of ten, its rate of misses is then at most 1.5 times ``1 - coverage`` (Vovk,
    "Conditional validity of inductive conformal predictors", 2012).
    """
    quantile, count = conformal_quantile(scores, coverage), len(scores)
    if quantile == np.inf:
        return quantile
    chances = bdtr(np.arange(count), count, max(1 - _TOLERATED_MISSES * (1 - coverage), 0))
    return max(quantile, float(scores[min(chances.searchsorted(_CONFIDENCE), count - 1)]))


def class_sets(probabilities: Floats, quantiles: Floats) -> NDArray[np.bool_]:
    """Mark the classes whose score, 1 less the probability, is within its quantile.

    The likeliest class is always marked, and every class for a query without probabilities.
    """
    least = np.minimum(1 - quantiles - 1e-12, probabilities.max(1, keepdims=True))
    return np.asarray(~(probabilities < least))


def far_distance(nearest: Floats) -> float:
    """Return the distance within which 99% of rows have a neighbour, given each one's nearest."""
    nearest = nearest[nearest < np.inf]
    return float(np.quantile(nearest, _FAR_QUANTILE, method="higher")) if len(nearest) else np.inf


def is_far(nearest: Floats, limit: float) -> NDArray[np.bool_]:
    """Mark the queries whose nearest row is beyond the `far_distance`, or that have none."""
    return np.asarray((nearest > limit * (1 + 1e-9)) | (nearest == np.inf))


def heaped_ends(targets: Floats) -> Floats:
    """Return those of the least and the largest target that many rows share, as on a scale."""
    values, counts = np.unique(targets, return_counts=True)
    ends = [0, -1] if len(values) else []
    return values[ends][counts[ends] >= max(_HEAP_ROWS, _HEAP_SHARE * len(targets))]


def target_limits(least: float, largest: float, heaps: Floats) -> tuple[float, float]:
    """Return the limits of a target, given the range of those seen and their `heaped_ends`.

    It keeps its sign if it has only one. A share stops at 1, a percentage at 100, and a scale such
    as a rating at an end that many rows share.
    """
    low, high = 0.0 if least >= 0 else -np.inf, 0.0 if largest <= 0 else np.inf
    if least >= 0 and 0 < largest <= 1:
        high = 1.0
    elif least >= 0 and _PERCENT[0] <= largest <= _PERCENT[1]:
        high = 100.0
    return least if least in heaps else low, largest if largest in heaps else high


def clip_intervals(intervals: Floats, predictions: Floats, limits: tuple[float, float]) -> Floats:
    """Cut (queries, 2) intervals at the limits, but not at one that the prediction is beyond."""
    low, high = limits
    lows = np.where(predictions < low - 1e-9 * abs(low), -np.inf, low)
    highs = np.where(predictions > high + 1e-9 * abs(high), np.inf, high)
    return np.asarray(intervals.clip(lows, highs))
