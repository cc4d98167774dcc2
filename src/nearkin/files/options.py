"""What the user may say about a file, and how large a file may be.

The command line imports this module before it parses its arguments, so it must load nothing heavy.
"""

from dataclasses import dataclass

from nearkin._utils.errors import Message, Setting, unknown

MOST_COLUMNS = 50_000
MOST_CELL_CHARACTERS = 2**22
MOST_LINE_CHARACTERS = 2**25
MOST_SHEET_CELLS = 100_000_000
# A packed file may unpack to the larger of these bytes and this multiple of its size.
MOST_UNPACKED_BYTES = 2**28
MOST_PACKING = 300


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table. Whatever is left as None is worked out from the file.

    Parameters
    ----------
    separator : str, optional
        The one character between the cells of a text file.
    encoding : str, optional
        A text file's encoding, such as ``"cp1252"``. By default it is detected, and a notice names
        any that is not Unicode.
    sheet : str, optional
        The name of a workbook's sheet. By default the first visible one that looks like a table.
    skip : int, optional
        The number of lines above the table.
    header : bool, optional
        Whether the table's first row names the columns.
    names : tuple of str, default=()
        The columns' names, for a file without a header or in place of its header.
    gaps : tuple of str, default=()
        Words that stand for a missing value, besides the usual ones such as ``NA``.
    decimal : {".", ","}, optional
        The decimal mark, where the numbers do not show it.
    date_order : {"dmy", "mdy"}, optional
        Whether the day or the month comes first, where the dates do not show it.

    See Also
    --------
    nearkin.files.reading.read_table : Read a table with these options.

    Examples
    --------
    >>> from nearkin import sample_path
    >>> from nearkin.files.reading import read_table
    >>> options = ReadOptions(gaps=("Torgersen",))
    >>> read_table(sample_path("penguins"), options).row(0)[:3]
    ('Adelie', None, 39.1)
    """

    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip: int | None = None
    header: bool | None = None
    names: tuple[str, ...] = ()
    gaps: tuple[str, ...] = ()
    decimal: str | None = None
    date_order: str | None = None

    def __post_init__(self) -> None:
        mark = self.separator
        if mark is not None and (len(mark.encode()) != 1 or mark in '"\r\n'):
            raise ValueError(f"The separator must be one character such as ; or |, not {mark!r}.")
        try:
            "a".encode(self.encoding or "ascii")
        except LookupError:
            raise ValueError(
                f"The encoding {self.encoding!r} is unknown. Try utf-8, cp1251 or shift_jis."
            ) from None
        if self.skip is not None and self.skip < 0:
            raise ValueError(f"skip must be 0 or more, not {self.skip}.")
        for setting, choices in ("decimal", (".", ",")), ("date_order", ("dmy", "mdy")):
            if (style := getattr(self, setting)) not in (None, *choices):
                raise unknown(setting, style, choices)
        for setting in ("names", "gaps"):
            if isinstance(word := getattr(self, setting), str):  # not one for each of its letters
                object.__setattr__(self, setting, (word,))


class TableFileError(ValueError):
    """A file cannot be read as a table. `open_table` puts the file's name before the message."""


def unknown_format() -> TableFileError:
    """Return the error for bytes that are neither text nor a format that we read."""
    problem = "is not a table in a known format or encoding: try "
    return TableFileError(Message(problem, Setting("encoding"), "."))


def check_width(width: int) -> None:
    """Refuse a table with too many columns."""
    if width > MOST_COLUMNS:
        raise TableFileError(f"has {width:,} columns, and the limit is {MOST_COLUMNS:,}.")


def check_unpacked(unpacked: int, packed: int) -> None:
    """Refuse a packed file that grows more than any real table does."""
    most = max(MOST_UNPACKED_BYTES, MOST_PACKING * packed)
    if unpacked > most:
        raise TableFileError(
            f"unpacks to more than {most:,} bytes, the limit for a file of its size. "
            "If it is a real table, save it as plain CSV."
        )
