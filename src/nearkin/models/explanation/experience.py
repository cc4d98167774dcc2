"""What a plain model's training rows show when each is asked about without itself.

That gives an explanation its flag for a query far from all rows, and its interval or class set.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nearkin.distances.points import Floats, Ints
from nearkin.errors import quietly
from nearkin.models.base import NeighbourModel
from nearkin.models.explanation.result import Explanation
from nearkin.models.predictors import Classifier, Predictor
from nearkin.search import Neighbourhood

COVERAGE = 0.9
_SAMPLED = 500
_FAR = 0.99


def _sample(model: NeighbourModel) -> Ints:
    return np.unique(np.linspace(0, model.casebase_.n_rows - 1, _SAMPLED).astype(np.int64))


def usual_reach(model: NeighbourModel) -> float:
    """Return how far their nearest other row is, at most, for 99% of training rows."""
    base = model.casebase_
    if base.usual_reach is None:
        rows = _sample(model)
        reach = np.full(len(rows), np.inf)

        def visit(positions: Ints, hood: Neighbourhood) -> None:
            reach[positions] = hood.nearest(base.n_rows)[0][:, 0]

        model._each(base.points.take(rows), visit, k=1, leave_out=rows)
        reach = reach[reach < np.inf]
        base.usual_reach = (
            float(np.quantile(reach, _FAR, method="higher")) if len(reach) else np.inf
        )
    return base.usual_reach


def far(model: NeighbourModel, nearest: Floats, gaps: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark the queries whose nearest row is beyond the `usual_reach`.

    A query with gaps is measured on fewer columns, so its distance is scaled up to all of them.
    """
    nearest = nearest * model.casebase_.gap_allowance(gaps)
    return np.asarray((nearest > usual_reach(model) * (1 + 1e-9)) | (nearest == np.inf))


def conformal_bound(misses: Floats, coverage: float) -> float:
    """Return what a new miss stays within that often, given sorted ones; infinity if too few."""
    rank = math.ceil((len(misses) + 1) * coverage - 1e-9)
    return float(misses[max(rank, 1) - 1]) if rank <= len(misses) else np.inf


def class_sets(answers: Floats, margins: Floats) -> NDArray[np.bool_]:
    """Mark the classes that lack at most (queries, 1) ``margins`` of a vote, and the likeliest."""
    return np.asarray(~(answers < np.minimum(1 - margins - 1e-12, answers.max(1, keepdims=True))))


def _usual_miss(model: Predictor) -> tuple[float, float]:
    """Return the bound on an error, or on the vote that the truth lacks; and the least answer."""
    base, settings = model.casebase_, (model._k, model._voter.weights)
    if base.usual_miss is None or base.usual_miss[0] != settings:
        rows = _sample(model)
        voter, held = base.voter_for(model._voter, rows)
        actual = voter.outcomes(held)
        with quietly():
            misses = abs(actual - model.answer(base.take(rows), leave_out=rows).values)
        misses = misses.sum(1) / 2 if isinstance(model, Classifier) else misses[:, 0]
        kept = ~np.isnan(misses) & (True if voter.allowed is None else voter.allowed[held])
        floor = 0.0 if (actual[kept] >= 0).all() else -np.inf
        base.usual_miss = settings, conformal_bound(np.sort(misses[kept]), COVERAGE), floor
    return base.usual_miss[1:]


def with_intervals(model: Predictor, told: Explanation) -> Explanation:
    """Add an interval or a set of classes to each answer, if enough rows vouch for one.

    The rows' errors say nothing of a query with a gap, so for that one nothing is ruled out.
    """
    classes, answers = isinstance(model, Classifier), told.answers
    miss, floor = _usual_miss(model) if classes or answers.shape[1] == 1 else (np.inf, 0.0)
    if miss == np.inf:
        return told
    gaps = told.flags["gaps"][:, None]
    margins = np.where(gaps, np.inf, miss)
    if classes:
        return replace(told, class_sets=class_sets(answers, margins), coverage=COVERAGE)
    floors = np.where(gaps | (answers < floor), -np.inf, floor)
    return replace(
        told, intervals=np.maximum(answers + margins * [-1, 1], floors), coverage=COVERAGE
    )
