"""Lay an explanation out for people.

`page_of` makes a `Page` from one query's plain record. The terminal and notebooks both display
that page. The page for a client is made by `nearkin.report.grid`.
"""

from collections import Counter
from collections.abc import Sequence
from html import escape
from textwrap import fill
from typing import TYPE_CHECKING, Any, NamedTuple

from nearkin._utils.display import DisplayTable, as_given, notebook_html, printable
from nearkin._utils.errors import counted
from nearkin.explain.export import Record
from nearkin.explain.overrides import MOST_GROSS_PERCENT, MOST_NET_PERCENT
from nearkin.explain.reasons import reasons_table
from nearkin.explain.words import describe_words
from nearkin.table.kinds.place import KM_PER_UNIT
from nearkin.table.places import format_distance

if TYPE_CHECKING:
    from nearkin.explain.explanation import Explanation

_MOST_OUTPUTS = 6
_LONGEST_WITH_WORDS = 120
# The columns of a regressor's sum, and the field of a line's record that each shows.
_VALUE_HEADINGS = {
    "target": "target",
    "net": "net_adjustment_percent",
    "gross": "gross_adjustment_percent",
    "adjusted": "adjusted_target",
    "adds": "contribution",
}
# The flags of a line's record, and the words that mark it.
_MARKS = {"forced": "forced in", "reweighted": "weight set", "large_adjustment": "large"}


class Page(NamedTuple):
    """What is shown of one query.

    Attributes
    ----------
    headline : str
        The case, its prediction and its interval.
    notes : list of str
    lines : DisplayTable or None
        The sum that gives the prediction, with a row for each comparable. None if there are none.
    grid : DisplayTable or None
        The case beside its comparables, with a row for each of the user's columns.
    legend : str
        What the figures in the grid mean.
    reasons : DisplayTable or None
        The way from the typical answer to this one. Only an Auto model has it.
    """

    headline: str
    notes: list[str]
    lines: DisplayTable | None
    grid: DisplayTable | None
    legend: str
    reasons: DisplayTable | None = None


def pages(explanation: "Explanation", columns: int | None = 12) -> list[Page]:
    """Return a page for each query, its grid cut to the ``columns`` that matter most."""
    encoder = explanation.model.encoder_
    identifiers = encoder.identifiers_
    title = identifiers[0] if identifiers else ""
    return [
        page_of(record, title, explanation.outputs, columns, identifiers, encoder.labels_)
        for record in explanation.to_dict()
    ]


def as_text(
    explanation: "Explanation", queries: int | None, columns: int | None, width: int
) -> str:
    """Lay the first ``queries`` out for a terminal."""
    parts = []
    for page in pages(explanation[:queries], columns):
        sentences = [
            fill(printable(line), width, subsequent_indent="  ")
            for line in (page.headline, *page.notes)
        ]
        if page.reasons:
            parts += [sentences.pop(0), page.reasons.text(width)]
        parts.append("\n".join(sentences))
        if page.lines and page.grid:
            parts += [page.lines.text(width), page.grid.text(width, repeated=2), page.legend]
    return "\n\n".join(filter(None, [*parts, _more(explanation, queries)]))


def as_html(explanation: "Explanation", queries: int | None, columns: int | None) -> str:
    """Lay the first ``queries`` out for a notebook."""
    parts = []
    for page in pages(explanation[:queries], columns):
        parts.append(f"<p><strong>{escape(printable(page.headline))}</strong></p>")
        parts += [page.reasons.html()] if page.reasons else []
        parts += [f"<p>{escape(printable(note))}</p>" for note in page.notes]
        if page.lines and page.grid:
            parts += [page.lines.html(), page.grid.html(), f"<p>{escape(page.legend)}</p>"]
    return notebook_html("".join([*parts, _more(explanation, queries)]))


def _more(explanation: "Explanation", shown: int | None) -> str:
    if shown is None or len(explanation) <= shown:
        return "" if len(explanation) else "No queries."
    return f"And {len(explanation) - shown:,} more: pick one with [i], or use to_frame()."


def page_of(
    record: Record,
    title: str,
    outputs: list[str],
    columns: int | None,
    identifiers: Sequence[str] = (),
    labels: Sequence[str] = (),
) -> Page:
    """Return one query's page. ``title`` labels its comparables.

    The case itself is named by that column too or, if it lacks it, by another of ``identifiers``.
    The columns in ``labels`` head the grid, however many others it shows.
    """
    names = [title, *identifiers]
    notes = [f"* {note}" for note in record["notes"]]
    if not record["neighbours"]:
        return Page(_headline(record, names), notes, None, None, "")
    line = record["neighbours"][0]
    legend = "In brackets: the column's share of the distance." if "shares" in line else ""
    if signed := record.get("signed_class"):
        notes.insert(0, _vote_in_steps(record, signed))
        legend += f"\nSigned: what the difference adds to the probability of {printable(signed)}."
    elif line.get("adjustments"):
        legend += " Signed: the adjustment for the difference."
    if any(line["large_adjustment"] for line in record["neighbours"]):
        legend += (
            f"\nLarge: adjusted by over {MOST_NET_PERCENT}% net or {MOST_GROSS_PERCENT}% gross."
        )
    compared = (words for one in record["neighbours"] for words in one.get("words", {}).values())
    if any(describe_words(words)[1] for words in compared):
        legend += "\nIn square brackets: the words behind an adjustment, and which text has them."
    # Of many classes, show those with the most votes.
    if "probabilities" in record:
        votes = record["probabilities"]
        outputs = sorted(
            votes, key=lambda name: (name != str(record["prediction"]), -(votes[name] or 0))
        )
        outputs = [name for name in outputs if votes[name]][:_MOST_OUTPUTS]
    lines = _sum_table(record, title, outputs)
    grid = _comparison_grid(record, title, [signed] if signed else outputs, columns, labels)
    return Page(_headline(record, names), notes, lines, grid, legend, reasons_table(record))


def _vote_in_steps(record: Record, name: str) -> str:
    """Say how a class's share of the neighbours' vote became its probability."""
    raw, final = record["unadjusted_votes"][name], record["probabilities"][name]
    base, counts = record["base_rate"], record["class_counts"]
    adjusted = final
    if base and base["weight"] < 1:
        adjusted = (final - base["contribution"][name]) / (1 - base["weight"])
    text = (
        f"{name} is the class of {counts[name]:,} of the "
        f"{counted(sum(counts.values()), 'neighbour')}, with "
        f"{_percent(raw)} of their weighted vote. Adjusting for how they differ from this case "
        f"adds {100 * (adjusted - raw):+.1f} points"
    )
    if abs(final - adjusted) >= 0.0005:
        text += f", and smoothing towards the base rate {100 * (final - adjusted):+.1f}"
    return f"{text}, which gives a probability of {_percent(final)}."


def _headline(record: Record, identifiers: Sequence[str]) -> str:
    values = record["values"]
    names = (f" ({name} {values[name]})" for name in identifiers if values.get(name) is not None)
    text = f"Case {record['query']}{next(names, '')}"
    if "prediction" not in record:
        return text
    answer = record["prediction"]
    if answer is None or not record["neighbours"]:
        return f"{text}: no prediction"
    if isinstance(answer, dict):
        return f"{text}: " + ", ".join(f"{key} {printable(value)}" for key, value in answer.items())
    if "probabilities" in record:
        share = _percent(record["probabilities"].get(str(answer)))
        adjusted = "unadjusted_votes" in record
        text += f": {answer}, with {f'probability {share}' if adjusted else f'{share} of the vote'}"
        if "threshold" in record:
            text += f" ({record['signed_class']} from {100 * record['threshold']:.3g}% up)"
    else:
        text += f": {printable(answer)}"
    level = f"{100 * record.get('coverage', 0):g}%"
    if record.get("interval") == [None, None]:
        text += f"; no {level} interval can be given"
    elif "interval" in record:
        low, high = ("no limit" if end is None else printable(end) for end in record["interval"])
        text += f"; {level} interval {low} to {high}"
    if "class_set" in record:
        text += f"; {level} set: {', '.join(map(str, record['class_set']))}"
    return text


def _sum_table(record: Record, title: str, outputs: list[str]) -> DisplayTable:
    """Return the sum: a row per comparable, then the rest, the base rate and the total."""
    votes = "probabilities" in record

    def cells(label: str, line: Record) -> dict[str, Any]:
        row = {"": label, "distance": line.get("distance"), "weight": _percent(line["weight"])}
        if votes:
            target = line.get("target")
            row["class"] = None if isinstance(target, dict | None) else str(target)
            return row | {
                f"to {name}": _percent(line["contribution"][name] or None) for name in outputs
            }
        for output in outputs:
            suffix = f" {output}" if len(outputs) > 1 else ""
            for heading, field in _VALUE_HEADINGS.items():
                if field in line:
                    value = _for_output(line[field], output)
                    percent = field.endswith("percent") and value is not None
                    row[heading + suffix] = f"{value:.1f}%" if percent else value
        return row

    rows = [cells(_label(line), line) for line in record["neighbours"]]
    marks = [
        ", ".join(words for flag, words in _MARKS.items() if line[flag])
        for line in record["neighbours"]
    ]
    if any(marks):
        rows = [row | {"note": mark} for row, mark in zip(rows, marks, strict=True)]
    if rest := record["rest"]:
        rows.append(cells(f"{rest['rows']:,} more", rest))
    if record["base_rate"]:
        rows.append(cells("base rate", record["base_rate"]))
    if "prediction" in record:
        total = record["probabilities" if votes else "prediction"]
        rows.append(cells("total", {"weight": 1.0, "contribution": total}))
    header = list(rows[0])
    return DisplayTable([title, *header[1:]], [[row.get(name) for name in header] for row in rows])


def _comparison_grid(
    record: Record, title: str, outputs: list[str], n_columns: int | None, labels: Sequence[str]
) -> DisplayTable:
    """Return the appraiser's grid: a row per column, the case beside its comparables."""
    lines, output = record["neighbours"], outputs[0] if outputs else ""
    shares = [line.get("shares", {}) for line in lines]
    changes = [
        {
            name: _for_output(change, output) or 0.0
            for name, change in line.get("adjustments", {}).items()
        }
        for line in lines
    ]
    relevance: Counter[str] = Counter()
    for parts in (*shares, *changes):
        whole = sum(abs(part or 0) for part in parts.values()) or 1
        relevance.update({name: abs(part or 0) / whole for name, part in parts.items()})
    names = [name for name in {**lines[0]["values"], **relevance} if name != title]
    names.sort(key=lambda name: (name not in labels, -relevance[name]))
    if n_columns is not None:
        n_columns += sum(name in labels for name in names)

    def cell(at: int, text: str, group: list[str]) -> str:
        share = sum(shares[at].get(name) or 0 for name in group)
        change = sum(changes[at].get(name, 0.0) for name in group)
        signed = (
            f"{100 * change:+.1f}%"
            if "probabilities" in record
            else f"{'+' * (change > 0)}{printable(change)}"
        )
        words = lines[at].get("words", {}).get(group[0]) if len(group) == 1 else None
        shared, behind = describe_words(words) if words else ("", "")
        parts = [shared or text, f"({share:.0%})" * (share >= 0.005), signed if change else ""]
        return " ".join(filter(None, [*parts, behind]))

    rows = [
        [
            name,
            _value(record, name),
            *(cell(at, _value(line, name), [name]) for at, line in enumerate(lines)),
        ]
        for name in names[:n_columns]
    ]
    if others := names[len(rows) :]:
        rows.append(
            [f"{len(others)} more", "", *(cell(at, "", others) for at in range(len(lines)))]
        )
    header = [title, "this case", *map(_label, lines)]
    grid = DisplayTable(header, rows, left=range(len(header)))
    return grid._replace(longest=_LONGEST_WITH_WORDS) if "words" in lines[0] else grid


def _value(record: Record, name: str) -> str:
    """Format an original value: in full, and with no separators, as it may be a year."""
    if (apart := record.get("proximity", {}).get(name)) and apart["distance"] is not None:
        return format_distance(apart["distance"] * KM_PER_UNIT[apart["unit"]], apart["unit"])
    if name not in record["values"]:
        return ""
    return as_given(record["values"][name], 24)


def _label(line: Record) -> str:
    return f"row {line['row']}" if line["identifier"] is None else str(line["identifier"])


def _for_output(value: Any, output: str) -> Any:
    return value[output] if isinstance(value, dict) else value


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"
