"""``sklearn.neighbors`` on nearkin's exact search: change the import, and keep the script.

Each estimator is a subclass of scikit-learn's, so it has the same arguments, defaults, checks and
attributes, and passes other libraries' ``isinstance`` tests. `search` replaces the search beneath
them, `estimators` has the classes, and `graphs` the two functions. The names that do no neighbour
search of this kind, such as `KernelDensity`, are scikit-learn's own, so that one import serves.
"""

from sklearn.neighbors import (
    VALID_METRICS,
    VALID_METRICS_SPARSE,
    BallTree,
    KDTree,
    KernelDensity,
    NearestCentroid,
    NeighborhoodComponentsAnalysis,
    sort_graph_by_row_values,
)

from nearkin.neighbors.estimators import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    KNeighborsTransformer,
    LocalOutlierFactor,
    NearestNeighbors,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
    RadiusNeighborsTransformer,
)
from nearkin.neighbors.graphs import kneighbors_graph, radius_neighbors_graph

__all__ = [
    "VALID_METRICS",
    "VALID_METRICS_SPARSE",
    "BallTree",
    "KDTree",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "KernelDensity",
    "LocalOutlierFactor",
    "NearestCentroid",
    "NearestNeighbors",
    "NeighborhoodComponentsAnalysis",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "kneighbors_graph",
    "radius_neighbors_graph",
    "sort_graph_by_row_values",
]
