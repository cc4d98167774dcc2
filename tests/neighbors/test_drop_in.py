"""`nearkin.neighbors` against scikit-learn, alone and inside other libraries' estimators."""

import inspect
import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn import neighbors as theirs
from sklearn.cluster import DBSCAN, SpectralClustering
from sklearn.datasets import make_blobs
from sklearn.impute import KNNImputer as TheirImputer
from sklearn.manifold import TSNE, Isomap
from sklearn.metrics import DistanceMetric
from sklearn.pipeline import make_pipeline

import nearkin
from nearkin import KNNImputer
from nearkin import neighbors as ours
from nearkin.models import outlier_scores

RANDOM = np.random.default_rng(0)
X, QUERIES = RANDOM.normal(size=(300, 4)), RANDOM.normal(size=(40, 4))
CLASSES, VALUES = RANDOM.integers(0, 3, (300, 2)), RANDOM.normal(size=(300, 2))


def test_every_name_has_scikit_learns_signature():
    assert sorted(ours.__all__) == sorted(theirs.__all__)
    for name in theirs.__all__:
        if getattr(ours, name) is not getattr(theirs, name):
            found, expected = (
                [(p.name, p.kind, p.default) for p in inspect.signature(item).parameters.values()]
                for item in (getattr(ours, name), getattr(theirs, name))
            )
            assert found == expected


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: 1 / (1 + d)])
@pytest.mark.parametrize("outputs", [0, slice(None)], ids=["one", "several"])
@pytest.mark.parametrize(("kind", "size"), [("KNeighbors", 7), ("RadiusNeighbors", 3.0)])
def test_predictions_equal_scikit_learns(kind, size, outputs, weights):
    for role, y in (("Classifier", CLASSES), ("Regressor", VALUES)):
        found, expected = (
            getattr(module, kind + role)(size, weights=weights).fit(X, y[:, outputs])
            for module in (ours, theirs)
        )
        for queries in (QUERIES, None):
            np.testing.assert_allclose(found.predict(queries), expected.predict(queries))
        if role == "Classifier":
            np.testing.assert_allclose(
                found.predict_proba(QUERIES), expected.predict_proba(QUERIES)
            )


@pytest.mark.parametrize(
    "metric",
    ["cosine", "cityblock", "canberra", "nan_euclidean", DistanceMetric.get_metric("chebyshev")],
    ids=["cosine", "cityblock", "canberra", "nan_euclidean", "object"],
)
def test_neighbours_equal_scikit_learns(metric):
    rows = np.where((X > 2) & (metric == "nan_euclidean"), np.nan, X)
    settings = {"metric": metric, "algorithm": "brute"}
    found = ours.NearestNeighbors(**settings).fit(rows).kneighbors(QUERIES)
    expected = theirs.NearestNeighbors(**settings).fit(rows).kneighbors(QUERIES)
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_the_search_is_exact_where_scikit_learns_brute_force_is_not():
    rows = np.zeros((3, 16))
    rows[:, 0] = 1.7e9 + np.array([5, 3, 1])
    query = np.eye(1, 16) * 1.7e9
    distances, found = ours.NearestNeighbors(n_neighbors=3).fit(rows).kneighbors(query)
    assert (distances.tolist(), found.tolist()) == ([[1, 3, 5]], [[2, 1, 0]])
    voters = ours.RadiusNeighborsClassifier(2).fit(rows, [0, 0, 1])
    assert voters.predict_proba(query).tolist() == [[0, 1]]


def test_rows_tied_for_the_last_place_share_it():
    assert ours.KNeighborsRegressor(1).fit([[-1], [1]], [10, 20]).predict([[0]]) == 15


def test_no_row_within_the_radius_gives_nan_for_whole_targets_too():
    with pytest.warns(UserWarning, match="no neighbors"):
        assert np.isnan(ours.RadiusNeighborsRegressor().fit([[0], [1]], [1, 2]).predict([[9]]))


@pytest.mark.parametrize("queries", [QUERIES, None], ids=["new", "own"])
def test_each_query_may_have_its_own_radius(queries):
    radii = np.append(0, RANDOM.uniform(0, 2, len(X if queries is None else queries) - 1))
    found = ours.NearestNeighbors().fit(X).radius_neighbors(queries, radii)
    tree = theirs.NearestNeighbors(algorithm="kd_tree").fit(X)
    expected = tree.radius_neighbors(queries, radii, sort_results=True)
    for part, whole in zip(found, expected, strict=True):
        assert list(map(len, part)) == list(map(len, whole))
        np.testing.assert_allclose(np.concatenate(part), np.concatenate(whole))
    with pytest.raises(ValueError, match="one for each of the"):
        ours.NearestNeighbors().fit(X).radius_neighbors(queries, radii[1:])


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize(("name", "size"), [("kneighbors_graph", 4), ("radius_neighbors_graph", 1)])
def test_graphs_equal_scikit_learns(name, size, container):
    found, expected = (
        getattr(module, name)(container(X), size, mode="distance") for module in (ours, theirs)
    )
    np.testing.assert_allclose(found.toarray(), expected.toarray())


def test_outlier_factors_of_new_rows_equal_scikit_learns():
    expected = theirs.LocalOutlierFactor(novelty=True, p=1).fit(X).score_samples(QUERIES)
    found = ours.LocalOutlierFactor(novelty=True, p=1).fit(X).score_samples(QUERIES)
    np.testing.assert_allclose(found, expected)
    raw = outlier_scores(nearkin.NearestNeighbors(p=1).fit(X), queries=QUERIES)
    np.testing.assert_allclose(raw.factor, -expected)


def test_a_new_row_of_a_raw_table_is_an_outlier_if_its_mix_is_unusual():
    kind = np.repeat(["flat", "farm"], 100)
    table = {"kind": kind, "land": np.where(kind == "farm", 50, 1) + RANDOM.normal(size=200)}
    new = {"kind": ["flat", "farm", "flat"], "land": [1, 50, 50]}
    usual, farm, odd = outlier_scores(table, queries=new).factor
    assert max(usual, farm) < 1.3 < 10 < odd


def test_a_pickle_holds_the_rows_once_and_answers_alike():
    rows = RANDOM.normal(size=(2000, 20))
    model = ours.KNeighborsRegressor().fit(rows, rows[:, 0])
    pickled = pickle.dumps(model)
    assert len(pickled) < 1.3 * rows.nbytes
    np.testing.assert_array_equal(pickle.loads(pickled).predict(rows[:9]), model.predict(rows[:9]))


@pytest.mark.parametrize(
    ("transformer", "consumer"),
    [
        ({"radius": 1.0}, DBSCAN(1.0, metric="precomputed")),
        ({"n_neighbors": 10}, Isomap(n_neighbors=10, metric="precomputed", eigen_solver="dense")),
        (
            {"n_neighbors": 10, "mode": "connectivity"},
            SpectralClustering(2, affinity="precomputed", random_state=0),
        ),
        (
            {"n_neighbors": 17},
            TSNE(perplexity=5, metric="precomputed", init="random", max_iter=250, random_state=0),
        ),
    ],
    ids=["DBSCAN", "Isomap", "spectral", "TSNE"],
)
@pytest.mark.filterwarnings("ignore:Array is not symmetric")
def test_transformers_feed_scikit_learns_estimators(transformer, consumer):
    name = "RadiusNeighborsTransformer" if "radius" in transformer else "KNeighborsTransformer"
    results = []
    for module in (ours, theirs):
        pipeline = make_pipeline(getattr(module, name)(**transformer), consumer)
        fit = pipeline.fit_predict if hasattr(consumer, "fit_predict") else pipeline.fit_transform
        results.append(abs(fit(X[:80])))
    np.testing.assert_allclose(*results, atol=1e-3)


@pytest.mark.parametrize(
    ("sampler", "argument", "name"),
    [
        ("over_sampling.SMOTE", "k_neighbors", "NearestNeighbors"),
        ("under_sampling.NeighbourhoodCleaningRule", "n_neighbors", "NearestNeighbors"),
        ("under_sampling.CondensedNearestNeighbour", "n_neighbors", "KNeighborsClassifier"),
        ("under_sampling.OneSidedSelection", "n_neighbors", "KNeighborsClassifier"),
    ],
)
def test_imbalanced_learns_samplers_take_them(sampler, argument, name):
    package, _, kind = sampler.partition(".")
    kind = getattr(pytest.importorskip(f"imblearn.{package}"), kind)
    seed = {"random_state": 0} if "random_state" in kind().get_params() else {}
    rows, classes = make_blobs([60, 15], cluster_std=3, random_state=0)
    found, expected = (
        kind(**{argument: getattr(module, name)(n_neighbors=3)}, **seed).fit_resample(rows, classes)
        for module in (ours, theirs)
    )
    np.testing.assert_allclose(found[0], expected[0])


def test_the_imputers_agree_on_complete_donors():
    holed = np.where(QUERIES > 1.2, np.nan, QUERIES)
    found = KNNImputer(scale=None, keep_whole=False).fit(X).transform(holed)
    np.testing.assert_allclose(found, TheirImputer().fit(X).transform(holed))


@pytest.mark.parametrize("name", ["KNeighborsClassifier", "KNeighborsRegressor"])
@pytest.mark.parametrize("y", [CLASSES, CLASSES[:, 0]])
def test_one_row_a_call_is_answered_and_checked_as_a_batch_is(name, y):
    model = getattr(ours, name)().fit(X, y)
    one_by_one = [model.predict(row[None]) for row in QUERIES]
    np.testing.assert_array_equal(np.concatenate(one_by_one), model.predict(QUERIES))
    for row, words in ([0, 0, 0, np.nan], "NaN"), ([0, 0, 0, np.inf], "inf"), ([0.0], "1 features"):
        with pytest.raises(ValueError, match=words):
            model.predict(np.array([row]))
    with pytest.raises(ValueError, match="0 sample"):
        model.predict(QUERIES[:0])
    with pytest.raises(ValueError, match="NaN"):
        model.predict(np.vstack([X, np.full(4, np.nan)]))


@pytest.mark.parametrize("fitted", [theirs.KDTree(X), theirs.NearestNeighbors().fit(X)])
def test_a_fit_on_a_tree_or_an_estimator_searches_its_rows(fitted):
    found, expected = (
        module.NearestNeighbors().fit(fitted).kneighbors(QUERIES[:2]) for module in (ours, theirs)
    )
    np.testing.assert_allclose(found, expected)
