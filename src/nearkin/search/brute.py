"""Measure every row. For a few queries this is quicker than building anything."""

from typing import Any

import numpy as np

from nearkin._utils.jit import jit
from nearkin._utils.typing import Floats, Mask
from nearkin.distances import Points
from nearkin.distances.metrics import BuiltinDistance
from nearkin.distances.terms import Probes, Terms, measure
from nearkin.search.constraints import Limits, eligible
from nearkin.search.searcher import Corpus, Plan, Searcher
from nearkin.search.top_k import Pool, offer

_ROWS = 256  # measured for every query of a block while they are in the cache


def pair_seconds(points: Points) -> float:
    """Estimate what it costs to measure one pair."""
    _, c, g, _ = widths = [block.shape[1] for block in points]
    return float(1e-9 * (5 + widths[0] / 8 + 1.5 * c + 15 * g))


class Direct(Searcher):
    """``parts`` holds the rows to measure."""

    name = "direct"

    @classmethod
    def build(cls, corpus: Corpus, rows: Any) -> "Direct":
        """Make one for the given rows."""
        return cls(corpus, {"rows": rows})

    def plan(self, queries: Points, allowed: Mask | None, n_jobs: int | None) -> Plan:
        (points, distance, rules), rows = self.corpus, self.parts["rows"]
        rows = np.require(rows if allowed is None else rows[allowed[rows]], requirements="W")

        def by_pairs(block: Points, _: Any, pool: Pool) -> None:
            asked = np.repeat(np.arange(block.n_rows), len(rows))
            self.corpus.measure_into(pool, block, asked, np.tile(rows, block.n_rows))

        if not isinstance(distance, BuiltinDistance) or distance.is_sparse:
            return Plan(by_pairs, 2**16 // (len(rows) + 1) + 1, 0.0)

        def compiled(block: Points, _: Any, pool: Pool) -> None:
            probes, limits = distance.probes(block), Limits.of(rules, block.keys)
            scratch = np.empty(_ROWS, np.int32), np.empty(_ROWS)
            _measure_all(distance.terms, probes, limits, points, rows, pool, *scratch)

        return Plan(
            compiled, 2**17 // (points.numbers.shape[1] + 64) + 1, len(rows) * pair_seconds(points)
        )


@jit
def _measure_all(
    terms: Terms,
    probes: Probes,
    limits: Limits,
    points: Points,
    rows: Any,
    pool: Pool,
    kept: Any,
    totals: Floats,
) -> None:
    for start in range(0, len(rows), _ROWS):
        for q in range(len(pool.sizes)):
            if probes.weights[q] == 0:
                continue
            some = rows[start : start + _ROWS]
            if points.keys.shape[1]:
                count = 0
                for row in some:
                    kept[count] = row
                    count += eligible(limits, q, points.keys[row])
                some = kept[:count]
            measure(terms, probes, q, points, some, totals)
            offer(pool, q, some, totals)
