"""Find a case or type one in; see its answer and its comparables; change them; take them away."""

from dataclasses import replace

import numpy as np
import polars as pl
from fastapi import APIRouter, HTTPException, Request, Response

from nearkin._utils.errors import quietly
from nearkin.app.browsing import page_of_rows
from nearkin.app.explain import control_arguments, explain
from nearkin.explain import Explanation
from nearkin.report.html import write_explanations
from nearkin.report.workbook import write_workbook
from nearkin.server.address import Address, explain_request, paging
from nearkin.server.jobs import Feedback
from nearkin.server.pages import scored
from nearkin.server.pages.case_view import CANDIDATES, changes, rate_entries, view_of
from nearkin.server.pages.rendering import CurrentWorkspace, download, go_to, render, status_of
from nearkin.server.pages.threshold import at_threshold, slider
from nearkin.server.remedies import for_typed_values
from nearkin.server.workspace import ServedModel, Workspace

router = APIRouter(prefix="/models/{key}")

_PAGE_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
)


@router.get("/cases")
def find(request: Request, workspace: CurrentWorkspace, key: str) -> Response:
    """Offer the ways to a case: typing it, a file, and searching the training rows."""
    served, address, feedback, page = workspace.model(key), Address.of(request), Feedback(), None
    with feedback.collecting():
        page = page_of_rows(served.rows.listing, *paging(address))
    case = Address(f"{served.path}/case")
    return render(
        request,
        "cases.html",
        status_of(feedback),
        served=served,
        feedback=feedback,
        page=page,
        case=case,
    )


@router.get("/case")
def workbench(request: Request, workspace: CurrentWorkspace, key: str) -> Response:
    """Show a case's values and its answer, with all the changes that the address holds."""
    served, address = workspace.model(key), Address.of(request)
    if address.all("filter"):
        return go_to(_with_new_filter(address))
    feedback, row, view, threshold, fields = Feedback(), None, None, None, []
    with feedback.collecting():
        fields, threshold = served.rows.fields, slider(served, address)
        row = _row(workspace, served, address)
        if row is not None or any(address.named("set").values()):
            with quietly("own rows", "not given"):  # the grid's own notes say these
                explanation = _explain(served, address, row)
            with quietly():
                wider = _with_next_nearest(served, address, explanation)
                view = view_of(served, explanation, wider, _unchanged(served, address, row))
    search = address.get("find").strip()
    originals = {} if row is None else row.row(0, named=True)
    return render(
        request,
        "case.html",
        status_of(feedback),
        served=served,
        feedback=feedback.reworded(for_typed_values),
        view=view,
        threshold=threshold,
        fields=fields,
        rate_entries=rate_entries(served),
        found=page_of_rows(served.rows.listing, search=search) if view and search else None,
        originals={name: served.rows.text_of(value) for name, value in originals.items()},
        changes=changes(served, address, row is not None),
        reset=_without_changes(address, row),
        back=_list_of(served, address),
    )


@router.get("/case.{suffix}")
def save(request: Request, workspace: CurrentWorkspace, key: str, suffix: str) -> Response:
    """Download the case as a workbook, or open its printable page."""
    if suffix not in ("xlsx", "html"):
        raise HTTPException(404, "There is no such format.")
    served, address = workspace.model(key), Address.of(request)

    def write(path: str) -> None:
        explanation = _explain(served, address, _row(workspace, served, address))
        (write_workbook if suffix == "xlsx" else write_explanations)(path, explanation)

    response = download(request, f"{served.target} comparables.{suffix}", write)
    if suffix == "html" and response.status_code == 200:  # it has its own styles, and no script
        del response.headers["content-disposition"]
        response.headers["content-security-policy"] = _PAGE_POLICY
    return response


def _row(workspace: Workspace, served: ServedModel, address: Address) -> pl.DataFrame | None:
    """Return the row of a scored file or of the training table; None for a case that is typed."""
    number = address.count_of("row")
    if number is None:
        return None
    if key := address.get("file"):
        return scored.scored_cases(workspace, served, workspace.file(key), address).case(number - 1)
    return served.rows.case(number - 1)


def _explain(served: ServedModel, address: Address, row: pl.DataFrame | None) -> Explanation:
    with explain(at_threshold(served, address), explain_request(address), row) as blocks:
        (explanation,) = blocks
    return replace(explanation, positions=np.array([address.count_of("row") or 1]))


def _with_next_nearest(
    served: ServedModel, address: Address, explanation: Explanation
) -> Explanation:
    """Return an explanation that lists the rows of this one, and the nearest of the others."""
    listed, request = [f"row:{row}" for row in explanation.rows], explain_request(address)
    comps = min(len(listed) + CANDIDATES, served.model.n_samples_fit_)
    request = replace(request, top=0, comps=comps, include=listed, comp_weights=(), max_gross=None)
    with Feedback().collecting():  # the case has been read already
        arguments, own = control_arguments(served.model, request), explanation.request.leave_out
        model = served.model.with_rates(dict(request.rates)) if request.rates else served.model
        return model.explain(explanation.cases, leave_out=own, **arguments)
    return explanation  # a model that cannot be given its comparables


def _without_changes(address: Address, row: pl.DataFrame | None) -> Address:
    """Return the case as it first was. The values of a typed case are no changes."""
    return address.only("row", "file", "top", *scored.SCORING, *(["set"] if row is None else []))


def _unchanged(
    served: ServedModel, address: Address, row: pl.DataFrame | None
) -> Explanation | None:
    """Return the answer without the user's changes; None if there are none, or no such answer."""
    if changes(served, address, row is not None):
        with Feedback().collecting():
            first, latest = _without_changes(address, row).put("top", 1), served.unchanged
            if latest is None or latest[0] != first:
                served.unchanged = latest = first, _explain(served, first, row)
            return latest[1]
    return None


def _list_of(served: ServedModel, address: Address) -> Address:
    """Return the page that lists the case."""
    return served.scored.get(address.get("file"), Address(f"{served.path}/cases"))


def _with_new_filter(address: Address) -> Address:
    """Turn the fields of the form that adds a filter into that filter's own parameter."""
    relation, column, value = map(address.get, ("filter", "filter_column", "filter_value"))
    address = address.drop("filter").drop("filter_column").drop("filter_value")
    if relation == "within":
        return address.put(f"within:{column}", value)
    return address.add("where", f"{column}{relation}{value}")
