"""Digits under the name of a postal code are a category."""

import pytest

from nearkin import KNNRegressor, TableEncoder

CODES = [50010, 50014, 50011, 50010]


def kind(name, cells, **arguments):
    return TableEncoder(**arguments).fit({name: cells, "x": [1, 2, 3, 4]}).field(name).kind


@pytest.mark.parametrize(
    "name", ["Zip", "ZIP5", "zipcode", "Site Zip Code", "postal_code", "PostCode", "PLZ", "Pincode"]
)
def test_names_of_postal_codes(name):
    assert kind(name, CODES) == "unordered"


@pytest.mark.parametrize(
    "cells",
    [
        [3000, 8001, 2000, 3000],
        [50010.0, None, 50011.0, 50014.0],
        ["50010", "unknown", "50011", "50014"],
        ["50010-1234", "50014", "50011", "50010"],
        ["114 55", "211 19", "411 01", "114 55"],
    ],
)
def test_spellings_of_postal_codes(cells):
    assert kind("Postcode", cells) == "unordered"


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("zip_population", CODES),
        ("Income by zip", CODES),
        ("gzip", CODES),
        ("zip", [170.5, 180.25, 190.0, 200.0]),
        ("zip", [1, 2, 3, 4]),
        ("Income zip", ["$50,000.00", "$61,000.00", "$72,500.00", "$48,000.00"]),
    ],
)
def test_measurements_stay_numbers(name, cells):
    assert kind(name, cells) == "number"


def test_the_user_overrules_the_name():
    assert kind("zip", CODES, columns={"zip": "number"}) == "number"


def test_a_near_code_is_no_nearer_than_a_far_one():
    model = KNNRegressor(3).fit({"zip": [50010, 50011, 90210]}, [1, 2, 3])
    distances = model.kneighbors({"zip": ["50010"]})[0][0]
    assert distances == pytest.approx([0, 2**0.5, 2**0.5])
