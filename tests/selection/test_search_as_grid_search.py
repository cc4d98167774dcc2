"""`KNNSearchCV` beside `GridSearchCV`, among other libraries' pipelines, scorers and routing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.metrics import accuracy_score, make_scorer, pairwise_distances
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nearkin import KNNClassifier, KNNSearchCV, NearkinWarning

pytestmark = pytest.mark.filterwarnings("ignore:The best k")

random = np.random.default_rng(0)
X, WEIGHTS, GROUPS = random.normal(size=(120, 3)), random.uniform(0.1, 5, 120), np.arange(120) % 12
Y = (X[:, 0] + random.normal(size=120) > 0.7).astype(int)
KS = {"n_neighbors": [1, 5, 21]}
STEP_KS = {"knnclassifier__n_neighbors": KS["n_neighbors"]}


def assert_as_grid_search(model, grid, y=Y, fit=None, score=None, table=X, **options):
    ours, theirs = (
        kind(model, grid, **{"cv": 3} | options).fit(table, y, **fit or {})
        for kind in (KNNSearchCV, ms.GridSearchCV)
    )
    assert set(ours.cv_results_) == set(theirs.cv_results_)
    for name, expected in theirs.cv_results_.items():
        if "_test_" in name:
            assert_allclose(ours.cv_results_[name], expected, err_msg=name)
    assert (ours.best_params_, ours.multimetric_) == (theirs.best_params_, theirs.multimetric_)
    assert_allclose(ours.predict_proba(table), theirs.predict_proba(table))
    assert_allclose(ours.score(table, y, **score or {}), theirs.score(table, y, **score or {}))
    return ours


@pytest.mark.parametrize("scoring", ["recall", "precision", "f1", "average_precision", "roc_auc"])
@pytest.mark.parametrize("classes", [[1, 2], [2, 1], [1, 0], [-1, 1], [True, False]])
def test_the_scored_class_is_label_one(scoring, classes):
    model, y = KNNClassifier(classes=classes), np.array(classes)[Y]
    assert_as_grid_search(model, KS, y, scoring=scoring)


@pytest.mark.parametrize("scoring", ["recall", "jaccard", "average_precision"])
def test_a_named_positive_class_is_the_one_scored(scoring):
    named = KNNSearchCV(KNNClassifier(positive=2), KS, scoring=scoring, cv=3).fit(X, Y + 1)
    expected = ms.GridSearchCV(KNNClassifier(), KS, scoring=scoring, cv=3).fit(X, Y)
    assert_allclose(named.curve_.mean, expected.cv_results_["mean_test_score"])
    assert_allclose(named.scorer_(named, X, Y + 1), expected.score(X, Y))


def test_the_positive_class_is_found_among_numbered_labels_or_reported():
    def recall(y, **settings):
        search = KNNSearchCV(KNNClassifier(positive="a", **settings), KS, scoring="recall", cv=3)
        return search.fit(X, y).best_score_

    assert recall(Y, classes=["b", "a"]) == recall(np.array(["a", "b"])[Y], classes=["b", "a"])
    with pytest.warns(NearkinWarning, match="so class 1 is scored"):
        recall(Y)


@pytest.mark.parametrize("sampler_first", [False, True])
def test_samplers_act_in_fit_only(sampler_first):
    pipeline = pytest.importorskip("imblearn.pipeline")
    sampler = pytest.importorskip("imblearn.over_sampling").SMOTE(random_state=0)
    steps = [StandardScaler(), sampler][:: -1 if sampler_first else 1]
    grid = {"knnclassifier__n_neighbors": [1, 5, 85], "smote": [sampler]}  # a fold has 80 rows
    search = assert_as_grid_search(pipeline.make_pipeline(*steps, KNNClassifier()), grid)
    assert len(search.held_out_.predicted) == len(Y)


@pytest.mark.parametrize("step", ["standardscaler", "knnclassifier"])
def test_a_steps_arguments_reach_it_cut_to_each_fold(step):
    pipeline = make_pipeline(StandardScaler(), "passthrough", KNNClassifier(scale=None))
    fit = {f"{step}__sample_weight": WEIGHTS.tolist()}
    assert_as_grid_search(pipeline, STEP_KS, fit=fit, scoring="neg_brier_score")


def test_a_scorer_may_return_a_dict_and_take_weights():
    pytest.importorskip("sklearn", "1.7", "its GridSearchCV does not weigh the scores")

    def scorer(model, X, y, sample_weight=None):
        predicted = model.predict(X)
        return {"ones": predicted.mean(), "right": np.average(predicted == y, None, sample_weight)}

    for fit in None, {"sample_weight": WEIGHTS}:
        assert_as_grid_search(KNNClassifier(), KS, fit=fit, scoring=scorer, refit="right")
    with pytest.raises(ValueError, match="Unknown refit 'wrong'"):
        KNNSearchCV(KNNClassifier(), KS, scoring=scorer, refit="wrong").fit(X, Y)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("error_score", [np.nan, 0])
def test_candidates_that_fail_get_the_error_score(error_score):
    grid = {"n_neighbors": [1, 5, 100], "metric": ["euclidean", "nonesuch"]}
    with pytest.warns(NearkinWarning, match="12 of 18 fits failed"):
        search = assert_as_grid_search(KNNClassifier(), grid, error_score=error_score)
    assert len(search.held_out_.predicted) == len(Y)


def test_precomputed_distances_are_cut_on_both_sides():
    assert_as_grid_search(KNNClassifier(metric="precomputed"), KS, table=pairwise_distances(X))


@pytest.fixture
def routing():
    with config_context(enable_metadata_routing=True):
        yield


@pytest.mark.parametrize("scored", [True, False, "other"])
@pytest.mark.parametrize("fitted", [True, False])
@pytest.mark.parametrize("own_score", [True, False])
def test_weights_go_where_they_are_requested(routing, own_score, fitted, scored):
    model = KNNClassifier().set_fit_request(sample_weight=fitted)
    scorer = (model if own_score else make_scorer(accuracy_score)).set_score_request(
        sample_weight=scored
    )
    score = {True: {"sample_weight": WEIGHTS}, False: {}, "other": {"other": 1 / WEIGHTS}}[scored]
    fit = score | ({"sample_weight": WEIGHTS} if fitted else {}) | {"groups": GROUPS}
    options = {"cv": ms.GroupKFold(3), "scoring": None if own_score else scorer}
    assert_as_grid_search(model, KS, fit=fit, score=score, **options)


def test_weights_are_routed_through_a_pipeline(routing):
    pytest.importorskip("sklearn", "1.7", "it does not route weights to a pipeline's score")
    pipeline = make_pipeline(
        StandardScaler().set_fit_request(sample_weight=False),
        KNNClassifier().set_fit_request(sample_weight=True).set_score_request(sample_weight=True),
    )
    assert_as_grid_search(pipeline, STEP_KS, fit={"sample_weight": WEIGHTS})


@pytest.mark.parametrize("cv", [None, 3, ms.GroupKFold(3)])
@pytest.mark.parametrize("scoring", [None, ["kappa", "accuracy"]])
def test_a_nested_search_keeps_groups_whole(routing, cv, scoring):
    search = KNNSearchCV(KNNClassifier(), KS, cv=cv, scoring=scoring)
    options = {"params": {"groups": GROUPS}, "return_estimator": True, "return_indices": True}
    outer = ms.cross_validate(clone(search), X, Y, cv=ms.GroupKFold(2), **options)
    for inner, rows in zip(outer["estimator"], outer["indices"]["train"], strict=True):
        for train, test in inner.folds_:
            assert not set(GROUPS[rows][train]) & set(GROUPS[rows][test])
