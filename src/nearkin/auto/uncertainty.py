"""Intervals and class sets by split conformal prediction, and the flag for a query far from all.

Each held-out row's miss is divided by how doubtful its neighbours made it look. A quantile of
those ratios, times a query's own doubt, is how far off the query may be.
"""

from numbers import Real
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearkin.auto.appraisal import Recipe, Verdict
from nearkin.distances.points import Floats, Points
from nearkin.models.explanation.experience import class_sets, conformal_bound

_FAR = 0.99
_LEAST_REACH = 0.05  # for tables full of repeated rows
_STEADY = 0.15  # of the usual spread, added so that a few agreeing neighbours prove little


class Calibration(NamedTuple):
    """What the held-out rows showed.

    Attributes
    ----------
    misses : (rows,) float64
        Ascending.
    spread : float
        The usual variance among a query's adjusted neighbours.
    reach : float
        Nearly every row has a neighbour this near, in standard deviations of the whole space.
    """

    misses: Floats
    spread: float
    reach: float

    @classmethod
    def fit(cls, recipe: Recipe, queries: Points, verdict: Verdict, actual: Floats) -> Self:
        """Measure the verdict on held-out ``queries``, whose targets are ``actual``."""
        if not queries.n_rows:
            return cls(np.empty(0), 1.0, np.inf)
        reach = np.quantile(_nearness(recipe, queries, verdict)[0], _FAR, method="higher")
        if recipe.link == "softmax":
            misses = 1 - (verdict.answers * actual).sum(1)
        elif recipe.link == "log":
            misses = abs(np.log(verdict.answers / actual))[:, 0]
        else:
            misses = abs(verdict.answers - actual)[:, 0]
        spread = float(np.median(verdict.spreads) or np.mean(verdict.spreads) or 1)
        calibration = cls(misses, spread, max(float(reach), _LEAST_REACH))
        doubts = calibration._doubts(recipe, queries, verdict)
        return calibration._replace(misses=np.sort(misses / doubts))

    def far(self, recipe: Recipe, queries: Points, verdict: Verdict) -> NDArray[np.bool_]:
        """Mark the queries that have no good neighbour."""
        nearest = _nearness(recipe, queries, verdict)[0]
        return np.asarray((nearest > self.reach * (1 + 1e-9)) | (nearest == np.inf))

    def intervals(
        self, recipe: Recipe, queries: Points, verdict: Verdict, coverage: float
    ) -> Floats:
        """Return (queries, 2), infinite if too few rows were held out to vouch for any less."""
        margins = self._margins(recipe, queries, verdict, coverage) * [-1, 1]
        with np.errstate(over="ignore"):
            answers = verdict.answers
            return np.asarray(
                answers * np.exp(margins) if recipe.link == "log" else answers + margins
            )

    def class_sets(
        self, recipe: Recipe, queries: Points, verdict: Verdict, coverage: float
    ) -> NDArray[np.bool_]:
        """Return (queries, classes). A set always holds the likeliest class."""
        return class_sets(verdict.answers, self._margins(recipe, queries, verdict, coverage))

    def _margins(
        self, recipe: Recipe, queries: Points, verdict: Verdict, coverage: float
    ) -> Floats:
        bound = conformal_bound(self.misses, coverage)
        return self._doubts(recipe, queries, verdict)[:, None] * bound

    def _doubts(self, recipe: Recipe, queries: Points, verdict: Verdict) -> Floats:
        nearest, known = _nearness(recipe, queries, verdict)
        remote = np.where(nearest < np.inf, nearest, np.nan) / self.reach
        if recipe.link == "softmax":
            return np.asarray(np.maximum(remote, 1))
        variance = (verdict.spreads + _STEADY * self.spread) * (1 + 1 / verdict.voices)
        return np.asarray(np.sqrt(variance * (2 - known)) * np.hypot(1, remote))


def check_coverage(coverage: object) -> float:
    """Return ``coverage`` if it is a share."""
    if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
        raise ValueError(f"coverage must be above 0 and below 1, such as 0.9; got {coverage!r}.")
    return float(coverage)


def _nearness(recipe: Recipe, queries: Points, verdict: Verdict) -> tuple[Floats, Floats]:
    """Return the nearest distance over the spread of the known columns, and their share of all."""
    weights = recipe.space.weights + 1e-300
    known = ~recipe.space.unknown(queries) @ weights / weights.sum()
    return verdict.nearest / np.sqrt(np.maximum(known, 0.01) * weights.sum()), known
