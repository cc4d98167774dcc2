"""What an Auto model learns from: encoded rows, their targets, and how they may be split."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.auto.reduction import Rescorer
from nearkin.auto.user_rates import UserRate
from nearkin.core.aggregation import Aggregator
from nearkin.core.one_per_entity import Entities, OnePerEntityIndex
from nearkin.distances import Distance
from nearkin.distances.points import Points, Scales
from nearkin.search import Index, Rule

_ENOUGH_FOR_THREADS = 2500  # rows


class TrainingData(NamedTuple):
    """The input of `fit.learn`.

    Attributes
    ----------
    points, scales
        The rows and the scales of their columns, from the encoder.
    rules : sequence of Rule
        The constraints on neighbours.
    aggregator : Aggregator
        Holds the targets.
    max_neighbors : int
        The largest k that may be chosen.
    splits : sequence of (train, test) row numbers, optional
        The user's own folds.
    groups : (rows,) int64, optional
        Rows of one group are never used to check each other.
    dates, cycles : sequence of int
        Which of ``points.numbers`` are dates, and which are the first of a cyclic column's two.
    user_rates : sequence of UserRate
        They play no part in learning, but do in scoring and in the final model.
    rescorer : Rescorer, optional
        Refits the scores of text and vector columns, which are learned from the targets, without
        a fold. None if there are no such scores.
    entities : Entities, optional
        If given, each is at most one of a row's neighbours.
    """

    points: Points
    scales: Scales
    rules: Sequence[Rule]
    aggregator: Aggregator
    max_neighbors: int = 100
    splits: Sequence[tuple[Ints, Ints]] | None = None
    groups: Ints | None = None
    dates: Sequence[int] = ()
    user_rates: Sequence[UserRate] = ()
    rescorer: Rescorer | None = None
    cycles: Sequence[int] = ()
    entities: Entities | None = None

    @property
    def task_seconds(self) -> float:
        """About how long a step over all the rows, such as scoring a fold, is outside the GIL.

        It is 0 for a small table, on which threads would mostly wait for each other.
        """
        n_rows = self.points.n_rows
        return n_rows * 1e-6 if n_rows >= _ENOUGH_FOR_THREADS else 0.0

    @property
    def y(self) -> Floats:
        """(rows,) each row's value, or the code of its class."""
        return np.asarray(self.aggregator.y, float).ravel()

    def take(self, rows: Ints) -> Self:
        """Return the data of some rows. Class weights stay those of the whole table."""
        aggregator, weights = self.aggregator.take(rows), self.aggregator.class_weights
        if weights is not None:
            codes = np.arange(len(weights))
            aggregator = aggregator.using(classes=codes, class_weight=dict(enumerate(weights)))
        groups = None if self.groups is None else self.groups[rows]
        points, rescorer = self.points.take(rows), self.rescorer and self.rescorer.take(rows)
        return self._replace(
            points=points,
            aggregator=aggregator,
            groups=groups,
            rescorer=rescorer,
            entities=self.entities and self.entities.take(rows),
        )

    def indexed(self, embedded: Points, distance: Distance) -> Index | OnePerEntityIndex:
        """Return what searches the embedded rows as the fitted model will."""
        index = Index(embedded, distance, self.rules)
        return OnePerEntityIndex.of(index, self.entities) if self.entities else index

    def rescored_from(self, rows: Mask) -> Self:
        """Return the data with its text and vector scores learned from these rows' targets only."""
        if self.rescorer is None:
            return self
        return self._replace(points=self.rescorer.rescore(self.points, rows))

    def with_group_rule(self, groups: Ints | None) -> Self:
        """Return the data with a rule that no row is a neighbour of one in its own group."""
        if groups is None:
            return self
        points = self.points._replace(keys=np.column_stack([groups, self.points.keys]))
        return self._replace(points=points, rules=(Rule("different"), *self.rules))
