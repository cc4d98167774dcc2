"""The plain estimators and transformers, which follow scikit-learn's protocol.

`base` and `predictors` hold the methods that all share; each asks a `FittedModel` from
`nearkin.core`. `knn` has the plain estimators, and `fitting` their one fit path. `features`,
`impute` and `outliers` prepare data, and `persistence` writes and reads model files.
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
