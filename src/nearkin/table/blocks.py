"""Join columns into the row-major blocks of `Points`, in pieces that stay in the cache."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.jit import no_columns
from nearkin._utils.parallel import map_tasks, share_out, spans
from nearkin.distances.points import NUMBER_DTYPES

PIECE_ROWS, _PIECE_CELLS = 8192, 2**17


def common_dtype(dtypes: set[np.dtype[Any]]) -> type:
    """Return a small one of the search's dtypes that holds these exactly."""
    if len(dtypes) == 1 and dtypes <= NUMBER_DTYPES:
        return next(iter(dtypes)).type
    for dtype in (np.uint8, np.float32):
        if dtypes and all(np.can_cast(given, dtype) for given in dtypes):
            return dtype
    return np.float64


def side_by_side(columns: Sequence[Any], n_rows: int, dtype: type) -> NDArray[Any]:
    """Return the columns as a row-major block, filled a cache-sized piece at a time."""
    if not columns:
        return no_columns(n_rows, dtype)
    if n_rows <= PIECE_ROWS:
        return np.ascontiguousarray(np.array(columns, dtype).T)
    block: NDArray[Any] = np.empty((n_rows, len(columns)), dtype)

    def fill(span: slice) -> None:
        for start in range(span.start, span.stop, PIECE_ROWS):
            rows = slice(start, min(start + PIECE_ROWS, span.stop))
            block[rows] = np.array([column[rows] for column in columns], dtype).T

    share_out(fill, n_rows, len(columns) * 3e-9)
    return block


def concatenated(parts: list[NDArray[Any]], out: NDArray[Any]) -> NDArray[Any]:
    """Write columns and blocks of columns side by side."""
    blocks = [part if part.ndim > 1 else part[:, None] for part in parts]
    return np.concatenate(blocks, axis=1, out=out, casting="unsafe")


def joined_in_pieces(
    parts: list[Callable[[slice], NDArray[Any]]], n_rows: int
) -> tuple[NDArray[Any], bool]:
    """Join columns and blocks of columns, a cache-sized piece at a time; say if none is infinite.

    Each of the ``parts`` returns its values for some rows.
    """
    firsts = [part(slice(0, 1)) for part in parts]
    width, dtype = (
        sum(first.size for first in firsts),
        common_dtype({first.dtype for first in firsts}),
    )
    block: NDArray[Any] = np.empty((n_rows, width), dtype)

    def fill(rows: slice) -> bool:
        return not np.isinf(concatenated([part(rows) for part in parts], block[rows])).any()

    pieces = spans(n_rows, _PIECE_CELLS // width + 1)
    return block, all(map_tasks(fill, pieces, _PIECE_CELLS * 4e-9))
