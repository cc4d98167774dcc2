"""Score every candidate on every fold."""

import time
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from nearkin.distances.points import Floats, Ints
from nearkin.errors import NearkinWarning, quietly
from nearkin.progress import reporter, tracker
from nearkin.selection.resampling import Fold
from nearkin.selection.scores import Answers, ratio
from nearkin.selection.scoring import Ledger, read_score
from nearkin.selection.study import Study
from nearkin.selection.trials import Family, Trial, check_folds, families

_PARTS = 10
"""Leave-one-out is scored as a whole, and its spread is that among so many parts of the rows."""


class Validation:
    """The scores of c candidates on f folds. Leave-one-out, ``folds=None``, counts as one fold.

    Attributes
    ----------
    test, train : (f, scores, c)
        NaN where a score is undefined. ``train`` is None unless asked for.
    samples : (f or parts, scores, c)
        What the spread of the validation scores is taken from.
    parts : list of row numbers
        For leave-one-out, the rows of each sample.
    fit_time, score_time : (f, c)
        Seconds, shared equally among the candidates of one search.
    """

    def __init__(
        self,
        estimator: Any,
        candidates: Sequence[dict[str, Any]],
        study: Study,
        folds: list[Fold] | None,
        scorers: dict[str, Any],
        train: bool = False,
        progress: Any = None,
    ) -> None:
        scores = {name: read_score(scorer, study) for name, scorer in scorers.items()}
        self._scores = {name: score for name, score in scores.items() if score}
        self._functions = {name: scorers[name] for name in scores if name not in self._scores}
        self._is_function = np.array([name in self._functions for name in scorers])
        self._study, self._pooled, self._unanswered = study, folds is None, 0
        tried = families(estimator, candidates, sweep=not self._functions)
        check_folds(study, folds, tried)

        everything = np.arange(len(study.actual))
        folds = folds or [(everything, everything)]
        shape = len(folds), len(scorers), len(candidates)
        self.test, self.train = np.empty(shape), np.empty(shape) if train else None
        self.parts = _parts(study) if self._pooled else []
        self.samples = np.empty((len(self.parts), *shape[1:])) if self._pooled else self.test
        self.fit_time, self.score_time = np.empty((2, len(folds), len(candidates)))
        rows = sum(len(test) + train * len(learnt) for learnt, test in folds)
        self._advance = tracker(reporter(progress), rows * len(candidates))
        with quietly():
            for number, fold in enumerate(folds):
                for family in tried:
                    self._run(family, number, *fold)
        self._check(scorers, folds)

    def _run(self, family: Family, number: int, train: Ints, test: Ints) -> None:
        positions = [position for batch in family.batches for position in batch.positions]
        start = time.perf_counter()
        trial = Trial(family, self._study, train)
        fitted = time.perf_counter()
        if self._pooled:
            parts = [self._ledgers(trial, rows, leave_out=rows) for rows in self.parts]
            for sample, ledgers in zip(self.samples, parts, strict=True):
                sample[:, positions] = self._read(trial, test, ledgers)
            ledgers = [Ledger.pooled(batch) for batch in zip(*parts, strict=True)]
        else:
            ledgers = self._ledgers(trial, test)
        self.test[number][:, positions] = self._read(trial, test, ledgers)
        if (unanswered := max(ledger.unanswered for ledger in ledgers)) > self._unanswered:
            self._unanswered, self._worst = unanswered, number
        self.fit_time[number, positions] = (fitted - start) / len(positions)
        self.score_time[number, positions] = (time.perf_counter() - fitted) / len(positions)
        if self.train is not None:
            self.train[number][:, positions] = self._read(trial, train, self._ledgers(trial, train))

    def _ledgers(self, trial: Trial, rows: Ints, leave_out: Ints | None = None) -> list[Ledger]:
        ledgers = [Ledger(self._scores, len(batch.positions)) for batch in trial.family.batches]

        def visit(batch: int, block: Ints, answers: Answers) -> None:
            ledgers[batch].add(answers)
            self._advance(len(block) * len(answers.outputs))

        trial.run(rows, visit, leave_out)
        return ledgers

    def _read(self, trial: Trial, rows: Ints, ledgers: list[Ledger]) -> Floats:
        """Return (scores, the family's candidates)."""
        if not self._functions:
            return np.hstack([ledger.scores() for ledger in ledgers])
        scores, study = np.empty((len(self._is_function), 1)), self._study
        scores[~self._is_function] = ledgers[0].scores().reshape(-1, 1)
        X, y = study.rows_for(None, rows), study.targets(rows)
        scores[self._is_function] = [[f(trial.model, X, y)] for f in self._functions.values()]
        return scores

    def _check(self, scorers: dict[str, Any], folds: list[Fold]) -> None:
        """Let no undefined score and no row without a prediction pass in silence."""
        notices = []
        if self._unanswered:
            notices.append(
                f"Rows with no eligible neighbour are left out of the scores: at most "
                f"{self._unanswered} of {len(folds[self._worst][1])}, in fold {self._worst}."
            )
        for side, held, at in ("validation", self.test, 1), ("training", self.train, 0):
            for index, (name, scorer) in enumerate(scorers.items() if held is not None else ()):
                assert held is not None
                undefined = np.isnan(held[:, index])
                if not undefined.any():
                    continue
                first = int(undefined.any(1).argmax())
                told = (
                    f"The score {scorer if isinstance(scorer, str) else name!r} is undefined "
                    f"on the {side} rows of {undefined.any(1).sum()} of {len(folds)} folds"
                    f"{self._why(first, folds[first][at])}."
                )
                if undefined.all(0).any():
                    raise ValueError(f"{told} Use stratified or larger folds, or another score.")
                notices.append(f"{told} Its mean is over the other folds.")
        for notice in notices:
            warnings.warn(notice, NearkinWarning, stacklevel=4)

    def _why(self, number: int, rows: Ints) -> str:
        study = self._study
        if study.classes is not None:
            counts = np.bincount(study.actual[rows], minlength=study.width)
            if not counts.all():
                return (
                    f": fold {number} has no row of class {study.classes.item(counts.argmin())!r}"
                )
        if len(rows) == 1:
            return f": fold {number} has one row"
        return f": too few rows of fold {number} have an eligible neighbour" * bool(
            self._unanswered
        )


def _parts(study: Study) -> list[Ints]:
    """Deal the rows into parts at random, each class evenly."""
    rows = np.random.default_rng(0).permutation(len(study.actual))
    if study.classes is not None:
        rows = rows[np.argsort(study.actual[rows], kind="stable")]
    count = min(_PARTS, len(rows) // 2)
    return [np.sort(rows[part::count]) for part in range(count)]


def mean_and_spread(samples: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the mean, standard deviation and standard error along the first axis, without NaN."""
    known = ~np.isnan(samples)
    count = known.sum(0)
    mean = ratio(samples.sum(0, where=known), count)
    variance = ratio(((samples - mean) ** 2).sum(0, where=known), count)
    return mean, np.sqrt(variance), np.sqrt(ratio(variance, count - 1))
