"""The distances against SciPy, scikit-learn and R, and the axioms that they claim."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from search.search_cases import METRICS, random_case
from sklearn.metrics import pairwise_distances

from nearkin import NearestNeighbors, sample_path
from nearkin.distances import Points, fit_distance

ROWS = np.random.default_rng(0).integers(-2, 3, (30, 11)) * 0.7
WEIGHTS = np.arange(11) % 4.0


def matrix(distance, queries, points):
    asked, rows = np.divmod(np.arange(queries.n_rows * points.n_rows), points.n_rows)
    return distance.pairs(queries, points, asked, rows).reshape(queries.n_rows, -1)


def all_pairs(table, **settings):
    model = NearestNeighbors(len(table), **settings).fit(table)
    return model.kneighbors_graph(table, mode="distance").toarray()


def read(path):
    return pd.read_csv(path, keep_default_na=False, na_values="NA")


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("weights", [{}, {"w": WEIGHTS}])
@pytest.mark.parametrize(
    ("metric", "params"),
    [
        (name, {})
        for name in ("euclidean", "sqeuclidean", "cityblock", "cosine", "hamming", "jaccard")
    ]
    + [("minkowski", {"p": p}) for p in (0.3, 1.5, 3, 4.7)],
)
def test_distances_and_column_weights_match_scipy(metric, params, weights, storage):
    points = Points.of(storage(ROWS))
    found = matrix(fit_distance(metric, points, params=params | weights), points, points)
    rows = ROWS != 0 if metric == "jaccard" else ROWS
    np.testing.assert_allclose(found, cdist(rows, rows, metric, **params, **weights), atol=1e-12)


@pytest.mark.parametrize(
    ("metric", "params"),
    [
        ("l1", {}),
        ("l2", {}),
        ("chebyshev", {}),
        ("canberra", {}),
        ("correlation", {}),
        ("seuclidean", {"V": WEIGHTS + 1}),
        ("mahalanobis", {"VI": np.cov(ROWS.T)}),
    ],
)
def test_scikit_learns_spellings_give_its_distances(metric, params):
    expected = pairwise_distances(ROWS, ROWS.copy(), metric, **params)
    np.testing.assert_allclose(
        all_pairs(ROWS, metric=metric, metric_params=params), expected, atol=1e-6
    )


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("size", [1e-300, 1e-160, 1e160, 1e300])
def test_cosine_ignores_lengths_whose_squares_leave_float64(size, storage):
    rows = np.random.default_rng(0).normal(size=(300, 3))
    model = NearestNeighbors(3, metric="cosine").fit(storage(rows * size))
    expected = np.sort(cdist(rows + 1, rows, "cosine"))[:, :3]
    np.testing.assert_allclose(
        model.kneighbors(storage((rows + 1) * size))[0], expected, atol=1e-14
    )


def test_haversine_takes_radians_as_scikit_learn_does():
    places = ROWS[:, :2]
    expected = pairwise_distances(places, metric="haversine")
    np.testing.assert_allclose(all_pairs(places, metric="haversine"), expected, atol=1e-12)


def test_precomputed_distances_are_searched_as_given():
    given = cdist(ROWS, ROWS, "braycurtis")
    np.testing.assert_allclose(all_pairs(given, metric="precomputed"), given)


@pytest.mark.parametrize(("metric", "p"), METRICS)
def test_a_claimed_metric_is_symmetric_and_obeys_the_triangle_inequality(metric, p):
    points = Points.of(ROWS[:, :2] * 60 if metric == "geographic" else ROWS[:, :4])
    distance = fit_distance(metric, points, p=p)
    d = matrix(distance, points, points)
    np.testing.assert_allclose(d, d.T, atol=1e-12)
    assert distance.is_metric == (d[:, None] <= d[:, :, None] + d[None] + 1e-9).all()


@pytest.mark.parametrize(("metric", "p"), [case for case in METRICS if case[0] != "geographic"])
def test_columns_shares_add_up_to_one(metric, p):
    for seed in range(4):
        train, queries, scales, _ = random_case(seed, metric, most_rows=100)
        train, queries = (x._replace(numbers=x.numbers.astype(float)) for x in (train, queries))
        distance, asked = fit_distance(metric, train, scales, p), np.arange(8)
        apart = distance.pairs(queries, train, asked, asked % 3)
        shares = distance.shares(queries, train, asked, asked % 3)
        if metric != "cosine" or train.numbers.any(axis=1).all():
            np.testing.assert_allclose(shares.sum(axis=1)[apart > 0], 1)


def test_a_columns_share_is_its_term():
    points = Points.of([[0.0, 0, 0], [1, 2, 2]])
    shares = fit_distance("euclidean", points).shares(points, points, [0], [1])
    np.testing.assert_allclose(shares, [[1 / 9, 4 / 9, 4 / 9]])


def test_gower_mixes_numbers_and_levels_with_ranges_frozen_at_fit():
    model = NearestNeighbors(2, metric="gower").fit(
        pd.DataFrame({"a": [20, 60], "b": ["red", "blue"]})
    )
    distances, rows = model.kneighbors(pd.DataFrame({"a": [30, 100], "b": ["blue", "blue"]}))
    assert (distances.tolist(), rows.tolist()) == ([[0.375, 0.625], [0.5, 1.5]], [[1, 0], [1, 0]])
    assert all_pairs(np.array([[-20], [-10], [0]]), metric="gower")[0].tolist() == [0, 0.5, 1]


def test_mahalanobis_takes_a_repeated_column():
    expected = all_pairs(ROWS, metric="mahalanobis")
    np.testing.assert_allclose(
        expected, cdist(ROWS, ROWS, "mahalanobis", VI=np.linalg.inv(np.cov(ROWS.T)))
    )
    repeated = np.column_stack([ROWS * np.geomspace(1e-8, 1e8, 11), ROWS[:, 0]])
    np.testing.assert_allclose(all_pairs(repeated, metric="mahalanobis"), expected, rtol=1e-7)


def test_geographic_distance_crosses_the_date_line():
    model = NearestNeighbors(1, metric="geographic").fit([[0, -179.9], [0, 179]])
    distances, rows = model.kneighbors([[0, 179.9]])
    assert (round(distances.item(), 2), rows.item()) == (22.24, 0)


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("penguins_first30", "penguins"),
        ("credit_data_first30", "credit_data"),
        ("credit_data_first30_weighted", "credit_data"),
        ("attrition_first30_ordered_factors", "attrition"),
    ],
)
def test_gower_matches_daisy_in_r(shared, name, table):
    case = json.loads((shared / "reference/gower_daisy.json").read_text())[name]
    rows = read(shared / f"data/{table}.csv")[case["columns"]][:30]
    weights = zip(rows, case.get("weights", [1] * rows.shape[1]), strict=True)
    columns = {column: {"weight": weight} for column, weight in weights}
    if table == "attrition":
        order = json.loads((shared / "data/levels.json").read_text())["attrition"]
        for column in order["ordered"]:
            columns[column] |= {"kind": "ordered", "levels": order["levels"][column]}
    found = all_pairs(rows, metric="gower", columns=columns)
    np.testing.assert_allclose(found, case["distances"], atol=1e-12)


def test_mahalanobis_matches_r(shared):
    case = json.loads((shared / "reference/mahalanobis.json").read_text())
    rows = read(sample_path("penguins")).loc[case["rows_used"], case["columns"]]
    found = all_pairs(rows, metric="mahalanobis")[:10, :10]
    np.testing.assert_allclose(found**2, case["squared_pairwise_first10"], rtol=1e-10)


def test_ames_distances_match_the_published_chapter():
    ames = read(sample_path("ames"))
    two = ames[["Gr_Liv_Area", "Year_Built"]][:2]
    assert all_pairs(two)[0, 1] == pytest.approx(760.000657894452)
    assert all_pairs(two, metric="manhattan")[0, 1] == 761
    homes = ames[["Bedroom_AbvGr", "Year_Built"]]
    for scale, expected in [(None, [2, 10.0498756]), ("auto", [2.4162435, 1.2525469])]:
        model = NearestNeighbors(len(homes), scale=scale).fit(homes)
        graph = model.kneighbors_graph(homes[422:423], mode="distance").toarray()
        np.testing.assert_allclose(graph[0, [423, 5]], expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("metric", "rows", "params", "message"),
    [
        ("euclid", ROWS, {}, "Did you mean 'euclidean'.*'gower'"),
        ("minkowski", ROWS, {"p": 0}, "above 0; got 0"),
        ("euclidean", ROWS, {"w": [1]}, "each of the 11 columns"),
        ("euclidean", ROWS, {"VI": 1}, "no parameter 'VI'"),
        ("cosine", [[1, np.nan]], {}, "cannot take missing values.*KNNImputer.*gower"),
        ("mahalanobis", ROWS * 1e200, {}, "too large or too small for their covariance"),
        ("mahalanobis", ROWS * 1e-200, {}, "too large or too small for their covariance"),
        ("gower", [[-1.7e308], [1.7e308]], {}, "too large or too small for their range"),
        ("geographic", [[91, 0]], {}, "91 is not a latitude"),
        ("haversine", [[42, 0]], {}, "42 is not a latitude in radians"),
        ("geographic", ROWS, {}, "two columns"),
        ("gower", sparse.csr_array(ROWS), {}, "needs dense input.*cosine"),
        ("mahalanobis", ROWS[:, :2], {"VI": [[1, 2], [2, 1]]}, "positive semi-definite"),
    ],
)
def test_a_distance_that_does_not_suit_is_refused_with_a_remedy(metric, rows, params, message):
    with pytest.raises(ValueError, match=message):
        fit_distance(metric, Points.of(rows), params=params)
