"""Search, sort and page through a model's training rows, or through a file that it has scored."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from nearkin._utils.errors import counted, quietly, unknown
from nearkin._utils.progress import ProgressCallback
from nearkin.app.cases import open_cases
from nearkin.app.formats import cell_text, decimal_mark
from nearkin.app.predict import predict
from nearkin.app.requests import PredictRequest
from nearkin.app.training_file import align, fitted_forms, needed_columns, open_like
from nearkin.files.options import ReadOptions
from nearkin.files.values import pick
from nearkin.table import Column
from nearkin.table.fields import CATEGORIES

if TYPE_CHECKING:
    from nearkin.models.predictors import Predictor

PAGE_ROWS = 25

_BLOCK_CASES = 2**16


class RowPage(NamedTuple):
    """One page of a table.

    Attributes
    ----------
    rows : DataFrame
    positions : list of int
        Where each row is in the whole table, from 0.
    number, n_pages : int
        This page's number, from 1, and the last one's.
    n_found : int
        The rows on all the pages.
    """

    rows: pl.DataFrame
    positions: list[int]
    number: int
    n_pages: int
    n_found: int


def page_of_rows(
    table: pl.DataFrame,
    number: int = 1,
    search: str = "",
    sort: str = "",
    descending: bool = False,
    keys: pl.DataFrame | None = None,
) -> RowPage:
    """Return a page of the rows that hold every word of ``search``, in any letter case.

    Text and whole numbers are searched. Where ``keys`` has the column to ``sort`` by, its values
    give the order: they may be the numbers that the table has as text.
    """
    positions = pl.int_range(len(table), eager=True)
    for word in search.split():
        positions = positions.filter(_holding(word, table, positions))
    if sort:
        if sort not in table:
            raise unknown("column", sort, table.columns)
        values = (keys if keys is not None and sort in keys else table)[sort].gather(positions)
        order = pl.DataFrame({"value": values, "position": positions}).sort(
            "value", "position", descending=[descending, False], nulls_last=True
        )
        positions = order["position"]
    n_pages = max(1, -(-len(positions) // PAGE_ROWS))
    number = min(number, n_pages)
    shown = positions.slice((number - 1) * PAGE_ROWS, PAGE_ROWS)
    return RowPage(table[shown], shown.to_list(), number, n_pages, len(positions))


def _holding(word: str, table: pl.DataFrame, positions: pl.Series) -> pl.Series:
    """Mark which of some rows have a word in one of their cells."""
    pattern, found = f"(?i){pl.escape_regex(word)}", pl.repeat(False, len(positions), eager=True)
    for column in table:
        is_text = column.dtype in (pl.String, pl.Categorical, pl.Enum)
        if is_text or (column.dtype.is_integer() and word.isdecimal()):
            cells = column if len(positions) == len(column) else column.gather(positions)
            found |= cells.cast(pl.String).str.contains(pattern).fill_null(False)
    return found


class CaseField(NamedTuple):
    """A column that a case has a value in, and the values that the training rows have there.

    Attributes
    ----------
    name, kind : str
    levels : list of str
        Those of a category.
    lowest, highest : str
        The range of a number or a date; otherwise empty.
    """

    name: str
    kind: str
    levels: list[str]
    lowest: str = ""
    highest: str = ""


class TrainingRows:
    """A model's training rows, for a user to find one, or to type a case that is like them."""

    def __init__(self, model: Predictor) -> None:
        self._model = model

    def text_of(self, value: object) -> str:
        """Return a value as it must be typed for this model, with its table's decimal mark."""
        return cell_text(value, decimal_mark(self._model.metadata_))

    @cached_property
    def fields(self) -> list[CaseField]:
        """The columns of a case: the identifiers, and those that the model has a use for."""
        model, fields = self._model, []
        table = model.training_set_.table
        for name in fitted_forms(model):
            field = model.encoder_.field(name)
            entry = CaseField(name, field.kind, [])
            if field.kind in CATEGORIES:
                entry = entry._replace(levels=field.levels.labels)
            elif field.kind in ("number", "date") and name in table:
                values = field.numbers(table[name])
                if len(known := values[~np.isnan(values)]):
                    ends = np.array([known.min(), known.max()])
                    shown = Column("date" if field.kind == "date" else "number", ends).display()
                    entry = CaseField(name, field.kind, [], *map(self.text_of, shown))
            fields.append(entry)
        return fields

    @cached_property
    def listing(self) -> pl.DataFrame:
        """All the rows: their identifiers and labels, their targets, and then the other columns."""
        model = self._model
        frame: pl.DataFrame = model.training_set_.table.to_frame("polars")
        names = [field.name for field in self.fields if field.name in frame]
        first = [
            name for name in names if model.encoder_.field(name).kind in ("identifier", "label")
        ]
        y = model.aggregator_.y.reshape(len(frame), -1)
        columns = [model.classes_[y[:, 0]].tolist()] if hasattr(model, "classes_") else y.T
        targets = [
            pl.Series(name, values, strict=False)
            for name, values in zip(model.target_names_, columns, strict=False)
        ]
        rest = [frame[name] for name in names if name not in first]
        return pl.DataFrame([*(frame[name] for name in first), *targets, *rest])

    def case(self, position: int) -> pl.DataFrame:
        """Return a training row as a case."""
        _check_row(position, self._model.n_samples_fit_, "model")
        frame: pl.DataFrame = self._model.training_set_.take(np.array([position])).to_frame(
            "polars"
        )
        return frame


class ScoredCases(NamedTuple):
    """A whole file with its answers.

    Attributes
    ----------
    answers : DataFrame
        What ``nearkin predict --keep-all`` writes.
    cases : DataFrame
        The same rows, typed as the model needs them.
    identifiers, answer_names : list of str
        The columns of ``answers`` that label a case, and those that the model gave.
    """

    answers: pl.DataFrame
    cases: pl.DataFrame
    identifiers: list[str]
    answer_names: list[str]

    @property
    def listing(self) -> pl.DataFrame:
        """The answers, with the identifiers and the model's columns first."""
        names = [*self.identifiers, *self.answer_names, *self.answers.columns]
        return pick(self.answers, dict.fromkeys(name for name in names if name in self.answers))

    @property
    def sort_keys(self) -> pl.DataFrame:
        """The typed columns by which to sort those that ``answers`` has as text."""
        return pick(
            self.cases, (name for name in self.cases.columns if name not in self.answer_names)
        )

    def case(self, position: int) -> pl.DataFrame:
        """Return one row as a case."""
        _check_row(position, len(self.cases), "table")
        return self.cases.slice(position, 1)


def score_cases(
    model: Predictor, request: PredictRequest, progress: ProgressCallback | None = None
) -> ScoredCases:
    """Predict a file whose request has ``keep_all``, and keep its cases to explain any of them."""
    with predict(model, request, progress) as blocks:
        answers = pl.concat(blocks, how="vertical_relaxed")
    with quietly(), open_cases(model, request.table, request.reading, request.cases) as cases:
        typed = [block.queries for block in cases.blocks(_BLOCK_CASES)]
    own_names = answers.columns[len(cases.names) :]
    return ScoredCases(
        answers, pl.concat(typed, how="vertical_relaxed"), cases.identifiers, own_names
    )


def absent_columns(model: Predictor, path: str, reading: ReadOptions) -> list[str]:
    """Return the columns that a model needs and a file lacks."""
    with quietly(), open_like(model, path, reading) as table:
        present = {*table.names, *align(model, table).values()}
    return [name for name in needed_columns(model) if name not in present]


def _check_row(position: int, n_rows: int, owner: str) -> None:
    if not 0 <= position < n_rows:
        rows = counted(n_rows, "row")
        raise ValueError(f"There is no row {position + 1} among the {owner}'s {rows}.")
