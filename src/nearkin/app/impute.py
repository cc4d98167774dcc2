"""Fill a table's missing values from its most similar rows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl

import nearkin
from nearkin._utils.progress import ProgressCallback
from nearkin.app.requests import ImputeRequest
from nearkin.app.written import WrittenTable, read_like, read_whole


class ImputedTable(NamedTuple):
    """A table with its missing values filled in.

    Attributes
    ----------
    written : WrittenTable
        Filled cells are spelled like their column; the others are as the file had them.
    audit : DataFrame or None
        A line for each missing value, with its donors. Rows count from 1.
    filled : mapping
        The number of cells filled in each column.
    notices : sequence of str
        What was done where no donor could be used.
    """

    written: WrittenTable
    audit: pl.DataFrame | None
    filled: Mapping[str, int]
    notices: Sequence[str]


class ImputeJob:
    """A table that is loaded, and an imputer that is ready to `run` on it.

    The two steps let a front end check where the result will go before the long one.

    Attributes
    ----------
    names : list of str
        The result's columns.
    n_rows : int
    """

    def __init__(self, request: ImputeRequest) -> None:
        donors, self._written = read_whole(
            request.donors or request.table, request.reading, request.columns
        )
        self._frame = donors.frame
        self._imputer = nearkin.KNNImputer(
            request.k,
            weights=request.kernel,
            strategy=request.strategy,
            fallback=request.fallback,
            random_state=request.seed,
            **donors.arguments | request.search_arguments(),
        ).fit(donors.frame)
        self._imputer.metadata_ = donors.metadata
        if request.donors:
            self._frame, self._written = read_like(self._imputer, request.table, request.reading)
        self.names = [self._written.renamed.get(name, name) for name in self._frame.columns]
        self.n_rows = len(self._frame)

    def run(self, audit: bool = False, progress: ProgressCallback | None = None) -> ImputedTable:
        """Fill the missing values; with ``audit``, also list each one's donors."""
        result = self._imputer.impute(self._frame, audit=audit, progress=progress)
        written = self._written.filled(self._frame, result.table)
        lines = _audit_as_written(result.audit, written.cells) if result.audit is not None else None
        return ImputedTable(written, lines, result.filled, result.notices)


def _audit_as_written(audit: pl.DataFrame, cells: pl.DataFrame) -> pl.DataFrame:
    """Give each value as the output spells it, and count rows from 1, as the other jobs do."""
    values = audit["value"].cast(pl.String)
    for name in audit["column"].unique():
        if cells[name].dtype == pl.String:
            lines = ((audit["column"] == name) & values.is_not_null()).arg_true()
            values = values.scatter(lines, cells[name].gather(audit["row"].gather(lines)))
    audit = audit.with_columns(values)
    return audit.with_columns(pl.col(r"^(row|drawn|donor_\d+)$").cast(pl.Int64) + 1)
