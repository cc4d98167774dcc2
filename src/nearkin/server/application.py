"""Put the routes, the error handlers and the access checks together."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from nearkin import __version__
from nearkin.server import api
from nearkin.server.access import Access, AccessMiddleware
from nearkin.server.jobs import UNEXPECTED
from nearkin.server.pages import case, columns, home, model, scored, threshold
from nearkin.server.pages.rendering import render
from nearkin.server.workspace import Workspace


def create_app(workspace: Workspace, access: Access) -> ASGIApp:
    """Return the ASGI application that serves a workspace."""
    app = FastAPI(
        title="nearkin",
        version=__version__,
        summary="Predictions from the most similar past cases, and those cases.",
        openapi_url="/api/openapi.json",
        docs_url=None,  # both viewers load their scripts from the network
        redoc_url=None,
        redirect_slashes=False,
    )
    app.exception_handler(HTTPException)(_refused)
    app.exception_handler(RequestValidationError)(_malformed)
    app.exception_handler(Exception)(_failed)
    app.state.workspace = workspace
    app.include_router(api.router)
    for page in home, columns, model, threshold, case, scored:
        app.include_router(page.router, include_in_schema=False)
    description = app.openapi()  # which FastAPI keeps, and serves
    description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    description["security"] = [{"token": []}]
    return AccessMiddleware(app, access)


async def _refused(request: Request, error: HTTPException) -> Response:
    if request.url.path.startswith("/api/"):
        return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
    return render(request, "problem.html", error.status_code, problem=error.detail)


async def _malformed(request: Request, error: RequestValidationError) -> Response:
    """Name the first fault of a request. FastAPI's own answer repeats the whole input."""
    first = error.errors()[0]
    where = [str(part) for part in first["loc"][1:]]
    problem = first["msg"]
    if where[:1] == ["rows"] and len(where) > 3:  # the last part names one type of a union
        where, problem = where[:3], "A value must be text, a finite number, true, false or null"
    detail = f"{'.'.join(where) or 'The body'}: {problem}."
    return await _refused(request, HTTPException(422, detail))


async def _failed(request: Request, error: Exception) -> Response:
    """Answer a request that met a fault of ours. The server logs its traceback."""
    response = await _refused(request, HTTPException(500, UNEXPECTED))
    response.headers["connection"] = "close"
    return response
