"""Tables that leave little to learn, bad input, and scikit-learn's protocol."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from nearkin import AutoKNNClassifier, AutoKNNRegressor, NearkinWarning, evaluate

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

X = np.random.default_rng(0).normal(size=(200, 3))
NOISE = np.random.default_rng(1).normal(size=200)


@pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")
@pytest.mark.parametrize("n_rows", [1, 2, 3, 8, 24, 25, 31])
def test_tiny_tables(n_rows):
    values = AutoKNNRegressor().fit(X[:n_rows], X[:n_rows, 0])
    assert np.isfinite(values.predict(X)).all()
    least = 0 if X[:n_rows, 0].min() >= 0 else -np.inf
    assert (values.predict_interval(X, 0.99) == [least, np.inf]).all()
    classes = AutoKNNClassifier().fit(X[:n_rows], np.arange(n_rows) % 2)
    assert classes.predict_proba(X).sum(1) == pytest.approx(1)
    for model in values, classes:
        assert "inf" not in model.explain(X[:2]).to_json().lower()
        assert str(model.explain(X[:2]))


def test_a_constant_target():
    model = AutoKNNRegressor().fit(X, np.full(200, 7.0))
    assert model.predict(X + 1) == pytest.approx(7)
    assert model.predict_interval(X + 1) == pytest.approx(7)
    assert set(AutoKNNClassifier().fit(X, ["a"] * 200).predict(X)) == {"a"}


@pytest.mark.parametrize("seed", range(3))
def test_a_class_with_one_row(seed):
    y = np.where(X[:, 0] + X[:, 1] > 0, "a", "b")
    y[0] = "c"
    model = AutoKNNClassifier(random_state=seed).fit(X, y)
    assert model.score(X, y) > 0.9
    assert 0 < model.predict_proba(X[1:])[:, 2].min() < 0.01
    assert AutoKNNClassifier(random_state=seed).fit(X, y == "c").predict(X[1:] + 0.1).mean() < 0.05


def test_classes_that_have_no_row_or_no_weight():
    y = np.digitize(X[:, 0] + X[:, 1], [-1, 1])
    model = AutoKNNClassifier(classes=[3, 2, 1, 0], class_weight={1: 0}).fit(X, y)
    assert model.predict_proba(X)[:, [1, 3]] == pytest.approx(0, abs=1e-6)
    assert model.score(X[y != 1], y[y != 1]) > 0.95


def test_many_classes():
    y = np.arange(200) // 2
    rows = X[y] + 0.01 * X
    assert AutoKNNClassifier().fit(rows, y).score(X[:100], np.arange(100)) > 0.9


def test_pure_noise_gives_about_the_mean():
    assert AutoKNNRegressor().fit(X, NOISE).predict(-X).std() < 0.25
    assert AutoKNNClassifier().fit(X, NOISE > 0).predict_proba(-X)[:, 1].std() < 0.1


def test_identical_rows_share_their_places():
    model = AutoKNNRegressor().fit(np.ones((1200, 2)), np.arange(1200))
    assert model.predict([[1, 1]]) == pytest.approx(599.5)
    assert model.predict_interval([[1, 1]])[0] == pytest.approx([60, 1140], abs=40)


def test_only_categories():
    table = {"a": np.where(X[:, 0] > 0, "p", "q"), "b": np.where(X[:, 1] > 0, "r", "s")}
    y = (X[:, 0] > 0) ^ (X[:, 1] > 0)
    assert AutoKNNClassifier().fit(table, y).score(table, y) == 1


@pytest.mark.parametrize(("scale", "offset"), [(1e-30, 0), (1e30, 0), (1, 1.7e9)])
def test_units_do_not_matter(scale, offset):
    y = X[:, 0] + X[:, 1] ** 2
    model = AutoKNNRegressor().fit(X[:150] * scale + offset, y[:150] * scale + offset)
    expected = AutoKNNRegressor().fit(X[:150], y[:150]).predict(X[150:])
    found = (model.predict(X[150:] * scale + offset) - offset) / scale
    assert np.sqrt(np.mean((found - expected) ** 2)) < 0.1 * y.std()


def test_constraints_that_nothing_meets():
    table = {"x": X[:, 0], "key": np.arange(200)}
    model = AutoKNNRegressor(match="key").fit(table, NOISE)
    with pytest.warns(NearkinWarning, match="fewer than"):
        assert model.predict(table) == pytest.approx(NOISE)
    assert np.isnan(model.held_out_.predicted).sum() == 200


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (AutoKNNRegressor(max_neighbors=0), (X, NOISE), "max_neighbors .* got 0"),
        (AutoKNNRegressor(), (X, NOISE[1:]), "200 rows but y has 199"),
        (AutoKNNRegressor(), (X, X), "3 columns"),
        (AutoKNNRegressor(), (X, NOISE, [1, 2]), "2 groups for 200 rows"),
        (AutoKNNRegressor(), (sparse.csr_array(X), NOISE), "no sparse input"),
        (AutoKNNClassifier(), (X, NOISE), "continuous"),
        (AutoKNNClassifier(class_weight={0: 0, 1: 0}), (X, (NOISE > 0) * 1), "weight of zero"),
    ],
)
def test_bad_input_is_named(model, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(*arguments)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize("model", [AutoKNNRegressor, AutoKNNClassifier])
def test_held_out_rows_without_a_neighbour_are_kept_to_be_counted(model):
    table = {"x": X[:, 0], "w": X[:, 1], "key": np.maximum(np.arange(200), 150)}
    held = model(match="key").fit(table, (X[:, 0] + X[:, 1] > 0) * 1).held_out_
    assert len(held.rows) == 200
    assert np.array_equal(np.isnan(held.predicted.astype(float)), held.rows > 150)
    assert f"{(held.rows > 150).sum()} of 200" in str(evaluate(held))


def test_coverage_must_be_a_share():
    with pytest.raises(ValueError, match=r"such as 0\.9; got 90"):
        AutoKNNRegressor().fit(X[:9], NOISE[:9]).predict_interval(X, 90)


@pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")
@parametrize_with_checks([AutoKNNRegressor(), AutoKNNClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)
