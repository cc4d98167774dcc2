"""The prediction: a weighted mean of neighbours' targets, each adjusted for how it differs.

A neighbour's adjustment for a column is the query's place on that column's curve less its own,
plus the local slope times their difference. A column that the query lacks adjusts nothing.
Predicting needs only each neighbour's total; `Appraiser.itemise` splits the same total by column.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import exprel, log_softmax, softmax

from nearkin._utils.typing import Floats, Ints
from nearkin.auto.basis import read
from nearkin.auto.embedding import Space
from nearkin.auto.local_linear import Slopes, fit_slopes
from nearkin.core.aggregation import MeanAggregator, VoteAggregator, divide
from nearkin.core.weighting import weigh
from nearkin.distances.points import Points
from nearkin.search import Neighbourhood
from nearkin.search.equidistant import entry_means
from nearkin.search.equidistant.levels import MANY_LEVELS

AnyAggregator = VoteAggregator | MeanAggregator


class Settings(NamedTuple):
    """The choices that validation makes.

    Attributes
    ----------
    k : int
    kernel : str
    strength : float
        The part of the curves' adjustment that is made, from 0 to 1.
    ridge : float
        The penalty on local slopes; infinite for none.
    smoothing : float
        How many neighbours the base rate of the classes counts as.
    """

    k: int
    kernel: str
    strength: float = 0.0
    ridge: float = np.inf
    smoothing: float = 0.0


@dataclass(frozen=True, eq=False)
class Recipe:
    """All that is learned. It holds no rows, and serves any that the same encoder has read.

    Attributes
    ----------
    space : Space
    curves : (slots + 1, t) float64
        On the space's grid, with the intercept last.
    link : {"identity", "log", "softmax"}
        How a sum of curves becomes a target.
    settings : Settings
    headroom : (float, float)
        How far below and above the training targets an answer may lie, on the curves' scale.
    trend_errors : (slots,) float64, or empty for all 0
        The standard error of a curve where it is continued past the training rows.
    """

    space: Space
    curves: Floats
    link: str
    settings: Settings
    headroom: tuple[float, float] = (0.0, 0.0)
    trend_errors: Floats = field(default_factory=lambda: np.empty(0))

    def extrapolation_error(self, placed: Points) -> Floats:
        """Return (rows,), the standard error that values past the training range add to scores."""
        variance = np.zeros(placed.n_rows)
        for column in np.unique(self.space.grid.owners[np.flatnonzero(self.trend_errors)]):
            positions = self.space.locate(placed, column)
            variance += read(self.trend_errors[:, None], positions)[:, 0] ** 2
        return np.sqrt(variance)

    def scores(self, placed: Points) -> Floats:
        """Return (rows, t), the sum of the curves at placed rows."""
        total = np.tile(self.curves[-1], (placed.n_rows, 1))
        for column in self.curved:
            total += read(self.curves, self.space.locate(placed, column))
        return total

    @cached_property
    def curved(self) -> Ints:
        """The columns that have a curve."""
        return np.flatnonzero(self.space.grid.total(abs(self.curves[:-1]).sum(1)))

    @cached_property
    def curves_split_entries(self) -> bool:
        """Whether the search may put in one entry levels that the curves tell apart.

        It groups the levels of a large category that have one cost and one coordinate. A learned
        coordinate follows the curve, so these nearly always have one adjustment too.
        """
        space, grid = self.space, self.space.grid
        for column, slots in enumerate(grid.levels, len(grid.knots)):
            if len(slots) > MANY_LEVELS:
                span = grid.span(column)
                placing = np.column_stack([space.costs[span], space.coordinates[span]])
                adjusting = np.hstack([placing, self.curves[span]])
                if len(np.unique(adjusting, axis=0)) > len(np.unique(placing, axis=0)):
                    return True
        return False

    def state(self) -> dict[str, Any]:
        """Return the recipe as nested dicts of plain values and arrays."""
        parts = {"space": self.space.state(), "settings": list(self.settings)}
        trends = {"headroom": list(self.headroom), "trend_errors": self.trend_errors}
        return {"curves": self.curves, "link": self.link, **parts, **trends}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild what `state` described."""
        space, settings = Space.from_state(state["space"]), Settings(*state["settings"])
        below, above = state.get("headroom", (0.0, 0.0))
        errors = state.get("trend_errors", np.empty(0))
        return cls(space, state["curves"], state["link"], settings, (below, above), errors)


class Verdict(NamedTuple):
    """What some queries' neighbours say.

    Attributes
    ----------
    answers : (q, t)
    limits : (q, t)
        The part of the adjustments that is made: below 1 where all of them would take the answer
        out of [0, 1], or out of `Appraiser.answer_bounds`.
    voices : (q,)
        How many rows of equal weight the neighbours amount to.
    spreads : (q,)
        How much the adjusted values disagree, as a variance on the curves' scale; 0 for classes.
    nearest : (q,)
    slopes, stops : as in `Slopes`
    """

    answers: Floats
    limits: Floats
    voices: Floats
    spreads: Floats
    nearest: Floats
    slopes: Floats
    stops: Floats


class Appraiser:
    """A recipe at work on training rows: ``placed`` in its space, with targets in ``aggregator``."""

    def __init__(
        self,
        recipe: Recipe,
        placed: Points,
        aggregator: AnyAggregator,
        scores: Floats | None = None,
    ) -> None:
        self.recipe, self.placed, self.aggregator = recipe, placed, aggregator
        self.scores = recipe.scores(placed) if scores is None else scores

    @cached_property
    def fitted(self) -> Floats:
        """(n, t) the training rows' scores, as probabilities if the target is a class."""
        return self.linked(self.scores)

    def linked(self, scores: Floats) -> Floats:
        """Return scores on the scale on which adjustments add up."""
        return np.asarray(softmax(scores, 1)) if self.recipe.link == "softmax" else scores

    @cached_property
    def base_rate(self) -> Floats:
        """(classes,) each class's share of the weight of the training rows."""
        assert isinstance(self.aggregator, VoteAggregator)
        counts = np.bincount(
            self.aggregator.labels, self.aggregator.row_factors, self.aggregator.width
        )
        return np.asarray(counts / counts.sum())

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The range of the training targets."""
        assert isinstance(self.aggregator, MeanAggregator)
        return self.aggregator.targets.min(), self.aggregator.targets.max()

    @property
    def answer_bounds(self) -> tuple[float, float]:
        """`bounds` with the recipe's headroom, which never takes them across 0."""
        (low, high), (below, above) = self.bounds, self.recipe.headroom
        if self.recipe.link == "log":
            return low * np.exp(-below), high * np.exp(above)
        floor, ceiling = 0 if low >= 0 else -np.inf, 0 if high <= 0 else np.inf
        return max(low - below, floor), min(high + above, ceiling)

    @cached_property
    def terms(self) -> Floats:
        """(n, 3) each target, its height on the curves' scale above the least, and its square."""
        assert isinstance(self.aggregator, MeanAggregator)
        targets, least = self.aggregator.targets, self.bounds[0]
        heights = np.log(targets / least) if self.recipe.link == "log" else targets - least
        return np.hstack([targets, heights, heights**2])

    def smooth(self, verdict: Verdict, smoothing: float) -> tuple[Floats, Floats]:
        """Return the final answers, and the weight in each of the base-rate line."""
        weights = smoothing / (smoothing + verdict.voices)
        if not smoothing:
            return verdict.answers, weights
        return verdict.answers + weights[:, None] * (self.base_rate - verdict.answers), weights

    def itemise(self, queries: Points, verdict: Verdict, owners: Ints, rows: Ints) -> Floats:
        """Return (pairs, columns, t), the adjustments of ``rows`` for their queries, ``owners``."""
        recipe, space = self.recipe, self.recipe.space
        distinct, picks = np.unique(rows, return_inverse=True)
        parts = read(recipe.curves, space.positions(queries))[owners]
        parts -= read(recipe.curves, space.positions(self.placed.take(distinct)))[picks]
        parts[space.unknown(queries)[owners]] = 0
        if recipe.link == "softmax":
            # With the logarithmic means of the two sets of probabilities in their place, the
            # derivative of softmax gives the whole change exactly.
            before = log_softmax(self.scores[rows], 1)
            after = log_softmax(self.scores[rows] + parts.sum(1), 1)
            means = (np.exp(np.maximum(before, after)) * exprel(-abs(after - before)))[:, None]
            parts -= (parts * means).sum(2, keepdims=True) / means.sum(2, keepdims=True)
            parts *= means
        parts *= recipe.settings.strength
        slopes, width = Slopes(verdict.slopes, verdict.stops), verdict.stops.shape[1]
        numbers = self.placed.numbers[rows, :width]
        parts[:, space.axes[:width]] += slopes.parts(queries.numbers, owners, numbers)
        factors = verdict.limits[owners]
        if recipe.link == "log":
            factors = factors * self.aggregator.outcomes(rows) * exprel(parts.sum(1))
        return np.asarray(parts * factors[:, None])


class _Entries(NamedTuple):
    """Totals over each entry's rows, so that results do not depend on how the search groups."""

    masses: Floats  # (E,) their total class weight
    voices: Floats  # (E,) how many rows of equal weight they amount to
    targets: Floats  # (E, t) their mean target
    values: Floats  # (E, t) their mean on the scale on which adjustments add up
    variances: Floats  # (E, 1) their variance on that scale, if they are not classes


class Comparison:
    """Some queries beside their neighbours, to be judged under one or many settings."""

    def __init__(
        self,
        appraiser: Appraiser,
        queries: Points,
        neighbours: Neighbourhood,
        scores: Floats | None = None,
    ) -> None:
        if appraiser.recipe.curves_split_entries:
            neighbours = neighbours.expand()
        self.appraiser, self.queries, self.neighbours = appraiser, queries, neighbours
        self.scores = appraiser.recipe.scores(queries) if scores is None else scores
        self.owners, self.rows = neighbours.query_indices(), neighbours.rows()
        self._weights: dict[str, Floats] = {}

    @cached_property
    def _entries(self) -> _Entries:
        aggregator, each, counts = (
            self.appraiser.aggregator,
            self.neighbours.by_entry(),
            self.neighbours.counts.astype(float),
        )
        if isinstance(aggregator, MeanAggregator):
            targets, values, squares = np.hsplit(each.sum(1 / counts, self.appraiser.terms), 3)
            return _Entries(counts, counts, targets, values, np.maximum(squares - values**2, 0))
        votes = each.tally(
            np.ones(len(each)), aggregator.labels, aggregator.width, aggregator.row_factors
        )
        masses = votes @ np.ones(aggregator.width)
        if aggregator.class_weights is not None:
            counts = masses**2 / (votes @ aggregator.class_weights)
        votes /= masses[:, None]
        return _Entries(masses, counts, votes, votes, np.empty((len(each), 0)))

    @cached_property
    def _gains(self) -> Floats:
        """(E, t) what the curves add to each entry."""
        appraiser, recipe, owners = self.appraiser, self.appraiser.recipe, self.owners
        goals = appraiser.linked(self.scores).take(owners, 0)
        unknown = recipe.space.unknown(self.queries)[:, recipe.curved]
        if unknown.any():  # where the query has no value, each neighbour keeps its own
            partial = np.flatnonzero(np.asarray(unknown.any(1))[owners])
            scores, whose = self.scores[owners[partial]], owners[partial]
            for at in np.flatnonzero(unknown.any(0)):
                column, some = recipe.curved[at], np.flatnonzero(unknown[whose, at])
                theirs = recipe.space.locate(appraiser.placed, column, self.rows[partial[some]])
                gap = recipe.space.grid.span(column).stop
                scores[some] += read(recipe.curves, theirs) - recipe.curves[gap]
            goals[partial] = appraiser.linked(scores)
        gains: Floats = goals - appraiser.fitted.take(self.rows, 0)
        if recipe.link == "softmax" and unknown.any():
            several = partial[self.neighbours.counts[partial] > 1]
            gains[several] = self._mean_probability_gains(several, unknown)
        return gains

    def _mean_probability_gains(self, entries: Ints, unknown: NDArray[np.bool_]) -> Floats:
        """Return the mean change in the probabilities of some entries' rows.

        An entry's rows differ where its query has no value. The other columns shift their scores
        alike, but softmax turns one shift into a different change for each row.
        """
        appraiser, recipe = self.appraiser, self.appraiser.recipe
        owners, shifts = self.owners[entries], np.zeros((len(entries), appraiser.aggregator.width))
        for at, column in enumerate(recipe.curved):
            known = np.flatnonzero(~unknown[owners, at])
            ours = recipe.space.locate(self.queries, column, owners[known])
            theirs = recipe.space.locate(appraiser.placed, column, self.rows[entries[known]])
            shifts[known] += read(recipe.curves, ours) - read(recipe.curves, theirs)

        def gain(shifts: Floats, scores: Floats) -> Floats:
            return appraiser.linked(scores + shifts) - appraiser.linked(scores)

        gains, moved = np.zeros(shifts.shape), np.flatnonzero(shifts.any(1))
        if len(moved):
            runs, weights = (
                self.neighbours.by_entry(entries[moved]),
                appraiser.aggregator.row_factors,
            )
            gains[moved] = entry_means(runs, gain, shifts[moved], appraiser.scores, weights)
        return gains

    def _weigh(self, kernel: str) -> Floats:
        """Return each entry's share of its query's weight."""
        if kernel not in self._weights:
            weights = weigh(self.neighbours, kernel, 1) * self._entries.masses
            self._weights[kernel] = weights / self._total(weights)[self.owners]
        return self._weights[kernel]

    @cached_property
    def _adder(self) -> Any:
        size = len(self.rows)
        layout = np.ones(size), np.arange(size), self.neighbours.starts
        return sparse.csr_array(layout, (len(self.neighbours), size))

    def _total(self, values: Floats) -> Floats:
        """Sum over each query's entries."""
        return np.asarray(self._adder @ values)

    def judge(self, settings: Settings, spreads: bool = True) -> Verdict:
        """Return the verdict, before smoothing. A query with no neighbour is answered with NaN."""
        appraiser, neighbours, link = self.appraiser, self.neighbours, self.appraiser.recipe.link
        targets, weights = self._entries.targets, self._weigh(settings.kernel)
        moves = settings.strength * self._gains if settings.strength else np.zeros(targets.shape)
        values = self._entries.values + moves
        around = self.queries.numbers, appraiser.placed.numbers, neighbours.starts, self.rows
        slopes, lifts = fit_slopes(*around, self._weigh("rank"), values, settings.ridge)
        moves = targets * np.expm1(moves + lifts) if link == "log" else moves + lifts
        votes, move = (self._total(weights[:, None] * part) for part in (targets, moves))
        empty = neighbours.starts[1:] == neighbours.starts[:-1]
        votes[empty] = np.nan
        made = _within_odds(votes, move) if link == "softmax" else self._within_range(votes, move)
        spread = np.zeros(len(neighbours))
        if spreads and link != "softmax":
            spread = self._spread((values + lifts)[:, 0])
        return Verdict(
            np.maximum(votes + made, 0) if link == "softmax" else votes + made,
            np.divide(made, move, out=np.ones(move.shape), where=move != 0),
            divide(np.ones(len(neighbours)), self._total(weights**2 / self._entries.voices)),
            spread,
            np.where(
                empty, np.inf, np.append(neighbours.distances, np.inf)[neighbours.starts[:-1]]
            ),
            *slopes,
        )

    def _within_range(self, votes: Floats, move: Floats) -> Floats:
        low, high = self.appraiser.answer_bounds
        return np.asarray(move.clip(np.minimum(low - votes, 0), np.maximum(high - votes, 0)))

    def _spread(self, values: Floats) -> Floats:
        """Return the variance of the adjusted values, among entries and within them."""
        weights = self._weigh("rank")
        apart = values - self._total(weights * values)[self.owners]
        return self._total(weights * (apart**2 + self._entries.variances[:, 0]))


def _within_odds(votes: Floats, move: Floats) -> Floats:
    """Let no class lose more than its vote, and the others gain only what is lost."""
    lost, won = np.maximum(np.minimum(move, 0), -votes), np.maximum(move, 0)
    share = -lost.sum(1, keepdims=True) / np.maximum(won.sum(1, keepdims=True), 1e-300)
    return np.asarray(lost + won * np.minimum(share, 1))
