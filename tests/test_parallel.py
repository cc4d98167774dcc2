"""How work is cut into tasks for threads."""

import numpy as np
import pytest

from nearkin import AutoKNNRegressor
from nearkin._utils.parallel import balanced_spans, share_out, spare_threads


@pytest.mark.parametrize(
    ("seconds", "threads", "tasks"),
    [(1e-3, 2, 2), (1e-3, 64, 2), (0.5, 2, 16), (0.5, 16, 16), (60, 64, 512)],
)
def test_many_threads_get_many_tasks_only_if_the_job_is_long(seconds, threads, tasks):
    found = balanced_spans(2**16, seconds / 2**16, threads)
    assert len(found) == tasks
    assert [span.start for span in found] + [2**16] == [0] + [span.stop for span in found]


def test_work_is_shared_out_only_where_threads_are_spared_and_never_twice():
    def spans_of(inner=lambda: None):
        found = []
        share_out(lambda span: found.append((span.start, span.stop, inner())), 100, 1e-4)
        return sorted(found)

    whole = [(0, 100, None)]
    with spare_threads(4):
        assert spans_of(spans_of) == [(start, start + 25, whole) for start in (0, 25, 50, 75)]
    assert spans_of() == whole


def test_the_number_of_threads_does_not_change_an_auto_model(monkeypatch):
    monkeypatch.setattr("nearkin._utils.parallel._SHORT_TASK", 1e-4)
    X = np.random.default_rng(0).standard_normal((21_000, 3))
    y = np.sin(X[:, 0]) * X[:, 1] + X[:, 2]
    one, three = (AutoKNNRegressor(n_jobs=n).fit(X, y).predict(X[:200] + 0.1) for n in (1, 3))
    np.testing.assert_array_equal(one, three)
