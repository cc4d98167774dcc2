"""Folds for making features: cut without the target, and checked for every way to leak it."""

from collections.abc import Iterator

import numpy as np
from sklearn import model_selection

from nearkin._utils.typing import ColumnLike, Seed, TableLike
from nearkin.core.splitters import CV, Fold, iter_folds
from nearkin.core.targets import read_groups

_STRATIFIED = (
    model_selection.StratifiedKFold,
    model_selection.StratifiedGroupKFold,
    model_selection.StratifiedShuffleSplit,
    model_selection.RepeatedStratifiedKFold,
)


def feature_folds(
    cv: CV, X: TableLike, n_rows: int, groups: ColumnLike | None, random_state: Seed
) -> Iterator[Fold]:
    """Yield the rows whose targets are used and the rows that get features, fold by fold."""
    if isinstance(cv, _STRATIFIED):
        raise ValueError(
            f"{type(cv).__name__} cuts folds by the target, which would let a row's own target "
            "shape its features. Give cv a number of folds, or KFold or GroupKFold."
        )
    if isinstance(cv, str):  # "loo" would refit the distance for every row
        raise ValueError(
            f"cv must be a splitter, a list of folds or a number of folds; got {cv!r}."
        )
    codes = None if groups is None else read_groups(groups, n_rows)
    units, what = (np.arange(n_rows), "row") if codes is None else (codes, "group")
    seen = np.zeros(n_rows, bool)
    for train, test in iter_folds(cv, X, n_rows, groups=codes, random_state=random_state):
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
        raise ValueError("cv holds out no row. Give cv a number of folds.")
