"""Read a Parquet table on the workers of a cluster.

A job makes its decisions, such as what the target holds, on a sample. The workers then read
every row as the sample was read.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from nearkin._utils.errors import Message, Setting
from nearkin._utils.parallel import spans
from nearkin._utils.typing import Ints
from nearkin.app.column_options import resolve
from nearkin.app.targets import Labelled, has_targets, note_unlabelled
from nearkin.cluster.connection import ready, task
from nearkin.cluster.partitions import Partitions
from nearkin.files.options import ReadOptions
from nearkin.files.parquet import Dataset
from nearkin.files.reading import TableFile, open_table
from nearkin.files.values import Form, ValueReader, clean, pick
from nearkin.table.identifiers import FILE_ROW

_SHARD_CELLS = 2**24
_SAMPLED_ROWS = 20_000
_MOST_CLASSES = 10_000


class ClusterFile(TableFile):
    """A Parquet table that the workers read, a span of rows each.

    As a `TableFile`, it gives only a sample of its rows, which has every class of the ``targets``.
    """

    def __init__(self, path: str, reading: ReadOptions, targets: Sequence[str] = ()) -> None:
        self._client = ready()
        refusal = ValueError(
            Message(
                f"Workers read Parquet, a file or a folder of them, and {path!r} is neither. "
                "Convert it, or leave out ",
                Setting("cluster"),
                ".",
            )
        )
        if path == "-":
            raise refusal
        with open_table(path, reading) as table:
            if not table.has_types:
                raise refusal
        dataset = Dataset.at(Path(path))
        n_rows = dataset.scan().select(pl.len()).collect().item()
        if not n_rows:
            raise ValueError(f"The file {path!r} has no rows.")
        super().__init__(dataset, reading, {})
        threads = self._client.nthreads()
        rounds = -(-n_rows * len(self.names) // (_SHARD_CELLS * len(threads)))
        self._spans = spans(n_rows, -(-n_rows // (rounds * len(threads))))
        self._written = [task(partial(_read, dataset, span)) for span in self._spans]
        self._parts = [task(partial(clean, gaps=reading.gaps), part) for part in self._written]
        self._step, self._targets = -(-n_rows // _SAMPLED_ROWS), resolve(targets, self.names)

    def written(self) -> Iterator[pl.DataFrame]:
        sample = partial(_sample, self._step, self._targets[:1])
        yield from self._client.compute([task(sample, part) for part in self._parts], sync=True)

    def like(self, sample: pl.DataFrame) -> Partitions:
        """Return all the rows, in the columns and types that the sample was given."""
        forms: dict[str, Form] = {
            name: "number" if dtype.is_numeric() else "date" if dtype.is_temporal() else "text"
            for name, dtype in sample.schema.items()
        }
        styles: dict[str, Any] = self.values.styles
        typed = partial(_typed, replace(self.options, **styles), self.values.conventions, forms)
        pairs = zip(self._spans, self._parts, strict=True)
        return Partitions([task(partial(typed, span), part) for span, part in pairs], list(forms))

    def take(self, names: Sequence[str], rows: Ints) -> pl.DataFrame:
        """Return these columns of some rows, with the cells as the file has them."""
        distinct, picks = np.unique(rows, return_inverse=True)
        wanted = np.split(distinct, np.searchsorted(distinct, [s.stop for s in self._spans[:-1]]))
        jobs = [
            task(partial(_take, span, names, some), part)
            for part, span, some in zip(self._written, self._spans, wanted, strict=True)
            if len(some) or not span.start
        ]
        parts: list[pl.DataFrame] = self._client.compute(jobs, sync=True)
        return pl.concat(parts, how="vertical_relaxed")[picks]

    def known(self, sample: pl.DataFrame) -> pl.DataFrame:
        """Return the sampled rows that have their targets; `labelled` counts all that do not."""
        return _with_targets(self._targets, sample)

    def labelled(self, sample: pl.DataFrame, y: pl.Series | pl.DataFrame) -> Labelled:
        """Return X and y of all the rows, given the ``y`` that was made of the `known` sample."""
        targets, table = self._targets, self.like(sample)
        known = table.map(partial(_with_targets, targets))
        counts = self._client.compute(known.map(len).parts, sync=True)
        note_unlabelled(self._spans[-1].stop - sum(counts), targets)
        names = [name for name in table.columns if name not in targets]
        X = known.map(partial(pick, names=names), names)
        if isinstance(y, pl.DataFrame):
            return Labelled(X, known.map(partial(pick, names=targets)))
        pairs = zip(self.known(sample)[targets[0]].cast(y.dtype), y, strict=True)
        spelled = {given: label for given, label in pairs if given != label}
        labels = known[targets[0]].map(methodcaller("cast", y.dtype))
        return Labelled(X, labels.map(methodcaller("replace", spelled)) if spelled else labels)


def _read(dataset: Dataset, span: slice) -> pl.DataFrame:
    try:
        return dataset.scan().slice(span.start, span.stop - span.start).collect()
    except (OSError, pl.exceptions.PolarsError) as error:
        raise ValueError(
            f"A worker cannot read the table ({str(error).splitlines()[0]}). Each must see the "
            "same files, at the same path."
        ) from None


def _sample(step: int, targets: list[str], cells: pl.DataFrame) -> pl.DataFrame:
    chosen = pl.int_range(len(cells), eager=True) % step == 0
    for name in targets:
        firsts = cells[name].is_first_distinct()
        if firsts.sum() <= _MOST_CLASSES:
            chosen |= firsts
    return cells.filter(chosen)


def _with_targets(targets: list[str], rows: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(has_targets(rows, targets))


def _typed(
    reading: ReadOptions,
    conventions: dict[str, Mapping[str, Any]],
    forms: dict[str, Form],
    span: slice,
    cells: pl.DataFrame,
) -> pl.DataFrame:
    return ValueReader(reading, ",", {}, conventions).read(
        pick(_numbered(span, cells), forms), forms
    )


def _take(span: slice, names: Sequence[str], rows: Ints, cells: pl.DataFrame) -> pl.DataFrame:
    positions: Ints = rows - span.start
    return pick(_numbered(span, cells), names)[positions]


def _numbered(span: slice, cells: pl.DataFrame) -> pl.DataFrame:
    """Give a shard's rows their numbers in the whole file, from 1."""
    if FILE_ROW in cells:
        return cells
    return cells.with_columns(pl.int_range(span.start + 1, span.stop + 1).alias(FILE_ROW))
