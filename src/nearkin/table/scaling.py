"""How much a difference counts in each column, and the layout that results."""

from dataclasses import replace

import numpy as np

from nearkin._utils.typing import Floats
from nearkin.distances.points import UNSEEN, Scales
from nearkin.table.categories import Levels
from nearkin.table.fields import Field, infinity_error
from nearkin.table.inference import decide, tidied
from nearkin.table.schema import Layout
from nearkin.table.specs import CATEGORIES, Method, Plan
from nearkin.table.summaries import Moments, Summary, Tally
from nearkin.table.table import Table

_MISMATCH = 2**0.5
_TINIEST = np.finfo(float).tiny
_NEEDS = {
    "level": ("one value", ("number", "date", "identifier", *CATEGORIES)),
    "number": ("numbers, dates or ordered levels", ("number", "date", "identifier", "ordered")),
    "month": ("dates", ("date",)),
    "place": ("a place, built as {'kind': 'place', 'from': [latitude, longitude]}", ("place",)),
}


def fit_layout(summary: Summary, plan: Plan) -> Layout:
    """Learn everything from a table's summary."""
    _check_size(summary)
    fields, summary = decide(summary, plan)
    _drop_near_zero_variance(fields, summary, plan)
    _check_uses(fields, summary, plan)

    plain = np.ones(len(summary.moments.size), bool)
    plain[[at for at, field in fields.items() if not field.used or field.block != "numbers"]] = (
        False
    )
    numbers = np.flatnonzero(plain)
    codes = [at for at, field in fields.items() if field.used and field.block == "codes"]
    places = [at for at, field in fields.items() if field.used and field.block == "places"]
    order = np.concatenate([numbers, codes, places]).astype(np.int64)
    if not len(order):
        reasons = "; ".join(f"{field.name!r}: {field.why}" for field in list(fields.values())[:10])
        raise ValueError(
            f"No column is left to measure distance on ({reasons}). Add one, or overrule a "
            "decision with columns=, as in columns={'name': 'unordered'}."
        )

    centres, divisors, unseen = _scale_numbers(numbers, fields, summary, plan)
    hot = [_scale_levels(fields[at], summary.tallies[at]) for at in codes]
    weights = np.ones(len(plain))
    weights[list(fields)] = [field.weight for field in fields.values()]
    reaches = np.array([_reach(fields[at], summary.places[at]) for at in places])
    scales = Scales(1 / divisors, tuple(h for h, _ in hot), 1 / reaches, weights[order], unseen)
    shares = tuple(share for _, share in hot)
    method, sparse = plan.scheme.method, summary.is_sparse
    return Layout(plan.header, fields, order, scales, centres, shares, plan.keys, method, sparse)


def add_levels(layout: Layout, table: Table) -> Layout:
    """Return the layout with the table's unseen levels after the known ones, of typical height."""
    where = layout.locate(table, "the model")
    fields, heights, shares = dict(layout.fields), list(layout.scales.levels), list(layout.shares)
    for at, field in layout.fields.items():
        if not (field.used and field.kind in CATEGORIES):
            continue
        tally = Tally.of(table.column(where[at]).as_text())
        unseen = field.levels.find(tally.levels, field.match_case)[:-1] == UNSEEN
        new = tidied(field, tally.take(unseen & (tally.counts > 0))).levels
        if not len(new):
            continue
        if field.block != "codes":
            raise ValueError(
                f"Column {field.name!r} has the new level {new.labels[0]!r}, which has no place "
                f"among its numbered levels {field.levels.labels!s:.200}. Fit again on all rows."
            )
        if field.levels.values.dtype.kind in "fiu" and new.values.dtype.kind in "fiu":
            levels = Levels(np.concatenate([field.levels.values, new.values]))
        else:
            levels = Levels([*field.levels.labels, *new.labels])
        fields[at] = field._replace(kind="unordered", levels=levels)
        slot = layout.blocks[1].index(at)
        typical = np.sqrt(np.mean(heights[slot] ** 2))
        heights[slot] = np.pad(heights[slot], (0, len(new)), constant_values=typical)
        shares[slot] = np.pad(shares[slot], (0, len(new)))
    scales = replace(layout.scales, levels=tuple(heights))
    return replace(layout, fields=fields, scales=scales, shares=tuple(shares))


def _check_size(summary: Summary) -> None:
    shape = summary.n_rows, summary.header.width
    if not all(shape):
        what = "sample(s)" if shape[1] else "feature(s)"
        raise ValueError(
            f"The table is empty: it has 0 {what} (shape={shape}) while a minimum of 1 is required."
        )


def _check_uses(fields: dict[int, Field], summary: Summary, plan: Plan) -> None:
    for at, form in plan.keys:
        needed, kinds = _NEEDS[form]
        if fields[at].kind not in kinds:
            raise ValueError(
                f"The constraint on column {fields[at].name!r} needs {needed}, but its kind is "
                f"{fields[at].kind!r}. Set its kind with columns=, or use another column."
            )
    low, high = summary.moments.low, summary.moments.high
    for at in np.flatnonzero((low == -np.inf) | (high == np.inf)).tolist():
        if at not in fields or fields[at].used:
            raise infinity_error(plan.name(at), np.inf if high[at] == np.inf else -np.inf)
    if summary.is_sparse:
        odd = [field for field in fields.values() if field.used and field.kind != "number"]
        robust = "robust" in (plan.scheme.method, *(field.scale for field in fields.values()))
        if odd or robust or plan.scheme.drop_near_zero_variance:
            what = "robust scaling" if robust else "the near-zero-variance filter"
            what = f"the kind {odd[0].kind!r} of column {odd[0].name!r}" if odd else what
            raise ValueError(f"Sparse input does not allow {what}. Pass X.toarray() instead.")


def _drop_near_zero_variance(fields: dict[int, Field], summary: Summary, plan: Plan) -> None:
    drop = plan.scheme.drop_near_zero_variance
    for at, tally in summary.tallies.items() if drop else ():
        field = fields.get(at) or Field(plan.name(at))
        liable = field.used and (drop is True or field.kind in CATEGORIES)
        if liable and tally.is_near_zero_variance(summary.n_rows):
            fields[at] = field._replace(used=False, why="near-zero variance")


def _scale_numbers(
    positions: np.ndarray, fields: dict[int, Field], summary: Summary, plan: Plan
) -> tuple[Floats, Floats, Floats]:
    """Return the centre, the divisor and the cost of an unseen level, for the block of numbers."""
    moments, tallies = summary.moments, summary.tallies
    used = [at for at, field in fields.items() if field.used and field.block == "numbers"]
    slots = dict(zip(used, np.searchsorted(positions, used).tolist(), strict=True))
    numbered = [at for at in used if fields[at].kind in CATEGORIES]
    for at in numbered:
        steps, counts = fields[at].steps(), tallies[at].counts
        size = counts.sum()
        mean = steps @ counts / size
        held = steps[counts > 0]
        spread = ((steps - mean) ** 2 @ counts / size) ** 0.5
        moments.put(at, Moments(size, mean, spread, held.min(), held.max()))
        if fields[at].scale == "robust":
            tallies[at] = tallies[at].renumbered(steps)

    centres, divisors = np.zeros(len(positions)), np.ones(len(positions))
    methods = dict.fromkeys([plan.scheme.method, *(fields[at].scale for at in used)])
    for method in methods:
        chosen = np.full(len(positions), method == plan.scheme.method)
        chosen[list(slots.values())] = [fields[at].scale == method for at in used]
        if method != "none":
            centres[chosen], divisors[chosen] = _scale(method, positions[chosen], summary)
    if summary.is_sparse:
        centres[:] = 0

    unseen = np.full(len(positions), _MISMATCH)
    sd = moments.sd if numbered else unseen
    for at in numbered:
        field, slot = fields[at], slots[at]
        step = np.ptp(field.steps()[:2]) or 1.0
        if field.scale == "auto":  # or a rare level would be many standard deviations away
            divisors[slot] = max(divisors[slot], step / _MISMATCH)
        apart = step if field.kind == "two_level" or not sd[at] else _MISMATCH * sd[at]
        unseen[slot] = apart / divisors[slot]
    return centres, divisors, unseen


def _scale(method: Method, positions: np.ndarray, summary: Summary) -> tuple[Floats, Floats]:
    """Return what to subtract from these columns and what to divide them by."""
    moments = summary.moments.take(positions)
    centres = np.zeros(len(positions))
    if not isinstance(method, str):
        return centres, np.full(len(positions), method)
    if method == "minmax":
        with np.errstate(over="ignore"):
            centres, divisors = moments.low, moments.high - moments.low
    elif method == "power_of_ten":
        largest = np.maximum(-moments.low, moments.high)
        divisors = 10 ** np.ceil(np.log10(np.where(largest > 0, largest, 1))).clip(max=308)
    elif method == "robust":
        quartiles = [summary.tallies[at].quantiles([0.25, 0.5, 0.75]) for at in positions]
        lower, centres, upper = np.reshape(quartiles, (-1, 3)).T
        divisors = np.where(upper > lower, upper - lower, moments.sd)
    else:
        centres, divisors = moments.mean, moments.sd
    return centres, np.where(divisors > 0, divisors.clip(_TINIEST, 1 / _TINIEST), 1.0)


def _scale_levels(field: Field, tally: Tally) -> tuple[Floats, Floats]:
    """Return the height of each level's one-hot column, and what to subtract from that column."""
    counts = tally.counts
    if field.encoding == "zscored_one_hot":
        size = int(counts.sum())
        shares = counts / size
        variances = shares * (1 - shares) * (size / max(size - 1, 1))
        return np.where(variances > 0, variances, 1.0) ** -0.5, shares
    divisor = 1.0 if isinstance(field.scale, str) else field.scale
    if field.encoding == "one_over_n_hot":
        divisor *= len(counts)
    return np.full(len(counts), 1 / divisor), np.zeros(len(counts))


def _reach(field: Field, space: Moments) -> float:
    """Return the kilometres that count as 1: as for a z-score, the typical way from the centre."""
    if not isinstance(field.scale, str):
        return field.scale
    if field.scale == "none":
        return 1.0
    ranged = field.scale in ("minmax", "power_of_ten")
    return float(np.linalg.norm(space.high - space.low if ranged else space.sd)) or 1.0
