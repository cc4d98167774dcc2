"""Read ``scoring``, and gather the scores of a sweep of candidates block by block."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from inspect import signature
from threading import Lock
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import (
    average_precision_score,
    cohen_kappa_score,
    f1_score,
    get_scorer,
    get_scorer_names,
    jaccard_score,
    make_scorer,
    precision_score,
    recall_score,
)

from nearkin._utils.errors import counted, notify, unknown
from nearkin._utils.typing import Floats
from nearkin.selection.labelled_data import LabelledData
from nearkin.selection.metrics import CandidateOutputs, Score, class_scores, value_scores

BINARY_SCORES = {
    "precision": precision_score,
    "recall": recall_score,
    "f1": f1_score,
    "jaccard": jaccard_score,
    "average_precision": average_precision_score,
}
"""The scores, by name, that depend on which of two classes is the positive one."""

Scorer = str | Callable[..., Any]
"""The name of a score, or a function of ``(model, X, y)``."""

Scoring = Scorer | Collection[str] | Mapping[str, Scorer] | None
"""What a user may give as ``scoring``."""


class ScorerCall(NamedTuple):
    """A function of ``(model, X, y)``, and its keyword arguments for all the rows."""

    function: Callable[..., Any]
    params: dict[str, Any]

    @classmethod
    def of(cls, function: Callable[..., Any], weights: Floats | None) -> Self:
        """Return the call that passes the rows' weights, if the function takes them."""
        if weights is None:
            return cls(function, {})
        if hasattr(function, "_accept_sample_weight"):
            weighted = function._accept_sample_weight()
        else:
            weighted = "sample_weight" in signature(function).parameters
        if not weighted:
            message = f"The scorer {function!r} takes no sample_weight, so it weighs rows equally."
            notify(message)
        return cls(function, {"sample_weight": weights} if weighted else {})


def name_scorers(scoring: Scoring, classifier: bool) -> dict[str, Any]:
    """Return each scorer, a name or a callable, under its name in ``cv_results_``."""
    if scoring is None:
        return {"score": "accuracy" if classifier else "r2"}
    if isinstance(scoring, str) or callable(scoring):
        return {"score": scoring}
    if isinstance(scoring, Mapping) and scoring:
        return dict(scoring)
    if isinstance(scoring, list | tuple | set) and {type(name) for name in scoring} == {str}:
        return {name: name for name in scoring}
    raise ValueError(
        f"scoring must be a name, a scorer, a list of names or a dict of scorers; got {scoring!r}."
    )


def as_scorer(scorer: Scorer, data: LabelledData | None = None) -> Any:
    """Return a name or a callable as a scikit-learn scorer, of the data's positive class."""
    two_classes = data is not None and data.classes is not None and data.width == 2
    if data and two_classes and isinstance(scorer, str) and scorer in BINARY_SCORES:
        ranks = scorer == "average_precision"
        return make_scorer(
            BINARY_SCORES[scorer],
            response_method=("decision_function", "predict_proba") if ranks else "predict",
            pos_label=data.decode(np.array([data.positive])).item(),
        )
    return make_scorer(cohen_kappa_score) if scorer == "kappa" else get_scorer(scorer)


def read_score(scorer: Scorer, data: LabelledData) -> Score | None:
    """Return a scorer as a function of answers; None if it needs the model and the rows."""
    if isinstance(scorer, str):
        if data.classes is None:
            fast = value_scores(data.actual.mean(0))
        else:
            fast = class_scores(data.width, data.positive)
        if scorer in fast:
            return fast[scorer]
        if scorer not in (names := [*fast, *get_scorer_names()]):
            raise unknown("scoring", scorer, dict.fromkeys(names))
        if scorer in class_scores(2, 1):
            target = "values" if data.classes is None else counted(data.width, "class")
            raise ValueError(
                f"scoring={scorer!r} does not suit a target of {target}. "
                f"Choose from: {', '.join(fast)}."
            )
    function = as_scorer(scorer, data)
    return (
        Score(partial(_score_precomputed, function, data))
        if hasattr(function, "_score_func")
        else None
    )


class _PrecomputedModel(BaseEstimator):  # type: ignore[misc]
    """Stands in for a fitted model, so that a scorer gets answers that are already known."""

    predicted: NDArray[Any]
    probabilities: Floats

    def predict(self, X: None) -> NDArray[Any]:
        return self.predicted


class _PrecomputedRegressor(RegressorMixin, _PrecomputedModel):  # type: ignore[misc]
    pass


class _PrecomputedClassifier(ClassifierMixin, _PrecomputedModel):  # type: ignore[misc]
    def predict_proba(self, X: None) -> Floats:
        return self.probabilities


def _score_precomputed(
    scorer: Callable[..., Any], data: LabelledData, answers: CandidateOutputs
) -> Floats:
    weights = {} if data.weights is None else ScorerCall.of(scorer, answers.weights).params
    scores, actual = [], data.decode(answers.actual)
    for outputs, predicted_codes in zip(answers.outputs, answers.predicted_codes, strict=True):
        model = _PrecomputedRegressor() if data.classes is None else _PrecomputedClassifier()
        model.predicted = data.decode(outputs if data.classes is None else predicted_codes)
        if data.classes is not None:  # scikit-learn's scores take the classes to be sorted
            order = np.argsort(data.classes)
            model.classes_, model.probabilities = data.classes[order], outputs[:, order]
        scores.append(scorer(model, None, actual, **weights))
    return np.array(scores, float)


def score_once(score: Score, answers: CandidateOutputs) -> float:
    """Return one candidate's score on the rows that have a prediction; NaN if it is undefined."""
    accumulator = ScoreAccumulator({"score": score}, 1)
    accumulator.add(answers)
    return float(accumulator.scores().item())


class ScoreAccumulator:
    """The running totals of every score, over the rows seen so far, for one sweep of candidates.

    Attributes
    ----------
    scored, unanswered : int
        How many rows had a prediction, and how many had none and were left out.
    """

    def __init__(self, scores: Mapping[str, Score], candidates: int) -> None:
        self._scores, self._candidates = scores, candidates
        self._totals: dict[Any, Floats] = {}
        self._kept: list[CandidateOutputs] = []
        self._lock = Lock()
        self.scored = self.unanswered = 0

    def add(self, answers: CandidateOutputs) -> None:
        """Take in a block of rows. Several threads may call this."""
        missing = np.isnan(answers.outputs[0, :, 0])
        if missing.any():
            answers = answers.take(~missing)
        wanted = {score.totals for score in self._scores.values()}
        totals = {count: count(answers) for count in wanted if count}
        with self._lock:
            self._merge(totals, [answers] if None in wanted else [])
            self.scored += len(answers.actual)
            self.unanswered += int(missing.sum())

    def _merge(self, totals: dict[Any, Floats], kept: list[CandidateOutputs]) -> None:
        self._totals = {count: self._totals.get(count, 0) + part for count, part in totals.items()}
        self._kept += kept

    @staticmethod
    def pooled(parts: Sequence["ScoreAccumulator"]) -> "ScoreAccumulator":
        """Return the accumulator of all the parts' rows."""
        whole = ScoreAccumulator(parts[0]._scores, parts[0]._candidates)
        for part in parts:
            whole._merge(part._totals, part._kept)
            whole.scored += part.scored
            whole.unanswered += part.unanswered
        return whole

    def scores(self) -> Floats:
        """Return (scores, candidates); NaN where a score is undefined."""
        if not self.scored:
            return np.full((len(self._scores), self._candidates), np.nan)
        rows = CandidateOutputs.join(self._kept) if self._kept else None
        return np.array(
            [
                score.finish(self._totals[score.totals] if score.totals else rows)
                for score in self._scores.values()
            ]
        )
