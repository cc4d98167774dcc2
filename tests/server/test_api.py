from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

from nearkin import AutoKNNRegressor
from nearkin._utils.errors import collecting_notices
from nearkin.app.records import RecordReader
from nearkin.app.requests import PredictRequest
from nearkin.app.training_file import open_predictor


@pytest.fixture(scope="module")
def rows(files):
    return pl.read_csv(files / "new.csv").to_dicts()


@pytest.fixture(scope="module")
def client(serving, files):
    with serving(files / "price.nearkin") as (_, client):
        yield client


def ask(client, rows, job="predict", status=200, **more):
    response = client.post(f"/api/{job}", json={"rows": rows, **more})
    assert response.status_code == status, response.text
    return response.json()


def approximately(rows):
    def close(value):
        return pytest.approx(value, rel=1e-12) if isinstance(value, float) else value

    return [{name: close(value) for name, value in row.items()} for row in rows]


@pytest.mark.parametrize("name", ["price", "plain", "dear"])
def test_answers_equal_the_commands(serving, files, command, rows, name):
    model, new = files / f"{name}.nearkin", files / "new.csv"
    predicted = command("predict", model, new, "--json")
    with serving(model) as (_, client):
        assert ask(client, rows) == {"rows": predicted, "notices": []}
        assert [ask(client, [row])["rows"][0] for row in rows] == approximately(predicted)
        assert ask(client, rows, "explain")["rows"] == command("explain", model, new, "--json")


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"area": None, "town": None, "sold": None},
        {"area": "1,200"},
        {"area": 120.5},
        {"town": " Ames "},
        {"town": "NA"},
        {"town": ""},
        {"town": "Elsewhere"},
        {"town": 7},
        {"sold": "2021-03-04T10:30:00"},
        {"sold": "4 March 2021"},
        {"id": "S-007"},
        {"id": 7},
        {"id": "007", "address": None},
        {"id": None, "address": None},
        {"extra_id": 3},
    ],
    ids=str,
)
@pytest.mark.parametrize("known", [False, True], ids=["new", "training row"])
def test_one_record_gets_what_the_general_path_gives(files, rows, change, known, monkeypatch):
    reader = RecordReader(open_predictor(str(files / "price.nearkin")))
    first = pl.read_csv(files / "sales.csv").row(7, named=True) if known else rows[0]
    with collecting_notices() as notices:
        answer = reader.predict([first | change], PredictRequest())
    monkeypatch.setattr(reader, "_predict_one", lambda record: None)
    with collecting_notices() as expected:
        assert answer == approximately(reader.predict([first | change], PredictRequest()))
    assert list(map(str, notices)) == list(map(str, expected))


def test_an_ordinary_record_is_not_read_as_a_file(files, rows):
    assert RecordReader(open_predictor(str(files / "price.nearkin")))._predict_one(rows[0])


def test_overlapping_requests_keep_their_answers_and_notices_apart(client, rows):
    cases = [row | {"town": f"Town {at}"} if at % 2 else row for at, row in enumerate(rows)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda case: ask(client, [case]), cases))
    assert answers == [ask(client, [case]) for case in cases]
    assert [len(answer["notices"]) for answer in answers] == [0, 1] * 15


def test_columns_that_are_not_given_are_missing_as_in_a_typed_case(client, files, command):
    answer = ask(client, [{"Area": 120}])
    typed = command("predict", files / "price.nearkin", "--set", "area=120", "--json")
    assert answer["rows"] == typed
    assert "Not given, so taken as missing: town" in answer["notices"][0]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"areaa": 120}, "Did you mean 'area'?"),
        ({"area": "large"}, "'large'"),
        ({"area": {"a": 1}}, "rows.0.area: A value must be"),
        ({"area": 120, "sold": "2021-02-31"}, "2021-02-31"),
    ],
)
def test_a_bad_row_is_named(client, row, message):
    assert message in ask(client, [row], status=422)["detail"]


def test_a_malformed_body_gets_a_short_answer(client):
    headers = {"content-type": "application/json"}
    for body in b"{", b"[]", b'{"rows": [{"area": NaN}]}', b'{"rows": [], "colour": 1}':
        response = client.post("/api/predict", content=body, headers=headers)
        assert (response.status_code, len(response.text) < 200) == (422, True)
    assert "at most 1000" in ask(client, [{"area": 1}] * 1001, "explain", 422)["detail"]
    assert ask(client, []) == {"rows": [], "notices": []}


def test_options_reach_the_model(client, rows):
    usual, narrow = (ask(client, rows[:1], **more)["rows"][0] for more in ({}, {"coverage": 0.5}))
    assert usual["lower"] < narrow["lower"]
    first, second = ask(client, rows[:1], "explain", top=2)["rows"][0]["neighbours"]
    after = ask(client, rows[:1], "explain", without=[first["identifier"]])["rows"][0]
    assert after["neighbours"][0]["identifier"] == second["identifier"]


def test_it_describes_itself(client):
    assert client.get("/api/health").json()["status"] == "ok"
    description = client.get("/api/openapi.json").json()
    assert set(description["paths"]) == {"/api/health", "/api/predict", "/api/explain"}
    assert description["security"] == [{"token": []}]


def test_among_several_models_none_is_guessed(serving, files, rows):
    with serving() as (_, client):
        assert "No model" in ask(client, rows, status=409)["detail"]
        for name in "price", "dear":
            client.post("/", files={"file": (files / f"{name}.nearkin").read_bytes()})
        assert "Several models" in ask(client, rows, status=409)["detail"]
        key = client.get("/api/health").json()["models"][1]
        assert ask(client, rows, f"predict?model={key}")["rows"][0]["prediction"] in ("yes", "no")


def test_a_vector_is_a_list_of_numbers(serving, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(200, 6))
    X = pl.DataFrame({"photo": vectors, "area": vectors[:, 0] + np.arange(200) % 3})
    model = AutoKNNRegressor().fit(X[:190], vectors[:190].sum(1))
    model.save(tmp_path / "photos.nearkin")
    cases = X[190:].to_dicts()
    with serving(tmp_path / "photos.nearkin") as (_, client):
        for count in 1, 10:
            found = [row["prediction"] for row in ask(client, cases[:count])["rows"]]
            np.testing.assert_allclose(found, model.predict(X[190:])[:count], rtol=1e-6)
            short = [case | {"photo": [1, 2]} for case in cases[:count]]
            assert "2 numbers instead of 6" in ask(client, short, status=422)["detail"]
        mixed = [cases[0], cases[0] | {"photo": str(cases[0]["photo"])}, cases[0] | {"photo": None}]
        as_list, as_text, without = (row["prediction"] for row in ask(client, mixed)["rows"])
        assert as_list == as_text != without
        refused = ask(client, [cases[0] | {"area": [1, 2]}], status=422)["detail"]
        assert "'area' is not a vector column" in refused
