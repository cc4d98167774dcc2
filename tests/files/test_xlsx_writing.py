import zipfile
from datetime import date, datetime
from decimal import Decimal

import polars as pl
import pytest
from python_calamine import CalamineWorkbook

from nearkin.files import xlsx_writing
from nearkin.files.number_formats import currency_in
from nearkin.files.reading import open_table
from nearkin.files.writing import write_table


def cells(path):
    return (
        CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
    )


def sheet_xml(path):
    with zipfile.ZipFile(path) as archive:
        return archive.read("xl/worksheets/sheet1.xml").decode()


def test_text_stays_text(tmp_path):
    texts = ["=1+1", "{=A1}", "+cmd|x", "https://example.test", "<r><t>x</t></r>", "_x0041_", "é "]
    write_table(pl.DataFrame({"=name": texts}), tmp_path / "t.xlsx")
    assert cells(tmp_path / "t.xlsx") == [["=name"], *([text] for text in texts)]
    assert not any(tag in sheet_xml(tmp_path / "t.xlsx") for tag in ("<f>", "<f ", "<hyperlink"))


def test_cells_are_typed_only_where_nothing_is_lost(tmp_path):
    table = pl.DataFrame(
        {
            "count": ["1", "NA"],
            "zip": ["02134", "50010"],
            "card": [1234567890123456789, 2],
            "day": ["2020-01-31", None],
            "old": [date(1850, 1, 2), date(2000, 1, 1)],
            "at": [datetime(2020, 1, 1, 12, 30), None],
            "x": [float("inf"), float("nan")],
            "ok": [True, False],
        }
    )
    write_table([table[:1], table[1:]], tmp_path / "t.xlsx")
    noon = datetime(2020, 1, 1, 12, 30)
    assert cells(tmp_path / "t.xlsx")[1:] == [
        [1, "02134", "1234567890123456789", date(2020, 1, 31), "1850-01-02", noon, "inf", True],
        ["NA", "50010", "2", "", "2000-01-01", "", "", False],
    ]
    assert 'state="frozen"' in sheet_xml(tmp_path / "t.xlsx")
    assert 'customWidth="1"' in sheet_xml(tmp_path / "t.xlsx")


def test_parquets_own_types_lose_nothing_in_a_sheet(tmp_path):
    key, share = "12345678901234567891", pl.Series([0.1], dtype=pl.Float32)
    table = {"key": [Decimal(key)], "cost": [Decimal("1.10")], "share": share, "shape": [b"\xff"]}
    write_table(pl.DataFrame(table), tmp_path / "t.xlsx")
    assert cells(tmp_path / "t.xlsx")[1] == [key, 1.1, 0.1, "ff"]


def test_what_a_sheet_cannot_hold_is_refused_and_leaves_no_file(tmp_path):
    with pytest.raises(ValueError, match=r"holds 1,048,575 rows.*\.csv"):
        write_table(pl.DataFrame({"x": range(xlsx_writing.MOST_ROWS)}), tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match="'x' has over 32,767 characters"):
        write_table(pl.DataFrame({"x": ["a" * 40_000]}), tmp_path / "t.xlsx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("code", "signs"),
    [
        ("$#,##0", ("$", "")),
        ('_("$"* #,##0.00_);_("$"* \\(#,##0.00\\)', ("$", "")),
        ("[$£-809]#,##0;[Red]-[$£-809]#,##0", ("£", "")),
        ('#,##0\\ "€"', ("", " €")),
        ("[$CHF-807]\\ #,##0", ("CHF ", "")),
    ],
)
def test_a_workbook_tells_its_columns_currencies(code, signs, tmp_path):
    table = pl.DataFrame({"area": [70.5, 80], "price": [200_000, 300_000]})
    write_table(table, tmp_path / "t.xlsx", number_formats={"price": code, "area": "0.0"})
    with open_table(tmp_path / "t.xlsx") as opened:
        assert opened.currencies == {"price": signs}
    assert currency_in("[$-409]mmm-yy") == ("", "")
