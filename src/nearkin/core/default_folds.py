"""The default folds: shuffled, since files are often sorted, with every group kept whole.

A ``cv`` that is None or a number stands for these folds everywhere, except that `KNNSearchCV` reads
a number as scikit-learn does.
"""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold
from sklearn.utils import check_random_state

from nearkin._utils.typing import Ints

FOLDS = 5
"""The default number of folds."""

_SMALL_GROUP = 0.02  # of the rows; such groups can be dealt out without regard to their size


def count_folds(cv: Any, n_rows: int) -> int | None:
    """Return how many default folds ``cv`` asks for; None if it makes the folds itself."""
    if cv is None:
        return FOLDS
    if not isinstance(cv, Integral):
        return None
    if not 2 <= int(cv) <= n_rows:
        raise ValueError(
            "cv must be a splitter, a list of folds, or a number of folds from 2 to the number of "
            f"rows, n_samples={n_rows}; got {cv!r}."
        )
    return int(cv)


def deal_folds(strata: NDArray[Any], groups: Ints, n_folds: int) -> Ints:
    """Return the fold of each of some shuffled rows, keeping groups whole and strata even."""
    firsts, codes = np.unique(groups, return_index=True, return_inverse=True)[1:]
    order = np.lexsort((firsts, strata[firsts]))
    return np.asarray((np.argsort(order) % n_folds)[codes])


def shuffled_folds(
    n_rows: int,
    n_folds: int,
    groups: Ints | None = None,
    labels: NDArray[Any] | None = None,
    random_state: Any = 0,
) -> list[tuple[Ints, Ints]]:
    """Return each fold's training and validation rows, stratified by class codes if given.

    There are fewer folds if there are fewer rows or groups.
    """
    rows = np.arange(n_rows)
    n_folds = max(2, min(n_folds, n_rows if groups is None else len(np.unique(groups))))
    if groups is None:
        stratify = labels is not None and np.bincount(labels).max() >= n_folds
        splitter = StratifiedKFold if stratify else KFold
        return list(splitter(n_folds, shuffle=True, random_state=random_state).split(rows, labels))
    if np.bincount(groups).max() > max(2, _SMALL_GROUP * n_rows):
        return list(GroupKFold(n_folds).split(rows, None, groups))
    order, homes = check_random_state(random_state).permutation(n_rows), np.empty(n_rows, np.int64)
    strata = np.zeros(n_rows) if labels is None else labels[order]
    homes[order] = deal_folds(strata, groups[order], n_folds)
    return [(rows[homes != at], rows[homes == at]) for at in range(n_folds)]
