"""A plain model's intervals, class sets and far flags, from leave-one-out answers on its own rows.

They are found on a sample when an explanation first needs them, and kept with the training rows.
A sampled row is answered without the rows of its entity, and a row that has a copy is not sampled:
either would make the model look surer than it is of a new case.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.typing import Floats, Ints
from nearkin.core import conformal
from nearkin.core.conformal import COVERAGE
from nearkin.core.copies import find_copies, repeats
from nearkin.core.fitted import Answers, FittedModel
from nearkin.core.head import Batch, PredictionHead
from nearkin.explain.explanation import Explanation

_SAMPLED = 500
_CANDIDATES = 10_000  # among which copies and the rows of a rare class are looked for
_LEAST_PER_CLASS = 19


def _spaced(count: int, most: int) -> Ints:
    """Return up to ``most`` evenly spaced positions below ``count``."""
    return np.unique(np.linspace(0, count - 1, most if count else 0).astype(np.int64))


def _candidates(model: FittedModel) -> tuple[Ints, NDArray[np.number]]:
    """Return evenly spaced training rows that have no copy, and their targets or class codes."""
    source = model.source
    rows = _spaced(source.n_rows, _CANDIDATES)
    if model.head is None:
        return rows, np.zeros(len(rows))
    aggregator, numbers = source.aggregator_for(model.head.aggregator, rows)
    targets = aggregator.y[numbers]
    copies = find_copies(source.as_queries().take(rows), targets)
    usable = ~repeats(copies)
    if not usable.all() and (entities := source.encoder.entity_groups(source.take(rows))):
        pairs = np.unique(np.column_stack([copies, entities.codes]), axis=0)
        usable = np.bincount(pairs[:, 0])[copies] == 1  # its copies are left out with its entity
    return rows[usable], targets[usable]


def _sample(model: FittedModel) -> Ints:
    rows = _candidates(model)[0]
    return rows[_spaced(len(rows), _SAMPLED)]


def _far_distance(model: FittedModel) -> float:
    """Return how far their nearest other row is, at most, for 99% of training rows."""
    source = model.source
    if source.calibration.far_distance is None:
        rows = _sample(model)
        request = model.request_for(source.as_queries(True).take(rows), rows, k=1)
        source.calibration.far_distance = conformal.far_distance(model.nearest(request)[0][:, 0])
    return source.calibration.far_distance


def far(model: FittedModel, nearest: Floats, missing: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark the queries whose nearest row is beyond the `_far_distance`.

    A query with missing values is measured on fewer columns, so its distance is scaled up.
    """
    return conformal.is_far(
        nearest * model.source.missing_value_factors(missing), _far_distance(model)
    )


def with_intervals(model: FittedModel, explanation: Explanation) -> Explanation:
    """Add an interval or a set of classes to each answer, if there are enough rows to calibrate it.

    The rows' errors say nothing of a query with a missing value or an unseen category. For that no
    class is ruled out, and the interval also spans what the targets do when nothing is known.
    """
    assert model.head is not None
    classes, answers = model.head.aggregator.is_classifier, explanation.answers
    if not classes and answers.shape[1] > 1:
        return explanation
    errors, targets = _leave_one_out(model, model.head)
    if (quantile := conformal.conformal_quantile(errors, COVERAGE)) == np.inf:
        return explanation
    incomplete = (explanation.flags["gaps"] | explanation.flags["unseen_level"])[:, None]
    if classes:
        labels, width = targets.astype(np.int64), answers.shape[1]
        quantiles = conformal.class_quantiles(errors, labels, width, COVERAGE)
        sets = conformal.class_sets(answers, np.where(incomplete, np.inf, quantiles))
        return replace(explanation, class_sets=sets, coverage=COVERAGE)
    intervals = answers + quantile * np.array([-1, 1])
    tail = (1 - COVERAGE) / 2
    low, high = np.quantile(targets, [tail, 1 - tail], method="weibull")
    intervals = np.where(incomplete, intervals.clip([-np.inf, high], [low, np.inf]), intervals)
    limits = conformal.target_limits(targets.min(), targets.max(), conformal.heaped_ends(targets))
    intervals = conformal.clip_intervals(intervals, answers, limits)
    return replace(explanation, intervals=intervals, coverage=COVERAGE)


def _leave_one_out(model: FittedModel, head: PredictionHead) -> tuple[Floats, Floats]:
    """Return sampled rows' errors (nonconformity scores), ascending, and their targets or codes."""
    source, settings = model.source, (model.k, head.aggregator.weights)
    if source.calibration.scores is None or source.calibration.settings != settings:
        classes = head.aggregator.is_classifier
        rows = _sample_by_class(model, head.aggregator.width) if classes else _sample(model)
        if not len(rows):
            return np.empty(0), np.empty(0)
        aggregator, numbers = source.aggregator_for(head.aggregator, rows)
        actual = aggregator.outcomes(numbers)
        request = model.request_for(source.as_queries(True).take(rows), rows)
        answers = model.gather(_values_in_vote_order, request).values
        differences = abs(actual - answers)
        errors = differences.sum(1) / 2 if classes else differences[:, 0]
        targets = actual.argmax(1).astype(float) if classes else actual[:, 0]
        kept = ~np.isnan(errors) & (
            True if aggregator.allowed is None else aggregator.allowed[numbers]
        )
        order = np.argsort(errors[kept], kind="stable")
        source.calibration.scores = errors[kept][order], targets[kept][order]
        source.calibration.settings = settings
    return source.calibration.scores


def _values_in_vote_order(head: PredictionHead, batch: Batch) -> Answers:
    found = batch.neighbours.row_counts()
    return Answers(np.full(len(found), -1), head.values(batch), found)


def _sample_by_class(model: FittedModel, n_classes: int) -> Ints:
    """Return about as many rows of each class, so that a rare one is calibrated as well."""
    rows, targets = _candidates(model)
    labels = targets.astype(np.int64)
    counts, most = np.bincount(labels), max(_SAMPLED // n_classes, _LEAST_PER_CLASS)
    order = np.argsort(labels, kind="stable")
    ranks = np.arange(len(rows)) - (np.cumsum(counts) - counts)[labels[order]]
    evenly_spaced = ranks * most % counts[labels[order]] < most
    return np.sort(rows[order[evenly_spaced]])
