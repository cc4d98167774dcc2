"""Cross-validation folds: the one reader of ``cv``, the default folds, and two more splitters.

The default folds are shuffled, since files are often sorted, and keep every group whole. A ``cv``
that is None or a number stands for them everywhere, except that `KNNSearchCV` takes a number as
scikit-learn does.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, StratifiedKFold, check_cv
from sklearn.utils import check_random_state

from nearkin._utils.errors import Message, Setting, check_count, counted, unknown
from nearkin._utils.typing import Floats, Ints, Seed, TableLike
from nearkin.core.targets import read_groups
from nearkin.table import Column, Table
from nearkin.table.fields import parse_levels

FOLDS = 5
"""The default number of folds."""

_SMALL_GROUP = 0.02  # of the rows; such groups can be dealt out without regard to their size

Fold = tuple[Ints, Ints]
"""The training rows and the validation rows."""


class Splitter(Protocol):
    """Anything with scikit-learn's ``split`` method."""

    def split(self, X: TableLike, y: object = None, groups: Any = None) -> Iterator[Fold]:
        """Yield training and validation rows."""


@dataclass(frozen=True)
class ShuffledFolds:
    """The default folds, as a value for ``cv`` that can carry a count and a seed."""

    n_splits: int | None = None
    random_state: Seed = 0


CV = int | Literal["loo"] | Splitter | ShuffledFolds | Iterable[tuple[ArrayLike, ArrayLike]] | None
"""What a user may give as ``cv``."""


def is_loo(cv: CV) -> bool:
    """Say whether ``cv`` asks for leave-one-out."""
    return isinstance(cv, LeaveOneOut) or (isinstance(cv, str) and cv == "loo")


def read_cv(cv: CV, n_rows: int, random_state: Seed = 0) -> Splitter | ShuffledFolds:
    """Check ``cv``, and return the splitter or the default folds that it stands for."""
    if cv is None or isinstance(cv, int | Integral):
        cv = ShuffledFolds(None if cv is None else int(cv), random_state)
    if isinstance(cv, ShuffledFolds):
        if cv.n_splits is not None and not 2 <= cv.n_splits <= n_rows:
            raise ValueError(
                Message(
                    "cv must be a splitter, a list of folds, or a number of folds from 2 to the "
                    "number of rows, ",
                    Setting("n_samples", n_rows),
                    f"; got {cv.n_splits!r}.",
                )
            )
        return cv
    if isinstance(cv, str) and not is_loo(cv):
        raise unknown("cv", cv, ["loo"])
    if not (hasattr(cv, "split") or np.iterable(cv)):
        raise ValueError(
            f"cv must be a splitter, a list of folds or a number of folds; got {cv!r}."
        )
    splitter: Splitter = LeaveOneOut() if isinstance(cv, str) else check_cv(cv)
    return splitter


def count_folds(cv: CV, n_rows: int) -> int | None:
    """Return how many default folds ``cv`` asks for; None if it brings folds of its own."""
    if np.iterable(cv):  # reading a generator would use it up
        return None
    splitter = read_cv(cv, n_rows)
    return (splitter.n_splits or FOLDS) if isinstance(splitter, ShuffledFolds) else None


class _ShapedColumns(dict[object, object]):
    """A dict of columns with a ``shape``, by which scikit-learn counts its rows."""

    shape: tuple[int, int]


def countable(X: TableLike, n_rows: int) -> TableLike:
    """Return a table for a splitter, which would count a dict's columns in place of its rows."""
    if not isinstance(X, Mapping) or hasattr(X, "shape"):
        return X
    columns = _ShapedColumns(X)
    columns.shape = n_rows, len(X)
    return columns


def iter_folds(
    cv: CV,
    X: TableLike,
    n_rows: int,
    *,
    y: NDArray[Any] | None = None,
    groups: Ints | None = None,
    stratify: bool = False,
    random_state: Seed = 0,
) -> Iterator[Fold]:
    """Yield the folds of ``cv`` as row numbers. With ``stratify``, ``y`` holds class codes."""
    splitter = read_cv(cv, n_rows, random_state)
    if isinstance(splitter, ShuffledFolds):
        n_folds, labels = splitter.n_splits or FOLDS, y if stratify else None
        yield from shuffled_folds(n_rows, n_folds, groups, labels, splitter.random_state)
        return
    rows, empty = np.arange(n_rows), True
    for fold in splitter.split(countable(X, n_rows), y, groups):
        train, test = (rows[np.asarray(part)] if len(part) else rows[:0] for part in fold)
        empty = False
        yield train, test
    if empty:
        raise ValueError("cv gave no folds. If it is a generator, it has been used up.")


def make_folds(
    cv: CV, X: TableLike, y: NDArray[Any], groups: Ints | None, stratify: bool
) -> list[Fold] | None:
    """Return the list of `iter_folds`, or None for leave-one-out, which needs only one search."""
    if not is_loo(cv):
        return list(iter_folds(cv, X, len(y), y=y, groups=groups, stratify=stratify))
    if groups is not None:
        raise ValueError(
            "Leave-one-out would predict a row from its own group. Use cv=LeaveOneGroupOut(), "
            "or give the estimator exclude_same= and no groups."
        )
    return None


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
    random_state: Seed = 0,
) -> list[Fold]:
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
    order = check_random_state(random_state).permutation(n_rows)
    fold_of = np.empty(n_rows, np.int64)
    strata = np.zeros(n_rows) if labels is None else labels[order]
    fold_of[order] = deal_folds(strata, groups[order], n_folds)
    return [(rows[fold_of != at], rows[fold_of == at]) for at in range(n_folds)]


@dataclass
class Bootstrap:
    """Train on rows drawn with replacement, and validate on the rows never drawn.

    Parameters
    ----------
    n_splits : int, default=25
        How many samples to draw.
    random_state : int, RandomState or None, default=0
        Seeds the draws.

    See Also
    --------
    TimeOrder : Folds that validate on later rows.
    nearkin.KNNSearchCV : Takes a splitter as ``cv``.

    Examples
    --------
    >>> train, test = next(Bootstrap().split([[0], [1], [2], [3], [4]]))
    >>> len(train), set(train) & set(test)
    (5, set())
    """

    n_splits: int = 25
    random_state: Seed = 0

    def get_n_splits(self, X: object = None, y: object = None, groups: object = None) -> int:
        """Return the number of folds.

        Parameters
        ----------
        X, y, groups : ignored

        Returns
        -------
        int
        """
        return self.n_splits

    def split(
        self, X: TableLike, y: object = None, groups: ArrayLike | None = None
    ) -> Iterator[Fold]:
        """Yield the training and validation rows of each draw.

        Parameters
        ----------
        X : table
            Only its number of rows is used.
        y : ignored
        groups : array-like of shape (rows,), optional
            With these, whole groups are drawn.

        Yields
        ------
        train, test : ndarray of int
            The row numbers of one fold.
        """
        units = np.arange(len(Table.of(X))) if groups is None else read_groups(groups)
        count = int(units.max()) + 1
        if count < 2:
            raise ValueError(f"The bootstrap needs at least 2 rows or groups; got {count}.")
        random = check_random_state(self.random_state)
        for _ in range(check_count("n_splits", self.n_splits)):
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
    n_splits : int, default=5
        There are fewer folds if there are too few distinct times.

    See Also
    --------
    Bootstrap : Folds drawn with replacement.
    nearkin.KNNSearchCV : Takes a splitter as ``cv``.

    Examples
    --------
    >>> for train, test in TimeOrder([2021, 2019, 2020, 2020]).split([[0], [1], [2], [3]]):
    ...     print(train, test)
    [1] [2 3]
    [1 2 3] [0]
    """

    times: str | ArrayLike
    n_splits: int = 5

    def get_n_splits(
        self, X: TableLike | None = None, y: object = None, groups: object = None
    ) -> int:
        """Return the number of folds.

        Parameters
        ----------
        X : table
            It holds the column of times, if that was given by name.
        y : ignored
        groups : ignored

        Returns
        -------
        int
        """
        return sum(1 for _ in self.split(X))

    def split(
        self, X: TableLike | None, y: object = None, groups: ArrayLike | None = None
    ) -> Iterator[Fold]:
        """Yield the training and validation rows of each period, earliest first.

        Parameters
        ----------
        X : table
            It holds the column of times, if that was given by name.
        y : ignored
        groups : ignored

        Yields
        ------
        train, test : ndarray of int
            The row numbers of one fold.
        """
        given = self.times
        if not isinstance(given, str):
            times = read_times(Column.of(given))
        elif X is None:
            raise TypeError(f"The times are the column {given!r}, so the table X is needed.")
        else:
            times = read_times(Table.of(X)[given])
        if X is not None and len(times) != len(Table.of(X)):
            raise ValueError(
                f"Got {counted(len(times), 'time')} for {counted(len(Table.of(X)), 'row')}."
            )
        known = np.sort(times[~np.isnan(times)])
        distinct, firsts = np.unique(known, return_index=True)
        if len(distinct) < 2:
            raise ValueError(f"Validating by time needs 2 different times; got {len(distinct)}.")
        starts = distinct[1:]
        if len(starts) > check_count("n_splits", self.n_splits):
            wanted = len(known) * np.arange(1, self.n_splits + 1) / (self.n_splits + 1)
            starts = np.unique([starts[np.abs(firsts[1:] - row).argmin()] for row in wanted])
        for start, end in zip(starts, [*starts[1:], np.inf], strict=True):
            yield np.flatnonzero(times < start), np.flatnonzero((times >= start) & (times < end))


def read_times(column: Column) -> Floats:
    """Return dates or numbers, which may be spelt as text, as floats."""
    if column.type == "text" and column.levels.ordered:
        return np.where(column.missing(), np.nan, column.values)
    if column.type == "text":
        for kind in "number", "date":
            if reading := parse_levels(column.levels, "times", kind, None, column.counts()):
                return np.append(reading.values, np.nan).take(column.values)
        raise ValueError(
            f"Validating by time needs dates or numbers; got {column.levels.labels[0]!r}."
        )
    return column.values.astype(float)
