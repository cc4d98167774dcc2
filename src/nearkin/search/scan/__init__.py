"""The index for dense rows: a k-d tree whose leaves are filtered with 8-bit arithmetic.

It works in the coordinates of the distance's lower bound (`distances.lower_bounds`), in which a
plain norm never exceeds the true distance. To build it, `index` may first shorten wide rows by
`pca`, cuts them into leaves with a `tree`, and has the `quantizer` round each leaf to 8 bits.

To search, `traversal` finds the leaves that can hold a neighbour. In each, `filter_refine` has
`int8_kernel` score every row, has `score_bounds` turn the query's current k-th distance into the
lowest score that can matter, and measures only the rows that reach it, exactly. `workspace` holds
the records that these share.
"""
