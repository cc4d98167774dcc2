"""Read the rows of a table for `fit`: learn their encoding, copy them and encode them."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from nearkin._utils.errors import Message, Setting
from nearkin._utils.parallel import spare_threads
from nearkin._utils.typing import Floats, TableLike
from nearkin.core.constraints import Constraints
from nearkin.core.shared_numbers import sharing_numbers
from nearkin.distances import scales_columns
from nearkin.distances.points import Points
from nearkin.search import Rule
from nearkin.table import Table, TableEncoder, unscaled
from nearkin.table.column import LARGEST_EXACT
from nearkin.table.specs import ColumnsArgument, ScaleArgument

UNCONSTRAINED = Constraints()
_64_BIT_INTEGERS = (np.dtype(np.int64), np.dtype(np.uint64))
_FEWEST_STEPS = 2**20  # of a float64, across a column's range
_WIDE = 32  # columns, from which a table shares its numbers with its points


Metric = str | Callable[[Floats, Floats], float]
"""The name of a distance, or a function of two rows."""


class DistanceParameters(Protocol):
    """The parameters of an estimator that describe its distance. `Constraints.of` reads more."""

    metric: Metric
    p: float
    metric_params: dict[str, Any] | None
    algorithm: str
    device: str
    scale: ScaleArgument
    columns: ColumnsArgument
    n_jobs: int | None


class Rows(NamedTuple):
    """A table as read in `fit`, before there is a distance."""

    encoder: TableEncoder
    table: Table
    points: Points
    rules: tuple[Rule, ...]


def read_rows(
    X: TableLike,
    *,
    scale: ScaleArgument = "auto",
    columns: ColumnsArgument = None,
    constraints: Constraints = UNCONSTRAINED,
    n_jobs: int | None = 1,
) -> Rows:
    """Learn a table's encoding, and take a copy of its rows that later edits cannot reach."""
    with spare_threads(n_jobs):
        encoder, table = fit_encoder(X, scale, columns, constraints, n_jobs)
        return encoded_rows(encoder, table, constraints)


def fit_encoder(
    X: TableLike,
    scale: ScaleArgument,
    columns: ColumnsArgument,
    constraints: Constraints,
    n_jobs: int | None,
) -> tuple[TableEncoder, Table]:
    """Take the first step of `read_rows`: return the fitted encoder, and the copy of the rows."""
    given = Table.of(X)
    if given.matrix is not None:
        given = given.copy(n_jobs)
    encoder = TableEncoder(columns=columns, scale=scale)
    keys = constraints.keys()
    encoder.fit(given, keys=keys)
    table = encoder.read(given)
    if table.matrix is None:
        table = table.copy()
    _refuse_inexact_integers(encoder, table, [name for name, form in keys if form == "number"])
    return encoder, table


def encoded_rows(encoder: TableEncoder, table: Table, constraints: Constraints) -> Rows:
    """Take the second step of `read_rows`, perhaps with an encoder that has since been refined."""
    points = encoder.points(table, notify=False)
    return Rows(encoder, held_once(encoder, table, points), points, constraints.rules(encoder))


def held_once(encoder: TableEncoder, table: Table, points: Points) -> Table:
    """Return the table, which if it is wide shares its numbers with the points."""
    return sharing_numbers(encoder, table, points.numbers) if table.shape[1] >= _WIDE else table


def _refuse_inexact_integers(encoder: TableEncoder, table: Table, keys: list[Any]) -> None:
    """Refuse whole numbers so large and so close that float64 would blur their differences."""
    matrix = table.matrix
    if matrix is not None and (
        matrix.dtype not in _64_BIT_INTEGERS or abs(matrix[0]).max() < LARGEST_EXACT
    ):
        return
    for at in range(table.shape[1]):
        values = table.column(at).values
        if values.dtype not in _64_BIT_INTEGERS or abs(float(values[0])) < LARGEST_EXACT:
            continue
        field, value_range = encoder.field(table.names[at]), int(values.max()) - int(values.min())
        compared = field.used or any(encoder.field(key).name == field.name for key in keys)
        step = abs(np.spacing(float(values[0])))
        if field.kind == "number" and compared and 0 < value_range < _FEWEST_STEPS * step:
            raise ValueError(
                Message(
                    f"Column {field.name!r} holds whole numbers such as {values[0]}, which a "
                    "float64 cannot tell apart. Subtract a constant from them or, if they are "
                    "labels, pass ",
                    Setting("columns", {field.name: "identifier"}),
                    ".",
                )
            )


def scale_for(metric: Metric, scale: ScaleArgument) -> ScaleArgument:
    """Settle ``scale="auto"``, which means z-scores only for the Minkowski family."""
    return scale if scales_columns(metric) else unscaled(scale)


def encode_rows(encoder: TableEncoder, expanded: bool, X: TableLike, notify: bool = True) -> Points:
    """Return rows as points; if ``expanded``, as one block with categories one-hot."""
    points = encoder.points(X, notify, "nearkin")
    return one_hot_points(encoder, points) if expanded else points


def one_hot_points(encoder: TableEncoder, points: Points) -> Points:
    """Return points as one block of numbers, with categories one-hot."""
    return Points.of(encoder.expand(points), keys=points.keys)
