"""How work is cut into tasks for threads."""

import numpy as np
import pytest

from nearkin import AutoKNNClassifier, AutoKNNRegressor
from nearkin._utils.parallel import (
    balanced_spans,
    count_spare_threads,
    map_tasks,
    share_out,
    spare_threads,
)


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


def test_tasks_come_back_in_order_and_divide_the_spare_threads():
    def work(task):
        return task, count_spare_threads()

    assert map_tasks(work, "abc", 1.0) == [("a", 1), ("b", 1), ("c", 1)]
    with spare_threads(7):
        assert map_tasks(work, "abc", 1.0) == [("a", 2), ("b", 2), ("c", 2)]
        assert map_tasks(work, "ab", 1e-6) == [("a", 7), ("b", 7)]


def mixed_table(n_rows):
    rng = np.random.default_rng(0)
    X = {f"x{at}": rng.standard_normal(n_rows) for at in range(12)}
    X["town"] = rng.choice(list("abcdef"), n_rows)
    X["x0"][::17] = np.nan
    return X, np.exp(np.sin(X["x1"]) * X["x2"] / 2 + X["x3"] / 2 + (X["town"] < "c"))


@pytest.mark.parametrize("classes", [False, True])
def test_every_step_of_an_auto_fit_gives_the_same_on_many_threads(monkeypatch, classes):
    monkeypatch.setattr("nearkin._utils.parallel._WORTH_THREADS", 1e-9)
    monkeypatch.setattr("nearkin.auto.gam._STRIP_SECONDS", 1e-5)
    X, y = mixed_table(2600)
    kind, y = (AutoKNNClassifier, y > 1.5) if classes else (AutoKNNRegressor, y)
    one, many = (kind(n_jobs=n).fit(X, y) for n in (1, 12))
    method = "predict_proba" if classes else "predict"
    cases = {name: values[:50] for name, values in X.items()}
    np.testing.assert_array_equal(getattr(one, method)(cases), getattr(many, method)(cases))
    np.testing.assert_array_equal(one._result.held_out.values, many._result.held_out.values)


def test_an_auto_fit_with_one_job_starts_no_thread(monkeypatch):
    started = []
    monkeypatch.setattr("threading.Thread.start", started.append)
    AutoKNNRegressor(n_jobs=1).fit(*mixed_table(2600))
    assert started == []
