"""What a model and a report hold, what a model remembers, and which files an output replaces."""

import json
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture
def private(folder):
    rows = (
        f"p{at}@example.test,X-77{at:04},Y-88{at:04},{50 + at},{'AB'[at % 2]},{100 + 2.5 * at}\n"
        for at in range(40)
    )
    Path("p.csv").write_text("email,national_id,tax_id,area,town,price\n" + "".join(rows))


def content(model):
    with zipfile.ZipFile(model) as archive:
        return b"".join(map(archive.read, archive.namelist())).decode("latin_1")


@pytest.mark.usefixtures("private")
def test_a_model_and_its_report_hold_only_the_listed_columns(run):
    run("fit p.csv -t price --use area,town -k 3 -o m.nk --report r.html")
    run("explain m.nk p.csv --id X-770003 --report e.html")
    for text in (
        content("m.nk"),
        Path("r.html").read_text("utf-8"),
        Path("e.html").read_text("utf-8"),
    ):
        assert not any(word in text for word in ("national_id", "X-77", "email", "example.test"))
    assert run("predict m.nk p.csv").table["national_id"][0] == "X-770000"
    headerless = Path("p.csv").read_text().partition("\n")[2]
    assert len(run("predict m.nk -", stdin=headerless).table) == 40


@pytest.mark.usefixtures("private")
def test_a_report_shows_one_identifier_and_addresses_only_if_asked(run):
    run("fit p.csv -t price -k 3 -o m.nk --report r.html")
    run("explain m.nk p.csv --row 3 --report e.html")
    for name in "r.html", "e.html":
        page = Path(name).read_text("utf-8")
        assert ("X-77" in page, "Y-88" in page, "@example" in page) == (True, False, False)
    run("fit p.csv -t price -k 3 --use email,area --report r.html")
    assert "@example.test" in Path("r.html").read_text("utf-8")


LINES = [f"{'hp' if at == 3 else 100 + at},{'Ж' * (1 + at % 2)},{at}.5" for at in range(12)]
CLEAN = "power,make,price\n" + "\n".join(LINES)


@pytest.mark.parametrize(
    ("options", "text", "encoding"),
    [
        ("", CLEAN, "utf-8"),
        ("--encoding koi8_r", CLEAN, "koi8_r"),
        ("--separator :", CLEAN.replace(",", ":"), "utf-8"),
        ("--skip 2", "1,2,3\n4,5,6\n" + CLEAN, "utf-8"),
        ("--no-header --names power,make,price", "\n".join(LINES), "utf-8"),
    ],
    ids=["gap", "encoding", "separator", "skip", "names"],
)
def test_a_model_reads_files_as_it_read_its_own_where_they_need_it(run, options, text, encoding):
    Path("odd.csv").write_text(text, encoding)
    Path("clean.csv").write_text(CLEAN.replace("hp", ""), "utf-8")
    run("fit clean.csv -t price -k 2 -o clean.nk")
    expected = run("predict clean.nk clean.csv").out
    run(f"fit odd.csv -t price -k 2 --gap hp {options} -o m.nk")
    assert run("predict m.nk odd.csv").out == run("predict m.nk clean.csv").out == expected
    assert run("evaluate m.nk odd.csv").out == run("evaluate clean.nk clean.csv").out
    run("predict m.nk --set power=hp --set make=Ж")


def test_a_model_remembers_its_sheet(run):
    with xlsxwriter.Workbook("t.xlsx") as book:
        for name, count in ("old", 5), ("new", 9):
            sheet = book.add_worksheet(name)
            for at, row in enumerate([["x", "y"], *([at, at + 0.5] for at in range(count))]):
                sheet.write_row(at, 0, row)
    run("fit t.xlsx --sheet new -t y -k 2 -o m.nk")
    assert len(run("predict m.nk t.xlsx").table) == 9
    assert len(run("predict m.nk t.xlsx --sheet old").table) == 5


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("fit sales.csv -t price -k 3 --use area --report", "out.html"),
        ("explain plain.nk new.csv --row 1 --report", "out.html"),
        ("explain plain.nk new.csv -o", "out.csv"),
        ("explain plain.nk new.csv -o", "out.json"),
        ("predict plain.nk new.csv -o", "out.csv.gz"),
        ("predict class.nk new.csv -o", "out.parquet"),
        ("evaluate plain.nk new.csv -o", "out.tsv"),
        ("similar new.csv -o", "out.csv"),
        ("features new.csv -t price -k 3 -o", "out.csv"),
        ("impute new.csv -o", "out.csv"),
        ("impute new.csv -o", "out.json"),
        ("impute new.csv --audit", "out.csv"),
    ],
)
def test_an_output_replaces_its_earlier_self_and_no_unrelated_file(run, line, name):
    other = Path("sales.csv").read_bytes()
    Path(name).write_bytes(other)
    assert "--force" in run(f"{line} {name}", 1).err
    assert Path(name).read_bytes() == other
    run(f"{line} {name} --force")
    run(f"{line} {name}")


def test_an_unlisted_identifier_still_keeps_its_rows_in_one_fold(run):
    random = np.random.default_rng(0)
    visits = np.repeat(random.normal(size=(60, 3)), 4, 0) + random.normal(0, 0.01, (240, 3))
    table = pl.DataFrame(visits, ["a", "b", "y"])
    table.with_columns(patient_id=pl.int_range(240) // 4 + 700).write_csv("visits.csv")
    result = run("fit visits.csv -t y --use a,b -k 3 -o m.nk")
    assert "kept together by 'patient_id'" in result.err
    assert "patient_id" not in content("m.nk")
    scores = json.loads(run("fit visits.csv -t y --use a,b -k 3 --json").out)["evaluation"]
    assert scores["scores"]["r2"] < 0.3
