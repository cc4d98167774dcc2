"""The printed score is what new cases get: entities, copies, ties, margins and later rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearkin
from nearkin import (
    AutoKNNClassifier,
    AutoKNNRegressor,
    KNNClassifier,
    KNNFeatures,
    KNNRegressor,
    KNNSearchCV,
    evaluate,
)
from nearkin.core.copies import find_copies
from nearkin.core.training_rows import read_rows
from nearkin.selection import Predictions, out_of_fold, second_opinion

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")


@pytest.fixture
def random():
    return np.random.default_rng(0)


def noise(random, n_rows, width=3):
    return pd.DataFrame(random.normal(size=(n_rows, width)).round(3)).add_prefix("x")


def repeated_noise(random, kind):
    """Return a table in which nothing predicts the target of a new case."""
    rows = random.permutation(np.repeat(np.arange(120), 4))
    X, y = noise(random, 120).iloc[rows].reset_index(drop=True), random.normal(size=120)[rows]
    if kind == "visits":
        return (X + 0.01 * noise(random, 480)).assign(patient_id=rows * 7 + 1000), y
    return X.assign(record_id=random.permutation(9000)[:480]) if kind == "renamed" else X, y


SCORES = {
    "auto": lambda X, y: evaluate(AutoKNNRegressor().fit(X, y).held_out_),
    "auto in ten folds": lambda X, y: evaluate(AutoKNNRegressor(cv=10).fit(X, y), X, y),
    "search": lambda X, y: evaluate(KNNSearchCV(KNNRegressor()).fit(X, y).held_out_),
    "training rows": lambda X, y: evaluate(KNNRegressor(3).fit(X, y), X, y),
    "some training rows": lambda X, y: evaluate(KNNRegressor(3).fit(X, y), X[:300], y[:300]),
    "folds": lambda X, y: evaluate(KNNRegressor(3), X, y, cv=4),
}


@pytest.mark.parametrize("way", SCORES)
@pytest.mark.parametrize("kind", ["visits", "copies", "renamed"])
def test_repeated_noise_scores_near_zero_and_the_output_says_why(random, kind, way):
    X, y = repeated_noise(random, kind)
    if way == "some training rows" and kind == "copies":
        X, y = X.iloc[np.argsort(y)], np.sort(y)  # without identifiers, all copies must be asked
    result = SCORES[way](X, y)
    assert result.scores["r2"] < 0.1
    assert ("together by 'patient_id'" if kind == "visits" else "360 of the 480") in str(result)


@pytest.mark.parametrize("kind", ["visits", "copies"])
def test_features_and_second_opinions_keep_repeats_together(random, kind):
    X, y = repeated_noise(random, kind)
    maker = KNNFeatures(3, features="target")
    assert np.corrcoef(maker.fit_transform(X, y)[:, 0], y)[0, 1] < 0.25
    assert "together" in maker.fold_notes_[0]
    opinion = second_opinion(KNNRegressor(3).fit(X, y), X, y, other=KNNRegressor(1))
    assert max(opinion.neighbours.scores["r2"], opinion.other.scores["r2"]) < 0.1


def test_folds_by_time_keep_an_entity_from_its_own_history(random):
    X, y = repeated_noise(random, "visits")
    result = evaluate(AutoKNNRegressor(before="day").fit(X.assign(day=range(480)), y).held_out_)
    assert len(result.predictions.actual) > 200
    assert result.scores["r2"] < 0.5
    assert "own entity" in str(result)


def test_an_oversampled_class_scores_near_the_baseline(random):
    rows = np.r_[:400, random.integers(320, 400, 240)]
    X, y = noise(random, 400, 4).iloc[rows], rows >= 320
    assert evaluate(AutoKNNClassifier().fit(X, y).held_out_).scores["accuracy"] < 0.62


def copies_in(X, y):
    return len(y) - 1 - find_copies(read_rows(X).points, np.asarray(y)).max()


@pytest.mark.parametrize("levels", [(2,), (3, 4), (10, 10, 10), (2,) * 10, (400,)])
@pytest.mark.parametrize("target", ["class", "value", "rule"])
def test_rows_that_repeat_by_chance_are_no_copies(random, levels, target):
    X = random.integers(levels, size=(600, len(levels)))
    noisy = X[:, 0] + random.normal(size=600)
    y = {"class": 1 * (noisy > 1), "value": noisy.round(1), "rule": X.sum(1) * 1.5}[target]
    assert copies_in(X * 1.0, y) == 0


def test_columns_that_go_together_make_no_copies(random):
    town = random.integers(40, size=1000)
    X = np.column_stack([town, town // 2, np.sin(town), np.cos(town)])
    assert copies_in(X, town + random.normal(size=1000)) == 0


@pytest.mark.parametrize(("spread", "expected"), [(0.01, 300), (1, 20)])
def test_equal_rows_are_copies_only_if_their_targets_nearly_agree(random, spread, expected):
    rows = np.tile(np.arange(300), 2)
    y = random.normal(size=300)[rows] + spread * random.normal(size=600)
    y[300:320] = y[:20]
    assert copies_in(noise(random, 300).iloc[rows], y) == expected


def test_copies_are_found_in_coarse_and_in_sparse_tables(random):
    X, y = random.integers(3, size=(200, 2)) * 1.0, random.normal(size=200)
    assert copies_in(np.tile(X, (2, 1)), np.tile(y, 2)) == 200
    words = sparse.csr_array(1.0 * (random.random((200, 300)) < 0.05))
    assert copies_in(sparse.vstack([words, words[:30]]), np.r_[y, y[:30]]) == 30


@pytest.mark.parametrize(
    "model", [AutoKNNClassifier(), KNNClassifier(), KNNSearchCV(KNNClassifier())]
)
@pytest.mark.parametrize(("first", "area"), [(125, 0.5), (180, 0.72)])
def test_tied_rows_keep_their_signal_and_gain_no_artefact(model, first, area):
    X = pd.DataFrame({"plan": np.repeat(["basic", "full"], 250)})
    y = np.r_[np.arange(250) < first, np.arange(250) >= first]
    assert evaluate(model.fit(X, y), X, y).scores["roc_auc"] == pytest.approx(area, abs=0.06)


def test_roc_auc_compares_only_rows_of_one_fold(random):
    actual, folds = random.integers(2, size=200), random.integers(4, size=200)
    shares = ((actual + folds + 3 * random.random(200)) / 7).round(1)
    told = Predictions(actual, actual, np.c_[1 - shares, shares], np.arange(2), folds=folds)
    parts = [(actual[folds == fold], shares[folds == fold]) for fold in range(4)]
    pairs = [part.sum() * (1 - part).sum() for part, _ in parts]
    expected = np.average([roc_auc_score(*part) for part in parts], weights=pairs)
    assert evaluate(told).scores["roc_auc"] == pytest.approx(expected)


def test_a_small_wide_table_is_scored_on_every_row_without_flattery(random):
    X = noise(random, 1300, 40)
    y = X.iloc[:, :20].sum(axis=1) / 4 + random.normal(size=1300)
    model = AutoKNNRegressor().fit(X[:300], y[:300])
    held, fresh = evaluate(model.held_out_), evaluate(model, X[300:], y[300:])
    assert held.predictions.rows.tolist() == list(range(300))
    assert held.scores["rmse"] == pytest.approx(
        fresh.scores["rmse"], abs=held.margins["rmse"] * 1.5
    )


def test_margins_are_those_of_the_textbook_and_count_a_group_once(random):
    right, errors = random.random(900) < 0.8, random.normal(size=900)
    result = evaluate(np.ones(900, int), 1 * right, classes=[0, 1])
    assert result.margins["accuracy"] == pytest.approx(1.96 * right.std() / 30, rel=0.2)
    expected = 1.96 * abs(errors).std() / 30
    for repeats in 1, 100:
        rows = np.repeat(np.arange(900), repeats)
        result = evaluate(Predictions(errors[rows], 2 * errors[rows], groups=rows))
        assert result.margins["mae"] == pytest.approx(expected, rel=0.2)
    assert "±" in result.summary
    assert np.isnan(evaluate([1.5, 2.5], [1.0, 2.0]).margins["mae"])


def test_training_rows_that_were_never_held_out_are_accounted_for(random):
    X = noise(random, 300).assign(day=range(300))
    result = evaluate(AutoKNNRegressor(before="day").fit(X, X.x0.to_numpy()), X, X.x0)
    assert f"other {300 - len(result.predictions.rows)} were never held out" in result.notes[0]


def test_a_few_copies_of_training_rows_among_new_ones_are_left_out_and_counted(random):
    X, y = noise(random, 300), random.normal(size=300)
    result = evaluate(AutoKNNRegressor().fit(X[:200], y[:200]), X[170:], y[170:])
    assert result.predictions.rows.tolist() == list(range(30, 130))
    assert "30 training rows or copies of them are left out" in result.summary


def test_new_rows_of_known_entities_are_counted(random):
    X, y = repeated_noise(random, "visits")
    result = evaluate(AutoKNNRegressor().fit(X[:400], y[:400]), X[400:], y[400:])
    known = X.patient_id[400:].isin(X.patient_id[:400]).sum()
    assert f"{known} of the new rows have the 'patient_id'" in result.notes[0]


def test_each_target_gets_its_own_error(random):
    X = noise(random, 200)
    y = pd.DataFrame({"dollars": 1e5 * X.x0, "days": X.x1})
    for result in (
        evaluate(KNNRegressor().fit(X, y), X, y),
        evaluate(KNNSearchCV(KNNRegressor()).fit(X, y).held_out_),
    ):
        errors = abs(result.predictions.predicted - y.to_numpy()).mean(0)
        assert [each.scores["mae"] for each in result.per_target.values()] == pytest.approx(errors)
        assert list(result.grids()) == ["Scores for dollars", "Scores for days"]
        assert list(result.to_dict()["targets"]) == ["dollars", "days"]


def test_a_number_of_folds_is_shuffled_except_in_a_search(random):
    X = noise(random, 200).sort_values("x0")
    for told in (
        AutoKNNRegressor(cv=5).fit(X, X.x0.to_numpy()).held_out_,
        out_of_fold(Ridge(), X, X.x0, cv=5),
    ):
        assert len(set(told.folds[:40])) == 5
    search = KNNSearchCV(KNNRegressor(), cv=5).fit(X, X.x0.to_numpy())
    assert search.folds_[0][1].tolist() == list(range(40))


def test_with_a_date_that_matters_later_rows_are_scored_too(random, tmp_path):
    days = random.integers(1000, size=500)
    X = noise(random, 500).assign(sold=pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"))
    steady = X.x0 + 0.1 * random.normal(size=500)
    assert evaluate(AutoKNNRegressor().fit(X, steady).held_out_).later is None
    AutoKNNRegressor().fit(X, steady + 3 * (days > 850)).save(tmp_path / "model.nearkin")
    result = evaluate(nearkin.load(tmp_path / "model.nearkin").held_out_)
    assert days[result.later.predictions.rows].min() > 750
    assert result.later.scores["mae"] > 5 * result.scores["mae"]
    assert "latest rows by 'sold'" in result.summary
    assert "too low" in result.summary


@pytest.mark.parametrize("search_outside", [False, True])
def test_a_search_with_a_pipeline_is_scored_on_its_held_out_rows(random, search_outside):
    X, y = noise(random, 60), random.normal(size=60)
    model = KNNRegressor(weights="distance")
    if search_outside:
        search = model = KNNSearchCV(make_pipeline(StandardScaler(), model))
    else:
        model = make_pipeline(StandardScaler(), search := KNNSearchCV(model))
    result = evaluate(model.fit(X, y), X, y)
    np.testing.assert_array_equal(result.predictions.predicted, search.held_out_.predicted)
    assert result.scores["r2"] < 0.1


def test_an_auto_model_inside_another_is_scored_on_its_held_out_rows(random):
    X = noise(random, 80)
    y = X["x0"] + random.normal(size=80)
    pipeline = make_pipeline(StandardScaler(), AutoKNNRegressor()).fit(X, y)
    search = GridSearchCV(AutoKNNRegressor(), {"n_jobs": [1]}, cv=2).fit(X, y)
    for outer, auto in (pipeline, pipeline[-1]), (search, search.best_estimator_):
        assert evaluate(outer, X, y).scores == evaluate(auto.held_out_).scores


def test_a_step_that_learns_from_the_targets_is_fitted_again_in_each_fold(random):
    X, y = random.normal(size=(60, 3000)), random.normal(size=60)
    pipeline = make_pipeline(SelectKBest(f_regression, k=20), KNNRegressor()).fit(X, y)
    assert evaluate(pipeline, X, y).scores["r2"] < 0.1


def test_a_pipeline_with_a_sampler_is_scored_without_it(random):
    pipelines = pytest.importorskip("imblearn.pipeline")
    sampler = pytest.importorskip("imblearn.over_sampling").RandomOverSampler(random_state=0)
    X, y, new = noise(random, 100), np.arange(100) < 20, noise(random, 100)
    pipeline = pipelines.make_pipeline(StandardScaler(), sampler, KNNClassifier()).fit(X, y)
    scored = evaluate(pipeline, new, y).predictions
    np.testing.assert_array_equal(scored.predicted, pipeline.predict(new))
    assert evaluate(pipeline, X, y).scores["roc_auc"] < 0.7
