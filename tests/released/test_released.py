"""Model files that a release saved open in this one, and answer as they did."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from released.write_models import answers

import nearkin
from nearkin.cli import main
from nearkin.files.archive import FORMAT_VERSION

HERE = Path(__file__).parent
FILES = sorted(record.with_suffix(".nearkin") for record in HERE.glob("version-*/*.json"))

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")


@pytest.fixture(params=FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def path(request):
    """A released model file, with a cluster at hand if the model is in shards."""
    if request.param.with_suffix(".nearkin.shards").exists():
        distributed = pytest.importorskip("distributed")
        with distributed.Client(processes=False, dashboard_address=None):
            yield request.param
    else:
        yield request.param


def assert_answers_as_recorded(model, path):
    record = json.loads(path.with_suffix(".json").read_text())
    recorded, found = record["answers"], answers(model, record["queries"])
    if classes := recorded.pop("classes", None):
        is_format_1 = path.parent.name.startswith("version-1")  # its `classes_` was not sorted
        order = getattr(model, "class_order_", model.classes_) if is_format_1 else model.classes_
        assert order.tolist() == classes
    if classes and "predict_proba" in found:  # its columns follow `classes_`, which is sorted
        columns = [found["classes"].index(name) for name in classes]
        found["predict_proba"] = np.asarray(found["predict_proba"])[:, columns]
    # A query for which the release found no neighbour may be given an answer.
    answered = np.isfinite(recorded["distances"]).any(1) if "distances" in recorded else ...
    for name, expected in recorded.items():
        actual, expected = np.asarray(found[name])[answered], np.asarray(expected)[answered]
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-12)
        else:
            assert actual.tolist() == expected.tolist()


def test_every_format_version_has_its_files():
    expected = {f"version-{version}" for version in range(1, FORMAT_VERSION + 1)}
    assert {path.parent.name for path in FILES} >= expected


def test_a_released_model_answers_as_it_did(path):
    assert_answers_as_recorded(nearkin.load(path), path)


def test_a_released_model_answers_alike_when_saved_in_the_current_format(path, tmp_path):
    nearkin.load(path).save(tmp_path / path.name)
    assert_answers_as_recorded(nearkin.load(tmp_path / path.name), path)


def test_a_released_model_still_takes_a_workbooks_times_and_durations_as_dates():
    """The files come from ``nearkin fit calls.xlsx --target cost -k 3``, and then ``predict``."""
    folder = HERE / "version-1-workbook"
    arguments = ["predict", str(folder / "calls.nearkin"), str(folder / "calls.xlsx")]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.stderr
    predicted = np.loadtxt(result.stdout.splitlines(), skiprows=1)
    np.testing.assert_allclose(predicted, np.loadtxt(folder / "predictions.csv", skiprows=1))
