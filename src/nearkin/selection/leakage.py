"""What a score may owe to columns that new cases will not have, or to entities already seen."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.typing import Floats, Ints
from nearkin.distances.points import Points
from nearkin.selection.formulas import find_formula
from nearkin.table import TableEncoder
from nearkin.table.identifiers import name_words

_FEWEST_ROWS = 30
_RANKED_CELLS = 2_000_000
_FORMULA_ROWS = 600
_UNEXPLAINED = 0.015
_RATE = re.compile(r"/|%|\b(?:per|rate|ratio|pct|percent|share|margin|ppsf|psf|unit)\b")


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
            f"The target is all but given away by {', and by '.join(causes)}. If new cases will "
            "not have these values, the score is too good: fit again with "
            f"columns={dict.fromkeys(self.ignore, 'ignore')}.",
        )


def find_giveaways(
    encoder: TableEncoder,
    points: Points,
    targets: Floats | NDArray[np.int32],
    classes: bool,
    target_name: str = "",
) -> Giveaways:
    """Look for columns that give the target away, in a sample of the encoder's points."""
    names, found = encoder.names_, Giveaways([], [], [])
    if len(targets) < _FEWEST_ROWS or len(names) < 2 or points.is_sparse or not np.ptp(targets):
        return found
    most = int(np.clip(_RANKED_CELLS // len(names), _FORMULA_ROWS, 20_000))
    sample = np.random.default_rng(0).choice(len(targets), min(most, len(targets)), replace=False)
    points, values = points.take(sample), targets[sample].astype(np.float64)
    ranking = _ranks_targets([*points.numbers.T, *points.codes.T], values, classes)
    found.alone.extend(name for name, ranks in zip(names, ranking, strict=False) if ranks)
    found.ignore.extend(found.alone)

    numbers = points.numbers[:_FORMULA_ROWS].astype(float)
    measured = [] if classes else range(numbers.shape[1])
    left = [at for at in measured if encoder.field(names[at]).kind in ("number", "date")]
    while len(left := [at for at in left if names[at] not in found.ignore]) > 1:
        terms = find_formula(numbers[:, left], values[:_FORMULA_ROWS])
        if terms is None:
            break
        found.together.append([names[left[at]] for at in terms])
        found.ignore.extend(_derived(found.together[-1], target_name))
    return found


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
    return [jumps(ranks[np.argsort(column, kind="stable")]) < limit for column in columns]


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
        f"{name!r} has few values, so it is a category, and the score is for the "
        f"{len(encoder.field(name).levels):,} that are known. For a score on new ones, fit with "
        f"columns={{{name!r}: 'identifier'}}."
        for name in ([] if grouped else encoder.entity_categories_)
    )
