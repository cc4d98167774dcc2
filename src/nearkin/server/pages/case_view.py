"""What the case page shows beside the grid: the next nearest rows, rates and the user's changes."""

from itertools import count
from typing import NamedTuple

import numpy as np

from nearkin.auto.rate_settings import KINDS_WITH_RATES
from nearkin.explain import Explanation
from nearkin.explain.amounts import POINTS, signed
from nearkin.report.grid import comparison_grids
from nearkin.report.grid_model import Grid
from nearkin.server.address import Address, Chip
from nearkin.server.workspace import ServedModel

CANDIDATES = 8

_CANDIDATE_COLUMNS = 4
_MOST_OTHERS = 100


class CaseView(NamedTuple):
    """A case with its answer.

    Attributes
    ----------
    grid : Grid
    wider : Grid
        Of the listed comparables and the next nearest rows, which are numbered on from them.
    candidates : list of int
        The positions of those next nearest rows in ``wider``.
    moved : str
        How far the user's changes have moved the answer; empty if there are none.
    """

    grid: Grid
    wider: Grid
    candidates: list[int]
    moved: str


class RateEntry(NamedTuple):
    """The box for a column's rate: what it shows while it is empty, and the line below it."""

    column: str
    placeholder: str
    help: str


def rate_entries(served: ServedModel) -> list[RateEntry]:
    """List the columns that have a rate, and then those that the user could give one."""
    rates, encoder = served.description.rates, served.model.encoder_
    if rates is None:
        return []
    is_class, entries = rates.class_name is not None, []
    for name in dict.fromkeys([*rates, *encoder.column_map_.names]):
        kind, rate = encoder.field(name).kind, rates.get(name)
        if kind not in KINDS_WITH_RATES:
            if rate is not None:
                entries.append(RateEntry(name, "learned", "Can only be switched off"))
        elif rate is None:
            if not is_class:
                example = "such as 0.5%/month" if kind == "date" else ""
                entries.append(RateEntry(name, example, "No rate was found"))
        elif rate.amount is None:
            entries.append(RateEntry(name, "learned", "" if is_class else "An amount is per step"))
        else:
            worth = f"{signed(rate.amount, is_class)} {rate.per}"
            entries.append(RateEntry(name, "learned", worth))
    return entries


def view_of(
    served: ServedModel, explanation: Explanation, wider: Explanation, before: Explanation | None
) -> CaseView:
    """Lay out the explanation of one case.

    ``wider`` lists the same rows and the next nearest. ``before`` has none of the user's changes.
    """
    (grid,) = comparison_grids(explanation, most_others=_MOST_OTHERS, privacy=served.privacy)
    (more,) = comparison_grids(wider, privacy=served.privacy, most_features=_CANDIDATE_COLUMNS)
    listed = {one.row: one for one in grid.comparables}
    numbers = count(len(listed) + 1)
    comparables = [
        listed.get(one.row) or one._replace(number=next(numbers)) for one in more.comparables
    ]
    candidates = [at for at, one in enumerate(comparables) if one.row not in listed]
    moved = _moved(grid, explanation, before) if before else ""
    return CaseView(grid, more._replace(comparables=comparables), candidates, moved)


def _moved(grid: Grid, after: Explanation, before: Explanation) -> str:
    """Say how the grid's total differs from what it was."""
    if grid.total.value is None:
        return ""
    position = int(np.abs(after.answers[0] - grid.total.value).argmin())
    amount = grid.amount
    if (event := getattr(after.model, "positive_", None)) is not None:
        position = after.outputs.index(str(event))
    was = float(before.answers[0, position])
    change = (amount if after.classes is None else POINTS).signed(grid.total.value - was)
    return (
        f"{change} from {amount.text(was)}" if np.isfinite(was) and was != grid.total.value else ""
    )


def changes(served: ServedModel, address: Address, has_row: bool) -> list[Chip]:
    """List an address's changes to a case. Typed values count only if it ``has_row``."""
    found = []
    for key, value in address.parameters:
        family, _, name = key.partition(":")
        if family in ("without", "with", "weight"):
            name = served.name_of(name or value)
        words = {
            "set": f"{name}: {value or 'unknown'}" if has_row else "",
            "without": f"Struck out {name}",
            "with": f"Added {name}",
            "weight": f"{name} weighs {value.rstrip('%')}%",
            "rate": f"Rate for {name}: {value}",
            "comps": f"Only {value} {'comparable' if value == '1' else 'comparables'}",
            "max_gross": f"Gross adjustment up to {value.rstrip('%')}%",
            "threshold": f"Threshold {value}%",
            "where": f"Only {value}",
            "within": f"{name} within {value}",
        }
        if words.get(family):
            found.append(Chip(words[family], address.drop(key, value)))
    return found
