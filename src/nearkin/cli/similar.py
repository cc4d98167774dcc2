"""``nearkin similar``."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import click

import nearkin
from nearkin.cli.common import options
from nearkin.cli.common.cluster import clustered, on_cluster
from nearkin.cli.common.command import Command, check_outputs, examples
from nearkin.files.options import ReadOptions

if TYPE_CHECKING:
    import polars as pl

    from nearkin.cli.common.cases import Block

_BLOCK_LINES = 2**16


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
@options.force
@options.threads
@options.cases
@options.columns
@options.distance
@options.reading
@on_cluster
def command(
    table: str,
    queries: str | None,
    k: int | None,
    output: str,
    as_json: bool,
    force: bool,
    threads: int | None,
    asked: options.CaseOptions,
    columns: options.ColumnOptions,
    distance: dict[str, Any],
    reading: ReadOptions,
) -> None:
    """List the rows of a table that are most like a case.

    No target is needed. The cases are a second table, one typed in with --set, or else the table's
    own rows: all of them, or those picked with --id or --row. A row is never listed for itself.
    """
    from nearkin.cli.common.cases import open_cases
    from nearkin.cli.common.preparing import Written
    from nearkin.cli.common.tables import read_source
    from nearkin.files.reading import open_table
    from nearkin.files.writing import write_table

    check_outputs([output], [table, queries], force)
    spread = None
    if clustered():
        from nearkin.cli.common.spread import Spread

        spread = Spread(table, reading)
    with nullcontext(spread) if spread else open_table(table, reading) as file:
        source = read_source(file, reading, columns)
    shown = source.frame
    if not spread:
        written = Written(file.to_copy(file.all_written), file, {}).output(output, as_json)
        shown = shown.with_columns(column for column in written if column.name in shown)
    rows = spread.like(source.frame) if spread else source.frame
    k = k or max(1, min(5, len(source.frame) - 1))
    settings = {"scale": "auto", "n_jobs": threads or -1} | source.settings | distance
    model = nearkin.NearestNeighbors(k, **settings).fit(rows).excluding_entities()
    model.metadata_ = source.metadata
    own = not queries and (asked.rows or asked.identifiers or not asked.values)
    own_cases = table if spread else source.frame
    with open_cases(model, own_cases if own else queries, reading, asked) as cases:
        blocks = cases.blocks(_BLOCK_LINES // k + 1)
        if own:
            blocks = (block._replace(own=block.numbers - 1) for block in blocks)
        if own and not spread:
            blocks = (block._replace(cells=shown[block.numbers - 1]) for block in blocks)
        take = partial(spread.take, rows) if spread else shown.__getitem__
        write_table(_listed(model, take, blocks, cases.identifiers), output, as_json)


def _listed(
    model: Any, take: Any, blocks: Iterator["Block"], identifiers: list[str]
) -> Iterator["pl.DataFrame"]:
    """Yield a line for each case and neighbour, nearest first."""
    import numpy as np
    import polars as pl

    for block in blocks:
        distances, rows = model.kneighbors(block.queries, leave_out=block.own)
        case, place = np.nonzero(rows < model.n_samples_fit_)
        lines = {f"case_{name}": block.cells[name].gather(case) for name in identifiers}
        lines = lines or {"case_row": pl.Series(block.numbers[case])}
        found = pl.DataFrame({**lines, "rank": place + 1, "distance": distances[case, place]})
        listed = take(rows[case, place])
        clashes = {name: f"neighbour_{name}" for name in listed.columns if name in found}
        yield found.hstack(listed.rename(clashes))
