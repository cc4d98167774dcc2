"""Rates and reasons recover known effects, reasons add up, and a what-if shows both answers."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit
from scipy.stats import gmean

from nearkin import AutoKNNClassifier, AutoKNNRegressor, KNNRegressor
from nearkin.report import plot_rates

N = 1500
RANDOM = np.random.default_rng(3)
DAYS = RANDOM.integers(0, 1400, N)
X = pd.DataFrame(
    {
        "area": RANDOM.uniform(800, 3000, N).round(),
        "bays": RANDOM.integers(0, 4, N),
        "sold": np.datetime64("2020-01-01") + DAYS,
        "pool": RANDOM.choice(["No", "Yes"], N, p=[0.7, 0.3]),
        "town": RANDOM.choice(["Ames", "Boone", "Colo"], N, p=[0.5, 0.3, 0.2]),
        "noise": RANDOM.normal(size=N),
    },
    index=np.arange(N) + 100,
)
EFFECTS = pd.DataFrame(
    {
        "area": 46 * X.area,
        "bays": 4900 * X.bays,
        "sold": 500 * DAYS / 30.4375,
        "pool": 8000 * (X.pool == "Yes"),
        "town": X.town.map({"Ames": 0, "Boone": -9000, "Colo": 15_000}),
    }
)
SIGNAL = EFFECTS.sum(axis=1).to_numpy()
ERRORS, DRAWS = RANDOM.normal(size=N), RANDOM.random(N)
LOGITS = (-2 + 2 * (X.pool == "Yes") + (X.area - 1900) / 1000).to_numpy()


@cache
def fitted(link):
    if link == "softmax":
        return AutoKNNClassifier().fit(X, np.where(expit(LOGITS) > DRAWS, "Yes", "No"))
    noisy = SIGNAL + 4000 * ERRORS
    return AutoKNNRegressor().fit(X, np.exp(10 + noisy / 60_000) if link == "log" else noisy)


def test_the_rates_name_a_step_a_duplicate_a_partner_and_a_year():
    random = np.random.default_rng(0)
    size, built, noise = random.uniform([[50], [1900], [-9]], [[200], [2020], [9]], (3, 1200))
    lot, pool = random.uniform(0, 100, 1200), random.choice(["No", "Yes"], 1200)
    table = {"sqm": size, "sqft": size * 10.76, "Year Built": built, "lot": lot, "pool": pool}
    y = 2 * size + 100 * (built > 1960) + 2 * (lot - 50) * (pool == "Yes") + noise - 200
    model = AutoKNNRegressor().fit(table, y)
    rates = model.rates_
    assert rates["Year Built"].per == "per year"
    height, start, end = re.search(
        r"step of \+(\d+) from (\d+) to (\d+)", rates["Year Built"].note
    ).groups()
    assert int(start) <= 1960 <= int(end)
    assert int(height) == pytest.approx(100, abs=20)
    assert re.search("sq(m|ft), sq(m|ft) move together", " ".join(rates.notes))
    assert "depends on pool" in rates["lot"].note
    case = {name: [value] for name, value in zip(table, [99, 1065, 1990, 95, "Yes"], strict=True)}
    assert "pool: Yes (given lot)" in str(model.explain(case))


def test_columns_that_move_together_do_not_give_opposite_reasons():
    random = np.random.default_rng(0)
    length = random.uniform(4, 9, 600)
    table = {"length": length, "width": length + random.normal(0, 0.1, 600)}
    model = AutoKNNRegressor().fit(table, 300 * length - 100 * table["width"] - 1000)
    assert model.rates_["width"].amount < 0 < model.rates_["length"].amount
    reasons = model.reasons(table)
    assert (reasons["length"] * reasons["width"] >= 0).all()
    assert reasons.to_numpy().sum(1) == pytest.approx(model.predict(table))


def test_rates_recover_known_effects_within_their_margins():
    rates = fitted("identity").rates_
    found = [rates[name] for name in ("area", "bays", "sold", "pool")] + [*rates["town"].levels]
    assert [rate.per for rate in found] == [
        *("per unit", "per unit", "per month", "Yes against No"),
        *("Boone against Ames", "Colo against Ames"),
    ]
    for rate, truth in zip(found, [46, 4900, 500, 8000, -9000, 15_000], strict=True):
        assert abs(rate.amount - truth) < 2 * rate.margin
    textbook = 1.96 * 4000 / X.area.std() / N**0.5
    assert textbook < rates["area"].margin < 1.25 * textbook
    assert 800 <= rates["area"].low < 850 < 2950 < rates["area"].high <= 3000
    assert rates["sold"].low.startswith("2020-01")
    assert rates.to_frame("polars")["amount"].to_list() == [r["amount"] for r in rates.to_dict()]


def test_rates_are_percentages_or_points_where_the_model_works_so():
    assert fitted("log").rates_["sold"].percent == pytest.approx(100 * 500 / 60_000, rel=0.05)
    without = LOGITS - 2 * (X.pool == "Yes")
    pool = fitted("softmax").rates_["pool"]
    assert abs(pool.amount - (expit(without + 2) - expit(without)).mean()) < 1.5 * pool.margin < 0.1
    assert "points" in repr(fitted("softmax").rates_)


def test_a_rate_is_the_average_effect_where_columns_act_together():
    y = SIGNAL + 30 * X.area * (X.pool == "Yes") + 2000 * ERRORS
    model = AutoKNNRegressor().fit(X[["area", "pool", "bays"]], y - EFFECTS.town - EFFECTS.sold)
    rates = model.rates_
    assert rates["area"].amount == pytest.approx(46 + 30 * 0.3, rel=0.04)
    without = EFFECTS.area + EFFECTS.bays
    mean = gmean if model.settings_["link"] == "log" else np.mean  # of a typical case
    pool = mean(without + 8000 + 30 * X.area) - mean(without)
    assert rates["pool"].amount == pytest.approx(pool, rel=0.02)
    for setting, expected in (5000, 5000), ("down", 0), ("off", 0):
        before = model.explain(X[X.pool == "No"][:5], rates={"pool": setting})
        change = before.what_if({"pool": "Yes"}).same_comparables.predictions - before.predictions
        np.testing.assert_allclose(change, expected, atol=1e-6)


def test_a_users_rate_is_shown_as_theirs_beside_what_the_data_suggest():
    rates = fitted("identity").with_rates({"area": 30, "bays": "off"}).rates_
    assert (rates["area"].amount, rates["area"].source, rates["bays"].amount) == (30, "user", 0)
    assert "the data alone suggest +46" in rates["area"].note


def test_reasons_recover_known_effects():
    reasons = fitted("identity").reasons(X)
    assert list(reasons.index) == list(X.index)
    assert set(reasons) == {"base", *X, "similar_cases"}
    errors = reasons[list(EFFECTS)] - (EFFECTS - EFFECTS.mean())
    assert (errors.std() < 0.08 * EFFECTS.std()).all()
    assert reasons["noise"].std() < 300
    assert reasons["base"].iloc[0] == pytest.approx(SIGNAL.mean(), rel=0.005)


@pytest.mark.parametrize("link", ["identity", "log", "softmax"])
def test_reasons_add_up_and_head_the_explanation(link):
    model = fitted(link)
    model = model if link == "softmax" else model.with_rates({"bays": "2%"})
    cases = X[:30].assign(area=np.where(np.arange(30) % 3, X.area[:30] + 5, np.nan))
    reasons = model.reasons(cases)
    expected = model.predict_proba(cases)[:, 1] if link == "softmax" else model.predict(cases)
    np.testing.assert_allclose(reasons.sum(axis=1), expected)
    assert not reasons["area"][cases.area.isna()].any()
    explanation = model.explain(cases)
    record = explanation.to_dict()[1]["reasons"]
    amounts = {line["column"]: line["amount"] for line in record["columns"]}
    assert amounts["area"] == pytest.approx(reasons["area"].iloc[1])
    assert record["similar_cases"] == pytest.approx(reasons["similar_cases"].iloc[1])
    assert explanation[1].to_text().splitlines()[2].startswith("Reasons")


def test_class_reasons_start_at_the_base_rate_and_leave_little_to_similar_cases():
    reasons = fitted("softmax").reasons(X.assign(area=X.area + 0.5))
    assert reasons["base"].iloc[0] == pytest.approx((expit(LOGITS) > DRAWS).mean())
    assert abs(reasons.drop(columns="similar_cases").sum(axis=1) - expit(LOGITS)).mean() < 0.03
    assert (np.sign(reasons["pool"]) == np.where(X.pool == "Yes", 1, -1)).all()


@pytest.mark.parametrize("positive", [None, "low"])
def test_reasons_for_many_classes_are_for_the_positive_or_the_likeliest(positive):
    order = ["low", "mid", "high"]
    y = np.array(order)[np.digitize(SIGNAL + 15_000 * ERRORS, [95_000, 125_000])]
    model = AutoKNNClassifier(classes=order, positive=positive).fit(X[:300], y[:300])
    probabilities = model.predict_proba(X[300:340])
    expected = probabilities[:, 1] if positive else probabilities.max(1)
    reasons = model.reasons(X[300:340])
    np.testing.assert_allclose(reasons.sum(axis=1), expected)
    assert not positive or np.corrcoef(reasons["area"], X.area[300:340])[0, 1] < -0.8


@pytest.mark.parametrize("overrides", [{}, {"n_neighbors": 4, "among": "town=Ames"}])
def test_a_what_if_keeps_the_comparables_and_then_finds_new_ones(overrides):
    model, cases = fitted("identity"), X[:3].assign(area=1500.5)
    before = model.explain(cases, rates={"area": 45, "sold": "100/day"}, **overrides)
    assert "User's choice. Adjustment for area: +45 per unit." in before.to_dict()[0]["notes"]
    result = before.what_if({"AREA": "+250", "sold": "+2 weeks"})
    same = result.same_comparables
    np.testing.assert_array_equal(same.rows, before.rows)
    np.testing.assert_allclose(same.weights, before.weights)
    np.testing.assert_allclose(same.predictions - before.predictions, 45 * 250 + 1400)
    changed = cases.assign(area=1750.5, sold=cases.sold + pd.Timedelta(days=14))
    again = model.explain(changed, rates={"area": 45, "sold": "100/day"}, **overrides)
    np.testing.assert_allclose(result.after.predictions, again.predictions)
    assert result.to_dict()[0]["changes"]["area"] == {"from": 1500.5, "to": 1750.5}
    assert "+12,650" in repr(result)
    assert not model.explain(cases).to_dict()[0]["user_rates"]


def test_a_what_if_on_a_plain_model_of_an_array():
    result = KNNRegressor(1).fit([[0], [10]], [1, 5]).explain([[1]]).what_if({0: 9})
    [record] = result.to_dict()
    assert [record[key] for key in ("before", "same_comparables", "new_comparables")] == [1, 1, 5]


@pytest.mark.parametrize("changes", [{"area": "+2 months"}, {"sold": "+5"}, {"aera": 1}])
def test_a_bad_change_is_named(changes):
    with pytest.raises(ValueError, match=next(iter(changes))):
        fitted("identity").explain(X[:1]).what_if(changes)


def test_the_plot_draws_the_curve_or_the_categories():
    rates = fitted("identity").rates_
    line = plot_rates(rates, "area", Figure().subplots()).lines[-1]
    assert np.polyfit(*line.get_data(), 1)[0] == pytest.approx(46, rel=0.03)
    labels = plot_rates(rates, "town", Figure().subplots()).get_yticklabels()
    assert [label.get_text() for label in labels] == ["Boone", "Colo"]
