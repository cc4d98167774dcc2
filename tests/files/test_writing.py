import csv
import json
import os
from datetime import datetime, time, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from nearkin.files.reading import read_table
from nearkin.files.writing import write_table

TABLE = pl.DataFrame(
    {
        "id": ["007", "008", None],
        "note": ['say "hi",\nthen go', "=1+1", "Köln"],
        "price": [0.1, -1e-30, None],
        "sold": [datetime(2024, 3, 4), datetime(2024, 3, 4, 5, 6, 7), None],
    }
)


@pytest.mark.parametrize("name", ["t.csv", "t.TSV", "t.csv.gz", "t.parquet", "t"])
def test_blocks_read_back_as_one_table(tmp_path, name):
    write_table(TABLE.iter_slices(2), tmp_path / name)
    assert_frame_equal(read_table(tmp_path / name), TABLE, check_exact=True)


def test_json_is_one_list_of_records(tmp_path):
    table = TABLE.drop("sold")
    write_table(table.iter_slices(2), tmp_path / "t.json")
    assert json.loads((tmp_path / "t.json").read_text("utf-8")) == table.to_dicts()


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_text_never_becomes_a_formula(tmp_path, dtype):
    risky, plain = ["=A1", "+A1", "-1+A1", "@SUM(A1)", "\t=A1"], ["-5", "-", "A+", "<=50K"]
    write_table(pl.DataFrame({"=name": risky + plain}, {"=name": dtype}), tmp_path / "t.csv")
    with open(tmp_path / "t.csv", newline="") as file:
        cells = [cell for (cell,) in csv.reader(file)]
    assert cells == [f"'{text}" for text in ["=name", *risky]] + plain


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_an_interrupted_run_leaves_nothing(tmp_path, name):
    def blocks():
        yield TABLE
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_table(blocks(), tmp_path / name)
    assert not os.listdir(tmp_path)


def test_another_workbook_format_is_refused_with_a_way_forward(tmp_path):
    with pytest.raises(ValueError, match=r"out\.xlsx"):
        write_table(TABLE, tmp_path / "out.ods")


def test_parquets_own_types_lose_nothing_in_csv(tmp_path):
    table = pl.DataFrame(
        {
            "at": pl.Series([datetime(2024, 1, 1, 12)]).dt.replace_time_zone("Europe/Zurich"),
            "took": [timedelta(hours=36, milliseconds=500)],
            "opens": [time(4, 5)],
            "shape": [b"\xff\x00"],
            "tags": [["a"]],
        }
    )
    write_table(table, tmp_path / "t.csv")
    _, row = (tmp_path / "t.csv").read_text().splitlines()
    assert row == '2024-01-01 12:00:00+01:00,P1DT12H0.5S,04:05:00,ff00,"[""a""]"'
    assert read_table(tmp_path / "t.csv")["at"].item() == datetime(2024, 1, 1, 11)


def test_bytes_are_hexadecimal_in_json(tmp_path):
    write_table(pl.DataFrame({"shape": [b"\xff\x00", None]}), tmp_path / "t.json")
    assert json.loads((tmp_path / "t.json").read_text()) == [{"shape": "ff00"}, {"shape": None}]
