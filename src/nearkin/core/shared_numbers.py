"""Hold a table's numbers once: its columns as views of the block of numbers that is searched."""

from typing import Any

import numpy as np

from nearkin.table import Table, TableEncoder

Views = list[tuple[int, int]]
"""Pairs of a column's position in a table and the coordinate that it is a view of."""


def sharing_numbers(encoder: TableEncoder, table: Table, numbers: Any) -> Table:
    """Return the table with views of its encoded ``numbers`` where both hold the same values."""
    if table.matrix is not None or not isinstance(numbers, np.ndarray):
        return table
    views = []
    for span in encoder.column_map_.in_block("numbers"):
        at = table.header.exact.get(span.name)
        if at is not None and encoder.field(span.name).kind == table.column(at).type:
            values = table.column(at).values
            alike = values.dtype == numbers.dtype or values.dtype.kind == numbers.dtype.kind == "f"
            if alike and span.width == 1 and values.itemsize >= numbers.itemsize:
                views.append((at, span.in_block.start))
    return with_views(table, numbers, views)


def with_views(table: Table, numbers: Any, views: Views) -> Table:
    """Return the table with some columns' values replaced by views of ``numbers``."""
    return _with_values(table, {at: numbers[:, coordinate] for at, coordinate in views})


def _with_values(table: Table, values: dict[int, Any]) -> Table:
    if not values:
        return table
    columns = [table.column(at) for at in range(table.shape[1])]
    for at in values:
        columns[at] = columns[at]._replace(values=values[at])
    return Table(table.header, len(table), columns)


def without_views(table: Table, numbers: Any) -> tuple[Table, Views]:
    """Return the table with its views of ``numbers`` emptied, and what `with_views` needs."""
    if table.matrix is not None or not isinstance(numbers, np.ndarray) or not numbers.size:
        return table, []
    views, first = [], numbers.ctypes.data
    for at in range(table.shape[1]):
        values = table.column(at).values
        coordinate = (values.ctypes.data - first) // numbers.itemsize
        if values.shape == numbers.shape[:1] and 0 <= coordinate < numbers.shape[1]:
            views.append((at, coordinate))
    return _with_values(table, dict.fromkeys((at for at, _ in views), np.empty(0))), views
