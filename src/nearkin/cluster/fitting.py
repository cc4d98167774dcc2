"""Fit on a Dask table, whose rows never gather in one place.

The partitions are read twice: once to be summarised, and once, with the encoder that the summaries
gave, to become shards. So no worker holds a raw partition beside its shard for long.
"""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier

from nearkin._utils.typing import Floats
from nearkin.cluster import partitions
from nearkin.cluster.connection import ready, relayed, task, tree
from nearkin.cluster.shards import Cargo, Shard, Shards, encoded, indexed
from nearkin.cluster.training_set import ShardedTrainingSet
from nearkin.core.aggregation import Aggregator, MeanAggregator, VoteAggregator
from nearkin.core.constraints import Constraints
from nearkin.core.targets import read_labels, read_values, read_weights, target_names
from nearkin.core.training_set import TrainingSet
from nearkin.distances import Distance, fit_distance, is_minkowski, metric_name, takes_columns
from nearkin.distances.metrics import ON_THE_GLOBE, refuse_gaps
from nearkin.distances.points import Points
from nearkin.distances.shortlist import reranks
from nearkin.distances.statistics import Over
from nearkin.models.base import check_k
from nearkin.models.predictors import Predictor, check_lengths, refuse_target
from nearkin.search import Index, Rule
from nearkin.table import TableEncoder, unscaled
from nearkin.table.frames import is_dask
from nearkin.table.identifiers import is_whole, lowest_values, named_like_identifier
from nearkin.table.specs import Keys
from nearkin.table.summaries import Summary


class _Targets(NamedTuple):
    """A digest of a partition's targets: its classes, or its least, greatest and mean values."""

    values: NDArray[Any]
    weights: Floats
    names: tuple[str, ...]
    flat: bool


class Survey(NamedTuple):
    """A Dask table as read in `fit`, before there is a distance."""

    encoder: TableEncoder
    rules: tuple[Rule, ...]
    shards: Shards
    digest: VoteAggregator | MeanAggregator | None
    target_names: tuple[str, ...]
    flat: bool


class _Reader(NamedTuple):
    """Reads partitions on the workers, with the code that reads a whole table on one machine."""

    encoder: TableEncoder
    keys: Keys
    has_targets: bool
    has_labels: bool
    classes: Any

    def cargo(self, n_rows: int, y: Any, weights: Any) -> tuple[Cargo, Any]:
        cargo: Cargo
        if self.has_labels:
            labels, classes = read_labels(y, self.classes)
            cargo = {"labels": labels}
        else:
            cargo, classes = {"targets": np.column_stack([read_values(y)])}, None
        check_lengths(n_rows, len(y))
        if (row_weights := read_weights(weights, n_rows)) is not None:
            cargo["row_weights"] = row_weights
        return cargo, classes

    def survey(self, X: Any, y: Any, weights: Any) -> tuple[Summary | None, int, _Targets | None]:
        if not X.shape[0]:
            check_lengths(0, len(y) if self.has_targets and y is not None else 0)
            return None, 0, None
        summary = self.encoder.summarise(X, self.keys)
        plan = self.encoder._plan(summary.header, summary.is_sparse, self.keys)
        for at, tally in summary.tallies.items():
            guessed = at not in plan.specs and not plan.needs(at)
            if guessed and is_whole(tally.levels) and named_like_identifier(plan.name(at)):
                summary.tallies[at] = lowest_values(tally)
        if not self.has_targets:
            return summary, summary.n_rows, None
        cargo, values = self.cargo(summary.n_rows, y, weights)
        weights = cargo.get("row_weights", np.ones(summary.n_rows))
        if self.has_labels:
            totals = np.bincount(cargo["labels"], weights, len(values)).astype(float)
        else:
            values, totals = _range_and_mean(cargo["targets"], weights)
        return summary, summary.n_rows, _Targets(values, totals, target_names(y), np.ndim(y) == 1)

    def read(self, size: int, X: Any, y: Any, weights: Any, groups: Any) -> Shard:
        table = self.encoder.read(X).copy()
        if len(table) != size:
            raise ValueError(f"It had {size} rows and now has {len(table)}. Fit again.")
        cargo = self.cargo(size, y, weights)[0] if self.has_targets else {}
        if self.has_targets:
            refuse_target(self.encoder, table, y)
        if groups is not None:
            cargo["groups"] = np.asarray(groups)
            if len(cargo["groups"]) != size:
                raise ValueError(f"There are {len(cargo['groups'])} groups for {size} rows.")
        return Shard(table, cargo)


def _range_and_mean(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    mean = np.average(values, 0, weights if weights.any() else None)
    return np.array([values.min(0), values.max(0), mean]), np.array([0, 0, weights.sum()])


def _in_partition(number: int, method: str, reader: _Reader, *arguments: Any) -> Any:
    """Row numbers in a message count from the start of the partition, so name it."""
    try:
        return getattr(reader, method)(*arguments)
    except ValueError as error:
        raise ValueError(f"In partition {number}: {error}") from None


def _merged(*parts: tuple[Any, ...]) -> tuple[Summary | None]:
    summaries = [part[0] for part in parts if part[0] is not None]
    return (Summary.merge(summaries) if summaries else None,)


def _fitted(reader: _Reader, *parts: tuple[Any, ...]) -> TableEncoder:
    [summary] = _merged(*parts)
    if summary is None:
        raise ValueError("X has no rows in any partition; at least 1 is needed.")
    encoder: TableEncoder = relayed(copy(reader.encoder).fit_summary, summary, reader.keys)
    return encoder


def _digest(model: Any, parts: list[_Targets]) -> VoteAggregator | MeanAggregator:
    values, weights = [part.values for part in parts], np.concatenate([p.weights for p in parts])
    if not is_classifier(model):
        targets, weights = _range_and_mean(np.concatenate(values), weights)
        return MeanAggregator(targets=targets, row_weights=weights)
    if len({part.dtype.kind for part in values}) > 1:
        values = [part.astype(object) for part in values]
    codes, classes = read_labels(np.concatenate(values), model.classes)
    totals = np.bincount(codes, weights, len(classes)).astype(float)
    labels = np.arange(len(classes), dtype=np.int32)
    return VoteAggregator.of(model, labels, classes, row_weights=totals)


def survey(
    model: Any, X: Any, y: Any, client: Any, scale: Any, weights: Any = None, groups: Any = None
) -> Survey:
    """Learn the encoding and the classes of a Dask table, and read it into shards."""
    if not is_dask(X):
        raise TypeError(
            f"client= goes with a Dask frame or array, and X is a {type(X).__name__}. Leave it "
            "out, or pass dask.dataframe.from_pandas(X, npartitions=4), say."
        )
    client, constraints = ready(client), Constraints.of(model)
    has_targets, encoder = isinstance(model, Predictor), TableEncoder(model.columns, scale=scale)
    classes = getattr(model, "classes", None)
    reader = _Reader(encoder, constraints.keys(), has_targets, is_classifier(model), classes)
    others = {"y": y if has_targets else None, "sample_weight": weights, "groups": groups}
    columns = [partitions.alongside(client, X, other, name) for name, other in others.items()]
    parts = list(zip(partitions.split(X), *columns, strict=True))

    seen = [
        task(partial(_in_partition, number, "survey", reader), *part[:3])
        for number, part in enumerate(parts)
    ]
    jobs = [tree(_merged, seen, partial(_fitted, reader)), *(facts[1:] for facts in seen)]
    encoder, *facts = client.compute(jobs, sync=True)
    rules, targets = constraints.rules(encoder), [some for _, some in facts if some]
    digest = _digest(model, targets) if has_targets else None
    if digest and digest.allowed is not None and not digest.allowed.any():
        raise ValueError("Every row's weight is zero; some must have a weight above zero.")

    reader = reader._replace(encoder=encoder, classes=getattr(digest, "classes", None))
    sizes = {number: size for number, (size, _) in enumerate(facts) if size}
    # Were the reader a task's result, Dask would start every shard on the worker that held it.
    read = [
        task(partial(_in_partition, number, "read", reader, size), *parts[number])
        for number, size in sizes.items()
    ]
    names, flat = targets[0][2:] if targets else ((), True)
    return Survey(encoder, rules, Shards(client, read, list(sizes.values())), digest, names, flat)


def spread(
    found: Survey,
    template: TrainingSet,
    fit: Callable[[Points, Over], Distance],
    digest: Aggregator | None,
    blocks: tuple[str, ...] = (),
) -> ShardedTrainingSet:
    """Give the shards the template's encoding, a distance fitted to them all, and an index each.

    ``blocks`` names those of the points that a vote needs, besides the targets.
    """
    shards = found.shards.then(partial(encoded, partial(template.encode, notify=False)))
    some = shards.take(np.arange(min(shards.sizes[0], 32)))
    base, distance = copy(template), fit(some.points, shards.over)
    settings = template.rules, template.algorithm, template.expanded
    TrainingSet.__init__(
        base, template.encoder, template.table, template.points, distance, *settings
    )
    base.usual_reach = template.usual_reach
    build = partial(Index, distance=distance, rules=base.rules, algorithm=base.algorithm)
    shards = shards.then(partial(indexed, build))
    carried = [*(some.cargo.keys() - {"groups"}), *blocks]
    return ShardedTrainingSet(base, shards, digest, carried, uuid4().hex)


def fit_plain(model: Any, X: Any, y: Any, sample_weight: Any, client: Any) -> None:
    """Fit `NearestNeighbors`, `KNNClassifier` or `KNNRegressor` on a Dask table."""
    check_k(model.n_neighbors)
    metric = model.metric
    if reranks(metric) or (name := metric_name(metric)) == "precomputed":
        raise ValueError(
            f"metric={metric!r} needs all the training rows in one place. Fit on X.compute(); the "
            "queries can still be spread over the cluster."
        )
    scale = model.scale if is_minkowski(metric) else unscaled(model.scale)
    found = survey(model, X, y, client, scale, sample_weight)
    encoder, row = found.encoder, found.shards.take([0]).table
    expanded = not takes_columns(metric)
    points = encoder.points(row, notify=False)
    # The template only encodes until `spread` gives it the true distance.
    template = TrainingSet(encoder, row, points, fit_distance("hamming", points), found.rules)
    template.algorithm, template.expanded = model.algorithm, expanded
    template.points = template.encode(row, notify=False)

    def fit(sample: Points, over: Over) -> Distance:
        if name in ON_THE_GLOBE:
            over(partial(refuse_gaps, name))
        scales = None if expanded else encoder.scales_
        return fit_distance(metric, sample, scales, model.p, model.metric_params, over)

    if found.digest is None:
        model.training_set_ = spread(found, template, fit, None)
        return
    check_k(model.n_neighbors, found.shards.n_rows)
    digest = found.digest.using(weights=model.weights, dimensions=len(template.sources))
    model.training_set_, model.aggregator_ = spread(found, template, fit, digest), digest
    model.target_names_ = found.target_names
    if isinstance(digest, MeanAggregator):
        model._flat = found.flat
