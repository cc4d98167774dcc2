"""The user's own rates, fixed directions and adjustments that are switched off."""

from functools import cache

import numpy as np
import pytest

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor, KNNRegressor, NearkinWarning


@cache
def homes(link, n=500):
    random = np.random.default_rng(1)
    area, age = random.uniform(800, 3000, n), random.uniform(0, 60, n)
    days, pool = random.integers(0, 1000, n), random.random(n) < 0.3
    X = {
        "area": area,
        "age": age,
        "sold": np.datetime64("2020-01-01") + days,
        "pool": np.where(pool, "Yes", "No"),
        "town": random.choice(list("abc"), n),
    }
    noise = random.normal(size=n)
    if link == "log":
        return X, np.exp(11 + area / 1000 - age / 100 + 0.1 * pool + 0.03 * noise)
    bend = 12 * (area - 1900) * (age - 30) / 30  # which only local slopes can follow
    return X, 90_000 + 50 * area - 400 * age + 8000 * pool + bend + 1000 * noise


@cache
def fitted(link):
    model = AutoKNNRegressor().fit(*homes(link))
    assert model.settings_["link"] == link
    return model


def cases(link):
    X = {name: values[:20] for name, values in homes(link)[0].items()}
    return X | {"area": np.linspace(500, 5000, 20)}


def lines(model, link, name):
    """Return each comparable's adjustment for a column, the two values, and its target."""
    X = cases(link)
    explanation = model.explain(X, top=None)
    totals = np.bincount(explanation.query_indices, explanation.contributions[:, 0])
    np.testing.assert_allclose(totals, model.predict(X), rtol=1e-9)
    amounts = explanation.adjustments[:, explanation.adjustment_names.index(name), 0]
    own = homes(link)[0][name][explanation.rows]
    return amounts, X[name][explanation.query_indices], own, explanation.targets[:, 0]


@pytest.mark.parametrize("link", ["identity", "log"])
def test_rates_are_applied_exactly_as_given(link):
    rates = {"area": "$4,500/100", "sold": "0.5%/month", "pool": 5000, "age": "off"}
    model = fitted(link).with_rates(rates)
    amounts, to, own, _ = lines(model, link, "area")
    np.testing.assert_allclose(amounts, 45 * (to - own))
    amounts, to, own, prices = lines(model, link, "sold")
    np.testing.assert_allclose(amounts, prices * 0.005 * (to - own).astype(float) / 30.4375)
    amounts, to, own, _ = lines(model, link, "pool")
    np.testing.assert_allclose(amounts, 5000.0 * (to == "Yes") - 5000 * (own == "Yes"))
    assert not lines(model, link, "age")[0].any()


def test_a_rate_at_fit_predicts_as_one_given_later_and_is_scored_and_saved(tmp_path):
    before, X = fitted("log").predict(cases("log")), cases("log")
    model = AutoKNNRegressor(columns={"area": {"rate": 45}}).fit(*homes("log"))
    later = fitted("log").with_rates({"area": 45})
    np.testing.assert_array_equal(fitted("log").predict(X), before)
    errors = [nearkin.evaluate(one.held_out_).scores["mae"] for one in (model, fitted("log"))]
    assert errors[0] > 1.2 * errors[1]
    for one in model, later:
        one.save(tmp_path / "model")
        loaded = nearkin.load(tmp_path / "model")
        assert loaded.columns == {"area": {"rate": 45}}
        np.testing.assert_allclose(loaded.predict(X), model.predict(X))


@pytest.mark.parametrize(("direction", "sign"), [("up", 1), ("down", -1)])
def test_curves_and_local_slopes_obey_a_direction(direction, sign):
    assert fitted("identity").settings_["ridge"] < np.inf
    amounts, to, own, _ = lines(fitted("identity"), "identity", "age")
    assert (sign * amounts * (to - own)).min() < -1
    model = fitted("identity").with_rates({"age": direction})
    amounts, to, own, _ = lines(model, "identity", "age")
    assert (sign * amounts * (to - own)).min() >= -1e-6


@pytest.mark.parametrize("positive", ["left", "stayed"])
def test_a_direction_is_that_of_the_positive_class(positive):
    x, other, noise = np.random.default_rng(0).normal(size=(3, 400))
    y = np.where(x**2 + other + noise > 1, "left", "stayed")
    model = AutoKNNClassifier(columns={"x": {"direction": "up"}}, positive=positive)
    explanation = model.fit({"x": x, "other": other}, y).explain({"x": x[:50], "other": x[50:100]})
    at = explanation.adjustment_names.index("x"), explanation.outputs.index(positive)
    moves = explanation.adjustments[:, *at] * (x[explanation.query_indices] - x[explanation.rows])
    assert moves.min() >= -1e-12
    assert moves.max() > 1e-3


@pytest.mark.parametrize(
    ("rates", "message"),
    [
        ({"area": "0.5%/month"}, "'0.5%/month' for column 'area'.*not a date"),
        ({"area": "45/kg"}, "'area' is per 'kg'"),
        ({"area": "45/bay"}, "'area' is per 'bay'"),
        ({"age": "45/sqft"}, "'age' is per 'sqft'"),
        ({"area": "45%"}, "'area' seems to be in the wrong unit"),
        ({"area": 45_000}, "'area' seems to be in the wrong unit"),
        ({"area": "lots"}, "'lots' for column 'area' cannot be read"),
        ({"area": float("nan")}, "cannot be read"),
        ({"sold": "0.5%"}, "'sold' needs a unit of time"),
        ({"sold": 100}, "'sold' needs a unit of time"),
        ({"town": 100}, "'town' is of the kind 'unordered'"),
        ({"aera": 45}, "Did you mean 'area'"),
        ({"area": {"rate": 45, "adjust": False}}, "'rate' and 'adjust'"),
        ({"area": {"direction": "sideways"}}, "'up' or 'down'"),
    ],
)
def test_a_bad_rate_is_named(rates, message):
    with pytest.raises(ValueError, match=message):
        fitted("identity").with_rates(rates)


def test_a_rate_is_converted_to_the_unit_that_its_column_is_written_in():
    X, y = homes("identity")
    X = {"area": [f"{area:.0f} sq ft" for area in X["area"][:100]], "Lot SF": X["age"][:100]}
    model = AutoKNNRegressor().fit(X, y[:100]).with_rates({"area": "500/m2", "Lot SF": "2/sqft"})
    assert model.rates_["area"].amount == pytest.approx(500 * 0.3048**2)
    assert model.rates_["Lot SF"].amount == 2


def test_a_rate_may_name_a_unit_that_its_column_does_not_show():
    X, y = homes("identity")
    X = {"GLA": X["area"][:100], "Lot SF": X["age"][:100], "Garage": np.arange(100) % 4}
    model = AutoKNNRegressor().fit(X, y[:100])
    with pytest.warns(NearkinWarning, match="'GLA' shows no unit, so it is taken to be in sqft"):
        rates = model.with_rates(
            {"GLA": "45/sqft", "Lot SF": "10/m2", "Garage": "4900 a bay"}
        ).rates_
    assert [rates[name].amount for name in X] == pytest.approx([45, 10 * 0.3048**2, 4900])


def test_a_plain_model_refuses_a_rate_but_takes_an_auto_models_columns():
    with pytest.raises(ValueError, match=r"'area' has a rate.*Auto model"):
        KNNRegressor(columns={"area": {"rate": 45}}).fit(*homes("log"))
    columns = fitted("log").with_rates({"area": 45}).columns_
    assert KNNRegressor(columns=columns).fit(*homes("log")).n_samples_fit_ == 500
