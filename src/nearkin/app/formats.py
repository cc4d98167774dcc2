"""Remember how a training file spelled its numbers and dates, to write values in that way."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any

import polars as pl

from nearkin._utils.display import printable
from nearkin.files.reading import TableFile
from nearkin.table.formatting import ANY_DECIMALS, DateFormat, NumberFormat, in_unit

_PROBES = 100
_ANY_MOMENT = datetime(2001, 11, 23, 22, 33, 44)  # shows a format, in place of a row's date


def column_formats(table: TableFile, read: pl.DataFrame, names: Iterable[str]) -> dict[str, Any]:
    """Return, as plain values, the format of each of these columns that is not a plain number."""
    formats: dict[str, Any] = {}
    for name in names:
        dtype, cells = read[name].dtype, table.all_cells[name].drop_nulls()
        if cells.dtype != pl.String or dtype == pl.String:
            continue
        probes = cells.gather_every(len(cells) // _PROBES + 1)
        if not probes.cast(pl.Float64, strict=False).has_nulls():
            continue
        examples = table.to_copy(probes.to_frame()).to_series().to_list()
        if dtype.is_numeric():
            unit = table.values.conventions.get(name, {}).get("unit")
            number = NumberFormat.of(in_unit(examples, unit), table.values.style(name, "decimal"))
            formats[name] = {"number": tuple(number._replace(most_decimals=ANY_DECIMALS))}
        else:
            date = DateFormat.of(examples, table.values.style(name, "date_order"))
            formats[name] = {"date": tuple(date._replace(example=date.write(_ANY_MOMENT)))}
    return formats


def spellings(metadata: Mapping[str, Any]) -> dict[str, Callable[[float], str]]:
    """Return, by column, how to write numbers that had a currency or a unit in training."""
    forms = {
        name: NumberFormat((before, after), (f"-{before}", after), thousands=",")
        for name, (before, after) in metadata.get("currencies", {}).items()
    }
    for name, saved in metadata.get("formats", {}).items():
        if "number" in saved:
            forms[name] = NumberFormat(*saved["number"])
    return {name: form.write for name, form in forms.items()}


def as_in_training(lines: pl.DataFrame, formats: Mapping[str, Any]) -> pl.DataFrame:
    """Spell the ``value_`` columns of an explanation's table as the training file did."""
    columns = []
    for name, saved in formats.items():
        values = lines.get_column(f"value_{name}", default=None)
        if values is None or values.dtype in (pl.String, pl.Null):
            continue
        if "date" in saved:
            values = values.cast(pl.Datetime)
        form = DateFormat(*saved["date"]) if "date" in saved else NumberFormat(*saved["number"])
        distinct = values.drop_nulls().unique()
        spelled = pl.Series(list(map(form.write, distinct)), dtype=pl.String)
        columns.append(values.replace_strict(distinct, spelled, default=None))
    return lines.with_columns(columns)


def decimal_mark(metadata: Mapping[str, Any]) -> str:
    """Return the training file's decimal mark, by which a number such as 1.234 is read."""
    return str(metadata.get("styles", {}).get("decimal", "."))


def cell_text(value: object, decimal: str = ".") -> str:
    """Return a cell as one would type it: in full, with no thousands separator or midnight.

    >>> cell_text(1250.0), cell_text(None), cell_text(datetime(2025, 3, 4))
    ('1250', '', '2025-03-04')
    """
    if isinstance(value, float):
        return f"{value:.12g}".replace(".", decimal)
    return printable(value) if isinstance(value, str | None) else str(value).split(" 00:00:00")[0]
