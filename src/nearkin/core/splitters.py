"""Splitters that scikit-learn lacks, and the reading of ``cv``."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import GroupKFold, LeaveOneOut, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state

from nearkin._utils.errors import quietly, unknown
from nearkin._utils.typing import Ints
from nearkin.core.constraints import Constraints
from nearkin.core.default_folds import FOLDS, count_folds, shuffled_folds
from nearkin.core.grouping import Grouping, group_rows
from nearkin.core.targets import read_groups
from nearkin.core.training_set import read_rows
from nearkin.models.base import NeighbourModel
from nearkin.selection.study import Study
from nearkin.table import Column, Table, TableEncoder
from nearkin.table.fields import spell

Fold = tuple[Ints, Ints]
"""The training rows and the validation rows."""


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


def is_loo(cv: Any) -> bool:
    """Say whether ``cv`` asks for leave-one-out."""
    return isinstance(cv, LeaveOneOut) or (isinstance(cv, str) and cv == "loo")


@dataclass(frozen=True)
class ShuffledFolds:
    """A ``cv`` that stands for the default folds, with another count or seed than usual."""

    n_splits: int | None = None
    random_state: int = 0


class Splits(NamedTuple):
    """The folds that a ``cv`` stands for, None for leave-one-out, and the groups kept whole."""

    folds: list[Fold] | None
    grouping: Grouping


def read_cv(
    cv: Any, estimator: Any, study: Study, groups: Any = None, shuffle: bool = True
) -> Splits:
    """Return the folds of a study's rows.

    None and a number are the default folds, which keep together the rows of one entity, copies
    and ``groups``. Without ``shuffle``, a number means what it does in scikit-learn.
    """
    n_rows, classes = len(study.actual), study.classes is not None
    groups = None if groups is None else read_groups(groups, n_rows)
    if cv is None or (shuffle and isinstance(cv, Integral)):
        cv = ShuffledFolds(None if cv is None else int(cv))
    if not isinstance(cv, ShuffledFolds):
        return Splits(make_folds(cv, study.X, study.actual, groups, classes), Grouping(groups))
    n_folds = count_folds(cv.n_splits, n_rows) or FOLDS
    grouping, labels = _group_study(estimator, study, groups), study.actual if classes else None
    return Splits(
        shuffled_folds(n_rows, n_folds, grouping.codes, labels, cv.random_state), grouping
    )


def _group_study(estimator: Any, study: Study, groups: Ints | None) -> Grouping:
    """Find entities and copies, reading the columns as the estimator would if it is nearkin's."""
    first = estimator[0] if isinstance(estimator, Pipeline) else estimator
    ours = isinstance(first, NeighbourModel | TableEncoder)
    try:
        with quietly():
            rows = read_rows(
                study.table,
                columns=first.columns if ours else None,
                constraints=Constraints.of(first if ours else None),
            )
    except (TypeError, ValueError):
        if ours:
            raise
        return Grouping(groups)  # another estimator may take input that is no table of ours
    return group_rows(rows.encoder, rows.table, rows.points, study.actual, groups)


def make_folds(cv: Any, X: Any, y: NDArray[Any], groups: Any, stratify: bool) -> list[Fold] | None:
    """Return a splitter's or a list's folds, or None for leave-one-out.

    A number means what it does in scikit-learn, but keeps ``groups`` whole.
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
    if cv is None:
        return shuffled_folds(len(y), FOLDS, groups, y if stratify else None)
    if groups is not None and isinstance(cv, Integral):
        cv = GroupKFold(cv)
    rows = np.arange(len(y))
    splits = check_cv(cv, y, classifier=stratify).split(X, y, groups)

    def numbered(part: Any) -> Ints:
        return rows[np.asarray(part)] if len(part) else rows[:0]

    folds = [(numbered(train), numbered(test)) for train, test in splits]
    if not folds:
        raise ValueError("cv gave no folds. If it is a generator, it has been used up.")
    return folds
