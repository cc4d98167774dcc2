"""Read and write tables and model archives. Nothing here knows an estimator's insides.

``reading`` turns a file into a typed Polars frame, by way of ``cells`` (bytes to rows of text) and
``layout`` (where the table lies among those rows). ``writing`` does the reverse, and ``archive``
holds a model's state. Every output file is made by ``atomic``. This module imports nothing, so
that saving a model does not load Polars.
"""
