"""Fill a whole table, column by column, and record what was done."""

from collections.abc import Iterator
from numbers import Real
from typing import NamedTuple

import narwhals as nw
import numpy as np
from sklearn.utils import check_random_state

from nearkin._utils.errors import listing
from nearkin._utils.progress import ProgressCallback, tracker
from nearkin._utils.typing import Frame, Ints, TableLike
from nearkin.core.training_set import TrainingSet
from nearkin.models.impute.audit import audit_table, notices
from nearkin.models.impute.cells import ColumnPatch, patched
from nearkin.models.impute.donors import Donors, ImputedColumn, ImputerSettings
from nearkin.table import Column, Field, Levels, Table
from nearkin.table.categories import label
from nearkin.table.fields import CATEGORIES
from nearkin.table.formatting import in_unit

FILLED_KINDS = ("number", "date", "duration", "cyclic", "vector", "empty", *CATEGORIES)
"""The kinds of column whose missing values are filled."""

_OWNER = "KNNImputer"


class Imputation(NamedTuple):
    """What `KNNImputer.impute` did.

    Attributes
    ----------
    table : table
        As from ``transform``, without indicators.
    audit : frame or None
        A line for each missing value, in the input's library if that is a frame: ``row``,
        ``column``, ``value``, ``source``, the number of ``donors``, and the nearest k as
        ``donor_1``, ``distance_1`` and so on. Rows count from 0, with ``_id`` beside each where
        the table has an identifier. ``source`` is "neighbours", or for a fallback "class",
        "column" or "none".
    filled : dict
        How many cells of each column got a value.
    notices : list of str
        What ``transform`` would have warned of.
    """

    table: Frame
    audit: Frame | None
    filled: dict[str, int]
    notices: list[str]


def fill_table(
    training_set: TrainingSet,
    settings: ImputerSettings,
    X: TableLike,
    is_training_table: bool = False,
    audit: bool = False,
    progress: ProgressCallback | None = None,
) -> Imputation:
    """Do as `KNNImputer.impute` does. The training table is not read or encoded a second time."""
    table = with_missing(X, settings.missing_values)
    fields = list(_fillable(training_set, table))
    cases = training_set.table if is_training_table else training_set.encoder.read(table, _OWNER)
    queries = training_set.points if is_training_table else training_set.encode(table)
    missing = [(field, at, np.flatnonzero(cases[field.name].missing())) for field, at in fields]
    missing = [(field, at, rows) for field, at, rows in missing if len(rows)]
    random = check_random_state(settings.random_state) if settings.strategy == "draw" else None
    advance = tracker(progress, sum(len(rows) for *_, rows in missing))
    columns: list[ImputedColumn] = []
    patches, empty, words = [], [], []
    for field, position, rows in missing:
        donors = Donors(training_set, field, settings)
        draws = None if random is None else random.random_sample(len(rows))
        columns.append(donors.fill(queries, rows, draws, audit, advance))
        patches.append(_patch(columns[-1], table, position))
        words += _words_in(table.column(position), patches[-1].rows)
        if not donors.allowed.any():
            empty.append(field.name)
    del queries, table  # before the result takes as much memory again
    result, lines = patched(X, [patch for patch in patches if len(patch.rows)]), None
    pairs = list(zip(columns, patches, strict=True))
    if audit:
        after, k = Table.of(result), min(settings.n_neighbors, training_set.n_rows)
        written = [after.column(patch.position).take(column.rows) for column, patch in pairs]
        lines = audit_table(training_set, cases, columns, written, k).to_frame(_library(X))
    filled = {column.field.name: len(patch.rows) for column, patch in pairs if len(patch.rows)}
    messages = notices(columns, settings.n_neighbors, settings.strategy, empty)
    if unfilled := _incomplete_texts(training_set, cases):
        named = listing(map(repr, unfilled), noun="columns")
        messages.append(f"Missing text is not made up, so it stays missing in {named}.")
    if words:
        named = listing(map(repr, dict.fromkeys(words)), 10, "words")
        messages.append(f"Taken as missing, and filled: {named}.")
    return Imputation(result, lines, filled, messages)


def with_missing(X: TableLike, marker: object) -> Table:
    """Return the table, with a missing value wherever it holds the number or text ``marker``."""
    table = Table.of(X)
    if table.is_sparse:
        raise TypeError(
            "Sparse input cannot be imputed. Pass X.toarray(), with NaN for missing values."
        )
    if not isinstance(marker, str | Real) or marker != marker:
        return table
    columns = [_marked_missing(table.column(at), marker) for at in range(table.shape[1])]
    return Table(table.header, len(table), columns)


def _marked_missing(column: Column, marker: object) -> Column:
    if column.type == "number" and not isinstance(marker, str):
        if not (marked := column.values == marker).any():
            return column
        return column._replace(values=np.where(marked, np.nan, column.values))
    if column.type != "text" or column.levels.is_boolean:
        return column
    code = column.levels.find(Levels([label(marker)]), match_case=True)[0]
    return column._replace(values=np.where(column.values == code, -1, column.values))


def _fillable(training_set: TrainingSet, table: Table) -> Iterator[tuple[Field, int]]:
    """Yield the columns that may be filled, with their positions in ``table``."""
    schema = training_set.encoder.schema_
    for at, position in enumerate(schema.locate(table, _OWNER)):
        if position >= 0 and (field := schema.field(at)).kind in FILLED_KINDS:
            yield field, position


def _patch(imputed: ImputedColumn, table: Table, position: int) -> ColumnPatch:
    """Return a column's new values, with what shows how the user's own cells are written."""
    field, levels = imputed.field, table.column(position).levels
    first_observed = int(np.count_nonzero(imputed.rows == np.arange(len(imputed.rows))))
    return ColumnPatch(
        position,
        *imputed.filled(),
        field.style,
        first_observed if first_observed < len(table) else None,
        in_unit(levels.labels if levels.is_text else (), field.conventions().get("unit")),
        field if field.kind in ("duration", "cyclic") else None,
    )


def _words_in(cells: Column, rows: Ints) -> list[str]:
    """Return the distinct texts, such as "N/A", that some missing cells hold."""
    if not (cells.levels.is_text and len(cells.levels)):
        return []
    texts = (cells.levels.labels[code] for code in np.unique(cells.values[rows]) if code >= 0)
    return [text for text in texts if text.strip()]


def _incomplete_texts(training_set: TrainingSet, cases: Table) -> list[str]:
    names = (field.name for field in training_set.encoder.fields_ if field.kind == "text")
    return [name for name in names if name in cases and cases[name].missing().any()]


def _library(X: TableLike) -> str | None:
    frame = nw.from_native(X, pass_through=True)
    return str(frame.implementation) if isinstance(frame, nw.DataFrame) else None
