import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.pipeline import make_pipeline

from nearkin import KNNClassifier, KNNRegressor, KNNSearchCV, NearkinWarning, evaluate
from nearkin.core.training_set import TrainingSet
from nearkin.selection import Bootstrap, TimeOrder, out_of_fold

pytestmark = pytest.mark.filterwarnings("ignore:The best k|Not seen in training")

KS = {"n_neighbors": [1, 4, 9]}
random = np.random.default_rng(0)
N = 90
NUMBERS = random.normal(size=(N, 3))
MIXED = pd.DataFrame(
    {
        "size": np.where(random.random(N) < 0.1, np.nan, 100 * NUMBERS[:, 0]),
        "rooms": NUMBERS[:, 1].round(),
        "town": random.choice(["a", "b", "c"], N),
    }
)
VALUES = NUMBERS[:, :2].sum(1) + random.normal(size=N)
TWO = np.where(VALUES > 0.5, "yes", "no")
THREE = np.digitize(VALUES, [-0.7, 0.7])
GROUPS = np.arange(N) % 9


def assert_as_refitting(model, grid, X, y, fit=None, **options):
    ours = KNNSearchCV(model, grid, **options).fit(X, y, **fit or {})
    theirs = ms.GridSearchCV(model, grid, error_score="raise", **options).fit(X, y, **fit or {})
    assert set(ours.cv_results_) == set(theirs.cv_results_)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for key, expected in theirs.cv_results_.items():
        if key.startswith("param_"):
            assert ours.cv_results_[key].tolist() == expected.tolist()
        elif "_test_" in key or "_train_" in key:
            np.testing.assert_allclose(ours.cv_results_[key], expected, atol=1e-9, err_msg=key)
    assert ours.best_params_ == theirs.best_params_
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y))
    return ours


def test_classifier_scores_equal_refitting_on_a_raw_frame():
    grid = KS | {"weights": ["uniform", "triangular"], "class_weight": [None, "balanced"]}
    scoring = {name: name for name in ("roc_auc", "neg_log_loss")}
    scoring["f2"] = make_scorer(fbeta_score, beta=2, pos_label="yes")
    options = {"scoring": scoring, "refit": "neg_log_loss", "return_train_score": True}
    assert_as_refitting(KNNClassifier(), grid, MIXED, TWO, cv=2, **options)


def test_regressor_scores_equal_refitting_across_distances_and_listed_grids():
    grid = [KS | {"p": [1, 2], "weights": ["distance", lambda d: 1 / (1 + d)]}, {"scale": [None]}]
    assert_as_refitting(KNNRegressor(), grid, NUMBERS, np.column_stack([VALUES, THREE]), cv=2)


def test_tie_breaks_and_classes_of_weight_zero_equal_refitting():
    pytest.importorskip("sklearn", "1.7", "its Brier score takes two classes only")
    grid = KS | {"tie_break": ["lowest", "nearest"], "class_weight": [None, {0: 0, 1: 1, 2: 2}]}
    assert_as_refitting(KNNClassifier(), grid, NUMBERS, THREE, cv=2, scoring="neg_brier_score")
    assert_as_refitting(KNNClassifier(), grid, NUMBERS, THREE, cv=2, scoring="f1_macro")


def test_many_classes_equal_refitting():
    assert_as_refitting(KNNClassifier(), KS, NUMBERS, np.argsort(np.argsort(VALUES)) // 4, cv=2)


def test_sample_weights_equal_refitting():
    pytest.importorskip("sklearn", "1.7", "its GridSearchCV does not weigh the scores")
    fit = {"sample_weight": np.arange(N) % 3}
    assert_as_refitting(KNNRegressor(), KS, NUMBERS, VALUES, fit, cv=3)


@pytest.mark.parametrize(
    "cv",
    [
        ms.RepeatedStratifiedKFold(n_splits=2, n_repeats=2, random_state=0),
        ms.ShuffleSplit(2, random_state=0),
        ms.GroupKFold(3),
        ms.TimeSeriesSplit(2),
        TimeOrder(GROUPS, 2),
        Bootstrap(2),
        [(np.arange(60), np.arange(60, N))],
    ],
    ids=lambda cv: type(cv).__name__,
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_every_splitter_equals_refitting(cv):
    pytest.importorskip("sklearn", "1.7", "its Brier score takes two classes only")
    fit = {"groups": GROUPS}
    assert_as_refitting(KNNClassifier(), KS, MIXED, THREE, fit, cv=cv, scoring="neg_brier_score")


def test_pipelines_and_plain_scoring_functions_equal_refitting():
    pipeline = make_pipeline(PCA(), KNNRegressor())
    grid = {"pca__n_components": [1, 2], "knnregressor__n_neighbors": [2, 5]}
    assert_as_refitting(pipeline, grid, NUMBERS, VALUES, cv=2)

    def in_town_a(model, X, y):
        return model.score(X[X["town"] == "a"], y[X["town"] == "a"])

    assert_as_refitting(KNNRegressor(), KS, MIXED, VALUES, cv=2, scoring=in_town_a)


def test_k_kernel_and_class_weights_cost_no_further_search(monkeypatch):
    searched, search = [], TrainingSet.search_blocks
    monkeypatch.setattr(
        TrainingSet, "search_blocks", lambda *a: searched.append(a[1].k) or search(*a)
    )
    grid = KS | {"weights": ["rank", "cosine"], "class_weight": [None, "balanced"], "p": [1, 2]}
    KNNSearchCV(KNNClassifier(), grid, cv=3).fit(MIXED, TWO)
    assert searched == [9] * 6


@pytest.mark.parametrize("cv", ["loo", ms.LeaveOneOut()])
def test_leave_one_out_equals_refitting_without_each_row(cv):
    X, y, model = NUMBERS[:30].round(), VALUES[:30], KNNRegressor(scale=None)
    options = {"scoring": "neg_mean_squared_error"}
    ours = KNNSearchCV(model, KS, cv=cv, **options).fit(X, y)
    theirs = ms.GridSearchCV(model, KS, cv=ms.LeaveOneOut(), **options).fit(X, y)
    np.testing.assert_allclose(ours.curve_.mean, theirs.cv_results_["mean_test_score"])
    expected = ms.cross_val_predict(ours.best_estimator_, X, y, cv=ms.LeaveOneOut())
    np.testing.assert_allclose(ours.out_of_fold_.predicted, expected)
    assert (ours.curve_.spread > 0).all()


def test_leave_one_out_is_refused_where_it_would_leak():
    with pytest.raises(ValueError, match="outside a pipeline"):
        KNNSearchCV(make_pipeline(PCA(), KNNRegressor()), cv="loo").fit(NUMBERS, VALUES)
    with pytest.raises(ValueError, match="its own group"):
        KNNSearchCV(KNNRegressor(), cv="loo").fit(NUMBERS, VALUES, GROUPS)


def test_out_of_fold_predictions_equal_cross_val_predict_and_ignore_later_edits():
    X = MIXED.copy()
    search = KNNSearchCV(KNNClassifier(), KS, cv=3).fit(X, TWO)
    X.loc[:, "rooms"] = 0.0
    expected = ms.cross_val_predict(
        search.best_estimator_, MIXED, TWO, cv=3, method="predict_proba"
    )
    for told in (
        search.out_of_fold_,
        out_of_fold(search.best_estimator_, MIXED, TWO, cv=ms.StratifiedKFold(3)),
    ):
        np.testing.assert_array_equal(told.probabilities, expected)
    assert list(told.to_frame().columns[:4]) == ["row", "actual", "prediction", "probability_no"]


@pytest.mark.parametrize("cv", [5, "loo"])
def test_held_out_predictions_are_not_flattered_by_the_choice(cv):
    grid, gaps = {"n_neighbors": range(1, 30), "weights": ["uniform", "rank"]}, []
    for seed in range(6):
        noise = np.random.default_rng(seed).permutation(N) % 2
        search = KNNSearchCV(KNNClassifier(), grid, cv=cv).fit(NUMBERS, noise)
        gaps.append(search.best_score_ - evaluate(search, NUMBERS, noise).scores["accuracy"])
    assert np.mean(gaps) > 0.02


def test_default_grid_is_odd_for_two_classes_and_fits_tiny_tables():
    ks = KNNSearchCV(KNNClassifier()).fit(MIXED, TWO).curve_.ks
    assert ks[0] == 1
    assert 15 < ks[-1] < N / 2
    assert (ks % 2 == 1).all()
    assert KNNSearchCV(KNNRegressor(), cv=2).fit(NUMBERS[:4], VALUES[:4]).curve_.ks.tolist() == [1]


def test_default_folds_are_shuffled_and_keep_groups_whole():
    order = np.argsort(NUMBERS[:, 0])
    assert KNNSearchCV(KNNRegressor()).fit(NUMBERS[order, :1], NUMBERS[order, 0]).best_score_ > 0.9
    for cv in None, 3:
        for train, test in KNNSearchCV(KNNRegressor(), KS, cv=cv).fit(MIXED, VALUES, GROUPS).folds_:
            assert not set(GROUPS[train]) & set(GROUPS[test])


def test_a_best_k_at_the_edge_is_pointed_out():
    with pytest.warns(NearkinWarning, match=r"best k, 3, lies at the edge.*larger"):
        KNNSearchCV(KNNRegressor(), {"n_neighbors": [1, 2, 3]}).fit(NUMBERS, random.random(N))


def test_one_standard_error_choice_is_the_largest_k_that_does_as_well():
    search = KNNSearchCV(KNNRegressor(), {"n_neighbors": range(1, 60)}, refit="one_se")
    results = search.fit(NUMBERS, VALUES).cv_results_
    means, best = results["mean_test_score"], results["rank_test_score"].argmin()
    error = np.std([results[f"split{i}_test_score"][best] for i in range(5)], ddof=1) / 5**0.5
    k = 1 + np.flatnonzero(means >= means[best] - error).max()
    assert search.best_estimator_.n_neighbors == search.curve_.chosen == k > search.curve_.best


def test_named_class_order_and_positive_class_are_kept():
    scoring = ["roc_auc", "recall", "roc_auc_ovo"]
    turned = KNNClassifier(classes=["yes", "no"], positive="yes")
    ours, usual = (
        KNNSearchCV(model, {"n_neighbors": [5]}, scoring=scoring).fit(NUMBERS, TWO)
        for model in (turned, KNNClassifier())
    )
    for name in scoring:
        key = f"mean_test_{name}"
        np.testing.assert_allclose(ours.cv_results_[key], usual.cv_results_[key])
    assert ours.score(NUMBERS, TWO) == pytest.approx(usual.score(NUMBERS, TWO))


def test_a_fold_that_lacks_a_class_is_reported():
    y = np.arange(N) >= 80
    folds = [(np.arange(0, N, 2), np.arange(1, N, 2)), (np.arange(40, N), np.arange(40))]
    search = KNNSearchCV(KNNClassifier(), KS, cv=folds, scoring="roc_auc")
    with pytest.warns(NearkinWarning, match="fold 1 has no row of class True.*other folds"):
        results = search.fit(NUMBERS, y).cv_results_
    np.testing.assert_array_equal(results["mean_test_score"], results["split0_test_score"])
    with pytest.raises(ValueError, match="undefined on the validation rows of 1 of 1 fold"):
        search.set_params(cv=folds[1:]).fit(NUMBERS, y)
    with pytest.warns(NearkinWarning, match="fold 0 lacks False"):
        told = out_of_fold(KNNClassifier(), NUMBERS, y, cv=[(np.arange(80, N), np.arange(5))])
    assert told.probabilities.tolist() == [[0, 1]] * 5


def test_rows_with_no_eligible_neighbour_are_left_out_and_counted():
    X, model = MIXED.assign(year=GROUPS), KNNRegressor(before="year")
    with pytest.warns(NearkinWarning, match="10 of 90"):
        search = KNNSearchCV(model, KS, cv="loo").fit(X, VALUES)
    result = evaluate(search.out_of_fold_)
    assert result.unanswered == 10
    assert search.best_score_ == pytest.approx(result.scores["r2"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"param_grid": {"n_neighbors": [3, 61]}, "cv": 3}, "61 is more than the 60 training rows"),
        ({"param_grid": {"n_neighbors": [90]}, "cv": "loo"}, "each has 89 others"),
        ({"param_grid": {"n_neighbors": [0, 3]}}, "1 or more; got 0"),
        ({"param_grid": {"weights": ["uniform", "gausian"]}}, "Did you mean 'gaussian'"),
        ({"param_grid": {"k": [1]}}, "Invalid parameter 'k'"),
        ({"param_grid": []}, "no candidate"),
        ({"scoring": "acuracy"}, "Did you mean 'accuracy'"),
        ({"scoring": "roc_auc"}, "3 classes.*roc_auc_ovr"),
        ({"scoring": ["accuracy"], "refit": "f1"}, "Unknown refit 'f1'"),
        ({"cv": "lo"}, "Did you mean 'loo'"),
        ({"cv": [([0, 1], [])]}, "Fold 0 has no validation rows"),
        ({"cv": iter([])}, "no folds"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        KNNSearchCV(KNNClassifier(), **options).fit(NUMBERS, THREE)


def test_progress_counts_up_to_the_total(capsys):
    calls = []
    search = KNNSearchCV(KNNRegressor(), KS, progress=lambda *call: calls.append(call))
    search.fit(NUMBERS, VALUES)
    assert calls == sorted(calls)
    assert calls[-1] == (3 * N, 3 * N)
    assert capsys.readouterr().err == ""
    search.set_params(progress=True).fit(NUMBERS, VALUES)
    assert capsys.readouterr().err.endswith("100%\n")


def test_a_search_can_be_cloned_pickled_and_nested(frame):
    X = frame(MIXED.to_dict("list"))
    search = KNNSearchCV(KNNClassifier(), KS).fit(X, TWO)
    copy = pickle.loads(pickle.dumps(search))
    np.testing.assert_array_equal(copy.predict_proba(X), search.predict_proba(X))
    np.testing.assert_array_equal(copy.held_out_.predicted, search.held_out_.predicted)
    assert clone(search).fit(MIXED, TWO).best_score_ == search.best_score_
    assert len(out_of_fold(search, X, TWO, cv=2).predicted) == N


def test_memory_does_not_grow_with_candidates_times_rows():
    X, grid = random.normal(size=(30_000, 2)), {"n_neighbors": range(1, 41)}
    search = KNNSearchCV(KNNRegressor(), grid | {"weights": ["uniform"] * 20}, cv="loo", n_jobs=1)
    search.fit(X[:100], X[:100, 0])
    tracemalloc.start()
    search.fit(X, X[:, 0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 800 * len(X) * 8 / 3


def test_selection_does_not_import_matplotlib():
    code = "import sys; from nearkin.selection import *; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
