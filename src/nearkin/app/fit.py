"""Learn a model from a table, and score it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import astuple, dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

import nearkin
from nearkin._utils.errors import Message, Setting, notify, numbering_rows
from nearkin._utils.progress import ProgressCallback
from nearkin.app.caveats import caveats, gives_advice
from nearkin.app.column_options import resolve_one
from nearkin.app.folds import Folds, requested_folds, unlisted_groups
from nearkin.app.option_groups import RequestError, split_commas
from nearkin.app.repeating import options_to_keep
from nearkin.app.requests import FitRequest
from nearkin.app.tables import LoadedTable, load_table, resolve_targets
from nearkin.app.targets import (
    Labelled,
    as_classes,
    class_arguments,
    guess_classes,
    has_targets,
    labelled,
    read_labelled,
)
from nearkin.core.splitters import ShuffledFolds
from nearkin.selection.later import predict_later_rows

if TYPE_CHECKING:
    from nearkin import KNNSearchCV
    from nearkin.models.predictors import Predictor
    from nearkin.selection import Evaluation

_MAX_NEIGHBORS = 100
_ROWS_FOR_R2 = 50  # with fewer, a fold may be too small to have an R²


class PreparedTable(NamedTuple):
    """A table that is ready to be learned from.

    Attributes
    ----------
    table : LoadedTable
    rows : Labelled
        The rows that have a target. On a cluster, ``X`` and ``y`` are `Partitions`.
    arguments : dict
        The estimator's arguments for the columns, the constraints, the classes and the search.
    for_classes : bool
    several_targets : bool
    folds : Folds
    numbers : Series
        Each of the ``rows``' number in the file, from 1. On a cluster, only those of a sample.
    """

    table: LoadedTable
    rows: Labelled
    arguments: dict[str, Any]
    for_classes: bool
    several_targets: bool
    folds: Folds
    numbers: pl.Series


@dataclass(frozen=True)
class ScoredModel:
    """A fitted model with its score.

    Attributes
    ----------
    model : estimator
    evaluation : Evaluation
    advice : list of str
        Why new cases may not get this score, each a `Message` with the setting that mends it.
        The evaluation's own notes do not repeat these.
    prepared : PreparedTable
    search : KNNSearchCV or None
        What chose a plain model.
    test : Labelled or None
        The rows that were scored, if they came from another table.
    test_numbers : Series or None
        Their numbers in that table's file, from 1.
    """

    model: Predictor
    evaluation: Evaluation
    advice: list[str]
    prepared: PreparedTable
    search: KNNSearchCV | None
    test: Labelled | None
    test_numbers: pl.Series | None = None

    def write_report(self, path: str, word: Callable[[str], str] = str) -> None:
        """Write the model's web page; ``word`` puts the advice in the front end's terms."""
        from nearkin.report.html import write_report  # loads matplotlib

        predictions, (cv, groups) = self.evaluation.predictions, self.prepared.folds
        others = [note for note in predictions.notes if not gives_advice(note)]
        predictions = replace(predictions, notes=(*map(word, self.advice), *others))
        fitted = self.model if self.search is None else self.search
        X, y = self.prepared.rows
        numbers = self.prepared.numbers
        write_report(
            path,
            fitted,
            X,
            y,
            test=self.test,
            predictions=predictions,
            cv=cv,
            groups=groups,
            row_numbers=(numbers, numbers if self.test_numbers is None else self.test_numbers),
        )


def fit(request: FitRequest, progress: ProgressCallback | None = None) -> ScoredModel:
    """Learn a model and score it, on held-out rows or on ``request.test``.

    The model is an Auto one, unless the request has several targets, a distance or an option of a
    plain k-NN.
    """
    prepared = prepare(request)
    search = None
    numbered = nullcontext() if request.on_cluster else numbering_rows(prepared.numbers)
    if any(astuple(request.plain)) or request.distance.arguments() or prepared.several_targets:
        cv = prepared.folds.cv
        if not request.on_cluster and isinstance(cv, int | None):
            folds = prepared.folds._replace(cv=ShuffledFolds(cv, request.seed))
            prepared = prepared._replace(folds=folds)
        with numbered:
            search = _fit_plain(request, prepared, progress)
        model, held_out = search.best_estimator_, search.held_out_
        if request.plain.ks and not (request.plain.plain or prepared.several_targets):
            notify(_plain_notice(max(request.plain.ks)))
    else:
        with numbered:
            model = _fit_auto(request, prepared, progress)
        held_out = model.held_out_
    model.metadata_ = prepared.table.metadata | {
        "options": options_to_keep(request, prepared.table)
    }

    test = numbers = None
    if request.test:
        test, numbers = read_labelled(model, request.test, request.reading)
        with numbering_rows(numbers):
            evaluation = nearkin.evaluate(model.excluding_entities(), *test)
    else:
        if isinstance(prepared.folds.cv, ShuffledFolds) and not model.before:
            later = predict_later_rows(model, *prepared.rows, held_out.groups)
            held_out = replace(held_out, later=later)
        evaluation = nearkin.evaluate(held_out)
    notes = [note for note in evaluation.notes if not gives_advice(note)]
    advice = caveats(model, grouped=prepared.folds.groups is not None)
    return ScoredModel(
        model, replace(evaluation, notes=notes), advice, prepared, search, test, numbers
    )


def _plain_notice(k: int) -> Message:
    return Message(
        Setting("k"),
        " gives a plain k-NN, which learns no distance and makes no adjustments. To keep them, "
        "fit with ",
        Setting("max_neighbors", k),
        " instead, or pass ",
        Setting("comps", k),
        " to `nearkin explain`.",
    )


def prepare(request: FitRequest) -> PreparedTable:
    """Load the table, split off the target, and settle the task and the folds."""
    validation, shards = request.validation, None
    if request.on_cluster:
        from nearkin.app.cluster_file import ClusterFile  # loads Dask

        if validation.time:
            raise RequestError(
                Setting("time"),
                " needs every row on this machine, so it does not go with ",
                Setting("cluster"),
                ". To keep later rows from a prediction, use ",
                Setting("before"),
                ".",
            )
        shards = ClusterFile(request.table, request.reading, request.targets)
    named = {"group": validation.group, "row_weight": request.plain.row_weight}
    auxiliary = {option: given for option, given in named.items() if given}
    table = load_table(
        shards or request.table,
        request.reading,
        request.columns,
        [*request.targets, *auxiliary.values()],
        to_save=True,
        time=validation.time,
    )
    targets = resolve_targets(request.targets, table)
    X, y = labelled(shards.known(table.frame) if shards else table.frame, targets)
    if len(X) < 2:
        raise ValueError("There is only one row to learn from. A model needs at least two.")
    arguments: dict[str, Any] = table.arguments | request.search_arguments()
    for option, given in auxiliary.items():  # shown beside a neighbour, but not in the distance
        kind = {"kind": "identifier", "entity": option == "group"}
        arguments["columns"].setdefault(resolve_one(option, given, X.columns, targets), kind)

    for_classes = _is_for_classes(request, y)
    if for_classes:
        y = as_classes(y)
        arguments |= class_arguments(y, request.target, request.plain.tie_break)
    # On a cluster, what was decided on a sample holds for all the rows.
    rows = shards.labelled(table.frame, y) if shards else Labelled(X, y)
    folds = requested_folds(validation, rows.X, arguments["columns"], targets)
    if not shards and folds.groups is None and isinstance(folds.cv, int | None):
        folds = folds._replace(groups=unlisted_groups(table, targets))
    numbers = has_targets(table.frame, targets).arg_true() + 1
    return PreparedTable(table, rows, arguments, for_classes, len(targets) > 1, folds, numbers)


def _is_for_classes(request: FitRequest, y: pl.Series | pl.DataFrame) -> bool:
    """Say whether the target holds classes: as the options imply, or else by a guess."""
    target = request.target
    implied = [target.positive, target.classes, target.class_weight, request.plain.tie_break]
    if target.task != "class" and not any(implied):
        return isinstance(y, pl.Series) and not target.task and guess_classes(y)
    if target.task == "value" or isinstance(y, pl.DataFrame):
        raise RequestError(
            "Options for classes go with one target, and not with ", Setting("task", "value"), "."
        )
    return True


def _fit_auto(
    request: FitRequest, prepared: PreparedTable, progress: ProgressCallback | None
) -> Predictor:
    cv, groups = prepared.folds
    if cv == "loo":
        loo, plain = Setting("folds", "loo"), Setting("plain", True)
        raise RequestError(loo, " is for a plain k-NN. Add ", plain, ", or give a number.")
    estimator = nearkin.AutoKNNClassifier if prepared.for_classes else nearkin.AutoKNNRegressor
    most = request.max_neighbors or _MAX_NEIGHBORS
    decision = request.target.decision_arguments()
    if decision and not prepared.for_classes:
        options = Setting("threshold"), " and ", Setting("cost")
        raise RequestError(*options, " are for a target of classes, and this one holds values.")
    arguments: dict[str, Any] = (
        prepared.arguments | decision | {"one_per_entity": not request.repeats}
    )
    model = estimator(**arguments, max_neighbors=most, cv=cv, random_state=request.seed)
    return model.fit(*prepared.rows, groups, progress=progress)


def _fit_plain(
    request: FitRequest, prepared: PreparedTable, progress: ProgressCallback | None
) -> KNNSearchCV:
    """Return the fitted search over k and the kernel, even if it has only one candidate."""
    plain, (X, y), (cv, groups) = request.plain, prepared.rows, prepared.folds
    if request.max_neighbors:
        most = Setting("max_neighbors")
        raise RequestError(most, " is not for a plain k-NN: give it a range, ", Setting("k"), ".")
    if request.target.decision_arguments():
        options = Setting("threshold"), " and ", Setting("cost")
        raise RequestError(*options, " are for the default model, not for a plain k-NN.")
    kernels = split_commas(plain.kernel) or ["uniform"]
    if kernels[1:] and not plain.ks:
        raise RequestError(
            "To choose among kernels, give the k to try too, as in ", Setting("k", "1..25"), "."
        )
    arguments: dict[str, Any] = prepared.arguments | {"weights": kernels[0]}
    scoring = "accuracy" if prepared.for_classes else "neg_root_mean_squared_error"
    if not request.on_cluster:
        if prepared.several_targets and len(y) >= _ROWS_FOR_R2:
            scoring = "r2"  # so that the target with the largest units does not decide alone
        if plain.scoring and prepared.for_classes and y.n_unique() == 2:
            classes = arguments.get("classes") or y.unique().sort().to_list()
            arguments.setdefault("positive", classes[-1])  # the class whose scores are shown
    estimator = nearkin.KNNClassifier if prepared.for_classes else nearkin.KNNRegressor
    grid = {"n_neighbors": list(plain.ks), "weights": kernels} if plain.ks else None
    search = nearkin.KNNSearchCV(
        estimator(**arguments), grid, scoring=plain.scoring or scoring, cv=cv, progress=progress
    )
    weights = (
        X[resolve_one("row_weight", plain.row_weight, X.columns)] if plain.row_weight else None
    )
    return search.fit(X, y, groups, weights)
