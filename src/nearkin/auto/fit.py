"""Learn a recipe from rows in memory. Indexing the rows to be searched is a separate step.

1. One fold is held out.
2. On the others the curves are fitted, and on all but one of them the distance is stretched.
3. That one chooses among the stretched distance, its start, and two plain ones.
4. All the others, each with curves that did not see it, choose k, the kernel and the adjustments.
5. With every choice made, the curves and the distance are refitted on all the rows.
6. The held-out fold, and on a small table the others too, give the score and calibrate intervals.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import asdict, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.typing import Floats, Ints
from nearkin.auto.adjustment import AnyAggregator, Recipe, Settings
from nearkin.auto.calibration import Calibration
from nearkin.auto.extrapolation import extend_trends
from nearkin.auto.folds import Fold, default_folds, given_folds, in_time_order, inner_folds, shuffle
from nearkin.auto.later import date_that_matters, score_later_rows
from nearkin.auto.probabilities import apply_floor
from nearkin.auto.scoring import LaterRows, Scored, ScoreDetails, folds_to_score, gather, score_fold
from nearkin.auto.study import Curves, Option, Study, Task
from nearkin.auto.tuning import CHOICE_DOUBT, Trial, beats, choose
from nearkin.core.aggregation import VoteAggregator
from nearkin.core.default_folds import FOLDS
from nearkin.core.grouping import group_rows
from nearkin.distances.points import Points
from nearkin.selection.curve import Curve
from nearkin.table import Table, TableEncoder

MOST_ROWS = 50_000
"""A larger table is sampled for learning."""

_MOST_CELLS = 4_000_000
_MOST_CLASSES = 64  # for curves and stretching
_FEWEST_ROWS = 25
_CHOOSING_ROWS, _TUNING_ROWS = 1500, 3000
_ROUNDS, _LAST_ROUNDS = 6, 3
_SMALL_FOLD = 500  # one fold of fewer rows often picks the worse distance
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
        The rows that were predicted out of fold, and their answers; NaN without a neighbour.
    giveaways : (some,) int64
        The columns that each give the target away, as the encoder counts them; `learn` leaves
        them to its caller.
    details : ScoreDetails
    """

    recipe: Recipe
    calibration: Calibration
    tuning: Curve | None
    rows: Ints
    answers: Floats
    giveaways: Ints
    details: ScoreDetails

    def state(self) -> list[Any]:
        """Return the lesson as nested lists and dicts of plain values and arrays."""
        tuning = self.tuning and asdict(self.tuning)
        arrays = self.rows, self.answers, self.giveaways
        return [self.recipe.state(), list(self.calibration), tuning, *arrays, self.details.state()]

    @classmethod
    def from_state(cls, state: list[Any]) -> Self:
        """Rebuild what `state` described."""
        recipe, calibration, tuning, rows, answers, giveaways, *details = state
        parts = Recipe.from_state(recipe), Calibration(*calibration), tuning and Curve(**tuning)
        return cls(*parts, rows, answers, giveaways, ScoreDetails.from_state(*details))


class _Choice(NamedTuple):
    checked: list[Recipe]  # one for each of the first so many folds to be scored
    final: Recipe
    tuning: Curve | None = None


def keep_together(
    task: Task, encoder: TableEncoder, table: Table, targets: NDArray[Any]
) -> tuple[Task, tuple[str, ...]]:
    """Keep entities and copies from being their own evidence, and return notes that say so.

    Shuffled folds keep them whole. Folds by time and a user's own cannot, so there a rule keeps
    them out of each other's neighbours.
    """
    if task.splits is None and not in_time_order(task.points.keys, task.rules):
        groups, notes = group_rows(encoder, table, task.points, targets, task.groups)
        return task._replace(groups=groups), notes
    groups = group_rows(encoder, table, task.points, targets).codes
    note = "No row was predicted from its copies, or from other rows of its own entity."
    return task.separating(groups), () if groups is None else (note,)


def learn(
    task: Task, random: np.random.Generator, n_folds: int = FOLDS, notes: Sequence[str] = ()
) -> Lesson:
    """Learn a recipe from a sample of the task's rows. ``notes`` say how its groups were made."""
    points, aggregator = task.points, task.aggregator
    values = (
        aggregator.labels.astype(float)
        if isinstance(aggregator, VoteAggregator)
        else aggregator.targets[:, 0]
    )
    sample = shuffle(points, values, random)[: sample_size(points, aggregator)]
    values, groups = values[sample], None if task.groups is None else task.groups[sample]
    deal = partial(default_folds, values, groups, points.keys[sample], task.rules)
    folds = spare = deal()
    if task.splits is not None:
        folds = [fold.take(sample) for fold in given_folds(task.splits, points.n_rows)]
    elif n_folds != FOLDS:
        folds = deal(n_folds)
    study = Study(task.take(sample))

    inner, choice, checks = inner_folds(folds, spare), None, folds_to_score(folds)
    if len(sample) >= _FEWEST_ROWS and inner and np.ptp(values[folds[-1].train]):
        choice = _choose(study, folds, inner, checks[1:], random)
    checked, final, tuning = choice or _settle(study, len(checks))

    parts = [score_fold(study.task, *pair) for pair in zip(checked, checks, strict=False)]
    base_rate = parts[0].base_rate
    calibration = Calibration.pooled([part.held_out for part in parts], base_rate)

    def results(parts: Sequence[Scored]) -> tuple[Ints, Floats, Ints]:
        rows, answers, homes = gather(parts, sample)
        if base_rate is not None:
            answers = apply_floor(answers, base_rate, calibration.probability_floor)[0]
        return rows, answers, homes

    rows, answers, homes = results(parts)
    scored_groups = None if task.groups is None else task.groups[rows]
    later, date = None, date_that_matters(final, study.task) if task.dates and choice else None
    shuffled = task.splits is None and not in_time_order(points.keys, task.rules)
    if shuffled and date is not None and (part := score_later_rows(study.task, final, date)):
        later = LaterRows(date, *results([part])[:2])
    details = ScoreDetails(homes, scored_groups, tuple(notes), later)
    final = extend_trends(final, study.task)
    return Lesson(final, calibration, tuning, rows, answers, np.empty(0, np.int64), details)


def sample_size(points: Points, aggregator: AnyAggregator) -> int:
    """Return the most rows to learn from: fewer where there are many columns or classes."""
    width = max(sum(block.shape[1] for block in points), aggregator.width)
    return int(np.clip(_MOST_CELLS // width, 2000, MOST_ROWS))


def _settle(study: Study, n_checks: int) -> _Choice:
    """Return plain k-NN on z-scores, for rows that can support no choice."""
    k = min(study.task.max_neighbors, int(study.task.points.n_rows**0.5))
    settings = Settings(k, "steep", smoothing=0.1 * (study.link == "softmax"))
    recipe = replace(study.plain(0)[0].recipe, settings=settings)
    return _Choice([recipe] * n_checks, recipe)


def _choose(
    study: Study,
    folds: Sequence[Fold],
    inner: Sequence[Fold],
    others: Sequence[Fold],
    random: np.random.Generator,
) -> _Choice | None:
    """Make every choice on the ``inner`` folds; None if the constraints leave no neighbours.

    ``others`` are the folds to be scored besides the last.
    """
    task, rows = study.task, folds[-1].train
    options, curved = study.plain(len(inner)), task.aggregator.width <= _MOST_CLASSES
    if curved:
        curves = Curves(study, rows, inner)
        stretcher = curves.stretcher()
        initial = stretcher.logs.copy()
        taught = [fold.within(inner[-1].train) for fold in inner[:-1]]
        stretcher.learn(taught, curves.residuals()[:-1], _ROUNDS, random, task.n_jobs)
        options = [curves.option(stretcher.start), curves.option(stretcher.space), *options]

    usable = rows if task.aggregator.allowed is None else rows & task.aggregator.allowed
    most = int(np.clip(0.7 * usable.sum(), 1, task.max_neighbors))
    last = [option._replace(curves=option.curves[-1:]) for option in options]
    chosen = choose(Trial(task, option, inner[-1:], most, _CHOOSING_ROWS) for option in last)
    if chosen is None:
        return None
    best, rough = chosen
    settings, tuning = Trial(task, options[best], inner, most, _TUNING_ROWS).tune(rough)
    checked = replace(options[best].recipe, settings=settings)
    if not curved or best > 1:
        return _Choice([checked] * (1 + len(others)), checked, tuning)

    if not curves.kept.all():  # the other folds' targets picked these columns among many
        others = []
    stretch = stretcher.logs - initial if best == 1 else None
    recipes = [_fold_recipe(curves, fold, stretch) for fold in others]
    if len(folds[-1].test) < _SMALL_FOLD:
        # The final model is not scored, so the held-out rows may help to choose its distance.
        best = int(_stretching_helps(task, options[:2], [inner[-1], folds[-1]], settings))
    further = folds if best == 1 and len(rows) < _ROWS_TO_SPARE else []
    curves.fit(np.ones_like(rows), further)
    stretcher.learn(further, curves.residuals(), _LAST_ROUNDS, random, task.n_jobs)
    final = curves.option(stretcher.space if best == 1 else curves.stretcher().start).recipe
    final, *recipes = (replace(recipe, settings=settings) for recipe in (final, *recipes))
    return _Choice([checked, *recipes], final, tuning)


def _stretching_helps(
    task: Task, options: Sequence[Option], folds: Sequence[Fold], settings: Settings
) -> bool:
    """Compare a distance's start with its stretched form, on the last inner and held-out folds."""
    pair = [option._replace(curves=[option.curves[-1], option.recipe.curves]) for option in options]
    start, stretched = (Trial(task, option, folds, settings.k, _CHOOSING_ROWS) for option in pair)
    if not len(start.rows) or not np.array_equal(start.rows, stretched.rows):
        return False
    risks = start.risks(settings)
    stretched.freak = start.freak
    return beats(stretched.risks(settings), risks, CHOICE_DOUBT)


def _fold_recipe(curves: Curves, fold: Fold, stretch: Floats | None) -> Recipe:
    """Fit curves without a fold, and join them to their own distance, stretched if that is given.

    The penalties are learned afresh too. Those of the other fits have seen this fold's targets,
    which flatters a small, wide table by a tenth.
    """
    curves = copy(curves)
    curves.fit(fold.train, [], quick=True)
    stretcher = curves.stretcher()
    if stretch is None:
        return curves.option(stretcher.start).recipe
    stretcher.logs += stretch
    return curves.option(stretcher.space).recipe
