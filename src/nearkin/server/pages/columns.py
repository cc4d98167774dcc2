"""The columns page, where the user says what to predict and from what; and its fit."""

from dataclasses import replace
from functools import partial

from fastapi import APIRouter, Request, Response

from nearkin._utils.errors import Message, collecting_notices
from nearkin._utils.progress import ProgressCallback
from nearkin.app.caveats import gives_advice
from nearkin.app.fit import fit
from nearkin.app.preview import ColumnPreview, TablePreview, preview, preview_unchanged
from nearkin.server.address import Address, Chip, fit_request
from nearkin.server.jobs import Feedback
from nearkin.server.pages.rendering import CurrentWorkspace, go_to, render, status_of
from nearkin.server.workspace import ServedModel, StoredFile, Workspace, new_key
from nearkin.table.kinds import KINDS

router = APIRouter(prefix="/tables/{key}")

_PAGE_COLUMNS = 150
_SECONDS_TO_WAIT = 0.3  # for a short fit, so that its progress page does not flash by
_RULES = {
    "match": "the same {column}",
    "before": "an earlier {column}",
    "exclude_same": "a different {column}",
}
# Kinds that need more than a choice from a list, or that have another control.
_NOT_OFFERED = ("place", "ignore", "empty", "two_level", "cyclic", "vector")


@router.get("")
def columns(request: Request, workspace: CurrentWorkspace, key: str) -> Response:
    """Show what is made of each column, given the choices in the address."""
    file, address = workspace.file(key), Address.of(request)
    if address.all("rule"):
        return go_to(_with_new_rule(address))
    workspace.tables[key] = address
    feedback, table, first = Feedback(), None, 0
    with feedback.collecting():
        first = _PAGE_COLUMNS * ((address.count_of("page") or 1) - 1)
        table = preview(fit_request(address, str(file.path)))
    if table is None:  # show the columns all the same, so that the choice can be changed
        with Feedback().collecting():
            table = preview_unchanged(fit_request(address, str(file.path)))
    can_fit = not feedback.error
    if can_fit and (job := workspace.fits.get(_fit_key(address, key))):
        feedback.error = job.feedback.error
    return render(
        request,
        "columns.html",
        status_of(feedback),
        file=file,
        table=table,
        feedback=feedback,
        can_fit=can_fit,
        shown=table.columns[first : first + _PAGE_COLUMNS] if table else [],
        page_number=first // _PAGE_COLUMNS + 1,
        n_pages=-(-len(table.columns) // _PAGE_COLUMNS) if table else 0,
        kinds=[kind for kind in KINDS if kind not in _NOT_OFFERED],
        dates=_of_kind(table, "date"),
        places=_of_kind(table, "place"),
        rules=_other_rules(address, table),
    )


@router.post("/fit")
def start_fit(request: Request, workspace: CurrentWorkspace, key: str) -> Response:
    """Start the fit, and go to its progress."""
    origin = _fit_key(Address.of(request), key)
    workspace.fit(origin, partial(_fit, workspace, workspace.file(key), origin))
    return go_to(Address.of(request))


@router.get("/fit")
def progress(request: Request, workspace: CurrentWorkspace, key: str) -> Response:
    """Show a fit's progress; then go on to its model, or back to the columns."""
    file, origin = workspace.file(key), _fit_key(Address.of(request), key)
    job = workspace.fits.get(origin)
    if job and not job.cancelled.is_set() and not job.finished.wait(_SECONDS_TO_WAIT):
        return render(request, "fitting.html", file=file, job=job, origin=origin)
    return go_to(job.result.path if job and job.result else origin)


@router.post("/cancel")
def cancel(request: Request, workspace: CurrentWorkspace, key: str) -> Response:
    """Stop a fit, and go back to the columns."""
    origin = _fit_key(Address.of(request), key)
    if (job := workspace.fits.get(origin)) and not job.finished.is_set():
        job.cancelled.set()
    return go_to(origin)


def _fit_key(address: Address, key: str) -> Address:
    return address.drop("page").at(f"/tables/{key}")


def _fit(
    workspace: Workspace, file: StoredFile, origin: Address, progress: ProgressCallback
) -> ServedModel:
    request = replace(fit_request(origin, str(file.path)), threads=workspace.threads)
    if not request.targets:
        raise ValueError("Choose a column to predict.")
    with collecting_notices() as notices:
        fitted = fit(request, progress)
    progress(1, 1)  # the last chance to cancel
    # The advice is shown beside the score, and the columns page has shown the other remedies.
    others = dict.fromkeys(text for text in map(Message.of, notices) if not gives_advice(text))
    served = ServedModel(new_key(), file.name, fitted.model, fitted, origin, list(others))
    return workspace.add_model(served)


def _of_kind(table: TablePreview | None, kind: str) -> list[ColumnPreview]:
    return [column for column in table.columns if column.kind == kind] if table else []


def _with_new_rule(address: Address) -> Address:
    """Turn the fields of the form that adds a rule into that rule's own parameter."""
    rule, column, limit = map(address.get, ("rule", "rule_column", "rule_limit"))
    address = address.drop("rule").drop("rule_column").drop("rule_limit")
    if rule in _RULES:
        return address.add(rule, column)
    return address.put(f"within:{column}", limit) if limit else address


def _other_rules(address: Address, table: TablePreview | None) -> list[Chip]:
    """Return the rules that have no control of their own, as those on dates and places do."""
    dates = [column.name for column in _of_kind(table, "date")]
    places = [",".join(column.sources) for column in _of_kind(table, "place")]
    rules = [
        Chip(words.format(column=column), address.drop(rule, column))
        for rule, words in _RULES.items()
        for column in address.all(rule)
        if rule != "before" or column not in dates
    ]
    return rules + [
        Chip(f"{column} within {limit}", address.drop(f"within:{column}"))
        for column, limit in address.named("within").items()
        if column not in (*dates, *places)
    ]
