"""The plain estimators and transformers, which follow scikit-learn's protocol.

`base` and `predictors` hold the methods that all share; each asks a `FittedModel` from
`nearkin.core`. `knn` has the plain estimators, and `fitting` their one fit path. `features`,
`impute` and `outliers` prepare data, and `persistence` writes and reads model files.
"""

from typing import TYPE_CHECKING

from nearkin._utils.lazy import lazy_exports

if TYPE_CHECKING:
    from nearkin.explain import Explanation as Explanation
    from nearkin.models.features import KNNFeatures as KNNFeatures
    from nearkin.models.impute.imputer import KNNImputer as KNNImputer
    from nearkin.models.knn import KNNClassifier as KNNClassifier
    from nearkin.models.knn import KNNRegressor as KNNRegressor
    from nearkin.models.knn import NearestNeighbors as NearestNeighbors
    from nearkin.models.outliers import contradicted_labels as contradicted_labels
    from nearkin.models.outliers import outlier_scores as outlier_scores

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
