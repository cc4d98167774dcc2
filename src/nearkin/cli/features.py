"""``nearkin features``."""

from typing import Any

import click

from nearkin.app.requests import FeaturesRequest
from nearkin.cli.common import console, options
from nearkin.cli.common.command import Command, examples
from nearkin.cli.common.outputs import check_outputs, is_typed
from nearkin.cli.common.tables import all_digits, write_output


@click.command(
    "features",
    cls=Command,
    epilog=examples(
        "features sales.csv --target price -k 5,20 -o train.csv",
        "features sales.csv listings.csv --target price -k 5,20 -o new.csv",
        "features sales.csv --target price --place home=lat,lon --use home --before sold",
        "features visits.csv --target relapse --group patient",
    ),
)
@click.argument("table", type=options.INPUT)
@click.argument("queries", metavar="[CASES]", type=options.INPUT, required=False)
@click.option("-t", "--target", required=True, metavar="COL", help="The column to be predicted.")
@click.option(
    "-k",
    "--neighbors",
    "ks",
    callback=options.whole_numbers,
    metavar="K",
    help="The numbers of neighbours (3,10,30).",
)
@click.option(
    "--only", metavar="NAMES", help="Make only some of target, spread, distance, class_distance."
)
@options.kernel
@options.task
@click.option("--folds", type=click.IntRange(2), metavar="N", help="The number of folds (5).")
@click.option("--group", metavar="COL", help="Keep each group of rows in one fold.")
@options.seed("For the folds.")
@options.output
@options.as_json
@all_digits
@options.force
@options.threads
@options.device
@options.columns
@options.distance
@options.reading
def command(output: str, as_json: bool, force: bool, **fields: Any) -> None:
    """Add columns that describe each row's neighbours, for another model to learn from.

    The table's own features are out of fold, so no row sees its own target; with --before, a row
    sees only earlier ones. Rows with no target, and a table of CASES, see every labelled row.
    """
    from nearkin.app.features import add_features

    request = FeaturesRequest(**fields)
    check_outputs([output], [request.table, request.queries], force)
    with console.progress("Searching") as progress:
        table, metadata = add_features(request, is_typed(output, as_json), progress)
    write_output(table, output, as_json, metadata=metadata)
