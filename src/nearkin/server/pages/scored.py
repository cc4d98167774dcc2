"""Score a whole file, and sort, search and download its answers."""

from functools import partial
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response, UploadFile

from nearkin._utils.progress import ProgressCallback
from nearkin.app.browsing import ScoredCases, absent_columns, page_of_rows, score_cases
from nearkin.app.option_groups import CaseOptions
from nearkin.app.requests import PredictRequest
from nearkin.app.result_tables import write_result
from nearkin.server.address import READING, Address, paging, read_options
from nearkin.server.jobs import BackgroundJob, Feedback
from nearkin.server.pages.rendering import CurrentWorkspace, download, go_to, render, status_of
from nearkin.server.workspace import ServedModel, StoredFile, Workspace

router = APIRouter(prefix="/models/{key}/files")

SCORING = (*READING, "fill")
"""The parameters that a file's answers depend on. ``fill:COL`` is a value for every row."""

_SECONDS_TO_WAIT = 0.5
_REASONS = 3
_FORMATS = ("xlsx", "csv")


@router.post("")
def upload(workspace: CurrentWorkspace, key: str, file: UploadFile) -> Response:
    """Take a file of cases, and go to its answers."""
    served, stored = workspace.model(key), workspace.add_upload(file.file, file.filename or "")
    return go_to(f"{served.path}/files/{stored.key}")


@router.get("/{file_key}")
def answers(request: Request, workspace: CurrentWorkspace, key: str, file_key: str) -> Response:
    """Show a page of the answers, or the progress, or why the file cannot be scored."""
    served, file, address = workspace.model(key), workspace.file(file_key), Address.of(request)
    served.scored[file_key] = address
    job = scoring(workspace, served, file, address)
    finished = job.finished.wait(_SECONDS_TO_WAIT)
    feedback, page, absent = Feedback(list(job.feedback.notices), job.feedback.error), None, []
    if job.result:
        with feedback.collecting():
            page = page_of_rows(job.result.listing, *paging(address), job.result.sort_keys)
    elif finished:
        with Feedback().collecting():
            absent = absent_columns(served.model, str(file.path), read_options(address))
    names = job.result.answer_names if job.result else []
    return render(
        request,
        "scored.html",
        status_of(feedback),
        served=served,
        file=file,
        job=job,
        feedback=feedback,
        page=page,
        titles=_titles(served, names),
        percentages=[name for name in names if name.startswith("probability_")],
        absent=sorted({*address.named("fill"), *absent}),
        case=address.only(*SCORING).at(f"{served.path}/case").put("file", file_key),
    )


@router.get("/{file_key}/answers.{suffix}")
def save(
    request: Request, workspace: CurrentWorkspace, key: str, file_key: str, suffix: str
) -> Response:
    """Download the whole file with its answers."""
    if suffix not in _FORMATS:
        raise HTTPException(404, "There is no such format.")
    served, file, address = workspace.model(key), workspace.file(file_key), Address.of(request)

    def write(path: str) -> None:
        result = scored_cases(workspace, served, file, address)
        write_result("predict", result.answers, path, served.model)

    return download(request, f"{Path(file.name).stem} answers.{suffix}", write)


def scoring(
    workspace: Workspace, served: ServedModel, file: StoredFile, address: Address
) -> BackgroundJob[ScoredCases]:
    """Return the job that scores a file as the address says, and start it if there is none."""
    choices = address.only(*SCORING).at(f"{served.key}/{file.key}")
    return workspace.scoring(choices, partial(_score, served, file, choices))


def scored_cases(
    workspace: Workspace, served: ServedModel, file: StoredFile, address: Address
) -> ScoredCases:
    """Wait for a file's answers, and raise the error if there are none."""
    job = scoring(workspace, served, file, address)
    job.finished.wait()
    if job.result is None:
        raise ValueError(job.feedback.error or "The scoring was stopped. Reload to start again.")
    return job.result


def _score(
    served: ServedModel, file: StoredFile, choices: Address, progress: ProgressCallback
) -> ScoredCases:
    request = PredictRequest(
        table=str(file.path),
        reading=read_options(choices),
        cases=CaseOptions(values=list(choices.named("fill").items())),
        keep_all=True,
        reasons=_REASONS if served.description.rates else None,
    )
    return score_cases(served.model, request, progress)


def _titles(served: ServedModel, names: list[str]) -> dict[str, str]:
    """Return headings in plain words for the columns of the answers."""
    return {
        name: name.replace("probability_", "Probability of ").replace("reason_", "Reason ")
        for name in names
    } | {
        "prediction": f"Predicted {served.target}",
        "lower": "Likely from",
        "upper": "Likely to",
        "plausible_classes": "Could be",
        "no_good_neighbour": "Unlike any past case",
    }
