"""What every estimator is made of.

A fitted model (`fitted`) is a source of neighbours and a prediction head:

- `source` is the protocol for training rows that can be searched. `training_set` keeps them in
  memory, and `reranking` adds the distances that re-rank a shortlist. `constraints`, `exclusion`,
  `row_matching` and `counters` decide which rows a query may not have as neighbours, and `filters`
  and `conditions` do so for one call.
- `training_rows` reads a table for a training set, `shared_numbers` keeps it from holding the rows
  twice, and `stored_points` saves them.
- `row_edits` records the rows that are added and removed, and `edited_index` searches them.
  `missing_totals` and `recoding` keep the distance and the categories' codes up to date meanwhile.
- `one_per_entity` and `entity_scan` let each entity be at most one neighbour.
- `head` turns neighbourhoods into answers, by the mean or the vote of `aggregation` and the
  weights of `weighting`. `multi_k` does so for several k from one search. `radius` lists all
  the rows within a distance.
- `queries` reads what is asked, `targets` reads ``y``, and `checks` refuses what cannot be fitted.

`splitters`, `grouping` and `copies` make folds, `conformal` calibrates intervals, and
`output_columns` names the columns of predictions.
"""
