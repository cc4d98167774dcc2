"""What `add_rows` and `remove_rows` share: reading their arguments, and keeping targets in step."""

from collections.abc import Mapping
from numbers import Integral
from threading import RLock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.errors import Message, Setting, counted, listing
from nearkin._utils.typing import ColumnLike, Floats, Ints
from nearkin.core.aggregation import Aggregator, VoteAggregator
from nearkin.core.checks import check_lengths
from nearkin.core.constraints import several
from nearkin.core.row_matching import spelling
from nearkin.core.source import NeighborSource
from nearkin.core.targets import read_labels, read_values, read_weights, target_names
from nearkin.table import TableEncoder

UPDATING = RLock()
"""Held while rows are added or removed, so that no thread's change is lost. Queries never wait."""


def rows_to_remove(source: NeighborSource, rows: object, identifiers: object) -> Ints:
    """Return the distinct training rows that the arguments of ``remove_rows`` name."""
    listed, n_rows = several(rows), source.n_rows
    if listed and all(isinstance(row, bool | np.bool_) for row in listed):
        if len(listed) != n_rows:
            raise ValueError(f"A mask needs a flag for each of {n_rows} rows; got {len(listed)}.")
        listed = np.flatnonzero(listed).tolist()
    texts = [row for row in listed if isinstance(row, str)]
    numbers = [row for row in listed if not isinstance(row, str)]
    for row in numbers:
        if isinstance(row, bool) or not isinstance(row, Integral) or not 0 <= int(row) < n_rows:
            by_label = " To go by identifier, pass identifiers=."
            raise ValueError(
                f"There is no training row {row}: they are numbered from 0 to {n_rows - 1}."
                + (by_label if source.encoder.identifiers_ else "")
            )
    by_column = identifiers if isinstance(identifiers, Mapping) else {None: identifiers}
    for column, labels in [(None, texts), *by_column.items()]:
        numbers += identified_rows(source, several(labels), column)
    return np.unique(np.array(numbers, np.int64))


def identified_rows(source: NeighborSource, labels: list[Any], column: object = None) -> list[int]:
    """Return all the training rows that carry some identifiers, each of which must be known."""
    wanted = set(map(spelling, labels))
    if not wanted:
        return []
    found = {name: source.labelled(name, wanted) for name in _candidates(source.encoder, column)}
    matching = [name for name, rows in found.items() if rows] or list(found)
    if any(found[name] != found[matching[0]] for name in matching):
        raise ValueError(
            Message(
                f"Those identifiers name different rows in {matching[0]!r} and {matching[1]!r}. "
                "Say which column is meant, as in ",
                Setting("by", matching[0], python=f"identifiers={{{matching[0]!r}: [...]}}"),
                ".",
            )
        )
    if unknown := sorted(wanted.difference(found[matching[0]].values())):
        raise ValueError(
            f"No training row has the {' or '.join(map(repr, matching))} "
            f"{listing(map(repr, unknown))}."
        )
    return list(found[matching[0]])


def _candidates(encoder: TableEncoder, column: object) -> list[str]:
    """Return the identifier columns that may be meant: the one named, or all that label rows."""
    names = encoder.identifiers_
    if not names:
        raise ValueError("The training table has no identifier column. Use row numbers.")
    if column is None:  # a column of row weights is an identifier too, but names no row
        return [name for name in names if name in encoder.entities_ + encoder.counters_] or names
    if (name := encoder.field(column).name) not in names:
        raise ValueError(f"{name!r} is not an identifier. Those are {listing(map(repr, names))}.")
    return [name]


def identifiers_of(source: NeighborSource, rows: Ints, column: bool | str) -> NDArray[Any]:
    """Return the identifiers of a result of ``kneighbors``, with None where it has no row."""
    name = _candidates(source.encoder, None if column is True else column)[0]
    distinct, inverse = np.unique(rows, return_inverse=True)
    real = distinct[distinct < source.n_rows]
    labels = np.full(len(distinct), None)
    labels[: len(real)] = source.take(real)[name].display()
    return labels[inverse.reshape(rows.shape)]


def with_targets(
    old: Aggregator,
    y: ColumnLike,
    sample_weight: ColumnLike | None,
    n_added: int,
    order: ColumnLike | None = None,
    names: tuple[str, ...] = (),
) -> Aggregator:
    """Return the aggregator of more rows. The model's ``order`` and ``names`` describe ``y``."""
    if isinstance(old, VoteAggregator):
        settings = _with_labels(old, y, order)
        check_lengths(n_added, len(settings["labels"]) - len(old.y))
    else:
        values, given = np.column_stack([read_values(y)]), target_names(y)
        check_lengths(n_added, len(values))
        if values.shape[1] != old.width:
            raise ValueError(
                f"y has {counted(values.shape[1], 'column')}, but the model has {old.width}."
            )
        if given and sorted(given) == sorted(names):
            values = values[:, [given.index(name) for name in names]]
        elif any(name in names and name != own for name, own in zip(given, names, strict=False)):
            raise ValueError(
                f"y has the columns {listing(map(repr, given))}, but the model's targets are "
                f"{listing(map(repr, names))}. Give y the same names."
            )
        settings = {"targets": np.concatenate([old.y, values])}
    new = old.using(row_weights=_with_weights(old, sample_weight, n_added), **settings)
    return new.with_range_of(old, new.y[len(old.y) :])


def _with_labels(old: VoteAggregator, y: ColumnLike, order: Any) -> dict[str, Any]:
    strict = old.classes.dtype.kind != "f" or not (old.classes % 1).any()  # refuses fractions
    codes, added = read_labels(y, order, strict)
    both = [old.classes, added]
    if added.dtype.kind != old.classes.dtype.kind:
        both = [part.astype(object) for part in both]
    new_codes, classes = read_labels(np.concatenate(both), order, strict)
    labels = old.labels
    if not np.array_equal(new_codes[: old.width], np.arange(old.width)):
        labels = new_codes[labels]
    return {"labels": np.concatenate([labels, new_codes[old.width + codes]]), "classes": classes}


def _with_weights(old: Aggregator, sample_weight: ColumnLike | None, n_added: int) -> Floats | None:
    """Return the sample weights of the old rows and the added ones; None if neither has any."""
    added = read_weights(sample_weight, n_added)
    if old.row_weights is None and added is None:
        return None
    before = np.ones(len(old.y)) if old.row_weights is None else old.row_weights
    return np.concatenate([before, np.ones(n_added) if added is None else added])


def without_targets(old: Aggregator, rows: Ints, model: object) -> Aggregator:
    """Return the aggregator without some rows, or the classes that only they had.

    A class that the ``model``'s parameters name stays.
    """
    weights = None if old.row_weights is None else np.delete(old.row_weights, rows)
    y = np.delete(old.y, rows[0] if len(rows) == 1 else rows, 0)  # one row needs no mask
    if not isinstance(old, VoteAggregator):
        return old.using(targets=y, row_weights=weights).with_range_of(old, old.y[rows])
    kept = np.ones(old.width, bool)
    if getattr(model, "classes", None) is None:
        named = [getattr(model, "positive", None)]
        named += old.class_weight if isinstance(old.class_weight, Mapping) else []
        for code in np.unique(old.labels[rows]):
            kept[code] = old.classes[code] in named or (y == code).any()
    if not kept.all():
        y = (np.cumsum(kept) - 1).astype(y.dtype)[y]
    return old.using(labels=y, classes=old.classes[kept], row_weights=weights)
