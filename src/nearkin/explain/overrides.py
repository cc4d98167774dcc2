"""What a user overrides for one question, checked, and with identifiers turned into rows."""

import re
from collections.abc import Mapping
from numbers import Real
from typing import NamedTuple, Self

import numpy as np

from nearkin._utils.errors import Message, Setting, check_count
from nearkin.core.constraints import several
from nearkin.core.row_matching import spelling
from nearkin.core.source import NeighborSource
from nearkin.table import Column
from nearkin.table.entities import entity_keys

MOST_NET_PERCENT, MOST_GROSS_PERCENT = 15, 25
"""The adjustments past which lenders' guidelines have asked appraisers to comment."""

_ROUNDING = 1e-9
_BY_NUMBER = re.compile(r"row:(\d+)")


class Forced(NamedTuple):
    """A comparable that the user named.

    Attributes
    ----------
    name : str
        Its identifier, as given.
    rows : tuple of int
        The training rows that carry its identifier; usually one.
    share : float or None
        The share of the weight that the user gave it.
    included : bool
        Whether it was forced in by name, and not only by being given a weight.
    """

    name: str
    rows: tuple[int, ...]
    share: float | None
    included: bool


class Choice(NamedTuple):
    """How the user wants the comparables to be chosen.

    Attributes
    ----------
    forced : tuple of Forced
    n_neighbors : int or None
        How many there are to be, with the forced ones. None is the model's k.
    max_gross : float or None
        The largest gross adjustment, as a share of the comparable's target.
    one_per_entity : bool
        Whether only the nearest row of each entity may be one.
    """

    forced: tuple[Forced, ...] = ()
    n_neighbors: int | None = None
    max_gross: float | None = None
    one_per_entity: bool = True

    @classmethod
    def of(
        cls,
        source: NeighborSource,
        include: object,
        weights: Mapping[object, float | str] | None,
        n_neighbors: int | None,
        max_gross: float | str | None,
        one_per_entity: bool | None,
    ) -> Self | None:
        """Read the arguments of ``explain``; None if they leave the choice to the model."""
        if weights is not None and not isinstance(weights, Mapping):
            raise TypeError(
                "weights must be a dict from a comparable's identifier to its share of the answer, "
                f"such as {{1042: 0.4}}; got {weights!r}."
            )
        included = find_rows(source, several(include), "force in")
        weighted = find_rows(source, list(weights or {}), "give a weight to")
        shares = {
            rows: _share(weight, f"The weight of {name!r}", 1)
            for rows, (name, weight) in zip(weighted, (weights or {}).items(), strict=True)
        }
        names = dict(
            zip([*included, *weighted], [*several(include), *(weights or {})], strict=True)
        )
        forced = tuple(
            Forced(spelling(name), rows, shares.get(rows), rows in included)
            for rows, name in names.items()
        )
        if (total := sum(shares.values())) > 1 + _ROUNDING:
            raise ValueError(
                f"The comparables' weights add up to {total:.0%}, more than the whole."
            )
        if n_neighbors is not None:
            check_count("n_neighbors", n_neighbors)
            if len(forced) > n_neighbors:
                problem = f"{len(forced)} comparables are named, more than the {n_neighbors} of "
                raise ValueError(Message(problem, Setting("comps", python="n_neighbors"), "."))
        if max_gross is not None:
            max_gross = _share(max_gross, "The largest gross adjustment", 2)
        if not (forced or n_neighbors or max_gross is not None or one_per_entity):
            return None
        return cls(forced, n_neighbors, max_gross, one_per_entity is not False)

    def without(self, struck: tuple[int, ...]) -> Self:
        """Return the choice with these rows no longer forced in."""
        left = (
            one._replace(rows=tuple(row for row in one.rows if row not in struck))
            for one in self.forced
        )
        return self._replace(forced=tuple(one for one in left if one.rows))


def find_rows(source: NeighborSource, names: list[object], verb: str) -> list[tuple[int, ...]]:
    """Return the training rows that each name stands for.

    A name is a value of an identifier or of a label column, or ``"row:N"``. If the table has no
    identifier, a plain number is a row's too.
    """
    encoder, spelt = source.encoder, list(map(spelling, names))
    found: dict[str, tuple[int, ...]] = {}
    for name in spelt:
        number = _BY_NUMBER.fullmatch(name)
        if number or (name.isdecimal() and not encoder.identifiers_):
            row = int(number[1] if number else name)
            found |= {name: (row,)} if row < source.n_rows else {}
    columns = [*encoder.identifiers_, *encoder.labels_]
    for column in columns:
        if wanted := set(spelt) - found.keys():
            for row, label in source.labelled(column, wanted).items():
                found[label] = (*found.get(label, ()), row)
    for column in columns:
        if wanted := set(spelt) - found.keys():
            found |= _spelt_otherwise(source, column, sorted(wanted))
    for name, given in zip(spelt, names, strict=True):
        if name in found:
            continue
        if not encoder.identifiers_ or name.startswith("row:"):
            digits = name.removeprefix("row:")
            shown = digits if digits.lstrip("-").isdecimal() else repr(given)
            raise ValueError(
                f"Cannot {verb} {shown}: give a training row's number, from 0 to "
                f"{source.n_rows - 1}."
            )
        columns_named = " or ".join(map(repr, encoder.identifiers_))
        hint = " Name each comparable by itself, not in a list with commas." * ("," in name)
        raise ValueError(f"Cannot {verb} {name!r}: no training row has that {columns_named}.{hint}")
    return [found[name] for name in spelt]


def _spelt_otherwise(
    source: NeighborSource, column: str, names: list[str]
) -> dict[str, tuple[int, ...]]:
    """Find names that differ from a column's cells only in case, leading zeros or punctuation."""
    cells, keys = entity_keys(source.table_of([column])[column]), entity_keys(Column.of(names))
    matches = (tuple(np.flatnonzero(cells == key).tolist()) for key in keys)
    return {name: rows for name, rows in zip(names, matches, strict=True) if rows}


def _share(given: object, what: str, most: float) -> float:
    """Read 0.25 or ``"25%"``. A plain number above ``most`` was probably meant as a percentage."""
    value, text = float("nan"), str(given).strip()
    if isinstance(given, Real) and not isinstance(given, bool):
        value = float(given)
    elif re.fullmatch(r"(\d+[.,]?\d*|[.,]\d+)\s*%?", text):
        value = float(text.rstrip("% ").replace(",", ".")) / (100 if text.endswith("%") else 1)
    if not (0 <= value <= most or (value > most > 1 and text.endswith("%"))):
        raise ValueError(f"{what} must be a share, such as 0.25 or 25%; got {given!r}.")
    return value
