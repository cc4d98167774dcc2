"""A prediction is a weighted sum of real rows' adjusted targets, and its explanation says so."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor, NearkinWarning
from nearkin.auto.adjustment import AdjustedNeighbours
from nearkin.auto.local_linear import fit_local_linear
from nearkin.auto.parameters import Hyperparameters
from nearkin.search import SearchRequest, collect

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")

COLUMNS = {
    "state": ["poor", "fair", "good"],
    "where": {"kind": "place", "from": ["lat", "lon"]},
}


def homes(n_rows, seed):
    """Return homes on both sides of the date line, some repeated, and their worth."""
    random = np.random.default_rng(seed)
    east = random.uniform(-1, 1, n_rows)
    X = pd.DataFrame(
        {
            "area": random.uniform(-1, 1, n_rows),
            "age": random.integers(0, 9, n_rows) * 1.0,
            "town": random.choice(list("abcd"), n_rows),
            "state": random.choice(COLUMNS["state"], n_rows),
            "lat": random.uniform(-17, -16, n_rows),
            "lon": (east + 360) % 360 - 180,
        }
    )
    worth = X.area * (1 + X.age / 4) + (X.town == "a") + (X.state == "good") / 2 + east / 2
    X.loc[::17, "age"] = np.nan
    X.loc[::19, "town"] = None
    rows = np.r_[:n_rows, [0, 1, 2] * 5]
    X = X.iloc[rows].reset_index(drop=True)
    return X.assign(id=np.arange(len(X)) + 1000), worth.to_numpy()[rows] + random.normal(
        0, 0.1, len(X)
    )


MODELS = {
    "values": (AutoKNNRegressor, {}, lambda worth: worth),
    "logarithms": (AutoKNNRegressor, {}, lambda worth: 1000 * np.exp(worth)),
    "ten": (AutoKNNRegressor, {"max_neighbors": 10}, lambda worth: worth),
    "two classes": (AutoKNNClassifier, {}, lambda worth: worth > 1),
    "three classes": (AutoKNNClassifier, {}, lambda worth: np.digitize(worth, [0, 1])),
    "balanced": (AutoKNNClassifier, {"class_weight": "balanced"}, lambda worth: worth > 2),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    kind, settings, target = MODELS[request.param]
    X, worth = homes(500, 0)
    model = kind(columns=COLUMNS, **settings).fit(X, target(worth))
    assert (model.settings_["link"] == "log") == (request.param == "logarithms")
    return model


@pytest.fixture(scope="module")
def queries():
    X = pd.concat([homes(40, 1)[0], homes(500, 0)[0][:3]], ignore_index=True)
    X.loc[3, "town"], X.loc[4, "state"], X.loc[5, "area"] = "new", "ruin", 50
    X.loc[6, ["area", "lat"]] = np.nan
    return X


def test_listed_rows_add_up_to_the_prediction(model, queries):
    explanation = model.explain(queries, top=None)
    assert np.array_equal(explanation.targets, model.aggregator_.outcomes(explanation.rows))
    totals = np.add.reduceat(explanation.contributions, explanation.starts[:-1])
    weights = np.add.reduceat(explanation.weights, explanation.starts[:-1])
    if explanation.base_weights is not None:
        totals += np.outer(explanation.base_weights, explanation.base_rate)
        weights += explanation.base_weights
    assert totals == pytest.approx(model.answer(queries).values, rel=1e-9, abs=1e-9)
    assert weights == pytest.approx(1)
    assert (explanation.weights >= 0).all()
    assert explanation.shares.sum(1)[explanation.distances > 0] == pytest.approx(1)
    assert model.n_neighbors_ <= model.max_neighbors
    assert np.median(explanation.found) == model.n_neighbors_
    assert len(json.loads(explanation[:7].to_json())) == 7


def test_only_a_known_difference_is_adjusted_for(model, queries):
    explanation = model.explain(queries)
    adjustments = dict(
        zip(explanation.adjustment_names, explanation.adjustments.transpose(1, 0, 2), strict=True)
    )
    assert adjustments["area"].any()
    assert not adjustments["area"][explanation.query_indices == 6].any()
    assert not adjustments["where"][explanation.query_indices == 6].any()
    assert not adjustments["town"][explanation.query_indices == 3].any()
    assert not adjustments["state"][explanation.query_indices == 4].any()
    assert explanation.adjustments[explanation.distances == 0] == pytest.approx(0, abs=1e-9)


def test_striking_a_row_out_gives_the_answer_without_it(model, queries):
    explanation = model.explain(queries[10:11], top=None)
    again = explanation.without(1000 + explanation.rows[0])
    expected = model.answer(queries[10:11], leave_out=explanation.rows[:1]).values
    base = 0 if again.base_weights is None else again.base_weights[0] * again.base_rate
    assert explanation.rows[0] not in again.rows
    assert again.contributions.sum(0) + base == pytest.approx(expected[0])
    assert not np.array_equal(expected, explanation.answers)


def test_answers_stay_in_range(model, queries):
    values = model.answer(queries).values
    if isinstance(model, AutoKNNClassifier):
        assert ((values > 0) & (values < 1)).all()
        assert values.sum(1) == pytest.approx(1)
    else:
        targets, mistyped, values = model.aggregator_.targets, values[5, 0], np.delete(values, 5)
        assert targets.min() - 1e-9 <= values.min() <= values.max() <= targets.max() + 1e-9
        assert targets.min() <= mistyped <= targets.max() + np.ptp(targets)


def test_one_row_gets_the_answer_that_it_gets_in_a_batch(model, queries):
    alone = [model.answer(queries[at : at + 1]).values[0] for at in range(8)]
    assert np.array(alone) == pytest.approx(model.assess(queries).values[:8], rel=1e-9)


def test_a_strange_query_is_flagged(model, queries):
    flags = model.explain(queries).flags["no_good_neighbour"]
    assert flags[5]
    assert flags.mean() < 0.2
    assert np.array_equal(flags, model.assess(queries).no_good_neighbour)


def test_a_query_with_nothing_known_has_no_prediction(model, queries):
    blank = queries[:2].copy()
    blank.loc[0, ["area", "age", "town", "state", "lat", "lon"]] = None
    with pytest.warns(NearkinWarning, match="no neighbour"):
        assessed = model.assess(blank)
    assert np.isnan(assessed.values).any(1).tolist() == [True, False]
    assert pd.isna(assessed.predictions).tolist() == [True, False]
    assert model.explain(blank).to_dict()[0]["prediction"] is None


def test_saving_and_pickling_keep_every_answer(model, queries, tmp_path):
    model.save(tmp_path / "model.nearkin")
    for copy in nearkin.load(tmp_path / "model.nearkin"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_equal(tuple(copy.assess(queries)), tuple(model.assess(queries)))
        assert copy.explain(queries).to_json() == model.explain(queries).to_json()
        assert copy.column_weights_ == model.column_weights_
        assert np.array_equal(copy.held_out_.predicted, model.held_out_.predicted)
        assert np.array_equal(copy.tuning_.mean, model.tuning_.mean)


@pytest.mark.parametrize("name", ["values", "logarithms", "balanced"])
def test_bundles_of_identical_rows_answer_as_the_rows_one_by_one(name):
    kind, settings, target = MODELS[name]
    random = np.random.default_rng(0)
    X = random.integers(0, 9, (900, 2)) / 4
    model = kind(**settings).fit(X, target(X.sum(1) + random.normal(0, 0.3, 900)))
    queries = model.training_set_.encode(X[:20] + 0.05)
    neighbours = collect(
        model.training_set_.search_blocks, SearchRequest(queries, 60, next_distance=True)
    )
    assert neighbours.counts.max() > 1
    bundled, single = (
        AdjustedNeighbours(model._head.adjuster, queries, one).predict(
            Hyperparameters(60, "steep", 0.5, 0.4)
        )
        for one in (neighbours, neighbours.expand())
    )
    for ours, theirs in zip(bundled, single, strict=True):
        assert ours == pytest.approx(theirs, rel=1e-7, abs=1e-9)


def test_curve_adjustments_equal_a_direct_reading_of_the_curves():
    X = np.random.default_rng(0).normal(size=(400, 3))
    y = np.digitize(X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 2], [-1, 1])
    model = AutoKNNClassifier().fit(X[:300], y[:300])
    gam = model.training_set_.fit_result.parameters.gam
    basis = gam.basis
    expected = gam.coefficients[-1] + sum(
        np.column_stack(
            [np.interp(X[:300, at], knots, c) for c in gam.coefficients[basis.span(j)].T]
        )
        for j, (at, knots) in enumerate(zip(basis.sources, basis.knots, strict=True))
    )
    assert model.training_set_.scores == pytest.approx(expected)
    assert (softmax(expected, 1).argmax(1) == y[:300]).mean() > 0.9


def test_local_slopes_equal_a_ridge_regression_per_query():
    random = np.random.default_rng(0)
    numbers, queries = random.normal(size=(50, 3)), random.normal(size=(4, 3))
    queries[1, 0], queries[3, 2] = 9, np.nan
    starts, rows = np.array([0, 11, 30, 30, 39]), random.integers(50, size=39)
    weights, values = random.uniform(size=39), random.normal(size=(39, 2))
    found, corrections = fit_local_linear(queries, numbers, starts, rows, weights, values, 0.3)
    for query in 0, 1, 3:
        own = slice(starts[query], starts[query + 1])
        apart, weight = np.nan_to_num(numbers[rows[own]] - queries[query]), weights[own]
        centred = apart - np.average(apart, 0, weight)
        matrix = (centred.T * weight) @ centred
        matrix += 0.3 * np.trace(matrix) / 3 * np.eye(3)
        slopes = np.linalg.solve(matrix, (centred.T * weight) @ values[own])
        assert corrections[own] == pytest.approx(
            (np.clip(0, apart.min(0), apart.max(0)) - apart) @ slopes
        )
    owners = np.repeat(np.arange(4), np.diff(starts))
    assert found.itemise(owners, numbers[rows] - queries[owners]).sum(1) == pytest.approx(
        corrections
    )
