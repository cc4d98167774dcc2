"""Put candidates to the rows of one fold, with as few searches as can be.

Candidates that differ only in `FREE` settings share a fit and a search. Any other estimator is
fitted once for each candidate.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from nearkin._utils.errors import notify
from nearkin._utils.parallel import spans
from nearkin._utils.typing import Ints
from nearkin.core.aggregation import Aggregator, VoteAggregator
from nearkin.core.multi_k import WIDEST, Places, decide, part
from nearkin.core.weighting import kernel_name, needs_beyond
from nearkin.models.base import check_k
from nearkin.models.knn import KNNClassifier, KNNRegressor
from nearkin.search import Neighbourhood
from nearkin.selection.metrics import Answers
from nearkin.selection.study import Study, last_step

FREE = ("n_neighbors", "weights", "class_weight", "tie_break")

_CELLS = 1 << 17
"""The size of a sweep's arrays, chosen so that they stay in the cache."""

Visit = Callable[[int, Ints, Answers], object]
"""Takes the number of a batch, some validation rows, and the batch's answers for them."""


class Batch(NamedTuple):
    """Candidates that differ only in k: their positions in the grid, each k, the other settings."""

    positions: list[int]
    ks: list[int]
    settings: dict[str, Any]


class Family(NamedTuple):
    """Candidates that share a fit of ``estimator``. If ``swept``, they share its search too."""

    estimator: Any
    batches: list[Batch]
    swept: bool

    @property
    def largest_k(self) -> int:
        """The k of the one search; 0 if there is none."""
        return max((k for batch in self.batches for k in batch.ks), default=0)


def is_plain(estimator: Any) -> bool:
    """Say whether an estimator learns nothing from the targets, but only lets them vote."""
    return isinstance(estimator, KNNClassifier | KNNRegressor)


def prefix(estimator: Any) -> str:
    """Return what stands before the names of the last step's parameters."""
    return f"{estimator.steps[-1][0]}__" if isinstance(estimator, Pipeline) else ""


def configured(estimator: Any, settings: dict[str, Any]) -> Any:
    """Return an unfitted copy of the estimator with these settings."""
    return clone(estimator).set_params(**clone(settings, safe=False))


def families(
    estimator: Any, candidates: Sequence[dict[str, Any]], sweep: bool = True
) -> list[Family]:
    """Sort the candidates by the fit, and then the voter, that they need."""
    found: dict[Hashable, tuple[Any, dict[Hashable, Batch]]] = {}
    alone = []
    start = prefix(estimator)
    for position, candidate in enumerate(candidates):
        fixed = {name: value for name, value in candidate.items() if not _is_free(name, start)}
        key = _key(fixed)
        if key not in found:
            found[key] = configured(estimator, fixed), {}
        last, batches = last_step(found[key][0]), found[key][1]
        if not (sweep and is_plain(last) and all(map(_takes(last, start), candidate))):
            whole = configured(estimator, candidate)
            alone.append(Family(whole, [Batch([position], [], {})], swept=False))
            continue
        settings = {
            name: candidate.get(start + name, getattr(last, name))
            for name in FREE
            if hasattr(last, name)
        }
        k = check_k(settings.pop("n_neighbors"))
        # A function may give no row a vote at one k only, so its candidates are scored apart.
        apart = position if callable(settings["weights"]) else None
        batch = batches.setdefault((_key(settings), apart), Batch([], [], settings))
        batch.positions.append(position)
        batch.ks.append(k)
    return [Family(one, list(b.values()), True) for one, b in found.values() if b] + alone


def _is_free(name: str, start: str) -> bool:
    return name.startswith(start) and name.removeprefix(start) in FREE


def _takes(last: Any, start: str) -> Callable[[str], bool]:
    return lambda name: not _is_free(name, start) or hasattr(last, name.removeprefix(start))


def _key(settings: dict[str, Any]) -> Hashable:
    def same(value: Any) -> Hashable:
        return value if isinstance(value, str | int | float | np.generic) else (id(value),)

    return tuple((name, same(value)) for name, value in settings.items())


def fit(estimator: Any, study: Study, rows: Ints) -> Any:
    """Return a fresh copy of the estimator, fitted on some rows."""
    if study.whole:
        return study.whole.fit(estimator)
    model, params = clone(estimator), study.fit_params
    if params is None:
        params = weight_params(estimator, study.weights)
    return model.fit(
        study.rows_for(model, rows, rows), study.targets(rows), **study.params_for(params, rows)
    )


def routing_enabled() -> bool:
    """Say whether scikit-learn's metadata routing is on."""
    return bool(get_config()["enable_metadata_routing"])


def weight_params(estimator: Any, weights: Any) -> dict[str, Any]:
    """Return the keyword arguments of ``fit`` that give the last step these sample weights."""
    name = ("" if routing_enabled() else prefix(estimator)) + "sample_weight"
    return {} if weights is None else {name: weights}


def _resamples(estimator: Any) -> bool:
    return any(hasattr(step, "fit_resample") for _, step in getattr(estimator, "steps", ()))


def _transformed(pipeline: Pipeline, queries: Any) -> Any:
    """Pass queries through all steps but the last. imbalanced-learn's samplers act only in fit."""
    for _, step in pipeline.steps[:-1]:
        if step not in (None, "passthrough") and not hasattr(step, "fit_resample"):
            queries = step.transform(queries)
    return queries


class Trial:
    """A family, fitted on the training rows of one fold."""

    def __init__(self, family: Family, study: Study, train: Ints) -> None:
        self.family, self.study, self.train = family, study, train
        estimator = family.estimator
        if family.swept:  # its own free settings need not be any candidate's
            first = {**family.batches[0].settings, "n_neighbors": family.largest_k}
            vars(last_step(estimator)).update(first)
        self.model = fit(estimator, study, train)

    def run(self, rows: Ints, visit: Visit, leave_out: Ints | None = None) -> None:
        """Answer the rows for every batch, block by block and from several threads."""
        queries = self.study.rows_for(self.model, rows, self.train)
        if not self.family.swept:
            visit(0, rows, self.study.ask(self.model, queries, rows))
            return
        last = last_step(self.model)
        if last is not self.model:
            queries = _transformed(self.model, queries)
        whole = self.study.whole
        points = None if whole else last.training_set_.encode(queries, notify=False)
        # A class of weight 0 is no neighbour, so it changes the search.
        searches: dict[bytes | None, dict[int, Aggregator]] = {}
        for number, batch in enumerate(self.family.batches):
            aggregator = last.aggregator_.using(**batch.settings) if number else last.aggregator_
            allowed = None if aggregator.allowed is None else aggregator.allowed.tobytes()
            searches.setdefault(allowed, {})[number] = aggregator
        for voters in searches.values():
            if whole:
                for near, block, neighbours in whole.searched(
                    last, voters, rows, leave_out is not None
                ):
                    self._sweep(near, block, neighbours, visit)
                continue
            last.training_set_.each(
                points,
                lambda at, neighbours, voters=voters: self._sweep(
                    voters, rows[at], neighbours, visit
                ),
                k=self.family.largest_k,
                beyond=any(needs_beyond(aggregator.weights) for aggregator in voters.values()),
                allowed=next(iter(voters.values())).allowed,
                leave_out=leave_out,
                n_jobs=last.n_jobs,
            )

    def _sweep(
        self, voters: dict[int, Aggregator], rows: Ints, block: Neighbourhood, visit: Visit
    ) -> None:
        ks = {number: self.family.batches[number].ks for number in voters}
        quick = [
            number
            for number, aggregator in voters.items()
            if len(ks[number]) > 1
            and aggregator.width <= WIDEST
            and kernel_name(aggregator.weights) != "function"
        ]
        for piece in spans(len(rows), max(64, _CELLS // (block.k * (self.study.width + 1)))):
            neighbours = part(block, piece)
            if quick:
                places = Places(neighbours, voters[quick[0]])
                swept = places.answers([voters[n] for n in quick], [ks[n] for n in quick])
            for number, aggregator in voters.items():
                if number in quick:
                    outputs = next(swept)
                else:
                    outputs = np.stack([aggregator.answer(neighbours.cut(k)) for k in ks[number]])
                classes = aggregator.classes if isinstance(aggregator, VoteAggregator) else None
                decided = decide(aggregator, outputs, neighbours)
                answers = self.study.answers(rows[piece], outputs, decided, classes)
                visit(number, rows[piece], answers)


def check_folds(
    study: Study,
    folds: Sequence[tuple[Ints, Ints]] | None,
    tried: Sequence[Family],
    may_fail: bool = False,
) -> None:
    """Refuse folds that cannot be run, and point out those that lack a class to learn from.

    With ``may_fail``, a k that is too large is left to fail in its own fit.
    """
    k, n_rows = 1 if may_fail else max(family.largest_k for family in tried), len(study.actual)
    if folds is None:
        if not all(family.swept and is_plain(family.estimator) for family in tried):
            raise ValueError(
                "Leave-one-out from a single search needs a KNNClassifier or KNNRegressor outside "
                "a pipeline, and scores given by name or by make_scorer. Use cv=5, say."
            )
        check_k(k, n_rows, without_self=True)
        return
    for number, (train, test) in enumerate(folds):
        if not len(train) or not len(test):
            side = "validation" if len(train) else "training"
            raise ValueError(f"Fold {number} has no {side} rows. Use fewer folds.")
    smallest = min(range(len(folds)), key=lambda number: len(folds[number][0]))
    resampled = any(_resamples(family.estimator) for family in tried)
    if not resampled and k > (size := len(folds[smallest][0])):
        raise ValueError(
            f"n_neighbors={k} is more than the {size} training rows of fold {smallest} "
            f"(n_samples={n_rows}). Keep k to {size} or less, or use folds that train on more rows."
        )
    if study.classes is None:
        return
    lacking = np.array([np.bincount(study.actual[t], None, study.width) == 0 for t, _ in folds])
    lacking &= np.bincount(study.actual, minlength=study.width) > 0
    if lacking.any():
        number, code = np.argwhere(lacking)[0]
        notify(
            f"{lacking.any(1).sum()} of {len(folds)} folds lack a class among their training rows, "
            f"as fold {number} lacks {study.classes.item(code)!r}. It has probability 0 there."
        )
