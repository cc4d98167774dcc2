"""How often 90% intervals and class sets hold the truth, and how well probabilities are calibrated.

    python benchmarks/calibration.py [NAME ...] [--rows N] [--folds K]

Every row of a table is predicted once, by an Auto model of the other folds. A made-up table is
drawn afresh for each fold, with new cases to predict. ``--rows`` samples the larger tables. The run
fails if an interval's coverage is outside 87 to 94%, or a class's is clearly below 90%.
"""

import argparse
import sys
import warnings

import harness
import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import binom
from sklearn.model_selection import KFold

from nearkin import AutoKNNClassifier, AutoKNNRegressor, NearkinWarning
from nearkin.files.reading import read_table

VALUES = {
    "ames": "Sale_Price",
    "ames_full": "Sale_Price",
    "diamonds": "price",
    "concrete": "compressive_strength",
    "abalone": "rings",
    "computers": "price",
    "hotel_rates": "avg_price_per_room",
    "nycflights": "arr_delay",
    "laptops": "Price",
    "ramen": "Stars",
    "mls": "Close Price",
}
CLASSES = {
    "attrition": "Attrition",
    "staff": "Attrition",
    "penguins": "species",
    "credit_data": "Status",
    "mlc_churn": "churn",
    "adult": "income",
    "chess": "y",
    "people_no_height": "politics",
}
COVERED = 0.87, 0.94
TAILS = (0, 0.005), (0.005, 0.02), (0.02, 0.05)
BINS = 10
NEW_CASES = 2000


def read(name, target):
    if name == "mls":
        X = read_table(harness.DATA / "mls.xlsx").drop("List Price", "Price/SqFt").to_pandas()
    else:
        X = pd.read_csv(harness.DATA / f"{name}.csv", keep_default_na=False, na_values=["NA"])
    if name in VALUES:
        X[target] = pd.to_numeric(X[target], errors="coerce")
    return X.dropna(subset=target)


def table_folds(name, target, options):
    """Yield the training rows, their targets, the new cases and theirs."""
    X = read(name, target)
    X = X.sample(min(options.rows or len(X), len(X)), random_state=0)
    y = X.pop(target).to_numpy()
    for train, test in KFold(options.folds).split(X):
        yield X.iloc[train], y[train], X.iloc[test], y[test]


def normal(random, n_rows):
    return pd.DataFrame(random.normal(size=(n_rows, 3)), columns=["a", "b", "c"])


def repeats(random, new):
    """Four visits a patient, each patient with a level of their own; the new cases are others."""
    X = normal(random, 500).assign(patient_id=[f"P{at + 500 * new}" for at in range(500)])
    y = np.repeat(X.a.to_numpy() + random.normal(size=500), 4) + random.normal(0, 0.1, 2000)
    return X.loc[X.index.repeat(4)], y


def drift(random, new):
    """Prices that grow 10% a year for four years; the new cases are 3 to 12 months later."""
    years = random.uniform(*((4.25, 5) if new else (0, 4)), 2000)
    X = normal(random, 2000)
    X["sold"] = pd.Timestamp("2020-01-01") + pd.to_timedelta((365 * years).round(), "D")
    return X, 2e5 * 1.1**years * np.exp(0.25 * X.a.to_numpy() + random.normal(0, 0.05, 2000))


def counts(random, new):
    X = normal(random, 2000)
    return X, random.poisson(np.exp(0.7 * X.a))


def costs(random, new):
    """Mostly 0, and otherwise skewed."""
    X = normal(random, 2000)
    return X, (random.random(2000) < expit(X.a.to_numpy() - 1)) * random.lognormal(7, 1, 2000)


def thirty_rows(random, new):
    X = normal(random, NEW_CASES if new else 30)
    return X, X.a.to_numpy() + random.normal(0, 0.5, len(X))


def rare_class(random, new):
    """One class of three has 1% of the rows."""
    y = random.choice(3, 4000, p=[0.6, 0.39, 0.01])
    return normal(random, 4000) + np.array([[0, 0, 0], [2, 0, 0], [0, 1.5, 0]])[y], y


MADE_UP = {draw.__name__: draw for draw in (repeats, drift, counts, costs, thirty_rows, rare_class)}


def folds(name, options):
    if name not in MADE_UP:
        return table_folds(name, (VALUES | CLASSES)[name], options)
    random, draw = np.random.default_rng(0), MADE_UP[name]
    few_cases = draw in (thirty_rows, repeats)  # so that one table's coverage is mostly luck
    draws = options.folds * (8 if few_cases else 1)
    return ((*draw(random, False), *draw(random, True)) for _ in range(draws))


def intervals(name, options):
    """Print a row about the intervals, and return whether they cover as they should."""
    parts = []
    for X, y, cases, actual in folds(name, options):
        result = AutoKNNRegressor().fit(X, y).assess(cases)
        parts.append((actual, *result.intervals.T, result.no_good_neighbour))
    actual, low, high, far = map(np.concatenate, zip(*parts, strict=True))
    covered = np.mean((low <= actual) & (actual <= high))
    negative = f"{np.mean(low < 0):.1%}" if actual.min() >= 0 else ""
    width = f"{np.median(high - low) / actual.std():.2f}"
    harness.report(name, f"{covered:.1%}", width, negative, f"{far.mean():.1%}")
    return COVERED[0] <= covered <= COVERED[1]


def class_sets(name, options):
    """Print a row about the sets and probabilities, and return whether each class is covered."""
    parts = []
    for X, y, cases, actual in folds(name, options):
        model = AutoKNNClassifier().fit(X, y)
        result = model.assess(cases)
        parts.append((actual[:, None] == model.classes_, result.class_sets, result.values))
    truth, sets, chances = map(np.concatenate, zip(*parts, strict=True))
    held, sizes = (truth & sets).sum(0), truth.sum(0)
    bins = np.minimum(chances * BINS, BINS - 1).astype(int).ravel()
    error = abs(np.bincount(bins, (chances - truth).ravel())).sum() / chances.size
    tails = ((chances >= low) & (chances < high) for low, high in TAILS)
    harness.report(
        name,
        f"{held.sum() / sizes.sum():.1%}",
        f"{(held / sizes).min():.1%}",
        f"{sets.sum(1).mean():.2f}",
        f"{error:.3f}",
        *(f"{truth[tail].sum()} / {chances[tail].sum():.1f}" for tail in tails),
    )
    return (held >= binom.ppf(0.01, sizes, COVERED[0])).all()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="tables to run; all by default")
    parser.add_argument("--rows", type=int, help="sample this many rows of a larger table")
    parser.add_argument("--folds", type=int, default=5)
    options = parser.parse_args()
    known, classes = [*VALUES, *CLASSES, *MADE_UP], [*CLASSES, "rare_class"]
    if unknown := set(options.names) - set(known):
        parser.error(f"unknown table {min(unknown)}; choose from {', '.join(known)}")
    names = options.names or known

    harness.report("table", "90% covers", "median width, in SDs", "below 0", "flagged far")
    failed = [name for name in names if name not in classes and not intervals(name, options)]
    tails = (f"happened / expected at {low:.1%} to {high:.1%}" for low, high in TAILS)
    harness.report("table", "90% covers", "worst class", "set size", "calibration error", *tails)
    failed += [name for name in names if name in classes and not class_sets(name, options)]
    if failed:
        sys.exit(f"Coverage is off target on: {', '.join(failed)}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", NearkinWarning)
    main()
