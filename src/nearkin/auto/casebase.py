"""Training rows, indexed in a learned space."""

from functools import cached_property
from typing import Any, Self

from nearkin.auto.learning import Lesson
from nearkin.distances.points import Ints, Points
from nearkin.models.casebase import Casebase, Rows


class LearnedCasebase(Casebase):
    """A casebase whose points, and whose queries, are placed by a recipe.

    Attributes
    ----------
    lesson : Lesson
    scores : (rows, t) float64
        The sum of the recipe's curves at each row.
    """

    def __init__(self, rows: Rows, lesson: Lesson) -> None:
        recipe = lesson.recipe
        placed = recipe.space.place(rows.points)
        distance = recipe.space.distance(placed)
        super().__init__(rows.encoder, rows.table, placed, distance, rows.rules)
        self.lesson, self.scores = lesson, recipe.scores(placed)

    def encode(self, X: Any, notify: bool = True) -> Points:
        return self.lesson.recipe.space.place(super().encode(X, notify))

    @cached_property
    def homes(self) -> Ints:
        """For each of the grid's columns, its place in ``encoder.names_``."""
        scales = self.encoder.scales_
        return self.lesson.recipe.space.grid.homes(len(scales.numbers), len(scales.levels))

    @property
    def sources(self) -> list[str]:
        return [self.encoder.names_[at] for at in self.homes[self.lesson.recipe.space.columns]]

    def state(self) -> dict[str, Any]:
        return {**super().state(), "lesson": self.lesson.state(), "scores": self.scores}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        base = super().from_state(state)
        base.lesson, base.scores = Lesson.from_state(state["lesson"]), state["scores"]
        return base
