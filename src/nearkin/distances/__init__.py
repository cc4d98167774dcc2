"""One definition of each distance, used by every index and by explanations.

`terms` says what a column adds and how the terms combine, `gaps` what a gap costs, and `sketch`
gives the lower bound that lets an index skip rows. Nothing here searches.
"""

from nearkin.distances.fitting import (
    METRICS,
    fit_distance,
    is_minkowski,
    metric_name,
    takes_columns,
)
from nearkin.distances.metrics import Distance
from nearkin.distances.points import Points, Scales

__all__ = [
    "METRICS",
    "Distance",
    "Points",
    "Scales",
    "fit_distance",
    "is_minkowski",
    "metric_name",
    "takes_columns",
]
