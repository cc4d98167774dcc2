"""Compare candidates and tune their hyperparameters, from one search per candidate and fold.

The search is for the largest k. Any smaller k is cut from its result, and no other hyperparameter
changes the neighbours. A choice is changed only if a paired test favours the change.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from nearkin._utils.parallel import map_tasks
from nearkin._utils.typing import Floats, Ints
from nearkin.auto.adjustment import AdjustedNeighbours, Adjuster, EmbeddedRows, LocalEstimate
from nearkin.auto.candidates import Candidate, CandidateName
from nearkin.auto.folds import Fold
from nearkin.auto.parameters import Hyperparameters
from nearkin.auto.training_data import TrainingData
from nearkin.search import Neighbourhood
from nearkin.selection.curve import Curve

_KS = (1, 2, 3, 5, 10, 20, 35, 60)
_KERNELS = ("triangular", "steep", "triweight", "uniform")
_STRENGTHS = (1.0, 0.75, 0.5, 0.0)
_RIDGES = (np.inf, 2.0, 0.4, 0.08)
_SMOOTHINGS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)

# The standard errors by which a rival must win: a hyperparameter, a ridge penalty, a candidate.
_MARGIN, _RIDGE_MARGIN, CANDIDATE_MARGIN = 0.5, 1.0, 0.4
_K_TOLERANCE = 1.003  # a smaller k is taken if its loss is within this factor of the best
_UNSEEN_MISTAKES = 5.0
_HUBER_QUANTILE = 0.99
_BLOCK_ENTRIES = 50_000  # the most neighbours that are adjusted at once,
_BLOCK_CELLS = 250_000  # and the most times the classes
_CACHED_CELLS = 1_000_000  # with more in all, neighbours are adjusted afresh for each set of trials


class _Block:
    """Some test rows of one fold, with their neighbours at the largest k."""

    def __init__(self, adjuster: Adjuster, rows: Ints, neighbours: Neighbourhood) -> None:
        self.adjuster, self.rows, self.neighbours = adjuster, rows, neighbours
        self._last: dict[int, AdjustedNeighbours] = {}  # by k

    def predict(
        self, trials: Sequence[Hyperparameters], with_variance: bool, cache: bool
    ) -> list[LocalEstimate]:
        """Return each trial's estimate, without the parts that only explanations need."""
        estimates, adjuster = [], self.adjuster
        for trial in trials:
            if trial.k not in self._last:
                queries, cut = adjuster.rows.points.take(self.rows), self.neighbours.cut(trial.k)
                self._last = {trial.k: AdjustedNeighbours(adjuster, queries, cut, self.rows)}
            estimate = self._last[trial.k].predict(trial, with_variance)
            estimates.append(estimate._replace(slopes=np.empty(0), adjustment_share=np.empty(0)))
        if not cache:
            self._last = {}
        return estimates


class CrossValidator:
    """A candidate's out-of-fold errors, under any hyperparameters up to a largest k.

    Parameters
    ----------
    data : TrainingData
    candidate : Candidate
    folds : sequence of Fold
    max_k : int
    max_rows : int
        The most test rows to predict, over all the folds.

    Attributes
    ----------
    tried_rows, rows : int64 arrays
        The test rows, and those of them that have a neighbour.
    actual : (rows, t) float64
        The targets of ``rows``.
    adjuster : Adjuster
        That of the last fold.
    huber_threshold : float
        The squared error past which `robust_losses` grow linearly. The first losses set it.
    """

    def __init__(
        self,
        data: TrainingData,
        candidate: Candidate,
        folds: Sequence[Fold],
        max_k: int,
        max_rows: int,
    ) -> None:
        (parameters, fold_coefficients), aggregator = candidate, data.aggregator
        embedding, basis = parameters.embedding, parameters.gam.basis
        embedded = embedding.embed(data.points)
        index = data.indexed(embedded, embedding.distance(embedded))
        self.max_k, self.has_gam = max_k, bool(len(parameters.gam.active_columns))
        self.is_classifier, self.huber_threshold = aggregator.is_classifier, np.inf
        self._uses_threads = data.task_seconds > 0
        design = basis.design_matrix(basis.positions(data.points)) if self.has_gam else None
        self._blocks: list[_Block] = []
        tried = [fold.test[: max_rows // len(folds)] for fold in folds]
        for fold, rows, coefficients in zip(folds, tried, fold_coefficients, strict=True):
            if aggregator.allowed is not None:
                fold = fold._replace(eligible=fold.eligible & aggregator.allowed)
            neighbours = fold.search(index, embedded, rows, max_k)
            found = np.flatnonzero(neighbours.row_counts())
            scores = np.tile(coefficients[-1], (embedded.n_rows, 1))
            if design is not None:
                scores += design @ coefficients[:-1]
            scored = EmbeddedRows(data.points, embedded, scores)
            self.adjuster = Adjuster(parameters.with_coefficients(coefficients), scored, aggregator)
            most_entries = min(_BLOCK_ENTRIES, _BLOCK_CELLS // aggregator.width + 1)
            n_blocks = 1 + len(found) * max_k // most_entries
            for block in np.array_split(found, n_blocks):
                self._blocks.append(_Block(self.adjuster, rows[block], neighbours.take(block)))
        self.tried_rows = np.concatenate(tried)
        self.rows = np.concatenate([block.rows for block in self._blocks])
        self.actual, factors = aggregator.outcomes(self.rows), aggregator.row_factors
        self._weights = np.ones(len(self.rows)) if factors is None else factors[self.rows]
        self._estimates: dict[Hyperparameters, LocalEstimate] = {}

    def predict(self, trial: Hyperparameters, with_variance: bool = False) -> LocalEstimate:
        """Return the estimate for `rows`, without the parts that only explanations need."""
        self.prepare([trial], with_variance)
        return self._estimates[trial]

    def prepare(self, trials: Iterable[Hyperparameters], with_variance: bool = False) -> None:
        """Work out these trials' estimates together, a block of rows to a thread."""
        if not (new := [trial for trial in dict.fromkeys(trials) if trial not in self._estimates]):
            return
        cache = self.actual.size * new[-1].k <= _CACHED_CELLS
        cells = self.actual.size * sum(trial.k for trial in new) / len(self._blocks)
        by_block = map_tasks(
            lambda block: block.predict(new, with_variance, cache),
            self._blocks,
            cells * 2e-8 * self._uses_threads,
        )
        for trial, *parts in zip(new, *by_block, strict=True):
            self._estimates[trial] = LocalEstimate(*map(np.concatenate, zip(*parts, strict=True)))

    def squared_errors(self, trial: Hyperparameters) -> Floats:
        """Return each row's squared error, times its class weight."""
        errors = np.square(self.predict(trial).values - self.actual).sum(1)
        return np.asarray(errors * self._weights / (self._weights.mean() or 1))

    def robust_losses(self, trial: Hyperparameters) -> Floats:
        """Return the losses on which choices are made, so that a few rows cannot decide by luck.

        For values it is the Huber loss. For classes it is the Brier score, plus a charge on a vote
        of few rows for the mistakes that a short run without any may have missed.
        """
        errors = self.squared_errors(trial)
        if self.is_classifier:
            return errors + _UNSEEN_MISTAKES / self.predict(trial).effective_size / len(errors)
        if self.huber_threshold == np.inf:
            self.huber_threshold = max(np.quantile(errors, _HUBER_QUANTILE), errors.mean())
        threshold = self.huber_threshold
        return np.where(errors > threshold, 2 * np.sqrt(errors * threshold) - threshold, errors)

    def _best(self, trials: Iterable[Hyperparameters], margin: float = _MARGIN) -> Hyperparameters:
        """Go through the trials, moving on to one only if it is likely to be better."""
        best, *rivals = trials
        self.prepare([best, *rivals])
        for rival in rivals:
            if beats(self.robust_losses(rival), self.robust_losses(best), margin):
                best = rival
        return best

    def rough_trials(self) -> list[Hyperparameters]:
        """Return a few trials far apart, which are enough to compare candidates."""
        k, strength = self.max_k, float(self.has_gam)
        trials = [Hyperparameters(k, "triangular", strength), Hyperparameters(min(k, 10), "steep")]
        return trials + [Hyperparameters(k, "steep", share, ridge=1.0) for share in {strength, 0.0}]

    def tune_roughly(self) -> Hyperparameters:
        """Return the best of the `rough_trials`."""
        return self._best(self.rough_trials())

    def tune(self, best: Hyperparameters) -> tuple[Hyperparameters, Curve]:
        """Improve one hyperparameter at a time, then take the smallest k that does as well.

        The score for each k is returned too.
        """
        strengths = _STRENGTHS if self.has_gam else ()
        best = self._best([best, *(best._replace(kernel=kernel) for kernel in _KERNELS)])
        best = self._best([best, *(best._replace(strength=strength) for strength in strengths)])
        best = self._best((best._replace(ridge=ridge) for ridge in _RIDGES), _RIDGE_MARGIN)
        ks = np.array([*(k for k in _KS if k < 0.8 * self.max_k), self.max_k])
        trials = [best._replace(k=int(k)) for k in ks]
        self.prepare(trials)
        squares = np.array([self.squared_errors(trial) for trial in trials])
        means, errors = squares.mean(1), squares.std(1) / np.sqrt(squares.shape[1])
        losses = np.array([self.robust_losses(trial).mean() for trial in trials])
        negligible = 0.3 / len(self.rows) if self.is_classifier else 1e-5 * self.actual.var()
        best = trials[np.argmax(losses <= losses.min() * _K_TOLERANCE + negligible)]
        if not self.is_classifier:
            roots, name = np.sqrt(means), "neg_root_mean_squared_error"
            return best, Curve(ks, -roots, errors / (2 * roots + 1e-300), name, best.k)
        halved = 2 if self.actual.shape[1] == 2 else 1  # two classes count one error, not two
        curve = Curve(ks, -means / halved, errors / halved, "neg_brier_score", best.k)
        return best._replace(smoothing=self._best_smoothing(best)), curve

    def _best_smoothing(self, trial: Hyperparameters) -> float:
        """Return the best smoothing by Brier score and some log loss; few rows need more."""
        estimate, least = self.predict(trial), min(trial.k / self.adjuster.rows.points.n_rows, 1)

        def loss(smoothing: float) -> float:
            probabilities = self.adjuster.smooth(estimate, smoothing)[0]
            brier = np.square(probabilities - self.actual).sum(1)
            log_loss = -np.log((probabilities * self.actual).sum(1) + 1e-300)
            return float(self._weights @ (brier + log_loss / 10))

        return min((max(smoothing, least) for smoothing in _SMOOTHINGS), key=loss)


def choose_candidate(
    data: TrainingData,
    candidates: Mapping[CandidateName, Candidate],
    fold: Fold,
    max_k: int,
    max_rows: int,
) -> tuple[CandidateName, Hyperparameters] | None:
    """Return the name of the candidate that does best on ``fold``, and its rough hyperparameters.

    ``fold`` must be the one that each candidate's last ``fold_coefficients`` left out.
    An earlier candidate is favoured. The result is None if no test row has a neighbour.
    """

    def validate(whole: Candidate) -> CrossValidator:
        candidate = Candidate(whole.parameters, whole.fold_coefficients[-1:])
        validator = CrossValidator(data, candidate, [fold], max_k, max_rows)
        if len(validator.rows):  # by k, so that each k's neighbours are adjusted once
            validator.prepare(sorted(validator.rough_trials()))
        return validator

    validators = map_tasks(validate, list(candidates.values()), data.task_seconds)
    choice, leader = None, None
    for name, rival in zip(candidates, validators, strict=True):
        if not len(rival.rows):
            continue
        rival.huber_threshold = leader.huber_threshold if leader else np.inf
        rough = rival.tune_roughly()
        if choice and leader:
            _, in_rival, in_leader = np.intersect1d(rival.rows, leader.rows, return_indices=True)
            losses = (
                rival.robust_losses(rough)[in_rival],
                leader.robust_losses(choice[1])[in_leader],
            )
            if not len(in_rival) or not beats(*losses, CANDIDATE_MARGIN):
                continue
        choice, leader = (name, rough), rival
    return choice


def beats(losses: Floats, others: Floats, margin: float) -> bool:
    """Say whether losses are lower than others, on the same rows, by ``margin`` standard errors."""
    gains = others - losses
    return bool(gains.mean() > margin * gains.std() / np.sqrt(len(gains)))
