"""The index for dense rows: a k-d tree whose leaves are scanned in 8 bits.

With few dimensions small leaves let the tree skip nearly everything; with many, the tree skips
little, and large leaves keep the scan at full speed. "kd_tree" and "scan" are those two ends.
"""

from typing import Any, Self, cast

import numpy as np

from nearkin._utils.jit import aligned, frozen_record, jit
from nearkin._utils.simd import padded
from nearkin._utils.typing import Floats, Mask
from nearkin.distances import Points, fit_distance
from nearkin.distances.lower_bounds import Sketch, add_constant_totals, locate, make_sketch
from nearkin.distances.metrics import BuiltinDistance
from nearkin.distances.terms import COSINE, SQUARES, Terms
from nearkin.search.constraints import Limits, windows
from nearkin.search.duplicates import spread_sample
from nearkin.search.scan.pca import SAMPLE, SLACK, Projection
from nearkin.search.scan.quantizer import Leaves, Words, live_bits
from nearkin.search.scan.traversal import walk
from nearkin.search.scan.tree import DEEPEST, Tree, box_total
from nearkin.search.scan.workspace import CONSTANT, Block, Held, Scratch
from nearkin.search.searcher import Corpus, Plan, Searcher
from nearkin.search.top_k import Pool

SMALLEST_LEAF, LARGEST_LEAF = 512, 12288
_SAMPLED_PER_LEAF = 24
_WIDE = 192  # coordinates, from which a projection may pay
_COUNTING = np.arange(8192, dtype=np.int32)  # as long as the longest block of queries
_LONE = np.array([0, 1])  # such a query finds its own way down


def _coordinates(terms: Terms, sketch: Sketch, points: Points, rows: Any) -> Floats:
    at = np.empty((len(rows), padded(sketch.width)))
    locate(terms, sketch, points, rows, False, at)
    return at


def _projected(sketch: Sketch, width: int) -> tuple[Terms, Sketch]:
    """Return what reads projected rows as they are, with the allowances of their ``sketch``."""
    origin = Points.of(np.zeros((1, width)))
    plain = cast(BuiltinDistance, fit_distance("euclidean", origin))
    layout = make_sketch(plain.terms, plain.origin, plain.gaps, origin)
    return plain.terms, layout._replace(power=sketch.power, stretch=sketch.stretch, slack=SLACK)


def queries_to_project(corpus: Corpus, n_rows: int) -> float:
    """Return how many queries repay looking for a projection of so many rows."""
    terms, (numbers, codes, places, _) = cast(BuiltinDistance, corpus.distance).terms, corpus.points
    euclidean = terms.kind in (SQUARES, COSINE) and not (terms.gaps or codes.size or places.size)
    wide = _WIDE <= numbers.shape[1] <= 8192 and n_rows >= 4 * SAMPLE
    return 1500 + 1e8 / n_rows if euclidean and wide else np.inf


@jit
def _squared_distances(at: Floats, out: Floats) -> None:
    for j in range(len(at)):
        for i in range(len(out)):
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
    fitted = int(np.clip(SMALLEST_LEAF * 2 ** ((dimension - 4) / 1.1), SMALLEST_LEAF, largest))
    return {"scan": largest, "kd_tree": min(fitted, 2 * SMALLEST_LEAF)}.get(algorithm, fitted)


class Scan(Searcher):
    """``parts`` holds the sketch, any projection of it, the tree and the leaves."""

    name = "scan"

    def __init__(self, corpus: Corpus, parts: dict[str, Any]) -> None:
        super().__init__(corpus, parts)
        self.distance = cast(BuiltinDistance, corpus.distance)
        self.sketch = frozen_record(Sketch(**parts["sketch"]))
        self.reader = self.distance.terms, self.sketch  # these give the tree's coordinates
        self.projection = parts["projection"] and frozen_record(Projection(**parts["projection"]))
        if self.projection:
            self.reader = _projected(self.sketch, self.projection.width)
        tree = frozen_record(Tree(**parts["tree"]))
        leaves = frozen_record(Leaves(**parts["leaves"]))
        self.held = Held(self.distance.terms, self.reader[1], corpus.points, tree, leaves)
        self.idle: list[Scratch] = []
        self.unprojected: Scan | None = None

    @classmethod
    def build(
        cls, corpus: Corpus, rows: Words, algorithm: str, project: bool, n_jobs: int | None
    ) -> Self:
        """Index the given rows; with ``project``, by their leading directions if those suffice."""
        points, distance, rules = corpus
        assert isinstance(distance, BuiltinDistance)
        terms, projection = distance.terms, None
        sketch = make_sketch(terms, distance.origin, distance.gaps, points)
        parts: dict[str, Any] = {"sketch": sketch._asdict()}
        if project:
            sample = _coordinates(terms, sketch, points, rows[spread_sample(len(rows), SAMPLE)])
            projection = Projection.learn(sample, len(rows), points.numbers.itemsize)
        if projection:
            points = projection.of(terms, sketch, points, rows, n_jobs)
            terms, sketch = _projected(sketch, projection.width)
        dimension = 1.0
        if len(rows) > SMALLEST_LEAF:
            some = rows[spread_sample(len(rows), min(max(2**19 // sketch.width, 128), 512))]
            dimension = intrinsic_dimension(_coordinates(terms, sketch, points, some))
        leaf_rows = _leaf_rows(algorithm, min(dimension, sketch.width), sketch.width)
        some = rows[spread_sample(len(rows), len(rows) * _SAMPLED_PER_LEAF // leaf_rows + 1)]
        sample, widths = _coordinates(terms, sketch, points, some), np.empty(0)
        if rules:
            sample = np.hstack([sample, points.keys[some]])
            widths = windows(rules, points.keys[some])
        tree = Tree.grow(sample, widths, _SAMPLED_PER_LEAF)
        del sample
        # Shortening distances by a share s lets about exp(s * dimension / 2) times the rows pass.
        # What is left out weighs the more, the nearer neighbours are beside the leaf's extent.
        spare = min(0.1, 1.5 / dimension) * min(3.4 * leaf_rows ** (-2 / dimension), 1)
        spare *= sketch.norm == SQUARES and not projection
        leaves = Leaves.pack(tree, terms, sketch, points, rows, spare, n_jobs)
        parts |= {"projection": projection and projection._asdict(), "tree": tree._asdict()}
        parts |= {"leaves": leaves._asdict(), "leaf_rows": leaf_rows, "dimension": dimension}
        return cls(corpus, parts)

    def _for_gaps(self, n_jobs: int | None) -> "Scan":
        """Return an index of the same rows for queries with gaps, which have no projection."""
        if self.unprojected is None:
            rows = self.held.leaves.rows
            rows = np.sort(rows[rows >= 0])
            self.unprojected = Scan.build(self.corpus, rows, "auto", False, n_jobs)
        return self.unprojected

    def plan(self, queries: Points, allowed: Mask | None, n_jobs: int | None) -> Plan:
        held, count, projected = self.held, queries.n_rows, None
        terms, _, _, tree, leaves = held
        if self.projection:
            everyone = np.arange(count, dtype=np.int32)
            projected = self.projection.of(terms, self.sketch, queries, everyone, n_jobs)
            if np.isnan(projected.numbers[:, -1]).any():
                return self._for_gaps(n_jobs).plan(queries, allowed, n_jobs)
        if allowed is not None:
            live = leaves.live & live_bits(allowed[leaves.rows])
            held = held._replace(leaves=frozen_record(leaves._replace(live=live)))
        order, starts = None, _LONE
        if count > 1:
            homes = tree.route(*self.reader, projected or queries, None, True, n_jobs)
            order, starts = tree.gather(homes)
        width = leaves.centres.shape[1]

        def fill(block: Points, turns: Any, pool: Pool) -> None:
            probes, size = self.distance.probes(block), block.n_rows
            at, notes = aligned((size, width)), np.zeros((4, size))
            rows = order[turns] if projected and order is not None else _COUNTING[:size]
            locate(*self.reader, projected or block, rows, True, at)
            add_constant_totals(terms, probes, notes[CONSTANT])
            limits = Limits.of(self.corpus.rules, block.keys)
            lists = np.empty((DEEPEST + 3, size), np.int32)
            homes = starts[1:].searchsorted(turns, "right").astype(np.int32)
            asked = Block(probes, limits, at, homes, notes, lists, pool)
            try:
                scratch = self.idle.pop()
            except IndexError:
                scratch = Scratch.fitting(leaves)
            walk(held, asked, scratch)
            self.idle.append(scratch)

        scanned = len(leaves.rows) if self.parts["dimension"] > 6 else 8 * self.parts["leaf_rows"]
        seconds = 1e-6 + min(scanned, len(leaves.rows)) * (width + 16) * 3e-12
        # Long blocks spare Python's time, but their memory must stay small beside the input's.
        longest = max(2048, (held.points.numbers.nbytes + queries.numbers.nbytes) // 4600)
        block = min(max(2**18 // width, 192), longest if width == 8 else 2048, len(_COUNTING))
        return Plan(fill, block, seconds, order)


def describe(parts: dict[str, Any]) -> tuple[str, str]:
    """Return the name of the end that an index is nearer to, and the reason for its leaves."""
    name = "kd_tree" if parts["leaf_rows"] <= 2 * SMALLEST_LEAF else "scan"
    count = len(parts["leaves"]["steps"])
    reason = (
        f"intrinsic dimension about {parts['dimension']:.0f} in {parts['sketch']['width']} "
        f"coordinates, so leaves of up to {parts['leaf_rows']:,} rows ({count:,} of them)"
    )
    if parts["projection"]:
        reason += f", scanned along {Projection(**parts['projection']).width - 1} directions"
    return name, reason
