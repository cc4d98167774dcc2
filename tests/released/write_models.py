"""Save a small model of each kind, with its answers: ``python write_models.py FOLDER [NAMES]``.

Run this with a release, into a new folder named for its format version. Never write a folder
again: that its files still open is what `test_released.py` shows.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

import nearkin

METHODS = ("predict", "predict_proba", "predict_interval", "transform")


def answers(model, queries):
    """Return everything that a model says about some queries, as plain values."""
    found = {name: getattr(model, name)(queries) for name in METHODS if hasattr(model, name)}
    if isinstance(found.get("transform"), dict):
        found["transform"] = list(found["transform"].values())
    if not hasattr(model, "transform"):
        found["distances"], found["rows"] = model.kneighbors(queries)
    if hasattr(model, "classes_"):
        found["classes"] = model.classes_
    return {name: np.asarray(values).tolist() for name, values in found.items()}


def sales(rng, n=60):
    """Return a table with a place, a date, an ordered category and missing values, and prices."""
    area = rng.integers(50, 200, n).astype(float)
    table = pl.DataFrame(
        {
            "id": [f"H{number // 2}" for number in range(n)],
            "area": [None if number % 7 == 1 else value for number, value in enumerate(area)],
            "state": rng.choice(["poor", "fair", "good"], n),
            "town": rng.choice(["Ames", "Boone"], n),
            "sold": (np.datetime64("2020-01-01") + rng.permutation(700)[:n][::-1]).astype(str),
            "lat": 42 + rng.random(n) / 10,
            "lon": -93 + rng.random(n) / 10,
        }
    )
    return table, area * 1000 + rng.normal(0, 9000, n)


def listings(rng, n=120):
    """Return a table with a column of every kind, and prices with a season and an interaction."""
    vocabulary = "granite roof quiet garage fixer pool view yard school bright new lot"
    words = np.array(vocabulary.split())
    said = rng.random((n, len(words))) < 0.45
    area, photo = rng.integers(50, 200, n), rng.normal(size=(n, 4)).round(2)
    days, north, is_ames = rng.integers(1400, size=n), rng.random(n), rng.random(n) < 0.5
    disk = rng.choice([128, 256, 512], n)
    table = pl.DataFrame(
        {
            "id": [f"H{number}" for number in range(n)],
            "area": area.astype(float),
            "town": np.where(is_ames, "Ames", "Boone"),
            "agent": rng.choice(["Ann", "Bo"], n),
            "sold": (np.datetime64("2020-01-01") + days).astype(str),
            "Latitude": 42 + north / 10,
            "Longitude": -93 + rng.random(n) / 10,
            "disk": [f"{size}GB" for size in disk],
            "commute": [f"{at // 60}h {at % 60}m" for at in rng.integers(61, 200, n)],
            "viewed": [f"{at // 60:02}:{at % 60:02}" for at in rng.integers(1440, size=n)],
            "remarks": [" ".join(["home with", *words[row]]) for row in said],
            "photo": photo.tolist(),
        }
    )
    thousands = 100 + area * (0.5 + is_ames) + 40 * said[:, 0] + 15 * photo[:, 0] + 50 * north
    thousands += 25 * np.sin(days * 2 * np.pi / 365.25) + disk / 20
    return table, 1000 * (thousands + rng.normal(0, 4, n))


def models():
    """Yield a name, an estimator, its training rows and its targets."""
    rng = np.random.default_rng(0)
    birds = pl.read_csv(nearkin.sample_path("penguins"), null_values="NA")[::2]
    weighed = birds.drop_nulls("body_mass_g")
    classes = birds.drop("species"), birds["species"]
    values = weighed.drop("body_mass_g"), weighed["body_mass_g"]
    points = rng.integers(256, size=(2100, 3), dtype=np.uint8)
    counts = rng.poisson(0.5, (40, 16)).astype(float)
    constraints = {"match": "species", "within": {"year": 1}}
    images = {"metric": "tangent", "metric_params": {"shape": (4, 4)}}
    yield "tree", nearkin.NearestNeighbors(3), points, None
    yield "cover_tree", nearkin.NearestNeighbors(3, algorithm="cover_tree"), counts, None
    yield "sparse", nearkin.NearestNeighbors(3, metric="cosine"), sparse.csr_array(counts), None
    yield "classifier", nearkin.KNNClassifier(weights="gaussian", class_weight="balanced"), *classes
    yield "regressor", nearkin.KNNRegressor(metric="gower", **constraints), *values
    yield "tangent", nearkin.KNNClassifier(3, **images), counts, np.arange(40) % 3
    yield "dann", nearkin.KNNClassifier(3, metric="dann"), counts[:, :4], np.arange(40) % 2
    yield "auto_classifier", nearkin.AutoKNNClassifier(max_neighbors=10), *classes
    yield "auto_regressor", nearkin.AutoKNNRegressor(max_neighbors=10), *values

    homes, price = sales(rng)
    numbers, bands = rng.normal(size=(60, 3)), np.array(["low", "mid", "high"])[np.arange(60) % 3]
    columns = {
        "state": {"kind": "ordered", "levels": ["poor", "fair", "good"]},
        "where": {"kind": "place", "from": ["lat", "lon"]},
        "area": {"weight": 2},
    }
    limits = {
        "before": "sold",
        "exclude_same": "id",
        "within": {"where": "50 km"},
        "columns": columns,
    }
    yield "imputer", nearkin.KNNImputer(n_neighbors=3), homes.select("area", "lat", "lon"), None
    yield "features", nearkin.KNNFeatures(), homes, price
    yield "class_features", nearkin.KNNFeatures(), homes, bands
    yield "table_neighbors", nearkin.NearestNeighbors(3, metric="manhattan"), homes, None
    yield "class_order", nearkin.KNNClassifier(2, classes=["mid", "low", "high"]), numbers, bands
    yield "places_and_dates", nearkin.KNNRegressor(3, columns=columns), homes, price
    yield "constraints", nearkin.KNNRegressor(2, match="town", **limits), homes, price
    yield "auto_places", nearkin.AutoKNNRegressor(max_neighbors=10, columns=columns), homes, price
    yield "mahalanobis", nearkin.KNNRegressor(3, metric="mahalanobis"), numbers, numbers[:, :2]
    yield "canberra", nearkin.KNNRegressor(3, metric="canberra"), numbers, price
    yield "sharded", nearkin.KNNClassifier(3, weights="distance"), numbers, bands

    homes, price = listings(rng)
    texts, dear = homes.select("area", "remarks"), np.where(price > 290e3, "dear", "cheap")
    rates = {"area": {"rate": 900}, "sold": {"rate": "0.1%/month"}, "disk": {"direction": "up"}}
    others = homes.drop("remarks", "photo")
    yield "text", nearkin.KNNRegressor(3), texts[:30], price[:30]
    yield "vector", nearkin.KNNRegressor(3), homes.select("area", "photo"), price
    yield "units_and_cycles", nearkin.KNNRegressor(3, columns={"agent": "label"}), others, price
    yield "inner_product", nearkin.NearestNeighbors(3, metric="inner_product"), numbers, None
    yield "auto_every_kind", nearkin.AutoKNNRegressor(max_neighbors=10), homes, price
    yield "auto_rates", nearkin.AutoKNNRegressor(max_neighbors=10, columns=rates), others, price
    yield "auto_threshold", nearkin.AutoKNNClassifier(max_neighbors=10, threshold=0.2), others, dear
    homes, price = listings(rng, 700)
    pairs = homes.select("area", "town", "sold")
    yield "auto_pairs", nearkin.AutoKNNRegressor(max_neighbors=10), pairs, price


def queries_like(X):
    """Return four rows near the training rows, as plain values."""
    if not isinstance(X, pl.DataFrame):
        return (X[:4] + np.full((4, X.shape[1]), 0.25)).tolist()
    moved = pl.col("area" if "area" in X else "bill_depth_mm") + 0.25
    new_sales = {"id": pl.lit("new"), "sold": pl.lit("2021-06-01")} if "id" in X else {}
    return X[:4].with_columns(moved, **new_sales).to_dict(as_series=False)


def write(path, model, X, y):
    """Fit a model, and save it beside its answers."""
    if path.stem == "sharded":
        import dask.array as da
        from distributed import Client

        with Client(processes=False, dashboard_address=None):
            model.fit(da.from_array(X, (30, -1)), da.from_array(y, 30)).save(path)
            found = answers(model, queries_like(X))
    else:
        model.fit(X, y).save(path)
        found = answers(model, queries_like(X))
    record = {"queries": queries_like(X), "answers": found}
    path.with_suffix(".json").write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", nearkin.NearkinWarning)
    folder, names = Path(sys.argv[1]), sys.argv[2:]
    folder.mkdir()
    for name, *fit in models():
        if not names or name in names:
            write(folder / f"{name}.nearkin", *fit)
