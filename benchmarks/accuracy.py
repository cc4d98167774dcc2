"""The Auto estimators against gradient boosting and a tuned scikit-learn k-NN.

    python benchmarks/accuracy.py [error] [tuned] [noise] [growth] [catboost] [trend] [TABLE ...]

Error is the held-out RMSE, or the root of the Brier score, as a geometric mean over three 70/30
splits. ``tuned`` runs scikit-learn's grid search, which takes many minutes on adult and diamonds.
"""

import sys
import time
import warnings
from functools import cache

import harness
import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from nearkin import AutoKNNClassifier, AutoKNNRegressor, NearkinWarning

TARGETS = {
    "ames_full": "Sale_Price",
    "attrition": "Attrition",
    "penguins": "species",
    "credit_data": "Status",
    "mlc_churn": "churn",
    "adult": "income",
    "diamonds": "price",
    "concrete": "compressive_strength",
    "abalone": "rings",
}
MORE_TARGETS = {
    "computers": "price",
    "chess": "y",
    "hotel_rates": "avg_price_per_room",
    "nycflights": "arr_delay",
    "laptops": "Price",
    "ramen": "Stars",
}
GRID = {
    "n_neighbors": [1, 2, 3, 5, 7, 10, 15, 20, 30, 40, 50, 75],
    "weights": ["uniform", "distance"],
    "p": [1, 2],
}
SPLITS = range(3)


class Split:
    """One 70/30 split of a table, with ``noise`` columns of normal draws added."""

    def __init__(self, name, seed, noise=0):
        X = pd.read_csv(harness.DATA / f"{name}.csv", keep_default_na=False, na_values=["NA"])
        y = X.pop((TARGETS | MORE_TARGETS)[name]).to_numpy()
        self.classes = y.dtype == object
        X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
        draws = np.random.default_rng(1).normal(size=(len(X), noise))
        X = X.join(pd.DataFrame(draws).add_prefix("noise"))
        parts = train_test_split(
            X, y, test_size=0.3, random_state=seed, stratify=y if self.classes else None
        )
        self.X, self.queries, self.y, self.actual = parts

    def error(self, model, queries=None):
        queries = self.queries if queries is None else queries
        if self.classes:
            misses = model.predict_proba(queries) - (self.actual[:, None] == model.classes_)
            return np.sqrt(np.square(misses).sum(1).mean())
        return np.sqrt(np.square(model.predict(queries) - self.actual).mean())


def timed(fit, *arguments):
    start = time.perf_counter()
    return fit(*arguments), time.perf_counter() - start


@cache
def auto(name, seed, max_neighbors=100, noise=0):
    """Return the error, the share of rows that 90% intervals or sets hold, and the fit time."""
    split = Split(name, seed, noise)
    kind = AutoKNNClassifier if split.classes else AutoKNNRegressor
    model, seconds = timed(kind(max_neighbors=max_neighbors).fit, split.X, split.y)
    if split.classes:
        held = model.predict_sets(split.queries)[split.actual[:, None] == model.classes_]
    else:
        low, high = model.predict_interval(split.queries).T
        held = (low <= split.actual) & (split.actual <= high)
    return split.error(model), held.mean(), seconds


@cache
def boosting(name, seed):
    split = Split(name, seed)
    kind = HistGradientBoostingClassifier if split.classes else HistGradientBoostingRegressor
    return split.error(kind(random_state=0).fit(split.X, split.y))


def grid_search(name, seed):
    """Return the error and the seconds of the search alone: the table is encoded once, before."""
    split = Split(name, seed)
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    encoder = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")), remainder=levels
    )

    def brier(model, X, y):
        return -np.square(model.predict_proba(X) - (y[:, None] == model.classes_)).sum(1).mean()

    model = KNeighborsClassifier() if split.classes else KNeighborsRegressor()
    search = GridSearchCV(model, GRID, scoring=brier if split.classes else "neg_mean_squared_error")
    seconds = timed(search.fit, encoder.fit_transform(split.X), split.y)[1]
    return split.error(search, encoder.transform(split.queries)), seconds


def geometric(values):
    return np.exp(np.log(values).mean(0))


def tables():
    return [name for name in TARGETS if name in sys.argv] or list(TARGETS)


def error():
    harness.report("table", "error over boosting's", "max_neighbors=10", "90% covers", "fit")
    ratios = []
    for name in tables():
        errors = [[auto(name, seed, most)[0] for most in (100, 10)] for seed in SPLITS]
        ratios.append(geometric(errors) / geometric([boosting(name, seed) for seed in SPLITS]))
        _, covered, seconds = zip(*(auto(name, seed) for seed in SPLITS), strict=True)
        figures = f"{np.mean(covered):.1%}", f"{min(seconds):.2g} s"
        harness.report(name, *(f"{ratio:.3f}" for ratio in ratios[-1]), *figures)
    harness.report("geometric mean", *(f"{ratio:.3f}" for ratio in geometric(ratios)), "", "")


def tuned():
    harness.report("table", "error over tuned k-NN's", "fit", "grid search")
    for name in tables():
        ours = np.array([auto(name, seed) for seed in SPLITS])
        theirs = np.array([grid_search(name, seed) for seed in SPLITS])
        ratio = geometric(ours[:, 0] / theirs[:, 0])
        harness.report(
            name, f"{ratio:.3f}", f"{ours[:, 2].min():.2g} s", f"{theirs[:, 1].min():.3g} s"
        )


def noise():
    harness.report("table", "error with 30 noise columns, over that without")
    for name in tables():
        ratios = [auto(name, seed, noise=30)[0] / auto(name, seed)[0] for seed in SPLITS]
        harness.report(name, f"{geometric(ratios):.3f}")


def growth():
    harness.report("rows of Friedman's first problem", "fit and index", "RMSE (1 is the least)")
    queries, actual = make_friedman1(5000, noise=1, random_state=1)

    def fit(X, y):
        model = AutoKNNRegressor().fit(X, y)
        model.predict(X[:1])
        return model

    fit(queries, actual)  # compile
    for n_rows in 10_000, 100_000, 1_000_000:
        model, seconds = timed(fit, *make_friedman1(n_rows, noise=1, random_state=0))
        rmse = np.sqrt(np.square(model.predict(queries) - actual).mean())
        harness.report(f"{n_rows:,}", f"{seconds:.2g} s", f"{rmse:.3f}")


def catboost_error(name, seed):
    """Return the error of CatBoost with its defaults, which takes text as categories."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    split = Split(name, seed)
    levels = list(split.X.select_dtypes("category"))
    X, queries = (
        part.astype(dict.fromkeys(levels, object)).fillna(dict.fromkeys(levels, "NA"))
        for part in (split.X, split.queries)
    )
    kind = CatBoostClassifier if split.classes else CatBoostRegressor
    peer = kind(cat_features=levels, verbose=0, allow_writing_files=False)
    return split.error(peer.fit(X, split.y), queries)


def catboost():
    harness.report("table", "error over CatBoost's")
    names, ratios = [*TARGETS, *MORE_TARGETS], []
    for name in [name for name in names if name in sys.argv] or names:
        ratios.append(geometric([auto(name, s)[0] / catboost_error(name, s) for s in SPLITS]))
        harness.report(name, f"{ratios[-1]:.3f}")
    harness.report("geometric mean", f"{geometric(ratios):.3f}")


def sales(start, stop, rate, random, n_rows=1500):
    """Return made-up sales from ``start`` to ``stop`` years into a market, and their prices."""
    years, area = random.uniform(start, stop, n_rows), random.uniform(800, 3000, n_rows)
    town = random.integers(5, size=n_rows)
    sold = pd.Timestamp("2018-01-01") + pd.to_timedelta((365.25 * years).round(), "D")
    X = pd.DataFrame({"area": area, "town": pd.Categorical(town), "sold": sold})
    return X, 150 * area * 1.08**town * (1 + rate) ** years * random.lognormal(0, 0.04, n_rows)


def trend():
    """Four years of sales, and cases 3 to 24 months after the last."""
    harness.report("yearly change in prices", "mean error", "flagged", "90% covers")
    for rate in 0.1, 0, -0.08:
        figures = []
        for random in map(np.random.default_rng, SPLITS):
            model = AutoKNNRegressor().fit(*sales(0, 4, rate, random))
            X, prices = sales(4.25, 6, rate, random)
            result = model.assess(X)
            low, high = result.intervals.T
            held = (low <= prices) & (prices <= high)
            figures.append([result.predictions / prices - 1, result.no_good_neighbour, held])
        harness.report(f"{rate:+.0%}", *(f"{mean:.1%}" for mean in np.mean(figures, (0, 2))))


CASES = {case.__name__: case for case in (error, tuned, noise, growth, catboost, trend)}

if __name__ == "__main__":
    warnings.simplefilter("ignore", NearkinWarning)
    harness.main(CASES)
