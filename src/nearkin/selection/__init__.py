"""Cross-validation, tuning from one search, scores and column importance.

Tuning runs from ``search_cv`` (`KNNSearchCV`) through ``cross_validation``, which scores every
candidate on every fold, to ``candidates``, which fits a fold and searches it once for all k.
``labelled_data`` holds the table and its targets, and cuts them into folds. ``scorers`` reads
``scoring`` and adds up the fast ``metrics``; ``routing`` hands out the arguments of ``fit``;
``sharded`` tunes on a cluster; ``curve`` holds the score against k; and ``search_record`` predicts
the folds again on demand. ``pipelines`` looks inside pipelines and fitted searches.

Evaluation runs from ``evaluation`` (`evaluate`). It gets `Predictions` from ``predictions`` (out of
fold), ``held_out`` (from a fitted model, without a row's own target) or ``later`` (the latest rows,
from earlier ones). ``summaries`` scores them into the `Evaluation` of ``results``, and ``ratios``
adds the appraisers' ratios, which ``ratio_studies`` gives in full.
``importance``, ``leakage`` and ``second_opinions`` are further checks.
"""

from typing import TYPE_CHECKING

from nearkin._utils.lazy import lazy_exports

if TYPE_CHECKING:
    from nearkin.core.splitters import Bootstrap as Bootstrap
    from nearkin.core.splitters import TimeOrder as TimeOrder
    from nearkin.selection.curve import Curve as Curve
    from nearkin.selection.decisions import Decisions as Decisions
    from nearkin.selection.decisions import Outcome as Outcome
    from nearkin.selection.decisions import cheapest_threshold as cheapest_threshold
    from nearkin.selection.decisions import outcome_at as outcome_at
    from nearkin.selection.evaluation import evaluate as evaluate
    from nearkin.selection.importance import Importance as Importance
    from nearkin.selection.importance import column_spread as column_spread
    from nearkin.selection.importance import filter_importance as filter_importance
    from nearkin.selection.importance import permutation_importance as permutation_importance
    from nearkin.selection.predictions import Predictions as Predictions
    from nearkin.selection.predictions import out_of_fold as out_of_fold
    from nearkin.selection.ratio_studies import RatioStudy as RatioStudy
    from nearkin.selection.ratio_studies import ratio_study as ratio_study
    from nearkin.selection.results import Evaluation as Evaluation
    from nearkin.selection.search_cv import KNNSearchCV as KNNSearchCV
    from nearkin.selection.second_opinions import Opinion as Opinion
    from nearkin.selection.second_opinions import second_opinion as second_opinion

# Imported on first use: a saved model needs `Curve` and `Predictions`, but none of the tuning.
__getattr__, __dir__, __all__ = lazy_exports(
    __name__,
    {
        "Bootstrap": "nearkin.core.splitters",
        "Curve": "nearkin.selection.curve",
        "Decisions": "nearkin.selection.decisions",
        "Evaluation": "nearkin.selection.results",
        "Importance": "nearkin.selection.importance",
        "KNNSearchCV": "nearkin.selection.search_cv",
        "Opinion": "nearkin.selection.second_opinions",
        "Outcome": "nearkin.selection.decisions",
        "Predictions": "nearkin.selection.predictions",
        "RatioStudy": "nearkin.selection.ratio_studies",
        "TimeOrder": "nearkin.core.splitters",
        "cheapest_threshold": "nearkin.selection.decisions",
        "column_spread": "nearkin.selection.importance",
        "evaluate": "nearkin.selection.evaluation",
        "filter_importance": "nearkin.selection.importance",
        "out_of_fold": "nearkin.selection.predictions",
        "outcome_at": "nearkin.selection.decisions",
        "permutation_importance": "nearkin.selection.importance",
        "ratio_study": "nearkin.selection.ratio_studies",
        "second_opinion": "nearkin.selection.second_opinions",
    },
)
