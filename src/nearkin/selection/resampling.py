"""Splitters that scikit-learn lacks, and the reading of ``cv``."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, StratifiedKFold, check_cv
from sklearn.utils import check_random_state

from nearkin.distances.points import Ints
from nearkin.errors import unknown
from nearkin.models.targets import read_groups
from nearkin.table import Column, Table
from nearkin.table.fields import spell

Fold = tuple[Ints, Ints]
"""The training rows and the validation rows."""

FOLDS = 5
"""The default number of folds."""


@dataclass
class Bootstrap:
    """Train on rows drawn with replacement, and validate on the rows never drawn.

    Parameters
    ----------
    n_splits : int, default 25
    random_state : int, RandomState or None, default 0

    Examples
    --------
    >>> train, test = next(Bootstrap().split([[0], [1], [2], [3], [4]]))
    >>> len(train), set(train) & set(test)
    (5, set())
    """

    n_splits: int = 25
    random_state: Any = 0

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds."""
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Fold]:
        """Yield training and validation rows. With ``groups``, whole groups are drawn."""
        units = np.arange(len(Table.of(X))) if groups is None else read_groups(groups)
        count = int(units.max()) + 1
        if count < 2:
            raise ValueError(f"The bootstrap needs at least 2 rows or groups; got {count}.")
        random = check_random_state(self.random_state)
        for _ in range(self.n_splits):
            drawn = np.ones(count, int)
            while drawn.all():
                drawn = np.bincount(random.randint(count, size=count), minlength=count)
            yield np.repeat(np.arange(len(units)), drawn[units]), np.flatnonzero(drawn[units] == 0)


@dataclass(eq=False)
class TimeOrder:
    """Validate on later rows than those trained on, whatever order the rows are in.

    The rows are cut into ``n_splits + 1`` periods of about equal size, never within one time.
    Each period but the first is predicted from all the earlier ones. A row with no time is unused.

    Parameters
    ----------
    times : str or array-like of shape (rows,)
        Dates or numbers, or the name of the column that holds them.
    n_splits : int, default 5
        There are fewer folds if there are too few distinct times.

    Examples
    --------
    >>> for train, test in TimeOrder([2021, 2019, 2020, 2020]).split([[0], [1], [2], [3]]):
    ...     print(train, test)
    [1] [2 3]
    [1 2 3] [0]
    """

    times: Any
    n_splits: int = 5

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds."""
        return sum(1 for _ in self.split(X))

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Fold]:
        """Yield training and validation rows."""
        named = isinstance(self.times, str)
        times = read_times(Table.of(X)[self.times] if named else Column.of(self.times))
        if X is not None and len(times) != len(Table.of(X)):
            raise ValueError(f"There are {len(times)} times for {len(Table.of(X))} rows.")
        known = np.sort(times[~np.isnan(times)])
        distinct, firsts = np.unique(known, return_index=True)
        if len(distinct) < 2:
            raise ValueError(f"Validating by time needs 2 different times; got {len(distinct)}.")
        starts = distinct[1:]
        if len(starts) > self.n_splits:
            wanted = len(known) * np.arange(1, self.n_splits + 1) / (self.n_splits + 1)
            starts = np.unique([starts[np.abs(firsts[1:] - row).argmin()] for row in wanted])
        for start, end in zip(starts, [*starts[1:], np.inf], strict=True):
            yield np.flatnonzero(times < start), np.flatnonzero((times >= start) & (times < end))


def read_times(column: Column) -> NDArray[Any]:
    """Return dates or numbers, which may be spelt as text, as floats."""
    if column.type == "text" and column.levels.ordered:
        return np.where(column.gaps(), np.nan, column.values)
    if column.type == "text":
        for kind in "number", "date":
            if reading := spell(column.levels, "times", kind, None, column.counts()):
                return np.append(reading.values, np.nan).take(column.values)
        raise ValueError(
            f"Validating by time needs dates or numbers; got {column.levels.labels[0]!r}."
        )
    return column.values.astype(float)


def deal_folds(strata: NDArray[Any], groups: Ints, n_folds: int) -> Ints:
    """Return the fold of each of some shuffled rows, keeping groups whole and strata even."""
    firsts, codes = np.unique(groups, return_index=True, return_inverse=True)[1:]
    order = np.lexsort((firsts, strata[firsts]))
    return np.asarray((np.argsort(order) % n_folds)[codes])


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


def is_loo(cv: Any) -> bool:
    """Say whether ``cv`` asks for leave-one-out."""
    return isinstance(cv, LeaveOneOut) or (isinstance(cv, str) and cv == "loo")


def make_folds(cv: Any, X: Any, y: NDArray[Any], groups: Any, stratify: bool) -> list[Fold] | None:
    """Return the folds that ``cv`` stands for, or None for leave-one-out.

    None is five shuffled folds, since files are often sorted. A number means what it does in
    scikit-learn. Both keep ``groups`` whole.
    """
    groups = None if groups is None else read_groups(groups, len(y))
    if isinstance(cv, str) and cv != "loo":
        raise unknown("cv", cv, ["loo"])
    if is_loo(cv):
        if groups is not None:
            raise ValueError(
                "Leave-one-out would predict a row from its own group. Use cv=LeaveOneGroupOut(), "
                "or give the estimator exclude_same= and no groups."
            )
        return None
    if groups is not None and (cv is None or isinstance(cv, Integral)):
        cv = GroupKFold(min(5, groups.max() + 1) if cv is None else cv)
    elif cv is None:
        count = min(5, len(y))
        stratify = stratify and np.bincount(y).max() >= count
        cv = (StratifiedKFold if stratify else KFold)(count, shuffle=True, random_state=0)
    rows = np.arange(len(y))
    splits = check_cv(cv, y, classifier=stratify).split(X, y, groups)

    def numbered(part: Any) -> Ints:
        return rows[np.asarray(part)] if len(part) else rows[:0]

    folds = [(numbered(train), numbered(test)) for train, test in splits]
    if not folds:
        raise ValueError("cv gave no folds. If it is a generator, it has been used up.")
    return folds
