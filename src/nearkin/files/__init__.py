"""Read and write tables and model archives. Nothing here knows about estimators.

`reading` is the entry point, and turns a file into typed Polars frames in these steps:

1. `sources` opens the bytes, unpacks them, and detects their encoding.
2. `delimited`, `excel` (with `xlsx` and `number_formats`) or `parquet` cuts them into blocks.
3. `header_detection` finds the table among the rows, and `totals` drops its summary rows.
4. `values` marks the missing values and gives each column its type.

`options` holds what a user may say about a file, and `remembering` reuses the training file's
options for later files. `writing` writes tables, with cells that `copying` keeps as they came in.
`archive` holds a model's state. Every output file is made through `atomic`.

This module imports nothing, so that saving a model does not load Polars.
"""
