"""Predict cases, a block at a time, so that a table of any length fits in memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import polars as pl

from nearkin._utils.errors import (
    Message,
    Setting,
    collecting_notices,
    counted,
    notify,
    numbering_rows,
    quietly,
)
from nearkin._utils.progress import ProgressCallback
from nearkin._utils.typing import Floats
from nearkin.app.cases import CaseBlock, Cases, open_cases
from nearkin.app.column_options import filter_arguments, resolve
from nearkin.app.formats import spellings
from nearkin.app.refusals import unless_all_refused
from nearkin.app.requests import PredictRequest
from nearkin.app.result_tables import without_clashes
from nearkin.app.summary import neighbour_count
from nearkin.app.training_file import fitted_names
from nearkin.core.constraints import Constraints
from nearkin.core.filters import collecting_refusals
from nearkin.core.fitted import Answers
from nearkin.core.output_columns import prediction_columns
from nearkin.explain.reasons import reasons_for_answers, reasons_in_words
from nearkin.files.values import pick
from nearkin.table import Table

if TYPE_CHECKING:
    from nearkin.auto.head import Assessment
    from nearkin.models.predictors import Predictor

_BLOCK_ANSWERS = 2**21
_PROGRESS_STEPS = 1000


@contextmanager
def predict(
    model: Predictor,
    request: PredictRequest,
    progress: ProgressCallback | None = None,
    table: pl.DataFrame | None = None,
) -> Iterator[Iterator[pl.DataFrame]]:
    """Open the cases, and yield an iterator over blocks of their answers, in the cases' order.

    A block has the identifiers and kept columns, then ``prediction``, then the probabilities or
    the interval. Notices that count rows are raised after the last block. A ``table`` in
    memory replaces the request's file.
    """
    if request.coverage and not hasattr(model, "assess"):
        problem = " needs the default model. `explain` gives a plain one 90%."
        raise ValueError(Message(Setting("coverage"), problem))
    if request.reasons and not hasattr(model, "reasons"):
        problem = " needs the default model. A plain one has only the comparables of `explain`."
        raise ValueError(Message(Setting("reasons"), problem))
    if request.rates:
        model = model.with_rates(dict(request.rates))
    source = request.table if table is None else table
    with open_cases(model, source, request.reading, request.cases) as cases:
        names = [*cases.identifiers, *resolve(request.keep, cases.names)]
        kept = cases.names if request.keep_all else list(dict.fromkeys(names))
        blocks = _predict_blocks(model, cases, kept, request, progress)
        yield _ranked(model, blocks) if request.rank else blocks


def predict_ordinary(model: Predictor, queries: Table) -> pl.DataFrame | None:
    """Return `predict`'s own columns for cases that need no reading, with half its overhead.

    The result is None unless the cases are ordinary: `predict` would raise no notice about them.
    """
    encoder = model.encoder_
    named = (name for name in (*encoder.entities_, *encoder.counters_) if name in queries)
    # The model itself reports a training row that comes with its identifier.
    if all(queries[name].missing().any() for name in named) and model.own_rows(queries).max() >= 0:
        return None
    with collecting_notices() as notices:
        answers = getattr(model, "assess", model.answer)(queries)
    if notices or answers.found.min() < neighbour_count(model):
        return None
    frame = _as_frame(model, answers)
    return None if "upper" in frame and frame["upper"].is_infinite().any() else frame


def _ranked(model: Predictor, blocks: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield all the answers at once, the highest risk or value first, with a ``rank`` from 1.

    A model's ``threshold`` follows the probabilities, so that the list's reader knows the cut-off.
    """
    column = "prediction"
    if hasattr(model, "classes_") and model.positive_ is not None:
        column = f"probability_{model.positive_}"
    elif model.aggregator_.width > 1:
        problem = " needs one value, or one class whose risk it is. For a class, fit with "
        raise ValueError(Message(Setting("rank"), problem, Setting("positive", "CLASS"), "."))
    if parts := list(blocks):
        answers = without_clashes(pl.concat(parts, how="vertical_relaxed"), ["rank"], "input_")
        if (threshold := getattr(model, "threshold_", None)) is not None:
            answers = without_clashes(answers, ["threshold"], "input_")
            after = answers.get_column_index("prediction") + 1 + len(model.classes_)
            answers.insert_column(after, pl.lit(float(threshold)).alias("threshold"))
        answers = answers.sort(column, descending=True, nulls_last=True, maintain_order=True)
        ranks = answers[column].rank("min", descending=True).cast(pl.Int64)
        yield answers.insert_column(0, ranks.alias("rank"))


def _predict_blocks(
    model: Predictor,
    cases: Cases,
    kept: list[str],
    request: PredictRequest,
    progress: ProgressCallback | None,
) -> Iterator[pl.DataFrame]:
    blocks = cases.blocks(_BLOCK_ANSWERS // model.aggregator_.width + 1)
    filters = {
        name: one for name, one in filter_arguments(request, fitted_names(model)).items() if one
    }
    answer = partial(_answer, request.coverage, filters)
    shortfalls = _Shortfalls(model, bool(filters))
    if request.on_cluster:
        from nearkin.cluster.queries import stream  # loads Dask

        answered = stream(model, answer, blocks)
    else:
        answered = ((block, answer(model, block)) for block in blocks)
    judged = (((block, answers), refusals) for block, (answers, refusals) in answered)
    for block, answers in unless_all_refused(judged):
        frame = _as_frame(model, answers)
        shortfalls.add(block, answers, frame)
        if request.reasons:
            frame = frame.hstack(_reason_columns(model, block, answers.values, request.reasons))
        if kept:
            frame = without_clashes(pick(block.cells, kept), frame.columns, "input_").hstack(frame)
        yield frame
        if progress:
            progress(round(block.done * _PROGRESS_STEPS), _PROGRESS_STEPS)
    shortfalls.notify()


def _answer(
    coverage: float | None, filters: dict[str, Any], model: Predictor, block: CaseBlock
) -> tuple[Answers | Assessment, list[ValueError]]:
    """Return a block's answers, and the error if the filters leave none of its cases a row."""
    # The model would count these for one block. They are counted over the whole table instead.
    with (
        quietly("shortage", "known entity"),
        numbering_rows(block.numbers),
        collecting_refusals() as refusals,
    ):
        if not hasattr(model, "assess"):
            return model.answer(block.queries, leave_out=block.own, **filters), refusals
        level = {"coverage": coverage} if coverage else {}
        assessment: Assessment = model.assess(
            block.queries, leave_out=block.own, **level, **filters
        )
        return assessment, refusals


def _reason_columns(model: Predictor, block: CaseBlock, values: Floats, count: int) -> pl.DataFrame:
    """Return ``reason_1`` and so on: each case's largest reasons, in words."""
    cases, is_probability = model.encoder_.read(block.queries), hasattr(model, "classes_")
    reasons = reasons_for_answers(model, model.training_set_.encode(cases, notify=False), values)
    count = min(count, len(model.encoder_.names_))
    words = reasons_in_words(reasons, cases, is_probability, count, spellings(model.metadata_))
    names = [f"reason_{rank + 1}" for rank in range(len(words))]
    return pl.DataFrame(words, dict.fromkeys(names, pl.String), orient="col")


class _Shortfalls:
    """Counts, over all the blocks, the cases that could not be answered in full."""

    def __init__(self, model: Predictor, filtered: bool) -> None:
        self._model, self._k, self._filtered = model, neighbour_count(model), filtered
        self._few = self._unanswered = self._unbounded = 0
        self._missing: Counter[str] = Counter()

    def add(self, block: CaseBlock, answers: Answers | Assessment, frame: pl.DataFrame) -> None:
        counts = answers.found
        self._few += int(((counts > 0) & (counts < self._k)).sum())
        if not counts.all():
            unanswered = block.queries.filter(counts == 0)
            blanks = Constraints.of(self._model).blanks(self._model.encoder_, unanswered)
            self._unanswered += len(unanswered)
            self._missing += Counter({name: int(rows.sum()) for name, rows in blanks.items()})
        if "upper" in frame:
            self._unbounded += int(frame["upper"].is_infinite().sum())

    def notify(self) -> None:
        if self._few:
            notify(
                f"{counted(self._few, 'row')} had fewer than {self._k} eligible neighbours, and "
                "used those there were."
            )
        if self._unanswered:
            reason = "no column has a value that a training row can be compared on"
            if self._model.training_set_.rules or self._filtered:
                reason = (
                    "no training row meets the constraints, or no column has a value. "
                    "`nearkin explain` says which"
                )
            notify(f"No prediction for {counted(self._unanswered, 'row')}: {reason}.")
        if self._unbounded:
            problem = (
                "The intervals are infinite, as too few rows were held out to vouch for this "
                "coverage. Lower "
            )
            notify(Message(problem, Setting("coverage"), ", or fit on more rows."))
        for name, count in self._missing.items():
            rows = counted(count, "row")
            notify(f"The constraints need a value for {name}, which is missing in {rows}.")


def _as_frame(model: Predictor, answers: Answers | Assessment) -> pl.DataFrame:
    """Lay out the answers, with the classes in their own order, not the sorted one."""
    columns: dict[str, object] = {}
    if hasattr(model, "classes_"):
        position = {name: at for at, name in enumerate(model.classes_.tolist())}
        classes = {name: position[name] for name in model.class_order_.tolist()}
        probabilities = answers.values[:, list(classes.values())]
        columns |= prediction_columns(answers.predictions, probabilities, classes)
        dtype = pl.Series(list(classes), strict=False).dtype  # a case with no answer has None
        columns["prediction"] = pl.Series(answers.predictions.tolist(), dtype=dtype, strict=False)
    else:
        values = answers.values[:, 0] if answers.values.shape[1] == 1 else answers.values
        columns |= prediction_columns(values, target_names=model.target_names_)
    if isinstance(answers, Answers):  # a plain model
        return pl.DataFrame(columns, nan_to_null=True)
    if answers.intervals is not None:
        columns |= {"lower": answers.intervals[:, 0], "upper": answers.intervals[:, 1]}
    if answers.class_sets is not None:
        members = [
            pl.when(pl.Series(answers.class_sets[:, at])).then(pl.lit(str(name)))
            for name, at in classes.items()
        ]
        sets = pl.select(pl.concat_str(members, separator="|", ignore_nulls=True)).to_series()
        columns["plausible_classes"] = sets.replace("", None)
    columns["no_good_neighbour"] = answers.no_good_neighbour
    return pl.DataFrame(columns, nan_to_null=True)
