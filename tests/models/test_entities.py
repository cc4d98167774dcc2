"""A case's own entity is left out of its answer."""

import warnings

import numpy as np
import polars as pl
import pytest

import nearkin
from nearkin import AutoKNNRegressor, KNNRegressor, NearestNeighbors
from nearkin._utils.errors import NearkinWarning
from nearkin.core import exclusion


def visits(seed, n_rows, levels):
    """Rows with two identifiers that cross, entities of many sizes and, with few levels, ties."""
    random = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "patient_id": 100 + random.geometric(0.03, n_rows),
            "order_id": [f"o{n}" if n < 300 else None for n in random.integers(0, 400, n_rows)],
            "a": random.integers(0, levels, n_rows),
            "b": random.integers(0, levels, n_rows),
        }
    )


@pytest.mark.parametrize("most_removed", [1, 6, 1024])
@pytest.mark.parametrize("levels", [2, 6, 1000])
@pytest.mark.parametrize("kernel", ["uniform", "triangular"])
def test_answers_are_those_of_a_model_fitted_without_the_entity(
    monkeypatch, most_removed, levels, kernel
):
    monkeypatch.setattr(exclusion, "_MOST_REMOVED", most_removed)
    X, queries, y = visits(0, 300, levels), visits(1, 40, levels), np.sin(np.arange(300))
    own = np.where(np.arange(40) % 3, -1, np.arange(40))
    settings = {"n_neighbors": 7, "weights": kernel, "scale": None}
    model = KNNRegressor(**settings).fit(X, y).excluding_entities()
    answers, neighbours = (
        model.answer(queries, leave_out=own),
        model.kneighbors(queries, leave_out=own),
    )
    for at, query in enumerate(queries.iter_slices(1)):
        shared = [(X[name] == query[name]).fill_null(False) for name in ("patient_id", "order_id")]
        kept = np.flatnonzero(~(shared[0] | shared[1]).to_numpy() & (np.arange(300) != own[at]))
        naive = KNNRegressor(**settings).fit(X["a", "b"][kept], y[kept])
        assert answers.predictions[at] == pytest.approx(naive.predict(query)[0])
        assert neighbours[1][at].tolist() == kept[naive.kneighbors(query)[1][0]].tolist()


def test_the_next_distance_is_never_that_of_an_excluded_row():
    X = {"patient_id": [*range(100, 130), 7, 7, 8], "x": [0.0, *[1.0] * 29, 2.0, 2.0, 9.0]}
    model = NearestNeighbors(2, scale=None).fit(X).excluding_entities()
    beyond = []
    query = {"patient_id": [7], "x": [0.0]}
    model.each(
        query,
        lambda _, neighbours: beyond.extend(neighbours.next_distances),
        beyond=True,
        leave_out=[-1],
    )
    assert beyond == [9.0]


def test_a_radius_leaves_the_entity_out():
    X = {"patient_id": [7, 7, 8, 9], "x": [0.0, 1.0, 2.0, 9.0]}
    model = NearestNeighbors(1, scale=None).fit(X)
    query = {"patient_id": [7], "x": [0.0]}
    assert model.radius_neighbors(query, 3)[1][0].tolist() == [0, 1, 2]
    with pytest.warns(NearkinWarning, match="1 of 1 query has the 'patient_id'"):
        assert model.excluding_entities().radius_neighbors(query, 3)[1][0].tolist() == [2]


def people(seed, ids):
    random = np.random.default_rng(seed)
    columns = {name: random.normal(size=len(ids)) for name in "abcd"}
    return pl.DataFrame({"EmployeeNumber": ids, **columns}), random.normal(size=len(ids))


@pytest.mark.parametrize("first", [1, 5000])
def test_the_same_people_a_month_later_are_not_their_own_neighbours(first, tmp_path):
    X, y = people(0, first + np.arange(200))
    AutoKNNRegressor().fit(X, y).save(tmp_path / "model")
    model, later = nearkin.load(tmp_path / "model"), X.with_columns(pl.col("a") + 0.01)
    with pytest.warns(NearkinWarning, match="200 of 200 queries have the 'EmployeeNumber'"):
        rows, predicted, explanation = (
            model.kneighbors(later)[1],
            model.predict(later),
            model.explain(later),
        )
    assert not (rows == np.arange(200)[:, None]).any()
    assert explanation.predictions == pytest.approx(predicted)
    assert "Left out" in explanation[3].to_dict()[0]["notes"][0]
    strangers = model.kneighbors(later.drop("EmployeeNumber"))[1]
    assert (strangers == np.arange(200)[:, None]).any(1).all()


def test_a_counter_that_restarts_loses_nothing():
    (X, y), (new, _) = people(0, 1 + np.arange(200)), people(1, 1 + np.arange(200))
    model = AutoKNNRegressor().fit(X, y + X["a"].to_numpy())
    with warnings.catch_warnings(action="error"):
        assert (model.predict(new) == model.predict(new.drop("EmployeeNumber"))).all()
    assert (model.own_rows(new) == -1).all()


def test_training_rows_are_predicted_from_other_entities():
    X, y = people(0, 100 + np.arange(50))
    twice = pl.concat([X, X])
    rows = AutoKNNRegressor().fit(twice, np.tile(y, 2)).kneighbors()[1]
    assert not (rows % 50 == np.arange(100)[:, None] % 50).any()


def test_rows_that_are_often_alike_are_not_matched_by_a_restarted_counter():
    random = np.random.default_rng(0)
    kinds = random.normal(size=(40, 8))  # few kinds of row, so the columns are far from independent
    old, new = (
        pl.DataFrame(kinds[random.integers(0, 40, 400)]).with_row_index("id") for _ in range(2)
    )
    model = NearestNeighbors().fit(old)
    assert (model.excluding_entities().kneighbors(new)[1] == model.kneighbors(new)[1]).all()
