"""Model files that a release saved open in this one, and answer as they did."""

import json
from pathlib import Path

import numpy as np
import pytest
from released.write_models import answers

import nearkin
from nearkin.files.archive import FORMAT_VERSION

HERE = Path(__file__).parent
FILES = sorted(HERE.glob("version-*/*.nearkin"))


def test_every_former_format_version_has_its_files():
    expected = {f"version-{version}" for version in range(1, FORMAT_VERSION)}
    assert {path.parent.name for path in FILES} >= expected


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_released_model_answers_as_it_did(path):
    record = json.loads(path.with_suffix(".json").read_text())
    found = answers(nearkin.load(path), record["queries"])
    for name, expected in record["answers"].items():
        if np.asarray(expected).dtype.kind == "f":
            np.testing.assert_allclose(found[name], expected, rtol=1e-5, atol=1e-12)
        else:
            assert found[name] == expected
