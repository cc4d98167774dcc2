"""The index for dense rows, which filters them with 8-bit arithmetic.

It works in the coordinates of the distance's lower bound (`distances.lower_bounds`), in which a
plain norm never exceeds the true distance. From what `sampling` finds, `index` may shorten wide
rows by `pca`, and chooses one of two layouts. Both have `int8_kernel` score rows, and measure only
those whose score could make them a neighbour.

`tree_scan` cuts the rows into leaves with a `tree`, and has the `quantizer` round each leaf on a
grid of its own. To search, `traversal` finds the leaves that can hold a neighbour. In each,
`filter_refine` has `score_bounds` turn the query's current k-th distance into the lowest score that
can matter. `workspace` holds the records that these share.

`flat` scores every row, as `flat_quantizer` has rounded it.
"""
