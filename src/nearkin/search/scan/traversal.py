"""Traverse the k-d tree for a block of queries at once, from the bottom up.

Queries come sorted by the leaf that they fall in. Each searches that leaf first, which gives it a
good bound. It then climbs to the root, descending into the sibling of every node on the way. A
descent carries a list of queries, and drops those whose search radius misses a node's box.
"""

from nearkin._utils.jit import inlined, jit
from nearkin.distances.lower_bounds import query_tolerance
from nearkin.distances.terms import SQUARES, UNEQUAL
from nearkin.search.scan.filter_refine import search_leaf
from nearkin.search.scan.int8_kernel import QUERIES
from nearkin.search.scan.quantizer import Words
from nearkin.search.scan.tree import box_total
from nearkin.search.scan.workspace import (
    RADIUS,
    SLACK,
    STRETCH,
    QueryBlock,
    ScanIndex,
    ScanScratch,
    update_radius,
)


@inlined
def _queries_reaching(
    index: ScanIndex, block: QueryBlock, node: int, queries: Words, kept: Words
) -> int:
    """List the queries that may have a neighbour below a node, and return how many."""
    tree, norm, width = index.tree, index.lower_bound.norm, block.coordinates.shape[1]
    low, high, radii = tree.lows[node], tree.highs[node], block.radii[RADIUS]
    axis, count = tree.axes[max(tree.parents[node], 0)], 0
    if axis < width and norm != UNEQUAL:  # the coordinate that was cut rules out most, cheaply
        for q in queries:
            kept[count], value = q, block.coordinates[q, axis]
            count += not max(low[axis] - value, value - high[axis]) > radii[q]
        queries, count = kept[:count], 0
    for q in queries:
        within = radii[q] * radii[q] if norm == SQUARES else radii[q]
        near = box_total(norm, block.coordinates[q], low, high) <= within
        for j in range(len(low) - width):
            near &= (block.limits.low[q, j] <= high[width + j]) & (
                block.limits.high[q, j] >= low[width + j]
            )
        kept[count] = q
        count += near
    return count


@inlined
def _descend(
    index: ScanIndex, block: QueryBlock, scratch: ScanScratch, node: int, start: int, stop: int
) -> None:
    """Search everything below a node for a range of the queries."""
    tree, stack, counts = index.tree, scratch.stack, scratch.stack[:, 2]
    counts[0] = 0
    for q in range(start, stop):
        block.active[0, counts[0]] = q
        counts[0] += block.prepared.weights[q] > 0
    stack[0, 0], stack[0, 1], top = node, 0, 1
    while top:
        top -= 1
        node, level = stack[top, 0], stack[top, 1] + 1
        above, queries = block.active[level - 1, : counts[level - 1]], block.active[level]
        count = counts[level] = _queries_reaching(index, block, node, above, queries)
        if tree.children[node, 0] == node:
            for first in range(0, count, QUERIES):
                tile = queries[first : min(first + QUERIES, count)]
                search_leaf(index, block, scratch, tree.leaves[node, 0], tile)
        elif count:
            q, axis, width = queries[count // 2], tree.axes[node], block.coordinates.shape[1]
            value = (
                block.coordinates[q, axis] if axis < width else block.limits.own[q, axis - width]
            )
            nearer = int(value > tree.cuts[node])
            for side in (1 - nearer, nearer):
                stack[top, 0], stack[top, 1] = tree.children[node, side], level
                top += 1


@jit
def traverse(index: ScanIndex, block: QueryBlock, scratch: ScanScratch) -> None:
    """Offer the top-k every row that could be a neighbour of a block of queries."""
    tree, leaf_ids, count = index.tree, block.leaf_ids, len(block.leaf_ids)
    for q in range(count):
        stretch, slack = query_tolerance(
            index.terms, block.prepared, index.lower_bound, q, block.coordinates[q]
        )
        block.radii[STRETCH, q], block.radii[SLACK, q] = stretch, slack
        update_radius(index, block, q)
    stop = 0
    while stop < count:
        start, leaf_id = stop, leaf_ids[stop]
        while stop < count and leaf_ids[stop] == leaf_id:
            stop += 1
        # The run's own leaf; then the sibling of each node whose last run this is.
        # A lone query starts at the root, since a descent takes its nearer side first.
        node = target = tree.leaf_nodes[leaf_id] if count > 1 else 0
        while True:
            _descend(index, block, scratch, target, start, stop)
            if node == 0 or (stop < count and leaf_ids[stop] < tree.leaves[node, 1]):
                break
            while start and leaf_ids[start - 1] >= tree.leaves[node, 0]:
                start -= 1
            parent = tree.parents[node]
            target = tree.children[parent, 0] + tree.children[parent, 1] - node
            node = parent
