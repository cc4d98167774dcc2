"""Search among groups of rows that some queries cannot tell apart, so that a large tie is cheap.

A query does not compare a column in which it has a missing value or an unseen category, or whose
weight is 0. Rows that agree in all the other columns are equally far from it.

* `patterns` finds the queries for which such groups are large.
* `row_groups` searches a few representatives of each group, and returns the group's eligible rows
  as a few entries, however many they are.
* `keys` lets a group hold rows that the constraints treat differently.
* `levels` lets it hold rows of different categories, none of which is the query's.
* `entry_means` serves a caller that needs more than a sum over an entry's rows.
"""

from nearkin.search.equidistant.entry_means import entry_means
from nearkin.search.equidistant.patterns import Patterns
from nearkin.search.equidistant.row_groups import RowGroups

__all__ = ["Patterns", "RowGroups", "entry_means"]
