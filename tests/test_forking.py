"""Polars' thread pool does not survive a fork, so only its own users may be led into it."""

import os
import subprocess
import sys

import pytest

WORK = """
import warnings
import numpy as np, pandas as pd
import nearkin
from nearkin.selection import evaluate

warnings.simplefilter("ignore")
rng = np.random.default_rng(0)
frame = pd.DataFrame({
    "id": [f"case {at}" for at in range(3000)],
    "town": rng.choice(["Bern", "Basel", None], 3000),
    "sold": pd.date_range("2020-01-01", periods=3000),
    "area": np.where(rng.random(3000) < 0.1, np.nan, rng.random(3000)),
})
y = rng.random(3000)

def work():
    for X in frame, frame[["town", "area"]].to_numpy(), frame.to_dict("list"):
        model = nearkin.KNNRegressor().fit(X, y)
        assert len(set(model.explain(X, top=2).to_frame()["query"].to_list())) == 3000
        assert len(nearkin.KNNImputer().fit(X).impute(X).audit)
        assert len(nearkin.KNNFeatures().fit_transform(X, y)) == 3000
    result = evaluate(model, frame, y)
    assert len(result.to_frame()) and len(result.predictions.to_frame())
"""


def run(script):
    subprocess.run([sys.executable, "-c", WORK + script], check=True, timeout=300)


def test_pandas_and_array_users_never_load_polars():
    run("work(); import sys; assert 'polars' not in sys.modules")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_pandas_users_can_fork_after_polars_has_started_its_threads():
    run("""
import multiprocessing, polars as pl
pl.DataFrame({"x": y}).sort("x").unique()
work()
child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
child.start()
child.join(60)
assert child.exitcode == 0
""")
