"""Learn the candidates that depend on the targets, and refit the one that is chosen."""

from collections.abc import Sequence
from copy import copy

import numpy as np

from nearkin._utils.typing import Mask
from nearkin.auto.candidates import BasisExpansion, Candidate, CandidateName, GamFitter
from nearkin.auto.folds import Fold

_PAIR_ROUNDS = 3
_ROUNDS, _FINAL_ROUNDS = 6, 3  # of metric learning
_ENOUGH_METRIC_ROWS = 10_000  # with more, the metric gains nothing from the held-out fold


class SupervisedLearner:
    """An additive model and a metric, as learned without the held-out fold.

    The constructor fits the additive model, with the pairs of columns that act together.

    Parameters
    ----------
    expansion : BasisExpansion
    train : (rows,) bool
        The rows outside the held-out fold.
    inner : sequence of Fold
        The folds of those rows.
    """

    def __init__(self, expansion: BasisExpansion, train: Mask, inner: Sequence[Fold]) -> None:
        fitter = GamFitter(expansion, train, inner)
        for _ in range(_PAIR_ROUNDS):
            if not (pairs := fitter.find_pairs()):
                break
            fitter = GamFitter(fitter.expansion.with_derived(pairs), train, inner, fitter.link)
        self._fitter, self._inner, self._metric = fitter, inner, fitter.metric_learner()
        self._initial_log_scales = self._metric.log_scales.copy()

    @property
    def screened_columns(self) -> bool:
        """Whether the table is so wide that the inner folds' targets chose among its columns."""
        return not self._fitter.kept.all()

    def learn_candidates(self, random: np.random.Generator) -> dict[CandidateName, Candidate]:
        """Learn the metric without the last inner fold, which is left to compare the candidates."""
        fitter, metric, (*others, last) = self._fitter, self._metric, self._inner
        folds = [fold.within(last.train) for fold in others]
        metric.learn(folds, fitter.residuals()[:-1], _ROUNDS, random)
        return {
            "initial": fitter.candidate(metric.initial_embedding),
            "learned": fitter.candidate(metric.embedding),
        }

    def refit_without(self, fold: Fold, name: CandidateName) -> Candidate:
        """Return a candidate, refitted without a fold's test rows so that they can be scored.

        The penalties are learned afresh too. Those of the other fits have seen this fold's
        targets, which flatters the score of a small, wide table by a tenth.
        """
        fitter = copy(self._fitter)
        fitter.fit(fold.train, [], quick=True)
        metric = fitter.metric_learner()
        if name == "initial":
            return fitter.candidate(metric.initial_embedding)
        metric.log_scales += self._metric.log_scales - self._initial_log_scales
        return fitter.candidate(metric.embedding)

    def refit_on_all(
        self, folds: Sequence[Fold], name: CandidateName, random: np.random.Generator
    ) -> Candidate:
        """Return a candidate, refitted on all the rows, of which ``folds`` are the folds."""
        fitter, every_row = copy(self._fitter), np.ones_like(folds[-1].train)
        if name == "initial":
            fitter.fit(every_row, [])
            return fitter.candidate(fitter.metric_learner().initial_embedding)
        metric, folds = self._metric.copy(), folds if len(every_row) < _ENOUGH_METRIC_ROWS else []
        fitter.fit(every_row, folds)
        metric.learn(folds, fitter.residuals(), _FINAL_ROUNDS, random)
        return fitter.candidate(metric.embedding)
