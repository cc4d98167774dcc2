"""What an Auto model learns in order to predict. None of it holds a training row."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Literal, NamedTuple, Self

import numpy as np
from scipy.special import softmax

from nearkin._utils.stored import State, StoredFields
from nearkin._utils.typing import Floats, Ints
from nearkin.auto.basis import SplineBasis, interpolate, share_out_rows
from nearkin.auto.embedding import Embedding
from nearkin.auto.user_rates import UserRate
from nearkin.distances.points import Points
from nearkin.search.equidistant.levels import MANY_LEVELS

Link = Literal["identity", "log", "softmax"]
"""What an additive model's scores stand for: the target, its logarithm, or classes' log odds."""

_STORED_GAM = StoredFields(
    coefficients="coefficients",
    link="link",
    trend_errors="trend_errors",
    residual_limit="residual_limit",
)
_STORED_HYPERPARAMETERS = StoredFields(
    k="k", kernel="kernel", strength="strength", ridge="ridge", smoothing="smoothing"
)


class Hyperparameters(NamedTuple):
    """The choices that cross-validation makes.

    Attributes
    ----------
    k : int
        The number of neighbours.
    kernel : str
        How a neighbour's weight falls with its distance; see `nearkin.core.weighting`.
    strength : float
        The share of the additive model's adjustment that is made, from 0 to 1.
    ridge : float
        The penalty on the slopes of the local linear fit; infinite for no such fit.
    smoothing : float
        How many neighbours the base rate of the classes counts as.
    """

    k: int
    kernel: str
    strength: float = 0.0
    ridge: float = np.inf
    smoothing: float = 0.0


@dataclass(frozen=True, eq=False)
class AdditiveModel:
    """A generalised additive model (GAM): a row's *score* is an intercept plus a curve per column.

    It has t outputs: one for a value, or one per class. `gam.fit_gam` fits it.

    Attributes
    ----------
    basis : SplineBasis
    coefficients : (functions + 1, t) float64
        The curves, with the intercept last.
    link : {"identity", "log", "softmax"}
    trend_errors : (functions,) float64, or empty for all 0
        The standard error of a curve where it is continued past the training rows.
    residual_limit : float
        With the log link, the size of the largest ordinary residuals; see `gross_errors`.
        Otherwise, or if it is not known, infinite.
    """

    basis: SplineBasis
    coefficients: Floats
    link: Link
    trend_errors: Floats = field(default_factory=lambda: np.empty(0))
    residual_limit: float = np.inf

    @cached_property
    def active_columns(self) -> Ints:
        """The columns whose curve is not zero."""
        return np.flatnonzero(self.basis.sum_by_column(abs(self.coefficients[:-1]).sum(1)))

    def term(self, points: Points, column: int, rows: Ints | slice = slice(None)) -> Floats:
        """Return (rows, t), one column's curve at some of the encoder's points."""
        return interpolate(self.coefficients, self.basis.locate(points, column, rows))

    def scores(self, points: Points) -> Floats:
        """Return (rows, t), the scores of the encoder's points."""
        total = np.tile(self.coefficients[-1], (points.n_rows, 1))

        def work(rows: slice, some: Points) -> None:
            for column in self.active_columns:
                total[rows] += self.term(some, column)

        share_out_rows(work, points, len(self.active_columns))
        return total

    def scores_at(self, positions: Floats) -> Floats:
        """Return `scores` from the rows' positions: faster for a few rows, but in more memory."""
        terms = interpolate(self.coefficients, positions[:, self.active_columns])
        return np.asarray(terms.sum(1) + self.coefficients[-1])

    def share_products(
        self, amounts: Floats, queries: Points, query_index: Ints, points: Points, rows: Ints
    ) -> None:
        """Move each product's part of (pairs, columns, t) ``amounts`` to its columns, in place.

        Each gets its Shapley value: the mean of what changing it does before and after changing
        the other. So a column in which a row equals its query gets nothing.
        """
        basis = self.basis
        for column, derivation in basis.derived.items():
            if derivation.form != "product":
                continue
            (first, second), (own_first, own_second) = (
                derivation.factors_at(partial(basis.source_values, table, rows=index))
                for table, index in ((queries, query_index), (points, rows))
            )
            curve = partial(self._curve_at, column)
            whole = amounts[:, column].copy()
            by_second = (whole + (curve(own_first * second) - curve(first * own_second))) / 2
            by_second[np.isnan(first * second * own_first)] = 0
            by_second[np.isnan(own_second)] = whole[np.isnan(own_second)]
            amounts[:, column] = 0
            amounts[:, basis.parents[column, 0]] += whole - by_second
            amounts[:, basis.parents[column, 1]] += by_second

    def _curve_at(self, column: int, values: Floats) -> Floats:
        return interpolate(self.coefficients, self.basis.locate_values(values, column))

    def on_adjustment_scale(self, scores: Floats) -> Floats:
        """Return scores on the scale on which adjustments add up: for classes, probabilities."""
        return np.asarray(softmax(scores, 1)) if self.link == "softmax" else scores

    @cached_property
    def _extended_columns(self) -> list[int]:
        return sorted(set(self.basis.column_of[np.flatnonzero(self.trend_errors)].tolist()))

    def extrapolation_error(self, points: Points) -> Floats:
        """Return (rows,), the standard error that values past the training range add to scores."""
        variance = np.zeros(points.n_rows)
        for column in self._extended_columns:
            positions = self.basis.locate(points, column)
            variance += interpolate(self.trend_errors[:, None], positions)[:, 0] ** 2
        return np.sqrt(variance)


@dataclass(frozen=True, eq=False)
class Parameters:
    """All that predicting needs besides rows. It serves any rows that the same encoder has read.

    Attributes
    ----------
    embedding : Embedding
        Decides which rows are neighbours.
    gam : AdditiveModel
        Says what a difference in each column is worth. It has the embedding's basis.
    hyperparameters : Hyperparameters
    headroom : (float, float)
        How far below and above the training targets a prediction may lie, on the scores' scale.
    user_rates : tuple of UserRate
        What the user put in place of some columns' curves.
    """

    embedding: Embedding
    gam: AdditiveModel
    hyperparameters: Hyperparameters
    headroom: tuple[float, float] = (0.0, 0.0)
    user_rates: tuple[UserRate, ...] = ()

    def with_user_rates(self, rates: Sequence[UserRate]) -> Self:
        """Return the parameters with these rates in place of their columns' curves or rates."""
        if not rates:
            return self
        gam, frequencies = self.gam, self.embedding.frequencies
        curves = gam.coefficients.copy()
        for rate in rates:
            rate.constrain(gam.basis, curves, frequencies)
        # What the curves lose goes into the residuals. The limit is 4 standard deviations of those.
        lost = gam.basis.total_variance((gam.coefficients - curves)[:-1], frequencies).sum()
        limit = float(np.hypot(gam.residual_limit, 4 * np.sqrt(lost)))
        by_name = {rate.name: rate for rate in (*self.user_rates, *rates)}
        gam = replace(gam, coefficients=curves, residual_limit=limit)
        return replace(self, gam=gam, user_rates=tuple(by_name.values()))

    @cached_property
    def slope_bounds(self) -> Floats:
        """(2, columns, t) the least and the largest local slope that the user's rates allow."""
        basis, width = self.gam.basis, self.gam.coefficients.shape[1]
        bounds = np.full((2, len(basis), width), np.inf)
        bounds[0] = -np.inf
        for rate in self.user_rates:
            terms, signs = rate.terms(basis), rate.signs(width)
            bounds[:, terms] = 0
            if rate.code_column < 0:  # a category's coordinate need not follow its order
                bounds[0, terms[:1]] = np.where(signs < 0, -np.inf, 0)
                bounds[1, terms[:1]] = np.where(signs > 0, np.inf, 0)
        return bounds

    def with_coefficients(self, coefficients: Floats) -> Self:
        """Return the parameters with other curves on the same basis."""
        return replace(self, gam=replace(self.gam, coefficients=coefficients))

    @cached_property
    def curves_split_entries(self) -> bool:
        """Whether the search may put in one entry categories that the curves tell apart.

        In a column of many categories, it groups those with equal cost and coordinate. A learned
        coordinate follows the curve, so these nearly always have equal adjustments too.
        A user's rate also tells rows apart, if its column is not in the distance.
        """
        embedding, basis = self.embedding, self.embedding.basis
        if any(rate.adds and rate.sources[0] not in basis.sources for rate in self.user_rates):
            return True
        for column, functions in enumerate(basis.categories, len(basis.knots)):
            if len(functions) > MANY_LEVELS:
                span = basis.span(column)
                searched = np.c_[embedding.mismatch_costs[span], embedding.coordinates[span]]
                adjusted = np.hstack([searched, self.gam.coefficients[span]])
                if len(np.unique(adjusted, axis=0)) > len(np.unique(searched, axis=0)):
                    return True
        return False

    def state(self) -> State:
        """Return the parameters as a model file holds them."""
        return {
            "basis": self.gam.basis.state(),
            "embedding": self.embedding.state(),
            "additive_model": _STORED_GAM.of(self.gam),
            "hyperparameters": _STORED_HYPERPARAMETERS.of(self.hyperparameters),
            "headroom": {"below": self.headroom[0], "above": self.headroom[1]},
            "user_rates": [rate.state() for rate in self.user_rates],
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Rebuild what `state` described."""
        basis = SplineBasis.from_state(state["basis"])
        gam = {"residual_limit": np.inf} | state["additive_model"]
        return cls(
            Embedding.from_state(state["embedding"], basis),
            AdditiveModel(basis, **_STORED_GAM.arguments(gam)),
            Hyperparameters(**_STORED_HYPERPARAMETERS.arguments(state["hyperparameters"])),
            (state["headroom"]["below"], state["headroom"]["above"]),
            tuple(map(UserRate.from_state, state["user_rates"])),
        )
