"""Predict a value or a class from the most similar past cases, and show those cases.

Public names are imported on first use, so that ``nearkin --help`` loads no numerical library.
"""

from typing import TYPE_CHECKING

from nearkin._utils.lazy import lazy_exports

if TYPE_CHECKING:
    from nearkin._utils.errors import NearkinWarning as NearkinWarning
    from nearkin.auto import AutoKNNClassifier as AutoKNNClassifier
    from nearkin.auto import AutoKNNRegressor as AutoKNNRegressor
    from nearkin.data import sample_path as sample_path
    from nearkin.loading import load as load
    from nearkin.models import KNNClassifier as KNNClassifier
    from nearkin.models import KNNFeatures as KNNFeatures
    from nearkin.models import KNNImputer as KNNImputer
    from nearkin.models import KNNRegressor as KNNRegressor
    from nearkin.models import NearestNeighbors as NearestNeighbors
    from nearkin.selection import KNNSearchCV as KNNSearchCV
    from nearkin.selection import evaluate as evaluate
    from nearkin.table import TableEncoder as TableEncoder

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_exports(
    __name__,
    {
        "AutoKNNClassifier": "nearkin.auto",
        "AutoKNNRegressor": "nearkin.auto",
        "KNNClassifier": "nearkin.models",
        "KNNFeatures": "nearkin.models",
        "KNNImputer": "nearkin.models",
        "KNNRegressor": "nearkin.models",
        "KNNSearchCV": "nearkin.selection",
        "NearestNeighbors": "nearkin.models",
        "NearkinWarning": "nearkin._utils.errors",
        "TableEncoder": "nearkin.table",
        "evaluate": "nearkin.selection",
        "load": "nearkin.loading",
        "sample_path": "nearkin.data",
    },
)
