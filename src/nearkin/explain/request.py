"""What a user asks to have explained. Whatever overrides a model for one question belongs here."""

from numbers import Integral
from typing import NamedTuple, Self

import numpy as np

from nearkin._utils.typing import ColumnLike, Ints, TableLike
from nearkin.core.constraints import several
from nearkin.core.filters import Filters
from nearkin.core.fitted import FittedModel
from nearkin.core.queries import read_queries
from nearkin.core.row_matching import spelling
from nearkin.core.source import NeighborSource
from nearkin.distances.points import Points
from nearkin.explain.overrides import Choice, find_rows
from nearkin.search import SearchRequest
from nearkin.table import Table


class ExplanationRequest(NamedTuple):
    """The arguments of an estimator's ``explain``. An explanation keeps them, to ask again.

    Attributes
    ----------
    cases : Table
        The queries as the user gave them.
    queries : Points
        The same, encoded.
    top : int or None
        The most neighbours to list for each query. None is all.
    leave_out : (queries,) ndarray or None
        A training row that each query may not use, or -1.
    library : str
        The package that the queries came from, which is the default for `Explanation.to_frame`.
    struck : tuple of int
        The training rows that the user struck out, for all queries.
    entity_rows : (queries, entity columns) ndarray or None
        How many training rows were left out for sharing each identifier with the query.
    choice : Choice or None
        How the user chose the comparables, if that was not left to the model.
    filters : Filters or None
    searched_as : (Table, Points) or None
        Other cases and queries, whose comparables these ones get, as in a what-if.
    repeats : bool
        Whether the user let an entity be several comparables, where the model would not.
    """

    cases: Table
    queries: Points
    top: int | None
    leave_out: Ints | None
    library: str
    struck: tuple[int, ...] = ()
    entity_rows: Ints | None = None
    choice: Choice | None = None
    filters: Filters | None = None
    searched_as: tuple[Table, Points] | None = None
    repeats: bool = False

    @classmethod
    def of(
        cls, model: FittedModel, X: TableLike, top: int | None, leave_out: ColumnLike | None
    ) -> Self:
        """Read the arguments of an estimator's ``explain``."""
        if top is not None and (not isinstance(top, Integral) or top < 1):
            raise ValueError(
                f"top must be a count of rows, 1 or more, or None for all; got {top!r}."
            )
        source, entity_rows = model.source, None
        cases = source.encoder.read(X).copy()
        queries, rows = read_queries(source, cases, leave_out, model.excludes_entities)
        if model.excludes_entities:
            entity_rows = source.entity_rows(source.encoder.entity_keys(cases, "nearkin"))
        return cls(cases, queries, top, rows, type(X).__module__.partition(".")[0], (), entity_rows)

    def take(self, positions: Ints) -> Self:
        """Return the request for some of the queries."""
        other = self.searched_as
        return self._replace(
            searched_as=other and (other[0].take(positions), other[1].take(positions)),
            cases=self.cases.take(positions),
            queries=self.queries.take(positions),
            leave_out=None if self.leave_out is None else self.leave_out[positions],
            entity_rows=None if self.entity_rows is None else self.entity_rows[positions],
        )

    def k(self, model: FittedModel) -> int:
        """Return the number of comparables that is asked for."""
        return (self.choice and self.choice.n_neighbors) or model.k

    def search(self, model: FittedModel) -> SearchRequest:
        """Return the search of a model that has the `filters`, without the struck rows."""
        cases, queries = self.searched_as or (self.cases, self.queries)
        queries = self.filters.with_keys(queries, cases) if self.filters else queries
        request = model.request_for(queries, self.leave_out)
        if not self.struck:
            return request
        allowed = np.ones(model.source.n_rows, bool)
        allowed[list(self.struck)] = False
        return request._replace(
            allowed=allowed if request.allowed is None else allowed & request.allowed
        )

    def striking(self, source: NeighborSource, identifiers: object = (), rows: object = ()) -> Self:
        """Return the request with more training rows struck out."""
        names = [*several(identifiers), *(f"row:{spelling(row)}" for row in several(rows))]
        found = (row for some in find_rows(source, names, "strike out") for row in some)
        struck = tuple(sorted({*self.struck, *found}))
        return self._replace(struck=struck, choice=self.choice and self.choice.without(struck))

    def controlled(self, choice: Choice | None, filters: Filters | None) -> Self:
        """Return the request with the user's choice of comparables and filters."""
        for one in choice.forced if choice else ():
            if set(self.struck).issuperset(one.rows):
                raise ValueError(f"{one.name!r} is both forced in and struck out. Choose one.")
        return self._replace(choice=choice and choice.without(self.struck), filters=filters)
