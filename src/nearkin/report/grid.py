"""Turn an explanation into a sales-comparison grid for each case, worded for the user's client.

A model of prices gets the appraiser's words. Any other gets the same grid in neutral ones. For a
classifier the grid adjusts the probability of one class, in percentage points.
"""

import re
from math import atan2, isnan, nan, tau
from typing import Any, NamedTuple

import numpy as np

from nearkin._utils.display import printable, shorten
from nearkin._utils.errors import counted
from nearkin._utils.typing import Floats
from nearkin.explain import Explanation
from nearkin.explain.export import Record
from nearkin.report import site_map
from nearkin.report.amounts import PERCENT, POINTS, AmountFormat
from nearkin.report.features import choose_features, feature_adjustments, feature_cells
from nearkin.report.grid_model import Cell, Comparable, Grid, GridRow, Share
from nearkin.report.privacy import ROW_NUMBER, Privacy
from nearkin.table.places import format_distance, kilometres_apart

MOST_FEATURES = 24

_LONGEST_NAME = 80
_MOST_CLASSES = 4
_MOST_REASONS = 5
_PRICE = re.compile(r"price|sale_?\s?(amount|value)|consideration|market_?\s?value", re.I)
_COMPASS = ("N", "NE", "E", "SE", "S", "SW", "W", "NW")
_BLANK = Cell()
_CLIENT_WORDS = {
    "User's choice. ": "",
    "Only rows where": "Only {noun}s where",
    "A level that no training row has, in:": "No past {noun} has the same",
    "No good neighbour: even the nearest row is unusually far": "No past {noun} is closely similar",
    "so left out of the distance": "so not compared",
    "as a case is not its own evidence": "as nothing is its own comparable",
    "rows asked for": "comparables asked for",
    "training row": "past {noun}",
    ROW_NUMBER: "row",
}


def comparison_grids(
    explanation: Explanation,
    show_emails: bool = False,
    *,
    currency: str | None = None,
    most_features: int | None = MOST_FEATURES,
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
    privacy : Privacy, optional
        What may be shown. By default one identifier, and an address or a name.
    """
    privacy = privacy or Privacy.of(explanation.model, show_emails, with_heading=True)
    builder = _GridBuilder(explanation, privacy, currency, most_features)
    records = map(privacy.record, explanation.to_dict())
    return [builder.grid(at, record) for at, record in enumerate(records)]


def is_price(explanation: Explanation) -> bool:
    """Say whether the target is named as a price, so that the training rows are sales."""
    names = getattr(explanation.model, "target_names_", ())
    return explanation.classes is None and len(names) == 1 and bool(_PRICE.search(names[0]))


class _Outcome(NamedTuple):
    """The figure that one grid adjusts: a target, or the probability of a class.

    Attributes
    ----------
    position : int
        Its place among the explanation's outputs.
    amount, change : AmountFormat
        The formats of the figure and of an adjustment to it.
    adjusted_label, total_label : str
    """

    position: int
    amount: AmountFormat
    change: AmountFormat
    adjusted_label: str
    total_label: str


class _GridBuilder:
    """Holds what the grids of one explanation share."""

    def __init__(
        self, explanation: Explanation, privacy: Privacy, currency: str | None, most: int | None
    ) -> None:
        self.explanation, self.privacy = explanation, privacy
        self.metadata: dict[str, Any] = getattr(explanation.model, "metadata_", {})
        self.targets = list(getattr(explanation.model, "target_names_", ()))
        self.target = shorten(self.targets[0], _LONGEST_NAME) if self.targets else ""
        self.has_answer = explanation.predictions is not None
        amount = AmountFormat.of(self.metadata, self.targets[0] if self.targets else "")
        self.amount = amount._replace(before=currency, after="") if currency else amount
        self.is_price = is_price(explanation)
        self.noun = "sale" if self.is_price else "case"
        columns = site_map.coordinate_columns(explanation)
        self.features = choose_features(explanation, privacy.hidden, columns, most)
        self.places: list[Floats] = []  # of the cases, the lines and the training rows
        if columns:
            tables = explanation.cases, explanation.comparables
            self.places = [site_map.read_degrees(explanation, table, columns) for table in tables]
            self.places.append(site_map.training_degrees(explanation, columns))
        fields = explanation.model.encoder_.schema_.fields.values()
        units = (field.parameters.get("unit", "km") for field in fields if field.kind == "place")
        self.unit = next(units, "km")

    def grid(self, at: int, record: Record) -> Grid:
        """Return the grid of the case at this position."""
        lines = slice(*self.explanation.starts[at : at + 2].tolist())
        listed = record["neighbours"]
        outcome = self._outcome(at, record, lines) if self.has_answer and listed else None
        rows = self._about_rows(at, listed, lines) if listed else []
        if outcome:
            rows += self._sum_rows(at, record, lines, outcome)
        elif listed:
            rows += self._feature_rows(record, [[_BLANK] * len(listed)] * len(self.features))
        title, subtitle = self._names(record)
        label, result, interval, facts = self._answer(record, outcome)
        overrides = record.get("overrides", [])
        comparables = [self._comparable(number, line) for number, line in enumerate(listed, 1)]
        total = (
            _cell(outcome.amount, self.explanation.answers[at, outcome.position])
            if outcome
            else _BLANK
        )
        drawn = None
        if self.places:
            cases, near, others = self.places
            drawn = site_map.lay_out_map(cases[at], near[lines], others, self.unit)
        return Grid(
            number=record["query"],
            title=title,
            subtitle=subtitle,
            subject_label="Subject" if self.is_price else "This case",
            result_label=label,
            result=result,
            interval=interval,
            facts=facts,
            reasons=self._reasons(record, outcome),
            overrides=list(map(self._note, overrides)),
            notes=[self._note(note) for note in record["notes"] if note not in overrides],
            comparables=comparables,
            rows=rows,
            reconciliation=self._reconciliation(at, lines, outcome) if outcome else [],
            total_label=outcome.total_label if outcome else "",
            total=total,
            legend=self._legend(outcome, comparables, bool(record.get("user_rates"))),
            amount=outcome.amount if outcome else self.amount,
            map=drawn,
            others_label=f"Other {self.noun}s",
        )

    def _sentence(self, text: str) -> str:
        return shorten(self.privacy.text(text), 600)

    def _note(self, text: str) -> str:
        """Put one of the explanation's sentences in a client's words."""
        for ours, theirs in _CLIENT_WORDS.items():
            text = text.replace(ours, theirs.format(noun=self.noun))
        return self._sentence(text)

    def _outcome(self, at: int, record: Record, lines: slice) -> _Outcome:
        explanation = self.explanation
        if explanation.classes is None:
            amount = self.amount.sized_for(explanation.targets[lines, 0].tolist())
            if self.is_price:
                return _Outcome(0, amount, amount, "Adjusted price", "Indicated value")
            return _Outcome(0, amount, amount, f"Adjusted {self.target or 'value'}", "Estimate")
        assert explanation.predictions is not None
        event = getattr(explanation.model, "positive_", None)
        event = explanation.predictions[at] if event is None else event
        position = explanation.classes.tolist().index(event)
        name = self._class_name(explanation.outputs[position])
        adjusted = "Score" if explanation.adjustments is None else "Adjusted score"
        total = "Share of the vote for" if explanation.adjustments is None else "Probability of"
        return _Outcome(position, PERCENT, POINTS, f"{adjusted} for {name}", f"{total} {name}")

    def _class_name(self, name: object) -> str:
        return shorten(self.privacy.text(str(name)), _LONGEST_NAME)

    def _names(self, record: Record) -> tuple[str, str]:
        """Return a case's title and subtitle."""
        heading, reference = self._heading(record), self._reference(record)
        number = f"Case {record['query']}"
        if self.privacy.identifier == ROW_NUMBER:  # the rows of another file
            reference = ""
        names = [name for name in (heading, reference, number) if name]
        return names[0], " · ".join(names[1:])

    def _heading(self, record: Record) -> str:
        value = record["values"].get(self.privacy.heading)
        return "" if value is None else shorten(value, _LONGEST_NAME)

    def _reference(self, record: Record) -> str:
        """Return a row's identifier after its column's name, unless that is already its heading."""
        name, value = self.privacy.identifier, record["identifier"]
        if value is None or name == self.privacy.heading:
            return ""
        return shorten(f"{'Row' if name == ROW_NUMBER else name} {value}", _LONGEST_NAME)

    def _comparable(self, number: int, line: Record) -> Comparable:
        return Comparable(
            number,
            line["row"],
            "" if line["identifier"] is None else str(line["identifier"]),
            self._heading(line) or self._reference(line) or f"Row {line['row']}",
            line["weight"] or 0.0,
            line.get("forced", False),
            line.get("reweighted", False),
            line.get("large_adjustment", False),
        )

    def _answer(self, record: Record, outcome: _Outcome | None) -> tuple[str, str, str, list[str]]:
        """Return the result's label, the result, its range and any further facts."""
        if not self.has_answer:
            return "", "", "", []
        answer, level = record["prediction"], f"{100 * record.get('coverage', 0):g}%"
        if outcome is None or answer is None:
            return self.target or "Estimate", "No estimate", "", []
        if "probabilities" in record:
            return self._class_answer(record, outcome, level)
        facts = []
        if isinstance(answer, dict):
            names = self.targets or [f"Value {at}" for at in range(1, len(answer) + 1)]
            pairs = list(zip(names, answer.values(), strict=True))
            facts = [self._sentence(f"{name}: {printable(value)}") for name, value in pairs[1:]]
            answer = nan if pairs[0][1] is None else pairs[0][1]
        spell = outcome.amount.rounded if self.is_price else outcome.amount.text
        interval, ends = "", record.get("interval", [None])
        if None not in ends:
            interval = (
                f"Likely range {spell(ends[0])} to {spell(ends[1])}. "
                f"Such a range holds the actual {'price' if self.is_price else 'value'} "
                f"for {level} of {self.noun}s."
            )
        label = f"Estimated {self.target}" if self.target else "Estimate"
        return outcome.total_label if self.is_price else label, spell(answer), interval, facts

    def _class_answer(
        self, record: Record, outcome: _Outcome, level: str
    ) -> tuple[str, str, str, list[str]]:
        shares = {name: share or 0.0 for name, share in record["probabilities"].items()}
        shown = self.explanation.outputs[outcome.position]
        facts = [f"{outcome.total_label}: {PERCENT.text(shares.pop(shown))}"]
        if len(shares) > 1:
            likely = sorted(filter(shares.get, shares), key=lambda name: -shares[name])
            facts += [
                f"{self._class_name(name)}: {PERCENT.text(shares[name])}"
                for name in likely[:_MOST_CLASSES]
            ]
        possible = [self._class_name(name) for name in record.get("class_set", [])]
        interval = ""
        if len(possible) > 1:
            names = " or ".join(possible[:_MOST_CLASSES]) + " or others" * (
                len(possible) > _MOST_CLASSES
            )
            interval = f"Not clear-cut: at {level} confidence, it could be {names}."
        label = f"Predicted {self.target}" if self.target else "Prediction"
        return label, self._class_name(record["prediction"]), interval, facts

    def _reasons(self, record: Record, outcome: _Outcome | None) -> list[tuple[str, str]]:
        """Return the steps from the typical value to the answer, rounded so that they add up."""
        reasons = record.get("reasons")
        if not reasons or outcome is None or reasons["base"] is None:
            return []
        rows = {name: feature for feature in self.features for name in feature.adjusts}
        largest = [one for one in reasons["columns"] if one["amount"] and one["column"] in rows]
        labels, parts = [f"A typical {self.noun}"], [reasons["base"]]
        for reason in largest[:_MOST_REASONS]:
            feature = rows[reason["column"]]
            label, value = reason["column"], ""
            if feature.kind == "place":
                label = feature.label
            elif feature.sources:
                value = feature_cells(feature, [record], self.metadata)[0].text or "not given"
            labels.append(self._sentence(f"{label}: {value}" if value else label))
            parts.append(reason["amount"])
        if others := sum(one["amount"] or 0 for one in reasons["columns"]) - sum(parts[1:]):
            labels.append("Everything else")
            parts.append(others)
        labels.append(f"What similar {self.noun}s add")
        parts.append(reasons["similar_cases"])
        base, *steps = outcome.amount.round_parts(parts, sum(parts))
        amounts = [outcome.amount.text(base), *map(outcome.change.signed, steps)]
        total = outcome.total_label, outcome.amount.text(sum(parts))
        return [*zip(labels, amounts, strict=True), total]

    def _about_rows(self, at: int, listed: list[Record], lines: slice) -> list[GridRow]:
        """Return the rows that say which each comparable is, and how near."""
        rows: list[tuple[str, Cell, list[Cell]]] = []
        name = self.privacy.identifier
        if self.privacy.heading and name and name != self.privacy.heading:
            cells = [Cell(shorten(printable(line["identifier"]), _LONGEST_NAME)) for line in listed]
            rows.append(("Row in file" if name == ROW_NUMBER else name, _BLANK, cells))
        if self.places:
            cells = _proximities(self.places[0][at], self.places[1][lines], self.unit)
            rows.append(("Distance away", _BLANK, cells))
        distances = self.explanation.distances[lines].tolist()
        form = AmountFormat().sized_for(distances)
        form = form._replace(decimals=max(form.decimals - 2, 0))
        rows.append(("Dissimilarity", _BLANK, [_cell(form, value) for value in distances]))
        return [GridRow("about", *row, [_BLANK] * len(listed)) for row in rows]

    def _feature_rows(self, record: Record, amounts: list[list[Cell]]) -> list[GridRow]:
        rows, records = [], [record, *record["neighbours"]]
        for feature, changes in zip(self.features, amounts, strict=True):
            subject, *values = feature_cells(feature, records, self.metadata)
            label = shorten(self.privacy.text(feature.label), _LONGEST_NAME)
            if record.get("user_rates", {}).keys() & set(feature.adjusts):
                label += " ◆"
            rows.append(GridRow("feature", label, subject, values, changes))
        return rows

    def _sum_rows(self, at: int, record: Record, lines: slice, outcome: _Outcome) -> list[GridRow]:
        """Return the rows from each comparable's own outcome down to its weight."""
        explanation, listed = self.explanation, record["neighbours"]
        position, amount, change = outcome.position, outcome.amount, outcome.change
        own = explanation.targets[lines, position]
        adjusted = explanation.adjusted[lines, position]
        blanks, names = [_BLANK] * len(listed), explanation.adjustment_names
        classes = blanks
        if explanation.classes is not None:
            classes = [Cell(self._class_name(line["target"])) for line in listed]
        label = self.target or ("Actual value" if explanation.classes is None else "Actual class")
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
            Cell(change.text(text), value, change.excel())
            for value, text in zip(gross.tolist(), np.abs(shown).sum(1).tolist(), strict=True)
        ]
        answer = _cell(amount, explanation.answers[at, position])
        return [
            *rows,
            GridRow(
                "net", "Net adjustment", _BLANK, net_shares, _changes(change, net, shown_net, True)
            ),
            GridRow("gross", "Gross adjustment", _BLANK, gross_shares, gross_cells),
            GridRow("adjusted", outcome.adjusted_label, answer, blanks, _cells(amount, adjusted)),
            weights,
        ]

    def _reconciliation(self, at: int, lines: slice, outcome: _Outcome) -> list[Share]:
        """Return the groups whose weighted means add up to the answer."""
        explanation, position, amount = self.explanation, outcome.position, outcome.amount
        count, rest = lines.stop - lines.start, explanation.rest
        label = f"Comparables 1 to {count}" if count > 1 else "Comparable 1"
        added = explanation.contributions[lines, position].sum()
        groups: list[tuple[Any, ...]] = [("listed", label, explanation.weights[lines].sum(), added)]
        if rest.rows[at]:
            label = counted(int(rest.rows[at]), f"less similar {self.noun}")
            groups.append(("rest", label, rest.weights[at], rest.contributions[at, position]))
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
                _cell(amount, part / weight if weight else 0.0),
                _cell(PERCENT, weight)._replace(text=PERCENT.text(shown_weights[row])),
                _cell(amount, part)._replace(text=amount.text(shown_parts[row])),
            )
            for row, (group, label, weight, part) in enumerate(groups)
        ]

    def _legend(
        self, outcome: _Outcome | None, comparables: list[Comparable], own_rates: bool
    ) -> list[str]:
        if not comparables:
            return []
        legend = ["Dissimilarity sums up all the differences: 0 is an exact match."]
        subject = "the subject" if self.is_price else "this case"
        if outcome and self.explanation.classes is not None:
            name = self._class_name(self.explanation.outputs[outcome.position])
            legend.append(f"A comparable scores 100% if it was {name}, and 0% if not.")
        if outcome and self.explanation.adjustments is not None:
            legend.append(f"An adjustment allows for one way in which it differs from {subject}.")
            if self.explanation.classes is not None:
                legend.append(
                    "A score may lie outside 0 to 100%; only their average is a probability."
                )
        if any(one.large_adjustment for one in comparables):
            legend.append("▲ Adjusted by more than the guideline of 15% net or 25% gross.")
        if own_rates or any(one.forced or one.reweighted for one in comparables):
            legend.append("◆ Set by the preparer.")
        return legend


def _cell(form: AmountFormat, value: float) -> Cell:
    return Cell(form.text(value), float(value), form.excel()) if np.isfinite(value) else _BLANK


def _cells(form: AmountFormat, values: Floats) -> list[Cell]:
    return [_cell(form, value) for value in values.tolist()]


def _changes(form: AmountFormat, exact: Floats, shown: Floats, zero: bool = False) -> list[Cell]:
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
