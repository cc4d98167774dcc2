"""The index for dense rows: a k-d tree whose leaves are scanned in 8 bits.

With few dimensions small leaves let the tree skip nearly everything; with many, the tree skips
little, and large leaves keep the scan at full speed. "kd_tree" and "scan" are those two ends.
"""

from typing import Any, Self

import numpy as np

from nearkin.compiling import aligned, frozen_record, kernel
from nearkin.distances import Points
from nearkin.distances.distance import BuiltinDistance
from nearkin.distances.lanes import padded
from nearkin.distances.points import Floats
from nearkin.distances.sketch import Sketch, add_constant_totals, locate, make_sketch
from nearkin.distances.terms import SQUARES
from nearkin.search.constraints import Limits, windows
from nearkin.search.duplicates import spread_sample
from nearkin.search.leaves import Leaves, Words, live_bits
from nearkin.search.pool import Pool
from nearkin.search.searcher import Corpus, Mask, Plan, Searcher
from nearkin.search.tree import DEEPEST, Tree, box_total
from nearkin.search.walk import walk
from nearkin.search.workspace import CONSTANT, Block, Held, Scratch

SMALLEST_LEAF, LARGEST_LEAF = 512, 12288
_SAMPLED_PER_LEAF = 24
_COUNTING = np.arange(2048, dtype=np.int32)  # as long as the longest block of queries
_ROOT = np.zeros(1, np.int32)  # a lone query finds its own way down


def _coordinates(distance: BuiltinDistance, sketch: Sketch, points: Points, rows: Any) -> Floats:
    at = np.empty((len(rows), padded(sketch.width)))
    locate(distance.terms, sketch, points, rows, False, at)
    return at


@kernel
def _squared_distances(at: Floats, out: Floats) -> None:
    for i in range(len(out)):
        for j in range(len(at)):
            out[i, j] = box_total(SQUARES, at[i * len(at) // len(out)], at[j], at[j])


def intrinsic_dimension(at: Floats) -> float:
    """Estimate from how fast distances grow to the nearest rows (Levina and Bickel, 2004)."""
    squares = np.empty((min(len(at), 24), len(at)))
    _squared_distances(at, squares)
    squares[squares == 0] = np.inf
    nearest = np.sort(squares, axis=1)[:, :10]
    nearest = nearest[np.isfinite(nearest[:, -1])]
    growth = np.log(nearest[:, -1:]) - np.log(nearest[:, :-1])
    return float(2 * growth.size / max(growth.sum(), 1e-9)) if growth.size else 1.0


def _leaf_rows(algorithm: str, dimension: float, width: int) -> int:
    """Return the most rows in a leaf. A leaf's codes should fit the second-level cache."""
    largest = int(np.clip(2**22 // width, 4 * SMALLEST_LEAF, LARGEST_LEAF))
    fitted = int(np.clip(SMALLEST_LEAF * 2 ** ((dimension - 4) / 1.5), SMALLEST_LEAF, largest))
    return {"scan": largest, "kd_tree": min(fitted, 2 * SMALLEST_LEAF)}.get(algorithm, fitted)


class Scan(Searcher):
    """``parts`` holds the sketch, the tree and the leaves."""

    name = "scan"

    def __init__(self, corpus: Corpus, parts: dict[str, Any]) -> None:
        super().__init__(corpus, parts)
        assert isinstance(corpus.distance, BuiltinDistance)
        self.distance = corpus.distance
        sketch = frozen_record(Sketch(**parts["sketch"]))
        tree = frozen_record(Tree(**parts["tree"]))
        leaves = frozen_record(Leaves(**parts["leaves"]))
        self.held = Held(self.distance.terms, sketch, corpus.points, tree, leaves)
        self.idle: list[Scratch] = []

    @classmethod
    def build(cls, corpus: Corpus, rows: Words, algorithm: str, n_jobs: int | None) -> Self:
        """Index the given rows."""
        points, distance, rules = corpus
        assert isinstance(distance, BuiltinDistance)
        sketch = make_sketch(distance.terms, distance.origin, distance.gaps, points)
        dimension = 1.0
        if len(rows) > SMALLEST_LEAF:
            some = rows[spread_sample(len(rows), 512)]
            dimension = intrinsic_dimension(_coordinates(distance, sketch, points, some))
        leaf_rows = _leaf_rows(algorithm, min(dimension, sketch.width), sketch.width)
        some = rows[spread_sample(len(rows), len(rows) * _SAMPLED_PER_LEAF // leaf_rows + 1)]
        sample, widths = _coordinates(distance, sketch, points, some), np.empty(0)
        if rules:
            sample = np.hstack([sample, points.keys[some]])
            widths = windows(rules, points.keys[some])
        tree = Tree.grow(sample, widths, _SAMPLED_PER_LEAF)
        del sample
        # Shortening distances by a share s lets about exp(s * dimension / 2) times the rows pass.
        spare = min(0.1, 1.5 / dimension) if sketch.norm == SQUARES else 0.0
        leaves = Leaves.pack(tree, distance.terms, sketch, points, rows, spare, n_jobs)
        parts = {"sketch": sketch._asdict(), "tree": tree._asdict(), "leaves": leaves._asdict()}
        return cls(corpus, parts | {"leaf_rows": leaf_rows, "dimension": dimension})

    def plan(self, queries: Points, allowed: Mask | None, n_jobs: int | None) -> Plan:
        held, count = self.held, queries.n_rows
        terms, sketch, _, tree, leaves = held
        if allowed is not None:
            live = leaves.live & live_bits(allowed[leaves.rows])
            held = held._replace(leaves=frozen_record(leaves._replace(live=live)))
        homes, order = _ROOT, None
        if count > 1:
            homes = tree.route(terms, sketch, queries, None, True, n_jobs)
            order = tree.gather(homes)[0]
        width = leaves.centres.shape[1]

        def fill(block: Points, positions: Any, pool: Pool) -> None:
            probes, size = self.distance.probes(block), block.n_rows
            at, notes = aligned((size, width)), np.zeros((4, size))
            locate(terms, sketch, block, _COUNTING[:size], True, at)
            add_constant_totals(terms, probes, notes[CONSTANT])
            limits = Limits.of(self.corpus.rules, block.keys)
            lists = np.empty((DEEPEST + 3, size), np.int32)
            asked = Block(probes, limits, at, homes[positions].astype(np.int32), notes, lists, pool)
            try:
                scratch = self.idle.pop()
            except IndexError:
                scratch = Scratch.fitting(leaves)
            walk(held, asked, scratch)
            self.idle.append(scratch)

        scanned = len(leaves.rows) if self.parts["dimension"] > 6 else 8 * self.parts["leaf_rows"]
        seconds = 1e-6 + min(scanned, len(leaves.rows)) * (width + 16) * 3e-12
        return Plan(fill, min(max(2**18 // width, 192), len(_COUNTING)), seconds, order)


def describe(parts: dict[str, Any]) -> tuple[str, str]:
    """Return the name of the end that an index is nearer to, and the reason for its leaves."""
    name = "kd_tree" if parts["leaf_rows"] <= 2 * SMALLEST_LEAF else "scan"
    count = len(parts["leaves"]["steps"])
    return name, (
        f"intrinsic dimension about {parts['dimension']:.0f} in {parts['sketch']['width']} "
        f"coordinates, so leaves of up to {parts['leaf_rows']:,} rows ({count:,} of them)"
    )
