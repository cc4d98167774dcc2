"""Imputation, neighbour features and the local outlier factor, against scikit-learn."""

from harness import DATA, compare, main, report  # isort: skip

import time
import tracemalloc
import warnings

import numpy as np
import pandas as pd
from sklearn import impute, neighbors
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nearkin import KNNFeatures, KNNImputer, NearestNeighbors, NearkinWarning
from nearkin.models import outlier_scores

KS = [1, 5, 10, 25, 50]

warnings.simplefilter("ignore", NearkinWarning)


def diamonds():
    return pd.read_csv(DATA / "diamonds.csv").select_dtypes("number").astype(float)


def related(rows, width, factors=5):
    """Return columns that share a few factors, so that each says something of the others."""
    random = np.random.default_rng(0)
    shared = random.normal(size=(rows, factors)) @ random.normal(size=(factors, width))
    return shared + random.normal(size=shared.shape) / 2


def with_gaps(table):
    return pd.DataFrame(table).mask(np.random.default_rng(1).random(table.shape) < 0.1)


def imputing(name, whole, target, no_worse):
    """Errors are root mean squares over the gaps, in standard deviations of each column."""
    whole, gappy = np.asarray(whole), with_gaps(whole).to_numpy()

    def peer():
        scaler = StandardScaler().fit(gappy)
        return scaler.inverse_transform(impute.KNNImputer().fit_transform(scaler.transform(gappy)))

    def check(*filled):
        misses = [((table - whole) / whole.std(0))[np.isnan(gappy)] for table in filled]
        ours, theirs = (np.sqrt(np.mean(miss**2)) for miss in misses)
        aim = "no higher" if no_worse else ""
        report(f"{name}: error", f"{ours:.3f}", f"scikit-learn {theirs:.3f}", "", aim)
        assert ours <= (theirs if no_worse else 1.0)  # 1 is the error of the column's mean

    compare(name, lambda: KNNImputer().fit_transform(gappy), {"scikit-learn": peer}, check, target)


def mixed(rows):
    table = pd.DataFrame(related(rows, 10, 3)).add_prefix("x")
    for name, levels in ("x7", 2), ("x8", 5), ("x9", 12):
        table[name] = pd.qcut(table[name], levels, list("abcdefghijkl"[:levels])).cat.as_unordered()
    return with_gaps(table)


def million(rows=1_000_000):
    """Count what NumPy and Python allocate, result included; compiled loops allocate nothing."""
    KNNImputer().fit_transform(mixed(5000))
    table = mixed(rows)
    size, start = table.memory_usage(deep=True).sum(), time.perf_counter()
    tracemalloc.start()
    filled = KNNImputer().fit_transform(table)
    peak, seconds = tracemalloc.get_traced_memory()[1], time.perf_counter() - start
    tracemalloc.stop()
    assert not filled.isna().any(axis=None)
    memory = f"peak {peak / 1e6:.0f} MB beside a table of {size / 1e6:.0f} MB"
    report(f"impute {rows:,} x 10 mixed", f"{seconds:.3g} s", memory, f"{peak / size:.1f}x", "4x")


def features(name, X, y):
    folds = KFold(5, shuffle=True, random_state=0)
    maker = KNNFeatures(KS, cv=folds)

    def peer():
        models = (
            make_pipeline(StandardScaler(), neighbors.KNeighborsRegressor(k, n_jobs=-1)) for k in KS
        )
        return np.column_stack([cross_val_predict(model, X, y, cv=folds) for model in models])

    def check(ours, theirs):
        means = ours[:, [name.endswith("mean") for name in maker.get_feature_names_out()]]
        assert np.isclose(means, theirs).mean() > 0.9  # they differ where rows tie

    peers = {"cross_val_predict": peer}
    compare(f"features, five k, {name}", lambda: maker.fit_transform(X, y), peers, check, "20x")


def features_of_diamonds():
    table = diamonds()
    features("diamonds", table.drop(columns="price").to_numpy(), table["price"].to_numpy())


def features_of_wide_rows(rows=50_000):
    X = np.random.default_rng(0).normal(size=(rows, 32))
    features(f"{rows:,} x 32", X, X[:, 0] * X[:, 1])


def outliers(rows=100_000):
    X = np.random.default_rng(0).normal(size=(rows, 32))
    peer = neighbors.LocalOutlierFactor(n_jobs=-1)
    compare(
        f"local outlier factor, {rows:,} x 32",
        lambda: outlier_scores(NearestNeighbors().fit(X)).factor,
        {"scikit-learn": lambda: -peer.fit(X).negative_outlier_factor_},
        np.testing.assert_allclose,
        "5x",
    )


CASES = {
    "impute-diamonds": lambda: imputing("impute diamonds", diamonds(), "30x", True),
    "impute-patterns": lambda: imputing("impute 20,000 x 30", related(20_000, 30), "10x", False),
    "impute-million": million,
    "features-diamonds": features_of_diamonds,
    "features-wide": features_of_wide_rows,
    "outliers": outliers,
}

if __name__ == "__main__":
    main(CASES)
