"""The estimators, their votes and their explanations.

A `Casebase` turns a table and constraints into a search, a voter turns the neighbourhoods that
it finds into answers, and an estimator joins the two. Nothing here knows how a search is done.

``explanation`` takes an answer apart, ``preparing`` imputes and makes features, and ``sharded``
runs the estimators on a cluster.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "Explanation": "explanation",
    "KNNClassifier": "plain",
    "KNNFeatures": "preparing.features",
    "KNNImputer": "preparing.imputer",
    "KNNRegressor": "plain",
    "NearestNeighbors": "plain",
    "contradicted_labels": "preparing.odd_rows",
    "outlier_scores": "preparing.odd_rows",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
