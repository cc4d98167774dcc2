"""An Auto model's estimate from comparables that the user chose and weighted."""

import numpy as np

from nearkin._utils.typing import Floats
from nearkin.auto.adjustment import Adjuster, LocalEstimate, nearest_distances
from nearkin.core.aggregation import divide
from nearkin.distances.points import Points
from nearkin.search import Neighbourhood


def reweighted(
    adjuster: Adjuster,
    queries: Points,
    usual: LocalEstimate,
    chosen: Neighbourhood,
    weights: Floats,
) -> LocalEstimate:
    """Return the mean of the ``chosen`` rows' adjusted targets, under these shares of the weight.

    The local slopes and the variance stay those of the ``usual`` estimate. A few picked rows could
    not support a slope, and their agreement would not make the answer any surer.
    """
    query_index, rows, n_queries = chosen.query_indices(), chosen.rows(), len(chosen)

    def mean(values: Floats) -> Floats:
        sums = np.zeros((n_queries, values.shape[1]))
        np.add.at(sums, query_index, weights[:, None] * values)
        return sums

    in_full = usual._replace(adjustment_share=np.ones(usual.values.shape))
    targets, empty = adjuster.aggregator.outcomes(rows), np.diff(chosen.starts) == 0
    unadjusted = np.where(empty[:, None], np.nan, mean(targets))
    wanted = mean(adjuster.itemise(queries, in_full, query_index, rows).sum(1))
    made, share = adjuster.limit(unadjusted, wanted)
    values = unadjusted + made
    for amounts in adjuster.user_adjustments(queries, query_index, rows, targets[:, 0]).values():
        values += mean(amounts[:, None])
    return usual._replace(
        values=np.maximum(values, 0) if adjuster.aggregator.is_classifier else values,
        adjustment_share=share,
        effective_size=divide(np.ones(n_queries), mean(weights[:, None])[:, 0]),
        nearest_distance=nearest_distances(chosen),
    )
