import gzip
import json
import os

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import nearkin
from nearkin.files import delimited, parquet

pytestmark = pytest.mark.usefixtures("folder")


def test_values_and_intervals_equal_the_librarys(run, homes):
    result = run("predict auto.nk new.csv --coverage 0.8 --all-digits")
    model = nearkin.load("auto.nk")
    assert result.out.startswith("id,prediction,lower,upper,no_good_neighbour\n0120,")
    np.testing.assert_array_equal(result.table["prediction"], model.predict(homes.tail(30)))
    intervals = model.predict_interval(homes.tail(30), 0.8)
    np.testing.assert_array_equal(result.table["lower", "upper"], intervals)


def test_classes_and_probabilities_equal_the_librarys(run, homes):
    table = pl.DataFrame(json.loads(run("predict class.nk new.csv --json --keep owner").out))
    model, new = nearkin.load("class.nk"), homes.tail(30)
    assert_frame_equal(table["id", "owner"], new["id", "owner"])
    assert table["prediction"].to_list() == model.predict(new).tolist()
    np.testing.assert_array_equal(table["probability_yes"], model.predict_proba(new)[:, 1])
    assert all(
        one in some.split("|") for one, some in table["prediction", "plausible_classes"].rows()
    )


def test_blocks_formats_and_pipes_change_nothing(run, homes, folder, monkeypatch):
    expected = run("predict plain.nk new.csv").out
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 300)
    monkeypatch.setattr(parquet, "BLOCK_CELLS", 50)
    homes.tail(30).write_parquet("new.parquet")
    packed = gzip.compress((folder / "new.csv").read_bytes())
    assert run("predict plain.nk new.csv").out == expected
    assert run("predict plain.nk new.parquet").out == expected
    assert run("predict plain.nk -", stdin=packed).out == expected
    run("predict plain.nk new.csv -o out.parquet")
    in_full = run("predict plain.nk new.csv --all-digits").out
    assert pl.read_parquet("out.parquet").write_csv() == in_full


def test_a_spreadsheets_export_predicts_as_the_clean_file(run, homes, folder):
    new = homes.tail(30)["sold", "area", "town", "id"].with_columns(
        pl.col("town").str.to_uppercase(), pl.col("area").cast(str).str.replace(r"\.", ",")
    )
    text = new.rename(str.title).write_csv(separator=";", date_format="%d.%m.%Y")
    (folder / "de.csv").write_bytes(f"Angebote\r\n\r\n{text}".encode("cp1252"))
    assert run("predict auto.nk de.csv").out == run("predict auto.nk new.csv").out


def test_one_row_is_read_with_the_models_kinds_and_spellings(run, folder):
    rows = "".join(
        f"{code};{day}/01/2024;1.{day}0,5;{day}.5\n"
        for code, day in [("01", 11), ("1", 13), ("A", 12)] * 4
    )
    (folder / "t.csv").write_text("code;sold;size;y\n" + rows)
    run("fit t.csv -t y -k 1 -o m.nk")
    (folder / "q.csv").write_text("code;sold;size\n01;11/01/2024;1110\n")
    result = run("predict m.nk q.csv")
    assert result.table["prediction"].item() == 11.5
    assert "with the day first" in result.err
    assert "--date-order mdy" in result.err


def test_a_file_without_a_header_goes_by_the_training_order(run, folder):
    (folder / "t.csv").write_text(
        "# class, x, z\n" + "".join(f"{x // 9},{x}.5,{x % 2}\n" for x in range(18))
    )
    run("fit t.csv -t class -k 1 -o m.nk")
    for row in "16.2,0\n", "0,16.2,0\n":
        assert run("predict m.nk -", stdin=row).table["prediction"].item() == 1
    assert "--names" in run("predict m.nk -", 1, "1.5,2.5,3.5,4.5\n").err


def test_a_model_fitted_on_an_array_in_python_goes_by_position(run):
    nearkin.KNNRegressor(1).fit([[0, 0], [9, 9]], [10, 20]).save("m.nk")
    assert run("predict m.nk -", stdin="a,b\n8,7\n").out == "prediction\n20.0\n"


def test_a_typed_case_lists_its_gaps(run):
    result = run("predict plain.nk --set AREA=120 --set town=ames")
    case = {"town": ["Ames"], "area": [120], "sold": [None]}
    assert result.table["prediction"].item() == nearkin.load("plain.nk").predict(case).item()
    assert "taken as missing: sold." in result.err
    assert "Did you mean 'area'" in run("predict plain.nk --set aera=1", 1).err
    assert "'big'" in run("predict plain.nk --set area=big", 1).err
    run("predict plain.nk", 2)


def test_a_training_row_is_not_its_own_comparable_even_when_changed(run):
    run("fit sales.csv -t price --use area,sold -k 1 -o m.nk")
    result = run("predict m.nk sales.csv")
    assert "120 cases among the training rows" in result.err
    np.testing.assert_array_equal(result.table["prediction"], nearkin.load("m.nk").predict(None))
    for more in "--set area=99", "--as-of 2030-01-01":
        assert "1 case among" in run(f"predict m.nk sales.csv --id 0007 {more}").err


def test_a_spreadsheets_respelling_of_an_identifier_is_the_same_row(run, folder):
    (folder / "t.csv").write_text("id,x,y\n" + "".join(f"{x},{x * x},{x}.5\n" for x in range(9)))
    run("fit t.csv -t y -k 1 -o m.nk")
    assert run("predict m.nk -", stdin="id,x,\n5.0,25,\n").out == "id,prediction\n5.0,4.5\n"


@pytest.mark.parametrize("before", ["sold", "when --date when=year,month", "year"])
def test_as_of_dates_a_case(run, folder, before):
    rows = "".join(f"{year}-06-01,{year},6,{year},{year}.5\n" for year in range(2010, 2025))
    (folder / "t.csv").write_text("sold,year,month,x,y\n" + rows)
    run(f"fit t.csv -t y --use x --before {before} -k 1 -o m.nk")
    told = run("predict m.nk --set x=3000 --as-of 2016-03-01").table
    assert told["prediction"].item() == 2015.5
    early = run("predict m.nk --set x=3000 --as-of 1999-01-01")
    assert (early.out.split("\n")[1], "No prediction for 1 row" in early.err) == ('""', True)


def test_a_failure_in_a_late_block_leaves_the_old_output(run, folder, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 300)
    with open("new.csv", "a") as file:
        file.write("9,x,Ames,1O1,2020-01-01,1,no\n")
    (folder / "out.csv").write_text("prediction\n1\n")
    before = sorted(os.listdir())
    assert "'1O1'" in run("predict plain.nk new.csv -o out.csv", 1).err
    assert ((folder / "out.csv").read_text(), sorted(os.listdir())) == ("prediction\n1\n", before)


def test_a_missing_column_and_a_bad_model_are_named(run, homes, folder):
    homes.rename({"area": "areas"}).write_csv("q.csv")
    assert "'area', seen in training. Is it 'areas'?" in run("predict auto.nk q.csv", 1).err
    assert "not a nearkin model" in run("predict new.csv auto.nk", 1).err
    (folder / "cut.nk").write_bytes((folder / "auto.nk").read_bytes()[:-50])
    assert "damaged" in run("predict cut.nk new.csv", 1).err


def test_the_users_text_stays_text(run, folder):
    (folder / "q.csv").write_text("id,town,area,sold,prediction\n=1+1,\x1b[2J,90,2021-01-01,5\n")
    result = run("predict plain.nk q.csv --keep prediction")
    assert result.out.startswith("id,input_prediction,prediction\n'=1+1,5,")
    assert "\x1b" not in result.err
    assert "\x1b" not in run("explain plain.nk q.csv").out


def test_a_date_that_is_none_names_its_option(run):
    assert "--as-of must be a date" in run("predict plain.nk new.csv --as-of soon", 2).err


def test_a_case_that_equals_a_training_row_by_chance_keeps_that_neighbour(run):
    areas = [*range(50, 90), *range(50, 90), 120]
    pl.DataFrame({"area": areas, "price": [1000 * area for area in areas]}).write_csv("few.csv")
    run("fit few.csv -t price -k 1 -o few.nk")
    new = run("predict few.nk --set area=120")
    assert new.table["prediction"].to_list() == [120_000]
    assert "among the training rows" not in new.err
    assert run("predict few.nk few.csv --row 81").table["prediction"].to_list() == [89_000]


def test_a_column_named_like_a_pattern_is_refused_by_name(run):
    pl.DataFrame({"^a.*$": [1, 2, 3], "price": [4, 5, 6]}).write_csv("pattern.csv")
    assert "column named '^a.*$'" in run("fit pattern.csv -t price", 1).err
