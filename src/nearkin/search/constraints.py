"""Which rows a query may have as neighbours.

A *key* is a column of ``Points.keys``: a value that constraints test and distances ignore. For a
given query, every `Rule` comes down to an interval and one banned value on each of its keys.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nearkin._utils.errors import unknown
from nearkin._utils.jit import frozen, frozen_record, inlined
from nearkin._utils.typing import Floats
from nearkin.distances.points import Points
from nearkin.distances.terms import DEGREE, EARTH_KM, arc
from nearkin.search.ties import TIE

_KINDS = "same", "different", "before", "within", "within_share", "within_km"


class Rule(NamedTuple):
    """What a row's key must be, against the query's.

    ``kind`` is "same", "different", "before" (strictly, and by at least ``amount``), "within"
    (``amount`` either way), "within_share" (``amount`` times the query's value) or "within_km",
    which takes two keys: latitude and longitude in degrees. A missing key on either side makes the
    pair ineligible.
    """

    kind: str
    amount: float = 0.0


def key_columns(rules: Sequence[Rule]) -> list[tuple[int, Rule]]:
    """Return each rule with the position of its first key."""
    columns, column = [], 0
    for rule in rules:
        if rule.kind not in _KINDS:
            raise unknown("constraint", rule.kind, _KINDS)
        columns.append((column, rule))
        column += 2 if rule.kind == "within_km" else 1
    return columns


def with_wrapped_keys(points: Points, rules: Sequence[Rule]) -> Points:
    """Return the rows with their longitude keys within 180 degrees of zero."""
    for j, rule in key_columns(rules) if rules else ():
        if rule.kind == "within_km" and (np.abs(points.keys[:, j + 1]) > 180).any():
            keys = points.keys.copy()
            keys[:, j + 1] -= 360 * np.rint(keys[:, j + 1] / 360)
            points = points._replace(keys=frozen(keys))
    return points


def windows(rules: Sequence[Rule], keys: Floats) -> Floats:
    """Return how wide a typical query's interval is on each key, given some rows' keys."""
    limits = KeyLimits.of(rules, keys)
    low, high = np.fmin.reduce(keys), np.fmax.reduce(keys)
    widths = np.sort(np.minimum(limits.high, high) - np.maximum(limits.low, low), axis=0)
    typical = np.take_along_axis(widths, (widths == widths).sum(axis=0)[None] // 2, axis=0)[0]
    return np.where(typical >= 0, typical, np.inf)


class KeyLimits(NamedTuple):
    """The rules as they apply to a block of queries.

    Attributes
    ----------
    low, high, banned : ndarray of shape (queries, keys)
        The interval in which a row's key must lie, and a value that it may not have (or NaN).
    own : ndarray of shape (queries, keys)
        The queries' own keys.
    angles : ndarray of shape (keys,)
        For the latitude key of a "within_km" rule, its radius in radians; -1 for other keys.
    """

    low: Floats
    high: Floats
    banned: Floats
    own: Floats
    angles: Floats

    @classmethod
    def of(cls, rules: Sequence[Rule], keys: Floats) -> "KeyLimits":
        """Work out the limits of queries with these keys."""
        if not rules:
            return _UNLIMITED
        low, high, banned = keys.copy(), keys.copy(), np.full_like(keys, np.nan)
        angles = np.full(keys.shape[1], -1.0)
        for j, (kind, amount) in key_columns(rules):
            own, margin = keys[:, j], amount * TIE
            if kind == "different":
                low[:, j], high[:, j], banned[:, j] = own - np.inf, own + np.inf, own
            elif kind == "before":
                low[:, j], high[:, j] = -np.inf, np.nextafter(own, -np.inf)
                if amount:
                    rounding = 2 * np.spacing(np.abs(own) + amount)
                    high[:, j] = np.minimum(high[:, j], own - amount + rounding)
            elif kind == "within_km":  # the box around the circle
                angles[j] = angle = margin / EARTH_KM
                sine = np.sin(angle) / np.cos(own * DEGREE)
                east = np.arcsin(sine.clip(0, 1)) / DEGREE * TIE + 1e-12
                east[np.abs(own) + angle / DEGREE >= 90] = np.inf  # it holds a pole
                east[np.abs(keys[:, j + 1]) + east >= 180] = np.inf
                for column, half in ((j, angle / DEGREE + 1e-12), (j + 1, east)):
                    low[:, column] -= half
                    high[:, column] += half
            elif kind != "same":
                half = margin * np.abs(own) if kind == "within_share" else margin
                low[:, j], high[:, j] = own - half, own + half
        return frozen_record(cls(low, high, banned, keys, angles))


_UNLIMITED = frozen_record(KeyLimits(*[np.empty((0, 0))] * 4, np.empty(0)))  # type: ignore[call-arg]


@inlined
def admits(limits: KeyLimits, q: int, j: int, keys: Any) -> Any:
    """Test key ``j`` of a row, or of eight rows at once."""
    return (keys >= limits.low[q, j]) & (keys <= limits.high[q, j]) & (keys != limits.banned[q, j])


@inlined
def in_circles(limits: KeyLimits, q: int, keys: Floats) -> bool:
    """Test a row against the "within_km" rules, whose bounding boxes alone `admits` tests."""
    for j in range(len(keys)):
        if (
            limits.angles[j] >= 0
            and not arc(DEGREE, limits.own[q, j:], keys[j:], 0) <= limits.angles[j]
        ):
            return False
    return True


@inlined
def eligible(limits: KeyLimits, q: int, keys: Floats) -> bool:
    """Test a row against every rule."""
    for j in range(len(keys)):
        if not admits(limits, q, j, keys[j]):
            return False
    return in_circles(limits, q, keys)
