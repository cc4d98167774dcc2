"""One definition of each distance, shared by every index and by explanations.

Rows arrive as ``points``. ``registry`` lists the distances by name, and ``fitting`` turns a name
and the training rows into a fitted `Distance` (``metrics``, or ``function`` for one that Python
calls pair by pair), with the help of ``statistics``. The compiled code is in ``terms`` (what each
coordinate adds, and how the terms combine), ``sparse`` (the same for sparse rows), ``missing``
(what a missing value costs) and ``lower_bounds`` (what lets an index skip rows).

``dann`` and ``images`` hold distances that are too costly for every row. They re-rank a
``shortlist`` of Euclidean neighbours. Nothing in this package searches.
"""

from nearkin.distances.fitting import distance_from_state, fit_distance
from nearkin.distances.metrics import Distance
from nearkin.distances.points import Points, Scales
from nearkin.distances.registry import METRICS, metric_name, scales_columns, takes_columns

__all__ = [
    "METRICS",
    "Distance",
    "Points",
    "Scales",
    "distance_from_state",
    "fit_distance",
    "metric_name",
    "scales_columns",
    "takes_columns",
]
