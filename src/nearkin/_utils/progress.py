"""Progress: the callback that users give, and the bar that the library and the commands draw."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from threading import Lock

ProgressCallback = Callable[[int, int], object]
"""Takes the work done so far, and all the work."""

_DELAY = 2.0  # seconds before a bar that nobody asked for appears
_drawing = ContextVar("drawing", default=False)


def tracker(callback: ProgressCallback | None, total: int) -> Callable[[int], None]:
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
        if callback is not None:
            with lock:
                done += count
                callback(done, total)

    return advance


@contextmanager
def tracking(
    progress: ProgressCallback | bool | None, total: int
) -> Iterator[Callable[[int], None]]:
    """Yield a `tracker` for a user's ``progress``: their own function, a bar, or nothing.

    With None, a run that has lasted a few seconds shows the bar in a terminal or a notebook.
    """
    if callable(progress):
        yield tracker(progress, total)
        return
    watched = "ipykernel" in sys.modules or in_terminal()
    wanted, delay = (watched, _DELAY) if progress is None else (progress, 0)
    with progress_bar("Validating", wanted, delay) as callback:
        yield tracker(callback, total)


def in_terminal() -> bool:
    """Say whether standard error is a terminal."""
    return sys.stderr is not None and sys.stderr.isatty()


@contextmanager
def progress_bar(title: str, wanted: bool = True, delay: float = 0) -> Iterator[ProgressCallback]:
    """Yield a callback that draws a bar on standard error, once ``delay`` seconds have passed.

    A bar inside another is not drawn.
    """
    if not wanted or _drawing.get():
        yield lambda done, total: None
        return
    with ExitStack() as stack:
        stack.callback(_drawing.reset, _drawing.set(True))
        due = time.monotonic() + delay
        draw = None if delay else stack.enter_context(_bar(title))

        def update(done: int, total: int) -> None:
            nonlocal draw
            if draw is None and time.monotonic() >= due:
                draw = stack.enter_context(_bar(title))
            if draw is not None:
                draw(done, total)

        yield update


@contextmanager
def _bar(title: str) -> Iterator[ProgressCallback]:
    if in_terminal():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(title, total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)
        return
    shown = -1

    def write_line(done: int, total: int) -> None:
        """Redraw without moving the cursor, which a notebook or a log cannot do."""
        nonlocal shown
        if (percent := 100 * done // total) > shown:
            shown, end = percent, "\n" if done == total else ""
            line = f"\r{title} [{'#' * (percent // 4):25}] {percent}%"
            print(line, end=end, file=sys.stderr, flush=True)

    yield write_line
