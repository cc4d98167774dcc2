"""Join an Auto model's adjuster and calibrator into the head that answers searched queries."""

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.auto.adjustment import AdjustableRows, Adjuster, EmbeddedRows, LocalEstimate
from nearkin.auto.calibration import Calibrator, Evidence
from nearkin.auto.duplicates import duplicate_groups
from nearkin.auto.parameters import Parameters
from nearkin.auto.probabilities import apply_floor
from nearkin.auto.rate_settings import sample_rows
from nearkin.auto.reasons import ColumnTerms, find_reasons
from nearkin.auto.reweighting import reweighted
from nearkin.core.aggregation import Aggregator, winning_class
from nearkin.core.conformal import COVERAGE
from nearkin.core.head import Adjustments, Batch, PredictionHead, Reasons
from nearkin.distances.points import Points
from nearkin.search import Neighbourhood


class Assessment(NamedTuple):
    """Predictions, and how far to trust them.

    Attributes
    ----------
    predictions : ndarray of shape (queries,)
        As from ``predict``.
    values : ndarray of shape (queries, 1 or classes)
        The predicted values, or the probabilities in the order of ``classes_``.
    found : ndarray of shape (queries,)
        How many neighbours each query has: fewer than k if few are eligible, more if they tie.
    intervals : ndarray of shape (queries, 2), or None for classes
        The lower and the upper bound.
    class_sets : boolean ndarray of shape (queries, classes), or None for values
        The classes that cannot be ruled out.
    no_good_neighbour : boolean ndarray of shape (queries,)
        Whether the nearest row is farther than it was for 99% of the held-out rows.

    See Also
    --------
    AutoKNNRegressor.assess, AutoKNNClassifier.assess : Return this.
    """

    predictions: NDArray[Any]
    values: Floats
    found: Ints
    intervals: Floats | None
    class_sets: Mask | None
    no_good_neighbour: Mask


class Threshold(NamedTuple):
    """The probability from which the class with the code ``positive`` is predicted."""

    positive: int
    probability: float

    def decide(self, probabilities: Floats) -> Ints:
        """Return the positive class's code where it is reached, else the likeliest other's."""
        others = probabilities.copy()
        others[:, self.positive] -= 2  # below every probability, and still NaN if it was
        flagged = probabilities[:, self.positive] >= self.probability
        return np.where(flagged, self.positive, winning_class(others))


class AutoHead(PredictionHead):
    """Answers by adjusted neighbours, and says how far each answer may be off.

    Parameters
    ----------
    parameters : Parameters
    calibrator : Calibrator
    rows : AdjustableRows
    aggregator : Aggregator
        Holds the targets of ``rows``.
    column_names : list of str
        The user's column behind each column of the basis. A place has two of those.
    totals : Aggregator, optional
        As in `Adjuster`.
    """

    reads_points = True
    threshold: Threshold | None = None
    """What decides the class in place of the highest probability, if anything."""

    def __init__(
        self,
        parameters: Parameters,
        calibrator: Calibrator,
        rows: AdjustableRows,
        aggregator: Aggregator,
        column_names: list[str],
        totals: Aggregator | None = None,
    ) -> None:
        super().__init__(aggregator)
        self.parameters, self.calibrator, self.column_names = parameters, calibrator, column_names
        self.adjuster = Adjuster(parameters, rows, aggregator, totals)

    @property
    def needs_next_distance(self) -> bool:
        return True

    def for_rows(self, aggregator: Aggregator, points: Points | None, totals: Aggregator) -> Self:
        assert points is not None
        embedding, gam = self.parameters.embedding, self.parameters.gam
        rows = EmbeddedRows(points, embedding.embed(points), gam.scores(points))
        return self.with_rows(rows, aggregator, totals)

    def with_rows(self, rows: EmbeddedRows, aggregator: Aggregator, totals: Aggregator) -> Self:
        """Do as `for_rows` does, for rows that are already embedded and scored."""
        head = type(self)(
            self.parameters, self.calibrator, rows, aggregator, self.column_names, totals
        )
        head.threshold = self.threshold
        return head

    def values(self, batch: Batch) -> Floats:
        return self._shrink_to_base_rate(self._estimate(batch, batch.queries, False))[0]

    def decide(self, values: Floats, neighbours: Neighbourhood) -> Ints:
        if self.threshold is None:
            return super().decide(values, neighbours)
        return self.threshold.decide(values)

    def winners(self, batch: Batch) -> Ints:
        return self.decide(self.values(batch), batch.neighbours)

    def assess(self, batch: Batch, coverage: float) -> Assessment:
        """Return a batch's assessment, with class codes (or zeros) in place of the predictions."""
        evidence = self._evidence(batch)[0]
        values, (intervals, sets) = evidence.estimate.values, self._regions(evidence, coverage)
        return Assessment(
            self.decide(values, batch.neighbours),
            self.sort_classes(values),
            batch.neighbours.row_counts(),
            intervals,
            None if sets is None else self.sort_classes(sets),
            self.calibrator.is_far(evidence),
        )

    def adjustments(self, batch: Batch, query_index: Ints, rows: Ints) -> Adjustments:
        evidence, base_weights = self._evidence(batch)
        amounts = self.adjuster.itemise(evidence.queries, evidence.estimate, query_index, rows)
        # Add up the basis's columns by the user's, in the order in which the distance has those.
        embedded_columns = self.parameters.embedding.columns
        names = tuple(dict.fromkeys(self.column_names[column] for column in embedded_columns))
        index_of = {name: index for index, name in enumerate(names)}
        destinations = np.array([index_of[name] for name in self.column_names])
        order = np.argsort(destinations, kind="stable")
        amounts = amounts[:, order]
        if len(names) < len(order):
            firsts = destinations[order].searchsorted(np.arange(len(names)))
            amounts = np.add.reduceat(amounts, firsts, 1)
        if self.parameters.user_rates:
            names, amounts = self._with_user_rates(names, amounts, batch.queries, query_index, rows)
        far, regions = self.calibrator.is_far(evidence), self._regions(evidence, COVERAGE)
        adjustments = Adjustments(amounts, names, far, COVERAGE, *regions)
        if not self.aggregator.is_classifier:
            return adjustments
        return adjustments._replace(
            base_weights=np.nan_to_num(base_weights), base_rate=self.adjuster.base_rate
        )

    @cached_property
    def terms(self) -> ColumnTerms:
        """The additive model's terms, by the user's columns."""
        return ColumnTerms.of(self.parameters, self.column_names)

    @cached_property
    def duplicates(self) -> list[list[str]]:
        """The groups of number columns with learned curves that say much the same."""
        rows, basis = self.adjuster.rows, self.parameters.gam.basis
        sources: dict[str, set[int]] = {}
        for name, source, parents in zip(
            self.column_names, basis.sources, basis.parents, strict=True
        ):
            if parents[0] == parents[1]:
                sources.setdefault(name, set()).add(int(source))
        numbers = rows.take_points(sample_rows(rows.n_rows)).numbers.astype(float)
        return duplicate_groups(
            {
                name: numbers[:, min(own)]
                for name, own in sources.items()
                if len(own) == 1 and min(own) < numbers.shape[1] and name not in self.user_rates
            }
        )

    def reasons(self, queries: Points, values: Floats, outputs: Ints) -> Reasons:
        return find_reasons(self.adjuster, self.terms, self.duplicates, queries, values, outputs)

    @property
    def user_rates(self) -> dict[str, str]:
        return {rate.name: rate.wording for rate in self.parameters.user_rates}

    def _with_user_rates(
        self, names: tuple[str, ...], amounts: Floats, queries: Points, index: Ints, rows: Ints
    ) -> tuple[tuple[str, ...], Floats]:
        """Add the user's amounts to the learned ones. Their columns may not be among ``names``."""
        targets = self.aggregator.outcomes(rows)[:, 0]
        given = self.adjuster.user_adjustments(queries, index, rows, targets)
        names = tuple(dict.fromkeys([*names, *given]))
        amounts = np.pad(amounts, [(0, 0), (0, len(names) - amounts.shape[1]), (0, 0)])
        for name, values in given.items():
            amounts[:, names.index(name), 0] = values
        return names, amounts

    def _estimate(self, batch: Batch, queries: Points, with_variance: bool) -> LocalEstimate:
        """Return what the batch's neighbours predict, whether the model or the user chose them."""
        if batch.usual is None or batch.weights is None:
            return self.adjuster.predict(queries, batch.neighbours, with_variance)
        usual = self.adjuster.predict(queries, batch.usual, with_variance)
        return reweighted(self.adjuster, queries, usual, batch.neighbours, batch.weights)

    def _evidence(self, batch: Batch) -> tuple[Evidence, Floats]:
        """Return a batch's final predictions, and the weight of the base rate in each."""
        queries = batch.queries
        estimate = self._estimate(batch, queries, True)
        values, base_weights = self._shrink_to_base_rate(estimate)
        return Evidence(self.parameters, queries, estimate._replace(values=values)), base_weights

    def _regions(self, evidence: Evidence, coverage: float) -> tuple[Floats | None, Mask | None]:
        """Return the intervals and the class sets, of which one is None."""
        if self.aggregator.is_classifier:
            return None, self.calibrator.class_sets(evidence, coverage)
        target_range = self.adjuster.totals.target_range
        return self.calibrator.intervals(evidence, coverage, target_range), None

    def _shrink_to_base_rate(self, estimate: LocalEstimate) -> tuple[Floats, Floats]:
        """Smooth and calibrate probabilities; return them, and the base rate's weight in each."""
        values, weights = self.adjuster.smooth(estimate, self.parameters.hyperparameters.smoothing)
        if floor := self.calibrator.probability_floor:
            values, more = apply_floor(values, self.adjuster.base_rate, floor)
            weights = weights + more * (1 - weights)
        return values, weights


def assess_batch(coverage: float, head: PredictionHead, batch: Batch) -> Assessment:
    """Call `AutoHead.assess`, as the `BatchFunction` of an Auto estimator's ``assess``."""
    assert isinstance(head, AutoHead)
    return head.assess(batch, coverage)
