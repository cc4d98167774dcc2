"""Send the extra arguments of a search's ``fit`` to its estimator, splitter and scorers.

The rules are `GridSearchCV`'s, with scikit-learn's metadata routing on or off. In addition, the
default folds and nearkin's own splitters always take ``groups``.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sklearn.base import BaseEstimator
from sklearn.model_selection import GroupKFold
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from nearkin.selection.scorers import ScorerCall


class Routed(NamedTuple):
    """The arguments of one call to a search, by their destination.

    Attributes
    ----------
    estimator, splitter : dict
        Keyword arguments for the estimator's ``fit`` and the splitter's ``split``.
    weights : (n,) array-like or None
        The rows' weights in every score.
    scorers : dict
        By name, the scorers that take other arguments than those weights.
    """

    estimator: dict[str, Any]
    splitter: dict[str, Any]
    weights: Any
    scorers: dict[str, ScorerCall]


def make_router(search: BaseEstimator, scorers: Mapping[str, Any]) -> MetadataRouter:
    """Return the router of a search that has these scikit-learn scorers."""
    router, splitter = MetadataRouter(owner=search), search.cv
    router.add(estimator=search.estimator, method_mapping=_calls("fit", "fit"))
    for name, scorer in scorers.items():
        router.add(**{f"scorer {name}": scorer}, method_mapping=_calls("score", "fit", "score"))
    if not hasattr(splitter, "get_metadata_routing"):
        splitter = GroupKFold()  # for its request
    return router.add(splitter=splitter, method_mapping=_calls("split", "fit"))


def _calls(callee: str, *callers: str) -> MethodMapping:
    mapping = MethodMapping()
    for caller in callers:
        mapping.add(caller=caller, callee=callee)
    return mapping


def route(
    search: BaseEstimator, method: str, scorers: Mapping[str, Any], params: Mapping[str, Any]
) -> Routed:
    """Divide the keyword arguments of the search's ``fit`` or ``score``, with routing on."""
    routed = process_routing(search, method, **params)
    asked = {name: dict(routed[f"scorer {name}"].score) for name in scorers}
    weights = next(iter(asked.values())).get("sample_weight")
    alike = all(
        given.keys() <= {"sample_weight"} and given.get("sample_weight") is weights
        for given in asked.values()
    )
    calls = {} if alike else {name: ScorerCall(scorers[name], asked[name]) for name in scorers}
    estimator, splitter = routed["estimator"].get("fit"), routed["splitter"].get("split")
    return Routed(dict(estimator or {}), dict(splitter or {}), weights if alike else None, calls)
