"""The pages, as HTML. `test_journeys.py` uses them in a browser."""

import html
import io
import re
import threading
import zipfile

import polars as pl
import pytest

from nearkin.app.browsing import page_of_rows
from nearkin.server.pages import columns

SCRIPT = "<script>alert(1)</script>"


@pytest.fixture
def client(started):
    return started[1]


@pytest.fixture
def model(started):
    return started[0].first_page


def text_of(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", response.text)).split())


def bring(client, content, name="table.csv", to="/"):
    return client.post(to, files={"file": (name, content)})


def until_done(client, response):
    while "data-poll" in response.text:
        response = client.get(response.url)
    return response


@pytest.mark.parametrize(
    "content", [b"", b"a,b\n", b"PK\x03\x04broken", b"PAR1 broken", b"\x1f\x8b broken"], ids=repr
)
def test_a_bad_file_gets_the_commands_message(client, command, content, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.csv").write_bytes(content)
    message = command("fit", "bad.csv", "-t", "a").removeprefix("Error: ").strip()
    response = bring(client, content, "bad.csv")
    assert response.status_code == 422
    assert message in text_of(response)


def test_a_damaged_model_is_refused_under_its_own_name(client, files):
    response = bring(client, (files / "price.nearkin").read_bytes()[:2000], "mine.nearkin")
    assert "The model file 'mine.nearkin' is damaged" in text_of(response)


def test_a_model_of_prices_shows_its_ratio_study(client, model):
    text = text_of(client.get(model))
    assert all(part in text for part in ("300 held-out sales", "COD", "PRD", "IAAO range"))


def test_an_ambiguous_file_offers_both_readings(client):
    page = bring(client, b"day,y\n01/02/2020,1\n03/04/2020,2\n05/06/2020,4\n")
    link = re.search(r'href="([^"]*)" data-swap>Day first', page.text)[1]
    assert "2020-02-01" in text_of(client.get(html.unescape(link)))


def test_a_wrong_kind_is_named_and_the_choices_stay(client, files):
    table = bring(client, (files / "sales.csv").read_bytes()).url
    page = client.get(table, params={"target": "price", "kind:town": "number", "ignore": "zip"})
    assert page.status_code == 422
    assert re.search(r'role="alert">[^<]*town', page.text)
    assert '<option value="number" selected>' in page.text
    assert 'aria-label="Use zip" data-live="unticked">' in page.text


def test_a_fit_that_fails_returns_to_the_columns_with_its_message(client, files):
    table = bring(client, (files / "sales.csv").read_bytes()).url
    choices = {"target": "price", "within:sold": "a while"}
    page = until_done(client, client.post(f"{table}/fit", params=choices))
    assert page.url.path == table.path
    assert re.search(r'role="alert">[^<]*a while', page.text)


def test_a_cancelled_fit_stops_and_leaves_no_model(started, client, files, monkeypatch):
    def endless(request, progress):
        while not threading.Event().wait(0.01):
            progress(1, 4)

    monkeypatch.setattr(columns, "fit", endless)
    workspace, table = started[0].workspace, bring(client, (files / "sales.csv").read_bytes()).url
    before = list(workspace.models)
    assert "25% done" in client.post(f"{table}/fit?target=price").text
    assert client.post(f"{table}/cancel?target=price").url.path == table.path
    assert list(workspace.fits.values())[-1].finished.wait(60)
    assert list(workspace.models) == before


def test_users_text_stays_text_on_every_page(client, sales):
    name = f'"><img src=x>{SCRIPT}'
    table = sales.head(80).select(
        pl.lit(SCRIPT).add(pl.col("address")).alias("address"),
        pl.col("town").add(SCRIPT).alias(name),
        "area",
        pl.col("price").alias(SCRIPT),
    )
    content = table.write_csv().encode()
    pages = [bring(client, content, "<img src=x>.csv")]
    pages += [client.get(pages[0].url, params={"target": SCRIPT, f"within:{name}": SCRIPT})]
    pages += [until_done(client, client.post(f"{pages[0].url}/fit", params={"target": SCRIPT}))]
    model = pages[-1].url.path
    pages += [until_done(client, bring(client, content, to=f"{model}/files")), client.get("/")]
    pages += [client.get(f"{model}/cases", params={key: SCRIPT}) for key in ("search", "sort")]
    for key in "top", "without", f"set:{name}", "set:area", "where", "rate:area":
        pages.append(client.get(f"{model}/case", params={"row": 1, key: SCRIPT}))
    pages += [client.get(f"{model}/case.html?row=1"), client.get(f"{model}/plots/rate0.svg")]
    assert model.startswith("/models/")
    for page in pages:
        assert page.status_code in (200, 422)
        assert "<script>" not in page.text
        assert "<img src=x" not in page.text


@pytest.mark.parametrize(
    "query",
    [
        *("row=0", "row=9999", "row=x", "row=1&without=9999", "row=1&with=x", "row=1&comps=-1"),
        *("row=1&weight:3=300", "row=1&set:nothing=1", "row=1&set:area=big", "row=1&where=x"),
        *("row=1&rate:area=fast", "row=1&within:area=near", "row=1&max_gross=x"),
    ],
)
def test_a_bad_question_is_answered_in_place(client, model, query):
    page = client.get(f"{model}/case?{query}")
    assert page.status_code == 422
    assert 'class="alert error" role="alert">' in page.text
    assert 'name="set:area"' in page.text


def test_a_cases_answer_and_downloads_follow_its_changes(client, model, files, command):
    query = "row=8&set:area=150&with=20&weight:20=40&comps=4&rate:area=900"
    (record,) = command(
        *("explain", files / "price.nearkin", files / "sales.csv", "--row", "8", "--json"),
        *("--set", "area=150", "--with", "S-020", "--comp-weight", "S-020=40%", "--comps", "4"),
        *("--rate", "area=900"),
    )
    value = f"{record['prediction']:,.0f}"
    assert f"<strong>{value}</strong>" in client.get(f"{model}/case?{query}").text
    assert value in client.get(f"{model}/case.html?{query}").text
    workbook = zipfile.ZipFile(io.BytesIO(client.get(f"{model}/case.xlsx?{query}").content))
    assert "21 Elm Street" in workbook.read("xl/sharedStrings.xml").decode()


def test_a_scored_file_downloads_as_the_command_writes_it(client, model, files, command, tmp_path):
    output, options = tmp_path / "answers.csv", ["--keep-all", "--reasons", "3"]
    command("predict", files / "price.nearkin", files / "new.csv", *options, "-o", output)
    page = until_done(client, bring(client, (files / "new.csv").read_bytes(), to=f"{model}/files"))
    assert client.get(f"{page.url}/answers.csv").content == output.read_bytes()


def test_a_plain_model_has_pages_too(client, files):
    model = bring(client, (files / "plain.nearkin").read_bytes()).url
    assert "holds no score" in client.get(model).text
    assert "Strike out" in client.get(f"{model}/case?row=2&without=5").text


def test_rows_are_searched_sorted_and_paged():
    table = pl.DataFrame({"name": ["Elm (n)", "Oak", None] * 20, "size": [*range(59), None]})
    assert page_of_rows(table, 2).positions == list(range(25, 50))
    assert page_of_rows(table, 99)[2:] == (3, 3, 60)
    assert page_of_rows(table, 1, "(N) elm 5").positions == [15, 45, 51, 54, 57]
    assert page_of_rows(table, 1, "", "size", True).positions[:2] == [58, 57]
    assert page_of_rows(table, 1, "birch")[1:] == ([], 1, 1, 0)
