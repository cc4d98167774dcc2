"""Resampling, tuning from one search, scores and importance.

A ``study`` holds a table and its targets, and ``resampling`` cuts it into folds. ``trials`` fit a
fold and search it once, and ``sweep`` turns that search into answers at every k. ``scoring`` adds
those up with the fast ``scores``, for ``validation`` and then ``tuning``; ``predictions`` keeps
them instead, for ``evaluating``, ``ratios`` and the second ``opinion``. ``importance`` ranks
the columns, and ``sharded`` tunes on a cluster.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nearkin.core.splitters import Bootstrap as Bootstrap
    from nearkin.core.splitters import TimeOrder as TimeOrder
    from nearkin.selection.curve import Curve as Curve
    from nearkin.selection.evaluation import evaluate as evaluate
    from nearkin.selection.importance import Importance as Importance
    from nearkin.selection.importance import column_spread as column_spread
    from nearkin.selection.importance import filter_importance as filter_importance
    from nearkin.selection.importance import permutation_importance as permutation_importance
    from nearkin.selection.predictions import Predictions as Predictions
    from nearkin.selection.predictions import out_of_fold as out_of_fold
    from nearkin.selection.results import Evaluation as Evaluation
    from nearkin.selection.search_cv import KNNSearchCV as KNNSearchCV
    from nearkin.selection.second_opinions import Opinion as Opinion
    from nearkin.selection.second_opinions import second_opinion as second_opinion

# Imported on first use: a saved model needs `Curve` and `Predictions`, but none of the tuning.
_HOMES = {
    "Bootstrap": "nearkin.core.splitters",
    "Curve": "nearkin.selection.curve",
    "Evaluation": "nearkin.selection.results",
    "Importance": "nearkin.selection.importance",
    "KNNSearchCV": "nearkin.selection.search_cv",
    "Opinion": "nearkin.selection.second_opinions",
    "Predictions": "nearkin.selection.predictions",
    "TimeOrder": "nearkin.core.splitters",
    "column_spread": "nearkin.selection.importance",
    "evaluate": "nearkin.selection.evaluation",
    "filter_importance": "nearkin.selection.importance",
    "out_of_fold": "nearkin.selection.predictions",
    "permutation_importance": "nearkin.selection.importance",
    "second_opinion": "nearkin.selection.second_opinions",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
