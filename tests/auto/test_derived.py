"""Seasons, weekdays, cyclic curves, surfaces and pairs: what one curve per column cannot hold."""

import numpy as np
import pandas as pd
import pytest

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor


def forms(model):
    return [each.form for each in model.training_set_.fit_result.parameters.gam.basis.derivations]


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def takings(start, stop, seed):
    random = np.random.default_rng(seed)
    days = random.integers(start, stop, 900)
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    level = 100 + 20 * np.sin(2 * np.pi * days / 365.25) + 15 * (dates.day_of_week >= 5)
    return pd.DataFrame({"day": dates}), level + random.normal(size=900)


def test_the_season_and_the_weekday_go_on_past_the_last_date():
    model = AutoKNNRegressor(random_state=0).fit(*takings(0, 900, 0))
    X, y = takings(900, 1200, 1)
    assert rmse(model, X, y) < 2
    assert list(model.explain(X[:1]).to_dict()[0]["neighbours"][0]["adjustments"]) == ["day"]


def test_a_date_without_a_season_keeps_none():
    X, _ = takings(0, 900, 0)
    random = np.random.default_rng(1)
    X["size"] = random.normal(size=900)
    y = X["size"] + (X["day"] - X["day"].min()).dt.days / 300 + random.normal(size=900) / 3
    assert forms(AutoKNNRegressor(random_state=0).fit(X, y)) == []


def test_a_cyclic_curve_has_any_shape_and_no_seam():
    random = np.random.default_rng(0)
    hours = random.uniform(0, 24, 600)
    y = 10 * np.sin(2 * np.pi * hours / 12) + random.normal(size=600)
    model = AutoKNNRegressor(columns={"hour": "cyclic"}, random_state=0).fit({"hour": hours}, y)
    assert forms(model) == ["angle"]
    assert rmse(model, {"hour": [3, 9, 15, 23.99, 0]}, [10, -10, 10, 0, 0]) < 0.5


def test_a_place_is_adjusted_by_a_surface_and_shown_as_a_distance():
    random = np.random.default_rng(0)
    north, east = random.uniform(-1, 1, (2, 500))
    X = {"lat": 45 + north / 10, "lon": 7 + east / 10}
    y = 50 * north * east + random.normal(size=500)
    model = AutoKNNRegressor(random_state=0).fit(X, y)
    reasons = model.reasons(pd.DataFrame({"lat": [45.07, 45.07], "lon": [7.07, 6.93]}))
    np.testing.assert_allclose(reasons["place"], [24.5, -24.5], atol=2)
    explanation = model.explain({"lat": [45.2], "lon": [7.0]})
    line = explanation.to_dict()[0]["neighbours"][0]
    offsets = line["values"]["lat"] - 45.2, (line["values"]["lon"] - 7) * np.cos(np.radians(45.15))
    expected = pytest.approx(111.2 * np.hypot(*offsets), rel=1e-3)
    assert line["proximity"] == {"place": {"distance": expected, "unit": "km"}}
    assert " km" in str(explanation)


@pytest.fixture(scope="module")
def homes():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"area": random.integers(5, 15, 900), "town": random.choice([*"ab"], 900)})
    X["age"] = random.normal(size=900)
    y = (X["area"] - 10) * np.where(X["town"] == "a", 3, 1) + X["age"] + random.normal(size=900) / 3
    return X, y, AutoKNNRegressor(random_state=0).fit(X, y)


def test_a_pair_is_split_between_the_columns_that_differ(homes, tmp_path):
    X, _, model = homes
    assert "product" in forms(model)
    model.save(tmp_path / "model")
    cases = pd.DataFrame({"area": [13, 13, np.nan], "town": ["a", "b", "a"], "age": 0.0})
    rows = X.index[(X["area"] == 8) & (X["town"] == "a")][:1].tolist()
    records = nearkin.load(tmp_path / "model").explain(cases, include=rows).to_dict()
    same, other, unknown = (
        next(line["adjustments"] for line in record["neighbours"] if line["forced"])
        for record in records
    )
    assert (same["area"], same["town"]) == (pytest.approx(15, abs=1), 0)
    assert (other["area"], other["town"]) == (pytest.approx(10, abs=1), pytest.approx(-1, abs=1))
    assert (unknown["area"], unknown["town"]) == (0, 0)


def test_explanations_with_pairs_add_up_where_values_are_missing(homes):
    X, y, _ = homes
    X = X.mask(np.random.default_rng(1).random(X.shape) < 0.05)
    model = AutoKNNRegressor(random_state=0).fit(X, y)
    assert "product" in forms(model)
    cases = X[:60]
    for record, answer in zip(model.explain(cases).to_dict(), model.predict(cases), strict=True):
        parts = [*record["neighbours"], record["rest"] or {"contribution": 0}]
        assert sum(part["contribution"] for part in parts) == pytest.approx(answer)
        for line in record["neighbours"]:
            adjusted = line["target"] + sum(line["adjustments"].values())
            assert adjusted == pytest.approx(line["adjusted_target"])


def test_a_users_rate_replaces_the_pairs_of_its_column(homes):
    X, _, model = homes
    lines = model.with_rates({"town": "off"}).explain(X[:1], include=[*range(1, 9)]).to_dict()
    assert {line["adjustments"]["town"] for line in lines[0]["neighbours"]} == {0}


@pytest.mark.parametrize("estimator", [AutoKNNRegressor, AutoKNNClassifier])
def test_columns_that_merely_add_up_get_no_pair(estimator):
    random = np.random.default_rng(0)
    X = random.normal(size=(800, 12))
    y = X[:, :4].sum(1) + random.standard_t(3, 800)
    assert (
        forms(estimator(random_state=0).fit(X, y > 0 if "Class" in estimator.__name__ else y)) == []
    )
