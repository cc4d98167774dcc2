"""The flat scan, which rounds each row with a step of its own, finds the naive neighbours."""

import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import nearkin
from nearkin import NearestNeighbors
from nearkin.distances import Points, fit_distance
from nearkin.search import Index, SearchRequest
from nearkin.search.scan.quantizer import DISPLACEMENT, ROUNDING

ROWS, QUERIES = 2500, 20

SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "uneven columns": lambda rng, size: rng.normal(size=size) / np.arange(1, size[1] + 1),
    "heavy tails": lambda rng, size: rng.standard_cauchy(size),
    "uneven rows": lambda rng, size: (
        rng.normal(size=size) * 10.0 ** rng.integers(-40, 40, size)[:, :1]
    ),
    "one-hot": lambda rng, size: np.eye(size[1])[rng.integers(size[1], size=(3, size[0]))].sum(0),
    "large offset": lambda rng, size: rng.normal(size=size) + 1.7e9,
    "huge": lambda rng, size: rng.normal(size=size) * 1e140,
    "tiny": lambda rng, size: rng.normal(size=size) * 1e-140,
    "nearly equal": lambda rng, size: rng.normal(size=size[1]) + (rng.random(size) < 0.002) * 1e-9,
}


def drawn(shape, width):
    return np.split(SHAPES[shape](np.random.default_rng(width), (ROWS + QUERIES, width)), [ROWS])


def assert_naive(model, every, queries, k=5):
    distances, found = model.kneighbors(queries, k)
    np.testing.assert_allclose(distances, np.sort(every)[:, :k], rtol=2e-9)
    np.testing.assert_allclose(np.take_along_axis(every, found, 1), distances, rtol=2e-9)


@pytest.mark.parametrize("width", [1, 21, 105, 520])
@pytest.mark.parametrize("shape", SHAPES)
def test_rows_of_any_shape_match_scipy(shape, width):
    rows, queries = drawn(shape, width)
    model = NearestNeighbors(algorithm="flat").fit(rows)
    for k in 1, 5, 700:
        assert_naive(model, cdist(queries, rows), queries, k)
    assert model.algorithm_.startswith("flat")


@pytest.mark.parametrize("shape", ["normal", "uneven columns", "heavy tails", "uneven rows"])
def test_cosine_and_inner_product_match_numpy(shape):
    rows, queries = drawn(shape, 105)
    cosine, inner = (
        NearestNeighbors(metric=metric, algorithm="flat").fit(rows)
        for metric in ("cosine", "inner_product")
    )
    assert_naive(cosine, cdist(queries, rows, "cosine"), queries)
    assert_naive(inner, -queries @ rows.T, queries)


def test_rounding_that_all_points_one_way_hides_no_neighbour():
    """Each row's codes fall short of it by nearly half a step, in the query's own direction."""
    rng = np.random.default_rng(0)
    signs = rng.choice([-1.0, 1.0], 256)
    rows = signs * (rng.integers(100, 104, (ROWS, 256)) + rng.choice([0.499, 0.501], (ROWS, 1)))
    rows[:, 0] = 127
    rows, queries = np.vstack([rows, -rows]), signs * rng.uniform(90, 127, (QUERIES, 256))
    assert_naive(NearestNeighbors(algorithm="flat").fit(rows), cdist(queries, rows), queries)


@pytest.mark.parametrize("quicker", [False, True])
def test_codes_of_either_precision_serve_on_this_cpu(quicker, monkeypatch):
    monkeypatch.setattr("nearkin.search.scan.flat_quantizer.QUICKER_IN_7_BITS", quicker)
    rows, queries = drawn("normal", 105)
    assert_naive(NearestNeighbors(algorithm="flat").fit(rows), cdist(queries, rows), queries)


def test_far_queries_and_other_types_of_query():
    rows, queries = drawn("normal", 105)
    model = NearestNeighbors(algorithm="flat").fit(rows)
    far = queries * np.geomspace(1e-12, 1e6, QUERIES)[:, None]
    for some in far, queries.astype(np.float32), queries.astype(np.int8), queries[:1]:
        assert_naive(model, cdist(some, rows), some)


def test_a_missing_value_in_a_query_leaves_its_column_out():
    rows, queries = drawn("normal", 105)
    every = cdist(queries, rows)
    every[0] = cdist(queries[:1, 50:], rows[:, 50:])
    queries[0, :50] = np.nan
    assert_naive(NearestNeighbors(algorithm="flat").fit(rows), every, queries)


@pytest.mark.parametrize("request_options", [{"k": 5, "next_distance": True}, {"radius": 13.0}])
def test_allowed_rows_and_radii_match_brute_force(request_options):
    rows, queries = drawn("normal", 105)
    rows[::7, 3] = np.nan
    rows, allowed = Points.of(rows), np.arange(ROWS) % 9 < 2
    request = SearchRequest(Points.of(queries), allowed=allowed, **request_options)
    flat, direct = (
        Index(rows, fit_distance("euclidean", rows), (), algorithm).search(request)
        for algorithm in ("flat", "direct")
    )
    assert len(direct.rows()) >= 5 * QUERIES
    np.testing.assert_array_equal(flat.rows(), direct.rows())
    np.testing.assert_array_equal(flat.next_distances, direct.next_distances)


def test_it_is_chosen_for_scattered_wide_rows_and_for_heavy_tails():
    def chosen(rows):
        return NearestNeighbors().fit(rows).algorithm_.startswith("flat")

    rng = np.random.default_rng(0)
    assert chosen(rng.normal(size=(ROWS, 200)))
    assert chosen(rng.standard_t(2, size=(ROWS, 40)))
    assert chosen(rng.random((ROWS, 300)) < 0.01)
    assert not chosen(rng.normal(size=(ROWS, 40)))
    assert not chosen(rng.normal(size=(ROWS, 200)) + 50 * rng.integers(4, size=(ROWS, 1)))


def test_it_is_saved_and_pickled(tmp_path):
    rows, queries = drawn("uneven columns", 105)
    model = NearestNeighbors(algorithm="flat").fit(rows)
    model.save(tmp_path / "model")
    for restored in nearkin.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_naive(restored, cdist(queries, rows), queries)
        assert restored.algorithm_.startswith("flat")


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "chebyshev", "hamming"])
def test_the_tree_keeps_the_rare_values_of_mostly_zero_rows(metric):
    rng = np.random.default_rng(0)
    numbers = rng.uniform(1, 2, (ROWS + QUERIES, 400)) * (rng.random((ROWS + QUERIES, 400)) < 0.015)
    rows, queries = np.split(numbers, [ROWS])
    assert_naive(
        NearestNeighbors(metric=metric, algorithm="scan").fit(rows),
        cdist(queries, rows, metric),
        queries,
    )
    points = Points.of(rows)
    index = Index(points, fit_distance("euclidean", points), algorithm="scan")
    leaves = index.state()["searcher"]["tree"]["leaves"]
    assert (leaves["depths"] == 100).all()
    np.testing.assert_allclose(leaves["errors"][:, DISPLACEMENT], leaves["errors"][:, ROUNDING])
