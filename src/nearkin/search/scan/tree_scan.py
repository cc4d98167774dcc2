"""The tree scan: build a k-d tree with quantized leaves, and plan a search of them.

With few dimensions, small leaves let the tree skip nearly everything. With many, the tree skips
little, and large leaves keep the int8 kernel at full speed. The leaf size follows the intrinsic
dimension; the algorithms "kd_tree" and "scan" ask for those two extremes.
"""

from functools import cache
from typing import NamedTuple, Self, cast

import numpy as np

from nearkin._utils.jit import aligned, frozen, frozen_record, jit, with_fixed_types
from nearkin._utils.typing import Ints, Mask
from nearkin.distances import Points
from nearkin.distances.lower_bounds import LowerBound, add_constant_totals, bound_coordinates
from nearkin.distances.metrics import BuiltinDistance
from nearkin.distances.terms import INNER, SQUARES, Terms
from nearkin.search.constraints import KeyLimits, Rule, windows
from nearkin.search.scan.int8_kernel import ROWS
from nearkin.search.scan.quantizer import QuantizedLeaves
from nearkin.search.scan.sampling import BoundedRows, Spread
from nearkin.search.scan.traversal import traverse
from nearkin.search.scan.tree import DEEPEST, KDTree
from nearkin.search.scan.workspace import CONSTANT, QueryBlock, ScanIndex, ScanScratch
from nearkin.search.searcher import BuildOptions, Corpus, Rows, SearchPlan
from nearkin.search.top_k import TopK

SMALLEST_LEAF, LARGEST_LEAF = 512, 12288
_SAMPLED_PER_LEAF = 24
_COUNTING = np.arange(8192, dtype=np.int32)  # as long as the longest block of queries
_LONE = np.zeros(1, np.int32)  # a single query is not routed first: it descends from the root


@jit
def _keep_allowed(rows: Rows, allowed: Mask, live: Ints) -> None:
    """Clear the bit in ``live`` of each slot whose row is not allowed."""
    for panel in range(len(live)):
        bits = np.int64(0)
        for lane in range(ROWS):
            bits |= np.int64(allowed[np.uint32(max(rows[panel * ROWS + lane], 0))]) << lane
        live[panel] &= bits


def _leaf_rows(algorithm: str, dimension: float, width: int) -> int:
    """Return the most rows in a leaf. A leaf's codes should fit the second-level cache."""
    largest = int(np.clip(2**22 // width, 4 * SMALLEST_LEAF, LARGEST_LEAF))
    fitted = int(np.clip(SMALLEST_LEAF * 2 ** ((dimension - 4) / 1.1), SMALLEST_LEAF, largest))
    return {"scan": largest, "kd_tree": min(fitted, 2 * SMALLEST_LEAF)}.get(algorithm, fitted)


class TreeCodes(NamedTuple):
    """What the tree scan stores."""

    tree: KDTree
    leaves: QuantizedLeaves
    leaf_rows: int  # the number of rows that a leaf should not much exceed

    @classmethod
    def build(
        cls,
        bounded: BoundedRows,
        rules: tuple[Rule, ...],
        spread: Spread,
        projected: bool,
        options: BuildOptions,
    ) -> Self:
        """Grow a tree, and quantize its leaves."""
        terms, lower_bound, points, rows = bounded
        width, dimension = lower_bound.width, spread.dimension
        leaf_rows = _leaf_rows(options.algorithm, min(dimension, width), width)
        some = bounded.sample(len(rows) * _SAMPLED_PER_LEAF // leaf_rows + 1)
        sample, widths = bounded.coordinates(some), np.empty(0)
        if rules:
            sample = np.hstack([sample, points.keys[some]])
            widths = windows(rules, points.keys[some])
        tree = KDTree.grow(sample, widths, _SAMPLED_PER_LEAF)
        del sample
        # Shortening distances by a share s lets about exp(s * dimension / 2) times the rows pass.
        # Dropped coordinates matter more when neighbours are close compared with the leaf's size.
        droppable = min(0.1, 1.5 / dimension) * min(3.4 * leaf_rows ** (-2 / dimension), 1)
        droppable *= lower_bound.norm == SQUARES and not projected
        whole = terms.formula == INNER or spread.is_sparse  # the outliers are what matters
        leaves = QuantizedLeaves.build(tree, *bounded, droppable, whole, options.n_jobs)
        return cls(tree, leaves, leaf_rows)


class TreeScan:
    """Skips leaves with a k-d tree, and filters the rows of the others in 8 bits.

    ``reader`` gives the tree's coordinates: of the rows themselves, or of their projections.
    """

    def __init__(
        self, corpus: Corpus, reader: tuple[Terms, LowerBound], codes: TreeCodes, dimension: float
    ) -> None:
        self.distance, self.rules = cast(BuiltinDistance, corpus.distance), corpus.rules
        self.reader = reader
        tree, leaves = frozen_record(codes.tree), frozen_record(codes.leaves)
        self.index = ScanIndex(self.distance.terms, reader[1], corpus.points, tree, leaves)
        self.idle: list[ScanScratch] = []  # working memory that no thread is using
        self.traverse = with_fixed_types(traverse)
        self.coordinates_for = cache(lambda dtype: with_fixed_types(bound_coordinates))
        width, scanned = leaves.centres.shape[1], len(leaves.rows)
        scanned = scanned if dimension > 6 else min(8 * codes.leaf_rows, scanned)
        self.seconds = 1e-6 + scanned * (width + 16) * 3e-12

    def plan(
        self, queries: Points, projected: Points | None, allowed: Mask | None, n_jobs: int | None
    ) -> SearchPlan:
        """Plan a search for some queries, given their projections if the rows have any."""
        index, count = self.index, queries.n_rows
        terms, _, _, tree, leaves = index
        if allowed is not None:
            live = leaves.live.copy()
            _keep_allowed(leaves.rows, frozen(allowed), live)
            index = index._replace(leaves=frozen_record(leaves._replace(live=live)))
        order, ends = None, None
        if count > 1:
            leaf_ids = tree.route(*self.reader, projected or queries, None, True, n_jobs)
            order, starts = tree.gather(leaf_ids)
            ends = starts[1:]
        width = leaves.centres.shape[1]

        def fill(block: Points, turns: Ints, top_k: TopK) -> None:
            prepared, size = self.distance.prepare(block), block.n_rows
            coordinates, radii = aligned((size, width), np.float64, np.empty), np.zeros((4, size))
            rows = order[turns] if projected and order is not None else _COUNTING[:size]
            read = projected or block
            self.coordinates_for(read.numbers.dtype)(*self.reader, read, rows, True, coordinates)
            add_constant_totals(terms, prepared, radii[CONSTANT])
            limits = KeyLimits.of(self.rules, block.keys)
            active = np.empty((DEEPEST + 3, size), np.int32)
            leaf_ids = _LONE if ends is None else ends.searchsorted(turns, "right").astype(np.int32)
            query_block = QueryBlock(prepared, limits, coordinates, leaf_ids, radii, active, top_k)
            try:
                scratch = self.idle.pop()
            except IndexError:
                scratch = ScanScratch.fitting(leaves)
            self.traverse(index, query_block, scratch)
            self.idle.append(scratch)

        # Long blocks spare Python's time, but their memory must stay small beside the input's.
        longest = max(2048, (index.points.numbers.nbytes + queries.numbers.nbytes) // 4600)
        block = min(max(2**18 // width, 192), longest if width == 8 else 2048, len(_COUNTING))
        return SearchPlan(fill, block, self.seconds, order)
