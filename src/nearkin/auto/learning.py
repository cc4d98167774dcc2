"""Learn a recipe from rows in memory. Indexing the rows to be searched is a separate step.

1. One fold is held out.
2. On the others the curves are fitted, and on all but one of them the distance is stretched.
3. That one chooses among the stretched distance, its start, and two plain ones.
4. All the others, each with curves that did not see it, choose k, the kernel and the adjustments.
5. The held-out fold gives the score and calibrates the intervals.
6. With every choice made, the curves and the distance are refitted on all the rows.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.auto.appraisal import AnyVoter, Recipe, Settings
from nearkin.auto.folds import Fold, default_folds, given_folds, inner_folds, shuffle
from nearkin.auto.screening import giveaways
from nearkin.auto.study import Curves, Option, Study, Task
from nearkin.auto.tuning import Trial, choose
from nearkin.auto.uncertainty import Calibration
from nearkin.distances.points import Floats, Ints, Points
from nearkin.models.votes import ClassVoter
from nearkin.selection.curve import Curve

MOST_ROWS = 50_000
"""A larger table is sampled for learning."""

_MOST_CELLS = 4_000_000
_MOST_CLASSES = 64  # for curves and stretching
_FEWEST_ROWS = 25
_CHOOSING_ROWS, _TUNING_ROWS, _SCORING_ROWS = 1500, 3000, 4000
_ROUNDS, _LAST_ROUNDS = 6, 3
_ROWS_TO_SPARE = 10_000  # with more, the distance gains nothing from those first kept back


class Lesson(NamedTuple):
    """What was learned, and how well it did.

    Attributes
    ----------
    recipe : Recipe
    calibration : Calibration
    tuning : Curve or None
        None if the rows could support no choice.
    rows, answers : (held out,) and (held out, t)
        The rows that played no part in any choice, and their answers; NaN without a neighbour.
    giveaways : (some,) int64
        Columns, as the encoder counts them.
    """

    recipe: Recipe
    calibration: Calibration
    tuning: Curve | None
    rows: Ints
    answers: Floats
    giveaways: Ints

    def state(self) -> list[Any]:
        """Return the lesson as nested lists and dicts of plain values and arrays."""
        tuning = self.tuning and asdict(self.tuning)
        return [self.recipe.state(), list(self.calibration), tuning, *self[3:]]

    @classmethod
    def from_state(cls, state: list[Any]) -> Self:
        """Rebuild what `state` described."""
        recipe, calibration, tuning, *arrays = state
        parts = Recipe.from_state(recipe), Calibration(*calibration), tuning and Curve(**tuning)
        return cls(*parts, *arrays)


class _Choice(NamedTuple):
    checked: Recipe  # has not seen the held-out rows
    final: Recipe
    tuning: Curve | None = None


def learn(task: Task, random: np.random.Generator) -> Lesson:
    """Learn a recipe from a sample of the task's rows."""
    points, voter, classes = task.points, task.voter, isinstance(task.voter, ClassVoter)
    values = voter.labels.astype(float) if isinstance(voter, ClassVoter) else voter.targets[:, 0]
    sample = shuffle(points, values, random)[: sample_size(points, voter)]
    values, groups = values[sample], None if task.groups is None else task.groups[sample]
    folds = spare = default_folds(values, groups, points.keys[sample], task.rules)
    if task.splits is not None:
        folds = [fold.take(sample) for fold in given_folds(task.splits, points.n_rows)]
    study = Study(task._replace(points=points.take(sample), voter=_voter_of(voter, sample)))

    inner, choice = inner_folds(folds, spare), None
    if len(sample) >= _FEWEST_ROWS and inner and np.ptp(values[folds[-1].train]):
        choice = _choose(study, folds, inner, random)
    checks = folds[-1:] if choice else folds  # where nothing is chosen, every row may check
    checked, final, tuning = choice or _settle(study)

    option, settings = Option(checked, [checked.curves] * len(checks)), checked.settings
    trial = Trial(study.task, option, checks, settings.k, _SCORING_ROWS)
    verdict = trial.verdict(settings, spreads=True)
    verdict = verdict._replace(answers=trial.appraiser.smooth(verdict, settings.smoothing)[0])
    queries = trial.appraiser.placed.take(trial.rows)
    calibration = Calibration.fit(checked, queries, verdict, trial.actual)
    rows = np.unique(sample[trial.asked])
    answers = np.full((len(rows), voter.width), np.nan)
    answers[rows.searchsorted(sample[trial.rows])] = verdict.answers
    told = np.unique(study.homes[giveaways(study.grid, study.task.points, values, classes)])
    return Lesson(final, calibration, tuning, rows, answers, told)


def sample_size(points: Points, voter: AnyVoter) -> int:
    """Return the most rows to learn from: fewer where there are many columns or classes."""
    width = max(sum(block.shape[1] for block in points), voter.width)
    return int(np.clip(_MOST_CELLS // width, 2000, MOST_ROWS))


def _voter_of(voter: AnyVoter, rows: Ints) -> AnyVoter:
    """Return the voter of some rows. Class weights stay those of the whole table."""
    if not isinstance(voter, ClassVoter):
        return voter.using(targets=voter.targets[rows])
    weights = None if voter.class_weights is None else dict(enumerate(voter.class_weights))
    classes = np.arange(voter.width)
    return voter.using(labels=voter.labels[rows], classes=classes, class_weight=weights)


def _settle(study: Study) -> _Choice:
    """Return plain k-NN on z-scores, for rows that can support no choice."""
    k = min(study.task.max_neighbors, int(study.task.points.n_rows**0.5))
    settings = Settings(k, "steep", smoothing=0.1 * (study.link == "softmax"))
    recipe = replace(study.plain(0)[0].recipe, settings=settings)
    return _Choice(recipe, recipe)


def _choose(
    study: Study, folds: Sequence[Fold], inner: Sequence[Fold], random: np.random.Generator
) -> _Choice | None:
    """Make every choice on the ``inner`` folds; None if the constraints leave no neighbours."""
    task, rows = study.task, folds[-1].train
    options, curved = study.plain(len(inner)), task.voter.width <= _MOST_CLASSES
    if curved:
        curves = Curves(study, rows, inner)
        stretcher = curves.stretcher()
        taught = [fold.within(inner[-1].train) for fold in inner[:-1]]
        stretcher.learn(taught, curves.residuals()[:-1], _ROUNDS, random, task.n_jobs)
        options = [curves.option(stretcher.start), curves.option(stretcher.space), *options]

    usable = rows if task.voter.allowed is None else rows & task.voter.allowed
    most = int(np.clip(0.7 * usable.sum(), 1, task.max_neighbors))
    last = [option._replace(curves=option.curves[-1:]) for option in options]
    chosen = choose(Trial(task, option, inner[-1:], most, _CHOOSING_ROWS) for option in last)
    if chosen is None:
        return None
    best, rough = chosen
    settings, tuning = Trial(task, options[best], inner, most, _TUNING_ROWS).tune(rough)
    checked = replace(options[best].recipe, settings=settings)
    if not curved or best > 1:
        return _Choice(checked, checked, tuning)

    further = folds if best == 1 and len(rows) < _ROWS_TO_SPARE else []
    curves.fit(np.ones_like(rows), further)
    stretcher.learn(further, curves.residuals(), _LAST_ROUNDS, random, task.n_jobs)
    final = curves.option(stretcher.space if best == 1 else curves.stretcher().start).recipe
    return _Choice(checked, replace(final, settings=settings), tuning)
