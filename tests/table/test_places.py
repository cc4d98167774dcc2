"""Columns of latitudes and longitudes become one place in Auto models."""

import numpy as np
import pytest

from nearkin import AutoKNNRegressor
from nearkin.table import Table
from nearkin.table.places import find_places, with_places


@pytest.mark.parametrize(
    "pair",
    [
        ("Latitude", "Longitude"),
        ("lat", "long"),
        ("LAT", "LNG"),
        ("geoLat", "geoLon"),
        ("Lattitude", "Longtitude"),
        ("Latitude (deg)", "Longitude (deg)"),
        ("lat2", "lon2"),
    ],
)
def test_a_pair_is_found_by_its_names(pair):
    assert find_places(["flat", "long_term", "sqft", *pair[::-1]]) == [pair]


def test_each_pair_is_a_place_of_its_own():
    table = Table.of({f"{end}_{axis}": [1.0] for end in ("from", "to") for axis in ("lat", "lon")})
    assert with_places(table, None) == {
        f"{end}_place": {"kind": "place", "from": [f"{end}_lat", f"{end}_lon"], "unit": "km"}
        for end in ("from", "to")
    }


@pytest.mark.parametrize(
    ("latitudes", "columns"),
    [
        ([5_400_000.0], None),
        (["north"], None),
        ([45.0], {"lat": "number"}),
        ([45.0], {1: "ignore"}),
        ([45.0], {"home": {"kind": "place", "from": ["lat", "lon"]}}),
    ],
)
def test_other_values_and_the_users_own_choices_are_left_alone(latitudes, columns):
    assert with_places(Table.of({"lat": latitudes, "lon": [7.0]}), columns) == columns


def test_an_auto_model_adjusts_for_one_place_in_the_tables_own_units():
    random = np.random.default_rng(0)
    X = dict(zip(["lat", "lon", "sqft"], random.uniform(40, 41, (3, 200)), strict=True))
    model = AutoKNNRegressor().fit(X, X["lat"] + X["lon"] + X["sqft"])
    assert set(model.column_weights_) == {"place", "sqft"}
    assert model.columns_["place"]["unit"] == "miles"
