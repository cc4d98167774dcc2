"""What an Auto model keeps, and what it forgets, when rows come and go."""

import numpy as np
import pytest

from nearkin import AutoKNNClassifier

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")

X, NOISE = np.random.default_rng(0).normal(size=(2, 600, 1))
Y = (X + NOISE)[:, 0]


def test_the_cheapest_threshold_stays_until_a_refit():
    model = AutoKNNClassifier(costs={"miss": 5}).fit(X, Y > 1)
    chosen = model.threshold_
    assert model.remove_rows(np.flatnonzero(Y > 1)[:100]).threshold_ == chosen
    assert model.with_rates({0: "up"}).threshold_ == chosen
    assert model.set_params(costs=None).fit(X, Y > 1).threshold_ is None
