"""Turn a file's columns of text into numbers and dates.

``table.spelling`` reads each column. What this adds is what only a file knows: a column that
leaves ``1,234`` or ``03/04/2025`` open is settled by the other columns, and by earlier blocks.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Literal

import polars as pl

from nearkin.files.header_detection import notice
from nearkin.files.options import ReadOptions
from nearkin.table import parsing as spelling

Form = Literal["number", "date", "text", "label"]
"""What a column is to be read as. A label is a number if it is plainly one, and otherwise text."""

_PADDING = " \t\r\n\0\xa0\u2007\u202f\u3000\u200b\ufeff"
_GUARDED = r"^'([=+@-])"  # how `writing` keeps text from becoming a formula
_CODE = r"^0\d+$|^\+0\d"
POINT_OR_THOUSANDS = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"
_TWO_LETTERS = f"^{spelling.TWO_LETTER_CODE}$"
_PROBES = 16
_SETTINGS = {"number": "decimal", "date": "date_order"}


def pick(frame: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    """Return the named columns. Polars would read some names as patterns, and [] as no rows."""
    return pl.DataFrame({name: frame[name] for name in names})


def without_blank_rows(cells: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of text that hold something."""
    if cells.to_series().str.strip_chars(_PADDING).fill_null("").ne("").all():
        return cells
    return cells.filter(pl.any_horizontal(pl.all().str.strip_chars(_PADDING).fill_null("") != ""))


def clean(
    cells: pl.DataFrame, gaps: tuple[str, ...], levels: Mapping[str, Collection[str]] | None = None
) -> pl.DataFrame:
    """Strip the text cells, and make the words for a missing value null.

    Parameters
    ----------
    cells : DataFrame
    gaps : tuple of str
        The user's own such words, which hold in every column.
    levels : mapping, optional
        By column, the usual such words that are values there. So is ``NA`` among two-letter codes.
    """
    text = pl.col(pl.String)
    cells = cells.with_columns(text.str.strip_chars(_PADDING))
    cleaned = cells.with_columns(
        pl.when(~text.is_in([*spelling.GAP_WORDS, *gaps])).then(text).name.keep()
    )
    known = {spelling.fold(name): words for name, words in (levels or {}).items()}
    restored = []
    for column, values in zip(cells, cleaned, strict=True):
        if column.null_count() == values.null_count():
            continue
        words = set(known.get(spelling.fold(column.name), ()))
        possible = (column == "NA").any() and values.str.contains(_TWO_LETTERS).any()
        if possible and spelling.are_two_letter_codes(values.drop_nulls().unique()):
            words.add("NA")
        if words := words.difference(gaps):
            restored.append(column.zip_with(column.is_in(list(words)).fill_null(False), values))
    return cleaned.with_columns(restored)


def _alters_labels(text: pl.Series, numbers: pl.Series) -> bool:
    """Say whether labels would lose a plus sign or an exponent as numbers, or two become one."""
    if text.str.contains("[+eE]").any():
        return True
    return text.str.contains(".", literal=True).any() and numbers.n_unique() < text.n_unique()


class ValueReader:
    """Types the blocks of one file, and keeps to one spelling across them.

    Parameters
    ----------
    options : ReadOptions
    separator : str or None
        None for a workbook, whose own numbers say nothing of how its text is spelled.
    usual : mapping
        The ``styles`` of a related file, used with a notice when nothing else settles a value.

    Attributes
    ----------
    styles : dict
        The ``decimal`` and ``date_order`` that the file has shown or been given so far.
    """

    def __init__(
        self, options: ReadOptions, separator: str | None, usual: Mapping[str, str]
    ) -> None:
        self._options, self._separator, self._usual = options, separator, usual
        self._shown: dict[str, set[str]] = {"decimal": set(), "date_order": set()}
        self._used: dict[str, str] = {}

    @property
    def styles(self) -> dict[str, str]:
        styles = {setting: self._style(setting) for setting in self._shown}
        return {setting: style for setting, style in styles.items() if style}

    def style(self, name: str, setting: str) -> str | None:
        """Return the ``decimal`` or ``date_order`` of a column, or failing that of the file."""
        return self._used.get(name) or self._style(setting) or self._usual.get(setting)

    def read(self, cells: pl.DataFrame, forms: Mapping[str, Form]) -> pl.DataFrame:
        """Type the clean text columns. One without a given form gets the form that fits it."""
        typed = {column.name: column for column in cells if column.dtype != pl.String}
        typed |= self._plain_numbers(cells.select(pl.col(pl.String)), forms)
        rest = [column for column in cells if column.name not in typed]
        unsettled = []
        for column in rest:
            try:
                typed[column.name] = self._spelled(column, forms.get(column.name), settle=False)
            except spelling.AmbiguousSpellingError:
                unsettled.append(column)
        for column in unsettled:
            typed[column.name] = self._spelled(column, forms.get(column.name), settle=True)
        return pl.DataFrame({name: typed[name] for name in cells.columns})

    def _plain_numbers(
        self, cells: pl.DataFrame, forms: Mapping[str, Form]
    ) -> dict[str, pl.Series]:
        """Cast the columns that are spelled as a program would print them: nearly all, usually."""
        cells = pick(
            cells, (one.name for one in cells if forms.get(one.name) not in ("date", "text"))
        )
        floats = cells.cast(pl.Float64, strict=False)
        names = [one.name for one in floats if one.null_count() == cells[one.name].null_count()]
        if not names:
            return {}
        cells, text = pick(cells, names), pl.all()
        integers = cells.cast(pl.Int64, strict=False)
        dotted, open_ = text.str.contains(".", literal=True), text.str.contains(POINT_OR_THOUSANDS)
        proofs = cells.select((dotted & ~open_).any()).row(0, named=True)
        codes = cells.select(text.str.contains(_CODE).any()).row(0, named=True)
        typed = {}
        for name in names:
            altered = forms.get(name) == "label" and _alters_labels(cells[name], floats[name])
            if altered or (forms.get(name) != "number" and codes[name]):
                typed[name] = cells[name]
            elif integers[name].null_count() == cells[name].null_count():
                typed[name] = integers[name]
            elif proofs[name]:
                typed[name] = floats[name]
                self._note(name, "decimal", ".", proved=self._separator is not None)
        return typed

    def _spelled(self, column: pl.Series, form: Form | None, settle: bool) -> pl.Series:
        present = column.drop_nulls()
        probes = present.gather_every(len(present) // _PROBES + 1)
        if form not in ("text", "label") and (form or any(map(spelling.is_value, probes))):
            counted = present.alias("text").value_counts().sort("text")
            for kind in (form,) if form else ("number", "date"):
                reading = self._reading(counted, column.name, kind, bool(form), settle)
                if reading is not None:
                    values = pl.Series(reading.values, nan_to_null=True)
                    if kind == "number" and ((values % 1 == 0) & (values.abs() < 2**53)).all():
                        values = values.cast(pl.Int64)
                    return column.replace_strict(counted["text"], values, default=None)
        guarded = column.str.starts_with("'").any()
        return column.str.replace(_GUARDED, "$1") if guarded else column

    def _reading(
        self, counted: pl.DataFrame, name: str, kind: str, required: bool, settle: bool
    ) -> spelling.Reading | None:
        setting = _SETTINGS[kind]
        texts, counts = counted["text"].to_list(), counted["count"].to_numpy()

        def read(style: str | None) -> spelling.Reading | None:
            reader = spelling.read_numbers if kind == "number" else spelling.read_dates
            return reader(texts, name, counts=counts, required=required, **{setting: style})

        # Only a spreadsheet with decimal commas would write 1.234 for over a thousand.
        doubted = self._separator in (";", None) or "," in self._shown["decimal"]
        dotted = [text for text in texts if "." in text.strip(".")] if kind == "number" else []
        style = self._used.get(name) or getattr(self._options, setting)
        if settle and not style:
            plain = dotted and not doubted and "€" not in dotted[0] and "EUR" not in dotted[0]
            style = "." if plain else self._style(setting)
            if not style and (style := self._usual.get(setting)):
                option = f"--{setting.replace('_', '-')} {style}"
                notice(f"Column {name!r} is read as the training file was, with {option}.")
        reading = read(style)
        if reading and dotted and not reading.style:
            raise spelling.ambiguous_number(dotted[0], name)
        if reading and reading.style:
            self._note(name, setting, reading.style, proved=not settle)
        return reading

    def _note(self, name: str, setting: str, style: str, proved: bool = True) -> None:
        if self._used.setdefault(name, style) != style:
            option = f"--{setting.replace('_', '-')}"
            raise ValueError(
                f"Column {name!r} began in one spelling ({option} {self._used[name]}) and goes on "
                f"in another ({option} {style}). Write its values alike, or pass the right option."
            )
        if proved:
            self._shown[setting].add(style)

    def _style(self, setting: str) -> str | None:
        shown = self._shown[setting]
        return getattr(self._options, setting) or (min(shown) if len(shown) == 1 else None)
