"""Auto models learn from text and vectors, without any row's target reaching its own score."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor, TableEncoder
from nearkin.auto import ridge
from nearkin.auto.reduction import reduce_columns
from nearkin.core.aggregation import MeanAggregator
from nearkin.table import Table

LETTERS = np.random.default_rng(0).choice(list("abcdefghijklmnopqrstuvwxyz"), (3000, 6))
WORDS = np.array(["".join(word) for word in LETTERS])


def remarks(n_rows, seed=0):
    """Return remarks, and prices that "granite" raises by 3 and "fixer" lowers by 3."""
    random = np.random.default_rng(seed)
    granite, fixer = random.random((2, n_rows)) < 0.3
    texts = [
        " ".join([*random.choice(WORDS[:40], 4), *["granite"] * int(up), *["fixer"] * int(down)])
        for up, down in zip(granite, fixer, strict=True)
    ]
    area = random.normal(size=n_rows)
    prices = 20 + area + 3.0 * granite - 3.0 * fixer + random.normal(0, 0.3, n_rows)
    return {"remarks": texts, "area": area}, prices


def rmse(predicted, actual):
    return np.sqrt(np.mean((np.ravel(predicted) - actual) ** 2))


def held_out_rmse(model):
    return rmse(model.held_out_.predicted, model.held_out_.actual.ravel())


@pytest.fixture(scope="module")
def model():
    return AutoKNNRegressor().fit(*remarks(400))


def test_the_words_are_learned_and_saved(model, tmp_path):
    queries, prices = remarks(200, seed=1)
    assert rmse(model.predict(queries), prices) < 0.6
    model.save(tmp_path / "model")
    loaded = nearkin.load(tmp_path / "model")
    assert_array_equal(loaded.predict(queries), model.predict(queries))
    assert_array_equal(loaded.training_set_.points.numbers, model.training_set_.points.numbers)


def test_an_explanation_names_the_shared_words_and_those_behind_an_adjustment(model):
    case = {"remarks": [f"{WORDS[0]} {WORDS[1]} {WORDS[2]} granite"], "area": [0.0]}
    explanation = model.explain(case, top=400, n_neighbors=400)
    assert sorted(explanation.adjustment_names) == ["area", "remarks"]
    for line in explanation.to_dict()[0]["neighbours"]:
        words, own = line["words"]["remarks"], line["values"]["remarks"].split()
        assert set(words["shared"]) == set(own) & set(case["remarks"][0].split())
        if "fixer" in own and "granite" not in own:
            assert (words["case_only"], words["row_only"]) == (["granite"], ["fixer"])
    shown = explanation.to_text()
    assert re.search(r"both: [a-z, ]+ \(\d+%\) \+[\d.]+ \[case: granite; row: fixer\]", shown)


def test_the_ridges_equal_scikit_learns(monkeypatch):
    monkeypatch.setattr(ridge, "_TOLERANCE", 1e-6)
    random = np.random.default_rng(0)
    X, y, folds = random.normal(size=(50, 8)), random.normal(size=(50, 2)), np.arange(50) % 5
    fits = ridge.fit_ridges(X, folds, np.arange(50), y, [1.0, 7.0])
    for fold in range(5):
        rows = folds != fold
        expected = Ridge(7.0, fit_intercept=False).fit(X[rows], y[rows] - y[rows].mean(0))
        assert_allclose(fits[1, fold], expected.coef_.T, atol=1e-4)


def test_a_rows_coordinates_ignore_its_own_target_and_those_of_its_group():
    table, prices = remarks(300)
    table, groups, encoder = Table.of(table), np.arange(300) // 3, TableEncoder().fit(table)

    def coordinates(y):
        reduced, _ = reduce_columns(encoder, table, MeanAggregator(targets=y[:, None]), groups)
        return reduced.points(table).numbers

    before, after = coordinates(prices), coordinates(prices + 2 * (groups == 0))
    assert_array_equal(before[:3], after[:3])
    assert (before[3:] != after[3:]).any()


@pytest.mark.parametrize("effect", [0, 1])
def test_the_score_holds_for_new_rows_where_texts_nearly_repeat(effect):
    """Each text has a few near copies, from whose scores its own target could be worked out."""
    random = np.random.default_rng(0)
    stems = WORDS[:1200].reshape(-1, 6)[np.arange(1600) % 200]
    granite = np.arange(1600) % 2
    texts = [
        " ".join([*stem, WORDS[1200 + row], *["granite"] * int(granite[row])])
        for row, stem in enumerate(stems)
    ]
    y = effect * granite + random.normal(size=1600)
    model = AutoKNNRegressor().fit({"notes": texts[:600]}, y[:600])
    assert held_out_rmse(model) > 0.97 * (y - effect * granite)[:600].std()
    assert rmse(model.predict({"notes": texts[600:]}), y[600:]) < 1.1


def test_a_category_also_gives_its_words_which_serve_an_unseen_level():
    random = np.random.default_rng(0)
    series, numbers = random.integers(2, size=400), random.integers(15, size=400)
    names = [f"Intel {['Celeron', 'Xeon'][a]} {b}00" for a, b in zip(series, numbers, strict=True)]
    model = AutoKNNRegressor().fit({"cpu": names}, 5.0 * series + random.normal(size=400))
    assert [field.kind for field in model.encoder_.fields_] == ["unordered", "text"]
    with pytest.warns(nearkin.NearkinWarning, match="Not seen"):
        predicted = model.predict({"cpu": ["Intel Celeron 9900", "Intel Xeon 9900"]})
    assert_allclose(predicted, [0, 5], atol=1)


def test_classes_are_learned_from_long_vectors_with_missing_values():
    random = np.random.default_rng(0)
    labels = random.integers(4, size=600)
    vectors = random.normal(size=(4, 200))[labels] + 3 * random.normal(size=(600, 200))
    vectors[:10] = np.nan
    model = AutoKNNClassifier().fit({"embedding": vectors[:400]}, labels[:400])
    assert model.score({"embedding": vectors[400:]}, labels[400:]) > 0.9
    assert model.column_weights_ == {"embedding": pytest.approx(1)}


@pytest.mark.filterwarnings("ignore:The target is all but given away")
def test_a_small_effect_of_remarks_is_found_beside_a_large_one_of_area():
    table, prices = remarks(600)
    prices = prices + 200 + 40 * np.asarray(table["area"])
    train, test = (
        {name: cells[rows] for name, cells in table.items()} for rows in np.s_[:400, 400:]
    )
    model = AutoKNNRegressor().fit(train, prices[:400])
    error = np.abs(model.predict(test) - prices[400:]).mean()
    assert error < 0.8  # ignoring the remarks would give 1.3
    assert nearkin.evaluate(model.held_out_).scores["mae"] == pytest.approx(error, rel=0.3)


def test_scores_of_residuals_ignore_a_rows_own_target():
    table, prices = remarks(300)
    prices = prices + 200 + 40 * np.asarray(table["area"])
    table, encoder = Table.of(table), TableEncoder().fit(table)

    def coordinates(y):
        reduced, rescorer = reduce_columns(encoder, table, MeanAggregator(targets=y[:, None]), None)
        assert rescorer.scorers[0].design is not None
        return reduced.points(table).numbers

    before, after = coordinates(prices), coordinates(prices + 2 * (np.arange(300) == 0))
    assert_array_equal(before[0], after[0])
    assert (before[1:] != after[1:]).any()
