"""A curve loses the dips that are due to chance, and keeps those that the data show."""

import numpy as np
import pytest

from nearkin import AutoKNNRegressor


def steps_of_curve(worth, noise, seed):
    random = np.random.default_rng(seed)
    lot, area = random.uniform(0, 1, (2, 800))
    price = worth(lot) + area + random.normal(0, noise, 800)
    model = AutoKNNRegressor().fit({"lot": lot, "area": area}, price)
    return np.diff(model.rates_["lot"].curve[:, 1])


@pytest.mark.parametrize("sign", [1, -1])
def test_a_curve_that_flattens_out_does_not_turn_back(sign):
    steps = steps_of_curve(lambda lot: sign * np.minimum(lot, 0.7), 0.15, seed=0)
    assert (sign * steps).min() > -1e-9


def test_a_small_dip_that_the_data_show_is_kept():
    steps = steps_of_curve(lambda lot: 3 * lot - 0.4 * (lot > 0.5), 0.01, seed=0)
    assert steps.min() < -0.02
