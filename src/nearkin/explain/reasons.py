"""Reasons as plain data, as a table and in words. An Auto model's head computes them."""

from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np

from nearkin._utils.display import DisplayTable, as_given, printable
from nearkin._utils.typing import Floats, Frame, Ints, TableLike
from nearkin.core.aggregation import winning_class
from nearkin.core.fitted import HasSnapshot
from nearkin.core.head import Reasons
from nearkin.distances.points import Points
from nearkin.explain.amounts import plain_formats
from nearkin.table import Table
from nearkin.table.column import for_json
from nearkin.table.export import LIBRARIES, Cells, build_frame

_LONGEST_VALUE = 30
_LEAST_POINTS = 0.0005  # of probability, which is written as 0.1 points


def explained_outputs(model: HasSnapshot, values: Floats) -> Ints:
    """Return which of each query's values to explain: the positive class, or else the likeliest."""
    head, positive = model.snapshot().head, getattr(model, "positive_", None)
    if head is None or head.vote is None:
        return np.zeros(len(values), np.int64)
    if positive is None:
        return np.maximum(winning_class(values), 0)
    return np.full(len(values), head.vote.classes.tolist().index(positive))


def reasons_of(model: HasSnapshot, queries: Points, values: Floats) -> Reasons | None:
    """Return the reasons for some values, whose classes are in the vote's order, if it has any."""
    head = model.snapshot().head
    if head is None or not head.reads_points:
        return None
    return head.reasons(queries, values, explained_outputs(model, values))


def reasons_for_answers(model: HasSnapshot, queries: Points, values: Floats) -> Reasons:
    """Return an Auto model's reasons for values whose classes are in the order of ``classes_``."""
    head = model.snapshot().head
    if head is not None and head.vote is not None:
        values = values[:, np.argsort(np.arange(head.vote.width)[head.vote.sorting])]
    reasons = reasons_of(model, queries, values)
    assert reasons is not None
    return reasons


def reasons_frame(reasons: Reasons, names: list[str], like: TableLike) -> Frame:
    """Return ``base``, a column for each of ``names`` and ``similar_cases``, in a like frame."""
    amounts = dict(zip(reasons.names, reasons.amounts.T, strict=True))
    columns = {"base": Cells(reasons.base)}
    for name in names:
        heading = f"input_{name}" if name in ("base", "similar_cases") else name
        columns[heading] = Cells(amounts[name] if name in amounts else 0 * reasons.base)
    columns["similar_cases"] = Cells(reasons.similar_cases)
    library = type(like).__module__.partition(".")[0]
    frame = build_frame(columns, library if library in LIBRARIES else None)
    return frame.set_axis(cast(Frame, like).index) if library == "pandas" else frame


def reason_records(
    reasons: Reasons, cases: Table, classes: list[str] | None
) -> list[dict[str, Any] | None]:
    """Return each case's reasons as plain values, largest first; None if it has no answer."""
    values, order = _cells(reasons, cases), _largest_first(reasons)
    partners = [{"with": one} if one else {} for one in map(reasons.partners.get, reasons.names)]
    return [
        {
            "class": None if classes is None else classes[reasons.outputs[at]],
            "base": float(reasons.base[at]),
            "columns": [
                {"column": reasons.names[one], "value": values[one][at], "amount": amounts[one]}
                | partners[one]
                for one in order[at].tolist()
                if amounts[one]
            ],
            "similar_cases": float(reasons.similar_cases[at]),
        }
        if np.isfinite(reasons.base[at])
        else None
        for at, amounts in enumerate(reasons.amounts.tolist())
    ]


def reasons_in_words(
    reasons: Reasons,
    cases: Table,
    is_probability: bool,
    count: int,
    spellings: Mapping[str, Callable[[float], str]],
) -> list[list[str | None]]:
    """Return ``count`` lists: each case's largest reason in words, then its next, and so on.

    A probability's reasons say why it is above the typical one, or why below: those that point
    that way come first, and what the similar cases add is one of them. ``spellings`` write the
    numbers of the columns that have a currency or a unit.
    """
    values, order = _cells(reasons, cases), _largest_first(reasons)[:, :count]
    if is_probability:
        values.append([None] * len(cases))
        reasons = reasons._replace(
            names=(*reasons.names, "Similar cases"),
            amounts=np.column_stack([reasons.amounts, reasons.similar_cases]),
        )
        order = _supporting_first(reasons.amounts)[:, :count]
    largest = np.fmax(abs(reasons.base), abs(reasons.amounts).max(1, initial=0))
    formats = [plain_formats(is_probability, size)[1] for size in largest.tolist()]
    words: list[list[str | None]] = [[None] * len(order) for _ in range(count)]
    amounts = np.nan_to_num(np.take_along_axis(reasons.amounts, order, 1)).tolist()
    for at, (form, columns) in enumerate(zip(formats, order.tolist(), strict=True)):
        for rank, (one, amount) in enumerate(zip(columns, amounts[at], strict=True)):
            if form.is_visible(amount):
                name, value = reasons.names[one], values[one][at]
                if name in spellings and isinstance(value, int | float):
                    value = spellings[name](value)
                words[rank][at] = (
                    f"{_label(name, value, reasons.partners.get(name))}, {form.signed(amount)}"
                )
    return words


def reasons_table(record: dict[str, Any], most: int | None = 8) -> DisplayTable | None:
    """Return the way from the typical answer to a record's own; None if it has no reasons."""
    if not (reasons := record.get("reasons")):
        return None
    name, columns, base = reasons["class"], reasons["columns"], reasons["base"]
    amounts = [column["amount"] for column in columns]
    total, change = plain_formats(name is not None, max(map(abs, [base, *amounts])))
    shown = [column for column in columns[:most] if change.is_visible(column["amount"])]
    rows = [["Typical case", total.text(base)]]
    for column in shown:
        mark = " (your setting)" if column["column"] in record.get("user_rates", ()) else ""
        label = _label(column["column"], column["value"], column.get("with"))
        rows.append([label + mark, change.signed(column["amount"])])
    if others := amounts[len(shown) :]:
        rows.append([f"Other columns ({len(others)})", change.signed(sum(others))])
    rows.append(["What similar cases add", change.signed(reasons["similar_cases"])])
    rows.append(["This case", total.text(base + sum(amounts) + reasons["similar_cases"])])
    return DisplayTable(["Reasons", "" if name is None else f"probability of {name}"], rows)


def _largest_first(reasons: Reasons) -> Ints:
    return np.argsort(-abs(reasons.amounts), axis=1, kind="stable")


def _supporting_first(amounts: Floats) -> Ints:
    """Order each row: the amounts with its sum's sign, then the others, each largest first."""
    sizes = abs(amounts)
    supports = (amounts * amounts.sum(1, keepdims=True) > 0) & (sizes >= _LEAST_POINTS)
    return np.lexsort((-sizes, ~supports), axis=1)


def _cells(reasons: Reasons, cases: Table) -> list[list[Any]]:
    """Return the cases' values in each column; None in one that is built from others."""
    return [
        list(map(for_json, cases[name].display())) if name in cases.names else [None] * len(cases)
        for name in reasons.names
    ]


def _label(name: str, value: object, partner: str | None) -> str:
    """Name a column and its value, and the column that it acts with: its sign may be that one's."""
    if value is not None:
        cell = value if isinstance(value, float) else printable(value)
        name = f"{name}: {as_given(cell, _LONGEST_VALUE)}"
    return f"{name} (given {partner})" if partner else name
