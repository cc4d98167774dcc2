"""``nearkin fit``."""

from dataclasses import replace
from typing import Any, cast

import click

import nearkin
from nearkin._utils.display import DisplayTable
from nearkin.cli.common import console, options
from nearkin.cli.common.cluster import clustered, on_cluster
from nearkin.cli.common.command import Command, check_outputs, examples, group
from nearkin.files.options import ReadOptions

_MOST_WEIGHTS = 10
_MOST_COLUMNS = 200
_ROWS_FOR_R2 = 50
_NO_SHARE = 1e-100

_plain = group(
    "plain",
    "A plain k-NN (any of these, or a distance, asks for one)",
    dict,
    click.option("--plain", is_flag=True, help="Learn no distance or adjustments; tune only k."),
    click.option(
        "-k",
        "--neighbors",
        "ks",
        callback=options.whole_numbers,
        metavar="K",
        help="The number of neighbours, or those to choose among: 5, 1..25 or 1,3,5.",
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
    dict,
    click.option(
        "--task",
        type=click.Choice(["class", "value"]),
        help="Whether whole numbers are classes or values.",
    ),
    click.option("--positive", metavar="CLASS", help="The class that counts as the event."),
    click.option("--classes", metavar="A,B,C", help="The classes in order."),
    click.option("--class-weight", metavar="WEIGHTS", help="balanced, or as in yes=3,no=1."),
)


@click.command(
    "fit",
    cls=Command,
    epilog=examples(
        "fit sales.csv --target price -o sales.nearkin --report sales.html",
        "fit sales.csv --target price -o sales.nearkin --before sold --within lat,lon=1km",
        "fit staff.xlsx --target left -o staff.nearkin --ignore name --class-weight balanced",
        "fit trips/ --target fare -o trips.nearkin --cluster local",
        "fit people.csv --target politics -k 1..25 --scale mccaffrey --test later.csv",
    ),
)
@click.argument("table", type=options.INPUT)
@click.option(
    "-t",
    "--target",
    "targets",
    required=True,
    multiple=True,
    metavar="COL",
    help="The column to predict.",
)
@click.option("-o", "--output", type=options.OUTPUT, metavar="MODEL", help="Save the model here.")
@click.option("--test", type=options.INPUT, metavar="TABLE", help="Score on these rows instead.")
@options.report
@options.as_json
@options.force
@click.option(
    "--max-neighbors", type=click.IntRange(1), metavar="N", help="The most that are learned (100)."
)
@click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", help="For the folds."
)
@options.threads
@_target
@options.columns
@options.validation
@_plain
@options.distance
@options.reading
@on_cluster
def command(
    table: str,
    targets: tuple[str, ...],
    output: str | None,
    test: str | None,
    report: str | None,
    as_json: bool,
    force: bool,
    max_neighbors: int | None,
    seed: int,
    threads: int | None,
    target: dict[str, Any],
    columns: options.ColumnOptions,
    validation: options.Validation,
    plain: dict[str, Any],
    distance: dict[str, Any],
    reading: ReadOptions,
) -> None:
    """Learn from a table, and score the model.

    By default the distance, the number of neighbours and their adjustments are all learned. The
    score is that on held-out rows. The model file holds the training rows, but no ignored column.
    """
    from nearkin.cli.common import training
    from nearkin.cli.common.caveats import caveats, gives_advice
    from nearkin.cli.common.tables import read_source, resolve, resolve_targets
    from nearkin.cli.common.unlisted import unlisted_groups
    from nearkin.core.splitters import ShuffledFolds
    from nearkin.selection.later import predict_later_rows

    if "-" in (output, report):
        raise click.UsageError("A model or a report needs a file's name, not -.")
    check_outputs([output, report], [table, test], force, model=output)
    aside = [name for name in (validation.group, plain["row_weight"]) if name]
    spread = None
    if clustered():
        from nearkin.cli.common.spread import Spread

        if report or validation.time:
            raise click.UsageError(
                "--report and --time need every row on this machine, so they do not go with "
                "--cluster. To keep later rows from a prediction, use --before."
            )
        spread = Spread(table, reading, targets)
    source = read_source(
        spread or table, reading, columns, [*targets, *aside], to_save=True, time=validation.time
    )
    names, settings = source.frame.columns, source.settings
    settings["n_jobs"] = threads or -1
    predicted = resolve_targets(targets, source)
    X, y = training.labelled(spread.known(source.frame) if spread else source.frame, predicted)
    if len(X) < 2:
        raise ValueError("There is only one row to learn from. A model needs at least two.")
    for name in resolve(aside, X.columns):  # shown beside a neighbour, but no part of the distance
        entity = name in resolve([validation.group] if validation.group else [], X.columns)
        settings["columns"].setdefault(name, {"kind": "identifier", "entity": entity})

    for_classes = target["task"] == "class" or bool(plain["tie_break"])
    for_classes |= any(value for name, value in target.items() if name != "task")
    if for_classes and (target["task"] == "value" or len(predicted) > 1):
        raise click.UsageError("Options for classes go with one target, and not with --task value.")
    if for_classes or (len(predicted) == 1 and not target["task"] and training.guess_classes(y)):
        for_classes, y = True, training.as_classes(y)
        settings |= training.class_settings(y, target, plain["tie_break"])
    if spread:  # what was decided on a sample holds for all the rows
        X, y = cast(Any, spread.labelled(source.frame, y))
    cv, groups = training.folds(validation, X, settings["columns"])
    if not spread and groups is None and isinstance(cv, int | None):
        groups = unlisted_groups(source, predicted)

    if any(plain.values()) or distance or len(predicted) > 1:
        if max_neighbors:
            raise click.UsageError("--max-neighbors is not for a plain k-NN: give it a range, -k.")
        estimator = nearkin.KNNClassifier if for_classes else nearkin.KNNRegressor
        weights = X[resolve(aside, names)[-1]] if plain["row_weight"] else None
        if not spread and isinstance(cv, int | None):
            cv = ShuffledFolds(cv, seed)
        fitted, model = _fit_plain(
            estimator(**settings, **distance), X, y, plain, cv, groups, weights
        )
    elif cv == "loo":
        raise click.UsageError("--folds loo is for a plain k-NN. Add --plain, or give a number.")
    else:
        estimator = nearkin.AutoKNNClassifier if for_classes else nearkin.AutoKNNRegressor
        model = estimator(**settings, max_neighbors=max_neighbors or 100, cv=cv, random_state=seed)
        with console.progress("Learning"):
            fitted = model.fit(X, y, groups)
    model.metadata_ = source.metadata

    tested = training.read_labelled(model, test, reading)[0] if test else None
    if tested:
        evaluation = nearkin.evaluate(model.excluding_entities(), *tested)
    else:
        held_out = fitted.held_out_
        if isinstance(cv, ShuffledFolds) and not model.before:  # a plain model on default folds
            held_out = replace(held_out, later=predict_later_rows(model, X, y, held_out.groups))
        evaluation = nearkin.evaluate(held_out)
    advice = list(map(console.for_the_shell, caveats(model, groups is not None)))
    others = tuple(note for note in evaluation.predictions.notes if not gives_advice(note))
    predictions = replace(evaluation.predictions, notes=(*advice, *others))
    evaluation = replace(
        evaluation, notes=[note for note in evaluation.notes if not gives_advice(note)]
    )
    if output:
        model.save(output)
    if report:
        from nearkin.report import write_report

        scored: dict[str, Any] = {"test": tested, "predictions": predictions}
        write_report(report, fitted, X, y, **scored, cv=cv, groups=groups)
    _show(model, evaluation, advice, as_json)
    if report:
        console.say(f"Wrote the report to {report}.")
    if output:
        rows = console.counted(model.n_samples_fit_, "training row")
        saved = f"{output} with the folder {output}.shards" if spread else output
        console.say(f"Saved {saved}. It holds the {rows}, so share it as you would the table.")
    else:
        console.say("The model is not saved. Pass -o MODEL to keep it.")


def _fit_plain(
    estimator: Any, X: Any, y: Any, plain: dict[str, Any], cv: Any, groups: Any, weights: Any
) -> tuple[Any, Any]:
    """Return the search, even of one candidate, and the model that it chose."""
    kernels = options.listed(plain["kernel"]) or ["uniform"]
    if kernels[1:] and not plain["ks"]:
        raise click.UsageError("To choose among kernels, give the k to try too, as in -k 1..25.")
    grid = {"n_neighbors": plain["ks"], "weights": kernels} if plain["ks"] else None
    estimator.set_params(weights=kernels[0])
    for_values = isinstance(estimator, nearkin.KNNRegressor)  # a small fold has no R²
    scoring = "neg_root_mean_squared_error" if for_values else "accuracy"
    if not clustered() and len(y.shape) > 1 and len(y) >= _ROWS_FOR_R2:
        scoring = "r2"  # so that the target with the largest units does not decide alone
    scoring = plain["scoring"] or scoring
    if plain["scoring"] and not for_values and not clustered() and y.n_unique() == 2:
        event = (estimator.classes or y.unique().sort().to_list())[-1]  # the class that is printed
        estimator.set_params(positive=event if estimator.positive is None else estimator.positive)
    with console.progress("Validating") as advance:
        search = nearkin.KNNSearchCV(estimator, grid, scoring=scoring, cv=cv, progress=advance)
        search.fit(X, y, groups, weights)
    return search, search.best_estimator_


def _summary(model: Any) -> Any:
    """Return the encoder's summary, with the treatment that an Auto model has learned."""
    summary = model.encoder_.summary()
    if getattr(model, "tuning_", None) is None:
        return summary
    shares = model.column_weights_

    def treated(row: dict[str, Any]) -> dict[str, Any]:
        treatment = (
            "learned" if shares.get(row["column"], 0) > _NO_SHARE else "dropped from the distance"
        )
        return row | {"treatment": treatment} if row["used"] else row

    return replace(summary, rows=list(map(treated, summary.rows)))


def _show(model: Any, evaluation: Any, advice: list[str], as_json: bool) -> None:
    from nearkin.cli.common.tables import FILE_ROW

    summary, learned = _summary(model), hasattr(model, "settings_")
    rows = [row for row in summary.rows if row["column"] != FILE_ROW]
    k = model.n_neighbors_ if learned else model.n_neighbors
    kernel = model.settings_["kernel"] if learned else model.weights
    distance = "learned" if learned else model.effective_metric_
    weights = model.column_weights_ if learned else {}
    if as_json:
        chosen = {"k": int(k), "kernel": kernel, "distance": distance, "column_weights": weights}
        whole = {"model": type(model).__name__, "rows": model.n_samples_fit_, **chosen}
        evaluation = replace(evaluation, notes=[*advice, *evaluation.notes])
        console.put_json(whole | {"columns": rows, "evaluation": evaluation.to_dict()})
        return
    shown = [row | {"hint": ""} for row in rows[:_MOST_COLUMNS]]
    console.put(replace(summary, rows=shown))
    if len(rows) > len(shown):
        console.put(f"and {len(rows) - len(shown):,} more columns, which --json lists")
    for hint in summary.hints:
        console.put(f"Hint: {console.for_the_shell(hint)}")
    console.put(f"\n{type(model).__name__}: k = {k}, {kernel} kernel, {distance} distance")
    if weights:
        heaviest = [[name, f"{share:.1%}"] for name, share in weights.items()][:_MOST_WEIGHTS]
        console.put(DisplayTable(["column", "share of the distance"], heaviest).text())
    for note in advice:  # on one line, so that its option can be copied
        console.put(f"\nBeware: {note}")
    console.put(f"\n{evaluation}")
