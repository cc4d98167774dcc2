"""Prepare a file's cells to be copied to an output, so that they come out as they went in."""

import polars as pl

from nearkin.files.values import clean

_PLAIN_NUMBER = r"^-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?$"
_TOO_LONG_FOR_A_FLOAT = r"^-?\d{16,}$"
_ISO_DATE = r"^\d{4}-\d\d-\d\d$"
_ISO_MOMENT = r"^\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:\.\d{1,6})?$"


def as_shown_in_sheet(cells: pl.DataFrame) -> pl.DataFrame:
    """Take off what the workbook reader adds: the last 0 of ``1.2340``."""

    def shown(text: pl.Series) -> pl.Series:
        short = text.str.replace(r"^([+-]?[1-9]\d{0,2}\.\d{3})0$", "$1")
        typed_as_text = short.str.contains(r"\.\d*0$").any()
        return text if typed_as_text else short

    return pl.DataFrame(map(shown, cells))


def as_clock(cells: pl.Series, seconds: int) -> pl.Series:
    """Spell numbers of some unit, which has this many ``seconds``, as hours and minutes.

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
