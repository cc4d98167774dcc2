"""A model in shards leaves out a case's own entity, and refuses a leak, as one machine does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nearkin import AutoKNNRegressor, KNNRegressor, NearkinWarning, load

dd = pytest.importorskip("dask.dataframe")
pd = pytest.importorskip("pandas")
distributed = pytest.importorskip("distributed")

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")


@pytest.fixture(scope="module")
def client():
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        yield client


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    patients = random.permutation(240) // 4
    table = pd.DataFrame(random.normal(size=(60, 4))[patients], columns=[*"abcy"])
    return table.assign(patient_id=patients, d=random.normal(size=240) / 100)


def test_an_entity_is_left_out_of_every_shard(client, table):
    X, spread = table.drop(columns="y"), dd.from_pandas(table, npartitions=3)
    here = KNNRegressor(weights="triangular").fit(X, table["y"]).excluding_entities()
    there = KNNRegressor(weights="triangular").fit(spread[list(X)], spread["y"], client=client)
    there = there.excluding_entities()
    with pytest.warns(NearkinWarning, match="240 of 240 queries have the 'patient_id'"):
        assert_allclose(there.predict(X), here.predict(X))
    assert_allclose(there.predict(None), here.predict(X))
    assert_allclose(there.predict(spread[list(X)]).compute(), here.predict(X))
    assert_allclose(here.predict(spread[list(X)]).compute(), here.predict(X))
    assert_array_equal(there.kneighbors(X)[1], here.kneighbors(X)[1])


def test_an_auto_model_in_shards_says_what_it_left_out(client, table):
    X, spread = table.drop(columns="y"), dd.from_pandas(table, npartitions=3)
    model = AutoKNNRegressor().fit(spread[list(X)], spread["y"], client=client)
    explanation, patients = model.explain(X[:20], top=None), X["patient_id"].to_numpy()
    assert not (patients[explanation.rows] == patients[explanation.query_indices]).any()
    assert "4 training rows with the same patient_id" in explanation.to_dict()[0]["notes"][0]
    assert_allclose(explanation.predictions, model.predict(X[:20]))


@pytest.mark.parametrize("n_visits", [4, 40])
def test_an_entity_in_several_shards_is_one_comparable(client, tmp_path, n_visits):
    random = np.random.default_rng(0)
    patients = random.permutation(60 * n_visits) // n_visits
    values = random.normal(size=(60, 3))[patients] + random.normal(0, 0.01, (len(patients), 3))
    table = pd.DataFrame(values, columns=[*"abc"]).assign(patient=patients)
    spread = dd.from_pandas(table.assign(y=table.a + np.sin(3 * table.b)), npartitions=3)
    model = AutoKNNRegressor(max_neighbors=8, columns={"patient": "identifier"})
    model.fit(spread[list(table)], spread["y"], client=client).save(tmp_path / "model")
    model, cases = load(tmp_path / "model"), table[:6].assign(patient=-1)
    every = model.explain(cases, top=None, n_neighbors=len(table), one_per_entity=False)
    for one, all_rows in zip(model.explain(cases, top=None), every, strict=True):
        firsts = np.sort(np.unique(patients[all_rows.rows], return_index=True)[1])
        assert_array_equal(one.rows, all_rows.rows[firsts[: model.n_neighbors_]])
    expected = model.explain(cases, one_per_entity=True).predictions
    assert_allclose(model.predict(dd.from_pandas(cases, npartitions=1)).compute(), expected)


def test_a_counter_finds_its_row_in_any_shard(client):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 6)), columns=[*"abcdey"])
    spread = dd.from_pandas(table.assign(id=np.arange(300)), npartitions=3)
    model = KNNRegressor().fit(spread.drop(columns="y"), spread["y"], client=client)
    assert_array_equal(model.own_rows(table.assign(id=np.arange(300), a=0.0)), np.arange(300))
    assert_array_equal(model.own_rows(table.assign(id=np.arange(300)[::-1])), -1)


@pytest.mark.parametrize("estimator", [KNNRegressor, AutoKNNRegressor])
def test_the_target_among_the_columns_is_refused(client, table, estimator):
    spread = dd.from_pandas(table, npartitions=3)
    for X in table, spread:
        with pytest.raises(ValueError, match="The target 'y' is also a column of X"):
            estimator().fit(X, X["y"])
