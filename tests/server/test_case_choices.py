"""An appraiser's choices on a case's page, with sales whose areas are written with their units."""

import html
import re

import numpy as np
import polars as pl
import pytest

CASE = {"set:area": "1,400 sf", "set:lot": "0.3 ac", "set:town": "Town A", "set:sold": "2022-01-01"}


@pytest.fixture(scope="module")
def get(serving, command, tmp_path_factory):
    """Fetch a page of a model of prices that do not depend on the date."""
    random, count, folder = np.random.default_rng(0), 240, tmp_path_factory.mktemp("appraisal")
    area, lot = random.integers(800, 2500, count), random.uniform(0.1, 0.9, count).round(2)
    town = np.arange(count) % 12
    sales = {
        "address": [f"{number + 100} Elm Street" for number in range(count)],
        "town": [f"Town {'ABCDEFGHIJKL'[at]}" for at in town],
        "area": [f"{value:,} sf" for value in area],
        "lot": [f"{value} ac" for value in lot],
        "sold": np.datetime64("2020-01-01") + random.integers(0, 700, count),
        "latitude": (42 + random.uniform(0, 0.02, count)).round(5),
        "longitude": (-93.6 + random.uniform(0, 0.02, count)).round(5),
        "price": (100 * area + 50_000 * lot + 4000 * town + random.normal(0, 500, count)).round(),
    }
    pl.DataFrame(sales).write_csv(folder / "sales.csv")
    command("fit", folder / "sales.csv", "-t", "price", "-o", folder / "sales.nearkin")
    with serving(folder / "sales.nearkin") as (server, client):

        def page(path="", **parameters):
            response = client.get(server.first_page + path, params=parameters)
            assert response.status_code == 200
            return html.unescape(response.text)

        yield page


def test_the_rates_have_their_units_and_every_category(get):
    page = get()
    assert "per 0.1 ac" in page
    assert "per sf" in page
    assert len(set(re.findall(r"Town [A-L]", page))) == 12


def test_a_rate_that_was_set_is_disclosed_with_its_unit(get):
    page = get("/case.html", **CASE, **{"rate:area": "55", "rate:lot": "900/0.1"})
    assert "area: +55 per sf." in page
    assert "lot: +900 per 0.1 ac." in page


def test_a_date_without_a_learned_rate_can_be_given_one(get):
    assert re.search("No rate was found for [^.]*sold", get())
    page = get("/case", **CASE)
    assert 'name="rate:sold"' in page
    assert 'name="within:sold"' in page
    assert "sold: +0.5% per month." in get("/case.html", **CASE, **{"rate:sold": "0.5%/month"})


def test_any_sale_can_be_found_and_added(get):
    assert "277 Elm Street" not in get("/case", **CASE)
    page = get("/case", **CASE, find="277 elm")
    assert re.search(r'with=177" aria-label="Add 277 Elm Street"', page)
    page = get("/case", **CASE, find="277 elm", **{"with": 177})
    assert "Strike out 277 Elm Street" in page
    assert "Add 277 Elm Street" not in page


def test_distances_are_in_miles_where_areas_are_in_square_feet(get):
    page = get("/case.html", **CASE, **{"set:latitude": "42.01", "set:longitude": "-93.59"})
    assert re.search(r"\d miles [NESW]", page)
    assert not re.search(r"\d km", page)


def test_the_guideline_mark_is_beside_the_adjustment_that_exceeds_it(get):
    page = get("/case.html", **CASE, comps=12, **{"rate:sold": "2%/month"})
    page, marks = re.sub(r"</?(?!tr)[^>]*>", " ", page), []
    for label, most in ("Net", 15), ("Gross", 25):
        rows = " ".join(re.findall(rf"{label} adjustment(.*?)<tr", page, re.DOTALL))
        cells = re.findall(r"([\d.]+)%\s*(▲?)", rows)
        assert [bool(mark) for _, mark in cells] == [float(size) > most for size, _ in cells]
        marks.append([mark for _, mark in cells])
    assert all(map(any, marks))
    assert marks[0] != marks[1]
