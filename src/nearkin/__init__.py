"""Predict a value or a class from the most similar past cases, and show those cases.

Public names are imported on first use, so that ``nearkin --help`` loads no numerical library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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

__version__ = "0.1.0"

_HOMES = {
    "AutoKNNClassifier": "auto",
    "AutoKNNRegressor": "auto",
    "KNNClassifier": "models",
    "KNNFeatures": "models",
    "KNNImputer": "models",
    "KNNRegressor": "models",
    "KNNSearchCV": "selection",
    "NearestNeighbors": "models",
    "NearkinWarning": "_utils.errors",
    "TableEncoder": "table",
    "evaluate": "selection",
    "load": "loading",
    "sample_path": "data",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nearkin' has no attribute {name!r}")
    return getattr(import_module(f"nearkin.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
