"""Long columns of distinct strings are read, and their kind is found, as short ones are."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from nearkin import KNNRegressor, TableEncoder
from nearkin.table import Table, distinct_text, identifiers

N = 600
CODES = [f"É-{row * 7 % N}" for row in range(N)]
LIBRARIES = {
    "pandas": lambda columns: pd.DataFrame(columns).astype({"case": "string[pyarrow]"}),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "arrow in pieces": lambda columns: pa.concat_tables(
        [pa.table(columns)[:9], pa.table(columns)[9:]]
    ),
}


@pytest.fixture(autouse=True)
def short_columns_count_as_long(monkeypatch):
    monkeypatch.setattr(distinct_text, "FEWEST_ROWS", N)
    monkeypatch.setattr("nearkin.table.frames._SHORT", 0)
    monkeypatch.setattr(identifiers, "_MANY_CODES", N // 2)
    monkeypatch.setattr(identifiers, "_SAMPLED_CODES", 30)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("last", ["other", CODES[0], f" {CODES[0]}", None, "", "\u2003NA\x1f"])
def test_cells_and_missing_values_are_those_of_a_list(library, last):
    columns = {"case": [*CODES, last], "x": np.arange(N + 1.0)}
    encoder = TableEncoder().fit(columns)
    table = encoder.read(LIBRARIES[library](columns))
    assert table.to_dict() == encoder.read(columns).to_dict()
    assert len(Table.of(LIBRARIES[library](columns))["case"].levels) == len({*CODES, last} - {None})


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_model_converts_no_identifier_until_it_is_needed(library):
    x = np.arange(float(N))
    frame = LIBRARIES[library]({"case": CODES, "x": x})
    model = KNNRegressor(1).fit(frame, x)
    assert model.predict(frame[:3]).tolist() == [0, 1, 2]
    assert "values" not in vars(model.training_set_.table["case"].levels)
    if library == "pandas":
        frame.loc[5, "case"] = "edited"
    elif library == "polars":
        frame[5, "case"] = "edited"
    assert model.training_set_.take([5, 1]).copy().to_dict()["case"] == [CODES[5], CODES[1]]
    for fitted in model, pickle.loads(pickle.dumps(model)):
        assert fitted.kneighbors({"x": [5]}, identifiers=True)[1].tolist() == [[CODES[5]]]


@pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")
@pytest.mark.parametrize("name", ["case", "parcel_id", "Serial no", "row_id"])
@pytest.mark.parametrize(
    "spell",
    [
        "C-{}".format,
        "{}".format,
        "{}kg".format,
        "{}e3".format,
        "09-00-{:05}".format,
        "[{0},{0}e1]".format,
        "{} Elm Street".format,
        "a fine house with {} windows and a view".format,
        lambda row: str(np.datetime64("2020-01-01T00:00") + row),
        lambda row: f"{row // 60}h{row % 60}m",
    ],
)
def test_a_sample_gives_the_kind_that_the_whole_column_gives(name, spell, monkeypatch):
    table = {name: [spell(row) for row in range(N)], "x": np.arange(float(N))}

    def decisions():
        field = TableEncoder().fit(table).field(name)
        return field.kind, field.used, field.why, field.entity, field.counter

    sampled = decisions()
    monkeypatch.setattr(identifiers, "_MANY_CODES", N)
    assert sampled == decisions()
