"""Converting what users bring to a Table, and back."""

import pickle
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from nearkin.table import Column, Table

MIXED = {
    "count": [3, 1, 2],
    "size": [1.5, None, 2.5],
    "town": ["Boone", None, "Ames"],
    "sold": [date(2020, 2, 29), date(1900, 1, 1), None],
    "seen": [datetime(2024, 5, 6, 7, 8, 9, 123456), None, datetime(2024, 5, 7)],
    "flag": [True, None, False],
    "nothing": [None, None, None],
}


def test_every_library_gives_the_values_back(frame):
    table = Table.of(frame(MIXED))
    assert table.to_dict() == MIXED
    types = [table[name].type for name in MIXED]
    assert types == ["number", "number", "text", "date", "date", "text", "number"]


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_a_frame_made_from_a_table_holds_the_same(library):
    assert Table.of(Table.of(MIXED).to_frame(library)).to_dict() == MIXED


def test_state_pickle_copy_and_stacked_slices_hold_the_same(frame):
    table = Table.of(frame(MIXED))
    assert Table.from_state(table.state()).to_dict() == MIXED
    assert pickle.loads(pickle.dumps(table)).to_dict() == MIXED
    assert table.copy().to_dict() == MIXED
    assert (
        Table.stack([table.take([0]), table.take([]), table.take(slice(1, 3))]).to_dict() == MIXED
    )
    rows = [Table.of({name: cells[row] for name, cells in MIXED.items()}) for row in range(3)]
    assert Table.stack(rows).to_dict() == MIXED


def test_stacking_goes_by_name_and_joins_unlike_types_as_text():
    parts = [
        Table.of({"a": [1], "b": ["x"]}),
        Table.of({"b": ["y"], "a": ["z"]}),
        Table.of({"a": 2}),
    ]
    assert Table.stack(parts).to_dict() == {"a": ["1", "z", "2"], "b": ["x", "y", None]}


def test_a_copy_is_out_of_reach_of_later_edits():
    array = np.ones((3, 2))
    frame = pd.DataFrame({"a": array[:, 0], "b": list("xyz")}, copy=False)
    copies = Table.of(array).copy(), Table.of(frame).copy()
    array[:] = 5
    assert copies[0].matrix.sum() == 6
    assert copies[1]["a"].display() == [1, 1, 1]


def test_a_copy_of_some_rows_holds_no_text_of_the_others():
    kept = Table.of({"name": ["Ann", "Bo", "Cy"]}).take([1]).copy()
    assert kept["name"].levels.labels == ["Bo"]


@pytest.mark.parametrize(
    "data",
    [
        pd.DataFrame({"a": pd.Categorical(["hi", None, "lo"], ["lo", "mid", "hi"], ordered=True)}),
        pl.DataFrame({"a": pl.Series(["hi", None, "lo"], dtype=pl.Enum(["lo", "mid", "hi"]))}),
        pa.table(
            {"a": pa.DictionaryArray.from_arrays([2, None, 0], ["lo", "mid", "hi"], ordered=True)}
        ),
    ],
)
def test_ordered_categoricals_keep_their_order(data):
    column = Table.of(data)["a"]
    assert column.levels.ordered
    assert column.levels.labels == ["lo", "mid", "hi"]
    assert column.values.tolist() == [2, -1, 0]


NOON = datetime(2024, 1, 1, 13, tzinfo=timezone(timedelta(hours=1)))


@pytest.mark.parametrize(
    ("series", "cells"),
    [
        (pd.Series([1, None], dtype="Int64"), [1, None]),
        (pd.Series([1, None], dtype="int32[pyarrow]"), [1, None]),
        (pd.Series([1.5, None], dtype="Float32"), [1.5, None]),
        (pd.Series([True, None], dtype="boolean"), [True, None]),
        (pd.Series(["a", None], dtype="string[python]"), ["a", None]),
        (pd.Series(["a", None], dtype=pd.ArrowDtype(pa.string())), ["a", None]),
        (pd.Series(["a", np.nan], dtype=object), ["a", None]),
        (pd.Series([1, "a"], dtype=object), ["1", "a"]),
        (pd.Series([20, 10], dtype="category"), [20, 10]),
        (pd.Series([Decimal("1.5"), None]), [1.5, None]),
        (pd.Series([NOON, None]), [datetime(2024, 1, 1, 12), None]),
        (pd.Series([date(2024, 1, 1), None], dtype="date32[pyarrow]"), [date(2024, 1, 1), None]),
        (pd.Series([timedelta(hours=36), None]), [1.5, None]),
        (pd.Series(pd.arrays.SparseArray([0.0, 2.0])), [0, 2]),
        (pd.Series([2**60 + 1, None], dtype="Int64"), [str(2**60 + 1), None]),
        (pl.Series([2**60 + 1, None]), [str(2**60 + 1), None]),
        (pl.Series([2**60 + 1, 2**60]), [2**60 + 1, 2**60]),
        (pl.Series([1.0, float("nan")]), [1, None]),
        (pl.Series(["b", None], dtype=pl.Categorical), ["b", None]),
        (pl.Series([None, None], dtype=pl.String), [None, None]),
        (pl.Series([Decimal("1.5"), None]), [1.5, None]),
        (pl.Series([NOON, None]), [datetime(2024, 1, 1, 12), None]),
        (pl.Series([timedelta(hours=36), None]), [1.5, None]),
    ],
)
def test_less_common_dtypes_are_read_alike_by_column_and_by_cell(series, cells):
    data = (pd if isinstance(series, pd.Series) else pl).DataFrame({"a": series, "b": [0.5, 1.5]})
    assert Table.of(data)["a"].display() == cells
    for row, cell in enumerate(cells):
        (found,) = Table.of(data[row : row + 1]).by_cells()["a"].display()
        assert found == cell or str(found) == cell


@pytest.mark.parametrize(
    "data",
    [
        [[1, "a"], [float("nan"), "b"]],
        np.array([[1, "a"], [None, "b"]], object),
        [{"x0": 1, "x1": "a"}, {"x1": "b"}],
        np.array([(1, "a"), (np.nan, "b")], [("x0", float), ("x1", "U1")]),
        pd.DataFrame([[1, "a"], [None, "b"]]),
        pa.record_batch({"x0": [1, None], "x1": ["a", "b"]}),
    ],
)
def test_rows_in_any_container(data):
    assert Table.of(data).to_dict() == {"x0": [1, None], "x1": ["a", "b"]}


def test_masked_cells_are_gaps():
    assert Table.of(np.ma.masked_equal([[1], [9]], 9))["x0"].display() == [1, None]


def test_a_sparse_matrix_stays_sparse_and_is_not_edited():
    repeated = sparse.csr_matrix(([1.0, 2.0], [1, 1], [0, 2, 2]), (2, 3))
    table = Table.from_state(Table.stack([Table.of(repeated)] * 2).take([0, 3]).state())
    assert table.matrix.toarray().tolist() == [[0, 3, 0], [0, 0, 0]]
    assert repeated.nnz == 2


def test_names_forgive_spaces_and_case_where_unambiguous():
    table = Table.of({"Lot Area ": [1], "ph": [2], "pH": [3]})
    assert table.select(["lot  area", "pH"]).to_dict() == {"Lot Area ": [1], "pH": [3]}
    assert table["ph"].display() == [2]
    with pytest.raises(ValueError, match="'PH' could be 'ph' or 'pH'"):
        table["PH"]
    with pytest.raises(ValueError, match="Did you mean 'Lot Area '"):
        table["Lot Aria"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([1, 2], "Reshape your data"),
        (np.zeros((2, 3, 3)), r"3D of shape \(2, 3, 3\)"),
        ([[1, 2], [3]], "differ in length"),
        ({"a": [1, 2], "b": [3]}, "'a' has 2 and 'b' has 1"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "More than one column is named 'a'"),
        (np.array([[1j]]), "Complex data"),
        ("homes.csv", "not 'homes.csv'"),
        (pl.LazyFrame({"a": [1]}), "Collect it first"),
    ],
)
def test_what_is_no_table_is_refused(data, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Table.of(data)


def test_compacting_keeps_the_values_however_many_levels_go():
    column = Column.of([None, *map(str, range(100))])
    for rows in ([5, 0, 70], slice(0, 50)):
        part = column.take(rows)
        assert part.compact().display() == part.display()
        assert len(part.compact().levels) == len(part.values) - 1
