"""The options that several commands take. Each group becomes one field of a request."""

import json
import re
from os import PathLike
from typing import Any

import click

from nearkin._utils.errors import Message
from nearkin.app.option_groups import (
    SEPARATOR_NAMES,
    CaseOptions,
    ColumnOptions,
    DistanceOptions,
    RequestError,
    ValidationOptions,
    split_commas,
)
from nearkin.cli.common.command import Decorator, group
from nearkin.files.options import ReadOptions

_MOST_KS = 10_000


class _NamedFile(click.Path):
    """An output that cannot go to standard output."""

    def convert(
        self, value: str | PathLike[str], param: click.Parameter | None, ctx: click.Context | None
    ) -> str | bytes | PathLike[str]:
        if value == "-":
            self.fail("This needs a file's name, not -.", param, ctx)
        return super().convert(value, param, ctx)


INPUT = click.Path(exists=True, allow_dash=True)
MODEL = click.Path(exists=True, dir_okay=False)
OUTPUT = click.Path(dir_okay=False, readable=False, allow_dash=True)
OUTPUT_FILE = _NamedFile(dir_okay=False, readable=False)


class _Pair(click.ParamType):  # type: ignore[type-arg]  # generic only in recent versions
    name = "COL=VALUE"

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[str, str]:
        name, sign, setting = value.partition("=")
        if not (sign and name.strip()):
            self.fail(f"{value!r} needs a name, then =, then a value.", param, ctx)
        return name.strip(), setting.strip()


def _limits(ctx: click.Context, param: click.Parameter, texts: list[str]) -> list[tuple[str, str]]:
    """Read COL=LIMIT, or a limit alone, which gets an empty name."""
    return [(name.strip(), limit) for name, _, limit in (text.rpartition("=") for text in texts)]


def pairs(*names: str, metavar: str, help: str) -> Decorator:
    """Return an option that may be repeated, each time as NAME=VALUE."""
    return click.option(*names, type=_Pair(), multiple=True, metavar=metavar, help=help)


def several(*names: str, help: str) -> Decorator:
    """Return an option that names columns: repeated, or with commas between them."""
    return click.option(*names, multiple=True, metavar="COLS", help=help)


def whole_numbers(ctx: click.Context, param: click.Parameter, text: str | None) -> list[int]:
    """Read ``5``, ``1..25`` or ``1,3,5``."""
    found: set[int] = set()
    for part in split_commas(text):
        ends = re.fullmatch(r"(\d+)(?:(?:\.\.|[-:])(\d+))?", part)
        span = range(int(ends[1]), int(ends[2] or ends[1]) + 1) if ends else range(0)
        if not span or not span.start or span.stop - span.start > _MOST_KS:
            raise click.BadParameter(
                f"{text!r} is not a count such as 5, a list such as 1,3,5, or a range such as "
                f"1..25 of at most {_MOST_KS:,} values."
            )
        found.update(span)
    return sorted(found)


def _json_object(ctx: click.Context, param: click.Parameter, text: str | None) -> dict[str, Any]:
    try:
        return {**json.loads(text or "{}")}
    except (ValueError, TypeError):
        raise click.BadParameter('It must be JSON such as {"age": {"scale": 100}}.') from None


def _reading(separator: str | None, names: str | None, **rest: Any) -> ReadOptions:
    separator = SEPARATOR_NAMES.get(separator or "", separator)
    try:
        return ReadOptions(separator=separator, names=tuple(split_commas(names)), **rest)
    except ValueError as error:
        raise RequestError(Message.of(error)) from None


def seed(help: str) -> Decorator:
    """Return the option ``--seed``."""
    return click.option(
        "--seed", type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", help=help
    )


output = click.option(
    "-o",
    "--output",
    type=OUTPUT,
    default="-",
    help="Write here, not to standard output: .csv, .tsv, .xlsx, .parquet or .json, and .gz.",
)
model = click.argument("model_path", metavar="MODEL", type=MODEL)
targets = click.option(
    "-t", "--target", "targets", multiple=True, metavar="COL", help="If not named as in training."
)
task = click.option(
    "--task",
    type=click.Choice(["class", "value"]),
    help="Whether whole numbers are classes or values.",
)
positive = click.option("--positive", metavar="CLASS", help="The class that counts as the event.")
kernel = click.option(
    "--kernel", default="uniform", metavar="NAME", help="uniform (the default), distance and more."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Write the result as JSON.")
force = click.option("--force", is_flag=True, help="Replace any file, not just an earlier output.")
report = click.option(
    "--report", type=OUTPUT_FILE, metavar="FILE.html", help="Also write a web page."
)
rates = pairs(
    "--rate",
    "rates",
    metavar="COL=RATE",
    help="Your own rate, with no refit: area=45, sold=0.5%/month, or up, down or off.",
)
device = click.option(
    "--device",
    type=click.Choice(["cpu", "cuda"], case_sensitive=False),
    help="Search on the CPU (the default) or on an NVIDIA GPU, with the same answers.",
)
threads = click.option(
    "--threads", type=click.IntRange(1), metavar="N", help="Threads to search on; all by default."
)
where = click.option(
    "--where",
    multiple=True,
    metavar="COL=VALUE",
    help="Use only the training rows that pass: Terms=Normal, 'Beds>=3', 'Type!=Condo,Duplex'.",
)
within = click.option(
    "--within",
    multiple=True,
    callback=_limits,
    metavar="COL=LIMIT",
    help="Use only the training rows this near the case: area=20%, sold=6months, or just 1km.",
)

reading = group(
    "reading",
    "Reading the table (worked out from the file unless given)",
    _reading,
    click.option("--decimal", type=click.Choice(".,"), help="The decimal mark, as in 1,234."),
    click.option(
        "--date-order", type=click.Choice(["dmy", "mdy"]), help="Day or month first in 03/04/2025."
    ),
    click.option("--gap", "gaps", multiple=True, metavar="WORD", help="A word for no value."),
    click.option("--sheet", metavar="NAME", help="The workbook's sheet."),
    click.option("--skip", type=click.IntRange(0), metavar="N", help="Lines above the table."),
    click.option("--header/--no-header", default=None, help="Whether the first row has names."),
    click.option("--names", metavar="A,B,C", help="Names for all the columns."),
    click.option("--separator", metavar="CHAR", help="Between cells: one character, tab or space."),
    click.option("--encoding", metavar="NAME", help="Such as cp1251."),
)


columns = group(
    "columns",
    "Columns and constraints (each may be repeated)",
    ColumnOptions,
    several("--ignore", help="Leave these columns out, of the model file too."),
    several("--use", help="Leave all but these out, of the model file too."),
    several("--show", help="Show these beside neighbours and filter on them; they play no part."),
    pairs(
        "--kind",
        "kinds",
        metavar="COL=KIND",
        help="number, category, date, duration, cyclic:PERIOD, text, vector or identifier.",
    ),
    pairs("--levels", metavar="COL=A,B,C", help="Ordered levels, lowest first."),
    pairs(
        "--weight", "weights", metavar="COL=W", help="Multiply the column's part in the distance."
    ),
    pairs("--place", "places", metavar="NAME=LAT,LON", help="Make one place of two columns."),
    pairs("--date", "dates", metavar="NAME=YEAR,MONTH", help="Make one date of several columns."),
    click.option(
        "--columns",
        "more",
        callback=_json_object,
        metavar="JSON",
        help="Any other setting, as in Python's columns=.",
    ),
    pairs("--rate", "rates", metavar="COL=RATE", help="Your own: area=45 or sold=0.5%/month."),
    several("--rises", help="More of these never lowers an adjustment."),
    several("--falls", help="More of these never raises an adjustment."),
    several("--no-adjust", help="Make no adjustment for these; they still choose the neighbours."),
    several("--match", help="Neighbours have the case's value here."),
    several("--before", help="Neighbours are earlier here: sold, or by at least sold=7days."),
    several("--exclude-same", help="Neighbours have another value here."),
    pairs(
        "--within",
        metavar="COL=LIMIT",
        help="Neighbours are this near: area=20%, sold=12months, lat,lon=1km.",
    ),
)


distance = group(
    "distance",
    "A distance of your own choice",
    DistanceOptions,
    click.option(
        "--distance",
        "metric",
        metavar="NAME",
        help="euclidean (the default), manhattan, chebyshev, gower, cosine, mahalanobis and more.",
    ),
    click.option("--power", "p", type=float, metavar="P", help="The Minkowski power."),
    click.option(
        "--scale",
        metavar="NAME",
        help="zscore (the default), minmax, robust, none, or the presets mccaffrey and zscore_all.",
    ),
)


validation = group(
    "validation",
    "Holding rows out for the score",
    ValidationOptions,
    click.option("--folds", metavar="N", help="The number of folds (5), or loo to leave one out."),
    click.option("--group", metavar="COL", help="Hold out whole groups of rows."),
    click.option("--time", metavar="COL", help="Predict later rows from earlier ones."),
)


cases = group(
    "cases",
    "Cases",
    CaseOptions,
    pairs(
        "--set",
        "values",
        metavar="COL=VALUE",
        help="Type in one case, whose other columns are missing; or change a column of a table.",
    ),
    click.option(
        "--as-of", metavar="DATE", help="Date the cases, which may not have happened yet."
    ),
    click.option(
        "--row",
        "rows",
        callback=whole_numbers,
        metavar="N",
        help="Only these rows, from 1 below the header: 7, 1..5 or 2,9.",
    ),
    click.option("--id", "identifiers", multiple=True, metavar="ID", help="Only this identifier."),
)
