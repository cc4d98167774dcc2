"""The first page, where a table or a model is brought; and the style sheets and the script."""

from functools import cache

from fastapi import APIRouter, HTTPException, Request, Response, UploadFile

from nearkin.data import sample_path
from nearkin.server.address import Address
from nearkin.server.jobs import Feedback
from nearkin.server.pages.rendering import CurrentWorkspace, environment, go_to, render, status_of

router = APIRouter()

# For each sample table: its title, what there is to predict, and that column.
_SAMPLES = {
    "ames": ("House sales", "Value a home from 2,930 sales in Ames, Iowa.", "Sale_Price"),
    "attrition": ("Staff turnover", "See who may leave, among 1,470 fictional staff.", "Attrition"),
    "penguins": ("Penguins", "Tell three species apart by their measurements.", "species"),
}
# For each file that pages link to: its type, and the files that are joined to make it.
_ASSETS = {
    "app.css": ("text/css", ["style.css", "grid.css", "app.css"]),
    "app.js": ("text/javascript", ["app.js"]),
    "icon.svg": ("image/svg+xml", ["icon.svg"]),
}


@router.get("/")
def home(request: Request) -> Response:
    """Offer an upload, the samples, and whatever is open already."""
    return _page(request, Feedback())


@router.post("/")
def upload(request: Request, workspace: CurrentWorkspace, file: UploadFile) -> Response:
    """Take a table or a model, told apart by content, and go to its page."""
    feedback = Feedback()
    with feedback.collecting():
        return go_to(workspace.open(workspace.add_upload(file.file, file.filename or "")))
    return _page(request, feedback)


@router.post("/samples/{name}")
def sample(workspace: CurrentWorkspace, name: str) -> Response:
    """Open a sample table, with its usual target chosen."""
    if name not in _SAMPLES:
        raise HTTPException(404, "There is no such sample.")
    path = sample_path(name)
    page = Address(workspace.open(workspace.add_file(path, path.name)))
    return go_to(page.put("target", _SAMPLES[name][2]))


@router.get("/static/{name}")
async def asset(name: str) -> Response:
    """Return the style sheet, the script or the icon."""
    if name not in _ASSETS:
        raise HTTPException(404, "There is no such file.")
    return Response(_joined(name), media_type=_ASSETS[name][0])


@cache
def _joined(name: str) -> str:
    pages = environment()
    assert pages.loader is not None
    return "\n".join(pages.loader.get_source(pages, part)[0] for part in _ASSETS[name][1])


def _page(request: Request, feedback: Feedback) -> Response:
    return render(request, "home.html", status_of(feedback), feedback=feedback, samples=_SAMPLES)
