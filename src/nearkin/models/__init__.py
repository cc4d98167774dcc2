"""The estimators, their votes and their explanations.

A `TrainingSet` turns a table and constraints into a search, a voter turns the neighbourhoods that
it finds into answers, and an estimator joins the two. Nothing here knows how a search is done.

``explanation`` takes an answer apart, ``preparing`` imputes and makes features, and ``sharded``
runs the estimators on a cluster.
"""

from nearkin._utils.lazy import lazy_exports

__getattr__, __dir__, __all__ = lazy_exports(
    __name__,
    {
        "Explanation": "nearkin.explain",
        "KNNClassifier": "nearkin.models.knn",
        "KNNFeatures": "nearkin.models.features",
        "KNNImputer": "nearkin.models.impute.imputer",
        "KNNRegressor": "nearkin.models.knn",
        "NearestNeighbors": "nearkin.models.knn",
        "contradicted_labels": "nearkin.models.outliers",
        "outlier_scores": "nearkin.models.outliers",
    },
)
