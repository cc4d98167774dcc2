"""Show results to people, in a terminal or a notebook.

Every cell and sentence passes through `printable`, so users' text can neither move a terminal's
cursor nor become markup. rich, which knows how wide each character is, is imported only for
text beyond ASCII.
"""

from collections.abc import Mapping, Sequence
from html import escape
from math import floor, isfinite, log10
from textwrap import fill
from typing import NamedTuple
from unicodedata import category

_LONGEST_CELL = 40
_UNPRINTABLE = ("Cc", "Cf", "Cs", "Zl", "Zp")


class DisplayTable(NamedTuple):
    """A small table to be shown as text or HTML.

    Attributes
    ----------
    header : sequence of str
    rows : sequence of sequence
        The cells, which are formatted by `printable`.
    left : sequence of int
        The columns that are aligned left. The others are aligned right.
    longest : int
        In text, a longer cell loses its middle.

    Examples
    --------
    >>> print(DisplayTable(["street", "price"], [["Elm", 215000.0], ["Oak", None]]).text())
    street    price
    Elm     215,000
    Oak
    """

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    left: Sequence[int] = (0,)
    longest: int = _LONGEST_CELL

    def text(self, width: int | None = None, repeated: int = 1) -> str:
        """Lay the table out for a terminal.

        Columns that do not fit in ``width`` continue in a panel below, which starts with the first
        ``repeated`` columns again.
        """
        rows = [
            [_cut_middle(printable(cell), self.longest) for cell in row]
            for row in (self.header, *self.rows)
        ]
        widths, columns = [], []
        for at, cells in enumerate(zip(*rows, strict=True)):
            lengths = list(map(_terminal_width, cells))
            widths.append(max(lengths))
            gaps = [" " * (widths[-1] - length) for length in lengths]
            pairs = (
                zip(cells, gaps, strict=True) if at in self.left else zip(gaps, cells, strict=True)
            )
            columns.append(list(map("".join, pairs)))
        panels = [list(range(min(repeated + 1, len(widths))))]
        for at in range(repeated + 1, len(widths)):
            if width and sum(widths[column] + 2 for column in panels[-1]) + widths[at] > width:
                panels.append(list(range(repeated)))
            panels[-1].append(at)
        texts = []
        for panel in panels:
            lines = zip(*(columns[at] for at in panel), strict=True)
            texts.append("\n".join("  ".join(line).rstrip() for line in lines))
        return "\n\n".join(texts)

    def html(self) -> str:
        """Return the table as HTML."""

        def line(cells: Sequence[object], tag: str) -> str:
            sides = ("left" if at in self.left else "right" for at in range(len(cells)))
            parts = (
                f'<{tag} style="text-align:{side}">{escape(printable(cell))}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )
            return f"<tr>{''.join(parts)}</tr>"

        body = "".join(line(row, "td") for row in self.rows)
        return f"<table><thead>{line(self.header, 'th')}</thead><tbody>{body}</tbody></table>"


def page_text(
    sentences: Sequence[str], tables: Mapping[str, DisplayTable], width: int = 100
) -> str:
    """Lay out some sentences, then tables under their headings, for a terminal."""
    words = "\n".join(fill(printable(line), width, subsequent_indent="  ") for line in sentences)
    return "\n\n".join([words, *(f"{name}\n{table.text(width)}" for name, table in tables.items())])


def page_html(sentences: Sequence[str], tables: Mapping[str, DisplayTable]) -> str:
    """Lay out some sentences, then tables under their headings, for a notebook."""
    words = "".join(f"<p>{escape(printable(line))}</p>" for line in sentences)
    body = "".join(f"<h4>{escape(name)}</h4>{table.html()}" for name, table in tables.items())
    return notebook_html(words + body)


def notebook_html(body: str) -> str:
    """Wrap HTML so that a notebook scrolls it, and does not read dollar signs as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto">{body}</div>'


def printable(value: object, digits: int = 4) -> str:
    r"""Format a value: a float to ``digits`` significant figures, and control codes as escapes.

    >>> printable(183512.34), printable(0.123456), printable(None), printable("a\x1b[2J")
    ('183,512', '0.1235', '', 'a\\x1b[2J')
    """
    if value is None:
        return ""
    if isinstance(value, float):
        if not isfinite(value) or not 1e-4 <= abs(value) < 1e15:
            return f"{value + 0.0:.{digits}g}"
        text = f"{value:,.{max(0, digits - 1 - floor(log10(abs(value))))}f}"
        return text.rstrip("0").rstrip(".") if "." in text else text
    text = str(value)
    if text.isprintable():
        return text
    return "".join(ascii(sign)[1:-1] if category(sign) in _UNPRINTABLE else sign for sign in text)


def as_given(value: object, longest: int | None = None) -> str:
    """Format one of the user's own cells: with all its digits, ungrouped, and "?" if it is missing.

    >>> as_given(1985.0), as_given(None), as_given("Main Street", 6)
    ('1985', '?', 'Main..')
    """
    text = "?" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)
    return text if longest is None or len(text) <= longest else f"{text[: longest - 2]}.."


def shorten(value: object, longest: int) -> str:
    """Return a value as one printable line of at most ``longest`` characters."""
    text = str(value)
    text = text if len(text) <= longest else text[: longest - 1] + "…"
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _terminal_width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _cut_middle(text: str, longest: int) -> str:
    """Cut a long cell in the middle, since names often differ only at their ends."""
    half = longest // 2 - 1
    return text if len(text) <= longest else f"{text[:half]}..{text[-half:]}"
