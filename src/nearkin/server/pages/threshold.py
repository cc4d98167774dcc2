"""A classifier's threshold, which the model's page and a case's page can both move."""

from dataclasses import replace
from typing import NamedTuple

from fastapi import APIRouter, Request, Response

import nearkin
from nearkin.auto import AutoKNNClassifier
from nearkin.models.predictors import Predictor
from nearkin.selection.decisions import Outcome, outcome_at
from nearkin.server.address import Address
from nearkin.server.jobs import Feedback
from nearkin.server.pages.rendering import CurrentWorkspace, go_to
from nearkin.server.workspace import ServedModel, new_key

router = APIRouter(prefix="/models/{key}")


class Slider(NamedTuple):
    """Where the threshold stands and the model's own, in percent; its class; and what it does."""

    percent: float
    own_percent: float
    positive: object
    outcome: Outcome


def slider(served: ServedModel, address: Address) -> Slider | None:
    """Return the threshold of an address; None for a model that has no class to flag."""
    model, evaluation = served.model, served.description.evaluation
    if not (isinstance(model, AutoKNNClassifier) and evaluation and evaluation.decisions):
        return None
    own = 0.5 if model.threshold_ is None else model.threshold_
    threshold = _asked(address) or own
    outcome = outcome_at(model.held_out_, threshold)
    return Slider(100 * threshold, 100 * own, evaluation.decisions.positive, outcome)


def at_threshold(served: ServedModel, address: Address) -> Predictor:
    """Return the model, deciding at the threshold of an address if that has one."""
    model, threshold = served.model, _asked(address)
    if threshold and isinstance(model, AutoKNNClassifier):
        return model.with_threshold(threshold)
    return model


@router.post("/threshold")
def keep(request: Request, workspace: CurrentWorkspace, key: str) -> Response:
    """Make a model that has this threshold. Tabs that show the old one are undisturbed."""
    served, address = workspace.model(key), Address.of(request)
    with Feedback().collecting():
        model, fitted = at_threshold(served, address), served.fitted
        if fitted:
            scores = replace(nearkin.evaluate(model.held_out_), notes=fitted.evaluation.notes)
            fitted = replace(fitted, model=model, evaluation=scores)
        kept = replace(served, key=new_key(), model=model, fitted=fitted, scored={}, plots={})
        return go_to(f"{workspace.add_model(kept).path}#threshold")
    return go_to(address.at(served.path))  # which shows what is wrong with it


def _asked(address: Address) -> float | None:
    percent = address.count_of("threshold")
    return None if percent is None else percent / 100
