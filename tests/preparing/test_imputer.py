"""The values that gaps get, against slow twins, scikit-learn and R."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import impute

import nearkin
from nearkin import KNNImputer, NearkinWarning

nan = np.nan


def gappy(rows=300, width=5, share=0.15, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 2)) @ random.normal(size=(2, width))
    X += random.normal(size=X.shape) / 3
    X[:, 1:][random.random((rows, width - 1)) < share] = nan
    return X


def naive(X, k, choose):
    """Z-scores, with a donor's gap costing the mean of that column's term."""
    Z, filled = X / np.nanstd(X, 0, ddof=1), X.copy()
    for row, column in np.argwhere(np.isnan(X)):
        terms = ((Z - Z[row]) ** 2)[:, ~np.isnan(X[row])]
        distances = np.where(np.isnan(terms), np.nanmean(terms, 0), terms).sum(1) ** 0.5
        donors = np.argsort(np.where(np.isnan(X[:, column]), np.inf, distances))[:k]
        filled[row, column] = choose(X[donors, column], distances[donors])
    return filled


def weighted_median(values, distances):
    order = np.argsort(values)
    running = np.cumsum(1 / distances[order])
    return values[order][np.searchsorted(running, running[-1] / 2)]


@pytest.mark.parametrize("algorithm", ["scan", "direct"])
@pytest.mark.parametrize(
    ("settings", "choose"),
    [
        ({}, lambda values, _: values.mean()),
        ({"weights": "distance"}, lambda values, apart: np.average(values, weights=1 / apart)),
        ({"strategy": "median"}, lambda values, _: np.median(values)),
        ({"strategy": "median", "weights": "distance"}, weighted_median),
    ],
)
def test_numbers_equal_the_naive_twin(settings, choose, algorithm):
    X = gappy()
    filled = KNNImputer(4, algorithm=algorithm, **settings).fit_transform(X)
    assert_allclose(filled, naive(X, 4, choose))
    assert_array_equal(filled[~np.isnan(X)], X[~np.isnan(X)])


@pytest.mark.parametrize("mark", [nan, -99])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_complete_donors_give_scikit_learns_array(weights, mark):
    donors, X = gappy(share=0), np.nan_to_num(gappy(seed=1), nan=mark)
    settings = {"weights": weights, "missing_values": mark, "metric": "nan_euclidean"}
    ours = KNNImputer(scale=None, **settings).fit(donors).transform(X)
    assert_allclose(ours, impute.KNNImputer(**settings).fit(donors).transform(X))


def test_indicators_are_scikit_learns():
    X = gappy()
    ours, theirs = KNNImputer(add_indicator=True), impute.KNNImputer(add_indicator=True)
    assert_array_equal(ours.fit_transform(X)[:, 5:], theirs.fit_transform(X)[:, 5:])
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    assert ours.fit_transform(pd.DataFrame(X).add_prefix("x")).columns[-1] == "missingindicator_x4"


def test_credit_data_equals_r(shared):
    table = pd.read_csv(shared / "data/credit_data.csv")
    expected = pd.read_csv(shared / "reference/impute_knn_credit_data.csv")
    imputer = KNNImputer(metric="gower", columns={"Status": "ignore"}).fit(table)
    both = expected.merge(imputer.impute(table).audit, on=["row", "column"], suffixes=("", "_"))
    assert len(both) == len(expected) == table.isna().sum().sum()
    ours = both.filter(regex=r"donor_\d").to_numpy()
    assert list(map(set, ours)) == [set(map(int, donors.split())) for donors in both["donors"]]
    assert_allclose(both["distance_5"], both["distance_5th"])
    clear = both[~both["mode_tied"].eq(True)]
    assert clear["value"].tolist() == clear["imputed"].tolist()


def test_a_category_gets_the_mode():
    X = {"x": [1, 2, 3, 9, 2], "level": ["a", "a", "d", "b", None]}
    assert KNNImputer(3).fit_transform(X)["level"][-1] == "a"
    X["level"] = [1, 1, 7, 2, None]
    assert KNNImputer(3, columns={"level": "category"}).fit_transform(X)["level"][-1] == 1


@pytest.mark.parametrize(("tie_break", "expected"), [("lowest", "a"), ("nearest", "b")])
def test_a_tied_mode(tie_break, expected):
    X = {"x": [1, 3, 0], "level": ["b", "a", None]}
    assert KNNImputer(2, tie_break=tie_break).fit_transform(X)["level"][-1] == expected


def test_columns_are_scaled_for_the_distance_only():
    X = [[25, 50100, 1], [70, 50010, 9], [45, 150000, 5], [25, 50000, nan]]
    assert KNNImputer(1).fit_transform(X).tolist() == [*X[:3], [25, 50000, 1]]


def test_whole_numbers_stay_whole_unless_told():
    X = np.array([[1, 1], [2, 2], [3, 2], [2, nan]])
    assert KNNImputer(3).fit_transform(X)[3, 1] == 2
    assert KNNImputer(3, keep_whole=False).fit_transform(X)[3, 1] == pytest.approx(5 / 3)


@pytest.mark.parametrize("strategy", ["mean", "median"])
@pytest.mark.parametrize("weight", [0, 1])
def test_ties_share_so_row_order_decides_nothing(strategy, weight):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"a": random.choice(list("pq"), 3000), "z": random.integers(0, 9, 3000) / 2})
    X.loc[::7, "z"] = nan
    expected = X["z"].fillna(X.groupby("a")["z"].transform(strategy))
    imputer = KNNImputer(strategy=strategy, columns={"z": {"weight": weight}})
    for rows in X, X.sample(frac=1, random_state=0):
        assert_allclose(imputer.fit_transform(rows)["z"].sort_index(), expected)


def test_draws_are_seeded_real_values_of_near_donors():
    X = gappy(2000)
    done = KNNImputer(strategy="draw").fit(X).impute(X)
    rows, columns = np.nonzero(np.isnan(X))
    drawn = done.audit["drawn"].to_numpy()
    assert_array_equal(done.table[rows, columns], X[drawn, columns])
    places = done.audit.select(r"^donor_\d$").to_numpy() == drawn[:, None]
    assert_allclose(places.mean(0), 0.2, atol=0.05)
    again = KNNImputer(strategy="draw", n_jobs=1, algorithm="direct").fit_transform(X)
    assert_array_equal(again, done.table)
    other = KNNImputer(strategy="draw", random_state=1).fit_transform(X)
    assert np.mean(other[rows, columns] != again[rows, columns]) > 0.7


def test_equal_rows_draw_apart_and_by_weight():
    X = {"x": [1, 3] + [0] * 2000, "level": ["near", "far"] + [None] * 2000}
    filled = KNNImputer(2, strategy="draw", weights="distance").fit_transform(X)["level"]
    assert filled.count("near") / len(filled) == pytest.approx(0.75, abs=0.04)


CLASSES = {
    "region": ["n", "n", "s", "s", "n", "s", "west", None],
    "age": [20, 60, 21, 61, 21, None, 20, 20],
    "pay": [1.5, 2.5, 10, 20, None, None, None, None],
}


def test_donation_classes_and_each_fallback_are_audited():
    done = KNNImputer(1, match="region").fit(CLASSES).impute(CLASSES)
    assert done.table["pay"][4:] == [1.5, 15, 8.5, 8.5]
    pay = done.audit.filter(column="pay").select("row", "source", "donors", "donor_1")
    assert pay.rows() == [
        (4, "neighbours", 1, 0),
        (5, "class", 2, None),
        (6, "column", 4, None),
        (7, "column", 4, None),
    ]
    assert done.filled == {"region": 1, "age": 1, "pay": 4}
    assert len(done.notices) == 2


def test_a_gap_with_no_donor_can_be_kept():
    with pytest.warns(NearkinWarning, match=r"3 in 'pay'\) had no usable donor, and stay missing"):
        filled = KNNImputer(1, match="region", fallback="keep").fit_transform(CLASSES)
    assert filled["pay"][4:] == [1.5, None, None, None]


def test_one_column_falls_back_aloud():
    with pytest.warns(NearkinWarning, match="no usable donor: the fallback is the mean"):
        assert KNNImputer(1).fit_transform([[1], [nan], [9]]).tolist() == [[1], [5], [9]]


def test_too_few_donors_are_used_and_reported():
    with pytest.warns(NearkinWarning, match="fewer than 5 donors"):
        assert KNNImputer().fit_transform([[1, 1], [2, 3], [3, nan]])[2, 1] == 2


def test_a_column_with_no_values_is_kept_and_reported(frame):
    X = frame({"x": [1.0, 2.0, None], "y": [1, 2, 2], "void": [None] * 3})
    with pytest.warns(NearkinWarning, match="No training row has a value in 'void'"):
        filled = nearkin.table.Table.of(KNNImputer(1).fit_transform(X)).to_dict()
    assert filled == {"x": [1, 2, 2], "y": [1, 2, 2], "void": [None] * 3}


def test_identifiers_label_the_audit_and_are_not_filled():
    X = pd.DataFrame({"id": ["a", "b", None, "d"], "x": [0, 9, 5, 1], "y": [1.5, 2, 3, nan]})
    done = KNNImputer(1).fit(X).impute(X)
    assert done.table["id"].isna().tolist() == [False, False, True, False]
    [line] = done.audit.to_dict("records")
    assert (line["row_id"], line["donor_1_id"], line["value"]) == ("d", "a", "1.5")
    assert line["distance_1"] == pytest.approx(1 / X["x"].std())


def test_progress_counts_every_gap_and_a_whole_table_has_an_empty_audit():
    X, calls = gappy(), []
    imputer = KNNImputer().fit(X)
    filled = imputer.impute(X, progress=lambda *call: calls.append(call)).table
    assert calls[-1] == (np.isnan(X).sum(),) * 2
    assert imputer.impute(filled).audit.shape == (0, 15)


def test_a_saved_imputer_is_out_of_reach_of_its_input(tmp_path):
    X = pd.read_csv(nearkin.sample_path("penguins"))
    imputer, cases = KNNImputer(match="species").fit(X), X.head(20).copy()
    expected = imputer.transform(cases)
    X["body_mass_g"] = 0
    imputer.save(tmp_path / "imputer")
    pd.testing.assert_frame_equal(nearkin.load(tmp_path / "imputer").transform(cases), expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"strategy": "medain"}, "Did you mean 'median'"),
        ({"fallback": "drop"}, "'typical', 'keep'"),
        ({"metric": "cosine"}, "no rule for missing values"),
        ({"n_neighbors": 0}, "got 0"),
        ({"match": "regoin"}, "Did you mean 'region'"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        KNNImputer(**settings).fit(CLASSES)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "gower"])
def test_donors_that_share_no_column_with_the_row_are_a_fallback(metric):
    X = {"a": [10, 12, None, None], "b": [None, None, 500, 700]}
    done = KNNImputer(1, metric=metric).fit(X).impute(X)
    assert done.table == {"a": [10, 12, 11, 11], "b": [600, 600, 500, 700]}
    assert set(done.audit["source"]) == {"column"}
    assert KNNImputer(1, metric=metric, fallback="keep").fit(X).impute(X).table == X


def test_a_class_whose_donors_share_no_column_with_the_row_is_a_fallback():
    X = {"g": list("xxxyy"), "a": [10, None, None, 1, 2], "b": [None, 500, 700, 5, None]}
    audit = KNNImputer(2, match="g").fit(X).impute(X).audit.filter(column="b")
    assert audit.select("value", "source").rows() == [("600", "class"), ("5", "neighbours")]


@pytest.mark.parametrize(("k", "level"), [(3, "often"), (2, "often"), (4, "rarely")])
def test_the_median_of_ordered_levels_is_the_middle_level(k, level):
    X = {"x": [1, 2, 3, 2.1, 50], "q": ["never", "often", "always", None, "rarely"]}
    columns = {"q": {"kind": "ordered", "levels": ["never", "rarely", "often", "always"]}}
    assert KNNImputer(k, strategy="median", columns=columns).fit_transform(X)["q"][3] == level
