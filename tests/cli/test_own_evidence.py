"""The commands keep a case from being its own evidence, and say what flatters a score."""

import json

import numpy as np
import polars as pl
import pytest

MODELS = pytest.mark.parametrize("plain", ["", "-k 5"])


@pytest.fixture
def sales(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    area, rate = random.integers(800, 3000, 200), random.integers(100, 400, 200)
    parcels = [f"09-00-{number // 2:03}-870" for number in range(200)]
    return pl.DataFrame(
        {"MLS #": 5_100_000 + np.arange(200), "APN": parcels, "area": area, "Price/SqFt": rate}
    ).with_columns(price=(area * rate).round(-2))


@MODELS
def test_a_parcel_is_not_valued_from_its_own_sales(run, sales, plain):
    sales.drop("Price/SqFt").write_csv("sales.csv")
    sales["APN", "area"].head(30).write_csv("roll.csv")
    run(f"fit sales.csv -t price -o model {plain}")
    predicted = run("predict model roll.csv")
    assert "For 30 cases, the training rows with the same 'APN' are left out" in predicted.err
    assert predicted.table.columns[0] == "APN"
    cases = json.loads(run("explain model roll.csv --json --top 0").out)
    assert [case["prediction"] for case in cases] == pytest.approx(predicted.table["prediction"])
    for case in cases:
        assert case["values"]["APN"] not in [line["values"]["APN"] for line in case["neighbours"]]
        assert "2 training rows with the same APN" in " ".join(case["notes"])
    assert "Case 1 (APN 09-00-000-870)" in run("explain model roll.csv --row 1").out


@MODELS
def test_one_option_covers_the_columns_that_give_the_target_away(run, sales, plain):
    sales.with_columns(asked=pl.col("price") * 1.05).write_csv("sales.csv")
    out = run(f"fit sales.csv -t price {plain}").out
    assert "by 'asked', and by 'area' and 'Price/SqFt' together" in out
    assert "--ignore asked,Price/SqFt" in out
    assert "away" not in run(f"fit sales.csv -t price {plain} --ignore asked,Price/SqFt").out


@MODELS
def test_the_score_says_that_it_is_for_known_stores(run, sales, plain):
    random = np.random.default_rng(0)
    store = random.integers(0, 10, 400)
    takings = random.normal(size=10)[store] + random.normal(0, 0.2, 400)
    pl.DataFrame({"store_id": store, "x": random.random(400), "y": takings}).write_csv("t.csv")

    def scored(options):
        found = json.loads(run(f"fit t.csv -t y --json {plain} {options}").out)["evaluation"]
        return found["scores"]["r2"], " ".join(found["notes"])

    known, notes = scored("")
    assert known > 0.8
    assert "for the 10 that are known" in notes
    assert "--kind store_id=identifier" in notes
    assert scored("--kind store_id=identifier")[0] < 0.1


def test_the_raw_vote_and_its_adjustment_are_given_for_the_positive_class(run, sales):
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 4))
    left = np.where(x @ [2, 1, 1, 0.5] + random.logistic(size=300) > 0, "Yes", "No")
    pl.DataFrame(x, schema=[*"abcd"]).with_columns(left=left).write_csv("staff.csv")
    run("fit staff.csv -t left --positive No -o model")
    typed = "explain model --set a=2 --set b=1 --set c=1 --set d=0"
    [case] = json.loads(run(f"{typed} --json --top 0").out)
    lines, text = case["neighbours"], " ".join(run(typed).out.split())
    stayed = [line["weight"] for line in lines if line["target"] == "No"]
    raw = sum(stayed) / sum(line["weight"] for line in lines)
    assert (case["prediction"], case["unadjusted_votes"]["No"]) == ("Yes", pytest.approx(raw))
    assert (
        f"No is the class of {len(stayed)} of the {len(lines)} neighbours, with {raw:.1%}" in text
    )
    assert "adds to the probability of No" in text
    assert f"{100 * lines[0]['adjustments']['a']['No']:+.1f}%" in text
