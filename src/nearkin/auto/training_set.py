"""Training rows, indexed by their learned embedding."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from nearkin._utils.stored import State, StoredFields
from nearkin._utils.typing import Floats, Ints, Mask, TableLike
from nearkin.auto.adjustment import EmbeddedRows
from nearkin.auto.exposed_knots import count_on_knots, move_knots
from nearkin.auto.fit import FitResult
from nearkin.auto.head import AutoHead
from nearkin.core.head import Batch, PredictionHead
from nearkin.core.source import BatchFunction, Result
from nearkin.core.training_rows import Rows
from nearkin.core.training_set import TrainingSet
from nearkin.distances.points import MISSING, UNSEEN, Points
from nearkin.search import Neighbourhood, SearchRequest
from nearkin.table import Table

_ROWS_PER_QUERY = 256  # with fewer, it is quicker to put all the rows together
_STORED_CHANGES = StoredFields(rows_changed="n_changed", rows_gained="n_net_added")


class EmbeddedTrainingSet(TrainingSet):
    """A training set whose rows and queries are embedded before they are compared.

    Attributes
    ----------
    fit_result : FitResult
    scores : (rows, t) float64
        The additive model's score for each row.
    unseen_as_missing : bool
        Whether a category that no training row has counts as a missing value, as nothing has been
        learned of it. If not, it differs from every category.
    n_changed, n_net_added : int
        The rows added plus the rows removed since the fit, and the one less the other.
    """

    own_row_attributes = ("scores",)
    n_changed = n_net_added = 0

    def __init__(self, rows: Rows, fit_result: FitResult, algorithm: str = "auto") -> None:
        self.fit_result, self.points, self.unseen_as_missing = fit_result, rows.points, True
        self.scores = fit_result.parameters.gam.scores(rows.points)
        embedded = self.embed(rows.points)
        distance = fit_result.parameters.embedding.distance(embedded)
        self._index(rows.encoder, rows.table, embedded, distance, rows.rules, algorithm, False)

    @cached_property
    def points(self) -> Points:
        """The encoder's points. A model file has only embedded ones, so they are encoded anew."""
        if self.edits is None:
            return self.encode_training(self.table)
        return self.edits.gather_points(self.unedited.points, self.edits.points)

    @cached_property
    def scores(self) -> Floats:
        """`__init__` sets the scores, so they are put together only where there are edits."""
        assert self.edits is not None
        added = self.fit_result.parameters.gam.scores(self.edits.points)
        return np.asarray(self.edits.gather(self.unedited.scores, added))

    @property
    def has_fixed_codes(self) -> bool:
        return True

    @property
    def n_fitted(self) -> int:
        """The number of rows that the model was fitted on."""
        return self.n_rows - self.n_net_added

    def encode_training(self, table: Table) -> Points:
        """Return more training rows as `points`. An unseen category becomes a missing value."""
        points = self.encoder.points(table, notify=False)
        if np.isinf(points.numbers).any():
            numbers = np.where(np.isinf(points.numbers), np.nan, points.numbers)
            points = points._replace(numbers=numbers)
        return points._replace(codes=np.maximum(points.codes, MISSING))

    def map_batches(
        self,
        function: BatchFunction[Result],
        head: PredictionHead,
        request: SearchRequest,
        receive: Callable[[Ints, Result], object],
    ) -> None:
        """Give the head only the neighbours of a few queries, as shards do, if there are edits.

        It would otherwise have all the rows put together after every change.
        """
        edits, everyone = self.edits, head.aggregator
        if edits is None or request.queries.n_rows * _ROWS_PER_QUERY > self.n_rows:
            super().map_batches(function, head, request, receive)
            return
        assert isinstance(head, AutoHead)

        def visit(positions: Ints, neighbours: Neighbourhood) -> None:
            neighbours = neighbours.compact()
            rows, neighbours.members = np.unique(neighbours.members, return_inverse=True)
            neighbours.members.setflags(write=False)
            aggregator = everyone.take(rows).as_part_of(everyone)
            batch = Batch(request.queries, positions, neighbours, rows)
            receive(
                positions, function(head.with_rows(self._some(rows), aggregator, everyone), batch)
            )

        self.search_blocks(request, visit)

    def take_points(self, rows: Ints) -> Points:
        """Return some rising rows of `points`, without putting all of those together."""
        if self.edits is None:
            return self.points.take(rows)
        return self.edits.take_points(self.unedited.points, self.edits.points, rows)

    def _some(self, rows: Ints) -> EmbeddedRows:
        """Return what an adjuster reads of some rising rows, where there are edits."""
        assert self.edits is not None
        points, slots = self.take_points(rows), self.edits.slots(rows)
        scores = self.unedited.scores.take(slots, 0, mode="clip")
        if (added := slots >= self.edits.n_indexed).any():
            known, wanted = self._added_scores, slots[added] - self.edits.n_indexed
            if wanted[-1] >= len(known):  # many rows take hardly longer to score than one
                unscored = self.edits.points.take(slice(len(known), None))
                more = self.fit_result.parameters.gam.scores(unscored)
                known = self._added_scores = np.concatenate([known, more])
            scores[added] = known[wanted]
        return EmbeddedRows(points, self.take_indexed(rows), scores)

    @cached_property
    def _added_scores(self) -> Floats:
        """The scores of as many of the added rows as have been needed so far."""
        return self.unedited.scores[:0]

    @cached_property
    def _on_knots(self) -> Ints:
        """How many rows lie on each knot. They are first counted when one of them is removed."""
        return self._count_on_knots(np.arange(self.n_rows))

    def _count_on_knots(self, rows: Ints) -> Ints:
        return count_on_knots(self.fit_result.parameters.gam.basis, self.take_points, rows)

    def extended(self, X: TableLike) -> Self:
        grown = self._counting(super().extended(X))
        if "_on_knots" in vars(self):
            added = grown._count_on_knots(np.arange(self.n_rows, grown.n_rows))
            grown._on_knots = self._on_knots + added
        return grown

    def without(self, rows: Ints) -> Self:
        """Remove rows, and move the knots that they alone lay on. See also `forget_rows`."""
        shrunk, gone = self._counting(super().without(rows)), self._count_on_knots(rows)
        if not gone.any() and "_on_knots" not in vars(self):
            return shrunk
        shrunk._on_knots = self._on_knots - gone
        exposed = (gone > 0) & (shrunk._on_knots == 0)
        return shrunk.compacted()._with_knots_moved(exposed) if exposed.any() else shrunk

    def _with_knots_moved(self, exposed: Mask) -> Self:
        """Return these rows, embedded and scored anew after `move_knots`."""
        parameters = move_knots(self.fit_result.parameters, exposed, self.points)
        result = self.fit_result._replace(parameters=parameters)
        rows = Rows(self.encoder, self.table, self.points, self.rules)
        changed = type(self)(rows, result, self.algorithm)
        vars(changed).update(vars(self.successor()) | {"fit_result": result})
        return changed

    def _counting(self, changed: Self) -> Self:
        """Hand on to changed rows the count of changes, and what need not be worked out again."""
        difference = changed.n_rows - self.n_rows
        changed.n_changed = self.n_changed + abs(difference)
        changed.n_net_added = self.n_net_added + difference
        changed.basis_names = self.basis_names
        if changed.edits is not None:
            changed._added_scores = self._added_scores
        return changed

    def with_curves(self, fit_result: FitResult) -> Self:
        """Return these rows and their index, for a result that has the same embedding."""
        old, new = self.fit_result.parameters.gam, fit_result.parameters.gam
        change = replace(new, coefficients=new.coefficients - old.coefficients)
        scores = self.scores + change.scores(self.points)
        changed = copy(self.compacted())
        changed.fit_result, changed.scores = fit_result, scores
        return changed

    def embed(self, points: Points) -> Points:
        return self.fit_result.parameters.embedding.embed(points)

    def embed_queries(self, queries: Points) -> Points:
        """Embed queries, whose unseen categories and missing values need care.

        One that has values only in columns that the embedding leaves out is made equally far from
        every row, so that all the eligible rows answer it.
        """
        embedded = self.embed(queries)
        if np.isfinite(embedded.numbers).all() and (embedded.codes >= 0).all():
            return embedded
        numbers, codes = embedded.numbers.copy(), embedded.codes.copy()
        if self.unseen_as_missing:
            numbers[np.isinf(numbers)], codes[codes == UNSEEN] = np.nan, MISSING
        uninformative = _is_blank(Points.of(numbers, codes)) & ~_is_blank(queries)
        if numbers.shape[1]:
            numbers[uninformative, 0] = np.inf
        else:
            codes[uninformative, 0] = UNSEEN
        return embedded._replace(numbers=numbers, codes=codes)

    @cached_property
    def basis_names(self) -> list[str]:
        """The user's column behind each column of the spline basis. A place has two of those."""
        columns, basis = self.encoder.column_map_, self.fit_result.parameters.gam.basis
        coordinates = basis.encoder_coordinates(columns.n_numbers, columns.n_codes)
        return [columns.names[column] for column in columns.column_of[coordinates]]

    @property
    def sources(self) -> list[str]:
        return [self.basis_names[at] for at in self.fit_result.parameters.embedding.columns]

    def state(self) -> State:
        changes = {"changes": _STORED_CHANGES.of(self)} if self.n_changed else {}
        return super().state() | {
            **changes,
            "fit_result": self.fit_result.state(),
            "scores": self.scores,
            "unseen_as_missing": self.unseen_as_missing,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        loaded = super().from_state(state)
        loaded.fit_result = FitResult.from_state(state["fit_result"])
        loaded.scores, loaded.unseen_as_missing = state["scores"], state["unseen_as_missing"]
        if "changes" in state:
            vars(loaded).update(_STORED_CHANGES.arguments(state["changes"]))
        return loaded


def _is_blank(points: Points) -> Mask:
    """Mark the rows that have no value at all."""
    numbers = np.isnan(points.numbers).all(1) & np.isnan(points.places).all(1)
    return np.asarray(numbers & (points.codes == MISSING).all(1))
