"""Narrow the training rows for one question, with no refit: ``among`` and ``within``.

Both act inside the search. ``among`` becomes the request's mask of allowed rows. ``within`` depends
on each query, so it becomes more constraints, on a second index of the same points.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, Protocol, Self, cast

import numpy as np

from nearkin._utils.errors import Message, Setting
from nearkin._utils.typing import ColumnLike, Floats, Ints, Mask
from nearkin.core.conditions import (
    Condition,
    kept_field,
    ordered_field,
    read_cells,
    read_conditions,
)
from nearkin.core.constraints import Limits, read_limit, several
from nearkin.core.source import NeighborSource
from nearkin.core.training_set import TrainingSet
from nearkin.distances.points import Points
from nearkin.search import Rule
from nearkin.table import Table, TableEncoder
from nearkin.table.fields import Field
from nearkin.table.kinds.date import in_months

Among = Mapping[Any, Any] | str | Iterable[str] | ColumnLike | None
"""Conditions on the training rows, or a flag for each of them."""

Within = Limits | str | list[str | tuple[Any, Any]]
"""How far a neighbour may be, by column. A bare limit is on the model's only place or date."""

KeyChange = Callable[[Table, Floats], Floats]
"""Returns new constraint keys for some training rows, given their table and their present keys."""

_REFUSALS: ContextVar[list[ValueError] | None] = ContextVar("refusals", default=None)


class _Limit(NamedTuple):
    field: Field
    in_months: bool
    rule: Rule

    def keys(self, encoder: TableEncoder, table: Table) -> Floats:
        values = read_cells(encoder, table, self.field)
        return np.column_stack([in_months(values) if self.in_months else values])


class Filters(NamedTuple):
    """The filters of one question, checked against the training rows.

    Attributes
    ----------
    source : NeighborSource
        The model's rows, with the ``limits`` among its constraints.
    allowed : (rows,) bool or None
    limits : tuple
        One for each entry of ``within``.
    descriptions : tuple of str
        Each condition and limit in words, such as "Beds is at least 3".
    """

    source: NeighborSource
    allowed: Mask | None
    limits: tuple[_Limit, ...]
    descriptions: tuple[str, ...]

    @classmethod
    def of(
        cls, source: NeighborSource, among: Among, within: Within, targets: Table | None
    ) -> Self | None:
        """Read the two arguments; None if they ask for nothing. ``among`` may test ``targets``."""
        if not within and _is_empty(among):
            return None
        allowed, descriptions = _allowed_rows(source, among, targets)
        if not within:
            return cls(source, allowed, (), tuple(descriptions))
        if not isinstance(within, Mapping | str | list):
            raise TypeError(f"within must be a dict such as {{'area': '20%'}}; got {within!r}.")
        limits = []
        for entry in within.items() if isinstance(within, Mapping) else several(within):
            name, amount = entry if isinstance(entry, tuple) else ("", entry)
            limits.append(_read_limit(source, name, amount))
            descriptions.append(f"{limits[-1].field.name} is within {amount} of the case's")
        rules = source.rules + tuple(limit.rule for limit in limits)
        rows = under_constraints(source, partial(_append_keys, source.encoder, limits), rules)
        return cls(rows, allowed, tuple(limits), tuple(descriptions))

    def with_keys(self, queries: Points, cases: Table) -> Points:
        """Return the queries with the limits' keys: after the model's own, before the entities'."""
        if not self.limits:
            return queries
        keys = np.hstack([limit.keys(self.source.encoder, cases) for limit in self.limits])
        at = count_keys(self.source.rules) - keys.shape[1]
        return queries._replace(keys=np.hstack([queries.keys[:, :at], keys, queries.keys[:, at:]]))

    def refuse_if_empty(self, found: Ints | Mask) -> None:
        """Raise an error that names the filters, if no query has found a row."""
        refuse_if_empty(found, self.descriptions)


class _InShards(Protocol):
    def with_keys(self, change: KeyChange, rules: tuple[Rule, ...]) -> NeighborSource: ...


def under_constraints(
    source: NeighborSource, change: KeyChange, rules: tuple[Rule, ...]
) -> NeighborSource:
    """Return the same rows under other rules, wherever the rows are kept."""
    if isinstance(source, TrainingSet):
        return source.with_constraints(change(source.table, source.indexed_points.keys), rules)
    return cast(_InShards, source).with_keys(change, rules)


def count_keys(rules: Iterable[Rule]) -> int:
    """Return the number of keys that some rules test."""
    return sum(1 + (rule.kind == "within_km") for rule in rules)


def _append_keys(encoder: TableEncoder, limits: list[_Limit], table: Table, keys: Floats) -> Floats:
    return np.hstack([keys, *(limit.keys(encoder, table) for limit in limits)])


def refuse_if_empty(found: Ints | Mask, descriptions: Iterable[str]) -> None:
    """Raise an error that names some limits, given in words, if no query has found a row."""
    if len(found) and not found.any():
        if (refusals := _REFUSALS.get()) is None:
            raise _no_row_left(descriptions)
        refusals.append(_no_row_left(descriptions))


@contextmanager
def collecting_refusals() -> Iterator[list[ValueError]]:
    """Yield a list that receives the errors of `refuse_if_empty`, which then raises none.

    This is for a caller that asks about one table in several blocks.
    """
    refusals: list[ValueError] = []
    token = _REFUSALS.set(refusals)
    try:
        yield refusals
    finally:
        _REFUSALS.reset(token)


def _is_empty(among: Among) -> bool:
    return among is None or (isinstance(among, dict | list | tuple) and not among)


def _allowed_rows(
    source: NeighborSource, among: Among, targets: Table | None
) -> tuple[Mask | None, list[str]]:
    """Return the rows that pass ``among``, and its conditions in words."""
    if _is_empty(among):
        return None, []
    if not isinstance(among, Mapping | str) and (flags := np.asarray(among)).dtype == bool:
        if flags.shape != (source.n_rows,):
            raise ValueError(
                f"among needs a flag for each of the {source.n_rows} training rows; got the shape "
                f"{flags.shape}."
            )
        tests = [(flags.copy(), f"the row is one of the {flags.sum():,} chosen")]
    else:
        tests = [_test(condition, source, targets) for condition in read_conditions(among)]
    allowed, descriptions = np.ones(source.n_rows, bool), []
    for passed, words in tests:
        allowed &= passed
        descriptions.append(words)
        if not allowed.any():
            raise _no_row_left(descriptions if passed.any() else [words])
    return allowed, descriptions


def _test(condition: Condition, source: NeighborSource, targets: Table | None) -> tuple[Mask, str]:
    """Test a column of the training rows, or else a target."""
    if targets is not None and (at := targets.header.find(condition.column)) is not None:
        if not len(targets):
            raise TypeError(
                f"A model in shards cannot be filtered by its target, {targets.names[at]!r}. "
                "Filter the table before fitting, or fit on a sample in memory."
            )
        return condition.test(source.encoder, targets, Field(targets.names[at], "label"))
    field = kept_field(source.encoder, condition.column)
    table = source.table_of(list(field.sources) or [field.name])
    return condition.test(source.encoder, table, field)


def _no_row_left(descriptions: Iterable[str]) -> ValueError:
    """Return the error for filters, given in words, that no training row passes."""
    return ValueError(
        f"No eligible training row is left where {' and '.join(descriptions)}. Loosen the filter."
    )


def _read_limit(source: NeighborSource, name: Any, amount: Any) -> _Limit:
    """Read an entry of ``within``. An empty name stands for the only column that suits the unit."""
    encoder, (unit, size) = source.encoder, read_limit(name, amount)
    kind = "place" if unit.form == "place" else "date" if unit.of_time else "number"
    if name == "":
        suited = [field.name for field in encoder.fields_ if field.kind == kind and field.used]
        if len(suited) != 1 or kind == "number":
            column = "LATITUDE,LONGITUDE" if kind == "place" else "COLUMN"
            key = tuple(column.split(",")) if kind == "place" else column
            example = Setting("within", f"{column}={amount}", f"within={ {key: amount}!r}")
            problem = f"Say which column is to be within {amount}, as in "
            raise ValueError(Message(problem, example, "."))
        name = suited[0]
    if isinstance(name, tuple | list):
        if len(name) != 2:
            raise ValueError(f"A place is a latitude and a longitude; got {name!r}.")
        parts = tuple(kept_field(encoder, part).name for part in name)
        field = Field(", ".join(parts), "place", sources=parts)
    elif (field := kept_field(encoder, name)).kind != "place":
        field = ordered_field(source.table_of(list(field.sources) or [field.name]), field)
    examples = {"place": "a distance, such as 1km", "date": "a time, such as 6months"}
    if kind != (field.kind if field.kind in examples else "number"):
        needed = examples.get(field.kind, "a number in the column's own units, or a percentage")
        raise ValueError(f"The limit on {field.name!r} must be {needed}; got {amount!r}.")
    return _Limit(field, unit.form == "month", Rule(unit.rule, size))
