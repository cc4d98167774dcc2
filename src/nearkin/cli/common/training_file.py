"""Open a file for a fitted model, in the way that its training file was read."""

from contextlib import AbstractContextManager
from typing import Any

from nearkin.files.options import ReadOptions
from nearkin.files.reading import TableFile, open_table
from nearkin.files.remembering import TrainingFile
from nearkin.table.parsing import GAP_WORDS


def training_file(model: Any) -> TrainingFile:
    """Return what the model knows of the file that it was fitted on."""
    encoder = model.encoder_
    fields = list(encoder.layout_.fields.values())
    levels = {field.name: GAP_WORDS.intersection(field.levels.labels) for field in fields}
    if classes := getattr(model, "classes_", None) is not None and model.classes_.tolist():
        levels |= dict.fromkeys(model.target_names_, GAP_WORDS.intersection(classes))
    sources = {field.name: field.sources for field in fields if field.sources}
    return TrainingFile(
        model.metadata_.get("reading", {}),
        [part for name in encoder.names_ for part in sources.get(name, [name])],
        {name: words for name, words in levels.items() if words},
    )


def open_like(model: Any, path: str, reading: ReadOptions) -> AbstractContextManager[TableFile]:
    """Open a table of cases. Options that are given come before the training file's."""
    return open_table(path, reading, model.metadata_.get("styles"), training_file(model))
