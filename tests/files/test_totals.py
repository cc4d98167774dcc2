import csv
import io

import pytest
import xlsxwriter

from nearkin._utils.errors import NearkinWarning
from nearkin.files import delimited
from nearkin.files.reading import read_table

pytestmark = pytest.mark.filterwarnings("error::nearkin._utils.errors.NearkinWarning")

HEADER = ["town", "kind", "area", "price"]
ROWS = [
    [town, ["flat", "house"][at % 2], 50 + 7 * at + len(town), 1000.25 + 371 * (at % 5) * len(town)]
    for town in ("Bern", "Basel", "Lugano")
    for at in range(6)
]


def sums(rows):
    return [sum(row[at] for row in rows) for at in (2, 3)]


def grouped(label):
    groups = [ROWS[at : at + 6] for at in (0, 6, 12)]
    return [row for rows in groups for row in [*rows, [*label(rows[0][0]), *sums(rows)]]]


AREA, PRICE = sums(ROWS)
SUMMARISED = {
    "total": [*ROWS, ["Total", "", AREA, PRICE]],
    "label in the second column": [*ROWS, ["", "TOTAL:", "", PRICE]],
    "label among the numbers": [*ROWS, ["", "", "Total", PRICE]],
    "worded": [*ROWS, ["Total (18 sales)", "all", AREA, PRICE]],
    "german": [*ROWS, ["Gesamtergebnis", "", AREA, PRICE]],
    "stale": [*ROWS, ["Total", "", 9999, 999999]],
    "no label": [*ROWS, ["", "", AREA, PRICE]],
    "note": [*ROWS, ["Total", "", "", PRICE], ["From the land registry", "", "", ""]],
    "note alone": [*ROWS, ["Source: land registry"]],
    "statistics": [*ROWS, ["Average", "", 72.5, 4090], ["Min", "", 54, 1000], ["Max", "", 91, 9e3]],
    "no results": [*ROWS, ["Total", "", "", ""]],
    "groups of one": [ROWS[0], [ROWS[0][0], "Total", *ROWS[0][2:]], *ROWS[1:]],
    "subtotals": [*grouped(lambda town: [f"{town} Total", ""]), ["Grand Total", "", AREA, PRICE]],
    "subtotals, label first": grouped(lambda town: [f"Total for {town}", ""]),
    "subtotals beside their group": grouped(lambda town: [town, "Total"]),
    "subtotals with no label": [*grouped(lambda town: ["", ""]), ["", "", AREA, PRICE]],
}


@pytest.fixture(params=["csv", "small blocks", "decimal commas", "xlsx"])
def read(request, tmp_path, monkeypatch):
    def read(rows):
        path = tmp_path / "table"
        if request.param == "xlsx":
            with xlsxwriter.Workbook(path) as book:
                sheet = book.add_worksheet()
                for line, row in enumerate(rows):
                    sheet.write_row(line, 0, row)
            return read_table(path)
        if request.param == "small blocks":
            monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 40)
        commas = request.param == "decimal commas"
        if commas:
            swap = str.maketrans(",.", ".,")
            rows = [
                [f"{cell:,.2f} €".translate(swap) if type(cell) is float else cell for cell in row]
                for row in rows
            ]
        text = io.StringIO()
        csv.writer(text, delimiter=";" if commas else ",").writerows(rows)
        path.write_bytes(text.getvalue().encode())
        return read_table(path)

    return read


@pytest.mark.parametrize("name", SUMMARISED)
def test_summary_rows_are_left_out_and_counted(read, name):
    rows = SUMMARISED[name]
    with pytest.warns(NearkinWarning, match=f"Left out {len(rows) - len(ROWS)} row"):
        assert read([HEADER, *rows]).rows() == list(map(tuple, ROWS))


@pytest.mark.parametrize("name", ["Total", "Total Energies", "Colgate Total", "Average", "Max", ""])
@pytest.mark.parametrize("columns", [(0, 1, 2, 3), (0, 2, 3)])
def test_a_real_row_is_kept_whatever_it_is_called(read, name, columns):
    for place in 0, 1, 7, len(ROWS):
        rows = [HEADER, *ROWS[:place], [name, "flat", 120, 12000.5], *ROWS[place:]]
        assert len(read([[row[at] for at in columns] for row in rows])) == len(ROWS) + 1


@pytest.mark.parametrize("name", ["Total", "Max", "Count"])
@pytest.mark.parametrize("cells", [["", 120, 12000.5], ["flat", "", 12000.5]])
def test_a_real_last_row_is_kept_though_it_lacks_a_value(read, name, cells):
    assert len(read([HEADER, *ROWS, [name, *cells]])) == len(ROWS) + 1


def test_a_firm_called_total_is_kept_and_the_total_is_not(read):
    rows = [*ROWS[:5], ["Total", "flat", 120, 12000.5], *ROWS[5:]]
    with pytest.warns(NearkinWarning, match="Left out 1 row"):
        assert len(read([HEADER, *rows, ["Total", "", *sums(rows)]])) == len(rows)


def test_a_unit_is_not_a_label(read):
    assert len(read([["time", "fare"], *([f"{at} min", at * 3] for at in range(20, 40))])) == 20


@pytest.mark.parametrize("read", ["csv", "xlsx"], indirect=True)
def test_a_total_above_the_rows_is_left_out(read):
    with pytest.warns(NearkinWarning, match="Left out 1 row"):
        assert len(read([HEADER, ["Total", "", AREA, PRICE], *ROWS])) == len(ROWS)


def test_small_numbers_that_add_up_by_chance_are_kept(read):
    rows = [["a", "b", "c"], [1, 0, 5], [1, 1, 4], [1, 1, 7], [0, 1, 2], [3, 3, ""]]
    assert len(read(rows)) == 5


def test_a_last_case_with_only_its_text_is_kept(read):
    assert len(read([HEADER, *ROWS, ["Bern", "", "", ""]])) == len(ROWS) + 1
