import json

import polars as pl
import pytest

pytestmark = pytest.mark.usefixtures("folder")


def test_any_two_columns_are_studied_however_they_are_spelled(run):
    sales = pl.read_csv("sales.csv")
    sales.with_columns(Assessed=pl.format("${}", pl.col("price") * 0.8)).write_csv("roll.csv")
    line = "ratios roll.csv --value assessed --price price --by town"
    printed = " ".join(run(line).out.split())
    assert "median ratio ! 0.800 0.800 to 0.800 0.9 to 1.1 clearly outside" in printed
    records = json.loads(run(f"{line} --json").out)
    assert [one["group"] for one in records[:4]] == ["all", "Ames", "Köln", "None"]
    assert (records[0]["sales"], records[0]["median_ratio"]) == (120, pytest.approx(0.8))
    assert "'asessed'" in run("ratios roll.csv --value asessed --price price", 1).err
    assert "--value" in run("ratios roll.csv --price price", 2).err


@pytest.mark.parametrize("model", ["auto.nk", "plain.nk"])
def test_a_model_is_studied_on_every_sale_old_or_new(run, model, homes):
    alone = run(f"ratios {model} -o -").table
    assert alone["sales"][0] == 120
    assert alone["cod"][0] > 1
    assert run(f"ratios {model} sales.csv -o -").table.equals(alone)
    homes.write_csv("all.csv")
    assert run(f"ratios {model} all.csv --by owner -o -").table["sales"][0] == 150
    assert "Give the TABLE" in run(f"ratios {model} --by owner", 1).err
    assert "one value" in run("ratios class.nk", 1).err
