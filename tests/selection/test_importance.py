import json
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.metrics import roc_auc_score

from nearkin import KNNClassifier, KNNRegressor
from nearkin.selection import column_spread, filter_importance, importance, permutation_importance

random = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "town": random.choice(["a", "b", "c"], 150),
        "size": np.where(random.random(150) < 0.1, np.nan, random.integers(20, size=150)),
        "id": range(150),
        "noise": random.normal(size=150),
    }
)
VALUES = X["size"].fillna(10).to_numpy() + 30 * (X["town"] == "b").to_numpy() + random.random(150)
LABELS = np.digitize(VALUES, [8, 20])


def indicators(name):
    return pd.get_dummies(X[name]).T.to_numpy(float) if name == "town" else [X[name].to_numpy()]


@pytest.mark.parametrize("cells", [1 << 22, 7])
def test_roc_importance_equals_every_pair_by_scikit_learn(cells, monkeypatch):
    monkeypatch.setattr(importance, "_CELLS", cells)
    found = filter_importance(X, LABELS)
    assert found.names == ["town", "size", "noise"]
    expected = np.zeros((3, 3))
    for at, name in enumerate(found.names):
        for column in indicators(name):
            for one, other in permutations(range(3), 2):
                rows = np.isin(LABELS, [one, other]) & ~np.isnan(column)
                area = roc_auc_score(LABELS[rows] == one, column[rows])
                expected[at, one] = max(expected[at, one], area, 1 - area)
    np.testing.assert_allclose(found.per_class, expected)


def test_t_importance_equals_that_of_a_line():
    def t(column):
        line = stats.linregress(column[~np.isnan(column)], VALUES[~np.isnan(column)])
        return abs(line.slope / line.stderr)

    found = filter_importance(X, VALUES)
    np.testing.assert_allclose(found.values, [max(map(t, indicators(n))) for n in found.names])
    assert found.to_frame()["column"].to_list() == found.top(3) == ["town", "size", "noise"]


def test_t_importance_equals_rs(shared):
    rows = json.loads((shared / "reference/splits.json").read_text())["ames_train"]
    homes = pd.read_csv(shared / "data/ames_full.csv").select_dtypes("number").iloc[rows]
    found = filter_importance(homes.drop(columns="Sale_Price"), homes["Sale_Price"])
    expected = pd.read_csv(shared / "reference/filtervarimp_ames_train.csv", index_col="name")
    np.testing.assert_allclose(found.values, expected["abs_t"][found.names])


def test_constant_and_sparse_columns_are_measured():
    matrix = np.column_stack([np.zeros(150), LABELS])
    for table in matrix, sparse.csr_array(matrix):
        assert filter_importance(table, LABELS).values.tolist() == [0.5, 1]
        np.testing.assert_allclose(column_spread(table).values, matrix.std(0, ddof=1))


def test_permutation_importance_equals_shuffling_by_hand():
    train, test = X[:100], X[100:]
    model = KNNRegressor().fit(train, VALUES[:100])
    found = permutation_importance(model, test, VALUES[100:], n_repeats=2, random_state=3)
    draws = np.random.RandomState(3)
    orders = [draws.permutation(50) for _ in range(3)][1:]
    assert found.names == ["town", "size", "noise"]
    for name, value in zip(found.names, found.values, strict=True):
        shuffled = (test.assign(**{name: test[name].to_numpy()[order]}) for order in orders)
        score = np.mean([model.score(table, VALUES[100:]) for table in shuffled])
        assert value == pytest.approx(model.score(test, VALUES[100:]) - score)


def test_noise_does_not_matter_on_the_training_rows():
    noise, labels = random.normal(size=(400, 2)), random.integers(2, size=400)
    found = permutation_importance(KNNClassifier(1).fit(noise, labels), noise, labels)
    assert np.abs(found.values).max() < 0.1  # with its own row, the fall would be 0.5


def test_a_place_is_one_column():
    homes = {"lat": random.random(150), "lon": random.random(150), "noise": X["noise"]}
    columns = {"where": {"kind": "place", "from": ["lat", "lon"]}}
    model = KNNRegressor(columns=columns).fit(homes, homes["lon"])
    assert permutation_importance(model, homes, homes["lon"]).top() == ["where", "noise"]
    assert filter_importance(homes, homes["lon"], columns=columns).top() == ["where", "noise"]
