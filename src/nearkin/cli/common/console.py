"""Results go to standard output; notices and progress go to standard error."""

import json
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import click

from nearkin._utils.errors import Message, NearkinWarning, handling_notices
from nearkin._utils.progress import ProgressCallback, in_terminal, progress_bar
from nearkin.cli.common.wording import for_the_shell


def say(message: str) -> None:
    """Tell the user something, on standard error."""
    click.echo(for_the_shell(message), file=sys.stderr)


def put(text: object) -> None:
    """Print a result whose text is already safe for a terminal."""
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(f"{text}\n".encode(encoding, "backslashreplace").decode(encoding))
    sys.stdout.flush()


def width() -> int:
    """Return the number of characters to wrap a result at."""
    return max(60, shutil.get_terminal_size((100, 0)).columns)


def put_json(result: object) -> None:
    """Print a result as JSON."""
    put(json.dumps(result, indent=2, allow_nan=False))


@contextmanager
def reporting() -> Iterator[None]:
    """Show each distinct notice once, as a plain line, and say when code is being compiled."""
    from numba.core import event

    seen: set[str] = set()

    def note(message: object, *_: object) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            say(Message("Note: ", Message.of(message)))

    class Compiling(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            note("Compiling the search for this computer. It is kept, so later runs start quickly.")

        def on_end(self, _: object) -> None: ...

    with (
        handling_notices(note),
        warnings.catch_warnings(),
        event.install_listener("numba:compile", Compiling()),
    ):
        # The process is ours, so other libraries' warnings can be shown as plain lines too.
        warnings.simplefilter("always", NearkinWarning)
        warnings.showwarning = note  # type: ignore[assignment]
        yield


def progress(title: str, wanted: bool = True) -> AbstractContextManager[ProgressCallback]:
    """Draw a progress bar during a block, if standard error is a terminal."""
    return progress_bar(title, wanted and in_terminal())
