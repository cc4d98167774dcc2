"""``nearkin update``."""

import os
from typing import Any

import click

from nearkin.app.requests import UpdateRequest
from nearkin.cli.common import console, options
from nearkin.cli.common.command import Command, examples
from nearkin.cli.common.outputs import check_outputs


@click.command(
    "update",
    cls=Command,
    epilog=examples(
        "update sales.nearkin --add june.csv",
        "update sales.nearkin --remove 1042 --remove 1187",
        "update sales.nearkin --remove 1042 --add corrected.csv -o new.nearkin",
    ),
)
@options.model
@click.option("--add", multiple=True, type=options.INPUT, metavar="TABLE", help="Rows to add.")
@click.option("--remove", multiple=True, metavar="ID", help="Remove the rows with this identifier.")
@click.option("--by", metavar="COL", help="The identifier column, if there are several.")
@options.targets
@click.option("--row-weight", metavar="COL", help="The added rows' weights, for a plain k-NN.")
@click.option(
    "-o", "--output", type=options.OUTPUT_FILE, help="Write here, and leave MODEL as it is."
)
@options.force
@options.reading
def command(model_path: str, output: str | None, force: bool, **fields: Any) -> None:
    """Add rows to a model and remove others, with no refit.

    The file is replaced whole, or after any error not at all. It then holds none of the removed
    rows. An Auto model keeps what it has learned, and says when a refit is due.
    """
    from nearkin.app.update import update
    from nearkin.loading import load

    request = UpdateRequest(**fields)
    check_outputs([output], request.add, force, model=output)
    version = os.stat(model_path).st_mtime_ns
    with console.progress("Updating"):
        result = update(load(model_path), request)
        if not output and os.stat(model_path).st_mtime_ns != version:
            raise ValueError(f"Something else changed {model_path!r} meanwhile. Run this again.")
        result.model.save(output or model_path)
    console.put(str(result))
