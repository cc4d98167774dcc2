"""Notices and messages as data."""

import pickle
import threading
import warnings

import pytest

from nearkin import NearkinWarning
from nearkin._utils.errors import Message, Setting, collecting_notices, notify, quietly
from nearkin._utils.parallel import run_tasks


def test_a_notice_is_a_warning_that_points_at_the_callers_line():
    with pytest.warns(NearkinWarning, match="odd") as caught:
        notify("Something odd.")
    assert caught[0].filename == __file__


def test_overlapping_threads_each_collect_their_own_notices():
    together, collected = threading.Barrier(2), {}

    def request(name):
        with collecting_notices() as notices:
            together.wait()
            notify(name)
            together.wait()
        collected[name] = list(map(str, notices))

    threads = [threading.Thread(target=request, args=[name]) for name in "ab"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert collected == {"a": ["a"], "b": ["b"]}


def test_silencing_leaves_the_warning_filters_alone():
    filters = list(warnings.filters)
    with collecting_notices() as notices, quietly():
        notify("Hidden.")
        assert warnings.filters == filters
    assert notices == []


def test_one_topic_can_be_silenced():
    with collecting_notices() as notices, quietly("shortage"):
        notify("Hidden.", "shortage")
        notify("Shown.", "other")
    assert [(str(notice), notice.topic) for notice in notices] == [("Shown.", "other")]


def test_notices_of_helper_threads_reach_the_caller():
    together = threading.Barrier(2)

    def work(name):
        together.wait()
        notify(name)

    with collecting_notices() as notices:
        run_tasks(work, ["a", "b"], 2)
    assert sorted(map(str, notices)) == ["a", "b"]


def test_a_remedy_survives_nesting_an_exception_and_pickling():
    remedy = Setting("columns", {"zip {0}": "category"})
    error = ValueError(Message("In a.csv: ", Message("pass ", remedy), "."))
    assert str(error) == "In a.csv: pass columns={'zip {0}': 'category'}."
    assert Message.of(pickle.loads(pickle.dumps(error))).settings == [remedy]
