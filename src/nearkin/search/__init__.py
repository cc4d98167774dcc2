"""Exact search: batches of queries in, neighbourhoods out. It knows nothing of frames or labels.

`index` chooses a way to search and runs it on blocks of queries. Every way offers candidates to
the same `top_k`, which holds the tie rule's bound, so all give one `neighbourhood`:

* `scan` has a k-d `tree` with 8-bit `leaves`: a `walk` finds the leaves that matter, `tiles` scores
  their rows, `gauges` turns scores into bounds, and the `sieve` measures the few that pass. Wide
  rows get a `projection` first;
* `direct` measures every row, for jobs too small to repay an index;
* `inverted` reaches sparse rows through their columns;
* `cover_tree` needs only the triangle inequality, and so serves a user's function.

Large ties stay cheap in two ways: `duplicates` indexes identical rows once, and `equidistant`
groups the rows that differ only in columns that a query does not compare.
"""

from nearkin.search.constraints import Rule
from nearkin.search.index import Index
from nearkin.search.neighbourhood import Neighbourhood, Ties
from nearkin.search.request import BlockSearch, Progress, SearchRequest, Visit, collect

__all__ = [
    "BlockSearch",
    "Index",
    "Neighbourhood",
    "Progress",
    "Rule",
    "SearchRequest",
    "Ties",
    "Visit",
    "collect",
]
