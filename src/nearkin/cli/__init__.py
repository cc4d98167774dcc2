"""The command line: one file a command, which builds a request, calls ``app`` and prints.

Any module here that defines ``command`` is a command of its own name; what they share is in
``common``. A command imports its job, and so NumPy, only when it runs, so that help is instant.
"""

from importlib import import_module
from pkgutil import iter_modules

import click

from nearkin import __version__

_FIRST = ("fit", "predict", "explain", "evaluate", "similar")
_EXAMPLES = """\b
Examples:
  nearkin fit sales.csv --target price -o sales.nearkin
  nearkin predict sales.nearkin listings.xlsx -o prices.csv
  nearkin explain sales.nearkin --set area=120 --set town=Ames
"""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        found = [module.name for module in iter_modules(__path__) if not module.ispkg]
        return [*_FIRST, *(name for name in found if name not in _FIRST)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command


@click.group(
    "nearkin",
    cls=_Commands,
    epilog=_EXAMPLES,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="nearkin")
def main() -> None:
    """Predict a value or a class from the most similar past cases, and show those cases.

    A table is CSV, TSV, xlsx or Parquet, gzipped or not; - is standard input.
    """
