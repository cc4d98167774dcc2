"""Training rows, indexed in a learned space."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from nearkin._utils.typing import Ints, Mask
from nearkin.auto.fit import Lesson
from nearkin.core.training_set import Rows, TrainingSet
from nearkin.distances.points import GAP, UNSEEN, Points


class EmbeddedTrainingSet(TrainingSet):
    """A casebase whose points, and whose queries, are placed by a recipe.

    Attributes
    ----------
    lesson : Lesson
    scores : (rows, t) float64
        The sum of the recipe's curves at each row.
    unseen_as_missing : bool
        Whether a level that no training row has counts as a missing value, as nothing has been
        learned of it. If not, it differs from every level.
    """

    unseen_as_missing = True

    def __init__(self, rows: Rows, lesson: Lesson) -> None:
        recipe = lesson.recipe
        placed = recipe.space.place(rows.points)
        distance = recipe.space.distance(placed)
        super().__init__(rows.encoder, rows.table, placed, distance, rows.rules)
        self.lesson, self.scores = lesson, recipe.scores(placed)

    def encode(self, X: Any, notify: bool = True) -> Points:
        """Return rows as embedded queries.

        One that has values only in columns that the distance leaves out is made equally far from
        every row, so that all the eligible rows answer it.
        """
        space, given = self.lesson.recipe.space, super().encode(X, notify)
        placed = space.place(given)
        if np.isfinite(placed.numbers).all() and (placed.codes >= 0).all():
            return placed
        numbers, codes = placed.numbers.copy(), placed.codes.copy()
        if self.unseen_as_missing:
            numbers[np.isinf(numbers)], codes[codes == UNSEEN] = np.nan, GAP
        uninformative = _is_blank(Points.of(numbers, codes)) & ~_is_blank(given)
        if numbers.shape[1]:
            numbers[uninformative, 0] = np.inf
        else:
            codes[uninformative, 0] = UNSEEN
        return placed._replace(numbers=numbers, codes=codes)

    @cached_property
    def homes(self) -> Ints:
        """For each of the grid's columns, its place in ``encoder.names_``."""
        scales = self.encoder.scales_
        return self.lesson.recipe.space.grid.homes(len(scales.numbers), len(scales.levels))

    @property
    def sources(self) -> list[str]:
        return [self.encoder.names_[at] for at in self.homes[self.lesson.recipe.space.columns]]

    def state(self) -> dict[str, Any]:
        learned = {"lesson": self.lesson.state(), "scores": self.scores}
        return {**super().state(), **learned, "unseen_as_missing": self.unseen_as_missing}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        base = super().from_state(state)
        base.lesson, base.scores = Lesson.from_state(state["lesson"]), state["scores"]
        base.unseen_as_missing = state.get("unseen_as_missing", False)
        return base


def _is_blank(points: Points) -> Mask:
    """Mark the rows that have no value at all."""
    numbers = np.isnan(points.numbers).all(1) & np.isnan(points.places).all(1)
    return np.asarray(numbers & (points.codes == GAP).all(1))
