"""Prepare a file's cells to be copied to an output, so that they come out as they went in."""

import polars as pl

from nearkin.files.values import POINT_OR_THOUSANDS, clean

_PLAIN_NUMBER = r"^-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?$"
_TOO_LONG_FOR_A_FLOAT = r"^-?\d{16,}$"
_ISO_DATE = r"^\d{4}-\d\d-\d\d$"
_ISO_MOMENT = r"^\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:\.\d{1,6})?$"


def with_clear_points(numbers: pl.Series) -> pl.Series:
    """Write a sheet's number 1.234 as ``1.2340``, so that it cannot be read as over a thousand.

    Nothing changes if another number of the column shows that the point is a decimal one.
    """
    ambiguous = f"^{POINT_OR_THOUSANDS}$"
    if numbers.filter(numbers.str.contains(".", literal=True)).str.contains(ambiguous).all():
        return numbers.str.replace(ambiguous, "${0}0")
    return numbers


def as_shown_in_sheet(cells: pl.Series) -> pl.Series:
    """Undo `with_clear_points`, unless other trailing zeros show that a user typed them."""
    short = cells.str.replace(f"^({POINT_OR_THOUSANDS})0$", "$1")
    return cells if short.str.contains(r"\.\d*0$").any() else short


def as_clock(cells: pl.Series, seconds: int) -> pl.Series:
    """Format numbers as hours and minutes. The number 1 stands for so many ``seconds``.

    Examples
    --------
    >>> as_clock(pl.Series(["1.5", "0.25", "late"]), 86_400).to_list()
    ['36:00', '6:00', 'late']
    """
    total = (cells.cast(pl.Float64, strict=False) * seconds).round().cast(pl.Int64, strict=False)
    size = total.abs()
    parts = [size // 60 % 60, *([size % 60] if (size % 60 > 0).any() else [])]
    text = (total < 0).replace_strict({True: "-", False: ""}) + (size // 3600).cast(pl.String)
    for part in parts:
        text += ":" + part.cast(pl.String).str.zfill(2)
    return text.zip_with(total.is_not_null(), cells.cast(pl.String))


def with_exact_types(cells: pl.DataFrame, gaps: tuple[str, ...]) -> pl.DataFrame:
    """Type the text columns that lose nothing by it, for a format that has types.

    Those are plain numbers and ISO dates. A unit, a leading zero or a plus sign keeps a column as
    text, and so do two spellings of one number, which may be different codes.

    Examples
    --------
    >>> cells = pl.DataFrame({"x": ["1.50", "NA"], "icd9": ["250.10", "250.1"]})
    >>> with_exact_types(cells, ()).rows()
    [(1.5, '250.10'), (None, '250.1')]
    """
    pairs = zip(cells, clean(cells, gaps), strict=True)
    return pl.DataFrame([_typed(written, text) for written, text in pairs])


def _typed(written: pl.Series, text: pl.Series) -> pl.Series:
    if text.dtype != pl.String or text.null_count() == len(text):
        return written
    if text.str.contains(_PLAIN_NUMBER).all():
        values = text.cast(pl.Int64, strict=False)
        if values.null_count() == text.null_count():
            return values
        fractions = text.filter(~text.str.contains(r"^-?\d+$"))  # 2 beside 2.0 is no code
        merged = fractions.cast(pl.Float64).n_unique() < fractions.n_unique()
        inexact = merged or text.str.contains(_TOO_LONG_FOR_A_FLOAT).any()
        return written if inexact else text.cast(pl.Float64)
    if text.str.contains(_ISO_DATE).all():
        values = text.str.to_date("%Y-%m-%d", strict=False)
    elif text.str.contains(_ISO_MOMENT).all():
        values = text.str.replace("T", " ").str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False)
    else:
        return written
    return values if values.null_count() == text.null_count() else written
