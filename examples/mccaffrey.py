"""The steps of McCaffrey's "Implementing k-NN Classification Using C#" (2024).

His table is not available. Without files, this runs on a synthetic table of the same shape, so
the accuracies are not his.

    python examples/mccaffrey.py [TRAIN TEST]

A file holds sex, height, age, state, income and politics, in that order if it has no header.
Lines that start with # are comments. One file with a `split` column may stand for both.
"""

import argparse

import numpy as np
import polars as pl

from nearkin import KNNClassifier, KNNSearchCV, evaluate
from nearkin.files.reading import read_table
from nearkin.selection import second_opinion

NAMES = ["sex", "height", "age", "state", "income", "politics"]
POLITICS = ["conservative", "moderate", "liberal"]
HEIGHTS = ["short", "medium", "tall"]
STATES = ["arkansas", "colorado", "delaware", "illinois"]
COLUMNS = {"sex": {"kind": "two_level", "levels": ["M", "F"]}, "height": HEIGHTS}
PERSON = {"sex": "M", "height": "tall", "age": 33, "state": "colorado", "income": 65_000}


def synthetic(rows=240):
    """Make up people whose politics follow their age, income and sex, with some noise."""
    random = np.random.default_rng(0)
    sex, age = random.choice(["M", "F"], rows), random.integers(18, 69, rows)
    income = (15_000 + 900 * age + random.normal(0, 6_000, rows)).round(-2)
    leaning = -age / 6 + income / 12_000 + (sex == "F") + random.normal(0, 0.4, rows)
    politics = np.array(POLITICS)[np.digitize(leaning, np.quantile(leaning, [0.3, 0.7]))]
    columns = sex, random.choice(HEIGHTS, rows), age, random.choice(STATES, rows), income, politics
    people = pl.DataFrame(dict(zip(NAMES, columns, strict=True)))
    return people[:200], people[200:]


def read(paths):
    tables = [read_table(path) for path in paths]
    if len(tables) == 1:
        return [tables[0].filter(split=part).drop("split") for part in ("train", "test")]
    return [t if "politics" in t.columns else pl.DataFrame(t, schema=NAMES) for t in tables]


def main(paths):
    train, test = read(paths) if paths else synthetic()
    print(f"{len(train)} training and {len(test)} test rows{'' if paths else ' (synthetic)'}\n")
    X, y = train.drop("politics"), train["politics"]
    X_test, y_test = test.drop("politics"), test["politics"]
    columns = {name: kind for name, kind in COLUMNS.items() if name in X.columns}
    model = KNNClassifier(5, scale="mccaffrey", columns=columns, classes=POLITICS).fit(X, y)
    print(model.encoder_.summary(), "\n")

    both, split = pl.concat([train, test], how="vertical_relaxed"), len(train)
    search = KNNSearchCV(
        model,
        {"n_neighbors": range(2, 7)},
        cv=[(range(split), range(split, len(both)))],
        return_train_score=True,
        refit=False,
    )
    curve = search.fit(both.drop("politics"), both["politics"]).curve_
    for k, on_train, on_test in zip(curve.ks, curve.train, curve.mean, strict=True):
        print(f"k = {k}: train accuracy {on_train:.4f}, test accuracy {on_test:.4f}")

    print("\nWith k = 5:", evaluate(model, X_test, y_test), sep="\n")
    print("\nOne new person:", model.explain(PERSON), sep="\n")
    print("\nA second opinion:", second_opinion(model, X, y, test=(X_test, y_test)), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", help="training and test files, or one with `split`")
    main(parser.parse_args().files)
