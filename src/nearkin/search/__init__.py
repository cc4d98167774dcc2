"""Exact search: a `SearchRequest` in, a `Neighbourhood` out. It knows nothing of frames or labels.

A search goes through these modules in order:

1. `index` checks the request. `leave_out` reduces it to a search that leaves out at most one row a
   query, and `equidistant` regroups queries that would meet large ties.
2. `registry` chooses an index structure, a `Searcher`, which is built once enough queries repay it.
   `duplicates` lets it hold each distinct row once.
3. `job` cuts the queries into blocks for the threads. The searcher offers candidate rows that obey
   the `constraints` to a `top_k` collector, whose bound tells it which rows it may skip.
4. `results` turns the candidates into a `neighbourhood`, by the one rule in `ties`.

The searchers are `scan` (dense rows: an 8-bit filter, with or without a k-d tree), `inverted`
(sparse rows), `cover_tree` (any true metric), `gpu` (when asked for) and `brute` (small jobs, and
any function).

A *total* is a distance raised to the distance's power, such as a squared Euclidean distance.
Searchers compare totals, and the root is taken only of the results.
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
