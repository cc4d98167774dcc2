"""What every estimator is made of.

A fitted model (`fitted`) is a source of neighbours and a prediction head:

- `source` is the protocol for training rows that can be searched. `training_set` keeps them in
  memory, and `reranking` adds the distances that re-rank a shortlist. `constraints`, `exclusion`,
  `row_matching` and `counters` decide which rows a query may not have as neighbours, and `filters`
  and `conditions` do so for one call.
- `training_rows` reads a table for a training set, `row_edits` adds and removes its rows,
  `shared_numbers` keeps it from holding them twice, and `stored_points` saves them.
- `head` turns neighbourhoods into answers, by the mean or the vote of `aggregation` and the
  weights of `weighting`. `multi_k` does so for several k from one search. `radius` lists all
  the rows within a distance.
- `queries` reads what is asked, `targets` reads ``y``, and `checks` refuses what cannot be fitted.

`splitters`, `grouping` and `copies` make folds, and `conformal` calibrates intervals.
"""
