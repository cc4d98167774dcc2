"""Learn an Auto model from rows in memory. Indexing the rows to be searched is a separate step.

`learn` shuffles a sample of the rows, splits it into folds, and holds out the last fold. Then:

- `_select` learns candidates (see `candidates`) on the other, *inner* folds. It chooses one, tunes
  its hyperparameters, and refits it on the whole sample to give the final model.
- The held-out fold, and on a small table the others too, give the score and fit the calibrator.
  They are predicted with parameters fitted without them, never with the final model.
- `extend_trends` continues the curves past the training range, where a backtest supports that.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from nearkin._utils.parallel import map_tasks
from nearkin._utils.stored import State, StoredFields
from nearkin._utils.typing import Ints
from nearkin.auto.calibration import Calibrator
from nearkin.auto.candidates import BasisExpansion, Candidate, CandidateName
from nearkin.auto.extrapolation import extend_trends
from nearkin.auto.folds import Fold, default_folds, given_folds, in_time_order, inner_folds, shuffle
from nearkin.auto.parameters import Hyperparameters, Parameters
from nearkin.auto.probabilities import apply_floor
from nearkin.auto.scoring import (
    FoldPredictions,
    HeldOutRows,
    date_that_matters,
    folds_to_score,
    predict_fold,
    predict_latest_rows,
)
from nearkin.auto.supervised import SupervisedLearner
from nearkin.auto.training_data import TrainingData
from nearkin.auto.tuning import CANDIDATE_MARGIN, CrossValidator, beats, choose_candidate
from nearkin.core.aggregation import Aggregator
from nearkin.core.grouping import group_rows
from nearkin.core.splitters import FOLDS
from nearkin.distances.points import Points
from nearkin.selection.curve import Curve
from nearkin.table import Table, TableEncoder

MOST_ROWS = 50_000
"""A larger table is sampled for learning."""

STEPS = 8
"""The total that `learn` counts its progress towards. Indexing the rows is not counted."""

_MOST_CELLS = 4_000_000  # rows times coordinates (or classes) in the sample
_MOST_CLASSES = 64  # for the additive model and metric learning
_FEWEST_ROWS = 25  # with fewer, the model is plain k-NN
_CHOOSING_ROWS, _TUNING_ROWS = 1500, 3000  # the most test rows that each step predicts
_SMALL_FOLD = 500  # one fold of fewer rows often picks the worse embedding

_STORED_CURVE = StoredFields(
    ks="ks", mean="mean", standard_error="spread", name="name", chosen="chosen"
)


class FitResult(NamedTuple):
    """What was learned, and how well it did.

    Attributes
    ----------
    parameters : Parameters
    calibrator : Calibrator
    tuning : Curve or None
        The score for each k; None if the rows could support no choice.
    held_out : HeldOutRows
    latest_rows : HeldOutRows or None
        The latest rows as predicted from the earlier ones, if a date matters.
    date : int or None
        That date's coordinate in the encoder's `ColumnMap`.
    notes : tuple of str
        What a reader of the score should know. `learn` leaves this and the next to its caller.
    giveaways : int64 array
        The columns that each give the target away, by their index in the encoder's ``names_``.
    """

    parameters: Parameters
    calibrator: Calibrator
    tuning: Curve | None
    held_out: HeldOutRows
    latest_rows: HeldOutRows | None = None
    date: int | None = None
    notes: tuple[str, ...] = ()
    giveaways: Ints = np.empty(0, np.int64)

    def state(self) -> State:
        """Return the result as a model file holds it."""
        return {
            "parameters": self.parameters.state(),
            "calibrator": self.calibrator.state(),
            "tuning": self.tuning and _STORED_CURVE.of(self.tuning),
            "held_out": self.held_out.state(),
            "latest_rows": self.latest_rows and self.latest_rows.state(),
            "date": self.date,
            "notes": list(self.notes),
            "giveaways": self.giveaways,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Rebuild what `state` described."""
        return cls(
            Parameters.from_state(state["parameters"]),
            Calibrator.from_state(state["calibrator"]),
            state["tuning"] and Curve(**_STORED_CURVE.arguments(state["tuning"])),
            HeldOutRows.from_state(state["held_out"]),
            state["latest_rows"] and HeldOutRows.from_state(state["latest_rows"]),
            state["date"],
            tuple(state["notes"]),
            state["giveaways"],
        )


class _Selection(NamedTuple):
    """The chosen parameters, as fitted for scoring and for use.

    ``for_scoring[i]`` predicts ``folds_to_score(folds)[i]``. If the list is shorter, the remaining
    folds are not scored.
    """

    for_scoring: list[Parameters]
    final: Parameters
    tuning: Curve | None = None


def keep_groups_together(
    data: TrainingData, encoder: TableEncoder, table: Table
) -> tuple[TrainingData, tuple[str, ...]]:
    """Keep entities and copies from being their own evidence, and return notes that say so.

    Shuffled folds keep each such group whole. Folds by time and a user's own cannot, so there a
    rule keeps the rows of a group out of each other's neighbours.
    """
    targets = data.aggregator.y.ravel()
    if _has_shuffled_folds(data):
        groups, notes = group_rows(encoder, table, data.points, targets, data.groups)
        return data._replace(groups=groups), notes
    groups = group_rows(encoder, table, data.points, targets).codes
    note = "No row was predicted from its copies, or from other rows of its own entity."
    return data.with_group_rule(groups), () if groups is None else (note,)


def learn(
    whole: TrainingData,
    random: np.random.Generator,
    n_folds: int = FOLDS,
    reached: Callable[[int], object] = lambda step: None,
) -> FitResult:
    """Learn the parameters and the calibrator from a sample of the rows.

    ``whole`` holds all the rows. ``reached`` is the progress callback, and is told how many of the
    `STEPS` are done. A small table skips some.
    """
    sample = shuffle(whole.points, whole.y, random)[: sample_size(whole.points, whole.aggregator)]
    data = whole.take(sample)
    split = partial(default_folds, data.y, data.groups, data.points.keys, data.rules)
    folds = fallback_folds = split()
    if whole.splits is not None:
        folds = [fold.take(sample) for fold in given_folds(whole.splits, whole.points.n_rows)]
    elif n_folds != FOLDS:
        folds = split(n_folds)
    inner, scored_folds = inner_folds(folds, fallback_folds), folds_to_score(folds)

    expansion, selection = BasisExpansion(data), None
    if len(sample) >= _FEWEST_ROWS and inner and np.ptp(data.y[folds[-1].train]):
        selection = _select(expansion, folds, inner, scored_folds[1:], random, reached)
    for_scoring, final, tuning = selection or _fall_back(expansion, len(scored_folds))
    reached(7)

    pairs = list(zip(for_scoring, scored_folds, strict=False))
    parts = map_tasks(lambda pair: predict_fold(data, *pair), pairs, data.task_seconds)
    base_rate, actual = parts[0].base_rate, np.concatenate([part.actual for part in parts])
    rows = sample[np.concatenate([part.rows for part in parts])]
    calibrator = Calibrator.fit([part.evidence for part in parts], rows, actual, base_rate)

    def calibrated(parts: Sequence[FoldPredictions]) -> HeldOutRows:
        held_out = HeldOutRows.gather(parts, sample)
        if base_rate is None:
            return held_out
        floor = calibrator.probability_floor
        return held_out._replace(values=apply_floor(held_out.values, base_rate, floor)[0])

    held_out = calibrated(parts)
    reached(STEPS)
    if whole.groups is not None:
        held_out = held_out._replace(groups=whole.groups[held_out.rows])
    parameters = extend_trends(final, data).with_user_rates(data.user_rates)
    result = FitResult(parameters, calibrator, tuning, held_out)
    if selection and data.dates and _has_shuffled_folds(whole):
        date = date_that_matters(data, final)
        if date is not None and (latest := predict_latest_rows(data, final, date)):
            return result._replace(latest_rows=calibrated([latest])._replace(folds=None), date=date)
    return result


def sample_size(points: Points, aggregator: Aggregator) -> int:
    """Return the most rows to learn from: fewer where there are many columns or classes."""
    width = max(sum(block.shape[1] for block in points), aggregator.width)
    return int(np.clip(_MOST_CELLS // width, 2000, MOST_ROWS))


def _has_shuffled_folds(data: TrainingData) -> bool:
    return data.splits is None and not in_time_order(data.points.keys, data.rules)


def _fall_back(expansion: BasisExpansion, n_scored_folds: int) -> _Selection:
    """Return plain k-NN on z-scores, where cross-validation cannot compare candidates."""
    k = min(expansion.data.max_neighbors, int(expansion.data.points.n_rows**0.5))
    hyperparameters = Hyperparameters(k, "steep", smoothing=0.1 * (expansion.link == "softmax"))
    parameters = _tuned(expansion.plain_candidates(0)["standardised"], hyperparameters)
    return _Selection([parameters] * n_scored_folds, parameters)


def _select(
    expansion: BasisExpansion,
    folds: Sequence[Fold],
    inner: Sequence[Fold],
    also_scored: Sequence[Fold],
    random: np.random.Generator,
    reached: Callable[[int], object],
) -> _Selection | None:
    """Learn candidates, choose one, tune it and refit it; None if no row has a neighbour.

    The last of ``folds`` is held out, and the choices are made on the ``inner`` ones.
    ``also_scored`` are the folds to be scored besides the held-out one.
    """
    data, held_out = expansion.data, folds[-1]
    learner, candidates = None, expansion.plain_candidates(len(inner))
    if data.aggregator.width <= _MOST_CLASSES:
        learner = SupervisedLearner(expansion, held_out.train, inner)
        reached(1)
        candidates = learner.learn_candidates(random) | candidates
    reached(2)

    max_k = _largest_k(data, held_out)
    if not (choice := choose_candidate(data, candidates, inner[-1], max_k, _CHOOSING_ROWS)):
        return None
    name, rough = choice
    reached(3)

    best, tuning = CrossValidator(data, candidates[name], inner, max_k, _TUNING_ROWS).tune(rough)
    chosen = _tuned(candidates[name], best)
    reached(4)
    if learner is None or name in ("standardised", "unscaled"):  # nothing to refit
        return _Selection([chosen] * (1 + len(also_scored)), chosen, tuning)

    final_name: CandidateName = name
    if len(held_out.test) < _SMALL_FOLD:
        # The final model is not scored, so the held-out rows may help to choose its embedding.
        final_name = _better_embedding(data, candidates, [inner[-1], held_out], best)
    reached(5)

    refits = [partial(learner.refit_on_all, folds, final_name, random)]
    if not learner.screened_columns:  # scoring the folds that screened them would flatter
        refits += [partial(learner.refit_without, fold, name) for fold in also_scored]
    final, *others = map_tasks(lambda refit: _tuned(refit(), best), refits, data.task_seconds)
    reached(6)
    return _Selection([chosen, *others], final, tuning)


def _largest_k(data: TrainingData, held_out: Fold) -> int:
    """Return the largest k worth a trial, given the rows that may be neighbours."""
    allowed = data.aggregator.allowed
    usable = held_out.train if allowed is None else held_out.train & allowed
    return int(np.clip(0.7 * usable.sum(), 1, data.max_neighbors))


def _tuned(candidate: Candidate, hyperparameters: Hyperparameters) -> Parameters:
    return replace(candidate.parameters, hyperparameters=hyperparameters)


def _better_embedding(
    data: TrainingData,
    candidates: dict[CandidateName, Candidate],
    folds: Sequence[Fold],
    hyperparameters: Hyperparameters,
) -> CandidateName:
    """Return "learned" if it beats "initial" on two ``folds``: the last inner and the held-out."""

    def validator(name: CandidateName) -> CrossValidator:
        parameters, fold_coefficients = candidates[name]
        candidate = Candidate(parameters, [fold_coefficients[-1], parameters.gam.coefficients])
        return CrossValidator(data, candidate, folds, hyperparameters.k, _CHOOSING_ROWS)

    initial, learned = validator("initial"), validator("learned")
    if not len(initial.rows) or not np.array_equal(initial.rows, learned.rows):
        return "initial"
    initial_losses = initial.robust_losses(hyperparameters)
    learned.huber_threshold = initial.huber_threshold
    wins = beats(learned.robust_losses(hyperparameters), initial_losses, CANDIDATE_MARGIN)
    return "learned" if wins else "initial"
