"""How every command is declared, and how it starts and ends."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from nearkin.cli.common import console

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Command(click.Command):
    """A command whose help comes in sections, and whose failures are messages.

    The exit status is 1 for bad data or a bad file, 2 for bad usage and 130 after Ctrl-C.
    """

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "section", "Options"), []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)

    def invoke(self, ctx: click.Context) -> Any:
        with suppress(ValueError):  # not the main thread
            # Leave by an exception, so that a half-written file is removed.
            usual = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            ctx.call_on_close(lambda: signal.signal(signal.SIGTERM, usual))
        try:
            _import_library()
            with console.reporting():
                return super().invoke(ctx)
        except KeyboardInterrupt:
            console.say("Interrupted.")
            ctx.exit(130)
        except BrokenPipeError:  # the reader, such as `head`, has what it wanted
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(141)
        except OSError as error:
            where = f": {str(error.filename)!r}" if error.filename else ""
            raise click.ClickException(
                f"{str(error.strerror or error).rstrip('.')}{where}."
            ) from error
        except MemoryError as error:
            raise click.ClickException("There is not enough memory for this job.") from error
        except (ValueError, TypeError, ImportError) as error:
            if os.environ.get("NEARKIN_TRACEBACK"):
                raise
            raise click.ClickException(console.for_the_shell(str(error))) from error


def _import_library() -> None:
    """Import out of the garbage collector's sight, which saves a quarter of a short run."""
    if "nearkin.loading" not in sys.modules:
        gc.disable()
        if "pandas" not in sys.modules:  # scikit-learn would import it, for nothing that we call
            sys.modules["pandas"] = None  # type: ignore[assignment]
            try:
                import_module("sklearn")
            finally:
                del sys.modules["pandas"]
        import_module("nearkin.loading")
        import_module("polars")
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)  # nor is there any need to collect on the way out


def examples(*lines: str) -> str:
    """Return the closing part of a command's help."""
    return "\n".join(["\b", "Examples:", *(f"  nearkin {line}" for line in lines)])


def group(argument: str, title: str, make: Callable[..., Any], *options: Decorator) -> Decorator:
    """Join options into one section of the help, and into one argument: ``make(**values)``."""

    def declared() -> None: ...

    for option in reversed(options):
        option(declared)
    parameters: list[click.Parameter] = vars(declared)["__click_params__"]
    for parameter in parameters:
        vars(parameter)["section"] = title

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def gather(**values: Any) -> Any:
            own = {str(one.name): values.pop(str(one.name)) for one in parameters}
            return function(**values, **{argument: make(**own)})

        vars(gather)["__click_params__"] = [
            *vars(function).get("__click_params__", []),
            *parameters,
        ]
        return gather

    return decorate


def check_outputs(
    outputs: Iterable[str | None],
    inputs: Iterable[str | None],
    force: bool,
    model: str | None = None,
) -> None:
    """Refuse, before any work, outputs that cannot be written or would destroy something.

    Without ``force``, no output replaces an input, and each replaces only a file of its own sort:
    the ``model`` a model file, a report a report, and a table an earlier one of the same command.
    """
    from nearkin.cli.common.outputs import refusal

    given = [path for path in inputs if path]
    if given.count("-") > 1:
        raise click.UsageError("Only one input can come from standard input.")
    sources = [Path("/dev/stdin" if path == "-" else path) for path in given]
    targets = [path for path in outputs if path and path != "-"]
    if len({Path(path).resolve() for path in targets}) < len(targets):
        raise click.UsageError("Two outputs have the same name.")
    for name in targets:
        path = Path(name).resolve()
        if not path.parent.is_dir():
            raise ValueError(
                f"Cannot write {name!r}: there is no folder {str(Path(name).parent)!r}."
            )
        if force or not path.is_file():
            continue
        if any(one.exists() and any(map(one.samefile, [path, *path.parents])) for one in sources):
            raise refusal(name, "is an input of this command")
        if path.stat().st_size and (problem := _other_sort(name, name == model)):
            raise refusal(name, problem)


def _other_sort(name: str, is_model: bool) -> str | None:
    """Say how the file of this name differs from what the running command would write there."""
    from nearkin.cli.common.outputs import is_output_of, is_report
    from nearkin.files.archive import is_archive

    context, path = click.get_current_context(), Path(name)
    if is_model:
        return None if is_archive(path) else "is not a model file"
    if is_archive(path):
        return "is a model file"
    if name == context.params.get("report"):
        return None if is_report(path) else "is not a report of nearkin's"
    kind = "audit" if name == context.params.get("audit") else str(context.command.name)
    if kind == "impute":  # its output has the input's columns, so it checks once it has read them
        return None
    return None if is_output_of(kind, path) else "is not an earlier output of this command"
