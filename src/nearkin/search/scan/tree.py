"""A k-d tree (Bentley, 1975) over the lower bound's coordinates and the constraints' keys.

The cuts are chosen on a sample and every row is then routed through them, so building costs two
passes over the rows and no copy of them. A cut falls where 2-means on its coordinate puts it,
which keeps clusters whole. Nodes are numbered in preorder, so a node's leaves are consecutive.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearkin._utils import simd
from nearkin._utils.jit import aligned, inlined, jit
from nearkin._utils.parallel import balanced_spans, run_tasks
from nearkin._utils.simd import WIDTH, broadcast, padded, read, where
from nearkin._utils.typing import Floats, Ints
from nearkin.distances.lower_bounds import LowerBound, bound_coordinates
from nearkin.distances.points import Points
from nearkin.distances.terms import Terms, combine_simd, reduce_terms, term

DEEPEST = 64
_BATCH = 64  # rows that go down together, so that their steps overlap
Nodes = NDArray[np.int32]


class KDTree(NamedTuple):
    """The nodes, as parallel arrays. Axes past the padded coordinates are constraint keys."""

    axes: Nodes
    cuts: Floats
    children: Nodes  # (nodes, 2); a leaf is both of its own
    parents: Nodes
    leaves: Nodes  # (nodes, 2) the range of leaves below
    leaf_nodes: Nodes  # (leaves,)
    lows: Floats  # (nodes, axes) the box around the rows below...
    highs: Floats  # ...which quantizing the leaves fills in

    @classmethod
    def grow(cls, sample: Floats, windows: Floats, per_leaf: int) -> Self:
        """Cut a sample of coordinates and keys until ``per_leaf`` rows of it are left in a leaf.

        A key is cut first, for as long as it spans more than 1.5 times its window.
        """
        capacity, width = 2 * len(sample), sample.shape[1]
        axes, parents = np.zeros(capacity, np.int32), np.zeros(capacity, np.int32)
        children, leaves = np.empty((capacity, 2), np.int32), np.empty((capacity, 2), np.int32)
        cuts, boxes = np.zeros(capacity), np.empty((0, 0))
        tree = cls(
            axes, cuts, children, parents, leaves, np.empty(capacity, np.int32), boxes, boxes
        )
        scratch = (
            np.arange(len(sample)),
            np.empty(len(sample)),
            np.empty((DEEPEST + 2, 4), np.int64),
        )
        count = _grow(tree, sample, windows, per_leaf, np.empty(width), *scratch)
        nodes = (part[:count].copy() for part in (axes, cuts, children, parents, leaves))
        lows, highs = aligned((2, count, width))
        lows[:], highs[:] = np.inf, -np.inf
        return cls(*nodes, tree.leaf_nodes[: (count + 1) // 2].copy(), lows, highs)  # type: ignore[call-arg, arg-type]

    def route(
        self,
        terms: Terms,
        lower_bound: LowerBound,
        points: Points,
        rows: Any,
        query: bool,
        n_jobs: int | None,
    ) -> NDArray[Any]:
        """Return the leaf of each of ``rows``; None stands for them all."""
        count = points.n_rows if rows is None else len(rows)
        leaf_ids = np.zeros(count, np.uint16 if len(self.leaf_nodes) < 2**16 else np.int32)

        def work(span: slice) -> None:
            some = np.arange(span.start, span.stop, dtype=np.int32) if rows is None else rows[span]
            scratch = aligned((_BATCH, padded(lower_bound.width))), np.empty(_BATCH, np.int32)
            _route(self, terms, lower_bound, points, some, query, leaf_ids[span], *scratch)

        if len(self.axes) > 1:
            run_tasks(
                work, balanced_spans(count, (lower_bound.width + 32) * 4e-10, n_jobs, 2**16), n_jobs
            )
        return leaf_ids

    def gather(self, leaf_ids: NDArray[Any], multiple: int = 1) -> tuple[Nodes, Ints]:
        """Sort positions by their ``leaf_ids`` (a counting sort); also return each leaf's start.

        Each leaf's list is padded with -1 to a ``multiple``.
        """
        starts = np.zeros(len(self.leaf_nodes) + 1, np.int64)
        _count(leaf_ids, starts[1:])
        starts = np.cumsum(-(-starts // multiple) * multiple)
        positions = np.full(starts[-1], -1, np.int32)
        _scatter(leaf_ids, starts.copy(), positions)
        return positions, starts


@jit
def _count(leaf_ids: Any, counts: Ints) -> None:
    for leaf_id in leaf_ids:
        counts[leaf_id] += 1


@jit
def _scatter(leaf_ids: Any, free: Ints, positions: Nodes) -> None:
    for i, leaf_id in enumerate(leaf_ids):
        positions[free[leaf_id]] = i
        free[leaf_id] += 1


@inlined
def norm_term(norm: int, difference: Any) -> Any:
    """Return what each of eight differences adds to a total under a norm."""
    return term(norm, 1.0, difference, broadcast(1.0))


@inlined
def to_interval(point: Any, low: Any, high: Any) -> Any:
    """Return how far eight coordinates lie outside their intervals; 0 for NaN."""
    return simd.maximum(low - point, simd.maximum(point - high, 0.0))


@inlined
def box_total(norm: int, coordinates: Floats, low: Floats, high: Floats) -> float:
    """Return the total from a point to a box."""
    totals = broadcast(0.0)
    for j in range(0, len(coordinates), WIDTH):
        outside = to_interval(read(coordinates, j), read(low, j), read(high, j))
        totals = combine_simd(norm, totals, norm_term(norm, outside))
    return reduce_terms(norm, totals)


@inlined
def variance_along(sample: Floats, rows: Any, j: int) -> Any:
    """Return the variance of coordinates ``j`` to ``j + 7`` over some rows, ignoring NaN."""
    count = sums = squares = broadcast(0.0)
    for row in rows:
        values = read(sample[row], j)
        count = count + where(values == values, 1.0, 0.0)
        sums = sums + where(values == values, values, 0.0)
    mean = sums / count
    for row in rows:
        offset = read(sample[row], j) - mean
        squares = squares + simd.maximum(offset * offset, 0.0)
    return simd.maximum(squares / count, 0.0)


@inlined
def _best_axis(sample: Floats, rows: Any, windows: Floats, variances: Floats) -> int:
    """Return a key that spans several query windows, else the axis of most variance, else -1."""
    first_key = sample.shape[1] - len(windows)
    axis, best = -1, 1.5
    for j in range(len(windows)):
        low, high = np.inf, -np.inf
        for row in rows:
            key = sample[row, first_key + j]
            low, high = key if key < low else low, key if key > high else high
        if high > low and (high - low) / windows[j] > best:
            axis, best = first_key + j, (high - low) / windows[j]
    if axis >= 0:
        return axis
    for stride in (len(rows) // 128 + 1, 1):  # all of them only if a few show no spread
        best = 0.0
        for j in range(0, first_key, WIDTH):
            simd.write(variances, j, variance_along(sample, rows[::stride], j))
        for j in range(first_key):
            if variances[j] > best:
                axis, best = j, variances[j]
        if axis >= 0:
            break
    return axis


@inlined
def _sides(values: Floats, cut: float) -> tuple[float, float, float]:
    """Return the share of the values above a cut, and the mean on each side."""
    below = above = under = over = 0.0
    for value in values:
        under, over = under + (value <= cut), over + (value > cut)
        below += value - cut if value <= cut else 0.0
        above += value - cut if value > cut else 0.0
    return over / len(values), cut + below / under, cut + above / over


@inlined
def _best_cut(values: Floats, least: float) -> float:
    """Return a cut by 2-means in one dimension, leaving each side a ``least`` share of values."""
    cut = np.nan
    for value in values:
        if not math.isnan(value):
            cut = value
            break
    share, below, above = _sides(values, cut)
    cut = below if share == 0 else below + (above - below) * share  # the mean
    for _ in range(3):  # towards two means, for as long as each side has the least share
        share, below, above = _sides(values, cut)
        moved = (below + above) / 2
        if not least <= _sides(values, moved)[0] <= 1 - least:
            break
        cut = moved
    return cut


@jit
def _grow(
    tree: KDTree,
    sample: Floats,
    windows: Floats,
    per_leaf: int,
    variances: Floats,
    order: Any,
    values: Floats,
    stack: Any,
) -> int:
    """Fill in the nodes and return how many. The stack holds (start, stop, parent, depth)."""
    stack[0, 0], stack[0, 1], stack[0, 2], stack[0, 3] = 0, len(sample), -1, 0
    top, nodes, leaves = 1, 0, 0
    while top:
        top, node, nodes = top - 1, nodes, nodes + 1
        start, stop, parent, depth = stack[top, 0], stack[top, 1], stack[top, 2], stack[top, 3]
        tree.parents[node], tree.leaves[node, 0] = parent, leaves
        tree.children[node, 0] = tree.children[node, 1] = node
        if parent >= 0:
            tree.children[parent, int(node != parent + 1)] = node
        rows, left, axis = order[start:stop], 0, -1
        if len(rows) > per_leaf and depth < DEEPEST:
            axis = _best_axis(sample, rows, windows, variances)
        if axis >= 0:
            for i in range(len(rows)):
                values[i] = sample[rows[i], axis]
            # Shaving off a column's few outliers tightens the box of all the other rows.
            least = min(max(per_leaf / 2 / len(rows), 0.02), 0.125) if depth < 40 else 0.125
            tree.axes[node], tree.cuts[node] = axis, _best_cut(values[: len(rows)], least)
            for i in range(len(rows)):
                rows[i], rows[left] = rows[left], rows[i]
                left += not values[i] > tree.cuts[node]
        if 0 < left < len(rows):
            for first, last in ((start + left, stop), (start, start + left)):
                stack[top, 0], stack[top, 1], stack[top, 2] = first, last, node
                stack[top, 3], top = depth + 1, top + 1
        else:
            tree.leaf_nodes[leaves], leaves = node, leaves + 1
            tree.leaves[node, 1] = leaves
    for node in range(nodes - 1, -1, -1):
        tree.leaves[node, 1] = tree.leaves[tree.children[node, 1], 1]
    return nodes


@jit
def _route(
    tree: KDTree,
    terms: Terms,
    lower_bound: LowerBound,
    points: Points,
    rows: Any,
    query: bool,
    leaf_ids: Any,
    coordinates: Floats,
    nodes: Nodes,
) -> None:
    """Write the leaf of each row, taking a batch of rows down the tree together."""
    width = coordinates.shape[1]
    for start in range(0, len(rows), _BATCH):
        batch = rows[start : start + _BATCH]
        bound_coordinates(terms, lower_bound, points, batch, query, coordinates)
        for i in range(len(batch)):
            nodes[i] = 0
        moved = 1
        while moved:
            moved = 0
            for i in range(len(batch)):
                node = np.uint32(nodes[i])
                axis = np.uint32(tree.axes[node])
                value = (
                    coordinates[i, axis] if axis < width else points.keys[batch[i], axis - width]
                )
                nodes[i] = tree.children[node, np.uint32(value > tree.cuts[node])]
                moved |= nodes[i] ^ np.int32(node)
        for i in range(len(batch)):
            leaf_ids[start + i] = tree.leaves[nodes[i], 0]


@jit
def fill_inner_boxes(tree: KDTree) -> None:
    """Give each inner node the box around its children's."""
    for node in range(len(tree.axes) - 1, -1, -1):
        left, right = tree.children[node, 0], tree.children[node, 1]
        for j in range(tree.lows.shape[1]):
            tree.lows[node, j] = min(tree.lows[left, j], tree.lows[right, j])
            tree.highs[node, j] = max(tree.highs[left, j], tree.highs[right, j])
