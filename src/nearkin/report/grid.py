"""Turn an explanation into a sales-comparison grid for each case.

For a classifier, the grid adjusts the probability of one class, in percentage points.
"""

from math import atan2, isnan, nan, tau
from typing import Any

import numpy as np

from nearkin._utils.display import printable, shorten
from nearkin._utils.errors import counted
from nearkin._utils.typing import Floats
from nearkin.explain import Explanation
from nearkin.explain.amounts import PERCENT, FigureFormat
from nearkin.explain.export import Record, records
from nearkin.report import site_map
from nearkin.report.adjustment_basis import AdjustmentBasis
from nearkin.report.features import choose_features, feature_adjustments, feature_cells
from nearkin.report.grid_model import Cell, Comparable, Grid, GridRow, OtherComparable, Share
from nearkin.report.grid_wording import LONGEST_NAME, AdjustedFigure, GridWording
from nearkin.report.others import other_comparables, with_others
from nearkin.report.privacy import Privacy
from nearkin.table.identifiers import FILE_ROW
from nearkin.table.places import format_distance, kilometres_apart

MOST_FEATURES = 24

_COMPASS = ("N", "NE", "E", "SE", "S", "SW", "W", "NW")
_BLANK = Cell()


def comparison_grids(
    explanation: Explanation,
    show_emails: bool = False,
    *,
    currency: str | None = None,
    most_features: int | None = MOST_FEATURES,
    most_others: int = 0,
    numbered: bool = False,
    privacy: Privacy | None = None,
) -> list[Grid]:
    """Return the grid of each case. They all have the same rows, in the same order.

    Parameters
    ----------
    explanation : Explanation
    show_emails : bool, default=False
    currency : str, optional
        The sign to put before amounts. By default the training file's own.
    most_features : int or None, default=24
        How many of the table's columns get a row. None is all.
    most_others : int, default=0
        How many of the comparables that the explanation does not list get a line below the grid.
    numbered : bool, default=False
        Whether each case shows its number in its table, even if it has a name.
    privacy : Privacy, optional
        What may be shown. By default one identifier, and an address or a name.
    """
    privacy = privacy or Privacy.of(explanation.model, show_emails, with_heading=True)
    builder = _GridBuilder(explanation, privacy, currency, most_features, numbered)
    shown = map(privacy.record, records(explanation, privacy.identifier))
    longer = with_others(explanation, most_others) if builder.words.has_answer else None
    return [builder.grid(at, record, longer and longer[at]) for at, record in enumerate(shown)]


class _GridBuilder:
    """Holds what the grids of one explanation share."""

    def __init__(
        self,
        explanation: Explanation,
        privacy: Privacy,
        currency: str | None,
        most: int | None,
        numbered: bool,
    ) -> None:
        self.explanation, self.privacy, self.numbered = explanation, privacy, numbered
        self.words = GridWording(explanation, privacy, currency)
        self.basis = AdjustmentBasis(self.words)
        columns = site_map.coordinate_columns(explanation)
        rowless = {*privacy.hidden, privacy.heading or ""}
        self.features = choose_features(explanation, rowless, columns, most)
        self.all_features = choose_features(explanation, rowless, columns, None)
        self.places: list[Floats] = []  # of the cases, the lines and the training rows
        if columns:
            tables = explanation.cases, explanation.comparables
            self.places = [site_map.read_degrees(explanation, table, columns) for table in tables]
            self.places.append(site_map.training_degrees(explanation, columns))
        fields = explanation.model.encoder_.schema_.fields.values()
        units = (field.parameters.get("unit", "km") for field in fields if field.kind == "place")
        self.unit = next(units, "km")

    def grid(self, at: int, record: Record, longer: Explanation | None) -> Grid:
        """Return the grid of the case at this position; ``longer`` has more of its lines."""
        lines = slice(*self.explanation.starts[at : at + 2].tolist())
        listed = record["neighbours"]
        outcome = (
            self.words.outcome(at, record, lines) if self.words.has_answer and listed else None
        )
        rows = self._about_rows(at, listed, lines) if listed else []
        others: list[OtherComparable] = []
        basis: list[str] = []
        if outcome:
            rows, basis = self._with_rates(
                rows + self._sum_rows(at, record, lines, outcome), record, outcome
            )
            if longer:
                dates = (one for one in self.features if one.kind == "date")
                others = other_comparables(self.words, longer, listed, outcome, next(dates, None))
        elif listed:
            rows += self._feature_rows(record, [[_BLANK] * len(listed)] * len(self.features))
        title, subtitle = self.words.names(record, self.numbered)
        label, result, interval, facts = self.words.answer(record, outcome)
        overrides = record["overrides"]
        comparables = [self._comparable(number, line) for number, line in enumerate(listed, 1)]
        total = (
            Cell.of(outcome.amount, self.explanation.answers[at, outcome.position])
            if outcome
            else _BLANK
        )
        drawn = None
        if self.places:
            cases, near, everywhere = self.places
            drawn = site_map.lay_out_map(cases[at], near[lines], everywhere, self.unit)
        return Grid(
            number=record["query"],
            title=title,
            subtitle=subtitle,
            subject_label="Subject" if self.words.is_price else "This case",
            result_label=label,
            result=result,
            interval=interval,
            facts=facts,
            reasons=self.words.reasons(record, outcome, self.all_features),
            overrides=list(map(self.words.note, overrides)),
            notes=[self.words.note(note) for note in record["notes"] if note not in overrides],
            comparables=comparables,
            rows=rows,
            reconciliation=self._reconciliation(at, lines, outcome, others) if outcome else [],
            total_label=outcome.total_label if outcome else "",
            total=total,
            legend=self.words.legend(
                outcome, [*comparables, *others], bool(record.get("user_rates"))
            ),
            amount=outcome.amount if outcome else self.words.amount,
            map=drawn,
            others_label=f"Other {self.words.noun}s",
            others=others,
            basis=basis,
        )

    def _with_rates(
        self, rows: list[GridRow], record: Record, outcome: AdjustedFigure
    ) -> tuple[list[GridRow], list[str]]:
        """Give the rows their rates, and return the sentences on how those were set."""
        positions = [at for at, row in enumerate(rows) if row.role == "feature"]
        values = [[cell.value or 0.0 for cell in rows[at].amounts] for at in positions]
        if self.basis.head is None or not np.any(values):
            return rows, []
        amounts, given = np.array(values), record.get("user_rates", {})
        is_learned = [given.get(one.label, "only").startswith("only") for one in self.features]
        net, sentences = amounts[is_learned].sum(0), [self.basis.introduction()]
        for at, feature, changes in zip(positions, self.features, amounts, strict=True):
            if rates := self.basis.rates(feature, record, changes, net, outcome.change):
                rows[at] = rows[at]._replace(rates=tuple(rates.cells), unit=rates.unit)
                sentences.append(self.words.sentence(f"{rows[at].label}: {rates.sentence}."))
        return rows, sentences

    def _comparable(self, number: int, line: Record) -> Comparable:
        return Comparable(
            number,
            line["row"],
            "" if line["identifier"] is None else str(line["identifier"]),
            self.words.comparable_name(line),
            line["weight"] or 0.0,
            line["forced"],
            line["reweighted"],
            line["large_adjustment"],
        )

    def _about_rows(self, at: int, listed: list[Record], lines: slice) -> list[GridRow]:
        """Return the rows that say which each comparable is, and how near."""
        rows: list[tuple[str, Cell, list[Cell]]] = []
        name = self.privacy.identifier
        if self.privacy.heading and name and name != self.privacy.heading:
            cells = [Cell(shorten(printable(line["identifier"]), LONGEST_NAME)) for line in listed]
            rows.append(("Row in file" if name == FILE_ROW else name, _BLANK, cells))
        if self.places:
            cells = _proximities(self.places[0][at], self.places[1][lines], self.unit)
            rows.append(("Distance away", _BLANK, cells))
        distances = self.explanation.distances[lines].tolist()
        form = FigureFormat().sized_for(distances)
        form = form._replace(decimals=max(form.decimals - 1, 0))
        rows.append(("Dissimilarity", _BLANK, [Cell.of(form, value) for value in distances]))
        return [GridRow("about", *row, [_BLANK] * len(listed)) for row in rows]

    def _feature_rows(self, record: Record, amounts: list[list[Cell]]) -> list[GridRow]:
        rows, compared = [], [record, *record["neighbours"]]
        for feature, changes in zip(self.features, amounts, strict=True):
            subject, *values = feature_cells(feature, compared, self.words.metadata)
            label = shorten(self.privacy.text(feature.label), LONGEST_NAME)
            if record.get("user_rates", {}).keys() & set(feature.adjusts):
                label += " ◆"
            rows.append(GridRow("feature", label, subject, values, changes))
        return rows

    def _sum_rows(
        self, at: int, record: Record, lines: slice, outcome: AdjustedFigure
    ) -> list[GridRow]:
        """Return the rows from each comparable's own outcome down to its weight."""
        explanation, listed = self.explanation, record["neighbours"]
        position, amount, change = outcome.position, outcome.amount, outcome.change
        own = explanation.targets[lines, position]
        adjusted = explanation.adjusted[lines, position]
        blanks, names = [_BLANK] * len(listed), explanation.adjustment_names
        classes = blanks
        if explanation.classes is not None:
            classes = [Cell(self.words.class_name(line["target"])) for line in listed]
        label = self.words.target or (
            "Actual value" if explanation.classes is None else "Actual class"
        )
        rows = [GridRow("outcome", label, _BLANK, classes, _cells(amount, own))]
        weights = GridRow(
            "weight", "Weight", _BLANK, blanks, _cells(PERCENT, explanation.weights[lines])
        )
        if explanation.adjustments is None:
            return [*rows, *self._feature_rows(record, [blanks] * len(self.features)), weights]

        exact = feature_adjustments(
            self.features, names, explanation.adjustments[lines, :, position]
        )
        net = exact.sum(1)
        # What is printed adds up: the adjustments to the net, and that to the adjusted outcome.
        ends = [[amount.round_parts([end], end)[0] for end in side] for side in (own, adjusted)]
        shown_net = np.subtract(ends[1], ends[0])
        shown = np.array(list(map(change.round_parts, exact.tolist(), shown_net.tolist())))
        rows += self._feature_rows(
            record, [_changes(change, *pair) for pair in zip(exact.T, shown.T, strict=True)]
        )
        gross = np.abs(exact).sum(1)
        net_shares = gross_shares = blanks
        if explanation.classes is None:
            sizes = np.where(own == 0, nan, np.abs(own))
            net_shares = _changes(PERCENT, net / sizes, net / sizes, zero=True)
            gross_shares = _cells(PERCENT, gross / sizes)
        gross_cells = [
            Cell.of(change, value)._replace(text=change.text(text))
            for value, text in zip(gross.tolist(), np.abs(shown).sum(1).tolist(), strict=True)
        ]
        answer = Cell.of(amount, explanation.answers[at, position])
        return [
            *rows,
            GridRow(
                "net", "Net adjustment", _BLANK, net_shares, _changes(change, net, shown_net, True)
            ),
            GridRow("gross", "Gross adjustment", _BLANK, gross_shares, gross_cells),
            GridRow("adjusted", outcome.adjusted_label, answer, blanks, _cells(amount, adjusted)),
            weights,
        ]

    def _reconciliation(
        self, at: int, lines: slice, outcome: AdjustedFigure, others: list[OtherComparable]
    ) -> list[Share]:
        """Return the groups whose weighted means add up to the answer."""
        explanation, position, amount = self.explanation, outcome.position, outcome.amount
        count, rest = lines.stop - lines.start, explanation.rest
        label = f"Comparables 1 to {count}" if count > 1 else "Comparable 1"
        added = explanation.contributions[lines, position].sum()
        groups: list[tuple[Any, ...]] = [("listed", label, explanation.weights[lines].sum(), added)]
        shares = np.array([one.weight.value for one in others], float)
        weight = shares.sum()
        added = shares @ np.array([one.adjusted.value for one in others], float)
        if others:
            label = f"Comparables {count + 1} to {count + len(others)}"
            groups.append(
                ("others", label if others[1:] else f"Comparable {count + 1}", weight, added)
            )
        if n_more := int(rest.rows[at]) - len(others):
            label = counted(n_more, f"less similar {self.words.noun}")
            left = rest.weights[at] - weight, rest.contributions[at, position] - added
            groups.append(("rest", label, *left))
        if explanation.base_weights is not None and explanation.base_rate is not None:
            weight = explanation.base_weights[at]
            if weight:
                added = weight * explanation.base_rate[position]
                groups.append(("base_rate", "Rate among all cases", weight, added))
        _, _, weights, parts = zip(*groups, strict=True)
        shown_weights = PERCENT.round_parts(weights, 1.0)
        shown_parts = amount.round_parts(parts, explanation.answers[at, position])
        return [
            Share(
                group,
                label,
                Cell.of(amount, part / weight if weight else 0.0),
                Cell.of(PERCENT, weight)._replace(text=PERCENT.text(shown_weights[row])),
                Cell.of(amount, part)._replace(text=amount.text(shown_parts[row])),
            )
            for row, (group, label, weight, part) in enumerate(groups)
        ]


def _cells(form: FigureFormat, values: Floats) -> list[Cell]:
    return [Cell.of(form, value) for value in values.tolist()]


def _changes(form: FigureFormat, exact: Floats, shown: Floats, zero: bool = False) -> list[Cell]:
    """Return signed cells. One that rounds to nothing has no text, unless ``zero`` is true."""
    code = form.excel(signed=True)
    return [
        _BLANK if isnan(value) else Cell(form.signed(text) if text or zero else "", value, code)
        for value, text in zip(exact.tolist(), shown.tolist(), strict=True)
    ]


def _proximities(subject: Floats, places: Floats, unit: str) -> list[Cell]:
    """Return how far each place is from the subject, and in which direction."""
    apart = kilometres_apart(np.tile(subject, (len(places), 1)), places)
    cells = []
    for length, (east, north) in zip(apart, site_map.offsets_km(subject, places), strict=True):
        if isnan(length):
            cells.append(_BLANK)
            continue
        direction = _COMPASS[round(8 * atan2(east, north) / tau) % 8] if length >= 0.005 else ""
        cells.append(Cell(f"{format_distance(length, unit)} {direction}".strip()))
    return cells
