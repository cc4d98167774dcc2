"""Build the candidates: the embeddings, with or without an additive model, that a fit compares.

``"initial"``
    Weighs each column by the size of its curve in the additive model.
``"learned"``
    The same, improved by metric learning.
``"standardised"``
    Plain k-NN on z-scores, with no additive model.
``"unscaled"``
    Plain k-NN on the values as they are, if all the columns are numbers.

Of candidates that do about equally well, the earliest in this list wins.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Literal, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax

from nearkin._utils.parallel import map_tasks
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.auto.basis import SplineBasis, is_skewed, standardise
from nearkin.auto.derived import Derivation, offer_derivations
from nearkin.auto.dips import level_dips
from nearkin.auto.embedding import Embedding
from nearkin.auto.folds import Fold
from nearkin.auto.gam import fit_gam
from nearkin.auto.gross_errors import residual_limit
from nearkin.auto.metric_learning import MetricLearner, significant_columns
from nearkin.auto.pairs import find_pairs
from nearkin.auto.parameters import AdditiveModel, Hyperparameters, Link, Parameters
from nearkin.auto.tails import straighten_tails
from nearkin.auto.training_data import TrainingData
from nearkin.distances.points import Points

CandidateName = Literal["initial", "learned", "standardised", "unscaled"]

_MOST_COLUMNS = 128  # for the additive model and metric learning; plain candidates take them all
_GAM_WORK = 2e8  # about the multiplications that one round of fitting the additive model may take
_FEW_COLUMNS = 3  # so few that a query may well lack them all
_LEAST_STAND_IN = 0.15  # of the target's variance, explained by a column alone
_LEAST_CYCLE = 16.0  # the sum of squares of its curve, over the residual variance
_SEPARATED = 0.05  # the mean variance of classes that the curves all but separate
_LEAST_VARIANCE = 0.01
_UNTUNED = Hyperparameters(1, "uniform")


class Candidate(NamedTuple):
    """Parameters whose hyperparameters are still to be tuned.

    Attributes
    ----------
    parameters : Parameters
    fold_coefficients : sequence of (functions + 1, t) float64
        For each fold, the additive model as fitted without that fold's test rows.
    """

    parameters: Parameters
    fold_coefficients: Sequence[Floats]


class BasisExpansion:
    """Training data with a spline basis over all its columns.

    Attributes
    ----------
    data : TrainingData
    basis : SplineBasis
    targets : (rows, t) float64
        The values, or the classes one-hot.
    link : {"identity", "softmax"}
    user_weights : (columns,) float64
        The weights that the user gave the columns.
    imputed : Points
        The rows with their missing values filled in, for metric learning.
    frequencies : (functions,) float64
        As in `Embedding`.
    """

    def __init__(self, data: TrainingData) -> None:
        self.data, points, scales, aggregator = data, data.points, data.scales, data.aggregator
        self.link: Link = "softmax" if aggregator.is_classifier else "identity"
        self.targets = aggregator.outcomes(np.arange(points.n_rows))
        budget = np.clip(points.n_rows / 3, 500, 1100) / max(aggregator.width - 2, 1) ** 0.25
        self.basis = SplineBasis.fit(points, [*map(len, scales.levels)], budget)
        self.imputed = _hot_deck(points)
        self._derive(list(offer_derivations(points, data.dates, data.cycles)))

    def with_derived(self, derivations: Sequence[Derivation]) -> Self:
        """Return the expansion with more derived columns."""
        expanded = copy(self)
        expanded._derive(derivations)
        return expanded

    def take(self, kept: Mask) -> Self:
        """Return the expansion of some columns."""
        part = copy(self)
        part.basis, part.user_weights = self.basis.take(kept), self.user_weights[kept]
        part.frequencies = self.frequencies[kept[self.basis.column_of]]
        return part

    def _derive(self, derivations: Sequence[Derivation]) -> None:
        points, scales = self.data.points, self.data.scales
        self.basis = basis = self.basis.with_derived(points, derivations)
        coordinates = basis.encoder_coordinates(len(scales.numbers), len(scales.levels))
        self.user_weights = scales.weights[coordinates]
        self.frequencies = basis.design_matrix(basis.positions(self.imputed)).sum(0) / points.n_rows

    def plain_candidates(self, n_folds: int) -> dict[CandidateName, Candidate]:
        """Return the candidates that have no additive model."""
        plain = self.take(~self.basis.is_derived)
        basis, weights, frequencies = plain.basis, plain.user_weights, plain.frequencies
        scales = np.sqrt(weights)
        unscaled = Embedding.linear(basis, frequencies, scales)
        varying = (np.arange(len(basis)) < len(basis.knots)) & (unscaled.weights > 0)
        deviations = np.sqrt(np.where(varying, unscaled.weights / weights, 1))
        embeddings: dict[CandidateName, Embedding] = {
            "standardised": Embedding.linear(basis, frequencies, scales / deviations)
        }
        if not basis.categories and len(basis) > 1:
            embeddings["unscaled"] = unscaled
        zeros = np.zeros((len(frequencies) + 1, self.targets.shape[1]))
        gam = AdditiveModel(basis, zeros, self.link)
        return {
            name: Candidate(Parameters(embedding, gam, _UNTUNED), [zeros] * n_folds)
            for name, embedding in embeddings.items()
        }


class GamFitter:
    """Fits the additive model on some rows, and again without each fold's test rows.

    The constructor makes the first fit. It also chooses, once, the columns of a wide table and,
    unless it is given, the link.

    Attributes
    ----------
    kept : (columns,) bool
        The columns of the expansion that are used.
    basis : SplineBasis
        The basis of those columns.
    coefficients : (1 + folds, functions + 1, t) float64
        The last fit: on all its rows, then for each fold.
    rows : int64 array
        The rows of the last fit.
    """

    coefficients: Floats
    rows: Ints

    def __init__(
        self, expansion: BasisExpansion, rows: Mask, folds: Sequence[Fold], link: Link | None = None
    ) -> None:
        self.expansion, whole = expansion, expansion.basis
        self.link: Link = link or expansion.link
        self.targets = np.log(expansion.targets) if link == "log" else expansion.targets
        positions = whole.positions(expansion.data.points)
        self.kept = np.ones(len(whole), bool)
        if len(whole) > _MOST_COLUMNS:
            design = whole.design_matrix(positions[rows])
            explained = _variance_explained(whole, design, self.targets[rows])
            self.kept[np.argsort(-explained, kind="stable")[_MOST_COLUMNS:]] = False
            self.kept = whole.with_parents(self.kept)
        self._use_columns(whole, positions, self.kept)
        if link is None and self.link == "identity" and self.targets.min() > 0:
            self._fit_with_better_link(rows, folds)
        else:
            self.fit(rows, folds)
        self._drop_faint_cycles()

    def _fit_with_better_link(self, rows: Mask, folds: Sequence[Fold]) -> None:
        """Fit positive targets, and their logarithms too if effects may be percentages."""
        rival = copy(self)
        rival.link, rival.targets = "log", np.log(self.targets)
        if is_skewed(self.targets[rows, 0]):
            seconds = self.expansion.data.task_seconds
            map_tasks(lambda fitter: fitter.fit(rows, folds), [self, rival], seconds)
        else:
            self.fit(rows, folds)
            if not self._residuals_grow(rows):
                return
            rival.fit(rows, folds)
        if not rival._absolute_error(folds) > self._absolute_error(folds):
            self.link, self.targets, self.coefficients = "log", rival.targets, rival.coefficients

    def _use_columns(self, whole: SplineBasis, positions: Floats, kept: Mask) -> None:
        self.basis = whole.take(kept)
        if not kept.all():
            positions = positions[:, kept] - (whole.starts[:-1][kept] - self.basis.starts[:-1])
        self.positions, self.design = positions, self.basis.design_matrix(positions)

    def _drop_faint_cycles(self) -> None:
        """Forget the seasons and weekdays of dates whose curves are no more than chance gives."""
        basis, fit, rows = self.basis, self.coefficients[0], self.rows
        offered = basis.is_derived & basis.in_distance
        if not offered.any():
            return
        frequencies, targets = self.design[rows].mean(0), self.targets[rows]
        sizes = np.array([basis.variance(curve, frequencies) for curve in fit[:-1].T])
        if self.link == "softmax":
            precision = targets.var(0)
        else:
            precision = 1 / ((targets - self.design[rows] @ fit[:-1]).var(0) + 1e-300)
        kept = ~offered | (len(rows) * (precision @ sizes) > _LEAST_CYCLE)
        self.coefficients = self.coefficients[:, np.append(kept[basis.column_of], True)]
        self._use_columns(basis, self.positions, kept)
        remaining = np.ones(len(self.kept), bool)
        remaining[self.kept] = kept
        self.expansion, self.kept = self.expansion.take(remaining), self.kept[remaining]

    def fit(self, rows: Mask, folds: Sequence[Fold], quick: bool = False) -> None:
        """Fit afresh, on as many of the rows as is affordable; ``quick`` is as in `fit_gam`."""
        width = self.targets.shape[1]
        affordable = max(1000, int(_GAM_WORK / (width * (len(self.basis) ** 2 + 10 * width))))
        self.rows = used = np.flatnonzero(rows)[:affordable]
        design = self.design if len(used) == len(rows) else self.design[used]
        targets, subsets = self.targets[used], [fold.train[used] for fold in folds]
        self.coefficients = fit_gam(self.basis, design, targets, subsets, quick)
        if self.link != "softmax":
            straighten_tails(self.basis, design, targets, self.coefficients)
            level_dips(self.basis, design, targets, self.coefficients)

    def _residuals_grow(self, rows: Mask) -> bool:
        """Say whether the residuals spread or bend upwards as the fit rises."""
        values, fitted = self.targets[rows, 0], (self.design @ self.coefficients[0, :-1, 0])[rows]
        share = np.full(len(values), 1 / len(values))
        residuals, fitted = standardise(values - fitted, share), standardise(fitted, share)
        growth = share @ (standardise(abs(residuals), share) * fitted)
        bend = share @ (residuals * standardise(fitted**2, share))
        return bool(max(growth, bend) > 2 / np.sqrt(len(values)))

    def residuals(self) -> list[Floats]:
        """Return, for each fold, every row's residual under that fold's fit."""

        def residuals(fit: Floats) -> Floats:
            scores = self.design @ fit[:-1] + fit[-1]
            if self.link != "softmax":
                return np.asarray(self.targets - scores)
            first = int(self.targets.shape[1] == 2)  # of two classes, one determines the other
            return np.asarray(self.targets - softmax(scores, 1))[:, first:].copy()

        return map_tasks(residuals, list(self.coefficients[1:]), self.design.nnz * 1e-9)

    def find_pairs(self) -> list[Derivation]:
        """Return the products of two columns that the last fit lacks. Many classes get none."""
        if self.targets.shape[1] > 2:
            return []
        fit, rows = self.coefficients[0, :, -1], self.rows
        fitted, weights = (self.design @ fit[:-1])[rows] + fit[-1], np.ones(len(rows))
        if self.link == "softmax":
            fitted = expit(fitted)
            weights = np.maximum(fitted * (1 - fitted), _LEAST_VARIANCE)
            if weights.mean() < _SEPARATED:  # pairs would leave metric learning no residuals
                return []
        residuals = self.targets[rows, -1] - fitted
        return find_pairs(self.basis, self.positions[rows], fit[:-1], residuals, weights)

    def _absolute_error(self, folds: Sequence[Fold]) -> float:
        """Return the total absolute error out of fold, in the user's units."""
        total = 0.0
        for fold, residuals in zip(folds, self.residuals(), strict=True):
            errors = residuals[fold.test]
            if self.link == "log":
                errors = np.expm1(-errors) * self.expansion.targets[fold.test]
            total += abs(errors).sum()
        return total

    def metric_learner(self) -> MetricLearner:
        """Return a metric learner that starts from what the last fit suggests."""
        expansion = self.expansion
        return MetricLearner(
            self.basis,
            expansion.frequencies[self.kept[expansion.basis.column_of]],
            expansion.imputed,
            expansion.data.rules,
            self.coefficients[0, :-1],
            expansion.user_weights[self.kept],
        )

    def candidate(self, embedding: Embedding) -> Candidate:
        """Join the last fit to an embedding, without the columns that matter to neither.

        Where few are left, those that predict the target by themselves stay too, with their tiny
        weights: they find the neighbours of a query that lacks the others.
        """
        basis = self.basis
        sizes = basis.total_variance(self.coefficients[0, :-1], embedding.frequencies)
        kept = significant_columns(embedding) | (sizes > 1e-5 * np.sum(sizes))
        if kept.sum() <= _FEW_COLUMNS and not kept.all():
            explained = _variance_explained(basis, self.design[self.rows], self.targets[self.rows])
            kept |= explained > _LEAST_STAND_IN
        kept = basis.with_parents(kept)
        fits = self.coefficients[:, np.append(kept[basis.column_of], True)]
        if self.link == "softmax":  # shift the intercepts to the odds of the weighted rows
            class_weights = self.expansion.data.aggregator.class_weights
            weights = 1.0 if class_weights is None else class_weights
            fits[:, -1] += np.log(np.maximum(weights * self.targets.any(0), 1e-30))
        embedding = embedding.take(kept)
        gam = AdditiveModel(embedding.basis, fits[0], self.link)
        if self.link == "log":
            residuals = self.targets - self.design @ self.coefficients[0, :-1] - fits[0, -1]
            gam = replace(gam, residual_limit=residual_limit(residuals[self.rows]))
        return Candidate(Parameters(embedding, gam, _UNTUNED), list(fits[1:]))


def _variance_explained(basis: SplineBasis, design: sparse.csr_array, targets: Floats) -> Floats:
    """Estimate the share of the targets' variance that each column alone explains."""
    centred, counts = targets - targets.mean(0), np.maximum(design.sum(0), 1e-9)
    between = np.square(design.T @ centred).sum(1) / counts
    chance = centred.var(0).sum() * (design * design).sum(0) / counts
    return np.asarray(basis.sum_by_column(between - chance) / (np.square(centred).sum() or 1))


def _hot_deck(points: Points) -> Points:
    """Fill in other rows' values, which on average adds to a distance what a missing one does."""
    numbers, codes, places = points.numbers.copy(), points.codes.copy(), points.places.copy()
    blocks = (numbers, np.isnan(numbers)), (codes, codes < 0), (places, np.isnan(places))
    for block, missing in blocks:
        for column in np.flatnonzero(missing.any(0) & ~missing.all(0)):
            rows = missing[:, column]
            block[rows, column] = np.resize(block[~rows, column], rows.sum())
    return Points(numbers, codes, places, points.keys)
