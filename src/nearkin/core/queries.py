"""Read a user's rows as queries, and say afterwards which of them were short of neighbours."""

from itertools import compress

import numpy as np

from nearkin._utils.errors import Message, Setting, counted, notify
from nearkin._utils.typing import ColumnLike, Ints, Mask, TableLike
from nearkin.core.exclusion import with_entities
from nearkin.core.source import NeighborSource
from nearkin.distances.points import Points
from nearkin.table import Table


def read_queries(
    source: NeighborSource,
    X: TableLike | None,
    leave_out: ColumnLike | None = None,
    excludes_entities: bool = False,
) -> tuple[Points, Ints | None]:
    """Return encoded queries, and the training row that each may not have as a neighbour, or -1.

    With ``X=None`` the queries are the training rows, each without itself.
    """
    if X is None:
        return source.as_queries(excludes_entities), np.arange(source.n_rows)
    if excludes_entities and (source.encoder.entities_ or source.encoder.counters_):
        table = Table.of(X)
        queries, keys = source.encode(table), source.encoder.entity_keys(table, "nearkin")
        queries = with_entities(queries, keys)
        if leave_out is None:  # a caller that gives it has matched the rows itself
            leave_out = _match_known(source, table, source.entity_rows(keys))
    else:
        queries = source.encode(X)
    if leave_out is None:
        return queries, None
    rows = np.asarray(leave_out)
    whole = rows.dtype.kind in "iu" or not rows.size
    if (
        not whole
        or rows.shape != (queries.n_rows,)
        or np.any((rows < -1) | (rows >= source.n_rows))
    ):
        raise ValueError(
            f"leave_out must hold, for each of the {queries.n_rows} queries, a training row "
            f"below {source.n_rows} or -1; got {rows!r}."
        )
    return queries, rows.astype(np.int64)


def _match_known(source: NeighborSource, table: Table, entity_rows: Ints) -> Ints | None:
    """Report the queries that the training rows know, and return the rows matched by a counter."""
    encoder, leave_out = source.encoder, None
    names = list(compress(encoder.entities_, np.count_nonzero(entity_rows, axis=0)))
    known = np.count_nonzero(entity_rows, axis=1) > 0
    if encoder.counters_ and ((own := source.rows_by_counter(table)) >= 0).any():
        leave_out, names, known = own, names + encoder.counters_, known | (own >= 0)
    if names:
        verb = "has" if known.sum() == 1 else "have"
        message = Message(
            f"{known.sum()} of {counted(len(known), 'query')} {verb} the "
            f"{' or '.join(map(repr, names))} of training rows. Those rows are left out of their "
            "answers, as a case is not its own evidence. To use an entity's history, fit with ",
            Setting("columns", {names[0]: "category"}),
            ".",
        )
        notify(message, "known entity")
    return leave_out


def report_shortage(found: Ints, k: int, constrained: bool, outcome: str) -> None:
    """Raise a notice if some queries had fewer than k eligible rows, and another if some had none.

    Parameters
    ----------
    found : (queries,) int64
        How many neighbours each query has.
    k : int
    constrained : bool
        Whether the model has constraints, which are then named as a possible cause.
    outcome : str
        What became of the queries with no neighbour, such as "Their predictions are missing".
    """
    if not len(found) or found[found.argmin()] >= k:  # argmin costs a fraction of min
        return
    if (few := (found > 0) & (found < k)).any():
        notify(
            f"{_subject_and_verb(few)} fewer than "
            f"{k} eligible training rows. Those there are were used.",
            "shortage",
        )
    if (none := found == 0).any():
        reason = "there is no value in any column that a training row can be compared on"
        if constrained:
            reason = f"no training row meets the constraints, or {reason}"
        notify(
            f"{_subject_and_verb(none)} no neighbour: {reason}. {outcome}; "
            "`explain` gives each one's reason.",
            "shortage",
        )


def _subject_and_verb(marked: Mask) -> str:
    """Start a sentence about some queries, as in "2 of 9 queries, first row 4, have"."""
    verb = "has" if marked.sum() == 1 else "have"
    return f"{marked.sum()} of {counted(len(marked), 'query')}, first row {marked.argmax()}, {verb}"
