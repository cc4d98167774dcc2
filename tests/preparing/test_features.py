"""Neighbour features equal the plain models' answers, and hold nothing of a row's own target."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import model_selection as splitters
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

import nearkin
from nearkin import KNNClassifier, KNNFeatures, KNNRegressor, NearkinWarning

RANDOM = np.random.default_rng(0)
X, NEW = RANDOM.normal(size=(200, 3)), RANDOM.normal(size=(30, 3))
GRID = RANDOM.integers(0, 4, (200, 3)).astype(float)
VALUES, LABELS = RANDOM.normal(size=200), RANDOM.choice(list("abc"), 200, p=[0.6, 0.35, 0.05])
FOLDS = splitters.KFold(4, shuffle=True, random_state=1)


def named(maker, features):
    return pd.DataFrame(features, columns=maker.get_feature_names_out())


def test_values_equal_a_sort_of_all_distances():
    maker = KNNFeatures([7, 2], scale=None).fit(X, VALUES + 1e9)
    made, distances = named(maker, maker.transform(NEW)), cdist(NEW, X)
    for k in 2, 7:
        near = VALUES[distances.argsort(1)[:, :k]]
        assert_allclose(made[f"knn{k}_mean"] - 1e9, near.mean(1), atol=1e-5)
        assert_allclose(made[f"knn{k}_sd"], near.std(1), atol=1e-5)
        assert_allclose(made[f"knn{k}_distance"], np.sort(distances)[:, :k].mean(1))
    assert_allclose(made["knn_nearest"], distances.min(1))


@pytest.mark.parametrize("rows", [X, GRID], ids=["distinct", "tied"])
@pytest.mark.parametrize("ks", [3, [3, 30]])
def test_each_class_has_its_ten_nearest_rows_however_far(rows, ks):
    maker = KNNFeatures(ks, scale=None).fit(rows, LABELS)
    made = named(maker, maker.transform(NEW))
    for name in "abc":
        nearest = np.sort(cdist(NEW, rows[name == LABELS]))[:, :10]
        assert_allclose(made[f"knn_distance_{name}"], nearest.mean(1))
    assert_allclose(made["knn3_impurity"], 1 - (made.filter(like="3_share") ** 2).sum(axis=1))


@pytest.mark.parametrize("weights", ["uniform", "triangular"])
@pytest.mark.parametrize("rows", [X, GRID, GRID[:, :1]], ids=["distinct", "tied", "repeated"])
def test_out_of_fold_equals_cross_val_predict_for_each_k(rows, weights):
    maker = KNNFeatures([1, 4, 5, 20], features="target", cv=FOLDS, weights=weights)
    means, shares = maker.fit_transform(rows, VALUES), maker.fit_transform(rows, LABELS)
    predict = splitters.cross_val_predict
    for at, k in enumerate(maker.n_neighbors_):
        expected = predict(KNNRegressor(k, weights=weights), rows, VALUES, cv=FOLDS)
        assert_allclose(means[:, at], expected, atol=1e-12)
        model = KNNClassifier(k, weights=weights)
        expected = predict(model, rows, LABELS, cv=FOLDS, method="predict_proba")
        assert_allclose(shares[:, 3 * at : 3 * at + 3], expected, atol=1e-12)


@pytest.mark.filterwarnings("ignore::nearkin._utils.errors.NearkinWarning")
@pytest.mark.parametrize("settings", [{}, {"before": "day"}, {"exclude_same": "day"}])
@pytest.mark.parametrize(("y", "other"), [(VALUES, 1e6), (LABELS, None)])
def test_changing_a_rows_target_leaves_its_features(y, other, settings):
    table = pd.DataFrame({"a": GRID[:, 0], "kind": LABELS[::-1], "day": np.arange(200) // 5})
    maker = KNNFeatures(**settings)
    before = maker.fit_transform(table, y)
    for row in 20, 77, 199:
        changed = y.copy()
        changed[row] = other or "ab"[int(y[row] == "a")]
        after = maker.fit_transform(table, changed)
        assert_allclose(after[row], before[row], rtol=1e-12 if "before" in settings else 0)
        assert row == 199 or not np.array_equal(after, before, equal_nan=True)


@pytest.mark.parametrize("levels", [None, 10], ids=["distinct", "repeated"])
def test_a_boosted_model_stays_at_chance_on_a_random_target(levels):
    random = np.random.default_rng(1)
    rows = random.integers(0, levels, (4000, 3)) if levels else random.normal(size=(4000, 3))
    y, maker = random.integers(0, 2, 4000), KNNFeatures([1, 5, 20])
    train, booster = maker.fit_transform(rows[:3000], y[:3000]), HistGradientBoostingClassifier()
    booster.set_params(max_iter=30)

    def on_training_rows(features):
        return splitters.cross_val_score(
            booster, features, y[:3000], cv=3, scoring="roc_auc"
        ).mean()

    assert on_training_rows(train) == pytest.approx(0.5, abs=0.04)
    assert on_training_rows(maker.transform(rows[:3000])) > 0.6  # so a leak would show
    guesses = booster.fit(train, y[:3000]).predict_proba(maker.transform(rows[3000:]))[:, 1]
    assert roc_auc_score(y[3000:], guesses) == pytest.approx(0.5, abs=0.05)


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_rows_of_a_group_never_describe_each_other():
    groups = np.repeat([f"g{number}" for number in range(50)], 4)
    rows, y = np.repeat(X[:50], 4, axis=0) + 1e-6 * X, np.repeat(VALUES[:50], 4)
    maker = KNNFeatures(1, features="target")
    assert (maker.fit_transform(rows, y)[:, 0] == y).mean() > 0.9
    assert not np.isclose(maker.fit_transform(rows, y, groups)[:, 0], y).any()
    make_pipeline(maker, Ridge()).fit(rows, y, knnfeatures__groups=groups)
    with pytest.raises(ValueError, match="both sides of a fold"):
        KNNFeatures(cv=FOLDS).fit_transform(rows, y, groups)


@pytest.mark.parametrize("settings", [{"before": "day"}, {"cv": splitters.TimeSeriesSplit(4)}])
def test_only_earlier_rows_lend_their_targets(settings):
    table, maker = {"x": X[:, 0], "day": np.arange(200)}, KNNFeatures(1, features="target")
    with pytest.warns(NearkinWarning, match="first row 0, ha(s|ve) no neighbour"):
        lenders = maker.set_params(**settings).fit_transform(table, table["day"])[:, 0]
    first = 1 if "before" in settings else 40
    assert np.isnan(lenders[:first]).all()
    assert (lenders[first:] < table["day"][first:]).all()


def test_a_gap_does_not_make_a_row_look_nearer():
    maker = KNNFeatures(1, features="distance", scale=None).fit([[0, 0], [9, 9]], [0.5, 1.5])
    assert_allclose(maker.transform([[1, 1], [1, np.nan]]), 2**0.5)


def test_a_pipeline_keeps_names_and_the_index_and_a_file_keeps_the_maker(tmp_path):
    table = pd.read_csv(nearkin.sample_path("penguins")).dropna()
    y = table.pop("body_mass_g")
    pipeline = make_pipeline(KNNFeatures(5, cv=FOLDS), Ridge()).set_output(transform="pandas")
    assert pipeline.fit(table, y).score(table, y) > 0.8
    names = ["knn5_mean", "knn5_sd", "knn5_distance", "knn_nearest"]
    assert pipeline[1].feature_names_in_.tolist() == names
    assert pipeline[0].transform(table).index.equals(table.index)
    pipeline[0].save(tmp_path / "maker")
    assert_array_equal(
        nearkin.load(tmp_path / "maker").transform(table), pipeline[0].transform(table)
    )


@pytest.mark.parametrize(
    ("y", "task", "first"),
    [
        (np.arange(200) % 3, "auto", "knn2_share_0"),
        (np.arange(200) % 3, "regression", "knn2_mean"),
        (np.arange(200) % 40, "auto", "knn2_mean"),
        (pd.Series(np.arange(200) % 40, dtype="category"), "auto", "knn2_share_0"),
        (VALUES > 0, "auto", "knn2_share_False"),
        (pd.DataFrame({"p": VALUES, "q": VALUES}), "auto", "knn2_mean_p"),
    ],
)
def test_what_the_target_is_taken_for(y, task, first):
    maker = KNNFeatures(2, task=task)
    assert named(maker, maker.fit_transform(X, y)).columns[0] == first


HALVES = np.arange(100), np.arange(100, 200)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cv": splitters.StratifiedKFold()}, "cuts folds by the target"),
        ({"cv": [(np.arange(200), HALVES[0])]}, "row 0 .*on both sides"),
        ({"cv": [HALVES, HALVES]}, "more than once"),
        ({"cv": "loo"}, "got 'loo'"),
        ({"n_neighbors": [5, 300]}, "n_neighbors=300 .* n_samples=200"),
        ({"n_neighbors": []}, "empty"),
        ({"features": ["sprad"]}, "Did you mean 'spread'"),
        ({"task": "regress"}, "Did you mean 'regression'"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        KNNFeatures(**settings).fit_transform(X, VALUES)


def test_a_target_left_among_the_columns_is_refused():
    table = pd.DataFrame({"x": X[:, 0], "price": VALUES})
    with pytest.raises(ValueError, match="'price' is also a column of X"):
        KNNFeatures().fit_transform(table, table["price"])
    KNNFeatures(columns={"price": "ignore"}).fit_transform(table, table["price"])


def test_a_loaded_maker_has_every_attribute_and_takes_fractional_classes(tmp_path):
    grades = np.where(VALUES > 0, 0.5, 1.5)
    KNNFeatures([2], task="classification").fit(X, grades).save(tmp_path / "maker")
    maker = nearkin.load(tmp_path / "maker").add_rows(NEW[:2], [1.5, 0.5])
    assert maker.fold_notes_ == ()
    assert maker.classes_[maker.aggregator_.y[-2:]].tolist() == [1.5, 0.5]


@pytest.mark.parametrize("transformer", [KNNFeatures, nearkin.KNNImputer])
def test_a_distance_that_reranks_is_refused_by_name(transformer):
    with pytest.raises(ValueError, match=r"^The dann distance .* Use .*euclidean"):
        transformer(metric="dann").fit(X, LABELS)
