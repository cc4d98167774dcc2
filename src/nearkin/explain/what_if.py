"""What if a case were different? The answer with the same comparables, and with new ones.

With the same comparables only the adjustments change, which shows what the difference is worth.
A changed case also has other nearest rows, and those can move its answer either way.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nearkin._utils.display import DisplayTable, as_given, page_html, page_text, printable
from nearkin._utils.errors import counted, listing
from nearkin.explain.amounts import plain_formats
from nearkin.explain.changes import changed_column
from nearkin.explain.export import Record
from nearkin.explain.reasons import explained_outputs
from nearkin.explain.request import ExplanationRequest
from nearkin.table import Table
from nearkin.table.column import for_json

if TYPE_CHECKING:
    from nearkin.explain.explanation import Explanation

_SHOWN_CASES = 5


@dataclass(frozen=True, eq=False, repr=False)
class WhatIf:
    """Some cases before and after a change, as `Explanation.what_if` returns them.

    Print it, show it in a notebook, or call `to_dict`.

    Attributes
    ----------
    before : Explanation
        Of the cases as they are.
    same_comparables : Explanation
        Of the changed cases, from the comparables and weights of ``before``.
    after : Explanation
        Of the changed cases, from their own nearest rows. This is what ``predict`` gives for them.
    columns : tuple of str
        The columns that were changed.

    See Also
    --------
    Explanation.what_if : Returns this.
    """

    before: "Explanation"
    same_comparables: "Explanation"
    after: "Explanation"
    columns: tuple[str, ...]

    def to_dict(self) -> list[Record]:
        """Return plain Python values.

        Returns
        -------
        list of dict
            For each case: its ``changes``; the value, or the probability of one ``class``,
            ``before``, with the ``same_comparables`` and with ``new_comparables``; and which of the
            listed comparables were ``dropped`` and ``added``.
        """
        return self._records(slice(None))

    def _records(self, cases: int | slice) -> list[Record]:
        before, same, after = self.before[cases], self.same_comparables[cases], self.after[cases]
        outputs = explained_outputs(before.model, before.answers)
        cells = {
            name: [list(map(for_json, one.cases[name].display())) for one in (before, after)]
            for name in self.columns
        }
        records = []
        for at, (old, new) in enumerate(zip(before.to_dict(), after.to_dict(), strict=True)):
            rows = [
                {line["row"]: line["identifier"] for line in one["neighbours"]}
                for one in (old, new)
            ]
            dropped, added = (
                [f"row {row}" if name is None else name for row, name in a.items() if row not in b]
                for a, b in (rows, rows[::-1])
            )
            changes = {name: {"from": a[at], "to": b[at]} for name, (a, b) in cells.items()}
            records.append(
                {
                    "query": old["query"],
                    "identifier": old["identifier"],
                    "changes": changes,
                    "class": None if before.classes is None else before.outputs[outputs[at]],
                    "before": for_json(before.answers[at, outputs[at]]),
                    "same_comparables": for_json(same.answers[at, outputs[at]]),
                    "new_comparables": for_json(after.answers[at, outputs[at]]),
                    "listed": len(rows[0]),
                    "dropped": dropped,
                    "added": added,
                    "overrides": old["overrides"],
                }
            )
        return records

    def table(self, case: int = 0) -> DisplayTable:
        """Return one case's three answers, laid out for people.

        Parameters
        ----------
        case : int, default=0
            Its position among the cases.

        Returns
        -------
        DisplayTable
        """
        return _answers_table(self._records(case)[0])

    def to_text(self, queries: int | None = None, width: int = 100) -> str:
        """Lay the cases out for a terminal.

        Parameters
        ----------
        queries : int, optional
            How many to show. By default all.
        width : int, default=100
            The characters in a line.

        Returns
        -------
        str
        """
        parts = []
        for record in self._records(slice(queries)):
            headline, *notes = self._sentences(record)
            notes_text = page_text([f"* {note}" for note in notes], {}, width)
            parts += [page_text([headline], {}, width), _answers_table(record).text(), notes_text]
        return "\n\n".join(parts)

    def _sentences(self, record: Record) -> list[str]:
        """Return a headline, then what explains the two changes."""
        changes = [
            f"{name} goes from {as_given(change['from'])} to {as_given(change['to'])}"
            for name, change in record["changes"].items()
        ]
        name = "" if record["identifier"] is None else f" ({record['identifier']})"
        sentences = [f"Case {record['query']}{name}: what if {', and '.join(changes)}?"]
        if self.before.adjustments is None:
            sentences.append("This model makes no adjustments, so only new comparables can count.")
        else:
            sentences.append("With the same comparables and weights, only the adjustments change.")
        if record["dropped"] or record["added"]:
            gone, new = (listing(map(printable, record[key]), 6) for key in ("dropped", "added"))
            sentences.append(
                f"Other rows are then nearest. Of the {counted(record['listed'], 'listed one')}, "
                f"out: {gone or 'none'}; in: {new or 'none'}."
            )
        else:
            sentences.append("The listed comparables stay the nearest; their weights may change.")
        return [*sentences, *record["overrides"]]

    def __repr__(self) -> str:
        return self.to_text(_SHOWN_CASES)

    def _repr_html_(self) -> str:
        return "".join(
            page_html(self._sentences(record), {"": _answers_table(record)})
            for record in self._records(slice(_SHOWN_CASES))
        )


def what_if(before: "Explanation", changes: Mapping[Any, object]) -> WhatIf:
    """Explain the cases of an explanation again after some changes, under the same overrides."""
    if not isinstance(changes, Mapping) or not changes:
        raise ValueError(f"Give changes such as {{'area': '+250'}}; got {changes!r}.")
    if before.predictions is None:
        raise ValueError("A what-if needs a model that predicts something.")
    old, cases = before.request, before.cases
    if cases.is_sparse:
        raise TypeError("A what-if needs a dense table. Pass X.toarray().")
    columns = {name: cases[name] for name in cases.names}
    named = {cases.names[cases.position(key)]: change for key, change in changes.items()}
    model = before.model.snapshot()
    for name, change in named.items():
        columns[name] = changed_column(model.source.encoder.field(name), columns[name], change)
    new = ExplanationRequest.of(model, Table.of(columns), old.top, old.leave_out)
    request = old._replace(cases=new.cases, queries=new.queries, searched_as=None)
    same, after = (
        before.answering(one)
        for one in (request._replace(searched_as=(old.cases, old.queries)), request)
    )
    return WhatIf(before, same, after, tuple(named))


def _answers_table(record: Record) -> DisplayTable:
    before, name = record["before"], record["class"]
    total, change = plain_formats(name is not None, abs(before or 0))
    rows = [["As it is", "none" if before is None else total.text(before), ""]]
    for key, label in ("same_comparables", "the same"), ("new_comparables", "new"):
        value = record[key]
        answer = "none" if value is None else total.text(value)
        difference = "" if None in (value, before) else change.signed(value - before)
        rows.append([f"Changed, with {label} comparables", answer, difference])
    return DisplayTable(["", "value" if name is None else f"probability of {name}", "change"], rows)
