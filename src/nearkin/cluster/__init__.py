"""Everything that knows Dask. Import these modules only where Dask is wanted.

- `connection` reaches a cluster and hands it tasks; `partitions` takes Dask's collections apart
  and puts results together.
- `shards` holds training rows on the workers, and `search` has the tasks that search them and
  merge what they find.
- `training_set` presents the shards as a `NeighborSource`; `fitting` builds one from a Dask table.
- `queries` answers a Dask table of queries lazily, from any model.

Workers never see an estimator of a sharded model, only its `PredictionHead`.
"""
