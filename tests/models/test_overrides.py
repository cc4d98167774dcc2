"""A user's own choice of comparables, against a naive search and the explanation's own sum."""

import json

import numpy as np
import polars as pl
import pytest

from nearkin import (
    AutoKNNClassifier,
    AutoKNNRegressor,
    KNNClassifier,
    KNNRegressor,
    NearestNeighbors,
)

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")
N = 300


@pytest.fixture(scope="module")
def sales():
    random = np.random.default_rng(0)
    table = pl.DataFrame(
        {
            "sale_id": 1000 + 7 * np.arange(N),
            "area": random.uniform(50, 250, N),
            "age": random.uniform(0, 60, N),
            "terms": random.choice(["Normal", "Family", "Bank, owned"], N),
            "sold": np.datetime64("2024-01-01") + random.integers(0, 700, N),
            "lat": 42 + random.uniform(0, 0.1, N),
            "lon": -93 + random.uniform(0, 0.1, N),
        }
    )
    price = 500 + 10 * table["area"] - 4 * table["age"] + random.normal(0, 40, N)
    return table, price.to_numpy()


@pytest.fixture(scope="module")
def cases(sales):
    return sales[0][:4].drop("sale_id").with_columns(pl.col("area") + 3)


@pytest.fixture(scope="module")
def auto(sales):
    return AutoKNNRegressor().fit(*sales)


@pytest.fixture(scope="module")
def plain(sales):
    return KNNRegressor(5, weights="triangular").fit(*sales)


def all_distances(model, cases):
    distances, rows = model.kneighbors(cases, N)
    return np.take_along_axis(distances, rows.argsort(1), 1)


def assert_adds_up(explanation):
    frame = explanation.to_frame("polars")
    sums = frame.group_by("query", maintain_order=True).agg(
        pl.col("^(weight|contribution.*)$").sum()
    )
    np.testing.assert_allclose(sums["weight"], 1)
    np.testing.assert_allclose(sums[:, 2:].to_numpy(), explanation.answers, atol=1e-9)


@pytest.mark.parametrize(
    ("among", "passes"),
    [
        ({"terms": "normal"}, pl.col("terms") == "Normal"),
        ("terms is Bank, owned", pl.col("terms") == "Bank, owned"),
        ("terms=Normal,Family", pl.col("terms") != "Bank, owned"),
        (["terms!=Family", "area>=200"], (pl.col("terms") != "Family") & (pl.col("area") >= 200)),
        ({"sold": "<2024-03-01"}, pl.col("sold") < pl.date(2024, 3, 1)),
        ("sold<=2024-02", pl.col("sold") < pl.date(2024, 3, 1)),
        ("sold=2024-01,2024-02", pl.col("sold") < pl.date(2024, 3, 1)),
        ("sold=2025", pl.col("sold").dt.year() == 2025),
        ("age=10..20", pl.col("age").is_between(10, 20)),
        (np.arange(N) % 2 == 0, pl.col("sale_id") % 2 == 0),
    ],
)
def test_among_finds_the_nearest_of_the_rows_that_pass(sales, cases, auto, plain, among, passes):
    passed = sales[0].select(passes).to_series().to_numpy()
    for model in auto, plain:
        expected = np.where(passed, all_distances(model, cases), np.inf).argsort(1)[:, :5]
        np.testing.assert_array_equal(model.kneighbors(cases, 5, among=among)[1], expected)
        explanation = model.explain(cases, among=among, top=None)
        assert passed[explanation.rows].all()
        np.testing.assert_allclose(explanation.predictions, model.predict(cases, among=among))


@pytest.mark.parametrize(
    "within", [{"area": "10%"}, {"sold": "2 months", "age": 20}, {("lat", "lon"): "3 km"}]
)
def test_within_answers_as_a_model_fitted_with_that_constraint(sales, cases, plain, within):
    fitted = KNNRegressor(5, weights="triangular", within=within).fit(*sales)
    np.testing.assert_allclose(plain.predict(cases, within=within), fitted.predict(cases))
    np.testing.assert_allclose(
        plain.explain(cases, within=within).predictions, fitted.predict(cases)
    )


def test_bare_limits_go_to_the_only_place_and_date(cases, auto):
    named = auto.predict(cases, within={("lat", "lon"): "4 km", "sold": "3 months"})
    np.testing.assert_array_equal(auto.predict(cases, within=["4 km", "3 months"]), named)


def test_overrides_see_added_and_removed_rows(sales, cases):
    table, price = sales
    model = KNNRegressor(scale=None).fit(table[:290], price[:290])
    model.add_rows(table[290:], price[290:]).remove_rows([0, 1])
    fresh = KNNRegressor(scale=None).fit(table[2:], price[2:])
    arguments = {"within": {"age": 10}, "among": "area>80", "include": table["sale_id"][-1]}
    edited, refitted = (one.explain(cases, **arguments) for one in (model, fresh))
    np.testing.assert_array_equal(edited.rows, refitted.rows)
    np.testing.assert_allclose(edited.predictions, refitted.predictions)


def test_the_users_rates_apply_to_chosen_comparables(cases, auto):
    explanation = auto.with_rates({"area": 12}).explain(cases[:1], n_neighbors=3, include=1700)
    differences = cases["area"][0] - explanation.comparables["area"].values
    at = explanation.adjustment_names.index("area")
    np.testing.assert_allclose(explanation.adjustments[:, at, 0], 12 * differences)
    assert_adds_up(explanation)


def test_a_label_is_shown_and_filtered_on_but_plays_no_part(sales, cases):
    table, price = sales
    listed = table.with_columns(asked=pl.Series([f"${value:,.0f}" for value in price]))
    model = KNNRegressor(columns={"asked": "label"}).fit(listed, price)
    np.testing.assert_array_equal(model.predict(cases), KNNRegressor().fit(*sales).predict(cases))
    explanation = model.explain(cases, among="asked>2,500")
    assert (price[explanation.rows] > 2500).all()
    assert listed["asked"][int(explanation.rows[0])] in explanation.to_text(columns=1)


def test_within_joins_the_models_own_constraints_and_leaves_out_the_entity(sales):
    table, price = sales
    model = AutoKNNRegressor(match="terms").fit(table, price)
    explanation = model.explain(table[:1], within="1 month", top=None)
    used = table[explanation.rows]
    assert 0 not in explanation.rows
    assert set(used["terms"]) == {table["terms"][0]}
    assert (used["sold"] - table["sold"][0]).dt.total_days().abs().max() <= 31


def test_the_best_n_of_a_plain_model_are_those_of_a_model_with_that_k(sales, cases, plain):
    three = KNNRegressor(3, weights="triangular").fit(*sales)
    np.testing.assert_allclose(
        plain.explain(cases, n_neighbors=3).predictions, three.predict(cases)
    )


def test_choosing_the_models_own_k_changes_nothing(cases, auto):
    usual, chosen = auto.explain(cases), auto.explain(cases, n_neighbors=auto.n_neighbors_)
    for name in "predictions", "weights", "adjustments", "intervals":
        np.testing.assert_allclose(getattr(chosen, name), getattr(usual, name), atol=1e-9)


def test_a_comparable_keeps_its_adjustments_among_fewer(cases, auto):
    few, usual = auto.explain(cases[:1], n_neighbors=3), auto.explain(cases[:1], top=3)
    np.testing.assert_array_equal(few.rows, usual.rows)
    np.testing.assert_allclose(few.adjustments, usual.adjustments)
    assert not few.flags["too_few_rows"].any()
    assert_adds_up(few)


def test_a_far_forced_row_is_listed_and_counts(sales, cases, auto, plain):
    for model in auto, plain:
        distances = all_distances(model, cases[:1])[0]
        far = int(distances.argmax())
        explanation = model.explain(cases[:1], include=sales[0]["sale_id"][far], top=2)
        assert explanation.rows[explanation.forced].tolist() == [far]
        assert explanation.distances[-1] == pytest.approx(distances[far])
        assert explanation.weights[-1] >= 1 / explanation.found[0]
        assert_adds_up(explanation)


def test_forcing_in_the_nearest_row_changes_nothing(cases, plain):
    usual = plain.explain(cases[:1])
    forced = plain.explain(cases[:1], include=f"row:{usual.rows[0]}")
    np.testing.assert_allclose(forced.weights, usual.weights)


def test_a_forced_row_passes_the_filters_but_is_not_its_own_evidence(sales, auto):
    table = sales[0]
    explanation = auto.explain(table[:2], include=1000, within={"age": 3}, among="sale_id>1100")
    assert 0 not in explanation[0].rows
    assert "not its own evidence: sale_id 1000" in explanation.to_dict()[0]["overrides"][0]
    assert 0 in explanation[1].rows


def test_weights_are_kept_and_the_others_share_the_rest(cases, auto):
    usual = auto.explain(cases[:1], n_neighbors=4)
    first = usual.comparables["sale_id"].display()[0]
    explanation = auto.explain(cases[:1], n_neighbors=4, weights={first: "10%"})
    rest = 0.9 * usual.weights[1:] / usual.weights[1:].sum()
    np.testing.assert_allclose(explanation.weights, [0.1, *rest])
    assert explanation.reweighted.tolist() == [True, False, False, False]
    assert explanation.predictions[0] == pytest.approx(
        explanation.weights @ explanation.adjusted[:, 0]
    )


def test_max_gross_takes_the_nearest_rows_under_the_cap_however_far(cases, auto):
    every = auto.explain(cases[:1], n_neighbors=N, top=None)
    gross = every.gross_adjustment[:, 0]
    cap = np.sort(gross)[5:7].mean()
    capped = auto.explain(cases[:1], max_gross=cap / 100, n_neighbors=8)
    np.testing.assert_array_equal(capped.rows, every.rows[gross <= cap])
    assert capped.flags["too_few_rows"][0]
    expected = (gross > 25) | (abs(every.net_adjustment[:, 0]) > 15)
    np.testing.assert_array_equal(every.large_adjustment, expected)
    assert "Large: adjusted by over 15% net or 25% gross" in str(every)


def test_one_entity_fills_one_place_unless_asked():
    homes = {"parcel_id": [501, 501, 730, 944], "area": [100, 101, 110, 150]}
    model = KNNRegressor(2, columns={"parcel_id": "identifier"}).fit(homes, [1.0, 2.0, 3.0, 4.0])
    case = {"area": [99]}
    assert model.explain(case, n_neighbors=2).rows.tolist() == [0, 2]
    assert model.explain(case, one_per_entity=True).rows.tolist() == [0, 2]
    assert model.explain(case, include=501).rows.tolist() == [0, 2]
    assert model.explain(case, n_neighbors=2, one_per_entity=False).rows.tolist() == [0, 1]
    assert "Listed more than once: parcel_id 501." in str(model.explain(case))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("within", [{"x": np.inf}, {"x": "1e999%"}, {("lat", "lon"): "1e999 km"}])
def test_an_infinite_limit_leaves_every_row(within):
    table = {"x": [0.0, 1, 5], "lat": [40.0, 41, 42], "lon": [3.0, 90, -170]}
    model = KNNRegressor(3).fit(table, [1.0, 2.0, 6.0])
    case = {"x": [0.5], "lat": [40.0], "lon": [3.0]}
    assert model.predict(case, within=within) == pytest.approx([3])


def test_rows_tied_for_the_last_place_share_it_beside_a_forced_row():
    model = KNNRegressor(3).fit([[0], [1], [-1], [1], [50]], [0.0, 1, 2, 3, 4])
    explanation = model.explain([[0]], include=4)
    weights = dict(zip(explanation.rows.tolist(), explanation.weights, strict=True))
    assert weights == pytest.approx({0: 1 / 3, 1: 1 / 9, 2: 1 / 9, 3: 1 / 9, 4: 1 / 3})


@pytest.mark.parametrize("model", [AutoKNNClassifier(), KNNClassifier(class_weight="balanced")])
def test_probabilities_add_up_under_overrides(sales, cases, model):
    model.fit(sales[0], sales[1] > 1800)
    explanation = model.explain(cases, n_neighbors=4, include=1700, weights={1707: 0.3})
    assert_adds_up(explanation)
    assert (explanation.answers >= 0).all()
    np.testing.assert_allclose(explanation.answers.sum(1), 1)


def test_overrides_work_with_no_target_and_with_a_reranked_distance():
    X = np.random.default_rng(0).normal(size=(80, 3))
    search = NearestNeighbors(2).fit(X)
    far = int(search.kneighbors(X[:1], 80)[1][0, -1])
    for model in search, KNNClassifier(2, metric="dann").fit(X, X[:, 0] > 0):
        explanation = model.explain(X[:1], include=far, within={0: 5})
        assert sorted(explanation.rows.tolist()) == [0, far]


def test_every_form_marks_the_overrides_as_the_users(cases, auto):
    explanation = auto.explain(
        cases[:1], include=1700, without=1007, weights={1707: 0.4}, among="age<50", n_neighbors=4
    )
    frame = explanation.to_frame("polars")
    record = json.loads(explanation.to_json())[0]
    forms = (
        str(explanation),
        explanation._repr_html_(),
        frame["overrides"][0],
        str(record["overrides"]),
    )
    for form in forms:
        for words in "Forced in: sale_id 1700", "1707 at 40%", "out: sale_id 1007", "is below 50":
            assert words in form
        assert "s choice." in form
    assert frame.filter("forced")["neighbour_sale_id"].to_list() == [1700]
    assert [line["identifier"] for line in record["neighbours"] if line["reweighted"]] == [1707]
    assert 100 not in explanation.without(1700).rows


def test_next_nearest_lists_the_rows_after_those_used(cases, auto):
    order = all_distances(auto, cases).argsort(1)
    for n_neighbors in 3, None:
        spare, k = auto.explain(cases, n_neighbors=n_neighbors, top=2).next_nearest(4), n_neighbors
        k = k or auto.n_neighbors_
        assert [[line["row"] for line in lines] for lines in spare] == order[:, k : k + 4].tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"include": 5}, "Cannot force in '5': no training row has that 'sale_id'"),
        ({"weights": {6: 0.1}}, "Cannot give a weight to '6'"),
        ({"weights": {1000: 40}}, "share, such as 0.25 or 25%; got 40"),
        ({"weights": {1000: 0.7, 1007: 0.6}}, "add up to 130%"),
        ({"weights": {1000: 0.5}, "n_neighbors": 1}, "add up to 50%"),
        ({"include": [1000, 1007], "n_neighbors": 1}, "2 comparables are named"),
        ({"include": 1000, "without": 1000}, "'1000' is both forced in and struck out"),
        ({"among": {"terms": "Normall"}}, "'Normall'. Did you mean 'Normal'"),
        ({"among": "pool=yes"}, "Unknown column 'pool'"),
        ({"among": "terms"}, "needs a column, a sign and a value"),
        ({"among": "terms>3"}, "cannot be compared by size"),
        ({"among": "area>big"}, "needs a number; got 'big'"),
        ({"among": ["age<50", "area>999"]}, "left where area is above 999"),
        ({"within": {"area": 0}}, "left where area is within 0 of"),
        ({"within": {"sold": 5}}, "'sold' must be a time"),
        ({"within": {"area": "1 km"}}, "'area' must be a number"),
        ({"max_gross": 25}, "share, such as 0.25 or 25%; got 25"),
        ({"max_gross": 0}, "left where the gross adjustment is at most 0%"),
    ],
)
def test_a_mistake_is_named(cases, auto, arguments, message):
    with pytest.raises(ValueError, match=message):
        auto.explain(cases, **arguments)


@pytest.mark.parametrize(("among", "rows"), [("x=2..", [2, 3]), ({"x": ".. 1"}, [0, 1])])
def test_a_range_may_have_an_open_end(among, rows):
    model = KNNRegressor(2).fit({"x": [0.0, 1.0, 2.0, 3.0]}, [5, 6, 7, 8])
    assert sorted(model.kneighbors({"x": [1.5]}, among=among)[1][0]) == rows
