"""Intervals, class sets and probabilities hold what they promise, within what a target can be."""

import numpy as np
import pandas as pd
import pytest

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor, KNNClassifier, KNNRegressor
from nearkin.auto.probabilities import apply_floor
from nearkin.core import conformal

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")

REGRESSORS = pytest.mark.parametrize("kind", [AutoKNNRegressor, KNNRegressor])


def homes(n_rows, seed=0, town_effect=0.3):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "area": random.lognormal(7.3, 0.35, n_rows),
            "town": random.choice(["Bern", "Basel", "Chur"], n_rows),
            "rooms": random.integers(1, 7, n_rows) * 1.0,
        }
    )
    noise = random.normal(0, 0.05, n_rows)
    return X, (100 * X.area * np.exp(town_effect * (X.town == "Bern") + noise)).to_numpy()


def covered(intervals, actual):
    return np.mean((intervals[:, 0] <= actual) & (actual <= intervals[:, 1]))


def test_a_class_of_few_rows_gets_a_cautious_quantile():
    scores = np.arange(20.0)
    assert conformal.conformal_quantile(scores, 0.9) == 18
    assert conformal.class_quantiles(scores, np.zeros(20, int), 1, 0.9) == 19


def test_class_quantiles_equal_those_of_each_class_alone():
    random = np.random.default_rng(0)
    scores, labels = np.sort(random.random(900)), random.choice(3, 900, p=[0.8, 0.197, 0.003])
    expected = [conformal.conformal_quantile(scores[labels == at], 0.9) for at in range(4)]
    assert conformal.class_quantiles(scores, labels, 4, 0.9).tolist() == expected
    assert conformal.conformal_quantile(np.arange(19.0), 0.9) == 17
    assert conformal.conformal_quantile(np.arange(8.0), 0.9) == np.inf


@REGRESSORS
@pytest.mark.parametrize(
    ("target", "low", "high"),
    [
        (lambda x, random: random.poisson(np.exp(x - 1)), 0, np.inf),
        (lambda x, random: (x > 0.5) * random.exponential(900, len(x)), 0, np.inf),
        (lambda x, random: -random.exponential(np.exp(x)), -np.inf, 0),
        (lambda x, random: 1 / (1 + np.exp(-3 * x - random.normal(size=len(x)))), 0, 1),
        (lambda x, random: 100 / (1 + np.exp(-3 * x - random.normal(size=len(x)))), 0, 100),
        (lambda x, random: np.round(3 + x + random.normal(size=len(x))).clip(1, 5), 1, 5),
    ],
    ids=["counts", "costs", "losses", "shares", "percentages", "ratings"],
)
def test_intervals_stay_within_what_the_target_can_be(kind, target, low, high):
    random = np.random.default_rng(0)
    X = random.normal(size=(1600, 2))
    y = target(X[:, 0], random)
    X[-20:, 1], X[-40:-20, 0] = np.nan, np.nan
    intervals = kind().fit(X[:800], y[:800]).explain(X[800:], top=1).intervals
    assert np.isfinite(intervals).all()
    assert low <= intervals.min() <= intervals.max() <= high
    assert covered(intervals, y[800:]) > 0.85


@REGRESSORS
def test_a_target_of_both_signs_has_no_limit(kind):
    X = np.random.default_rng(0).normal(size=(300, 2))
    low, high = kind().fit(X[:, :1], X.sum(1)).explain([[0.0]]).intervals[0]
    assert low < -1
    assert high > 1


@REGRESSORS
@pytest.mark.parametrize("area", [16_560, 1e9])
def test_a_far_query_is_flagged_and_bounded(kind, area):
    X, y = homes(400)
    told = kind().fit(X, y).explain(X[:1].assign(area=area))
    assert told.flags["no_good_neighbour"][0]
    low, high = told.intervals[0] / told.predictions[0]
    assert 0.1 < low < 1 < high < 10


def test_an_unseen_level_is_like_a_missing_one(tmp_path):
    X, y = homes(400)
    AutoKNNRegressor().fit(X, y).save(tmp_path / "model.nearkin")
    model = nearkin.load(tmp_path / "model.nearkin")
    unseen, blank = (model.assess(X[:5].assign(town=town)) for town in ("Thun", None))
    np.testing.assert_equal(tuple(unseen), tuple(blank))
    assert (np.diff(blank.intervals) > np.diff(model.predict_interval(X[:5]))).all()


@pytest.mark.parametrize("useful", ["area", "town"])
def test_a_query_without_the_only_useful_column_gets_a_wide_answer(useful):
    X, y = homes(400, town_effect=0)
    if useful == "town":
        y = 100 + 50 * (X.town == "Bern") + np.random.default_rng(1).normal(size=400)
    model = AutoKNNRegressor().fit(X[:200], y[:200])
    told = model.explain(X[200:].assign(**{useful: None}))
    assert told.predictions.mean() == pytest.approx(y.mean(), rel=0.1)
    assert covered(told.intervals, y[200:]) > 0.87
    assert y.min() / 2 < told.intervals.min() < told.intervals.max() < 2 * y.max()
    assert "constraint" not in told[0].to_text()


@pytest.mark.parametrize("kind", [AutoKNNClassifier, KNNClassifier])
def test_a_rare_class_is_covered(kind):
    random = np.random.default_rng(0)
    y = random.choice(3, 12_000, p=[0.6, 0.39, 0.01])
    X = random.normal(size=(12_000, 2)) + np.array([[0, 0], [3, 0], [0, 1.5]])[y]
    asked = np.flatnonzero((np.arange(12_000) >= 4000) & ((y == 2) | (random.random(12_000) < 0.1)))
    sets = kind().fit(X[:4000], y[:4000]).explain(X[asked], top=1).class_sets
    for label in range(3):
        assert sets[y[asked] == label, label].mean() > 0.8
    assert sets.sum(1).mean() < 2.5


def test_the_floor_keeps_the_order_of_probabilities_and_their_sum():
    risks, base_rate = np.linspace(0, 1, 2001), np.array([0.84, 0.16])
    raw = np.column_stack([1 - risks, risks])
    calibrated, weights = apply_floor(raw, base_rate, 0.03)
    assert calibrated[[0, -1], 1] == pytest.approx([0.03, 0.97])
    assert (np.diff(calibrated[:, 1]) > 0).all()
    assert calibrated.sum(1) == pytest.approx(1)
    assert ((weights >= 0) & (weights < 1)).all()


def test_the_lowest_risks_are_as_high_as_their_outcomes():
    staff = pd.read_csv(nearkin.sample_path("attrition"))
    left = staff.pop("Attrition").to_numpy() == "Yes"
    risks = np.empty(len(staff))
    for asked in np.arange(len(staff)) % 3 == np.arange(3)[:, None]:
        model = AutoKNNClassifier().fit(staff[~asked], left[~asked])
        risks[asked] = model.predict_proba(staff[asked])[:, 1]
    lowest = np.argsort(risks)[:200]
    assert risks.min() > 0.005
    assert 0.5 < risks[lowest].sum() / left[lowest].sum() < 2

    told = model.explain(staff[asked][:50], top=None)
    totals = np.add.reduceat(told.contributions, told.starts[:-1])
    totals += np.outer(told.base_weights, told.base_rate)
    assert totals[:, 1] == pytest.approx(risks[asked][:50])


@REGRESSORS
@pytest.mark.parametrize("n_rows", [9, 10, 24, 25, 30, 44, 45])
def test_intervals_are_finite_from_nine_rows(kind, n_rows):
    X, y = homes(n_rows)
    intervals = kind().fit(X, y).explain(homes(20, 1)[0]).intervals
    assert 0 <= intervals.min() <= intervals.max() < 10 * y.max()


def test_a_column_that_stands_in_for_the_missing_one_is_used():
    X, y = homes(400, town_effect=0)
    X["rooms"] = np.round(X.area / 400 + np.random.default_rng(1).normal(0, 0.5, 400))
    result = AutoKNNRegressor().fit(X[:60], y[:60]).assess(X[60:].assign(area=None))
    assert np.std(result.predictions - y[60:]) < 0.7 * y.std()
    assert covered(result.intervals, y[60:]) > 0.87


@pytest.mark.parametrize("repeated", ["visits", "copies"])
def test_a_plain_interval_holds_for_new_cases_though_training_rows_repeat(repeated):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(1300, 2)), columns=["a", "b"])
    y = X.a.to_numpy() + random.normal(size=1300)
    if repeated == "visits":
        X["patient_id"], rows = [f"P{at}" for at in range(1300)], np.repeat(np.arange(300), 4)
    else:
        rows = np.r_[:300, np.repeat(np.arange(200), 3)]
    told = KNNRegressor(3).fit(X.iloc[rows], y[rows]).explain(X[300:], top=1)
    assert 0.85 < covered(told.intervals, y[300:]) < 0.96
    assert told.flags["no_good_neighbour"].mean() < 0.1


def test_a_plain_model_of_nothing_but_copies_gives_no_interval():
    X = np.tile(np.random.default_rng(0).normal(size=(50, 3)), (2, 1))
    told = KNNRegressor(1).fit(X[:, :2], X[:, 2]).explain([[0.0, 0.0]])
    assert told.intervals is None
    assert not told.flags["no_good_neighbour"].any()


def test_a_mistyped_area_gets_bounds_among_real_prices():
    sales = pd.read_csv(nearkin.sample_path("ames"))
    X = sales[["Neighborhood", "Gr_Liv_Area", "Year_Built", "Garage_Cars"]]
    model = AutoKNNRegressor(max_neighbors=10).fit(X[1:], sales.Sale_Price[1:])
    result = model.assess(X[:1].assign(Gr_Liv_Area=16_560))
    assert result.no_good_neighbour[0]
    assert 80_000 < result.intervals[0, 0] < result.intervals[0, 1] < 1_500_000


@pytest.mark.parametrize("rates", [{}, {"age": "-0.5%"}])
def test_one_nominal_price_widens_neither_intervals_nor_the_margins_of_rates(rates, tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.uniform(50, 150, (600, 2)), columns=["area", "age"])
    price = 2e5 * np.exp(0.012 * table.area - 0.005 * table.age + random.normal(0, 0.07, 600))
    clean = AutoKNNRegressor().fit(table, price).with_rates(rates)
    AutoKNNRegressor().fit(table, price.where(table.index != 7, 1.0)).save(tmp_path / "model")
    spoilt = nearkin.load(tmp_path / "model").with_rates(rates)
    assert spoilt.settings_["link"] == "log"
    widths = [np.ptp(np.log(model.predict_interval(table + 0.1)), 1) for model in (clean, spoilt)]
    assert widths[1].max() < 2.5 * widths[0].max()
    assert spoilt.rates_["area"].margin < 1.3 * clean.rates_["area"].margin
