"""Answer cases that arrive as records, such as the rows of a JSON request."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

import polars as pl

from nearkin.app.cases import identifier_columns, note_not_given
from nearkin.app.formats import decimal_mark
from nearkin.app.predict import predict, predict_ordinary
from nearkin.app.requests import PredictRequest
from nearkin.app.training_file import fitted_forms, fitted_names, needed_columns, training_file
from nearkin.files.values import Form
from nearkin.table import Table
from nearkin.table.parsing import MISSING_WORDS
from nearkin.table.table import Header

if TYPE_CHECKING:
    from nearkin.models.predictors import Predictor

MOST_CELLS = 10_000_000

Cell = str | bool | int | float | list[float] | None
"""A value of a record. Text is read as a cell of a file is, and a list is a vector."""

Records = Sequence[Mapping[str, Cell]]

_USUAL = PredictRequest()
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d)?")
_NUMBER = re.compile(r"[+-]?([\d.]+(e[+-]?\d+)?|inf|infinity|nan)", re.I)


class RecordReader:
    """Reads records as one model's cases."""

    def __init__(self, model: Predictor) -> None:
        self._model, self._needed = model, needed_columns(model)
        names = fitted_names(model)
        self._header = Header(len(names), names)
        self._known = {*names, *model.target_names_}
        self._needed_set, self._forms = set(self._needed), fitted_forms(model)
        self._vectors = {field.name for field in model.encoder_.fields_ if field.kind == "vector"}
        self._missing_words = {"", *MISSING_WORDS, *training_file(model).options.get("gaps", ())}
        self._decimal = decimal_mark(model.metadata_)

    def frame(self, records: Records) -> pl.DataFrame:
        """Return the records as a table, under the model's own names for its columns.

        A column that no record has is missing, with a notice, as for a case that is typed in. If
        the records have an unknown column too, that is probably a misspelling, and an error.
        """
        given = dict.fromkeys(name for record in records for name in record)
        _check_size(len(records), len({*given, *self._needed}))
        names = {name: self._fitted_name(name) for name in given}
        columns: dict[str, list[Cell]] = {name: [None] * len(records) for name in names.values()}
        for at, record in enumerate(records):
            if len(names) > len(columns):  # some column has two spellings
                _check_given_once([names[name] for name in record])
            for name, cell in record.items():
                columns[names[name]][at] = cell
        if absent := [name for name in self._needed if name not in columns]:
            for name in columns:
                if name not in self._known:
                    self._header.position(name)  # raises, and offers the nearest name
            note_not_given(absent)
            columns |= {name: [None] * len(records) for name in absent}
        for name, cells in columns.items():
            if name in self._needed_set - self._vectors and list in set(map(type, cells)):
                raise ValueError(f"{name!r} is not a vector column, so it cannot take a list.")
        return pl.DataFrame({name: self._series(cells) for name, cells in columns.items()})

    def predict(self, records: Records, request: PredictRequest) -> list[dict[str, Any]]:
        """Return what ``nearkin predict --json`` writes for a file of these records."""
        if len(records) == 1 and request == _USUAL and (row := self._predict_one(records[0])):
            return [row]
        with predict(self._model, request, table=self.frame(records)) as blocks:
            return [row for block in blocks for row in json.loads(block.write_json())]

    def _predict_one(self, record: Mapping[str, Cell]) -> dict[str, Any] | None:
        """Answer a complete record whose cells mean just what they say; None for any other.

        For one row, reading its cells as a file's takes several times as long as predicting.
        """
        if not (record.keys() <= self._known and record.keys() >= self._needed_set):
            return None
        case: dict[str, object] = {}
        for name, cell in record.items():
            form = self._forms.get(name, "text")
            if isinstance(cell, str):
                if form == "date" and _ISO_DATE.fullmatch(cell):
                    with suppress(ValueError):
                        case[name] = datetime.fromisoformat(cell)
                        continue
                if form in ("number", "date") or not self._is_plain(cell, form):
                    return None
            elif isinstance(cell, list):
                if name not in self._vectors:
                    return None
            elif cell is not None and (form == "date" or type(cell) is bool or abs(cell) >= 2**53):
                return None
            case[name] = cell
        answer = predict_ordinary(self._model, Table.of([case]))
        if answer is None:
            return None
        labels = identifier_columns(self._model, list(record), list(record))
        if any(name in answer for name in labels):
            return None
        return {name: record[name] for name in labels} | answer.row(0, named=True)

    def _is_plain(self, text: str, form: Form) -> bool:
        """Say whether reading a file would leave a text as it is."""
        clean = text.isprintable() and text == text.strip() and not text.startswith("'")
        number = form == "label" and _NUMBER.fullmatch(text)
        return clean and text not in self._missing_words and not number

    def _fitted_name(self, name: str) -> str:
        position = self._header.find(name)
        return name if position is None else self._header.names[position]

    def _series(self, cells: list[Cell]) -> pl.Series:
        """Return a column of one type as it is, and any other as text."""
        types = set(map(type, cells)) - {type(None)}
        if types == {bool}:
            return pl.Series(cells, dtype=pl.Boolean)
        if types == {list}:
            return pl.Series(cells, dtype=pl.List(pl.Float64))
        fits = all(abs(cell) < 2**63 for cell in cells if isinstance(cell, int))
        if types and types <= {int, float} and fits:
            return pl.Series(cells, dtype=pl.Int64 if types == {int} else pl.Float64, strict=False)
        return pl.Series(list(map(self._text, cells)), dtype=pl.String)

    def _text(self, cell: Cell) -> str | None:
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", self._decimal)
        return None if cell is None else str(cell)


def _check_given_once(names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"A row gives {name!r} twice, under two spellings. Keep one.")


def _check_size(n_records: int, n_names: int) -> None:
    """Refuse records that would make a huge table, as each has names of its own."""
    if n_records * n_names > MOST_CELLS:
        raise ValueError(
            f"{n_records:,} rows with {n_names:,} different columns are more than the limit of "
            f"{MOST_CELLS:,} cells. Send fewer rows at a time."
        )
