"""The prediction head of the Auto models: adjusted answers, with intervals and flags."""

from copy import copy
from typing import Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.typing import Floats, Ints
from nearkin.auto.adjustment import AnyAggregator, Appraiser, Comparison, Verdict
from nearkin.auto.probabilities import apply_floor
from nearkin.auto.training_set import EmbeddedTrainingSet
from nearkin.core.aggregation import Aggregator
from nearkin.core.conformal import COVERAGE
from nearkin.core.head import Adjustments, Batch, PredictionHead
from nearkin.distances.points import Points


class Assessment(NamedTuple):
    """Predictions, and how far to trust them.

    Attributes
    ----------
    predictions, values, found : as in `nearkin.core.fitted.Answers`
    intervals : (queries, 2) float64, or None for classes
    class_sets : (queries, classes) bool, or None for values
    no_good_neighbour : (queries,) bool
        The nearest row is farther than it was for 99% of the held-out rows.
    """

    predictions: NDArray[Any]
    values: Floats
    found: Ints
    intervals: Floats | None
    class_sets: NDArray[np.bool_] | None
    no_good_neighbour: NDArray[np.bool_]


class AutoHead(PredictionHead):
    """Answers with each neighbour's target adjusted for how it differs from the query."""

    reads_points = True
    needs_next_distance = True

    def __init__(self, base: EmbeddedTrainingSet, aggregator: AnyAggregator) -> None:
        super().__init__(aggregator)
        self.recipe, self.calibration = base.lesson.recipe, base.lesson.calibration
        self.appraiser = Appraiser(self.recipe, base.points, aggregator, base.scores)
        self.names = tuple(base.columns)
        self.homes = np.array([self.names.index(base.encoder.names_[at]) for at in base.homes])

    def for_rows(self, aggregator: Aggregator, points: Points | None, totals: Aggregator) -> Self:
        assert points is not None
        head = copy(self)
        head.aggregator = aggregator
        head.appraiser = Appraiser(self.recipe, points, cast(AnyAggregator, aggregator))
        overall = "base_rate" if aggregator.is_classifier else "bounds"
        whole = Appraiser(self.recipe, points, cast(AnyAggregator, totals), head.appraiser.scores)
        setattr(head.appraiser, overall, getattr(whole, overall))
        return head

    def values(self, batch: Batch) -> Floats:
        comparison = Comparison(self.appraiser, batch.queries, batch.neighbours)
        return self._final(comparison.judge(self.recipe.settings, False))[0]

    def winners(self, batch: Batch) -> Ints:
        return self.aggregator.decide(self.values(batch), batch.neighbours)

    def assess(self, batch: Batch, coverage: float) -> tuple[Assessment, Verdict]:
        """Return a batch's assessment, with class codes and in the vote's order of classes."""
        queries, calibration = batch.queries, self.calibration
        verdict = Comparison(self.appraiser, queries, batch.neighbours).judge(self.recipe.settings)
        values = self._final(verdict)[0]
        case = self.recipe, queries, verdict._replace(answers=values)
        codes = self.aggregator.decide(values, batch.neighbours)
        answers, far = (codes, values, batch.neighbours.row_counts()), calibration.far(*case)
        if self.recipe.link == "softmax":
            return Assessment(*answers, None, calibration.class_sets(*case, coverage), far), verdict
        intervals = calibration.intervals(*case, coverage, self.appraiser.bounds)
        return Assessment(*answers, intervals, None, far), verdict

    def adjustments(self, batch: Batch, query_index: Ints, rows: Ints) -> Adjustments:
        assessment, verdict = self.assess(batch, COVERAGE)
        order = np.argsort(self.homes, kind="stable")  # a place has two columns on the grid
        firsts = np.searchsorted(self.homes[order], np.arange(len(self.names)))
        parts = self.appraiser.itemise(batch.queries, verdict, query_index, rows)[:, order]
        parts = parts if len(firsts) == len(order) else np.add.reduceat(parts, firsts, 1)
        trust = assessment.no_good_neighbour, COVERAGE, assessment.intervals, assessment.class_sets
        if self.recipe.link != "softmax":
            return Adjustments(parts, self.names, *trust)
        weights = np.nan_to_num(self._final(verdict)[1])
        return Adjustments(parts, self.names, *trust, weights, self.appraiser.base_rate)

    def _final(self, verdict: Verdict) -> tuple[Floats, Floats]:
        """Return the smoothed and calibrated answers, and the weight of the base rate in each."""
        answers, weights = self.appraiser.smooth(verdict, self.recipe.settings.smoothing)
        if floor := self.calibration.probability_floor:
            answers, more = apply_floor(answers, self.appraiser.base_rate, floor)
            weights = weights + more * (1 - weights)
        return answers, weights


def assess_batch(coverage: float, head: PredictionHead, batch: Batch) -> Assessment:
    """Return the `Assessment` of a batch, with class codes for predictions."""
    result = cast(AutoHead, head).assess(batch, coverage)[0]
    sets = None if result.class_sets is None else head.sort_classes(result.class_sets)
    return result._replace(values=head.sort_classes(result.values), class_sets=sets)
