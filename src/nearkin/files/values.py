"""Turn a file's columns of text into numbers and dates.

`table.parsing` parses one column at a time. This module adds what only the whole file shows: where
a column's ``1,234`` or ``03/04/2025`` is ambiguous, the other columns and earlier blocks decide.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, Literal

import polars as pl

from nearkin._utils.errors import Message, Setting, notify, quietly
from nearkin.files.options import ReadOptions
from nearkin.table import parsing

Form = Literal["number", "date", "text", "label"]
"""What a column is to be read as. A label is a number if it is plainly one, and otherwise text."""

_PADDING = " \t\r\n\0\xa0\u2007\u202f\u3000\u200b\ufeff"
_GUARDED = r"^'([=+@-])"  # how `writing` keeps text from becoming a formula
_CODE = r"^0\d+$|^\+0\d"
POINT_OR_THOUSANDS = r"[+-]?[1-9]\d{0,2}\.\d{3}"  # 1.234 may be over a thousand
_TWO_LETTERS = f"^{parsing.TWO_LETTER_CODE}$"
_STYLE_WORDS = {
    "dmy": "the day first",
    "mdy": "the month first",
    ".": "a decimal point",
    ",": "a decimal comma",
}
_OTHER = {"dmy": "mdy", "mdy": "dmy", ".": ",", ",": "."}
_POINT = re.compile(r"\d\.\d")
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
        The user's own words for a missing value, which hold in every column.
    levels : mapping, optional
        By column, the usual words for a missing value that are real categories there. ``NA`` also
        is one in a column of two-letter codes.
    """
    text = pl.col(pl.String)
    cells = cells.with_columns(text.str.strip_chars(_PADDING))
    cleaned = cells.with_columns(
        pl.when(~text.is_in([*parsing.MISSING_WORDS, *gaps])).then(text).name.keep()
    )
    known = {parsing.comparison_key(name): words for name, words in (levels or {}).items()}
    restored = []
    for column, values in zip(cells, cleaned, strict=True):
        if column.null_count() == values.null_count():
            continue
        words = set(known.get(parsing.comparison_key(column.name), ()))
        possible = (column == "NA").any() and values.str.contains(_TWO_LETTERS).any()
        if possible and parsing.are_two_letter_codes(values.drop_nulls().unique()):
            words.add("NA")
        if words := words.difference(gaps):
            restored.append(column.zip_with(column.is_in(list(words)).fill_null(False), values))
    return cleaned.with_columns(restored)


def _alters_labels(text: pl.Series, numbers: pl.Series) -> bool:
    """Say whether labels would lose a plus sign or an exponent as numbers, or two become one."""
    if text.str.contains("[+eE]").any():
        return True
    return text.str.contains(".", literal=True).any() and numbers.n_unique() < text.n_unique()


def _may_hold_values(text: pl.Series) -> bool:
    """Say whether a sample of a column has a number or a date. Placeholders may be most cells."""
    with_digits = text.filter(text.str.contains(r"\d"))
    return any(map(parsing.may_be_value, with_digits.gather_every(len(with_digits) // _PROBES + 1)))


class ValueReader:
    """Gives the blocks of one file their types, with the same formats in every block.

    Parameters
    ----------
    options : ReadOptions
    separator : str or None
        None for a workbook, whose numeric cells say nothing of how its text cells are formatted.
    usual : mapping
        The ``styles`` of the training file, used with a notice when nothing else decides.
    conventions : mapping, optional
        Those of the training file.

    Attributes
    ----------
    styles : dict
        The ``decimal`` and ``date_order`` that the file has shown or been given so far.
    conventions : dict
        By column, its `parsing.Reading.conventions`: the unit, and the words for a missing value.
    """

    def __init__(
        self,
        options: ReadOptions,
        separator: str | None,
        usual: Mapping[str, str],
        conventions: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        self.conventions, self._noticed = dict(conventions or {}), set[str]()
        self._options, self._separator, self._usual = options, separator, usual
        # By setting, the styles that some column proves; by column, the style it is read in.
        self._proved: dict[str, set[str]] = {"decimal": set(), "date_order": set()}
        self._column_styles: dict[str, str] = {}

    @property
    def styles(self) -> dict[str, str]:
        styles = {setting: self._style(setting) for setting in self._proved}
        return {setting: style for setting, style in styles.items() if style}

    def style(self, name: str, setting: str) -> str | None:
        """Return the ``decimal`` or ``date_order`` of a column, or failing that of the file."""
        return self._column_styles.get(name) or self._style(setting) or self._usual.get(setting)

    def read(
        self, cells: pl.DataFrame, forms: Mapping[str, Form], whole: pl.DataFrame | None = None
    ) -> pl.DataFrame:
        """Type the clean text columns. One without a given form gets the form that fits it.

        If the cells were picked from a ``whole``, that settles the values with two readings.
        """
        typed = {column.name: column for column in cells if column.dtype != pl.String}
        typed |= self._plain_numbers(cells.select(pl.col(pl.String)), forms)
        rest = [column for column in cells if column.name not in typed]
        unsettled = []
        for column in rest:
            try:
                typed[column.name] = self._parse_column(
                    column, forms.get(column.name), settle=False
                )
            except parsing.AmbiguousSpellingError:
                unsettled.append(column)
        if unsettled and whole is not None:
            self._learn_styles(whole, forms)
        for column in unsettled:
            typed[column.name] = self._parse_column(column, forms.get(column.name), settle=True)
        return pl.DataFrame({name: typed[name] for name in cells.columns})

    def _learn_styles(self, cells: pl.DataFrame, forms: Mapping[str, Form]) -> None:
        """Take on the styles that these cells prove. Their faults are not the caller's concern."""
        probe = ValueReader(self._options, self._separator, {}, self.conventions)
        text = cells.select(pl.col(pl.String))
        plain = probe._plain_numbers(text, forms)
        for column in text:
            if column.name not in plain:
                with suppress(ValueError), quietly():
                    probe._parse_column(column, forms.get(column.name), settle=False)
        self._column_styles = probe._column_styles | self._column_styles
        for setting, styles in probe._proved.items():
            self._proved[setting] |= styles

    def _plain_numbers(
        self, cells: pl.DataFrame, forms: Mapping[str, Form]
    ) -> dict[str, pl.Series]:
        """Cast the columns that are written as a program would print them: nearly all, usually."""
        cells = pick(
            cells, (one.name for one in cells if forms.get(one.name) not in ("date", "text"))
        )
        floats = cells.cast(pl.Float64, strict=False)
        names = [one.name for one in floats if one.null_count() == cells[one.name].null_count()]
        if not names:
            return {}
        cells, text = pick(cells, names), pl.all()
        integers = cells.cast(pl.Int64, strict=False)
        dotted = text.str.contains(".", literal=True)
        ambiguous = text.str.contains(f"^{POINT_OR_THOUSANDS}$")
        proves_point = cells.select((dotted & ~ambiguous).any()).row(0, named=True)
        codes = cells.select(text.str.contains(_CODE).any()).row(0, named=True)
        typed = {}
        for name in names:
            altered = forms.get(name) == "label" and _alters_labels(cells[name], floats[name])
            if altered or (forms.get(name) != "number" and codes[name]):
                typed[name] = cells[name]
            elif integers[name].null_count() == cells[name].null_count():
                typed[name] = integers[name]
            elif proves_point[name]:
                typed[name] = floats[name]
                self._record_style(name, "decimal", ".", proved=self._separator is not None)
        return typed

    def _parse_column(self, column: pl.Series, form: Form | None, settle: bool) -> pl.Series:
        """Parse a column. With ``settle``, the rest of the file resolves any ambiguity."""
        present = column.drop_nulls()
        if form in ("number", "date") or (form is None and _may_hold_values(present)):
            counted = present.alias("text").value_counts().sort("text")
            for kind in (form,) if form else ("number", "date"):
                parsed = self._parse_distinct(counted, column.name, kind, bool(form), settle)
                if parsed is not None:
                    values = pl.Series(parsed.values, nan_to_null=True)
                    if kind == "number" and ((values % 1 == 0) & (values.abs() < 2**53)).all():
                        values = values.cast(pl.Int64)
                    return column.replace_strict(counted["text"], values, default=None)
        guarded = column.str.starts_with("'").any()
        return column.str.replace(_GUARDED, "$1") if guarded else column

    def _parse_distinct(
        self, counted: pl.DataFrame, name: str, kind: str, required: bool, settle: bool
    ) -> parsing.Reading | None:
        setting = _SETTINGS[kind]
        texts, counts = counted["text"].to_list(), counted["count"].to_numpy()

        def read(style: str | None) -> parsing.Reading | None:
            reader = parsing.read_numbers if kind == "number" else parsing.read_dates
            known = {**self.conventions.get(name, {}), setting: style}
            return reader(texts, name, counts=counts, required=required, **known)

        # Only a spreadsheet with decimal commas would write 1.234 for over a thousand.
        comma_likely = self._separator in (";", None) or "," in self._proved["decimal"]
        dotted = list(filter(_POINT.search, texts)) if kind == "number" else []
        style = self._column_styles.get(name) or getattr(self._options, setting)
        if settle and not style:
            plain = dotted and not comma_likely and "€" not in dotted[0] and "EUR" not in dotted[0]
            style = "." if plain else self._style(setting)
            if not style and (style := self._usual.get(setting)):
                choice = (
                    f"Column {name!r} is read with {_STYLE_WORDS[style]}, as the training file was"
                )
                notify(
                    Message(choice, ". To change that, pass ", Setting(setting, _OTHER[style]), ".")
                )
        parsed = read(style)
        if parsed and dotted and not parsed.style and re.search(POINT_OR_THOUSANDS, dotted[0]):
            raise parsing.ambiguous_number(dotted[0], name)
        if parsed and parsed.style:
            self._record_style(name, setting, parsed.style, proved=not settle)
        if parsed and (conventions := parsed.conventions()):
            self.conventions[name] = conventions | dict(self.conventions.get(name, {}))
        if parsed and parsed.notices and name not in self._noticed:
            self._noticed.add(name)
            for notice in parsed.notices:
                notify(notice)
        return parsed

    def _record_style(self, name: str, setting: str, style: str, proved: bool = True) -> None:
        if self._column_styles.setdefault(name, style) != style:
            raise ValueError(
                Message(
                    f"Column {name!r} began in one format (",
                    Setting(setting, self._column_styles[name]),
                    ") and goes on in another (",
                    Setting(setting, style),
                    "). Write its values alike, or pass the right option.",
                )
            )
        if proved:
            self._proved[setting].add(style)

    def _style(self, setting: str) -> str | None:
        shown = self._proved[setting]
        return getattr(self._options, setting) or (min(shown) if len(shown) == 1 else None)
