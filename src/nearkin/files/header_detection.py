"""Find the table among a file's rows: below its titles, and between its comments.

Leaving out a row that could have been data, or guessing that there is no header, gives a notice.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile, pairwise
from typing import NamedTuple

import polars as pl

from nearkin._utils.errors import Message, Setting, counted, notify
from nearkin.files.options import ReadOptions, TableFileError, check_width, unknown_format
from nearkin.table.parsing import is_missing_word, is_value, tidy

TOP_ROWS = 120
_JUDGED_ROWS = 7
_COMMENT_MARKS = ("#", "```")
_NOTE = re.compile(
    r"(?i)\*+ ?\w|©|\(?\d+ (rows?|records?)\b|(data )?(sources?|notes?|quelle|stand) ?:"
    r"|(generated|exported|printed|created)( on| by| at|:)"
)


class Row(NamedTuple):
    """One record of a file, and the lines (counted from 1) on which it starts and ends."""

    line: int
    end: int
    cells: list[str]


class Block(NamedTuple):
    """Consecutive rows of a file, and the share of the file that has been read with them."""

    cells: pl.DataFrame
    progress: float


class FileLayout(NamedTuple):
    """Where a table is in its file.

    Attributes
    ----------
    names : list of str
    above : int
        The number of lines above the data.
    named : bool
        Whether the names are the file's own.
    value_columns : sequence of int
        The positions of the columns that hold numbers or dates.
    header : sequence of str
        The header's cells as written, if the names come from them.
    """

    names: list[str]
    above: int
    named: bool
    value_columns: Sequence[int] = ()
    header: Sequence[str] = ()


def is_blank(cells: Sequence[str]) -> bool:
    """Say whether a row holds nothing."""
    return not any(map(str.strip, cells))


def is_comment(cells: Sequence[str], width: int, value_columns: Sequence[int]) -> bool:
    """Say whether a row is a comment: it begins with ``#``, and does not fit the table.

    A row that has all its cells, with numbers or dates in the ``value_columns``, is data.
    """
    if not cells or not cells[0].startswith(_COMMENT_MARKS):
        return False
    spaced = bool(re.match(r"# +\S", cells[0]))
    if len(cells) != width or (is_blank(cells[1:]) and (width > 1 or spaced)):
        return True
    values = _filled(cells, value_columns)
    return spaced and (0 in value_columns or 2 * sum(map(is_value, values)) < len(values))


def is_note(text: str) -> bool:
    """Say whether the text begins as a note below a table does, such as ``Source: ...``."""
    return bool(_NOTE.match(text.strip()))


def usual_width(widths: Iterable[int]) -> tuple[int, float]:
    """Return the commonest number of cells in a row, and the share of rows that have it."""
    counts = Counter(widths)
    width = max(counts, key=lambda width: (counts[width], width), default=0)
    return width, counts[width] / max(1, counts.total())


def find_layout(rows: Sequence[Row], options: ReadOptions) -> FileLayout:
    """Work out the layout from the rows at the top of a file."""
    rows = [row for row in rows if not is_blank(row.cells)]
    uncommented = [row for row in rows if not row.cells[0].startswith("#")] or rows
    width, _ = usual_width(len(row.cells) for row in uncommented)
    check_width(width)
    body = list(dropwhile(lambda row: _is_preamble(row.cells, width), rows))
    value_columns = _find_value_columns(
        [row for row in body if not is_comment(row.cells, width, ())], width
    )
    table = [row for row in body if not is_comment(row.cells, width, value_columns)]
    if not table:
        raise TableFileError("is empty.")
    if options.skip is None:
        table = table[_count_titles(table, value_columns) :]
    first = table[0]
    header = options.header
    if header is None:
        header = not _is_data(table, value_columns)
    if header:
        above = first.end
        if len(table) > 2 and _is_units(table[1].cells, value_columns):
            above = table[1].end
            notify(f"Line {table[1].line} holds units or labels and no values, so it is left out.")
        named = _names(options.names or first.cells, len(first.cells))
        return FileLayout(named, above, True, value_columns, () if options.names else first.cells)
    names: Sequence[str] = options.names
    if not names and options.header is None:
        before = [row.cells for row in rows if row.end == first.line - 1]
        if before and _is_commented_header(before[0], width):
            names = [before[0][0].lstrip("#"), *before[0][1:]]
        else:
            guess = (
                f"Line {first.line} looks like data and not a header, so the columns are called "
                "column_1, column_2 and so on. Name them with "
            )
            notify(Message(guess, Setting("names"), ", or pass ", Setting("header", True), "."))
    numbered = [f"column_{position + 1}" for position in range(width)]
    return FileLayout(_names(names or numbered, width), first.line - 1, bool(names), value_columns)


def without_comments(blocks: Iterable[Block], layout: FileLayout) -> Iterator[Block]:
    """Yield blocks of cells without their comments. A notice counts any that resemble data."""
    count = 0
    for cells, progress in blocks:
        first = cells.to_series()
        marked = (first.str.starts_with("#") | first.str.starts_with("```")).arg_true()
        rows = zip(marked, cells[marked].fill_null("").rows(), strict=True)
        comments = {at: row for at, row in rows if is_comment(row, len(row), layout.value_columns)}
        count += sum(not is_blank(row[1:]) for row in comments.values())
        if comments:
            cells = cells.filter(~pl.int_range(pl.len()).is_in(list(comments)))
        yield Block(cells, progress)
    if count:
        notify(f"Rows that begin with '# ' and do not fit are comments: {count:,} left out.")


def _is_preamble(cells: Sequence[str], width: int) -> bool:
    """Say whether a row above the table is a comment. ``# 12`` may begin the first row of data."""
    return is_comment(cells, width, ()) or bool(re.match(r"# +[^\s\d]", cells[0]))


def _find_value_columns(table: Sequence[Row], width: int) -> list[int]:
    """Return the columns that hold numbers or dates, judged by the lowest rows at hand."""
    low = [row.cells for row in table[len(table) // 2 :] if len(row.cells) == width]
    # A footer's labels and notes say nothing of the columns that they stand in.
    low = [cells for cells in low if not is_blank(cells[1:])] or low
    columns = zip(*low[-_JUDGED_ROWS:], strict=True)
    are_values = [
        [is_value(cell) for cell in column if not is_missing_word(cell)] for column in columns
    ]
    return [at for at, flags in enumerate(are_values) if 2 * sum(flags) > len(flags)]


def _filled(cells: Sequence[str], positions: Sequence[int]) -> list[str]:
    return [
        cells[position]
        for position in positions
        if position < len(cells) and not is_missing_word(cells[position])
    ]


def _count_titles(table: Sequence[Row], value_columns: Sequence[int]) -> int:
    """Count the rows of titles, export details and group names above the table."""
    used = len({at for row in table for at, cell in enumerate(row.cells) if cell.strip()})
    width, _ = usual_width(len(row.cells) for row in table)
    for count, (row, below) in enumerate(pairwise(table)):
        names, next_names = ({cell.strip() for cell in r.cells} - {""} for r in (row, below))
        values = sum(map(is_value, _filled(row.cells, value_columns)))
        below_values = any(map(is_value, _filled(below.cells, value_columns)))
        if len(row.cells) == width and values > 1 and 2 * values > len(value_columns):
            return count
        # A header with an unnamed index is one name short; so is a title over two columns.
        indexed = len(names) == used - 1 and not row.cells[0].strip()
        sparse = 2 * len(names) <= used and not indexed
        header_below = len(_filled(below.cells, value_columns)) > 1 or below.line > row.end + 1
        header_below &= (
            bool(value_columns)
            and not below_values
            and len(next_names) >= len(names) + (not values)
        )
        if not (sparse or header_below):
            return count
    return len(table) - 1


def _is_data(table: Sequence[Row], value_columns: Sequence[int]) -> bool:
    """Say whether the first row is data: it has values, or text that recurs in its columns."""
    first, *rest = (row.cells for row in table)
    if not value_columns:
        repeats = [
            any(cell in cells[at : at + 1] for cells in rest) for at, cell in enumerate(first)
        ]
        return 2 * sum(repeats) > len(repeats)
    cells = [cell.strip() for cell in _filled(first, value_columns)]
    if not cells or not all(map(is_value, cells)):
        return False
    # Columns are sometimes named by consecutive years, or 0, 1, 2 and so on.
    if len(cells) > 1 and all(cell.isdecimal() and len(cell) < 6 for cell in cells):
        start = int(cells[0])
        counted = list(map(int, cells)) == list(range(start, start + len(cells)))
        return not (counted and (start >= 1900 or (start == 0 and len(cells) > 2)))
    return True


def _is_units(cells: Sequence[str], value_columns: Sequence[int]) -> bool:
    """Say whether the row below the header has words such as ``kg`` where values belong."""
    labels = _filled(cells, value_columns)
    if not labels or any(map(is_value, labels)):
        return False
    return len(labels) > 1 or len(_filled(cells, range(len(cells)))) == 1 or labels[0][0] in "(["


def _is_commented_header(cells: Sequence[str], width: int) -> bool:
    return len(cells) == width and all(re.fullmatch(r"#? *[^\W\d][\w .-]*", cell) for cell in cells)


def _names(cells: Sequence[str], width: int) -> list[str]:
    if len(cells) != width:
        problem = f"has {counted(width, 'column')}, but "
        raise TableFileError(Message(problem, Setting("names"), f" gives {len(cells)}."))
    if any("\0" in cell for cell in cells):
        raise unknown_format()
    names = [tidy(cell) or unnamed(position) for position, cell in enumerate(cells)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        problem = f"has {count} columns called {name!r}. Rename them, or name every column with "
        raise TableFileError(Message(problem, Setting("names"), "."))
    return names


def unnamed(position: int) -> str:
    """Return the name of a column whose header cell is empty, as pandas would give it."""
    return f"Unnamed: {position}"
