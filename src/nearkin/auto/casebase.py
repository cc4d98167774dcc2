"""Training rows, indexed in a learned space."""

from functools import cached_property
from typing import Any, Self

from nearkin.auto.appraisal import Recipe
from nearkin.distances.points import Ints, Points
from nearkin.models.casebase import Casebase, Rows


class LearnedCasebase(Casebase):
    """A casebase whose points, and whose queries, are placed by a recipe.

    Attributes
    ----------
    recipe : Recipe
    scores : (rows, t) float64
        The sum of the recipe's curves at each row.
    """

    def __init__(self, rows: Rows, recipe: Recipe) -> None:
        placed = recipe.space.place(rows.points)
        distance = recipe.space.distance(placed)
        super().__init__(rows.encoder, rows.table, placed, distance, rows.rules)
        self.recipe, self.scores = recipe, recipe.scores(placed)

    def encode(self, X: Any, notify: bool = True) -> Points:
        return self.recipe.space.place(super().encode(X, notify))

    @cached_property
    def homes(self) -> Ints:
        """For each of the grid's columns, its place in ``encoder.names_``."""
        scales = self.encoder.scales_
        return self.recipe.space.grid.homes(len(scales.numbers), len(scales.levels))

    @property
    def sources(self) -> list[str]:
        return [self.encoder.names_[at] for at in self.homes[self.recipe.space.columns]]

    def state(self) -> dict[str, Any]:
        return {**super().state(), "recipe": self.recipe.state(), "scores": self.scores}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        base = super().from_state(state)
        base.recipe, base.scores = Recipe.from_state(state["recipe"]), state["scores"]
        return base
