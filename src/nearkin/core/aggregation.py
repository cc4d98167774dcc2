"""Turn a neighbourhood into an answer: a weighted mean, or each class's share of a vote.

An aggregator holds the training targets, and the settings that can change without a new search.
Predicting, tuning and explaining all go through it. Callers use the methods of `Aggregator`, and
need not know which of the two kinds they hold.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.errors import unknown
from nearkin._utils.jit import jit
from nearkin._utils.typing import ColumnLike, Floats, Ints
from nearkin.core.targets import (
    class_code,
    holds_classes,
    label_encoded,
    read_class_weights,
    read_labels,
    read_values,
    sorted_order,
)
from nearkin.core.weighting import Kernel, kernel_name, weigh
from nearkin.search import Neighbourhood
from nearkin.table.categories import Codes

TASKS = ("auto", "classification", "regression")
TIE_BREAKS = ("lowest", "nearest")

_FEW_CLASSES = 100
_TIED = 1 - 1e-9
"""Votes this close to the largest tie with it, so that the order of a sum decides nothing."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Aggregator:
    """What a mean and a vote share.

    Attributes
    ----------
    weights : str or callable
        The kernel.
    dimensions : int
        How many columns the distance has; the optimal kernel depends on it.
    row_weights : (n,) float64 or None
        The sample weights.
    classes : ndarray or None
        None where the targets are values.
    """

    weights: Kernel = "uniform"
    dimensions: int = 1
    row_weights: Floats | None = None
    # Not fields: only a vote takes these as arguments.
    classes = cast(NDArray[Any] | None, None)
    tie_break = "lowest"

    def __post_init__(self) -> None:
        kernel_name(self.weights)

    def using(self, **settings: Any) -> Self:
        """Return an aggregator of the same rows with other settings."""
        return replace(self, **settings)

    def weighted(self, weights: Kernel) -> Self:
        """Return this aggregator if it has this kernel, and otherwise one that has."""
        return self if weights is self.weights else self.using(weights=weights)

    def take(self, rows: Ints) -> Self:
        """Return the aggregator of some of the rows. Balanced class weights are worked out anew."""
        return self.using(row_weights=None if self.row_weights is None else self.row_weights[rows])

    def as_part_of(self, whole: "Aggregator") -> Self:
        """Return these rows with the class weights of all the rows, which ``whole`` has."""
        part = self.using()  # without anything cached from its own class weights
        vars(part)["class_weights"] = whole.class_weights
        return part

    @property
    def y(self) -> NDArray[Any]:
        """The training targets: (n,) class codes, or (n, outputs) values."""
        raise NotImplementedError

    @property
    def is_classifier(self) -> bool:
        """Whether the targets are classes."""
        return self.classes is not None

    @cached_property
    def class_weights(self) -> Floats | None:
        """One weight per class, or None."""
        return None

    @cached_property
    def target_range(self) -> tuple[float, float]:
        """The least and the largest training target."""
        return self.y.min(), self.y.max()

    def with_range_of(self, old: "Aggregator", changed: Floats) -> Self:
        """Take over the known `target_range` of ``old``, if the ``changed`` targets lie inside."""
        known = vars(old).get("target_range")
        if known and ((known[0] < changed) & (changed < known[1])).all():
            vars(self)["target_range"] = known
        return self

    def baseline(self) -> Floats:
        """Return (width,), the class frequencies or mean targets of all the training rows."""
        raise NotImplementedError

    def entry_sums(self, neighbours: Neighbourhood) -> Floats:
        """Return (entries, terms), the totals of each entry's rows before any kernel weight."""
        raise NotImplementedError

    def from_sums(self, sums: Floats) -> Floats:
        """Turn weighted totals of `entry_sums`, with the terms in the last axis, into answers."""
        raise NotImplementedError

    def decide(self, answers: Floats, neighbours: Neighbourhood) -> Ints:
        """Return the winning class's code for each query, or -1 if there is none."""
        return np.full(len(answers), -1)

    @cached_property
    def row_factors(self) -> Floats | None:
        """What each training row's kernel weight is multiplied by; None if nothing."""
        return self.row_weights

    @cached_property
    def allowed(self) -> NDArray[np.bool_] | None:
        """The rows that may be neighbours, those of weight above 0; None if all may."""
        factors = self.row_factors
        return None if factors is None or factors.all() else factors > 0

    def weigh(self, neighbours: Neighbourhood) -> Floats:
        """Return the kernel weight of each row of each entry."""
        return weigh(neighbours, self.weights, self.dimensions)

    @property
    def width(self) -> int:
        """The number of outputs or classes."""
        raise NotImplementedError

    def answer(self, neighbours: Neighbourhood) -> Floats:
        """Return (queries, width) means or probabilities; NaN where nothing has a vote."""
        raise NotImplementedError

    def outcomes(self, rows: Ints) -> Floats:
        """Return (rows, width), what `answer` is a weighted mean of."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True, eq=False)
class MeanAggregator(Aggregator):
    """The weighted mean of ``targets``, (n, outputs) float64."""

    targets: Floats

    @property
    def width(self) -> int:
        return int(self.targets.shape[1])

    @cached_property
    def _terms(self) -> Floats:
        """Each row's weighted targets, then its weight: one sum gives both parts of the mean."""
        terms = np.column_stack([self.targets, np.ones(len(self.targets))])
        return terms if self.row_weights is None else terms * self.row_weights[:, None]

    def answer(self, neighbours: Neighbourhood) -> Floats:
        return self.from_sums(neighbours.sum(self.weigh(neighbours), self._terms))

    @property
    def y(self) -> Floats:
        return self.targets

    def take(self, rows: Ints) -> Self:
        return super().take(rows).using(targets=self.targets[rows])

    def baseline(self) -> Floats:
        return np.asarray(np.average(self.targets, 0, self.row_weights))

    def entry_sums(self, neighbours: Neighbourhood) -> Floats:
        return neighbours.entry_sums(self._terms)

    def from_sums(self, sums: Floats) -> Floats:
        return divide(sums[..., :-1], sums[..., -1:])

    def outcomes(self, rows: Ints) -> Floats:
        return self.targets[rows]


@dataclass(frozen=True, kw_only=True, eq=False)
class VoteAggregator(Aggregator):
    """A vote among ``classes`` by rows whose ``labels``, (n,) int32, are positions in it.

    The classes, and the columns of every answer, are in the user's order, which settles ties.
    """

    labels: Codes
    classes: NDArray[Any] = field()
    class_weight: str | Mapping[Any, float] | None = None
    tie_break: str = "lowest"

    @classmethod
    def of(cls, model: Any, labels: Codes, classes: NDArray[Any], **settings: Any) -> Self:
        """Return the aggregator that a classifier's parameters ask for."""
        if model.positive is not None and not label_encoded(classes, [model.positive]):
            class_code(model.positive, classes)
        weight = model.class_weight
        return cls(
            labels=labels,
            classes=classes,
            class_weight=dict(weight) if isinstance(weight, Mapping) else weight,
            tie_break=getattr(model, "tie_break", "lowest"),
            **settings,
        )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.tie_break, str) or self.tie_break not in TIE_BREAKS:
            raise unknown("tie_break", self.tie_break, TIE_BREAKS)

    @property
    def width(self) -> int:
        return len(self.classes)

    @property
    def y(self) -> Codes:
        return self.labels

    def take(self, rows: Ints) -> Self:
        return super().take(rows).using(labels=self.labels[rows])

    def baseline(self) -> Floats:
        counts = np.bincount(self.labels, self.row_weights, self.width)
        return np.asarray(counts / counts.sum())

    def entry_sums(self, neighbours: Neighbourhood) -> Floats:
        return neighbours.entry_votes(self.labels, self.width, self.row_weights)

    def from_sums(self, sums: Floats) -> Floats:
        return self.balance(divide(sums, sums.sum(-1, keepdims=True)))

    @cached_property
    def sorting(self) -> Ints | slice:
        """The index that puts the classes in sorted order; a whole slice if they are in it."""
        order = sorted_order(self.classes)
        return slice(None) if np.array_equal(order, np.arange(self.width)) else order

    @cached_property
    def class_weights(self) -> Floats | None:
        return read_class_weights(self.class_weight, self.labels, self.classes, self.row_weights)

    @cached_property
    def row_factors(self) -> Floats | None:
        if self.class_weights is None:
            return self.row_weights
        return self.class_weights[self.labels] * (
            1.0 if self.row_weights is None else self.row_weights
        )

    def answer(self, neighbours: Neighbourhood) -> Floats:
        votes = neighbours.tally(
            self.weigh(neighbours), self.labels, len(self.classes), self.row_weights
        )
        _normalise(votes)
        return self.balance(votes)

    def balance(self, shares: Floats) -> Floats:
        """Apply the class weights to vote shares, whose last axis is the classes."""
        if self.class_weights is None:
            return shares
        shares = shares * self.class_weights
        return divide(shares, shares.sum(-1, keepdims=True))

    def decide(self, answers: Floats, neighbours: Neighbourhood) -> Ints:
        codes = np.empty(len(answers), np.int64)
        if _first_leaders(answers, codes) and self.tie_break == "nearest":
            leading = leaders(answers)
            tied = np.flatnonzero(leading.sum(1) > 1)
            codes[tied] = self._nearest_of(leading[tied], neighbours.take(tied)).argmax(1)
        return codes

    def winners(self, neighbours: Neighbourhood) -> Ints:
        """Return what `decide` makes of `answer`, at no cost for classes that get no vote."""
        width = len(self.classes)
        if width > _FEW_CLASSES and neighbours.counts.sum() < len(neighbours) * width:
            each, codes = neighbours.expand(), np.empty(len(neighbours), np.int64)
            rows, votes = (
                each.rows(),
                np.repeat(self.weigh(neighbours), neighbours.counts).astype(float),
            )
            if self.row_factors is not None:
                votes *= self.row_factors[rows]
            ballots = each.starts, self.labels[rows], votes
            tied = _count_ballots(*ballots, np.zeros(width), codes)
            if self.tie_break == "lowest" or not tied:
                return codes
        return self.decide(self.answer(neighbours), neighbours)

    def _nearest_of(
        self, leading: NDArray[np.bool_], neighbours: Neighbourhood
    ) -> NDArray[np.bool_]:
        """Keep the leaders that have a row in the nearest tie group where any has one."""
        before, query_of = neighbours.ties().before, neighbours.query_indices()
        pending = np.ones(len(leading), bool)
        for rank in np.unique(before):
            group = (before == rank) & pending[query_of]
            present = leading & (neighbours.tally(group.astype(float), self.labels, self.width) > 0)
            settled = present.any(1)
            leading[settled] = present[settled]
            pending &= ~settled
            if not pending.any():
                break
        return leading

    def name(self, codes: Ints) -> NDArray[Any]:
        """Return the classes that codes stand for, with None for -1."""
        return decode_classes(codes, self.classes)

    def outcomes(self, rows: Ints) -> Floats:
        return np.asarray(self.labels[rows, None] == np.arange(self.width), float)


def read_target(y: ColumnLike | None, task: str) -> VoteAggregator | MeanAggregator:
    """Return an unweighted aggregator of ``y``. With ``"auto"``, `holds_classes` says which."""
    if task not in TASKS:
        raise unknown("task", task, TASKS)
    if task == "regression" or (task == "auto" and not holds_classes(y)):
        return MeanAggregator(targets=np.column_stack([read_values(y)]))
    labels, classes = read_labels(y, strict=False)
    return VoteAggregator(labels=labels, classes=classes)


def winning_class(probabilities: Floats) -> Ints:
    """Return the code of the most probable class, which is the last axis; -1 where all are NaN.

    Of classes that tie, the first wins. `VoteAggregator.decide` adds the rule "nearest".
    """
    flat = np.ascontiguousarray(probabilities, float).reshape(-1, probabilities.shape[-1])
    codes = np.empty(len(flat), np.int64)
    _first_leaders(flat, codes)
    return codes.reshape(probabilities.shape[:-1])


def decode_classes(codes: Ints, classes: NDArray[Any]) -> NDArray[Any]:
    """Return the classes that codes stand for, with None for -1."""
    if len(codes) and codes[codes.argmin()] < 0:
        return np.fromiter([*classes, None], object)[codes]
    return classes[codes]


def leaders(answers: Floats) -> NDArray[np.bool_]:
    """Mark, per query, the classes that tie for the most votes."""
    return np.asarray(answers >= np.maximum.reduce(answers, 1, keepdims=True) * _TIED)


@jit
def _normalise(votes: Floats) -> None:
    """Make each row add up to 1; a row of zeros becomes NaN."""
    for q in range(len(votes)):
        total = 0.0
        for code in range(votes.shape[1]):
            total += votes[q, code]
        for code in range(votes.shape[1]):
            votes[q, code] /= total


@jit
def _first_leaders(answers: Floats, codes: Ints) -> bool:
    """Write the first of each query's `leaders`, or -1, and say whether any has several."""
    tied = False
    for q in range(len(answers)):
        most, codes[q] = 0.0, -1
        for code in range(answers.shape[1]):
            most = max(most, answers[q, code])
        for code in range(answers.shape[1] - 1, -1, -1):
            if answers[q, code] >= most * _TIED:
                tied, codes[q] = tied or codes[q] >= 0, code
    return tied


@jit
def _count_ballots(starts: Ints, labels: Codes, votes: Floats, sums: Floats, codes: Ints) -> bool:
    """Do as `_first_leaders` does, from each neighbour's label and vote. ``sums`` is zeros."""
    tied = False
    for q in range(len(codes)):
        most, first = 0.0, -1
        for at in range(starts[q], starts[q + 1]):
            sums[labels[at]] += votes[at]
            most = max(most, sums[labels[at]])
        for at in range(starts[q], starts[q + 1]):
            label = labels[at]
            if sums[label] > 0 and sums[label] >= most * _TIED:
                tied, first = tied or first >= 0, label if first < 0 else min(first, label)
            sums[label] = 0
        codes[q] = first
    return tied


def divide(parts: Floats, totals: Floats) -> Floats:
    """Divide, with NaN and no warning where the total is 0."""
    if np.count_nonzero(totals) == totals.size:
        return parts / totals
    return parts / np.where(totals == 0, np.nan, totals)
