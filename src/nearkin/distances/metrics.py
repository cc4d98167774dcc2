"""A fitted distance: built in, or a function that Python calls pair by pair."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from nearkin._utils.errors import Message, Setting
from nearkin._utils.jit import aligned, frozen, frozen_record
from nearkin._utils.simd import WIDTH, padded
from nearkin._utils.stored import StoredFields
from nearkin._utils.typing import Floats, Ints
from nearkin.distances.missing import Gaps
from nearkin.distances.points import Points, Scales
from nearkin.distances.sparse import SparseRows, measure_sparse
from nearkin.distances.statistics import gaps_in, over_blocks
from nearkin.distances.terms import (
    COSINE,
    LARGEST,
    SQUARES,
    UNEQUAL,
    WHITENED,
    Probes,
    Terms,
    itemise,
    measure_pairs,
    note_gaps,
    to_unit_length,
)

_FORMULAS = (  # the stored names of `Terms.kind`, in its order
    *("squares", "absolute", "power", "largest", "unequal"),
    *("gower", "cosine", "jaccard", "whitened"),
)
_STORED_DISTANCE = StoredFields(
    name="name", is_metric="is_metric", is_sparse="is_sparse", origin="origin"
)
_STORED_TERMS = StoredFields(
    power="power",
    has_missing="gaps",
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
    frequencies="shares",
)

ON_THE_GLOBE = ("haversine", "geographic")
_LISTED = 5


def needs_dense(name: str) -> ValueError:
    """Return the error for sparse input to a distance that cannot keep it sparse."""
    return ValueError(
        f"The {name} distance needs dense input. Sparse input works with euclidean, manhattan, "
        "minkowski, chebyshev, cosine, jaccard and hamming."
    )


def refuse_gaps(name: str, points: Points, gappy: Any = None) -> None:
    """Raise if a distance that has no rule for gaps meets one."""
    columns = np.flatnonzero(gaps_in(points) if gappy is None else gappy)
    if len(columns):
        raise ValueError(
            Message(
                f"The {name} distance cannot take gaps{' in sparse input' * points.is_sparse}, and "
                f"there are some at column positions {columns[:_LISTED].tolist()}. Fill them first "
                "with ",
                Setting("imputer", python="nearkin.KNNImputer"),
                ", or use dense input and a distance that has a rule for gaps: "
                "euclidean, manhattan, minkowski, chebyshev, hamming or gower.",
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
        limit, unit = (90, "degrees") if name == "geographic" else (np.pi / 2 + 1e-6, "radians")
        beyond = places[np.abs(places[:, 0]) > limit, 0]
        if len(beyond):
            raise ValueError(
                f"{beyond[0]:g} is not a latitude in {unit}. The first column is the latitude; "
                "metric='geographic' takes degrees, and metric='haversine' takes radians."
            )
        points = Points.of(places[:, :0], points.codes, places, points.keys)
    return points.frozen()


def level_table(kind: int, weights: Floats, scales: Scales, power: float) -> tuple[Ints, Floats]:
    """Return where each column's levels start, and each level's side of a mismatch."""
    power = 2.0 if kind == SQUARES else power
    sides = [
        weight * (np.full(len(heights), 0.5) if kind >= UNEQUAL else heights**power)
        for heights, weight in zip(scales.levels, weights[len(scales.numbers) :], strict=False)
    ]
    return np.cumsum([0, *map(len, sides)]), np.concatenate([np.empty(0), *sides])


class Distance(ABC):
    """What a search or an explanation needs of any distance. `fit_distance` makes one."""

    name: str
    is_metric: bool
    """Whether the triangle inequality holds between rows that have no gap or unseen level."""

    @property
    @abstractmethod
    def power(self) -> float:
        """The power of the distance that `totals` gives."""

    @abstractmethod
    def arrange(self, points: Points) -> Points:
        """Return training rows or queries as `totals` reads them."""

    @abstractmethod
    def totals(self, queries: Points, points: Points, asked: Ints, rows: Ints) -> Floats:
        """Return the distance to the `power` for pairs of arranged queries and rows."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Return what `from_state` needs, as JSON values and arrays."""

    def usable(self, queries: Points) -> Any:
        """Say which arranged queries have a column to measure by."""
        return np.ones(queries.n_rows, bool)

    def extended(self, points: Points, scales: Scales | None = None) -> "Distance":
        """Return the same distance for more training rows: all of ``points``.

        Only the cost of a gap is learned again. ``scales`` lists any levels that have been added.
        """
        return self

    def pairs(self, queries: Points, points: Points, asked: Ints, rows: Ints) -> Floats:
        """Return the distance from ``queries[asked[i]]`` to ``points[rows[i]]`` for each i."""
        totals = self.totals(self.arrange(queries), self.arrange(points), asked, rows)
        return np.asarray(totals ** (1 / self.power))

    def shares(self, queries: Points, points: Points, asked: Ints, rows: Ints) -> Floats | None:
        """Return each column's share of each pair's distance, or None if it has no such parts."""
        return None

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Distance":
        """Rebuild a distance from its `state`."""
        if state["kind"] == "function":
            from nearkin.distances.function import FunctionDistance

            return FunctionDistance(state["metric"], state["keywords"], state["is_metric"])
        formula = _FORMULAS.index(state["terms"]["formula"])
        terms = frozen_record(Terms(kind=formula, **_STORED_TERMS.arguments(state["terms"])))
        gaps = Gaps(**_STORED_MISSING.arguments(state["missing"]))
        return BuiltinDistance(terms=terms, gaps=gaps, **_STORED_DISTANCE.arguments(state))


@dataclass(frozen=True)
class BuiltinDistance(Distance):
    """One of the distances that `terms` defines."""

    name: str
    is_metric: bool
    is_sparse: bool
    terms: Terms
    origin: Floats
    gaps: Gaps

    def __reduce__(self) -> tuple[Any, ...]:
        return Distance.from_state, (self.state(),)

    @property
    def power(self) -> float:
        return self.terms.power

    @property
    def takes_gaps(self) -> bool:
        """Whether it is built from per-column terms, and so has a rule for gaps."""
        return not (self.terms.kind >= COSINE or self.is_sparse or self.name in ON_THE_GLOBE)

    def state(self) -> dict[str, Any]:
        return _STORED_DISTANCE.of(self) | {
            "kind": "builtin",
            "terms": _STORED_TERMS.of(self.terms) | {"formula": _FORMULAS[self.terms.kind]},
            "missing": _STORED_MISSING.of(self.gaps),
        }

    def arrange(self, points: Points) -> Points:
        return arranged(self.name, points, self.is_sparse)

    def usable(self, queries: Points) -> Any:
        return super().usable(queries) if self.is_sparse else self.probes(queries).weights > 0

    def extended(self, points: Points, scales: Scales | None = None) -> Distance:
        if not self.takes_gaps:
            refuse_gaps(self.name, self.arrange(points))
            return self
        gappy = np.flatnonzero(gaps_in(points))
        terms = self.terms._replace(gaps=bool(len(gappy)))
        if scales is not None:
            starts, sides = level_table(terms.kind, terms.weights, scales, terms.power)
            terms = frozen_record(terms._replace(level_starts=starts, level_terms=sides))
        gaps = Gaps.learn(terms, gappy, self.origin, over_blocks(points))
        return replace(self, terms=terms, gaps=gaps)

    def probes(self, queries: Points) -> Probes:
        """Make arranged dense queries ready for the kernels."""
        terms, (count, d) = self.terms, queries.numbers.shape
        numbers = aligned((count, len(terms.scales)))
        numbers[:, :d] = queries.numbers
        weights, partial = np.empty(count), np.empty(count, bool)
        blocks = numbers, queries.codes, queries.places
        if note_gaps(terms.weights, *blocks, weights, partial) and not self.takes_gaps:
            refuse_gaps(self.name, queries)
        if terms.kind == COSINE:
            to_unit_length(terms, numbers)
        gap_terms = np.zeros((count, padded(len(terms.weights)) if terms.gaps else 0))
        if terms.gaps:
            self.gaps.fill(terms, self.origin, queries, gap_terms)
        return Probes(*blocks, gap_terms, weights, partial)

    def totals(self, queries: Points, points: Points, asked: Ints, rows: Ints) -> Floats:
        totals, asked = np.empty(len(rows)), frozen(asked, np.int64)
        rows = np.array(rows, np.int32)
        if self.is_sparse:
            refuse_gaps(self.name, queries)
            left, right = SparseRows.of(queries.numbers), SparseRows.of(points.numbers)
            measure_sparse(self.terms, self.terms.weights.sum(), left, asked, right, rows, totals)
        else:
            measure_pairs(self.terms, self.probes(queries), asked, points, rows, totals)
        return totals

    def shares(self, queries: Points, points: Points, asked: Ints, rows: Ints) -> Floats | None:
        if self.is_sparse or self.name in ON_THE_GLOBE:
            return None
        queries, points, terms = self.arrange(queries), self.arrange(points), self.terms
        if terms.kind == WHITENED:  # columns that vary together can make a share negative
            differences = points.numbers[rows].astype(float) - queries.numbers[asked]
            parts = differences * (differences @ terms.whitening @ terms.whitening.T)
        else:
            parts = np.empty((len(rows), len(terms.weights) + WIDTH))
            pairs = frozen(asked, np.int64), points, frozen(rows, np.int64)
            itemise(terms, self.probes(queries), *pairs, parts)
            parts = parts[:, : len(terms.weights)]
        if terms.kind == LARGEST:
            parts = (parts == parts.max(axis=1, keepdims=True)) * parts
        sums = parts.sum(axis=1, keepdims=True)
        return np.asarray(parts / np.where(sums > 0, sums, np.inf))
