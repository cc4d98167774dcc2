"""Fill a page's template, and hand over a file."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse
from jinja2 import ChoiceLoader, Environment, PackageLoader
from starlette.background import BackgroundTask

from nearkin._utils.display import printable, shorten
from nearkin._utils.errors import counted
from nearkin.app.formats import cell_text
from nearkin.report.templating import templates
from nearkin.server.access import MOST_UPLOAD_BYTES
from nearkin.server.address import Address
from nearkin.server.jobs import Feedback
from nearkin.server.remedies import kind_name, phrases
from nearkin.server.workspace import Workspace, new_key


async def _workspace(request: Request) -> Workspace:
    workspace: Workspace = request.app.state.workspace
    return workspace


CurrentWorkspace = Annotated[Workspace, Depends(_workspace)]


@cache
def environment() -> Environment:
    """Return the report's Jinja environment, which escapes all text, with the pages added."""
    shared = templates()
    assert shared.loader is not None
    pages = shared.overlay(loader=ChoiceLoader([PackageLoader("nearkin.server"), shared.loader]))
    pages.filters = pages.filters | {"cell": _cell, "counted": counted, "kind_name": kind_name}
    pages.globals = {
        **pages.globals,
        "phrases": phrases,
        "zip": zip,
        "most_bytes": MOST_UPLOAD_BYTES,
    }
    return pages


def render(request: Request, template: str, status: int = 200, **content: object) -> HTMLResponse:
    """Return a page. Its template gets the ``address`` and the ``workspace`` too."""
    shared = {"address": Address.of(request), "workspace": request.app.state.workspace}
    page = environment().get_template(template).render(shared | content)
    return HTMLResponse(page.encode(errors="replace"), status)


def status_of(feedback: Feedback) -> int:
    """Return the HTTP status of a page that shows a job's result or its error."""
    return 422 if feedback.error else 200


def go_to(address: Address | str) -> RedirectResponse:
    """Send the browser to another page."""
    return RedirectResponse(str(address), 303)


def download(
    request: Request, name: str, write: Callable[[str], object]
) -> FileResponse | HTMLResponse:
    """Return the file that ``write(path)`` makes, for the browser to save under ``name``."""
    path: Path = request.app.state.workspace.folder / f"{new_key()}{Path(name).suffix}"
    feedback = Feedback()
    with feedback.collecting():
        write(str(path))
    if feedback.error:
        return render(request, "problem.html", 422, problem=feedback.error)
    name = "".join("_" if sign in '/\\:*?"<>|' else sign for sign in shorten(name, 200))
    return FileResponse(path, filename=name, background=BackgroundTask(path.unlink))


def _cell(value: object, longest: int = 60) -> str:
    """Return a value as a list of rows shows it. Whole numbers may be years or identifiers."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return shorten(printable(value, 5) if isinstance(value, float) else cell_text(value), longest)
