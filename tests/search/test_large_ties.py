"""Rows that a query cannot tell apart are searched as groups, with the same neighbours."""

import numpy as np
import pytest
from search import naive_search as naive
from search.search_cases import RULES, held_groups

from nearkin.distances import Points, Scales, fit_distance
from nearkin.search import Index, Rule, SearchRequest
from nearkin.search.equidistant import patterns


def tied_case(rng, n, n_queries, n_levels):
    """Return rows, queries and scales: a continuous column, a whole one, categories, a place."""
    total = n + n_queries
    numbers = np.column_stack([rng.normal(size=total), rng.integers(0, 3, total)])
    codes = (rng.random((total, rng.integers(1, 3))) ** 2 * n_levels).astype(int)
    places = rng.integers(0, 2, (total, 2 * rng.integers(2))) * 10.0
    rate = rng.choice([0, 0.1])
    numbers[rng.random(numbers.shape) < rate] = np.nan
    codes[rng.random(codes.shape) < rate] = -1
    places[rng.random(total) < rate] = np.nan
    numbers[n:, 0] = rng.choice([np.nan, np.nan, np.inf, 0.3], n_queries)
    codes[n:, 0] = rng.choice([0, 1, -1, -2], n_queries)
    g, heights = places.shape[1] // 2, tuple(rng.choice([1.0, 2], (codes.shape[1], n_levels)))
    weights = np.append(rng.choice([0, 1.0]), np.ones(1 + len(heights) + g))
    scales = Scales(np.ones(2), heights, np.full(g, 1e-3), weights, np.full(2, 2**0.5))
    return Points.of(numbers, codes, places), scales


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "hamming", "gower"])
@pytest.mark.parametrize("n_levels", [3, 30])
def test_grouped_rows_give_what_the_naive_search_finds(metric, n_levels, monkeypatch):
    monkeypatch.setattr(patterns, "MANY_LEVELS", 5)
    monkeypatch.setattr(patterns, "LARGE_TIE", 0)
    monkeypatch.setattr(patterns, "_FEWEST_PAIRS", 0)
    monkeypatch.setattr(patterns, "_ROWS_PER_ENTRY", 1e9)
    p = {"euclidean": 2, "chebyshev": np.inf}.get(metric, 1)
    for seed in range(25):
        rng, n, n_queries = np.random.default_rng([seed, len(metric)]), 120, 6
        points, scales = tied_case(rng, n, n_queries, n_levels)
        rules = [rule for rule in [*RULES[:5], Rule("different")] if rng.random() < 0.3]
        spans = [2 if rule.kind == "same" else rng.choice([4, 12, 60]) for rule in rules]
        keys = np.floor(rng.random((points.n_rows, len(rules))) ** 2 * spans) - 2
        keys[rng.random(keys.shape) < 0.02] = np.nan
        points = points._replace(keys=keys)
        train = points.take(slice(n))
        queries = points.take(np.r_[n : n + n_queries, :3])
        leave_out = np.r_[np.full(n_queries, -1), :3]
        allowed = rng.random(n) < rng.choice([0.5, 1])
        k = int(rng.choice([1, 2, 5, 40, n]))
        index = Index(train, fit_distance(metric, train, scales, p), rules)
        neighbours = index.search(
            SearchRequest(queries, k, leave_out=leave_out, allowed=allowed, next_distance=True)
        )
        for q, (held, nearest) in enumerate(
            zip(held_groups(neighbours), neighbours.nearest(-1)[1], strict=True)
        ):
            every = naive.distances(metric, p, train, queries.take([q]), scales)
            eligible = naive.eligible(rules, train.keys, queries.keys[q])
            every[~(eligible & allowed & (np.arange(n) != leave_out[q]))] = np.nan
            groups, next_one = naive.tie_groups(every, k)
            assert [rows for _, rows in held] == [rows for _, rows in groups], (seed, q)
            lowest = [row for _, rows in groups for row in rows][:k]
            assert nearest[nearest >= 0].tolist() == lowest, (seed, q)
            found, wanted = ([d for d, _ in some] for some in (held, groups))
            np.testing.assert_allclose(
                [*found, neighbours.next_distances[q]], [*wanted, next_one], rtol=1e-9
            )


@pytest.mark.parametrize(
    "rules",
    [
        [],
        [Rule("different")],
        [Rule("before")],
        [Rule("within", 500)],
        [Rule("within_share", 0.5)],
        [Rule("different"), Rule("before")],
        [Rule("different"), Rule("different")],
    ],
    ids=lambda rules: "+".join(rule.kind for rule in rules),
)
@pytest.mark.parametrize("cause", ["missing", "unseen", "weightless", "copies"])
def test_a_tie_of_thousands_of_rows_takes_a_few_entries(cause, rules):
    rng, n = np.random.default_rng(0), 12_000
    numbers = rng.normal(size=(n, 1)) * (cause != "copies") + 0.0
    keys = rng.integers(1, 4000, (n, len(rules)))
    train = Points.of(numbers, rng.integers(0, 3, (n, 1)), keys=keys)
    scales = Scales.plain(train)
    scales.weights[0] = cause != "weightless"
    own = np.arange(200)
    queries = train.take(own)
    if cause in ("missing", "unseen"):
        queries.numbers[:] = np.nan if cause == "missing" else np.inf
    index = Index(train, fit_distance("euclidean", train, scales), rules)
    neighbours = index.search(
        SearchRequest(queries, 10, leave_out=own, allowed=rng.random(n) < 0.9)
    )
    assert neighbours.row_counts().mean() > 700
    assert len(neighbours.counts) / len(neighbours) < 30
    copies = index.search(SearchRequest(queries.take(own[:5]), 10, identical=True))
    for first, count in zip(copies.firsts, copies.counts, strict=True):
        assert np.ptp(numbers[copies.members[first : first + count]]) == 0


@pytest.mark.parametrize("algorithm", ["auto", "direct", "kd_tree"])
def test_a_rare_level_ties_with_thousands_of_levels_in_a_few_entries(algorithm):
    rng, n = np.random.default_rng(0), 12_000
    train = Points.of(rng.normal(size=(n, 1)), (rng.random((n, 1)) ** 2 * 4000).astype(int))
    own = np.arange(300)
    queries = train.take(own)
    queries.numbers[:] = np.nan
    index = Index(train, fit_distance("euclidean", train), algorithm=algorithm)
    neighbours = index.search(SearchRequest(queries, 10, leave_out=own, next_distance=True))
    assert np.median(neighbours.row_counts()) == n - 1
    assert len(neighbours.counts) / len(neighbours) < 30
    single = index.search(
        SearchRequest(queries.take(own[:20]), 10, leave_out=own[:20], identical=True)
    )
    assert held_groups(neighbours.take(own[:20])) == held_groups(single)
