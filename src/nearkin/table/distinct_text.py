"""Read a long column of strings that all differ, as identifiers do, without converting them.

Finding the levels of millions of strings, and making a Python object of each, takes several times
as long as the rest of a fit. Hashes show quickly that each row is a level of its own, and the
strings then stay in Polars' or Arrow's memory until something reads them all. They are hashed
without their outer spaces, and together with the words for a missing value, so the same test shows
that none is such a word.
"""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.jit import frozen, jit
from nearkin._utils.typing import Ints
from nearkin.table.categories import Levels
from nearkin.table.column import Column
from nearkin.table.parsing import MISSING_WORDS

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa

FEWEST_ROWS = 50_000
_PROBED = 256  # first rows, in which a column of categories already repeats
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))  # all that `str.strip` removes
_FNV_OFFSET, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)


class _DeferredLevels(Levels):
    """Strings, none missing, that are converted when needed: ``one`` of them, or ``every`` one."""

    def __init__(
        self, count: int, one: Callable[[int], str], every: Callable[[], NDArray[Any]]
    ) -> None:
        super().__init__([])
        del self.values  # which uncovers the property
        self._count, self._one, self._every = count, one, every
        self.missing = np.zeros(count, bool)

    @cached_property
    def values(self) -> NDArray[Any]:  # type: ignore[override]
        return self._every()

    def __len__(self) -> int:
        return self._count

    def __reduce__(self) -> tuple[Any, ...]:
        return Levels, (self.values,)

    def take(self, kept: NDArray[Any]) -> Levels:
        if "values" in vars(self) or kept.dtype == bool or 16 * len(kept) > len(self):
            return super().take(kept)
        return Levels(list(map(self._one, kept.tolist())))


def distinct_polars_text(series: "pl.Series") -> Column | None:
    """Return the column of a series of strings, if they are many and all differ; else None."""
    import polars as pl

    if len(series) < FEWEST_ROWS or series.null_count() or _repeats(series[:_PROBED].to_list()):
        return None
    kept = series.clone()  # which edits of the user's series do not reach
    levels = _DeferredLevels(len(kept), kept.item, lambda: np.array(kept.to_list(), object))
    tested = kept.str.strip_chars(_SPACES).append(pl.Series(list(MISSING_WORDS)))
    return _if_distinct(tested.hash().to_numpy(), levels)


def distinct_arrow_text(chunks: "pa.ChunkedArray") -> Column | None:
    """Do as `distinct_polars_text` does, for Arrow's strings."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if len(chunks) < FEWEST_ROWS or chunks.null_count or _repeats(chunks[:_PROBED].to_pylist()):
        return None
    kept = pa.concat_arrays(chunks.cast(pa.large_string()).chunks)  # a copy, in one piece
    tested = pa.concat_arrays([pc.utf8_trim(kept, _SPACES), pa.array(MISSING_WORDS, kept.type)])
    (_, starts, data), hashes = tested.buffers(), np.empty(len(tested), np.uint64)
    _hash_strings(frozen(np.frombuffer(starts, np.int64)), frozen(np.frombuffer(data, "B")), hashes)
    levels = _DeferredLevels(
        len(kept), lambda at: kept[at].as_py(), lambda: kept.to_numpy(zero_copy_only=False)
    )
    return _if_distinct(hashes, levels)


def _repeats(cells: list[Any]) -> bool:
    return len(set(cells)) < len(cells)


def _if_distinct(hashes: NDArray[np.uint64], levels: Levels) -> Column | None:
    """Return the column in which each row has its own level, unless two hashes are equal."""
    hashes = np.sort(hashes)
    if (hashes[1:] == hashes[:-1]).any():
        return None
    return Column("text", np.arange(len(levels), dtype=np.int32), levels)


@jit
def _hash_strings(starts: Ints, data: NDArray[np.uint8], hashes: NDArray[np.uint64]) -> None:
    """Write the FNV-1a hash of each string, which is ``data[starts[i] : starts[i + 1]]``."""
    for i in range(len(hashes)):
        digest = _FNV_OFFSET
        for at in range(starts[i], starts[i + 1]):
            digest = (digest ^ np.uint64(data[np.uint64(at)])) * _FNV_PRIME
        hashes[i] = digest
