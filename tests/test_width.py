"""The short cuts for wide, long and many-classed tables give the answers of the long way."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from nearkin import KNNClassifier, NearestNeighbors, TableEncoder
from nearkin.core.targets import read_labels
from nearkin.table import Table
from nearkin.table.categories import Levels
from nearkin.table.parsing import is_missing_word, tidy
from nearkin.table.summaries import Moments


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("weights", ["uniform", "distance", "triangular"])
@pytest.mark.parametrize("tie_break", ["lowest", "nearest"])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_winners_among_many_classes(random, weights, tie_break, class_weight):
    X, queries = random.integers(0, 25, (2, 900, 2)).astype(float)
    model = KNNClassifier(7, weights=weights, tie_break=tie_break, class_weight=class_weight)
    model.fit(X, random.integers(0, 150, 900), random.integers(0, 3, 900))
    expected, found = model.answer(queries).predictions, np.empty(900, int)

    def visit(positions, neighbours):
        found[positions] = model.aggregator_.winners(neighbours)

    model.each(queries, visit, beyond=True)
    np.testing.assert_array_equal(model.classes_[found], expected)
    np.testing.assert_array_equal(model.predict(queries), expected)


@pytest.mark.parametrize("wrap", [pd.Series, pl.Series, np.array])
@pytest.mark.parametrize("classes", [["b", "NA", " a"], [7, 0, 300], [-1, 5, 2]])
def test_long_labels(random, wrap, classes):
    y = np.array(classes)[random.integers(0, 3, 5000)].tolist()
    codes, found = read_labels(wrap(y))
    assert found.tolist() == sorted(classes)
    assert found[codes].tolist() == y


@pytest.mark.parametrize("series", [pd.Series, pl.Series])
def test_a_gap_among_long_labels_is_refused(series):
    with pytest.raises(ValueError, match="first in row 5000"):
        read_labels(series(["a"] * 5000 + [None]))


@pytest.mark.parametrize("width", [3, 40])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_moments_of_a_large_matrix(random, dtype, width):
    matrix = np.sort(random.uniform(0, 255, (140_000 // width, width)), axis=0).astype(dtype)
    changes = {np.uint8: [], np.float32: [1e6, np.nan], np.float64: [1e9, 1e200, np.inf]}
    for offset in [0, *changes[dtype]]:
        matrix[: 1 if offset > 1e9 else None, 1] += offset
        found, expected = Moments.of(matrix.T), Moments.of(list(matrix.T))
        np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-9)


def test_clean_levels(random):
    letters = ["a", "A", "e", " ", "\t", "?", "1", "\N{COMBINING ACUTE ACCENT}"]
    for _ in range(2000):
        texts = list({"".join(random.choice(letters, random.integers(3))) for _ in range(2)})
        neat = all(tidy(text) == text and not is_missing_word(text) for text in texts)
        assert Levels(texts).is_clean == (neat and len({*map(str.casefold, texts)}) == len(texts))


@pytest.mark.parametrize("last", [None, "c7", "another"])
@pytest.mark.parametrize("rows", [10, 3000])
def test_polars_text(rows, last):
    cells = [*(f"c{row}" for row in range(rows)), last]
    table = Table.of(pl.DataFrame({"case": cells}))
    assert table.to_dict() == {"case": cells}
    assert table["case"].levels.is_text
    identifiers = TableEncoder().fit({"case": table["case"], "x": range(rows + 1)}).identifiers_
    assert identifiers == ["case"] * (rows > 20)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_one_row_of_a_mixed_frame(frame):
    table = frame({"a": np.float32([0.1, 2, 3]), "t": ["x", "y", "x"], "b": [1, None, 3]})
    encoder = TableEncoder().fit(table)
    whole = encoder.points(table).numbers
    for row in range(3):
        np.testing.assert_array_equal(encoder.points(table[row : row + 1]).numbers[0], whole[row])


@pytest.mark.parametrize("step", [1e-6, 0.25])
def test_radius_queries_in_many_blocks(random, step):
    X, queries = np.round(random.normal(size=(2, 5000, 2)) / step) * step
    model = NearestNeighbors(radius=0.3).fit(X[:300])
    distances, rows = model.radius_neighbors(queries)
    for at in range(0, 5000, 50):
        apart = np.linalg.norm(X[:300] - queries[at], axis=1)
        expected = np.argsort(apart, kind="stable")[: np.sum(apart <= 0.3)]
        np.testing.assert_array_equal(rows[at], expected)
        np.testing.assert_allclose(distances[at], apart[expected])
    graph = model.radius_neighbors_graph(queries, mode="distance")
    np.testing.assert_array_equal(graph.indices, np.concatenate(rows))
