"""A model file holds the fields that its page lists, and its index is only a cache."""

import re
from pathlib import Path

import numpy as np
import pytest

from nearkin import AutoKNNRegressor, NearestNeighbors, load
from nearkin.files.archive import read_archive, write_archive

TESTS = Path(__file__).parents[1]
PAGE = (TESTS.parent / "docs/model-format.md").read_text(encoding="utf-8")
DOCUMENTED = set(re.findall(r"`(\w+)`", PAGE))
SAMPLES = [path for path in TESTS.glob("released/*/*.nearkin") if path.stem != "sharded"]
FREE_FORM = ("params", "metadata", "index", "keywords", "classes", "class_weight")
X = np.random.default_rng(0).normal(size=(60, 3))


def field_names(value, parent=""):
    if isinstance(value, list):
        for item in value:
            yield from field_names(item, parent)
    if isinstance(value, dict):
        for name, item in value.items():
            if not name.isdigit():
                yield name
            if name not in FREE_FORM and (parent, name) != ("encoder", "parameters"):
                yield from field_names(item, name)


@pytest.mark.parametrize("sample", sorted(SAMPLES), ids=lambda path: path.stem)
def test_every_stored_field_is_documented(sample):
    assert set(field_names(load(sample).state())) - DOCUMENTED == set()


def test_every_field_of_a_new_auto_model_is_documented():
    assert set(field_names(AutoKNNRegressor().fit(X, X[:, 0]).state())) - DOCUMENTED == set()


@pytest.mark.parametrize("same_code", [True, False])
def test_only_the_code_that_built_an_index_reads_it(same_code, tmp_path):
    path, model = tmp_path / "m.nearkin", NearestNeighbors(algorithm="cover_tree").fit(X)
    model.save(path)
    state = read_archive(path)
    cache = state["fitted"]["training_set"]["index_cache"]
    cache["index"] = "of another form"
    if not same_code:
        cache["code_digest"] = "of other code"
    write_archive(path, state)
    if same_code:
        with pytest.raises(ValueError, match="damaged"):
            load(path)
    else:
        np.testing.assert_array_equal(load(path).kneighbors(X + 0.1), model.kneighbors(X + 0.1))
