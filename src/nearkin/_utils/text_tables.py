"""Small tables for people to read, in a terminal or a notebook. Users' text stays text."""

from collections.abc import Mapping, Sequence
from html import escape
from math import floor, isfinite, log10
from textwrap import fill
from typing import Any, NamedTuple
from unicodedata import category, combining, east_asian_width

_LONGEST = 40
_UNPRINTABLE = ("Cc", "Cf", "Cs", "Zl", "Zp")


class Grid(NamedTuple):
    """Rows of cells under a header. The columns listed in ``left`` are aligned left.

    >>> print(Grid(["street", "price"], [["Elm", 215000.0], ["Oak", None]]).text())
    street    price
    Elm     215,000
    Oak
    """

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    left: Sequence[int] = (0,)

    def text(self, width: int | None = None, kept: int = 1) -> str:
        """Lay the grid out. Past ``width`` it goes on below, repeating ``kept`` first columns."""
        lines = [[_shorten(show(cell)) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
        panels = [list(range(min(kept + 1, len(widths))))]
        for at in range(kept + 1, len(widths)):
            if width and sum(widths[column] + 2 for column in panels[-1]) + widths[at] > width:
                panels.append(list(range(kept)))
            panels[-1].append(at)

        def pad(cell: str, at: int) -> str:
            space = " " * (widths[at] - _width(cell))
            return cell + space if at in self.left else space + cell

        return "\n\n".join(
            "\n".join("  ".join(pad(line[at], at) for at in panel).rstrip() for line in lines)
            for panel in panels
        )

    def html(self) -> str:
        """Return the grid as an HTML table."""

        def line(cells: Sequence[Any], tag: str) -> str:
            sides = ("left" if at in self.left else "right" for at in range(len(cells)))
            parts = (
                f'<{tag} style="text-align:{side}">{escape(show(cell))}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )
            return f"<tr>{''.join(parts)}</tr>"

        body = "".join(line(row, "td") for row in self.rows)
        return f"<table><thead>{line(self.header, 'th')}</thead><tbody>{body}</tbody></table>"


def page_text(sentences: Sequence[str], grids: Mapping[str, Grid], width: int = 100) -> str:
    """Lay out some sentences, then grids under their headings, for a terminal."""
    words = "\n".join(fill(show(line), width, subsequent_indent="  ") for line in sentences)
    return "\n\n".join([words, *(f"{name}\n{grid.text(width)}" for name, grid in grids.items())])


def page_html(sentences: Sequence[str], grids: Mapping[str, Grid]) -> str:
    """Lay out the same for a notebook, which is not to read dollar signs as mathematics."""
    words = "".join(f"<p>{escape(show(line))}</p>" for line in sentences)
    tables = "".join(f"<h4>{escape(name)}</h4>{grid.html()}" for name, grid in grids.items())
    return f'<div class="tex2jax_ignore mathjax_ignore">{words}{tables}</div>'


def show(value: Any, digits: int = 4) -> str:
    r"""Spell a value: a float to ``digits`` figures, and text with its control codes disarmed.

    >>> show(183512.34), show(0.123456), show(None), show("a\x1b[2J")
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


def _shorten(text: str) -> str:
    half = _LONGEST // 2 - 1
    return text if len(text) <= _LONGEST else f"{text[:half]}..{text[-half:]}"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if combining(sign) else 1 + (east_asian_width(sign) in "WF") for sign in text)
