"""Every kind of column works with rates, overrides, changed rows, files, shards and the GPU."""

import copy
import os
import pickle
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import polars as pl
import pytest
from released.write_models import listings

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor, KNNRegressor
from nearkin.report import write_explanations, write_workbook

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")

TABLE, PRICE = listings(np.random.default_rng(0), 720)
N_ROWS = 700
CASES = TABLE[-3:]
LABEL = {"agent": "label"}
PLACE = {"place": {"kind": "place", "from": ["Latitude", "Longitude"]}}
MODELS = {
    "plain": KNNRegressor(5, weights="distance", columns=LABEL | PLACE),
    "rates": AutoKNNRegressor(columns=LABEL | {"area": {"rate": 900}, "disk": {"direction": "up"}}),
    "threshold": AutoKNNClassifier(threshold=0.3, positive="dear", columns=LABEL),
}
OVERRIDES = {
    "include": ["H7"],
    "without": ["H8"],
    "weights": {"H9": 0.25},
    "n_neighbors": 4,
    "among": ["agent=Ann", "sold>=2020-03-01", "disk>=256"],
}


def targets(name):
    bands = np.where(np.quantile(PRICE, 0.7) < PRICE, "dear", "cheap")
    return bands if name == "threshold" else PRICE


def values(model, cases=CASES):
    """The predicted values, or the probabilities of the last class."""
    if hasattr(model, "classes_"):
        return model.predict_proba(cases)[:, -1]
    return model.predict(cases)


def assert_adds_up(explanation):
    lines = explanation.to_frame("polars")
    part, whole = "contribution_dear", "probability_dear"
    if part not in lines:
        part, whole = "contribution", "prediction"
    sums = lines.group_by("query").agg(pl.sum(part), pl.first(whole))
    np.testing.assert_allclose(sums[part], sums[whole], rtol=1e-6, atol=1e-9)


def assert_follows_overrides(explanation):
    assert_adds_up(explanation)
    for _, lines in explanation.to_frame("polars").drop_nulls("row").group_by("query"):
        named = set(lines["neighbour_id"])
        assert len(named) == 4
        assert named & {"H7", "H8", "H9"} == {"H7", "H9"}
        assert set(TABLE.filter(pl.col("id").is_in(named - {"H7", "H9"}))["agent"]) == {"Ann"}


@pytest.fixture(scope="module", params=MODELS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def fitted(name):
    return copy.deepcopy(MODELS[name]).fit(TABLE[:N_ROWS], targets(name)[:N_ROWS])


@pytest.fixture
def changed(name, fitted):
    model = copy.deepcopy(fitted)
    model.add_rows(TABLE[N_ROWS:-3], targets(name)[N_ROWS:-3])
    model.remove_rows(identifiers=["H0", "H3", "H701"])
    return model


def test_the_table_has_every_kind(fitted):
    kinds = {field.kind for field in fitted.encoder_.fields_ if field.used}
    assert kinds >= {"text", "vector", "place", "date", "duration", "cyclic", "number"}


@pytest.mark.parametrize("name", ["rates"], indirect=True)
def test_the_auto_model_has_a_season_and_a_pair(fitted):
    derived = fitted.training_set_.fit_result.parameters.embedding.basis.derived.values()
    assert {derivation.form for derivation in derived} >= {"cycle", "product"}


def test_adding_rows_and_removing_them_changes_nothing(name, fitted):
    model = copy.deepcopy(fitted)
    model.add_rows(TABLE[N_ROWS:-3], targets(name)[N_ROWS:-3])
    model.remove_rows(identifiers=TABLE["id"][N_ROWS:-3].to_list())
    np.testing.assert_allclose(values(model), values(fitted), rtol=1e-6)


def test_overrides_hold_after_rows_change(changed, tmp_path):
    explanation = changed.explain(CASES, within={"place": "30 km"}, **OVERRIDES)
    assert_follows_overrides(explanation)
    assert explanation.next_nearest(2) is not None
    changes = {"area": "+10", "remarks": "granite", "sold": "+6 months", "photo": "[1, 0, 0, 2]"}
    assert_follows_overrides(explanation.what_if(changes).after)
    write_explanations(tmp_path / "grid.html", explanation)
    write_workbook(tmp_path / "grid.xlsx", explanation)
    assert "H9" in (tmp_path / "grid.html").read_text("utf-8")


CLOCKED = CASES[:1].with_columns(
    commute=pl.lit("2h 0m"), viewed=pl.lit("23:30"), disk=pl.lit("256GB")
)


@pytest.mark.parametrize(
    ("column", "change", "value"),
    [
        ("commute", "-30 minutes", "1h 30m"),
        ("commute", "+1d 1h 15m", "27h 15m"),
        ("commute", "+50%", "3h"),
        ("viewed", "+45 min", "00:15"),
        ("viewed", "-2h", "21:30"),
        ("disk", "+1TB", "1280GB"),
        ("disk", "-6 GB", "250GB"),
    ],
)
@pytest.mark.parametrize("name", ["plain"], indirect=True)
def test_a_what_if_takes_a_difference_in_the_columns_own_terms(fitted, column, change, value):
    after = fitted.explain(CLOCKED).what_if({column: change}).after
    expected = fitted.explain(CLOCKED.with_columns(pl.lit(value).alias(column)))
    np.testing.assert_allclose(after.distances, expected.distances)


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("viewed", "+1"),
        ("commute", "+30"),
        ("commute", "-3h"),
        ("disk", "+2 kg"),
        ("sold", "+9999999 years"),
    ],
)
@pytest.mark.parametrize("name", ["plain"], indirect=True)
def test_a_what_if_refuses_a_difference_that_means_nothing(fitted, column, change):
    with pytest.raises(ValueError, match=f"Cannot change '{column}'"):
        fitted.explain(CLOCKED).what_if({column: change})


def test_a_removed_row_cannot_be_forced_in(changed):
    with pytest.raises(ValueError, match="H3"):
        changed.explain(CASES, include=["H3"])


@pytest.mark.parametrize("how", ["file", "mapped", "pickle"])
def test_a_changed_model_is_kept_whole_and_can_change_again(changed, how, tmp_path):
    expected = changed.explain(CASES, **OVERRIDES).to_text()
    changed.save(tmp_path / "model.nearkin")
    back = nearkin.load(tmp_path / "model.nearkin", mmap=how == "mapped")
    back = pickle.loads(pickle.dumps(changed)) if how == "pickle" else back
    assert back.explain(CASES, **OVERRIDES).to_text() == expected
    assert back.predict(CASES).tolist() == changed.predict(CASES).tolist()
    for model in back, changed:
        model.remove_rows([1, 2])
    np.testing.assert_allclose(values(back), values(changed), rtol=1e-6)


@pytest.mark.parametrize("column", TABLE.columns)
def test_a_case_may_lack_any_value(changed, column):
    cases = CASES.with_columns(pl.lit(None).alias(column))
    assert np.isfinite(values(changed, cases)).all()
    assert_follows_overrides(changed.explain(cases, **OVERRIDES))


@pytest.mark.parametrize("name", ["rates", "threshold"], indirect=True)
def test_reasons_add_up_with_other_rates_after_rows_change(changed):
    model = changed.with_rates({"sold": "up", "remarks": "off", "photo": "off", "place": "off"})
    reasons = model.reasons(CASES)
    np.testing.assert_allclose(reasons.sum_horizontal(), values(model), rtol=1e-6)
    assert not reasons.select("remarks", "photo", "place").to_numpy().any()
    assert_follows_overrides(model.explain(CASES, **OVERRIDES))


def test_shards_take_every_kind_or_refuse_clearly(name, fitted, tmp_path):
    distributed, frames = pytest.importorskip("distributed"), pytest.importorskip("dask.dataframe")
    spelt = TABLE.with_columns(photo=pl.Series([str(cell) for cell in TABLE["photo"].to_list()]))
    with distributed.Client(processes=False, dashboard_address=None):
        table = frames.from_pandas(spelt[:N_ROWS].to_pandas(), npartitions=3)
        model = copy.deepcopy(MODELS[name]).fit(table, targets(name)[:N_ROWS])
        if name == "plain":
            np.testing.assert_allclose(values(model), values(fitted), rtol=1e-4)
        else:
            np.testing.assert_allclose(model.reasons(CASES).sum_horizontal(), values(model), 1e-6)
        explanation = model.explain(CASES, **OVERRIDES)
        assert_follows_overrides(explanation)
        larger = model.explain(CASES.with_columns(pl.col("area") + 10), **OVERRIDES)
        what_if = explanation.what_if({"area": "+10"})
        assert what_if.after.to_text() == larger.to_text()
        assert what_if.same_comparables.rows.tolist() == explanation.rows.tolist()
        model.save(tmp_path / "model.nearkin")
        back = nearkin.load(tmp_path / "model.nearkin")
        assert back.explain(CASES, **OVERRIDES).to_text() == explanation.to_text()
        near = model.explain(CASES, within={"area": "20%"})
        ratios = TABLE["area"].to_numpy()[near.rows] / CASES["area"].to_numpy()[near.query_indices]
        assert len(ratios)
        assert (abs(ratios - 1) < 0.2001).all()
        for refused in (
            lambda: model.remove_rows([0]),
            lambda: model.add_rows(CASES, targets(name)[-3:]),
        ):
            with pytest.raises(TypeError, match=r"shard|cluster"):
                refused()


def compare_devices():
    """Check that the GPU gives the CPU's explanations, with changed rows and overrides."""
    for name in "plain", "rates":
        texts = []
        for device in "cpu", "cuda":
            model = copy.deepcopy(MODELS[name]).set_params(device=device)
            model.fit(TABLE[:48], PRICE[:48]).add_rows(TABLE[48:54], PRICE[48:54])
            model.remove_rows([0])
            texts.append(model.explain(CASES, **OVERRIDES).to_text())
            np.testing.assert_allclose(values(pickle.loads(pickle.dumps(model))), values(model))
        assert texts[0] == texts[1]


@pytest.mark.skipif(not (find_spec("torch") and find_spec("triton")), reason="needs Triton")
def test_the_gpu_explains_as_the_cpu_does():
    """Triton reads its setting when it is imported, so this has a process of its own."""
    paths = os.pathsep.join([os.path.dirname(__file__), *sys.path])
    environment = os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": paths}
    done = subprocess.run([sys.executable, __file__], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-2000:]


if __name__ == "__main__":
    compare_devices()
