"""What a score may owe to columns that new cases will not have, or to entities already seen."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.errors import Message, Setting
from nearkin._utils.parallel import map_tasks
from nearkin._utils.typing import Floats, Ints
from nearkin.distances.points import Points
from nearkin.table import TableEncoder
from nearkin.table.identifiers import name_words

_FEWEST_ROWS = 30
_RANKED_CELLS = 2_000_000
_FORMULA_ROWS = 600
_UNEXPLAINED = 0.015
_RATE = re.compile(r"/|%|\b(?:per|rate|ratio|pct|percent|share|margin|ppsf|psf|unit)\b")

# For `find_formula`.
_TOLERANCE = 0.04  # of a typical difference between two targets
_LEAST_SHARE = 0.75  # of the differences, which a formula must give
_LEAST_GAIN = 0.15  # in that share, over any one of its columns
_FEWEST_DIFFERENCES = 20
_SCREENING_ROWS = 48
_MOST_COLUMNS = 200
_HIGHEST_POWER = 3


class Giveaways(NamedTuple):
    """The columns that all but give the target away.

    Attributes
    ----------
    alone : list of str
    together : list of lists of str
        The columns of each sum, difference, product or ratio that equals the target.
    ignore : list of str
        The columns to leave out so that none of this remains.
    """

    alone: list[str]
    together: list[list[str]]
    ignore: list[str]

    @property
    def notes(self) -> tuple[str, ...]:
        """What to say beside a score; nothing if no column gives the target away."""
        causes = [", ".join(map(repr, self.alone))] if self.alone else []
        causes += [f"{' and '.join(map(repr, names))} together" for names in self.together]
        if not causes:
            return ()
        return (
            Message(
                f"The target is all but given away by {', and by '.join(causes)}. If new cases "
                "will not have these values, the score is too good: fit again with ",
                Setting("columns", dict.fromkeys(self.ignore, "ignore")),
                ".",
            ),
        )


def find_giveaways(
    encoder: TableEncoder,
    points: Points,
    targets: Floats | NDArray[np.int32],
    classes: bool,
    target_name: str = "",
) -> Giveaways:
    """Look for columns that give the target away, in a sample of the encoder's points."""
    names, giveaways = encoder.names_, Giveaways([], [], [])
    if len(targets) < _FEWEST_ROWS or len(names) < 2 or points.is_sparse or not np.ptp(targets):
        return giveaways
    most = int(np.clip(_RANKED_CELLS // len(names), _FORMULA_ROWS, 20_000))
    sample = np.random.default_rng(0).choice(len(targets), min(most, len(targets)), replace=False)
    points, values = points.take(sample), targets[sample].astype(np.float64)
    names = [names[column] for column in encoder.column_map_.column_of.tolist()]  # by coordinate
    ranking = _ranks_targets([*points.numbers.T, *points.codes.T], values, classes)
    giveaways.alone.extend(
        dict.fromkeys(name for name, ranks in zip(names, ranking, strict=False) if ranks)
    )
    giveaways.ignore.extend(giveaways.alone)

    numbers = points.numbers[:_FORMULA_ROWS].astype(float)
    measured = [] if classes else range(numbers.shape[1])
    left = [at for at in measured if encoder.field(names[at]).kind in ("number", "date")]
    while len(left := [at for at in left if names[at] not in giveaways.ignore]) > 1:
        terms = find_formula(numbers[:, left], values[:_FORMULA_ROWS])
        if terms is None:
            break
        giveaways.together.append([names[left[at]] for at in terms])
        giveaways.ignore.extend(_derived(giveaways.together[-1], target_name))
    return giveaways


def _ranks_targets(columns: Sequence[Floats], targets: Floats, classes: bool) -> list[bool]:
    """Say of each column whether it all but gives the target away. Rows are in random order.

    Sorted by such a column, a row's class or rank is nearly always that of the row before it.
    """
    ascending = np.sort(targets)
    ranks = ascending.searchsorted(targets) + ascending.searchsorted(targets, "right")

    def jumps(ranks: Ints) -> float:
        steps = np.diff(ranks)
        return float(np.count_nonzero(steps) if classes else steps @ steps)

    needed = (len(np.unique(ranks)) - 1) * classes
    limit = needed + _UNEXPLAINED * (jumps(ranks) - needed)
    return map_tasks(
        lambda column: jumps(ranks[np.argsort(column, kind="stable")]) < limit,
        columns,
        len(targets) * 8e-8,
    )


def _derived(names: list[str], target_name: str) -> list[str]:
    """Return the columns of a formula that look computed from the target; all, if none does.

    Of ``area`` and ``price_per_area``, only the second is unknown before the sale.
    """
    rates = [name for name in names if _RATE.search(f"{name} {name_words(name)}")]
    target_words = set(name_words(target_name).split())
    named = [name for name in rates if target_words & set(name_words(name).split())]
    return named or rates or names


def known_entity_notes(encoder: TableEncoder, grouped: bool = False) -> tuple[str, ...]:
    """Say that a score is for the known values of each identifier that became a category.

    Where the user has ``grouped`` the folds, the score is for whatever their groups stand for.
    """
    return tuple(
        Message(
            f"{name!r} has few values, so it is a category, and the score is for the "
            f"{len(encoder.field(name).levels):,} that are known. For a score on new ones, fit "
            f"with ",
            Setting("columns", {name: "identifier"}),
            ".",
        )
        for name in ([] if grouped else encoder.entity_categories_)
    )


def find_formula(numbers: Floats, targets: Floats) -> Ints | None:
    """Return the columns whose sum, difference, product or ratio is the target, if any.

    The rows must be in random order.

    A product is a sum of logarithms, so one search serves both. It looks at the differences
    between successive rows, in which a constant term or factor cancels. A formula holds if it
    gives most of the target's differences almost exactly, so that rounding and a few wrong cells
    do not hide it.

    >>> a, b, c = np.random.default_rng(0).uniform(1, 9, (3, 100))
    >>> find_formula(np.column_stack([a, b, c]), a / c).tolist()
    [0, 2]
    """
    with np.errstate(all="ignore"):
        table = np.column_stack([numbers, targets])
        for values, is_product in (table, False), (np.log(abs(table)), True):
            steps = np.diff(np.where(np.isfinite(values), values, np.nan), axis=0)
            steps = steps[abs(steps[:, -1]) > 0]
            if len(steps) < _FEWEST_DIFFERENCES:
                continue
            steps /= np.median(abs(steps[:, -1]))
            steps = np.where(abs(steps) < 1e100, steps, np.nan)
            columns = _most_related(steps[:, :-1], steps[:, -1])
            X, y = steps[:, columns], steps[:, -1]
            for weights in (*_pairs(X, y), *_regressed(X, y, is_product)):
                if _holds(X, y, weights):
                    return columns.compress(weights != 0)
    return None


def _most_related(X: Floats, y: Floats) -> Ints:
    """Return the columns that vary; of too many, those that most often move with the target."""
    varying = np.flatnonzero((abs(X) > 0).any(0))
    concordance = abs(np.sign(y) @ np.nan_to_num(np.sign(X[:, varying])))
    return np.sort(varying[np.argsort(-concordance, kind="stable")[:_MOST_COLUMNS]])


def _holds(X: Floats, y: Floats, weights: Floats) -> bool:
    """Say whether the weighted sum of columns is the target, and no one term is by itself."""
    terms = X[:, weights != 0] * weights[weights != 0]
    known = ~np.isnan(terms).any(1)
    if terms.shape[1] < 2 or known.sum() < _FEWEST_DIFFERENCES:
        return False
    terms, y = terms[known], y[known]
    together = np.mean(abs(terms.sum(1) - y) < _TOLERANCE)
    alone = np.mean(abs(terms - y[:, None]) < _TOLERANCE, axis=0).max()
    return bool(together >= max(_LEAST_SHARE, alone + _LEAST_GAIN))


def _pairs(X: Floats, y: Floats) -> Iterator[Floats]:
    """Yield the weights of each sum or difference of two columns that fits the first few rows."""
    width = X.shape[1]
    signed = np.hstack([X[:_SCREENING_ROWS], -X[:_SCREENING_ROWS]])
    for first in range(2 * width):
        errors = abs(signed[:, first:] + (signed[:, first] - y[:_SCREENING_ROWS])[:, None])
        hits, failures = (errors < _TOLERANCE).sum(0), (errors >= _TOLERANCE).sum(0)
        for second in first + np.flatnonzero(hits > np.maximum(failures, 2)):
            weights = np.bincount([first, int(second)], minlength=2 * width).astype(float)
            yield weights[:width] - weights[width:]


def _regressed(X: Floats, y: Floats, is_product: bool) -> Iterator[Floats]:
    """Yield the rounded weights of trimmed least squares, which finds longer formulas."""
    filled, weights = np.nan_to_num(X), np.zeros(X.shape[1])
    if not 1 < X.shape[1] < len(X) // 2:
        return
    sizes = np.linalg.norm(filled, axis=0)
    independent = abs(np.linalg.qr(filled / sizes).R.diagonal()) > 1e-6
    design, rows = filled[:, independent] / sizes[independent], np.ones(len(y), bool)
    for _ in range(4):
        solution = np.linalg.lstsq(design[rows], y[rows])[0]
        errors = abs(design @ solution - y)
        rows = errors <= np.quantile(errors, _LEAST_SHARE)
    weights[independent] = solution / sizes[independent]
    weights[abs(weights) * sizes < 0.1 * _TOLERANCE * len(y) ** 0.5] = 0
    # A sum may be scaled, as a mean is; a product may have small whole powers.
    unit = 1 if is_product else abs(weights[np.argmax(abs(weights) * sizes)]) or 1
    whole = np.rint(weights / unit)
    if abs(whole).max() <= (_HIGHEST_POWER if is_product else 1):
        yield unit * whole
