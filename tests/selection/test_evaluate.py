import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeRegressor

from nearkin import AutoKNNRegressor, KNNClassifier, KNNRegressor, TableEncoder, evaluate
from nearkin.selection import out_of_fold, second_opinion

random = np.random.default_rng(0)
X = random.normal(size=(200, 2))
VALUES = 50 + 5 * X[:, 0] + random.normal(size=200)
LABELS = np.array(["a", "b", "c"])[np.digitize(VALUES, [47, 51])]


@pytest.mark.parametrize("y", [LABELS, LABELS == "a"], ids=["three", "two"])
@pytest.mark.parametrize("model", [KNNClassifier(), LogisticRegression()])
def test_class_figures_equal_scikit_learns(model, y):
    if y is LABELS:
        pytest.importorskip("sklearn", "1.7", "its Brier score takes two classes only")
    model, actual = model.fit(X[:120], y[:120]), y[120:]
    result = evaluate(model, X[120:], actual)
    predicted, shares = model.predict(X[120:]), model.predict_proba(X[120:])
    ranked = shares if shares.shape[1] > 2 else shares[:, 1]
    assert result.scores == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(actual, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(actual, predicted),
            "kappa": metrics.cohen_kappa_score(actual, predicted),
            "roc_auc": metrics.roc_auc_score(actual, ranked, multi_class="ovr"),
            "log_loss": metrics.log_loss(actual, shares),
            "brier": metrics.brier_score_loss(actual, ranked),
        }
    )
    np.testing.assert_array_equal(result.confusion, metrics.confusion_matrix(actual, predicted))
    expected = metrics.precision_recall_fscore_support(actual, predicted)
    ours = [result.per_class[name] for name in ("precision", "sensitivity", "f1", "rows")]
    np.testing.assert_allclose(ours, expected)
    clear, false = metrics.multilabel_confusion_matrix(actual, predicted)[:, 0].T
    np.testing.assert_allclose(result.per_class["specificity"], clear / (clear + false))
    assert evaluate(actual, predicted, probabilities=ranked).scores == pytest.approx(result.scores)


def test_value_figures_equal_scikit_learns_beside_the_training_mean():
    model, actual = KNNRegressor().fit(X[:120], VALUES[:120]), VALUES[120:]
    result = evaluate(model, X[120:], actual)
    pairs = (result.scores, model.predict(X[120:])), (result.baseline, [VALUES[:120].mean()] * 80)
    for scores, predicted in pairs:
        assert scores == pytest.approx(
            {
                "rmse": metrics.root_mean_squared_error(actual, predicted),
                "mae": metrics.mean_absolute_error(actual, predicted),
                "r2": metrics.r2_score(actual, predicted),
                "median_percentage_error": 100 * np.median(np.abs(predicted / actual - 1)),
            }
        )


def test_the_ratio_study_follows_its_definitions_overall_and_by_group():
    actual, predicted = np.array([100.0, 200, 400, 300]), np.array([120.0, 200, 320, 330])
    whole, east, none = evaluate(actual, predicted, by=["e", "e", "e", None]).ratios
    assert (whole.rows, whole.median_ratio) == (4, pytest.approx(1.05))
    slope = np.polyfit(np.log2([110, 200, 360]), [0.2, 0, -0.2], 1)[0]
    assert east == ("e", 3, *map(pytest.approx, (1, 40 / 3, 700 / 640, slope)))
    assert none.group is None
    assert np.isnan(none.prb)
    with pytest.raises(ValueError, match="above 0; one is -1"):
        evaluate([-1.0, 2.5], [1.0, 2.0], ratios=True)


def test_a_training_row_is_not_its_own_evidence():
    noise = random.integers(2, size=200)
    model = KNNClassifier(1).fit(X, noise)
    result = evaluate(model, X[::-1], noise[::-1])
    assert result.scores["accuracy"] == np.mean(model.predict(None) == noise) < 0.65
    assert "each predicted without itself" in result.summary
    assert evaluate(make_pipeline(TableEncoder(), model).fit(X, noise), X, noise).scores == (
        pytest.approx(result.scores)
    )


def test_an_auto_model_is_scored_on_its_held_out_rows_in_any_order():
    model = AutoKNNRegressor().fit(X, VALUES)
    result = evaluate(model, X[::-1], VALUES[::-1])
    assert result.scores == evaluate(model.held_out_).scores
    np.testing.assert_array_equal(VALUES[::-1][result.predictions.rows], result.predictions.actual)


def test_an_auto_model_is_never_scored_on_rows_that_it_learnt_from():
    model = AutoKNNRegressor(cv=[(range(30, 150), range(30))]).fit(X[:150], VALUES[:150])
    held = model.held_out_.rows
    assert evaluate(model, X[:70], VALUES[:70]).predictions.rows.tolist() == list(held[held < 70])
    assert evaluate(model, X, VALUES).scores == evaluate(model, X[150:], VALUES[150:]).scores
    learnt = np.setdiff1d(range(150), held)
    with pytest.raises(ValueError, match="learnt from every one"):
        evaluate(model, X[learnt], VALUES[learnt])


def test_groups_keep_copies_of_a_row_from_predicting_it():
    twice, y = np.repeat(X, 2, axis=0), np.repeat(random.integers(2, size=200), 2)
    assert (
        evaluate(KNNClassifier(1), twice, y, groups=np.arange(400) // 2).scores["accuracy"] < 0.65
    )


def test_a_class_never_predicted_and_missing_predictions_are_pointed_out():
    result = evaluate(["no", "no", "yes", "yes"], ["no", "no", "no", None])
    assert result.unanswered == 1
    assert "no better than always answering 'no'" in result.summary
    assert result.notes == [
        "Never predicted: class 'yes' (1 row), so precision is undefined there. "
        "Balanced class weights or a smaller k may help.",
        "1 of 4 rows has no prediction and is left out.",
    ]
    plain = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert plain["classes"][1]["precision"] is None


def test_classes_on_one_side_only_are_scored_and_named():
    model = KNNClassifier(1, classes=["b", "a"]).fit([[0], [9]], ["a", "b"])
    result = evaluate(model, [[1], [2]], ["a", "z"])
    assert (result.classes, result.scores["accuracy"]) == (["b", "a", "z"], 0.5)
    assert "No training row is of class 'z'." in result.notes
    assert any(note.startswith("No row here is of class 'b'") for note in result.notes)


@pytest.mark.parametrize(
    ("actual", "predicted", "score"),
    [
        ([0.0, 1.0, 1.0], [0.0, 1.0, 0.0], "accuracy"),
        (range(50), range(50), "accuracy"),
        ([100, 200, 300], [110, 190, 300], "rmse"),
        ([0, 1, 1], [0.2, np.nan, 0.9], "rmse"),
        ([[1.0, 2.0], [3.0, 4.0]], [[1.0, 2.0], [3.0, 5.0]], "rmse"),
    ],
)
def test_numbers_are_told_apart_as_labels_or_values(actual, predicted, score):
    assert score in evaluate(actual, predicted).scores


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((["a", "b"], ["a"]), {}, "1 prediction for 2"),
        ((["a", "b"], [0, 1]), {}, "None of the labels"),
        ((["a", "b"], [None, None]), {}, "None of the 2 rows"),
        ((["a", "b"], ["a", "b"]), {"positive": "c"}, "Unknown class 'c'"),
        ((["a", "b"], ["a", "b"]), {"ratios": True}, "not classes"),
        ((["a", "b"], ["a", "b"]), {"probabilities": [0.5, 2]}, "between 0 and 1"),
        ((["a", "b"], ["a", "b"]), {"probabilities": [0.5, np.nan]}, "between 0 and 1"),
        (([1.5, 2.5], [1.0, 2.0]), {"by": [1, 2, 3]}, "3 values for 2 rows"),
        (([1.5, 2.5], [1.0, np.inf]), {}, "Prediction 1 is infinite"),
        ((KNNRegressor(), X, VALUES), {}, "not fitted"),
    ],
)
def test_bad_arguments_are_named(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(*arguments, **options)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_results_print_safely_and_convert_to_frames(library):
    labels = ["<b>", "\x1b[2J", "<b>"]
    result = evaluate(labels, labels)
    assert "\x1b" not in str(result)
    assert "<b>" not in result._repr_html_()
    shapes = [result.to_frame(part, library).shape for part in ("scores", "confusion", "classes")]
    assert shapes == [(3, 4), (2, 4), (2, 7)]


def test_second_opinion_ranks_rows_by_disagreement_out_of_fold():
    model, other = KNNRegressor().fit(X, VALUES), DecisionTreeRegressor(max_depth=2)
    opinion = second_opinion(model, X, VALUES, other=other, cv=4)
    ours, theirs = (out_of_fold(one, X, VALUES, cv=4).predicted for one in (model, other))
    listed = opinion.table(5).to_dict()
    assert listed["row"] == np.argsort(-np.abs(ours - theirs))[:5].tolist()
    np.testing.assert_allclose(listed["other"], theirs[listed["row"]])


def test_second_opinion_uses_the_models_columns_and_lists_other_classes_first(frame):
    table = frame({"x": X[:, 0], "gappy": np.where(X[:, 1] > 1, np.nan, X[:, 1]), "leak": LABELS})
    model = KNNClassifier(columns={"leak": "ignore"}, classes=["c", "a", "b"]).fit(table, LABELS)
    for other in None, LinearSVC():
        opinion = second_opinion(model, table, LABELS, other=other)
        assert 0.6 < opinion.other.scores["accuracy"] < 0.97
        listed = opinion.to_frame()
        differ = (listed["neighbours"] != listed["other"]).to_list()
        assert differ == sorted(differ, reverse=True)
        assert f"different classes for {sum(differ)}." in opinion.summary
    with pytest.raises(TypeError, match="must be a classifier"):
        second_opinion(model, table, LABELS, other=DecisionTreeRegressor())


def test_the_summary_rounds_a_margin_like_its_score_and_no_gain_up_to_the_whole():
    actual = np.linspace(0, 2e7, 200)
    summary = evaluate(actual, actual + np.linspace(10_000, 20_000, 200)).summary
    assert re.search(r"off by 15,000 ± \d+ on average. That is over 99% less", summary)


@pytest.mark.parametrize(
    ("actual", "dtype"),
    [(["a", "b", "a"], "string"), ([True, False, True], "boolean"), ([1.5, 2.5, 4.5], object)],
)
def test_a_prediction_that_is_pandas_na_is_left_out(actual, dtype):
    result = evaluate(actual, pd.Series([*actual[:2], pd.NA], dtype=dtype))
    assert (result.unanswered, result.predictions.predicted.tolist()) == (1, actual[:2])
