"""The adjuster: a weighted mean of neighbours' targets, each adjusted for how the row differs.

This is the appraiser's sales comparison. A neighbour's adjustment for a column is the additive
model's curve at the query's value, less the curve at its own, plus a correction from a local
linear fit. A column that the query lacks adjusts nothing. With the log link adjustments multiply,
and for classes they move probability from one class to another. The user's own rates are added
last, exactly as given.

Predicting needs only each neighbour's total; `Adjuster.itemise` splits the same total by column.
Shapes are given for q queries, n training rows, E entries of a `Neighbourhood` and t outputs.
"""

from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse
from scipy.special import exprel, log_softmax

from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.auto.basis import interpolate
from nearkin.auto.gross_errors import winsorise
from nearkin.auto.local_linear import MOST_AXES, LocalLinearFit, fit_local_linear
from nearkin.auto.parameters import Hyperparameters, Parameters
from nearkin.core.aggregation import Aggregator, divide
from nearkin.core.conformal import target_limits
from nearkin.core.weighting import weigh
from nearkin.distances.points import Points
from nearkin.search import Neighbourhood
from nearkin.search.equidistant import entry_means

_LEAST_GROSS_ERROR = float(np.log(4))  # a target of a quarter of what the curves give


class AdjustableRows(Protocol):
    """What an adjuster reads of the training rows, besides their targets."""

    @property
    def n_rows(self) -> int:
        """The number of rows."""

    def take_points(self, rows: Ints) -> Points:
        """Return some rising rows of `points`."""

    @property
    def points(self) -> Points:
        """The columns' values. They are read only to itemise, or for a query that lacks one."""

    @property
    def indexed_points(self) -> Points:
        """The embedded rows."""

    @property
    def scores(self) -> Floats:
        """(n, t) the additive model's scores."""


class EmbeddedRows(NamedTuple):
    """`AdjustableRows` that belong to no training set, as in cross-validation or on a worker."""

    points: Points
    indexed_points: Points
    scores: Floats

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return self.points.n_rows

    def take_points(self, rows: Ints) -> Points:
        """Return some rows of ``points``."""
        return self.points.take(rows)


class LocalEstimate(NamedTuple):
    """What the adjusted neighbours of some queries predict, and how firm that is.

    Attributes
    ----------
    values : (q, t)
        The predicted values or probabilities; NaN for a query without a neighbour.
    adjustment_share : (q, t)
        The share of the adjustments that is made: below 1 where all of them would take a value
        out of `Adjuster.prediction_bounds`, or a probability out of [0, 1].
    effective_size : (q,)
        Kish's effective sample size: how many rows of equal weight the neighbours amount to.
    variance : (q,)
        The variance of the adjusted targets, on the scores' scale; 0 for classes.
    nearest_distance : (q,)
    slopes, clip_bounds
        As in `LocalLinearFit`.
    """

    values: Floats
    adjustment_share: Floats
    effective_size: Floats
    variance: Floats
    nearest_distance: Floats
    slopes: Floats
    clip_bounds: Floats


class Adjuster:
    """Learned parameters, joined to the training rows that they adjust.

    Parameters
    ----------
    parameters : Parameters
    rows : AdjustableRows
    aggregator : Aggregator
        Holds the targets of those rows.
    totals : Aggregator, optional
        Has the class totals or the range of all the training targets, if ``rows`` are only some.
    """

    def __init__(
        self,
        parameters: Parameters,
        rows: AdjustableRows,
        aggregator: Aggregator,
        totals: Aggregator | None = None,
    ) -> None:
        self.parameters, self.gam, self.rows = parameters, parameters.gam, rows
        self.aggregator, self.totals = aggregator, totals or aggregator

    def predict(
        self, queries: Points, neighbours: Neighbourhood, with_variance: bool = True
    ) -> LocalEstimate:
        """Return the estimate for the encoder's ``queries``, before `smooth`."""
        adjusted = AdjustedNeighbours(self, queries, neighbours)
        return adjusted.predict(self.parameters.hyperparameters, with_variance)

    @cached_property
    def fitted(self) -> Floats:
        """(n, t) the training rows' scores, as probabilities if the target is a class."""
        return self.gam.on_adjustment_scale(self.rows.scores)

    @cached_property
    def base_rate(self) -> Floats:
        """(classes,) each class's share of the weight of the training rows."""
        counts = np.bincount(self.totals.y, self.totals.row_factors, self.totals.width)
        return np.asarray(counts / counts.sum())

    @cached_property
    def prediction_bounds(self) -> tuple[float, float]:
        """The targets' range, widened by the headroom, as far as `target_limits` allows."""
        (low, high), (below, above) = self.totals.target_range, self.parameters.headroom
        floor, ceiling = target_limits(low, high, np.empty(0))
        if self.gam.link == "log":
            return low * np.exp(-below), min(high * np.exp(above), ceiling)
        return max(low - below, floor), min(high + above, ceiling)

    @cached_property
    def target_moments(self) -> Floats:
        """(n, 3) each target, its height above the least on the scores' scale, and that squared.

        A target near 0 has no bound as a logarithm, though it moves a mean by no more than its
        weight. So the height of one that is grossly too low is winsorised.
        """
        targets, least = self.aggregator.y, self.totals.target_range[0]
        heights = np.log(targets / least) if self.gam.link == "log" else targets - least
        if (limit := self.gam.residual_limit) < np.inf:
            shortfalls = np.minimum(heights + np.log(least) - self.rows.scores, 0)
            heights += winsorise(shortfalls, limit, _LEAST_GROSS_ERROR) - shortfalls
        return np.hstack([targets, heights, heights**2])

    def limit(self, unadjusted: Floats, wanted: Floats) -> tuple[Floats, Floats]:
        """Return as much of the (q, t) ``wanted`` adjustments as keeps the answers in bounds.

        What share of the wanted ones that is comes second.
        """
        if self.gam.link == "softmax":
            made = _keep_probabilities_valid(unadjusted, wanted)
        else:
            low, high = self.prediction_bounds
            made = wanted.clip(np.minimum(low - unadjusted, 0), np.maximum(high - unadjusted, 0))
        return made, np.divide(made, wanted, out=np.ones(wanted.shape), where=wanted != 0)

    def smooth(self, estimate: LocalEstimate, smoothing: float) -> tuple[Floats, Floats]:
        """Shrink probabilities to the base rate; return them, and its weight in each."""
        weights = smoothing / (smoothing + estimate.effective_size)
        if not smoothing:
            return estimate.values, weights
        return estimate.values + weights[:, None] * (self.base_rate - estimate.values), weights

    def itemise(
        self, queries: Points, estimate: LocalEstimate, query_index: Ints, rows: Ints
    ) -> Floats:
        """Return (pairs, columns, t): each column's adjustment of ``rows`` for their queries.

        The amounts are in the target's units, and with `user_adjustments` they add up to what
        `predict` does to each row.
        """
        gam, basis, embedding = self.gam, self.gam.basis, self.parameters.embedding
        distinct, inverse = np.unique(rows, return_inverse=True)
        query_positions = basis.positions(queries)
        row_positions = basis.positions(self.rows.take_points(distinct))
        amounts = interpolate(gam.coefficients, query_positions)[query_index]
        amounts -= interpolate(gam.coefficients, row_positions)[inverse]
        amounts[(query_positions == basis.missing_positions)[query_index]] = 0
        gam.share_products(amounts, queries, query_index, self.rows.points, rows)
        if gam.link == "softmax":
            log_odds_to_probabilities(amounts, self.rows.scores[rows])
        amounts *= self.parameters.hyperparameters.strength
        n_axes = estimate.clip_bounds.shape[1]
        differences = self.rows.indexed_points.numbers[rows, :n_axes]
        with np.errstate(invalid="ignore"):
            differences = differences - embedding.project(queries, n_axes)[query_index]
        local = LocalLinearFit(estimate.slopes, estimate.clip_bounds)
        amounts[:, embedding.axes[:n_axes]] += local.itemise(query_index, differences)
        factors = estimate.adjustment_share[query_index]
        if gam.link == "log":  # share out target * (exp(total) - 1) in proportion
            factors = factors * self.aggregator.outcomes(rows) * exprel(amounts.sum(1))
        return np.asarray(amounts * factors[:, None])

    def user_adjustments(
        self, queries: Points, query_index: Ints, rows: Ints, targets: Floats
    ) -> dict[str, Floats]:
        """Return, by column, the (pairs,) amounts that the user's rates add to ``targets``."""
        return {
            rate.name: rate.adjustments(
                rate.values(queries)[query_index], rate.values(self.rows.points, rows), targets
            )
            for rate in self.parameters.user_rates
            if rate.adds
        }


class _EntryTotals(NamedTuple):
    """Totals over each entry's duplicate rows, so that results do not depend on their grouping."""

    weights: Floats  # (E,) their total class weight
    effective_sizes: Floats  # (E,)
    targets: Floats  # (E, t) their mean target
    means: Floats  # (E, t) their mean on the scale on which adjustments add up
    variances: Floats  # (E, 1) their variance on that scale, if they are not classes


class AdjustedNeighbours:
    """The neighbours of some queries, ready to predict under one or many hyperparameters.

    What does not depend on the hyperparameters is computed once, which makes tuning cheap.

    Parameters
    ----------
    adjuster : Adjuster
    queries : Points
        As the encoder gives them.
    neighbours : Neighbourhood
    training_rows : (q,) int64, optional
        The adjuster's own rows that the queries are, whose scores and coordinates are then reused.
    """

    def __init__(
        self,
        adjuster: Adjuster,
        queries: Points,
        neighbours: Neighbourhood,
        training_rows: Ints | None = None,
    ) -> None:
        if adjuster.parameters.curves_split_entries:
            neighbours = neighbours.expand()
        self.adjuster, self.queries, self.neighbours = adjuster, queries, neighbours
        self.query_index, self.rows = neighbours.query_indices(), neighbours.rows()
        self._training_rows = training_rows
        self._weights_by_kernel: dict[str, Floats] = {}
        self._last_local_fit: dict[tuple[float, float], tuple[LocalLinearFit, Floats]] = {}
        # These are not cached properties, whose lock all threads would share before Python 3.12.
        size = len(self.rows)
        layout = np.ones(size), np.arange(size), neighbours.starts
        self._summing_matrix = sparse.csr_array(layout, (len(neighbours), size))
        self._entries = self._total_entries()
        self._full_adjustments: Floats | None = None

    def predict(
        self, hyperparameters: Hyperparameters, with_variance: bool = True
    ) -> LocalEstimate:
        """Return the weighted mean of each query's adjusted neighbours, before smoothing."""
        neighbours, link, entries = self.neighbours, self.adjuster.gam.link, self._entries
        weights, strength = self._weights(hyperparameters.kernel), hyperparameters.strength
        adjustments = self._scaled_adjustments(strength)
        adjusted = entries.means + adjustments
        if has_rates := any(rate.adds for rate in self.adjuster.parameters.user_rates):
            # The local fit sees the user's rates at the neighbours' mean target. They are then
            # linear in the scores, so the query's own value cannot tilt the other slopes.
            mean = self._sum(weights[:, None] * entries.targets)[self.query_index]
            adjusted += self._user_adjustments(mean) / (mean if link == "log" else 1.0)
        key = strength, hyperparameters.ridge  # the kernel matters only to the user's rates
        if has_rates or key not in self._last_local_fit:
            self._last_local_fit = {key: self._fit_local_linear(adjusted, hyperparameters.ridge)}
        local, corrections = self._last_local_fit[key]
        adjustments += corrections
        if link == "log":
            adjustments = entries.targets * np.expm1(adjustments)

        unadjusted = self._sum(weights[:, None] * entries.targets)
        wanted = self._sum(weights[:, None] * adjustments)
        unadjusted[np.diff(neighbours.starts) == 0] = np.nan
        made, share = self.adjuster.limit(unadjusted, wanted)

        if has_rates:
            unadjusted += self._sum(weights[:, None] * self._user_adjustments(entries.targets))

        variance = np.zeros(len(neighbours))
        if with_variance and link != "softmax":
            variance = self._variance((adjusted + corrections)[:, 0])
        return LocalEstimate(
            np.maximum(unadjusted + made, 0) if link == "softmax" else unadjusted + made,
            share,
            divide(np.ones(len(neighbours)), self._sum(weights**2 / entries.effective_sizes)),
            variance,
            nearest_distances(neighbours),
            *local,
        )

    def _fit_local_linear(self, adjusted: Floats, ridge: float) -> tuple[LocalLinearFit, Floats]:
        """Return the fit through the (E, t) ``adjusted`` targets, and what it adds to each."""
        if ridge == np.inf:
            n_queries, width = len(self.neighbours), adjusted.shape[1]
            nothing = LocalLinearFit(np.empty((n_queries, 0, width)), np.empty((n_queries, 0)))
            return nothing, np.zeros(adjusted.shape)
        embedded = self.adjuster.rows.indexed_points.numbers
        if self._training_rows is None:
            queries = self.adjuster.parameters.embedding.project(self.queries, MOST_AXES)
        else:
            queries = embedded[self._training_rows]
        starts, weights = self.neighbours.starts, self._weights("rank")
        fit, corrections = fit_local_linear(
            queries, embedded, starts, self.rows, weights, adjusted, ridge
        )
        parameters, n_axes = self.adjuster.parameters, fit.clip_bounds.shape[1]
        if not parameters.user_rates:
            return fit, corrections
        low, high = parameters.slope_bounds[:, parameters.embedding.axes[:n_axes]]
        fit = fit._replace(slopes=fit.slopes.clip(low, high))
        with np.errstate(invalid="ignore"):
            offsets = embedded[self.rows, :n_axes] - queries[self.query_index, :n_axes]
        return fit, fit.itemise(self.query_index, offsets).sum(1)

    def _user_adjustments(self, targets: Floats) -> Floats:
        """Return (E, 1), what the user's rates add to entries that have these targets."""
        amounts = self.adjuster.user_adjustments(
            self.queries, self.query_index, self.rows, targets[:, 0]
        )
        return np.asarray(np.sum(list(amounts.values()), 0)[:, None])

    def _total_entries(self) -> _EntryTotals:
        aggregator, by_entry = self.adjuster.aggregator, self.neighbours.by_entry()
        sizes = self.neighbours.counts.astype(float)
        if not aggregator.is_classifier:
            moments = by_entry.sum(1 / sizes, self.adjuster.target_moments)
            targets, means, squares = moments[:, :1], moments[:, 1:2], moments[:, 2:]
            return _EntryTotals(sizes, sizes, targets, means, np.maximum(squares - means**2, 0))
        ones = np.ones(len(by_entry))
        votes = by_entry.tally(ones, aggregator.y, aggregator.width, aggregator.row_factors)
        weights = votes @ np.ones(aggregator.width)
        if aggregator.class_weights is not None:
            sizes = weights**2 / (votes @ aggregator.class_weights)
        votes /= weights[:, None]
        return _EntryTotals(weights, sizes, votes, votes, np.empty((len(by_entry), 0)))

    def _scaled_adjustments(self, strength: float) -> Floats:
        """Return (E, t), this share of the additive model's adjustments."""
        if not strength:
            return np.zeros(self._entries.means.shape)
        if self._full_adjustments is None:
            self._full_adjustments = self._gam_adjustments()
        return strength * self._full_adjustments

    def _gam_adjustments(self) -> Floats:
        """Return (E, t), what the additive model adds to each entry, at full strength."""
        adjuster, gam, query_index = self.adjuster, self.adjuster.gam, self.query_index
        positions = gam.basis.positions(self.queries)
        if self._training_rows is None:
            scores = gam.scores_at(positions)
        else:
            scores = adjuster.rows.scores[self._training_rows]
        at_query = gam.on_adjustment_scale(scores).take(query_index, 0)
        at_row = adjuster.fitted.take(self.rows, 0)
        missing = (positions == gam.basis.missing_positions)[:, gam.active_columns]
        if not missing.any():
            return np.asarray(at_query - at_row)

        # Where the query has no value, each neighbour keeps its own.
        entries = np.flatnonzero(np.asarray(missing.any(1))[query_index])
        scores = scores[query_index[entries]]
        for at in np.flatnonzero(missing.any(0)):
            column, some = gam.active_columns[at], np.flatnonzero(missing[query_index[entries], at])
            own = gam.term(adjuster.rows.points, column, self.rows[entries[some]])
            scores[some] += own - gam.coefficients[gam.basis.missing_positions[column]]
        at_query[entries] = gam.on_adjustment_scale(scores)
        adjustments: Floats = at_query - at_row
        if gam.link == "softmax":
            several = entries[self.neighbours.counts[entries] > 1]
            adjustments[several] = self._mean_probability_changes(several, missing)
        return adjustments

    def _mean_probability_changes(self, entries: Ints, missing: Mask) -> Floats:
        """Return the mean change in the probabilities of some entries' rows.

        An entry's rows differ where its query has no value. The other columns shift their scores
        alike, but softmax turns one shift into a different change for each row.
        """
        gam, rows, aggregator = self.adjuster.gam, self.adjuster.rows, self.adjuster.aggregator
        query_index, shifts = self.query_index[entries], np.zeros((len(entries), aggregator.width))
        for at, column in enumerate(gam.active_columns if len(entries) else ()):
            known = np.flatnonzero(~missing[query_index, at])
            at_query = gam.term(self.queries, column, query_index[known])
            shifts[known] += at_query - gam.term(rows.points, column, self.rows[entries[known]])

        def change(shifts: Floats, scores: Floats) -> Floats:
            return gam.on_adjustment_scale(scores + shifts) - gam.on_adjustment_scale(scores)

        changes, moved = np.zeros(shifts.shape), np.flatnonzero(shifts.any(1))
        if len(moved):
            by_entry, weights = self.neighbours.by_entry(entries[moved]), aggregator.row_factors
            changes[moved] = entry_means(by_entry, change, shifts[moved], rows.scores, weights)
        return changes

    def _weights(self, kernel: str) -> Floats:
        """Return (E,), each entry's share of its query's weight."""
        if kernel not in self._weights_by_kernel:
            weights = weigh(self.neighbours, kernel, 1) * self._entries.weights
            self._weights_by_kernel[kernel] = weights / self._sum(weights)[self.query_index]
        return self._weights_by_kernel[kernel]

    def _sum(self, values: Floats) -> Floats:
        """Sum over each query's entries."""
        return np.asarray(self._summing_matrix @ values)

    def _variance(self, adjusted: Floats) -> Floats:
        """Return the variance of the adjusted targets, among entries and within them."""
        weights = self._weights("rank")
        deviations = adjusted - self._sum(weights * adjusted)[self.query_index]
        return self._sum(weights * (deviations**2 + self._entries.variances[:, 0]))


def nearest_distances(neighbours: Neighbourhood) -> Floats:
    """Return (q,), the distance of each query's nearest row; infinite if it has none."""
    firsts = np.append(neighbours.distances, np.inf)[neighbours.starts[:-1]]
    return np.where(np.diff(neighbours.starts) == 0, np.inf, firsts)


def log_odds_to_probabilities(amounts: Floats, scores: Floats) -> None:
    """Turn (pairs, columns, classes) changes of ``scores`` into changes of probability, in place.

    The derivative of softmax, taken at the logarithmic mean of the probabilities before and after,
    gives parts that add up to the whole change exactly.
    """
    before, after = log_softmax(scores, 1), log_softmax(scores + amounts.sum(1), 1)
    means = (np.exp(np.maximum(before, after)) * exprel(-abs(after - before)))[:, None]
    amounts -= (amounts * means).sum(2, keepdims=True) / means.sum(2, keepdims=True)
    amounts *= means


def _keep_probabilities_valid(votes: Floats, changes: Floats) -> Floats:
    """Limit ``changes`` so that no class loses more than it has, and others gain only that."""
    lost, won = np.maximum(np.minimum(changes, 0), -votes), np.maximum(changes, 0)
    share = -lost.sum(1, keepdims=True) / np.maximum(won.sum(1, keepdims=True), 1e-300)
    return np.asarray(lost + won * np.minimum(share, 1))
