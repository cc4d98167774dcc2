"""The rows that are learned from, laid out on a grid, and the recipes that they suggest."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.auto.adjustment import AnyAggregator, Recipe, Settings
from nearkin.auto.basis import Grid, standardise
from nearkin.auto.embedding import Space
from nearkin.auto.folds import Fold
from nearkin.auto.gam import fit_curves
from nearkin.auto.metric_learning import Stretcher, worthwhile
from nearkin.auto.screening import explained, strongest
from nearkin.auto.tails import straighten_tails
from nearkin.core.aggregation import VoteAggregator
from nearkin.distances.points import Points, Scales
from nearkin.search import Rule

_MOST_COLUMNS = 128  # for curves and stretching; the plain distances take every column
_CURVE_WORK = 2e8  # about the multiplications that one round of fitting curves may take
_SKEWED = 0.5
_FEW_COLUMNS = 3  # so few that a query may well lack them all
_PROXY = 0.15  # of the target's variance, explained by a column alone
_UNCHOSEN = Settings(1, "uniform")


class Task(NamedTuple):
    """What to learn from: the encoder's ``points`` and ``scales``, and the targets in ``aggregator``."""

    points: Points
    scales: Scales
    rules: Sequence[Rule]
    aggregator: AnyAggregator
    max_neighbors: int = 100
    splits: Sequence[tuple[Ints, Ints]] | None = None
    groups: Ints | None = None
    n_jobs: int | None = -1
    dates: Sequence[int] = ()  # which of the points' numbers are dates

    def take(self, rows: Ints) -> Self:
        """Return the task of some rows. Class weights stay those of the whole table."""
        aggregator = self.aggregator
        if isinstance(aggregator, VoteAggregator):
            weights = (
                None
                if aggregator.class_weights is None
                else dict(enumerate(aggregator.class_weights))
            )
            classes = np.arange(aggregator.width)
            aggregator = aggregator.using(
                labels=aggregator.labels[rows], classes=classes, class_weight=weights
            )
        else:
            aggregator = aggregator.using(targets=aggregator.targets[rows])
        groups = None if self.groups is None else self.groups[rows]
        return self._replace(points=self.points.take(rows), aggregator=aggregator, groups=groups)

    def separating(self, groups: Ints | None) -> Self:
        """Return the task with a rule that no row is a neighbour of one in its own group."""
        if groups is None:
            return self
        points = self.points._replace(keys=np.column_stack([groups, self.points.keys]))
        return self._replace(points=points, rules=(Rule("different"), *self.rules))


class Option(NamedTuple):
    """A recipe whose settings are still open, with the curves that each fold is to use."""

    recipe: Recipe
    curves: Sequence[Floats]


class Study:
    """A task's rows on a grid of all their columns.

    Attributes
    ----------
    homes : (columns,) int64
        Each column's place as the encoder counts.
    filled : Points
        The rows without their gaps.
    """

    def __init__(self, task: Task) -> None:
        self.task, points, scales, aggregator = task, task.points, task.scales, task.aggregator
        self.link = "softmax" if isinstance(aggregator, VoteAggregator) else "identity"
        self.targets = aggregator.outcomes(np.arange(points.n_rows))
        budget = np.clip(points.n_rows / 3, 500, 1100) / max(aggregator.width - 2, 1) ** 0.25
        self.grid = Grid.fit(points, [len(heights) for heights in scales.levels], budget)
        self.homes = self.grid.homes(len(scales.numbers), len(scales.levels))
        self.favour, self.filled = scales.weights[self.homes], _filled(points)
        self.mass = self.grid.hats(self.grid.positions(self.filled)).sum(0) / points.n_rows

    def plain(self, n_folds: int) -> list[Option]:
        """Return options without curves: on z-scores and, if all are numbers, as they are."""
        grid, scales = self.grid, np.sqrt(self.favour)
        raw = Space.straight(grid, self.mass, scales)
        varying = (np.arange(len(grid)) < len(grid.knots)) & (raw.weights > 0)
        deviations = np.sqrt(np.where(varying, raw.weights / self.favour, 1))
        spaces = [Space.straight(grid, self.mass, scales / deviations)]
        if not grid.levels and len(grid) > 1:
            spaces.append(raw)
        flat = np.zeros((len(self.mass) + 1, self.targets.shape[1]))
        return [
            Option(Recipe(space, flat, self.link, _UNCHOSEN), [flat] * n_folds) for space in spaces
        ]


class Curves:
    """A study's curves: ``tables`` holds those of all the rows last fitted, then each fold's.

    The columns and, unless it is given, the link are chosen once, on the first rows.
    """

    tables: Floats
    rows: Ints

    def __init__(
        self, study: Study, rows: Mask, folds: Sequence[Fold], link: str | None = None
    ) -> None:
        self.study, self.link, whole = study, link or study.link, study.grid
        self.targets = np.log(study.targets) if link == "log" else study.targets
        positions = whole.positions(study.task.points)
        self.kept = np.ones(len(whole), bool)
        if len(whole) > _MOST_COLUMNS:
            self.kept = strongest(whole, positions[rows], self.targets[rows], _MOST_COLUMNS)
        self.grid = whole.take(self.kept)
        shift = whole.starts[:-1][self.kept] - self.grid.starts[:-1]
        self.positions = positions[:, self.kept] - shift
        self.hats = self.grid.hats(self.positions)
        self.fit(rows, folds)
        open_link = link is None and self.link == "identity"
        if open_link and self.targets.min() > 0 and self._may_multiply(rows):
            straight, error = self.tables, self._error(folds)
            self.link, self.targets = "log", np.log(study.targets)
            self.fit(rows, folds)
            if self._error(folds) > error:
                self.link, self.targets, self.tables = study.link, study.targets, straight

    def fit(self, rows: Mask, folds: Sequence[Fold], quick: bool = False) -> None:
        """Fit the curves afresh; ``quick`` is as in `fit_curves`."""
        width = self.targets.shape[1]
        enough = max(1000, int(_CURVE_WORK / (width * (len(self.grid) ** 2 + 10 * width))))
        chosen = np.flatnonzero(rows)[:enough]
        self.rows = chosen
        parts = [chosen[fold.train[chosen]] for fold in folds]
        self.tables = fit_curves(self.grid, self.hats, self.targets, chosen, parts, quick)
        if self.link != "softmax":
            straighten_tails(self.grid, self.positions[chosen], self.targets[chosen], self.tables)

    def _may_multiply(self, rows: Mask) -> bool:
        """Say whether effects may be percentages, which makes the logarithm worth a trial.

        The signs are a skewed target, and residuals that grow or bend upwards with the fit.
        """
        values, fitted = self.targets[rows, 0], (self.hats @ self.tables[0, :-1, 0])[rows]
        share = np.full(len(values), 1 / len(values))
        residuals, fitted = standardise(values - fitted, share), standardise(fitted, share)
        growth = share @ (standardise(abs(residuals), share) * fitted)
        bend = share @ (residuals * standardise(fitted**2, share))
        skew = share @ standardise(values, share) ** 3
        return bool(skew > _SKEWED or max(growth, bend) > 2 / np.sqrt(len(values)))

    def residuals(self) -> list[Floats]:
        """Return, for each fold, what its curves leave of every row's target."""
        scores = [self.hats @ table[:-1] + table[-1] for table in self.tables[1:]]
        if self.link != "softmax":
            return [self.targets - score for score in scores]
        first = int(self.targets.shape[1] == 2)  # one of two classes says it all
        return [(self.targets - softmax(score, 1))[:, first:].copy() for score in scores]

    def _error(self, folds: Sequence[Fold]) -> float:
        """Return the total absolute error out of fold, in the user's units."""
        total = 0.0
        for fold, left in zip(folds, self.residuals(), strict=True):
            misses = left[fold.test]
            if self.link == "log":
                misses = np.expm1(-misses) * self.study.targets[fold.test]
            total += abs(misses).sum()
        return total

    def stretcher(self) -> Stretcher:
        """Return a distance to be learned, starting from what the curves suggest."""
        study = self.study
        mass, favour = study.mass[self.kept[study.grid.owners]], study.favour[self.kept]
        return Stretcher(
            self.grid, mass, study.filled, study.task.rules, self.tables[0, :-1], favour
        )

    def option(self, space: Space) -> Option:
        """Join the curves to a distance, without the columns that have a say in neither.

        Where few are left, those that predict the target by themselves stay too, with their tiny
        weights: they find the neighbours of a query that lacks the others.
        """
        sizes = sum(self.grid.variance(curve, space.mass) for curve in self.tables[0, :-1].T)
        kept = worthwhile(space) | (sizes > 1e-5 * np.sum(sizes))
        if kept.sum() <= _FEW_COLUMNS and not kept.all():
            kept |= explained(self.grid, self.hats[self.rows], self.targets[self.rows]) > _PROXY
        tables = self.tables[:, np.append(kept[self.grid.owners], True)]
        aggregator = self.study.task.aggregator
        if isinstance(aggregator, VoteAggregator):  # the odds are those of the weighted rows
            weights = 1.0 if aggregator.class_weights is None else aggregator.class_weights
            tables[:, -1] += np.log(np.maximum(weights * self.targets.any(0), 1e-30))
        return Option(Recipe(space.take(kept), tables[0], self.link, _UNCHOSEN), list(tables[1:]))


def _filled(points: Points) -> Points:
    """Fill gaps with other rows' values: on average, that costs a distance what a gap does."""
    numbers, codes, places = points.numbers.copy(), points.codes.copy(), points.places.copy()
    for block, gaps in (numbers, np.isnan(numbers)), (codes, codes < 0), (places, np.isnan(places)):
        for column in np.flatnonzero(gaps.any(0) & ~gaps.all(0)):
            missing = gaps[:, column]
            block[missing, column] = np.resize(block[~missing, column], missing.sum())
    return Points(numbers, codes, places, points.keys)
