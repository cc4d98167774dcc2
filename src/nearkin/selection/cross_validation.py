"""Score every candidate on every fold."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags

from nearkin._utils.errors import counted, notify, quietly
from nearkin._utils.progress import ProgressCallback, tracking
from nearkin._utils.typing import Floats, Ints
from nearkin.core.splitters import Fold
from nearkin.selection.candidates import (
    CandidateGroup,
    FoldFit,
    KSweep,
    check_folds,
    group_candidates,
)
from nearkin.selection.labelled_data import LabelledData
from nearkin.selection.metrics import CandidateOutputs, Score, safe_divide
from nearkin.selection.scorers import ScoreAccumulator, ScorerCall, read_score

_PARTS = 10
"""Leave-one-out is scored as a whole. Its standard deviation is taken over this many parts."""


class _FoldScores(NamedTuple):
    """The scores, by name, of the candidates at ``positions`` on one fold or part."""

    side: str  # "test", "train" or "part"
    number: int
    positions: list[int]
    scores: dict[str, Any]


class CrossValidation:
    """The scores of c candidates on f folds. Leave-one-out, ``folds=None``, counts as one fold.

    With a number for ``error_score``, that is the score of a candidate whose fit or scoring fails.

    Attributes
    ----------
    names : list of str
        The scores. A scorer that returns a dict gives one for each of its keys.
    test, train : (f, scores, c)
        NaN where a score is undefined. ``train`` is None unless asked for.
    failed : (c,) bool
        The candidates that failed on some fold, and were given NaN there.
    samples : (f or parts, scores, c)
        What the standard deviation of the validation scores is taken from.
    parts : list of row numbers
        For leave-one-out, the rows of each sample.
    fit_time, score_time : (f, c)
        Seconds, shared equally among the candidates of one search.
    """

    def __init__(
        self,
        estimator: BaseEstimator,
        candidates: Sequence[dict[str, Any]],
        data: LabelledData,
        folds: list[Fold] | None,
        scorers: dict[str, Any],
        train: bool = False,
        progress: ProgressCallback | bool | None = None,
        error_score: float | str = "raise",
    ) -> None:
        self._scores: dict[str, Score] = {}
        self._calls: dict[str, ScorerCall] = {}
        for name, scorer in scorers.items():
            if isinstance(scorer, ScorerCall):
                self._calls[name] = scorer
            elif score := read_score(scorer, data):
                self._scores[name] = score
            else:
                self._calls[name] = ScorerCall.of(scorer, data.weights)
        self._data, self._pooled, self._unanswered = data, folds is None, 0
        self._with_train, self._may_fail = train, error_score != "raise"
        groups = group_candidates(estimator, candidates, share_search=not self._calls)
        check_folds(data, folds, groups, self._may_fail)

        everything = np.arange(len(data.actual))
        folds = folds or [(everything, everything)]
        self.parts = _parts(data) if self._pooled else []
        self.fit_time, self.score_time = np.zeros((2, len(folds), len(candidates)))
        self._records: list[_FoldScores] = []
        self._errors: list[Exception] = []
        rows = sum(len(test) + train * len(training) for training, test in folds)
        with quietly(), tracking(progress, rows * len(candidates)) as self._advance:
            for number, fold in enumerate(folds):
                for group in groups:
                    self._attempt(group, number, fold)
        if not self._records:
            raise self._errors[0]

        found = list(self._records[0].scores)
        self.names = list(scorers) if set(found) == set(scorers) else found
        fill = float(error_score) if self._may_fail else np.nan
        self.test = self._gather("test", len(folds), fill)
        self.train = self._gather("train", len(folds), fill) if train else None
        self.samples = self._gather("part", len(self.parts), fill) if self._pooled else self.test
        runs = [at for record in self._records if record.side == "test" for at in record.positions]
        self.failed = (np.bincount(runs, minlength=len(candidates)) < len(folds)) & np.isnan(fill)
        if self.failed.all():
            raise self._errors[0]
        self._check(scorers, folds)

    def _attempt(self, group: CandidateGroup, number: int, fold: Fold) -> None:
        """Score a group on a fold. If it fails and may, find which of its candidates do."""
        try:
            self._records += self._run(group, number, *fold)
        except Exception as error:
            if not self._may_fail:
                raise
            sweeps = [
                KSweep([position], [k], sweep.settings)
                for sweep in group.sweeps
                for position, k in zip(sweep.positions, sweep.ks, strict=False)
            ]
            if len(sweeps) < 2:
                self._errors.append(error)
                return
            for sweep in sweeps:
                self._attempt(group._replace(sweeps=[sweep]), number, fold)

    def _run(
        self, group: CandidateGroup, number: int, train: Ints, test: Ints
    ) -> list[_FoldScores]:
        positions = [position for sweep in group.sweeps for position in sweep.positions]
        start, records = time.perf_counter(), []
        fold_fit = FoldFit(group, self._data, train)
        fitted = time.perf_counter()
        if self._pooled:
            parts = [self._accumulate(fold_fit, rows, leave_out=rows) for rows in self.parts]
            for at, accumulators in enumerate(parts):
                records.append(
                    _FoldScores("part", at, positions, self._read(fold_fit, test, accumulators))
                )
            accumulators = [ScoreAccumulator.pooled(sweep) for sweep in zip(*parts, strict=True)]
        else:
            accumulators = self._accumulate(fold_fit, test)
        records.append(
            _FoldScores("test", number, positions, self._read(fold_fit, test, accumulators))
        )
        if (
            unanswered := max(accumulator.unanswered for accumulator in accumulators)
        ) > self._unanswered:
            self._unanswered, self._worst = unanswered, number
        self.fit_time[number, positions] = (fitted - start) / len(positions)
        self.score_time[number, positions] = (time.perf_counter() - fitted) / len(positions)
        if self._with_train:
            scores = self._read(fold_fit, train, self._accumulate(fold_fit, train))
            records.append(_FoldScores("train", number, positions, scores))
        return records

    def _accumulate(
        self, fold_fit: FoldFit, rows: Ints, leave_out: Ints | None = None
    ) -> list[ScoreAccumulator]:
        accumulators = [
            ScoreAccumulator(self._scores, len(sweep.positions)) for sweep in fold_fit.group.sweeps
        ]

        def visit(sweep: int, block: Ints, answers: CandidateOutputs) -> None:
            accumulators[sweep].add(answers)
            self._advance(len(block) * len(answers.outputs))

        fold_fit.run(rows, visit, leave_out)
        return accumulators

    def _read(
        self, fold_fit: FoldFit, rows: Ints, accumulators: list[ScoreAccumulator]
    ) -> dict[str, Any]:
        """Return each score, by name, of the group's candidates."""
        known = np.hstack([accumulator.scores() for accumulator in accumulators])
        scores, data = dict(zip(self._scores, known, strict=True)), self._data
        if self._calls:
            pairwise_model = (
                fold_fit.model if get_tags(fold_fit.model).input_tags.pairwise else None
            )
            X, y = data.rows_for(pairwise_model, rows, fold_fit.train), data.targets(rows)
            for name, (function, params) in self._calls.items():
                value = function(fold_fit.model, X, y, **data.params_for(params, rows))
                scores |= value if isinstance(value, Mapping) else {name: value}
        return scores

    def _gather(self, side: str, count: int, fill: float) -> Floats:
        """Return (folds or parts, scores, candidates), with ``fill`` where a candidate failed."""
        scores = np.full((count, len(self.names), self.fit_time.shape[1]), fill)
        for record in self._records:
            for at, name in enumerate(self.names if record.side == side else ()):
                scores[record.number, at, record.positions] = record.scores[name]
        return scores

    def _check(self, scorers: dict[str, Any], folds: list[Fold]) -> None:
        """Report failed fits, undefined scores and rows without a prediction."""
        notices = []
        if self._errors:
            notices.append(
                f"{len(self._errors)} of {counted(self.fit_time.size, 'fit')} failed, and got "
                f"error_score. The first said: {self._errors[0]}"
            )
        if self._unanswered:
            notices.append(
                f"Rows with no eligible neighbour are left out of the scores: at most "
                f"{self._unanswered} of {len(folds[self._worst][1])}, in fold {self._worst}."
            )
        for side, scores, at in ("validation", self.test, 1), ("training", self.train, 0):
            for index, name in enumerate(self.names if scores is not None else ()):
                assert scores is not None
                scorer, undefined = scorers.get(name), np.isnan(scores[:, index, ~self.failed])
                if not undefined.any():
                    continue
                first = int(undefined.any(1).argmax())
                message = (
                    f"The score {scorer if isinstance(scorer, str) else name!r} is undefined "
                    f"on the {side} rows of {undefined.any(1).sum()} of "
                    f"{counted(len(folds), 'fold')}{self._why(first, folds[first][at])}."
                )
                if undefined.all(0).any():
                    raise ValueError(f"{message} Use stratified or larger folds, or another score.")
                notices.append(f"{message} Its mean is over the other folds.")
        for notice in notices:
            notify(notice)

    def _why(self, number: int, rows: Ints) -> str:
        data = self._data
        if data.classes is not None:
            counts = np.bincount(data.actual[rows], minlength=data.width)
            if not counts.all():
                return f": fold {number} has no row of class {data.classes.item(counts.argmin())!r}"
        if len(rows) == 1:
            return f": fold {number} has one row"
        return f": too few rows of fold {number} have an eligible neighbour" * bool(
            self._unanswered
        )


def cv_results(validation: CrossValidation, candidates: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return the scores in the form of `GridSearchCV`'s ``cv_results_``."""
    results: dict[str, Any] = {}
    for name, seconds in ("fit_time", validation.fit_time), ("score_time", validation.score_time):
        results |= {f"mean_{name}": seconds.mean(0), f"std_{name}": seconds.std(0)}
    for name in dict.fromkeys(name for candidate in candidates for name in candidate):
        values = {at: params[name] for at, params in enumerate(candidates) if name in params}
        numeric = all(isinstance(value, int | float | np.number) for value in values.values())
        dtype = np.array(list(values.values())).dtype if numeric else object
        results[f"param_{name}"] = column = np.ma.MaskedArray(
            np.zeros(len(candidates), dtype), True
        )
        for at, value in values.items():
            column[at] = value
    results["params"] = candidates
    sides = {
        "test": (validation.test, validation.samples),
        "train": (validation.train, validation.train),
    }
    for at, name in enumerate(validation.names):
        for side, (splits, samples) in sides.items():
            if splits is None or samples is None:
                continue
            results |= {f"split{i}_{side}_{name}": split[at] for i, split in enumerate(splits)}
            mean = mean_and_deviation(splits[:, at])[0]
            deviation = mean_and_deviation(samples[:, at])[1]
            mean[validation.failed] = deviation[validation.failed] = np.nan
            results |= {f"mean_{side}_{name}": mean, f"std_{side}_{name}": deviation}
            if side == "test":
                losses = np.where(validation.failed, np.inf, -mean)
                results[f"rank_test_{name}"] = rankdata(losses, "min").astype(np.int32)
    return results


def _parts(data: LabelledData) -> list[Ints]:
    """Deal the rows into parts at random, each class evenly."""
    rows = np.random.default_rng(0).permutation(len(data.actual))
    if data.classes is not None:
        rows = rows[np.argsort(data.actual[rows], kind="stable")]
    count = min(_PARTS, len(rows) // 2)
    return [np.sort(rows[part::count]) for part in range(count)]


def mean_and_deviation(samples: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the mean, standard deviation and standard error along the first axis, without NaN."""
    known = ~np.isnan(samples)
    count = known.sum(0)
    mean = safe_divide(samples.sum(0, where=known), count)
    variance = safe_divide(((samples - mean) ** 2).sum(0, where=known), count)
    return mean, np.sqrt(variance), np.sqrt(safe_divide(variance, count - 1))
