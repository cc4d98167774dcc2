"""A new case that equals a training row by chance is not that row."""

import numpy as np
import polars as pl
import pytest

from nearkin import NearestNeighbors


def areas(n_rows, seed):
    return pl.DataFrame({"area": np.random.default_rng(seed).normal(1500, 150, n_rows).round()})


@pytest.mark.parametrize("n_cases", [1, 2, 20, 400])
def test_new_cases_with_the_values_of_training_rows_are_new(n_cases):
    model = NearestNeighbors().fit(areas(400, 0))
    for seed in range(1, 21):
        assert (model.own_rows(areas(n_cases, seed)) == -1).all()


def test_the_training_table_is_recognised_though_its_rows_repeat():
    table = areas(400, 0)
    model = NearestNeighbors().fit(table)
    assert model.own_rows(table).tolist() == list(range(400))
    unique = table["area"].is_unique().to_numpy()[:100]
    assert np.array_equal(model.own_rows(table[:100])[unique], np.flatnonzero(unique))


def test_one_row_is_recognised_among_measurements_that_have_copies():
    X = np.random.default_rng(0).normal(size=(200, 4))
    model = NearestNeighbors().fit(np.vstack([X, X[:50]]))
    assert model.own_rows(X[[120]]).tolist() == [120]


def test_a_counter_that_starts_again_does_not_make_equal_rows_one():
    def table(seed):
        sizes = np.random.default_rng(seed).choice(["S", "M", "L"], 300)
        return pl.DataFrame({"id": np.arange(1, 301), "size": sizes})

    model = NearestNeighbors().fit(table(0))
    assert (model.own_rows(table(1)) == -1).all()
    assert model.own_rows(table(0)).tolist() == list(range(300))
