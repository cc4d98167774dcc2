import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from nearkin import KNNClassifier, KNNImputer, KNNRegressor

LEVELS = ["never", "rarely", "often", "always"]
ANSWERS = ["always", "never", "often", None, "rarely", "often"]
TOWNS = ["Bern", "Basel", "Bern", "Chur", None, "Basel"]
X = [1.0, 2, 3, 3.1, 5, 6]
PLAIN = pd.DataFrame({"q": pd.Categorical(ANSWERS, LEVELS, ordered=True), "town": TOWNS, "x": X})


def arrow_table(text):
    codes = pa.array([answer and LEVELS.index(answer) for answer in ANSWERS], pa.uint8())
    ordered = pa.DictionaryArray.from_arrays(codes, pa.array(LEVELS, text), ordered=True)
    chunks = pa.chunked_array([ordered[:2], ordered[2:]])
    return pa.table({"q": chunks, "town": pa.array(TOWNS, text), "x": X})


@pytest.fixture(params=["pandas", "pyarrow"])
def library(request):
    return request.param


@pytest.fixture(params=[pa.string(), pa.string_view()], ids=str)
def frame(request, library):
    table = arrow_table(request.param)
    return table.to_pandas(types_mapper=pd.ArrowDtype) if library == "pandas" else table


def test_arrow_types_give_the_distances_of_plain_ones(frame):
    model, plain = (KNNRegressor(3).fit(rows, X) for rows in (frame, PLAIN))
    assert model.encoder_.field("q").kind == "ordered"
    for rows in slice(None), slice(0, 1), slice(3, 4):
        np.testing.assert_array_equal(model.kneighbors(frame[rows]), plain.kneighbors(PLAIN[rows]))


@pytest.mark.filterwarnings("ignore::nearkin._utils.errors.NearkinWarning")
def test_arrow_types_are_imputed_like_plain_ones(frame):
    filled, plain = (pa.table(KNNImputer(2).fit_transform(rows)) for rows in (frame, PLAIN))
    assert filled.to_pydict() == plain.to_pydict()


def test_arrow_types_serve_as_labels(frame):
    rows = {"x": X[:3]}
    for name, labels in ("q", ANSWERS), ("town", TOWNS):
        assert KNNClassifier(1).fit(rows, frame[:3][name]).predict(rows).tolist() == labels[:3]
