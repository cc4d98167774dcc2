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


def _usual_miss(model: Predictor) -> float:
    """Return the bound on a value's error, or on the share of the vote that the truth lacks."""
    base, settings = model.casebase_, (model._k, model._voter.weights)
    if base.usual_miss is None or base.usual_miss[0] != settings:
        rows = _sample(model)
        with quietly():
            answers = model.answer(base.take(rows), leave_out=rows).values
        misses = abs(base.outcomes(model._voter, rows) - answers)
        misses = misses.sum(1) / 2 if isinstance(model, Classifier) else misses[:, 0]
        base.usual_miss = settings, conformal_bound(np.sort(misses[misses == misses]), COVERAGE)
    return base.usual_miss[1]


def with_intervals(model: Predictor, told: Explanation) -> Explanation:
    """Add an interval or a set of classes to each answer, if enough rows vouch for one."""
    classes, answers = isinstance(model, Classifier), told.answers
    if not (classes or answers.shape[1] == 1) or (miss := _usual_miss(model)) == np.inf:
        return told
    gaps = model.casebase_.notes(told.cases)[0]
    known = np.maximum((~gaps).sum(1, keepdims=True), 1)
    margins = miss * np.sqrt(np.maximum(gaps.shape[1] / known, 1))
    if classes:
        least = np.minimum(1 - margins - 1e-12, answers.max(1, keepdims=True))
        return replace(told, class_sets=~(answers < least), coverage=COVERAGE)
    return replace(told, intervals=answers + margins * [-1, 1], coverage=COVERAGE)
