"""The appraisers' ratio study: how level and how even predicted over actual values are.

The definitions are those of the IAAO's Standard on Ratio Studies.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin._utils.typing import Floats
from nearkin.selection.metrics import safe_divide
from nearkin.table import Column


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


def ratio_study(actual: Floats, predicted: Floats, groups: Column | None) -> list[Ratios]:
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
        members: dict[Any, list[int]] = {}
        for row, group in enumerate(groups.display()):
            members.setdefault(group, []).append(row)
        for group in sorted(members, key=lambda g: (g is None, isinstance(g, str), g)):
            studies.append(_study(group, actual[members[group]], predicted[members[group]]))
    return studies


def _study(group: Any, actual: Floats, predicted: Floats) -> Ratios:
    ratios = predicted / actual
    median = float(np.median(ratios))
    change = ratios / median - 1
    doublings = np.log2((actual + predicted / median) / 2)
    doublings -= doublings[0]  # equal values become exact zeros
    doublings -= doublings.mean()
    return Ratios(
        group,
        len(ratios),
        median,
        float(100 * np.abs(change).mean()),
        float(ratios.mean() / (predicted.sum() / actual.sum())),
        float(safe_divide(doublings @ change, doublings @ doublings)),
    )
