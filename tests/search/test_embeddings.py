"""Inner products, and rows of float16 and int8."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nearkin import KNNRegressor, NearestNeighbors
from nearkin.distances import Points, fit_distance
from nearkin.models.outliers import outlier_scores
from nearkin.search import Index, SearchRequest


def embeddings(shape, rng, width):
    rows = rng.normal(size=(3000, width))
    return {
        "unit": rows / np.linalg.norm(rows, axis=1, keepdims=True),
        "uneven": rows * np.exp(2 * rng.normal(size=(3000, 1))),
        "offset": rows + 1e4,
        "tiny": rows * 1e-120,
        "huge": rows * 1e120,
        "ties": rng.integers(-1, 2, rows.shape).astype(float),
        "zeros": rows * 0,
    }[shape]


@pytest.mark.parametrize("shape", ["unit", "uneven", "offset", "tiny", "huge", "ties", "zeros"])
@pytest.mark.parametrize(("width", "k"), [(2, 3), (9, 70), (70, 5)])
def test_the_scan_finds_the_largest_products(shape, width, k):
    rng = np.random.default_rng(width)
    rows = embeddings(shape, rng, width)
    queries = np.vstack([rows[:8], -rows[:8], rng.integers(-2, 3, (8, width)), np.zeros(width)])
    negated = -queries @ rows.T
    search = NearestNeighbors(k, metric="inner_product", algorithm="scan").fit(rows)
    distances, found = search.kneighbors(queries)
    assert_allclose(distances, np.sort(negated)[:, :k], rtol=3e-9)
    assert_array_equal(
        found, search.set_params(algorithm="direct").fit(rows).kneighbors(queries)[1]
    )
    if shape == "ties":
        assert_array_equal(found, np.argsort(negated, kind="stable")[:, :k])


def test_equal_products_share_a_prediction():
    model = KNNRegressor(1, metric="inner_product").fit([[2, 0], [0, 2], [1, 0]], [10, 20, 90])
    assert model.predict([[1, 1]]).tolist() == [15]
    assert model.explain([[1, 1]]).distances.tolist() == [-2, -2]
    with pytest.raises(ValueError, match="inner products give negative"):
        model.set_params(weights="distance").predict([[1, 1]])


def test_products_past_float64_are_refused():
    search = NearestNeighbors(1, metric="inner_product").fit([[1e200, -1e200], [1, 1]])
    with pytest.raises(ValueError, match="too large for a float64"):
        search.kneighbors([[1e200, 1e200]])


def test_every_finite_float16_is_read_exactly():
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    points = Points.of(values[np.isfinite(values)][:, None])
    rows, one = np.arange(points.n_rows), Points.of([[1.0]])
    products = fit_distance("inner_product", points).pairs(one, points, rows * 0, rows)
    assert_array_equal(-products, points.numbers[:, 0].astype(float))


@pytest.mark.parametrize(
    ("dtype", "metric"),
    [("int8", "cosine"), ("int8", "manhattan"), ("float16", "mahalanobis"), ("float16", "gower")],
)
def test_small_types_give_the_neighbours_of_float64(dtype, metric):
    rows = np.random.default_rng(0).uniform(-128, 128, (1500, 11)).astype(dtype)
    if metric == "gower":
        rows[::7, 3] = np.nan
    queries, results = Points.of(rows[:30].astype(float) + 1), []
    for points in Points.of(rows), Points.of(rows.astype(float)):
        index = Index(points, fit_distance(metric, points), algorithm="scan")
        results.append(index.search(SearchRequest(queries, 5)).nearest(0))
    assert Points.of(rows).numbers.dtype == dtype
    assert_allclose(*results, rtol=1e-12)


def test_a_negative_radius_finds_the_large_products():
    search = NearestNeighbors(1, metric="inner_product").fit([[1.0], [3.0], [2.0], [-1.0]])
    assert search.radius_neighbors([[1]], -2, False)[0].tolist() == [1, 2]
    with pytest.raises(ValueError, match="not inner products"):
        outlier_scores(search)
