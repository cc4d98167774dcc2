"""List the rows of a table that are most like each case. No target is needed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, cast

import numpy as np
import polars as pl

from nearkin._utils.errors import numbering_rows
from nearkin._utils.typing import Ints, TableLike
from nearkin.app.cases import CaseBlock, open_cases
from nearkin.app.requests import SimilarRequest
from nearkin.app.result_tables import without_clashes
from nearkin.app.tables import load_table
from nearkin.app.written import WrittenTable
from nearkin.files.reading import open_table
from nearkin.models.knn import NearestNeighbors

_BLOCK_LINES = 2**16
_USUAL_K = 5


@contextmanager
def similar(
    request: SimilarRequest, typed: bool = False
) -> Iterator[tuple[Iterator[pl.DataFrame], dict[str, Any]]]:
    """Yield blocks with a line for each case and neighbour, and the table's metadata.

    The neighbours' cells are copied as the file has them. If the output is ``typed``, as JSON and
    Parquet are, text that loses nothing by it becomes numbers and dates.
    """
    shards = None
    if request.on_cluster:
        from nearkin.app.cluster_file import ClusterFile  # loads Dask

        shards = ClusterFile(request.table, request.reading)
    with nullcontext(shards) if shards else open_table(request.table, request.reading) as file:
        table = load_table(file, request.reading, request.columns)
    cells = table.frame
    if not shards:
        written = WrittenTable(file.to_copy(file.all_written), file, {}).output(typed)
        cells = cells.with_columns(column for column in written if column.name in cells)
    rows = shards.like(table.frame) if shards else table.frame
    take = partial(shards.take, cells.columns) if shards else cells.__getitem__

    k = request.k or max(1, min(_USUAL_K, len(table.frame) - 1))
    arguments: dict[str, Any] = {"scale": "auto"} | table.arguments | request.search_arguments()
    model = NearestNeighbors(k, **arguments).fit(cast("TableLike", rows)).excluding_entities()
    model.metadata_ = table.metadata

    asked = request.cases
    own = not request.queries and bool(asked.rows or asked.identifiers or not asked.values)
    source = (request.table if shards else table.frame) if own else request.queries
    with open_cases(model, source, request.reading, asked, are_training_rows=own) as cases:
        blocks = cases.blocks(_BLOCK_LINES // k + 1)
        if own and not shards:
            blocks = (block._replace(cells=cells[block.numbers - 1]) for block in blocks)
        lines = (_list_neighbours(model, take, block, cases.identifiers) for block in blocks)
        yield lines, table.metadata


def _list_neighbours(
    model: NearestNeighbors,
    take: Callable[[Ints], pl.DataFrame],
    block: CaseBlock,
    identifiers: list[str],
) -> pl.DataFrame:
    """Return a line for each case and neighbour; ``take`` gives the cells of training rows."""
    with numbering_rows(block.numbers):
        distances, rows = model.kneighbors(block.queries, leave_out=block.own)
    case, rank = np.nonzero(rows < model.n_samples_fit_)
    labels = {f"case_{name}": block.cells[name].gather(case) for name in identifiers}
    labels = labels or {"case_row": pl.Series(block.numbers[case])}
    lines = pl.DataFrame({**labels, "rank": rank + 1, "distance": distances[case, rank]})
    return lines.hstack(without_clashes(take(rows[case, rank]), lines.columns, "neighbour_"))
