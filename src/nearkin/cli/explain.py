"""``nearkin explain``."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import click

from nearkin.cli.common import console, options
from nearkin.cli.common.cluster import on_cluster
from nearkin.cli.common.command import Command, check_outputs, examples
from nearkin.files.options import ReadOptions

_BLOCK = 1000
_SHOWN_COLUMNS = 12


@click.command(
    "explain",
    cls=Command,
    epilog=examples(
        "explain sales.nearkin listings.csv --id 1042 --report 1042.html",
        "explain sales.nearkin listings.csv --id 1042 --without 977",
        "explain people.nearkin --set age=33 --set state=colorado",
        "explain sales.nearkin listings.csv -o comparables.csv",
    ),
)
@click.argument("model_path", metavar="MODEL", type=options.MODEL)
@click.argument("table", type=options.INPUT, required=False)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, readable=False, allow_dash=True),
    help="Write a table with a row per comparable (- for standard output), or .json.",
)
@options.as_json
@options.report
@click.option(
    "--top",
    type=click.IntRange(0),
    default=10,
    metavar="N",
    help="List this many comparables (10) and one line for the rest; 0 lists all.",
)
@click.option("--without", multiple=True, metavar="ID", help="Strike out this comparable.")
@click.option("--all-columns", is_flag=True, help="Show every column, not the 12 that matter most.")
@options.force
@options.threads
@options.cases
@options.reading
@on_cluster
def command(
    model_path: str,
    table: str | None,
    output: str | None,
    as_json: bool,
    report: str | None,
    top: int,
    without: tuple[str, ...],
    all_columns: bool,
    force: bool,
    threads: int | None,
    asked: options.CaseOptions,
    reading: ReadOptions,
) -> None:
    """Show the training rows behind each prediction.

    Each comparable comes with its weight, its adjustments and why it is near, and together they
    add up to the prediction.
    """
    from nearkin.cli.common.cases import open_cases, open_model
    from nearkin.cli.common.formats import as_in_training
    from nearkin.files.writing import output_format, write_records, write_table

    check_outputs([output, report], [model_path, table], force)
    model = open_model(model_path, threads, "explain")
    with open_cases(model, table, reading, asked) as cases:
        told: Iterator[Any] = (
            replace(
                model.explain(block.queries, top=top or None, leave_out=block.own, without=without),
                positions=block.numbers,
            )
            for block in cases.blocks(_BLOCK)
        )
        if report:
            from nearkin.report import write_explanations

            first = next(told)
            if next(told, None) is not None:
                raise ValueError(
                    f"A report takes at most {_BLOCK:,} cases. Pick some with --row or --id."
                )
            write_explanations(report, first)
            console.say(f"Wrote the report to {report}.")
            told = iter([first])
        if as_json or output_format(output or "-") == "json":
            write_records((part.to_dict() for part in told), output or "-")
        elif output:
            as_text = output_format(output) != "parquet"
            formats = model.metadata_.get("formats", {}) if as_text else {}
            write_table((as_in_training(part.to_frame("polars"), formats) for part in told), output)
        else:
            columns = None if all_columns else _SHOWN_COLUMNS
            width = max(60, shutil.get_terminal_size((100, 0)).columns)
            for part in told:
                console.put(part.to_text(None, columns, width) + "\n")
