"""Say what an imputation did: in a few notices, and cell by cell."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nearkin._utils.errors import listing
from nearkin.core.training_set import TrainingSet
from nearkin.models.impute.donors import CLASS, COLUMN, NEIGHBOURS, NONE, SOURCES, Filling
from nearkin.table import Column, Levels, Table
from nearkin.table.categories import label
from nearkin.table.specs import CATEGORIES


def notices(fillings: Sequence[Filling], k: int, strategy: str, empty: list[str]) -> list[str]:
    """Return a sentence for each way in which gaps got less than k near donors."""
    told = []
    if empty:
        named = listing(map(repr, empty), noun="columns")
        told.append(f"No training row has a value in {named}: kept as is.")
    fillings = [filling for filling in fillings if filling.field.name not in empty]

    def tell(marks: list[Any], what: str) -> None:
        marked = [(each, int(mark.sum())) for each, mark in zip(fillings, marks, strict=True)]
        places = [f"{count} in {each.field.name!r}" for each, count in marked if count]
        by_mode = set(CATEGORIES) - ({"ordered"} if strategy == "median" else set())
        kinds = {each.field.kind in by_mode for each, count in marked if count}
        typical = " or ".join("commonest level" if kind else strategy for kind in sorted(kinds))
        if places:
            value = "a random donor's value" if strategy == "draw" else f"the {typical}"
            told.append(f"Gaps ({listing(places, noun='columns')}) {what.format(value)}.")

    few = [(each.sources == NEIGHBOURS) & (each.counts < k) for each in fillings]
    tell(few, f"had fewer than {k} donors, and those there are were used")
    outcomes = {
        CLASS: "had nothing but their class to match on: the fallback is {} of the class",
        COLUMN: "had no usable donor: the fallback is {} of the whole column",
        NONE: "had no usable donor, and stay gaps",
    }
    for source, what in outcomes.items():
        tell([each.sources == source for each in fillings], what)
    return told


def audit_table(
    base: TrainingSet, cases: Table, fillings: Sequence[Filling], written: Sequence[Column], k: int
) -> Table:
    """Return a line for each gap of ``cases``. ``written`` holds what each filling's cells hold."""

    def joined(part: str, *shape: int) -> Any:
        parts = [getattr(filling, part) for filling in fillings]
        return np.concatenate(parts) if parts else np.empty((0, *shape), int)

    order = np.argsort(joined("rows"), kind="stable")
    identifier = next(iter(base.encoder.identifiers_), None)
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
    homes = np.repeat(np.arange(len(fillings)), [len(filling.rows) for filling in fillings])
    columns["column"] = _words(homes[order], [filling.field.name for filling in fillings])
    values = [cell if cell is None else label(cell) for part in written for cell in part.display()]
    columns["value"] = Column.of(values).take(order)
    columns["source"] = _words(joined("sources")[order], SOURCES)
    columns["donors"] = joined("counts")[order]
    if any(filling.drawn is not None for filling in fillings):
        add_rows("drawn", joined("drawn"), base.table)
    donors, distances = joined("donors", k), joined("distances", k)[order]
    for place in range(k):
        add_rows(f"donor_{place + 1}", donors[:, place], base.table)
        apart = distances[:, place]
        columns[f"distance_{place + 1}"] = np.where(np.isinf(apart), np.nan, apart)
    return Table.of(columns)


def _words(codes: Any, words: Sequence[str]) -> Column:
    return Column("text", codes.astype(np.int32), Levels(list(words)))
