"""Brute force behind its filter of matrix products finds what brute force alone finds."""

import numpy as np
import pytest

from nearkin.distances import Points, fit_distance
from nearkin.search import Index, SearchRequest, brute

SHAPES = {
    "normal": lambda x: x,
    "far from zero": lambda x: x + 3e6,
    "ties": lambda x: np.round(x),
    "zero rows": lambda x: x * (x[:, :1] > -1),
    "tiny": lambda x: x * np.finfo(x.dtype).tiny,
    "small": lambda x: x * np.finfo(x.dtype).tiny ** 0.52,
    "huge": lambda x: x * min(np.finfo(x.dtype).max / 8, np.float64(1e152)).astype(x.dtype),
    "columns of every size": lambda x: x * np.logspace(-30, 30, x.shape[1], dtype=x.dtype),
    "nearly parallel": lambda x: 1 + x / 3e4,
}


def assert_filter_changes_nothing(monkeypatch, metric, rows, queries, params=None, **asked):
    points, calls, filtered = Points.of(rows), [], brute.filter_and_measure
    monkeypatch.setattr(brute, "filter_and_measure", lambda *a: calls.append(filtered(*a)))
    index = Index(points, fit_distance(metric, points, params=params), algorithm="direct")
    found = []
    for seconds in (np.inf, 0):
        monkeypatch.setattr(brute, "_FILTERED_SECONDS", seconds)
        found.append(index.search(SearchRequest(Points.of(queries), n_jobs=3, **asked)))
        assert bool(calls) == (seconds == 0)
    for field in ("starts", "distances", "next_distances"):
        np.testing.assert_array_equal(*(getattr(one, field) for one in found))
    np.testing.assert_array_equal(*(one.rows() for one in found))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_filter_loses_no_neighbour(shape, metric, dtype, monkeypatch):
    data = SHAPES[shape](np.random.default_rng(0).standard_normal((6031, 13), dtype))
    assert_filter_changes_nothing(monkeypatch, metric, data[:-90], data[-90:], k=7)


@pytest.mark.parametrize("count", [1, 2, 64, 65])
def test_a_few_queries_against_long_rows(count, monkeypatch):
    data = np.random.default_rng(0).standard_normal((4000, 300), np.float32)
    assert_filter_changes_nothing(monkeypatch, "cosine", data[count:], data[:count], k=7)


@pytest.mark.parametrize(
    "asked",
    [
        {"k": 100, "next_distance": True},
        {"radius": 3.0},
        {"k": 3, "allowed": np.arange(9000) % 3 > 0, "leave_out": np.arange(40)},
        {"k": 3, "params": {"w": np.arange(21.0)}},
    ],
)
def test_the_filter_serves_every_request(asked, monkeypatch):
    rows = np.random.default_rng(0).standard_normal((9000, 21), np.float32)
    queries = rows[:40].astype(float)
    queries[::4] += 1e-9
    queries[1, 2] = np.nan
    assert_filter_changes_nothing(monkeypatch, "euclidean", rows, queries, **asked)
