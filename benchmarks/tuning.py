"""Tuning from one search: against GridSearchCV, and the largest k alone. The cost of a report."""

from harness import DATA, best_time, compare, main, report  # isort: skip

import json
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from nearkin import KNNClassifier, KNNRegressor, KNNSearchCV, NearkinWarning, sample_path

REFERENCE = DATA.parent / "reference"
warnings.filterwarnings("ignore", "The best k", NearkinWarning)


def against_grid_search(name, model, steps, X, y, ks, tolerance, **options):
    best_form = X.astype(np.float32) if isinstance(X, np.ndarray) else X  # for the peer

    def ours():
        return KNNSearchCV(model, {"n_neighbors": ks}, **options).fit(X, y)

    def peer():
        pipeline = make_pipeline(*steps, KNeighborsClassifier())
        grid = {"kneighborsclassifier__n_neighbors": ks}
        return GridSearchCV(pipeline, grid, n_jobs=2, **options).fit(best_form, y)

    def check(*searches):
        scores = (search.cv_results_["mean_test_score"] for search in searches)
        np.testing.assert_allclose(*scores, atol=tolerance)

    compare(name, ours, {"GridSearchCV": peer}, check, "30x")


def attrition():
    rows = json.loads((REFERENCE / "splits.json").read_text())["churn_train"]
    levels = json.loads((DATA / "levels.json").read_text())["attrition"]["levels"]
    X = pd.read_csv(DATA / "attrition.csv").iloc[rows]
    y = X.pop("Attrition")
    repeats = pd.read_csv(REFERENCE / "attrition_folds.csv")
    folds = [fold for repeat in repeats for fold in PredefinedSplit(repeats[repeat]).split()]
    ranked = {name: levels[name] for name in X.filter(regex="Satisfaction|WorkLife|Involvement")}
    unordered = [name for name in X if name in levels and name not in ranked]
    encode = make_column_transformer(
        (OrdinalEncoder(categories=list(ranked.values())), list(ranked)),
        (OneHotEncoder(sparse_output=False), unordered),
        remainder="passthrough",
    )
    model, ks = KNNClassifier(scale="zscore_all", columns=ranked), list(range(1, 344, 18))
    name, steps = "attrition grid: 20 k, 50 folds, raw frame", [encode, StandardScaler()]
    against_grid_search(name, model, steps, X, y, ks, 1e-6, cv=folds, scoring="roc_auc")


def mnist():
    rows = json.loads((REFERENCE / "splits.json").read_text())["mnist_sample"]
    study = json.loads((REFERENCE / "mnist_lgocv.json").read_text())
    with np.load(DATA / "mnist.npz") as digits:
        X, y = digits["x_train"][rows].reshape(-1, 784), digits["y_train"][rows]
    X, test = np.ascontiguousarray(X[:, study["kept_columns"]]), study["validation_rows"]
    folds = [(np.setdiff1d(np.arange(len(X)), test), test)]
    name, ks = "MNIST grid: 12 k, 10,000 x 249, one split", list(range(3, 26, 2))
    against_grid_search(name, KNNClassifier(), [StandardScaler()], X, y, ks, 1e-3, cv=folds)


def many_candidates(model, columns, rows=100_000):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, columns))
    y = np.sin(X).sum(1) + random.normal(size=rows)
    y = y > 0 if model is KNNClassifier else y
    kernels = ["uniform", "distance", "triangular", "gaussian"]
    alone = KNNSearchCV(model(), {"n_neighbors": [50]}, cv=5)
    whole = KNNSearchCV(model(), {"n_neighbors": range(1, 51), "weights": kernels}, cv=5)
    whole.fit(X[:5000], y[:5000])  # compile
    one, many = (best_time(partial(search.fit, X, y))[0] for search in (alone, whole))
    at = whole.cv_results_["params"].index({"n_neighbors": 50, "weights": "uniform"})
    np.testing.assert_allclose(whole.cv_results_["mean_test_score"][at], alone.best_score_)
    name = f"50 k x 4 kernels, {model.__name__}, {rows:,} x {columns}, 5 folds"
    report(name, f"{many:.3g} s", f"k=50 alone {one:.3g} s", f"{many / one:.2f}x", "at most 2x")


def report_on_ames():
    fit = [Path(sys.executable).with_name("nearkin"), "fit", sample_path("ames")]
    fit += ["--target", "Sale_Price"]
    run = partial(subprocess.run, check=True, capture_output=True)
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "report.html")
        both, alone = (best_time(partial(run, fit + more))[0] for more in (["--report", page], []))
        assert "Predicting Sale_Price" in page.read_text("utf-8")
        name = f"fit with a report of {page.stat().st_size / 1e6:.2f} MB, Ames, whole process"
    report(name, f"{both:.3g} s", f"fit alone {alone:.3g} s", f"{both / alone:.2f}x", "at most 2x")


CASES = {
    "attrition": attrition,
    "mnist": mnist,
    "kernels-classes-4": partial(many_candidates, KNNClassifier, 4),
    "kernels-values-8": partial(many_candidates, KNNRegressor, 8),
    "kernels-classes-16": partial(many_candidates, KNNClassifier, 16),
    "report": report_on_ames,
}

if __name__ == "__main__":
    main(CASES)
