"""A column of vectors acts as one column, whichever library or spelling it comes in."""

import json

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import nearkin
from nearkin import KNNRegressor, NearestNeighbors, TableEncoder
from nearkin._utils.parallel import spare_threads
from nearkin.table import Summary, Table
from nearkin.table.vectors import read_vectors

RANDOM = np.random.default_rng(0)
VECTORS = RANDOM.normal(size=(60, 5)).round(4) * RANDOM.integers(1, 9, (60, 1))
PRICE, TOWN, Y = RANDOM.normal(size=60), RANDOM.choice(list("abc"), 60), RANDOM.normal(size=60)
CELLS = [None if row == 3 else vector for row, vector in enumerate(VECTORS.tolist())]
FORMS = {
    "lists": lambda cells: {"v": cells},
    "pandas lists": lambda cells: pd.DataFrame({"v": cells}),
    "pandas arrays": lambda cells: pd.DataFrame({"v": [c and np.array(c) for c in cells]}),
    "pandas tuples": lambda cells: pd.DataFrame({"v": [c and tuple(c) for c in cells]}),
    "pandas on arrow": lambda cells: pa.table({"v": cells}).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda cells: pl.DataFrame({"v": cells}),
    "arrow": lambda cells: pa.table({"v": cells}),
    "json": lambda cells: {"v": [c and json.dumps(c) for c in cells]},
    "numpy's text": lambda cells: {"v": [c and str(np.array(c)) for c in cells]},
}
FIXED = {
    "polars array": lambda cells: pl.DataFrame({"v": cells}).cast(pl.Array(pl.Float64, 5)),
    "arrow array": lambda cells: pa.table({"v": pa.array(cells, pa.list_(pa.float64(), 5))}),
    "matrix": lambda cells: {"v": np.array([c or [np.nan] * 5 for c in cells])},
}


@pytest.mark.parametrize("form", FORMS | FIXED)
def test_every_form_gives_the_unit_vectors(form):
    make = (FORMS | FIXED)[form]
    encoder = TableEncoder().fit(make(CELLS))
    expected = VECTORS / np.linalg.norm(VECTORS, axis=1)[:, None]
    expected[3] = np.nan
    assert encoder.field("v").kind == "vector"
    assert_allclose(encoder.points(make(CELLS)).numbers, expected, atol=1e-9)
    assert_allclose(encoder.points(make(CELLS[:1])).numbers, expected[:1], atol=1e-9)
    assert np.isnan(encoder.points({"v": [None]}).numbers).all()


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_the_distance_adds_the_vector_to_the_other_columns_with_one_weight(metric):
    table = {"v": VECTORS, "price": PRICE, "town": TOWN}
    columns = {"v": {"kind": "vector", "metric": metric, "weight": 3}}
    model = NearestNeighbors(60, scale=None, columns=columns).fit(table)
    apart = cdist(VECTORS, VECTORS, metric)
    squares = 3 * (2 * apart if metric == "cosine" else apart**2)
    squares += (PRICE[:, None] - PRICE) ** 2 + 2 * (TOWN[:, None] != TOWN)
    assert_allclose(model.kneighbors(table)[0] ** 2, np.sort(squares), atol=1e-9)


def test_by_default_it_counts_as_much_as_a_z_scored_number():
    matrix = TableEncoder().fit_transform({"v": VECTORS + 20})
    assert matrix.var(0, ddof=1).sum() == pytest.approx(1)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("bad", [[1.0, 2.0], [1.0, 2.0, np.nan, 4.0, 5.0]])
def test_a_bad_cell_is_named_by_row_and_column(form, bad):
    table = FORMS[form]([*CELLS[:7], bad, *CELLS[8:]])
    with pytest.raises(ValueError, match=r"'v'.* row 7 "):
        KNNRegressor().fit(table, Y)
    with pytest.raises(ValueError, match=r"'v'.* row 7 "):
        KNNRegressor().fit({"v": CELLS}, Y).predict(table)


@pytest.mark.parametrize("bad", ["oops", 3.5, {"a": 1}, ["a"] * 5])
def test_a_cell_that_is_no_vector_is_refused(bad):
    with pytest.raises(ValueError, match=r"'v'.* row 7 .*not a list of finite numbers"):
        KNNRegressor().fit({"v": [*CELLS[:7], bad, *CELLS[8:]]}, Y)


def test_queries_of_another_length_are_refused():
    with pytest.raises(ValueError, match=r"row 0 .*4 numbers instead of 5"):
        KNNRegressor().fit({"v": VECTORS}, Y).predict({"v": VECTORS[:, :4]})


def test_ragged_lists_can_be_left_out_and_bands_stay_categories():
    table = {"v": [[1], [1, 2]] * 30, "band": ["[0, 10]", "[11, 20]", "[21, 30]"] * 20}
    assert TableEncoder({"v": "ignore"}).fit(table).field("band").kind == "unordered"


def test_summaries_of_parts_give_the_same_encoder():
    parts = [TableEncoder().summarise({"v": part}) for part in (CELLS[3:4], CELLS[:3], CELLS[4:])]
    merged = TableEncoder().fit_summary(Summary.merge(parts))
    assert_allclose(merged.transform({"v": CELLS}), TableEncoder().fit_transform({"v": CELLS}))


@pytest.mark.parametrize("estimator", [KNNRegressor, nearkin.AutoKNNRegressor])
def test_it_is_saved_and_has_one_line_in_an_explanation(estimator, tmp_path):
    table = pd.DataFrame({"v": CELLS, "price": PRICE})
    model = estimator().fit(table, Y + np.sign(VECTORS[:, 0]) + PRICE)
    model.save(tmp_path / "model")
    loaded = nearkin.load(tmp_path / "model")
    assert_array_equal(loaded.predict(table), model.predict(table))
    explanation = loaded.explain(table[:1])
    assert sorted(explanation.columns) == ["price", "v"]
    assert len(explanation.to_frame())


def test_rows_can_be_added():
    model = KNNRegressor(1).fit({"v": CELLS[:40]}, Y[:40]).add_rows({"v": CELLS[40:]}, Y[40:])
    assert_allclose(model.predict({"v": CELLS[40:]}), Y[40:])


@pytest.mark.parametrize("form", [*FORMS, "polars array", "arrow array"])
def test_the_imputer_gives_a_missing_vector_the_mean_of_its_donors(form):
    table = (FORMS | FIXED)[form](CELLS)
    if isinstance(table, dict):
        table = table | {"price": PRICE}
    else:
        frame = nw.from_native(table)
        price = nw.new_series("price", PRICE, backend=frame.implementation)
        table = frame.with_columns(price).to_native()
    result = nearkin.KNNImputer(2).fit(table).impute(table)
    expected = VECTORS.copy()
    expected[3] = VECTORS[np.argsort(abs(PRICE - PRICE[3]))[1:3]].mean(0)
    assert type(result.table) is type(table)
    assert_allclose(read_vectors(Table.of(result.table)["v"], "v"), expected, atol=1e-5)


@pytest.mark.parametrize("series", [pd.Series, pl.Series])
def test_a_series_of_vectors_is_a_matrix(series):
    model = NearestNeighbors(1).fit(series([[0.0, 0.0], [3.0, 4.0]]))
    distances, rows = model.kneighbors(series([[3.0, 5.0]]))
    assert (distances.tolist(), rows.tolist()) == ([[1.0]], [[1]])


def test_a_long_table_is_encoded_in_pieces_as_its_parts_are_whole():
    rng = np.random.default_rng(0)
    vectors, area = rng.standard_normal((9000, 40), np.float32), rng.normal(size=9000)
    vectors[5000] = 0
    X = pl.DataFrame({"area": area, "photo": vectors, "age": rng.integers(0, 99, 9000)})
    encoder = TableEncoder().fit(X)
    halves = [encoder.points(Table.of(half)).numbers for half in (X[:4500], X[4500:])]
    with spare_threads(3):
        assert_array_equal(encoder.points(Table.of(X)).numbers, np.vstack(halves))
    area[-1] = np.inf
    with pytest.raises(ValueError, match="'area'"):
        encoder.points(Table.of(X.with_columns(area=area)))
