"""Pipelines whose last step does not hold the training rows as they are asked about."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

from nearkin import KNNClassifier, KNNRegressor, evaluate


def noise(n_rows, seed):
    random = np.random.default_rng(seed)
    X = np.column_stack([random.integers(150, size=n_rows), random.normal(size=(n_rows, 3))])
    return X, random.normal(size=n_rows)


@pytest.mark.parametrize("rows", [slice(None), slice(None, None, -2)])
@pytest.mark.parametrize("remainder", ["passthrough", "drop"])
def test_noise_scores_nothing_after_a_target_encoder(rows, remainder):
    X, y = noise(400, 0)
    encoder = ColumnTransformer([("code", TargetEncoder(), [0])], remainder=remainder)
    pipeline = make_pipeline(encoder, KNNRegressor(2)).fit(X, y)
    result = evaluate(pipeline, X[rows], y[rows])
    assert result.scores["r2"] < 0
    assert "not seen" not in result.summary

    X, y = noise(200, 1)
    expected = np.abs(pipeline.predict(X) - y).mean()
    assert evaluate(pipeline, X, y).scores["mae"] == pytest.approx(expected)


def test_noise_scores_nothing_after_an_undersampler():
    pipelines = pytest.importorskip("imblearn.pipeline")
    sampler = pytest.importorskip("imblearn.under_sampling").RandomUnderSampler(random_state=0)
    X, y = noise(600, 0)
    pipeline = pipelines.make_pipeline(sampler, KNNClassifier(1))
    fitted = clone(pipeline).fit(X, y > 1.2)
    assert evaluate(fitted, X, y > 1.2).scores["balanced_accuracy"] < 0.6

    X, y = noise(300, 1)
    expected = (fitted.predict(X) == (y > 1.2)).mean()
    assert evaluate(fitted, X, y > 1.2).scores["accuracy"] == pytest.approx(expected)
