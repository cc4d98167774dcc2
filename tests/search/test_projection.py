"""Wide rows are scanned along their leading directions, and the answers stay the naive ones."""

import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import nearkin
from nearkin import NearestNeighbors

ROWS, WIDTH = 5200, 260


def wide(n=ROWS + 60):
    """Rows that vary in twelve directions, and a little in all the others."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(n, 12)) @ rng.normal(size=(12, WIDTH))
    return rows + rng.normal(size=rows.shape) / 5


def projected(rows, **settings):
    model = NearestNeighbors(5, **settings).fit(rows)
    assert "scanned along 32 directions" in model.algorithm_
    return model


def assert_naive(model, every, queries):
    distances, found = model.kneighbors(queries)
    np.testing.assert_allclose(distances, np.sort(every)[:, :5], rtol=1e-9)
    np.testing.assert_allclose(np.take_along_axis(every, found, 1), distances, rtol=1e-9)


@pytest.mark.parametrize(
    ("metric", "change"),
    [
        ("euclidean", lambda rows: rows.astype(np.float32)),
        ("euclidean", lambda rows: (rows * 8 + 128).clip(0, 255).astype(np.uint8)),
        ("euclidean", lambda rows: rows + 1.7e9),
        ("euclidean", lambda rows: rows * 1e140),
        ("euclidean", lambda rows: rows * 1e-60),
        ("cosine", lambda rows: rows),
    ],
)
def test_projected_rows_match_scipy(metric, change):
    rows = wide()
    noise = np.random.default_rng(1).normal(size=(20, WIDTH))
    rows[-20:] += noise * np.geomspace(1, 1e4, 20)[:, None]  # off the directions that are kept
    rows = change(rows)
    rows, queries = rows[:ROWS], rows[ROWS:]
    assert_naive(projected(rows, metric=metric), cdist(queries, rows, metric), queries)


def test_near_copies_far_from_the_centre_are_told_apart():
    rows, rng = wide(ROWS), np.random.default_rng(1)
    rows[1:200:5] = rows[1] * 1e6 + rng.normal(size=(40, WIDTH)) / 1e3
    queries = rows[1:200:5] + rng.normal(size=(40, WIDTH)) / 1e3
    assert_naive(projected(rows), cdist(queries, rows), queries)


def test_a_gap_in_a_query_leaves_its_column_out():
    rows, queries = np.split(wide(), [ROWS])
    every = cdist(queries, rows)
    every[0] = cdist(queries[:1, 100:], rows[:, 100:])
    queries[0, :100] = np.nan
    assert_naive(projected(rows), every, queries)


def test_constraints_and_repeated_rows_hold_after_saving(tmp_path):
    rows = wide()
    rows[:, 0] = np.arange(len(rows)) % 3
    rows, queries = np.repeat(rows[:ROWS], 4, axis=0), rows[ROWS:]
    projected(rows, match=0).save(tmp_path / "model")
    loaded = nearkin.load(tmp_path / "model")
    assert "5,200 distinct rows" in loaded.algorithm_
    every = np.where(queries[:, :1] == rows[:, 0], cdist(queries, rows), np.inf)
    assert_naive(loaded, every, queries)
    assert_naive(loaded, every[:1], queries[:1])


def test_rows_are_projected_once_enough_queries_repay_it():
    rows = wide(ROWS)
    model = NearestNeighbors(5).fit(rows)
    first = model.kneighbors(rows[:200])
    model = pickle.loads(pickle.dumps(model))
    assert "directions" not in model.algorithm_
    later = model.kneighbors(np.tile(rows, (5, 1)))
    assert "directions" in model.algorithm_
    np.testing.assert_array_equal([part[:200] for part in later], first)


def test_noise_is_not_projected():
    rows = np.random.default_rng(0).normal(size=(ROWS, WIDTH))
    assert "directions" not in NearestNeighbors().fit(rows).algorithm_
