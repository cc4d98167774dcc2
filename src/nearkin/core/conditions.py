"""Conditions on the training rows' own values, such as ``Sale Terms=Normal`` or ``Beds>=3``."""

import operator
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nearkin._utils.errors import Message, Setting, unknown
from nearkin._utils.typing import Floats, Mask
from nearkin.core.constraints import several
from nearkin.core.row_matching import spelling
from nearkin.table import Column, Table, TableEncoder
from nearkin.table.column import to_days
from nearkin.table.fields import Field, parse_levels
from nearkin.table.kinds import KINDS, Source
from nearkin.table.parsing import comparison_key
from nearkin.table.summaries import Tally

_ORDERINGS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_SIGNS = r"(!=|>=|<=|==|=|>|<)"
_SPELLINGS = (_SIGNS, r"\s(is not|is)\s")
_SYNONYMS = {"==": "=", "is": "=", "is not": "!="}
_WORDS = {
    "=": "is",
    "!=": "is not",
    ">=": "is at least",
    "<=": "is at most",
    ">": "is above",
    "<": "is below",
    "..": "is from",
}
_DATE_WORDS = {">=": "is on or after", "<=": "is on or before", ">": "is after", "<": "is before"}
_MOST_LISTED = 8
_ISO_PERIOD = re.compile(r"\d{4}(-\d\d){0,2}")
_WRITTEN = ("label", "identifier", "two_level", "unordered", "cyclic")  # compared as written


class Condition(NamedTuple):
    """A test of one column. With ``=`` a cell has any of the values, and with ``!=`` none."""

    column: Any
    sign: str
    values: list[Any]

    def test(self, encoder: TableEncoder, table: Table, field: Field) -> tuple[Mask, str]:
        """Return the rows that pass, and the condition in words. ``field`` is its column's."""
        sign, values = self.sign, self.values
        is_text = field.kind in (*_WRITTEN, "ordered", "text") and table[field.name].type == "text"
        known = table[field.name].levels.labels if is_text else []
        text = values[0] if len(values) == 1 else None
        if isinstance(text, str) and comparison_key(text) not in map(comparison_key, known):
            sign, values = _split(
                sign, text, has_lists=field.kind != "date" or not re.search("[a-zA-Z]", text)
            )
        if is_text and sign in ("=", "!="):
            passed = _has_level(table[field.name], field.name, values)
        else:
            field = ordered_field(table, field)
            passed = _compare(read_cells(encoder, table, field), sign, *_periods(field, values))
        verb = (_WORDS | _DATE_WORDS if field.kind == "date" else _WORDS)[sign]
        spelt = ["missing" if _is_blank(one) else spelling(one) for one in values] or ["nothing"]
        if len(spelt) > _MOST_LISTED:
            spelt[_MOST_LISTED - 1 :] = [f"{len(spelt) - _MOST_LISTED + 1:,} other values"]
        words = f"{field.name} {verb} {(' to ' if sign == '..' else ' or ').join(spelt)}"
        return passed ^ (sign == "!="), words


def read_conditions(among: object) -> list[Condition]:
    """Return the conditions of ``among``: a dict by column, a text such as ``"a>=3"``, or texts."""
    if isinstance(among, Mapping):
        return [
            Condition(name, "=", [None] if value is None else several(value))
            for name, value in among.items()
        ]
    conditions = []
    for text in several(among):
        splits = (
            re.split(signs, text, maxsplit=1) for signs in _SPELLINGS if isinstance(text, str)
        )
        parts = next((parts for parts in splits if len(parts) == 3 and parts[0].strip()), None)
        if parts is None:
            raise ValueError(
                f"The filter {text!r} needs a column, a sign and a value, as in 'Terms=Normal', "
                "'Terms!=Family,Partial', 'Beds>=3' or 'Area=1200..1600'."
            )
        name, sign, value = map(str.strip, parts)
        conditions.append(Condition(name, _SYNONYMS.get(sign, sign), [value]))
    return conditions


def kept_field(encoder: TableEncoder, name: Any) -> Field:
    """Return the field of a column whose values the model holds."""
    remedy = Message(
        " To filter on a column that plays no part in the model, fit with ",
        Setting("columns", {name: "label"}),
        ".",
    )
    try:
        field = encoder.field(name)
    except ValueError as error:
        raise ValueError(Message(Message.of(error), remedy)) from None
    if field.kind == "ignore":
        raise ValueError(Message(f"The model does not hold the ignored column {name!r}.", remedy))
    return field


def ordered_field(table: Table, field: Field) -> Field:
    """Return a field that reads a column as numbers or dates, even if the model only shows it."""
    if field.kind in ("number", "date", "ordered", "duration"):
        return field
    if field.kind in _WRITTEN:
        column = table[field.name]
        if column.type in ("number", "date"):
            return Field(field.name, column.type)
        tally = Tally.of(column)
        for kind in "number", "date":
            if reading := parse_levels(tally.levels, field.name, kind, None, tally.counts):
                return Field(field.name, kind, style=reading.style)
    raise ValueError(
        f"Column {field.name!r} holds neither numbers, dates nor ordered categories, so its values "
        "cannot be compared by size."
    )


def read_cells(encoder: TableEncoder, table: Table, field: Field) -> Floats:
    """Return a column as numbers or days, or a place as (rows, 2) degrees; NaN where missing."""
    parts = [kept_field(encoder, name) for name in field.sources] or [field]
    if absent := [part.name for part in parts if part.name not in table.names]:
        raise ValueError(f"The limit on {absent[0]!r} needs the case's own value in that column.")
    sources = [Source(part, table[part.name]) for part in parts]
    if field.sources or field.kind == "place":
        values = KINDS[field.kind].coordinates(field, sources)
    else:
        values = field.numbers(sources[0].column)
    return np.where(np.isinf(values), np.nan, values).astype(float)


def _is_blank(value: object) -> bool:
    return value is None or value == "" or value != value


def _split(sign: str, text: str, has_lists: bool) -> tuple[str, list[Any]]:
    """Read a value that is not a category of its column: it may hold a sign, a range or a list."""
    if sign == "=" and (signed := re.fullmatch(rf"\s*{_SIGNS}\s*(.+)", text)):
        sign, text = _SYNONYMS.get(signed[1], signed[1]), signed[2]
    if sign == "=" and text.count("..") == 1:
        low, high = map(str.strip, text.split(".."))
        return ("..", [low, high]) if low and high else (">=" if low else "<=", [low or high])
    is_one_number = re.fullmatch(r"\D?\d{1,3}(,\d{3})+(\.\d+)?", text)
    if sign in ("=", "!=") and has_lists and not is_one_number:
        return sign, [part.strip() for part in text.split(",")]
    return sign, [text]


def _has_level(column: Column, name: str, values: list[Any]) -> Mask:
    """Mark the cells that are one of the values. A value that no cell has is a mistake."""
    labels, key = column.levels.labels, column.levels.key
    keys = np.array([*map(key, labels), ""], object)  # a missing cell has the code -1
    chosen = np.zeros(len(keys), bool)
    for value in values:
        equal = keys == ("" if _is_blank(value) else key(spelling(value)))
        if not equal.any():
            raise unknown(f"value of {name!r}:", value, labels)
        chosen |= equal
    return np.asarray(chosen[column.values])


def _compare(cells: Floats, sign: str, firsts: Floats, lasts: Floats) -> Mask:
    """Test cells against values that span ``firsts`` to ``lasts``. For ``!=``, mark the equal."""
    if sign in _ORDERINGS:
        return np.asarray(_ORDERINGS[sign](cells, (lasts if sign in (">", "<=") else firsts)[0]))
    if sign == "..":
        firsts, lasts = firsts[:1], lasts[1:]
    passed = np.isnan(cells) & np.isnan(firsts).any()
    for first, last in zip(firsts, lasts, strict=True):
        passed |= (cells >= first) & (cells <= last)
    return np.asarray(passed)


def _periods(field: Field, values: list[Any]) -> tuple[Floats, Floats]:
    """Return the least and the greatest number, as in `read_cells`, that each value stands for.

    They differ for a date, as ``2024``, ``2024-06`` and ``2024-06-30`` each mean a whole period.
    """
    plain = field._replace(
        sources=(), style=field.style or ("." if field.kind == "number" else None)
    )
    firsts, lasts = np.empty((2, len(values)))
    for at, value in enumerate(values):
        try:
            if field.kind == "date" and _ISO_PERIOD.fullmatch(str(value)):
                start = np.datetime64(str(value))
                unit: Any = np.datetime_data(start.dtype)[0]
                first, end = to_days(np.array([start, start + np.timedelta64(1, unit)]))
            else:
                first = plain.numbers(Column.of([value]))[0]
                end = first + 1 if field.kind == "date" and first % 1 == 0 else None
        except ValueError:
            what = "a date, such as 2025-06-30" if field.kind == "date" else "a number"
            raise ValueError(f"The filter on {field.name!r} needs {what}; got {value!r}.") from None
        if np.isinf(first) and field.kind == "ordered":
            raise unknown(f"value of {field.name!r}:", value, field.levels.labels)
        firsts[at], lasts[at] = first, first if end is None else np.nextafter(end, -np.inf)
    return firsts, lasts
