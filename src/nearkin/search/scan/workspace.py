"""The records that a walk through the tree, and the sifting of its leaves, work on."""

from typing import Any, NamedTuple, Self

import numpy as np

from nearkin._utils.jit import aligned, inlined
from nearkin._utils.typing import Floats, Ints
from nearkin.distances.lower_bounds import Sketch, reach
from nearkin.distances.points import Points
from nearkin.distances.terms import Probes, Terms
from nearkin.search.constraints import Limits
from nearkin.search.scan.int8_kernel import QUERIES, ROWS
from nearkin.search.scan.quantizer import Leaves, Words
from nearkin.search.scan.tree import DEEPEST, Tree
from nearkin.search.top_k import Pool

CONSTANT, STRETCH, SLACK, REACH = range(4)
"""The rows of `Block.notes`: what unseen levels add, the sketch's allowance, and the reach."""


class Scratch(NamedTuple):
    """A thread's working memory, which fits any leaf. A 6 is the queries of a tile."""

    words: Words  # for `sweep`, down to the scores
    shifts: Words
    floors: Words
    hits: Words
    hit_panels: Words
    scores: Words
    gauges: Floats  # (6, 7) how each query's scores relate to distances
    clips: Floats  # (3, coordinates) for `unclip`
    spare: Any  # bytes for `encode`
    masks: Ints  # (6, panels) the candidates in each panel that was hit
    rows: Words  # (6, slots + 5) the candidates to measure next, a margin, and their number
    totals: Floats  # (slots,)
    waiting: Words  # (6,) the queries that have candidates left
    stack: Ints  # (depth, 3) a node to visit and its parent's level; the length of a level's list

    @classmethod
    def fitting(cls, leaves: Leaves) -> Self:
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


class Block(NamedTuple):
    """A block of queries under way."""

    probes: Probes
    limits: Limits
    at: Floats  # (queries, coordinates)
    homes: Words  # (queries,) rising
    notes: Floats  # (4, queries)
    lists: Words  # (depth, queries) those still in play at each level of a descent
    pool: Pool


class Held(NamedTuple):
    """The index."""

    terms: Terms
    sketch: Sketch
    points: Points
    tree: Tree
    leaves: Leaves


@inlined
def refresh(held: Held, block: Block, q: int) -> None:
    """Turn a query's bound into its reach in the sketch."""
    notes = block.notes
    total = block.pool.bounds[q] * (1 + 1e-12) - notes[CONSTANT, q]
    notes[REACH, q] = reach(held.terms.kind, held.sketch, total, notes[STRETCH, q], notes[SLACK, q])
