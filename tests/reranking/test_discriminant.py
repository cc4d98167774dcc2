import numpy as np
import pytest
from reranking import naive_reranking as naive

from nearkin import KNNClassifier, KNNRegressor, NearestNeighbors, TableEncoder


def dann(k=5, scale=None, **params):
    return KNNClassifier(k, metric="dann", metric_params=params, scale=scale)


@pytest.mark.parametrize(
    ("shape", "classes", "params"),
    [
        ((120, 4), 3, {"neighborhood": 40}),
        ((120, 1), 2, {"neighborhood": 15, "epsilon": 0.1, "ridge": 1e-6}),
        ((30, 50), 25, {"neighborhood": 99}),
        ((60, 3), 1, {"neighborhood": 20}),
    ],
)
@pytest.mark.parametrize("rounded", [False, True])
def test_distances_equal_the_naive_ones(shape, classes, params, rounded):
    random = np.random.default_rng(0)
    X, y = random.normal(size=shape) * 9, random.integers(classes, size=shape[0])
    X, queries = X.round() if rounded else X, random.integers(-5, 5, (9, shape[1])) + 0.5
    found = dann(**params).fit(X, y).kneighbors_graph(queries, len(X), "distance").toarray()
    np.testing.assert_allclose(found, [naive.dann(q, X, y, **params) for q in queries], 1e-8)


@pytest.mark.parametrize(("shortlist", "neighborhood"), [(10, 40), (40, 10)])
def test_only_the_shortlist_is_reranked(shortlist, neighborhood):
    random = np.random.default_rng(1)
    X, y = random.normal(size=(200, 5)), random.integers(2, size=200)
    model = dann(8, shortlist=shortlist, neighborhood=neighborhood).fit(X, y)
    for query in random.normal(size=(10, 5)):
        listed = np.argsort(np.linalg.norm(X - query, axis=1))[:shortlist]
        wanted = listed[np.argsort(naive.dann(query, X, y, neighborhood)[listed])[:8]]
        assert np.array_equal(model.kneighbors([query])[1][0], wanted)


def test_it_beats_euclidean_distance_on_a_shell_among_noise_columns():
    random = np.random.default_rng(2)
    pool = random.normal(size=(15_000, 10))
    X = np.vstack([pool[(pool[:, :4] ** 2).sum(1) > 9][:750], random.normal(size=(750, 10))])
    y = np.repeat([0, 1], 750)
    plain, adapted = (
        1 - model.fit(X[::2], y[::2]).score(X[1::2], y[1::2])
        for model in (KNNClassifier(), KNNClassifier(metric="dann"))
    )
    assert adapted < 0.75 * plain


def test_a_row_left_out_does_not_shape_its_own_distance():
    random = np.random.default_rng(3)
    X, y = random.normal(size=(40, 3)), random.integers(2, size=40)
    found = dann(neighborhood=12).fit(X, y).kneighbors()[0]
    for row in range(5):
        others = dann(neighborhood=12).fit(np.delete(X, row, 0), np.delete(y, row))
        np.testing.assert_allclose(found[row], others.kneighbors(X[[row]])[0][0])


def test_a_table_is_scaled_and_its_levels_expanded(frame):
    random = np.random.default_rng(4)
    table = frame({"pay": random.normal(size=80) * 1e4, "team": random.choice(list("abc"), 80)})
    y, encoded = random.integers(2, size=80), TableEncoder().fit_transform(table)
    found = KNNClassifier(metric="dann").fit(table, y).kneighbors(table)
    np.testing.assert_allclose(found, dann().fit(encoded, y).kneighbors(encoded))


@pytest.mark.parametrize("X", [np.full((6, 2), 0.1), np.vstack([np.eye(3), -np.eye(3)])])
def test_rows_all_equally_far_share_the_vote(X):
    model = dann(1).fit(X, [0, 0, 1, 1, 1, 1])
    np.testing.assert_allclose(model.predict_proba(0 * X[:1]), [[1 / 3, 2 / 3]])


@pytest.mark.parametrize("kind", [KNNRegressor, NearestNeighbors])
def test_it_needs_a_classifier(kind):
    with pytest.raises(ValueError, match=f"needs a KNNClassifier, not a {kind.__name__}"):
        kind(1, metric="dann").fit([[0], [1]], [0, 1])


def test_bad_settings_and_too_many_columns_are_refused():
    with pytest.raises(ValueError, match="Did you mean 'neighborhood'"):
        dann(1, neighbourhood=5).fit([[0], [1]], [0, 1])
    with pytest.raises(ValueError, match=r"\['epsilon'\] must be a number"):
        dann(1, epsilon=-1).fit([[0], [1]], [0, 1])
    with pytest.raises(ValueError, match=r"up to 1,000 columns.*got 1,001"):
        dann(1).fit(np.eye(2, 1001), [0, 1])
