"""The appraisers' ratio study: how level and how even predicted over actual values are.

The definitions are those of the IAAO's Standard on Ratio Studies.
"""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from nearkin._utils.typing import Floats
from nearkin.selection.metrics import safe_divide
from nearkin.table import Column
from nearkin.table.parsing import comparison_key

FEWEST_SALES = 10
"""Fewer sales than this say too little for a figure to be shown."""


class Ratios(NamedTuple):
    """The ratio study of one group of rows.

    Attributes
    ----------
    median_ratio : float
        The median of predicted over actual; 1 is unbiased.
    cod : float
        Coefficient of dispersion: the mean distance from the median ratio, in percent of it.
    prd : float
        Price-related differential: the mean ratio over the ratio of the sums. Above 1, high
        values are predicted low compared with low ones.
    prb : float
        Price-related bias: the share by which the ratio changes when the value doubles.
    """

    group: Any
    rows: int
    median_ratio: float
    cod: float
    prd: float
    prb: float


def ratios_by_group(actual: Floats, predicted: Floats, groups: Column | None) -> list[Ratios]:
    """Return the study of all the rows, then of each group, in sorted order."""
    if actual.ndim != 1:
        raise ValueError(f"A ratio study takes one target; got {actual.shape[1]}.")
    if (lowest := min(actual.min(), predicted.min())) <= 0:
        raise ValueError(
            f"A ratio study needs actual and predicted values above 0; one is {lowest:g}. "
            "Leave such rows out."
        )
    studies = [_study("all", actual, predicted)]
    if groups is not None:
        for group, rows in group_members(groups).items():
            studies.append(_study(group, actual[rows], predicted[rows]))
    return studies


def group_members(groups: Column) -> dict[Any, list[int]]:
    """Return each group's rows, in the groups' sorted order. Missing values come last.

    Names that differ only in letter case or spacing are one group, under its commonest spelling.
    """
    cells, usual = groups.display(), dict[str, str]()
    spelled = {
        name: usual.setdefault(comparison_key(name), name)
        for name, _ in Counter(cells).most_common()
        if isinstance(name, str)
    }
    members: dict[Any, list[int]] = {}
    for row, group in enumerate(cells):
        members.setdefault(spelled.get(group, group), []).append(row)
    order = sorted(members, key=lambda group: (group is None, isinstance(group, str), group))
    return {group: members[group] for group in order}


def ratio_figures(actual: Floats, predicted: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the median ratio, COD, PRD and PRB of the sales along the last axis."""
    ratios = predicted / actual
    median = np.median(ratios, axis=-1)
    change, doublings = price_bias_terms(actual, predicted, median)
    return (
        median,
        100 * np.abs(change).mean(-1),
        ratios.mean(-1) / (predicted.sum(-1) / actual.sum(-1)),
        safe_divide((doublings * change).sum(-1), (doublings**2).sum(-1)),
    )


def price_bias_terms(actual: Floats, predicted: Floats, median: Floats) -> tuple[Floats, Floats]:
    """Return the sides of PRB's regression: the ratios' relative change, and centred log2 value."""
    levelled = predicted / np.expand_dims(median, -1)
    doublings = np.log2((actual + levelled) / 2)
    doublings = doublings - doublings[..., :1]  # equal values become exact zeros
    return levelled / actual - 1, doublings - doublings.mean(-1, keepdims=True)


def _study(group: Any, actual: Floats, predicted: Floats) -> Ratios:
    return Ratios(group, len(actual), *map(float, ratio_figures(actual, predicted)))
