"""``nearkin ratios``."""

from pathlib import Path
from typing import Any

import click

from nearkin.app.requests import RatiosRequest
from nearkin.cli.common import console, options
from nearkin.cli.common.command import Command, examples
from nearkin.cli.common.outputs import check_outputs
from nearkin.cli.common.tables import all_digits, write_output


@click.command(
    "ratios",
    cls=Command,
    epilog=examples(
        "ratios roll.xlsx --value assessed --price sale_price --by district --trim 3",
        "ratios sales.nearkin --by neighbourhood -o study.xlsx",
        "ratios sales.nearkin new_sales.csv",
    ),
)
@click.argument("source", metavar="TABLE|MODEL", type=options.INPUT)
@click.argument("sales", type=options.INPUT, required=False)
@click.option("--value", metavar="COL", help="The appraised or assessed values.")
@click.option("--price", metavar="COL", help="The sale prices.")
@click.option("--by", metavar="COL", help="Also study each value of this column.")
@click.option(
    "--trim",
    type=click.FloatRange(0, min_open=True),
    metavar="IQRS",
    help="Leave out ratios this many interquartile ranges beyond the quartiles: 1.5 or 3.",
)
@click.option(
    "--standard",
    type=click.Choice(["residential", "homogeneous", "income", "land"]),
    default="residential",
    help="The type of property, for which COD may reach 15 (the default), 10, 20 or 25.",
)
@click.option(
    "--min-sales",
    type=click.IntRange(3),
    default=10,
    metavar="N",
    help="Fewer get no figures (10).",
)
@click.option(
    "-o",
    "--output",
    type=options.OUTPUT,
    help="Write the figures as a table: .xlsx, .csv and more (- for standard output).",
)
@options.as_json
@all_digits
@options.force
@options.threads
@options.reading
def command(
    source: str,
    sales: str | None,
    output: str | None,
    as_json: bool,
    force: bool,
    threads: int | None,
    **fields: Any,
) -> None:
    """Study values against sale prices: median ratio, COD, PRD and PRB.

    Each figure has a 95% interval and is marked against the IAAO's range: for all the sales, by
    group and by price decile. A model is studied on all its training rows, each valued by a fit
    that did not see it, or on a table of SALES.
    """
    from nearkin.app.ratios import ratios
    from nearkin.app.training_file import open_predictor
    from nearkin.files.archive import is_archive

    is_model = Path(source).is_file() and is_archive(Path(source))
    if sales and not is_model:
        raise click.UsageError(f"{source!r} is not a model, so it takes no second table.")
    request = RatiosRequest(table=sales if is_model else source, **fields)
    check_outputs([output], [source, sales], force)
    with console.progress("Valuing", is_model):
        study = ratios(request, open_predictor(source, threads) if is_model else None)
    if output or as_json:
        write_output(study.to_frame(), output or "-", as_json)
    if (output or ("-" if as_json else None)) != "-":
        console.put(study)
