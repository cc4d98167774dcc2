"""Neighbour lists and graphs, against scikit-learn's."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neighbors
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE

from nearkin import KNNRegressor, NearestNeighbors

X = np.random.default_rng(0).normal(size=(150, 3))
QUERIES = np.random.default_rng(1).normal(size=(20, 3)) * 2


@pytest.mark.parametrize("queries", [QUERIES, None])
@pytest.mark.parametrize("algorithm", ["auto", "brute", "kd_tree", "ball_tree"])
def test_lists_and_graphs_equal_scikit_learns(queries, algorithm):
    settings = {"n_neighbors": 4, "radius": 0.7, "algorithm": algorithm, "n_jobs": None}
    ours, theirs = (
        NearestNeighbors(**settings).fit(X),
        neighbors.NearestNeighbors(**settings).fit(X),
    )
    assert_allclose(ours.kneighbors(queries), theirs.kneighbors(queries))
    found = (model.radius_neighbors(queries, sort_results=True) for model in (ours, theirs))
    for mine, expected in zip(*found, strict=True):
        assert mine.shape == expected.shape
        assert list(map(len, mine)) == list(map(len, expected))
        assert_allclose(np.concatenate(mine), np.concatenate(expected))
    for method in ("kneighbors_graph", "radius_neighbors_graph"):
        for mode in ("connectivity", "distance"):
            mine, expected = (
                getattr(model, method)(queries, mode=mode) for model in (ours, theirs)
            )
            assert type(mine) is type(expected)
            assert_allclose(mine.toarray(), expected.toarray())


def test_graphs_feed_dbscan_and_tsne():
    rows = np.vstack([X, X[:10]]).round(1)
    search = NearestNeighbors().fit(rows)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        graph = search.radius_neighbors_graph(rows, 0.55, mode="distance")
        labels = DBSCAN(0.55, metric="precomputed").fit_predict(graph)
        graph = search.kneighbors_graph(rows, 12, mode="distance")
        tsne = TSNE(metric="precomputed", init="random", perplexity=3, max_iter=250)
        assert np.isfinite(tsne.fit_transform(graph)).all()
    assert_array_equal(labels, DBSCAN(0.55).fit_predict(rows))


def test_a_row_is_left_out_by_number_not_by_distance():
    distances, rows = NearestNeighbors(2).fit([[1], [1], [1], [9]]).kneighbors()
    assert rows.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1]]
    assert distances[:3].max() == 0


def test_a_large_offset_costs_no_precision():
    rows = np.zeros((4, 16))
    rows[:, 0] = 1.7e9 + np.array([5, 3, 1, 0])
    distances, found = NearestNeighbors(3).fit(rows[:3]).kneighbors(rows[3:])
    assert (distances.tolist(), found.tolist()) == ([[1, 3, 5]], [[2, 1, 0]])


def test_nothing_in_the_radius_is_an_empty_result():
    search = NearestNeighbors(radius=1).fit([[0], [1]])
    distances, rows = search.radius_neighbors([[9]])
    assert distances[0].shape == rows[0].shape == (0,)
    assert search.radius_neighbors_graph([[9]]).nnz == 0


def test_distances_on_mixed_tables(frame):
    table = frame({"age": [20, 60], "colour": ["red", "blue"]})
    search = NearestNeighbors(2, metric="gower").fit(table)
    distances, _ = search.kneighbors(frame({"age": [30], "colour": ["blue"]}))
    assert_allclose(distances, [[0.375, 0.625]])
    search = NearestNeighbors(1, metric="geographic").fit(
        frame({"lat": [0, 0], "lon": [-179.9, 179]})
    )
    distances, rows = search.kneighbors(frame({"lon": [179.9], "lat": [0]}))
    assert (distances.round(2), rows) == (22.24, 0)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_input_is_not_scaled(metric):
    rows = sparse.random_array((60, 30), density=0.4, random_state=0, format="csr")
    ours = KNNRegressor(metric=metric).fit(rows, np.arange(60)).kneighbors(rows[:9])
    theirs = neighbors.NearestNeighbors(metric=metric).fit(rows).kneighbors(rows[:9])
    assert_allclose(ours, theirs, atol=1e-7)


def test_the_model_says_which_index_it_chose():
    search = NearestNeighbors(algorithm="kd_tree").fit(X)
    search.kneighbors(QUERIES)
    assert "tree" in search.algorithm_
