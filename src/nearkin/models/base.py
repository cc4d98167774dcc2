"""What every fitted estimator can do: find neighbours, list them as a graph, be saved."""

import os
from collections.abc import Callable
from copy import copy
from functools import partial
from itertools import compress, pairwise
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from nearkin._utils.errors import Message, Setting, check_count, notify, unknown
from nearkin._utils.memory import NEIGHBOUR_BYTES, check_memory
from nearkin._utils.typing import Floats, Ints
from nearkin.core.exclusion import with_entities
from nearkin.core.training_set import TrainingSet
from nearkin.distances.points import Points
from nearkin.models.persistence.saving import Saved, pack, unpack
from nearkin.search import Neighbourhood, Progress, SearchRequest, Visit
from nearkin.search.neighbourhood import ranges
from nearkin.table import Table, TableEncoder
from nearkin.table.frames import is_dask

if TYPE_CHECKING:
    from nearkin.explain import Explanation


class NeighbourModel(Saved, BaseEstimator):  # type: ignore[misc]
    """The searches of an estimator whose `fit` has set ``training_set_``.

    Wherever ``X`` may be None, that means the training rows, each without itself.
    """

    training_set_: TrainingSet
    n_jobs: int | None
    _excludes_entities = False

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments, given its ``locals()``."""
        for name in arguments.keys() - {"self"}:
            setattr(self, name, arguments[name])

    @property
    def _k(self) -> int:
        """The number of places in a neighbourhood."""
        return self.n_neighbors  # type: ignore[no-any-return]

    @property
    def _allowed(self) -> NDArray[np.bool_] | None:
        """The training rows that may be neighbours; None if all may."""
        return None

    @property
    def _base(self) -> TrainingSet:
        try:
            return self.training_set_
        except AttributeError:
            name = type(self).__name__
            raise NotFittedError(f"This {name} is not fitted yet. Call `fit` first.") from None

    def __sklearn_is_fitted__(self) -> bool:
        return "training_set_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.allow_nan = True
        return tags

    @property
    def encoder_(self) -> TableEncoder:
        """What was made of each column; see ``encoder_.summary()``."""
        return self._base.encoder

    @property
    def n_features_in_(self) -> int:
        """The number of columns seen in `fit`."""
        return self.encoder_.n_features_in_

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        """The names of the columns seen in `fit`, if they had any."""
        return self.encoder_.feature_names_in_

    @property
    def n_samples_fit_(self) -> int:
        """The number of training rows."""
        return self._base.n_rows

    @property
    def effective_metric_(self) -> str:
        """The name of the distance in use."""
        return self._base.metric

    @property
    def algorithm_(self) -> str:
        """Which index the search has chosen, and why."""
        return self._base.choice

    @property
    def metadata_(self) -> dict[str, Any]:
        """Plain values of the caller's own, which `save` keeps and `fit` forgets."""
        return self._base.metadata

    @metadata_.setter
    def metadata_(self, values: dict[str, Any]) -> None:
        self._base.metadata = values

    def own_rows(self, X: Any) -> Ints:
        """Return, for each row of ``X``, the training row that it is, or -1.

        That is the row with the same identifier and values. Pass the result as ``leave_out``.
        Without an identifier, equal values count only when most of ``X`` is training rows.
        """
        own, base = self._base.own_rows(X), self._base
        return np.where(own < 0, base.recounted(X), own) if base.encoder.counters_ else own

    def excluding_entities(self) -> Self:
        """Return a copy that leaves out the training rows that carry a query's identifier.

        Auto models always do. The copy shares the fitted rows; ``encoder_.entities_`` lists the
        identifiers that count.
        """
        model = copy(self)
        model._excludes_entities = True
        return model

    def entity_rows(self, X: Any) -> Ints:
        """Return (rows of ``X``, ``encoder_.entities_``): how many training rows share each."""
        return self._base.entity_rows(self.encoder_.entity_keys(Table.of(X), "nearkin"))

    def each(
        self,
        X: Any,
        visit: Visit,
        k: int | None = None,
        *,
        beyond: bool = False,
        leave_out: Any = None,
        progress: Progress = None,
    ) -> None:
        """Call ``visit(positions, neighbours)`` on blocks of rows of ``X``, from several threads."""
        queries, leave_out = self._queries(X, leave_out)
        k = self._checked_k(k, X is None)
        self._search_blocks(
            SearchRequest(
                queries, k=k, next_distance=beyond, leave_out=leave_out, progress=progress
            ),
            visit,
        )

    def kneighbors(
        self,
        X: Any = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
        *,
        leave_out: Any = None,
    ) -> Any:
        """Find the nearest training rows to each row of ``X``.

        Parameters
        ----------
        X : table, optional
        n_neighbors : int, optional
            The model's own by default.
        return_distance : bool, default=True
        leave_out : (queries,) int, optional
            A training row that is not this query's neighbour, or -1.

        Returns
        -------
        distances, rows : (queries, n_neighbors) arrays
            Nearest first, and the lowest row first among ties. Places that no eligible row fills
            hold infinity and the number of training rows, and are reported.
        """
        if is_dask(X):
            ask = partial(NeighbourModel.kneighbors, n_neighbors=n_neighbors)
            ask = partial(ask, return_distance=return_distance)
            return self._on_cluster(ask, X, leave_out, k=self._checked_k(n_neighbors))
        queries, leave_out = self._queries(X, leave_out)
        k, n_rows = self._checked_k(n_neighbors, X is None), self.training_set_.n_rows
        check_memory(queries.n_rows * k, NEIGHBOUR_BYTES, "neighbours (queries x k)")
        distances, rows = np.empty((queries.n_rows, k)), np.empty((queries.n_rows, k), np.int64)

        def visit(positions: Ints, neighbours: Neighbourhood) -> None:
            neighbours.write_nearest(n_rows, positions, distances, rows)

        self._search_blocks(SearchRequest(queries, k=k, leave_out=leave_out), visit)
        if np.count_nonzero(rows[:, -1] == n_rows):
            self._report_shortage((rows < n_rows).sum(1), k, "Their places are empty")
        return (distances, rows) if return_distance else rows

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return `kneighbors` as a sparse (queries, training rows) matrix.

        ``mode`` is ``"connectivity"`` for ones, or ``"distance"``. Empty places are left out.
        """
        _check_mode(mode)
        distances, rows = self.kneighbors(X, n_neighbors)
        filled = rows < self.training_set_.n_rows
        return self._graph(distances[filled], rows[filled], filled.sum(1), mode)

    def radius_neighbors(
        self,
        X: Any = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the training rows no farther than ``radius`` from each row of ``X``.

        Returns
        -------
        distances, rows : (queries,) object arrays
            Each holds one array per query, which may be empty. They are nearest first, whatever
            ``sort_results`` says.
        """
        distances, rows, counts = self._within(X, radius)
        ends = [0, *counts.cumsum().tolist()]

        def split(flat: NDArray[Any]) -> NDArray[Any]:
            return np.fromiter([flat[i:j] for i, j in pairwise(ends)], object, len(counts))

        return (split(distances), split(rows)) if return_distance else split(rows)

    def _within(self, X: Any, radius: float | None) -> tuple[Floats, Ints, Ints]:
        """Return all the queries' distances and rows end to end, and how many each has."""
        queries, leave_out = self._queries(X, None)
        radius = getattr(self, "radius", None) if radius is None else radius
        if not isinstance(radius, Real) or not float(radius) >= 0:
            raise ValueError(f"radius must be a number, zero or more; got {radius!r}.")
        counts, parts, held = np.zeros(queries.n_rows, np.int64), [], 0

        def visit(positions: Ints, neighbours: Neighbourhood) -> None:
            nonlocal held
            held += int(neighbours.counts.sum())
            check_memory(held, 2 * NEIGHBOUR_BYTES, "neighbours within the radius")
            neighbours = neighbours.expand()
            apart, found, owners = (
                neighbours.distances,
                neighbours.rows(),
                neighbours.query_indices(),
            )
            if ((apart[1:] <= apart[:-1]) & (owners[1:] == owners[:-1])).any():  # rows tie
                order = np.lexsort((found, apart, owners))
                apart, found = apart[order], found[order]
            counts[positions] = neighbours.starts[1:] - neighbours.starts[:-1]
            parts.append((positions, apart, found))

        self._search_blocks(
            SearchRequest(queries, radius=float(radius), leave_out=leave_out), visit
        )
        starts, total = np.cumsum(counts) - counts, counts.sum()
        distances, rows = np.empty(total), np.empty(total, np.int64)
        while parts:
            positions, apart, found = parts.pop()
            places = ranges(starts[positions], counts[positions])
            distances[places], rows[places] = apart, found
        return distances, rows, counts

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Return `radius_neighbors` as a sparse (queries, training rows) matrix.

        ``mode`` is ``"connectivity"`` for ones, or ``"distance"``.
        """
        _check_mode(mode)
        return self._graph(*self._within(X, radius), mode)

    def explain(
        self, X: Any, *, top: int | None = 10, leave_out: Any = None, without: Any = ()
    ) -> "Explanation":
        """Show the training rows behind the answer for each row of ``X``, and why each is near.

        Parameters
        ----------
        X : table
        top : int or None, default=10
            The most rows to list per query, nearest first; one more line stands for the rest.
        leave_out : (queries,) int, optional
            A training row that is not this query's neighbour, or -1; see `own_rows`.
        without : identifiers, optional
            Comparables to strike out; row numbers if the table has no identifier. The next
            nearest rows take their places.

        Returns
        -------
        Explanation
        """
        from nearkin.explain.builder import Request, explain

        cases = self._base.encoder.read(X).copy()
        queries, leave_out = self._queries(cases, leave_out)
        request = Request(cases, queries, top, leave_out, type(X).__module__.partition(".")[0])
        if self._excludes_entities:
            request = request._replace(entity_rows=self.entity_rows(cases))
        return explain(self, request.striking(self.training_set_, without))

    def save(self, path: str | os.PathLike[str]) -> None:
        if not self._base.sharded:
            return super().save(path)
        from nearkin.cluster.saving import save

        return save(self, path)

    def _on_cluster(self, question: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Put ``question(model, rows)`` to workers, for Dask's queries or a model in shards."""
        from nearkin.cluster.queries import answer

        return answer(self, question, *arguments, **options)

    def _queries(self, X: Any, leave_out: Any) -> tuple[Points, Ints | None]:
        base = self._base
        if X is None:
            points = base.identified_points() if self._excludes_entities else base.points
            return points, np.arange(base.n_rows)
        if self._excludes_entities and not isinstance(X, Points):
            queries, leave_out = self._identified(X, leave_out)
        else:
            queries = base.encode(X)
        if leave_out is None:
            return queries, None
        rows = np.asarray(leave_out)
        whole = rows.dtype.kind in "iu" or not rows.size
        if (
            not whole
            or rows.shape != (queries.n_rows,)
            or np.any((rows < -1) | (rows >= base.n_rows))
        ):
            raise ValueError(
                f"leave_out must hold, for each of the {queries.n_rows} queries, a training row "
                f"below {base.n_rows} or -1; got {rows!r}."
            )
        return queries, rows.astype(np.int64)

    def _identified(self, X: Any, leave_out: Any) -> tuple[Points, Any]:
        """Return queries that carry their entities, and the training row that each one is.

        A caller that gives ``leave_out`` has matched the rows itself, and gets no warning.
        """
        base, encoder = self._base, self.encoder_
        if not (encoder.entities_ or encoder.counters_):
            return base.encode(X), leave_out
        table = Table.of(X)
        queries, keys = base.encode(table), encoder.entity_keys(table, "nearkin")
        if leave_out is None:
            shared = base.entity_rows(keys) > 0
            names = list(compress(encoder.entities_, np.count_nonzero(shared, axis=0)))
            known = np.count_nonzero(shared, axis=1) > 0
            if encoder.counters_ and ((own := base.recounted(table)) >= 0).any():
                leave_out, names, known = own, names + encoder.counters_, known | (own >= 0)
            if names:
                named = " or ".join(map(repr, names))
                notify(
                    Message(
                        f"{known.sum()} of {len(known)} queries have the {named} of training rows. "
                        "Those rows are left out of their answers, as a case is not its own "
                        "evidence. To use an entity's history, fit with ",
                        Setting("columns", {names[0]: "category"}),
                        ".",
                    ),
                    "known entity",
                )
        return with_entities(queries, keys), leave_out

    def _checked_k(self, k: Any = None, without_self: bool = False) -> int:
        return check_k(self._k if k is None else k, self.training_set_.n_rows, without_self)

    def _search_blocks(self, request: SearchRequest, visit: Visit) -> None:
        """Search with this model's threads and, unless the request names others, its rows."""
        allowed = self._allowed if request.allowed is None else request.allowed
        request = request._replace(allowed=allowed, n_jobs=self.n_jobs)
        self.training_set_.search_blocks(request, visit)

    def _graph(self, distances: Floats, rows: Ints, counts: Ints, mode: str) -> Any:
        starts = np.concatenate([[0], np.cumsum(counts)])
        if mode == "connectivity":
            distances = np.ones(len(rows))
        arrays = get_config().get("sparse_interface") == "sparray"
        matrix = sparse.csr_array if arrays else sparse.csr_matrix
        return matrix((distances, rows, starts), shape=(len(counts), self.training_set_.n_rows))

    def _report_shortage(self, found: Ints, k: int, outcome: str) -> None:
        """Say how many queries had too few eligible rows, or none, and why."""
        if (few := (found > 0) & (found < k)).any():
            notify(
                f"{few.sum()} of {len(found)} queries, first row {few.argmax()}, have fewer than "
                f"{k} eligible training rows. Those there are were used.",
                "shortage",
            )
        if (none := found == 0).any():
            reason = "they have no value in any column that a training row can be compared on"
            if self.training_set_.rules:
                reason = f"no training row meets the constraints, or {reason}"
            notify(
                f"{none.sum()} of {len(found)} queries, first row {none.argmax()}, have no "
                f"neighbour: {reason}. {outcome}; `explain` gives each one's reason.",
                "shortage",
            )

    def _state(self) -> dict[str, Any]:
        return {"training_set": self._base.state(), "metadata": pack(self.metadata_, "metadata_")}

    def _restore(self, state: dict[str, Any]) -> None:
        self.training_set_ = self._restore_training_set(state["training_set"])
        self.metadata_ = unpack(state["metadata"])

    def _restore_training_set(self, state: dict[str, Any]) -> TrainingSet:
        if "reranking" in state:
            from nearkin.core.reranking import Reranked

            return Reranked.from_state(state)
        return TrainingSet.from_state(state)


def check_k(k: Any, n_rows: float = np.inf, without_self: bool = False) -> int:
    """Return ``k`` if that many neighbours can be had among ``n_rows``."""
    count = check_count("n_neighbors", k)
    if count > n_rows - without_self:
        others = f", so each has {n_rows - 1} others" if without_self else ""
        raise ValueError(
            Message(
                Setting("n_neighbors", int(count)),
                " is more than the training rows can supply: ",
                Setting("n_samples", int(n_rows)),
                f"{others}. Ask for fewer neighbours, or fit on more rows.",
            )
        )
    return count


def _check_mode(mode: str) -> None:
    if mode not in ("connectivity", "distance"):
        raise unknown("mode", mode, ("connectivity", "distance"))
