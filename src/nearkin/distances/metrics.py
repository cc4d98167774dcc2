"""`Distance`, the interface of a fitted distance, and `BuiltinDistance`, the compiled one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from nearkin._utils.errors import Message, Setting
from nearkin._utils.jit import aligned, frozen, frozen_record
from nearkin._utils.simd import WIDTH, padded
from nearkin._utils.stored import StoredFields
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.distances.missing import MissingValues
from nearkin.distances.points import Points, Scales
from nearkin.distances.registry import BUILTIN_METRICS, ON_THE_GLOBE, metrics_that
from nearkin.distances.sparse import SparseRows, measure_sparse
from nearkin.distances.statistics import missing_by_coordinate, origin, over_blocks
from nearkin.distances.terms import (
    COSINE,
    FORMULAS,
    GOWER,
    INNER,
    LARGEST,
    SQUARES,
    UNEQUAL,
    WHITENED,
    PreparedQueries,
    Terms,
    flag_incomplete,
    measure_pairs,
    terms_by_coordinate,
    to_unit_length,
)

_STORED_DISTANCE = StoredFields(
    name="name", is_metric="is_metric", is_sparse="is_sparse", origin="origin"
)
_STORED_TERMS = StoredFields(
    power="power",
    has_missing="has_missing",
    scales="scales",
    weights="weights",
    unseen_terms="unseen",
    level_starts="level_starts",
    level_terms="level_terms",
    place_scales="place_scales",
    place_unit="place_unit",
    whitening="whitening",
)
_STORED_MISSING = StoredFields(
    columns="columns",
    moments="moments",
    listed_columns="listed",
    values="values",
    frequencies="frequencies",
)

_LISTED = 5


def needs_dense(name: str) -> ValueError:
    """Return the error for sparse input to a distance that cannot keep it sparse."""
    return ValueError(
        f"The {name} distance needs dense input. Sparse input works with "
        f"{metrics_that(lambda metric: metric.sparse)}."
    )


def refuse_missing(name: str, points: Points, has_missing: Mask | None = None) -> None:
    """Raise if the rows have a missing value, for a distance that has no rule for one.

    ``has_missing`` flags the coordinates that have any, if that is known already.
    """
    columns = np.flatnonzero(missing_by_coordinate(points) if has_missing is None else has_missing)
    if len(columns):
        raise ValueError(
            Message(
                f"The {name} distance cannot take missing values"
                f"{' in sparse input' * points.is_sparse}, and there are some at column positions "
                f"{columns[:_LISTED].tolist()}. Fill them first with ",
                Setting("imputer", python="nearkin.KNNImputer"),
                ", or use dense input and a distance that has a rule for them: "
                f"{metrics_that(lambda metric: metric.mixed)}.",
            )
        )


def arranged(name: str, points: Points, as_sparse: bool) -> Points:
    """Return the rows in the blocks, and the storage, that a distance reads."""
    if as_sparse != points.is_sparse:
        numbers = sparse.csr_array(points.numbers) if as_sparse else points.numbers.toarray()
        points = Points.of(numbers, *points[1:])
    if as_sparse and not points.numbers.has_canonical_format:
        points = points._replace(numbers=points.numbers.copy())
        points.numbers.sum_duplicates()
    if name in ON_THE_GLOBE and points.numbers.shape[1]:
        if points.numbers.shape[1] != 2 or points.codes.shape[1] or points.places.shape[1]:
            raise ValueError(
                Message(
                    f"The {name} distance takes two columns, latitude then longitude; got "
                    f"{sum(block.shape[1] for block in points[:3])}. To mix a place with other "
                    "columns, give it the kind 'place' in ",
                    Setting("columns"),
                    " and use euclidean or gower.",
                )
            )
        places = np.asarray(points.numbers, float)
        unit = BUILTIN_METRICS[name].angle_unit
        limit = 90 if unit == "degrees" else np.pi / 2 + 1e-6
        out_of_range = places[np.abs(places[:, 0]) > limit, 0]
        if len(out_of_range):
            raise ValueError(
                f"{out_of_range[0]:g} is not a latitude in {unit}. The first column is the "
                "latitude; metric='geographic' takes degrees, and metric='haversine' radians."
            )
        points = Points.of(places[:, :0], points.codes, places, points.keys)
    return points.frozen()


def level_table(formula: int, weights: Floats, scales: Scales, power: float) -> tuple[Ints, Floats]:
    """Return `Terms.level_starts` and `Terms.level_terms`.

    A level's term is its one-hot value to the ``power``, times its column's weight; `terms.term`
    plays no part. For the weighted means it is half the weight, so that a mismatch adds the weight.
    """
    power = 2.0 if formula == SQUARES else power
    level_terms = [
        weight * (np.full(len(values), 0.5) if formula >= UNEQUAL else values**power)
        for values, weight in zip(scales.levels, weights[len(scales.numbers) :], strict=False)
    ]
    starts = np.array([0, *map(len, level_terms)]).cumsum()
    return starts, np.concatenate([np.empty(0), *level_terms])


class Distance(ABC):
    """What a search or an explanation needs of any distance. `fit_distance` makes one."""

    name: str
    is_metric: bool
    """Whether the triangle inequality holds between rows with no missing or unseen value."""

    @property
    @abstractmethod
    def power(self) -> float:
        """The power of the distance that `totals` gives."""

    @abstractmethod
    def arrange(self, points: Points) -> Points:
        """Return training rows or queries as `totals` reads them."""

    @abstractmethod
    def totals(self, queries: Points, points: Points, query_index: Ints, rows: Ints) -> Floats:
        """Do as `pairs` does, for arranged rows, and return the distances to the `power`."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Return what `distance_from_state` needs, as JSON values and arrays."""

    def usable(self, queries: Points) -> Mask:
        """Say which arranged queries have a column to measure by."""
        return np.ones(queries.n_rows, bool)

    def reads_training_rows(self, points: Points) -> bool:
        """Say whether distances change as rows come and go, once ``points`` are among them.

        They do where values are missing; see `extended`. Raises if it cannot take these rows.
        """
        return False

    def extended(self, points: Points, scales: Scales | None = None) -> "Distance":
        """Return the same distance for other training rows: all of ``points``.

        Only the cost of a missing value is learned again. ``scales`` covers any new levels.
        """
        return self

    def pairs(self, queries: Points, points: Points, query_index: Ints, rows: Ints) -> Floats:
        """Return each distance from ``queries[query_index[i]]`` to ``points[rows[i]]``."""
        totals = self.totals(self.arrange(queries), self.arrange(points), query_index, rows)
        return np.asarray(totals ** (1 / self.power))

    def shares(
        self, queries: Points, points: Points, query_index: Ints, rows: Ints
    ) -> Floats | None:
        """Return each coordinate's share of each pair's distance; None if it has no such parts."""
        return None


@dataclass(frozen=True)
class BuiltinDistance(Distance):
    """One of the compiled distances, fitted.

    Attributes
    ----------
    is_sparse : bool
        Whether the training rows are a sparse matrix.
    terms : Terms
        The formula and its coefficients.
    origin : (d,) float64
        A typical value of each number, subtracted before anything is rounded.
    missing : MissingValues
        What a missing value in a training row costs.
    """

    name: str
    is_metric: bool
    is_sparse: bool
    terms: Terms
    origin: Floats
    missing: MissingValues

    def __reduce__(self) -> tuple[Any, ...]:
        return BuiltinDistance.from_state, (self.state(),)

    @property
    def power(self) -> float:
        return self.terms.power

    @property
    def takes_missing(self) -> bool:
        """Whether it is built from a term per coordinate, and so has a rule for missing values."""
        return not (self.terms.formula >= COSINE or self.is_sparse or self.name in ON_THE_GLOBE)

    def state(self) -> dict[str, Any]:
        return _STORED_DISTANCE.of(self) | {
            "kind": "builtin",
            "terms": _STORED_TERMS.of(self.terms) | {"formula": FORMULAS[self.terms.formula]},
            "missing": _STORED_MISSING.of(self.missing),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild what `state` described."""
        formula = FORMULAS.index(state["terms"]["formula"])
        terms = frozen_record(Terms(formula=formula, **_STORED_TERMS.arguments(state["terms"])))
        missing = MissingValues(**_STORED_MISSING.arguments(state["missing"]))
        return cls(terms=terms, missing=missing, **_STORED_DISTANCE.arguments(state))

    def arrange(self, points: Points) -> Points:
        return arranged(self.name, points, self.is_sparse)

    def usable(self, queries: Points) -> Mask:
        return super().usable(queries) if self.is_sparse else self.prepare(queries).weights > 0

    def reads_training_rows(self, points: Points) -> bool:
        if not self.takes_missing:
            refuse_missing(self.name, self.arrange(points))
            return False
        if self.terms.has_missing:
            return self.terms.formula != GOWER
        return bool(missing_by_coordinate(points).any())

    def extended(self, points: Points, scales: Scales | None = None) -> Distance:
        # The origin is made of training values, so it must not outlast a removed row.
        typical = self.origin if self.is_sparse else origin(self.arrange(points))
        if not self.takes_missing:
            refuse_missing(self.name, self.arrange(points))
            return replace(self, origin=typical)
        has_missing = np.flatnonzero(missing_by_coordinate(points))
        terms = self.terms._replace(has_missing=bool(len(has_missing)))
        if scales is not None:
            starts, level_terms = level_table(terms.formula, terms.weights, scales, terms.power)
            terms = frozen_record(terms._replace(level_starts=starts, level_terms=level_terms))
        missing = MissingValues.learn(terms, has_missing, typical, over_blocks(points))
        return replace(self, terms=terms, origin=typical, missing=missing)

    def prepare(self, queries: Points) -> PreparedQueries:
        """Make arranged dense queries ready for the kernels."""
        terms, (count, d) = self.terms, queries.numbers.shape
        numbers, codes, places = aligned((count, len(terms.scales))), queries.codes, queries.places
        numbers[:, :d] = queries.numbers
        weights, partial = np.empty(count), np.empty(count, bool)
        incomplete = flag_incomplete(terms.weights, numbers, codes, places, weights, partial)
        if incomplete and not self.takes_missing:
            refuse_missing(self.name, queries)
        if terms.formula == COSINE:
            to_unit_length(terms, numbers)
        missing_terms = np.zeros((count, padded(len(terms.weights)) if terms.has_missing else 0))
        if terms.has_missing:
            self.missing.fill(terms, self.origin, queries, missing_terms)
        return PreparedQueries(numbers, codes, places, missing_terms, weights, partial)

    def totals(self, queries: Points, points: Points, query_index: Ints, rows: Ints) -> Floats:
        totals, query_index = np.empty(len(rows)), frozen(query_index, np.int64)
        rows = np.array(rows, np.int32)
        if self.is_sparse:
            refuse_missing(self.name, queries)
            left, right = SparseRows.of(queries.numbers), SparseRows.of(points.numbers)
            measure_sparse(
                self.terms, self.terms.weights.sum(), left, query_index, right, rows, totals
            )
        else:
            measure_pairs(self.terms, self.prepare(queries), query_index, points, rows, totals)
        return totals

    def shares(
        self, queries: Points, points: Points, query_index: Ints, rows: Ints
    ) -> Floats | None:
        if self.is_sparse or self.name in ON_THE_GLOBE or self.terms.formula == INNER:
            return None
        queries, points, terms = self.arrange(queries), self.arrange(points), self.terms
        if terms.formula == WHITENED:  # columns that vary together can make a share negative
            differences = points.numbers[rows].astype(float) - queries.numbers[query_index]
            parts = differences * (differences @ terms.whitening @ terms.whitening.T)
        else:
            parts = np.empty((len(rows), len(terms.weights) + WIDTH))
            pairs = frozen(query_index, np.int64), points, frozen(rows, np.int64)
            terms_by_coordinate(terms, self.prepare(queries), *pairs, parts)
            parts = parts[:, : len(terms.weights)]
        if terms.formula == LARGEST:
            parts = (parts == parts.max(axis=1, keepdims=True)) * parts
        sums = parts.sum(axis=1, keepdims=True)
        return np.asarray(parts / np.where(sums > 0, sums, np.inf))
