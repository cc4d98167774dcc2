"""Read CSV and similar text files as blocks of text cells.

Polars is the only parser. It needs RFC 4180 quoting and records of equal width, which nearly every
block has. Any other block is prepared for it first: `_requoted` rewrites the quoting that people
type by hand, and `_records` finds each record's lines and width, so that an error can name a line.
"""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import IO

import polars as pl

from nearkin._utils.errors import Message, Setting, counted
from nearkin.files import sources
from nearkin.files.header_detection import (
    TOP_ROWS,
    Block,
    Row,
    find_layout,
    is_blank,
    is_comment,
    is_note,
    usual_width,
)
from nearkin.files.options import (
    MOST_CELL_CHARACTERS,
    MOST_LINE_CHARACTERS,
    ReadOptions,
    TableFileError,
    check_width,
)
from nearkin.table.parsing import is_value

BLOCK_CHARACTERS = 2**22
_SEPARATORS = "\t;|,"  # rarest in ordinary text first, which settles a tie
_WORD = re.compile(r"""'[^']*+'(?!\S)|"(?:[^"]|"")*+"(?!\S)|[^ \n]+""")
_MOST_CHECKED_COLUMNS = 1000  # the pattern for a wider record is too large to compile


class DelimitedReader:
    """The `reading.Reader` of a text file."""

    def __init__(self, file: IO[bytes], options: ReadOptions) -> None:
        self._file = file
        self.encoding = options.encoding or sources.encoding(file)
        self._text = io.TextIOWrapper(file, self.encoding)
        skip = options.skip or 0
        top = _top_lines(islice(self._rewind(), skip, None))
        if declared := top and re.fullmatch(r'"?sep=([!#-~\t])\W*', top[0]):  # Excel's hint
            top, skip = top[1:], skip + 1
        self.separator = options.separator or (declared[1] if declared else _guess_separator(top))
        self._aligned = self.separator == " " and _is_space_separated(top)
        self._single_quotes = _has_single_quotes(top, self.separator)
        records, unfinished = _records(self._standardised("".join(top)), self.separator, skip)
        if unfinished and not len(records):
            raise _open_quote(skip + 1)
        self.layout = find_layout(_rows(records, self.separator), options)

    def blocks(self) -> Iterator[Block]:
        """Yield the rows below the header as frames of text."""
        lines, lines_done, unfinished = self._rewind(), self.layout.above, ""
        for _ in islice(lines, lines_done):
            pass
        while text := self._text.read(BLOCK_CHARACTERS) + next(lines, ""):
            text = unfinished + self._standardised(text if text.endswith("\n") else text + "\n")
            if self._is_regular(text):
                cells, unfinished = _parse(text, self.separator, self.layout.names), ""
                lines_done += len(cells)
            else:
                records, unfinished = _records(text, self.separator, lines_done)
                cells = self._parse_checked(records)
                lines_done += text.count("\n") - unfinished.count("\n")
            if len(unfinished) > MOST_CELL_CHARACTERS:
                break
            yield Block(cells, self._file.tell() / sources.size(self._file))
        if unfinished:
            raise _open_quote(lines_done + 1)

    def _standardised(self, text: str) -> str:
        """Put one space between aligned cells, and double quotes in place of single ones."""
        if self._aligned:
            text = "".join(" ".join(_WORD.findall(line)) + "\n" for line in io.StringIO(text))
        if not self._single_quotes:
            return text

        def requote(cell: re.Match[str]) -> str:
            inside = re.sub(r"['\\]'", "'", cell[1])
            return '"' + inside.replace('"', '""') + '"'

        return _single_quoted(self.separator).sub(requote, text)

    def _rewind(self) -> Iterator[str]:
        """Go back to the start, past any byte-order mark, and return the lines from there."""
        self._text.seek(0)
        if self._text.read(1) != "\ufeff":
            self._text.seek(0)
        return map(_checked, iter(partial(self._text.readline, MOST_LINE_CHARACTERS + 1), ""))

    def _is_regular(self, text: str) -> bool:
        """Say whether every line is one full record with standard quoting."""
        width = len(self.layout.names)
        if not 1 < width <= _MOST_CHECKED_COLUMNS:
            return False
        mark = _escaped(self.separator)
        cell = rf'(?:[^"\n{mark}]*|"(?:[^"\n]|"")*")'
        return _matches(text, rf"(?:{cell}(?:{mark}{cell}){{{width - 1}}}\n)*")

    def _parse_checked(self, records: pl.DataFrame) -> pl.DataFrame:
        """Parse records of any width. A ragged one must be blank, a comment, a note or padded."""
        width, left_out = len(self.layout.names), []
        for line, _, cells in _rows(records.filter(pl.col("width") != width), self.separator):
            padded = len(cells) > width and is_blank(cells[width:])
            if padded or (len(cells) == 1 and is_note(cells[0])):
                continue
            if not (is_blank(cells) or is_comment(cells, width, ())):
                problem = (
                    f"has {counted(width, 'column')}, but line {line} has {len(cells)}: "
                    f"{self.separator.join(cells)[:60]!r}. Mend the line (a cell that holds "
                    f"{self.separator!r} needs quotes), or pass "
                )
                raise TableFileError(
                    Message(problem, Setting("separator"), " or ", Setting("skip"), ".")
                )
            left_out.append(line)
        kept = records.filter(~pl.col("line").is_in(left_out))
        return _parse("".join(kept["text"]), self.separator, self.layout.names)


def _parse(text: str, separator: str, names: Sequence[str]) -> pl.DataFrame:
    """Parse records with standard quoting. Short ones are padded with nulls, and long ones cut."""
    # A first line of our own sets the width, and keeps Polars from taking the text for zlib data.
    first = separator.join(['"_"'] * len(names))
    return pl.read_csv(
        f"{first}\n{text}".encode(),
        has_header=False,
        separator=separator,
        schema=dict.fromkeys(names, pl.String),
        truncate_ragged_lines=True,
    )[1:]


def _rows(records: pl.DataFrame, separator: str) -> list[Row]:
    """Parse records of any width into lists of cells."""
    rows = []
    for group in records.partition_by("width"):
        check_width(width := group["width"][0])
        cells = _parse("".join(group["text"]), separator, list(map(str, range(width)))).rows()
        for line, end, row in zip(group["line"], group["end"], cells, strict=True):
            rows.append(Row(line, end, [cell or "" for cell in row]))
    return sorted(rows)


def _records(text: str, separator: str, lines_done: int) -> tuple[pl.DataFrame, str]:
    """Split the text that follows line number ``lines_done`` into records.

    Returns
    -------
    records : DataFrame
        Each one's ``text`` with standard quoting, its first ``line``, its ``end`` line and its
        ``width`` in cells.
    unfinished : str
        The last record, if the text ends inside one of its quoted cells.
    """
    text = _requoted(text if text.endswith("\n") else text + "\n", separator, lines_done)
    texts = pl.Series([text]).str.extract_all(r'(?:[^"\n]|"[^"]*")*\n|(?s:.+)')[0]
    unfinished = texts[-1] if texts[-1].count('"') % 2 else ""
    record = pl.col("text")
    lines = record.str.count_matches("\n", literal=True).cast(pl.Int64)
    unquoted = record.str.replace_all('"[^"]*"', "")
    records = texts[: len(texts) - bool(unfinished)].to_frame("text")
    return records.with_columns(
        line=lines_done + lines.cum_sum() - lines + 1,
        end=lines_done + lines.cum_sum(),
        width=unquoted.str.count_matches(separator, literal=True) + 1,
    ), unfinished


def _requoted(text: str, separator: str, lines_done: int) -> str:
    """Drop the spaces before each cell, and quote cells such as ``5" pipe`` and ``"big" flat``."""
    mark = _escaped(separator)
    if _matches(text, rf'(?:(?:[^ "\n{mark}][^"\n{mark}]*|"(?:[^"]|"")*"|)[{mark}\n])*'):
        return text

    def requote(cell: re.Match[str]) -> str:
        inside, rest = cell["inside"] or "", cell["rest"]
        if rest and "\n" in inside:  # a quote left open has swallowed rows, up to the next quote
            raise _open_quote(lines_done + text.count("\n", 0, cell.start()) + 1)
        return '"' + inside + rest.replace('"', '""') + '"' if rest else cell[0].lstrip(" ")

    quoted = r'"(?P<inside>(?:[^"]++|"")*+)(?:"|\Z)'
    with_quote = rf'(?=[^{mark}\n"]*+")(?:{quoted})?(?P<rest>[^{mark}\n]*)'
    return re.sub(rf"(?<![^{mark}\n])(?: *+{with_quote}| +)", requote, text)


def _guess_separator(lines: list[str]) -> str:
    """Return the character that cuts the most lines into the same number of cells."""
    lines = [line for line in lines if not line.startswith("#")] or lines
    text = "".join(lines)

    def evenness(separator: str) -> tuple[float, bool]:
        if separator not in text:
            return 0, separator == ","
        try:
            records, _ = _records(text, separator, 0)
        except TableFileError:  # an open quote, which is reported once the separator is known
            records, _ = _records(text.replace('"', ""), separator, 0)
        filled = records.filter(pl.col("text").str.contains(rf'[^\s"{_escaped(separator)}]'))
        width, share = usual_width(filled["width"])
        return share if width > 1 else 0, width > 1 or separator == ","

    separator = max(_SEPARATORS, key=evenness)
    return " " if evenness(separator)[0] <= 0.5 and _is_space_separated(lines) else separator


def _is_space_separated(lines: list[str]) -> bool:
    """Say whether spaces cut every line alike, into columns of which some hold numbers."""
    rows = [_WORD.findall(line) for line in lines if line.strip() and not line.startswith("#")]
    if len(rows) < 2 or len({*map(len, rows)}) > 1 or len(rows[0]) < 2:
        return False
    if all(is_value(" ".join(row)) for row in rows[1:]):  # one column of "12 kg" or "1 May 2025"
        return False
    return any(2 * sum(map(is_value, column)) > len(column) for column in zip(*rows, strict=True))


def _single_quoted(separator: str) -> re.Pattern[str]:
    mark = _escaped(separator)
    return re.compile(rf"(?<![^{mark}\n]) *+'((?:[^'\\\n]++|''|\\.)*+)'(?![^{mark}\n])")


def _has_single_quotes(lines: list[str], separator: str) -> bool:
    """Say whether most lines have a cell in single quotes, and none begins with a double one."""
    lines = [line for line in lines if line.strip() and not line.startswith("#")]
    if any(line.startswith('"') or f'{separator}"' in line for line in lines):
        return False
    return 2 * sum(map(bool, map(_single_quoted(separator).search, lines))) > len(lines)


def _top_lines(lines: Iterable[str]) -> list[str]:
    """Return enough lines to show the layout, however many comments come first."""
    top: list[str] = []
    characters = records = 0
    for line in lines:
        top.append(line)
        characters += len(line)
        records += bool(line.strip()) and not line.startswith("#")
        if records >= TOP_ROWS or characters > MOST_LINE_CHARACTERS:
            break
    return top


def _matches(text: str, pattern: str) -> bool:
    """Match the whole text with Polars' engine, which takes linear time and little memory."""
    return bool(pl.Series([text]).str.contains(rf"\A{pattern}\z").item())


def _escaped(separator: str) -> str:
    return rf"\x{ord(separator):02x}"


def _checked(line: str) -> str:
    if len(line) > MOST_LINE_CHARACTERS:
        raise TableFileError(f"has a line past the limit of {MOST_LINE_CHARACTERS:,} characters.")
    return line


def _open_quote(line: int) -> TableFileError:
    return TableFileError(
        f"has a quote that is never closed, or a cell past the limit of "
        f"{MOST_CELL_CHARACTERS:,} characters, on line {line}."
    )
