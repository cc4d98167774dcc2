"""What each column is taken for, how that is shown, and how later tables are read."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from nearkin import NearkinWarning, TableEncoder
from nearkin.distances.points import MISSING, UNSEEN

N = 40
NOISE = np.linspace(0, 1, N).tolist()


def fitted(name, values, spec=None, make=dict, **options):
    values = (values * N)[:N]
    columns = None if spec is None else {name: spec}
    return TableEncoder(columns, **options).fit(make({name: values, "noise": NOISE}))


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("a", [1, 2], "number"),
        ("a", ["$1,200.50", "$3", "NA"], "number"),
        ("a", [f"{i}.5" for i in range(N)], "number"),
        ("a", ["yes", "no", "?"], "two_level"),
        ("a", [True, False], "two_level"),
        ("a", ["x", "y", "None"], "unordered"),
        ("a", ["02134", "10001", "94110"], "unordered"),
        ("a", [date(2020, 1, 1), date(2021, 1, 1)], "date"),
        ("a", [f"{1980 + i}-01-02" for i in range(N)], "date"),
        ("a", [f"name {i}" for i in range(38)], "identifier"),
        ("a", [f"name {i}" for i in range(37)], "unordered"),
        ("a", list(range(N)), "number"),
        ("a", [None], "empty"),
        ("a", ["NA", " "], "empty"),
        *[
            (name, list(range(N)), "identifier")
            for name in ("id", "PID", "storeID", "Unnamed: 0", "")
        ],
        ("customer_id", [f"c{i // 2}" for i in range(N)], "identifier"),
        ("zone_id", ["a", "b"], "two_level"),
        *[(name, [1, 2], "number") for name in ("paid", "VALID", "grid_size", "price index")],
        ("pipe ID", [1.25, 2.5], "number"),
    ],
)
def test_the_kind_is_found(frame, name, values, kind):
    encoder = fitted(name, values, make=frame)
    assert encoder.field(name).kind == kind
    assert (name in encoder.names_) == (kind not in ("identifier", "empty"))
    assert encoder.identifiers_ == [name] * (kind == "identifier")


def test_arrays_and_short_tables_have_no_guessed_identifiers():
    rows = [[f"name {i}"] for i in range(N)]
    assert TableEncoder().fit(rows).field(0).kind == "unordered"
    assert TableEncoder().fit({"a": [row[0] for row in rows[:19]]}).field("a").kind == "unordered"


@pytest.mark.parametrize(
    ("name", "values", "spec", "kind", "levels"),
    [
        ("id", [1, 2], "number", "number", []),
        ("a", [1, 2], "identifier", "identifier", []),
        ("a", ["007", "010"], "number", "number", []),
        ("a", [30, 4, 100], "unordered", "unordered", ["4", "30", "100"]),
        ("a", [30, 4], "category", "two_level", ["4", "30"]),
        ("a", ["30", "4", "100"], "ordered", "ordered", ["4", "30", "100"]),
        ("a", ["S", "l"], ["S", "M", "L"], "ordered", ["S", "M", "L"]),
        ("a", ["EU", "NA"], {"levels": ["NA", "EU"]}, "two_level", ["NA", "EU"]),
        ("a", ["a", "A", "b"], {"match_case": True}, "unordered", ["A", "a", "b"]),
        ("a", [20240131, 20250304], "date", "date", []),
        ("a", [date(2020, 1, 2)], "Unordered", "unordered", ["2020-01-02"]),
    ],
)
def test_every_guess_can_be_overruled(name, values, spec, kind, levels):
    encoder = fitted(name, values, spec)
    assert (encoder.field(name).kind, encoder.field(name).levels.labels) == (kind, levels)
    assert np.isfinite(encoder.transform({name: values, "noise": [0] * len(values)})).all()


def test_a_messy_table_gives_the_clean_ones_result(frame):
    clean = {"town": ["Ames", "Ames", "Des Moines", None], "price": [1200.5, 3, None, 4.0]}
    messy = {"town": ["Ames", " Ames ", "Des  Moines", "?"], "price": ["1.200,5", "3", "NA", "4"]}
    encoder = TableEncoder().fit(frame(messy))
    np.testing.assert_allclose(encoder.transform(frame(messy)), TableEncoder().fit_transform(clean))
    assert encoder.read(frame(messy)).to_dict() == clean
    query = {"extra": [0], " PRICE": ["1,234"], "Town ": ["ames"]}
    assert encoder.read(frame(query)).to_dict() == {"town": ["Ames"], "price": [1.234]}


def test_levels_that_differ_in_case_join_under_the_commonest_with_a_notice():
    with pytest.warns(NearkinWarning, match="'RED' and 'red'.*match_case"):
        encoder = fitted("a", ["red", "RED", "red", "blue"])
    assert encoder.field("a").levels.labels == ["blue", "red"]


@pytest.mark.parametrize(
    ("trained", "asked"),
    [
        ([1, 2], ["2", "1.0"]),
        (["1", "2"], [2.0, 1.0]),
        (["01", "02"], [2, 1]),
        ([False, True], ["TRUE", "false"]),
        ([False, True], [1, 0]),
    ],
)
def test_levels_match_across_types(trained, asked):
    points = fitted("a", trained, "unordered").points({"a": asked, "noise": [0, 0]})
    assert points.codes[:, 0].tolist() == [1, 0]


def test_unseen_levels_are_marked_and_reported_in_one_notice(frame):
    data = {"a": ["x", "y", "z"], "b": ["lo", "hi", "lo"], "c": [1.0, 2.0, 3.0]}
    encoder = TableEncoder({"b": ["lo", "hi"]}).fit(frame(data))
    query = frame({"a": ["new", "new", None], "b": ["lo", "mid", None], "c": [1.0, None, 2.0]})
    with pytest.warns(
        NearkinWarning, match="'b' has the level 'mid'; .*'a' has the level 'new'"
    ) as seen:
        points = encoder.points(query)
    assert len(seen) == 1
    assert points.codes[:, 0].tolist() == [UNSEEN, UNSEEN, MISSING]
    gaps, unseen = encoder.notes(points)
    assert encoder.names_ == ["b", "c", "a"]
    assert gaps.tolist() == [[0, 0, 0], [0, 1, 0], [1, 0, 1]]
    assert unseen.tolist() == [[0, 0, 1], [1, 0, 1], [0, 0, 0]]


def test_columns_go_by_name_and_only_those_in_the_distance_are_needed(frame):
    data = {"id": [1, 2], "a": [1.0, 3.0], "b": [5.0, 9.0], "notes": ["x", "y"]}
    encoder = TableEncoder({"notes": "ignore"}, scale=None).fit(frame(data))
    assert encoder.transform(frame({"b": [1.0], "extra": [2.0], "a": [3.0]})).tolist() == [[3, 1]]
    assert encoder.transform([[0, 3, 1, "z"]]).tolist() == [[3, 1]]
    assert encoder.read(frame(data)).names == ("id", "a", "b")
    with pytest.raises(ValueError, match=r"lacks the column 'b'.*Is it 'bb'\?"):
        encoder.points(frame({"a": [1], "bb": [2]}))
    with pytest.raises(ValueError, match="X has 3 features, but Model is expecting 4"):
        encoder.points(np.ones((1, 3)), owner="Model")


def test_one_column_never_stands_for_two():
    encoder = TableEncoder().fit({"ph": [1, 2], "pH": [3, 5]})
    with pytest.raises(ValueError, match="lacks the column 'pH'"):
        encoder.points({"ph": [1]})


def test_a_date_is_built_from_its_parts(frame):
    spec = {"sold": {"kind": "date", "from": ["year", "month"]}}
    encoder = TableEncoder(spec, scale=None).fit(frame({"year": [1970, 1971], "month": [2, 1]}))
    assert encoder.names_ == ["sold"]
    days = encoder.transform(frame({"year": [1970, 1971, 1970], "month": ["March", "01", None]}))
    np.testing.assert_equal(days[:, 0], [59, 365, np.nan])


def test_the_summary_hints_at_what_a_file_cannot_say():
    data = {
        "zip": [2134, 10001, 94110],
        "area": [50010, 50014, 50011],
        "price": [50000, 60000, 75000],
        "finish": ["Good", "Poor", "Very_Good"],
        "<b>town": ["Ames", "Boone", "\x1b[2J"],
    }
    data = pd.DataFrame({name: cells * 5 for name, cells in data.items()})
    summary = TableEncoder().fit(data).summary()
    assert [row["column"] for row in summary.rows if row["hint"]] == ["area", "finish"]
    assert "'levels': ['Poor', 'Good', 'Very_Good']" in summary.hints[1]
    assert "\x1b" not in str(summary)
    assert "<b>" not in summary._repr_html_()
    assert summary.to_frame("pandas")["column"].tolist() == list(data)
    assert not TableEncoder({"zip": "number"}).fit(data[["zip"]]).summary().hints


PLACE = {"p": {"kind": "place", "from": ["a", "b"]}}
DAY = {"d": {"kind": "date", "from": ["a", "b", "c"]}}


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"a": []}, {}, "The table is empty"),
        ({"a": [1, -np.inf]}, {}, r"'a' contains infinity \(-inf\)"),
        ([[1, np.inf]], {"scale": None}, "'x1' contains infinity"),
        ({"a": ["1", "inf"]}, {}, "'a' contains infinity"),
        ({"a": [*range(30), "1O1"]}, {}, "'a' holds numbers, but '1O1'"),
        ({"id": [1, 2]}, {}, "No column is left.*'id': named like one"),
        ({"a": [[1], [2]]}, {}, "'a' holds lists"),
        ({"a": ["03/04/2025"]}, {}, "date_order"),
        ({"area": [1]}, {"columns": {"arae": "number"}}, "Did you mean 'area'"),
        ({"a": [1]}, {"columns": {"a": "numbr"}}, "Did you mean 'number'"),
        ({"a": [1]}, {"columns": {"a": {"wieght": 1}}}, "Did you mean 'weight'"),
        ({"a": [1]}, {"columns": {"a": {"weight": -1}}}, "weight of column 'a'.*-1"),
        ({"a": [1]}, {"columns": {"a": "number", "A": "ignore"}}, "'a' twice"),
        ({"a": [1]}, {"columns": ["a"]}, "columns must be a dict"),
        ({"a": [1]}, {"scale": "zscor"}, "Did you mean 'zscore'"),
        ({"a": [1]}, {"scale": 0}, "above 0"),
        ({"a": list("xyz")}, {"columns": {"a": ["x", "y"]}}, "'z', which is not among"),
        ({"a": list("xyz")}, {"columns": {"a": ["x", "x"]}}, "each value once"),
        ({"a": list("xyz")}, {"columns": {"a": "ordered"}}, "does not show the order"),
        ({"a": list("xyz")}, {"columns": {"a": "two_level"}}, "has 3 levels"),
        ({"a": list("xyz")}, {"columns": {"a": "number"}}, "'x' is not one"),
        ({"a": [1]}, {"columns": {"a": "place"}}, "must be built as"),
        ({"a": [-93.6], "b": [42]}, {"columns": PLACE}, "'a' holds -93.6, which is no latitude"),
        ({"a": [42], "b": [400]}, {"columns": PLACE}, "'b' holds 400, which is no longitude"),
        ({"a": [2020], "b": [13], "c": [1]}, {"columns": DAY}, "13, which is no month"),
        ({"a": [2021], "b": [2], "c": [29]}, {"columns": DAY}, "2021-02 has no such day"),
    ],
)
def test_bad_training_input_is_refused_by_name(data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        TableEncoder(**options).fit(data)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (np.array([[1, np.inf]]), "'b' contains infinity"),
        (np.r_[np.full((50_000, 2), np.nan), [[-np.inf, 1]]], "'a' contains infinity"),
        (pd.DataFrame({"a": ["tall"], "b": [1]}), "'a' holds numbers, but 'tall'"),
        ({"a": [date(2020, 1, 1)], "b": [1]}, "'a' holds numbers, but '2020-01-01'"),
    ],
)
def test_bad_queries_are_refused_by_name(query, message):
    with pytest.raises(ValueError, match=message):
        TableEncoder().fit({"a": [1, 2], "b": [3, 4]}).points(query)


def test_nothing_in_an_ignored_column_matters(frame):
    data = frame({"a": [1, 2], "lists": [[1], [2]], "b": [np.inf, 0]})
    assert TableEncoder({"lists": "ignore", "b": "ignore"}).fit(data).names_ == ["a"]


@pytest.mark.parametrize(("trained", "asked"), [("f4", "f8"), ("f8", "f4")])
def test_a_fractional_level_matches_in_either_precision(trained, asked):
    encoder = TableEncoder({"a": "unordered"}).fit({"a": np.array([0.1, 0.2, 0.3], trained)})
    points = encoder.points({"a": np.array([0.3, 0.1, 0.4], asked)}, notify=False)
    assert points.codes[:, 0].tolist() == [2, 0, UNSEEN]


def test_an_array_of_bytes_is_read_as_utf_8():
    towns = np.array(["Köln".encode(), b"Bonn"])
    assert TableEncoder().fit({"town": towns}).field("town").levels.labels == ["Bonn", "Köln"]


def test_one_placeholder_needs_no_list():
    encoder = TableEncoder({"a": {"placeholders": "ask"}}).fit({"a": [1, 2]})
    assert encoder.field("a").conventions() == {"placeholders": ["ask"]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"unit": 5}, "unit of column 'a'"), ({"kind": "place", "from": 3}, "'a' must be built")],
)
def test_a_setting_of_the_wrong_type_is_refused_by_name(settings, message):
    with pytest.raises(ValueError, match=message):
        TableEncoder({"a": settings}).fit({"a": ["1 kg", "2 kg"]})
