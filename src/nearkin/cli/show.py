"""``nearkin show``."""

from textwrap import fill

import click

from nearkin.cli.common import console, options
from nearkin.cli.common.cluster import on_cluster
from nearkin.cli.common.command import Command, examples
from nearkin.cli.common.outputs import check_outputs
from nearkin.cli.common.tables import all_digits, write_output

_MOST_COLUMNS = 200
_SHOWN_LEVELS = 8
_NO_SCORE = "The model holds no score. `nearkin evaluate MODEL TABLE` measures one."


@click.command(
    "show",
    cls=Command,
    epilog=examples("show sales.nearkin", "show sales.nearkin --all -o rates.xlsx"),
)
@options.model
@click.option("-o", "--output", type=options.OUTPUT, help="Also write the rates as a table.")
@click.option("--all", "everything", is_flag=True, help="List all the categories and columns.")
@options.as_json
@all_digits
@options.force
@on_cluster
def command(
    model_path: str, output: str | None, everything: bool, as_json: bool, force: bool
) -> None:
    """Say what a model is, and what each difference is worth.

    This gives its target, options, score, rates and columns. A rate has a margin, and the range of
    values over which it was learned.
    """
    from nearkin.app.show import describe_model
    from nearkin.app.training_file import open_predictor

    check_outputs([output], [model_path], force)
    model = describe_model(open_predictor(model_path))
    if output:
        write_output(model.rates_table(), output)
        console.say(f"Wrote the rates to {output}.")
    if as_json:
        console.put_json(model.to_dict())
        return
    width = console.width()
    console.put(fill(model.headline, width, subsequent_indent="  "))
    console.put(f"Options: {model.options or 'the defaults'}")
    console.put(f"\n{model.evaluation or _NO_SCORE}")
    if model.rates is None:
        console.put("\nA plain k-NN makes no adjustments, so it has no rates.")
    else:
        levels = None if everything else _SHOWN_LEVELS
        console.put(f"\nRates\n{model.rates.to_text(levels, width)}")
    columns = model.summary.columns_text(None if everything else _MOST_COLUMNS, "--all")
    console.put(f"\nColumns\n{columns}")
