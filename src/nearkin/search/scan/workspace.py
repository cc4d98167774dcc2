"""The records that the scan's kernels pass to each other."""

from typing import Any, NamedTuple, Self

import numpy as np

from nearkin._utils.jit import aligned, inlined
from nearkin._utils.typing import Floats, Ints
from nearkin.distances.lower_bounds import LowerBound, bound_radius
from nearkin.distances.points import Points
from nearkin.distances.terms import PreparedQueries, Terms
from nearkin.search.constraints import KeyLimits
from nearkin.search.scan.int8_kernel import QUERIES, ROWS
from nearkin.search.scan.quantizer import QuantizedLeaves, Words
from nearkin.search.scan.tree import DEEPEST, KDTree
from nearkin.search.top_k import TopK

CONSTANT, STRETCH, SLACK, RADIUS = range(4)
"""The rows of `QueryBlock.radii`: the search radius, and the three numbers that it is made from.

CONSTANT is what unseen categories add to every total. STRETCH and SLACK are the relative and the
absolute tolerance of the lower bound for this query.
"""


class ScanScratch(NamedTuple):
    """One thread's working memory, large enough for any leaf. A tile has 6 queries."""

    words: Words  # for `score_panels`, as are the next five
    shifts: Words
    floors: Words
    hits: Words
    hit_panels: Words
    scores: Words
    score_bounds: Floats  # (6, 7) see the module of that name
    clips: Floats  # (3, coordinates) for `unclip`
    buffer: Any  # bytes for `encode`
    masks: Ints  # (6, panels) the candidates in each panel that was hit
    rows: Words  # (6, slots + 5) the candidates to measure next, a margin, and their number
    totals: Floats  # (slots,)
    waiting: Words  # (6,) the queries that have candidates left
    stack: Ints  # (depth, 3) a node to visit and its parent's level; the length of a level's list

    @classmethod
    def fitting(cls, leaves: QuantizedLeaves) -> Self:
        """Allocate for these leaves."""
        panels, width = int(np.diff(leaves.panels).max()), leaves.centres.shape[1]
        return cls(
            np.zeros((QUERIES, 2, width // 4), np.int32),
            np.zeros(QUERIES, np.int32),
            np.empty(QUERIES, np.int32),
            np.empty(QUERIES, np.int32),
            np.empty((QUERIES, panels), np.int32),
            aligned((QUERIES, panels * ROWS), np.int32),
            np.ones((QUERIES, 7)),
            np.empty((3, width)),
            np.empty(width, np.uint8),
            np.empty((QUERIES, panels), np.int64),
            np.empty((QUERIES, panels * ROWS + 5), np.int32),
            np.empty(panels * ROWS),
            np.empty(QUERIES, np.int32),
            np.empty((2 * DEEPEST + 4, 3), np.int64),
        )


class QueryBlock(NamedTuple):
    """A block of queries that is being searched for."""

    prepared: PreparedQueries
    limits: KeyLimits
    coordinates: Floats  # (queries, coordinates)
    leaf_ids: Words  # (queries,) the leaf that each falls in, rising
    radii: Floats  # (4, queries)
    active: Words  # (depth, queries) those that remain at each level of a descent
    top_k: TopK


class ScanIndex(NamedTuple):
    """All that the kernels read about the training rows."""

    terms: Terms
    lower_bound: LowerBound
    points: Points
    tree: KDTree
    leaves: QuantizedLeaves


@inlined
def update_radius(index: ScanIndex, block: QueryBlock, q: int) -> None:
    """Turn a query's top-k bound into its search radius, in the lower bound's coordinates."""
    radii = block.radii
    total = block.top_k.bounds[q] * (1 + 1e-12) - radii[CONSTANT, q]
    radii[RADIUS, q] = bound_radius(
        index.terms.formula, index.lower_bound, total, radii[STRETCH, q], radii[SLACK, q]
    )
