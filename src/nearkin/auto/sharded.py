"""Learn on a sample of a Dask table, and search all its shards."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from nearkin.auto.fit import sample_size
from nearkin.auto.training_set import EmbeddedTrainingSet
from nearkin.cluster.fitting import index_shards, read_shards
from nearkin.cluster.shards import aggregator_of, encoded
from nearkin.core.aggregation import VoteAggregator
from nearkin.core.checks import TargetReader, check_some_weight
from nearkin.core.constraints import Constraints
from nearkin.core.training_set import Rows
from nearkin.table import TableEncoder


def fit_auto(model: Any, X: Any, y: Any, groups: Any, client: Any) -> None:
    """Fit an Auto estimator. Its ``aggregator_`` and ``held_out_`` are those of the sample."""
    model._check()
    if hasattr(model.cv, "__iter__"):
        raise ValueError(
            "A list of folds names rows, but on a cluster the folds are made of a sample. Give cv "
            "a number or a splitter."
        )
    reader = TargetReader(is_classifier(model), getattr(model, "classes", None))
    encoder = TableEncoder(model.columns, scale="auto")
    found = read_shards(X, y, encoder, Constraints.of(model), reader, client, groups=groups)
    assert found.targets is not None
    encoder, digest = found.encoder, found.targets.aggregator
    if isinstance(digest, VoteAggregator):
        digest = VoteAggregator.of(
            model, digest.labels, digest.classes, row_weights=digest.row_weights
        )
    check_some_weight(digest)
    if not isinstance(digest, VoteAggregator) and digest.width > 1:
        raise ValueError(
            f"y has {digest.width} columns, but a distance is learned for one target. "
            "Fit a model for each."
        )
    most = sample_size(encoder.points(found.shards.take(np.arange(1)).table, notify=False), digest)
    sample = found.shards.sample(most, check_random_state(model.random_state).randint(2**31))[1]
    rows = Rows(encoder, sample.table, encoder.points(sample.table, notify=False), found.rules)
    aggregator = aggregator_of(digest, sample.payload)
    if isinstance(digest, VoteAggregator) and digest.class_weights is not None:
        aggregator = aggregator.using(
            class_weight=dict(zip(digest.classes, digest.class_weights, strict=True))
        )
    model._learn(rows.table, None, sample.payload.get("groups"), rows, aggregator)

    learned, first = (
        vars(model).pop("training_set_"),
        np.arange(1),
    )  # unfitted, should the rest fail
    row = rows._replace(table=rows.table.take(first).copy(), points=rows.points.take(first))
    local, recipe = EmbeddedTrainingSet(row, learned.lesson), learned.lesson.recipe
    shards = found.shards.then(partial(encoded, partial(local.encode, notify=False)))
    some = shards.take(np.arange(min(shards.sizes[0], 32)))
    local.distance = recipe.space.distance(some.points, shards.over)
    source = index_shards(local, shards)
    source.learn(digest.using(weights=recipe.settings.kernel))
    model.training_set_, model.target_names_ = source, found.targets.names
