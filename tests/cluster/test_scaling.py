"""A cluster that has no workers yet."""

import pytest

from nearkin import KNNRegressor, NearkinWarning

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
connection = pytest.importorskip("nearkin.cluster.connection")

EMPTY = {"n_workers": 0, "threads_per_worker": 1, "processes": False, "protocol": "tcp"}


def test_an_adaptive_cluster_scales_up_from_zero():
    with connection.connect("local", **EMPTY) as client:
        client.cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=100)
        model = KNNRegressor(1).fit(da.arange(6.0, chunks=3)[:, None], da.arange(6.0, chunks=3))
        assert model.predict([[4.2]]) == 4


def test_dask_decides_how_long_to_wait_for_a_worker(monkeypatch):
    monkeypatch.setattr(connection, "QUIET_WAIT", 0.05)
    with (
        dask.config.set({"distributed.scheduler.no-workers-timeout": "0.5s"}),
        connection.connect("local", **EMPTY),
        pytest.warns(NearkinWarning, match="Waiting for a worker"),
        pytest.raises(ConnectionError, match="has no workers"),
    ):
        connection.ready()
