"""``nearkin impute``."""

from typing import TYPE_CHECKING, Any

import click

import nearkin
from nearkin.cli.common import console, options
from nearkin.cli.common.command import Command, check_outputs, examples
from nearkin.files.options import ReadOptions

if TYPE_CHECKING:
    import polars as pl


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
    "--audit", type=options.OUTPUT, metavar="FILE", help="List each gap and its donors here."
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
@click.option(
    "--kernel", default="uniform", metavar="NAME", help="uniform (the default), distance and more."
)
@click.option(
    "--fallback",
    type=click.Choice(["typical", "keep"]),
    default="typical",
    help="With no usable donor: use the whole class or column (the default), or keep the gap.",
)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", help="To draw.")
@options.as_json
@options.force
@options.threads
@options.columns
@options.distance
@options.reading
def command(
    table: str,
    donors: str | None,
    output: str,
    audit: str | None,
    k: int,
    strategy: str,
    kernel: str,
    fallback: str,
    seed: int,
    as_json: bool,
    force: bool,
    threads: int | None,
    columns: options.ColumnOptions,
    distance: dict[str, Any],
    reading: ReadOptions,
) -> None:
    """Fill a table's gaps from its most similar rows.

    Rows and columns keep their order, other cells come out as they went in, and filled cells are
    spelled like their column. Identifiers and ignored columns are copied, gaps and all. The one
    constraint is --match, which gives donation classes.
    """
    from nearkin.cli.common.outputs import check_same_table
    from nearkin.cli.common.preparing import read_like, read_whole
    from nearkin.files.writing import output_format, write_table

    if columns.before or columns.exclude_same or columns.within:
        raise click.UsageError("Of the constraints, impute takes only --match.")
    if audit == "-":
        raise click.UsageError("The audit needs a file's name, not -.")
    check_outputs([output, audit], [table, donors], force)
    for path in filter(None, [output, audit]):
        output_format(path)
    source, written = read_whole(donors or table, reading, columns)
    frame = source.frame
    imputer = nearkin.KNNImputer(
        k,
        weights=kernel,
        strategy=strategy,
        fallback=fallback,
        random_state=seed,
        n_jobs=threads or -1,
        **source.settings,
        **distance,
    ).fit(frame)
    imputer.metadata_ = source.metadata
    if donors:
        frame, written = read_like(imputer, table, reading)
    if not force:
        check_same_table(
            output, [written.renamed.get(name, name) for name in frame.columns], len(frame)
        )
    with console.progress("Imputing") as advance:
        done = imputer.impute(frame, audit=bool(audit), progress=advance)
    written = written.filled(frame, done.table)
    if audit:
        write_table(_for_the_file(done.audit, written.cells), audit)
    write_table(written.output(output, as_json), output, as_json)
    for notice in done.notices:
        console.say(f"Note: {notice}")
    gaps = console.counted(sum(done.filled.values()), "gap")
    told = f"Filled {gaps} in {console.counted(len(done.filled), 'column')}."
    console.say(told if done.filled or done.notices else "There are no gaps to fill.")


def _for_the_file(audit: "pl.DataFrame", cells: "pl.DataFrame") -> "pl.DataFrame":
    """Give each value as the output has it, and count rows from 1, as the other commands do."""
    import polars as pl

    values = audit["value"].cast(pl.String)
    for name in audit["column"].unique():
        if cells[name].dtype == pl.String:
            lines = ((audit["column"] == name) & values.is_not_null()).arg_true()
            values = values.scatter(lines, cells[name].gather(audit["row"].gather(lines)))
    audit = audit.with_columns(values)
    return audit.with_columns(pl.col(r"^(row|drawn|donor_\d+)$").cast(pl.Int64) + 1)
