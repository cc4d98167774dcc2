"""The rows within a radius, for few queries and for many, against a full table of distances."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from nearkin import NearestNeighbors


@pytest.mark.parametrize("n_queries", [0, 1, 40, 3000])
@pytest.mark.parametrize("radius", [0.0, 0.4, 9.0])
def test_each_query_has_its_own_rows_nearest_first(n_queries, radius):
    random = np.random.default_rng(0)
    X, queries = random.normal(size=(60, 2)), random.normal(size=(n_queries, 2))
    model = NearestNeighbors(scale=None).fit(X)
    distances, rows = model.radius_neighbors(queries, radius)
    only_rows = model.radius_neighbors(queries, radius, return_distance=False)
    assert distances.shape == rows.shape == only_rows.shape == (n_queries,)
    table = cdist(queries, X)
    expected = [np.argsort(line)[: (line <= radius).sum()].tolist() for line in table]
    assert [part.tolist() for part in rows] == [part.tolist() for part in only_rows] == expected
    wanted = [line[found] for line, found in zip(table, rows, strict=True)]
    np.testing.assert_allclose(np.concatenate([[], *distances]), np.concatenate([[], *wanted]))
