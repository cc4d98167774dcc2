"""``nearkin impute``."""

from typing import Any

import click

from nearkin._utils.errors import counted, notify
from nearkin.app.requests import ImputeRequest
from nearkin.cli.common import console, options
from nearkin.cli.common.command import Command, examples
from nearkin.cli.common.outputs import check_outputs, check_same_table, is_typed
from nearkin.cli.common.tables import write_output


@click.command(
    "impute",
    cls=Command,
    epilog=examples(
        "impute survey.csv -o filled.csv --audit donors.csv",
        "impute survey.csv --match region --strategy draw --seed 2",
        "impute test.csv --donors train.csv --ignore outcome --distance gower",
    ),
)
@click.argument("table", type=options.INPUT)
@click.option(
    "--donors", type=options.INPUT, metavar="TABLE", help="Take values from this table instead."
)
@options.output
@click.option(
    "--audit", type=options.OUTPUT_FILE, metavar="FILE", help="List each cell and its donors."
)
@click.option(
    "-k", "--neighbors", "k", type=click.IntRange(1), default=5, metavar="K", help="Donors (5)."
)
@click.option(
    "--strategy",
    type=click.Choice(["mean", "median", "draw"]),
    default="mean",
    help="Categories get the mode, or if ordered the median; draw takes one donor's value.",
)
@options.kernel
@click.option(
    "--fallback",
    type=click.Choice(["typical", "keep"]),
    default="typical",
    help="With no usable donor: use the whole class or column (the default), or leave it missing.",
)
@options.seed("To draw.")
@options.as_json
@options.force
@options.threads
@options.device
@options.columns
@options.distance
@options.reading
def command(output: str, audit: str | None, as_json: bool, force: bool, **fields: Any) -> None:
    """Fill a table's missing values from its most similar rows.

    Rows and columns keep their order, other cells come out as they went in, and filled cells are
    spelled like their column. Identifiers and ignored columns are copied as they are. The one
    constraint is --match, which gives donation classes.
    """
    from nearkin.app.impute import ImputeJob
    from nearkin.files.writing import output_format, write_table

    request = ImputeRequest(**fields)
    check_outputs([output, audit], [request.table, request.donors], force)
    for path in filter(None, [output, audit]):
        output_format(path)  # refuses an unknown extension before the work is done
    job = ImputeJob(request)
    if not force:
        check_same_table(output, job.names, job.n_rows)
    with console.progress("Imputing") as progress:
        result = job.run(bool(audit), progress)
    if audit and result.audit is not None:
        write_table(result.audit, audit)
    table = result.written.output(is_typed(output, as_json))
    write_output(table, output, as_json, metadata={"currencies": result.written.file.currencies})
    for notice in result.notices:
        notify(notice)
    if result.filled or result.notices:
        cells = counted(sum(result.filled.values()), "missing value")
        console.say(f"Filled {cells} in {counted(len(result.filled), 'column')}.")
    else:
        console.say("There are no missing values to fill.")
