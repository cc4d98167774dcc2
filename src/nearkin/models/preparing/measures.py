"""What the parts of this folder share: targets, measures of a neighbourhood, and progress."""

from collections.abc import Callable
from threading import Lock
from typing import Any

import numpy as np

from nearkin.distances.points import Floats, Points
from nearkin.errors import unknown
from nearkin.models.casebase import Casebase, Progress
from nearkin.models.targets import read_labels, read_values
from nearkin.models.votes import ClassVoter, MeanVoter

TASKS = ("auto", "classification", "regression")

_MOST_NUMBERED_CLASSES = 10


def read_target(y: Any, task: str) -> ClassVoter | MeanVoter:
    """Return a plain voter on ``y``. With the task ``"auto"``, `holds_classes` says which."""
    if task not in TASKS:
        raise unknown("task", task, TASKS)
    if task == "regression" or (task == "auto" and not holds_classes(y)):
        return MeanVoter(targets=np.column_stack([read_values(y)]))
    labels, classes = read_labels(y, strict=False)
    return ClassVoter(labels=labels, classes=classes)


def holds_classes(y: Any, most: int = _MOST_NUMBERED_CLASSES) -> bool:
    """Guess whether a target holds classes: labels, or at most ``most`` repeated whole numbers.

    >>> holds_classes(["a", "b"]), holds_classes([1, 2, 3] * 2), holds_classes([1, 2, 3])
    (True, True, False)
    """
    cells = np.asarray(y)
    if (cells.ndim == 2 and cells.shape[1] > 1) or cells.dtype.kind in "mM":
        return False
    if str(getattr(y, "dtype", "")) == "category" or cells.dtype.kind not in "fiuO":
        return True
    if not cells.ndim or any(isinstance(cell, str | bool) for cell in cells.ravel()[:1]):
        return True
    distinct = np.unique(cells if cells.dtype.kind in "iu" else read_values(y))
    few = len(distinct) <= min(most, max(2, len(cells) // 2))
    return few and not (distinct % 1).any()


def with_powers(voter: MeanVoter) -> MeanVoter:
    """Return a voter whose answers `moments` can read."""
    targets = voter.targets
    centred = targets - np.median(targets, axis=0)  # or a large offset would drown the spread
    return voter.using(targets=np.hstack([targets, centred, centred**2]))


def moments(answers: Floats) -> tuple[Floats, Floats]:
    """Return the neighbours' mean and standard deviation, with outputs in the last axis."""
    means, centred, squares = np.split(answers, 3, axis=-1)
    variances = squares - centred**2
    return means, np.sqrt(np.where(variances < 1e-14 * squares, 0, variances))


def gap_allowance(base: Casebase, queries: Points) -> Floats:
    """Return what scales each query's distances up from the columns that it has to all of them."""
    if base.expanded or queries.is_sparse:  # neither can hold a gap
        return np.ones(queries.n_rows)
    return base.gap_allowance(base.encoder.notes(queries)[0])


def tracker(progress: Callable[[int, int], object] | None, total: int) -> Progress:
    """Return a function that adds up counts from any thread and calls ``progress(done, total)``."""
    if progress is None:
        return None
    done, lock = 0, Lock()

    def advance(count: int) -> None:
        nonlocal done
        with lock:
            done += count
            progress(done, total)

    return advance
