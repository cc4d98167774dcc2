"""Choose k, the kernel and how much to adjust, from one search per fold."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from nearkin._utils.typing import Floats
from nearkin.auto.adjustment import Appraiser, Comparison, Settings, Verdict
from nearkin.auto.folds import Fold
from nearkin.auto.study import Option, Task
from nearkin.search import Index
from nearkin.selection.curve import Curve

_KS = (1, 2, 3, 5, 10, 20, 35, 60)
_KERNELS = ("triangular", "steep", "triweight", "uniform")
_STRENGTHS = (1.0, 0.75, 0.5, 0.0)
_RIDGES = (np.inf, 2.0, 0.4, 0.08)
_SMOOTHINGS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
_AS_WELL = 1.003  # in squared error
_DOUBT = 0.5  # standard errors by which a rival must win
_SLOPE_DOUBT = 1.0
_UNSEEN_MISTAKES = 5.0
CHOICE_DOUBT = 0.4
_FREAK = 0.99
_BLOCK_CELLS = 250_000  # neighbours times classes that are compared at once
_CACHED_CELLS = 1_000_000  # with more in all, comparisons are made afresh for each setting


class Trial:
    """An option's errors on ``n_rows`` of the folds' test rows, for any settings up to ``most`` k.

    Attributes
    ----------
    asked, rows : int64 arrays
        The rows tried, and those of them that have a neighbour.
    freak : float
        The squared error past which a value counts as a freak.
    """

    def __init__(
        self, task: Task, option: Option, folds: Sequence[Fold], most: int, n_rows: int
    ) -> None:
        recipe, aggregator = option.recipe, task.aggregator
        placed = recipe.space.place(task.points)
        index = Index(placed, recipe.space.distance(placed), task.rules)
        hats = recipe.space.grid.hats(recipe.space.positions(placed))
        self.most, self.adjusts = most, bool(len(recipe.curved))
        self.classes = recipe.link == "softmax"
        self.parts, asked, answered = [], [], []
        for fold, table in zip(folds, option.curves, strict=True):
            if aggregator.allowed is not None:
                fold = fold._replace(pool=fold.pool & aggregator.allowed)
            asked.append(rows := fold.test[: n_rows // len(folds)])
            neighbours = fold.search(index, placed, rows, most, task.n_jobs)
            found = np.flatnonzero(neighbours.row_counts())
            rows, scores = rows[found], hats @ table[:-1] + table[-1]
            self.appraiser = Appraiser(replace(recipe, curves=table), placed, aggregator, scores)
            n_blocks = 1 + len(rows) * most * aggregator.width // _BLOCK_CELLS
            for block in np.array_split(np.arange(len(rows)), n_blocks):
                queries, part = placed.take(rows[block]), neighbours.take(found[block])
                self.parts.append((self.appraiser, queries, part, scores[rows[block]]))
            answered.append(rows)
        self.asked, self.rows = np.concatenate(asked), np.concatenate(answered)
        self.actual = aggregator.outcomes(self.rows)
        self.weights = np.ones(len(self.rows))
        if aggregator.row_factors is not None:
            self.weights = aggregator.row_factors[self.rows]
        self._comparisons: dict[int, list[Comparison]] = {}
        self._verdicts: dict[Settings, Verdict] = {}
        self.freak = np.inf

    def verdict(self, settings: Settings, spreads: bool = False) -> Verdict:
        """Return the verdict on `rows`, without the parts that only explanations need."""
        if settings not in self._verdicts:
            judged = (
                comparison.judge(settings, spreads) for comparison in self._compare(settings.k)
            )
            parts = [part._replace(slopes=np.empty(0), limits=np.empty(0)) for part in judged]
            self._verdicts[settings] = Verdict(*map(np.concatenate, zip(*parts, strict=True)))
        return self._verdicts[settings]

    def _compare(self, k: int) -> Iterable[Comparison]:
        """Return the blocks of rows beside their k neighbours. Those of the last k are kept."""
        if k in self._comparisons:
            return self._comparisons[k]
        comparisons = (
            Comparison(appraiser, queries, neighbours.cut(k), scores)
            for appraiser, queries, neighbours, scores in self.parts
        )
        if self.actual.size * k > _CACHED_CELLS:
            return comparisons
        self._comparisons = {k: list(comparisons)}
        return self._comparisons[k]

    def losses(self, settings: Settings) -> Floats:
        """Return each row's squared error, times its class weight."""
        errors = np.square(self.verdict(settings).answers - self.actual).sum(1)
        return np.asarray(errors * self.weights / (self.weights.mean() or 1))

    def risks(self, settings: Settings) -> Floats:
        """Return the losses as choices see them, so that a few rows cannot decide by luck.

        A freak value counts by its size, not its square. A vote of few rows is charged for the
        mistakes that a short run without any may have missed.
        """
        losses = self.losses(settings)
        if self.classes:
            return losses + _UNSEEN_MISTAKES / self.verdict(settings).voices / len(losses)
        if self.freak == np.inf:
            self.freak = max(np.quantile(losses, _FREAK), losses.mean())
        return np.where(losses > self.freak, 2 * np.sqrt(losses * self.freak) - self.freak, losses)

    def best(self, choices: Iterable[Settings], doubt: float = _DOUBT) -> Settings:
        """Go through the choices, moving on to one only if it is likely to be better."""
        best, *others = choices
        for other in others:
            if beats(self.risks(other), self.risks(best), doubt):
                best = other
        return best

    def rough(self) -> Settings:
        """Return the best of a few settings far apart, which is enough to compare distances."""
        most, strength = self.most, float(self.adjusts)
        choices = [Settings(most, "triangular", strength), Settings(min(most, 10), "steep")]
        return self.best([*choices, *(Settings(most, "steep", s, 1.0) for s in {strength, 0.0})])

    def tune(self, settings: Settings) -> tuple[Settings, Curve]:
        """Improve one setting at a time, then take the fewest neighbours that do as well."""
        strengths = _STRENGTHS if self.adjusts else ()
        settings = self.best([settings, *(settings._replace(kernel=name) for name in _KERNELS)])
        settings = self.best([settings, *(settings._replace(strength=part) for part in strengths)])
        settings = self.best((settings._replace(ridge=ridge) for ridge in _RIDGES), _SLOPE_DOUBT)
        ks = np.array([*(k for k in _KS if k < 0.8 * self.most), self.most])
        losses = np.array([self.losses(settings._replace(k=int(k))) for k in ks])
        means, errors = losses.mean(1), losses.std(1) / np.sqrt(losses.shape[1])
        risks = np.array([self.risks(settings._replace(k=int(k))).mean() for k in ks])
        trifle = 0.3 / len(self.rows) if self.classes else 1e-5 * self.actual.var()
        as_well = risks <= risks.min() * _AS_WELL + trifle
        settings = settings._replace(k=int(ks[np.argmax(as_well)]))
        if not self.classes:
            roots, name = np.sqrt(means), "neg_root_mean_squared_error"
            return settings, Curve(ks, -roots, errors / (2 * roots + 1e-300), name, settings.k)
        halved = 2 if self.actual.shape[1] == 2 else 1  # two classes count one error, not two
        curve = Curve(ks, -means / halved, errors / halved, "neg_brier_score", settings.k)
        return settings._replace(smoothing=self._smoothing(settings)), curve

    def _smoothing(self, settings: Settings) -> float:
        """Return the best smoothing by Brier score and some log loss; few rows need more."""
        verdict, least = self.verdict(settings), min(settings.k / self.appraiser.placed.n_rows, 1)

        def loss(smoothing: float) -> float:
            answers = self.appraiser.smooth(verdict, smoothing)[0]
            surprise = -np.log((answers * self.actual).sum(1) + 1e-300)
            return float(self.weights @ (np.square(answers - self.actual).sum(1) + surprise / 10))

        return min((max(smoothing, least) for smoothing in _SMOOTHINGS), key=loss)


def choose(trials: Iterable[Trial]) -> tuple[int, Settings] | None:
    """Return which trial does best, favouring the earlier, and its rough settings."""
    choice, leader = None, None
    for at, trial in enumerate(trials):
        if not len(trial.rows):
            continue
        trial.freak = leader.freak if leader else np.inf
        settings = trial.rough()
        if choice and leader:
            mine, theirs = np.intersect1d(trial.rows, leader.rows, return_indices=True)[1:]
            risks = trial.risks(settings)[mine], leader.risks(choice[1])[theirs]
            if not len(mine) or not beats(*risks, CHOICE_DOUBT):
                continue
        choice, leader = (at, settings), trial
    return choice


def beats(losses: Floats, others: Floats, doubt: float) -> bool:
    """Say whether some losses are lower than others by ``doubt`` standard errors."""
    gains = others - losses
    return bool(gains.mean() > doubt * gains.std() / np.sqrt(len(gains)))
