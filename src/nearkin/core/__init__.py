"""What every estimator is made of.

A fitted model (`fitted`) is a source of neighbours and a prediction head:

- `source` is the protocol for training rows that can be searched. `training_set` does so in
  memory, and `reranking` adds the distances that re-rank a shortlist. `constraints`, `exclusion`,
  `row_matching` and `counters` decide which rows a query may not have as neighbours, and `filters`
  and `conditions` do so for one call.
- `training_rows` reads a table for a training set, `shared_numbers` keeps it from holding the rows
  twice, and `stored_points` saves them.
- `indexed_rows` holds the rows, and adds and removes them. `row_edits` records those changes,
  `edited_index` searches them, and `missing_totals` and `recoding` keep the distance up to date.
- `one_per_entity` and `entity_scan` let each entity be at most one neighbour.
- `head` turns neighbourhoods into answers, by the mean or the vote of `aggregation` and the
  weights of `weighting`. `multi_k` does so for several k from one search. `radius` lists all
  the rows within a distance.
- `queries` reads what is asked, `targets` reads ``y``, and `checks` refuses what cannot be fitted.

`splitters`, `grouping` and `copies` make folds, `conformal` calibrates intervals, and
`output_columns` names the columns of predictions. `chance` says how often rows are equal by chance.
"""
