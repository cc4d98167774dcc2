"""Decide which rows are held out together when a model is scored."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from nearkin._utils.errors import Message, Setting, listing, notify, quietly
from nearkin._utils.typing import Ints
from nearkin.app.column_options import resolve_one
from nearkin.app.option_groups import ValidationOptions
from nearkin.app.tables import LoadedTable
from nearkin.app.targets import has_targets
from nearkin.core.splitters import CV, TimeOrder
from nearkin.files.values import pick
from nearkin.table import Table, TableEncoder


class Folds(NamedTuple):
    """The ``cv`` and ``groups`` arguments of a fit or an evaluation."""

    cv: CV
    groups: pl.Series | Ints | None


def requested_folds(
    asked: ValidationOptions,
    X: pl.DataFrame,
    columns: Mapping[str, Any] | None,
    targets: Sequence[str],
) -> Folds:
    """Return the folds that the options stand for. ``columns`` may build the date they use."""
    count = int(asked.folds) if asked.folds and asked.folds != "loo" else None
    if asked.time:
        built = {name: how for name, how in (columns or {}).items() if "from" in how}
        name = resolve_one("time", asked.time, list(dict.fromkeys([*X.columns, *built])), targets)
        parts = built[name]["from"] if name in built else [name]
        encoder = TableEncoder({name: built[name]} if name in built else None)
        times = encoder.fit_points(pick(X, parts), keys=[(name, "number")]).keys[:, 0]
        return Folds(TimeOrder(times, count or 5), None)
    if asked.group:
        return Folds(count, X[resolve_one("group", asked.group, X.columns, targets)])
    return Folds("loo" if asked.folds == "loo" else count, None)


def unlisted_groups(source: LoadedTable, targets: Sequence[str]) -> Ints | None:
    """Return a fold group for each labelled row, if an unlisted identifier joins any rows.

    An identifier that ``columns.use`` does not list stays out of the model. Its entity's rows must
    still share a fold, or the score would be too good.
    """
    if source.unlisted is None or not source.unlisted.width:
        return None
    rows = source.unlisted.filter(has_targets(source.frame, targets))
    with quietly():  # an encoder needs one column that is not an identifier
        encoder = TableEncoder().fit(rows.with_row_index("position in the table"))
    if not encoder.entities_:
        return None
    groups = encoder.entity_groups(Table.of(rows))
    if groups:
        joined = listing(map(repr, groups.columns))
        notify(f"For the score, rows were kept together by {joined}.")
    notify(
        Message(
            f"The model does not hold {listing(map(repr, encoder.entities_))}. To leave a "
            "case's own rows out of its answer, list its identifier in ",
            Setting("use"),
            ".",
        )
    )
    return groups.codes if groups else None
