import numpy as np
import pytest
from scipy import stats

from nearkin import KNNRegressor, KNNSearchCV, evaluate
from nearkin.selection import ratio_study

random = np.random.default_rng(0)
PRICES = random.lognormal(12, 0.4, 300)
VALUES = PRICES * random.lognormal(0, 0.1, 300)


def test_the_figures_follow_their_definitions_in_any_row_order():
    overall, ratios = ratio_study(VALUES, PRICES).overall, VALUES / PRICES
    median = np.median(ratios)
    line = stats.linregress(np.log2((PRICES + VALUES / median) / 2), ratios / median - 1)
    assert overall.median_ratio[:3] == (median, *np.sort(ratios)[[132, 167]])
    assert overall.cod.value == pytest.approx(100 * np.abs(ratios - median).mean() / median)
    assert overall.prd.value == pytest.approx(ratios.mean() * PRICES.sum() / VALUES.sum())
    margin = stats.t.ppf(0.975, 298) * line.stderr
    assert overall.prb[:3] == pytest.approx((line.slope, line.slope - margin, line.slope + margin))
    assert ratio_study(VALUES[::-1], PRICES[::-1]).overall == overall


def test_the_intervals_hold_the_truth_about_95_times_in_100():
    prices = random.lognormal(12, 0.4, 6000)
    values = prices * random.lognormal(0, 0.1, 6000)
    study = ratio_study(values, prices, by=np.arange(6000) // 40)
    for name in "median_ratio", "cod", "prd", "prb":
        truth, found = getattr(study.overall, name), [getattr(one, name) for one in study.groups]
        assert 0.89 < np.mean([one.low <= truth.value <= one.high for one in found]) < 1
        narrower = np.mean([one.high - one.low for one in found]) / (truth.high - truth.low)
        assert narrower == pytest.approx(np.sqrt(150), rel=0.35)


def test_regressive_values_are_marked_and_show_in_the_deciles():
    study = ratio_study(VALUES * (PRICES / np.median(PRICES)) ** -0.25, PRICES)
    assert study.overall.prb.standing == study.overall.prd.standing == "clearly outside"
    assert study.overall.median_ratio.standing == "within"
    assert [one.sales for one in study.deciles] == [30] * 10
    assert study.deciles[0].median_ratio.value > 1.1 > 0.9 > study.deciles[-1].median_ratio.value


def test_a_handful_of_sales_gets_no_figure():
    few, many = ratio_study(VALUES, PRICES, by=["a"] * 4 + ["b"] * 296).groups
    assert few == ("group", "a", 4, None, None, None, None)
    assert many.cod.standing == "within"
    with pytest.raises(ValueError, match=r"at least 10 sales .* there are 4"):
        ratio_study(VALUES[:4], PRICES[:4])


def test_unusable_and_trimmed_sales_are_left_out_and_counted():
    study = ratio_study([*VALUES, 5e5, None, 9.0], [*PRICES, 1, 5, 0], trim=3)
    assert study.trimmed.tolist() == [300]
    assert study.overall == ratio_study(VALUES, PRICES).overall
    assert "Left out 2 rows" in str(study)
    assert "Trimmed 1 sale" in str(study)


def test_a_model_is_studied_on_every_sale_without_seeing_it():
    table = {"x": VALUES, "zone": ["a", "b"] * 150}
    study = ratio_study(KNNRegressor(1).fit(table, PRICES), by="zone")
    assert [one.sales for one in (study.overall, *study.groups)] == [300, 150, 150]
    assert study.overall.cod.value > 8  # its own nearest neighbour would give 0


@pytest.mark.filterwarnings("ignore:The best k")
def test_a_target_given_as_a_table_of_one_column_is_studied_like_a_plain_one():
    X = np.random.default_rng(0).uniform(50, 150, (60, 2))
    plain, table = (
        (
            ratio_study(search := KNNSearchCV(KNNRegressor()).fit(X, y)).overall,
            evaluate(search, X, y, ratios=True).ratios,
        )
        for y in (3 * X[:, 0], 3 * X[:, :1])
    )
    assert plain == table


def test_a_nominal_price_is_pointed_out():
    values, prices = np.linspace(95, 105, 30), np.full(30, 100.0)
    assert "check or trim" not in " ".join(ratio_study(values, prices).notes)
    prices[0] = 1
    assert "The ratio of 1 sale is over 5 times" in " ".join(ratio_study(values, prices).notes)
