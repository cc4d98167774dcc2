"""Plant a row with distinctive values, remove it, and search all that is stored for them."""

import json
import pickle
import zipfile
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

from nearkin import AutoKNNClassifier, AutoKNNRegressor, KNNFeatures, KNNImputer, KNNRegressor, load
from nearkin.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")

COLUMNS = {"remarks": "text", "hour": {"kind": "cyclic", "period": 24}}
TEXTS = "SECRET", "secret", "9,876", "77:17", "2023-05-06"
EXTREMES = {
    "greatest": lambda values: np.nanmax(values) + 0.00123,
    "least": lambda values: np.nanmin(values) - 0.00123,
    "median": lambda values: np.nanmedian(values) + 1e-5,
}


def planted(where, n=201):
    """Return a table of every kind of column, its target, and the first row's numbers."""
    rng, words = np.random.default_rng(0), ["large", "sunny", "garden", "quiet", "damp", "roof"]
    ranges = {"area": (50, 150), "lat": (41, 42), "lon": (-94, -93), "hour": (1, 23), "age": (0, 9)}
    numbers = {name: rng.uniform(*ends, n) for name, ends in ranges.items()}
    numbers["age"][::10], beds, days = np.nan, rng.integers(1, 5, n), rng.uniform(0, 1100, n)
    numbers["y"] = 3 * numbers["area"] * beds + 40 * numbers["lat"] + days / 3
    for values in numbers.values():
        values[0] = EXTREMES[where](values[1:])
    sold = datetime(2023, 5, 6, 7, 8, 9)
    cells = {
        "id": ("SECRET1", [f"H{row}x" for row in range(n)]),
        "beds": (2.71828, beds * 1.0),
        "sold": (sold, [datetime(2020, 1, 1) + timedelta(day) for day in days]),
        "town": ("SECRETon", rng.choice(["Ames", "Boone", "Clive"], n).tolist()),
        "remarks": ("secret large roof", [" ".join(rng.choice(words, 7)) for _ in range(n)]),
        "cost": ("$9,876.54", [f"${cost:,.2f}" for cost in rng.uniform(1000, 9000, n)]),
        "stay": ("77:17:00", [f"{hours}:30:00" for hours in rng.integers(1, 40, n)]),
    }
    table = pl.DataFrame({name: [one, *rest[1:]] for name, (one, rest) in cells.items()} | numbers)
    day = (sold - datetime(1970, 1, 1)) / timedelta(1)
    secrets = [values[0] for values in numbers.values()]
    return table.drop("y"), numbers["y"], [*secrets, 2.71828, 9876.54, day, (77 + 17 / 60) / 24]


def traces(path, secrets):
    """Return the secrets and the texts that are in any array or JSON value of a model file."""
    numbers = []
    with zipfile.ZipFile(path) as archive:
        text = archive.read("nearkin.json").decode()
        json.loads(text, parse_float=lambda number: numbers.append([float(number)]))
        for name in archive.namelist()[1:]:
            array = np.load(archive.open(name)).ravel()
            text += " ".join(array) if array.dtype.kind == "U" else ""
            numbers += [array] * (array.dtype.kind == "f")
    numbers = np.concatenate(numbers)
    found = [one for one in secrets if np.isclose(numbers, one, rtol=1e-10, atol=0).any()]
    return found + [one for one in TEXTS if one in text]


@pytest.mark.parametrize("where", EXTREMES)
@pytest.mark.parametrize(
    "model",
    [
        AutoKNNRegressor(columns=COLUMNS),
        KNNRegressor(columns=COLUMNS),
        KNNRegressor(scale="minmax", metric="manhattan"),
        KNNRegressor(scale="robust"),
        KNNRegressor(metric="gower"),
        KNNImputer(),
        KNNFeatures(),
    ],
    ids=["auto", "plain", "minmax", "robust", "gower", "imputer", "features"],
)
def test_no_value_of_a_removed_row_is_in_the_file_or_the_pickle(model, where, tmp_path):
    (X, y, secrets), path = planted(where), tmp_path / "model"
    model.fit(X, y).save(path)
    assert {"SECRET", secrets[0]} <= set(traces(path, secrets))
    model.remove_rows(0).save(path)
    assert traces(path, secrets) == []
    pickled = pickle.dumps(model)
    assert not [one for one in secrets if np.float64(one).tobytes() in pickled]
    assert not [one for one in TEXTS if one.encode() in pickled]
    assert_allclose(load(path).kneighbors(X[1:4]), model.kneighbors(X[1:4]))


def test_the_update_command_leaves_no_trace(tmp_path):
    (X, y, secrets), table, path = planted("greatest"), tmp_path / "t.csv", str(tmp_path / "model")
    X.with_columns(price=y).write_csv(table)
    fit = ["fit", str(table), "--target", "price", "-o", path]
    for command in fit, ["update", path, "--remove", "SECRET1"]:
        assert CliRunner().invoke(main, command).exit_code == 0
    assert traces(path, secrets) == []


@pytest.mark.parametrize("estimator", [AutoKNNRegressor, AutoKNNClassifier])
def test_no_knot_is_a_value_of_any_removed_row(estimator):
    rng = np.random.default_rng(1)
    X = np.column_stack([rng.normal(size=(400, 2)), rng.integers(90, size=400) / 7])
    y = 9 * X[:, 0] * X[:, 1] + X.sum(1)
    model = estimator().fit(X, y if estimator is AutoKNNRegressor else y > 6)
    for _ in range(3):
        model.remove_rows(range(100))
    basis = model.training_set_.fit_result.parameters.gam.basis
    knots = basis.knots + [factor.knots for one in basis.derivations for factor in one.factors]
    assert all((np.diff(one) > 0).all() for one in knots)
    assert not np.isin(np.setdiff1d(X[:300], X[300:]), np.concatenate(knots)).any()


@pytest.mark.parametrize("area", [150.123, 987.654321, 49.123])
def test_the_curves_stay_as_learned_when_an_extreme_row_goes(area):
    rng = np.random.default_rng(2)
    X, queries = rng.uniform(50, 150, (300, 2)), rng.uniform(55, 145, (20, 2))
    y, X[0, 0] = 3 * X[:, 0] - X[:, 1] + rng.normal(size=300), area
    model = AutoKNNRegressor().fit(X, y)
    expected = model.explain(queries, without=0).predictions
    assert_allclose(model.remove_rows(0).predict(queries), expected)
    assert area not in model.training_set_.fit_result.parameters.gam.basis.knots[0]
