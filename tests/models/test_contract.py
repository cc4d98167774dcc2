"""Every estimator gives the same result for a table, whatever kind of object holds it."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError

import nearkin
from nearkin import (
    AutoKNNClassifier,
    AutoKNNRegressor,
    KNNClassifier,
    KNNFeatures,
    KNNImputer,
    KNNRegressor,
    NearestNeighbors,
)

ESTIMATORS = [
    NearestNeighbors(3),
    KNNClassifier(3, scale=None),
    KNNRegressor(3, scale=None, weights="triangular"),
    AutoKNNClassifier(max_neighbors=5),
    AutoKNNRegressor(max_neighbors=5),
    KNNFeatures(3, scale=None),
    KNNImputer(3, scale=None),
]


def named(rows):
    return {f"x{at}": column for at, column in enumerate(rows.T)}


KINDS = {
    "list": np.ndarray.tolist,
    "fortran": np.asfortranarray,
    "float32": lambda rows: rows.astype(np.float32),
    "dict": named,
    "pandas": lambda rows: pd.DataFrame(named(rows)),
    "polars": lambda rows: pl.DataFrame(named(rows)),
    "arrow": lambda rows: pa.table(named(rows)),
    "sparse": sparse.csr_array,
}

ROWS = np.random.default_rng(0).integers(1, 4096, (70, 3)) / 64  # exact in float32
TRAIN, QUERIES = ROWS[:60], ROWS[60:]

each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)


def fitted(estimator, X):
    y = TRAIN[:, 0] - TRAIN[:, 1] + np.random.default_rng(1).normal(0, 20, len(TRAIN))
    return clone(estimator).fit(X, (y > 0).astype(int) if is_classifier(estimator) else y)


def results(model, X):
    explanation = model.explain(X)
    outputs = [*model.kneighbors(X), explanation.rows, explanation.weights]
    for method in "predict", "predict_proba", "transform":
        if hasattr(model, method):
            output = getattr(model, method)(X)
            outputs.append(output if method != "transform" else as_array(output))
    return outputs


def as_array(table):
    if isinstance(table, dict):
        return np.column_stack(list(table.values()))
    return np.asarray(table.to_pandas() if isinstance(table, pa.Table) else table, float)


def assert_same(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-6, atol=1e-9)


@pytest.fixture(scope="module")
def on_arrays():
    return {type(estimator): fitted(estimator, TRAIN) for estimator in ESTIMATORS}


@each_estimator
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_input_gives_what_an_array_does(estimator, kind, on_arrays):
    convert = KINDS[kind]
    if kind == "sparse" and isinstance(
        estimator, AutoKNNClassifier | AutoKNNRegressor | KNNImputer
    ):
        with pytest.raises((TypeError, ValueError), match=r"(?i)sparse"):
            fitted(estimator, convert(TRAIN))
        return
    ours = results(fitted(estimator, convert(TRAIN)), convert(QUERIES))
    assert_same(ours, results(on_arrays[type(estimator)], QUERIES))


@each_estimator
def test_a_pickle_and_a_model_file_answer_as_the_model_does(estimator, on_arrays, tmp_path):
    model = on_arrays[type(estimator)]
    model.save(tmp_path / "model")
    for copy in pickle.loads(pickle.dumps(model)), nearkin.load(tmp_path / "model"):
        assert_same(results(copy, QUERIES), results(model, QUERIES))


@each_estimator
def test_no_queries_get_empty_results(estimator, on_arrays):
    model = on_arrays[type(estimator)]
    assert model.kneighbors(QUERIES[:0])[1].shape[0] == len(model.explain(QUERIES[:0])) == 0
    if hasattr(model, "predict"):
        assert model.predict(QUERIES[:0]).shape == (0,)


@each_estimator
def test_an_unfitted_estimator_says_so(estimator):
    for method in "kneighbors", "explain", "predict", "transform":
        if hasattr(estimator, method):
            with pytest.raises(NotFittedError):
                getattr(estimator, method)(QUERIES)


@each_estimator
def test_internals_stay_out_of_tab_completion(estimator, on_arrays):
    names = set(dir(on_arrays[type(estimator)]))
    assert {"fit", "kneighbors", "encoder_"} <= names
    assert not names & {"snapshot", "training_set_", "aggregator_", "state", "each"}


def test_a_snapshot_is_not_changed_by_added_rows():
    model = KNNRegressor(1).fit([[0], [10]], [0, 10])
    before = model.snapshot()
    model.add_rows([[4]], [4])
    assert before.kneighbors([[4]])[1].item() == 0
    assert model.predict([[4]]) == [4]


def test_class_sets_do_not_depend_on_the_order_of_the_classes():
    X = np.random.default_rng(0).normal(size=(300, 2))
    y = np.where(X[:, 0] > 0, "b", "a")
    forward, backward = (
        KNNClassifier(classes=order).fit(X, y) for order in (["a", "b"], ["b", "a"])
    )
    sets = forward.explain(X[:20] + 0.01).class_sets
    assert np.array_equal(sets, backward.explain(X[:20] + 0.01).class_sets[:, ::-1])
