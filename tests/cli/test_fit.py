import json
import os

import numpy as np
import polars as pl
import pytest

import nearkin

pytestmark = pytest.mark.usefixtures("folder")

FIT = "fit sales.csv -t price --ignore owner,dear"


def test_fit_shows_the_columns_and_a_held_out_score_beside_the_baseline(run):
    result = run(f"{FIT} -o m.nk")
    for words in ("identifier", "learned", "held-out", "baseline", "AutoKNNRegressor"):
        assert words in result.out
    assert "holds the 120 training rows" in result.err
    scored = json.loads(run(f"{FIT} --json").out)["evaluation"]
    assert scored == nearkin.evaluate(nearkin.load("m.nk").held_out_).to_dict()


def test_an_ignored_column_is_neither_read_nor_stored(run, homes, folder):
    notes = pl.Series("notes", [*map(str, range(987_650, 987_799)), "secret"])
    homes.with_columns(notes).write_csv("t.csv")
    run("fit t.csv -t price --use area,town -k 3 -o m.nk")
    assert nearkin.load("m.nk").training_set_.table.names == ("town", "area", "file_row_id")
    assert b"secret" not in (folder / "m.nk").read_bytes()


def test_options_reach_the_estimator(run):
    run(
        "fit sales.csv -t DEAR -o m.nk -k 3 --kernel gaussian --distance minkowski --power 1 "
        "--scale minmax --ignore price --weight area=2 --levels town=None,Ames,Köln "
        "--exclude-same owner --before sold --within area=50% --tie-break nearest "
        "--class-weight YES=2,no=1 --positive No --classes yes,no "
        """--columns '{"area": {"scale": 100}}'"""
    )
    given = nearkin.load("m.nk").get_params()
    expected = {
        "n_neighbors": 3,
        "weights": "gaussian",
        "p": 1,
        "scale": "minmax",
        "exclude_same": ["owner"],
        "before": ["sold"],
        "within": {"area": "50%"},
        "tie_break": "nearest",
        "class_weight": {"yes": 2, "no": 1},
        "positive": "no",
        "classes": ["yes", "no"],
        "columns": {
            "area": {"scale": 100, "weight": 2},
            "town": {"kind": "ordered", "levels": ["None", "Ames", "Köln"]},
            "price": {"kind": "ignore"},
        },
    }
    assert {name: given[name] for name in expected} == expected


def test_a_range_of_k_chooses_as_the_library_does(run, homes):
    told = json.loads(run(f"{FIT} -k 1..9 --kernel uniform,distance --json").out)
    grid = {"n_neighbors": range(1, 10), "weights": ["uniform", "distance"]}
    X, y = homes.head(120)["id", "town", "area", "sold"], homes["price"][:120]
    search = nearkin.KNNSearchCV(
        nearkin.KNNRegressor(), grid, scoring="neg_root_mean_squared_error"
    )
    best = search.fit(X, y).best_params_
    assert {"n_neighbors": told["k"], "weights": told["kernel"]} == best


@pytest.mark.parametrize("model", ["", "-k 1..3"])
def test_holding_out_groups_finds_that_repeats_taught_nothing(run, model):
    x, y = np.random.default_rng(0).normal(size=(2, 60)).repeat(5, axis=1)
    x = x + 1e-6 * np.arange(300)  # so that the rows are not copies
    pl.DataFrame({"person": np.arange(60).repeat(5), "x": x, "y": y}).write_csv("t.csv")

    def r2(more):
        return json.loads(run(f"fit t.csv -t y {model} {more} --json").out)["evaluation"]["scores"][
            "r2"
        ]

    assert r2("--group person") < 0.2 < r2("--folds 4")
    pl.read_csv("t.csv").rename({"person": "person_id"}).write_csv("t.csv")
    assert max(r2(""), r2("--folds 4 --seed 1")) < 0.2
    assert "together by 'person_id'" in run(f"fit t.csv -t y {model}").out


def test_holding_out_by_time_scores_no_early_row(run, homes):
    parts = pl.col("sold").dt.year().alias("year"), pl.col("sold").dt.month().alias("month")
    homes.select("area", "price", *parts).write_csv("t.csv")
    for line in f"{FIT} --time sold", "fit t.csv -t price --date when=year,month --time when":
        assert 60 < json.loads(run(f"{line} -k 3 --json").out)["evaluation"]["rows"] < 135


def test_a_test_file_gives_the_score(run, homes):
    told = json.loads(run(f"{FIT} -k 3 --test new.csv --json").out)["evaluation"]
    errors = run("predict plain.nk new.csv").table["prediction"] - homes["price"][120:]
    assert told["scores"]["mae"] == pytest.approx(errors.abs().mean())


@pytest.mark.parametrize(
    ("distinct", "task", "model", "note"),
    [
        (2, "", "KNNClassifier", ""),
        (5, "", "KNNClassifier", "--task value"),
        (5, "--task value", "KNNRegressor", ""),
        (25, "", "KNNRegressor", "--task class"),
        (25, "--task class", "KNNClassifier", ""),
    ],
)
def test_a_whole_number_target_says_what_it_was_taken_for(run, homes, distinct, task, model, note):
    homes.select("area", y=pl.int_range(pl.len()) % distinct).write_csv("t.csv")
    result = run(f"fit t.csv -t y -k 3 {task} --json")
    assert json.loads(result.out)["model"] == model
    assert note in result.err if note else "--task" not in result.err


@pytest.mark.parametrize("model", ["", "-k 5"])
def test_the_score_says_how_later_rows_fare_if_a_date_matters(run, model):
    area, noise = np.random.default_rng(0).normal(size=(2, 300))
    sold = np.datetime64("2020-01-01") + np.arange(300)
    for rise in 0, 0.01:
        price = area + 0.1 * noise + rise * np.arange(300)
        pl.DataFrame({"sold": sold, "area": area, "price": price}).write_csv("t.csv")
        scored = json.loads(run(f"fit t.csv -t price {model} --json").out)["evaluation"]
        assert scored.get("later", {}).get("rows") == (60 if rise else None)


def test_gaps_and_spellings_in_the_target(run, folder):
    (folder / "t.csv").write_text("x,y\n" + "1,yes\n2,no\n" * 9 + "3, YES\n4,NA\n5,\n")
    result = run("fit t.csv -t y -k 1 -o m.nk")
    assert "Left out 2 rows with no 'y'" in result.err
    assert nearkin.load("m.nk").classes_.tolist() == ["no", "yes"]


def test_several_targets_and_row_weights(run, folder):
    (folder / "t.csv").write_text("x,w,a,b\n-1,3,0,8\n1,1,10,0\n50,1,5,5\n60,1,5,5\n70,1,5,5\n")
    run("fit t.csv -t a -t b -k 2 --row-weight w -o m.nk")
    assert run("predict m.nk --set x=0").out == "prediction_a,prediction_b\n2.5,6.0\n"


def test_advice_is_in_terms_of_options(run, homes):
    grade = pl.Series("grade", ["low", "medium", "high"] * 50)
    homes.select("price", grade, district=pl.lit(50011)).write_csv("t.csv")
    out = run("fit t.csv -t price -k 3").out
    assert "--levels grade=low,medium,high" in out
    assert "--kind district=unordered" in out


@pytest.mark.parametrize(
    ("content", "more", "message"),
    [
        ("", "", "is empty"),
        ("x,y\n", "", "no rows"),
        ("x,why\n1,2\n", "", "Unknown column 'y'"),
        ("x,y\n1,\n2,\n", "", "No row has a value"),
        ("x,y\n1,a\n2,a\n", "", "always 'a'"),
        ("y\n1.5\n2.5\n", "", "column"),
        ("x,y\n" + "1,2.5\n" * 30 + "inf,1\n", "", "'x' contains infinity"),
        ("x,y\n" + "1,2.5\n" * 30 + "1O1,1\n", "", "'x' holds numbers, but '1O1'"),
        ("x,y\n" + "1,2.5\n" * 30 + "2,1O1\n", "", "'y' holds numbers, but '1O1'"),
        ("x,y\n" + "1,2.5\n" * 30, "-k 99", "99"),
        ("x,y\n1,2.5\n2,3\n", "--ignore y", "is the target"),
        ("x,y\n1,2.5\n2,3\n", "--kind x=numbr", "Did you mean 'number'"),
    ],
    ids=range(12),
)
def test_bad_input_gets_a_message_and_no_file(run, folder, content, more, message):
    (folder / "t.csv").write_text(content)
    before = sorted(os.listdir())
    result = run(f"fit t.csv -t y -o m.nk {more}", status=1)
    assert message in result.err
    assert (result.out, sorted(os.listdir())) == ("", before)


@pytest.mark.parametrize(
    "more",
    ["-k 0", "-k 9..3", "--folds 1", "--weight area", "--weight area=x", "--columns [", "-o -",
     "--encoding nope", "--task value --positive 1", "-k 3 --max-neighbors 5"],
)  # fmt: skip
def test_bad_usage_has_status_2(run, more):
    assert "Usage" in run(f"{FIT} {more}", status=2).err


def test_the_report_is_written(run, folder):
    run(f"{FIT} -k 1..5 --report r.html")
    assert "<svg" in (folder / "r.html").read_text("utf-8")
