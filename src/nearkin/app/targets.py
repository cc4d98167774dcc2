"""Split the target off a table, and settle whether it holds classes and how they are spelled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from nearkin._utils.errors import Message, Setting, counted, notify
from nearkin.app.column_options import resolve, resolve_one
from nearkin.app.option_groups import TargetOptions, parse_number, split_commas
from nearkin.app.training_file import align, class_list, open_like, typed_as_fitted
from nearkin.core.targets import holds_classes
from nearkin.files.options import ReadOptions
from nearkin.files.values import Form, pick
from nearkin.table.categories import Levels
from nearkin.table.parsing import level_key

if TYPE_CHECKING:
    from nearkin.models.base import NeighbourModel

Label = str | float
"""A class, as the target or the user spells it."""

_MOST_IN_DOUBT = 50


class Labelled(NamedTuple):
    """Rows whose targets are known. ``y`` is a frame if there are several targets.

    Both are Polars objects, or on a cluster their `Partitions`.
    """

    X: Any
    y: Any


def has_targets(frame: pl.DataFrame, targets: Sequence[str]) -> pl.Series:
    """Mark the rows that have a value for every target."""
    y = pick(frame, targets).fill_nan(None)
    return y.select(pl.all_horizontal(pl.all().is_not_null())).to_series()


def note_unlabelled(count: int, targets: Sequence[str]) -> None:
    """Say how many rows are left out for want of a target, if any are."""
    if count:
        named = " or ".join(map(repr, targets))
        notify(f"Left out {counted(count, 'row')} with no {named}.")


def labelled(frame: pl.DataFrame, targets: Sequence[str]) -> Labelled:
    """Split the targets off a table, and leave out the rows that lack one."""
    y, known = pick(frame, targets), has_targets(frame, targets)
    if not known.any():
        raise ValueError(f"No row has a value for the target {' or '.join(map(repr, targets))}.")
    note_unlabelled(int((~known).sum()), targets)
    y = y.filter(known).with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
    return Labelled(
        pick(frame, (name for name in frame.columns if name not in targets)).filter(known),
        y if y.width > 1 else y.to_series(),
    )


def guess_classes(y: pl.Series) -> bool:
    """Guess whether a target holds classes or values, and say so where it could be either."""
    distinct = y.n_unique()
    if y.dtype == pl.String and 20 <= len(y) < 2 * distinct:
        raise ValueError(
            Message(
                f"The target {y.name!r} is text with {distinct:,} different values in {len(y):,} "
                f"rows, such as {y[0]!r}. If those really are classes, pass ",
                Setting("task", "class"),
                ".",
            )
        )
    classes = holds_classes(y)
    if y.dtype.is_numeric() and 2 < distinct <= _MOST_IN_DOUBT and holds_classes(y, distinct):
        taken, other = ("classes", "value") if classes else ("a value", "class")
        notify(
            Message(
                f"The target {y.name!r} holds {distinct} different whole numbers, and is taken "
                f"as {taken}. If that is wrong, pass ",
                Setting("task", other),
                ".",
            )
        )
    return classes


def as_classes(y: pl.Series) -> pl.Series:
    """Return labels in which each class has one spelling, its commonest."""
    if y.dtype.is_float():
        return y.cast(pl.Int64 if (y % 1 == 0).all() else pl.String)
    if y.dtype != pl.String:
        return y
    counts = y.alias("label").value_counts().sort(["count", "label"], descending=[True, False])
    usual: dict[str, str] = {}
    key = level_key(counts["label"].to_list())
    spelled = {label: usual.setdefault(key(label), label) for label in counts["label"]}
    if other := next((label for label in spelled if spelled[label] != label), None):
        notify(f"In {y.name!r}, {other!r} and {spelled[other]!r} count as one class.")
    return y.replace(spelled) if other else y


def match_classes(texts: Sequence[Label], classes: Sequence[Label]) -> list[Label]:
    """Return the class that each typed label spells; one that spells none stays as it is."""
    labels = Levels(
        np.array(classes) if not isinstance(classes[0], str) else list(map(str, classes))
    )
    found = labels.find(Levels(list(map(str, texts))))[:-1]
    return [text if at < 0 else classes[at] for text, at in zip(texts, found, strict=True)]


def read_labelled(
    model: NeighbourModel,
    path: str,
    reading: ReadOptions,
    targets: Sequence[str] = (),
    row_weight: str | None = None,
) -> tuple[Labelled, pl.Series]:
    """Read a table to score a fitted model on, and each labelled row's number in it, from 1.

    The columns that the model has no use for stay text, except that of each ``row_weight``.
    """
    targets = targets or model.target_names_
    if not targets:
        problem = "The model does not know the name of its target. Give it with "
        raise ValueError(Message(problem, Setting("target"), "."))
    classes = class_list(model)
    with open_like(model, path, reading) as table:
        cells = table.all_cells.rename(align(model, table))
        targets = resolve(targets, cells.columns)
        forms: dict[str, Form] = dict.fromkeys(targets, "text" if classes else "number")
        if row_weight:
            forms[resolve_one("row_weight", row_weight, cells.columns)] = "number"
        frame = typed_as_fitted(model, table, cells, forms)
    X, y = labelled(frame, targets)
    if classes:
        found = y.unique().to_list()
        spelled = dict(zip(found, match_classes(found, classes), strict=True))
        y = np.array([spelled[label] for label in y], object)
    return Labelled(X, y), has_targets(frame, targets).arg_true().cast(pl.Int64) + 1


def class_arguments(y: pl.Series, asked: TargetOptions, tie_break: str | None) -> dict[str, Any]:
    """Return a classifier's arguments, with the classes that were typed spelled as in ``y``."""
    classes = y.unique().sort().to_list()
    if len(classes) < 2:
        raise ValueError(
            f"The target {y.name!r} is always {classes[0]!r}: there is nothing to learn."
        )
    weight: str | dict[Label, float] | None = asked.class_weight
    if weight not in (None, "balanced"):
        parts = [part.rpartition("=") for part in split_commas(asked.class_weight)]
        labels = match_classes([label for label, _, _ in parts], classes)
        weight = dict(
            zip(labels, (parse_number(part[2], "class_weight") for part in parts), strict=True)
        )
    settings = {
        "class_weight": weight,
        "classes": match_classes(split_commas(asked.classes), classes) or None,
        "positive": asked.positive and match_classes([asked.positive], classes)[0],
        "tie_break": tie_break,
    }
    return {name: value for name, value in settings.items() if value is not None}
