"""The estimators as scikit-learn sees them, and what they say to bad input."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from nearkin import KNNClassifier, KNNRegressor, NearestNeighbors, sample_path


def expected_failures(estimator):
    reason = "A weight scales a row's vote; it does not repeat the row."
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@pytest.mark.filterwarnings("ignore::nearkin._utils.errors.NearkinWarning")
@parametrize_with_checks(
    [NearestNeighbors(), KNNClassifier(), KNNRegressor()], expected_failed_checks=expected_failures
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::nearkin._utils.errors.NearkinWarning")
def test_a_raw_frame_in_a_pipeline_with_cross_validation_and_pickle():
    penguins = pd.read_csv(sample_path("penguins"))
    X, y = penguins.drop(columns="species"), penguins["species"]
    pipeline = make_pipeline(KNNClassifier(weights="triangular"))
    assert cross_val_score(clone(pipeline), X, y, scoring="roc_auc_ovr").min() > 0.95
    copy = pickle.loads(pickle.dumps(pipeline.fit(X, y)))
    assert_array_equal(copy.predict_proba(X), pipeline.predict_proba(X))
    assert list(copy.feature_names_in_) == list(X.columns)


ROWS = {"size": [1.0, 2.0, 3.0]}
Y = [1, 2, 1]


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (KNNRegressor(4), (ROWS, Y), "n_neighbors=4 .* n_samples=3"),
        (KNNRegressor(1), (ROWS, "size"), "a value for each row.* got 'size'"),
        (KNNClassifier(1), (ROWS, pd.Series([[1], [2], [3]])), "one plain value"),
        (KNNRegressor(0), (ROWS, Y), "got 0"),
        (KNNRegressor(1.5), (ROWS, Y), "got 1.5"),
        (KNNRegressor(1), ({"size": []}, []), "(?i)empty|0 sample|no rows"),
        (KNNRegressor(1), ({"size": [1, np.inf, 2]}, Y), "(?i)'size'.*inf|inf.*'size'"),
        (KNNRegressor(1), (ROWS, [1, 2]), "X has 3 rows but y has 2"),
        (
            KNNRegressor(1),
            (ROWS, pd.Series([1, None, 2], name="price")),
            "'price' is missing.* 1 of 3",
        ),
        (
            KNNRegressor(1),
            (ROWS, pd.Series([1, "n/a", 2], name="price")),
            r"'price'.* 1 \(counting from 0\) holds 'n/a'",
        ),
        (
            KNNRegressor(1),
            (ROWS, pd.DataFrame({"a": Y, "b": [1, 2, np.inf]})),
            "'b' holds inf in row 2",
        ),
        (KNNRegressor(1), (ROWS, Y, [1, -1, 1]), r"row 1 \(counting from 0\) holds -1"),
        (KNNRegressor(1, weights="triangle"), (ROWS, Y), "Did you mean 'triangular'"),
        (KNNRegressor(1, metric="manhatan"), (ROWS, Y), "manhattan"),
        (KNNRegressor(1, algorithm="quick"), (ROWS, Y), "kd_tree"),
        (KNNRegressor(1, n_jobs=0), (ROWS, Y), "n_jobs"),
        (KNNClassifier(1), (ROWS, ["a", np.nan, "b"]), "missing.* first in row 1"),
        (KNNClassifier(1), (ROWS, pd.Series(["a", None, "b"], dtype="string")), "missing"),
        (KNNClassifier(1), (ROWS, [1, 2.5, 3]), "continuous: it holds 2.5"),
        (KNNClassifier(1), (ROWS, np.eye(3)), "MultiOutputClassifier"),
        (KNNClassifier(1, classes=[1, 3]), (ROWS, Y), "class 2"),
        (KNNClassifier(1, classes=[1, 2, 2]), (ROWS, Y), "each class once"),
        (KNNClassifier(1, positive=3), (ROWS, Y), "class 3"),
        (KNNClassifier(1, class_weight={3: 2}), (ROWS, Y), "class 3"),
        (KNNClassifier(1, class_weight={1: -2}), (ROWS, Y), "got -2"),
        (KNNClassifier(1, class_weight="even"), (ROWS, Y), "'balanced'"),
        (KNNClassifier(1, tie_break="near"), (ROWS, Y), "Did you mean 'nearest'"),
    ],
)
def test_bad_input_to_fit_is_named(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*arguments)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda model: model.predict({"size": ["big"]}), "(?s)'size'.*'big'|'big'.*'size'"),
        (lambda model: model.predict({"size": [np.inf]}), "'size'"),
        (lambda model: model.kneighbors(None, 3), "each has 2 others"),
        (lambda model: model.kneighbors(ROWS, leave_out=[0]), "each of the 3 queries"),
        (lambda model: model.kneighbors(ROWS, leave_out=[0, 1, 3]), "below 3"),
        (lambda model: model.kneighbors_graph(mode="distances"), "Did you mean 'distance'"),
        (lambda model: model.radius_neighbors(ROWS, -1), "got -1"),
        (lambda model: model.explain(ROWS, top=0), "got 0"),
        (lambda model: model.set_params(weights=np.ravel).predict(ROWS), r"shape \(3, 1\)"),
        (lambda model: model.set_params(weights=lambda d: d - 1).predict(ROWS), "gave -1"),
        (lambda model: model.set_params(weights=np.zeros_like).predict(ROWS), "0 to every"),
    ],
)
def test_bad_input_to_a_query_is_named(ask, message):
    with pytest.raises(ValueError, match=message):
        ask(KNNRegressor(1).fit(ROWS, Y))


def test_a_failed_fit_leaves_the_fitted_model_whole():
    model = KNNRegressor(1).fit(ROWS, Y)
    with pytest.raises(ValueError, match="missing"):
        model.fit({"other": [1, 2]}, [1, None])
    with pytest.raises(ValueError, match="1 row but y has 2"):
        model.add_rows({"size": [1]}, [1, 2])
    assert model.predict(ROWS).tolist() == Y
