"""Read a column as vectors, whether its cells are lists or text such as ``[0.1, 0.2]``."""

from textwrap import shorten

import numpy as np

from nearkin._utils.errors import Message, Setting, counted, row_position
from nearkin.table.categories import Levels
from nearkin.table.column import NO_VECTOR, Column

_BRACKETS = {"[]", "()", "{}"}
_PROBES = 64
_FEWEST_PAIRS = 20


def parse_vector(text: str) -> np.ndarray | None:
    """Return the numbers of a vector as JSON, NumPy or PostgreSQL writes it, or None.

    >>> parse_vector("[0.1, 2e-3]"), parse_vector("[1. 2.]"), parse_vector("[a, b]")
    (array([0.1  , 0.002]), array([1., 2.]), None)
    """
    text = text.strip()
    inner = text[1:-1] if text[:1] + text[-1:] in _BRACKETS else text
    try:
        return np.array(inner.split("," if "," in inner else None), float)
    except ValueError:
        return None


def spells_vectors(levels: Levels, n_rows: int) -> bool:
    """Say whether most of a column's distinct strings are bracketed lists of numbers.

    Pairs count only if few of them repeat, since ``[0, 10]`` may be a band of a category.
    """
    if not levels.is_text or levels.ordered:
        return False
    step = len(levels) // _PROBES + 1
    probes = [text.strip() for text in levels.values[~levels.missing][::step]]
    vectors = [parse_vector(text) for text in probes if text[:1] + text[-1:] == "[]"]
    lengths = [len(vector) for vector in vectors if vector is not None and len(vector) > 1]
    if 2 * len(lengths) <= len(probes):
        return False
    return max(lengths) > 2 or len(levels) >= min(_FEWEST_PAIRS, n_rows)


def parse_vectors(column: Column) -> Column:
    """Return a column of any type as one of type "vector" or, if its cells disagree, "nested"."""
    if column.type in ("vector", "nested"):
        return column
    if column.type != "text" or not column.levels.is_text:
        return Column("nested", np.where(column.missing(), np.nan, NO_VECTOR))
    column = column.compact()
    levels = column.levels
    if ("vector", None) not in levels.readings:
        cells = [
            None if missing else text if (vector := parse_vector(text)) is None else vector
            for text, missing in zip(levels.labels, levels.missing, strict=True)
        ]
        levels.readings["vector", None] = Column.of_vectors([*cells, None]).values
    values = levels.readings["vector", None][column.values]
    return Column("vector" if values.ndim == 2 else "nested", values)


def read_vectors(column: Column, name: str, length: int | None = None) -> np.ndarray:
    """Return (rows, length) floats, all NaN in a row that has no value.

    Raises
    ------
    ValueError
        If a cell is no vector, or has another length than ``length`` or than most of the others.
    """
    vectors = parse_vectors(column)
    if vectors.type == "vector" and length in (None, vectors.values.shape[1]):
        return vectors.values
    lengths = vectors.values
    if vectors.type == "vector":
        lengths = np.where(vectors.missing(), np.nan, lengths.shape[1])
    if np.isnan(lengths).all():
        return np.full((len(lengths), length or 0), np.nan, np.float32)
    found, counts = np.unique(lengths[lengths > 0], return_counts=True)
    expected = length or (found[counts.argmax()] if len(found) else np.inf)
    row = int(np.flatnonzero(~np.isnan(lengths) & (lengths != expected))[0])
    problem = "is not a list of finite numbers"
    if lengths[row] != NO_VECTOR:
        usual = f" instead of {expected:.0f}" if expected < np.inf else ""
        problem = f"has {counted(int(lengths[row]), 'number')}{usual}"
    is_plain = column.type not in ("vector", "nested")
    cell = column.take(slice(row, row + 1)).display()[0] if is_plain else None
    raise ValueError(
        Message(
            f"Column {name!r} holds vectors, but its cell in ",
            row_position(row),
            "" if cell is None else f", {shorten(str(cell), 40, placeholder=' ...')!r},",
            f" {problem}. Correct or empty the cell, or leave the column out with ",
            Setting("columns", {name: "ignore"}),
            ".",
        )
    )


def abbreviate(vector: list[float]) -> str:
    """Write a vector's first numbers and its length, for display.

    >>> abbreviate([0.5, 0.25]), abbreviate([0.123456] * 384)
    ('[0.5, 0.25]', '[0.123, ..] (384)')
    """
    if len(vector) <= 3:
        return f"[{', '.join(f'{value:.3g}' for value in vector)}]"
    return f"[{vector[0]:.3g}, ..] ({len(vector)})"
