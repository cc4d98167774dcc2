"""Classifiers inside scikit-learn's tools, which assume sorted classes and may number them."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.model_selection import cross_val_predict, cross_val_score

import nearkin
from nearkin import AutoKNNClassifier, KNNClassifier, KNNSearchCV

X = np.random.default_rng(0).normal(size=(150, 2))
EVENT = X[:, 0] + 0.3 * np.random.default_rng(1).normal(size=150) > 0
LABELS = {"bits": (0, 1), "numbers": (1, 2), "words": ("No", "Yes")}

TOOLS = {
    "auc": lambda model, y: cross_val_score(model, X, y, scoring="roc_auc", cv=3),
    "predict": lambda model, y: cross_val_predict(model, X, y, cv=3, method="predict_proba"),
    "voting": lambda model, y: (
        VotingClassifier([("a", model)], voting="soft").fit(X, y).predict_proba(X)
    ),
    "stacking": lambda model, y: StackingClassifier([("a", model)]).fit(X, y).predict_proba(X),
    "calibration": lambda model, y: CalibratedClassifierCV(model).fit(X, y).predict_proba(X),
    "bagging": lambda model, y: BaggingClassifier(model, random_state=0).fit(X, y).predict_proba(X),
}


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("labels", LABELS)
def test_class_order_and_positive_class_do_not_change_what_a_tool_gets(tool, labels):
    no, yes = LABELS[labels]
    y, ordered = np.where(EVENT, yes, no), KNNClassifier(classes=[yes, no], positive=yes)
    assert_allclose(TOOLS[tool](ordered, y), TOOLS[tool](KNNClassifier(), y))


def test_search_and_auto_models_take_labels_that_a_tool_has_numbered():
    y, settings = np.where(EVENT, "Yes", "No"), {"classes": ["Yes", "No"], "positive": "Yes"}
    search = KNNSearchCV(KNNClassifier(**settings), {"n_neighbors": [5, 9]})
    for model in search, AutoKNNClassifier(**settings):
        assert ((TOOLS["predict"](model, y)[:, 1] > 0.5) == EVENT).mean() > 0.8


def test_the_users_order_settles_ties_among_numbered_labels():
    model = KNNClassifier(2, classes=["Yes", "No"]).fit([[0], [1]], [0, 1])
    assert model.predict([[0.5]]) == [1]


@pytest.mark.parametrize("kind", [KNNClassifier, AutoKNNClassifier])
def test_probabilities_are_sorted_and_explanations_follow_the_users_order(kind, tmp_path):
    y, order = np.array(["low", "mid", "high"])[np.digitize(X[:, 0], [-0.5, 0.5])], [1, 2, 0]
    kind(classes=["low", "mid", "high"]).fit(X, y).save(tmp_path / "model")
    model = nearkin.load(tmp_path / "model")
    probabilities, explanation = model.predict_proba(X), model.explain(X)
    assert model.classes_.tolist() == ["high", "low", "mid"]
    assert (model.classes_[probabilities.argmax(1)] == y).mean() > 0.9
    assert explanation.classes.tolist() == ["low", "mid", "high"]
    assert_allclose(explanation.answers, probabilities[:, order])
    if kind is AutoKNNClassifier:
        assert_allclose(model.assess(X).values, probabilities)
        assert_array_equal(explanation.class_sets, model.predict_sets(X)[:, order])


def test_every_estimator_takes_keywords_after_its_first_argument():
    for name in set(nearkin.__all__) - {"KNNSearchCV"}:  # which takes what GridSearchCV does
        kind = getattr(nearkin, name)
        if isinstance(kind, type) and issubclass(kind, BaseEstimator):
            _, *others = inspect.signature(kind).parameters.values()
            assert {other.kind for other in others} == {inspect.Parameter.KEYWORD_ONLY}, name
