"""Take Dask's frames and arrays apart into blocks of whole rows, and put results together."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any
from uuid import uuid4

import numpy as np
from dask.base import compute
from dask.highlevelgraph import HighLevelGraph
from dask.sizeof import sizeof

from nearkin.cluster.connection import given, task
from nearkin.table.frames import is_dask


@sizeof.register_lazy("polars")  # type: ignore[untyped-decorator]
def _size_polars() -> None:
    """Dask takes a Polars frame for a few bytes, and would move it about freely."""
    import polars as pl

    sizeof.register((pl.DataFrame, pl.Series), lambda frame: frame.estimated_size())


class Partitions:
    """A table or a column as lazy ``parts`` of any library, which estimators take as Dask's own."""

    def __init__(self, parts: Sequence[Any], columns: Sequence[str] = ()) -> None:
        self.parts, self.columns = list(parts), list(columns)

    def __dask_graph__(self) -> Any:
        return task(list, self.parts).__dask_graph__()

    def __getitem__(self, name: str) -> "Partitions":
        return self.map(itemgetter(name))

    def map(self, function: Callable[[Any], Any], columns: Sequence[str] = ()) -> "Partitions":
        """Return a function of each part."""
        return Partitions([task(function, part) for part in self.parts], columns)

    def to_delayed(self, optimize_graph: bool = False) -> list[Any]:
        """Return the parts, as Dask's collections do."""
        return self.parts


def split(data: Any) -> list[Any]:
    """Return the lazy partitions of a collection, each holding whole rows."""
    if hasattr(data, "chunks") and data.ndim > 1:
        data = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
    # Optimising may fuse a table's partitions, and not those of a column taken from it.
    parts = data.to_delayed(optimize_graph=False)
    return list(parts.flat if isinstance(parts, np.ndarray) else parts)


def known_lengths(data: Any) -> list[int] | None:
    """Return the rows in each partition, if they are known without reading it."""
    lengths = getattr(data, "chunks", [[np.nan]])[0]
    return None if np.isnan(lengths).any() else list(lengths)


def lengths(client: Any, data: Any) -> list[int]:
    """Return the rows in each partition."""
    return known_lengths(data) or client.compute([task(len, p) for p in split(data)], sync=True)


def alongside(client: Any, table: Any, column: Any, name: str) -> list[Any]:
    """Return the parts of a column, in memory or not, that go with each partition of a table."""
    count = len(split(table))
    if column is None or np.isscalar(column):
        return [column] * count
    if is_dask(column) and known_lengths(column) is None:
        if len(parts := split(column)) != count:
            raise ValueError(
                f"X has {count} partitions but {name} has {len(parts)}. Take both from one Dask "
                "frame, so that they hold the same rows."
            )
        return parts
    sizes = lengths(client, table)
    if sum(sizes) != len(column):
        raise ValueError(
            f"X has {sum(sizes)} rows but {name} has {len(column)}; they must be the same rows."
        )
    if is_dask(column):
        return split(column.rechunk({0: tuple(sizes)}))
    rows, ends = getattr(column, "iloc", column), np.cumsum(sizes).tolist()
    return [given(rows[end - size : end]) for size, end in zip(sizes, ends, strict=True)]


def no_rows(data: Any) -> Any:
    """Return a table in memory with a collection's columns, and no rows."""
    return np.empty((0, *data.shape[1:]), data.dtype) if hasattr(data, "chunks") else data._meta


def computed(results: Any) -> Any:
    """Bring a tuple of Dask arrays to the client, with one run of what they share."""
    return _like(results, list(compute(*results)))


def joined(results: Sequence[Any]) -> Any:
    """Join arrays end to end; for tuples of them, each field."""
    first = results[0]
    if isinstance(first, tuple):
        return _like(first, [joined(field) for field in zip(*results, strict=True)])
    return None if first is None else np.concatenate(results)


def lazily_joined(results: Sequence[Any], sizes: Sequence[float] | None, model: Any) -> Any:
    """Return `joined` of lazy results as Dask arrays. ``model`` is the result for no rows."""
    import dask.array as da

    if isinstance(model, tuple):
        fields = [[task(itemgetter(at), part) for part in results] for at in range(len(model))]
        pairs = zip(fields, model, strict=True)
        return _like(model, [lazily_joined(parts, sizes, field) for parts, field in pairs])
    if model is None:
        return None
    # Concatenating would drop empty chunks, and the result would no longer fit beside its frame.
    parts = [task(partial(_typed, model.dtype), part) for part in results]
    name, rest = f"answers-{uuid4().hex}", model.shape[1:]
    layer: Any = {(name, at, *[0] * len(rest)): part.key for at, part in enumerate(parts)}
    chunks = tuple(sizes or [np.nan] * len(parts)), *((size,) for size in rest)
    return da.Array(HighLevelGraph.from_collections(name, layer, parts), name, chunks, meta=model)


def _like(model: tuple[Any, ...], fields: list[Any]) -> Any:
    return getattr(model, "_make", tuple)(fields)


def _typed(dtype: Any, values: Any) -> Any:
    """All chunks must have one dtype, so where that cannot hold None, None is masked."""
    if values.dtype == dtype:
        return values
    missing = np.equal(values, np.array(None))
    typed = np.ma.masked_array(np.zeros(values.shape, dtype), missing)
    typed[~missing] = values[~missing]
    return typed
