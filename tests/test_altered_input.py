"""Truncated and altered input gives an answer or a ValueError that says what is wrong."""

import json
import re
import zipfile
from contextlib import contextmanager

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from released.write_models import listings

import nearkin
from nearkin import AutoKNNRegressor, TableEncoder
from nearkin.files.archive import ModelFileError

pytestmark = [
    pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]

TABLE, PRICE = listings(np.random.default_rng(0))
CASE = TABLE[:1].with_columns(id=pl.lit("new"))
SIGNS = "0 9 - + . , : / % $ e E [ ] = < > ! .. h m GB k M nan inf e999 e308 e-999 ² ½ ٣ _"
PIECES = [*SIGNS.split(), "", " ", "\n", "\0", "\xa0", "9" * 30, "9" * 400, "9" * 5000, " " * 500]
CELLS = {
    "disk": ["8GB", "1.5 TB", "1,024 MB", "128GB - 256GB"],
    "area": ["1375 - 1475", "$1.2M", "1,20,000", "12 to 15", "(1.5)", "3e2"],
    "commute": ["2h 50m", "PT2H50M", "36:00", "1 day, 2:03:04", "90 min"],
    "viewed": ["16:05", "4:05 PM", "23:59:59.5"],
    "sold": ["20141013T000000", "20141013", "2021-03-04"],
    "photo": ["[0.1, 0.2, 3e-2, 4]", "[1. 2. 3. 4.]"],
}
INTERNAL = re.compile(
    "could not convert|cannot convert|invalid literal|Exceeds the limit|to unpack|zero-size|"
    "empty sequence|broadcast|math domain|is out of range|must be in [0-9]|Error parsing"
)


@st.composite
def altered(draw, texts):
    text = draw(st.sampled_from(texts))
    for _ in range(draw(st.integers(1, 2))):
        start = draw(st.integers(0, len(text)))
        end = start + draw(st.sampled_from([0, 1, len(text)]))
        text = text[:start] + draw(st.sampled_from(PIECES)) + text[end:]
    return text


@contextmanager
def answered_or_refused():
    """Let a ValueError pass if its words are ours, not those of Python or NumPy."""
    try:
        yield
    except ValueError as error:
        if INTERNAL.search(str(error)):
            raise


def assert_finite(explanation):
    assert np.isfinite(explanation.predictions[np.diff(explanation.starts) > 0]).all()
    assert explanation.to_text()


@pytest.fixture(scope="module")
def model():
    return AutoKNNRegressor(max_neighbors=10).fit(TABLE, PRICE)


@pytest.mark.parametrize("column", CELLS)
@given(data=st.data())
def test_a_training_cell(column, data):
    cells = [*CELLS[column][:1] * 8, data.draw(altered(CELLS[column]))]
    with answered_or_refused():
        assert not np.isinf(TableEncoder(sparse_output=False).fit_transform({column: cells})).any()


@pytest.mark.parametrize("column", CELLS)
@given(data=st.data())
def test_a_cell_of_a_case(model, column, data):
    case = CASE.with_columns(pl.lit(data.draw(altered(CELLS[column]))).alias(column))
    with answered_or_refused():
        assert_finite(model.explain(case))


@pytest.mark.parametrize("piece", ["9", "1 to ", "1 ", "1,"])
def test_a_cell_as_long_as_a_spreadsheet_allows_is_refused(model, piece):
    case = CASE.with_columns(area=pl.lit(piece * (32_000 // len(piece)) + "--"))
    with pytest.raises(ValueError, match="area"):
        model.predict(case)


@pytest.mark.parametrize("column", ["area", "sold", "disk", "commute"])
@given(rate=altered(["45", "4500/100", "0.5%/month", "$3,000 per year", "20/GB", "-9/hour"]))
def test_a_rate(model, column, rate):
    with answered_or_refused():
        assert_finite(model.explain(CASE, rates={column: rate}))


@pytest.mark.parametrize("column", [*CELLS, "town", "remarks", "place"])
@given(test=altered([">=3", "=120..160", "!=Ames,Boone", "=2021", "<2021-06-15", "<2h", "=8GB"]))
def test_a_filter(model, column, test):
    with answered_or_refused():
        assert_finite(model.explain(CASE, among=column + test))


@pytest.mark.parametrize("column", [*CELLS, "remarks", "place"])
@given(limit=altered(["20%", "6 months", "5 km", "30", "2h"]))
def test_a_limit(model, column, limit):
    with answered_or_refused():
        assert_finite(model.explain(CASE, within={column: limit}))


@pytest.mark.parametrize("column", CELLS)
@given(change=altered(["+250", "-10%", "+6 months", "=-5"]))
def test_a_what_if(model, column, change):
    with answered_or_refused():
        assert_finite(model.explain(CASE).what_if({column: change}).after)


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("altered") / "model.nearkin"
    model.with_rates({"area": 900}).save(path)
    return path


@given(data=st.data())
def test_a_model_file_is_refused_or_answers_the_same(saved, data):
    content, path = bytearray(saved.read_bytes()), saved.with_name("altered.nearkin")
    place = data.draw(st.integers(0, len(content) - 1))
    content[place] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content[: data.draw(st.sampled_from([place, None]))])
    try:
        back = nearkin.load(path)
    except ModelFileError:
        return
    assert back.predict(CASE) == nearkin.load(saved).predict(CASE)


@settings(max_examples=150)
@given(data=st.data())
def test_an_edited_manifest_is_refused_or_opens(saved, data):
    """An edit that keeps the checksums right, as a zip program makes it."""
    path = saved.with_name("edited.nearkin")
    with zipfile.ZipFile(saved) as whole, zipfile.ZipFile(path, "w") as edited:
        holder = manifest = json.loads(whole.read("nearkin.json"))
        key = "state"
        while isinstance(inner := holder[key], dict | list) and inner:
            keys = list(inner) if isinstance(inner, dict) else range(len(inner))
            holder, key = inner, data.draw(st.sampled_from(keys))
        holder[key] = data.draw(st.sampled_from([None, "x", -1, 0, 1.5, [], {}]))
        edited.writestr("nearkin.json", json.dumps(manifest))
        for member in whole.namelist()[1:]:
            edited.writestr(member, whole.read(member))
    try:
        assert isinstance(nearkin.load(path), AutoKNNRegressor)
    except ModelFileError as error:
        assert "edited.nearkin" in str(error)  # noqa: PT017
