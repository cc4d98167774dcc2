"""A cover tree (Beygelzimer, Kakade and Langford, 2006), which needs only a true metric.

A node is a row with every row below it within its radius. Its children cover those rows with
balls of half that radius, and the first child is the node's own row again, so that its distance is
reused. The tree is built, and searched, a level at a time for all nodes or all queries at once:
the distance sees long lists of pairs, and what the tree saves is how many.

Rows with missing values obey no triangle inequality. They stay outside the tree and are always
measured, and a query with a missing value or an unseen category skips nothing.
"""

from typing import NamedTuple, Self

import numpy as np

from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.distances import Points
from nearkin.search.neighbourhood import ranges
from nearkin.search.searcher import BuildOptions, Corpus, Rows, Searcher, SearchPlan
from nearkin.search.top_k import TopK, offer_pairs

_LEAF = 8  # rows that are listed under a node and not covered further
_MOST_CHILDREN = 16  # in many dimensions a true cover would be nearly all the rows
_MARGIN = 1e-7  # for rounding: the haversine formula loses half its digits at the antipode


def _has_missing(points: Points) -> Mask:
    missing = (points.codes < 0).any(axis=1) | np.isnan(points.places).any(axis=1)
    return np.asarray(
        missing if points.is_sparse else missing | ~np.isfinite(points.numbers).all(1)
    )


def _farthest(groups: Ints, distances: Floats, count: int) -> tuple[Floats, Ints]:
    """Return the largest distance in each of ``count`` groups, and where it is."""
    largest, where = np.zeros(count), np.zeros(count, np.int64)
    np.maximum.at(largest, groups, distances)
    at_largest = np.flatnonzero(distances == largest[groups])
    where[groups[at_largest]] = at_largest
    return largest, where


class CoverNodes(NamedTuple):
    """A cover tree's nodes, level by level, with each node's children side by side."""

    rows: Ints  # the training row at each node
    radii: Floats  # the distance within which all the rows below it lie
    offsets: Floats  # its distance from its parent
    counts: Ints  # its number of children
    firsts: Ints  # its first child
    outside: Rows  # the rows with missing values, which are in no node


class CoverTree(Searcher[CoverNodes]):
    """Skips the rows that the triangle inequality shows to be too far."""

    state_type = CoverNodes

    @classmethod
    def build(cls, corpus: Corpus, rows: Rows, options: BuildOptions) -> Self:
        points, distance, _ = corpus

        def distances_between(centres: Ints, others: Ints) -> Floats:
            order, totals = np.argsort(centres, kind="stable"), np.empty(len(centres))
            used, query_indices = np.unique(centres[order], return_inverse=True)
            totals[order] = distance.totals(
                points.take(used).frozen(), points, query_indices, others[order]
            )
            return np.asarray(totals ** (1 / distance.power))

        outside = _has_missing(points)[rows]
        inside = rows[~outside].astype(np.int64)
        centres, pending, offsets = inside[:1], inside[1:], np.zeros(len(inside[:1]))
        nodes = np.zeros(len(pending), np.int64)  # the node of this level that each row is below
        distances = distances_between(centres[nodes], pending)
        levels = []
        while len(centres):
            count = len(centres)
            radii, sizes = (
                _farthest(nodes, distances, count)[0],
                np.bincount(nodes, minlength=count),
            )
            listed = ((sizes <= _LEAF) | (radii == 0) | np.isinf(radii))[nodes]
            covered = np.unique(nodes[~listed])
            # The children: (parent, row, distance from the parent), each node's own row first.
            new_children = [(covered, centres[covered], np.zeros(len(covered)))]
            new_children.append((nodes[listed], pending[listed], distances[listed]))
            total = len(covered) + int(listed.sum())
            pending, nodes, distances = pending[~listed], nodes[~listed], distances[~listed]
            child, nearest = np.searchsorted(covered, nodes), distances.copy()
            for _ in range(_MOST_CHILDREN - 1):  # the farthest row becomes the next child
                largest, where = _farthest(nodes, nearest, count)
                open_ = np.flatnonzero(largest > radii / 2)
                if not len(open_):
                    break
                picks = where[open_]
                new_children.append((open_, pending[picks], distances[picks]))
                slot = np.full(count, -1)
                slot[open_] = np.arange(len(open_))
                child[picks], nearest[picks] = -1, 0
                bound = np.abs(distances - distances[where[nodes]])
                tried = np.flatnonzero((slot[nodes] >= 0) & (bound < nearest))
                measured = distances_between(pending[picks][slot[nodes[tried]]], pending[tried])
                moved = tried[measured < nearest[tried]]
                nearest[tried] = np.minimum(measured, nearest[tried])
                child[moved], total = total + slot[nodes[moved]], total + len(open_)
            parents, children, steps = map(np.concatenate, zip(*new_children, strict=True))
            levels.append((centres, radii, offsets, np.bincount(parents, minlength=count)))
            order = np.argsort(parents, kind="stable")
            centres, offsets, left = children[order], steps[order], child >= 0
            pending, nodes, distances = pending[left], np.argsort(order)[child[left]], nearest[left]
        empty = np.empty(0, np.int64), np.empty(0), np.empty(0), np.empty(0, np.int64)
        centres, radii, offsets, counts = map(np.concatenate, zip(empty, *levels, strict=True))
        firsts = 1 + np.cumsum(counts) - counts
        return cls(corpus, CoverNodes(centres, radii, offsets, counts, firsts, rows[outside]))

    def plan(self, queries: Points, allowed: Mask | None, n_jobs: int | None) -> SearchPlan:
        (points, distance, _), tree = self.corpus, self.state
        rows, radii, offsets = tree.rows, tree.radii, tree.offsets
        live = np.ones(points.n_rows, bool) if allowed is None else allowed
        outside = tree.outside[live[tree.outside]]

        def fill(block: Points, _: Ints, top_k: TopK) -> None:
            usable = np.flatnonzero(distance.usable(block))
            query_indices = np.repeat(usable, len(outside))
            self.corpus.measure_into(top_k, block, query_indices, np.tile(outside, len(usable)))
            complete = ~_has_missing(block)

            def may_hold_neighbour(query_indices: Ints, far: Floats, cover: Floats) -> Mask:
                """Say where a ball of radius ``cover``, ``far`` away, may hold a neighbour."""
                bound = top_k.bounds[query_indices] ** (1 / distance.power)
                with np.errstate(invalid="ignore"):
                    too_far = far - cover > bound + _MARGIN * (far + cover)
                return ~(too_far & complete[query_indices])

            query_indices = usable if len(rows) else usable[:0]
            nodes, fresh = np.zeros(len(query_indices), np.int64), np.ones(len(query_indices), bool)
            distances = np.empty(len(query_indices))
            while len(query_indices):
                pairs = query_indices[fresh], rows[nodes[fresh]]
                totals = distance.totals(block, points, *pairs)
                distances[fresh] = totals ** (1 / distance.power)
                kept = live[pairs[1]] & self.corpus.eligible(block, *pairs)
                offer_pairs(top_k, pairs[0][kept], pairs[1][kept], totals[kept])
                counts = tree.counts[nodes] * may_hold_neighbour(
                    query_indices, distances, radii[nodes]
                )
                children = ranges(tree.firsts[nodes], counts)
                query_indices, distances = (
                    np.repeat(query_indices, counts),
                    np.repeat(distances, counts),
                )
                parents = np.repeat(nodes, counts)
                sides = distances, offsets[children]
                cover = np.minimum(*sides) + radii[children]
                kept = may_hold_neighbour(query_indices, np.maximum(*sides), cover)
                query_indices, nodes, distances = (
                    query_indices[kept],
                    children[kept],
                    distances[kept],
                )
                fresh = rows[nodes] != rows[parents[kept]]

        return SearchPlan(fill, 2**20 // points.n_rows + 1, 0.0)
