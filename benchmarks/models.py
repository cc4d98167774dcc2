"""The estimators, from a raw table to an answer, against scikit-learn."""

from harness import DATA, best_time, compare, main, report  # isort: skip

import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from nearkin import KNNClassifier, KNNRegressor, NearkinWarning, sample_path

QUERIES = 10_000
CALLS = 200

warnings.simplefilter("ignore", NearkinWarning)


def split(name, target):
    """Return training rows, their targets, and 10,000 other rows."""
    table = pd.read_csv(DATA / f"{name}.csv").sample(frac=1, random_state=0)
    X, y = table.drop(columns=target), table[target]
    return X[QUERIES:], y[QUERIES:], X[:QUERIES]


def pipeline(n_jobs=-1):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    levels = make_pipeline(
        SimpleImputer(strategy="most_frequent"),
        OneHotEncoder(handle_unknown="ignore", sparse_output=False, dtype=np.float32),
    )
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (levels, make_column_selector(dtype_exclude="number")),
    )
    return make_pipeline(columns, KNeighborsClassifier(10, n_jobs=n_jobs))


def agree(least):
    """Check predictions. The two differ by design on ties, gaps and unseen levels."""

    def check(ours, theirs):
        assert np.mean(np.ravel(ours) == np.ravel(theirs)) >= least

    return check


def raw_frame():
    X, y, queries = split("adult", "income")
    compare(
        "raw adult frame, fit and predict",
        lambda: KNNClassifier(10).fit(X, y).predict(queries),
        {"scikit-learn": lambda: pipeline().fit(X, y).predict(queries)},
        agree(0.97),
        "8x",
    )


def row_by_row(name, ours, peers, rows, least):
    def calls(model):
        return lambda: [model.predict(row) for row in rows]

    jobs = {peer: calls(model) for peer, model in peers.items()}
    compare(f"{len(rows)} calls of one row: {name}", calls(ours), jobs, agree(least), "10x")


def one_row_of_an_array():
    rng = np.random.default_rng(0)
    for n_rows, width in ((1_000, 4), (10_000, 8), (10_000, 32)):
        X, y = rng.normal(size=(n_rows, width)), rng.integers(0, 2, n_rows)
        ours = KNNClassifier(scale=None).fit(X, y)
        peers = {"scikit-learn": KNeighborsClassifier().fit(X, y)}
        row_by_row(f"{n_rows:,} x {width}", ours, peers, rng.normal(size=(CALLS, 1, width)), 1)


def one_row_of_a_frame():
    X, y, queries = split("adult", "income")
    rows = [queries[at : at + 1] for at in range(CALLS)]
    peers = {"scikit-learn": pipeline(n_jobs=None).fit(X, y)}
    row_by_row("adult frame", KNNClassifier(10).fit(X, y), peers, rows, 0.95)


SCRIPT = """
import pandas as pd
from {module} import {name}
table = pd.read_csv({path!r}).dropna()
X = table.select_dtypes("number")
print(*{name}({arguments}).fit(X[9:], table["species"][9:]).predict(X[:9]))
"""


def first_answer():
    def process(module, name, arguments=""):
        path = str(sample_path("penguins"))
        script = SCRIPT.format(module=module, name=name, arguments=arguments, path=path)
        return lambda: subprocess.check_output([sys.executable, "-c", script])

    ours = process("nearkin", "KNNClassifier", "scale=None")
    ours()  # compile, and leave the machine code on disk
    seconds, answer = best_time(ours)
    peer, expected = best_time(process("sklearn.neighbors", "KNeighborsClassifier"))
    assert answer == expected
    cells = f"{seconds:.3g} s", f"scikit-learn {peer:.3g} s", f"{seconds / peer:.2f}x its time"
    report("a second process's first answer", *cells, "at most 1.5x")


def explain():
    tables = (("adult", "income", KNNClassifier(10)), ("diamonds", "price", KNNRegressor(10)))
    for name, target, model in tables:
        X, y, queries = split(name, target)
        model.fit(X, y)

        def whole(model=model, queries=queries):
            told = model.explain(queries)
            return told, told.shares, told.comparables, told.rest  # these are made on first use

        whole()
        predicting, expected = best_time(lambda m=model, rows=queries: m.predict(rows))
        seconds, (told, *_) = best_time(whole)
        assert np.array_equal(told.predictions, expected)
        cells = f"{seconds:.3g} s", f"predict {predicting:.3g} s"
        ratio = f"{seconds / predicting:.1f}x its time"
        report(f"explain {QUERIES:,} rows of {name}", *cells, ratio, "at most 5x")


CASES = {
    "raw frame": raw_frame,
    "one row of an array": one_row_of_an_array,
    "one row of a frame": one_row_of_a_frame,
    "first answer": first_answer,
    "explain": explain,
}

if __name__ == "__main__":
    main(CASES)
