"""Which constraint keys may vary within a group of equidistant rows.

Two kinds may, because the rows that they admit can be found without visiting the group's rows:

* one *ordered* key ("before", "within" or "within_share"), by which a group is sorted, so that a
  query's interval is a slice of it;
* *entity* keys ("different"), whose few banned rows are cut out of that slice.

The rows of a group agree in every other key.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from nearkin._utils.typing import Floats
from nearkin.search.constraints import Rule, key_columns

_NARROWEST = 1e-9  # a smaller share is within the rounding of a logarithm


class VaryingKeys(NamedTuple):
    """The positions among the keys of those that may vary, and the rule of the ordered one."""

    entities: list[int]
    ordered: int | None
    rule: Rule | None

    @classmethod
    def choose(cls, rules: Sequence[Rule], keys: Floats) -> Self:
        """Choose from a sample of keys. The ordered key is the one with the most values."""
        columns = key_columns(rules)
        entities = [j for j, rule in columns if rule.kind == "different"]
        intervals = [
            (j, rule)
            for j, rule in columns
            if rule.kind == "before"
            or (rule.kind in ("within", "within_share") and rule.amount > _NARROWEST)
        ]
        if not intervals:
            return cls(entities, None, None)
        return cls(entities, *max(intervals, key=lambda pair: len(np.unique(keys[:, pair[0]]))))

    @property
    def columns(self) -> list[int]:
        """The positions of all the keys that may vary."""
        return self.entities if self.ordered is None else [*self.entities, self.ordered]

    def shared(self, keys: Floats) -> Floats:
        """Return the keys coarsened to what the rows of one group must have in common.

        An entity of more than the square root of the rows keeps its key, since cutting its rows
        out one by one would cost more than it saves; the others get NaN. The ordered key becomes a
        bin narrower than any query's interval, which therefore holds one end of each bin it meets.
        """
        shared = keys.copy()
        for j in self.entities:
            _, entity, sizes = np.unique(keys[:, j], return_inverse=True, return_counts=True)
            shared[sizes[entity] ** 2 <= len(keys), j] = np.nan
        if self.rule is not None:
            shared[:, self.ordered] = _bins(self.rule, keys[:, self.ordered])
        return shared


def _bins(rule: Rule, values: Floats) -> Floats:
    """Return a label for each value, such that those with one label span half an interval."""
    if rule.kind == "before":
        return np.zeros(len(values))
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        if rule.kind == "within":
            return np.asarray(np.floor(values / rule.amount))
        return np.asarray(2 * np.floor(np.log(abs(values)) / np.log1p(rule.amount)) + (values < 0))
