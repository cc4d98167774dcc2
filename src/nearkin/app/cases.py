"""Read the cases that a model is to answer: from a file, in blocks, or typed in."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from nearkin._utils.errors import Message, Setting, counted, notify
from nearkin._utils.typing import Ints, Mask
from nearkin.app.missing import MissingWords
from nearkin.app.requests import CaseOptions, RequestError
from nearkin.app.tables import resolve
from nearkin.app.training_file import (
    align,
    fitted_forms,
    fitted_names,
    open_like,
    source_columns,
    training_file,
)
from nearkin.core.constraints import Constraints
from nearkin.files.header_detection import unnamed
from nearkin.files.options import ReadOptions
from nearkin.files.reading import TableFile
from nearkin.files.values import ValueReader, clean
from nearkin.table.identifiers import named_like_identifier
from nearkin.table.parsing import read_dates

if TYPE_CHECKING:
    from nearkin.models.base import NeighbourModel

_YEARS = frozenset(range(1800, 2200))
_SAMPLED = 100
_SET = Setting("set", "COL=VALUE")


class CaseBlock(NamedTuple):
    """Some cases.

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
    """The cases of one run. Iterate `blocks` once.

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
        asked: CaseOptions,
        are_training_rows: bool,
    ) -> None:
        self._are_training_rows = are_training_rows
        self._model, self._table, self._asked = model, table, asked
        self._forms, self._renames = fitted_forms(model), {}
        self._typist = ValueReader(reading, ",", model.metadata_.get("styles", {}))
        if isinstance(table, TableFile):
            self._renames = align(model, table)
            given = [self._renames.get(name, name) for name in table.names]
        else:
            given = [] if table is None else table.columns
        known = [*fitted_names(model), *given]
        texts = _dated(model, asked.as_of, reading) if asked.as_of else {}
        for name, text in asked.values:
            texts |= dict.fromkeys(resolve([name], list(dict.fromkeys(known))), text)
        if table is None:
            labels = model.encoder_.identifiers_
            absent = [name for name in self._forms if name not in texts and name not in labels]
            if absent:
                notify(f"Not given, so taken as gaps: {', '.join(absent)}.")
            texts = dict.fromkeys(absent, "") | texts
        elif undated := _undated(model, [*given, *texts]):
            raise ValueError(
                Message(
                    f"The table lacks {' and '.join(map(repr, undated))}. To date cases that "
                    "have not happened yet, pass ",
                    Setting("as_of", "DATE"),
                    ".",
                )
            )
        training = training_file(model)
        self._set = pl.DataFrame(
            {name: [text or None] for name, text in texts.items()}, dict.fromkeys(texts, pl.String)
        )
        typed_in = clean(self._set, training.with_gaps(reading).gaps, training.levels)
        self._typed = self._read(self._typist, typed_in)
        self.names = list(dict.fromkeys([*given, *texts]))
        fitted = set(fitted_names(model))
        labels = [*model.encoder_.identifiers_, *model.encoder_.entity_categories_]
        # Only the first column is an index if it has no name. The others are usually empty.
        spare = set(self.names) - fitted - set(map(unnamed, range(1, len(self.names))))
        self.identifiers = [
            name
            for name in self.names
            if name in labels or (name in spare and named_like_identifier(name))
        ]
        if not self.identifiers:  # what must differ is the thing itself: a parcel, a patient
            own = dict(Constraints(exclude_same=Constraints.of(model).exclude_same).keys())
            self.identifiers = [name for name in self.names if name in own and name in given]
        if asked.identifiers and not self.identifiers:
            problem = Message("The cases have no identifier column for ", Setting("id"))
            raise ValueError(Message(problem, ". Pick them with ", Setting("row"), "."))

    def blocks(self, most: int) -> Iterator[CaseBlock]:
        """Yield blocks of at most ``most`` cases, then say which were training rows."""
        table, own_count, start = self._table, 0, 0
        entities, known_count = self._model.encoder_.entities_, 0
        shared = np.zeros(len(entities), bool)
        unmet: dict[object, None] = dict.fromkeys([*self._asked.rows, *self._asked.identifiers])
        file = table if isinstance(table, TableFile) else None
        whole = table if isinstance(table, pl.DataFrame) else self._set
        missing = MissingWords()
        for written in file.written() if file else [whole]:
            written, numbers = written.rename(self._renames), np.arange(len(written)) + start + 1
            cells = file.clean(written) if file else self._typed if table is None else written
            start += len(cells)
            if self._asked.rows or self._asked.identifiers:
                kept = self._picked(cells, numbers, unmet)
                written, cells, numbers = written.filter(kept), cells.filter(kept), numbers[kept]
            if cells.is_empty():
                continue
            queries = before = self._read(file.values if file else self._typist, cells)
            missing.add(written, queries, self._forms)
            cells = _changed(file.to_copy(written) if file else written, self._set)
            queries = _changed(queries, self._typed)
            # A case that is changed or dated anew is still the training row that it was.
            known = before if before.width == queries.width else queries
            own = numbers - 1 if self._are_training_rows else self._model.own_rows(known)
            own_count += int((own >= 0).sum())
            if entities:
                others = self._model.entity_rows(queries) > (own >= 0)[:, None]
                shared, known_count = shared | others.any(0), known_count + int(others.any(1).sum())
            done = file.progress if file else 1.0
            for at in range(0, len(cells), most):
                part = slice(at, at + most)
                yield CaseBlock(cells[part], queries[part], own[part], numbers[part], done)
        if unmet:
            absent = next(iter(unmet))
            what = f"row {absent}" if isinstance(absent, int) else f"identifier {absent!r}"
            raise ValueError(f"There is no {what} among the table's {counted(start, 'row')}.")
        missing.notify()
        if own_count and not self._are_training_rows:
            notify(
                f"Found {counted(own_count, 'case')} among the training rows. "
                "No case is its own neighbour."
            )
        if known_count:
            names = " or ".join(map(repr, compress(entities, shared)))
            notify(
                f"For {counted(known_count, 'case')}, the training rows with the "
                f"same {names} are left out, as a case is not its own evidence."
            )

    def _read(self, reader: ValueReader, cells: pl.DataFrame) -> pl.DataFrame:
        return reader.read(cells, {name: self._forms.get(name, "text") for name in cells.columns})

    def _picked(self, cells: pl.DataFrame, numbers: Ints, unmet: dict[object, None]) -> Mask:
        kept, wanted = np.isin(numbers, self._asked.rows), list(self._asked.identifiers)
        met: list[object] = numbers[kept].tolist()
        for name in self.identifiers:
            if name in cells:
                labels = cells[name].cast(pl.String)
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
    asked: CaseOptions,
    are_training_rows: bool = False,
) -> Iterator[Cases]:
    """Open the cases: a file, a frame in memory, or with None the one in ``asked.values``.

    With ``are_training_rows``, the source is the training table itself, row for row.
    """
    if source is None and not asked.values:
        raise RequestError("Give a TABLE of cases, or type one in with ", _SET, ".")
    if isinstance(source, str):
        with open_like(model, source, reading) as table:
            yield Cases(model, table, reading, asked, are_training_rows)
    else:
        yield Cases(model, source, reading, asked, are_training_rows)


def _changed(frame: pl.DataFrame, row: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(column.new_from_index(0, len(frame)) for column in row)


def _timed(model: NeighbourModel) -> list[str]:
    """Return the fitted columns by which constraints compare a case's time."""
    constraints = Constraints.of(model)
    timed = [name for name, _ in Constraints(before=constraints.before).keys()]  # noqa: SIM118
    near = [name for name in constraints.within or () if isinstance(name, str)]
    return timed + [name for name in near if model.encoder_.field(name).kind == "date"]


def _undated(model: NeighbourModel, given: list[str]) -> list[str]:
    """Return what ``as_of`` would set, if that is all that the cases lack."""
    dates = [name for name in _timed(model) if model.encoder_.field(name).kind == "date"]
    absent = [name for name in source_columns(model, dates) if name not in given]
    used = source_columns(model, model.encoder_.names_)
    return list(dict.fromkeys(absent)) if {*given, *absent}.issuperset(used) else []


def _dated(model: NeighbourModel, as_of: str, reading: ReadOptions) -> dict[str, str]:
    """Return the cells that date a case: those that constraints look at, or else its one date."""
    order = reading.date_order or model.metadata_.get("styles", {}).get("date_order")
    found = read_dates([as_of], "as of", date_order=order, required=True)
    if found is None or (moment := found.values.item()) is None:
        raise RequestError(Setting("as_of"), f" must be a date such as 2025-03-04; got {as_of!r}.")
    field, timed = model.encoder_.field, _timed(model)
    dates = [name for name in model.encoder_.names_ if field(name).kind == "date"]
    if not timed and len(dates) != 1:
        having = f"the dates {', '.join(dates)}" if dates else "no date column"
        problem = f" dates a case, but the model has {having}. Use "
        raise ValueError(Message(Setting("as_of"), problem, _SET, "."))
    cells: dict[str, object] = {}
    some = model.training_set_.take(np.arange(min(_SAMPLED, model.n_samples_fit_)))
    for column in map(field, timed or dates):
        if column.sources:
            cells |= dict(zip(column.sources, moment.timetuple(), strict=False))
        elif column.kind == "date":
            cells[column.name] = moment
        elif _YEARS.issuperset(filter(None, some[column.name].display())):
            cells[column.name] = moment.year
        else:
            problem = f"{column.name!r} holds no dates or years. Give it with "
            raise ValueError(Message(problem, Setting("set"), "."))
    return {name: str(value) for name, value in cells.items()}
