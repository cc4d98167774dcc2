"""Predict rows out of fold, for an Auto model's score and for its calibrator.

The last fold is predicted with parameters that owe nothing to it. A score from it alone is unsteady
on a small table, so the other folds are scored too, each by an additive model fitted without it and
the embedding derived from that model. Only the hyperparameters and metric learning's change to the
scales have seen those folds.

Shuffled folds predict a row from its own past and future, but new cases nearly always come later
than every training row. Where a date matters, the latest rows are therefore scored once more, from
the earlier ones alone.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from nearkin._utils.stored import State, StoredFields
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.auto.calibration import Evidence
from nearkin.auto.candidates import BasisExpansion, Candidate, GamFitter
from nearkin.auto.extrapolation import extend_trends
from nearkin.auto.folds import Fold
from nearkin.auto.parameters import Parameters
from nearkin.auto.training_data import TrainingData
from nearkin.auto.tuning import CrossValidator
from nearkin.selection.later import split_by_date

_ENOUGH_ROWS = 4000  # folds are scored until they hold so many rows
_LEAST_TRAINING = 0.45  # a fold that trains on a smaller share says little of the final model
_MOST_EARLIER_ROWS = 10_000  # to fit the additive model on, for scoring the latest rows
_CURVE_SHARE = 0.002  # a date matters if it has this share of the variance of all the curves,
_WEIGHT_RATIO = 2.0  # or this many times the mean column's weight in the embedding

_STORED = StoredFields(rows="rows", values="values", folds="folds", groups="groups")


class FoldPredictions(NamedTuple):
    """One fold's predictions.

    Attributes
    ----------
    tried_rows, rows : int64 arrays
        The test rows, and those of them that have a neighbour.
    evidence : Evidence
        What was predicted for ``rows``.
    actual : (rows, t) float64
    base_rate : (classes,) float64, or None for values
    """

    tried_rows: Ints
    rows: Ints
    evidence: Evidence
    actual: Floats
    base_rate: Floats | None


class HeldOutRows(NamedTuple):
    """Rows of the whole table, in order, as predicted out of fold.

    Attributes
    ----------
    rows : (held out,) int64
    values : (held out, t) float64
        The predicted values or probabilities; NaN for a row without a neighbour.
    folds, groups : (held out,) int64 or None
        Each row's fold and group, as in `Predictions`.
    """

    rows: Ints
    values: Floats
    folds: Ints | None = None
    groups: Ints | None = None

    @classmethod
    def gather(cls, parts: Sequence[FoldPredictions], sample: Ints) -> Self:
        """Join some folds' predictions. ``sample`` holds the table's row for each of their rows."""
        rows = np.unique(sample[np.concatenate([part.tried_rows for part in parts])])
        values = np.full((len(rows), parts[0].actual.shape[1]), np.nan)
        folds = np.zeros(len(rows), np.int64)
        for number, part in enumerate(parts):
            values[rows.searchsorted(sample[part.rows])] = part.evidence.estimate.values
            folds[rows.searchsorted(sample[part.tried_rows])] = number
        return cls(rows, values, folds)

    def take(self, kept: Mask) -> Self:
        """Return the predictions of some of the rows."""
        folds, groups = (None if part is None else part[kept] for part in (self.folds, self.groups))
        return type(self)(self.rows[kept], self.values[kept], folds, groups)

    def state(self) -> State:
        """Return the rows as a model file holds them."""
        return _STORED.of(self)

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Rebuild what `state` described."""
        return cls(**_STORED.arguments(state))


def folds_to_score(folds: Sequence[Fold]) -> list[Fold]:
    """Return the last fold, then as many earlier ones as are needed. No row is in two of them."""
    chosen, scored = [folds[-1]], folds[-1].test
    for fold in reversed(folds[:-1]):
        if len(scored) >= _ENOUGH_ROWS:
            break
        test = np.setdiff1d(fold.test, scored)
        if len(test) and fold.train.mean() >= _LEAST_TRAINING:
            chosen.append(fold._replace(test=test))
            scored = np.append(scored, test)
    return chosen


def predict_fold(data: TrainingData, parameters: Parameters, fold: Fold) -> FoldPredictions:
    """Predict a fold's test rows with parameters that were fitted without them."""
    is_classifier, hyperparameters = data.aggregator.is_classifier, parameters.hyperparameters
    if is_classifier:
        # Among tied rows, leaving one out would move its probability away from its own class.
        eligible = fold.eligible.copy()
        eligible[fold.test] = False
        fold = fold._replace(eligible=eligible)
    parameters, data = parameters.with_user_rates(data.user_rates), data.rescored_from(fold.train)
    candidate = Candidate(parameters, [parameters.gam.coefficients])
    validator = CrossValidator(data, candidate, [fold], hyperparameters.k, _ENOUGH_ROWS)
    estimate, adjuster = validator.predict(hyperparameters, with_variance=True), validator.adjuster
    estimate = estimate._replace(values=adjuster.smooth(estimate, hyperparameters.smoothing)[0])
    return FoldPredictions(
        validator.tried_rows,
        validator.rows,
        Evidence(parameters, data.points.take(validator.rows), estimate),
        validator.actual,
        adjuster.base_rate if is_classifier else None,
    )


def date_that_matters(data: TrainingData, parameters: Parameters) -> int | None:
    """Return which of ``data.points.numbers`` is a date that the parameters rely on, if any.

    Of several, such as a date of building and one of sale, it is the latest.
    """
    embedding, gam = parameters.embedding, parameters.gam
    basis, weights = gam.basis, embedding.weights
    sizes = basis.total_variance(gam.coefficients[:-1], embedding.frequencies)
    matters = sizes > _CURVE_SHARE * sizes.sum()
    matters |= weights > min(_WEIGHT_RATIO * weights.mean(), weights.sum() / 3)
    dates = [int(source) for source in basis.sources[matters] if source in data.dates]
    return max(dates, key=lambda at: np.nanmedian(data.points.numbers[:, at]), default=None)


def predict_latest_rows(
    data: TrainingData, parameters: Parameters, date: int
) -> FoldPredictions | None:
    """Predict the latest fifth of the rows; None if the dates cannot be split so.

    The additive model, its trends and the embedding that it suggests come from the earlier rows
    alone. Only the link and the hyperparameters are taken from ``parameters``.
    """
    if not (split := split_by_date(data.points.numbers[:, date])):
        return None
    earlier, later = split
    past = BasisExpansion(data.take(np.flatnonzero(earlier)[:_MOST_EARLIER_ROWS]))
    if not past.targets.std(0).any():
        return None
    fitter = GamFitter(past, np.ones(len(past.targets), bool), [], parameters.gam.link)
    fitted = fitter.candidate(fitter.metric_learner().initial_embedding).parameters
    fitted = extend_trends(replace(fitted, hyperparameters=parameters.hyperparameters), past.data)
    fold = Fold(earlier, np.flatnonzero(later), earlier)
    return predict_fold(data.with_group_rule(data.groups), fitted, fold)
