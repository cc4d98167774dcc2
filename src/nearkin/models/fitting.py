"""The one way in which plain estimators are fitted, whether the rows are in memory or in shards."""

from typing import TYPE_CHECKING, Protocol

from nearkin._utils.parallel import count_threads
from nearkin._utils.typing import ColumnLike, TableLike
from nearkin.core.aggregation import Aggregator
from nearkin.core.checks import TargetReader, Targets, check_k, refuse_target
from nearkin.core.source import NeighborSource
from nearkin.core.training_rows import DistanceParameters
from nearkin.core.training_set import TrainingSet
from nearkin.distances.shortlist import reranks
from nearkin.models.predictors import Predictor
from nearkin.table.frames import is_dask
from nearkin.table.specs import adjustment_settings

if TYPE_CHECKING:
    from nearkin.cluster.connection import Client


class PlainParameters(DistanceParameters, Protocol):
    """The parameters that every plain estimator has."""

    n_neighbors: int


def fit_source(
    model: PlainParameters,
    X: TableLike,
    y: ColumnLike | None = None,
    sample_weight: ColumnLike | None = None,
    target_reader: TargetReader | None = None,
    client: "Client" = None,
) -> tuple[NeighborSource, Targets | None]:
    """Return the training rows, ready to be searched, and their targets if there is a reader."""
    k = check_k(model.n_neighbors)
    if model.n_jobs != -1:
        count_threads(model.n_jobs)  # refuses a bad value now, not at the first query
    for name in adjustment_settings(model.columns):
        raise ValueError(
            f"Column {name!r} has a rate, a direction or an adjustment switched off, but a plain "
            "k-NN makes no adjustments. Those settings are for an Auto model."
        )
    source: NeighborSource
    if client or is_dask(X):
        from nearkin.cluster.fitting import fit_shards

        source, targets = fit_shards(model, X, y, sample_weight, target_reader, client)
    else:
        if reranks(model.metric):
            from nearkin.core.reranking import RerankedTrainingSet  # has compiled kernels

            source = RerankedTrainingSet.of(model, X, k)
        else:
            source = TrainingSet.fit(model, X)
        targets = None
        if target_reader is not None:
            refuse_target(source.encoder, source.table, y)
            targets = target_reader.read(y, sample_weight, source.n_rows)
    if targets is not None:
        check_k(k, source.n_rows)
    return source, targets


def adopt(model: Predictor, source: NeighborSource, aggregator: Aggregator) -> None:
    """Give a plain predictor new rows and targets, once nothing more can go wrong."""
    aggregator = aggregator.using(weights=model.weights, dimensions=source.n_coordinates)
    model._replace_rows(source, aggregator)
