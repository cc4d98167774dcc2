"""The application layer, used as a front end other than the command line would use it."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np
import polars as pl
import pytest

from nearkin._utils.errors import Message, Setting, collecting_notices
from nearkin.app.cases import open_cases
from nearkin.app.explain import explain
from nearkin.app.fit import fit
from nearkin.app.option_groups import (
    CaseOptions,
    ColumnOptions,
    PlainOptions,
    RequestError,
    ValidationOptions,
)
from nearkin.app.predict import predict
from nearkin.app.requests import ExplainRequest, FitRequest, PredictRequest
from nearkin.app.summary import summarise_model
from nearkin.app.tables import load_table
from nearkin.files.options import ReadOptions
from nearkin.table import TableEncoder


@pytest.fixture(scope="module")
def sales(tmp_path_factory):
    random = np.random.default_rng(0)
    area, rooms = random.uniform(50, 200, 80).round(1), random.integers(1, 6, 80)
    price = (1000 * area + random.normal(0, 20_000, 80)).round(2)
    columns = {"area": area, "rooms": rooms, "zip": random.choice([50010, 50014], 80)}
    path = tmp_path_factory.mktemp("app") / "sales.csv"
    pl.DataFrame(columns | {"price": price}).write_csv(path)
    return str(path)


def plain(table, **fields):
    return FitRequest(
        table=table, targets=["price"], plain=PlainOptions(plain=True, ks=[3]), **fields
    )


@pytest.fixture(scope="module")
def model(sales):
    return fit(plain(sales)).model


def test_a_fit_prints_nothing_and_its_request_is_plain_data(sales, capsys):
    request = plain(sales, columns=ColumnOptions(ignore=["ZIP"]))
    summary = summarise_model(fit(request).model)
    assert (summary.name, summary.k, summary.n_rows) == ("KNNRegressor", 3, 80)
    assert [row["column"] for row in summary.columns.rows if row["used"]] == ["area", "rooms"]
    assert capsys.readouterr() == ("", "")
    assert json.loads(json.dumps(asdict(request)))["columns"]["ignore"] == ["ZIP"]


def describe_table(table):
    return TableEncoder(table.arguments["columns"]).fit(table.frame).summary()


def test_a_hint_carries_the_setting_that_accepts_it(sales, tmp_path):
    table, sales = pl.read_csv(sales), str(tmp_path / "districts.csv")
    table.with_columns(district=pl.col("zip") + 1).drop("zip").write_csv(sales)
    [hint] = describe_table(load_table(sales, ReadOptions(), ColumnOptions())).hints
    [setting] = hint.settings
    assert setting == Setting("columns", {"district": "unordered"})
    accepted = load_table(sales, ReadOptions(), ColumnOptions(more=setting.value))
    assert describe_table(accepted).hints == []


def test_an_exception_from_the_progress_callback_cancels_a_fit(sales):
    def cancel(done, total):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        fit(plain(sales), cancel)


def test_conflicting_options_are_named_as_settings():
    with pytest.raises(RequestError) as caught:
        ValidationOptions(folds="loo", group="town")
    assert Setting("folds", "loo") in Message.of(caught.value).settings


def test_overlapping_requests_get_their_own_answers_and_notices(model):
    def ask(value):
        request = PredictRequest(cases=CaseOptions(values=[value]))
        with collecting_notices() as notices, predict(model, request) as blocks:
            return pl.concat(blocks)["prediction"].item(), list(map(str, notices))

    values = [("area", "100"), ("rooms", "2")] * 8
    in_turn = list(map(ask, values))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, values)) == in_turn
    assert ["rooms, zip" in in_turn[0][1][0], "area, zip" in in_turn[1][1][0]] == [True, True]


def test_explanations_number_the_cases_as_their_file_does(model, sales):
    request = ExplainRequest(table=sales, cases=CaseOptions(rows=[2, 9]))
    with collecting_notices() as notices, explain(model, request) as blocks:
        [explanation] = blocks
    assert explanation.positions.tolist() == [2, 9]
    assert "2 cases among the training rows" in str(notices[0])


def test_cases_in_memory_are_read_as_a_files_are(model):
    rows = pl.DataFrame({"area": [" 120.5", "n/a"], "rooms": ["3", "2"], "zip": ["50010"] * 2})
    with open_cases(model, rows, ReadOptions(), CaseOptions()) as cases, collecting_notices():
        [block] = cases.blocks(10)
    assert (block.queries["area"].to_list(), block.own.tolist()) == ([120.5, None], [-1, -1])


def test_the_jobs_need_no_click():
    jobs = ["fit", "evaluate", "predict", "explain", "similar", "impute", "features"]
    imports = "; ".join(f"import nearkin.app.{job}" for job in jobs)
    script = f"import sys; sys.modules['click'] = None; {imports}"
    subprocess.run([sys.executable, "-c", script], check=True)
