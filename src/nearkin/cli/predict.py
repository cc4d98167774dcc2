"""``nearkin predict``."""

import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from nearkin.cli.common import console, options
from nearkin.cli.common.cluster import clustered, on_cluster
from nearkin.cli.common.command import Command, check_outputs, examples
from nearkin.files.options import ReadOptions

if TYPE_CHECKING:
    import polars as pl

    from nearkin.cli.common.cases import Block

_BLOCK_ANSWERS = 2**21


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
@click.argument("model_path", metavar="MODEL", type=options.MODEL)
@click.argument("table", type=options.INPUT, required=False)
@options.output
@options.as_json
@options.several("--keep", help="Copy these columns to the output too.")
@click.option("--keep-all", is_flag=True, help="Copy every column to the output.")
@click.option(
    "--coverage",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    metavar="SHARE",
    help="How often an interval or a set of classes is to hold the truth (0.9).",
)
@options.force
@options.threads
@options.cases
@options.reading
@on_cluster
def command(
    model_path: str,
    table: str | None,
    output: str,
    as_json: bool,
    keep: tuple[str, ...],
    keep_all: bool,
    coverage: float | None,
    force: bool,
    threads: int | None,
    asked: options.CaseOptions,
    reading: ReadOptions,
) -> None:
    """Predict each row of a table, or a case that is typed in.

    Rows keep their order and their identifiers. The answer is in the column `prediction`, beside
    the probabilities or the interval. A table of any length is read and written in blocks.
    """
    from nearkin.cli.common.cases import open_cases, open_model
    from nearkin.cli.common.tables import resolve
    from nearkin.files.writing import write_table

    check_outputs([output], [model_path, table], force)
    model = open_model(model_path, threads)
    if coverage and not hasattr(model, "assess"):
        raise ValueError("--coverage needs the default model. `explain` gives a plain one 90%.")
    to_screen = output == "-" and sys.stdout.isatty()
    with (
        open_cases(model, table, reading, asked) as cases,
        console.progress("Predicting", not to_screen) as advance,
    ):
        kept = cases.names if keep_all else [*cases.identifiers, *resolve(keep, cases.names)]
        blocks = cases.blocks(_BLOCK_ANSWERS // model.aggregator_.width + 1)
        frames = _predict(model, blocks, list(dict.fromkeys(kept)), coverage, advance)
        write_table(frames, output, as_json)


def _predict(
    model: Any,
    blocks: Iterator["Block"],
    kept: list[str],
    coverage: float | None,
    advance: Callable[[float, float], None],
) -> Iterator["pl.DataFrame"]:
    """Yield the output block by block, and then count the rows that were short of neighbours."""
    from nearkin.core.constraints import Constraints
    from nearkin.files.values import pick

    warnings.filterwarnings("ignore", r"\d+ of \d+ queries")  # those count one block only
    k = getattr(model, "n_neighbors_", None) or model.n_neighbors
    short: Counter[str] = Counter()
    blank: Counter[str] = Counter()
    for block, answers in _answered(model, blocks, partial(_answer, coverage)):
        short["none"] += int((answers.found == 0).sum())
        short["few"] += int(((answers.found > 0) & (answers.found < k)).sum())
        if not answers.found.all():
            unanswered = block.queries.filter(answers.found == 0)
            blanks = Constraints.of(model).blanks(model.encoder_, unanswered)
            blank += Counter({name: int(rows.sum()) for name, rows in blanks.items()})
        told = _as_frame(model, answers)
        if "upper" in told:
            short["unbounded"] += int(told["upper"].is_infinite().sum())
        copied = pick(block.cells, kept).rename(
            {name: f"input_{name}" for name in kept if name in told}
        )
        yield copied.hstack(told) if kept else told
        advance(block.done, 1)
    if short["few"]:
        rows = console.counted(short["few"], "row")
        console.say(
            f"Note: {rows} had fewer than {k} eligible neighbours, and used those there were."
        )
    if short["none"]:
        reason = "no column has a value that a training row can be compared on"
        if model.training_set_.rules:
            reason = (
                "no training row meets the constraints, or no column has a value. "
                "`nearkin explain` says which"
            )
        console.say(f"Note: No prediction for {console.counted(short['none'], 'row')}: {reason}.")
    if short["unbounded"]:
        console.say(
            "Note: The intervals are infinite, as too few rows were held out to vouch for this "
            "coverage. Lower --coverage, or fit on more rows."
        )
    for name, count in blank.items():
        rows = console.counted(count, "row")
        console.say(f"Note: The constraints need a value for {name}, which is missing in {rows}.")


def _answered(model: Any, blocks: Iterator["Block"], ask: Any) -> Iterator[tuple["Block", Any]]:
    if not clustered():
        return ((block, ask(model, block)) for block in blocks)
    from nearkin.cluster.queries import stream

    return stream(model, ask, blocks)


def _answer(coverage: float | None, model: Any, block: "Block") -> Any:
    if hasattr(model, "assess"):
        level = {"coverage": coverage} if coverage else {}
        return model.assess(block.queries, leave_out=block.own, **level)
    return model.answer(block.queries, leave_out=block.own)


def _as_frame(model: Any, answers: Any) -> "pl.DataFrame":
    import polars as pl

    if hasattr(model, "classes_"):
        position = {name: at for at, name in enumerate(model.classes_.tolist())}
        classes = {name: position[name] for name in model.class_order_.tolist()}
        dtype = pl.Series(list(classes), strict=False).dtype
        columns = {"prediction": pl.Series(answers.predictions.tolist(), dtype=dtype, strict=False)}
        columns |= {f"probability_{name}": answers.values[:, at] for name, at in classes.items()}
    elif answers.values.shape[1] == 1:
        columns = {"prediction": answers.values[:, 0]}
    else:
        names = model.target_names_ or range(answers.values.shape[1])
        columns = {f"prediction_{name}": answers.values[:, at] for at, name in enumerate(names)}
    if getattr(answers, "intervals", None) is not None:
        columns |= {"lower": answers.intervals[:, 0], "upper": answers.intervals[:, 1]}
    if getattr(answers, "class_sets", None) is not None:
        held = [
            pl.when(pl.Series(answers.class_sets[:, at])).then(pl.lit(str(name)))
            for name, at in classes.items()
        ]
        sets = pl.select(pl.concat_str(held, separator="|", ignore_nulls=True)).to_series()
        columns["plausible_classes"] = sets.replace("", None)
    if hasattr(answers, "no_good_neighbour"):
        columns["no_good_neighbour"] = answers.no_good_neighbour
    return pl.DataFrame(columns, nan_to_null=True)
