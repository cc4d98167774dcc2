import multiprocessing
import pickle
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from search import naive_search as naive
from search.search_cases import held_groups

from nearkin.distances import Points, fit_distance
from nearkin.search import Index, Neighbourhood, Rule, SearchRequest, registry
from nearkin.search.brute import BruteForce


def index_of(rows, metric="euclidean", algorithm="auto", p=2):
    points = Points.of(rows)
    return Index(points, fit_distance(metric, points, p=p), algorithm=algorithm)


def normal(n, d, seed=0):
    return np.random.default_rng(seed).normal(size=(n, d))


def assert_nearest(index, rows, queries, k, metric="euclidean", **options):
    distances, found = index.search(SearchRequest(Points.of(queries), k, **options)).nearest(-1)
    every = cdist(queries, rows, metric)
    np.testing.assert_allclose(distances, np.sort(every)[:, :k], rtol=1e-9)
    np.testing.assert_allclose(np.take_along_axis(every, found, 1), distances, rtol=1e-9)


@pytest.mark.parametrize("algorithm", ["kd_tree", "scan"])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "chebyshev"])
@pytest.mark.parametrize("d", [2, 6, 200])
def test_many_leaves_and_blocks_match_scipy(algorithm, metric, d):
    rows = normal(30_300 if d < 100 else 9300, d) * np.geomspace(1, 0.01, d)
    rows[-30:] *= np.geomspace(2, 1e5, 30)[:, None]
    rows, queries = rows[:-300], rows[-300:]
    assert_nearest(index_of(rows, metric, algorithm), rows, queries, 7, metric)


@pytest.mark.parametrize("k", [271, 1500, 5000])
def test_large_k_matches_scipy(k):
    rows = normal(5000, 5)
    assert_nearest(index_of(rows, algorithm="kd_tree"), rows, normal(20, 5, 1), k)


@pytest.mark.parametrize("algorithm", ["direct", "kd_tree", "scan"])
@pytest.mark.parametrize("digits", [0, 1, 9])
def test_a_large_k_keeps_its_ties_and_the_distance_beyond(algorithm, digits):
    rows, queries = np.split(normal(6020, 6).round(digits), [6000])
    rows = rows[np.argsort(-np.abs(rows).sum(axis=1))]  # nearer rows keep coming
    neighbours = index_of(rows, algorithm=algorithm).search(
        SearchRequest(Points.of(queries), 150, next_distance=True)
    )
    for every, held, beyond in zip(
        cdist(queries, rows), held_groups(neighbours), neighbours.next_distances, strict=True
    ):
        groups, next_one = naive.tie_groups(every, 150)
        assert [rows for _, rows in held] == [rows for _, rows in groups]
        assert beyond == pytest.approx(next_one, rel=1e-9)


@pytest.mark.parametrize("algorithm", ["kd_tree", "scan"])
@pytest.mark.parametrize("shape", ["heavy tails", "rare levels", "idle columns"])
def test_queries_off_a_leafs_grid_match_scipy(algorithm, shape):
    rng = np.random.default_rng(0)
    rows = rng.standard_t(1.5, (13_000, 40))
    if shape == "rare levels":
        shares = np.geomspace(0.3, 3e-4, 40)
        rows = (rng.random(rows.shape) < shares) / shares**0.5 * np.sign(rows[0]) + rows / 1e3
    elif shape == "idle columns":
        rows[:, ::2] /= 1e4
    assert_nearest(index_of(rows[:-1000], algorithm=algorithm), rows[:-1000], rows[-1000:], 5)


def test_rows_too_wide_for_a_32_bit_score_match_scipy():
    rows = np.sign(normal(70, 140_000))
    assert_nearest(index_of(rows, algorithm="scan"), rows, rows[:2] + 0.25, 3)


@pytest.mark.parametrize("size", [1e-140, 1e140])
def test_values_near_the_float_limits_match_scipy(size):
    rows = normal(2000, 3) * size
    assert_nearest(index_of(rows, algorithm="scan"), rows, normal(9, 3, 1) * size, 4)


@pytest.mark.parametrize("algorithm", ["direct", "scan"])
def test_a_distance_that_overflows_is_refused_unless_nearer_rows_fill_the_places(algorithm):
    index = index_of(np.array([[0.0], [1.0], [1e308], [-1e308]]), algorithm=algorithm)
    assert index.search(SearchRequest(Points.of([[0.25]]), 2)).nearest(-1)[1].tolist() == [[0, 1]]
    with pytest.raises(ValueError, match="too large for a float64"):
        index.search(SearchRequest(Points.of([[0.25]]), 3))


def test_constraints_across_many_leaves_match_the_naive_search():
    rng = np.random.default_rng(0)
    keys = np.column_stack([rng.integers(9, size=20_050), rng.random((20_050, 2)) * 100])
    points = Points.of(normal(20_050, 4), keys=keys)
    train, queries = points.take(slice(20_000)), points.take(slice(20_000, None))
    rules = [Rule("same"), Rule("before"), Rule("within", 5)]
    neighbours = Index(train, fit_distance("euclidean", train), rules, "kd_tree").search(
        SearchRequest(queries, 5)
    )
    for q, held in enumerate(held_groups(neighbours)):
        every = np.linalg.norm(train.numbers - queries.numbers[q], axis=1)
        every[~naive.eligible(rules, train.keys, queries.keys[q])] = np.nan
        assert [rows for _, rows in held] == [rows for _, rows in naive.tie_groups(every, 5)[0]]


def test_threads_and_batch_size_leave_answers_unchanged():
    rows = normal(20_000, 3).round(1)
    index, queries = index_of(rows, algorithm="kd_tree"), Points.of(rows[:3000])
    expected = index.search(SearchRequest(queries, 5, n_jobs=1)).nearest(-1)
    np.testing.assert_array_equal(
        index.search(SearchRequest(queries, 5, n_jobs=3)).nearest(-1), expected
    )
    for q in range(20):
        alone = index.search(SearchRequest(queries.take([q]), 5)).nearest(-1)
        np.testing.assert_array_equal(alone, [part[q : q + 1] for part in expected])


@pytest.mark.parametrize("k", [5, 80])
def test_sums_over_tied_rows_are_the_same_floats_from_every_index(k):
    rows, values = normal(6000, 6).round(), normal(6000, 1, 1)
    hoods = [
        index_of(rows, algorithm=algorithm).search(SearchRequest(Points.of(rows[:200]), k))
        for algorithm in ("direct", "kd_tree", "scan", "cover_tree")
    ]
    first, *others = (neighbours.sum(neighbours.tie_fractions(), values) for neighbours in hoods)
    np.testing.assert_array_equal(others, [first] * 3)


def test_concurrent_first_searches_agree():
    rows, queries = normal(20_000, 8), normal(200, 8, 1)
    index = index_of(rows)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: assert_nearest(index, rows, queries, 3), range(12)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_child_can_search_after_its_parent_did():
    rows, queries = normal(20_000, 8), normal(500, 8, 1)
    arguments = index_of(rows), rows, queries, 3
    assert_nearest(*arguments)
    child = multiprocessing.get_context("fork").Process(target=assert_nearest, args=arguments)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_ctrl_c_stops_a_search_and_its_threads():
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals reach the main thread only")
    rows, visited = normal(200_000, 4), []
    index, threads = index_of(rows), threading.active_count()

    def visit(positions, _):
        visited.append(len(positions))
        if len(visited) == 1:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        index.search_blocks(SearchRequest(Points.of(rows), 5, n_jobs=2), visit)
    assert sum(visited) < len(rows)
    assert threading.active_count() <= threads
    assert_nearest(index, rows, rows[:5] + 0.1, 3)


def test_repeated_rows_cost_an_entry_a_pattern():
    patterns = np.random.default_rng(0).integers(50, size=300_000)
    rows = normal(50, 4)[patterns]
    neighbours = index_of(rows).search(
        SearchRequest(Points.of(rows[:1000]), 5, leave_out=np.arange(1000))
    )
    assert len(neighbours.distances) <= 2000
    np.testing.assert_array_equal(
        neighbours.row_counts(), np.bincount(patterns)[patterns[:1000]] - 1
    )
    values = np.arange(300_000.0)
    expected = np.bincount(patterns, values)[patterns[:1000]] - values[:1000]
    np.testing.assert_array_equal(
        neighbours.sum(np.ones(len(neighbours.counts)), values[:, None])[:, 0], expected
    )


def test_bytes_are_searched_without_a_float_copy():
    rows = np.random.default_rng(0).integers(256, size=(100_000, 200), dtype=np.uint8)
    index_of(rows, algorithm="scan").search(
        SearchRequest(Points.of(rows[:9]), 3)
    )  # compiling allocates too
    tracemalloc.start()
    index_of(rows, algorithm="scan").search(SearchRequest(Points.of(rows[:9]), 3, n_jobs=2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * rows.nbytes


@pytest.mark.parametrize("shards", [2, 7])
def test_merged_shards_equal_one_search_on_chains_of_near_ties(shards):
    rng = np.random.default_rng(0)
    rows = 1 + rng.integers(40, size=(300, 1)) * 3.1e-10
    queries, options = Points.of([[0.0], [2.0], [-1.0]]), {"next_distance": True}
    for k in (1, 5, 40, 200):
        parts = [
            index_of(rows[part])
            .search(SearchRequest(queries, k, mergeable=True, **options))
            .compact(part[0])
            for part in np.array_split(np.arange(300), shards)
        ]
        merged = Neighbourhood.merge([Neighbourhood.merge(parts[:-1], mergeable=True), parts[-1]])
        whole = index_of(rows).search(SearchRequest(queries, k, **options))
        assert held_groups(merged) == held_groups(whole)
        np.testing.assert_array_equal(merged.next_distances, whole.next_distances)


def test_a_cut_equals_a_search_for_fewer():
    rows = normal(3000, 2).round(1)
    index, queries = index_of(rows), Points.of(rows[:40])
    wide = index.search(SearchRequest(queries, 60, next_distance=True))
    for k in (1, 7, 60):
        narrow = index.search(SearchRequest(queries, k, next_distance=True))
        assert held_groups(wide.cut(k)) == held_groups(narrow)
        np.testing.assert_array_equal(wide.cut(k).next_distances, narrow.next_distances)


@pytest.mark.parametrize("algorithm", ["scan", "cover_tree", "direct"])
def test_a_pickled_index_answers_without_being_built_again(algorithm, monkeypatch):
    rows, queries = normal(3000, 3), normal(5, 3, 1)
    index = index_of(rows, algorithm=algorithm)
    assert_nearest(index, rows, queries, 3)
    copy = pickle.loads(pickle.dumps(index))
    monkeypatch.setattr(type(index._built.searcher), "build", None)
    assert_nearest(copy, rows, queries, 3)


def test_auto_follows_the_intrinsic_dimension_and_the_batch_size():
    flat = normal(20_000, 2) @ normal(2, 40, 1)
    assert index_of(flat).choice.startswith("kd_tree: intrinsic dimension about 2 in 40")
    assert index_of(normal(20_000, 40)).choice.startswith("scan")
    assert index_of(sparse.csr_array(flat)).choice.startswith("inverted")
    index = index_of(flat)
    index.search(SearchRequest(Points.of(flat[:1]), 3))
    assert index.choice.startswith("direct: too few")
    index.search(SearchRequest(Points.of(flat[:500]), 3))
    assert index.choice.startswith("kd_tree")


@pytest.mark.parametrize(("compiled", "choice"), [(False, "direct"), (True, "kd_tree")])
def test_a_small_job_takes_the_tree_only_if_that_is_compiled(compiled, choice, monkeypatch):
    monkeypatch.setattr("nearkin.search.scan.index.Scan.is_compiled", lambda corpus: compiled)
    rows = normal(3000, 3)
    index = index_of(rows)
    index.search(SearchRequest(Points.of(rows), 3))
    assert index.choice.startswith(choice)
    assert ("searcher" in index.state()) == compiled


def test_a_large_job_repays_compiling_the_tree(monkeypatch):
    monkeypatch.setattr("nearkin.search.scan.index.Scan.is_compiled", lambda corpus: False)
    rows = normal(30_000, 3)
    index = index_of(rows)
    index.search(SearchRequest(Points.of(rows), 3))
    assert index.choice.startswith("kd_tree")


def test_the_cover_tree_spares_calls_of_a_function():
    calls, rows, queries = [], normal(2000, 2), normal(200, 2, 1)

    def manhattan(a, b):
        calls.append(None)
        return np.abs(a - b).sum()

    assert_nearest(index_of(rows, manhattan, "cover_tree"), rows, queries, 3, "cityblock")
    assert len(calls) < len(rows) * len(queries) / 4


@pytest.mark.parametrize(
    ("metric", "p", "algorithm", "message"),
    [
        ("minkowski", 0.5, "cover_tree", "triangle inequality.*would work: 'auto'"),
        ("cosine", 2, "cover_tree", "triangle inequality"),
        (max, 2, "kd_tree", "built-in distance.*'cover_tree'"),
        ("euclidean", 2, "kdtree", "Did you mean 'kd_tree'"),
    ],
)
def test_an_index_that_does_not_suit_is_refused_with_those_that_would(
    metric, p, algorithm, message
):
    with pytest.raises(ValueError, match=message):
        index_of(normal(9, 2), metric, algorithm, p)


@pytest.mark.parametrize("algorithm", ["scan", "direct"])
def test_rows_left_out_match_a_full_sort(algorithm):
    rng = np.random.default_rng(0)
    rows, queries = normal(300, 2).round(), normal(40, 2, 1).round()
    every, index = cdist(queries, rows), index_of(rows, algorithm=algorithm)
    leave_out = np.take_along_axis(every.argsort(1), rng.integers(0, 30, (40, 9)), 1)
    leave_out[rng.random(leave_out.shape) < rng.random((40, 1))] = -1
    neighbours = index.search(SearchRequest(Points.of(queries), 5, leave_out=leave_out)).expand()
    for q, distances in enumerate(every):
        others = np.setdiff1d(np.arange(300), leave_out[q])
        nearest = others[distances[others] <= np.sort(distances[others])[4] + 1e-9]
        own = neighbours.take([q])
        assert sorted(own.rows()) == sorted(nearest)
        np.testing.assert_allclose(own.distances, np.sort(distances[own.rows()]))


def test_a_new_index_needs_only_a_class_and_an_entry(monkeypatch):
    entry = registry.IndexType(
        "toy",
        f"{__name__}:Toy",
        algorithms=("toy",),
        default_for=("auto",),
        reason="a test",
        break_even=lambda corpus, n_distinct: 7,
    )
    monkeypatch.setattr(registry, "INDEXES", [entry, *registry.INDEXES])
    rows, queries = normal(200, 3), normal(5, 3, 1)
    index = index_of(rows)
    for choice in "direct: too few", "toy: a test":
        assert_nearest(index, rows, queries, 3)
        assert index.choice.startswith(choice)
    assert pickle.loads(pickle.dumps(index)).choice == "toy: a test"
    assert index_of(rows, algorithm="toy").choice == "toy: as asked"


class Toy(BruteForce):
    """An index that the package does not know."""
