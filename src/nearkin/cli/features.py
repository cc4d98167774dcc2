"""``nearkin features``."""

from typing import TYPE_CHECKING, Any

import click

import nearkin
from nearkin.cli.common import console, options
from nearkin.cli.common.command import Command, check_outputs, examples
from nearkin.files.options import ReadOptions

if TYPE_CHECKING:
    import polars as pl


@click.command(
    "features",
    cls=Command,
    epilog=examples(
        "features sales.csv --target price -k 5,20 -o train.csv",
        "features sales.csv listings.csv --target price -k 5,20 -o new.csv",
        "features sales.csv --target price --place home=lat,lon --use home --before sold",
        "features visits.csv --target relapse --group patient",
    ),
)
@click.argument("table", type=options.INPUT)
@click.argument("cases", metavar="[CASES]", type=options.INPUT, required=False)
@click.option("-t", "--target", required=True, metavar="COL", help="The column to be predicted.")
@click.option(
    "-k",
    "--neighbors",
    "ks",
    callback=options.whole_numbers,
    metavar="K",
    help="The numbers of neighbours (3,10,30).",
)
@click.option(
    "--only", metavar="NAMES", help="Make only some of target, spread, distance, class_distance."
)
@click.option(
    "--kernel", default="uniform", metavar="NAME", help="uniform (the default), distance and more."
)
@click.option(
    "--task", type=click.Choice(["class", "value"]), help="What a target of whole numbers holds."
)
@click.option("--folds", type=click.IntRange(2), metavar="N", help="The number of folds (5).")
@click.option("--group", metavar="COL", help="Keep each group of rows in one fold.")
@click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", help="For the folds."
)
@options.output
@options.as_json
@options.force
@options.threads
@options.columns
@options.distance
@options.reading
def command(
    table: str,
    cases: str | None,
    target: str,
    ks: list[int],
    only: str | None,
    kernel: str,
    task: str | None,
    folds: int | None,
    group: str | None,
    seed: int,
    output: str,
    as_json: bool,
    force: bool,
    threads: int | None,
    columns: options.ColumnOptions,
    distance: dict[str, Any],
    reading: ReadOptions,
) -> None:
    """Add columns that describe each row's neighbours, for another model to learn from.

    The table's own features are out of fold, so no row sees its own target; with --before, a row
    sees only earlier ones. Rows with no target, and a table of CASES, see every labelled row.
    """
    import numpy as np

    from nearkin.cli.common import training
    from nearkin.cli.common.preparing import read_like, read_whole
    from nearkin.cli.common.tables import resolve, resolve_targets
    from nearkin.files.writing import write_table

    check_outputs([output], [table, cases], force)
    source, written = read_whole(table, reading, columns, [target, *filter(None, [group])])
    frame, settings = source.frame, source.settings
    [target, *others] = resolve_targets([target], source)
    if others:
        raise click.UsageError("--target takes one column.")
    known = training.has_targets(frame, [target])
    X, y = training.labelled(frame.filter(known) if known.any() else frame, [target])
    if group:
        group = resolve([group], X.columns)[0]
        settings["columns"].setdefault(group, {"kind": "identifier"})
    for_classes = task == "class" if task else training.guess_classes(y)
    y = training.as_classes(y) if for_classes else y
    maker = nearkin.KNNFeatures(
        ks or None,
        features=options.listed(only) or None,
        task="classification" if for_classes else "regression",
        cv=folds,
        weights=kernel,
        random_state=seed,
        n_jobs=threads or -1,
        **settings,
        **distance,
    )
    with console.progress("Searching") as advance:
        if cases:
            maker.fit(X, y).metadata_ = source.metadata
            shown, written = read_like(maker, cases, reading)
            if count := int((maker.own_rows(shown) >= 0).sum()):
                raise ValueError(
                    f"Found {console.counted(count, 'case')} among the training rows, whose own "
                    "targets would reach their features. Leave those out of CASES; without CASES, "
                    "the training rows get features that are out of fold."
                )
            features = maker.transform(shown)
        else:
            labelled = known.to_numpy()
            own = maker.fit_transform(X, y, X[group] if group else None, progress=advance)
            for note in maker.fold_notes_:
                console.say(f"Note: {note}")
            features = np.empty((len(frame), own.shape[1]))
            features[labelled] = own
            if not labelled.all():
                features[~labelled] = maker.transform(frame.filter(~known))
    names = maker.get_feature_names_out().tolist()
    write_table(_beside(written.output(output, as_json), names, features), output, as_json)


def _beside(table: "pl.DataFrame", names: list[str], features: Any) -> "pl.DataFrame":
    import polars as pl

    if taken := [name for name in names if name in table]:
        raise ValueError(
            f"The table already has a column {taken[0]!r}. Features made from features leak the "
            "target, so start from the table without them."
        )
    return table.hstack(pl.DataFrame(dict(zip(names, features.T, strict=True)), nan_to_null=True))
