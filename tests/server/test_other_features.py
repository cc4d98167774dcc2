"""The pages and the API with models that other features made."""

import html
import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import nearkin
from nearkin.search.gpu import support

RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture(scope="module")
def client(serving):
    with serving() as (_, client):
        yield client


@pytest.fixture(scope="module")
def folder(tmp_path_factory, command):
    """Models of houses that were each sold twice, with a text and a vector column."""
    random, count, folder = np.random.default_rng(0), 130, tmp_path_factory.mktemp("features")
    photos, area = random.normal(size=(count, 8)).round(3), random.integers(50, 200, count)
    words = ["sunny", "quiet", "corner", "garden", "pool", "roof", "new", "old", "large", "view"]
    sales = pl.DataFrame(
        {
            "parcel_id": [f"P{at // 2:03}" for at in range(count)],
            "area": area,
            "remarks": [" ".join(random.choice(words, 12)) for _ in range(count)],
            "photo": [json.dumps(photo) for photo in photos.tolist()],
            "price": (1000 * area + 9000 * photos[:, 0] + random.normal(0, 3000, count)).round(),
        }
    )
    sales[:110].write_csv(folder / "sales.csv")
    sales[110:].write_csv(folder / "later.csv")
    sales[108:112].drop("price").with_columns(pl.col("area") + 1).write_csv(folder / "cases.csv")
    fit = ["fit", folder / "sales.csv", "-t", "price"]
    command(*fit, "--rate", "area=900", "-o", folder / "rates")
    command(*fit, "-k", "4", "-o", folder / "plain")
    change = ["--add", folder / "later.csv", "--remove", "P000"]
    command("update", folder / "rates", *change, "-o", folder / "updated")
    return folder


def opened(client, path):
    return client.post("/", files={"file": (path.name, path.read_bytes())})


def ask(client, page, job, rows):
    key = page.url.path.rpartition("/")[2]
    return client.post(f"/api/{job}", params={"model": key}, json={"rows": rows})


def answer_on(page):
    return re.search(r'class="answer-now".*?<strong>(.*?)</strong>', page.text)[1]


@pytest.mark.parametrize("name", ["rates", "plain", "updated"])
def test_text_vectors_and_entities_get_the_commands_answers(client, folder, command, name):
    model, cases = folder / name, folder / "cases.csv"
    page, rows = opened(client, model), pl.read_csv(cases).to_dicts()
    for job in "predict", "explain":
        assert ask(client, page, job, rows).json()["rows"] == command(job, model, cases, "--json")
    scored = client.post(f"{page.url}/files", files={"file": cases.read_bytes()}).url.path
    choices = {"file": scored.rpartition("/")[2], "row": 1, "where": "area>=80", "comps": 3}
    options = ["--row", "1", "--where", "area>=80", "--comps", "3", "--json"]
    (record,) = command("explain", model, cases, *options)
    case = client.get(f"{page.url}/case", params=choices)
    assert answer_on(case) == f"{record['prediction']:,.0f}"


@pytest.mark.parametrize("name", ["auto_regressor", "auto_classifier", "classifier"])
def test_a_format_1_model_has_every_page(client, name):
    model = opened(client, RELEASED / "version-1" / f"{name}.nearkin").url
    for path in "", "/cases", "/case.html?row=2", "/case.xlsx?row=2":
        assert client.get(f"{model}{path}").status_code == 200
    assert "Strike out" in client.get(f"{model}/case?row=2&without=5&comps=4").text


def test_a_model_in_shards_is_refused(client):
    pytest.importorskip("distributed")
    page = opened(client, RELEASED / "version-2" / "sharded.nearkin")
    assert page.status_code == 422
    assert "is in shards, and such a model is not served" in page.text


def test_a_model_from_a_gpu_answers_on_the_cpu_and_says_so(client, tmp_path, monkeypatch):
    X, y = pl.DataFrame({"x": [1.0, 2.0, 4.0, 8.0]}), [10, 20, 40, 80]
    monkeypatch.setattr(support, "missing_requirement", lambda: None)
    nearkin.KNNRegressor(1, device="cuda").fit(X, y).save(tmp_path / "gpu")
    monkeypatch.setattr(support, "missing_requirement", lambda: "PyTorch finds no NVIDIA GPU")
    page = opened(client, tmp_path / "gpu")
    assert "The search runs on the CPU" in page.text
    assert ask(client, page, "predict", [{"x": 5}]).json()["rows"] == [{"prediction": 40}]


def test_a_value_is_shown_with_the_decimal_mark_that_reads_it_back(client, command, tmp_path):
    lot = np.arange(1001, 3000, 37) / 1000
    table = pl.DataFrame({"lot": lot, "price": (lot * 100_000).round().astype(int)})
    table.write_csv(tmp_path / "lots.csv", separator=";", decimal_comma=True)
    command("fit", tmp_path / "lots.csv", "-t", "price", "-k", "2", "-o", tmp_path / "lots")
    case = f"{opened(client, tmp_path / 'lots').url}/case"
    page = client.get(case, params={"row": 10})
    shown = re.search(r'name="set:lot" value="([^"]*)"', page.text)[1]
    assert shown == "1,334"
    assert answer_on(client.get(case, params={"row": 10, "set:lot": shown})) == answer_on(page)


def test_an_ambiguous_typed_date_is_told_how_to_be_written(client, files):
    page = opened(client, files / "price.nearkin")
    advice = "or the month comes first. To leave no doubt, write a date as 2025-03-04."
    assert ask(client, page, "predict", [{"sold": "03/04/2021"}]).json()["detail"].endswith(advice)
    assert advice in client.get(f"{page.url}/case?set:sold=03/04/2021").text


def test_a_column_may_not_be_given_twice(client, files):
    page = opened(client, files / "price.nearkin")
    assert "'area' twice" in ask(client, page, "predict", [{"area": 90, "Area": 150}]).text
    assert ask(client, page, "predict", [{"area": 90}, {"Area": 150}]).status_code == 200


def test_a_group_beside_a_time_is_offered_the_rule_instead(client, files):
    table = opened(client, files / "sales.csv").url
    page = client.get(table, params={"target": "price", "group": "town", "time": "sold"})
    link = re.search(r'href="([^"]*)" data-swap>Only a different town', page.text)[1]
    assert client.get(html.unescape(link)).status_code == 200
