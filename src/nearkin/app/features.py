"""Add columns that describe each row's neighbours, for another model to learn from."""

from typing import Any

import numpy as np
import polars as pl

from nearkin._utils.errors import counted, notify, numbering_rows
from nearkin._utils.progress import ProgressCallback
from nearkin._utils.typing import Floats
from nearkin.app.column_options import resolve_one
from nearkin.app.option_groups import split_commas
from nearkin.app.requests import FeaturesRequest
from nearkin.app.tables import resolve_targets
from nearkin.app.targets import as_classes, guess_classes, has_targets, labelled
from nearkin.app.written import read_like, read_whole
from nearkin.models.features import KNNFeatures


def add_features(
    request: FeaturesRequest, typed: bool = False, progress: ProgressCallback | None = None
) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Return the table, or ``request.queries``, as its file has it, with the features beside it.

    If the output is ``typed``, as JSON and Parquet are, text that loses nothing by it becomes
    numbers and dates. The metadata of the `LoadedTable` comes second.
    """
    reserved = [name for name in (request.target, request.group) if name]
    table, written = read_whole(request.table, request.reading, request.columns, reserved)
    frame = table.frame
    targets = resolve_targets([resolve_one("target", request.target, frame.columns)], table)
    known = has_targets(frame, targets)
    X, y = labelled(frame.filter(known) if known.any() else frame, targets)
    groups = None
    if request.group:
        groups = X[resolve_one("group", request.group, X.columns, targets)]
        table.arguments["columns"].setdefault(groups.name, {"kind": "identifier"})
    for_classes = request.task == "class" if request.task else guess_classes(y)
    y = as_classes(y) if for_classes else y
    transformer = KNNFeatures(
        list(request.ks) or None,
        features=split_commas(request.only) or None,
        task="classification" if for_classes else "regression",
        cv=request.folds,
        weights=request.kernel,
        random_state=request.seed,
        **table.arguments | request.search_arguments(),
    )
    if request.queries:
        with numbering_rows(known.arg_true() + 1):
            transformer.fit(X, y).metadata_ = table.metadata
        queries, written = read_like(transformer, request.queries, request.reading)
        if count := int((transformer.own_rows(queries) >= 0).sum()):
            raise ValueError(
                f"Found {counted(count, 'case')} among the training rows, whose own targets would "
                "reach their features. Leave those out of CASES; without CASES, the training rows "
                "get features that are out of fold."
            )
        features = transformer.transform(queries)
    else:
        with numbering_rows(known.arg_true() + 1):
            out_of_fold = transformer.fit_transform(X, y, groups, progress=progress)
        for note in transformer.fold_notes_:
            notify(note)
        features = np.empty((len(frame), out_of_fold.shape[1]))
        features[known.to_numpy()] = out_of_fold
        if not known.all():
            with numbering_rows((~known).arg_true() + 1):
                features[~known.to_numpy()] = transformer.transform(frame.filter(~known))
    names = transformer.get_feature_names_out().tolist()
    return _beside(written.output(typed), names, features), table.metadata


def _beside(table: pl.DataFrame, names: list[str], features: Floats) -> pl.DataFrame:
    if taken := [name for name in names if name in table]:
        raise ValueError(
            f"The table already has a column {taken[0]!r}. Features made from features leak the "
            "target, so start from the table without them."
        )
    return table.hstack(pl.DataFrame(dict(zip(names, features.T, strict=True)), nan_to_null=True))
