"""Score the latest rows from the earlier ones alone, where a date matters.

Shuffled folds predict a row from its own past and future. New cases nearly always come later than
every training row, so their error may be larger.
"""

from dataclasses import replace

import numpy as np

from nearkin.auto.adjustment import Recipe
from nearkin.auto.extrapolation import extend_trends
from nearkin.auto.folds import Fold
from nearkin.auto.scoring import Scored, score_fold
from nearkin.auto.study import Curves, Study, Task
from nearkin.selection.later import split_by_date

_MOST_ROWS = 10_000  # to fit curves on
_CURVE_SHARE = 0.002  # of the variance of all the curves
_DISTANCE_SHARE = 2.0  # times the mean column's weight


def date_that_matters(recipe: Recipe, task: Task) -> int | None:
    """Return which of the points' numbers is a date that the recipe relies on, if any.

    Of several, such as a date of building and one of sale, it is the latest.
    """
    space, grid = recipe.space, recipe.space.grid
    sizes = np.sum([grid.variance(curve, space.mass) for curve in recipe.curves[:-1].T], 0)
    matters = sizes > _CURVE_SHARE * sizes.sum()
    matters |= space.weights > min(_DISTANCE_SHARE * space.weights.mean(), space.weights.sum() / 3)
    dates = [int(source) for source in grid.sources[matters] if source in task.dates]
    return max(dates, key=lambda at: np.nanmedian(task.points.numbers[:, at]), default=None)


def score_later_rows(task: Task, recipe: Recipe, date: int) -> Scored | None:
    """Predict the latest fifth of a task's shuffled rows; None if the dates cannot be split so.

    The curves, their trends and the distance that they suggest come from the earlier rows alone.
    The ``recipe`` lends its link and settings.
    """
    if not (split := split_by_date(task.points.numbers[:, date])):
        return None
    earlier, later = split
    past = Study(task.take(np.flatnonzero(earlier)[:_MOST_ROWS]))
    if not past.targets.std(0).any():
        return None
    curves = Curves(past, np.ones(len(past.targets), bool), [], recipe.link)
    fitted = replace(curves.option(curves.stretcher().start).recipe, settings=recipe.settings)
    fold = Fold(earlier, np.flatnonzero(later), earlier)
    return score_fold(task.separating(task.groups), extend_trends(fitted, past.task), fold)
