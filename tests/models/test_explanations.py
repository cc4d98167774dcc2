"""Explanations add up to predictions, in every form."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from models.naive_models import KERNELS, row_weights
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from nearkin import KNNClassifier, KNNRegressor, NearestNeighbors

pytestmark = pytest.mark.filterwarnings("ignore::nearkin._utils.errors.NearkinWarning")

HOMES = {
    "PID": [11, 12, 13, 14],
    "area": [70, 80, 84, 150],
    "street": ["Elm", "Oak", "Elm", "Ash"],
}
PRICES = pd.Series([200_000, 220_000, 230_000, 400_000], name="price")
CASE = {"PID": [99], "area": [81], "street": ["Elm"]}


def homes(k=3, **settings):
    return KNNRegressor(k, scale=None, **settings).fit(HOMES, PRICES)


def totals(told):
    sums = told.rest.contributions.copy()
    np.add.at(sums, told.query_indices, told.contributions)
    return sums


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("top", [None, 3])
def test_weights_equal_the_naive_ones_and_add_up_to_the_prediction(kernel, top):
    rng = np.random.default_rng(0)
    X, queries = rng.integers(0, 4, (80, 2)).astype(float), rng.integers(0, 8, (20, 2)) / 2
    y, weights = rng.integers(0, 3, 80), rng.integers(0, 3, 80)
    classifier = KNNClassifier(6, weights=kernel, scale=None, class_weight={0: 3}).fit(
        X, y, weights
    )
    regressor = KNNRegressor(6, weights=kernel, scale=None).fit(X, np.c_[y, -y])
    for model, factors in ((classifier, weights * np.where(y == 0, 3, 1)), (regressor, None)):
        told = model.explain(queries, top=top)
        expected = np.array([row_weights(X, query, 6, kernel, factors) for query in queries])
        assert_allclose(told.weights, expected[told.query_indices, told.rows], atol=1e-12)
        expected[told.query_indices, told.rows] = 0
        outcomes = np.eye(3)[y] if model is classifier else np.c_[y, -y]
        assert_allclose(told.rest.weights, expected.sum(1), atol=1e-12)
        assert_allclose(told.rest.contributions, expected @ outcomes, atol=1e-12)
        assert_allclose(totals(told), model.answer(queries).values, atol=1e-12)
        assert_array_equal(told.predictions, model.predict(queries))


def test_the_terminal_form():
    assert str(homes().explain(CASE, top=2)).splitlines() == [
        "Case 0 (PID 99): 216,667",
        "",
        "PID     distance  weight   target     adds",
        "12         1.732   33.3%  220,000   73,333",
        "13             3   33.3%  230,000   76,667",
        "1 more             33.3%            66,667",
        "total             100.0%           216,667",
        "",
        "PID     this case  12         13",
        "area    81         80 (33%)   84 (100%)",
        "street  Elm        Oak (67%)  Elm",
        "",
        "In brackets: the column's share of the distance.",
    ]


def test_the_json_form():
    [record] = json.loads(homes().explain(CASE, top=1).to_json())
    assert record["identifier"] == 99
    assert record["rest"] == pytest.approx({"rows": 2, "weight": 2 / 3, "contribution": 430e3 / 3})
    [line] = record["neighbours"]
    assert line.pop("shares") == pytest.approx({"area": 1 / 3, "street": 2 / 3})
    assert line.pop("values") == {"PID": 12, "area": 80, "street": "Oak"}
    expected = {"row": 1, "identifier": 12, "distance": 3**0.5, "weight": 1 / 3, "target": 220e3}
    expected |= dict.fromkeys(["forced", "reweighted", "large_adjustment"], False)
    assert line == pytest.approx(expected | {"contribution": 220e3 / 3})


def test_the_frame_form_adds_up_and_is_of_the_queries_library(frame):
    queries = frame({"PID": [1, 2, 3], "area": [81, None, 140], "street": ["Elm", None, "Ash"]})
    told = homes().explain(queries, top=2)
    assert type(told.to_frame()) is type(queries)
    lines = told.to_frame("pandas")
    assert list(lines["line"]) == ["neighbour"] * 2 + ["rest", "none"] + ["neighbour"] * 2 + [
        "rest"
    ]
    assert_allclose(lines.groupby("query")["contribution"].sum(min_count=1), told.predictions)
    first = lines.iloc[0]
    assert list(first[["query_PID", "neighbour_PID", "value_street"]]) == [1, 12, "Oak"]

    told = KNNClassifier(3).fit(HOMES, ["low", "low", "high", "high"]).explain(queries, top=2)
    lines = told.to_frame("pandas")
    assert_allclose(lines.groupby("query")["contribution_low"].sum(min_count=1), told.answers[:, 1])
    assert "Case 0 (PID 1): low, with 66.7% of the vote" in str(told)
    assert "Case 1 (PID 2): no prediction" in str(told)


def test_adjustments_the_base_rate_and_intervals_are_carried():
    plain = homes(2).explain(CASE)
    changes = np.array([[[11_000.0], [-22_000.0]], [[-4_600.0], [0.0]]])
    answer = 0.45 * (209_000 + 225_400) + 0.1 * 262_500
    told = replace(
        plain,
        answers=np.array([[answer]]),
        predictions=np.array([answer]),
        weights=plain.weights * 0.9,
        adjustments=changes,
        adjustment_names=("area", "street"),
        base_weights=np.array([0.1]),
        base_rate=np.array([262_500.0]),
        intervals=np.array([[180e3, 260e3]]),
        coverage=0.9,
    )
    assert_allclose(told.net_adjustment[:, 0], [-5, -2])
    assert_allclose(told.gross_adjustment[:, 0], [15, 2])
    assert told.to_frame()["contribution"].sum() == pytest.approx(answer)
    for words in ("90% interval 180,000 to 260,000", "Oak (67%) -22,000", "base rate", "15.0%"):
        assert words in str(told[0])


def test_striking_out_a_comparable_gives_the_answer_without_it():
    told = homes(2).explain(CASE)
    assert told.predictions == [225_000]
    assert told.without(12).predictions == told.without(rows=[1]).predictions == [215_000]
    assert homes(2).explain(CASE, without="12").predictions == [215_000]
    assert told.without(12).without(13).predictions == [300_000]
    assert "Struck out: PID 12, PID 13." in str(told.without([12, 13]))
    assert np.isnan(told.without(11, 12, 13, 14).predictions)
    with pytest.raises(ValueError, match="'15': no training row has that 'PID'"):
        told.without(15)
    numbered = KNNRegressor(1).fit([[0], [1]], [5, 6]).explain([[1], [0]])
    assert numbered[1].without(0).to_dict()[0]["prediction"] == 6
    with pytest.raises(ValueError, match="from 0 to 1"):
        numbered.without(2)


def test_each_flag_is_raised_for_its_own_reason():
    x = np.arange(20.0)
    table = {"x": x, "c": ["a", "b", "c", "d"] * 5, "g": ["u"] * 19 + ["v"]}
    model = KNNClassifier(2, match="g", scale=None).fit(table, x < 10)
    queries = {
        "x": [1.2, 9.5, 1.2, 1.2, 19, -50],
        "c": ["b", "b", "new", None, "d", "a"],
        "g": ["u", "u", "u", "u", "v", "u"],
    }
    flags = [record["flags"] for record in model.explain(queries).to_dict()]
    names = ["tied_vote", "unseen_level", "gaps", "too_few_rows", "no_good_neighbour"]
    assert flags == [[], *([name] for name in names)]
    assert "left out of the distance: c." in str(model.explain(queries)[3])


def test_very_many_ties_are_one_line():
    told = KNNRegressor().fit(np.ones((50_000, 1)), np.arange(50_000)).explain(np.ones((200, 1)))
    assert len(told.rows) == 200 * 10
    assert "49,990 more" in str(told)
    assert "195 more" in str(told)


@pytest.mark.parametrize("metric", ["gower", "cosine", lambda a, b: abs(a - b).sum()])
def test_a_search_alone_explains_its_distances_by_the_users_columns(metric):
    told = NearestNeighbors(2, metric=metric).fit(HOMES).explain(CASE)
    assert told.columns == ["area", "street"]
    assert told.shares is None if callable(metric) else np.allclose(told.shares.sum(1), 1)
    assert len(told.to_frame()) == len(told.to_dict()[0]["neighbours"]) == 2
    assert "distance" in str(told)


def test_a_wide_sparse_row_shows_only_its_stored_values():
    rows = sparse.eye_array(3, 100_000, format="csr")
    told = KNNRegressor(1, metric="cosine").fit(rows, [1, 2, 3]).explain(rows[1:])
    assert told.to_dict()[0]["neighbours"][0]["values"] == {"x1": 1}
    assert told.to_frame()["contribution"].to_list() == [2, 3]
    assert "x2" in str(told)


def test_a_long_identifier_is_kept_whole():
    ids = [2**60 + 1, 2**60 + 2, 2**60 + 3]
    told = KNNRegressor(2).fit({"id": ids, "x": [0, 1, 5]}, [1, 2, 3]).explain({"x": [0]}, top=1)
    assert told.to_frame("pandas")["neighbour_id"][0] == ids[0]
    assert told.without(ids[0]).to_dict()[0]["neighbours"][0]["identifier"] == ids[1]


def test_users_text_stays_text():
    table = pl.DataFrame({"<i>c": ["<script>x</script>", "\x1b[2J\n"], "id": ["<b>", "\x07"]})
    told = KNNClassifier(2).fit(table, ["<u>", "\x1b"]).explain(table)
    assert not any(tag in told._repr_html_() for tag in ("<script", "<i>", "<b>", "<u>"))
    assert "&lt;script&gt;" in told._repr_html_()
    assert str(told).replace("\n", "").isprintable()


def test_a_query_is_a_training_row_if_identifier_and_values_agree(frame):
    table = {"id": [1, 2, 2, 3], "x": [5.0, 5.0, 6.0, None], "c": ["a", "a", "b", "c"]}
    model = KNNRegressor(1).fit(frame(table), [10, 20, 30, 40])
    queries = frame({"id": [2, 2, 3, 4, 1], "x": [6.0, 5, None, 5, 5.5], "c": list("bacaa")})
    own = model.own_rows(queries)
    assert own.tolist() == [2, 1, 3, -1, -1]
    assert model.answer(queries, leave_out=own).predictions[1] == 10
    assert "this case itself: id 2." in str(model.explain(queries, leave_out=own)[1])


def test_without_identifiers_only_the_training_table_is_recognised():
    X = np.array([[1, 2], [2, 1], [1, 2], [0, 0], [7, 7]])
    model = NearestNeighbors().fit(X)
    assert model.own_rows(X).tolist() == [0, 1, 2, 3, 4]
    assert model.own_rows(X[[4, 1, 0]]).tolist() == [4, 1, -1]
    assert model.own_rows([[7, 7], [3, 3], [4, 4]]).tolist() == [-1, -1, -1]


def test_a_plain_interval_is_the_leave_one_out_error_that_nine_in_ten_stay_within():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2400, 4))
    y = X[:, 0] + rng.normal(size=2400)
    model = KNNRegressor(5).fit(X[:400], y[:400])
    for weights in ("uniform", "distance"):
        told = model.set_params(weights=weights).explain(X[400:])
        miss = np.sort(abs(model.predict(None) - y[:400]))[360]
        np.testing.assert_allclose(told.intervals, told.predictions[:, None] + [-miss, miss])
        assert 0.85 < np.mean(abs(told.predictions - y[400:]) <= miss) < 0.95
    vague = model.explain([[0, np.nan, np.nan, np.nan]])
    low, high = vague.intervals[0]
    assert 0.87 < np.mean((low <= y[400:]) & (y[400:] <= high)) < 0.95


def test_a_plain_interval_ignores_rows_of_weight_zero_and_keeps_a_size_positive():
    X = np.random.default_rng(0).exponential(size=(60, 2))
    y, kept = np.where(np.arange(60) < 15, -9999, X[:, 0] ** 2), np.arange(60) >= 15
    told = KNNRegressor(scale=None).fit(X, y, kept * 1.0).explain([[0, 1], [2, 1]])
    without = KNNRegressor(scale=None).fit(X[kept], y[kept]).explain([[0, 1], [2, 1]])
    np.testing.assert_allclose(told.intervals, without.intervals)
    assert told.intervals[0, 0] == 0


def test_a_plain_class_set_holds_the_truth_nine_times_in_ten():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2400, 2))
    y = np.digitize(X[:, 0] + rng.normal(size=2400) / 2, [-0.5, 0.5])
    sets = KNNClassifier(25).fit(X[:400], y[:400]).explain(X[400:]).class_sets
    assert 0.87 < sets[np.arange(2000), y[400:]].mean() < 0.95
    assert 1 < sets.sum(1).mean() < 2


@pytest.mark.parametrize("algorithm", ["direct", "kd_tree"])
@pytest.mark.parametrize("levels", [4, 40])
def test_tied_rows_are_listed_lowest_first_whatever_the_index(algorithm, levels):
    X = np.random.default_rng(0).integers(levels, size=(3000, 3))
    model = KNNRegressor(8, scale=None, algorithm=algorithm).fit(X, X[:, 0] / 2)
    queries = X[:50] + 0.5
    squares = ((queries[:, None] - X) ** 2).sum(2)
    expected = np.argsort(squares, axis=1, kind="stable")[:, :5]
    np.testing.assert_array_equal(model.explain(queries, top=5).rows, expected.ravel())
