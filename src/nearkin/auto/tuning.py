"""Choose k, the kernel and how much to adjust, from one search per fold."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from nearkin.auto.appraisal import AnyVoter, Appraiser, Comparison, Recipe, Settings, Verdict
from nearkin.auto.folds import Fold
from nearkin.distances.points import Floats, Points
from nearkin.search import Index, Rule
from nearkin.selection.curve import Curve

_KS = (1, 2, 3, 5, 10, 20, 35, 60)
_KERNELS = ("triangular", "steep", "triweight", "uniform")
_STRENGTHS = (1.0, 0.75, 0.5, 0.0)
_RIDGES = (np.inf, 2.0, 0.4, 0.08)
_SMOOTHINGS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
_AS_WELL = 1.003  # in squared error
_DOUBT = 0.5


class Trial:
    """A recipe's errors on rows that its curves did not see, under any settings.

    ``curves`` holds one table per fold, and ``recipe.settings.k`` is the most to be tried.
    """

    def __init__(
        self,
        recipe: Recipe,
        curves: Iterable[Floats],
        folds: Sequence[Fold],
        points: Points,
        rules: Sequence[Rule],
        voter: AnyVoter,
        n_jobs: int | None,
    ) -> None:
        placed = recipe.space.place(points)
        index = Index(placed, recipe.space.distance(placed), rules)
        hats = recipe.space.grid.hats(recipe.space.positions(placed))
        self.most, self.adjusts = recipe.settings.k, bool(len(recipe.curved))
        self.parts, answered = [], []
        for fold, table in zip(folds, curves, strict=True):
            hood = fold.search(index, placed, fold.test, self.most, n_jobs)
            found = np.flatnonzero(hood.found())
            rows, scores = fold.test[found], hats @ table[:-1] + table[-1]
            self.appraiser = Appraiser(replace(recipe, curves=table), placed, voter, scores)
            self.parts.append((self.appraiser, placed.take(rows), hood.take(found), scores[rows]))
            answered.append(rows)
        self.rows = np.concatenate(answered)
        self.actual = voter.outcomes(self.rows)
        self.weights = np.ones(len(self.rows))
        if voter.row_factors is not None:
            self.weights = voter.row_factors[self.rows]
        self._comparisons: dict[int, list[Comparison]] = {}
        self._verdicts: dict[Settings, Verdict] = {}

    def verdict(self, settings: Settings, spreads: bool = False) -> Verdict:
        """Return the verdict on `rows`."""
        if (k := settings.k) not in self._comparisons:
            self._comparisons[k] = [
                Comparison(appraiser, queries, hood.cut(k), scores)
                for appraiser, queries, hood, scores in self.parts
            ]
        if settings not in self._verdicts:
            parts = [comparison.judge(settings, spreads) for comparison in self._comparisons[k]]
            self._verdicts[settings] = Verdict(*map(np.concatenate, zip(*parts, strict=True)))
        return self._verdicts[settings]

    def losses(self, settings: Settings) -> Floats:
        """Return each row's squared error, times its class weight."""
        errors = np.square(self.verdict(settings).answers - self.actual).sum(1)
        return np.asarray(errors * self.weights / (self.weights.mean() or 1))

    def best(self, choices: Iterable[Settings]) -> Settings:
        """Return the first of the choices, unless another is likely to be better."""
        first, *others = choices
        best = min([first, *others], key=lambda settings: self.losses(settings).mean())
        return best if beats(self.losses(best), self.losses(first), _DOUBT) else first

    def rough(self) -> Settings:
        """Return the best of a few settings far apart, which is enough to compare distances."""
        most, strength = self.most, float(self.adjusts)
        choices = [Settings(most, "triangular", strength), Settings(min(most, 10), "steep")]
        return self.best([*choices, *(Settings(most, "steep", s, 0.4) for s in {strength, 0.0})])

    def tune(self, settings: Settings) -> tuple[Settings, Curve]:
        """Improve one setting at a time, then take the fewest neighbours that do as well."""
        strengths = _STRENGTHS if self.adjusts else ()
        for name, values in (("kernel", _KERNELS), ("strength", strengths), ("ridge", _RIDGES)):
            settings = self.best([settings, *(settings._replace(**{name: v}) for v in values)])
        ks = np.array([*(k for k in _KS if k < 0.8 * self.most), self.most])
        losses = np.array([self.losses(settings._replace(k=int(k))) for k in ks])
        means, errors = losses.mean(1), losses.std(1) / np.sqrt(losses.shape[1])
        settings = settings._replace(k=int(ks[np.argmax(means <= means.min() * _AS_WELL)]))
        if self.actual.shape[1] == 1:
            roots, name = np.sqrt(means), "neg_root_mean_squared_error"
            return settings, Curve(ks, -roots, errors / (2 * roots + 1e-300), name, settings.k)
        halved = 2 if self.actual.shape[1] == 2 else 1  # two classes count one error, not two
        curve = Curve(ks, -means / halved, errors / halved, "neg_brier_score", settings.k)
        return settings._replace(smoothing=self._smoothing(settings)), curve

    def _smoothing(self, settings: Settings) -> float:
        """Return the smoothing with the least log loss that claims no more than the rows show."""
        verdict, least = self.verdict(settings), min(settings.k / self.appraiser.placed.n_rows, 1)

        def loss(smoothing: float) -> float:
            chances = (self.appraiser.smooth(verdict, smoothing)[0] * self.actual).sum(1)
            return float(-self.weights @ np.log(chances + 1e-300))

        return min((max(smoothing, least) for smoothing in _SMOOTHINGS), key=loss)


def beats(losses: Floats, others: Floats, doubt: float) -> bool:
    """Say whether some losses are lower than others by ``doubt`` standard errors."""
    gains = others - losses
    return bool(gains.mean() > doubt * gains.std() / np.sqrt(len(gains)))
