"""``nearkin evaluate``."""

from typing import Any

import click

from nearkin.app.requests import EvaluateRequest
from nearkin.cli.common import console, options
from nearkin.cli.common.cluster import on_cluster
from nearkin.cli.common.command import Command, examples
from nearkin.cli.common.outputs import check_outputs
from nearkin.cli.common.tables import all_digits, write_output


@click.command(
    "evaluate",
    cls=Command,
    epilog=examples(
        "evaluate staff.nearkin this_year.csv --positive Yes",
        "evaluate sales.nearkin new_sales.csv --ratios --by neighbourhood",
        "evaluate sales.nearkin sales.csv --time sold --json",
    ),
)
@options.model
@click.argument("table", type=options.INPUT)
@options.targets
@options.positive
@click.option("--ratios", is_flag=True, help="Add the appraisers' ratio study: COD, PRD and PRB.")
@click.option("--by", metavar="COL", help="Add the ratio study for each value of this column.")
@click.option(
    "-o",
    "--output",
    type=options.OUTPUT_FILE,
    help="Write each scored row's target and prediction.",
)
@options.as_json
@all_digits
@options.force
@options.threads
@options.validation
@options.reading
@on_cluster
def command(
    model_path: str,
    output: str | None,
    as_json: bool,
    force: bool,
    threads: int | None,
    **fields: Any,
) -> None:
    """Score a model on rows whose targets are known.

    Each score stands beside that of always giving the commonest class or the mean. A training row
    is never its own evidence. With --folds, --group or --time, the model is fitted again on folds
    of this table.
    """
    from nearkin.app.evaluate import evaluate
    from nearkin.app.training_file import open_predictor

    request = EvaluateRequest(**fields)
    check_outputs([output], [model_path, request.table], force)
    with console.progress("Scoring"):
        model = open_predictor(model_path, threads)
        result = evaluate(model, request)
    if output:
        write_output(result.rows(), output, model=model)
    if as_json:
        console.put_json(result.evaluation.to_dict())
    else:
        console.put(result.evaluation)
