"""An Auto model's intervals and class sets, and its flag for a query far from all rows.

This is normalised conformal prediction. A held-out row's score is its error divided by its
difficulty, which grows where the neighbours are few, far or disagree. A quantile of the scores,
times a query's own difficulty, is how far off the query may be.
"""

from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from nearkin._utils.typing import Floats, Ints
from nearkin.auto.adjustment import Recipe, Verdict
from nearkin.auto.probabilities import apply_floor, fit_floor
from nearkin.core import conformal
from nearkin.distances.points import Points

_LEAST_FAR_DISTANCE = 0.05  # for tables full of repeated rows
_VARIANCE_PRIOR = 0.15  # of the usual variance, added so that few agreeing neighbours prove little
_MOST_REMOTE = 3.0  # in far distances; beyond it the held-out rows say nothing, and the flag speaks
_PRIOR_ROWS = 10.0  # how many neighbours the targets' variance counts as, for a far query
_NOTHING_KNOWN = 0.01  # of the weight of the columns


class HeldOut(NamedTuple):
    """Embedded rows that a recipe has not seen, its smoothed verdict on them, and their targets."""

    recipe: Recipe
    queries: Points
    verdict: Verdict
    actual: Floats


class Calibration(NamedTuple):
    """What the held-out rows showed.

    Attributes
    ----------
    scores : (rows,) float64
        The nonconformity scores, ascending.
    variance : float
        The usual variance among a query's adjusted neighbours.
    far_distance : float
        Nearly every row has a neighbour this near, in standard deviations of the whole space.
    labels : (rows,) int64 or None
        The class of each score. Without them, all classes share one quantile.
    probability_floor : float
        See `apply_floor`.
    heaps : (0 to 2,) float64
        See `conformal.heaped_ends`.
    target_deviation : float
        The targets' standard deviation, on the scale on which adjustments add up.
    """

    scores: Floats
    variance: float
    far_distance: float
    labels: Ints | None = None
    probability_floor: float = 0.0
    heaps: Floats = np.empty(0)
    target_deviation: float = np.inf

    @classmethod
    def fit(cls, recipe: Recipe, queries: Points, verdict: Verdict, actual: Floats) -> Self:
        """Calibrate on one set of `HeldOut` rows."""
        return cls.pooled([HeldOut(recipe, queries, verdict, actual)])

    @classmethod
    def pooled(cls, folds: Sequence[HeldOut], base_rate: Floats | None = None) -> Self:
        """Calibrate on the rows of all the folds; given the ``base_rate``, probabilities too."""
        folds = [fold for fold in folds if fold.queries.n_rows]
        if not folds:
            return cls(np.empty(0), 1.0, np.inf)
        nearest = np.concatenate([_nearest(*fold[:3])[0] for fold in folds])
        variances = np.concatenate([fold.verdict.spreads for fold in folds])
        actual = np.concatenate([fold.actual for fold in folds])
        answers = np.concatenate([fold.verdict.answers for fold in folds])
        scales = cls(
            np.empty(0),
            float(np.median(variances) or np.mean(variances) or 1),
            max(conformal.far_distance(nearest), _LEAST_FAR_DISTANCE),
        )
        difficulty = np.concatenate([scales._difficulty(*fold[:3]) for fold in folds])
        if (link := folds[0].recipe.link) != "softmax":
            scores = np.concatenate([_errors(fold) for fold in folds]) / difficulty
            return scales._replace(
                scores=np.sort(scores),
                heaps=conformal.heaped_ends(actual),
                target_deviation=float(np.std(np.log(actual) if link == "log" else actual)),
            )
        labels, floor = actual.argmax(1), 0.0
        if base_rate is not None:
            floor = fit_floor(answers, labels, base_rate)
            answers = apply_floor(answers, base_rate, floor)[0]
        scores = (1 - (answers * actual).sum(1)) / difficulty
        order = np.argsort(scores, kind="stable")
        return scales._replace(scores=scores[order], labels=labels[order], probability_floor=floor)

    def far(self, recipe: Recipe, queries: Points, verdict: Verdict) -> NDArray[np.bool_]:
        """Mark the queries that have no good neighbour, or no value that would find one."""
        nearest, known = _nearest(recipe, queries, verdict)
        nearest = nearest / recipe.space.edge_factor(queries)
        far = conformal.is_far(nearest, self.far_distance) | recipe.space.out_of_reach(queries)
        return np.asarray(far | (known < _NOTHING_KNOWN))

    def intervals(
        self,
        recipe: Recipe,
        queries: Points,
        verdict: Verdict,
        coverage: float,
        target_range: tuple[float, float],
    ) -> Floats:
        """Return (queries, 2), unbounded if too few rows were held out to vouch for any less.

        ``target_range`` is the least and the largest training target.
        """
        quantile, answers = conformal.conformal_quantile(self.scores, coverage), verdict.answers
        case, z = (recipe, queries, verdict), ndtri((1 + coverage) / 2)
        # Being far from the rows widens a margin, but not past that of knowing nothing at all.
        near, far = (self._difficulty(*case, most) * quantile for most in (1, _MOST_REMOTE))
        if quantile < np.inf:
            # Past the far distance the held-out scores vouch for less and less, so the margin
            # fades to a normal one: for the neighbours' variance, shrunk towards the targets'.
            share = verdict.voices / (verdict.voices + _PRIOR_ROWS)
            variance = share * verdict.spreads + (1 - share) * self.target_deviation**2
            normal = np.minimum(near, z * np.sqrt(variance))
            remoteness = np.maximum(_nearest(*case)[0] / self.far_distance, 1)
            near = normal + (near - normal) / remoteness**2
        usual = np.minimum(far, np.maximum(near, z * self.target_deviation))
        extrapolated = recipe.extrapolation_error(queries) * z
        margins = np.hypot(usual, extrapolated)[:, None] * [-1, 1]
        with np.errstate(over="ignore"):
            intervals = answers * np.exp(margins) if recipe.link == "log" else answers + margins
        if quantile == np.inf:
            limits = 0.0 if target_range[0] >= 0 else -np.inf, np.inf
            return conformal.clip_intervals(intervals, answers, limits)
        # With nothing to tell a query from the training rows, it is within their range.
        blank = _nearest(recipe, queries, verdict)[1] < _NOTHING_KNOWN
        intervals[blank] = conformal.clip_intervals(intervals[blank], answers[blank], target_range)
        limits = conformal.target_limits(*target_range, self.heaps)
        return conformal.clip_intervals(intervals, answers, limits)

    def class_sets(
        self, recipe: Recipe, queries: Points, verdict: Verdict, coverage: float
    ) -> NDArray[np.bool_]:
        """Return (queries, classes). A set always holds the likeliest class."""
        width = verdict.answers.shape[1]
        if self.labels is None:
            quantiles = np.full(width, conformal.conformal_quantile(self.scores, coverage))
        else:
            quantiles = conformal.class_quantiles(self.scores, self.labels, width, coverage)
        difficulty = self._difficulty(recipe, queries, verdict)
        return conformal.class_sets(verdict.answers, difficulty[:, None] * quantiles)

    def _difficulty(
        self, recipe: Recipe, queries: Points, verdict: Verdict, most_remote: float = _MOST_REMOTE
    ) -> Floats:
        nearest, known = _nearest(recipe, queries, verdict)
        remote = np.where(nearest < np.inf, nearest, np.nan) / self.far_distance
        if recipe.link == "softmax":
            return np.asarray(np.maximum(remote, 1))
        remote = np.minimum(remote, most_remote) * (known >= _NOTHING_KNOWN)
        variance = (verdict.spreads + _VARIANCE_PRIOR * self.variance) * (1 + 1 / verdict.voices)
        return np.asarray(np.sqrt(variance * (2 - known)) * np.hypot(1, remote))


def check_coverage(coverage: object) -> float:
    """Return ``coverage`` if it is a share."""
    if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
        raise ValueError(f"coverage must be above 0 and below 1, such as 0.9; got {coverage!r}.")
    return float(coverage)


def _errors(fold: HeldOut) -> Floats:
    """Return each row's absolute error, on the scale on which adjustments add up."""
    answers, actual = fold.verdict.answers[:, 0], fold.actual[:, 0]
    return np.abs(np.log(answers / actual) if fold.recipe.link == "log" else answers - actual)


def _nearest(recipe: Recipe, queries: Points, verdict: Verdict) -> tuple[Floats, Floats]:
    """Return the nearest distance over the spread of the known columns, and their share of all."""
    weights = recipe.space.weights + 1e-300
    known = ~recipe.space.unknown(queries) @ weights / weights.sum()
    return verdict.nearest / np.sqrt(np.maximum(known, _NOTHING_KNOWN) * weights.sum()), known
