import zipfile
from datetime import datetime

import pytest
import xlsxwriter

from nearkin._utils.errors import NearkinWarning
from nearkin.files import xlsx
from nearkin.files.reading import read_table

pytestmark = pytest.mark.filterwarnings("error::nearkin._utils.errors.NearkinWarning")


@pytest.fixture
def book(tmp_path):
    return xlsxwriter.Workbook(tmp_path / "table.xlsx")


def read(book):
    book.close()
    return read_table(book.filename)


def sheet_of(book, columns, top=0, left=0):
    sheet = book.add_worksheet()
    for at, (name, values) in enumerate(columns.items()):
        sheet.write_column(top, left + at, [name, *values])
    return sheet


@pytest.mark.parametrize(("top", "left"), [(0, 0), (3, 2)])
def test_each_row_of_a_merged_range_has_its_value(book, top, left):
    sheet = sheet_of(book, {"town": [], "a": [1, 2, 3, 4, 5], "b": [6, 7, 8, 9, 0]}, top, left)
    sheet.merge_range(top + 1, left, top + 2, left, "Bern")
    sheet.merge_range(top + 4, left, top + 5, left, "Basel")
    sheet.merge_range(top + 2, left + 1, top + 3, left + 2, 2.5)
    assert read(book).rows() == [
        ("Bern", 1, 6),
        ("Bern", 2.5, 2.5),
        (None, 2.5, 2.5),
        ("Basel", 4, 9),
        ("Basel", 5, 0),
    ]


def test_a_merged_title_and_group_names_are_not_the_header(book):
    sheet = sheet_of(book, {"": ["Bern", "Basel"], "area": [1, 2], "price": [6, 7]}, top=2)
    sheet.merge_range("A1:C1", "Sales")
    sheet.merge_range("A2:A3", "town")
    sheet.merge_range("B2:C2", "Deal")
    assert read(book).to_dicts()[0] == {"town": "Bern", "area": 1, "price": 6}


@pytest.mark.parametrize("stored", ["", 0])
def test_formulas_saved_without_results_are_missing_and_named(book, stored, monkeypatch):
    monkeypatch.setattr(xlsx, "_CHUNK", 300)
    sheet = sheet_of(book, {"area": [1, 2, 3], "twice": [None, None, 6]}, left=1)
    for row in (1, 2):
        sheet.write_formula(row, 2, f"=B{row + 1}*2", None, stored)
    with pytest.warns(NearkinWarning, match="Formulas in 'twice'.*without their results"):
        assert read(book)["twice"].to_list() == [None, None, 6]


def test_formulas_with_results_are_values_even_if_one_is_zero(book):
    sheet = sheet_of(book, {"area": [0, 2], "twice": []})
    sheet.write_formula("B2", "=A2*2", None, 0)
    sheet.write_formula("B3", "=A3*2", None, 4)
    assert read(book)["twice"].to_list() == [0, 4]


@pytest.mark.parametrize("error", ["#SPILL!", "#CALC!", "#DIV/0!", "#GETTING_DATA"])
def test_a_spreadsheet_error_is_one_missing_value(book, tmp_path, error):
    sheet_of(book, {"n": [1, 2, 3], "e": [1.5, 0, 2.5]}).write_formula("B3", "=1/0", None, "#N/A")
    book.close()
    changed = tmp_path / "changed.xlsx"
    with zipfile.ZipFile(book.filename) as old, zipfile.ZipFile(changed, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"#N/A", error.encode()))
    assert read_table(changed)["e"].to_list() == [1.5, None, 2.5]


@pytest.mark.parametrize(
    ("form", "unit", "expected"),
    [("[h]:mm:ss", "days", [0.25, 1.5, 2]), ("h:mm", "hours", [6, 36, 48])],
)
def test_durations_and_times_are_numbers(book, form, unit, expected):
    sheet = sheet_of(book, {"n": [1, 2, 3], "t": []})
    sheet.write_column("B2", [0.25, 1.5, 2], book.add_format({"num_format": form}))
    with pytest.warns(NearkinWarning, match=f"numbers of {unit}.*'t'"):
        assert read(book)["t"].to_list() == expected


def test_dates_with_and_without_a_time_share_a_column(book):
    sheet = sheet_of(book, {"flag": [True, False, True], "sold": []})
    sheet.write_column("B2", [45355, 45355.25, 0], book.add_format({"num_format": "d/m/yy"}))
    assert read(book).rows() == [
        ("true", datetime(2024, 3, 4)),
        ("false", datetime(2024, 3, 4, 6)),
        ("true", None),
    ]
