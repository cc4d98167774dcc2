"""Write a job's table: the user's cells as they came, and computed numbers rounded for people."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

import polars as pl

from nearkin.files.writing import output_format, with_fewer_digits, write_table

if TYPE_CHECKING:
    from nearkin.models.base import NeighbourModel

# By job, the columns that it computes. The others hold users' cells, which are never rounded.
_COMPUTED = {
    "predict": r"prediction(_.+)?|lower|upper|probability_.+|threshold",
    "explain": r"(?!value_|target|query_|neighbour_).+",
    "evaluate": r"prediction(_.+)?|probability_.+",
    "similar": r"distance",
    "features": r"knn\d*_.+",
    "impute": r"(?!)",
    "ratios": r".+",
    "show": r"amount|percent|margin",
}
_IN_TARGET_UNITS = r"prediction|lower|upper|actual"


def without_clashes(cells: pl.DataFrame, taken: Sequence[str], prefix: str) -> pl.DataFrame:
    """Rename the columns whose names are ``taken``, by as many prefixes as make each name new.

    >>> cells = pl.DataFrame({"rank": [1], "input_rank": [2]})
    >>> without_clashes(cells, ["rank"], "input_").columns
    ['input_input_rank', 'input_rank']
    """
    used, renames = {*cells.columns, *taken}, {}
    for name in filter(cells.__contains__, taken):
        new = name
        while new in used:
            new = prefix + new
        used.add(new)
        renames[name] = new
    return cells.rename(renames)


def write_result(
    job: str,
    blocks: pl.DataFrame | Iterable[pl.DataFrame],
    output: str,
    model: NeighbourModel | None = None,
    as_json: bool = False,
    all_digits: bool = False,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """Write the table of a job, such as ``"predict"``.

    A workbook shows the currencies of the model, or of the ``metadata`` of a `LoadedTable`.
    """
    file_format = "json" if as_json else output_format(output)
    pattern = re.compile(_COMPUTED[job], re.S)
    frames: Iterator[pl.DataFrame] = iter([blocks] if isinstance(blocks, pl.DataFrame) else blocks)

    def computed(frame: pl.DataFrame) -> list[pl.Series]:
        columns = frame.get_columns()[_first_answer(frame, model) if job == "predict" else 0 :]
        return [one for one in columns if one.dtype.is_float() and pattern.fullmatch(one.name)]

    codes = {}
    if file_format in ("csv", "tsv") and not all_digits:
        frames = (frame.with_columns(map(with_fewer_digits, computed(frame))) for frame in frames)
    elif file_format == "xlsx" and (first := next(frames, None)) is not None:
        codes = _number_formats(first, {one.name for one in computed(first)}, model, metadata)
        frames = chain([first], frames)
    write_table(frames, output, as_json, codes)


def _first_answer(frame: pl.DataFrame, model: NeighbourModel | None) -> int:
    """Return where a model's answers begin. The copied columns before them may have any name."""
    targets: Sequence[str] = getattr(model, "target_names_", ())
    first = f"prediction_{targets[0]}" if len(targets) > 1 else "prediction"
    return frame.get_column_index(first) if first in frame else 0


def _number_formats(
    frame: pl.DataFrame,
    computed: set[str],
    model: NeighbourModel | None,
    metadata: Mapping[str, Any] | None,
) -> dict[str, str]:
    """Return the format codes of the computed columns, and of those that hold money."""
    from nearkin.explain.amounts import PERCENT, FigureFormat

    formats: Mapping[str, Any] = metadata or getattr(model, "metadata_", {})
    targets = list(getattr(model, "target_names_", ()))
    is_class = hasattr(model, "classes_")
    codes = {}
    for column in frame:
        name = column.name
        in_target_units = bool(targets and re.fullmatch(_IN_TARGET_UNITS, name))
        form = FigureFormat.of(formats, targets[0] if in_target_units else name)
        if name in computed and (name.startswith("probability_") or name == "threshold"):
            codes[name] = PERCENT.excel()
        elif (name in computed or form.is_money) and not (in_target_units and is_class):
            values = column.head(1000).cast(float, strict=False).drop_nulls().to_list()
            codes[name] = form.sized_for(values).excel()
    return codes
