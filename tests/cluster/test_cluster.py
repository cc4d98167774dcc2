"""Everything here runs on one real cluster of worker processes, and is set beside one machine."""

import io
import ipaddress
import os
import pickle
import signal
import socket
import sys
import time
import warnings
from itertools import pairwise

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import nearkin
from nearkin import (
    AutoKNNClassifier,
    AutoKNNRegressor,
    KNNClassifier,
    KNNRegressor,
    KNNSearchCV,
    NearestNeighbors,
    NearkinWarning,
)
from nearkin.cli import main

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
pd = pytest.importorskip("pandas")

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")

UNEVEN = [0, 0, 2, 3, 3, 120, 121, 240]  # empty shards, and shards of fewer than k rows
MANY = list(range(0, 241, 20))  # more than one merge takes


@pytest.fixture(scope="module")
def client():
    from nearkin.cluster.connection import connect

    with connect("local", n_workers=2, threads_per_worker=1) as client:
        yield client


def homes(n=240, seed=0):
    """Few distinct values, so that most distances tie; with gaps, and a town seen only late."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "id": np.arange(n) + 1000 * (seed + 1),
            "rooms": random.integers(1, 5, n).astype(float),
            "floor": random.integers(0, 3, n).astype(float),
            "town": random.choice(["Ames", "Boone", "Clive"], n),
            "sold": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(random.integers(0, 4, n) * 90, "D"),
        }
    )
    table.loc[n - 3 :, "town"] = "Dows"
    table.loc[n // 2 :: 9, "floor"] = np.nan
    price = pd.Series(50 * table["rooms"] + random.integers(0, 40, n), name="price")
    kind = pd.Series(np.where(price > 150, "dear", "cheap"), name="kind")
    kind[n - 2 :] = "odd"
    return table, price, kind


X, PRICE, KIND = homes()
QUERIES = homes(30, seed=1)[0]
QUERIES.loc[0, "town"] = "Elma"


def cut(data, edges=UNEVEN):
    """Return a Dask frame or series with these very partitions."""
    return dd.from_map(lambda span: data.iloc[slice(*span)], list(pairwise(edges)))


def pair(model, y=None, edges=UNEVEN, **more):
    """Return the model fitted on one machine, and in shards."""
    from sklearn.base import clone

    spread = {name: cut(column, edges) for name, column in more.items()}
    shards = clone(model).fit(cut(X, edges), None if y is None else cut(y, edges), **spread)
    return clone(model).fit(X, y, **more), shards


def same(one, other):
    if isinstance(one, tuple):
        for mine, theirs in zip(one, other, strict=True):
            same(mine, theirs)
    elif one is None or one.dtype.kind != "f":
        assert_array_equal(one, other)
    else:
        assert_allclose(one, other, rtol=1e-9, atol=1e-12)


def same_explanation(one, other):
    same(tuple(one.flags.values()), tuple(other.flags.values()))
    assert one.flags.keys() == other.flags.keys()
    for part in "answers", "rows", "distances", "weights", "contributions", "shares":
        same(getattr(one, part), getattr(other, part))
    for part in "intervals", "class_sets":
        if getattr(one, part) is not None:
            same(getattr(one, part), getattr(other, part))
    assert one.comparables.to_dict() == other.comparables.to_dict()


@pytest.mark.parametrize("kind", [KNNClassifier, AutoKNNClassifier])
def test_probabilities_from_workers_are_in_sorted_order(client, kind):
    one, shards = pair(kind(classes=["odd", "cheap", "dear"]), KIND, [0, 100, 240])
    assert shards.classes_.tolist() == ["cheap", "dear", "odd"]
    expected = one.predict_proba(X)
    assert (one.classes_[expected.argmax(1)] == KIND).mean() > 0.7
    same(expected, shards.predict_proba(X))
    same(expected, one.predict_proba(cut(X, [0, 100, 240])).compute())


@pytest.mark.parametrize("edges", [[0, 240], UNEVEN, MANY])
def test_votes_on_tied_rows_equal_one_machines_for_any_number_of_shards(client, edges):
    model = KNNClassifier(7, weights="triangular", class_weight="balanced", tie_break="nearest")
    one, shards = pair(model, KIND, edges)
    assert shards.classes_.tolist() == ["cheap", "dear", "odd"]
    assert (shards.n_samples_fit_, shards.target_names_) == (240, ("kind",))
    assert str(shards.encoder_.summary()) == str(one.encoder_.summary())
    assert one.answer(QUERIES).found.max() > 7
    same(one.answer(QUERIES), shards.answer(QUERIES))
    same(one.kneighbors(QUERIES), shards.kneighbors(QUERIES))
    same(one.predict(None), shards.predict(None))
    same(one.predict(QUERIES[:0]), shards.predict(QUERIES[:0]))


@pytest.mark.parametrize(
    "settings",
    [
        {"metric": "manhattan", "weights": "distance", "scale": "robust"},
        {"metric": "gower", "weights": "rank"},
        {"metric": "mahalanobis", "columns": {"floor": "ignore"}},
        {"match": "town", "before": "sold", "within": {"rooms": 1}},
        {"exclude_same": "town", "n_neighbors": 200},
    ],
    ids=lambda settings: next(iter(settings)) + str(next(iter(settings.values()))),
)
def test_distances_constraints_and_weights_equal_one_machines(client, settings):
    weights = pd.Series(np.arange(240) % 3.0)
    one, shards = pair(KNNRegressor(**settings), PRICE, sample_weight=weights)
    same(one.answer(QUERIES), shards.answer(QUERIES))


@pytest.mark.parametrize("model", [KNNClassifier(20, before="sold"), AutoKNNClassifier()])
def test_large_ties_grouped_on_shards_equal_one_machines(client, model):
    from sklearn.base import clone

    random, n = np.random.default_rng(0), 3000
    town, size = random.integers(500, size=n), random.normal(size=n)
    rows = pd.DataFrame({"town": town, "size": size, "sold": random.permutation(n)})
    y, queries = pd.Series(town % 3 + size > 1, name="y"), rows[:40].assign(size=np.nan)
    model = clone(model).set_params(columns={"town": "category", "sold": "ignore"})
    one, shards = clone(model).fit(rows, y), model.fit(*(cut(x, [0, 1400, n]) for x in (rows, y)))
    same(one.predict_proba(queries), shards.predict_proba(queries))
    same(one.explain(queries).rows, shards.explain(queries).rows)


def test_near_ties_that_chain_across_shards_group_as_on_one_machine(client):
    rows = 1 + np.random.default_rng(0).permutation(60)[:, None] * 4e-10
    y = np.arange(60.0)
    for k in 2, 4:
        model = KNNRegressor(k, scale=None, weights="triangular")
        expected = model.fit(rows, y).answer([[0.0]])
        same(expected, model.fit(da.from_array(rows, chunks=6), y).answer([[0.0]]))


def test_partitions_with_categories_of_their_own_equal_one_machine(client):
    table = cut(X).astype({"town": "category"})
    shards = KNNClassifier().fit(table, cut(KIND).astype("category"), sample_weight=2)
    same(KNNClassifier().fit(X, KIND).answer(QUERIES), shards.answer(QUERIES))
    table["predicted"] = shards.predict(table)
    same(table["predicted"].compute().to_numpy(object), shards.predict(X))


def test_a_shard_made_again_from_a_changed_source_is_refused(client):
    model, other = (KNNRegressor().fit(cut(X, [0, 240]), PRICE + more) for more in (0, 1))
    model.training_set_.shards.futures = other.training_set_.shards.futures
    with pytest.raises(ValueError, match="no longer holds the rows"):
        model.predict(QUERIES)


def test_a_dask_array_is_searched_as_the_array_is(client):
    rows = np.random.default_rng(0).integers(0, 6, (3000, 4)).astype(float)
    one = NearestNeighbors(40).fit(rows)
    shards = NearestNeighbors(40).fit(da.from_array(rows, chunks=(1100, 3)), client=client)
    queries = np.random.default_rng(1).integers(0, 6, (4000, 4)) + 0.5  # more than one block
    same(one.kneighbors(queries), shards.kneighbors(queries))
    same(one.kneighbors(queries), dask.compute(*shards.kneighbors(da.from_array(queries))))
    for mine, theirs in zip(
        *(m.radius_neighbors(rows[:9], 1.5) for m in (one, shards)), strict=True
    ):
        same(tuple(mine), tuple(theirs))
    same_explanation(one.explain(rows[:3], top=None), shards.explain(rows[:3], top=None))
    assert "3 shards" in shards.algorithm_


def test_dask_queries_get_lazy_answers_from_either_kind_of_model(client):
    queries = cut(QUERIES, [0, 0, 11, 30])
    one, shards = pair(KNNClassifier(), KIND)
    for model in one, shards:
        predictions, probabilities = model.predict(queries), model.predict_proba(queries)
        assert isinstance(predictions, da.Array)
        same(one.predict(QUERIES), predictions.compute())
        same(one.predict_proba(QUERIES), probabilities.compute())
        assert model.score(cut(X), cut(KIND)) == one.score(X, KIND)
        with pytest.raises(ValueError, match="rooms"):
            model.predict(queries.drop(columns="rooms"))


def test_a_missing_label_in_a_later_partition_is_masked_and_reported(client):
    model = KNNClassifier(1).fit([[0.0], [1.0]], [True, False])
    queries = da.from_array(np.array([[0.0], [np.nan]]), chunks=1)
    with pytest.warns(NearkinWarning, match="no neighbour") as caught:  # noqa: PT031
        assert model.predict(queries).compute().tolist() == [True, None]
        deadline = time.monotonic() + 10
        while not len(caught) and time.monotonic() < deadline:
            time.sleep(0.02)


def test_notices_come_once_for_all_the_shards(client):
    one, shards = pair(KNNRegressor(match="town"), PRICE)
    notices = []
    for model in one, shards:
        with warnings.catch_warnings(record=True, action="always") as caught:
            model.predict(QUERIES)
        notices.append([str(w.message) for w in caught if w.category is NearkinWarning])
    assert notices[0] == notices[1] != []


def test_explanations_and_own_rows_equal_one_machines(client):
    one, shards = pair(KNNRegressor(4, weights="gaussian"), PRICE)
    cases = pd.concat([X.iloc[[1, 150, 239]], QUERIES[:3]])
    own = shards.own_rows(cases)
    assert own.tolist() == [1, 150, 239, -1, -1, -1]
    told = [model.explain(cases, top=None, leave_out=own) for model in (one, shards)]
    same_explanation(*told)
    struck = X["id"][told[0].rows[[0, -1]]].tolist()
    same_explanation(*(explanation.without(*struck) for explanation in told))
    assert str(X["id"][told[1].rows[0]]) in str(told[1])
    assert nearkin.evaluate(shards, X, PRICE).scores == pytest.approx(
        nearkin.evaluate(one, X, PRICE).scores
    )


@pytest.mark.parametrize("model", [KNNRegressor(4, weights="gaussian"), AutoKNNRegressor()])
def test_overrides_equal_one_machines(client, model):
    one, shards = pair(model, PRICE)
    arguments = {"include": 1150, "weights": {1007: 0.2}, "n_neighbors": 4, "among": "town!=Boone"}
    if isinstance(model, AutoKNNRegressor):
        arguments["max_gross"] = 0.5
    same_explanation(*(each.explain(QUERIES[:3], **arguments) for each in (one, shards)))
    assert_allclose(*(each.predict(QUERIES[:3], among="rooms>2") for each in (one, shards)))
    arguments["within"] = {"rooms": 1, "sold": "200 days"}
    same_explanation(*(each.explain(QUERIES[:3], **arguments) for each in (one, shards)))
    assert_allclose(*(each.predict(QUERIES[:3], within={"rooms": 1}) for each in (one, shards)))
    with pytest.raises(TypeError, match="in shards cannot be filtered by its target"):
        shards.explain(QUERIES[:3], among=f"{shards.target_names_[0]}>0")


def test_rates_and_reasons_equal_one_machines(client):
    rates = {"rooms": 45, "sold": "1%/year"}
    one, shards = (each.with_rates(rates) for each in pair(AutoKNNRegressor(), PRICE))
    same_explanation(one.explain(QUERIES[:3]), shards.explain(QUERIES[:3]))
    assert_allclose(one.reasons(QUERIES), shards.reasons(QUERIES), atol=1e-6)
    assert repr(one.rates_) == repr(shards.rates_)


def test_the_client_holds_no_training_rows_or_targets(client):
    rows = da.random.default_rng(0).random((200_000, 3), chunks=(50_000, 3))
    table = dd.from_dask_array(rows, columns=["a", "b", "c"])
    table["id"] = (table["c"] * 2**50).astype(int)
    model = KNNRegressor().fit(table, table["a"].rename("y"))
    assert model.encoder_.identifiers_ == ["id"]
    assert len(pickle.dumps(model.state())) + len(pickle.dumps(model.aggregator_)) < 20_000
    held = client.nbytes(summary=False)
    assert sum(held[shard.key] for shard in model.training_set_.shards.futures) > rows.nbytes
    with pytest.raises(TypeError, match="in shards"):
        model.each(table.head(), lambda _, neighbours: model.aggregator_.answer(neighbours))


def test_tuning_equals_leave_one_out_on_one_machine(client):
    grid = {
        "n_neighbors": [1, 5, 25],
        "weights": ["uniform", "triangular"],
        "class_weight": ["balanced", {"odd": 0}],
        "p": [1, 2],
    }
    one = KNNSearchCV(KNNClassifier(), grid, cv="loo").fit(X, KIND)
    shards = KNNSearchCV(KNNClassifier(), grid, cv="loo").fit(
        *(cut(part, [0, 9, 240]) for part in (X, KIND))
    )
    same(one.cv_results_["mean_test_score"], shards.cv_results_["mean_test_score"])
    assert shards.best_params_ == one.best_params_
    same(one.predict_proba(QUERIES), shards.predict_proba(QUERIES))
    same(one.out_of_fold_.probabilities, shards.out_of_fold_.probabilities)
    with pytest.raises(ValueError, match="leave-one-out"):
        KNNSearchCV(KNNClassifier(), cv=5).fit(cut(X), cut(KIND))


@pytest.mark.parametrize(
    "model", [KNNSearchCV(KNNRegressor(columns={"note": "ignore"})), AutoKNNRegressor()]
)
def test_copies_in_different_shards_do_not_vouch_for_each_other(client, model):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 3)), columns=["a", "b", "y"])
    table = pd.concat([rows, rows], ignore_index=True).assign(note="none")
    y = table.pop("y")
    result = nearkin.evaluate(model.fit(cut(table), cut(y)).held_out_)
    assert result.scores["r2"] < 0.1
    assert "120 of the 240 rows are copies" in result.notes[0]


@pytest.mark.parametrize(
    ("model", "y"),
    [(AutoKNNRegressor(), PRICE), (AutoKNNClassifier(class_weight="balanced"), KIND)],
    ids=["values", "classes"],
)
def test_auto_models_equal_one_machines_and_are_saved(client, tmp_path, model, y):
    one, shards = pair(model, y, groups=X["id"] % 20)
    same(one.assess(QUERIES), shards.assess(QUERIES))
    same_explanation(*(model.explain(QUERIES[:4], top=None) for model in (one, shards)))
    shards.save(tmp_path / "auto.nearkin")
    loaded = nearkin.load(tmp_path / "auto.nearkin")
    same(one.assess(QUERIES), dask.compute(*loaded.assess(cut(QUERIES, [0, 9, 30]))))
    same(one.held_out_.predicted, loaded.held_out_.predicted)


def test_an_auto_model_learns_on_a_sample_and_searches_every_row(client, monkeypatch):
    monkeypatch.setattr("nearkin.auto.sharded.sample_size", lambda *_: 100)
    few, many = (AutoKNNRegressor().fit(cut(X, e), cut(PRICE, e)) for e in ([0, 240], UNEVEN))
    assert len(many.aggregator_.targets) == 100
    same(few.assess(QUERIES), many.assess(QUERIES))
    assert set(many.kneighbors(QUERIES[:1], 240)[1][0]) == set(range(240))


def test_a_saved_model_comes_back_and_damage_is_named(client, tmp_path):
    path, folder = tmp_path / "homes.nearkin", tmp_path / "homes.nearkin.shards"
    pair(NearestNeighbors(), edges=MANY)[1].save(path)
    one, shards = pair(KNNClassifier(class_weight="balanced"), KIND)
    shards.metadata_ = {"from": "here"}
    shards.save(path)
    files = sorted(folder.iterdir())
    assert len(files) == 5
    loaded = nearkin.load(path, client)
    loaded.save(path)
    assert loaded.metadata_ == {"from": "here"}
    same(one.answer(QUERIES), loaded.answer(QUERIES))
    files[2].write_bytes(files[2].read_bytes()[:-99])
    with pytest.raises(ValueError, match="damaged"):
        nearkin.load(path)
    files[2].unlink()
    with pytest.raises(ValueError, match="cannot find the shard"):
        nearkin.load(path)


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda m: m.fit(cut(X), cut(PRICE, MANY)), "7 partitions but y has 12"),
        (lambda m: m.fit(cut(X, [0, 9, 240]), cut(PRICE, [0, 8, 240])), r"partition \d: X has"),
        (lambda m: m.fit(cut(X), PRICE[1:]), "240 rows but y has 239"),
        (lambda m: m.fit(cut(X), cut(PRICE.where(X.index != 130))), "partition 6.*row 9"),
        (lambda m: m.fit(cut(X, [0, 0]), cut(PRICE, [0, 0])), "no rows"),
        (lambda m: m.fit(cut(X, [0, 2, 4]), PRICE[:4]), "n_samples=4"),
        (lambda m: m.set_params(metric="cosine").fit(cut(X), cut(PRICE)), "missing values"),
    ],
)
def test_bad_input_is_named_and_fits_nothing(client, fit, message):
    model = KNNRegressor()
    with pytest.raises(ValueError, match=message):
        fit(model)
    assert not model.__sklearn_is_fitted__()


@pytest.fixture
def command(client, tmp_path, monkeypatch):
    """Run a command in a folder that holds homes/ in Parquet parts; the cluster is optional."""
    table = X.assign(price=PRICE.where(X.index != 7), kind=KIND.replace("odd", "Dear"))
    table["floor"] = table["floor"].map(lambda floor: f"{floor:.2f}".replace(".", ","))
    (tmp_path / "homes").mkdir()
    for start in 0, 100, 200:
        table[start : start + 100].to_parquet(tmp_path / f"homes/{start:03}.parquet", index=False)
    QUERIES.assign(price=range(30), kind="cheap").to_csv(tmp_path / "new.csv", index=False)
    monkeypatch.chdir(tmp_path)

    def run(line, cluster=False, status=0):
        words = [*line.split(), *["--cluster", client.scheduler.address] * cluster]
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


def same_output(command, one, other=None):
    results = command(one), command(other or one, cluster=True)
    tables = [pd.read_csv(io.StringIO(result.stdout)) for result in results]
    pd.testing.assert_frame_equal(*tables)


@pytest.mark.parametrize("asked", ["-t price --ignore kind", "-t kind -k 1..9 --folds loo"])
def test_the_commands_give_one_machines_results(command, asked):
    one, shards = command(f"fit homes {asked} -o a.nk"), command(f"fit homes {asked} -o b.nk", True)
    assert one.stdout == shards.stdout
    assert ("Left out 1 row" in shards.stderr) == ("price" in asked)
    same_output(command, "predict a.nk new.csv")
    same_output(command, "predict a.nk homes", "predict b.nk homes")
    assert command("evaluate a.nk new.csv").stdout == command("evaluate b.nk new.csv", True).stdout
    told = command("explain b.nk new.csv --row 2", True).stdout
    assert told.splitlines()[0] == command("explain a.nk new.csv --row 2").stdout.splitlines()[0]


def test_workers_read_the_columns_that_folder_names_hold(command):
    X.assign(price=PRICE, kind=KIND).to_parquet("by_kind", partition_cols=["kind"], index=False)
    line = "fit by_kind -t kind -k 1..9 --folds loo"
    assert command(f"{line} -o a.nk").stdout == command(f"{line} -o b.nk", True).stdout
    same_output(command, "predict a.nk by_kind", "predict b.nk by_kind")


def test_similar_rows_are_listed_from_shards(command):
    same_output(command, "similar homes --id 1003 --id 1200 --ignore price")
    assert "Parquet" in command("fit new.csv -t price", True, status=1).stderr


def test_the_local_cluster_listens_on_loopback_only(client):
    psutil = pytest.importorskip("psutil")
    processes = map(psutil.Process, [os.getpid(), *client.run(os.getpid).values()])
    listening = [c.laddr for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    assert len(listening) >= 3
    assert all(ipaddress.ip_address(address.ip).is_loopback for address in listening)


def test_a_scheduler_that_is_not_there_is_named():
    from nearkin.cluster import connection

    with dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}), socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(ConnectionError, match=address), connection.connect(address):
            pass


def test_a_worker_without_nearkin_is_named(client):
    worker = min(client.nthreads())

    def swap(name, other):
        sys.modules[name], sys.modules[other] = sys.modules.get(other), sys.modules.get(name)

    client.run(swap, "nearkin", "set aside", workers=[worker])
    try:
        with pytest.raises(ImportError, match=f"{worker} has no nearkin"):
            KNNRegressor().fit(cut(X), cut(PRICE))
    finally:
        client.run(swap, "nearkin", "set aside", workers=[worker])


def test_a_worker_killed_during_a_query_changes_nothing(client):
    random = np.random.default_rng(0)
    rows, y = random.integers(0, 9, (2000, 3)).astype(float), random.random(2000)
    queries = random.integers(0, 9, (6000, 3)) + 0.5
    expected = KNNRegressor(150).fit(rows, y).answer(queries)
    model = KNNRegressor(150).fit(da.from_array(rows, chunks=500), y)
    [holder, *_] = client.who_has()[model.training_set_.shards.futures[0].key]
    victims = [client.run(os.getpid)[holder]]

    def progress(count):
        if victims:
            os.kill(victims.pop(), signal.SIGKILL)

    same(expected, model.answer(queries, progress=progress))
    assert holder not in client.nthreads()


def test_shards_refuse_to_gain_or_lose_rows(client):
    X = np.arange(40.0).reshape(20, 2)
    search = NearestNeighbors(2).fit(da.from_array(X, (10, 2)))
    with pytest.raises(TypeError, match="cannot be added to a model in shards"):
        search.add_rows(X[:1])
    with pytest.raises(TypeError, match="cannot be removed from a model in shards"):
        search.remove_rows(0)
