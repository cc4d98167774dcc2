"""``nearkin compile``."""

import click

from nearkin.cli.common import console
from nearkin.cli.common.command import Command, examples


@click.command("compile", cls=Command, epilog=examples("compile", "compile --dtype float32"))
@click.option(
    "--dtype",
    "dtypes",
    multiple=True,
    type=click.Choice(["float64", "float32", "uint8", "int8", "float16"]),
    help="Only for arrays of this type, and for tables. May be repeated; all by default.",
)
@click.option(
    "--processes",
    type=click.IntRange(1),
    metavar="N",
    help="How many to use; one a CPU by default.",
)
def command(dtypes: tuple[str, ...], processes: int | None) -> None:
    """Compile everything now, so that no later run waits for it.

    Run it after installing, or while building a container's image, on the kind of CPU that will do
    the work. The code is kept beside the package, or in NUMBA_CACHE_DIR if that is set, and serves
    every user who can read it.
    """
    from nearkin.app.compile import DTYPES, compile_kernels, jobs_for

    with console.progress("Compiling") as progress:
        folder = compile_kernels(jobs_for(dtypes or DTYPES), processes or -1, progress)
    console.say(f"The compiled code is under {folder}.")
