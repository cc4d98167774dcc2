"""The walk through a k-d tree, for a block of queries at once.

Queries come sorted by the leaf that they fall in. Each scans that leaf first, which gives it a
good bound, and then climbs, going down into the other half of every node on the way. The list of
queries shrinks as it descends, to those whose reach meets the node's box.
"""

from nearkin._utils.jit import inlined, jit
from nearkin.distances.lower_bounds import allowance
from nearkin.distances.terms import SQUARES, UNEQUAL
from nearkin.search.scan.filter_refine import sift_leaf
from nearkin.search.scan.int8_kernel import QUERIES
from nearkin.search.scan.quantizer import Words
from nearkin.search.scan.tree import box_total
from nearkin.search.scan.workspace import REACH, SLACK, STRETCH, Block, Held, Scratch, refresh


@inlined
def _narrow(held: Held, block: Block, node: int, queries: Words, kept: Words) -> int:
    """List the queries that may have a neighbour below a node, and return how many."""
    tree, norm, width = held.tree, held.sketch.norm, block.at.shape[1]
    low, high, reaches = tree.lows[node], tree.highs[node], block.notes[REACH]
    axis, count = tree.axes[max(tree.parents[node], 0)], 0
    if axis < width and norm != UNEQUAL:  # the coordinate that was cut rules out most, cheaply
        for q in queries:
            kept[count], value = q, block.at[q, axis]
            count += not max(low[axis] - value, value - high[axis]) > reaches[q]
        queries, count = kept[:count], 0
    for q in queries:
        within = reaches[q] * reaches[q] if norm == SQUARES else reaches[q]
        near = box_total(norm, block.at[q], low, high) <= within
        for j in range(len(low) - width):
            near &= (block.limits.low[q, j] <= high[width + j]) & (
                block.limits.high[q, j] >= low[width + j]
            )
        kept[count] = q
        count += near
    return count


@inlined
def _descend(held: Held, block: Block, scratch: Scratch, node: int, start: int, stop: int) -> None:
    """Search everything below a node for a range of the queries."""
    tree, stack, counts = held.tree, scratch.stack, scratch.stack[:, 2]
    counts[0] = 0
    for q in range(start, stop):
        block.lists[0, counts[0]] = q
        counts[0] += block.probes.weights[q] > 0
    stack[0, 0], stack[0, 1], top = node, 0, 1
    while top:
        top -= 1
        node, level = stack[top, 0], stack[top, 1] + 1
        above, queries = block.lists[level - 1, : counts[level - 1]], block.lists[level]
        count = counts[level] = _narrow(held, block, node, above, queries)
        if tree.children[node, 0] == node:
            for first in range(0, count, QUERIES):
                tile = queries[first : min(first + QUERIES, count)]
                sift_leaf(held, block, scratch, tree.leaves[node, 0], tile)
        elif count:
            q, axis, width = queries[count // 2], tree.axes[node], block.at.shape[1]
            value = block.at[q, axis] if axis < width else block.limits.own[q, axis - width]
            nearer = int(value > tree.cuts[node])
            for side in (1 - nearer, nearer):
                stack[top, 0], stack[top, 1] = tree.children[node, side], level
                top += 1


@jit
def walk(held: Held, block: Block, scratch: Scratch) -> None:
    """Offer the pool every row that could matter to a block of queries."""
    tree, homes, count = held.tree, block.homes, len(block.homes)
    for q in range(count):
        stretch, slack = allowance(held.terms, block.probes, held.sketch, q, block.at[q])
        block.notes[STRETCH, q], block.notes[SLACK, q] = stretch, slack
        refresh(held, block, q)
    stop = 0
    while stop < count:
        start, home = stop, homes[stop]
        while stop < count and homes[stop] == home:
            stop += 1
        # The run's own leaf; then the sibling of each node whose last run this is.
        # A lone query starts at the root, since a descent takes its nearer side first.
        node = target = tree.leaf_nodes[home] if count > 1 else 0
        while True:
            _descend(held, block, scratch, target, start, stop)
            if node == 0 or (stop < count and homes[stop] < tree.leaves[node, 1]):
                break
            while start and homes[start - 1] >= tree.leaves[node, 0]:
                start -= 1
            parent = tree.parents[node]
            target = tree.children[parent, 0] + tree.children[parent, 1] - node
            node = parent
