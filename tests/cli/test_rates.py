"""Rates, reasons and what-ifs at the command line."""

import json

import polars as pl
import pytest


@pytest.fixture(scope="module")
def folder(run, homes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rates")
    homes.select("id", "area", "town", "price").write_csv(folder / "homes.csv")
    run(f"fit {folder}/homes.csv -t price -o {folder}/auto --report {folder}/report.html")
    run(f"fit {folder}/homes.csv -t price -o {folder}/plain -k 3")
    return folder


def test_show_gives_the_model_its_score_its_rates_and_its_columns(run, folder):
    text = run(f"show {folder}/auto -o {folder}/rates.csv").out
    assert all(part in text for part in ("predicts price", "held-out", "per unit", "identifier"))
    rates = pl.read_csv(folder / "rates.csv").row(0, named=True)
    assert rates["column"] == "area"
    assert abs(rates["amount"] - 1000) < 2 * rates["margin"] < 50
    assert json.loads(run(f"show {folder}/auto --json").out)["rates"][0]["per"] == "per unit"
    assert "no rates" in run(f"show {folder}/plain").out


def test_the_report_plots_the_rates(folder):
    page = (folder / "report.html").read_text("utf-8")
    assert "<svg" in page.partition('<section id="rates">')[2].partition("</section>")[0]


def test_fit_keeps_the_users_settings(run, folder):
    run(f"fit {folder}/homes.csv -t price -o {folder}/mine --rate AREA=900 --no-adjust town")
    assert "--rate" in run(f"show {folder}/mine").out
    [record] = json.loads(run(f"explain {folder}/mine --set area=99 --set town=Köln --json").out)
    assert record["user_rates"] == {"area": "+900 per unit", "town": "switched off"}
    for line in record["neighbours"]:
        expected = {"area": 900 * (99 - line["values"]["area"]), "town": 0}
        assert line["adjustments"] == pytest.approx(expected)


def test_predict_writes_the_largest_reasons_in_words(run, folder):
    case = "--set area=190 --set town=Köln --reasons 3"
    row = run(f"predict {folder}/auto {case}").table.row(0, named=True)
    assert row["reason_1"].startswith("area: 190, +")
    assert row["reason_2"].startswith("town: Köln, +")
    assert "--reasons needs the default model" in run(f"predict {folder}/plain {case}", 1).err


def test_a_what_if_under_a_rate_for_one_question(run, folder):
    line = f"explain {folder}/auto {folder}/homes.csv --row 2 --rate area=800 --what-if area=+10"
    assert "+8,000" in run(line).out
    [record] = json.loads(run(f"{line} --json").out)
    assert record["same_comparables"] - record["before"] == pytest.approx(8000)


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--rate area=1%/month", 1, "'1%/month' for column 'area'"),
        ("--rises area --falls area", 2, "both rise and fall"),
        ("--rate area=900 -k 3", 1, "plain k-NN makes no adjustments"),
        ("--rate id=1", 1, "'id' is left out"),
    ],
)
def test_a_bad_setting_is_named(run, folder, options, status, message):
    assert message in run(f"fit {folder}/homes.csv -t price {options}", status).err
