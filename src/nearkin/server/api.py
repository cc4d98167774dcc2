"""The prediction API. It answers as ``nearkin predict --json`` and ``explain --json`` do."""

from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field, JsonValue

from nearkin import __version__
from nearkin.app.explain import explain
from nearkin.app.records import Cell
from nearkin.app.requests import ExplainRequest, PredictRequest
from nearkin.server.jobs import Feedback
from nearkin.server.remedies import for_typed_values, plainly
from nearkin.server.workspace import ServedModel, Workspace

MOST_PREDICTED_ROWS = 100_000
MOST_EXPLAINED_ROWS = 1000

router = APIRouter(prefix="/api")

ModelKey = Annotated[
    str | None,
    Query(description="The key in a model page's address. By default, the model being served."),
]
_ROWS = (
    "The cases, by column name. Text is read as a file's cell is, a list of numbers is a vector, "
    "and null is a missing value."
)


class PredictBody(BaseModel):
    """Cases to predict."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    rows: list[dict[str, Cell]] = Field(max_length=MOST_PREDICTED_ROWS, description=_ROWS)
    coverage: float | None = Field(
        None, gt=0, lt=1, description="How often an interval is to hold the truth (0.9)."
    )


class ExplainBody(BaseModel):
    """Cases to explain."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    rows: list[dict[str, Cell]] = Field(max_length=MOST_EXPLAINED_ROWS, description=_ROWS)
    top: int = Field(10, ge=0, description="How many comparables to list; 0 lists all.")
    without: list[str | int] = Field([], description="Identifiers of comparables to strike out.")


class AnswerBody(BaseModel):
    """An answer for each case, in order, and anything odd about the cases."""

    rows: list[dict[str, JsonValue]]
    notices: list[str]


class HealthBody(BaseModel):
    """The server's state."""

    status: Literal["ok"]
    version: str
    models: list[str] = Field(description="The keys of the models that are open.")


@router.get("/health")
async def health(request: Request) -> HealthBody:
    """Say that the server is answering."""
    return HealthBody(
        status="ok", version=__version__, models=[*request.app.state.workspace.models]
    )


@router.post("/predict", response_model=AnswerBody, operation_id="predict")
def predict_rows(request: Request, body: PredictBody, model: ModelKey = None) -> JSONResponse:
    """Predict each case: its identifiers, `prediction`, and the interval or the probabilities."""
    served, feedback, rows = _served(request.app.state.workspace, model), Feedback(), []
    with feedback.collecting():
        if body.rows:
            rows = served.records.predict(body.rows, PredictRequest(coverage=body.coverage))
    return _answer(rows, feedback)


@router.post("/explain", response_model=AnswerBody, operation_id="explain")
def explain_rows(request: Request, body: ExplainBody, model: ModelKey = None) -> JSONResponse:
    """Explain each case: its `prediction`, and the `neighbours` that add up to it."""
    served, feedback, rows = _served(request.app.state.workspace, model), Feedback(), []
    with feedback.collecting():
        if body.rows:
            asked = ExplainRequest(top=body.top, without=list(map(str, body.without)))
            with explain(served.model, asked, served.records.frame(body.rows)) as blocks:
                rows = [record for block in blocks for record in block.to_dict()]
    return _answer(rows, feedback)


def _served(workspace: Workspace, key: str | None) -> ServedModel:
    """Return the model that was asked for. Among several, none is guessed."""
    if key is not None:
        return workspace.model(key)
    models = [workspace.api_model] if workspace.api_model else list(workspace.models.values())
    if len(models) == 1:
        return models[0]
    if not models:
        raise HTTPException(409, "No model is open. Start with `nearkin serve MODEL`, or fit one.")
    keys = ", ".join(served.key for served in models)
    raise HTTPException(409, f"Several models are open. Add ?model=KEY, with one of: {keys}.")


def _answer(rows: object, feedback: Feedback) -> JSONResponse:
    feedback = feedback.reworded(for_typed_values)
    if feedback.error:
        raise HTTPException(422, plainly(feedback.error))
    return JSONResponse({"rows": rows, "notices": list(map(plainly, feedback.notices))})
