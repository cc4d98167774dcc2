"""``nearkin fit``."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from nearkin._utils.display import DisplayTable
from nearkin._utils.errors import counted
from nearkin.app.option_groups import PlainOptions, TargetOptions
from nearkin.app.requests import FitRequest
from nearkin.cli.common import console, options
from nearkin.cli.common.cluster import clustered, on_cluster
from nearkin.cli.common.command import Command, examples, group
from nearkin.cli.common.outputs import check_outputs
from nearkin.cli.common.wording import for_the_shell

if TYPE_CHECKING:
    from nearkin.app.fit import ScoredModel

_MOST_WEIGHTS = 10
_MOST_COLUMNS = 200

_plain = group(
    "plain",
    "A plain k-NN (any of these, or a distance, asks for one)",
    PlainOptions,
    click.option("--plain", is_flag=True, help="Learn no distance or adjustments; tune only k."),
    click.option(
        "-k",
        "--neighbors",
        "ks",
        callback=options.whole_numbers,
        metavar="K",
        help="The number of neighbours, or those to choose among: 5, 1..25 or 1,3,5. The model "
        "makes no adjustments; --max-neighbors and `explain --comps` keep them.",
    ),
    click.option(
        "--kernel",
        metavar="NAMES",
        help="uniform (the default), distance, triangular, gaussian and more; several to tune.",
    ),
    click.option("--scoring", metavar="NAME", help="What tuning maximises, such as roc_auc."),
    click.option("--tie-break", type=click.Choice(["lowest", "nearest"]), help="For a tied vote."),
    click.option("--row-weight", metavar="COL", help="The column that weighs each row's vote."),
)
_target = group(
    "target",
    "The target",
    TargetOptions,
    options.task,
    options.positive,
    click.option("--classes", metavar="A,B,C", help="The classes in order."),
    click.option("--class-weight", metavar="WEIGHTS", help="balanced, or as in yes=3,no=1."),
    click.option(
        "--threshold", metavar="P", help="Predict the event from this probability up: 0.2."
    ),
    click.option(
        "--cost",
        "costs",
        multiple=True,
        callback=lambda ctx, param, texts: ",".join(texts) or None,
        metavar="COSTS",
        help="Choose the threshold from what errors cost: miss=5,false_alarm=1.",
    ),
)


@click.command(
    "fit",
    cls=Command,
    epilog=examples(
        "fit sales.csv --target price -o sales.nearkin --report sales.html",
        "fit sales.csv --target price -o sales.nearkin --before sold --within lat,lon=1km",
        "fit staff.xlsx --target left -o staff.nearkin --ignore name --class-weight balanced",
        "fit staff.xlsx --target left -o staff.nearkin --cost miss=5,false_alarm=1",
        "fit april.csv --like march.nearkin -o april.nearkin",
        "fit trips/ --target fare -o trips.nearkin --cluster local",
        "fit people.csv --target politics -k 1..25 --scale mccaffrey --test later.csv",
    ),
)
@click.argument("table", type=options.INPUT)
@click.option(
    "-t",
    "--target",
    "targets",
    multiple=True,
    metavar="COL",
    help="The column to predict.",
)
@click.option(
    "-o", "--output", type=options.OUTPUT_FILE, metavar="MODEL", help="Save the model here."
)
@click.option(
    "--like",
    "earlier",
    type=options.MODEL,
    metavar="MODEL",
    help="Use that model's options again. Any given here are added, or replace them.",
)
@click.option("--test", type=options.INPUT, metavar="TABLE", help="Score on these rows instead.")
@options.report
@options.as_json
@options.force
@click.option(
    "--max-neighbors", type=click.IntRange(1), metavar="N", help="The most that are learned (100)."
)
@click.option(
    "--repeats", is_flag=True, help="Let one entity, such as a house, be several comparables."
)
@options.seed("For the folds.")
@options.threads
@options.device
@_target
@options.columns
@options.validation
@_plain
@options.distance
@options.reading
@on_cluster
def command(
    earlier: str | None,
    output: str | None,
    report: str | None,
    as_json: bool,
    force: bool,
    **fields: Any,
) -> None:
    """Learn from a table, and score the model.

    By default the distance, the number of neighbours and their adjustments are all learned. The
    score is that on held-out rows. The model file holds the training rows, but no ignored column.
    """
    from nearkin.app.fit import fit
    from nearkin.app.repeating import fit_command, like
    from nearkin.app.training_file import open_predictor

    request = FitRequest(**fields, on_cluster=clustered())
    if earlier:
        request = like(open_predictor(earlier), request)
    elif not request.targets:
        raise click.UsageError("Missing option '-t' / '--target'. Give it, or --like MODEL.")
    if report and request.on_cluster:
        raise click.UsageError(
            "--report needs every row on this machine, so it does not go with --cluster."
        )
    check_outputs([output, report], [request.table, request.test], force, model=output)
    with console.progress("Fitting") as progress:
        result = fit(request, progress)
    if output:
        result.model.save(output)
    if report:
        result.write_report(report, for_the_shell)
    _show(result, as_json)
    if earlier:
        console.say(f"Fitted as: {fit_command(result.model, request.table)}")
    if report:
        console.say(f"Wrote the report to {report}.")
    if output:
        rows = counted(result.model.n_samples_fit_, "training row")
        saved = f"{output} with the folder {output}.shards" if request.on_cluster else output
        console.say(f"Saved {saved}. It holds the {rows}, so share it as you would the table.")
    else:
        console.say("The model is not saved. Pass -o MODEL to keep it.")


def _show(result: "ScoredModel", as_json: bool) -> None:
    from nearkin.app.summary import summarise_model

    model, advice = summarise_model(result.model), list(map(for_the_shell, result.advice))
    if as_json:
        evaluation = replace(result.evaluation, notes=[*advice, *result.evaluation.notes])
        console.put_json(model.to_dict() | {"evaluation": evaluation.to_dict()})
        return
    console.put(model.columns_text(_MOST_COLUMNS, "--json"))
    for hint in model.columns.hints:
        console.put(f"Hint: {for_the_shell(hint)}")
    console.put(f"\n{model.name}: k = {model.k}, {model.kernel} kernel, {model.distance} distance")
    if weights := model.column_weights:
        heaviest = [[name, f"{share:.1%}"] for name, share in weights.items()][:_MOST_WEIGHTS]
        console.put(DisplayTable(["column", "share of the distance"], heaviest).text())
    for note in advice:  # on one line, so that its option can be copied
        console.put(f"\nBeware: {note}")
    console.put(f"\n{result.evaluation}")
