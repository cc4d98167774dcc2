"""A fitted model over time: saved, loaded, and given more rows."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from nearkin import KNNClassifier, KNNRegressor, NearestNeighbors, load, sample_path
from nearkin.files import archive

pytestmark = pytest.mark.filterwarnings("ignore::nearkin._utils.errors.NearkinWarning")

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(300, 4)), RNG.integers(0, 3, 300)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.nearkin"


def test_a_large_loaded_model_does_not_depend_on_its_file(path):
    rows = np.random.default_rng(1).normal(size=(70_000, 64))
    KNNRegressor(1, scale=None, algorithm="brute").fit(rows, np.arange(len(rows))).save(path)
    assert path.stat().st_size > 2**25
    loaded = load(path)
    # Windows refuses to replace a file that is mapped or open.
    process = pytest.importorskip("psutil").Process()
    assert str(path) not in [held.path for held in process.open_files() + process.memory_maps()]
    path.write_bytes(b"overwritten in place")
    assert loaded.predict(rows[-2:]).tolist() == [69_998, 69_999]


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        KNNClassifier(class_weight={"Adelie": 2}, weights="gaussian", match="island"),
        KNNClassifier(metric="gower", classes=["Gentoo", "Adelie", "Chinstrap"]),
        KNNClassifier(p=1, within={"body_mass_g": "10%"}, columns={"sex": {"weight": 3}}),
    ],
)
def test_a_loaded_model_answers_and_explains_the_same(model, mapped, path):
    penguins = pl.read_csv(sample_path("penguins"), null_values="NA")
    table = penguins.drop("species")
    model.fit(table, penguins["species"], np.arange(len(table)) % 5)
    model.metadata_["source"] = "penguins.csv"
    model.save(path)
    loaded = load(path, mmap=mapped)
    assert loaded.get_params() == model.get_params()
    assert loaded.metadata_ == {"source": "penguins.csv"}
    assert_array_equal(loaded.predict_proba(table), model.predict_proba(table))
    assert loaded.explain(table[:9]).to_json() == model.explain(table[:9]).to_json()


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        (X, {"algorithm": "kd_tree"}),
        (X, {"algorithm": "ball_tree", "metric_params": {"w": np.arange(1.0, 5)}}),
        (X, {"metric": "mahalanobis"}),
        (sparse.csr_array(X), {"metric": "cosine"}),
    ],
)
def test_arrays_survive_saving(rows, settings, path):
    for y in (Y, Y[:, None]):
        model = KNNRegressor(**settings).fit(rows, y)
        model.save(path)
        assert_array_equal(load(path).predict(rows), model.predict(rows), strict=True)


def test_a_file_holds_an_arrays_rows_once_and_no_ignored_column(path):
    wide = RNG.normal(size=(500, 200))
    NearestNeighbors().fit(wide).save(path)
    assert path.stat().st_size < 1.6 * wide.nbytes
    table = {"x": [1, 2], "note": ["private", "secret"], "on": [dt.date(2020, 1, 1)] * 2}
    limit = {"on": dt.timedelta(hours=36)}
    NearestNeighbors(columns={"note": "ignore"}, within=limit).fit(table).save(path)
    assert b"secret" not in path.read_bytes()
    assert load(path).within == limit


@pytest.mark.parametrize("name", ["metric", "weights"])
def test_a_model_with_a_users_function_is_not_saved(name, path):
    model = KNNRegressor(**{name: lambda *rows: np.sum(rows)}).fit(X, Y)
    with pytest.raises(TypeError, match=f"`{name}` holds a function"):
        model.save(path)
    assert not list(path.parent.iterdir())


def test_a_users_subclass_is_not_saved_as_its_parent(path):
    class Mine(KNNRegressor):
        pass

    with pytest.raises(TypeError, match="class Mine"):
        Mine().fit(X, Y).save(path)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"class": "KNNForest"}, "Upgrade nearkin"),
        ({"class": "load"}, "no model"),
        ({"class": "KNNRegressor", "params": {}, "fitted": {}}, "damaged"),
    ],
)
def test_an_archive_that_is_no_model_is_refused(state, message, path):
    archive.write_archive(path, state)
    with pytest.raises(ValueError, match=message):
        load(path)


def test_added_rows_answer_as_if_fitted_together(path):
    weights = np.r_[np.ones(200), RNG.random(100)]
    labels = np.r_[Y[:200] + 1, Y[200:]]
    settings = {"scale": None, "class_weight": "balanced"}
    KNNClassifier(**settings).fit(X[:200], labels[:200]).save(path)
    grown = load(path).add_rows(X[200:], labels[200:], weights[200:])
    whole = KNNClassifier(**settings).fit(X, labels, weights)
    assert_array_equal(grown.classes_, [0, 1, 2, 3])
    assert_allclose(grown.predict_proba(X + 0.1), whole.predict_proba(X + 0.1))
    grown = KNNRegressor(scale=None).fit(X[:200], Y[:200]).add_rows(X[200:], Y[200:])
    assert_allclose(grown.predict(None), KNNRegressor(scale=None).fit(X, Y).predict(None))


@pytest.mark.parametrize("metric", ["euclidean", "gower", "mahalanobis"])
def test_adding_rows_leaves_the_old_distances_as_they_were(metric):
    search = NearestNeighbors(metric=metric, scale="auto").fit(X)
    before = search.kneighbors(X[:20] + 0.1)
    assert_allclose(search.add_rows(X[:50] * 3 + 99).kneighbors(X[:20] + 0.1), before)
    assert search.n_samples_fit_ == 350


def test_added_rows_bring_new_levels_and_gaps(frame):
    old = {"id": [1, 2, 3], "x": [0.0, 1, 2], "c": ["a", "b", "c"], "g": ["u", "u", "v"]}
    new = {"id": [4, 5, 6], "x": [0.0, 0, None], "c": ["d", "e", "a"], "g": ["w", "w", "z"]}
    model = KNNRegressor(1, match="g").fit(frame(old), [1, 2, 3]).add_rows(frame(new), [4, 5, 6])
    queries = frame({"x": [0.0, 0, 0, 0], "c": ["e", "d", "a", "a"], "g": ["w", "w", "z", "y"]})
    assert_array_equal(model.predict(queries), [5, 4, 6, np.nan])
    assert model.explain(queries).to_dict()[0]["neighbours"][0]["identifier"] == 5
