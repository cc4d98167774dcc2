import json

import numpy as np
import polars as pl
import pytest

import nearkin

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize("model", ["auto.nk", "plain.nk"])
def test_explained_lines_add_up_to_what_predict_says(run, model):
    lines = run(f"explain {model} new.csv --top 2 -o -").table
    sums = lines.group_by("query", maintain_order=True).agg(pl.sum("contribution"))
    assert sums["query"].to_list() == list(range(1, 31))
    predicted = run(f"predict {model} new.csv").table["prediction"]
    np.testing.assert_allclose(sums["contribution"], predicted)


def test_explain_picks_a_case_leaves_it_out_and_strikes_a_comparable(run):
    def listed(more=""):
        [record] = json.loads(run(f"explain plain.nk sales.csv --id 0007 --json {more}").out)
        assert (record["query"], record["identifier"]) == (8, "0007")
        return [line["identifier"] for line in record["neighbours"]]

    first, *others = listed()
    assert "0007" not in [first, *others]
    assert listed(f"--without {first}")[:2] == others
    assert first in run("explain plain.nk sales.csv --row 8").out
    assert "no identifier '9999'" in run("explain plain.nk sales.csv --id 9999", 1).err
    assert "no row 121" in run("explain plain.nk sales.csv --row 121", 1).err


def test_without_an_identifier_a_comparable_is_named_by_its_row_in_the_file(run, folder):
    (folder / "t.csv").write_text("x,y\n1,NA\n" + "".join(f"{x},{x}.5\n" for x in range(2, 12)))
    run("fit t.csv -t y -k 1 -o m.nk")
    [record] = json.loads(run("explain m.nk --set x=4.1 --json").out)
    assert record["neighbours"][0]["identifier"] == 4
    assert "out-of-fold" in run("evaluate m.nk t.csv --folds 2").out


def test_explain_writes_a_page(run, folder):
    run("explain auto.nk new.csv --row 1 --report page.html")
    assert "0120" in (folder / "page.html").read_text("utf-8")


@pytest.mark.parametrize(("model", "target"), [("plain.nk", "price"), ("class.nk", "dear")])
def test_evaluate_equals_the_library(run, homes, model, target):
    new = homes.tail(30)
    expected = nearkin.evaluate(nearkin.load(model), new.drop(target), new[target]).to_dict()
    new.with_columns(pl.col("dear").str.to_uppercase()).rename({target: "truth"}).write_csv("t.csv")
    assert json.loads(run(f"evaluate {model} t.csv -t truth --json").out) == expected
    assert "baseline" in run(f"evaluate {model} new.csv -o rows.csv").out
    assert pl.read_csv("rows.csv", infer_schema=False)["id"].equals(new["id"])


def test_evaluate_numbers_rows_as_the_file_does_past_those_with_no_target(run, homes):
    homes.tail(4).with_columns(price=pl.Series([None, 1, None, 2])).write_csv("some.csv")
    run("evaluate plain.nk some.csv -o rows.csv")
    assert pl.read_csv("rows.csv").select("row", "actual").rows() == [(2, 1), (4, 2)]


def test_evaluate_never_lets_a_training_row_speak_for_itself(run):
    run("fit sales.csv -t price --use area -k 1 -o m.nk")
    for more in "", "--folds 3", "--time sold", "--group owner":
        assert json.loads(run(f"evaluate m.nk sales.csv --json {more}").out)["scores"]["mae"] > 1000


def test_evaluate_adds_a_ratio_study_by_an_ignored_column(run):
    assert len(json.loads(run("evaluate plain.nk new.csv --by owner --json").out)["ratios"]) == 8


def test_similar_equals_sorting_by_hand(run, homes):
    sales = homes.head(120)
    found = run("similar sales.csv --use area --match town --id 0007 -k 4").table
    others = sales.filter(pl.col("town") == sales["town"][7], pl.col("id") != "0007")
    nearest = others.sort((pl.col("area") - sales["area"][7]).abs()).head(4)
    assert found.columns == ["case_id", "rank", "distance", *sales.columns]
    assert found["price"].to_list() == nearest["price"].to_list()


def test_similar_takes_a_typed_case_a_second_table_or_every_row(run, homes):
    typed = run("similar sales.csv --set area=1000 -k 1").table
    assert typed["area"].item() == homes["area"][:120].max()
    assert len(run("similar sales.csv new.csv -k 2").table) == 60
    every = run("similar - -k 1", stdin="x\n1\n1\n9\n").table
    assert every["case_file_row_id", "file_row_id"].rows() == [(1, 2), (2, 1), (3, 1)]
