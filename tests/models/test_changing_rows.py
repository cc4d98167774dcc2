"""`add_rows` and `remove_rows`, against models fitted afresh on the rows that remain."""

import pickle
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from nearkin import (
    AutoKNNClassifier,
    AutoKNNRegressor,
    KNNClassifier,
    KNNFeatures,
    KNNImputer,
    KNNRegressor,
    NearestNeighbors,
    NearkinWarning,
    evaluate,
    load,
)
from nearkin.auto.training_set import EmbeddedTrainingSet
from nearkin.core.training_rows import Rows
from nearkin.table.words import checksums


def homes(n=400, seed=0, missing=False):
    rng = np.random.default_rng(seed)
    area, town = rng.uniform(50, 150, n), rng.choice(["Ames", "Boone", "Clive"], n)
    age = rng.integers(0, 4, n).astype(float)
    price = 3 * area + 40 * (town == "Ames") - 9 * age + rng.normal(size=n)
    if missing:
        age[rng.random(n) < 0.1] = np.nan
    identifiers = [f"H{seed}-{row}" for row in range(n)]
    return pl.DataFrame({"id": identifiers, "area": area, "age": age, "town": town}), price


def pool(kind):
    """Return 500 rows of one kind, and the parameters that suit them."""
    rng = np.random.default_rng(1)
    grid = rng.integers(0, 3, (500, 4))
    return {
        "floats": (rng.normal(size=(500, 9)), {"algorithm": "scan", "weights": "triangular"}),
        "copies": (grid.astype(float), {"algorithm": "scan", "weights": "gaussian"}),
        "products": (grid.astype(np.int8) - 1, {"metric": "inner_product"}),
        "sparse": (sparse.csr_array(grid * rng.random((500, 4))), {"metric": "cosine"}),
        "table": (homes(500)[0], {"match": "age"}),
        "missing": (homes(500, missing=True)[0], {"metric": "manhattan"}),
    }[kind]


def reloaded(model, path):
    model.save(path)
    return load(path)


@pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")
@pytest.mark.parametrize("estimator", [KNNRegressor, KNNClassifier])
@pytest.mark.parametrize("kind", ["floats", "copies", "products", "sparse", "table", "missing"])
def test_any_sequence_of_changes_answers_as_a_fresh_fit(kind, estimator, tmp_path):
    rng, (X, parameters) = np.random.default_rng(2), pool(kind)
    y, weights = rng.integers(0, 3, 500), rng.integers(0, 5, 500).astype(float)

    def fitted(rows):
        return estimator(4, scale=None, **parameters).fit(X[rows], y[rows], weights[rows])

    rows = np.arange(150)
    model = fitted(rows)
    steps = ["add", "remove", "query", "save", "pickle"]
    for step in rng.choice(steps, 50, p=[0.35, 0.35, 0.22, 0.04, 0.04]):
        if step == "add":
            new = rng.integers(500, size=rng.integers(1, 12))
            model.add_rows(X[new], y[new], weights[new])
            rows = np.append(rows, new)
        elif step == "remove":
            gone = rng.integers(len(rows), size=rng.integers(1, 12))
            model.remove_rows(gone)
            rows = np.delete(rows, gone)
        elif step == "save":
            model = reloaded(model, tmp_path / "model")
        elif step == "pickle":
            model = pickle.loads(pickle.dumps(model))
        else:
            fresh, queries = fitted(rows), X[rng.integers(500, size=rng.choice([1, 20]))]
            for cases in queries, None:
                assert_allclose(model.kneighbors(cases), fresh.kneighbors(cases), atol=1e-12)
                assert_allclose(model.answer(cases).values, fresh.answer(cases).values, atol=1e-12)
            found = [one.radius_neighbors(queries, 1.5, False)[0] for one in (model, fresh)]
            assert_array_equal(*found)
            assert_array_equal(model.explain(queries).rows, fresh.explain(queries).rows)


@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize("estimator", [AutoKNNRegressor, AutoKNNClassifier])
def test_an_auto_model_keeps_what_it_learned(estimator, missing, tmp_path):
    X, y = homes(missing=missing)
    y = y if estimator is AutoKNNRegressor else y > 300
    queries = homes(30, seed=1, missing=missing)[0]
    settings = {} if estimator is AutoKNNRegressor else {"class_weight": "balanced"}
    model = estimator(**settings).fit(X[:360], y[:360])
    learned, scored = model.training_set_.fit_result, model.held_out_
    model.add_rows(X[360:], y[360:]).remove_rows([0, 5, 370]).remove_rows("H0-399")
    rows = np.delete(np.arange(400), [0, 5, 370, 399])

    fresh, encoder = pickle.loads(pickle.dumps(model)), model.encoder_
    table = Rows(encoder, encoder.read(X[rows]), encoder.points(X[rows]), ())
    learned = learned._replace(calibrator=model.training_set_.fit_result.calibrator)  # fewer errors
    fresh._adopt(EmbeddedTrainingSet(table, learned), model.aggregator_)
    assert_array_equal(model.aggregator_.y.ravel(), y[rows])
    for one in model, reloaded(model, tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_allclose(one.answer(queries).values, fresh.answer(queries).values)
        assert_array_equal(one.explain(queries).rows, fresh.explain(queries).rows)
        for case in queries[:1], queries[1:2].with_columns(area=None):  # a lone query has its path
            assert one.explain(case).to_json() == fresh.explain(case).to_json()
        assert_array_equal(one.held_out_.actual, np.delete(scored.actual, [0, 5], 0))
        assert not one.refit_due_
    assert str(evaluate(model.held_out_))


def test_an_auto_model_says_when_a_refit_is_due(tmp_path):
    X, y = homes()
    model = AutoKNNRegressor().fit(X[:200], y[:200]).add_rows(X[200:230], y[200:230])
    model = reloaded(model, tmp_path / "model")
    with pytest.warns(NearkinWarning, match="new categories in 'town'"):
        model.add_rows(X[230:231].with_columns(town=pl.lit("Dayton")), y[230:231])
    assert np.isfinite(reloaded(model, tmp_path / "model").predict(None)).all()
    with pytest.warns(NearkinWarning, match="refit is due.*of the 200"):
        model.remove_rows(range(19))
    assert model.refit_due_


def test_an_auto_model_refuses_a_change_of_classes():
    X, y = homes(100)
    model = AutoKNNClassifier().fit(X, np.where(y > 300, "dear", "cheap"))
    with pytest.raises(ValueError, match="nothing of the class 'free'"):
        model.add_rows(X[:1], ["free"])
    with pytest.raises(ValueError, match="no row of the class 'dear'"):
        model.remove_rows(y > 300)
    assert model.n_samples_fit_ == 100


@pytest.mark.parametrize(
    "model",
    [
        KNNRegressor(),
        KNNRegressor(metric="cosine"),
        KNNRegressor(metric="manhattan", exclude_same="id"),
        KNNClassifier(),
        AutoKNNRegressor(),
        KNNImputer(),
        KNNFeatures(),
    ],
    ids=repr,
)
@pytest.mark.parametrize("added_later", [False, True])
def test_a_removed_row_is_not_in_the_file_or_the_pickle(model, added_later, tmp_path):
    X, y = homes(120, missing=getattr(model, "metric", "") != "cosine")
    secret = pl.DataFrame({"id": ["SECRET-1"], "area": 101.23456, "age": 1.0, "town": "SECRETon"})
    target = [321.98765]
    if isinstance(model, KNNClassifier):
        y, target = np.where(y > 300, "dear", "cheap"), ["SECRET class"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NearkinWarning)
        if added_later:
            model.fit(X, y).add_rows(secret, *[target] * (not isinstance(model, KNNImputer)))
        else:
            model.fit(pl.concat([secret, X]), np.append(target, y))
    model.save(tmp_path / "model")
    assert b"SECRET" in (tmp_path / "model").read_bytes()
    model.remove_rows(identifiers="SECRET-1").save(tmp_path / "model")
    for content in (tmp_path / "model").read_bytes(), pickle.dumps(model):
        for trace in b"SECRET", "SECRET".encode("utf-32-le"), np.float64(321.98765).tobytes():
            assert trace not in content
        assert np.float64(101.23456).tobytes() not in content
    queries = X[:9].with_columns(id=pl.lit("new"))
    assert_allclose(load(tmp_path / "model").kneighbors(queries), model.kneighbors(queries))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rows": [0, 6]}, "no training row 6"),
        ({"rows": -1}, "no training row -1"),
        ({"rows": 1.5}, "no training row 1.5"),
        ({"rows": [True, False]}, "a flag for each of 6 rows"),
        ({"rows": range(6)}, "last training row"),
        ({"rows": 0, "identifiers": ["H0-1", "H9"]}, "No training row has the 'id' 'H9'"),
        ({"identifiers": {"town": "Ames"}}, "not an identifier"),
    ],
)
def test_a_refused_removal_changes_nothing(arguments, message):
    model = KNNRegressor(2).fit(*homes(6))
    before = model.predict(None)
    with pytest.raises(ValueError, match=message):
        model.remove_rows(**arguments)
    assert_array_equal(model.predict(None), before)


def test_identifiers_follow_their_rows():
    X = {"sale_id": [70, 80, 90, 60], "parcel_id": [80, 1, 2, 2], "x": [0.0, 1.5, 5.0, 9.0]}
    columns = {"sale_id": "identifier", "parcel_id": "identifier"}
    search = NearestNeighbors(2, columns=columns).fit(X)
    with pytest.raises(ValueError, match="different rows in 'sale_id' and 'parcel_id'"):
        search.remove_rows(identifiers=80)
    search.add_rows({"sale_id": [50], "parcel_id": [3], "x": [0.5]})
    search.remove_rows(identifiers={"sale_id": 70})
    assert search.kneighbors({"x": [0]}, identifiers=True)[1].tolist() == [[50, 80]]
    assert search.kneighbors({"x": [0]}, identifiers="parcel_id")[1].tolist() == [[3, 1]]
    assert search.remove_rows(identifiers={"parcel_id": 2}).n_samples_fit_ == 2


def test_added_targets_go_by_name_and_never_into_another_target():
    model = KNNRegressor(1).fit([[0], [9]], pl.DataFrame({"price": [1, 2], "days": [10, 20]}))
    model.add_rows([[5]], pl.DataFrame({"days": [30], "price": [3]}))
    with pytest.raises(ValueError, match="'days', 'cost', but the model's targets are 'price'"):
        model.add_rows([[7]], pl.DataFrame({"days": [40], "cost": [4]}))
    assert model.predict([[6.5]]).tolist() == [[3, 30]]


def test_an_imputer_keeps_its_indicators(tmp_path):
    imputer = KNNImputer(1, add_indicator=True).fit([[1, 10], [2, np.nan], [9, 90]])
    imputer.add_rows([[5, 50], [np.nan, 0]]).remove_rows(1)
    for one in imputer, reloaded(imputer, tmp_path / "model"):
        assert one.transform([[5.1, np.nan]]).tolist() == [[5.1, 50, 1]]


def test_a_reranked_distance_loses_rows_too():
    X = np.random.default_rng(0).normal(size=(80, 3))
    parameters = {"metric": "dann", "scale": None, "metric_params": {"neighborhood": 20}}
    model = KNNClassifier(**parameters).fit(X, X[:, 0] > 0).remove_rows(range(10))
    fresh = KNNClassifier(**parameters).fit(X[10:], X[10:, 0] > 0)
    assert_allclose(model.kneighbors(X), fresh.kneighbors(X))


def test_threads_may_query_and_change_at_once():
    x = np.arange(2000.0)[:, None]
    model = KNNRegressor(1, scale=None).fit(x, x[:, 0])

    def change(first):
        for value in range(first, first + 150):
            model.add_rows([[value]], [value]).remove_rows(0)

    with ThreadPoolExecutor(2) as threads:
        changes = [threads.submit(change, first) for first in (3000, 4000)]
        while not all(one.done() for one in changes):
            assert model.predict([[1500], [1999]]).tolist() == [1500, 1999]
    assert [one.result() for one in changes] == [None, None]
    assert sorted(model.aggregator_.y[-300:, 0]) == [*range(3000, 3150), *range(4000, 4150)]


def test_memory_stays_flat():
    rng = np.random.default_rng(0)
    search, sizes = NearestNeighbors().fit(rng.normal(size=(400, 200))), []
    search.kneighbors(rng.normal(size=(1, 200)))
    tracemalloc.start()
    for _ in range(606):
        search.add_rows(rng.normal(size=(1, 200))).remove_rows(0)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(sizes[-202:]) < 1.1 * max(sizes[202:404])


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32"])
@pytest.mark.parametrize("with_identifier", [False, True])
def test_rows_are_held_once_in_their_own_type(dtype, with_identifier, tmp_path):
    rows = np.random.default_rng(0).integers(-99, 99, (8000, 256)).astype(dtype)
    X, added = rows, rows[:2].astype(float)
    if with_identifier:
        X, added = (
            {"id": np.arange(len(a))} | dict(zip(map(str, range(256)), a.T, strict=True))
            for a in (X, added)
        )
    search = NearestNeighbors(metric="inner_product").fit(X)
    for _ in range(2):
        expected = search.kneighbors(added)
        assert search.training_set_.points.numbers.dtype == dtype
        for one in reloaded(search, tmp_path / "model"), pickle.loads(pickle.dumps(search)):
            assert_array_equal(one.kneighbors(added), expected)
            assert_array_equal(
                one.training_set_.take(np.arange(5)).column(1).values,
                search.training_set_.take(np.arange(5)).column(1).values,
            )
        most = rows.nbytes * (1.35 if dtype == "float32" else 1.1)  # only float32 stores its index
        assert max((tmp_path / "model").stat().st_size, len(pickle.dumps(search))) < most
        search.add_rows(added).remove_rows(7)


@pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "hamming", "gower"])
@pytest.mark.parametrize("at_first", ["missing", "complete"])
def test_the_cost_of_missing_values_follows_the_rows_of_a_large_table(metric, at_first):
    rng, (X, y) = np.random.default_rng(3), homes(1300, missing=True)
    area = np.where(rng.random(1300) < 0.3, np.nan, X["area"] / 20)
    area[:4] = 0, 9, 1e9 if metric == "euclidean" else 5, 5  # the first two fix Gower's range
    town = np.where(rng.random(1300) < 0.2, None, X["town"].to_numpy())
    holes = X.with_columns(area=area, town=pl.Series(town.tolist()))
    X = holes if at_first == "missing" else pl.concat([holes[:1100].fill_nan(2), holes[1100:]])

    def fitted(rows):
        return KNNRegressor(4, metric=metric, scale=None, weights="triangular").fit(
            X[rows], y[rows]
        )

    rows = np.arange(1100)
    model = fitted(rows)
    for step in range(8):
        new, gone = rng.integers(1100, 1300, 9), [2, *rng.integers(3, 1100, 12 * (step % 3))]
        rows = np.delete(np.append(rows, new), gone)
        model.add_rows(X[new], y[new]).remove_rows(gone)
        fresh = fitted(rows)
        for queries in X[[step + 4]], holes[rng.integers(4, 1300, 4)]:
            assert_allclose(model.kneighbors(queries), fresh.kneighbors(queries), atol=1e-12)
            assert_allclose(model.predict(queries), fresh.predict(queries))


def with_brands(n, missing):
    """Return homes with a column of common and rare categories, and one of numbered ones."""
    rng, (X, y) = np.random.default_rng(5), homes(n, missing=missing)
    codes = np.where(rng.random(n) < 0.3, rng.integers(400, size=n), rng.integers(9, size=n))
    brands = [None if missing and code % 8 == 0 else f"brand {code}" for code in codes]
    zone = np.where(rng.random(n) < 0.05, rng.integers(99, size=n), 1)
    return X.drop("id").with_columns(pl.col("area") / 50, brand=pl.Series(brands), zone=zone), y


@pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")
@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "hamming", "gower"])
def test_categories_that_come_and_go_answer_as_a_fresh_fit(metric, missing, tmp_path):
    rng, (X, y) = np.random.default_rng(6), with_brands(1400, missing)
    X[0, "area"], X[1, "area"], X[0, "age"], X[1, "age"] = 0, 4, 0, 3  # these fix Gower's ranges
    columns = {"brand": {"kind": "unordered", "weight": 3}, "zone": "unordered"}

    def fitted(rows):
        return KNNRegressor(4, metric=metric, scale=None, columns=columns).fit(X[rows], y[rows])

    rows = np.arange(1100)
    model = fitted(rows)
    indexed = model.training_set_
    for _ in range(5):
        new, gone = rng.integers(1100, 1400, 20), [*rng.integers(2, 1100, 20), len(rows) + 1]
        rows = np.append(rows, new)
        asked, rows = X[np.append(new, rows[gone])], np.delete(rows, gone)
        model.add_rows(X[new], y[new]).remove_rows(gone)
        fresh = fitted(rows)
        for queries in *asked[::4].iter_slices(1), asked:
            assert_allclose(model.kneighbors(queries), fresh.kneighbors(queries), atol=1e-12)
        assert_allclose(model.explain(asked).shares, fresh.explain(asked).shares, atol=1e-12)
        for name in columns:
            known = [sorted(one.encoder_.field(name).levels.labels) for one in (model, fresh)]
            assert known[0] == known[1]
    assert model.training_set_.unedited is indexed
    assert_allclose(reloaded(model, tmp_path / "model").predict(asked), fresh.predict(asked))


@pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")
@pytest.mark.parametrize("parameters", [{"scale": "zscore_all"}, {"match": "zone"}], ids=str)
def test_saving_changes_no_answer_after_categories_come_and_go(parameters, tmp_path):
    X, y = with_brands(500, False)
    model = KNNRegressor(columns={"zone": "unordered"}, **parameters).fit(X[:400], y[:400])
    for start in range(400, 460, 20):
        model.remove_rows(range(20)).add_rows(X[start : start + 20], y[start : start + 20])
        assert_allclose(model.kneighbors(X), reloaded(model, tmp_path / "model").kneighbors(X))


@pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")
def test_entities_follow_their_rows():
    rng, (X, y) = np.random.default_rng(4), homes(500)
    X = X.with_columns(id=pl.Series([f"H{n}" for n in rng.integers(200, size=500)]))
    X = X.with_columns(pl.col("area") // 10 * 10)  # so that the rows of an entity tie
    model = AutoKNNRegressor().fit(X[:400], y[:400])
    for _ in range(8):
        new = rng.integers(500, size=3)
        model.add_rows(X[new], y[new]).remove_rows(rng.integers(400, size=2))
        fresh, queries = pickle.loads(pickle.dumps(model)), X[np.append(new, 7)]
        assert_array_equal(model.entity_rows(queries), fresh.entity_rows(queries))
        for k in 5, 150:
            assert_allclose(model.kneighbors(queries, k), fresh.kneighbors(queries, k))


def test_changes_and_single_queries_read_few_rows(monkeypatch):
    X, y = homes(3020, missing=True)
    model = AutoKNNRegressor().fit(X[:3000], y[:3000])
    model.add_rows(X[3000], y[3000:3001]).predict(X[3001])
    monkeypatch.setattr("nearkin.core.row_edits.RowEdits.gather", None)
    monkeypatch.setattr("nearkin.table.entities.EntityIndex.of", None)
    for row in range(3001, 3019):
        model.add_rows(X[row], y[row : row + 1]).remove_rows(f"H0-{row - 3000}")
        assert model.predict(X[row + 1]) == pytest.approx(y[row + 1], abs=30)


@pytest.mark.parametrize("estimator", [KNNRegressor, AutoKNNRegressor])
def test_the_words_of_a_removed_row_leave_the_vocabulary(estimator, tmp_path):
    rng, words = np.random.default_rng(0), ["large", "sunny", "garden", "quiet", "damp", "roof"]
    texts = ["large xylophone", *(" ".join(rng.choice(words, 5)) for _ in range(199))]
    X = pl.DataFrame({"remarks": texts, "vector": rng.normal(size=(200, 4))})
    y = [text.count("sunny") + rng.normal() / 9 for text in texts]
    model = estimator(columns={"remarks": "text"}).fit(X[:190], y[:190]).add_rows(X[190:], y[190:])
    word, before = checksums(["xylophone"]) << 1, model.kneighbors(X[1:9], 200)
    assert word in model.encoder_.field("remarks").parameters["terms"]
    model = reloaded(model.remove_rows(0), tmp_path / "model")
    assert word not in model.encoder_.field("remarks").parameters["terms"]
    distances = before[0][before[1] != 0].reshape(8, 199)
    assert_allclose(model.kneighbors(X[1:9], 199)[0], distances, atol=1e-5)
