"""The calibrator: intervals, class sets, and the flag for a query far from all rows.

This is normalised conformal prediction (Papadopoulos, Vovk and Gammerman, "Regression conformal
prediction with nearest neighbours", 2011). A held-out row's nonconformity score is its error
over its *difficulty*, which grows where the neighbours are few, far or disagree. A quantile of
those scores, times a query's own difficulty, is how far off the query may be.
"""

from collections.abc import Iterator, Sequence
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from nearkin._utils.stored import State, StoredFields
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.auto.adjustment import LocalEstimate
from nearkin.auto.embedding import Embedding
from nearkin.auto.parameters import Parameters
from nearkin.auto.probabilities import apply_floor, fit_floor
from nearkin.core import conformal
from nearkin.distances.points import Points

_LEAST_FAR_DISTANCE = 0.05  # for tables full of repeated rows
_VARIANCE_PRIOR = 0.15  # of the usual variance, added so that few agreeing neighbours prove little
_MOST_REMOTENESS = 3.0  # in far distances; beyond it a query is flagged, and widened no further
_PRIOR_ROWS = 10.0  # how many neighbours the targets' variance counts as, for a far query
_LEAST_KNOWN_SHARE = 0.01  # of the columns' weight; with less, nothing is known of a query

_STORED = StoredFields(
    nonconformity_scores="nonconformity_scores",
    usual_variance="usual_variance",
    far_distance="far_distance",
    labels="labels",
    rows="rows",
    probability_floor="probability_floor",
    heaped_ends="heaped_ends",
    target_deviation="target_deviation",
)


class Evidence:
    """Some predictions, with what shows how hard they were to make.

    Attributes
    ----------
    parameters : Parameters
    queries : Points
        As the encoder gives them.
    estimate : LocalEstimate
        With smoothed values.
    known_share : (queries,) float64
        The share of the embedding's weight that is in columns where the query has a value.
    nearest : (queries,) float64
        The nearest row's distance, in standard deviations of those columns together.
    """

    def __init__(self, parameters: Parameters, queries: Points, estimate: LocalEstimate) -> None:
        self.parameters, self.queries, self.estimate = parameters, queries, estimate
        basis, weights = parameters.embedding.basis, parameters.embedding.weights + 1e-300
        known = basis.positions(queries) != basis.missing_positions
        self.known_share: Floats = known @ weights / weights.sum()
        variance = np.maximum(self.known_share, _LEAST_KNOWN_SHARE) * weights.sum()
        self.nearest: Floats = estimate.nearest_distance / np.sqrt(variance)


class Calibrator(NamedTuple):
    """What the errors on held-out rows say of the errors to come.

    Attributes
    ----------
    nonconformity_scores : (rows,) float64
        Ascending.
    usual_variance : float
        The median variance among a query's adjusted neighbours.
    far_distance : float
        Nearly every row has a neighbour this near, in the units of `Evidence.nearest`.
    labels : (rows,) int64 or None
        The class of each score. Without them, all classes share one quantile.
    probability_floor : float
        See `apply_floor`.
    heaped_ends : (0 to 2,) float64
        See `conformal.heaped_ends`.
    target_deviation : float
        The targets' standard deviation, on the scale of the additive model's scores.
    rows : (rows,) int64 or None
        The training row of each score, so that both can be removed. Some files do not say.
    """

    nonconformity_scores: Floats
    usual_variance: float
    far_distance: float
    labels: Ints | None = None
    probability_floor: float = 0.0
    heaped_ends: Floats = np.empty(0)
    target_deviation: float = np.inf
    rows: Ints | None = None

    @classmethod
    def fit(
        cls, folds: Sequence[Evidence], rows: Ints, actual: Floats, base_rate: Floats | None
    ) -> Self:
        """Calibrate on held-out folds of these training ``rows``, whose targets are ``actual``.

        ``base_rate`` holds the classes' shares, and is None for values.
        """
        if not len(actual):
            return cls(np.empty(0), 1.0, np.inf)
        nearest = np.concatenate([fold.nearest for fold in folds])
        variances = np.concatenate([fold.estimate.variance for fold in folds])
        predicted = np.concatenate([fold.estimate.values for fold in folds])
        unscored = cls(
            np.empty(0),
            float(np.median(variances) or np.mean(variances) or 1),
            max(conformal.far_distance(nearest), _LEAST_FAR_DISTANCE),
        )
        difficulty = np.concatenate([unscored._difficulty(fold) for fold in folds])
        if base_rate is None:
            in_logs = folds[0].parameters.gam.link == "log"
            errors = np.log(predicted / actual) if in_logs else predicted - actual
            scores, labels = abs(errors[:, 0]) / difficulty, None
            unscored = unscored._replace(
                heaped_ends=conformal.heaped_ends(actual),
                target_deviation=float(np.std(np.log(actual) if in_logs else actual)),
            )
        else:
            labels = actual.argmax(1)
            floor = fit_floor(predicted, labels, base_rate)
            own = (apply_floor(predicted, base_rate, floor)[0] * actual).sum(1)
            scores, unscored = (1 - own) / difficulty, unscored._replace(probability_floor=floor)
        scored = unscored._replace(nonconformity_scores=scores, labels=labels, rows=rows)
        return scored.take(np.argsort(scores, kind="stable"))

    def take(self, kept: Ints | Mask) -> Self:
        """Return the calibrator with only some of its scores."""
        return self._replace(
            nonconformity_scores=self.nonconformity_scores[kept],
            labels=None if self.labels is None else self.labels[kept],
            rows=None if self.rows is None else self.rows[kept],
        )

    def is_far(self, evidence: Evidence) -> Mask:
        """Mark the queries that have no good neighbour, or no value that would find one."""
        embedding = evidence.parameters.embedding
        past_rows, past_curves = np.zeros((2, evidence.queries.n_rows), bool)
        for values, seen, knots in _extended_columns(embedding, evidence.queries):
            past_rows |= (values < seen[0]) | (values > seen[-1])
            past_curves |= (values < knots[0]) & (knots[0] < seen[0])
            past_curves |= (values > knots[-1]) & (knots[-1] > seen[-1])
        # Past a column's training range, as at a later date, half of a ball around a query is
        # empty. In d effective dimensions, a ball with as many rows is 2 ** (1 / d) times as wide.
        shares = (embedding.weights + 1e-100) / (embedding.weights + 1e-100).sum()
        nearest = evidence.nearest / np.where(past_rows, 2 ** (shares @ shares), 1.0)
        far = conformal.is_far(nearest, self.far_distance) | past_curves
        return np.asarray(far | (evidence.known_share < _LEAST_KNOWN_SHARE))

    def intervals(
        self, evidence: Evidence, coverage: float, target_range: tuple[float, float]
    ) -> Floats:
        """Return (queries, 2), unbounded if too few rows were held out to vouch for any less.

        ``target_range`` is the least and the largest training target.
        """
        gam, predicted = evidence.parameters.gam, evidence.estimate.values
        quantile = conformal.conformal_quantile(self.nonconformity_scores, coverage)
        z = ndtri((1 + coverage) / 2)
        extrapolated = gam.extrapolation_error(evidence.queries) * z
        margins = np.hypot(self._margins(evidence, quantile, z), extrapolated)[:, None] * [-1, 1]
        with np.errstate(over="ignore"):
            intervals = predicted * np.exp(margins) if gam.link == "log" else predicted + margins
        if quantile == np.inf:
            limits = 0.0 if target_range[0] >= 0 else -np.inf, np.inf
            return conformal.clip_intervals(intervals, predicted, limits)
        # With nothing to tell a query from the training rows, it is within their range.
        blank = evidence.known_share < _LEAST_KNOWN_SHARE
        intervals[blank] = conformal.clip_intervals(
            intervals[blank], predicted[blank], target_range
        )
        limits = conformal.target_limits(*target_range, self.heaped_ends)
        return conformal.clip_intervals(intervals, predicted, limits)

    def _margins(self, evidence: Evidence, quantile: float, z: float) -> Floats:
        """Return half of each interval's width; ``z`` is the normal quantile for its coverage."""
        estimate = evidence.estimate
        if_near, if_far = (self._difficulty(evidence, most) for most in (1, _MOST_REMOTENESS))
        if_near, if_far = if_near * quantile, if_far * quantile
        if quantile < np.inf:
            # Past the far distance the held-out scores vouch for less and less, so the margin
            # fades to a normal one: for the neighbours' variance, shrunk towards the targets'.
            share = estimate.effective_size / (estimate.effective_size + _PRIOR_ROWS)
            variance = share * estimate.variance + (1 - share) * self.target_deviation**2
            normal = np.minimum(if_near, z * np.sqrt(variance))
            remoteness = np.maximum(evidence.nearest / self.far_distance, 1)
            if_near = normal + (if_near - normal) / remoteness**2
        # Being far from the rows widens a margin, but not past that of knowing nothing at all.
        return np.asarray(np.minimum(if_far, np.maximum(if_near, z * self.target_deviation)))

    def class_sets(self, evidence: Evidence, coverage: float) -> Mask:
        """Return (queries, classes). A set always holds the likeliest class."""
        probabilities, scores = evidence.estimate.values, self.nonconformity_scores
        n_classes = probabilities.shape[1]
        if self.labels is None:
            quantiles = np.full(n_classes, conformal.conformal_quantile(scores, coverage))
        else:
            quantiles = conformal.class_quantiles(scores, self.labels, n_classes, coverage)
        return conformal.class_sets(probabilities, self._difficulty(evidence)[:, None] * quantiles)

    def _difficulty(self, evidence: Evidence, most_remoteness: float = _MOST_REMOTENESS) -> Floats:
        """Return what each query's error is expected to be proportional to."""
        estimate, nearest, known = evidence.estimate, evidence.nearest, evidence.known_share
        remoteness = np.where(nearest < np.inf, nearest, np.nan) / self.far_distance
        if evidence.parameters.gam.link == "softmax":
            return np.asarray(np.maximum(remoteness, 1))
        remoteness = np.minimum(remoteness, most_remoteness) * (known >= _LEAST_KNOWN_SHARE)
        variance = estimate.variance + _VARIANCE_PRIOR * self.usual_variance
        variance *= 1 + 1 / estimate.effective_size
        return np.asarray(np.sqrt(variance * (2 - known)) * np.hypot(1, remoteness))

    def state(self) -> State:
        """Return the calibrator as a model file holds it."""
        return _STORED.of(self)

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Rebuild what `state` described."""
        return cls(**_STORED.arguments({"rows": None} | state))


def check_coverage(coverage: object) -> float:
    """Return ``coverage`` if it is a number between 0 and 1."""
    if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
        raise ValueError(f"coverage must be above 0 and below 1, such as 0.9; got {coverage!r}.")
    return float(coverage)


def _extended_columns(
    embedding: Embedding, queries: Points
) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Yield three arrays for each column that has knots past its training range.

    They are the queries' values, the knots within that range, and all the knots.
    """
    for column, seen in embedding.knots_in_range.items():
        values = embedding.basis.values(queries, column)
        yield np.where(np.isfinite(values), values, np.nan), seen, embedding.basis.knots[column]
