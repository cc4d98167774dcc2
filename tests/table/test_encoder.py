"""The encoder's numbers, against plain arithmetic, published values and scikit-learn."""

import json
import tracemalloc
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.preprocessing import MinMaxScaler, RobustScaler
from sklearn.utils import estimator_checks as checks

from nearkin import TableEncoder, sample_path
from nearkin.files.archive import read_archive, write_archive
from nearkin.table import Summary, Table

COLUMNS = {
    "grade": {"kind": "ordered", "levels": ["low", "mid", "high"], "weight": 2},
    "where": {"kind": "place", "from": ["lat", "lon"]},
    "sold": {"kind": "date", "from": ["year", "month"]},
    "zip": "unordered",
    "notes": "ignore",
}
KEYS = [("id", "level"), ("sold", "month"), ("where", "place"), ("size", "number")]


def homes(seed, n=60):
    rng = np.random.default_rng(seed)

    def pick(*values):
        return [values[at] for at in rng.integers(len(values), size=n)]

    return {
        "id": [f"p{at}" for at in rng.integers(40, size=n)],
        "size": pick(None, *rng.normal(1e3, 50, 9).tolist()),
        "town": pick("Ames", "Boone", " Boone", "Story", None, "NA"),
        "rooms": pick(1, 2, 3, 7),
        "price": pick("$1,200.50", "$30", "$4", "?"),
        "grade": pick("low", "mid", "high", None),
        "pool": pick(True, False),
        "zip": pick(50010, 50014, 50011, None),
        "lat": pick(None, *rng.uniform(42, 42.1, 9).tolist()),
        "lon": pick(*rng.uniform(-93.7, -93.6, 9).tolist()),
        "year": pick(2019, 2020),
        "month": pick(1, 6, 12),
        "notes": pick("a", "b"),
    }


def assert_same(one, other, rows, rtol=1e-9):
    assert one.names_ == other.names_
    for mine, theirs in zip(one.points(rows, False), other.points(rows, False), strict=True):
        np.testing.assert_array_equal(mine, theirs)
    np.testing.assert_allclose(one.transform(rows), other.transform(rows), rtol, 1e-9)


@pytest.mark.parametrize("shape", [(50, 3), (100_000, 2), (600, 700)])
def test_scaling_methods_match_the_usual_definitions(shape):
    rng = np.random.default_rng(0)
    X = rng.normal(1e4, 3, shape)
    X[rng.random(shape) < 0.1] = np.nan
    expected = {
        "auto": (X - np.nanmean(X, axis=0)) / np.nanstd(X, axis=0, ddof=1),
        "min-max": MinMaxScaler().fit_transform(X),
        "robust": RobustScaler().fit_transform(X),
        "power_of_ten": X / 1e5,
        4: X / 4,
        None: X,
    }
    for scale, values in expected.items():
        np.testing.assert_allclose(TableEncoder(scale=scale).fit_transform(X), values, atol=1e-9)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1e300), (0, 1e-300), (1.7e9, 1)])
def test_z_scores_survive_extreme_values(offset, unit):
    X = offset + unit * np.array([[1.0], [2.0], [3.0]])
    np.testing.assert_allclose(TableEncoder().fit_transform(X)[:, 0], [-1, 0, 1], atol=1e-12)


@pytest.mark.parametrize("scale", ["auto", "minmax", "robust"])
def test_a_constant_column_is_not_blown_up_by_rounding(scale):
    assert TableEncoder(scale=scale).fit(np.full((7, 1), 0.1)).scales_.numbers.tolist() == [1]


def test_mccaffreys_published_rows(frame):
    data = {
        "sex": ["F", "M"],
        "height": ["short", "tall"],
        "age": [24, 33],
        "state": ["arkansas", "colorado"],
        "income": [29500, 65000],
    }
    columns = {
        "sex": {"levels": ["M", "F"]},
        "height": ["short", "medium", "tall"],
        "state": {"levels": ["arkansas", "colorado", "delaware", "illinois"]},
    }
    expected = [[0.5, 0.25, 0.24, 0.25, 0, 0, 0, 0.295], [0, 0.75, 0.33, 0, 0.25, 0, 0, 0.65]]
    np.testing.assert_allclose(
        TableEncoder(columns, scale="mccaffrey").fit_transform(frame(data)), expected
    )


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"encoding": "thirds"}, [[1 / 3], [2 / 3]]),
        ({"encoding": "integer"}, [[0], [1]]),
        ({"kind": "ordered", "levels": ["b", "c", "a"]}, [[3], [1]]),
        ({"scale": 2}, [[0.5, 0], [0, 0.5]]),
        ({"weight": 9}, [[3, 0], [0, 3]]),
        ({"scale": "zscore"}, np.array([[1, -1], [-1, 1]]) / 2**0.5),
    ],
)
def test_encodings_scales_and_weights_by_column(spec, expected):
    matrix = TableEncoder({"x": spec}, scale=None).fit_transform({"x": ["a", "b"]})
    np.testing.assert_allclose(matrix, expected)


@pytest.mark.parametrize(
    ("values", "spec"),
    [(["a", "b"], {}), ([False, True], {}), (["a", "b"], ["a", "b", "c"])],
)
def test_a_rare_level_costs_no_more_than_any_mismatch(values, spec):
    matrix = TableEncoder({"x": spec}).fit_transform({"x": [values[0]] * 999 + [values[1]]})
    assert np.sum((matrix[0] - matrix[-1]) ** 2) == pytest.approx(2)


def test_an_unseen_numbered_level_costs_an_average_mismatch():
    data = {"a": [1, 3, 5, 3], "b": list("xyxx")}
    encoder = TableEncoder({"a": "ordered", "b": {"encoding": "half"}}).fit(data)
    np.testing.assert_allclose(encoder.scales_.unseen, [2**0.5, 0.5])


def test_a_place_is_scaled_like_one_z_scored_column():
    matrix = TableEncoder({"at": {"kind": "place", "from": [0, 1]}}).fit_transform(
        [[0, 179.9], [0.3, -179.9], [0.1, 180]]
    )
    assert matrix.var(axis=0, ddof=1).sum() == pytest.approx(1)
    kilometres = TableEncoder({"at": {"kind": "place", "from": [0, 1], "scale": None}})
    ends = kilometres.fit_transform([[0, 179.9], [0, -179.9]])
    assert np.linalg.norm(ends[0] - ends[1]) == pytest.approx(22.24, abs=0.005)


def test_the_attrition_recipe_matches_r(shared):
    rows = json.loads((shared / "reference/splits.json").read_text())["churn_train"]
    levels = json.loads((shared / "data/levels.json").read_text())["attrition"]["levels"]
    baked = pd.read_csv(shared / "reference/churn_train_baked.csv.gz").drop(columns="Attrition")
    data = pd.read_csv(sample_path("attrition")).drop(columns="Attrition").iloc[rows]
    ranked = data.filter(regex="Satisfaction|WorkLife|Involvement")
    scale = {"preset": "zscore_all", "drop_near_zero_variance": "levels"}
    encoder = TableEncoder({name: levels[name] for name in ranked}, scale=scale)
    ours = encoder.set_output(transform="pandas").fit_transform(data)
    ours.columns = ours.columns.str.replace("-", ".")
    assert set(ours) == set(baked)
    np.testing.assert_allclose(ours[baked.columns], baked, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "file", "split"),
    [
        ("ames", "ames_full", None),
        ("ames_train", "ames_full", "ames_train"),
        ("attrition", "attrition", None),
        ("churn_train", "attrition", "churn_train"),
        ("mnist_sample", None, "mnist_sample"),
    ],
)
def test_near_zero_variance_matches_r(shared, name, file, split):
    if file:
        data = pd.read_csv(shared / f"data/{file}.csv", keep_default_na=False, na_values="NA")
    else:
        data = np.load(shared / "data/mnist.npz")["x_train"].reshape(-1, 784)
    table = Table.of(data)
    if split:
        table = table.take(json.loads((shared / "reference/splits.json").read_text())[split])
    rows = TableEncoder(drop_near_zero_variance=True).fit(table).summary().rows
    expected = pd.read_csv(shared / f"reference/nzv_{name}.csv")["nzv"]
    assert [not row["used"] for row in rows] == expected.tolist()


def test_fifty_thousand_levels_cost_memory_in_proportion_to_rows():
    data = pd.DataFrame({"word": [f"w{at % 50_000}" for at in range(100_000)], "x": 1.0})
    tracemalloc.start()
    matrix = TableEncoder().fit_transform(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert matrix.shape == (100_000, 50_001)
    assert matrix.nnz == 100_000
    assert peak < 400 * len(data)


def test_sparse_and_dense_output_agree():
    data = pd.DataFrame(homes(0)).replace("NA", None).dropna()
    dense = TableEncoder(COLUMNS).fit_transform(data)
    np.testing.assert_equal(
        TableEncoder(COLUMNS, sparse_output=True).fit_transform(data).toarray(), dense
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_numbers_keep_their_dtype_and_are_not_copied(frame, dtype):
    X = np.arange(12, dtype=dtype).reshape(4, 3)
    encoder = TableEncoder(scale=None)
    assert np.shares_memory(encoder.fit_points(X).numbers, X)
    assert encoder.expand(encoder.points(X)) is X
    assert not np.shares_memory(encoder.transform(X), X)
    assert encoder.fit_points(frame({"a": X[:, 0], "b": list("wxyz")})).numbers.dtype == dtype


@pytest.mark.parametrize("scale", ["auto", None])
@pytest.mark.parametrize("dtype", [bool, np.int64, np.float32])
def test_arrays_and_frames_agree(frame, scale, dtype):
    X = np.random.default_rng(0).integers(0, 3, (20, 2)).astype(dtype)
    expected = TableEncoder(scale=scale).fit_transform(X)
    for data in (frame({"a": X[:, 0], "b": X[:, 1]}), X.astype(object), np.asfortranarray(X)):
        np.testing.assert_allclose(TableEncoder(scale=scale).fit_transform(data), expected)
    if scale is None:
        np.testing.assert_equal(expected, X)


def test_sparse_input_stays_sparse_and_is_scaled_only_on_request():
    X = sparse.random_array((30, 5), density=0.4, random_state=0, format="csc")
    dense = X.toarray()
    assert (TableEncoder().fit_transform(X) != X).nnz == 0
    encoder = TableEncoder({0: "ignore", 1: {"weight": 4}}, scale="zscore").fit(X)
    expected = (dense / dense.std(axis=0, ddof=1))[:, 1:] * [2, 1, 1, 1]
    np.testing.assert_allclose(encoder.transform(X).toarray(), expected)
    np.testing.assert_allclose(encoder.transform(dense).toarray(), expected)
    np.testing.assert_equal(TableEncoder(scale=None).fit(dense).transform(X), dense)
    with pytest.raises(ValueError, match=r"Sparse input does not allow.*'x0'"):
        TableEncoder({0: "unordered"}).fit(X)
    with pytest.raises(ValueError, match="'x1' contains infinity"):
        encoder.points(sparse.csr_array([[0, np.inf, 0, 0, 0]]))


def test_one_row_and_read_rows_encode_as_the_whole_frame_does(frame):
    data = homes(1)
    encoder = TableEncoder(COLUMNS)
    whole = encoder.fit_points(frame(data), KEYS)
    for mine, theirs in zip(encoder.points(encoder.read(frame(data)).copy()), whole, strict=True):
        np.testing.assert_array_equal(mine, theirs)
    for row in range(20):
        one = frame({name: cells[row : row + 1] for name, cells in data.items()})
        for rows in (one, encoder.read(one)):
            for mine, theirs in zip(encoder.points(rows), whole, strict=True):
                np.testing.assert_array_equal(mine[0], theirs[row])


def test_a_slice_learns_only_from_its_rows_in_any_order():
    data = pd.DataFrame(homes(2))
    rows = np.flatnonzero(data["town"] != "Story")
    sliced = TableEncoder(COLUMNS).fit(Table.of(data).take(rows), keys=KEYS)
    assert sliced.field("town").levels.labels == ["Ames", "Boone"]
    assert_same(
        sliced, TableEncoder(COLUMNS).fit(data.iloc[rows[::-1]], keys=KEYS), data.iloc[rows]
    )


@given(
    st.integers(0, 99),
    st.lists(st.integers(0, 60), max_size=5),
    st.sampled_from(["auto", "robust", "zscore_all", None, {"drop_near_zero_variance": True}]),
)
def test_merged_summaries_fit_as_the_whole_table_does(seed, cuts, scale):
    data, ends = homes(seed), [0, *sorted(cuts), 60]
    encoder = TableEncoder(COLUMNS, scale=scale)
    parts = [
        encoder.summarise({name: cells[start:stop] for name, cells in data.items()}, KEYS)
        for start, stop in pairwise(ends)
    ]
    encoder.fit_summary(Summary.merge(parts), KEYS)
    assert_same(encoder, TableEncoder(COLUMNS, scale=scale).fit(data, keys=KEYS), data)


def test_a_saved_encoder_is_the_same(tmp_path):
    encoder = TableEncoder(COLUMNS, scale="zscore_all").fit(homes(3), keys=KEYS)
    write_archive(tmp_path / "encoder", encoder.state())
    loaded = TableEncoder.from_state(read_archive(tmp_path / "encoder"))
    assert_same(encoder, loaded, homes(4), rtol=0)
    assert loaded.get_params() == encoder.get_params()
    assert loaded.summary() == encoder.summary()


@pytest.mark.parametrize("values", [["a", "b", "c", "d"], [2**60, 2**60 + 1, 2**60 + 2, 5]])
def test_level_keys_are_equal_only_for_equal_values(values):
    a, b, c, d = values
    encoder = TableEncoder()
    known = encoder.fit_points({"group": [a, b, a], "x": [1, 2, 3]}, [("group", "level")]).keys[
        :, 0
    ]
    assert encoder.names_ == ["x"]
    assert known[0] == known[2] != known[1]
    keys = encoder.points({"group": [b, c, d, c, None], "x": [0] * 5}).keys[:, 0]
    assert keys[0] == known[1]
    assert keys[1] == keys[3] != keys[2]
    assert not np.isin(keys[1:], known).any()
    assert np.isnan(keys[4])


def test_month_keys_put_calendar_months_exactly_one_apart():
    times = ["2023-02-28 09:30", "2024-02-28 09:30", "2024-01-31 23:59", "2024-02-01", None]
    encoder = TableEncoder({"sold": "ignore"})
    months = encoder.fit_points({"sold": times, "x": range(5)}, [("sold", "month")]).keys[:, 0]
    assert encoder.names_ == ["x"]
    assert months[1] - months[0] == 12
    assert months[2] < months[3]
    assert np.isnan(months[4])


def test_a_pair_of_columns_is_a_place_for_a_constraint_and_stays_two_numbers():
    encoder = TableEncoder()
    points = encoder.fit_points({"lat": [1, 2], "lon": [3, 4]}, [(("lat", "lon"), "place")])
    assert points.keys.tolist() == [[1, 3], [2, 4]]
    assert encoder.names_ == ["lat", "lon"]


def test_ignored_columns_are_kept_where_something_is_built_from_them():
    data = {"lat": [1, 2], "lon": [3, 4], "year": [1970, 1970], "month": ["Jan", "Feb"]}
    columns = dict.fromkeys(data, "ignore") | {"sold": COLUMNS["sold"]}
    encoder = TableEncoder(columns).fit(data, keys=[(("lat", "lon"), "place")])
    points = encoder.points(encoder.read(data))
    assert points.keys.tolist() == [[1, 3], [2, 4]]
    assert points.numbers.tolist() == [[0], [31]]


def test_a_key_that_does_not_suit_the_column_is_refused():
    with pytest.raises(ValueError, match="'town' needs numbers, dates or ordered levels"):
        TableEncoder().fit({"town": list("abc")}, keys=[("town", "number")])


def test_added_levels_leave_the_known_ones_as_they_were():
    old = TableEncoder({"zip": "unordered", "size": ["S", "L"]})
    old.fit({"town": ["m", "n"], "zip": [5, 9], "size": ["S", "L"]})
    rows = {"town": ["n", "a", "a "], "zip": [9, 7, 5], "size": ["S"] * 3}
    new = old.with_levels(rows)
    assert new.points(rows).codes.tolist() == [[1, 1], [2, 2], [2, 0]]
    assert [len(heights) for heights in (*old.scales_.levels, *new.scales_.levels)] == [2, 2, 3, 3]
    with pytest.raises(ValueError, match="'size' has the new level 'M'"):
        old.with_levels(rows | {"size": ["M"] * 3})


@pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")
@checks.parametrize_with_checks([TableEncoder()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        checks.check_get_feature_names_out_error,
        checks.check_transformer_get_feature_names_out,
        checks.check_transformer_get_feature_names_out_pandas,
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_global_output_transform_pandas,
        checks.check_set_output_transform_polars,
        checks.check_global_set_output_transform_polars,
    ],
)
def test_scikit_learns_checks_of_names_and_output(check):
    check("TableEncoder", TableEncoder())
