"""The estimators on a Dask cluster.

A model fitted on a Dask table keeps a `casebase.ShardedCasebase` and a digest of its targets. It
answers a block of queries on a worker, as an ordinary model of only the rows that the shards found.
`fitting` makes such a model, `queries` asks it, or any model, and `saving` keeps it.
"""
