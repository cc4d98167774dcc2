"""An entity is at most one of an Auto model's comparables, and its nearest row stands for it."""

import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nearkin import AutoKNNClassifier, AutoKNNRegressor, load
from nearkin.core.one_per_entity import MOST_TIED, Entities, OnePerEntityIndex
from nearkin.distances import Points, fit_distance
from nearkin.search import Index, Rule, SearchRequest, collect

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")


def searcher(points, keys, rules=()):
    entities = Entities.of(keys.astype(float), points, np.arange(len(keys)) % 7.0)
    index = Index(points, fit_distance("euclidean", points), rules)
    return OnePerEntityIndex.of(index, entities), index


@pytest.mark.parametrize(("size", "noise"), [(2, 1.0), (5, 0.1), (60, 0.01), (60, 0.0)])
@pytest.mark.parametrize("rounded", [False, True])
def test_the_search_finds_the_nearest_row_of_the_nearest_entities(size, noise, rounded):
    random, n_rows, k = np.random.default_rng(size), 40 * size, 6
    keys = random.integers(40, size=n_rows)
    numbers = random.normal(size=(40, 2))[keys] + noise * random.normal(size=(n_rows, 2))
    numbers = numbers.round() if rounded else numbers
    numbers[3, 0] = np.nan
    points = Points.of(numbers)._replace(keys=random.integers(5, size=(n_rows, 1)).astype(float))
    one_each, index = searcher(points, keys, [Rule("different")])
    request = SearchRequest(
        points.take(np.arange(25)),
        leave_out=random.integers(-1, n_rows, (25, 3)),
        allowed=random.random(n_rows) < 0.9,
        next_distance=True,
    )
    found = collect(one_each.search_blocks, request._replace(k=k))
    every = index.search(request._replace(k=n_rows)).expand()
    for query in range(25):
        rows, distances = every.take([query]).rows(), every.take([query]).distances.round(10)
        order = np.lexsort((one_each.entities.priorities[rows], distances))
        order = order[np.sort(np.unique(keys[rows[order]], return_index=True)[1])]
        near = distances[order] <= distances[order[k - 1]]
        assert sorted(found.take([query]).rows()) == sorted(rows[order[near]])
        assert_allclose(found.next_distances[query], distances[order[~near][0]])


def test_a_huge_tie_stays_one_entry():
    n_rows = 4 * MOST_TIED
    points = Points.of(np.repeat([[0.0], [1.0]], n_rows, axis=0))
    one_each, _ = searcher(points, np.arange(2 * n_rows) // 2)
    found = collect(one_each.search_blocks, SearchRequest(Points.of([[0]]), 5, next_distance=True))
    assert (found.counts.tolist(), found.next_distances.tolist()) == ([n_rows], [1])


def test_each_of_an_entitys_equally_near_rows_is_as_likely_to_stand_for_it():
    keys, is_rare = np.arange(20_000) // 10, np.arange(20_000) % 10 == 0
    entities = Entities.of(keys.astype(float), Points.of(np.zeros((20_000, 1))), is_rare * 1.0)
    assert 0.08 < np.mean(entities.priorities.reshape(-1, 10).argmin(1) == 0) < 0.12


@pytest.fixture(scope="module")
def sales():
    random = np.random.default_rng(0)
    area, age = random.uniform(50, 150, (2, 120)).repeat(3, axis=1)
    price = 3 * area - age + 30 * np.sin(area * age / 900) + random.normal(0, 5, 360)
    parcels = [f"P{at // 3}" for at in range(360)]
    return pl.DataFrame({"parcel_id": parcels, "area": area, "age": age}), price


@pytest.fixture(scope="module")
def model(sales):
    return AutoKNNRegressor().fit(*sales)


CASES = {"area": [70.0, 100.0, 130.0], "age": [90.0, 60.0, 120.0]}


def n_repeats(explanation):
    parcels = [one.comparables["parcel_id"].display() for one in explanation]
    return sum(len(some) - len(set(some)) for some in parcels)


def test_every_answer_has_one_comparable_for_each_entity(model, tmp_path):
    explanation = model.explain(CASES, top=None)
    assert n_repeats(explanation) == 0
    assert_array_equal(explanation.found, model.n_neighbors_)
    assert_allclose(model.predict(CASES), explanation.predictions)
    assert_allclose(model.reasons(CASES).to_numpy().sum(1), explanation.predictions)
    assert n_repeats(model.explain(CASES, top=None, within={"area": "50%"}, rates={"age": 1})) == 0
    model.save(tmp_path / "model")
    for same in load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_allclose(same.predict(CASES), explanation.predictions)


def test_the_order_of_the_rows_does_not_matter(sales, model):
    (X, y), order = sales, np.random.default_rng(1).permutation(360)
    assert_allclose(AutoKNNRegressor().fit(X[order], y[order]).predict(CASES), model.predict(CASES))


def test_all_the_rows_can_be_asked_for(sales, model):
    asked = model.explain(CASES, top=None, one_per_entity=False)
    assert n_repeats(asked) > 0
    assert "same property or person" in asked.to_dict()[0]["overrides"][0]
    assert {3, 4} <= set(model.explain(CASES, include=["row:3", "row:4"])[0].rows)
    every = AutoKNNClassifier(one_per_entity=False).fit(sales[0], sales[1] > 200)
    assert n_repeats(every.explain(CASES, top=None)) > 0
    assert n_repeats(every.explain(CASES, n_neighbors=6)) > 0


def test_an_added_row_may_be_the_first_repeat(sales):
    X, y = sales
    model = AutoKNNRegressor(columns={"parcel_id": "identifier"}).fit(X[::3], y[::3])
    model.add_rows(X[1:2], y[1:2])
    explanation = model.explain(X[:1].drop("parcel_id"), top=None)
    assert explanation.comparables["parcel_id"].display().count("P0") == 1
