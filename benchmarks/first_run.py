"""The wait for the compiler: a process with an empty cache, over the same process again."""

from harness import main, report  # isort: skip

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from nearkin import sample_path

ARRAY = """
import numpy as np
from nearkin import KNNClassifier
X = np.random.default_rng(0).random((200, 8))
print(KNNClassifier().fit(X, X[:, 0] > 0.5).predict(X))
"""
COMMAND = "from nearkin.cli import main; main()"


def twice(name, arguments, target):
    with TemporaryDirectory() as folder:
        lines = Path(sample_path("ames")).read_text().splitlines(keepends=True)
        Path(folder, "sales.csv").write_text("".join(lines[:1001]))
        environment = os.environ | {"NUMBA_CACHE_DIR": folder}
        environment.pop("NUMBA_CACHE_LOCATOR_CLASSES", None)
        run = partial(subprocess.run, cwd=folder, env=environment, check=True, capture_output=True)
        seconds, outputs = [], set()
        for _ in range(2):
            start = time.perf_counter()
            outputs.add(run([sys.executable, "-c", *arguments]).stdout)
            seconds.append(time.perf_counter() - start)
    assert len(outputs) == 1
    first, second = seconds
    report(name, f"{first:.1f} s", f"{second:.1f} s", f"{first / second:.1f}x", target)


JOBS = {
    "a 200-row array": ([ARRAY], "3x"),
    "nearkin fit, 1,000 rows": ([COMMAND, "fit", "sales.csv", "--target", "Sale_Price"], "5x"),
    "nearkin compile": ([COMMAND, "compile"], ""),
}
CASES = {name: partial(twice, name, *job) for name, job in JOBS.items()}

if __name__ == "__main__":
    main(CASES, warm=False)
