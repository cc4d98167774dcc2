"""Constraints, alone and together, against a filter of all the rows."""

import datetime as dt

import numpy as np
import pytest
from models.naive_models import row_weights
from numpy.testing import assert_allclose

from nearkin import KNNClassifier, KNNRegressor, NearestNeighbors, NearkinWarning

pytestmark = pytest.mark.filterwarnings("ignore::nearkin._utils.errors.NearkinWarning")


def sales(n, seed):
    rng = np.random.default_rng(seed)
    return {
        "parcel": rng.integers(0, 12, n),
        "district": rng.choice(["north", "south", "east"], n),
        "area": rng.integers(50, 150, n).astype(float),
        "sold": np.datetime64("2020-01-01", "us")
        + rng.integers(0, 900, n) * np.timedelta64(1, "D"),
        "lat": 42 + rng.normal(0, 0.01, n),
        "lon": -93 + rng.normal(0, 0.01, n),
    }


def kilometres(table, lat, lon):
    a, b = np.radians(table["lat"]), np.radians(lat)
    across = np.cos(a) * np.cos(b) * np.sin(np.radians(table["lon"] - lon) / 2) ** 2
    return 2 * 6371.0088 * np.arcsin(np.sqrt(np.sin((a - b) / 2) ** 2 + across))


CONSTRAINTS = [
    ({"match": "district"}, lambda t, q: t["district"] == q["district"]),
    ({"exclude_same": ["parcel"]}, lambda t, q: t["parcel"] != q["parcel"]),
    ({"before": "sold"}, lambda t, q: t["sold"] < q["sold"]),
    ({"within": {"area": "20%"}}, lambda t, q: 5 * abs(t["area"] - q["area"]) <= q["area"]),
    ({"within": {"parcel": 3}}, lambda t, q: abs(t["parcel"] - q["parcel"]) <= 3),
    (
        {"within": {"sold": "40 weeks"}},
        lambda t, q: abs(t["sold"] - q["sold"]) <= np.timedelta64(280, "D"),
    ),
    (
        {"within": {("lat", "lon"): "1500 m"}},
        lambda t, q: kilometres(t, q["lat"], q["lon"]) <= 1.5,
    ),
]


@pytest.mark.parametrize("chosen", [*([one] for one in CONSTRAINTS), CONSTRAINTS])
def test_constrained_predictions_equal_those_from_the_eligible_rows(chosen, frame):
    table, queries, y = sales(300, 0), sales(40, 1), np.random.default_rng(2).normal(size=300)
    settings = {name: value for given, _ in chosen for name, value in given.items()}
    settings["within"] = {k: v for given, _ in chosen for k, v in given.get("within", {}).items()}
    ignored = {name: "ignore" for name in table if name != "area"}
    model = KNNRegressor(4, weights="triangular", scale=None, columns=ignored, **settings)
    expected = []
    for at in range(40):
        query = {name: values[at] for name, values in queries.items()}
        eligible = np.all([test(table, query) for _, test in chosen], 0)
        shares = row_weights(table["area"][:, None], query["area"], 4, "triangular", None, eligible)
        expected.append(shares @ y)
    assert np.isfinite(expected).sum() > 15
    assert_allclose(model.fit(frame(table), y).predict(frame(queries)), expected)


def test_earlier_rows_only():
    search = NearestNeighbors(1, before="year").fit({"x": [0, 1, 5], "year": [2024, 2020, 2019]})
    assert search.kneighbors({"x": [0, 0], "year": [2021, 2020]})[1].tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ("12 months", [0, 1]),
        ("1 Year", [0, 1]),
        (np.timedelta64(1, "Y"), [0, 1]),
        ("365days", [0]),
        (dt.timedelta(days=367), [0, 1, 2]),
    ],
)
def test_months_follow_the_calendar(limit, expected):
    sold = [dt.date(2019, 3, 16), dt.date(2019, 3, 15), dt.date(2019, 3, 14)]
    search = NearestNeighbors(3, within={"sold": limit}).fit({"sold": sold})
    assert search.kneighbors_graph({"sold": [dt.date(2020, 3, 15)]}).indices.tolist() == expected


def test_match_and_exclude_same_columns_stay_out_of_the_distance():
    table = {"x": [0, 1], "group": ["a", "a"], "parcel": [100, 5]}
    search = NearestNeighbors(2, match="group", exclude_same="parcel").fit(table)
    assert search.kneighbors({"x": [0], "group": ["a"], "parcel": [4]})[0].tolist() == [[0, 1]]


def test_too_few_eligible_rows_are_used_and_none_give_no_answer():
    table = {"x": [0, 1, 2, 3], "group": ["a", "a", "b", None]}
    queries = {"x": [0, 0, 0, 0], "group": ["a", "b", "new", None]}
    model = KNNClassifier(2, match="group", scale=None).fit(table, [7, 7, 8, 9])
    with pytest.warns(NearkinWarning) as notices:
        assert model.predict(queries).tolist() == [7, 8, None, None]
    said = " ".join(str(notice.message) for notice in notices)
    assert "1 of 4 queries, first row 1, has fewer than 2 eligible" in said
    assert "2 of 4 queries, first row 2, have no neighbour: no training row meets" in said
    assert np.isnan(model.predict_proba(queries)[2:]).all()
    assert model.score(queries, [7, 9, 7, 7]) == 0.5
    distances, rows = model.kneighbors(queries)
    assert rows.tolist() == [[0, 1], [2, 4], [4, 4], [4, 4]]
    assert (np.isinf(distances) == (rows == 4)).all()
    assert model.radius_neighbors(queries, 9)[1][1].tolist() == [2]


def test_an_arrays_columns_are_named_by_position():
    search = NearestNeighbors(1, match=0).fit([[1, 0], [2, 5]])
    assert search.kneighbors([[2, 0]])[1] == [[1]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"match": "distrct"}, "Did you mean 'district'"),
        ({"match": "parcel", "exclude_same": "parcel"}, "both match and exclude_same"),
        ({"within": {"area": "3 days"}}, "'area' is not a date"),
        ({"within": {"area": "3 months"}}, "'area'"),
        ({"within": {"area": "3 km"}}, "'area'"),
        ({"within": {"sold": 12}}, "'sold' is a date"),
        ({"within": {"sold": "12 mnths"}}, "Did you mean 'month'"),
        ({"within": {"area": -1}}, "zero or more"),
        ({"within": {"area": "1,5"}}, "got '1,5'"),
        ({"within": {"district": 1}}, "'district'"),
        ({"before": "district"}, "'district'"),
        ({"within": "area"}, "must be a dict"),
    ],
)
def test_a_constraint_that_makes_no_sense_is_refused(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        NearestNeighbors(**settings).fit(sales(30, 0))
