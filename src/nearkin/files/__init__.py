"""Read and write tables and model archives. Nothing here knows an estimator's insides.

``reading`` turns a file into typed Polars frames. ``sources`` gets at its bytes, ``delimited`` and
``workbook`` cut them into cells of text, ``layout`` finds the table among the cells and ``values``
types its columns. ``writing`` does the reverse, and ``archive`` holds a model's state. Every output
file is made by ``atomic``. This module imports nothing, so saving a model does not load Polars.
"""
