"""Split a categorical column of many levels into the query's own level and all the others.

A query of a rare level finds fewer than k rows of its own, and then ties with every level that
costs the same to mismatch. Once its own level is searched separately, those other levels can be
treated as one, so their rows form large groups that `row_groups` handles cheaply.
"""

from dataclasses import replace

import numpy as np

from nearkin._utils.jit import frozen_record
from nearkin._utils.typing import Ints
from nearkin.distances import Points
from nearkin.distances.metrics import BuiltinDistance
from nearkin.distances.terms import Terms
from nearkin.search.constraints import Rule
from nearkin.search.searcher import Corpus

MANY_LEVELS = 128
"""A column is split only if at least so many of its levels cost the same as another."""


def first_of_equal_cost(terms: Terms, column: int) -> Ints:
    """Return, for each level of a column of codes, the first level that costs as much."""
    costs = terms.level_terms[terms.level_starts[column] : terms.level_starts[column + 1]]
    _, firsts, labels = np.unique(costs, return_index=True, return_inverse=True)
    return firsts[labels]


def relabelled(points: Points, column: int, labels: Ints) -> Points:
    """Return training rows with each level of a column replaced by its label."""
    codes, old = points.codes.copy(), points.codes[:, column]
    codes[:, column] = np.where(old < 0, old, labels[old])
    return points._replace(codes=codes)


def with_level_key(points: Points, column: int) -> Points:
    """Return rows or queries with their level in a column as one more key."""
    return points._replace(keys=np.column_stack([points.keys, points.codes[:, column]]))


def split(corpus: Corpus, column: int) -> tuple[Corpus, Corpus]:
    """Return the rows of a query's own level, and all the others, for queries `with_level_key`.

    In the second, the column gains a copy of each level, at the same cost. A row holds the first
    copy of its cost, which no query matches, so its distance is that of a mismatch.
    """
    points, distance, rules = corpus
    assert isinstance(distance, BuiltinDistance)
    terms, keyed = distance.terms, with_level_key(points, column)
    start, end = terms.level_starts[column : column + 2]
    starts = terms.level_starts.copy()
    starts[column + 1 :] += end - start
    costs = np.insert(terms.level_terms, end, terms.level_terms[start:end])
    doubled = frozen_record(terms._replace(level_starts=starts, level_terms=costs))
    merged = relabelled(keyed, column, first_of_equal_cost(terms, column) + (end - start))
    return (
        Corpus(keyed, distance, (*rules, Rule("same"))),
        Corpus(merged, replace(distance, terms=doubled), (*rules, Rule("different"))),
    )
