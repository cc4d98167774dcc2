"""``nearkin explain``."""

from typing import Any

import click

from nearkin.app.requests import ExplainRequest
from nearkin.cli.common import console, options
from nearkin.cli.common.cluster import on_cluster
from nearkin.cli.common.command import Command, examples
from nearkin.cli.common.outputs import check_outputs, is_typed
from nearkin.cli.common.tables import all_digits, write_output

_SHOWN_COLUMNS = 12


@click.command(
    "explain",
    cls=Command,
    epilog=examples(
        "explain sales.nearkin listings.csv --id 1042 --report 1042.html",
        "explain sales.nearkin listings.csv --id 1042 --without 977",
        "explain sales.nearkin listings.csv --id 1042 --comps 5 --with 310 --where Terms=Normal",
        "explain sales.nearkin listings.csv --id 1042 --what-if area=+250",
        "explain people.nearkin --set age=33 --set state=colorado",
        "explain sales.nearkin listings.csv -o comparables.csv",
    ),
)
@options.model
@click.argument("table", type=options.INPUT, required=False)
@click.option(
    "-o",
    "--output",
    type=options.OUTPUT,
    help="Write a row per comparable (- for standard output), .json, or the grid as .xlsx.",
)
@options.as_json
@all_digits
@options.report
@click.option(
    "--top",
    type=click.IntRange(0),
    default=10,
    metavar="N",
    help="List this many comparables (10) and one line for the rest; 0 lists all.",
)
@click.option("--with", "include", multiple=True, metavar="ID", help="Force this comparable in.")
@click.option("--without", multiple=True, metavar="ID", help="Strike out this comparable.")
@options.pairs(
    "--comp-weight",
    "comp_weights",
    metavar="ID=W",
    help="Give a comparable this share of the weight, such as 40%; the others share the rest.",
)
@click.option("--comps", type=click.IntRange(1), metavar="N", help="Use the best N comparables.")
@options.where
@options.within
@click.option(
    "--max-gross", metavar="SHARE", help="Use none that is adjusted by more, such as 25%."
)
@click.option("--repeats", is_flag=True, help="Let one entity be several of the comparables.")
@options.rates
@options.pairs(
    "--what-if",
    "changes",
    metavar="COL=VALUE",
    help="Show the answer before and after a change: area=+250, area=1750 or pool=Yes.",
)
@click.option("--all-columns", is_flag=True, help="Show every column, not the 12 that matter most.")
@options.force
@options.threads
@options.cases
@options.reading
@on_cluster
def command(
    model_path: str,
    output: str | None,
    as_json: bool,
    report: str | None,
    changes: tuple[tuple[str, str], ...],
    all_columns: bool,
    force: bool,
    threads: int | None,
    **fields: Any,
) -> None:
    """Show the training rows behind each prediction.

    Each comparable comes with its weight, its adjustments and why it is near, and together they
    add up to the prediction.
    """
    from nearkin.app.explain import (
        comparables_table,
        explain,
        what_if,
        write_explanation_report,
        write_explanation_workbook,
    )
    from nearkin.app.training_file import open_model
    from nearkin.files.writing import output_format, write_records

    request = ExplainRequest(**fields)
    check_outputs([output, report], [model_path, request.table], force)
    as_records = as_json or output_format(output or "-") == "json"
    if changes and (report or (output and not as_records)):
        raise click.UsageError("--what-if writes text or JSON. For a page or a table, use --set.")
    model = open_model(model_path, threads)
    width = console.width()
    with explain(model, request) as blocks:
        if changes:
            results = what_if(blocks, dict(changes))
            if as_records:
                write_records((result.to_dict() for result in results), output or "-")
            else:
                for result in results:
                    console.put(result.to_text(None, width) + "\n")
            return
        if report:
            blocks = iter([write_explanation_report(report, blocks, all_columns)])
            console.say(f"Wrote the report to {report}.")
        if as_records:
            write_records((block.to_dict() for block in blocks), output or "-")
        elif output and output_format(output) == "xlsx":
            write_explanation_workbook(output, blocks)
        elif output:
            as_text = not is_typed(output, as_json)
            write_output((comparables_table(model, block, as_text) for block in blocks), output)
        else:
            columns = None if all_columns else _SHOWN_COLUMNS
            for block in blocks:
                console.put(block.to_text(None, columns, width) + "\n")
