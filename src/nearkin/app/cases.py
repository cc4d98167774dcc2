"""Read the cases that a model is to answer: from a file, in blocks, or typed in."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from nearkin._utils.errors import Message, Setting, counted, notify, numbering_rows, quietly
from nearkin._utils.parallel import spans
from nearkin._utils.typing import Ints, Mask
from nearkin.app.column_options import resolve
from nearkin.app.dating import dating_cells, missing_dates
from nearkin.app.missing import MissingWords
from nearkin.app.option_groups import CaseOptions, RequestError
from nearkin.app.training_file import (
    align,
    fitted_forms,
    fitted_names,
    open_like,
    training_file,
)
from nearkin.core.constraints import Constraints
from nearkin.files.header_detection import unnamed
from nearkin.files.options import ReadOptions
from nearkin.files.reading import TableFile
from nearkin.files.values import ValueReader, clean
from nearkin.table.identifiers import named_like_identifier

if TYPE_CHECKING:
    from nearkin.models.base import NeighbourModel


class CaseBlock(NamedTuple):
    """A block of cases.

    Attributes
    ----------
    cells : DataFrame
        As the file has them, to be copied to the output.
    queries : DataFrame
        As the model needs them.
    own : (rows,) int
        The training row that each case is, or -1.
    numbers : (rows,) int
        Each case's row in the file, from 1.
    done : float
        The share of the file that has been read.
    """

    cells: pl.DataFrame
    queries: pl.DataFrame
    own: Ints
    numbers: Ints
    done: float


class Cases:
    """The cases of one request, from `open_cases`. Iterate `blocks` once.

    Attributes
    ----------
    names : list of str
        The columns of each block's ``cells``.
    identifiers : list of str
        Those of them that label a case.
    """

    def __init__(
        self,
        model: NeighbourModel,
        table: TableFile | pl.DataFrame | None,
        reading: ReadOptions,
        options: CaseOptions,
        are_training_rows: bool,
    ) -> None:
        self._model, self._table, self._options = model, table, options
        self._are_training_rows, self._forms = are_training_rows, fitted_forms(model)
        self._renames: dict[str, str] = {}
        if isinstance(table, TableFile):
            self._renames = align(model, table)
            given = [self._renames.get(name, name) for name in table.names]
        else:
            given = [] if table is None else table.columns
        training = training_file(model)
        self._clean = partial(clean, gaps=training.with_gaps(reading).gaps, levels=training.levels)
        styles = model.metadata_.get("styles", {})
        self._reader = ValueReader(reading, ",", styles, training.conventions)
        texts = self._entered_texts(given, reading)
        # One row of what the user entered, as text and as values. It overrides the table's cells.
        self._entered = pl.DataFrame(
            {name: [text or None] for name, text in texts.items()}, dict.fromkeys(texts, pl.String)
        )
        self._entered_values = self._read(self._reader, self._clean(self._entered))
        self.names = list(dict.fromkeys([*given, *texts]))
        self.identifiers = identifier_columns(model, self.names, given)
        if options.identifiers and not self.identifiers:
            problem = Message("The cases have no identifier column for ", Setting("id"))
            raise ValueError(Message(problem, ". Pick them with ", Setting("row"), "."))

    def blocks(self, most: int) -> Iterator[CaseBlock]:
        """Yield blocks of at most ``most`` cases, then raise the notices that count all of them."""
        options, n_read = self._options, 0
        file = self._table if isinstance(self._table, TableFile) else None
        unmet: dict[object, None] = dict.fromkeys([*options.rows, *options.identifiers])
        missing, overlap = MissingWords(), _TrainingOverlap(self._model)
        for written, cells in self._written_and_cleaned():
            numbers = np.arange(len(cells)) + n_read + 1
            n_read, whole = n_read + len(cells), None
            if options.rows or options.identifiers:
                kept, whole = self._picked(cells, numbers, unmet), cells
                written, cells, numbers = written.filter(kept), cells.filter(kept), numbers[kept]
            if cells.is_empty():
                continue
            unchanged = self._read(file.values if file else self._reader, cells, whole)
            missing.add(written, unchanged, self._forms)
            cells = _overridden(file.to_copy(written) if file else written, self._entered)
            queries = _overridden(unchanged, self._entered_values)
            if self._are_training_rows:
                own = numbers - 1
            else:  # a case that is changed or dated anew is still the training row that it was
                complete = unchanged.width == queries.width
                with numbering_rows(numbers):
                    own = self._model.own_rows(unchanged if complete else queries)
                if whole is not None and complete and (own < 0).any():
                    own = np.where(own < 0, self._own_rows_in_block(whole)[kept], own)
                overlap.add_rows(own)
            overlap.add_entities(queries, own)
            done = file.progress if file else 1.0
            for part in spans(len(cells), most):
                yield CaseBlock(cells[part], queries[part], own[part], numbers[part], done)
        if unmet:
            absent = next(iter(unmet))
            what = f"row {absent}" if isinstance(absent, int) else f"identifier {absent!r}"
            raise ValueError(f"There is no {what} among the table's {counted(n_read, 'row')}.")
        missing.notify()
        overlap.notify()

    def _own_rows_in_block(self, cells: pl.DataFrame) -> Ints:
        """Return the training row that each row is, or -1. Faults in the rows are not reported.

        A few picked cases may equal training rows by chance, where their whole block cannot.
        """
        if not any(name in cells for name in self._model.encoder_.entities_):
            reader = self._table.values if isinstance(self._table, TableFile) else self._reader
            with suppress(ValueError), quietly():
                return self._model.own_rows(self._read(deepcopy(reader), cells))
        return np.full(len(cells), -1)

    def _entered_texts(self, given: list[str], reading: ReadOptions) -> dict[str, str]:
        """Return, by column, what the user entered. Without a table, the rest are empty."""
        model, options = self._model, self._options
        names = list(dict.fromkeys([*fitted_names(model), *given]))
        texts = dating_cells(model, options.as_of, reading) if options.as_of else {}
        for name, text in options.values:
            texts |= dict.fromkeys(resolve([name], names), text)
        if self._table is None:
            labels = [*model.encoder_.identifiers_, *model.encoder_.labels_]
            absent = [name for name in self._forms if name not in texts and name not in labels]
            if absent:
                note_not_given(absent)
            return dict.fromkeys(absent, "") | texts
        if lacking := " and ".join(map(repr, missing_dates(model, [*given, *texts]))):
            problem = f"The table lacks {lacking}. To date cases that have not happened yet, pass "
            raise ValueError(Message(problem, Setting("as_of", "DATE"), "."))
        return texts

    def _written_and_cleaned(self) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """Yield each block of rows as it was written, and with null for each missing value."""
        table = self._table
        if table is None:
            yield self._entered, self._entered_values
        elif isinstance(table, pl.DataFrame):
            yield table, table if self._are_training_rows else self._clean(table)
        else:
            for block in table.written():
                written = block.rename(self._renames)
                yield written, table.clean(written)

    def _read(
        self, reader: ValueReader, cells: pl.DataFrame, whole: pl.DataFrame | None = None
    ) -> pl.DataFrame:
        forms = {name: self._forms.get(name, "text") for name in cells.columns}
        return reader.read(cells, forms, whole)

    def _picked(self, cells: pl.DataFrame, numbers: Ints, unmet: dict[object, None]) -> Mask:
        """Mark the rows that were asked for, and strike those that are found off ``unmet``."""
        kept, wanted = np.isin(numbers, self._options.rows), list(self._options.identifiers)
        met: list[object] = numbers[kept].tolist()
        for name in self.identifiers:
            if name in cells:
                labels = cells[name].cast(pl.String)
                if cells[name].dtype.is_float():  # as pandas saves whole numbers if any is missing
                    whole = labels.str.strip_suffix(".0")
                    labels = labels.zip_with(labels.is_in(wanted).fill_null(False), whole)
                named = labels.is_in(wanted).fill_null(False)
                kept |= named.to_numpy()
                met += labels.filter(named).to_list()
        for one in met:
            unmet.pop(one, None)
        return kept


@contextmanager
def open_cases(
    model: NeighbourModel,
    source: str | pl.DataFrame | None,
    reading: ReadOptions,
    options: CaseOptions,
    are_training_rows: bool = False,
) -> Iterator[Cases]:
    """Open the cases: a file, a frame in memory, or with None the one in ``options.values``.

    With ``are_training_rows``, the source is the training table itself, row for row.
    """
    if source is None and not options.values:
        raise RequestError(
            "Give a TABLE of cases, or type one in with ", Setting("set", "COL=VALUE"), "."
        )
    if isinstance(source, str):
        with open_like(model, source, reading) as table:
            yield Cases(model, table, reading, options, are_training_rows)
    else:
        yield Cases(model, source, reading, options, are_training_rows)


class _TrainingOverlap:
    """Counts the cases that are training rows, or that belong to an entity with training rows."""

    def __init__(self, model: NeighbourModel) -> None:
        self._model, self._entities = model, model.encoder_.entities_
        self._same_row = self._same_entity = 0
        self._matched = np.zeros(len(self._entities), bool)

    def add_rows(self, own: Ints) -> None:
        self._same_row += int((own >= 0).sum())

    def add_entities(self, queries: pl.DataFrame, own: Ints) -> None:
        if self._entities:
            has_other_rows = self._model.entity_rows(queries) > (own >= 0)[:, None]
            self._matched |= has_other_rows.any(0)
            self._same_entity += int(has_other_rows.any(1).sum())

    def notify(self) -> None:
        if self._same_row:
            notify(
                f"Found {counted(self._same_row, 'case')} among the training rows. "
                "No case is its own neighbour.",
                "own rows",
            )
        if self._same_entity:
            names = " or ".join(map(repr, compress(self._entities, self._matched)))
            notify(
                f"For {counted(self._same_entity, 'case')}, the training rows with the "
                f"same {names} are left out, as a case is not its own evidence.",
                "own rows",
            )


def note_not_given(names: list[str]) -> None:
    """Say that the cases have no value for these columns."""
    notify(f"Not given, so taken as missing: {', '.join(names)}.", "not given")


def identifier_columns(model: NeighbourModel, names: list[str], given: list[str]) -> list[str]:
    """Return which of ``names`` label a case; ``given`` are those that came from a table."""
    labels = [*model.encoder_.identifiers_, *model.encoder_.entity_categories_]
    # Only the first column is an index if it has no name. The others are usually empty.
    extra = set(names) - set(fitted_names(model)) - set(map(unnamed, range(1, len(names))))
    identifiers = [
        name for name in names if name in labels or (name in extra and named_like_identifier(name))
    ]
    if identifiers:
        return identifiers
    # A column in which a neighbour must differ names the thing itself: a parcel, a patient.
    differing = dict(Constraints(exclude_same=Constraints.of(model).exclude_same).keys())
    return [name for name in names if name in differing and name in given]


def _overridden(frame: pl.DataFrame, row: pl.DataFrame) -> pl.DataFrame:
    """Give every row of a frame the values of one row, in the columns that it has."""
    return frame.with_columns(column.new_from_index(0, len(frame)) for column in row)
