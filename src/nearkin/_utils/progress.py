"""Count the work that threads finish, and tell whoever is watching."""

import sys
import time
from collections.abc import Callable
from threading import Lock

Report = Callable[[int, int], object]
"""Takes the work done so far, and all the work."""

_PATIENCE = 2.0  # seconds


def tracker(report: Report | None, total: int) -> Callable[[int], None]:
    """Return a function that adds up counts from any thread, and reports each sum.

    >>> advance = tracker(print, 10)
    >>> advance(4)
    4 10
    >>> advance(6)
    10 10
    """
    done, lock = 0, Lock()

    def advance(count: int) -> None:
        nonlocal done
        if report is not None:
            with lock:
                done += count
                report(done, total)

    return advance


def reporter(progress: Report | bool | None) -> Report | None:
    """Return what a user's ``progress`` stands for: their own function, a bar, or nothing.

    With None, a run that has lasted a few seconds shows the bar in a terminal or a notebook.
    """
    if callable(progress):
        return progress
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if progress is None and watched:
        return _bar(_PATIENCE)
    return _bar(0) if progress is True else None


def _bar(delay: float) -> Report:
    due, shown = time.monotonic() + delay, -1

    def draw(done: int, total: int) -> None:
        nonlocal shown
        percent = 100 * done // total
        if percent > shown and time.monotonic() >= due:
            shown, end = percent, "\n" if done == total else ""
            line = f"\rValidating [{'#' * (percent // 4):25}] {percent}%"
            print(line, end=end, file=sys.stderr, flush=True)

    return draw
