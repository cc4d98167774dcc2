"""A plain model's intervals, class sets and far flags, from leave-one-out answers on its own rows.

They are found on a sample when an explanation first needs them, and kept with the training rows.
A sampled row is answered without the rows of its entity, and a row that has a copy is not sampled:
either would make the model look surer than it is of a new case.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.errors import quietly
from nearkin._utils.typing import Floats, Ints
from nearkin.core import conformal
from nearkin.core.aggregation import VoteAggregator
from nearkin.core.conformal import COVERAGE
from nearkin.core.copies import find_copies, repeats
from nearkin.explain.explanation import Explanation
from nearkin.models.base import NeighbourModel
from nearkin.models.predictors import Classifier, Predictor
from nearkin.search import Neighbourhood, SearchRequest

_SAMPLED = 500
_CANDIDATES = 10_000  # among which copies and the rows of a rare class are looked for
_LEAST_PER_CLASS = 19


def _spaced(count: int, most: int) -> Ints:
    """Return up to ``most`` evenly spaced positions below ``count``."""
    return np.unique(np.linspace(0, count - 1, most if count else 0).astype(np.int64))


def _candidates(model: NeighbourModel) -> tuple[Ints, NDArray[np.number]]:
    """Return evenly spaced training rows that have no copy, and their targets or class codes."""
    base = model.training_set_
    rows = _spaced(base.n_rows, _CANDIDATES)
    if not isinstance(model, Predictor):
        return rows, np.zeros(len(rows))
    aggregator, held = base.aggregator_for(model._aggregator, rows)
    targets = (
        aggregator.labels[held]
        if isinstance(aggregator, VoteAggregator)
        else aggregator.outcomes(held)
    )
    copies = find_copies(base.points.take(rows), targets)
    usable = ~repeats(copies)
    if not usable.all() and (entities := base.encoder.entity_groups(base.take(rows))):
        pairs = np.unique(np.column_stack([copies, entities.codes]), axis=0)
        usable = np.bincount(pairs[:, 0])[copies] == 1  # its copies are left out with its entity
    return rows[usable], targets[usable]


def _sample(model: NeighbourModel) -> Ints:
    rows = _candidates(model)[0]
    return rows[_spaced(len(rows), _SAMPLED)]


def usual_reach(model: NeighbourModel) -> float:
    """Return how far their nearest other row is, at most, for 99% of training rows."""
    base = model.training_set_
    if base.usual_reach is None:
        rows = _sample(model)
        nearest = np.full(len(rows), np.inf)

        def visit(positions: Ints, neighbours: Neighbourhood) -> None:
            nearest[positions] = neighbours.nearest(base.n_rows)[0][:, 0]

        model._search_blocks(
            SearchRequest(base.identified_points().take(rows), k=1, leave_out=rows), visit
        )
        base.usual_reach = conformal.far_distance(nearest)
    return base.usual_reach


def far(model: NeighbourModel, nearest: Floats, gaps: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark the queries whose nearest row is beyond the `usual_reach`.

    A query with gaps is measured on fewer columns, so its distance is scaled up to all of them.
    """
    return conformal.is_far(nearest * model.training_set_.gap_allowance(gaps), usual_reach(model))


def with_intervals(model: Predictor, told: Explanation) -> Explanation:
    """Add an interval or a set of classes to each answer, if enough rows vouch for one.

    The rows' errors say nothing of a query with a missing value or an unseen level. For that one no
    class is ruled out, and the interval also spans what the targets do when nothing is known.
    """
    classes, answers = isinstance(model, Classifier), told.answers
    if not classes and answers.shape[1] > 1:
        return told
    scores, targets = _leave_one_out(model)
    if (quantile := conformal.conformal_quantile(scores, COVERAGE)) == np.inf:
        return told
    incomplete = (told.flags["gaps"] | told.flags["unseen_level"])[:, None]
    if classes:
        labels, width = targets.astype(np.int64), answers.shape[1]
        quantiles = conformal.class_quantiles(scores, labels, width, COVERAGE)
        sets = conformal.class_sets(answers, np.where(incomplete, np.inf, quantiles))
        return replace(told, class_sets=sets, coverage=COVERAGE)
    intervals = answers + quantile * np.array([-1, 1])
    tail = (1 - COVERAGE) / 2
    low, high = np.quantile(targets, [tail, 1 - tail], method="weibull")
    intervals = np.where(incomplete, intervals.clip([-np.inf, high], [low, np.inf]), intervals)
    limits = conformal.target_limits(targets.min(), targets.max(), conformal.heaped_ends(targets))
    intervals = conformal.clip_intervals(intervals, answers, limits)
    return replace(told, intervals=intervals, coverage=COVERAGE)


def _leave_one_out(model: Predictor) -> tuple[Floats, Floats]:
    """Return sampled rows' nonconformity scores, ascending, and their targets or class codes."""
    base, settings = model.training_set_, (model._k, model._aggregator.weights)
    if base.usual_miss is None or base.usual_miss[0] != settings:
        classes = isinstance(model, Classifier)
        rows = _sample_by_class(model) if classes else _sample(model)
        if not len(rows):
            return np.empty(0), np.empty(0)
        aggregator, held = base.aggregator_for(model._aggregator, rows)
        actual = aggregator.outcomes(held)
        with quietly():
            answers = model.excluding_entities().answer(base.take(rows), leave_out=rows).values
        errors = abs(actual - answers)
        scores = errors.sum(1) / 2 if classes else errors[:, 0]
        targets = actual.argmax(1).astype(float) if classes else actual[:, 0]
        kept = ~np.isnan(scores) & (
            True if aggregator.allowed is None else aggregator.allowed[held]
        )
        order = np.argsort(scores[kept], kind="stable")
        base.usual_miss = settings, scores[kept][order], targets[kept][order]
    return base.usual_miss[1:]


def _sample_by_class(model: Predictor) -> Ints:
    """Return about as many rows of each class, so that a rare one is calibrated as well."""
    rows, targets = _candidates(model)
    labels = targets.astype(np.int64)
    counts, most = np.bincount(labels), max(_SAMPLED // model._aggregator.width, _LEAST_PER_CLASS)
    order = np.argsort(labels, kind="stable")
    ranks = np.arange(len(rows)) - (np.cumsum(counts) - counts)[labels[order]]
    evenly_spaced = ranks * most % counts[labels[order]] < most
    return np.sort(rows[order[evenly_spaced]])
