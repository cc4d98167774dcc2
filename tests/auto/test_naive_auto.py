"""An Auto model's predictions equal those of a slow twin that works one row at a time.

The twin calls nothing in the package. It is given the raw tables and the learned numbers, as a
model file holds them, and does the rest itself: embedding, search, adjustments and smoothing.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from nearkin import AutoKNNClassifier, AutoKNNRegressor
from nearkin.auto.parameters import Hyperparameters
from nearkin.auto.training_set import EmbeddedTrainingSet

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")

TOWNS = ["a", "b", "c", "d"]


class Column:
    """One column's part of the arrays that hold a value per basis function."""

    def __init__(self, name, start, knots=None, functions=None):
        self.name, self.start, self.knots, self.functions = name, start, knots, functions
        self.size = len(knots) if functions is None else functions.max() + 1

    def read(self, array, value):
        own = array[self.start : self.start + self.size]
        if self.functions is not None:
            return own[self.functions[TOWNS.index(value)]]
        return np.apply_along_axis(lambda curve: np.interp(value, self.knots, curve), 0, own)


def list_columns(basis, names):
    columns, start = [], 0
    parts = [{"knots": knots} for knots in basis["knots"]]
    parts += [{"functions": functions} for functions in basis["category_functions"]]
    for source, part in zip(basis["sources"], parts, strict=True):
        columns.append(Column(names[source], start, **part))
        start += columns[-1].size + 1  # the last is for missing values
    return columns


def naive_predict(learned, rows, targets, query):
    """Predict one query from rows (dicts) that do not tie, with (rows, t) targets."""
    parameters = learned["parameters"]
    embedding, gam = parameters["embedding"], parameters["additive_model"]
    k, _, strength, ridge, smoothing = parameters["hyperparameters"].values()
    columns = list_columns(parameters["basis"], list(query))
    known = [column for column in columns if not pd.isna(query[column.name])]

    def difference(array, column, row):
        return column.read(array, query[column.name]) - column.read(array, row[column.name])

    def distance(row):
        total = sum(difference(embedding["coordinates"], column, row) ** 2 for column in known)
        for column in known:
            pair = query[column.name], row[column.name]
            if column.functions is not None and pair[0] != pair[1]:
                total += sum(column.read(embedding["mismatch_costs"], value) for value in pair)
        return np.sqrt(total)

    distances = np.array([distance(row) for row in rows])
    *nearest, next_row = np.argsort(distances)[: k + 1]
    weights = 1 - distances[nearest] / distances[next_row]  # the triangular kernel
    weights /= weights.sum()

    curves, link, adjustments = gam["coefficients"], gam["link"], []
    for row in (rows[at] for at in nearest):
        own = curves[-1] + sum(column.read(curves, row[column.name]) for column in columns)
        change = sum(difference(curves, column, row) for column in known)
        adjustments.append(softmax(own + change) - softmax(own) if link == "softmax" else change)
    adjustments, theirs = strength * np.array(adjustments), targets[nearest]

    if ridge < np.inf:
        adjusted = (np.log(theirs) if link == "log" else theirs) + adjustments
        coordinates = embedding["coordinates"]
        offsets = -np.array(
            [[difference(coordinates, c, rows[at]) for c in known] for at in nearest]
        )
        by_rank = np.arange(k, 0, -1)
        centred = offsets - np.average(offsets, 0, by_rank)
        gram = (centred.T * by_rank) @ centred
        gram += ridge * np.trace(gram) / len(columns) * np.eye(len(known))
        slopes = np.linalg.solve(gram, (centred.T * by_rank) @ adjusted)
        adjustments += (np.clip(0, offsets.min(0), offsets.max(0)) - offsets) @ slopes

    if link != "softmax":
        return weights @ (theirs * np.exp(adjustments) if link == "log" else theirs + adjustments)
    base_rate, base_weight = targets.mean(0), smoothing / (smoothing + 1 / (weights @ weights))
    probability = np.clip(weights @ (theirs + adjustments), 0, 1)  # of two classes
    return (1 - base_weight) * probability + base_weight * base_rate


def homes(n_rows, seed, extent):
    random = np.random.default_rng(seed)
    area, age = random.uniform(-extent, extent, (2, n_rows))
    X = pd.DataFrame({"area": area, "age": age, "town": np.resize(TOWNS, n_rows)})
    return X, (area * (2 + age) + age + (X.town == "a") + random.normal(0, 0.3, n_rows)).to_numpy()


@pytest.mark.parametrize(("strength", "ridge"), [(1.0, np.inf), (0.75, 0.4), (0.0, 2.0)])
@pytest.mark.parametrize("link", ["identity", "log", "softmax"])
def test_predictions_equal_the_naive_ones(link, strength, ridge):
    (X, worth), queries = homes(200, 0, 1), homes(5, 1, 0.6)[0]
    queries.loc[0, "age"], queries.loc[1, "town"] = np.nan, None
    y = {"identity": worth, "log": 1000 * np.exp(worth), "softmax": worth > 0.5}[link]
    model = (AutoKNNClassifier if link == "softmax" else AutoKNNRegressor)().fit(X, y)
    assert model.settings_["link"] == link

    # Put the hyperparameters under test in place of those that were chosen.
    result, rows = model.training_set_.fit_result, model.training_set_
    chosen = Hyperparameters(15, "triangular", strength, ridge, 0.5 * (link == "softmax"))
    result = result._replace(
        parameters=replace(result.parameters, hyperparameters=chosen),
        calibrator=result.calibrator._replace(probability_floor=0.0),
    )
    model._adopt(EmbeddedTrainingSet(rows, result), model.aggregator_)

    targets = np.column_stack([~y, y] if link == "softmax" else [y]).astype(float)
    records = X.to_dict("records")
    expected = [
        naive_predict(result.state(), records, targets, query)
        for query in queries.to_dict("records")
    ]
    assert model.answer(queries).values == pytest.approx(np.array(expected), rel=1e-6, abs=1e-9)


def test_explaining_searches_once(monkeypatch):
    X, worth = homes(100, 0, 1)
    model, requests = AutoKNNRegressor().fit(X, worth), []
    search = model.training_set_.search_blocks
    monkeypatch.setattr(
        model.training_set_, "search_blocks", lambda *given: requests.append(search(*given))
    )
    assert model.explain(X[:3]).intervals.shape == (3, 2)
    assert len(requests) == 1
