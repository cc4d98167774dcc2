"""An export gives the result of the clean table, and answers are spelled as the export was."""

import re

import openpyxl
import polars as pl
import pytest

from nearkin import load

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize("trained_as", ["%Y-%m-%d", "%m/%d/%Y"])
def test_rows_that_were_not_picked_settle_the_date_order(run, trained_as):
    sales = pl.read_csv("sales.csv", try_parse_dates=True)
    sales.write_csv("sales.csv", date_format=trained_as)
    run("fit sales.csv -t price --use sold -k 1 -o m.nk")
    pl.DataFrame({"sold": ["01/09/2021", "25/04/2021"]}).write_csv("cases.csv")
    expected = run("predict m.nk --set sold=2021-09-01").table["prediction"][0]
    assert run("predict m.nk cases.csv --row 1").table["prediction"].to_list() == [expected]


def test_other_columns_settle_the_thousands_of_a_ratio_study(run):
    prices = [f"{100 + at},000" for at in range(12)]
    pl.DataFrame({"value": prices, "price": prices, "lot": "1,200.5"}).write_csv("roll.csv")
    study = run("ratios roll.csv --value value --price price -o -").table
    assert study["sales"][0] == 12


def test_a_ratio_study_has_one_group_for_all_spellings_of_a_name(run):
    towns = ["AMES"] + ["Ames"] * 11
    pl.DataFrame({"value": range(1, 13), "price": 5, "town": towns}).write_csv("roll.csv")
    study = run("ratios roll.csv --value value --price price --by town -o -").table
    assert study.filter(part="group").select("group", "sales").rows() == [("Ames", 12)]


def test_spaces_in_a_name_stand_for_underscores(run):
    sales = pl.read_csv("sales.csv").select("price", parcel_id="id", living_area="area")
    sales.write_csv("a.csv")
    sales.rename({"parcel_id": "Parcel ID", "living_area": "LivingArea"}).write_csv("b.csv")
    run("fit a.csv -t price -k 1 -o m.nk")
    assert run("predict m.nk b.csv").out == run("predict m.nk a.csv").out


def test_a_long_postal_code_is_not_a_range(run, homes):
    codes = pl.Series(["50010", "50011", "50014"] * 49 + ["50010-1234", "50010-60000", "50011"])
    homes.select("price", "area", Zip=codes).write_csv("t.csv")
    run("fit t.csv -t price -k 3 -o m.nk")
    assert "50010-1234" in load("m.nk").encoder_.field("Zip").levels.labels


def test_a_ranked_workbook_has_the_threshold_and_reasons_with_their_currency(run, homes):
    homes.select("dear", fee=pl.format("${}0", "area")).write_csv("t.csv")
    run("fit t.csv -t dear --threshold 0.2 -o m.nk")
    run("predict m.nk --set fee=190.5 --rank --reasons 1 -o risk.xlsx")
    header, cells = openpyxl.load_workbook("risk.xlsx").active.rows
    row = {name.value: cell for name, cell in zip(header, cells, strict=True)}
    assert row["reason_1"].value.startswith("fee: $190.50, +")
    assert row["threshold"].value == 0.2
    assert "%" in row["threshold"].number_format


def test_the_report_counts_the_columns_that_fit_shows_in_the_distance(run, folder):
    shown = run("fit sales.csv -t price --ignore dear --report r.html").out
    learned = sum(line.split()[2:3] == ["learned"] for line in shown.splitlines())
    assert "dropped from the distance" in shown
    assert re.search(
        rf"measured on {learned} of \d+ columns", (folder / "r.html").read_text("utf-8")
    )
