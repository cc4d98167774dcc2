"""The scan as an index: choose a layout for the rows, build it, and hand it the queries.

Wide rows that vary in few directions are first shortened by `pca`. Then, rows of which a tree could
skip few get the `flat` scan, and all others the `tree_scan`. The algorithms "flat", "scan" and
"kd_tree" ask for a layout by name.
"""

from typing import Any, NamedTuple, Self, cast

import numpy as np

from nearkin._utils.jit import frozen_record
from nearkin._utils.numba_internals import compiled_signatures
from nearkin._utils.typing import Mask
from nearkin.distances import Points, fit_distance
from nearkin.distances.lower_bounds import LowerBound, make_lower_bound
from nearkin.distances.metrics import BuiltinDistance
from nearkin.distances.terms import COSINE, SQUARES, Terms
from nearkin.search.scan.flat import FlatScan, scan_flat
from nearkin.search.scan.flat_quantizer import FlatBasis, FlatCodes
from nearkin.search.scan.pca import SAMPLE, SLACK, PCAProjection
from nearkin.search.scan.sampling import BoundedRows, Spread
from nearkin.search.scan.traversal import traverse
from nearkin.search.scan.tree_scan import SMALLEST_LEAF, TreeCodes, TreeScan
from nearkin.search.searcher import BuildOptions, Corpus, Rows, Searcher, SearchPlan

_WIDE = 192  # coordinates, from which a projection may pay...
_PROJECTED_DIMENSION = 40  # ...unless the intrinsic dimension is higher than this
_FLAT_WIDTHS = range(20, 32768)  # more could overflow a 32-bit dot product
_compiled: set[tuple[Any, str]] = set()  # remembered, since listing signatures is slow


def _projected(lower_bound: LowerBound, width: int) -> tuple[Terms, LowerBound]:
    """Return the terms and the lower bound for rows that PCA has already projected."""
    origin = Points.of(np.zeros((1, width)))
    plain = cast(BuiltinDistance, fit_distance("euclidean", origin))
    layout = make_lower_bound(plain.terms, plain.origin, plain.missing, origin)
    return plain.terms, layout._replace(
        power=lower_bound.power, stretch=lower_bound.stretch, slack=SLACK
    )


def _is_compiled(kernel: Any, dtype: str) -> bool:
    """Say whether a kernel has machine code for an index of numbers of some type."""
    if (kernel, dtype) not in _compiled:
        at = 2  # where both kinds of index have their points
        if not any(index[at][0].dtype.name == dtype for index, *_ in compiled_signatures(kernel)):
            return False
        _compiled.add((kernel, dtype))
    return True


def _wants_flat(algorithm: str, corpus: Corpus, lower_bound: LowerBound, spread: Spread) -> bool:
    """Say whether the rows get the flat scan. It has no keys, and bounds only sums of squares."""
    if corpus.rules or lower_bound.norm != SQUARES or algorithm in ("scan", "kd_tree"):
        return False
    if algorithm == "flat":
        return lower_bound.width < _FLAT_WIDTHS.stop
    if lower_bound.width not in _FLAT_WIDTHS or spread.is_clustered:
        return False
    # Its scores cost more, which matters little in wide rows. It clips no outlier.
    if lower_bound.width >= 96:
        return spread.dimension >= 7 or spread.is_sparse
    return spread.dimension >= 11 and spread.tail >= 1.35


def _sample_size(lower_bound: LowerBound) -> int:
    return min(max(2**19 // lower_bound.width, 128), 512)


class ScanState(NamedTuple):
    """What the scan stores. It has either a ``tree`` or a ``flat`` layout."""

    lower_bound: LowerBound
    projection: PCAProjection | None
    dimension: float  # the estimated intrinsic dimension
    tree: TreeCodes | None
    flat: FlatCodes | None


class Scan(Searcher[ScanState]):
    """Filters dense rows in 8 bits, and measures only those that pass."""

    state_type = ScanState

    def __init__(self, corpus: Corpus, state: ScanState) -> None:
        super().__init__(corpus, state)
        self.distance = cast(BuiltinDistance, corpus.distance)
        self.lower_bound, self.projection = frozen_record(state.lower_bound), state.projection
        reader = self.distance.terms, self.lower_bound
        if self.projection:
            reader = _projected(self.lower_bound, self.projection.width)
        self.tree = state.tree and TreeScan(corpus, reader, state.tree, state.dimension)
        self.flat = state.flat and FlatScan(corpus, self.lower_bound, state.flat)
        self.for_incomplete: Scan | None = None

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
        # Which layout these rows will get is not known yet, and is often the one used before.
        numbers = corpus.points.numbers
        kernels = [traverse, scan_flat] if numbers.shape[1] in _FLAT_WIDTHS else [traverse]
        return any(_is_compiled(kernel, numbers.dtype.name) for kernel in kernels)

    @classmethod
    def build(cls, corpus: Corpus, rows: Rows, options: BuildOptions) -> Self:
        points, distance, rules = corpus
        assert isinstance(distance, BuiltinDistance)
        lower_bound = make_lower_bound(distance.terms, distance.origin, distance.missing, points)
        bounded, projection = BoundedRows(distance.terms, lower_bound, points, rows), None
        spread = Spread()
        if len(rows) > SMALLEST_LEAF or options.algorithm == "flat":
            sample = bounded.coordinates(bounded.sample(_sample_size(lower_bound)))
            spread = Spread.of(sample)
        repaid = options.n_queries > cls.rebuild_after(corpus, len(rows))
        if repaid and spread.dimension <= _PROJECTED_DIMENSION and options.algorithm != "flat":
            larger = bounded.coordinates(bounded.sample(SAMPLE))
            projection = PCAProjection.learn(larger, len(rows), points.numbers.itemsize)
        if projection:
            projected = projection.of(*bounded, options.n_jobs)
            bounded = BoundedRows(*_projected(lower_bound, projection.width), projected, rows)
            spread = Spread.of(bounded.coordinates(bounded.sample(512)))
        elif _wants_flat(options.algorithm, corpus, lower_bound, spread):
            flat = FlatCodes.build(FlatBasis.of(sample), *bounded, options.n_jobs)
            return cls(corpus, ScanState(lower_bound, None, spread.dimension, None, flat))
        tree = TreeCodes.build(bounded, rules, spread, bool(projection), options)
        return cls(corpus, ScanState(lower_bound, projection, spread.dimension, tree, None))

    def plan(self, queries: Points, allowed: Mask | None, n_jobs: int | None) -> SearchPlan:
        flat, projection, projected = self.flat, self.projection, None
        if (flat or projection) and not queries.are_complete():
            return self._for_incomplete(n_jobs).plan(queries, allowed, n_jobs)
        if flat:
            return flat.plan(allowed)
        if projection:
            every = np.arange(queries.n_rows, dtype=np.int32)
            projected = projection.of(self.distance.terms, self.lower_bound, queries, every, n_jobs)
        assert self.tree
        return self.tree.plan(queries, projected, allowed, n_jobs)

    def _for_incomplete(self, n_jobs: int | None) -> "Scan":
        """Return a tree without PCA: the only layout that can leave a query's coordinate out."""
        if self.for_incomplete is None:
            state = self.state
            rows = state.flat.rows if state.flat else cast(TreeCodes, state.tree).leaves.rows
            options = BuildOptions("scan" if state.flat else "auto", 0, n_jobs)
            self.for_incomplete = Scan.build(self.corpus, np.sort(rows[rows >= 0]), options)
        return self.for_incomplete

    def describe(self) -> str:
        """Name the layout "flat", "kd_tree" or "scan", and give the reason."""
        tree, width = self.state.tree, self.lower_bound.width
        reason = f"intrinsic dimension about {self.state.dimension:.0f} in {width} coordinates"
        if tree is None:
            return f"flat: {reason}, so every row is scanned"
        name = "kd_tree" if tree.leaf_rows <= 2 * SMALLEST_LEAF else "scan"
        count = len(tree.leaves.steps)
        reason += f", so leaves of up to {tree.leaf_rows:,} rows ({count:,} of them)"
        if self.projection:
            reason += f", scanned along {self.projection.width - 1} directions"
        return f"{name}: {reason}"
