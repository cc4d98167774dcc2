"""Predict rows out of fold, for an Auto model's score and for calibrating its intervals.

The last fold played no part in any choice. A score from it alone is unsteady on a small table, so
the other folds are scored too, each by curves fitted without it and the distance that they suggest.
Those folds share only the settings and the distance's stretch factors.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin._utils.typing import Floats, Ints
from nearkin.auto.adjustment import Recipe
from nearkin.auto.calibration import HeldOut
from nearkin.auto.folds import Fold
from nearkin.auto.study import Option, Task
from nearkin.auto.tuning import Trial

ENOUGH_ROWS = 4000
"""Folds are scored until they hold so many rows."""

_LEAST_TRAINING = 0.45  # a fold that trains on a smaller share says little of the final model


class Scored(NamedTuple):
    """One fold's predictions.

    Attributes
    ----------
    asked, rows : int64 arrays
        The rows tried, and those of them that have a neighbour.
    held_out : HeldOut
        What was predicted for ``rows``, and their true targets.
    base_rate : (classes,) float64, or None for values
    """

    asked: Ints
    rows: Ints
    held_out: HeldOut
    base_rate: Floats | None


class LaterRows(NamedTuple):
    """The latest ``rows`` by a ``date``, as the encoder counts columns, and their ``answers``."""

    date: int
    rows: Ints
    answers: Floats


class ScoreDetails(NamedTuple):
    """How the held-out rows were scored. The fields are as in `Predictions`.

    A model file of format 1 holds none of this.
    """

    folds: Ints | None = None
    groups: Ints | None = None
    notes: tuple[str, ...] = ()
    later: LaterRows | None = None

    def state(self) -> dict[str, Any]:
        """Return the details as plain values and arrays."""
        return self._asdict() | {"notes": list(self.notes), "later": self.later and [*self.later]}

    @classmethod
    def from_state(cls, state: dict[str, Any] | None = None) -> Self:
        """Rebuild what `state` described."""
        if state is None:
            return cls()
        later = state["later"] and LaterRows(*state["later"])
        return cls(state["folds"], state["groups"], tuple(state["notes"]), later)


def folds_to_score(folds: Sequence[Fold]) -> list[Fold]:
    """Return the last fold, then as many earlier ones as are needed. No row is in two of them."""
    chosen, scored = [folds[-1]], folds[-1].test
    for fold in reversed(folds[:-1]):
        test = np.setdiff1d(fold.test, scored)
        if len(scored) < ENOUGH_ROWS and len(test) and fold.train.mean() >= _LEAST_TRAINING:
            chosen.append(fold._replace(test=test))
            scored = np.append(scored, test)
    return chosen


def score_fold(task: Task, recipe: Recipe, fold: Fold, most: int = ENOUGH_ROWS) -> Scored:
    """Predict at most ``most`` of a fold's test rows by a recipe that was fitted without them."""
    if recipe.link == "softmax":
        # Among tied rows, leaving one out would move its probability away from its own class.
        pool = fold.pool.copy()
        pool[fold.test] = False
        fold = fold._replace(pool=pool)
    settings = recipe.settings
    trial = Trial(task, Option(recipe, [recipe.curves]), [fold], settings.k, most)
    verdict = trial.verdict(settings, spreads=True)
    verdict = verdict._replace(answers=trial.appraiser.smooth(verdict, settings.smoothing)[0])
    queries = trial.appraiser.placed.take(trial.rows)
    base_rate = trial.appraiser.base_rate if recipe.link == "softmax" else None
    held_out = HeldOut(recipe, queries, verdict, trial.actual)
    return Scored(trial.asked, trial.rows, held_out, base_rate)


def gather(parts: Sequence[Scored], sample: Ints) -> tuple[Ints, Floats, Ints]:
    """Return the scored rows of the whole table in order, their answers, and each one's fold.

    ``sample`` holds the table's row for each row of the folds. A row with no neighbour gets NaN.
    """
    rows = np.unique(sample[np.concatenate([part.asked for part in parts])])
    answers = np.full((len(rows), parts[0].held_out.actual.shape[1]), np.nan)
    folds = np.zeros(len(rows), np.int64)
    for number, part in enumerate(parts):
        answers[rows.searchsorted(sample[part.rows])] = part.held_out.verdict.answers
        folds[rows.searchsorted(sample[part.asked])] = number
    return rows, answers, folds
