"""The command line, as whole processes: against a script, and its memory while it streams."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import DATA, best_time, compare, main, report  # isort: skip

import numpy as np
import polars as pl

NEARKIN = [sys.executable, "-m", "nearkin"]
ROWS = [int(rows) for rows in os.environ.get("NEARKIN_ROWS", "1000000,10000000").split(",")]

# What a scikit-learn user writes for the same job: tune k, print a score, write predictions.
SCRIPT = """
import sys
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

train, new = pd.read_csv(sys.argv[1]), pd.read_csv(sys.argv[2])
columns = make_column_transformer(
    (StandardScaler(), make_column_selector(dtype_include="number")),
    remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
)
search = GridSearchCV(
    make_pipeline(columns, KNeighborsRegressor()),
    {"kneighborsregressor__n_neighbors": [1, 3, 5, 7, 9, 15, 25]},
    scoring="neg_root_mean_squared_error",
    cv=KFold(5, shuffle=True, random_state=0),
).fit(train.drop(columns="price"), train["price"])
print(search.best_params_, search.best_score_)
pd.DataFrame({"prediction": search.predict(new)}).to_csv(sys.argv[3], index=False)
"""


def run(*command):
    """Run a process, and return its peak memory in MB."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        log.seek(0)
        assert status == 0, log.read().decode()
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def diamonds(folder):
    """Write four fifths of the diamonds to learn from and a fifth to price; return that fifth."""
    table = pl.read_csv(DATA / "diamonds.csv", infer_schema_length=None)
    held = np.random.default_rng(0).random(len(table)) < 0.2
    table.filter(~held).write_csv(folder / "train.csv")
    table.filter(held).drop("price").write_csv(folder / "new.csv")
    return table.filter(held)


def whole_process():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        prices = diamonds(folder)["price"]
        train, new, model, out = (folder / f for f in ("train.csv", "new.csv", "m", "out.csv"))

        def error():
            return ((pl.read_csv(out)["prediction"] - prices) ** 2).mean() ** 0.5

        def ours(*options):
            run(*NEARKIN, "fit", train, "--target", "price", "-o", model, *options)
            run(*NEARKIN, "predict", model, new, "-o", out)
            return error()

        def script():
            run(sys.executable, "-c", SCRIPT, train, new, out)
            return error()

        def check(our_error, its_error):
            report("RMSE on the new rows", f"{our_error:.0f}", f"script {its_error:.0f}")
            assert our_error < 1.02 * its_error

        compare("fit then predict, diamonds", ours, {"script": script}, check, "3x")
        ours("-k", "1,3,5,7,9,15,25")
        seconds, rmse = best_time(lambda: ours("-k", "1,3,5,7,9,15,25"))
        report("the same with the script's plain k-NN", f"{seconds:.3g} s", f"RMSE {rmse:.0f}")


def streaming():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        part = diamonds(folder).drop("price")
        model = folder / "m"
        run(*NEARKIN, "fit", folder / "train.csv", "--target", "price", "-k", 5, "-o", model)
        run(*NEARKIN, "predict", model, folder / "new.csv")  # compile
        part.write_parquet(folder / "part.parquet")
        for suffix in "csv", "parquet":
            for rows in ROWS:
                queries, out = folder / f"queries.{suffix}", folder / f"out.{suffix}"
                # Made elsewhere: a child's peak memory starts from that of its parent.
                copies = f"[{str(folder / 'part.parquet')!r}] * {rows // len(part) + 1}"
                make = f"scan_parquet({copies}).head({rows}).with_row_index('id')"
                run(
                    sys.executable,
                    "-c",
                    f"import polars; polars.{make}.sink_{suffix}({str(queries)!r})",
                )
                start = time.perf_counter()
                peak = run(*NEARKIN, "predict", model, queries, "-o", out)
                seconds = time.perf_counter() - start
                written = getattr(pl, f"scan_{suffix}")(out).select(pl.len()).collect().item()
                assert written == rows
                report(f"predict {rows:,} rows of {suffix}", f"{seconds:.3g} s", f"{peak:.0f} MB")


CASES = {"whole process": whole_process, "streaming": streaming}

if __name__ == "__main__":
    main(CASES)
