"""Read and write tables and model archives. Nothing here knows an estimator's insides.

``reading`` turns a file into typed Polars frames. ``sources`` gets at its bytes, and ``parquet`` at
a folder's parts. ``delimited`` and ``workbook`` (with ``xlsx``) cut the bytes into cells of text,
``layout`` finds the table among the cells, ``totals`` leaves out its summary rows and ``values``
types its columns. ``writing`` does the reverse, and ``archive`` holds a model's state. Every output
file is made by ``atomic``. This module imports nothing, so saving a model does not load Polars.
"""
