"""Predictions against a naive reference, R's kknn, scikit-learn and small known cases."""

import datetime as dt
import json
from contextlib import nullcontext
from itertools import permutations

import numpy as np
import pytest
from models.naive_models import KERNELS, row_weights
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors

from nearkin import KNNClassifier, KNNRegressor, NearestNeighbors, NearkinWarning, load

nan = np.nan


def column(values):
    return np.array(values, float)[:, None]


def regress(x, y, query, k=1, sample_weight=None, **settings):
    model = KNNRegressor(k, scale=None, **settings).fit(column(x), y, sample_weight)
    return model.predict([[query]])[0]


def falling(distances):
    return 1 / (1 + distances)


@pytest.mark.parametrize("kernel", [*KERNELS, falling])
@pytest.mark.parametrize("k", [1, 4, 60])
def test_answers_equal_the_naive_ones_on_tied_rows(kernel, k):
    rng = np.random.default_rng(k)
    X, queries = rng.integers(0, 4, (60, 3)).astype(float), rng.integers(0, 8, (25, 3)) / 2
    values, labels = rng.normal(size=(60, 2)), rng.integers(0, 3, 60)
    weights, by_class = rng.integers(0, 4, 60), np.array([1, 2.5, 0.5])

    regressor = KNNRegressor(k, weights=kernel, scale=None).fit(X, values)
    shares = np.array([row_weights(X, query, k, kernel) for query in queries])
    assert_allclose(regressor.predict(queries), shares @ values, atol=1e-9)

    classifier = KNNClassifier(
        k, weights=kernel, scale=None, class_weight=dict(enumerate(by_class))
    )
    classifier.fit(X, labels, weights)
    factors = weights * by_class[labels]
    shares = np.array([row_weights(X, query, k, kernel, factors) for query in queries])
    with pytest.warns(NearkinWarning, match="fewer than 60") if k == 60 else nullcontext():
        assert_allclose(classifier.predict_proba(queries), shares @ np.eye(3)[labels], atol=1e-9)


def test_kernels_equal_kknn(shared):
    reference = json.loads((shared / "reference" / "kknn.json").read_text())
    train, test = reference["train"], reference["test"]
    X, queries = (np.column_stack([part[name] for name in "abc"]) for part in (train, test))
    for case in reference["cases"]:
        scale = "auto" if case["scale"] else None
        settings = {"weights": case["kernel"], "p": case["distance"], "scale": scale}
        regressor = KNNRegressor(case["k"], **settings).fit(X, train["y"])
        assert_allclose(regressor.predict(queries), case["regression"], rtol=1e-9)
        classifier = KNNClassifier(case["k"], classes=reference["classes"], **settings)
        classifier.fit(X, train["label"])
        expected = np.array(case["prob"])[:, np.argsort(reference["classes"])]
        assert_allclose(classifier.predict_proba(queries), expected, atol=1e-9)
        clear = ~classifier.explain(queries).flags["tied_vote"]  # kknn has its own rule for ties
        assert_array_equal(classifier.predict(queries)[clear], np.array(case["class"])[clear])


@pytest.mark.parametrize("weights", ["uniform", "distance", falling])
@pytest.mark.parametrize("metric", ["minkowski", "cityblock", "cosine"])
def test_answers_equal_scikit_learns_without_ties(weights, metric):
    rng = np.random.default_rng(0)
    X, queries, y = rng.normal(size=(200, 4)), rng.normal(size=(30, 4)), rng.integers(0, 3, 200)
    settings = {"n_neighbors": 6, "weights": weights, "metric": metric, "leaf_size": 9}
    ours = KNNClassifier(scale=None, **settings).fit(X, y)
    theirs = neighbors.KNeighborsClassifier(**settings).fit(X, y)
    for rows in (queries, None):
        assert_allclose(ours.predict_proba(rows), theirs.predict_proba(rows))
        assert_array_equal(ours.predict(rows), theirs.predict(rows))
    assert ours.score(queries, y[:30]) == theirs.score(queries, y[:30])
    ours = KNNRegressor(scale=None, **settings).fit(X, X[:, :2])
    theirs = neighbors.KNeighborsRegressor(**settings).fit(X, X[:, :2])
    assert ours.score(queries, queries[:, :2]) == pytest.approx(
        theirs.score(queries, queries[:, :2])
    )


def test_tied_rows_share_their_places():
    assert regress([-1, 1], [10, 20], 0) == regress([1, -1], [20, 10], 0) == 15
    assert regress([0.1, 0.3], [0, 1], 0.2) == 0.5
    assert regress([7] * 1200, range(1200), 7, k=5) == 599.5
    for labels in ([1] * 10 + [0] * 90, [0] * 90 + [1] * 10):
        model = KNNClassifier().fit(np.ones((100, 1)), labels)
        assert model.predict_proba([[1]])[0, 1] == 0.1


def test_equal_shares_of_a_vote_are_equal_floats():
    rng = np.random.default_rng(1)
    X, y = rng.integers(0, 7, (300, 3)), rng.integers(0, 2, 300)
    for class_weight in (None, "balanced"):
        model = KNNClassifier(7, scale=None, class_weight=class_weight).fit(X, y)
        shares = model.predict_proba(None)[:, 1]
        assert len(set(shares)) == len(set(shares.round(11)))


def test_exact_matches_take_all_the_weight_of_inverse_distance():
    for weights in ("distance", lambda distances: 1 / distances):
        assert regress([0, 0, 1], [10, 20, 99], 0, k=3, weights=weights) == 15


def test_sample_weights_scale_votes_and_a_row_of_weight_zero_is_no_neighbour():
    assert regress([-1, 1], [0, 10], 0, k=2, sample_weight=[3, 1]) == 2.5
    assert regress([0, 5], [1, 2], 0, sample_weight=[0, 1]) == 2
    model = KNNClassifier(1, class_weight={"a": 0}).fit([[0], [5]], ["a", "b"])
    assert model.predict([[0]]).tolist() == ["b"]
    assert model.kneighbors([[0]], return_distance=False).tolist() == [[1]]


def test_balanced_class_weights():
    x = [0, 1, 2, 3, *range(100, 186), 4, *range(200, 209)]
    model = KNNClassifier(class_weight="balanced").fit(column(x), ["A"] * 90 + ["B"] * 10)
    assert model.predict_proba([[0]])[0, 1] == pytest.approx(9 / 13)


def test_a_tied_vote_goes_to_the_first_class_or_the_nearest_voter():
    x, labels = column(range(1, 8)), [3, 1, 0, 1, 2, 0, 3]
    assert KNNClassifier(7).fit(x, labels).predict([[0]]) == [0]
    assert KNNClassifier(7, classes=[2, 1, 0, 3]).fit(x, labels).predict([[0]]) == [1]
    assert KNNClassifier(7, tie_break="nearest").fit(x, labels).predict([[0]]) == [3]
    # The nearest voter's class is out of the running, and the next two voters tie.
    rows = [(1, "d"), (2, "c"), (-2, "b"), (3, "c"), (4, "b")]
    for order in list(permutations(rows))[::17]:
        x, labels = zip(*order, strict=True)
        model = KNNClassifier(5, tie_break="nearest", scale=None).fit(column(x), labels)
        assert model.predict([[0]]) == ["b"]


@pytest.mark.parametrize(
    "labels",
    [
        ["no", "yes"],
        [False, True],
        [-5, 2**60 + 1],
        [1, "one"],
        [dt.date(2020, 1, 1), dt.date(2021, 1, 1)],
        np.array(["2020", "2021"], "datetime64[ns]"),
        np.fromiter([(0, "a"), (1, "b")], object),
    ],
)
def test_labels_of_any_type_come_back_as_given(labels, tmp_path):
    model = KNNClassifier(1).fit([[0], [1]], labels)
    model.save(tmp_path / "m.nearkin")
    for fitted in (model, load(tmp_path / "m.nearkin")):
        assert list(fitted.predict([[0], [1]])) == list(labels)
        assert fitted.positive_ == labels[1]
        assert fitted.score([[0], [1]], labels) == 1


def test_the_user_orders_the_classes_and_names_the_positive_one():
    model = KNNClassifier(1, classes=[1.5, 0.5, 9.0], positive=0.5).fit([[0], [1]], [0.5, 1.5])
    assert model.predict_proba([[0]]).tolist() == [[1, 0, 0]]
    assert model.classes_.tolist() == [0.5, 1.5, 9.0]
    assert model.class_order_.tolist() == [1.5, 0.5, 9.0]
    assert model.positive_ == 0.5


def test_gaps_in_queries_and_training_rows():
    model = KNNRegressor(1, scale=None).fit([[0, 0], [9, 9]], [1, 2])
    assert model.predict([[8, nan]]) == [2]
    with pytest.warns(NearkinWarning, match="1 of 2 queries.* no value in any column"):
        assert_array_equal(model.predict([[nan, nan], [1, 1]]), [nan, 1])
    rows = [[1, nan, nan, nan], [1.1, 2, 3, 4], [9, 9, 9, 9]]
    assert NearestNeighbors(1).fit(rows).kneighbors([[1, 2, 3, 4]])[1] == [[1]]


def test_an_unseen_level_is_reported_once(frame):
    model = KNNRegressor(1, scale=None).fit(frame({"x": [0, 9], "c": ["a", "b"]}), [1, 2])
    with pytest.warns(NearkinWarning) as notices:
        assert model.predict(frame({"x": [8, 1], "c": ["c", "c"]})).tolist() == [2, 1]
    assert len(notices) == 1


def test_an_identifier_stays_out_of_the_distance(frame):
    rng = np.random.default_rng(0)
    y = np.arange(200) >= 100
    model = KNNClassifier().fit(frame({"id": np.arange(200), "noise": rng.normal(size=200)}), y)
    assert list(model.encoder_.identifiers_) == ["id"]
    assert 0.35 < np.mean(model.predict(None) == y) < 0.65


def test_columns_go_by_name_and_frames_equal_arrays(frame):
    rng = np.random.default_rng(0)
    a, b, y = rng.normal(size=(3, 50))
    model = KNNRegressor().fit(frame({"a": a, "b": b * 9}), frame({"y": y})["y"])
    expected = KNNRegressor().fit(np.c_[a, b * 9], y).predict(np.c_[b, a])
    assert_array_equal(model.predict(frame({"b": a, "extra": y, "a": b})), expected)
    with pytest.raises(ValueError, match="'b'"):
        model.predict(frame({"a": a}))


def test_changing_the_input_afterwards_changes_nothing():
    X, y, weights = np.array([[0.0], [9.0]]), np.array([1.0, 2.0]), np.ones(2)
    model = KNNRegressor(1, scale=None).fit(X, y, weights)
    X[:], y[:], weights[:] = 5, 0, 0
    assert model.predict([[1], [8]]).tolist() == [1, 2]


def test_k_and_the_kernel_can_change_without_a_refit():
    model = KNNRegressor(1, scale=None).fit([[1], [3]], [0, 4])
    assert model.set_params(n_neighbors=2, weights="distance").predict([[0]]) == [1]


def test_one_search_serves_smaller_k_and_other_settings():
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 5, (80, 3)), rng.integers(0, 3, 80)
    settings = {"weights": "gaussian", "class_weight": "balanced"}
    model, shares = KNNClassifier().fit(X, y), np.empty((80, 3))
    aggregator = model.aggregator_.using(**settings)

    def visit(positions, neighbours):
        shares[positions] = aggregator.answer(neighbours.cut(4))

    model.each(None, visit, k=20, beyond=True)
    assert_allclose(shares, KNNClassifier(4, **settings).fit(X, y).predict_proba(None))
