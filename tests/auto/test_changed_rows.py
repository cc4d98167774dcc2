"""What an Auto model keeps, and what it forgets, when rows come and go."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nearkin import AutoKNNClassifier, AutoKNNRegressor, load

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")

X, NOISE = np.random.default_rng(0).normal(size=(2, 600, 1))
Y = (X + NOISE)[:, 0]


def test_the_cheapest_threshold_stays_until_a_refit():
    model = AutoKNNClassifier(costs={"miss": 5}).fit(X, Y > 1)
    chosen = model.threshold_
    assert model.remove_rows(np.flatnonzero(Y > 1)[:100]).threshold_ == chosen
    assert model.with_rates({0: "up"}).threshold_ == chosen
    assert model.set_params(costs=None).fit(X, Y > 1).threshold_ is None


def stored_errors(model, path):
    model.save(path)
    calibrator = load(path).training_set_.fit_result.calibrator
    return calibrator.nonconformity_scores, calibrator.labels


def test_the_held_out_error_of_a_removed_row_leaves_the_file(tmp_path):
    y = Y.copy()
    y[300] += 50  # by far the largest error
    model = AutoKNNRegressor().fit(X, y)
    before, _ = stored_errors(model, tmp_path / "model")
    after, _ = stored_errors(model.remove_rows([0, 1]).remove_rows(298), tmp_path / "model")
    assert len(after) == len(before) - 3
    assert np.isin(after, before[:-1]).all()


def test_each_class_loses_the_errors_of_its_own_removed_rows(tmp_path):
    model, gone = AutoKNNClassifier().fit(X, Y > 1), np.flatnonzero(Y > 1)[:20]
    _, labels = stored_errors(model.remove_rows(gone), tmp_path / "model")
    assert_array_equal(np.bincount(labels), np.bincount(Y > 1) - [0, 20])


@pytest.mark.parametrize(("estimator", "y"), [(AutoKNNRegressor, Y), (AutoKNNClassifier, Y > 1)])
def test_with_no_held_out_row_left_nothing_is_ruled_out(estimator, y):
    model = estimator().fit(X[:300], y[:300]).add_rows(X[300:], y[300:]).remove_rows(range(300))
    result = model.assess(X[:5])
    assert np.isfinite(result.values).all()
    assert (np.isinf(result.intervals) if result.class_sets is None else result.class_sets).all()


def test_the_bounds_of_a_prediction_follow_the_extreme_targets():
    model = AutoKNNRegressor().fit(X, Y)
    ordered, top = np.sort(Y), model.aggregator_.target_range[1]
    assert model.add_rows([[0]], [0.1]).aggregator_.target_range == (ordered[0], top)
    assert model.remove_rows(Y.argmin()).aggregator_.target_range == (ordered[1], top)
    assert model.add_rows([[0]], [99]).aggregator_.target_range == (ordered[1], 99)


def test_moving_a_knot_keeps_the_kind_of_index():
    model = AutoKNNRegressor().fit(X, Y)
    model.training_set_.algorithm = "cover_tree"  # as device="cuda" names an index
    assert model.remove_rows(X.argmax()).algorithm_.startswith("cover_tree")


def test_removing_and_explaining_do_not_put_all_the_rows_together(monkeypatch):
    table = {"parcel_id": [f"P{at // 2}" for at in range(600)], "x": X[:, 0]}
    model = AutoKNNRegressor().fit(table, Y)
    monkeypatch.setattr("nearkin.core.row_edits.RowEdits.gather", None)
    monkeypatch.setattr("nearkin.auto.training_set.EmbeddedTrainingSet.compacted", None)
    assert model.remove_rows(5).remove_rows(5).n_samples_fit_ == 598
    assert "table" not in vars(model.training_set_)
    model = AutoKNNRegressor().fit(X, Y).remove_rows(5)
    assert model.reasons(X[:1]).to_numpy().sum() == pytest.approx(model.predict(X[:1])[0])
