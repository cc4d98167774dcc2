"""Place shards on a Dask cluster, run the ordinary search on each, and merge what they find.

`connection` reaches the cluster, `partitions` takes Dask's collections apart and puts results
together, and `shards` holds training rows on the workers. Labels travel here as cargo, whose
meaning is the models' business. Import these modules only where Dask is wanted.
"""
