"""The distances that are too costly for every row and so re-rank a shortlist, and their options."""

import math
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

from nearkin._utils.errors import unknown

SHORTLISTS = {"tangent": 200, "distortion": 192, "dann": 500}
"""Each distance's name, and how many rows it re-ranks by default."""


def reranks(metric: object) -> bool:
    """Say whether a user's ``metric`` is one of these distances."""
    return isinstance(metric, str) and metric.lower() in SHORTLISTS


class MetricParams:
    """The ``metric_params`` of one distance. A value of None stands for the default.

    Every distance takes ``shortlist``; ``names`` are its others, if they are to be checked.
    """

    def __init__(self, distance: str, params: object, names: Collection[str] | None = None) -> None:
        if not isinstance(params, Mapping | None):
            raise TypeError(f"metric_params must be a dict; got {params!r}.")
        self.given = {name: value for name, value in (params or {}).items() if value is not None}
        for name in self.given:
            if names is not None and name not in (known := ("shortlist", *names)):
                raise unknown(f"parameter of the {distance} distance", name, known)
        self.shortlist = self.count("shortlist", SHORTLISTS[distance])

    def count(self, name: str, default: int, least: int = 1, most: float = math.inf) -> int:
        """Return a whole number from ``least`` to ``most``."""
        return int(self._value(name, default, least, most, Integral, "whole number"))

    def number(self, name: str, default: float, least: float, most: float) -> float:
        """Return a number from ``least`` to ``most``."""
        return float(self._value(name, default, least, most, Real, "number"))

    def flag(self, name: str, default: bool) -> bool:
        """Return True or False."""
        if (value := self.given.get(name, default)) not in (True, False):
            raise ValueError(f"metric_params[{name!r}] must be True or False; got {value!r}.")
        return bool(value)

    def _value(
        self, name: str, default: float, least: float, most: float, kind: Any, what: str
    ) -> Any:
        value = self.given.get(name, default)
        if isinstance(value, bool) or not isinstance(value, kind) or not least <= value <= most:
            span = f"{least:g} or more" if most == math.inf else f"from {least:g} to {most:g}"
            raise ValueError(f"metric_params[{name!r}] must be a {what}, {span}; got {value!r}.")
        return value
