"""The estimators, their votes and their explanations.

A `TrainingSet` turns a table and constraints into a search, a voter turns the neighbourhoods that
it finds into answers, and an estimator joins the two. Nothing here knows how a search is done.

``explanation`` takes an answer apart, ``preparing`` imputes and makes features, and ``sharded``
runs the estimators on a cluster.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "Explanation": "nearkin.explain",
    "KNNClassifier": "nearkin.models.knn",
    "KNNFeatures": "nearkin.models.features",
    "KNNImputer": "nearkin.models.impute.imputer",
    "KNNRegressor": "nearkin.models.knn",
    "NearestNeighbors": "nearkin.models.knn",
    "contradicted_labels": "nearkin.models.outliers",
    "outlier_scores": "nearkin.models.outliers",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
