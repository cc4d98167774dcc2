"""The one way in to the search: training rows, with an index that is built when it pays."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin._utils.jit import frozen_record
from nearkin._utils.parallel import run_tasks, spans
from nearkin._utils.typing import Ints, Mask
from nearkin.distances import Distance, Points
from nearkin.search.brute import filters
from nearkin.search.constraints import Rule, with_wrapped_keys
from nearkin.search.duplicates import DuplicateGroups
from nearkin.search.equidistant import Patterns, RowGroups, levels
from nearkin.search.job import SearchJob
from nearkin.search.leave_out import search_leaving_out
from nearkin.search.neighbourhood import Neighbourhood
from nearkin.search.registry import BRUTE_FORCE, IndexType, choose_index
from nearkin.search.request import SearchRequest, Visit, collect, search_subset
from nearkin.search.searcher import BuildOptions, Corpus, Searcher

MOST_ROWS = 2**31 - 128

_QUICKLY_BUILT = 2048  # rows whose index is not worth storing
_WORTH_COMPILING = 10_000  # rows whose index is stored even if that means compiling it
_FEW_ROWS = 256  # among which brute force gains nothing by grouping duplicates
_PASS_QUERIES = 16  # that filtered brute force could serve in the time it takes to read the rows
_ENDLESS = 2**40  # queries
_GROUPINGS_KEPT = 8
_MERGED_NEIGHBOURS = 2**16  # queries times k, in a block that is searched in two parts


class _Built(NamedTuple):
    """The index in use."""

    index_type: IndexType
    searcher: Searcher[Any]
    duplicates: DuplicateGroups
    until: float = np.inf  # the total number of queries beyond which a better one is built


class _Grouping(NamedTuple):
    """The ``allowed`` rows grouped for one pattern, and an index of their representatives."""

    pattern: bytes
    allowed: bytes | None
    groups: RowGroups
    searched: "Index | None"  # None if no row is allowed


class Index:
    """Training rows and their distance, with whatever makes searching them fast.

    The index is built by the first search that repays it. Any number of threads may search at
    once: what is built is never changed, only replaced, so there is no lock to inherit in a fork.

    Parameters
    ----------
    points : Points
        The training rows, which are not copied.
    distance : Distance
        Fitted to those rows.
    rules : sequence of Rule
        The constraints on ``points.keys``.
    algorithm : str, default="auto"
        A name that an entry of `registry.INDEXES` accepts.
    group_duplicates : bool, default=True
        Whether to look for identical rows, which does not repay a few rows and a few queries.

    Attributes
    ----------
    corpus : Corpus
        The rows, the distance and the rules.

    See Also
    --------
    SearchRequest : What can be asked.
    Neighbourhood : What comes back.

    Examples
    --------
    >>> from nearkin.distances import Points, fit_distance
    >>> rows = Points.of([[0.0], [1.0], [3.0]])
    >>> index = Index(rows, fit_distance("euclidean", rows))
    >>> index.search(SearchRequest(Points.of([[2.5]]), k=2)).rows().tolist()
    [2, 1]
    """

    def __init__(
        self,
        points: Points,
        distance: Distance,
        rules: Sequence[Rule] = (),
        algorithm: str = "auto",
        group_duplicates: bool = True,
    ) -> None:
        if not 0 < points.n_rows <= MOST_ROWS:
            raise ValueError(f"An index holds 1 to {MOST_ROWS:,} rows; got {points.n_rows:,}.")
        self.algorithm, self._index_type = algorithm, choose_index(algorithm, distance)
        rules = tuple(Rule(*rule) for rule in rules)
        self.corpus = Corpus(with_wrapped_keys(distance.arrange(points), rules), distance, rules)
        self._given = points  # not the corpus's views, which a pickle would store a second time
        self._group_duplicates = group_duplicates and distance.name != "precomputed"
        self._built: _Built | None = None
        self._n_queries = 0
        self._patterns = Patterns.of(self.corpus)
        self._groupings: tuple[_Grouping, ...] = ()
        self._splits: dict[int, list[Index]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_state, (self._state(), self._given, self.corpus.distance)

    def state(self) -> dict[str, Any]:
        """Build the index if it is worth storing, and return it as JSON values and arrays.

        The rows and the distance are not included.
        """
        n_rows, index_type = self.corpus.points.n_rows, self._index_type
        large = n_rows > _QUICKLY_BUILT and not self._rivals_rows
        if large and n_rows <= _WORTH_COMPILING and self.algorithm not in index_type.algorithms:
            large = index_type.is_compiled(self.corpus)
        if large or index_type.slow_to_build:
            self._build(_ENDLESS, n_jobs=-1)
        return self._state()

    @property
    def _rivals_rows(self) -> bool:
        """Whether storing the index would undo the saving of rows that the user has quantized."""
        quantized = self.corpus.points.numbers.dtype in (np.int8, np.float16)
        return quantized and not self._index_type.slow_to_build

    def _state(self) -> dict[str, Any]:
        built = self._built
        state = {"algorithm": self.algorithm, "rules": [list(rule) for rule in self.corpus.rules]}
        if built is None or built.index_type is not self._index_type or self._rivals_rows:
            return state
        searcher: dict[str, Any] = {
            "type": built.index_type.name,
            "searcher": built.searcher.stored(),
        }
        searcher["until"] = built.until if built.until < np.inf else None
        return state | searcher | {"duplicates": built.duplicates._asdict()}

    @classmethod
    def from_state(cls, state: dict[str, Any], points: Points, distance: Distance) -> Self:
        """Put an index together again from its `state` and its rows, without rebuilding it."""
        index = cls(points, distance, state["rules"], state["algorithm"])
        if state.get("type") == index._index_type.name:  # another machine may choose another
            searcher = index._index_type.load().restore(index.corpus, state["searcher"])
            duplicates = frozen_record(DuplicateGroups(**state["duplicates"]))
            index._built = _Built(index._index_type, searcher, duplicates, state["until"] or np.inf)
        return index

    @property
    def choice(self) -> str:
        """Which index searches these rows, and why: a name, a colon and the reason."""
        index_type, searcher, duplicates, _ = self._built or self._build(_ENDLESS, n_jobs=-1)
        reason = "as asked" if self.algorithm in index_type.algorithms else index_type.reason
        if index_type is not self._index_type:
            reason = "too few rows or queries so far to repay an index"
        distinct = (
            f"; {len(duplicates.representatives):,} distinct rows"
            if len(duplicates.representatives)
            else ""
        )
        return (searcher.describe() or f"{index_type.name}: {reason}") + distinct

    def _build(self, n_queries: int, n_jobs: int | None) -> _Built:
        """Count ``n_queries`` more, and return the best index that the total so far repays."""
        built, corpus, index_type = self._built, self.corpus, self._index_type
        points, by_name = corpus.points, self.algorithm in index_type.algorithms
        if n_queries < _PASS_QUERIES and (built is None or built.index_type is BRUTE_FORCE):
            n_queries = _PASS_QUERIES if filters(corpus, points.n_rows) else n_queries
        n_queries = self._n_queries = self._n_queries + n_queries
        if built is not None and n_queries <= built.until:
            return built
        if built is not None:
            duplicates = built.duplicates
        else:
            few = points.n_rows <= _FEW_ROWS and index_type.compile_seconds and not by_name
            grouped = self._group_duplicates and not few
            duplicates = DuplicateGroups.find(points) if grouped else DuplicateGroups.none()
        rows = duplicates.indexed_rows(points.n_rows)
        until = 0 if by_name else index_type.repaid_after(corpus, len(rows), n_queries)
        if n_queries <= until:
            index_type = BRUTE_FORCE
        else:
            until = index_type.load().rebuild_after(corpus, len(rows))
        options = BuildOptions(self.algorithm, n_queries, n_jobs)
        searcher = index_type.load().build(corpus, rows, options)
        built = _Built(index_type, searcher, duplicates, until if n_queries <= until else np.inf)
        if self._built is None or self._built.until < built.until:  # another thread may be ahead
            self._built = built
        return built

    def search(self, request: SearchRequest) -> Neighbourhood:
        """Return the neighbours of all a request's queries, in their order."""
        return collect(self.search_blocks, request)

    def search_blocks(self, request: SearchRequest, visit: Visit) -> None:
        """Search block by block, calling ``visit(positions, neighbours)`` from any thread.

        Each query is in exactly one block. The blocks come in no particular order.
        """
        points, distance, rules = self.corpus
        queries = with_wrapped_keys(distance.arrange(request.queries), rules)
        request = SearchRequest(queries, request.k and int(request.k), *request[2:])
        self._check(request)
        if not queries.n_rows:
            return
        search = self._search_rows if request.identical else self._search_grouping_ties
        if request.leave_out is not None and request.leave_out.ndim == 2:
            search_leaving_out(search, points.n_rows, request, visit)
        else:
            search(request, visit)

    def _search_grouping_ties(self, request: SearchRequest, visit: Visit) -> None:
        """Send each query to the search that keeps its ties small; see `equidistant`."""
        patterns, queries = self._patterns, request.queries
        if patterns and request.k and (rare := patterns.with_rare_levels(queries, request.k)):
            column, positions = rare
            search_subset(partial(self._search_by_level, column), request, positions, visit)
            if len(rest := np.delete(np.arange(queries.n_rows), positions)):
                search_subset(self._search_grouping_ties, request, rest, visit)
            return
        if patterns is None or not (tied := patterns.with_large_ties(queries)):
            self._search_rows(request, visit)
            return
        ordinary = np.ones(queries.n_rows, bool)
        for pattern, positions in tied:
            grouping = self._grouping(patterns, pattern, request.allowed)
            if grouping.searched is not None:
                ordinary[positions] = False
                search = partial(grouping.searched._search_groups, grouping.groups)
                search_subset(search, request, positions, visit)
        if ordinary.any():
            search_subset(self._search_rows, request, np.flatnonzero(ordinary), visit)

    def _search_rows(self, request: SearchRequest, visit: Visit) -> None:
        """Search the distinct rows with the index."""
        (points, distance, _), allowed = self.corpus, request.allowed
        _, searcher, duplicates, _ = self._build(request.queries.n_rows, request.n_jobs)
        if allowed is not None:
            duplicates, allowed = duplicates.among(allowed)
        plan = searcher.plan(request.queries, allowed, request.n_jobs)
        SearchJob(request, visit, plan, duplicates, points.n_rows, distance.power).run()

    def _search_groups(self, groups: RowGroups, request: SearchRequest, visit: Visit) -> None:
        """Search these rows, which represent ``groups``, and visit the groups' rows."""
        leave_out = request.leave_out

        def visit_groups(positions: Ints, representatives: Neighbourhood) -> None:
            own = None if leave_out is None else leave_out[positions]
            keys = request.queries.keys[positions]
            neighbours = groups.all_rows(representatives, keys, own, request.k, request.mergeable)
            visit(positions, neighbours)

        own = None if leave_out is None else groups.among_representatives(leave_out)
        self._search_rows(request._replace(leave_out=own, allowed=None), visit_groups)

    def _search_by_level(self, column: int, request: SearchRequest, visit: Visit) -> None:
        """Search the queries' own categories apart from all the others, and merge the two."""
        if column not in self._splits:
            self._splits[column] = [Index(*part) for part in levels.split(self.corpus, column)]
        own_level, other_levels = self._splits[column]
        searches = own_level._search_rows, other_levels._search_grouping_ties
        queries = levels.with_level_key(request.queries, column)
        inner = request._replace(queries=queries, mergeable=True, n_jobs=1, progress=None)

        def search_block(span: slice) -> None:
            positions = np.arange(span.start, span.stop)
            block = inner.take(positions)
            halves = [collect(search, block) for search in searches]
            visit(positions, Neighbourhood.merge(halves, request.mergeable))
            if request.progress is not None:
                request.progress(len(positions))

        assert request.k is not None
        blocks = spans(queries.n_rows, max(_MERGED_NEIGHBOURS // request.k, 1))
        run_tasks(search_block, blocks, request.n_jobs)

    def _grouping(self, patterns: Patterns, pattern: Mask, allowed: Mask | None) -> _Grouping:
        """Return the rows grouped for the queries of one pattern. The last few are kept."""
        key = pattern.tobytes(), None if allowed is None or allowed.all() else allowed.tobytes()
        for grouping in self._groupings:
            if grouping[:2] == key:
                return grouping
        points, distance, rules = self.corpus
        flat, searched = patterns.flatten(points, pattern), None
        groups = RowGroups(flat, rules, patterns.varying_keys, patterns.shared_keys, allowed)
        if len(groups.representatives):
            searched = Index(flat.take(groups.representatives), distance, rules, self.algorithm)
        grouping = _Grouping(*key, groups, searched)
        self._groupings = (grouping, *self._groupings)[:_GROUPINGS_KEPT]
        return grouping

    def _check(self, request: SearchRequest) -> None:
        """Refuse what would make a kernel read out of bounds."""
        points = self.corpus.points
        blocks: Iterable[tuple[Any, Any]] = zip(request.queries, points, strict=True)
        for name, (given, fitted) in zip(Points._fields, blocks, strict=True):
            if given.shape[1] != fitted.shape[1]:
                raise ValueError(
                    f"The queries have {given.shape[1]} columns of {name}, but the training rows "
                    f"have {fitted.shape[1]}."
                )
        if request.allowed is not None and len(request.allowed) != points.n_rows:
            raise ValueError(f"allowed needs a flag for each of the {points.n_rows} training rows.")
        rows = request.leave_out
        if rows is not None and rows.max(initial=0) >= points.n_rows:
            raise ValueError(f"Row {rows.max()} is past the {points.n_rows} training rows.")
