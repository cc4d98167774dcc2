"""Awkward input and awkward circumstances: the right answer or a clear error, and nothing lost."""

import json
import os
import signal
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nearkin
from nearkin import KNNClassifier, KNNImputer, KNNRegressor, NearestNeighbors, NearkinWarning
from nearkin._utils import memory as room

BIG = 2**60
LONG = [BIG + step for step in range(4)]
LINE, STEPS = [[0], [1], [2], [3]], [0, 1, 2, 3]
RANDOM = np.random.default_rng(0)
CELLS, VALUES = RANDOM.integers(0, 50, (60, 4)).astype(float), RANDOM.normal(size=60)


def reopened(model, folder):
    model.save(folder / "model.nearkin")
    return nearkin.load(folder / "model.nearkin")


FORMS = {
    "read-only": lambda cells: np.frombuffer(cells.tobytes()).reshape(cells.shape),
    "Fortran": np.asfortranarray,
    "strided": lambda cells: np.repeat(cells, 2, 1)[:, ::2],
    "backwards": lambda cells: cells[::-1].copy()[::-1],
    "float16": lambda cells: cells.astype(np.float16),
    "big-endian": lambda cells: cells.astype(">f8"),
    "nullable": lambda cells: pd.DataFrame(cells).astype("Int64"),
    "decimal": lambda cells: pl.DataFrame(cells).cast(pl.Decimal(10, 2)),
    "int128": lambda cells: pl.DataFrame(cells).cast(pl.Int128),
}


@pytest.mark.parametrize("form", FORMS)
def test_how_numbers_are_stored_changes_no_answer(form, tmp_path):
    X = FORMS[form](CELLS)
    expected = KNNRegressor(3).fit(CELLS, VALUES).predict(CELLS)
    assert reopened(KNNRegressor(3).fit(X, VALUES), tmp_path).predict(X) == pytest.approx(expected)


@pytest.mark.parametrize("size", [1e-320, 1e-200, 1e200, 1e307])
def test_columns_near_the_float_limits_are_scaled(size):
    model = KNNRegressor(1).fit(np.array([[1.0], [5], [9]]) * size, [1, 2, 3])
    assert model.predict([[8 * size], [4 * size]]).tolist() == [3, 2]


def test_targets_and_weights_that_would_overflow_are_refused():
    with pytest.raises(ValueError, match=r"1\.7e\+308 in row 1"):
        KNNRegressor(2).fit(LINE, [0, 1.7e308, 1.7e308, 0])
    with pytest.raises(ValueError, match="sample_weight"):
        KNNRegressor(2).fit(LINE, STEPS, sample_weight=[1e308] * 4)


def test_a_masked_target_is_a_gap():
    with pytest.raises(ValueError, match=r"missing .* row 1"):
        KNNRegressor(1).fit(LINE, np.ma.masked_equal([0, -999, 2, 3], -999))


@pytest.mark.parametrize(
    "keys",
    [
        np.array(LONG),
        np.array(LONG, np.uint64) * 8 + np.arange(4, dtype=np.uint64),
        [*LONG, None],
        [*map(Decimal, LONG), None],
        pd.array([*LONG, None], "Int64"),
        pd.Series([*LONG, None], dtype="Int64"),
        pl.Series([*LONG, None]),
    ],
    ids=lambda keys: type(keys).__name__,
)
def test_long_whole_numbers_stay_apart_as_keys(keys, tmp_path):
    x = np.arange(len(keys), dtype=float)
    model = reopened(KNNRegressor(1, match="shop").fit({"shop": keys, "x": x}, x), tmp_path)
    assert model.predict({"shop": keys[:4], "x": [3.0] * 4}).tolist() == STEPS


def test_long_whole_numbers_stay_apart_in_a_list_of_rows():
    rows = [[key, step + 0.5] for step, key in enumerate(LONG)]
    assert KNNRegressor(1, match=0).fit(rows, STEPS).predict([[BIG + 1, 3.5]]) == 1


def test_long_whole_numbers_stay_apart_as_identifiers_and_labels(tmp_path):
    X = pd.DataFrame({"id": LONG, "x": [0.0, 1, 3, 6]})
    model = reopened(KNNClassifier(1).fit(X, LONG), tmp_path)
    assert model.predict(X).tolist() == LONG
    [record] = json.loads(model.explain(X[1:2], without=[BIG + 1]).to_json())
    assert (record["identifier"], record["prediction"]) == (BIG + 1, BIG)
    assert record["neighbours"][0]["identifier"] == BIG


def test_a_filled_long_whole_number_is_a_number():
    X = pd.DataFrame({"shop": pd.array([BIG + 1, BIG + 2, None], "Int64"), "x": [0.0, 5, 6]})
    filled = KNNImputer(1).fit_transform(X)["shop"]
    assert (filled.dtype, filled[2]) == ("Int64", BIG + 2)


@pytest.mark.parametrize("settings", [{}, {"before": "n", "columns": {"n": {"weight": 0}}}])
def test_numbers_that_floats_would_merge_are_refused(settings):
    with pytest.raises(ValueError, match=r"'n' holds whole numbers .* Subtract a constant"):
        KNNRegressor(1, **settings).fit({"n": LONG, "x": STEPS}, STEPS)


def test_nanosecond_counts_are_numbers():
    times = 1_700_000_000 * 10**9 + 10**9 * np.arange(4)[:, None]
    assert KNNRegressor(1).fit(times, STEPS).predict(times).tolist() == STEPS


def test_one_moment_is_the_same_in_every_zone():
    hours = pd.date_range("2021-03-13", periods=96, freq="h", tz="America/New_York")
    model = KNNRegressor(1).fit(pd.DataFrame({"t": hours}), np.arange(96))
    moved = hours[30:31].tz_convert("Asia/Tokyo")
    for cells in moved, pd.Series(moved), list(moved.to_pydatetime()), [moved[0].isoformat()]:
        assert model.predict({"t": cells}) == 30


def test_binned_labels_are_saved(tmp_path):
    bins = pd.cut(STEPS, 2)
    assert list(reopened(KNNClassifier(1).fit(LINE, bins), tmp_path).predict(LINE)) == list(bins)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("estimator", [KNNRegressor, KNNClassifier])
def test_the_target_is_refused_as_a_column(library, estimator):
    table = library({"x": [5.0, 6, 7, 8], "price": STEPS})
    with pytest.raises(ValueError, match="'price' is also a column of X"):
        estimator(1).fit(table, table["price"])
    for allowed in "ignore", "number":
        estimator(1, columns={"price": allowed}).fit(table, table["price"])
    estimator(1).fit(table, table["price"] + 1)  # next year's, say


def test_a_query_with_a_gap_in_a_constraint_is_told_which():
    homes = {"parcel": ["a", "b"], "lat": [42.0, 42.0], "lon": [-93.0, -93.0], "area": [70, 80]}
    model = KNNRegressor(1, exclude_same="parcel", within={("lat", "lon"): "1 km"})
    cases = homes | {"parcel": [None, "c"], "lon": [-93.0, None]}
    notes = [record["notes"][0] for record in model.fit(homes, [1, 2]).explain(cases).to_dict()]
    assert notes == [
        "No answer: the constraints need the case's parcel.",
        "No answer: the constraints need the case's lat and lon.",
    ]
    with pytest.warns(NearkinWarning, match="no neighbour"):
        assert np.isnan(model.predict(cases)).all()


def test_the_machine_has_a_limit_that_a_huge_request_meets_at_once():
    X = np.arange(1e6)[:, None]
    with pytest.raises(ValueError, match=r"neighbours \(queries x k\) need 14,400\.0 GB"):
        NearestNeighbors(900_000).fit(X).kneighbors(X)


def test_results_too_large_for_memory_are_refused(monkeypatch):
    monkeypatch.setattr(room, "memory", lambda: 1e6)
    monkeypatch.setattr(room, "ALWAYS_FITS", 0)
    X = np.zeros((1000, 1))
    model = KNNClassifier(1).fit(X, np.arange(1000) % 500)
    for ask in (
        lambda: model.predict_proba(X),
        lambda: model.explain(X[:100], top=None),  # every row ties
        lambda: model.radius_neighbors(X, 1),
        lambda: model.radius_neighbors_graph(X, 1),
    ):
        with pytest.raises(ValueError, match="in batches"):
            ask()
    assert not model.predict(X).any()


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_kill_during_save_leaves_the_old_model(tmp_path):
    reopened(KNNRegressor(1).fit(LINE, STEPS), tmp_path)
    script = (
        "import os, nearkin; model = nearkin.KNNRegressor(1).fit([[0], [1]], [8, 9]);"
        "os.fsync = lambda file: os.kill(os.getpid(), 9); model.save('model.nearkin')"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False)
    assert done.returncode == -signal.SIGKILL
    assert nearkin.load(tmp_path / "model.nearkin").predict(LINE).tolist() == STEPS


def test_a_code_that_lost_its_zeros_is_the_same_level():
    model = KNNRegressor(1).fit({"zip": ["01067", "10115", "007", "07"]}, STEPS)
    assert model.predict({"zip": ["1067", "07"]}).tolist() == [0, 3]
    with pytest.warns(NearkinWarning, match="Not seen"):
        model.predict({"zip": ["7"]})


@pytest.mark.filterwarnings("error")
def test_one_row_of_float16_raises_no_warning():
    X = pd.DataFrame({"x": np.arange(4, dtype=np.float16)})
    assert KNNRegressor(1).fit(X, STEPS).predict(X[1:2]) == 1


@pytest.mark.parametrize("estimator", ["AutoKNNRegressor", "AutoKNNClassifier"])
def test_held_out_rows_with_no_eligible_neighbour_are_counted(estimator):
    x = np.arange(200.0)
    X = {"street": np.where(x < 100, -1, x), "x": x}  # half the homes are alone in their street
    model = getattr(nearkin, estimator)(match="street").fit(X, x % 2)
    result = nearkin.evaluate(model.held_out_)
    assert len(model.held_out_.rows) == 200
    assert result.unanswered == (model.held_out_.rows >= 100).sum() > 0
