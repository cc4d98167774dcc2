"""Save a small model of each kind, with its answers, into a folder named for the format version.

Run this once, when a format version is first released. Never write a folder again: that its files
still open is what `test_released.py` shows.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

import nearkin
from nearkin.files.archive import FORMAT_VERSION


def answers(model, queries):
    """Return everything that a model says about some queries, as plain values."""
    distances, rows = model.kneighbors(queries)
    found = {"distances": distances, "rows": rows}
    for method in ("predict", "predict_proba", "predict_interval"):
        if hasattr(model, method):
            found[method] = getattr(model, method)(queries)
    return {name: np.asarray(values).tolist() for name, values in found.items()}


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


if __name__ == "__main__":
    warnings.simplefilter("ignore", nearkin.NearkinWarning)
    folder = Path(__file__).with_name(f"version-{FORMAT_VERSION}")
    folder.mkdir()
    for name, model, X, y in models():
        model.fit(X, y).save(folder / f"{name}.nearkin")
        if isinstance(X, pl.DataFrame):
            queries = X[:4].with_columns(pl.col("bill_depth_mm") + 0.25).to_dict(as_series=False)
        else:
            queries = (X[:4] + np.full((4, X.shape[1]), 0.25)).tolist()
        record = {"queries": queries, "answers": answers(model, queries)}
        (folder / f"{name}.json").write_text(json.dumps(record) + "\n")
