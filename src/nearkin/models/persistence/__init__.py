"""Turn estimators into the fields of a model file, and back. docs/model-format.md lists them.

Each fitted part has a ``state`` method that returns its fields, and a ``from_state`` that reads
them. `saving` gathers those for an estimator and hands them to `nearkin.files.archive`; `sharded`
adds a file for each shard. `migration` converts an older file as it is read, so no other code
knows of older formats. `nearkin.loading` opens a file, and sits above every estimator.
"""
