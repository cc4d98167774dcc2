"""The training rows, ready to search: choose an index, build it when it pays, run it in blocks."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin._utils.errors import unknown
from nearkin._utils.jit import frozen_record
from nearkin._utils.parallel import run_tasks, spans
from nearkin._utils.typing import Ints, Mask
from nearkin.distances import Distance, Points
from nearkin.distances.metrics import BuiltinDistance
from nearkin.search.brute import Direct, pair_seconds
from nearkin.search.constraints import Rule, with_wrapped_keys
from nearkin.search.duplicates import Copies
from nearkin.search.equidistant import Patterns, RowGroups, levels
from nearkin.search.job import Job
from nearkin.search.leave_out import search_leaving_out
from nearkin.search.neighbourhood import Neighbourhood
from nearkin.search.request import SearchRequest, Visit, collect, search_subset
from nearkin.search.searcher import Corpus, Searcher

ALGORITHMS = "auto", "scan", "kd_tree", "cover_tree", "direct", "brute", "ball_tree"
MOST_ROWS = 2**31 - 128

_QUICKLY_BUILT = 2048  # rows whose index is not worth storing
_ENDLESS = 2**40  # queries
_GROUPINGS_KEPT = 8
_MERGED_PLACES = 2**16  # queries times k, in a block that is searched in two parts


class _Built(NamedTuple):
    copies: Copies
    searcher: Searcher
    until: float = np.inf  # the queries, in all, that would repay building something better


class _Grouping(NamedTuple):
    """The ``allowed`` rows grouped for one pattern, and an index of their representatives."""

    pattern: bytes
    allowed: bytes | None
    groups: RowGroups
    searched: "Index | None"  # None if no row is allowed


def _searcher_type(name: str) -> Any:
    """Import a way of searching, which a small job never needs to."""
    if name == "scan":
        from nearkin.search.scan.index import Scan

        return Scan
    if name == "inverted":
        from nearkin.search.inverted import Inverted

        return Inverted
    if name == "cover_tree":
        from nearkin.search.cover_tree import CoverTree

        return CoverTree
    return Direct


def _searcher_name(algorithm: str, distance: Distance) -> str:
    """Return the way of searching that serves a user's ``algorithm``."""
    if algorithm not in ALGORITHMS:
        raise unknown("algorithm", algorithm, ALGORITHMS)
    best = "direct"
    if isinstance(distance, BuiltinDistance):
        best = "inverted" if distance.is_sparse else "scan"
    suited = {"auto": best, "brute": best, "direct": "direct"}
    if best == "scan":
        suited |= {"scan": best, "kd_tree": best}
    if best != "direct":
        suited["ball_tree"] = best
    if distance.is_metric:
        suited = {"ball_tree": "cover_tree"} | suited | {"cover_tree": "cover_tree"}
    if algorithm not in suited:
        reason = "needs a built-in distance on dense input"
        if algorithm in ("cover_tree", "ball_tree"):
            reason = "needs the triangle inequality"
        raise ValueError(
            f"algorithm={algorithm!r} {reason}, so it does not suit the {distance.name} distance "
            f"here. These would work: {', '.join(map(repr, sorted(suited)))}."
        )
    return suited[algorithm]


class Index:
    """Training rows and their distance, with whatever makes searching them fast.

    The index is built by the first search that repays it. Any number of threads may search at
    once: what is built is never changed, only replaced, so there is no lock to inherit in a fork.

    Parameters
    ----------
    points : the training rows, which are not copied
    distance : fitted to them
    rules : the constraints on ``points.keys``
    algorithm : one of `ALGORITHMS`
    """

    def __init__(
        self,
        points: Points,
        distance: Distance,
        rules: Sequence[Rule] = (),
        algorithm: str = "auto",
    ) -> None:
        if not 0 < points.n_rows <= MOST_ROWS:
            raise ValueError(f"An index holds 1 to {MOST_ROWS:,} rows; got {points.n_rows:,}.")
        self.algorithm, self._name = algorithm, _searcher_name(algorithm, distance)
        rules = tuple(Rule(*rule) for rule in rules)
        self.corpus = Corpus(with_wrapped_keys(distance.arrange(points), rules), distance, rules)
        self._built: _Built | None = None
        self._asked = 0
        self._patterns = Patterns.of(self.corpus)
        self._groupings: tuple[_Grouping, ...] = ()
        self._splits: dict[int, list[Index]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_state, (self._state(), *self.corpus[:2])

    def state(self) -> dict[str, Any]:
        """Return the built index, without the rows, as JSON values and arrays."""
        if self.corpus.points.n_rows > _QUICKLY_BUILT or self._name == "cover_tree":
            self._build(_ENDLESS, n_jobs=-1)
        return self._state()

    def _state(self) -> dict[str, Any]:
        built = self._built
        state = {"algorithm": self.algorithm, "rules": [list(rule) for rule in self.corpus.rules]}
        if built is None or (built.until < np.inf and built.searcher.name == "direct"):
            return state
        searcher: dict[str, Any] = {"searcher": built.searcher.name, "parts": built.searcher.parts}
        searcher["until"] = built.until if built.until < np.inf else None
        return state | searcher | {"copies": built.copies._asdict()}

    @classmethod
    def from_state(cls, state: dict[str, Any], points: Points, distance: Distance) -> Self:
        """Put an index together again from its `state` and its rows, without rebuilding it."""
        index = cls(points, distance, state["rules"], state["algorithm"])
        if "searcher" in state:
            searcher = _searcher_type(state["searcher"])(index.corpus, state["parts"])
            copies = frozen_record(Copies(**state["copies"]))
            index._built = _Built(copies, searcher, state["until"] or np.inf)
        return index

    @property
    def choice(self) -> str:
        """What searches these rows, and why: a name, a colon and the reason."""
        copies, searcher, _ = self._built or self._build(_ENDLESS, n_jobs=-1)
        name, parts = searcher.name, searcher.parts
        reason = (
            "as asked" if self.algorithm == name else "the distance and the input allow no other"
        )
        if name == "scan":
            from nearkin.search.scan.index import describe

            name, reason = describe(parts)
        elif name != self._name:
            reason = "too few rows or queries so far to repay an index"
        elif name == "inverted":
            reason = "the rows are sparse"
        elif name == "direct" and self.algorithm != name:
            reason = "a function is not assumed to obey the triangle inequality"
        elif name == "cover_tree":
            reason = "as asked"
        bundled = f"; {len(copies.heads):,} distinct rows" if len(copies.heads) else ""
        return f"{name}: {reason}{bundled}"

    def _build(self, queries: int, n_jobs: int | None) -> _Built:
        """Return the way to search for so many more queries, building an index once it pays."""
        built, corpus, name = self._built, self.corpus, self._name
        self._asked += queries
        if built is not None and self._asked <= built.until:
            return built
        points, n = corpus.points, corpus.points.n_rows
        bundling = corpus.distance.name != "precomputed"
        copies = built.copies if built else Copies.find(points) if bundling else Copies.none()
        count, until, settings = len(copies.heads) or n, np.inf, []
        if name == "scan" and self.algorithm not in ("scan", "kd_tree"):
            pair = pair_seconds(points)
            until = (5e-4 / count + 4 * pair + 3e-8) / pair if count > 64 else np.inf
            name = name if self._asked > until else "direct"
        if name == "scan":
            from nearkin.search.scan.index import queries_to_project

            until = queries_to_project(corpus, count)
            settings = [self.algorithm, self._asked > until, n_jobs]
        rows = [] if name == "inverted" else [copies.indexed_rows(n)]
        searcher = _searcher_type(name).build(corpus, *rows, *settings)
        built = _Built(copies, searcher, until if self._asked <= until else np.inf)
        if self._built is None or self._built.until < built.until:
            self._built = built
        return built

    def search(self, request: SearchRequest, k: Any = None, **options: Any) -> Neighbourhood:
        """Return the neighbours of all a request's queries, in their order."""
        if isinstance(request, Points):  # TRANSITION
            request = self.old_request(request, k, options)  # TRANSITION
        return collect(self.search_blocks, request)

    def search_blocks(self, request: SearchRequest, visit: Visit) -> None:
        """Search block by block, calling ``visit(positions, neighbours)`` from any thread.

        Each query is in exactly one block. The blocks come in no particular order.
        """
        _, distance, rules = self.corpus
        queries = with_wrapped_keys(distance.arrange(request.queries), rules)
        request = SearchRequest(queries, request.k and int(request.k), *request[2:])
        self._check(request)
        if not queries.n_rows:
            return
        search = self._search_rows if request.identical else self._search_grouping_ties
        if request.leave_out is not None and request.leave_out.ndim == 2:
            search_leaving_out(search, self.corpus.points.n_rows, request, visit)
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
        copies, searcher, _ = self._build(request.queries.n_rows, request.n_jobs)
        if allowed is not None:
            copies, allowed = copies.among(allowed)
        plan = searcher.plan(request.queries, allowed, request.n_jobs)
        Job(request, visit, plan, copies, points.n_rows, distance.power).run()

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
        blocks = spans(queries.n_rows, max(_MERGED_PLACES // request.k, 1))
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

    @staticmethod
    def old_request(queries: Points, k: Any, options: Any) -> SearchRequest:  # TRANSITION
        names = {"beyond": "next_distance", "loose": "mergeable"}
        return SearchRequest(queries, k, **{names.get(n, n): v for n, v in options.items()})

    def each(self, queries: Points, visit: Visit, k: Any = None, **options: Any) -> None:
        self.search_blocks(self.old_request(queries, k, options), visit)

    def _check(self, request: SearchRequest) -> None:
        """Refuse what would make a kernel read out of bounds."""
        points, queries = self.corpus.points, request.queries
        leave_out, allowed = request.leave_out, request.allowed
        for name in Points._fields:
            asked, held = getattr(queries, name), getattr(points, name)
            if asked.shape[1] != held.shape[1]:
                raise ValueError(
                    f"The queries have {asked.shape[1]} columns of {name}, but the training rows "
                    f"have {held.shape[1]}."
                )
        if allowed is not None and len(allowed) != points.n_rows:
            raise ValueError(f"allowed needs a flag for each of the {points.n_rows} training rows.")
        if leave_out is not None and leave_out.max(initial=0) >= points.n_rows:
            raise ValueError(f"Row {leave_out.max()} is past the {points.n_rows} training rows.")
