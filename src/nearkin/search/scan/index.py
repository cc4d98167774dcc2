"""Build the scan's tree and quantized leaves, and plan a search of them.

With few dimensions, small leaves let the tree skip nearly everything. With many, the tree skips
little, and large leaves keep the int8 kernel at full speed. The leaf size follows the intrinsic
dimension; the algorithms "kd_tree" and "scan" ask for those two extremes.
"""

from typing import NamedTuple, Self, cast

import numpy as np

from nearkin._utils.jit import aligned, frozen, frozen_record, jit
from nearkin._utils.numba_internals import compiled_signatures
from nearkin._utils.simd import padded
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.distances import Points, fit_distance
from nearkin.distances.lower_bounds import (
    LowerBound,
    add_constant_totals,
    bound_coordinates,
    make_lower_bound,
)
from nearkin.distances.metrics import BuiltinDistance
from nearkin.distances.terms import COSINE, INNER, SQUARES, Terms
from nearkin.search.constraints import KeyLimits, windows
from nearkin.search.duplicates import stratified_sample
from nearkin.search.scan.int8_kernel import ROWS
from nearkin.search.scan.pca import SAMPLE, SLACK, PCAProjection
from nearkin.search.scan.quantizer import QuantizedLeaves
from nearkin.search.scan.traversal import traverse
from nearkin.search.scan.tree import DEEPEST, KDTree, box_total
from nearkin.search.scan.workspace import CONSTANT, QueryBlock, ScanIndex, ScanScratch
from nearkin.search.searcher import BuildOptions, Corpus, Rows, Searcher, SearchPlan
from nearkin.search.top_k import TopK

SMALLEST_LEAF, LARGEST_LEAF = 512, 12288
_SAMPLED_PER_LEAF = 24
_WIDE = 192  # coordinates, from which a projection may pay
_COUNTING = np.arange(8192, dtype=np.int32)  # as long as the longest block of queries
_compiled_dtypes: set[str] = set()  # remembered, since listing signatures is slow
_LONE = np.array([0, 1])  # a single query is not routed first: it descends from the root


def _coordinates(terms: Terms, lower_bound: LowerBound, points: Points, rows: Rows) -> Floats:
    """Return some rows in the coordinates of the distance's lower bound."""
    coordinates = np.empty((len(rows), padded(lower_bound.width)))
    bound_coordinates(terms, lower_bound, points, rows, False, coordinates)
    return coordinates


def _projected(lower_bound: LowerBound, width: int) -> tuple[Terms, LowerBound]:
    """Return the terms and the lower bound for rows that PCA has already projected."""
    origin = Points.of(np.zeros((1, width)))
    plain = cast(BuiltinDistance, fit_distance("euclidean", origin))
    layout = make_lower_bound(plain.terms, plain.origin, plain.missing, origin)
    return plain.terms, layout._replace(
        power=lower_bound.power, stretch=lower_bound.stretch, slack=SLACK
    )


@jit
def _squared_distances(coordinates: Floats, out: Floats) -> None:
    for j in range(len(coordinates)):
        for i in range(len(out)):
            out[i, j] = box_total(
                SQUARES,
                coordinates[i * len(coordinates) // len(out)],
                coordinates[j],
                coordinates[j],
            )


@jit
def _keep_allowed(rows: Rows, allowed: Mask, live: Ints) -> None:
    """Clear the bit in ``live`` of each slot whose row is not allowed."""
    for panel in range(len(live)):
        bits = np.int64(0)
        for lane in range(ROWS):
            bits |= np.int64(allowed[np.uint32(max(rows[panel * ROWS + lane], 0))]) << lane
        live[panel] &= bits


def intrinsic_dimension(coordinates: Floats) -> float:
    """Estimate the dimension of a sample by maximum likelihood (Levina and Bickel, 2004)."""
    squares = np.empty((min(len(coordinates), 24), len(coordinates)))
    _squared_distances(coordinates, squares)
    squares[squares == 0] = np.inf
    nearest = np.sort(squares, axis=1)[:, :10]
    nearest = nearest[np.isfinite(nearest[:, -1])]
    growth = np.log(nearest[:, -1:]) - np.log(nearest[:, :-1])
    return float(2 * growth.size / max(growth.sum(), 1e-9)) if growth.size else 1.0


def _leaf_rows(algorithm: str, dimension: float, width: int) -> int:
    """Return the most rows in a leaf. A leaf's codes should fit the second-level cache."""
    largest = int(np.clip(2**22 // width, 4 * SMALLEST_LEAF, LARGEST_LEAF))
    fitted = int(np.clip(SMALLEST_LEAF * 2 ** ((dimension - 4) / 1.1), SMALLEST_LEAF, largest))
    return {"scan": largest, "kd_tree": min(fitted, 2 * SMALLEST_LEAF)}.get(algorithm, fitted)


class ScanState(NamedTuple):
    """What the scan stores."""

    lower_bound: LowerBound
    projection: PCAProjection | None
    tree: KDTree
    leaves: QuantizedLeaves
    leaf_rows: int  # the number of rows that a leaf should not much exceed
    dimension: float  # the estimated intrinsic dimension, which decided ``leaf_rows``


class Scan(Searcher[ScanState]):
    """Skips leaves with a k-d tree, and filters the rows of the others in 8 bits."""

    state_type = ScanState

    def __init__(self, corpus: Corpus, state: ScanState) -> None:
        super().__init__(corpus, state)
        self.distance = cast(BuiltinDistance, corpus.distance)
        self.lower_bound, self.projection = frozen_record(state.lower_bound), state.projection
        self.reader = self.distance.terms, self.lower_bound  # these give the tree's coordinates
        if self.projection:
            self.reader = _projected(self.lower_bound, self.projection.width)
        tree, leaves = frozen_record(state.tree), frozen_record(state.leaves)
        self.index = ScanIndex(self.distance.terms, self.reader[1], corpus.points, tree, leaves)
        self.idle: list[ScanScratch] = []  # working memory that no thread is using
        self.unprojected: Scan | None = None

    @classmethod
    def rebuild_after(cls, corpus: Corpus, n_rows: int) -> float:
        """Return the number of queries that repay looking for a PCA projection."""
        terms = cast(BuiltinDistance, corpus.distance).terms
        numbers, codes, places, _ = corpus.points
        plain = not (terms.has_missing or codes.size or places.size)
        euclidean = plain and terms.formula in (SQUARES, COSINE)
        wide = _WIDE <= numbers.shape[1] <= 8192 and n_rows >= 4 * SAMPLE
        return 1500 + 1e8 / n_rows if euclidean and wide else np.inf

    @classmethod
    def is_compiled(cls, corpus: Corpus) -> bool:
        at, dtype = ScanIndex._fields.index("points"), corpus.points.numbers.dtype.name
        if dtype not in _compiled_dtypes:
            signatures = compiled_signatures(traverse)
            if not any(index[at][0].dtype.name == dtype for index, *_ in signatures):
                return False
            _compiled_dtypes.add(dtype)
        return True

    @classmethod
    def build(cls, corpus: Corpus, rows: Rows, options: BuildOptions) -> Self:
        algorithm, n_queries, n_jobs = options
        points, distance, rules = corpus
        assert isinstance(distance, BuiltinDistance)
        terms, projection = distance.terms, None
        lower_bound = unprojected = make_lower_bound(
            terms, distance.origin, distance.missing, points
        )
        if n_queries > cls.rebuild_after(corpus, len(rows)):
            sample = _coordinates(
                terms, lower_bound, points, rows[stratified_sample(len(rows), SAMPLE)]
            )
            projection = PCAProjection.learn(sample, len(rows), points.numbers.itemsize)
        if projection:
            points = projection.of(terms, lower_bound, points, rows, n_jobs)
            terms, lower_bound = _projected(lower_bound, projection.width)
        dimension = 1.0
        if len(rows) > SMALLEST_LEAF:
            some = rows[
                stratified_sample(len(rows), min(max(2**19 // lower_bound.width, 128), 512))
            ]
            dimension = intrinsic_dimension(_coordinates(terms, lower_bound, points, some))
        leaf_rows = _leaf_rows(algorithm, min(dimension, lower_bound.width), lower_bound.width)
        some = rows[stratified_sample(len(rows), len(rows) * _SAMPLED_PER_LEAF // leaf_rows + 1)]
        sample, widths = _coordinates(terms, lower_bound, points, some), np.empty(0)
        if rules:
            sample = np.hstack([sample, points.keys[some]])
            widths = windows(rules, points.keys[some])
        tree = KDTree.grow(sample, widths, _SAMPLED_PER_LEAF)
        del sample
        # Shortening distances by a share s lets about exp(s * dimension / 2) times the rows pass.
        # Dropped coordinates matter more when neighbours are close compared with the leaf's size.
        droppable = min(0.1, 1.5 / dimension) * min(3.4 * leaf_rows ** (-2 / dimension), 1)
        droppable *= lower_bound.norm == SQUARES and not projection and terms.formula != INNER
        leaves = QuantizedLeaves.build(tree, terms, lower_bound, points, rows, droppable, n_jobs)
        return cls(corpus, ScanState(unprojected, projection, tree, leaves, leaf_rows, dimension))

    def _for_missing_values(self, n_jobs: int | None) -> "Scan":
        """Return an index without PCA, for queries whose missing values prevent projection."""
        if self.unprojected is None:
            rows = self.index.leaves.rows
            rows = np.sort(rows[rows >= 0])
            self.unprojected = Scan.build(self.corpus, rows, BuildOptions("auto", 0, n_jobs))
        return self.unprojected

    def plan(self, queries: Points, allowed: Mask | None, n_jobs: int | None) -> SearchPlan:
        index, count, projected = self.index, queries.n_rows, None
        terms, _, _, tree, leaves = index
        if self.projection:
            all_queries = np.arange(count, dtype=np.int32)
            projected = self.projection.of(terms, self.lower_bound, queries, all_queries, n_jobs)
            if np.isnan(projected.numbers[:, -1]).any():
                return self._for_missing_values(n_jobs).plan(queries, allowed, n_jobs)
        if allowed is not None:
            live = leaves.live.copy()
            _keep_allowed(leaves.rows, frozen(allowed), live)
            index = index._replace(leaves=frozen_record(leaves._replace(live=live)))
        order, starts = None, _LONE
        if count > 1:
            leaf_ids = tree.route(*self.reader, projected or queries, None, True, n_jobs)
            order, starts = tree.gather(leaf_ids)
        width = leaves.centres.shape[1]

        def fill(block: Points, turns: Ints, top_k: TopK) -> None:
            prepared, size = self.distance.prepare(block), block.n_rows
            coordinates, radii = aligned((size, width)), np.zeros((4, size))
            rows = order[turns] if projected and order is not None else _COUNTING[:size]
            bound_coordinates(*self.reader, projected or block, rows, True, coordinates)
            add_constant_totals(terms, prepared, radii[CONSTANT])
            limits = KeyLimits.of(self.corpus.rules, block.keys)
            active = np.empty((DEEPEST + 3, size), np.int32)
            leaf_ids = starts[1:].searchsorted(turns, "right").astype(np.int32)
            query_block = QueryBlock(prepared, limits, coordinates, leaf_ids, radii, active, top_k)
            try:
                scratch = self.idle.pop()
            except IndexError:
                scratch = ScanScratch.fitting(leaves)
            traverse(index, query_block, scratch)
            self.idle.append(scratch)

        scanned = len(leaves.rows) if self.state.dimension > 6 else 8 * self.state.leaf_rows
        seconds = 1e-6 + min(scanned, len(leaves.rows)) * (width + 16) * 3e-12
        # Long blocks spare Python's time, but their memory must stay small beside the input's.
        longest = max(2048, (index.points.numbers.nbytes + queries.numbers.nbytes) // 4600)
        block = min(max(2**18 // width, 192), longest if width == 8 else 2048, len(_COUNTING))
        return SearchPlan(fill, block, seconds, order)

    def describe(self) -> str:
        """Name the index "kd_tree" or "scan" by the size of its leaves, and give the reason."""
        state = self.state
        name = "kd_tree" if state.leaf_rows <= 2 * SMALLEST_LEAF else "scan"
        reason = (
            f"intrinsic dimension about {state.dimension:.0f} "
            f"in {self.lower_bound.width} coordinates, "
            f"so leaves of up to {state.leaf_rows:,} rows ({len(state.leaves.steps):,} of them)"
        )
        if self.projection:
            reason += f", scanned along {self.projection.width - 1} directions"
        return f"{name}: {reason}"
