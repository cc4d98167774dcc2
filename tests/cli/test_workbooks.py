"""Every command's workbook, the grid's live formulas, and the digits in CSV."""

import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from python_calamine import CalamineWorkbook

from nearkin.files.reading import read_table
from nearkin.files.writing import write_table

pytestmark = pytest.mark.usefixtures("folder")


def sheet(path, index=0):
    book = CalamineWorkbook.from_path(path)
    return book.get_sheet_by_index(index, load_merged_cells=False).to_python()


def rows_by_label(path, index=0):
    return {row[0]: row[1:] for row in reversed(sheet(path, index))}


def parts(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def rewrite(path, content):
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in content.items():
            archive.writestr(name, text)


@pytest.mark.parametrize(
    "line",
    [
        "predict auto.nk new.csv --keep-all",
        "predict class.nk new.csv",
        "evaluate plain.nk new.csv",
        "similar new.csv",
        "features new.csv -t price -k 3",
        "impute new.csv",
        "ratios auto.nk --by town",
    ],
)
def test_a_workbook_holds_what_the_csv_does_and_replaces_itself(run, line):
    for name in "out.csv", "out.xlsx", "out.xlsx":
        run(f"{line} -o {name}")
    text, book = read_table("out.csv"), read_table("out.xlsx")
    assert_frame_equal(book, text, check_dtypes=False)


def test_csv_has_eight_digits_unless_asked_and_copied_cells_stay(run):
    pl.read_csv("new.csv").with_columns(extra=0.1 + 0.2).write_parquet("new.parquet")
    short = run("predict auto.nk new.parquet --keep extra").table
    full = run("predict auto.nk new.parquet --all-digits").table["prediction"]
    assert (short["extra"] == 0.1 + 0.2).all()
    assert short["prediction"].to_list() == pytest.approx(full.to_list(), rel=1e-7)
    lengths = [one.cast(pl.String).str.len_chars().max() for one in (short["prediction"], full)]
    assert lengths[0] <= 9 < 16 <= lengths[1]


def test_outputs_show_the_currency_of_the_training_workbook(run):
    write_table(pl.read_csv("sales.csv"), "sales.xlsx", number_formats={"price": "[$£-809]#,##0"})
    run("fit sales.xlsx -t price --use area -k 3 -o m.nk")
    run("predict m.nk new.csv -o prices.xlsx")
    run("explain m.nk new.csv --row 1 -o grid.xlsx --report page.html")
    assert all("£#,##0" in parts(name)["xl/styles.xml"] for name in ("prices.xlsx", "grid.xlsx"))
    assert re.search(r"<strong>£\d+,\d00</strong>", Path("page.html").read_text("utf-8"))


def test_every_output_follows_the_number_formats_of_a_workbook(run):
    table = pl.read_csv("new.csv").select("area", "price")
    table = table.with_columns(day=pl.date(2021, 3, 1 + pl.int_range(pl.len()) % 12))
    table.write_excel("in.xlsx", column_formats={"price": "£#,##0", "day": "dd/mm/yyyy"})
    for line in "similar in.xlsx", "impute in.xlsx", "features in.xlsx -t price -k 3":
        run(f"{line} -o out.xlsx --force")
        assert "£#,##0" in parts("out.xlsx")["xl/styles.xml"]
    run("fit in.xlsx -t price -k 3 -o dated.nk")
    run("explain dated.nk in.xlsx --row 2 -o grid.xlsx")
    assert rows_by_label("grid.xlsx")["day"][0] == "02/03/2021"


def test_the_grid_stores_each_prediction_and_an_edited_one_is_not_replaced(run):
    run("explain auto.nk new.csv --row 1,2 -o grid.xlsx")
    expected = run("predict auto.nk new.csv --row 1,2").table["prediction"].to_list()
    assert [row[3] for row in sheet("grid.xlsx")[1:]] == pytest.approx(expected)
    assert rows_by_label("grid.xlsx", 2)["Indicated value"][0] == pytest.approx(expected[1])
    run("explain auto.nk new.csv --row 1 -o grid.xlsx")
    content = parts("grid.xlsx")
    saved = re.sub(r"(<dcterms:modified[^>]*>)\d{4}", r"\g<1>2999", content["docProps/core.xml"])
    rewrite("grid.xlsx", content | {"docProps/core.xml": saved})
    assert "--force" in run("explain auto.nk new.csv --row 1 -o grid.xlsx", 1).err


@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice on the PATH")
def test_changing_an_adjustment_changes_the_value_by_its_weight(run, tmp_path):
    models = {"auto": "Indicated value", "class": "Probability of yes"}
    expected = {}
    for model, label in models.items():
        run(f"explain {model}.nk new.csv --row 1 --top 3 -o {model}.xlsx")
        rows, content = rows_by_label(f"{model}.xlsx"), parts(f"{model}.xlsx")
        line = [row[0] for row in sheet(f"{model}.xlsx")].index("area") + 1
        xml = re.sub(r"</f><v>[^<]*</v>", "</f>", content["xl/worksheets/sheet1.xml"])
        xml = re.sub(rf'(r="D{line}"[^>]*><v>)[^<]*', rf"\g<1>{rows['area'][2] + 1000}", xml)
        rewrite(f"{model}.xlsx", content | {"xl/worksheets/sheet1.xml": xml})
        expected[model] = rows[label][0] + 1000 * rows["Weight"][2]
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", "xlsx", "--outdir", "computed"]
    subprocess.run([*command, "auto.xlsx", "class.xlsx"], check=True, timeout=120)
    for model, label in models.items():
        assert rows_by_label(f"computed/{model}.xlsx")[label][0] == pytest.approx(expected[model])
