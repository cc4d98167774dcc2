"""Tables whose queries tie with many rows, against a table of the same shape with no large tie."""

from harness import best_time, main, report  # isort: skip

import tracemalloc
import warnings

import numpy as np
import pandas as pd

import nearkin
from nearkin.selection import KNNSearchCV

ROWS = 40_000

warnings.simplefilter("ignore", nearkin.NearkinWarning)


def complete(rows=ROWS):
    """Return a category of three levels and a number, and a target."""
    rng = np.random.default_rng(0)
    level, size = rng.integers(3, size=rows), rng.normal(size=rows)
    X = pd.DataFrame({"town": np.array(list("abc"))[level], "size": size})
    return X, level + size + rng.normal(size=rows) / 2


def with_missing(X, columns=("size",), share=0.1):
    rng = np.random.default_rng(1)
    return X.assign(**{name: X[name].mask(rng.random(len(X)) < share) for name in columns})


def versus(name, tied, untied, target="at most 3x"):
    """Print the time of a job with large ties over that of one without."""
    tied(), untied()  # compile
    slow, quick = best_time(tied)[0], best_time(untied)[0]
    report(name, f"{slow:.3g} s", f"no large tie {quick:.3g} s", f"{slow / quick:.1f}x", target)


def peak_bytes(job):
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def memory():
    nearkin.AutoKNNRegressor().fit(*complete(3000))  # compile
    for rows in (8000, 16_000, 50_000):
        X, y = complete(rows)
        tied, untied = (
            peak_bytes(lambda table=table, y=y: nearkin.AutoKNNRegressor().fit(table, y))
            for table in (with_missing(X), X)
        )
        cells = f"{tied / 1e6:.0f} MB", f"complete {untied / 1e6:.0f} MB", f"{tied / untied:.1f}x"
        report(f"Auto fit, {rows:,} rows, 10% missing", *cells, "at most 2x")


def predicting(name, make, tied, untied, y):
    first, second = make().fit(tied, y), make().fit(untied, y)
    versus(name, lambda: first.predict(tied), lambda: second.predict(untied))


def missing_values():
    X, y = complete()
    for kind in ("KNNRegressor", "AutoKNNRegressor", "KNNClassifier", "AutoKNNClassifier"):
        target = y > 1 if kind.endswith("Classifier") else y
        predicting(f"{kind}, 10% missing", getattr(nearkin, kind), with_missing(X), X, target)


def other_causes():
    X, y = complete()
    rng = np.random.default_rng(2)
    wide = X.assign(rooms=rng.integers(1, 7, ROWS), floors=rng.integers(1, 4, ROWS))
    zones = X.assign(town=[f"zone {at}" for at in rng.integers(ROWS // 4, size=ROWS)])
    copies = X.assign(size=X["size"].where(rng.random(ROWS) < 0.5, 0))
    for name, tied, untied in [
        ("several patterns", with_missing(wide, wide.columns, 0.2), wide),
        ("whole numbers", X.assign(size=X["size"].round()), X),
        ("copies of three rows", copies, X),
    ]:
        predicting(name, nearkin.KNNRegressor, tied, untied, y)
    predicting(
        "10,000 levels, 10% missing",
        lambda: nearkin.KNNRegressor(columns={"town": "category"}),
        with_missing(zones),
        zones,
        y,
    )
    model, unseen = nearkin.KNNRegressor().fit(X, y), X.assign(town="new", size=np.nan)
    versus("an unseen level alone", lambda: model.predict(unseen), lambda: model.predict(X))


def constraints():
    X, y = complete()
    X["key"] = np.random.default_rng(2).integers(ROWS // 4, size=ROWS)
    for name, value in [("exclude_same", "key"), ("before", "key"), ("within", {"key": 2000})]:
        options = {name: value, "columns": {"key": "ignore"}}
        make = lambda options=options: nearkin.KNNRegressor(**options)  # noqa: E731
        predicting(f"{name}, 10% missing", make, with_missing(X), X, y)


def other_jobs():
    X, y = complete()
    tied = with_missing(X)
    jobs = {
        "explain": lambda rows: nearkin.KNNRegressor().fit(rows, y).explain(rows),
        "tuning": lambda rows: KNNSearchCV(nearkin.KNNRegressor(), cv="loo").fit(rows, y),
        "features": lambda rows: nearkin.KNNFeatures().fit_transform(rows, y),
        "impute": lambda rows: nearkin.KNNImputer().fit_transform(
            with_missing(rows[::-1].assign(price=y), ["price"])
        ),
    }
    for name, job in jobs.items():
        versus(f"{name}, 10% missing", lambda job=job: job(tied), lambda job=job: job(X))


CASES = {
    "memory": memory,
    "missing": missing_values,
    "causes": other_causes,
    "constraints": constraints,
    "jobs": other_jobs,
}

if __name__ == "__main__":
    main(CASES)
