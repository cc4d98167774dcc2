"""Learn a recipe from rows in memory. Indexing the rows to be searched is a separate step.

1. A fifth of the rows is held out.
2. On the rest, the curves are fitted, and the distance is stretched on three quarters of them.
3. The last quarter chooses among that distance, its start, and two plain ones.
4. All the rest, out of fold, choose k, the kernel and how much to adjust.
5. The held-out rows give the score and calibrate the intervals.
6. With every choice made, curves and distance are refitted on all the rows.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from nearkin.auto import screening
from nearkin.auto.appraisal import AnyVoter, Recipe, Settings
from nearkin.auto.curves import fit_curves
from nearkin.auto.folds import Fold, default_folds, given_folds, inner_folds, shuffle
from nearkin.auto.grid import Grid, Mask
from nearkin.auto.space import Space
from nearkin.auto.stretching import Stretcher, worthwhile
from nearkin.auto.tuning import Trial, beats
from nearkin.auto.uncertainty import Calibration
from nearkin.distances.points import Floats, Ints, Points, Scales
from nearkin.models.votes import ClassVoter
from nearkin.search import Rule
from nearkin.selection.curve import Curve

MOST_ROWS = 50_000
"""A larger table is sampled for learning."""

_MOST_CELLS = 4_000_000
_MOST_COLUMNS = 128  # for curves and stretching; the plain distances take every column
_MOST_CLASSES = 64
_FEWEST_ROWS = 25
_CHOOSING_ROWS = 1500
_TUNING_ROWS = 3000
_SCORING_ROWS = 4000
_ROUNDS = 6
_LAST_ROUNDS = 3
_GATE = 1.0


class Task(NamedTuple):
    """What to learn from: the encoder's ``points`` and ``scales``, and the targets in ``voter``."""

    points: Points
    scales: Scales
    rules: Sequence[Rule]
    voter: AnyVoter
    max_neighbors: int = 100
    splits: Sequence[tuple[Ints, Ints]] | None = None
    groups: Ints | None = None
    n_jobs: int | None = -1


class Lesson(NamedTuple):
    """What was learned, and how well it did.

    Attributes
    ----------
    recipe : Recipe
    calibration : Calibration
    tuning : Curve or None
        None if there was too little to choose from.
    rows, answers : (held out,) and (held out, t)
        The rows that played no part in any choice, and what was predicted for them.
    giveaways : (some,) int64
        Columns as the encoder counts them.
    """

    recipe: Recipe
    calibration: Calibration
    tuning: Curve | None
    rows: Ints
    answers: Floats
    giveaways: Ints


def learn(task: Task, random: np.random.Generator) -> Lesson:
    """Learn a recipe from a sample of the task's rows."""
    points, voter = task.points, task.voter
    labelled = isinstance(voter, ClassVoter)
    values = voter.labels * 1.0 if isinstance(voter, ClassVoter) else voter.targets[:, 0]
    width = max(sum(block.shape[1] for block in points), voter.width)
    sample = shuffle(points, values, random)[: np.clip(_MOST_CELLS // width, 2000, MOST_ROWS)]
    groups = None if task.groups is None else task.groups[sample]
    spare = default_folds(values[sample], groups, points.keys[sample], task.rules)
    folds = spare
    if task.splits is not None:
        folds = [fold.take(sample) for fold in given_folds(task.splits, points.n_rows)]
    if isinstance(voter, ClassVoter):
        weights = None if voter.class_weights is None else dict(enumerate(voter.class_weights))
        labels, classes = voter.labels[sample], np.arange(voter.width)
        voter = voter.using(labels=labels, classes=classes, class_weight=weights)
    else:
        voter = voter.using(targets=voter.targets[sample])
    if voter.allowed is not None:
        folds, spare = (
            [f._replace(pool=f.pool & voter.allowed) for f in some] for some in (folds, spare)
        )
    study = _Study(task._replace(points=points.take(sample), voter=voter), random)
    outer, inner = folds[-1], inner_folds(folds, spare)
    if len(sample) < _FEWEST_ROWS or not inner or not np.ptp(values[sample][outer.train]):
        checked, final, tuning, checks = study.settle(folds)
    else:
        checked, final, tuning, checks = study.choose(outer, inner, folds)

    trial = study.trial(checked, [checked.curves] * len(checks), checks, _SCORING_ROWS)
    verdict = trial.verdict(checked.settings, spreads=True)
    verdict = verdict._replace(
        answers=trial.appraiser.smooth(verdict, checked.settings.smoothing)[0]
    )
    queries = trial.appraiser.placed.take(trial.rows)
    calibration = Calibration.fit(checked, queries, verdict, trial.actual)
    if final.space is not checked.space:  # the same reach, on the final distance's scale
        growth = (final.space.weights.sum() / (checked.space.weights.sum() or 1)) ** 0.5
        calibration = calibration._replace(reach=calibration.reach * (growth or 1))
    told = screening.giveaways(study.whole, study.task.points, values[sample], labelled)
    rows = sample[trial.rows]
    order = np.argsort(rows)
    homes = np.unique(study.homes[told])
    return Lesson(final, calibration, tuning, rows[order], verdict.answers[order], homes)


class _Study:
    """The sample, laid out on a grid, and the steps that use it."""

    def __init__(self, task: Task, random: np.random.Generator) -> None:
        self.task, self.random = task, random
        points, scales, n_rows = task.points, task.scales, task.points.n_rows
        self.link = "softmax" if isinstance(task.voter, ClassVoter) else "identity"
        self.targets = task.voter.outcomes(np.arange(n_rows))
        n_numbers, n_codes = points.numbers.shape[1], points.codes.shape[1]
        slots = 700 / max(task.voter.width - 2, 1) ** 0.25
        knots = min(n_rows**0.5 / 2, slots / max(n_numbers + points.places.shape[1], 1))
        levels = np.clip(2 * slots / max(n_codes, 1), 8, 255)
        counts = [len(heights) for heights in scales.levels]
        grid = Grid.fit(points, counts, int(np.clip(knots, 4, 128)), int(levels))
        homes = grid.homes(n_numbers, n_codes)
        used = scales.weights[homes] > 0
        if not used.any():
            raise ValueError("Every column has a weight of 0, so no row is nearer than another.")
        self.whole, self.homes = grid.take(used), homes[used]
        self.filled = _filled(points)
        self.mass = self.whole.hats(self.whole.positions(self.filled)).sum(0) / n_rows
        self.favour = scales.weights[self.homes]

    def plain(self, k: int) -> list[Recipe]:
        """Return recipes without curves: on z-scores, and if that differs, on the raw numbers."""
        grid, scales = self.whole, np.sqrt(self.favour)
        raw = Space.straight(grid, self.mass, scales)
        numeric = (np.arange(len(grid)) < len(grid.knots)) & (raw.weights > 0)
        deviations = np.sqrt(np.where(numeric, raw.weights / self.favour, 1))
        spaces = [Space.straight(grid, self.mass, scales / deviations)]
        if not grid.levels and len(grid) > 1:
            spaces.append(raw)
        curves = np.zeros((len(self.mass) + 1, self.targets.shape[1]))
        link = "softmax" if self.link == "softmax" else "identity"
        return [Recipe(space, curves, link, Settings(k, "triangular")) for space in spaces]

    def trial(
        self, recipe: Recipe, curves: Sequence[Floats], folds: Sequence[Fold], most: int
    ) -> Trial:
        task = self.task
        folds = [fold._replace(test=fold.test[: most // len(folds)]) for fold in folds]
        return Trial(recipe, curves, folds, task.points, task.rules, task.voter, task.n_jobs)

    def settle(self, folds: list[Fold]) -> tuple[Recipe, Recipe, None, list[Fold]]:
        """Return a plain recipe, for rows that can support no choice; so all may check it."""
        k = min(self.task.max_neighbors, max(1, int(self.task.points.n_rows**0.5)))
        settings = Settings(k, "triangular", smoothing=0.3 * (self.link == "softmax"))
        recipe = replace(self.plain(k)[0], settings=settings)
        return recipe, recipe, None, folds

    def choose(
        self, outer: Fold, inner: list[Fold], folds: list[Fold]
    ) -> tuple[Recipe, Recipe, Curve | None, list[Fold]]:
        """Return the recipe to check, the final one, the tuning curve and the checking fold."""
        task = self.task
        most = min(task.max_neighbors, max(1, int(outer.train.sum() * 0.7)))
        options = [(recipe, [recipe.curves] * len(inner)) for recipe in self.plain(most)]
        learned: Space | None = None
        if self.targets.shape[1] <= _MOST_CLASSES:
            tables = self._fit_curves(outer.train, inner)
            grid, slots = self.grid, self.kept[self.whole.owners]
            start = self.mass[slots], self.filled, task.rules, tables[0, :-1]
            stretcher = Stretcher(grid, *start, self.favour[self.kept])
            first = self._option(stretcher.space, tables, most)
            taught = [fold.within(inner[-1].train) for fold in inner[:-1]]
            left = [self._residuals(table) for table in tables[1:-1]]
            if taught:
                stretcher.learn(taught, left, _ROUNDS, self.random, task.n_jobs)
            options = [first, self._option(stretcher.space, tables, most), *options]
            learned = options[1][0].space

        trials = [self.trial(r, c[-1:], inner[-1:], _CHOOSING_ROWS) for r, c in options]
        if not len(trials[0].rows):
            return self.settle(folds)
        roughs = [trial.rough() for trial in trials]
        best = 0
        for at in range(1, len(options)):
            both = np.intersect1d(trials[at].rows, trials[best].rows)
            new, old = (
                trials[one].losses(roughs[one])[np.isin(trials[one].rows, both)]
                for one in (at, best)
            )
            if len(both) and beats(new, old, _GATE):
                best = at
        self.best = best
        recipe, curves = options[best]
        settings, tuning = self.trial(recipe, curves, inner, _TUNING_ROWS).tune(roughs[best])
        checked = final = replace(recipe, settings=settings)

        if learned is not None and best < 2:
            everyone = np.ones(task.points.n_rows, bool)
            stretch = recipe.space is learned and task.points.n_rows < 10_000
            tables = self._curves(everyone, folds if stretch else [])
            if stretch:
                left = [self._residuals(table) for table in tables[1:]]
                stretcher.learn(folds, left, _LAST_ROUNDS, self.random, task.n_jobs)
            space = stretcher.space
            if recipe.space is not learned:
                space = Stretcher(grid, *start[:3], tables[0, :-1], self.favour[self.kept]).space
            final = replace(self._option(space, tables, most)[0], settings=settings)
        return checked, final, tuning, [outer]

    def _fit_curves(self, rows: Mask, folds: Sequence[Fold]) -> Floats:
        """Choose the columns and the link, and return the curves for ``rows`` and each fold."""
        positions = self.whole.positions(self.task.points)
        self.kept = np.ones(len(self.whole), bool)
        if len(self.whole) > _MOST_COLUMNS:
            seen = positions[rows], self.targets[rows]
            self.kept = screening.strongest(self.whole, *seen, _MOST_COLUMNS)
        self.grid = self.whole.take(self.kept)
        shift = self.whole.starts[:-1][self.kept] - self.grid.starts[:-1]
        self.hats = self.grid.hats(positions[:, self.kept] - shift)
        tables, raw = self._curves(rows, folds), self.targets
        skew = np.mean((raw[rows] - raw[rows].mean()) ** 3) / raw[rows].std() ** 3
        if self.link == "softmax" or raw.min() <= 0 or skew < 0.5:
            return tables

        def error(tables: Floats, log: bool) -> float:
            misses = []
            for fold, table in zip(folds, tables[1:], strict=True):
                left = self._residuals(table)
                usual, own = left[fold.train], left[fold.test]
                miss = np.exp(-own) * np.exp(usual).mean() - 1 if log else own - usual.mean()
                misses.append(miss * raw[fold.test] if log else miss)
            return float(abs(np.concatenate(misses)).mean())

        straight = error(tables, False)
        self.link, self.targets = "log", np.log(raw)
        if error(logged := self._curves(rows, folds), True) < straight:
            return logged
        self.link, self.targets = "identity", raw
        return tables

    def _curves(self, rows: Mask, folds: Sequence[Fold]) -> Floats:
        width = self.targets.shape[1]
        enough = max(1000, int(2e8 / (width * (len(self.grid) ** 2 + 10 * width))))
        chosen = np.flatnonzero(rows)[:enough]
        parts = [chosen[fold.train[chosen]] for fold in folds]
        return fit_curves(self.grid, self.hats, self.targets, chosen, parts)

    def _residuals(self, table: Floats) -> Floats:
        scores = self.hats @ table[:-1] + table[-1]
        if self.link != "softmax":
            return np.asarray(self.targets - scores)
        left = self.targets - softmax(scores, 1)
        return np.ascontiguousarray(left[:, 1:] if left.shape[1] == 2 else left)

    def _option(self, space: Space, tables: Floats, k: int) -> tuple[Recipe, list[Floats]]:
        """Return a recipe without the columns that have no say, and each fold's curves for it."""
        sizes = np.sum([space.grid.variance(curve, space.mass) for curve in tables[0, :-1].T], 0)
        kept = worthwhile(space) | (sizes > 1e-5 * sizes.sum())
        tables = tables[:, np.append(kept[space.grid.owners], True)]
        voter = self.task.voter
        if isinstance(voter, ClassVoter) and voter.class_weights is not None:
            tables[:, -1] += np.log(np.maximum(voter.class_weights, 1e-12))
        recipe = Recipe(space.take(kept), tables[0], self.link, Settings(k, "triangular"))
        return recipe, list(tables[1:])


def _filled(points: Points) -> Points:
    """Fill gaps with other rows' values: on average, that costs a distance what a gap does."""

    def fill(block: Floats, gaps: Mask) -> Floats:
        block = block.copy()
        for column in np.flatnonzero(gaps.any(0) & ~gaps.all(0)):
            missing = gaps[:, column]
            block[missing, column] = np.resize(block[~missing, column], missing.sum())
        return block

    numbers, codes, places, keys = points
    blocks = (
        fill(numbers, np.isnan(numbers)),
        fill(codes, codes < 0),
        fill(places, np.isnan(places)),
    )
    return Points(*blocks, keys)
