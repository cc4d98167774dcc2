"""Say what an imputation did: in a few notices, and cell by cell."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nearkin._utils.errors import listing
from nearkin.core.training_set import TrainingSet
from nearkin.models.impute.donors import CLASS, COLUMN, NEIGHBOURS, NONE, SOURCES, ImputedColumn
from nearkin.table import Column, Levels, Table
from nearkin.table.categories import label
from nearkin.table.fields import CATEGORIES


def notices(
    imputed_columns: Sequence[ImputedColumn], k: int, strategy: str, empty: list[str]
) -> list[str]:
    """Return a sentence for each way in which missing values got fewer than k near donors."""
    messages = []
    if empty:
        named = listing(map(repr, empty), noun="columns")
        messages.append(f"No training row has a value in {named}: kept as is.")
    imputed_columns = [imputed for imputed in imputed_columns if imputed.field.name not in empty]

    def tell(masks: list[Any], what: str) -> None:
        marked = [
            (each, int(mask.sum())) for each, mask in zip(imputed_columns, masks, strict=True)
        ]
        counted = [f"{count} in {each.field.name!r}" for each, count in marked if count]
        by_mode = set(CATEGORIES) - ({"ordered"} if strategy == "median" else set())
        kinds = {each.field.kind in by_mode for each, count in marked if count}
        typical = " or ".join("commonest level" if kind else strategy for kind in sorted(kinds))
        if counted:
            value = "a random donor's value" if strategy == "draw" else f"the {typical}"
            messages.append(
                f"Missing values ({listing(counted, noun='columns')}) {what.format(value)}."
            )

    few = [(each.sources == NEIGHBOURS) & (each.counts < k) for each in imputed_columns]
    tell(few, f"had fewer than {k} donors, and those there are were used")
    outcomes = {
        CLASS: "had nothing but their class to match on: the fallback is {} of the class",
        COLUMN: "had no usable donor: the fallback is {} of the whole column",
        NONE: "had no usable donor, and stay missing",
    }
    for source, what in outcomes.items():
        tell([each.sources == source for each in imputed_columns], what)
    return messages


def audit_table(
    training_set: TrainingSet,
    cases: Table,
    imputed_columns: Sequence[ImputedColumn],
    written: Sequence[Column],
    k: int,
) -> Table:
    """Return a line for each missing value of ``cases``; ``written`` are the new cells."""

    def joined(part: str, *shape: int) -> Any:
        parts = [getattr(imputed, part) for imputed in imputed_columns]
        return np.concatenate(parts) if parts else np.empty((0, *shape), int)

    order = np.argsort(joined("rows"), kind="stable")
    identifier = next(iter(training_set.encoder.identifiers_), None)
    columns: dict[str, Any] = {}

    def add_rows(name: str, rows: Any, table: Table) -> None:
        rows = rows[order]
        absent = rows < 0
        columns[name] = np.where(absent, np.nan, rows) if absent.any() else rows
        if identifier is not None and identifier in table:
            names = table[identifier].take(rows).as_text()
            names.values[absent] = -1
            columns[f"{name}_id"] = names

    add_rows("row", joined("rows"), cases)
    column_of = np.repeat(
        np.arange(len(imputed_columns)), [len(imputed.rows) for imputed in imputed_columns]
    )
    columns["column"] = _words(
        column_of[order], [imputed.field.name for imputed in imputed_columns]
    )
    values = [cell if cell is None else label(cell) for part in written for cell in part.display()]
    columns["value"] = Column.of(values).take(order)
    columns["source"] = _words(joined("sources")[order], SOURCES)
    columns["donors"] = joined("counts")[order]
    if any(imputed.drawn is not None for imputed in imputed_columns):
        add_rows("drawn", joined("drawn"), training_set.table)
    donors, distances = joined("donors", k), joined("distances", k)[order]
    for rank in range(k):
        add_rows(f"donor_{rank + 1}", donors[:, rank], training_set.table)
        distance = distances[:, rank]
        columns[f"distance_{rank + 1}"] = np.where(np.isinf(distance), np.nan, distance)
    return Table.of(columns)


def _words(codes: Any, texts: Sequence[str]) -> Column:
    return Column("text", codes.astype(np.int32), Levels(list(texts)))
