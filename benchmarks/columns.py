"""Text columns against skrub, and a vector among other columns against the vector alone.

    python benchmarks/columns.py [text] [vector]

Error is the held-out RMSE, as a geometric mean over three 70/30 splits. Both models get each table
as pandas reads it. The listings lose their identifiers and the prices that give the target away.
"""

import warnings

import harness
import numpy as np
import pandas as pd
import polars as pl
from sklearn.model_selection import train_test_split

from nearkin import AutoKNNRegressor, NearestNeighbors, NearkinWarning

TARGETS = {"laptops.csv": "Price", "ramen.csv": "Stars", "mls.xlsx": "Close Price"}
LEFT_OUT = ["MLS #", "Parcel Number", "List Price", "Price/SqFt"]
SPLITS = range(3)


def read(name):
    path = harness.DATA / name
    X = (
        pd.read_csv(path)
        if name.endswith("csv")
        else pd.read_excel(path, header=2, engine="calamine")
    )
    y = pd.to_numeric(X.pop(TARGETS[name]), errors="coerce")
    return X[y.notna()].drop(columns=LEFT_OUT, errors="ignore"), y.dropna().to_numpy()


def text():
    from skrub import tabular_pipeline

    harness.report("table", "error over skrub's (0.90 on average)", "fit time over skrub's (1.5)")
    ratios = []
    for name in TARGETS:
        table, figures = read(name), []
        for seed in SPLITS:
            X, queries, y, actual = train_test_split(*table, test_size=0.3, random_state=seed)
            for model in AutoKNNRegressor(), tabular_pipeline("regressor"):
                seconds = harness.best_time(lambda m=model, X=X, y=y: m.fit(X, y), slow=1e-9)[0]
                figures.append(
                    [np.sqrt(np.square(model.predict(queries) - actual).mean()), seconds]
                )
        ours, theirs = np.array(figures[::2]), np.array(figures[1::2])
        error = np.exp(np.log(ours[:, 0] / theirs[:, 0]).mean())
        ratios.append([error, ours[:, 1].min() / theirs[:, 1].min()])
        harness.report(name, *(f"{ratio:.2f}" for ratio in ratios[-1]))
    harness.report("mean", *(f"{ratio:.2f}" for ratio in np.mean(ratios, 0)))


def embedded_table(n_rows, length=384):
    """Return vectors around 500 topics, and a frame of them with 7 numbers and 3 categories."""
    random = np.random.default_rng(0)
    vectors = random.standard_normal((n_rows, length), np.float32)
    vectors += random.standard_normal((500, length), np.float32)[random.integers(500, size=n_rows)]
    numbers = {f"number{at}": random.normal(size=n_rows) for at in range(7)}
    levels = {f"level{at}": random.choice(list("abcde"), n_rows) for at in range(3)}
    return vectors, pl.DataFrame({"embedding": vectors, **numbers, **levels})


def vector(n_rows=200_000):
    harness.report("fit and search", "vector alone", "with 10 columns", "ratio (1.5)")
    for n_queries in 1000, 10_000:
        seconds = []
        for X, metric in zip(
            embedded_table(n_rows + n_queries), ("cosine", "euclidean"), strict=True
        ):

            def job(X=X, metric=metric):
                return NearestNeighbors(10, metric=metric).fit(X[:n_rows]).kneighbors(X[n_rows:])

            seconds.append(harness.best_time(job)[0])
        times = (f"{one:.3g} s" for one in seconds)
        harness.report(f"{n_queries:,} queries", *times, f"{seconds[1] / seconds[0]:.2f}")


CASES = {case.__name__: case for case in (text, vector)}

if __name__ == "__main__":
    warnings.simplefilter("ignore", NearkinWarning)
    harness.main(CASES)
