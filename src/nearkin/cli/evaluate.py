"""``nearkin evaluate``."""

import click

import nearkin
from nearkin.cli.common import console, options
from nearkin.cli.common.cluster import on_cluster
from nearkin.cli.common.command import Command, check_outputs, examples
from nearkin.files.options import ReadOptions


@click.command(
    "evaluate",
    cls=Command,
    epilog=examples(
        "evaluate staff.nearkin this_year.csv --positive Yes",
        "evaluate sales.nearkin new_sales.csv --ratios --by neighbourhood",
        "evaluate sales.nearkin sales.csv --time sold --json",
    ),
)
@click.argument("model_path", metavar="MODEL", type=options.MODEL)
@click.argument("table", type=options.INPUT)
@click.option(
    "-t", "--target", "targets", multiple=True, metavar="COL", help="If not named as in training."
)
@click.option("--positive", metavar="CLASS", help="The class that counts as the event.")
@click.option("--ratios", is_flag=True, help="Add the appraisers' ratio study: COD, PRD and PRB.")
@click.option("--by", metavar="COL", help="Add the ratio study for each value of this column.")
@click.option(
    "-o", "--output", type=options.OUTPUT, help="Write each scored row's target and prediction."
)
@options.as_json
@options.force
@options.threads
@options.validation
@options.reading
@on_cluster
def command(
    model_path: str,
    table: str,
    targets: tuple[str, ...],
    positive: str | None,
    ratios: bool,
    by: str | None,
    output: str | None,
    as_json: bool,
    force: bool,
    threads: int | None,
    validation: options.Validation,
    reading: ReadOptions,
) -> None:
    """Score a model on rows whose targets are known.

    Each score stands beside that of always giving the commonest class or the mean. A training row
    is never its own evidence. With --folds, --group or --time, the model is fitted again on folds
    of this table.
    """
    import polars as pl

    from nearkin.cli.common import training
    from nearkin.cli.common.cases import open_model
    from nearkin.files.writing import write_table

    if output == "-":
        raise click.UsageError("The scores go to standard output, so -o needs a file's name.")
    check_outputs([output], [model_path, table], force)
    model = open_model(model_path, threads)
    classes = model.classes_.tolist() if hasattr(model, "classes_") else []
    if positive and not classes:
        raise click.UsageError("--positive is for classes, and this model predicts a value.")
    (X, y), numbers = training.read_labelled(model, table, reading, targets)
    cv, groups = training.folds(validation, X, model.columns)
    event = training.among([positive], classes)[0] if positive else None
    with console.progress("Scoring"):
        result = nearkin.evaluate(
            model, X, y, cv=cv, groups=groups, positive=event, ratios=ratios, by=by
        )
    if output:
        scored = result.predictions.to_frame()
        labels = [name for name in model.encoder_.identifiers_ if name in X and name not in scored]
        named = [X[name].gather(scored["row"]) for name in labels]
        scored = scored.with_columns(row=numbers.gather(scored["row"]))
        write_table(pl.DataFrame([*named, *scored]), output)
    if as_json:
        console.put_json(result.to_dict())
    else:
        console.put(result)
