"""Cross-validation folds that also say which rows may be the test rows' neighbours."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from nearkin._utils.parallel import count_spare_threads
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.core.copies import repeats
from nearkin.core.one_per_entity import OnePerEntityIndex, row_digests
from nearkin.core.splitters import FOLDS, TimeOrder, deal_folds
from nearkin.core.targets import read_groups
from nearkin.distances.points import Points
from nearkin.search import Index, Neighbourhood, Rule, SearchRequest, collect
from nearkin.table.entities import connect


class Fold(NamedTuple):
    """One split of the rows.

    Attributes
    ----------
    train : (rows,) bool
        The rows on which the additive model is fitted.
    test : int64 array
        The rows to be predicted.
    eligible : (rows,) bool
        The rows that may be their neighbours. A row is never its own neighbour, so default folds
        include every test row that is alone in its group. The rows are then nearly as dense as
        they will be in use.
    """

    train: Mask
    test: Ints
    eligible: Mask

    def within(self, rows: Mask) -> Self:
        """Return the fold with only some of its rows."""
        return type(self)(self.train & rows, self.test[rows[self.test]], self.eligible & rows)

    def take(self, rows: Ints) -> Self:
        """Return the fold of a table made of these rows, in this order."""
        test = np.flatnonzero(np.isin(rows, self.test))
        return type(self)(self.train[rows], test, self.eligible[rows])

    def search(
        self, index: Index | OnePerEntityIndex, embedded: Points, rows: Ints, k: int
    ) -> Neighbourhood:
        """Return the neighbours of some test rows, searching on the spare threads."""
        request = SearchRequest(
            embedded.take(rows),
            k,
            leave_out=rows,
            allowed=self.eligible,
            next_distance=True,
            n_jobs=count_spare_threads(),
        )
        return collect(index.search_blocks, request)


def shuffle(points: Points, targets: Floats, random: np.random.Generator) -> Ints:
    """Return the rows in a random order that does not depend on the order they came in."""
    digest = row_digests(points, targets)
    order = np.argsort(digest)  # many times as fast as a stable sort, which only ties need
    same = np.diff(digest[order]) == 0
    is_tied = np.append(same, False) | np.append(False, same)
    tied = order[is_tied]
    order[is_tied] = tied[np.lexsort((tied, targets[tied], digest[tied]))]
    return random.permutation(order)


def default_folds(
    strata: Floats,
    groups: Ints | None,
    keys: Floats,
    rules: Sequence[Rule],
    n_folds: int = FOLDS,
) -> list[Fold]:
    """Return folds of shuffled rows: by time if neighbours must be earlier, else by group.

    ``strata`` are the targets, which the folds are balanced on. ``keys`` is `Points.keys`, the
    values that the ``rules`` compare.
    """
    key, n_rows = _keys_by_rule(keys, rules), len(keys)
    units = groups
    if "different" in key:
        separated = read_groups(key["different"])
        units = separated if groups is None else connect([groups, separated])
    if in_time_order(keys, rules):
        splits = list(TimeOrder(key["before"], n_folds).split(None))
        if groups is not None:
            splits = [(old[~np.isin(groups[old], groups[new])], new) for old, new in splits]
        folds = given_folds(splits, n_rows)
    else:
        fold_of = deal_folds(strata, np.arange(n_rows) if units is None else units, n_folds)
        test_masks = [fold_of == at for at in range(fold_of.max() + 1)]
        folds = [Fold(~test, np.flatnonzero(test), ~test) for test in test_masks]
        if n_folds > FOLDS:
            folds = given_folds([(np.flatnonzero(fold.train), fold.test) for fold in folds], n_rows)
    if groups is None:
        return [fold._replace(eligible=np.ones(n_rows, bool)) for fold in folds]
    shared = repeats(groups)
    return [
        fold._replace(eligible=~(shared & np.isin(groups, groups[fold.test]))) for fold in folds
    ]


def in_time_order(keys: Floats, rules: Sequence[Rule]) -> bool:
    """Say whether neighbours must be earlier than their query, and the rows differ in time."""
    times = _keys_by_rule(keys, rules).get("before", np.empty(0))
    return len(np.unique(times[~np.isnan(times)])) > 1


def _keys_by_rule(keys: Floats, rules: Sequence[Rule]) -> dict[str, Floats]:
    ends = np.cumsum([1 + (rule.kind == "within_km") for rule in rules])
    return {rule.kind: keys[:, end - 1] for rule, end in zip(rules, ends, strict=True)}


def given_folds(splits: Sequence[tuple[Ints, Ints]], n_rows: int) -> list[Fold]:
    """Return the last `FOLDS` folds that can be made by joining consecutive splits.

    Splits are joined until they test 12% of the rows, or train on less than 80%.
    """
    folds: list[Fold] = []
    train, test = np.ones(n_rows, bool), np.zeros(n_rows, bool)
    for train_rows, test_rows in reversed(splits):
        train &= np.bincount(train_rows, minlength=n_rows) > 0
        test[test_rows] = True
        if test.mean() >= 0.12 or train.mean() < 0.8:
            folds.append(Fold(train & ~test, np.flatnonzero(test), train & ~test))
            train, test = np.ones(n_rows, bool), np.zeros(n_rows, bool)
        if len(folds) == FOLDS:
            break
    return folds[::-1] or [Fold(train & ~test, np.flatnonzero(test), train & ~test)]


def inner_folds(folds: Sequence[Fold], fallback: Sequence[Fold]) -> list[Fold]:
    """Return the folds for making choices: all but the last, cut down to its training rows.

    If that leaves no usable fold, as when the user gave one split, ``fallback`` is cut instead.
    """
    for others in (folds[:-1], fallback):
        inner = [fold.within(folds[-1].train) for fold in others]
        if inner := [fold for fold in inner if len(fold.test) and fold.train.sum() > 1]:
            return inner
    return []
