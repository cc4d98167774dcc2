"""The common scores, for many candidates at once.

scikit-learn's scorers cost about a millisecond a call, which is more than a whole search of a small
fold. These have the same names and values. Most are a function of totals that add up over blocks of
rows, so the predictions need not be kept. A score that is undefined is NaN: callers say why.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearkin._utils.jit import frozen, jit
from nearkin._utils.parallel import spans
from nearkin._utils.typing import Floats, Ints

_EPSILON = np.finfo(float).eps
_SORTED_AT_ONCE = 1 << 18


class CandidateOutputs(NamedTuple):
    """The predictions of c candidates for q rows, with t classes or outputs.

    Attributes
    ----------
    actual : (q,) class codes, or (q, t) values
    outputs : (c, q, t) class probabilities or predicted values
    predicted_codes : (c, q) predicted class codes; (c, 0) for values
    weights : (q,) how much each row counts
    """

    actual: NDArray[Any]
    outputs: Floats
    predicted_codes: NDArray[Any]
    weights: Floats

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Return the rows of all the parts."""
        if len(parts) == 1:
            return parts[0]
        blocks = zip(zip(*parts, strict=True), (0, 1, 1, 0), strict=True)
        return cls(*(np.concatenate(arrays, axis) for arrays, axis in blocks))

    def take(self, rows: NDArray[Any]) -> Self:
        """Return some of the rows."""
        predicted_codes = (
            self.predicted_codes[:, rows] if self.predicted_codes.size else self.predicted_codes
        )
        return type(self)(
            self.actual[rows], self.outputs[:, rows], predicted_codes, self.weights[rows]
        )


class Score(NamedTuple):
    """A score in two steps, so that rows can be scored block by block.

    ``totals`` reduces a block to numbers that add up over blocks, and ``finish`` turns their sum
    into each candidate's score. Without ``totals``, ``finish`` is given all the outputs.
    """

    finish: Callable[[Any], Floats]
    totals: Callable[[CandidateOutputs], Floats] | None = None

    def __call__(self, answers: CandidateOutputs) -> Floats:
        """Return each candidate's score."""
        return self.finish(self.totals(answers) if self.totals else answers)


def safe_divide(top: ArrayLike, bottom: ArrayLike, otherwise: float = np.nan) -> Floats:
    """Divide, giving ``otherwise`` where the divisor is zero."""
    result = np.full(np.broadcast(top, bottom).shape, otherwise, float)
    np.divide(top, bottom, out=result, where=np.not_equal(bottom, 0))
    return result


def class_totals(answers: CandidateOutputs) -> Floats:
    """Return (3, c, t): the weight of each class's actual rows, predicted rows and hits."""
    count, _, classes = answers.outputs.shape
    totals = np.zeros((3, count, classes))
    totals[0] = np.bincount(answers.actual, answers.weights, classes)
    codes = frozen(answers.actual, np.int64), frozen(answers.predicted_codes, np.int64)
    _count(*codes, frozen(answers.weights, float), totals[1], totals[2])
    return totals


@jit
def _count(
    actual: Ints, predicted_codes: Ints, weights: Floats, predicted: Floats, hits: Floats
) -> None:
    for row in range(len(actual)):
        for candidate in range(len(predicted_codes)):
            code = predicted_codes[candidate, row]
            predicted[candidate, code] += weights[row]
            hits[candidate, code] += weights[row] * (code == actual[row])


def _accuracy(totals: Floats) -> Floats:
    return safe_divide(totals[2].sum(1), totals[0].sum(1))


def _balanced_accuracy(totals: Floats) -> Floats:
    return safe_divide(safe_divide(totals[2], totals[0], 0).sum(1), (totals[0] > 0).sum(1))


def _kappa(totals: Floats) -> Floats:
    chance = safe_divide((totals[0] * totals[1]).sum(1), totals[0].sum(1) ** 2)
    return safe_divide(_accuracy(totals) - chance, 1 - chance)


def _averaged(name: str, average: str | int, totals: Floats) -> Floats:
    """Return precision, recall or F1: of one class, or the macro or weighted mean."""
    actual, predicted, hits = totals
    divisors = {"precision": predicted, "recall": actual, "f1": (actual + predicted) / 2}
    each = safe_divide(hits, divisors[name], 0)
    if not isinstance(average, str):
        return each[:, average]
    weights = actual if average == "weighted" else actual + predicted > 0
    return safe_divide((each * weights).sum(1), weights.sum(1))


def roc_area(predictions: Floats, positives: Floats, negatives: Floats) -> Floats:
    """Return the area under the ROC curve of each row of ``predictions``; a tied pair counts half.

    ``positives`` and ``negatives`` hold each column's weight in that class, or 0.
    """
    pairs = np.empty(len(predictions))
    for span in spans(len(predictions), max(1, _SORTED_AT_ONCE // len(positives))):
        order = predictions[span].argsort(1)
        ordered = np.take_along_axis(predictions[span], order, 1)
        edges = np.ones((len(order), len(positives) + 1), bool)
        edges[:, 1:-1] = ordered[:, 1:] != ordered[:, :-1]
        passed = np.zeros(edges.shape)
        negatives[order].cumsum(1, out=passed[:, 1:])
        below = np.maximum.accumulate(passed * edges, 1)[:, :-1]
        through = np.minimum.accumulate(np.where(edges, passed, np.inf)[:, ::-1], 1)[:, -2::-1]
        pairs[span] = ((below + through) * positives[order]).sum(1) / 2
    return safe_divide(pairs, positives.sum() * negatives.sum())


def class_area(answers: CandidateOutputs, code: int) -> Floats:
    """Return the ROC AUC of one class against the rest."""
    own = answers.weights * (answers.actual == code)
    return roc_area(answers.outputs[:, :, code], own, answers.weights - own)


def _mean_area(answers: CandidateOutputs) -> Floats:
    classes = range(answers.outputs.shape[2])
    return np.asarray(np.mean([class_area(answers, code) for code in classes], axis=0))


def _mean_of(
    loss: Callable[[CandidateOutputs], Floats], finish: Callable[[Floats], Floats]
) -> Score:
    """Make a score from each row's loss, (c, q, t), and what is done with the (c, t) means."""

    def totals(answers: CandidateOutputs) -> Floats:
        sums = np.einsum("cqt,q->ct", loss(answers), answers.weights)
        return np.stack([sums, np.full_like(sums, answers.weights.sum())])

    return Score(lambda totals: -finish(safe_divide(*totals)).mean(1), totals)


def _own_probability(answers: CandidateOutputs) -> Floats:
    return answers.outputs[:, np.arange(len(answers.actual)), answers.actual, None]


def _log_loss(answers: CandidateOutputs) -> Floats:
    return np.asarray(-np.log(_own_probability(answers).clip(_EPSILON, 1 - _EPSILON)))


def _brier(answers: CandidateOutputs) -> Floats:
    squares = np.einsum("cqt,cqt->cq", answers.outputs, answers.outputs)[:, :, None]
    loss = squares - 2 * _own_probability(answers) + 1
    return np.asarray(loss / 2 if answers.outputs.shape[2] == 2 else loss)


def _squared(answers: CandidateOutputs) -> Floats:
    errors = answers.outputs - answers.actual
    return np.asarray(np.square(errors, out=errors))


def _absolute(answers: CandidateOutputs) -> Floats:
    errors = answers.outputs - answers.actual
    return np.asarray(np.abs(errors, out=errors))


def _relative(answers: CandidateOutputs) -> Floats:
    return np.asarray(_absolute(answers) / np.maximum(np.abs(answers.actual), _EPSILON))


def _r2(origin: Floats) -> Score:
    """Make R², with moments taken about ``origin`` so that a large offset costs no precision."""

    def totals(answers: CandidateOutputs) -> Floats:
        errors = np.einsum("cqt,q->ct", _squared(answers), answers.weights)
        weights, values = answers.weights, answers.actual - origin
        moments = weights.sum(), weights @ values, weights @ values**2
        return np.stack(np.broadcast_arrays(errors, *moments, len(weights)))

    def finish(totals: Floats) -> Floats:
        errors, weight, first, second, rows = totals
        variation = second - safe_divide(first**2, weight)
        variation[variation <= 1e-13 * second] = 0
        each = np.where(errors == 0, 1, 1 - safe_divide(errors, variation, 1))
        return np.asarray(np.where(rows < 2, np.nan, each).mean(1))

    return Score(finish, totals)


def class_scores(n_classes: int, positive: int) -> dict[str, Score]:
    """Return the scores of a classifier by name; ``positive`` is the code of the positive class."""
    scores = {
        "accuracy": Score(_accuracy, class_totals),
        "balanced_accuracy": Score(_balanced_accuracy, class_totals),
        "kappa": Score(_kappa, class_totals),
        "neg_log_loss": _mean_of(_log_loss, np.asarray),
        "neg_brier_score": _mean_of(_brier, np.asarray),
        "roc_auc_ovr": Score(_mean_area),
    }
    averages: dict[str, str | int] = {"_macro": "macro", "_weighted": "weighted"}
    if n_classes == 2:
        averages[""] = positive
        scores["roc_auc"] = Score(partial(class_area, code=1))
    for name in "precision", "recall", "f1":
        for suffix, average in averages.items():
            scores[name + suffix] = Score(partial(_averaged, name, average), class_totals)
    return scores


def value_scores(origin: Floats) -> dict[str, Score]:
    """Return the scores of a regressor by name; ``origin`` is a typical value of each target."""
    return {
        "r2": _r2(origin),
        "neg_mean_squared_error": _mean_of(_squared, np.asarray),
        "neg_root_mean_squared_error": _mean_of(_squared, np.sqrt),
        "neg_mean_absolute_error": _mean_of(_absolute, np.asarray),
        "neg_mean_absolute_percentage_error": _mean_of(_relative, np.asarray),
    }
