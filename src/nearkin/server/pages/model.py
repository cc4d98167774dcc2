"""The model's page: its score, rates and plots, its threshold, and what can be taken away."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fastapi import APIRouter, HTTPException, Request, Response

from nearkin.report import plot_rates, plots
from nearkin.report.html import plot_as_svg
from nearkin.server.address import Address
from nearkin.server.jobs import Feedback
from nearkin.server.pages.rendering import CurrentWorkspace, download, render, status_of
from nearkin.server.pages.threshold import slider
from nearkin.server.remedies import plainly
from nearkin.server.workspace import ServedModel

router = APIRouter(prefix="/models/{key}")

_MOST_RATE_PLOTS = 6
# A plot is an image of its own because matplotlib writes inline styles, which the pages forbid.
_PLOT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; sandbox"


class OfferedPlot(NamedTuple):
    """A plot of a model: its caption, and a function that draws it on ``ax``."""

    caption: str
    draw: Callable[..., object]


@router.get("")
def overview(request: Request, workspace: CurrentWorkspace, key: str) -> Response:
    """Show how good the model is, and what it has learned."""
    served, feedback = workspace.model(key), Feedback()
    threshold = None
    with feedback.collecting():
        threshold = slider(served, Address.of(request))
    return render(
        request,
        "model.html",
        status_of(feedback),
        served=served,
        feedback=feedback,
        threshold=threshold,
        plots=_plots(served),
        origin_url=str(request.base_url).rstrip("/"),
    )


@router.get("/plots/{name}.svg")
def plot(workspace: CurrentWorkspace, key: str, name: str) -> Response:
    """Return one of the plots."""
    served = workspace.model(key)
    if name not in served.plots:
        if name not in (offered := _plots(served)):
            raise HTTPException(404, "There is no such plot.")
        served.plots[name] = plot_as_svg(offered[name].draw)
    headers = {"content-security-policy": _PLOT_POLICY}
    return Response(served.plots[name], headers=headers, media_type="image/svg+xml")


@router.get("/model.nearkin")
def save(request: Request, workspace: CurrentWorkspace, key: str) -> Response:
    """Download the model."""
    served = workspace.model(key)
    return download(request, f"{Path(served.name).stem}.nearkin", served.model.save)


@router.get("/report.html")
def report(request: Request, workspace: CurrentWorkspace, key: str) -> Response:
    """Download the full report of a model that was fitted here."""
    served = workspace.model(key)
    if served.fitted is None:
        raise HTTPException(404, "The report needs the table. Fit the model here to get one.")
    write = partial(served.fitted.write_report, word=plainly)
    return download(request, f"{Path(served.name).stem} report.html", write)


def _plots(served: ServedModel) -> dict[str, OfferedPlot]:
    """Return the plots that a model has, by name. The names of its rates' plots begin ``rate``."""
    offered, evaluation, rates = {}, served.description.evaluation, served.description.rates
    if evaluation and evaluation.classes:
        caption = "What each class was taken for. Right answers lie on the diagonal."
        offered["confusion"] = OfferedPlot(caption, partial(plots.plot_confusion, evaluation))
        if evaluation.scores.get("roc_auc", -1) >= 0:
            caption = "How much of a class is found, against the false alarms that it costs."
            offered["roc"] = OfferedPlot(caption, partial(plots.plot_roc, evaluation))
    elif evaluation:
        caption = "Each dot is a held-out row. On the line, the prediction is exactly right."
        offered["errors"] = OfferedPlot(caption, partial(plots.plot_predictions, evaluation))
    if not rates:
        return offered
    drawn = [name for name, rate in rates.items() if rate.has_curve]
    for at, name in enumerate(drawn[:_MOST_RATE_PLOTS]):
        draw = partial(plot_rates, rates, name)
        offered[f"rate{at}"] = OfferedPlot(f"What {name} adds to a typical case.", draw)
    return offered
