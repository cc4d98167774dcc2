"""Options that name one column or one file, and outputs beside the user's own columns."""

import os

import polars as pl
import pytest

import nearkin

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize(
    "line",
    ["show auto.nk -o out.csv", "explain auto.nk new.csv --row 1 --what-if area=+5 -o out.json"],
)
def test_a_command_replaces_its_own_earlier_output(run, line):
    assert run(line).out == run(line).out


def test_rates_do_not_replace_another_table(run):
    assert "--force" in run("show auto.nk -o new.csv", 1).err


def test_a_report_needs_a_files_name(run):
    assert "needs a file's name" in run("explain auto.nk new.csv --report -", 2).err
    assert "-" not in os.listdir()


@pytest.mark.parametrize(
    "line",
    [
        "fit sales.csv -t price --group",
        "fit sales.csv -t price --time",
        "fit sales.csv -t price --row-weight",
        "features sales.csv -t price --group",
        "evaluate auto.nk new.csv --group",
    ],
)
def test_an_option_for_one_column_refuses_several_and_the_target(run, line):
    assert "takes one column; got 'area,sold'" in run(f"{line} area,sold", 2).err
    assert "cannot be the target, 'price'" in run(f"{line} PRICE", 2).err


def test_a_scale_may_have_an_exponent(run):
    line = "similar sales.csv --use area --row 1 --scale"
    assert run(f"{line} 1e-3").out == run(f"{line} 0.001").out


def test_answers_can_be_scored_again_and_again(run):
    run("predict auto.nk new.csv --keep-all --rank -o 1.csv")
    run("predict plain.nk 1.csv --keep-all --rank -o 2.csv")
    last = run("predict auto.nk 2.csv --keep-all --rank").table
    first, second = (pl.read_csv(name) for name in ("1.csv", "2.csv"))
    assert last["input_prediction"].equals(first["prediction"])
    assert sorted(last["input_input_prediction"]) == sorted(second["prediction"])


def test_similar_keeps_columns_that_are_named_like_its_own(run):
    pl.DataFrame({"distance": [1, 2, 9], "neighbour_distance": [4, 5, 7]}).write_csv("trips.csv")
    nearest = run("similar trips.csv --row 1 -k 1").table.row(0, named=True)
    assert (nearest["neighbour_neighbour_distance"], nearest["neighbour_distance"]) == (2, 5)


def test_kept_columns_that_are_named_like_answers_are_not_rounded(run):
    own = dict.fromkeys(["prediction_2020", "lower", "probability_sold"], 1234567.123456789)
    pl.read_csv("new.csv").with_columns(**own).write_parquet("own.parquet")
    answers = run("predict plain.nk own.parquet --keep-all").table
    assert answers.select(*own).row(0, named=True) == own


def test_an_identifier_that_was_saved_as_a_float_can_be_picked(run):
    pl.read_csv("new.csv").cast({"id": float}).write_parquet("floats.parquet")
    picked = run("predict auto.nk floats.parquet --id 121").table
    assert picked["prediction"].equals(run("predict auto.nk new.csv --id 0121").table["prediction"])


def test_the_weights_of_added_rows_are_read_as_other_numbers_are(run, homes):
    rows = homes.select("id", "town", "area", "price", trust=pl.col("area") / 100)
    rows.head(120).write_csv("weighted.csv")
    rows.tail(30).write_csv("commas.csv", separator=";", decimal_comma=True)
    run("fit weighted.csv -t price -k 3 --row-weight trust -o weighted.nk")
    line = "update weighted.nk --add commas.csv --row-weight"
    assert "Column 'town' holds numbers, but" in run(f"{line} town", 1).err
    run(f"{line} trust")
    assert nearkin.load("weighted.nk").aggregator_.row_weights.tolist() == rows["trust"].to_list()


def test_like_keeps_the_repeated_entities_of_a_model_from_python(run):
    sales = pl.read_csv("sales.csv")
    model = nearkin.AutoKNNRegressor(one_per_entity=False)
    model.fit(sales.select("area"), sales["price"]).save("python.nk")
    assert "--repeats" in run("fit sales.csv --use area --like python.nk").err
