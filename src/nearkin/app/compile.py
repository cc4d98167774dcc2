"""Compile the kernels ahead of time, by running a small job of each kind on made-up rows.

Numba compiles one function at a time in a process, so the jobs run in several processes. Each
leaves its machine code in the disk cache.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

import nearkin
from nearkin._utils.numba_internals import cache_folder
from nearkin._utils.parallel import count_threads
from nearkin._utils.progress import ProgressCallback
from nearkin._utils.typing import Floats
from nearkin.distances.terms import measure

Job = Callable[[], None]

DTYPES = ("float64", "float32", "uint8", "int8", "float16")
"""The types of number that are searched as they are, each with kernels of its own."""


def compile_kernels(
    jobs: Sequence[Job], n_jobs: int, progress: ProgressCallback = lambda done, total: None
) -> Path:
    """Run jobs from `jobs_for` in ``n_jobs`` processes, and return the cache's top folder."""
    folder = cache_folder(measure)
    TemporaryFile(dir=folder).close()  # fail before the wait, if nothing could be kept
    progress(0, len(jobs))
    with get_context("spawn").Pool(min(count_threads(n_jobs), len(jobs))) as pool:
        for done, _ in enumerate(pool.imap_unordered(_quietly, jobs), 1):
            progress(done, len(jobs))
    return folder.parents[1] if folder.name == "__pycache__" else folder.parent


def jobs_for(dtypes: Sequence[str]) -> list[Job]:
    """Return the jobs that reach the kernels for these types of number, the longest first."""
    dtypes = list(dict.fromkeys(["float64", *dtypes]))  # a mixed table is always float64
    by_dtype = [partial(job, dtype) for job in (_scan, _brute_force) for dtype in dtypes]
    return [*by_dtype, _tables, _panels, _images, _other_indexes]


def _quietly(job: Job) -> None:
    with warnings.catch_warnings(action="ignore", category=nearkin.NearkinWarning):
        job()


def _rows(count: int, width: int, dtype: str) -> NDArray[Any]:
    """Return positive numbers below 100, of three intrinsic dimensions."""
    random = np.random.default_rng(0)
    return (random.random((count, 3)) @ random.random((3, width)) * 33).astype(dtype)


def _scan(dtype: str) -> None:
    """Build and search the tree, with and without a projection, and the flat scan."""
    for count, width in (3000, 4), (6000, 512):
        rows = _rows(count, width, dtype)
        model = nearkin.NearestNeighbors(algorithm="scan" if width > 4 else "kd_tree").fit(rows)
        model.algorithm_  # noqa: B018 (it builds the index that endless queries would repay)
        model.kneighbors(rows[:10])
    nearkin.NearestNeighbors(metric="inner_product", algorithm="scan").fit(rows[:9]).kneighbors()
    nearkin.NearestNeighbors(algorithm="flat").fit(rows[:9]).kneighbors()


def _brute_force(dtype: str) -> None:
    """Measure every row, with and without the filter, and explain an answer."""
    rows = _rows(6000, 32, dtype)
    for metric, count in ("euclidean", 100), ("inner_product", 100), ("cosine", len(rows)):
        model = nearkin.KNNRegressor(metric=metric, algorithm="direct", scale="zscore")
        model.fit(rows[:count], np.arange(count) / 2).predict(rows[:100])
        str(model.explain(rows[:2]))


def _tables() -> None:
    """Fit, judge and use each kind of model, on a table with categories and missing values."""
    random = np.random.default_rng(0)
    numbers: Floats = random.standard_normal((400, 3))
    values = np.sin(3 * numbers[:, 0]) * numbers[:, 1] + numbers[:, 2] + 10
    table: dict[str, Any] = {f"x{at}": column.copy() for at, column in enumerate(numbers.T)}
    table["x2"][::9], table["group"] = np.nan, random.choice(["a", "b", "c"], len(values))
    classes = np.digitize(values, [9.5, 10.5])
    regressors = nearkin.AutoKNNRegressor, nearkin.KNNRegressor
    classifiers = nearkin.AutoKNNClassifier, nearkin.KNNClassifier
    for estimators, y in (regressors, values), (classifiers, classes), (classifiers, values > 10):
        for estimator in estimators:
            model: Any = estimator().fit(table, y)
            model.predict(table)
            str(model.explain({name: column[:2] for name, column in table.items()}))
        nearkin.evaluate(model, table, y)
        grid = {"n_neighbors": [1, 5], "weights": ["uniform", "distance", "triangular"]}
        nearkin.KNNSearchCV(model, grid).fit(table, y)
    nearkin.KNNClassifier().fit(table, np.arange(len(values)) // 2).predict(table)  # many classes
    nearkin.KNNImputer().fit_transform(table)
    columns = {"place": {"kind": "place", "from": ["x1", "x2"]}}
    for options in None, columns:  # with a missing number, and with a missing place
        nearkin.NearestNeighbors(p=3, columns=options).fit(table).kneighbors()
    for algorithm in "direct", "cover_tree":
        complete = {name: table[name] for name in ("x0", "x1", "group")}
        search = nearkin.NearestNeighbors(match=["group"], algorithm=algorithm).fit(complete)
        search.kneighbors(complete)
    with TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.nearkin"))
        nearkin.load(path).predict(table)


def _panels() -> None:
    """Fit an Auto model on entities that have many rows each."""
    x = np.random.default_rng(0).random(1200) / 100 + np.arange(1200) // 40
    table = {"entity": np.arange(1200) // 40, "x": x}
    model = nearkin.AutoKNNRegressor(columns={"entity": {"kind": "identifier", "entity": True}})
    model.fit(table, np.sin(x)).predict(table)


def _images() -> None:
    for dtype in DTYPES[:3]:
        images = _rows(60, 64, dtype)
        for metric in "tangent", "distortion":
            model = nearkin.NearestNeighbors(metric=metric, metric_params={"shape": (8, 8)})
            model.fit(images).kneighbors(images[:2])


def _other_indexes() -> None:
    for dtype in DTYPES[:2]:
        rows = sparse.csr_array(_rows(100, 8, dtype))
        for algorithm in "auto", "direct":
            nearkin.NearestNeighbors(algorithm=algorithm).fit(rows).kneighbors(rows[:2])
