"""Open a saved model, and read other files in the way that its training file was read."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, cast

from nearkin._utils.errors import Message, Setting, counted, notify
from nearkin.core.constraints import Constraints
from nearkin.files.options import ReadOptions
from nearkin.files.reading import TableFile, open_table
from nearkin.files.remembering import TrainingFile
from nearkin.files.values import Form
from nearkin.loading import load
from nearkin.table.identifiers import FILE_ROW
from nearkin.table.parsing import MISSING_WORDS, comparison_key
from nearkin.table.table import Header

if TYPE_CHECKING:
    import polars as pl

    from nearkin.models.base import NeighbourModel
    from nearkin.models.predictors import Predictor


def training_file(model: NeighbourModel) -> TrainingFile:
    """Return what the model knows of the file that it was fitted on."""
    encoder = model.encoder_
    fields = list(encoder.schema_.fields.values())
    levels = {field.name: MISSING_WORDS.intersection(field.levels.labels) for field in fields}
    if classes := class_list(model):
        levels |= dict.fromkeys(model.target_names_, MISSING_WORDS.intersection(classes))
    sources = {field.name: field.sources for field in fields if field.sources}
    dates = [field.name for field in fields if field.kind == "date"]
    return TrainingFile(
        model.metadata_.get("reading", {}),
        [part for name in encoder.names_ for part in sources.get(name, [name])],
        {name: words for name, words in levels.items() if words},
        dates if model.metadata_.get("times_as_dates") else (),
        model.metadata_.get("conventions", {})
        | {field.name: field.conventions() for field in fields if field.conventions()},
    )


@contextmanager
def open_like(model: NeighbourModel, path: str, reading: ReadOptions) -> Iterator[TableFile]:
    """Open a table of cases. Options that are given come before the training file's."""
    training = training_file(model)
    with open_table(path, reading, model.metadata_.get("styles"), training) as table:
        table.values.conventions = dict(training.conventions)
        yield table


def open_model(path: str, threads: int | None = None, needs: str = "explain") -> NeighbourModel:
    """Load a model that has the method which a job ``needs``, to search on this many threads."""
    model = load(path)
    if not hasattr(model, needs):
        raise ValueError(f"{path!r} holds a {type(model).__name__}, which cannot {needs}.")
    opened: NeighbourModel = model.set_params(n_jobs=threads or -1).excluding_entities()
    return opened


def open_predictor(path: str, threads: int | None = None) -> Predictor:
    """Load a classifier or a regressor."""
    return cast("Predictor", open_model(path, threads, "predict"))


def class_list(model: NeighbourModel) -> list[str | float]:
    """Return a model's classes; none if it predicts values."""
    classes = getattr(model, "classes_", None)
    return [] if classes is None else classes.tolist()


def fitted_names(model: NeighbourModel) -> list[str]:
    """Return the columns that the model was fitted on."""
    numbered = [f"x{at}" for at in range(model.n_features_in_)]
    return list(getattr(model, "feature_names_in_", numbered))


def fitted_forms(model: NeighbourModel) -> dict[str, Form]:
    """Return how each column that the model has a use for is to be read."""
    kinds = {name: model.encoder_.field(name).kind for name in fitted_names(model)}
    forms: dict[str, Form] = {"number": "number", "date": "date", "identifier": "label"}
    keys = Constraints.of(model).keys()
    compared = {part for name, _ in keys for part in source_columns(model, name)}
    compared.update(part for name in model.encoder_.names_ for part in source_columns(model, name))
    # A compared identifier stays text, and so does any other column that is not compared.
    return {
        name: forms.get(kind, "text") if (name in compared) != (kind == "identifier") else "text"
        for name, kind in kinds.items()
        if name != FILE_ROW and (kind != "ignore" or name in compared)
    }


def needed_columns(model: NeighbourModel) -> list[str]:
    """Return the columns that every table of cases must have."""
    optional = ("identifier", "label")
    return [name for name in fitted_forms(model) if model.encoder_.field(name).kind not in optional]


def typed_as_fitted(
    model: NeighbourModel,
    table: TableFile,
    cells: pl.DataFrame,
    forms: Mapping[str, Form] | None = None,
) -> pl.DataFrame:
    """Type a file's cells as the model needs them, or by ``forms``. Other columns stay text."""
    text: dict[str, Form] = dict.fromkeys(cells.columns, "text")
    return table.values.read(cells, {**text, **fitted_forms(model), **(forms or {})})


def align(model: NeighbourModel, table: TableFile) -> dict[str, str]:
    """Map the file's names to the training file's: by name, or by position if either had none."""
    fitted = [name for name in fitted_names(model) if name != FILE_ROW]
    whole = model.metadata_.get("header", [*fitted, *getattr(model, "target_names_", ())])
    if table.named and (hasattr(model, "feature_names_in_") or set(fitted) <= set(table.names)):
        header = Header(len(table.names), table.names)
        found = {name: header.find(name) for name in whole if name not in table.names}
        spare = [at for at in range(len(table.names)) if at not in found.values()]
        for name in [name for name, at in found.items() if at is None]:
            alike = [at for at in spare if _unspaced(table.names[at]) == _unspaced(name)]
            found[name] = alike[0] if len(alike) == 1 else None
        renamed = {table.names[at]: name for name, at in found.items() if at is not None}
        return {old: new for old, new in renamed.items() if old not in whole}
    for names in whole, fitted:
        if len(names) == len(table.names):
            notify("The columns are taken in the order of the training table.")
            return dict(zip(table.names, names, strict=True))
    raise ValueError(
        Message(
            f"The table has {counted(len(table.names), 'column')}, taken by position, but the "
            f"model was fitted on {len(fitted):,}. Name them with ",
            Setting("names"),
            ".",
        )
    )


def _unspaced(name: str) -> str:
    """Return the key under which ``Parcel_ID``, ``Parcel ID`` and ``ParcelID`` are one name."""
    return re.sub(r"[\s_]+", "", comparison_key(name))


def source_columns(model: NeighbourModel, name: str | Sequence[str]) -> list[str]:
    """Return the table's columns behind a fitted column, or behind a constraint's pair."""
    fields = map(model.encoder_.field, name if isinstance(name, tuple | list) else [name])
    return [part for field in fields for part in field.sources or [field.name]]
