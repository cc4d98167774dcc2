"""``nearkin similar``."""

from typing import Any

import click

from nearkin.app.requests import SimilarRequest
from nearkin.cli.common import options
from nearkin.cli.common.cluster import clustered, on_cluster
from nearkin.cli.common.command import Command, examples
from nearkin.cli.common.outputs import check_outputs, is_typed
from nearkin.cli.common.tables import all_digits, write_output


@click.command(
    "similar",
    cls=Command,
    epilog=examples(
        "similar homes.csv --id 1042 -k 10 --match town",
        "similar homes.csv --set area=120 --set rooms=4",
        "similar homes.csv listings.csv --ignore price -o comparables.csv",
    ),
)
@click.argument("table", type=options.INPUT)
@click.argument("queries", metavar="[CASES]", type=options.INPUT, required=False)
@click.option(
    "-k", "--neighbors", "k", type=click.IntRange(1), metavar="K", help="Rows to list per case (5)."
)
@options.output
@options.as_json
@all_digits
@options.force
@options.threads
@options.device
@options.cases
@options.columns
@options.distance
@options.reading
@on_cluster
def command(output: str, as_json: bool, force: bool, **fields: Any) -> None:
    """List the rows of a table that are most like a case.

    No target is needed. The cases are a second table, one typed in with --set, or else the table's
    own rows: all of them, or those picked with --id or --row. A row is never listed for itself.
    """
    from nearkin.app.similar import similar

    request = SimilarRequest(**fields, on_cluster=clustered())
    check_outputs([output], [request.table, request.queries], force)
    with similar(request, is_typed(output, as_json)) as (blocks, metadata):
        write_output(blocks, output, as_json, metadata=metadata)
