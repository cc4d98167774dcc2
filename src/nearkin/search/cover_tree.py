"""A cover tree: the index that needs only the triangle inequality.

A node is a row with every row below it within its radius. Its children cover those rows with
balls of half that radius, and the first child is the node's own row again, so that its distance is
reused. The tree is built, and searched, a level at a time for all nodes or all queries at once:
the distance sees long lists of pairs, and what the tree saves is how many.

Rows with gaps obey no triangle inequality. They stay outside the tree and are always measured, and
a query with a gap or an unseen level skips nothing.
"""

from typing import Any, Self

import numpy as np

from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.distances import Points
from nearkin.search.neighbourhood import ranges
from nearkin.search.searcher import Corpus, Plan, Searcher
from nearkin.search.top_k import Pool, offer_pairs

_LEAF = 8  # rows that are listed under a node and not covered further
_MOST_CHILDREN = 16  # in many dimensions a true cover would be nearly all the rows
_MARGIN = 1e-7  # for rounding: the haversine formula loses half its digits at the antipode


def _irregular(points: Points) -> Mask:
    found = (points.codes < 0).any(axis=1) | np.isnan(points.places).any(axis=1)
    return np.asarray(found if points.is_sparse else found | ~np.isfinite(points.numbers).all(1))


def _farthest(groups: Ints, distances: Floats, count: int) -> tuple[Floats, Ints]:
    """Return the largest distance in each of ``count`` groups, and where it is."""
    largest, where = np.zeros(count), np.zeros(count, np.int64)
    np.maximum.at(largest, groups, distances)
    found = np.flatnonzero(distances == largest[groups])
    where[groups[found]] = found
    return largest, where


class CoverTree(Searcher):
    """``parts`` holds the nodes level by level, each one's children side by side.

    A node has its row, its radius, its distance from its parent, and its range of children.
    """

    name = "cover_tree"

    @classmethod
    def build(cls, corpus: Corpus, rows: Any) -> Self:
        """Index the given rows."""
        points, distance, _ = corpus

        def apart(centres: Ints, others: Ints) -> Floats:
            order, totals = np.argsort(centres, kind="stable"), np.empty(len(centres))
            used, asked = np.unique(centres[order], return_inverse=True)
            totals[order] = distance.totals(
                points.take(used).frozen(), points, asked, others[order]
            )
            return np.asarray(totals ** (1 / distance.power))

        outside = _irregular(points)[rows]
        inside = rows[~outside].astype(np.int64)
        centres, waiting, offsets = inside[:1], inside[1:], np.zeros(len(inside[:1]))
        nodes = np.zeros(len(waiting), np.int64)  # the node of this level that each row is below
        reach = apart(centres[nodes], waiting)
        levels = []
        while len(centres):
            count = len(centres)
            radii, sizes = _farthest(nodes, reach, count)[0], np.bincount(nodes, minlength=count)
            listed = ((sizes <= _LEAF) | (radii == 0) | np.isinf(radii))[nodes]
            covered = np.unique(nodes[~listed])
            # The children: (parent, row, distance from the parent), each node's own row first.
            born = [(covered, centres[covered], np.zeros(len(covered)))]
            born.append((nodes[listed], waiting[listed], reach[listed]))
            total = len(covered) + int(listed.sum())
            waiting, nodes, reach = waiting[~listed], nodes[~listed], reach[~listed]
            child, nearest = np.searchsorted(covered, nodes), reach.copy()
            for _ in range(_MOST_CHILDREN - 1):  # the farthest row becomes the next child
                largest, where = _farthest(nodes, nearest, count)
                open_ = np.flatnonzero(largest > radii / 2)
                if not len(open_):
                    break
                picks = where[open_]
                born.append((open_, waiting[picks], reach[picks]))
                slot = np.full(count, -1)
                slot[open_] = np.arange(len(open_))
                child[picks], nearest[picks] = -1, 0
                bound = np.abs(reach - reach[where[nodes]])
                tried = np.flatnonzero((slot[nodes] >= 0) & (bound < nearest))
                found = apart(waiting[picks][slot[nodes[tried]]], waiting[tried])
                moved = tried[found < nearest[tried]]
                nearest[tried] = np.minimum(found, nearest[tried])
                child[moved], total = total + slot[nodes[moved]], total + len(open_)
            parents, children, steps = map(np.concatenate, zip(*born, strict=True))
            levels.append((centres, radii, offsets, np.bincount(parents, minlength=count)))
            order = np.argsort(parents, kind="stable")
            centres, offsets, left = children[order], steps[order], child >= 0
            waiting, nodes, reach = waiting[left], np.argsort(order)[child[left]], nearest[left]
        empty = np.empty(0, np.int64), np.empty(0), np.empty(0), np.empty(0, np.int64)
        names = "rows", "radii", "offsets", "counts"
        parts = dict(zip(names, map(np.concatenate, zip(empty, *levels, strict=True)), strict=True))
        firsts = 1 + np.cumsum(parts["counts"]) - parts["counts"]
        return cls(corpus, parts | {"firsts": firsts, "outside": rows[outside]})

    def plan(self, queries: Points, allowed: Mask | None, n_jobs: int | None) -> Plan:
        (points, distance, _), parts = self.corpus, self.parts
        rows, radii, offsets = parts["rows"], parts["radii"], parts["offsets"]
        live = np.ones(points.n_rows, bool) if allowed is None else allowed
        outside = parts["outside"][live[parts["outside"]]]

        def fill(block: Points, _: Any, pool: Pool) -> None:
            usable = np.flatnonzero(distance.usable(block))
            asked = np.repeat(usable, len(outside))
            self.corpus.measure_into(pool, block, asked, np.tile(outside, len(usable)))
            regular = ~_irregular(block)

            def matter(asked: Ints, far: Floats, cover: Floats) -> Mask:
                """Say where a ball of radius ``cover``, ``far`` away, may hold a neighbour."""
                bound = pool.bounds[asked] ** (1 / distance.power)
                with np.errstate(invalid="ignore"):
                    beyond = far - cover > bound + _MARGIN * (far + cover)
                return ~(beyond & regular[asked])

            asked = usable if len(rows) else usable[:0]
            nodes, fresh = np.zeros(len(asked), np.int64), np.ones(len(asked), bool)
            reach = np.empty(len(asked))
            while len(asked):
                pairs = asked[fresh], rows[nodes[fresh]]
                totals = distance.totals(block, points, *pairs)
                reach[fresh] = totals ** (1 / distance.power)
                kept = live[pairs[1]] & self.corpus.eligible(block, *pairs)
                offer_pairs(pool, pairs[0][kept], pairs[1][kept], totals[kept])
                counts = parts["counts"][nodes] * matter(asked, reach, radii[nodes])
                children = ranges(parts["firsts"][nodes], counts)
                asked, reach = np.repeat(asked, counts), np.repeat(reach, counts)
                parents = np.repeat(nodes, counts)
                sides = reach, offsets[children]
                cover = np.minimum(*sides) + radii[children]
                kept = matter(asked, np.maximum(*sides), cover)
                asked, nodes, reach = asked[kept], children[kept], reach[kept]
                fresh = rows[nodes] != rows[parents[kept]]

        return Plan(fill, 2**20 // points.n_rows + 1, 0.0)
