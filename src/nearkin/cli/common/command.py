"""How every command is declared, and how it starts and ends."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from importlib import import_module
from typing import Any

import click

from nearkin._utils.lazy import deferring_imports
from nearkin.app.option_groups import RequestError
from nearkin.cli.common import console
from nearkin.cli.common.wording import for_the_shell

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
        except RequestError as error:
            raise click.UsageError(for_the_shell(error), ctx) from error
        except (ValueError, TypeError, ImportError) as error:
            if os.environ.get("NEARKIN_TRACEBACK"):
                raise
            raise click.ClickException(for_the_shell(error)) from error


def _import_library() -> None:
    """Import the library with garbage collection off, which shortens the start of a command.

    The many objects that imports create all stay alive, so scanning them is wasted time.
    scikit-learn imports pandas and SciPy's statistics, which most commands never use.
    """
    if "nearkin.loading" not in sys.modules:
        gc.disable()
        with deferring_imports("pandas", "scipy.stats"):
            import_module("sklearn.base")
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

    def declared() -> None:
        """Stand in for a command, so that click attaches the options' parameters to it."""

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
