"""Learn on a sample of a Dask table, and search all its shards."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from nearkin.auto.fit import sample_size
from nearkin.auto.training_set import EmbeddedTrainingSet
from nearkin.cluster.fitting import spread, survey
from nearkin.cluster.training_set import aggregator_of
from nearkin.core.aggregation import VoteAggregator
from nearkin.core.training_set import Rows


def fit_auto(model: Any, X: Any, y: Any, groups: Any, client: Any) -> None:
    """Fit an Auto estimator. Its ``aggregator_`` and ``held_out_`` are those of the sample."""
    model._check()
    if hasattr(model.cv, "__iter__"):
        raise ValueError(
            "A list of folds names rows, but on a cluster the folds are made of a sample. Give cv "
            "a number or a splitter."
        )
    found = survey(model, X, y, client, "auto", groups=groups)
    encoder, digest = found.encoder, found.digest
    assert digest is not None
    if not isinstance(digest, VoteAggregator) and digest.width > 1:
        raise ValueError(
            f"y has {digest.width} columns, but a distance is learned for one target. "
            "Fit a model for each."
        )
    most = sample_size(encoder.points(found.shards.take([0]).table, notify=False), digest)
    sample = found.shards.sample(most, check_random_state(model.random_state).randint(2**31))[1]
    rows = Rows(encoder, sample.table, encoder.points(sample.table, notify=False), found.rules)
    aggregator = aggregator_of(digest, sample.cargo)
    if isinstance(digest, VoteAggregator) and digest.class_weights is not None:
        aggregator = aggregator.using(
            class_weight=dict(zip(digest.classes, digest.class_weights, strict=True))
        )
    model._learn(rows.table, None, sample.cargo.get("groups"), rows, aggregator)

    learned, first = (
        vars(model).pop("training_set_"),
        np.arange(1),
    )  # unfitted, should the rest fail
    row = rows._replace(table=rows.table.take(first).copy(), points=rows.points.take(first))
    template, recipe = EmbeddedTrainingSet(row, learned.lesson), learned.lesson.recipe
    template.usual_reach = learned.usual_reach
    digest = digest.using(weights=recipe.settings.kernel)
    model.training_set_ = spread(
        found, template, recipe.space.distance, digest, ("numbers", "codes")
    )
    model.target_names_ = found.target_names
