"""Results go to standard output; notices and progress go to standard error."""

import ast
import json
import re
import shlex
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from nearkin._utils.display import printable
from nearkin._utils.errors import NearkinWarning

_IN_PYTHON = re.compile(r" \(in Python, columns=\{.*?\}\)")
_COLUMNS = re.compile(r"columns=(\{.*\})")
_WORDS = {
    "n_neighbors=": "k=",
    "n_samples=": "rows=",
    " with columns=, as in": ", as with",
    "use a classifier to predict labels": "pass --task class",
    "nearkin.KNNImputer": "`nearkin impute`",
}


def for_the_shell(message: str) -> str:
    """Put a library message's advice in terms of options, and disarm its control codes.

    >>> for_the_shell("If so, pass columns={'zip code': 'unordered'}.")
    "If so, pass --kind 'zip code=unordered'."
    """
    message = _COLUMNS.sub(_as_option, _IN_PYTHON.sub("", message))
    for word, option in _WORDS.items():
        message = message.replace(word, option)
    return printable(" ".join(message.splitlines()))


def _as_option(advice: re.Match[str]) -> str:
    try:
        (name, setting), *others = settings = ast.literal_eval(advice[1]).items()
    except (ValueError, SyntaxError, AttributeError):
        return advice[0]
    if all(setting == "ignore" for _, setting in settings):
        names = [name for name, _ in settings]
        listed = names if any("," in name for name in names) else [",".join(names)]
        return " ".join(shlex.join(["--ignore", names]) for names in listed)
    if others:
        return advice[0]
    if isinstance(setting, str):
        return shlex.join(["--kind", f"{name}={setting}"])
    if "levels" in setting and not any("," in level for level in setting["levels"]):
        return shlex.join(["--levels", f"{name}={','.join(setting['levels'])}"])
    return shlex.join(["--columns", json.dumps({name: setting})])


def say(message: str) -> None:
    """Tell the user something, on standard error."""
    click.echo(for_the_shell(message), file=sys.stderr)


def put(text: object) -> None:
    """Print a result whose text is already safe for a terminal."""
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(f"{text}\n".encode(encoding, "backslashreplace").decode(encoding))
    sys.stdout.flush()


def put_json(result: Any) -> None:
    """Print a result as JSON."""
    put(json.dumps(result, indent=2, allow_nan=False))


def counted(count: int, noun: str) -> str:
    """Return a count with its noun.

    >>> counted(1, "row"), counted(2930, "row")
    ('1 row', '2,930 rows')
    """
    return f"{count:,} {noun}{'s' * (count != 1)}"


@contextmanager
def reporting() -> Iterator[None]:
    """Show each distinct warning once, as a plain line, and say when code is being compiled."""
    from numba.core import event

    seen: set[str] = set()

    def note(message: object, *_: object) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            say(f"Note: {message}")

    class Compiling(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            note("Compiling the search for this computer. It is kept, so later runs start quickly.")

        def on_end(self, _: object) -> None: ...

    with warnings.catch_warnings(), event.install_listener("numba:compile", Compiling()):
        warnings.simplefilter("always", NearkinWarning)
        warnings.showwarning = note  # type: ignore[assignment]
        yield


@contextmanager
def progress(title: str, wanted: bool = True) -> Iterator[Callable[[float, float], None]]:
    """Yield a function of ``(done, total)`` that draws a bar, if standard error is a terminal."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
