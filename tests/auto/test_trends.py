"""A trend or a straight line goes on past the training rows, as far as a backtest supports."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")

MARKETS = {
    "rising": lambda years: 1.1**years,
    "falling": lambda years: 0.92**years,
    "flat": lambda years: np.ones_like(years),
    "levelled off": lambda years: 1.1 ** np.minimum(years, 3),
    "turned": lambda years: 1.1 ** -abs(years - 2.5),
}


def sales(start, stop, market="rising", n_rows=1000):
    """Return homes sold from ``start`` to ``stop`` years after 2018 began, and their prices."""
    random = np.random.default_rng(int(100 * start))
    years, town = random.uniform(start, stop, n_rows), random.integers(4, size=n_rows)
    X = pd.DataFrame(
        {
            "area": random.uniform(800, 3000, n_rows),
            "town": np.array(list("abcd"))[town],
            "sold": pd.Timestamp("2018-01-01") + pd.to_timedelta((years * 365.25).round(), "D"),
        }
    )
    worth = (150_000 + 80 * X.area.to_numpy()) * 1.08**town * MARKETS[market](years)
    return X, worth * random.lognormal(0, 0.04, n_rows)


@pytest.fixture(scope="module")
def model():
    return AutoKNNRegressor().fit(*sales(0, 4))


@pytest.mark.parametrize("market", MARKETS)
def test_later_sales_are_valued_at_their_own_date(market):
    model = AutoKNNRegressor().fit(*sales(0, 4, market))
    for start, stop in (4.25, 5), (5, 6):
        X, prices = sales(start, stop, market, 400)
        assessed = model.assess(X)
        low, high = assessed.intervals.T
        assert np.mean(assessed.predictions / prices) == pytest.approx(1, abs=0.02)
        assert assessed.no_good_neighbour.mean() < 0.06
        assert np.mean((low <= prices) & (prices <= high)) > 0.85


@pytest.mark.parametrize(
    "spell",
    [
        lambda sold: sold.dt.year,
        lambda sold: sold.dt.year + sold.dt.day_of_year / 365,
        lambda sold: sold.dt.strftime("%Y-%m-%d"),
    ],
)
def test_a_year_or_a_date_in_text_is_a_time_too(spell):
    (X, y), (later, prices) = sales(0, 3.99), sales(4.01, 5.99)
    model = AutoKNNRegressor().fit(X.assign(sold=spell(X.sold)), y)
    assessed = model.assess(later.assign(sold=spell(later.sold)))
    assert np.mean(assessed.predictions / prices) == pytest.approx(1, abs=0.02)
    assert assessed.no_good_neighbour.mean() < 0.06


def test_a_later_date_keeps_the_comparables_and_widens_the_interval(model):
    home = sales(0, 4)[0].iloc[[0] * 4]
    home = home.assign(
        sold=pd.to_datetime(["2022-01-10", "2023-01-10", "2024-01-10", "2204-01-10"])
    )
    assessed, rows = model.assess(home), model.kneighbors(home, 10)[1]
    assert set(rows[0]) == set(rows[1]) == set(rows[2])
    assert (np.diff(assessed.intervals[:, 1] / assessed.intervals[:, 0]) > 0).all()
    assert assessed.no_good_neighbour.tolist() == [False, False, False, True]
    assert assessed.predictions[3] < 2 * assessed.predictions[0]


def test_a_season_is_not_taken_for_a_trend():
    X, prices = sales(0, 0.4, "flat")
    model = AutoKNNRegressor().fit(X, prices * np.cos(2.5 * X.sold.dt.day_of_year / 365))
    home = X.iloc[[0] * 3].assign(sold=X.sold.max() + pd.to_timedelta([0, 120, 700], "D"))
    assessed = model.assess(home)
    assert assessed.predictions == pytest.approx(assessed.predictions[0], rel=0.01)
    assert (np.diff(assessed.intervals[:, 1]) > 0).all()
    assert not assessed.no_good_neighbour.any()


def test_a_later_date_does_not_flag_a_case_of_classes():
    X, prices = sales(0, 4)
    model = AutoKNNClassifier().fit(X, prices > np.median(prices))
    assert model.assess(sales(5, 6)[0]).no_good_neighbour.mean() < 0.06


def test_a_continued_trend_adds_up_and_is_saved(model, tmp_path):
    X = sales(5, 6, n_rows=40)[0]
    explanation, predictions = model.explain(X, top=None), model.predict(X)
    totals = np.add.reduceat(explanation.contributions, explanation.starts[:-1])[:, 0]
    assert totals == pytest.approx(predictions, rel=1e-9)
    assert predictions.max() > sales(0, 4)[1].max()
    model.save(tmp_path / "model.nearkin")
    loaded = nearkin.load(tmp_path / "model.nearkin")
    np.testing.assert_equal(tuple(loaded.assess(X)), tuple(model.assess(X)))


def test_a_mistyped_area_is_flagged_and_believable(model):
    X, prices = sales(0, 4)
    assessed = model.assess(X.iloc[[0, 0]].assign(area=[16_560, 1e9]))
    assert assessed.no_good_neighbour.all()
    assert (assessed.predictions < 1.5 * prices.max()).all()
    assert (assessed.intervals < 3 * prices.max()).all()


@pytest.mark.parametrize(
    ("truth", "expected"),
    [
        (lambda x: 3 * x - 10, [-19, 32]),
        (lambda x: 3 * np.clip(x, 3, 6), [9, 18]),
        (lambda x: 3 * x + 2, [0, 44]),
    ],
    ids=["straight", "level at the ends", "never negative"],
)
def test_a_number_past_its_range_follows_only_a_straight_line(truth, expected):
    random = np.random.default_rng(0)
    X = random.uniform(0, 10, (800, 2))
    model = AutoKNNRegressor().fit(X, truth(X[:, 0]) + random.normal(0, 0.3, 800))
    assert model.predict([[-3, 5], [14, 5]]) == pytest.approx(expected, abs=0.5)


def test_a_score_that_many_rows_reach_is_never_exceeded():
    random = np.random.default_rng(0)
    X = random.uniform(0, 10, (800, 2))
    model = AutoKNNRegressor().fit(X, np.minimum(X @ [3, 8] + random.normal(size=800), 100))
    assert model.predict([[14, 14]]) == pytest.approx(100)


@pytest.mark.parametrize("whole", [1, 100])
def test_a_rising_share_stops_at_the_whole(whole):
    X, later = sales(0, 4)[0], sales(5, 6)[0]
    shares = 0.55 + 0.1 * (X.sold - X.sold.min()).dt.days / 365
    assert AutoKNNRegressor().fit(X, whole * shares).predict(later) == pytest.approx(whole)


def test_a_new_combination_may_exceed_every_target():
    X = np.random.default_rng(0).uniform(size=(600, 5))
    model = AutoKNNRegressor().fit(X, X.sum(1))
    assert X.sum(1).max() < 4.5
    assert model.predict([[0.95] * 5]) == pytest.approx(4.75, abs=0.03)


@pytest.mark.parametrize("mistyped", [False, True])
def test_a_line_runs_through_a_long_tail_unless_the_tail_is_a_mistake(mistyped):
    random = np.random.default_rng(0)
    X = np.column_stack([random.exponential(30, 2000), random.normal(size=2000)])
    y = X[:, 0] - 10 + random.normal(0, 10, 2000)
    X[0, 0], y[0] = 1300, 20 if mistyped else 1290
    assessed = AutoKNNRegressor().fit(X, y).assess([[800, 0], [9000, 0]])
    predicted = assessed.predictions[0]
    assert assessed.no_good_neighbour[1]
    assert predicted < 300 if mistyped else predicted == pytest.approx(790, rel=0.05)


def test_tuning_many_classes_keeps_only_a_block_of_votes_in_memory():
    random = np.random.default_rng(0)
    y = random.integers(60, size=1200)
    X = random.normal(size=(60, 4))[y] + random.normal(size=(1200, 4))
    AutoKNNClassifier().fit(X[:200], y[:200] % 3)  # compile
    tracemalloc.start()
    AutoKNNClassifier().fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
