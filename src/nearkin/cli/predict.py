"""``nearkin predict``."""

import sys
from typing import Any

import click

from nearkin.app.requests import PredictRequest
from nearkin.cli.common import console, options
from nearkin.cli.common.cluster import clustered, on_cluster
from nearkin.cli.common.command import Command, examples
from nearkin.cli.common.outputs import check_outputs
from nearkin.cli.common.tables import all_digits, write_output


@click.command(
    "predict",
    cls=Command,
    epilog=examples(
        "predict sales.nearkin listings.csv -o prices.csv --keep address",
        "predict sales.nearkin listings.csv --as-of 2025-06-01 --coverage 0.8",
        "predict people.nearkin --set age=33 --set state=colorado --json",
        "predict sales.nearkin - < listings.csv.gz",
    ),
)
@options.model
@click.argument("table", type=options.INPUT, required=False)
@options.output
@options.as_json
@all_digits
@options.several("--keep", help="Copy these columns to the output too.")
@click.option("--keep-all", is_flag=True, help="Copy every column to the output.")
@click.option(
    "--coverage",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    metavar="SHARE",
    help="How often an interval or a set of classes is to hold the truth (0.9).",
)
@click.option(
    "--reasons", type=click.IntRange(1), metavar="N", help="Add the N main reasons, in words."
)
@options.rates
@click.option("--rank", is_flag=True, help="Sort by risk, or by value, highest first.")
@options.where
@options.within
@options.force
@options.threads
@options.cases
@options.reading
@on_cluster
def command(
    model_path: str, output: str, as_json: bool, force: bool, threads: int | None, **fields: Any
) -> None:
    """Predict each row of a table, or a case that is typed in.

    Rows keep their identifiers and, unless ranked, their order. The answer is in the column
    `prediction`, beside the probabilities or the interval. A table of any length is read and
    written in blocks.
    """
    from nearkin.app.predict import predict
    from nearkin.app.training_file import open_predictor

    request = PredictRequest(**fields, on_cluster=clustered())
    check_outputs([output], [model_path, request.table], force)
    model = open_predictor(model_path, threads)
    to_screen = output == "-" and sys.stdout.isatty()
    with (
        console.progress("Predicting", not to_screen) as progress,
        predict(model, request, progress) as blocks,
    ):
        write_output(blocks, output, as_json, model)
