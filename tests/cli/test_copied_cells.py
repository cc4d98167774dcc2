"""Cells come out of every command as they went in, and filled ones look like their column."""

import csv
import io
import json
from datetime import date
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter

pytestmark = pytest.mark.usefixtures("folder")

ROWS = [
    {
        "id": f"+4179{1000 + 7 * at}",
        "country": ["NA", "ZA", "BW"][at % 3],
        "icd9": ["250.10", "250.1", "401.90"][at % 3],
        "flat": f"{at + 1} A",
        "size": f"{50 + at} kg",
        "share": f"{at}%",
        "pay": f"${1000 + 10 * at:,}.50",
        "born": f"{13 + at % 15}/03/{30 + at}",
        "note": ["- fine", "@bob", "Ok ", "-5 °C"][at % 4],
        "x": str(at),
    }
    for at in range(30)
]


def save(rows, name="keep.csv"):
    with open(name, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def cells(text, names=None):
    return [{name: row[name] for name in names or row} for row in csv.DictReader(io.StringIO(text))]


@pytest.mark.parametrize(
    "options", ["", "--ignore country", "--levels country=BW,NA,ZA", "--use size,x"]
)
def test_impute_changes_only_the_gaps(run, options):
    save([row | {"x": ""} if row["x"] == "4" else row for row in ROWS])
    filled = cells(run(f"impute keep.csv {options}").out)
    assert filled[4]["x"].isdecimal()
    filled[4]["x"] = "4"
    assert filled == ROWS


@pytest.mark.parametrize("name", ["flat", "size", "share", "pay", "born", "country"])
def test_a_filled_cell_is_spelled_like_its_column(run, name):
    save([*ROWS, ROWS[3] | {name: "?"}])
    result = run("impute keep.csv -k 1 --audit audit.csv")
    assert cells(result.out)[-1] == ROWS[3]
    assert f"Taken as missing: '?' (1 cell in {name!r})" in result.err
    assert cells(Path("audit.csv").read_text("utf-8"), ["value"]) == [{"value": ROWS[3][name]}]


def test_a_word_that_is_not_filled_stays(run):
    Path("t.csv").write_text("a;b;c\n1,5;N/A;x\n2,5;3;NULL\n;4;y\n")
    assert run("impute t.csv --ignore b,c").out == 'a,b,c\n"1,5",N/A,x\n"2,5",3,NULL\n"2,0",4,y\n'


def test_gap_makes_na_missing_among_codes(run):
    save(ROWS)
    assert "NA" not in {row["country"] for row in cells(run("impute keep.csv --gap NA").out)}


def test_donors_without_namibia_leave_it_and_the_header_alone(run):
    save([row for row in ROWS if row["country"] != "NA"], "donors.csv")
    rows = [{name.upper(): cell for name, cell in row.items()} for row in ROWS]
    save(rows)
    assert cells(run("impute keep.csv --donors donors.csv").out) == rows


def test_features_predict_and_similar_copy_cells(run):
    save(ROWS)
    assert cells(run("features keep.csv -t x -k 3").out, ROWS[0]) == ROWS
    run("fit keep.csv -t x -k 3 -o m.nk")
    assert cells(run("predict m.nk keep.csv --keep-all").out, ROWS[0]) == ROWS
    listed = cells(run("similar keep.csv -k 1").out)
    assert [row["case_id"] for row in listed] == [row["id"] for row in ROWS]
    assert all({name: row[name] for name in ROWS[0]} in ROWS for row in listed)


def test_evaluate_and_explain_copy_cells(run):
    save(ROWS)
    run("fit keep.csv -t x -k 3 -o m.nk")
    run("evaluate m.nk keep.csv -o scored.csv")
    assert cells(Path("scored.csv").read_text("utf-8"), ["id"]) == [{"id": r["id"]} for r in ROWS]
    by_id = {row["id"]: row for row in ROWS}
    lines = cells(run("explain m.nk keep.csv --row 1..5 -o -").out)
    assert {line["query_id"] for line in lines} == set(list(by_id)[:5])
    for name in "country", "flat", "size", "share", "pay", "born":
        assert all(line[f"value_{name}"] == by_id[line["neighbour_id"]][name] for line in lines)


def test_a_lone_na_is_the_level_that_the_model_knows(run):
    Path("t.csv").write_text("country,y\n" + "NA,1.5\nZA,5.5\nBW,9.5\n" * 5)
    run("fit t.csv -t y -k 3 -o m.nk")
    assert run("predict m.nk --set country=NA").table["prediction"].to_list() == [1.5]
    assert run("predict m.nk -", stdin="country,z\nNA,1\n").table["prediction"].to_list() == [1.5]


def test_typed_outputs_type_only_what_loses_nothing(run):
    save(ROWS)
    assert json.loads(run("impute keep.csv --json").out) == [r | {"x": int(r["x"])} for r in ROWS]


def test_parquet_keeps_its_types_and_text(run):
    table = pl.DataFrame(
        {"code": ["1", "2", "3"], "size": ["1 kg", "3 kg", None], "x": [1, 3, None]}
    )
    table.write_parquet("t.parquet")
    run("impute t.parquet -o out.parquet")
    assert pl.read_parquet("out.parquet").rows() == [*table.rows()[:2], ("3", "2 kg", 2)]


def test_a_workbooks_dates_and_numbers_gain_no_digits(run):
    with xlsxwriter.Workbook("t.xlsx", {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        rows = [["on", "v", "x"], [date(2024, 1, 1), 1.234, 1], [date(2024, 1, 3), 2.5, 3]]
        for at, row in enumerate([*rows, [None, None, 2]]):
            sheet.write_row(at, 0, row)
    expected = "on,v,x\n2024-01-01,1.234,1\n2024-01-03,2.5,3\n2024-01-02,1.867,2\n"
    assert run("impute t.xlsx").out == expected


def test_the_header_comes_out_as_it_went_in(run):
    Path("t.csv").write_text(",a  b ,c\n0,1,2\n1,3,\n")
    for _ in range(2):
        run("impute t.csv -o out.csv")
    assert cells(Path("out.csv").read_text())[1] == {"": "1", "a  b ": "3", "c": "2"}


def test_a_workbooks_times_and_durations_come_out_as_clock_times(run):
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["at", "took", "x"])
        sheet.write_column(1, 0, [0.6875, 0.3125], book.add_format({"num_format": "h:mm"}))
        sheet.write_column(1, 1, [1.5, 0.25], book.add_format({"num_format": "[h]:mm"}))
        sheet.write_column(1, 2, [1, 4, 2])
    assert run("impute t.xlsx").out == "at,took,x\n16:30,36:00,1\n7:30,6:00,4\n12:00,21:00,2\n"
