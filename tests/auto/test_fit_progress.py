"""An Auto fit reports its progress, and can be cancelled."""

import numpy as np
import pytest

from nearkin import AutoKNNRegressor

X = np.random.default_rng(0).normal(size=(100, 3))


def test_progress_rises_from_nothing_to_the_total():
    calls = []
    AutoKNNRegressor().fit(X[:, :2], X.sum(1), progress=lambda *call: calls.append(call))
    done, totals = zip(*calls, strict=True)
    assert list(done) == sorted(set(done))
    assert (done[0], {done[-1]}) == (0, set(totals))


def test_an_exception_in_the_callback_cancels_and_keeps_the_earlier_fit():
    def cancel(done, total):
        if done == total:
            raise InterruptedError

    model = AutoKNNRegressor().fit(X[:, :2], X.sum(1))
    before = model.predict(X[:, :2])
    with pytest.raises(InterruptedError):
        model.fit(X[:, :2], -X.sum(1), progress=cancel)
    np.testing.assert_array_equal(model.predict(X[:, :2]), before)
