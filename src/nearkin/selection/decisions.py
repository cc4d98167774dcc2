"""From probabilities to decisions: gains, calibration, and the outcome at a threshold.

All of it is about one class, the positive one, against the rest. A row is *flagged* if its
probability of that class is at least the threshold.
"""

from collections.abc import Mapping
from math import isfinite
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from nearkin._utils.display import DisplayTable
from nearkin._utils.errors import Message, Setting, counted, unknown
from nearkin._utils.typing import Floats, Mask
from nearkin.core.targets import class_code
from nearkin.selection.labelled_data import recode
from nearkin.selection.predictions import Predictions
from nearkin.table.column import for_json

GAINS_HEADING = "Gains and calibration"

_COSTS = ("miss", "false_alarm")
_BANDS = 10
_FEWEST_ROWS = 50  # with fewer, a tenth of the rows shows nothing


class Outcome(NamedTuple):
    """What flagging does to some scored rows.

    Attributes
    ----------
    threshold : float or None
        None if rows are flagged where the positive class is the likeliest.
    caught, missed : int
        The rows of the positive class that are flagged, and those that are not.
    false_alarms, cleared : int
        The other rows that are flagged, and those that are not.
    precision, recall, flagged_share : float
        The share of flagged rows that are positive, of positive rows that are flagged, and of all
        rows that are flagged. NaN if there are none to take a share of.
    cost : float or None
        The total cost of the misses and the false alarms, if costs are given.

    See Also
    --------
    outcome_at : Makes one.
    """

    threshold: float | None
    caught: int
    missed: int
    false_alarms: int
    cleared: int
    precision: float
    recall: float
    flagged_share: float
    cost: float | None

    def sentence(self, positive: object) -> str:
        """Say it in words, given the positive class."""
        flagged, rows = self.caught + self.false_alarms, sum(self[1:5])
        start = "Taking the likeliest class"
        if self.threshold is not None:
            start = f"At the threshold of {100 * self.threshold:.3g}%"
        text = (
            f"{start}, {flagged:,} of {counted(rows, 'row')} ({self.flagged_share:.0%}) "
            f"{'is' if flagged == 1 else 'are'} flagged. That "
            f"catches {self.caught:,} of the {self.caught + self.missed:,} that are {positive!r}"
        )
        text += f" ({self.recall:.0%})" if isfinite(self.recall) else ""
        text += f", with {counted(self.false_alarms, 'false alarm')}."
        if self.cost is not None:
            text += f" Misses and false alarms cost {self.cost:,.10g} in all."
        return text


class Band(NamedTuple):
    """A tenth of the rows, taken from the highest probability down.

    Attributes
    ----------
    top_share : float
        The share of all rows that are in this band or a higher one.
    captured : float
        The share of the positive rows that are among those: the cumulative gain.
    predicted, observed : float
        The band's mean probability, and the share of its rows that are positive.
    """

    top_share: float
    captured: float
    predicted: float
    observed: float


class Decisions(NamedTuple):
    """How well some probabilities rank rows, how true they are, and what flagging does.

    Attributes
    ----------
    positive : label
    outcome : Outcome
        Of the predicted classes, which follow the model's threshold if it has one.
    bands : list of Band
        The gains and the calibration; empty for under 50 rows.
    baseline_cost : float or None
        With costs, that of flagging no row or every row, whichever is less.

    See Also
    --------
    nearkin.evaluate : Its result holds one as ``decisions``.
    """

    positive: Any
    outcome: Outcome
    bands: list[Band]
    baseline_cost: float | None = None

    def sentences(self) -> list[str]:
        """Return the gain of the top tenth, and the outcome, in words."""
        gains = [
            f"The top {band.top_share:.0%} by probability holds {band.captured:.0%} of the rows "
            f"that are {self.positive!r}."
            for band in self.bands[:1]
        ]
        sentences = [*gains, self.outcome.sentence(self.positive)]
        if (cost := self.baseline_cost) is not None:
            sentences.append(f"Flagging every row or none would cost at least {cost:,.10g}.")
        return sentences

    def grid(self) -> DisplayTable:
        """Return the bands for people to read."""
        header = ["top", f"holds of {self.positive}", "predicted in band", "actual in band"]
        rows = [
            [f"{top:.0%}", f"{captured:.0%}", f"{predicted:.1%}", f"{observed:.1%}"]
            for top, captured, predicted, observed in self.bands
        ]
        return DisplayTable(header, rows)

    def to_dict(self) -> dict[str, Any]:
        """Return everything as values that JSON can hold."""
        outcome = {name: for_json(value) for name, value in self.outcome._asdict().items()}
        bands = [band._asdict() for band in self.bands]
        return self._asdict() | {
            "positive": for_json(self.positive),
            "outcome": outcome,
            "bands": bands,
        }


def decisions_of(predictions: Predictions) -> Decisions | None:
    """Describe the predictions of two classes, or those made at a threshold; else return None."""
    classes = predictions.classes
    if classes is None or predictions.probabilities is None:
        return None
    if len(classes) != 2 and predictions.threshold is None:
        return None
    code, probabilities, events = _positive_class(predictions)
    if events.all() or not events.any():
        return None
    flagged = recode(predictions.predicted, classes) == code
    outcome = _outcome(flagged, events, predictions.threshold, predictions.costs)
    bands = _bands(probabilities, events) if len(probabilities) >= _FEWEST_ROWS else []
    baseline = None
    if predictions.costs is not None:
        miss, false_alarm = check_costs(predictions.costs)
        baseline = float(min(miss * events.sum(), false_alarm * (~events).sum()))
    return Decisions(classes.tolist()[code], outcome, bands, baseline)


def outcome_at(
    predictions: Predictions, threshold: float, costs: Mapping[str, float] | None = None
) -> Outcome:
    """Return what flagging rows at a threshold would do. Nothing is predicted again.

    Parameters
    ----------
    predictions : Predictions
        With probabilities, such as an Auto classifier's ``held_out_``.
    threshold : float
        The least probability of the positive class that flags a row, from 0 to 1.
    costs : dict, optional
        The cost of a ``"miss"`` and of a ``"false_alarm"``. By default the model's, if it has any.

    Returns
    -------
    Outcome

    See Also
    --------
    cheapest_threshold : Choose the threshold from costs.

    Examples
    --------
    >>> risks, classes = np.array([0.1, 0.3, 0.4, 0.8]), np.array(["no", "yes"])
    >>> actual = classes[[0, 1, 0, 1]]
    >>> predictions = Predictions(actual, actual, np.column_stack([1 - risks, risks]), classes)
    >>> outcome = outcome_at(predictions, 0.25, {"miss": 5, "false_alarm": 1})
    >>> outcome.caught, outcome.false_alarms, outcome.cost
    (2, 1, 1.0)
    """
    _, probabilities, events = _positive_class(predictions)
    known, threshold = ~np.isnan(probabilities), check_threshold(threshold)
    costs = predictions.costs if costs is None else costs
    return _outcome(probabilities[known] >= threshold, events[known], threshold, costs)


def cheapest_threshold(predictions: Predictions, costs: Mapping[str, float]) -> float:
    """Choose the threshold at which misses and false alarms cost least on held-out rows.

    For true probabilities that is ``false_alarm / (false_alarm + miss)`` (Elkan, "The foundations
    of cost-sensitive learning", 2001). The very cheapest threshold on a few hundred rows follows
    their noise. So of those within a standard error of it, the nearest to that ratio is taken.

    Parameters
    ----------
    predictions : Predictions
        With probabilities, of rows that the model did not learn from.
    costs : dict
        The cost of a ``"miss"`` and of a ``"false_alarm"``; one that is not given is 1.

    Returns
    -------
    float

    See Also
    --------
    outcome_at : What a threshold does.

    Examples
    --------
    >>> risks, classes = np.array([0.1, 0.3, 0.4, 0.8]), np.array(["no", "yes"])
    >>> actual = classes[[0, 1, 0, 1]]
    >>> predictions = Predictions(actual, actual, np.column_stack([1 - risks, risks]), classes)
    >>> cheapest_threshold(predictions, {"miss": 4})
    0.2
    """
    miss, false_alarm = check_costs(costs)
    _, probabilities, events = _positive_class(predictions)
    known = ~np.isnan(probabilities)
    distinct, sizes, positives = _from_the_top(probabilities[known], events[known])
    # Option i flags the i highest probabilities, and so does any threshold in (lows[i], highs[i]].
    caught, alarms = (np.append(0, np.cumsum(part)) for part in (positives, sizes - positives))
    totals = false_alarm * alarms - miss * caught
    squares, best = false_alarm**2 * alarms + miss**2 * caught, totals.argmin()
    good = totals - totals[best] <= np.sqrt(abs(squares - squares[best]))
    highs, lows = np.append(1, distinct)[good], np.append(distinct, 0)[good]
    ratio = false_alarm / (false_alarm + miss)
    thresholds = np.where((lows < ratio) & (ratio <= highs), ratio, (lows + highs) / 2)
    return float(thresholds[abs(thresholds - ratio).argmin()])


def check_threshold(threshold: object) -> float:
    """Return a threshold, which must be a probability."""
    if (
        isinstance(threshold, bool)
        or not isinstance(threshold, Real)
        or not 0 <= float(threshold) <= 1
    ):
        problem = f" must be a probability from 0 to 1, such as 0.2; got {threshold!r}."
        raise ValueError(Message(Setting("threshold", python="threshold"), problem))
    return float(threshold)


def check_costs(costs: object) -> tuple[float, float]:
    """Return the cost of a miss and that of a false alarm."""
    if not isinstance(costs, Mapping):
        raise TypeError(
            f"costs must be a dict such as {{'miss': 5, 'false_alarm': 1}}; got {costs!r}."
        )
    for name, cost in costs.items():
        if name not in _COSTS:
            raise unknown("cost", name, _COSTS)
        if not isinstance(cost, Real) or not 0 < float(cost) < np.inf:
            raise ValueError(f"The cost of a {name} must be a number above 0; got {cost!r}.")
    return float(costs.get("miss", 1)), float(costs.get("false_alarm", 1))


def _positive_class(predictions: Predictions) -> tuple[int, Floats, Mask]:
    """Return the positive class's code, its probabilities, and the rows that are of it."""
    classes, positive = predictions.classes, predictions.positive
    if classes is None or predictions.probabilities is None:
        raise ValueError("A threshold needs classes and their probabilities.")
    if positive is None and len(classes) != 2:
        raise no_positive_class(len(classes))
    code = 1 if positive is None else class_code(positive, classes)
    return code, predictions.probabilities[:, code], recode(predictions.actual, classes) == code


def no_positive_class(n_classes: int) -> ValueError:
    """Return the error for a threshold where no class is the positive one."""
    problem = f"A threshold is on one class's probability, and there are {n_classes}. Name it with "
    return ValueError(Message(problem, Setting("positive"), "."))


def _outcome(
    flagged: Mask, events: Mask, threshold: float | None, costs: Mapping[str, float] | None
) -> Outcome:
    cleared, missed, alarms, caught = np.bincount(2 * flagged + events, minlength=4).tolist()
    shares = (caught, caught + alarms), (caught, caught + missed), (caught + alarms, len(events))
    precision, recall, share = (part / whole if whole else np.nan for part, whole in shares)
    cost = None if costs is None else float(np.dot(check_costs(costs), [missed, alarms]))
    return Outcome(threshold, caught, missed, alarms, cleared, precision, recall, share, cost)


def _from_the_top(probabilities: Floats, events: Mask) -> tuple[Floats, Floats, Floats]:
    """Return the distinct probabilities, highest first, with their rows and their positive rows."""
    distinct, codes = np.unique(-probabilities, return_inverse=True)
    return -distinct, np.bincount(codes).astype(float), np.bincount(codes, events).astype(float)


def _bands(probabilities: Floats, events: Mask) -> list[Band]:
    """Cut the rows into tenths. Rows with equal probabilities are shared, whatever their order."""
    distinct, sizes, positives = _from_the_top(probabilities, events)
    shares, ends = (
        np.linspace(0, 1, _BANDS + 1),
        np.append(0, np.cumsum(sizes)) / len(probabilities),
    )
    found, expected = (
        np.interp(shares, ends, np.append(0, np.cumsum(part)))
        for part in (positives, distinct * sizes)
    )
    size = len(probabilities) / _BANDS
    columns = shares[1:], found[1:] / found[-1], np.diff(expected) / size, np.diff(found) / size
    return list(map(Band._make, np.column_stack(columns).tolist()))
