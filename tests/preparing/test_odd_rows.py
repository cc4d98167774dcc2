"""Outlier scores against scikit-learn's, and labels that were spoiled on purpose."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.neighbors import LocalOutlierFactor

from nearkin import KNNClassifier, KNNRegressor, NearestNeighbors
from nearkin.models import contradicted_labels, outlier_scores

X = np.random.default_rng(0).normal(size=(600, 2))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_scores_equal_scikit_learns(metric):
    theirs = LocalOutlierFactor(metric=metric).fit(X)
    scores = outlier_scores(NearestNeighbors(metric=metric).fit(X))
    assert_allclose(scores.factor, -theirs.negative_outlier_factor_)
    assert_allclose(scores.distance, theirs.kneighbors()[0][:, -1])


def test_a_heap_of_copies_hides_no_outlier():
    scores = outlier_scores(np.vstack([X, np.repeat(X[:1], 500, axis=0), [[9, 9]]]))
    assert scores.top(1).tolist() == [1100]
    assert scores.factor[:-1].max() < 5
    assert_allclose(outlier_scores(np.ones((50, 2))).factor, 1)


def test_row_order_decides_nothing_among_ties():
    rows = np.round(X * 2)
    order = np.random.default_rng(1).permutation(len(X))
    assert_allclose(outlier_scores(rows[order]).factor, outlier_scores(rows).factor[order])


def test_gaps_are_allowed_for_and_a_row_of_them_has_no_score():
    rows = [[0, 0], [1, 1], [5, np.nan], [np.nan, np.nan]]
    scores = outlier_scores(NearestNeighbors().fit(rows), 1)
    assert scores.distance[2] == pytest.approx((2 * np.mean([25, 16, 0])) ** 0.5)
    assert np.isnan(scores.factor).tolist() == [False, False, False, True]
    assert 3 not in scores.top()


def test_constraints_hold():
    model = NearestNeighbors(before="day").fit({"x": X[:50, 0], "day": np.arange(50)})
    assert np.isfinite(outlier_scores(model, 3).factor).tolist() == [False] + [True] * 49


def test_flipped_labels_are_found():
    y, flipped = np.where(X[:, 0] > 0, "east", "west"), np.flatnonzero(X[:, 0] > 1)[:5]
    y[flipped] = "west"
    for found in contradicted_labels(X, y), contradicted_labels(KNNClassifier(1).fit(X, y)):
        assert set(found.rows[:5]) == set(flipped)
        assert (found.actual[0], found.suggested[0], found.strength[0]) == ("west", "east", 1)
        assert len(found.rows) < 10


def test_a_rare_class_is_not_contradicted_where_it_is_commonest():
    rows, y = np.arange(100.0)[:, None], np.zeros(100, int)
    y[[50, 52]] = 1
    assert len(contradicted_labels(rows, y).rows) == 0


def test_a_slipped_decimal_point_is_found():
    y = 100 + 10 * X[:, 0] + np.random.default_rng(2).normal(size=600)
    y[7] *= 10
    found = contradicted_labels(KNNRegressor().fit(X, y))
    assert found.rows.tolist() == [7]
    assert found.suggested[0] == pytest.approx(y[7] / 10, rel=0.05)
    assert len(contradicted_labels(X, np.full(600, 0.1)).rows) == 0


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="600 rows but y has 2"):
        contradicted_labels(X, ["a", "b"])
    with pytest.raises(ValueError, match="y is None"):
        contradicted_labels(X)
    with pytest.raises(ValueError, match="each has 599 others"):
        outlier_scores(X, 600)
