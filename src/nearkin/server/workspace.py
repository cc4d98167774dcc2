"""What the server holds while it runs: files, models, and the jobs that fit and score.

Everything is found by a key that the server made up, so no request can name a path.
"""

import secrets
import shutil
from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import IO, TypeVar

import numpy as np
from starlette.exceptions import HTTPException

from nearkin._utils.errors import Message, collecting_notices
from nearkin._utils.progress import ProgressCallback
from nearkin.app.browsing import ScoredCases, TrainingRows
from nearkin.app.fit import ScoredModel
from nearkin.app.formats import cell_text
from nearkin.app.records import RecordReader
from nearkin.app.repeating import fit_command
from nearkin.app.show import ModelDescription, describe_model
from nearkin.app.training_file import open_predictor
from nearkin.explain import Explanation
from nearkin.files.archive import is_archive
from nearkin.models.predictors import Predictor
from nearkin.report.grid_wording import predicts_price
from nearkin.report.privacy import Privacy
from nearkin.selection.ratio_studies import RatioStudy, ratio_study
from nearkin.server.address import Address
from nearkin.server.jobs import BackgroundJob
from nearkin.table.identifiers import FILE_ROW

Item = TypeVar("Item")

_MOST_SCORED_FILES = 8  # an older one is scored again when it is next opened
_LONGEST_NAME = 120


@dataclass(frozen=True)
class StoredFile:
    """A file under its ``key``, with the ``name`` that the user knows it by."""

    key: str
    name: str
    path: Path


@dataclass(eq=False)
class ServedModel:
    """A model that pages and the API can ask.

    Attributes
    ----------
    key, name : str
    model : estimator
    fitted : ScoredModel or None
        The fit's result, if the model was fitted here.
    origin : Address or None
        The columns page that it was fitted from.
    notices : list of str
        Those of the fit, or of opening its file.
    scored : dict of Address
        By file key, the latest page of each file that it has scored.
    plots : dict
        The SVG plots that have been drawn, by name.
    unchanged : (Address, Explanation) or None
        The case that was last changed, as it was before. Each further change is compared with it.
    """

    key: str
    name: str
    model: Predictor
    fitted: ScoredModel | None = None
    origin: Address | None = None
    notices: list[str] = field(default_factory=list)
    scored: dict[str, Address] = field(default_factory=dict)
    plots: dict[str, str] = field(default_factory=dict)
    unchanged: tuple[Address, Explanation] | None = field(default=None, init=False)

    @property
    def path(self) -> str:
        """The path of its page."""
        return f"/models/{self.key}"

    @property
    def target(self) -> str:
        """What it predicts."""
        return ", ".join(self.model.target_names_) or "the target"

    @cached_property
    def rows(self) -> TrainingRows:
        """Its training rows, to search and to describe."""
        return TrainingRows(self.model)

    @cached_property
    def description(self) -> ModelDescription:
        """What it is, its score and its rates."""
        described = describe_model(self.model)
        return described._replace(evaluation=self.fitted.evaluation) if self.fitted else described

    @cached_property
    def ratios(self) -> RatioStudy | None:
        """The ratio study of its held-out rows, if it predicts a price and has enough of them."""
        if (evaluation := self.description.evaluation) and predicts_price(self.model):
            with suppress(ValueError):  # too few sales
                return ratio_study(evaluation.predictions.predicted, evaluation.predictions.actual)
        return None

    @cached_property
    def command(self) -> str | None:
        """The command line that repeats its fit, if it is known."""
        return fit_command(self.model, self.name if self.fitted else "TABLE")

    @cached_property
    def privacy(self) -> Privacy:
        """Which columns name its rows on a page."""
        return Privacy.of(self.model, show_emails=False, with_heading=True)

    def name_of(self, row: str) -> str:
        """Return the address, name or identifier of the training row at a position, from 0."""
        if not (row.isdecimal() and int(row) < self.model.n_samples_fit_):
            return row
        column = self.privacy.heading or self.privacy.identifier
        if column is None:
            return f"row {row}"
        name = cell_text(self.model.training_set_.take(np.array([int(row)]))[column].display()[0])
        return f"row {name}" if column == FILE_ROW else name

    @cached_property
    def records(self) -> RecordReader:
        """The reader of the API's rows."""
        return RecordReader(self.model)


class Workspace:
    """The server's files, models and jobs.

    Parameters
    ----------
    folder : Path
        For uploads and downloads. The caller removes it.
    threads : int, optional
        To search on. By default all.

    Attributes
    ----------
    files, models : dict
        By key, oldest first.
    tables : dict of Address
        By file key, the latest columns page of each table that was brought to learn from.
    fits : dict of BackgroundJob
        By the address of the columns page that started each.
    api_model : ServedModel or None
        The model that the server was started with.
    """

    def __init__(self, folder: Path, threads: int | None = None) -> None:
        self.folder, self.threads = folder, threads
        self.files: dict[str, StoredFile] = {}
        self.tables: dict[str, Address] = {}
        self.models: dict[str, ServedModel] = {}
        self.fits: dict[Address, BackgroundJob[ServedModel]] = {}
        self.api_model: ServedModel | None = None
        self._scored: OrderedDict[Address, BackgroundJob[ScoredCases]] = OrderedDict()
        self._lock = Lock()

    def add_file(self, path: Path, name: str) -> StoredFile:
        """Make a file on this machine available."""
        file = StoredFile(new_key(), name[-_LONGEST_NAME:], path)
        self.files[file.key] = file
        return file

    def add_upload(self, content: IO[bytes], name: str) -> StoredFile:
        """Store an upload. Its name is only ever shown."""
        path = self.folder / new_key()
        with path.open("wb") as stored:
            shutil.copyfileobj(content, stored)
        return self.add_file(path, name.replace("\\", "/").rpartition("/")[2] or "upload")

    def add_model(self, served: ServedModel) -> ServedModel:
        """Make a model available."""
        self.models[served.key] = served
        return served

    def open(self, file: StoredFile) -> str:
        """Take a file as a model or as a table to learn from, and return the path of its page."""
        if is_archive(file.path):
            try:
                with collecting_notices() as notices:
                    model = open_predictor(str(file.path), self.threads)
            except ConnectionError:  # its rows are for a cluster's workers to read
                raise ValueError(
                    f"The model {file.name!r} is in shards, and such a model is not served. Use "
                    "`nearkin predict --cluster`, or fit one without --cluster."
                ) from None
            served = ServedModel(new_key(), file.name, model, notices=[*map(Message.of, notices)])
            return self.add_model(served).path
        self.tables[file.key] = Address(f"/tables/{file.key}")
        return self.tables[file.key].path

    def file(self, key: str) -> StoredFile:
        """Return a file, or answer 404."""
        return _found(self.files, key, "file")

    def model(self, key: str) -> ServedModel:
        """Return a model, or answer 404."""
        return _found(self.models, key, "model")

    def fit(self, address: Address, work: Callable[[ProgressCallback], ServedModel]) -> None:
        """Start a fit, unless the same one is running or has succeeded."""
        with self._lock:
            job = self.fits.get(address)
            if job is None or job.cancelled.is_set() or job.feedback.error:
                self.fits[address] = BackgroundJob(work)

    def scoring(
        self, address: Address, work: Callable[[ProgressCallback], ScoredCases]
    ) -> BackgroundJob[ScoredCases]:
        """Return the job that scores the file of an address, and start it if there is none."""
        with self._lock:
            self._scored[address] = job = self._scored.pop(address, None) or BackgroundJob(work)
            if len(self._scored) > _MOST_SCORED_FILES:
                self._scored.popitem(last=False)[1].cancelled.set()
            return job

    def stop(self) -> None:
        """Cancel every job."""
        for fit in list(self.fits.values()):
            fit.cancelled.set()
        for scoring in list(self._scored.values()):
            scoring.cancelled.set()

    def with_names(self, text: str) -> str:
        """Return a message with each file under the user's name for it, not its path here."""
        for file in list(self.files.values()):
            text = text.replace(repr(str(file.path)), repr(file.name))
        return text


def new_key() -> str:
    """Return a key that no other file or model has."""
    return secrets.token_hex(6)


def _found(items: Mapping[str, Item], key: str, noun: str) -> Item:
    if key not in items:
        raise HTTPException(404, f"This {noun} is not open. Files go when the server stops.")
    return items[key]
