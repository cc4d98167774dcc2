"""Folds for making features: cut without the target, and checked for every way to leak it."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import model_selection

from nearkin._utils.typing import Ints
from nearkin.core.default_folds import FOLDS, count_folds, shuffled_folds
from nearkin.core.targets import read_groups

_STRATIFIED = (
    model_selection.StratifiedKFold,
    model_selection.StratifiedGroupKFold,
    model_selection.StratifiedShuffleSplit,
    model_selection.RepeatedStratifiedKFold,
)


def blind_folds(
    cv: Any, X: Any, n_rows: int, groups: Any, random_state: Any
) -> Iterator[tuple[Ints, Ints]]:
    """Yield the rows that lend their targets and the rows that get features, fold by fold."""
    rows, seen = np.arange(n_rows), np.zeros(n_rows, bool)
    units = rows if groups is None else read_groups(groups, n_rows)
    what = "row" if groups is None else "group"
    for given in _splits(cv, X, units, groups is not None, random_state):
        train, test = (rows[np.asarray(part)] if len(part) else rows[:0] for part in given)
        if (shared := np.isin(units[test], units[train])).any():
            raise ValueError(
                f"cv puts the {what} of row {test[shared.argmax()]} on both sides of a fold, so "
                "its own target would reach its features. Give cv a number of folds instead."
            )
        if seen[test].any():
            raise ValueError(
                f"cv holds row {test[seen[test].argmax()]} out more than once, but it can have "
                "only one set of features. Use folds that do not overlap, such as KFold's."
            )
        seen[test] = True
        if len(train) and len(test):
            yield train, test
    if not seen.any():
        raise ValueError("cv gave no folds. If it is a generator, it has been used up.")


def _splits(cv: Any, X: Any, units: Ints, grouped: bool, random_state: Any) -> Any:
    if isinstance(cv, _STRATIFIED):
        raise ValueError(
            f"{type(cv).__name__} cuts folds by the target, which would let a row's own target "
            "shape its features. Give cv a number of folds, or KFold or GroupKFold."
        )
    if hasattr(cv, "split") and not isinstance(cv, str):
        return cv.split(X, None, units if grouped else None)
    if np.iterable(cv) and not isinstance(cv, str):
        return cv
    if not isinstance(cv, Integral | None):
        raise ValueError(
            f"cv must be a splitter, a list of folds or a number of folds; got {cv!r}."
        )
    n_folds = count_folds(cv, len(units)) or FOLDS
    return shuffled_folds(len(units), n_folds, units if grouped else None, None, random_state)
