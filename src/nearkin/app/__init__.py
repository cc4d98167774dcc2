"""The application layer: whole jobs on users' tables, for any front end.

A front end, such as the command line, builds a request, calls one function here and presents the
result. Nothing here parses arguments or prints.

- ``requests`` holds what can be asked, as frozen dataclasses of plain values, and
  ``option_groups`` their parts. Neither loads a numerical library, so a front end can import them
  before it has any work to do.
- ``fit``, ``evaluate``, ``predict``, ``explain``, ``ratios``, ``similar``, ``impute``,
  ``features``, ``update``, ``show`` and ``compile`` each do one job. ``result_tables`` writes the
  table that a job gives.
- ``tables`` loads a table to learn from (``cluster_file`` on a cluster); ``column_options``,
  ``targets`` and ``folds`` prepare it; ``preview``, ``summary`` and ``caveats`` describe it and the
  model; ``repeating`` keeps a fit's options.
- ``training_file`` opens a model and reads other files as its training file was read. ``cases``
  yields the rows to answer, ``records`` takes them from JSON, ``dating`` gives them a date, and
  ``refusals`` says when a filter leaves none of them a neighbour. ``browsing`` pages through rows.
- ``written``, ``formats`` and ``missing`` keep track of how a file spells its cells.

Every job reports in the same three ways:

- A notice goes through `nearkin._utils.errors.notify`. Collect those of one request with
  `collecting_notices`, which is safe when requests overlap on threads.
- Bad data raises `ValueError`; a request that contradicts itself raises `RequestError`. Where
  either names a remedy, its text is a `Message`, which the front end words in its own terms.
- A long job calls ``progress(done, total)``. An exception raised there cancels the job.

No job changes the model that it is given, so one model can serve many threads.
"""
