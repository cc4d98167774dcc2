"""How work is cut into tasks for threads."""

import pytest

from nearkin._utils.parallel import balanced_spans


@pytest.mark.parametrize(
    ("seconds", "threads", "tasks"),
    [(1e-3, 2, 2), (1e-3, 64, 2), (0.5, 2, 16), (0.5, 16, 16), (60, 64, 512)],
)
def test_many_threads_get_many_tasks_only_if_the_job_is_long(seconds, threads, tasks):
    found = balanced_spans(2**16, seconds / 2**16, threads)
    assert len(found) == tasks
    assert [span.start for span in found] + [2**16] == [0] + [span.stop for span in found]
