"""Add a table's rows to a fitted model, and remove others by their identifiers."""

from __future__ import annotations

from copy import copy
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from nearkin._utils.errors import Message, Setting, counted, notify, numbering_rows
from nearkin._utils.typing import Ints
from nearkin.app.column_options import resolve_one
from nearkin.app.option_groups import RequestError, split_commas
from nearkin.app.requests import UpdateRequest
from nearkin.app.targets import read_labelled
from nearkin.app.training_file import align, open_like, typed_as_fitted
from nearkin.core.row_matching import spelling
from nearkin.core.training_set import in_memory
from nearkin.models.updating import rows_to_remove
from nearkin.table.identifiers import FILE_ROW

if TYPE_CHECKING:
    from nearkin.models.base import NeighbourModel


class Update(NamedTuple):
    """A changed copy of a model, and how many rows came and went."""

    model: NeighbourModel
    n_added: int
    n_removed: int

    def __str__(self) -> str:
        return (
            f"Added {counted(self.n_added, 'row')} and removed {counted(self.n_removed, 'row')}. "
            f"The model has {counted(self.model.n_samples_fit_, 'row')}."
        )


def update(model: NeighbourModel, request: UpdateRequest) -> Update:
    """Return the model with the request's changes. The one that was given stays as it is.

    Identifiers name the rows that were there before, so one request can replace a row.
    """
    if not request.add and not request.remove:
        raise RequestError("Say what to change: ", Setting("add"), " or ", Setting("remove"), ".")
    in_memory(model.training_set_)
    model, before = copy(model), model.n_samples_fit_
    removed = _rows_named(model, request)
    for path in request.add:
        _add_table(model, path, request, removed)
    n_added = model.n_samples_fit_ - before
    return Update(model.remove_rows(removed), n_added, len(removed))


def _rows_named(model: NeighbourModel, request: UpdateRequest) -> Ints:
    """Return the rows to remove. An entry lists several, unless an identifier has that comma."""
    source, labels = model.training_set_, []
    names = model.encoder_.identifiers_
    for entry in request.remove:
        whole = "," not in entry or any(source.labelled(name, {spelling(entry)}) for name in names)
        labels += [entry] if whole else split_commas(entry)
    if names:
        return rows_to_remove(source, (), {request.by: labels})
    return rows_to_remove(source, [int(one) if one.isdecimal() else one for one in labels], ())


def _add_table(model: NeighbourModel, path: str, request: UpdateRequest, removed: Ints) -> None:
    aggregator = getattr(model, "aggregator_", None)
    if aggregator is None:
        if request.row_weight:
            raise RequestError(
                "This model has no targets, so it takes no ", Setting("row_weight"), "."
            )
        with open_like(model, path, request.reading) as table:
            X = typed_as_fitted(model, table, table.all_cells.rename(align(model, table)))
        targets, numbers = [], pl.int_range(1, len(X) + 1, eager=True)
    else:
        rows, numbers = read_labelled(
            model, path, request.reading, request.targets, request.row_weight
        )
        X, targets = rows.X, [rows.y]
    if request.row_weight:
        targets.append(X[resolve_one("row_weight", request.row_weight, X.columns)])
    elif aggregator is not None and aggregator.row_weights is not None:
        problem = "The model's rows have weights. Name the column that holds them with "
        raise ValueError(Message(problem, Setting("row_weight"), "."))
    with numbering_rows(numbers):
        encoder, own = model.encoder_, model.training_set_.own_rows(X)
    if n_repeated := int(np.count_nonzero((own >= 0) & ~np.isin(own, removed))):
        problem = f"The model already has {counted(n_repeated, 'row')} of {path!r}"
        if any(name in X for name in encoder.entities_ + encoder.counters_):
            raise ValueError(
                f"{problem}, with the same identifier and values. Add only new rows, or remove "
                "the old ones in the same command."
            )
        notify(f"{problem} or more, going by their values. They were added again.")
    if FILE_ROW in encoder.identifiers_:  # the numbers go on from the highest so far
        last = int(np.nanmax(model.training_set_.table[FILE_ROW].values))
        X = X.with_columns(pl.int_range(last + 1, last + 1 + len(X)).alias(FILE_ROW))
    with numbering_rows(numbers):
        model.add_rows(X, *targets)
