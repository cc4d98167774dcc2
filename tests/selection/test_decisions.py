"""Thresholds, costs, gains and calibration, against counts taken by hand."""

import numpy as np
import pytest

import nearkin
from nearkin import AutoKNNClassifier, evaluate
from nearkin.selection import Predictions, cheapest_threshold, outcome_at

COSTS = {"miss": 5, "false_alarm": 1}


@pytest.fixture(scope="module")
def staff():
    random = np.random.default_rng(0)
    X = random.normal(size=(700, 2))
    return X, np.where(X[:, 0] + random.logistic(size=700) > 2, "left", "stayed")


@pytest.fixture(scope="module")
def model(staff):
    return AutoKNNClassifier(positive="left", costs=COSTS).fit(staff[0][:500], staff[1][:500])


def scored(risks, events):
    return Predictions(
        events, risks > 0.5, np.column_stack([1 - risks, risks]), np.array([False, True])
    )


def test_every_way_of_predicting_follows_the_threshold(staff, model, tmp_path):
    X = staff[0][500:]
    expected = np.where(model.predict_proba(X)[:, 0] >= model.threshold_, "left", "stayed")
    model.save(tmp_path / "model")
    loaded = nearkin.load(tmp_path / "model")
    assert 0.1 < loaded.threshold_ == model.threshold_ < 0.3
    for answers in model.answer(X), model.assess(X), model.explain(X), loaded.answer(X):
        np.testing.assert_array_equal(answers.predictions, expected)
    np.testing.assert_array_equal(model.predict(X), expected)
    moved = loaded.with_threshold(0.6).predict(X) == "left"
    assert loaded.threshold_ == model.threshold_
    np.testing.assert_array_equal(moved, model.predict_proba(X)[:, 0] >= 0.6)


def test_the_score_shows_the_outcome_at_the_threshold(staff, model):
    X, y = staff[0][500:], staff[1][500:]
    result, flagged, left = evaluate(model, X, y), model.predict(X) == "left", y == "left"
    outcome, missed, alarms = result.decisions.outcome, sum(left & ~flagged), sum(~left & flagged)
    assert outcome[:4] == (model.threshold_, sum(left & flagged), missed, alarms)
    assert outcome.cost == 5 * missed + alarms
    assert outcome == outcome_at(result.predictions, model.threshold_)
    assert "The top 10% by probability holds" in str(result)
    assert result.to_dict()["decisions"]["outcome"]["missed"] == missed
    assert evaluate(model.held_out_).decisions.outcome.cost < outcome_at(model.held_out_, 0.5).cost


def test_costs_follow_the_held_out_rows_where_probabilities_are_off():
    random = np.random.default_rng(0)
    true = random.uniform(size=20_000)
    events = random.uniform(size=len(true)) < true
    assert cheapest_threshold(scored(true, events), COSTS) == pytest.approx(1 / 6, abs=0.02)
    assert cheapest_threshold(scored(true**0.5, events), COSTS) == pytest.approx(6**-0.5, abs=0.05)


def test_gains_and_calibration_match_a_sort_and_share_ties():
    random = np.random.default_rng(0)
    risks = random.uniform(size=200)
    events = random.uniform(size=200) < risks
    order = np.argsort(-risks).reshape(10, 20)
    _, captured, predicted, observed = np.array(evaluate(scored(risks, events)).decisions.bands).T
    np.testing.assert_allclose(captured, events[order].sum(1).cumsum() / events.sum())
    np.testing.assert_allclose(
        [predicted, observed], [risks[order].mean(1), events[order].mean(1)], atol=1e-12
    )
    tied = evaluate(scored(np.full(200, 0.3), np.arange(200) < 60)).decisions.bands
    np.testing.assert_allclose([band.captured for band in tied], np.arange(1, 11) / 10)


def test_below_the_threshold_the_likeliest_other_class_wins(staff):
    X = staff[0][:300]
    y = np.digitize(X[:, 0] + np.random.default_rng(0).normal(size=300) / 2, [-0.5, 1])
    model = AutoKNNClassifier(positive=1, threshold=0.99).fit(X, y)
    shares = model.predict_proba(X + 0.01)
    expected = np.where(shares[:, 1] >= 0.99, 1, 2 * (shares[:, 2] > shares[:, 0]))
    np.testing.assert_array_equal(model.predict(X + 0.01), expected)
    with pytest.raises(ValueError, match=r"there are 3\. Name it with positive"):
        AutoKNNClassifier(threshold=0.2).fit(X, y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"threshold": 20}, "from 0 to 1, such as 0.2; got 20"),
        ({"costs": {"mis": 5}}, "Did you mean 'miss'"),
        ({"costs": {"miss": -1}}, "above 0; got -1"),
    ],
)
def test_a_bad_threshold_or_cost_is_named(staff, arguments, message):
    with pytest.raises(ValueError, match=message):
        AutoKNNClassifier(**arguments).fit(*staff)
