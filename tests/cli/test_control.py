"""Overrides, decisions and repeated fits from the command line."""

import json
import shlex
import zipfile
from dataclasses import fields, is_dataclass

import polars as pl
import pytest

import nearkin
from nearkin.app import repeating
from nearkin.app.requests import FitRequest
from nearkin.cli.fit import command

pytestmark = pytest.mark.usefixtures("folder")


def test_explain_takes_the_users_comparables(run):
    line = (
        "explain auto.nk new.csv --row 1 --comps 12 --with 0003 --comp-weight 0004=25% "
        "--where town!=Köln --within 2years --within area=60% --max-gross 90% --json"
    )
    [record] = json.loads(run(line).out)
    lines = {line["identifier"]: line for line in record["neighbours"]}
    assert len(lines) == 12
    assert lines.pop("0003")["forced"]
    assert lines.pop("0004")["weight"] == pytest.approx(0.25)
    assert "Köln" not in {line["values"]["town"] for line in lines.values()}
    assert "sold is within 2years of the case's and area is within 60%" in str(record["overrides"])
    total = sum(line["contribution"] for line in record["neighbours"])
    assert total == pytest.approx(record["prediction"])


def test_an_identifier_may_lack_its_leading_zeros(run):
    assert "Forced in: id 0003." in run("explain auto.nk new.csv --row 1 --with 3").out
    assert "--within COLUMN=20%" in run("explain auto.nk new.csv --within 20%", 1).err


def test_a_shown_column_filters_predictions_and_plays_no_part(run):
    run("fit sales.csv -t price --ignore dear --show owner -o shown.nk")
    assert run("predict shown.nk new.csv").out == run("predict auto.nk new.csv").out
    lines = run("explain shown.nk new.csv --where owner=secret3 -o -").table
    assert set(lines["value_owner"].drop_nulls()) == {"secret3"}
    predicted = run("predict shown.nk new.csv --where owner=secret3").table["prediction"]
    explained = lines.unique("query", maintain_order=True)["prediction"]
    assert predicted.to_list() == pytest.approx(explained.to_list())
    assert run("explain auto.nk new.csv --where price>150000 -o -").table["target"].min() > 150_000
    assert "--kind owner=label" in run("predict auto.nk new.csv --where owner=secret3", 1).err


def test_k_says_that_it_makes_no_adjustments(run):
    notice = " ".join(run("fit sales.csv -t price --use area -k 4").err.split())
    assert "makes no adjustments. To keep them, fit with --max-neighbors 4" in notice


def test_a_threshold_is_kept_and_rank_sorts_by_risk(run):
    fitted = run("fit sales.csv -t dear --use id,area --threshold 10% -o low.nk --report low.html")
    assert "At the threshold of 10%" in " ".join(fitted.out.split())
    with open("low.html", encoding="utf-8") as page:
        assert "At the threshold of 10%" in page.read()
    ranked = run("predict low.nk new.csv --rank").table
    assert ranked["probability_yes"].is_sorted(descending=True)
    assert ranked["rank"][0] == 1
    assert sorted(ranked["id"]) == list(range(120, 150))
    assert ((ranked["probability_yes"] >= 0.1) == (ranked["prediction"] == "yes")).all()
    assert "holds values" in run("fit sales.csv -t price --threshold 0.2", 2).err
    assert "not for a plain k-NN" in run("fit sales.csv -t dear -k 3 --cost miss=5", 2).err


@pytest.mark.parametrize(
    "options",
    [
        "-t dear --ignore owner,price --cost miss=4 --weight area=2 --before sold=3days --seed 2",
        "-t price --use id,area --show town -k 2..6 --distance manhattan --separator ,",
    ],
)
def test_like_and_the_command_line_repeat_a_fit(run, options):
    first = run(f"fit sales.csv {options} -o first.nk")
    assert run("fit sales.csv --like first.nk -o like.nk").out == first.out
    line = repeating.fit_command(nearkin.load("like.nk"), "sales.csv")
    assert run(shlex.join(shlex.split(line)[1:])).out == first.out


def test_options_beside_like_are_added_or_replace(run):
    run("fit sales.csv --like plain.nk -k 5 --ignore town -o more.nk")
    expected = "nearkin fit TABLE --target price --ignore owner,dear --ignore town --neighbors 5"
    assert repeating.fit_command(nearkin.load("more.nk")) == expected


def test_like_repeats_a_model_that_was_fitted_in_python(run):
    sales = pl.read_csv("sales.csv")
    columns = dict.fromkeys(["owner", "dear", "sold"], "ignore")
    model = nearkin.KNNRegressor(3, weights="distance", columns=columns, within={"area": "30%"})
    model.fit(sales.drop("price"), sales["price"]).save("python.nk")
    run("fit sales.csv --like python.nk -o like.nk")
    assert run("predict like.nk new.csv").out == run("predict python.nk new.csv").out


def test_the_kept_options_name_no_dropped_column_and_no_path(run):
    names = "--header --names id,private,town,area,sold,price,hidden"
    run(f"fit sales.csv -t price --use area --ignore private {names} -o few.nk")
    with zipfile.ZipFile("few.nk") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert not any(word in content for word in (b"private", b"hidden", b"sales.csv"))
    assert "area" in run("fit sales.csv --like few.nk").out


def test_every_option_of_a_fit_can_be_written_as_a_command_line():
    request, names = FitRequest(table="", targets=()), set()
    for field in fields(request):
        value = getattr(request, field.name)
        names |= {one.name for one in fields(value)} if is_dataclass(value) else {field.name}
    options = {option for parameter in command.params for option in parameter.opts}
    for name in names - set(repeating._NOT_KEPT):
        assert next(repeating._words({name: "x"})) in options
