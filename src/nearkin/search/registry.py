"""The indexes, by name: which distances each serves, and when it is worth building.

A new index is a module with a `Searcher` subclass, and an entry in `INDEXES`. An entry names its
class as text, so that a small job imports, and compiles, only the index that it uses.
"""

from collections.abc import Callable
from functools import cache
from math import inf
from pkgutil import resolve_name
from typing import Any, NamedTuple

from nearkin._utils.errors import unknown
from nearkin.distances import Distance
from nearkin.distances.metrics import BuiltinDistance
from nearkin.search.brute import filters, pair_seconds
from nearkin.search.gpu.support import CUDA, notify_cpu_used, obstacle
from nearkin.search.searcher import Corpus, Searcher

_COMPILING_SHARE = 0.05  # machine code is kept, so one job pays for a twentieth of the wait
_import = cache(resolve_name)


class IndexType(NamedTuple):
    """An entry of the registry.

    Attributes
    ----------
    name : str
        What `Index.choice` and a stored index call it.
    path : str
        Its `Searcher`, as "module:Class".
    algorithms : tuple of str
        The values of ``algorithm`` that ask for this index by name. It is then built at once.
    default_for : tuple of str
        The values of ``algorithm`` that leave the choice to nearkin, and may get this index.
    supports : callable
        Says whether it can serve a distance.
    requirement : str
        What ``supports`` demands, to follow "needs" in an error.
    reason : str
        Why nearkin chose it, when it was not asked for by name.
    break_even : callable
        Given the corpus and its number of distinct rows, returns the number of queries that brute
        force answers in the time that this index takes to build. Brute force serves that many.
    compile_seconds : float
        Roughly the wait for its kernels, if `Searcher.is_compiled` says that there is one.
    slow_to_build : bool
        Whether a saved model stores it even when there are few rows.
    """

    name: str
    path: str
    algorithms: tuple[str, ...] = ()
    default_for: tuple[str, ...] = ()
    supports: Callable[[Distance], bool] = lambda distance: True
    requirement: str = ""
    reason: str = "as asked"
    break_even: Callable[[Corpus, int], float] = lambda corpus, n_distinct: 0
    compile_seconds: float = 0.0
    slow_to_build: bool = False

    def load(self) -> type[Searcher[Any]]:
        """Import the class."""
        searcher: type[Searcher[Any]] = _import(self.path)
        return searcher

    def is_compiled(self, corpus: Corpus) -> bool:
        """Say whether the index can be used without a wait for the compiler."""
        return not self.compile_seconds or self.load().is_compiled(corpus)

    def repaid_after(self, corpus: Corpus, n_distinct: int, n_queries: int) -> float:
        """Return `break_even`; if ``n_queries`` pass that, with any compiling counted too."""
        until = self.break_even(corpus, n_distinct)
        if n_queries <= until or self.is_compiled(corpus):
            return until
        query_seconds = n_distinct * pair_seconds(corpus.points)
        return float(until + _COMPILING_SHARE * self.compile_seconds / query_seconds)


def _scan_break_even(corpus: Corpus, n_distinct: int) -> float:
    """Building costs half a millisecond, and for each row a few distances and 30 ns."""
    if n_distinct <= 64:
        return inf
    pair, width = pair_seconds(corpus.points), corpus.points.numbers.shape[1]
    if not filters(corpus, n_distinct):
        return (5e-4 / n_distinct + 4 * pair + 3e-8) / pair
    saved: float = 4e-10 + width * 2.5e-12 * max(corpus.points.numbers.itemsize, 4)  # on each pair
    return (5e-4 / n_distinct + 8 * pair + 3e-8) / saved


BRUTE_FORCE = IndexType(
    "direct",
    "nearkin.search.brute:BruteForce",
    algorithms=("direct",),
    default_for=("auto", "brute", CUDA),
    reason="a function is not assumed to obey the triangle inequality",
)

INDEXES = [  # the first that accepts the algorithm and supports the distance is taken
    IndexType(
        "gpu",
        "nearkin.search.gpu.index:GpuIndex",
        algorithms=(CUDA,),
        supports=lambda distance: obstacle(distance) is None,
    ),
    IndexType(
        "scan",
        "nearkin.search.scan.index:Scan",
        algorithms=("scan", "kd_tree", "flat"),
        default_for=("auto", "brute", "ball_tree", CUDA),
        supports=lambda distance: isinstance(distance, BuiltinDistance) and not distance.is_sparse,
        requirement="a built-in distance on dense input",
        break_even=_scan_break_even,
        compile_seconds=20.0,
    ),
    IndexType(
        "inverted",
        "nearkin.search.inverted:InvertedIndex",
        default_for=("auto", "brute", "ball_tree", CUDA),
        supports=lambda distance: isinstance(distance, BuiltinDistance) and distance.is_sparse,
        requirement="a built-in distance on sparse input",
        reason="the rows are sparse",
    ),
    IndexType(
        "cover_tree",
        "nearkin.search.cover_tree:CoverTree",
        algorithms=("cover_tree",),
        default_for=("ball_tree",),
        supports=lambda distance: distance.is_metric,
        requirement="the triangle inequality",
        slow_to_build=True,
    ),
    BRUTE_FORCE,
]


def choose_index(algorithm: str, distance: Distance) -> IndexType:
    """Return the index that serves a user's ``algorithm`` with a distance, or say why none does."""
    accepting = [index for index in INDEXES if algorithm in index.algorithms + index.default_for]
    if not accepting:
        raise unknown("algorithm", algorithm, _algorithms(INDEXES))
    if algorithm == CUDA and (reason := obstacle(distance)):
        notify_cpu_used(reason)
    for index in accepting:
        if index.supports(distance):
            return index
    on_cpu = [index for index in INDEXES if CUDA not in index.algorithms]
    suited = _algorithms([index for index in on_cpu if index.supports(distance)])
    raise ValueError(
        f"algorithm={algorithm!r} needs {accepting[-1].requirement}, so it does not suit the "
        f"{distance.name} distance here. These would work: {', '.join(map(repr, suited))}."
    )


def _algorithms(indexes: list[IndexType]) -> list[str]:
    """Return the names that users may pass. They ask for the GPU with ``device``."""
    names = {name for index in indexes for name in index.algorithms + index.default_for}
    return sorted(names - {CUDA})
