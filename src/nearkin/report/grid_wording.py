"""Word a comparison grid for the user's client: its names, its answer, its reasons and its notes.

A model of prices gets the appraiser's words. Any other gets neutral ones.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from math import nan
from typing import Any, NamedTuple

from nearkin._utils.display import printable, shorten
from nearkin.explain import Explanation
from nearkin.explain.amounts import PERCENT, POINTS, FigureFormat
from nearkin.explain.export import Record
from nearkin.explain.overrides import MOST_GROSS_PERCENT, MOST_NET_PERCENT
from nearkin.report.features import Feature, feature_cells
from nearkin.report.grid_model import Comparable, OtherComparable
from nearkin.report.privacy import Privacy
from nearkin.table.identifiers import FILE_ROW

LONGEST_NAME = 80
_MOST_CLASSES = 4
_MOST_REASONS = 6
_PRICE = re.compile(r"price|sale_?\s?(amount|value)|consideration|market_?\s?value", re.I)
_REPEATED = "Listed more than once"
_CLIENT_WORDS = {
    "User's choice. ": "",
    "Only rows where": "Only {noun}s where",
    "A level that no training row has, in:": "No past {noun} has the same",
    "No good neighbour: even the nearest row is unusually far": "No past {noun} is closely similar",
    " of the case's": " of {subject}'s",
    "place is within": "the location is within",
    "so left out of the distance": "so not compared",
    "as a case is not its own evidence": "as nothing is its own comparable",
    "rows asked for": "comparables asked for",
    "training row": "past {noun}",
    FILE_ROW: "row",
}


def predicts_price(model: object) -> bool:
    """Say whether a model has one numeric target that is named as a price: its rows are sales."""
    names = list(getattr(model, "target_names_", ()))
    return not hasattr(model, "classes_") and len(names) == 1 and bool(_PRICE.search(names[0]))


class AdjustedFigure(NamedTuple):
    """The figure that one grid adjusts: a target, or the probability of a class.

    Attributes
    ----------
    position : int
        Its place among the explanation's outputs.
    amount, change : FigureFormat
        The formats of the figure and of an adjustment to it.
    adjusted_label, total_label : str
    """

    position: int
    amount: FigureFormat
    change: FigureFormat
    adjusted_label: str
    total_label: str


class GridWording:
    """The words of one explanation's grids. ``currency`` replaces the training file's sign."""

    def __init__(self, explanation: Explanation, privacy: Privacy, currency: str | None) -> None:
        self.explanation, self.privacy = explanation, privacy
        self.metadata: dict[str, Any] = getattr(explanation.model, "metadata_", {})
        self.targets = list(getattr(explanation.model, "target_names_", ()))
        self.target = shorten(self.targets[0], LONGEST_NAME) if self.targets else ""
        self.has_answer = explanation.predictions is not None
        amount = FigureFormat.of(self.metadata, self.targets[0] if self.targets else "")
        self.amount = amount._replace(before=currency, after="") if currency else amount
        self.is_price = predicts_price(explanation.model)
        self.noun = "sale" if self.is_price else "case"
        self.subject = "the subject" if self.is_price else "this case"

    def sentence(self, text: str) -> str:
        """Return a text as one line, without what privacy hides."""
        return shorten(self.privacy.text(text), 600)

    def note(self, text: str) -> str:
        """Put one of the explanation's sentences in a client's words."""
        if text.startswith(_REPEATED) and any(name in text for name in self.privacy.hidden):
            return "Some comparables are records of the same property or person."
        for ours, theirs in _CLIENT_WORDS.items():
            text = text.replace(ours, theirs.format(noun=self.noun, subject=self.subject))
        return self.sentence(text)

    def outcome(self, at: int, record: Record, lines: slice) -> AdjustedFigure:
        """Return what the grid of the case at this position adjusts."""
        explanation = self.explanation
        if explanation.classes is None:
            own = explanation.targets[lines, 0]
            amount = self.amount.sized_for(own.tolist())
            if self.is_price and (own >= 100).all() and not (own % 1).any():
                amount = amount._replace(decimals=0)
            if self.is_price:
                return AdjustedFigure(0, amount, amount, "Adjusted price", "Indicated value")
            return AdjustedFigure(
                0, amount, amount, f"Adjusted {self.target or 'value'}", "Estimate"
            )
        assert explanation.predictions is not None
        event = getattr(explanation.model, "positive_", None)
        event = explanation.predictions[at] if event is None else event
        position = explanation.classes.tolist().index(event)
        name = self.class_name(explanation.outputs[position])
        adjusted = "Score" if explanation.adjustments is None else "Adjusted score"
        total = "Share of the vote for" if explanation.adjustments is None else "Probability of"
        return AdjustedFigure(
            position, PERCENT, POINTS, f"{adjusted} for {name}", f"{total} {name}"
        )

    def class_name(self, name: object) -> str:
        """Return a class as the page names it."""
        return shorten(self.privacy.text(str(name)), LONGEST_NAME)

    def names(self, record: Record, numbered: bool) -> tuple[str, str]:
        """Return a case's title and subtitle; unless ``numbered``, with no needless number."""
        heading, reference = self.heading(record), self.reference(record)
        number = f"Case {record['query']}"
        if len(self.explanation) == 1 and not numbered:
            number = "Subject" if self.is_price else "This case"
        if self.privacy.identifier == FILE_ROW:  # the rows of another file
            reference = ""
        names = list(filter(None, [heading, reference, number * numbered])) or [number]
        return names[0], " · ".join(names[1:])

    def comparable_name(self, line: Record) -> str:
        """Return a comparable's address or name, or else its identifier, or else its row."""
        return self.heading(line) or self.reference(line) or f"Row {line['row']}"

    def heading(self, record: Record) -> str:
        """Return a row's address or name, if it has one."""
        value = record["values"].get(self.privacy.heading)
        return "" if value is None else shorten(value, LONGEST_NAME)

    def reference(self, record: Record) -> str:
        """Return a row's identifier after its column's name, unless that is already its heading."""
        name, value = self.privacy.identifier, record["identifier"]
        if value is None or name == self.privacy.heading:
            return ""
        return shorten(f"{'Row' if name == FILE_ROW else name} {value}", LONGEST_NAME)

    def answer(
        self, record: Record, outcome: AdjustedFigure | None
    ) -> tuple[str, str, str, list[str]]:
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
            facts = [self.sentence(f"{name}: {printable(value)}") for name, value in pairs[1:]]
            answer = nan if pairs[0][1] is None else pairs[0][1]
        spell = outcome.amount.rounded if self.is_price else outcome.amount.text
        interval, ends = "", record.get("interval", [None])
        if None not in ends:
            interval = f"Likely range {spell(ends[0])} to {spell(ends[1])}, at {level} confidence"
        label = f"Estimated {self.target}" if self.target else "Estimate"
        return outcome.total_label if self.is_price else label, spell(answer), interval, facts

    def _class_answer(
        self, record: Record, outcome: AdjustedFigure, level: str
    ) -> tuple[str, str, str, list[str]]:
        shares = {name: share or 0.0 for name, share in record["probabilities"].items()}
        shown = self.explanation.outputs[outcome.position]
        facts = [f"{outcome.total_label}: {PERCENT.text(shares.pop(shown))}"]
        if len(shares) > 1:
            likely = sorted(filter(shares.get, shares), key=lambda name: -shares[name])
            facts += [
                f"{self.class_name(name)}: {PERCENT.text(shares[name])}"
                for name in likely[:_MOST_CLASSES]
            ]
        if record.get("threshold") is not None:
            facts.append(f"Cut-off: {PERCENT.text(record['threshold'])}")
        if counts := record.get("class_counts"):
            facts.append(
                f"{counts[shown]:,} of {sum(counts.values()):,} similar cases were "
                f"{self.class_name(shown)}"
            )
        possible = [self.class_name(name) for name in record.get("class_set", [])]
        interval = ""
        if len(possible) > 1:
            names = " or ".join(possible[:_MOST_CLASSES]) + " or others" * (
                len(possible) > _MOST_CLASSES
            )
            interval = f"Not clear-cut: at {level} confidence, it could be {names}."
        label = f"Predicted {self.target}" if self.target else "Prediction"
        return label, self.class_name(record["prediction"]), interval, facts

    def reasons(
        self, record: Record, outcome: AdjustedFigure | None, features: Sequence[Feature]
    ) -> list[tuple[str, str]]:
        """Return the steps from the typical value to the answer, rounded so that they add up."""
        reasons = record.get("reasons")
        if not reasons or outcome is None or reasons["base"] is None:
            return []
        rows = {name: feature for feature in features for name in feature.adjusts}
        effects: dict[Feature, float] = defaultdict(float)  # a date's season counts with the date
        for one in reasons["columns"]:
            if one["amount"] and one["column"] in rows:
                effects[rows[one["column"]]] += one["amount"]
        partners = {one["column"]: one.get("with") for one in reasons["columns"]}
        labels, parts = [f"A typical {self.noun}"], [reasons["base"]]
        for feature in sorted(effects, key=lambda one: -abs(effects[one]))[:_MOST_REASONS]:
            label = feature.label
            if feature.sources and feature.kind not in ("place", "text", "vector"):
                (cell,) = feature_cells(feature, [record], self.metadata)
                label += f": {cell.text or 'not given'}"
            if partner := next(filter(None, map(partners.get, feature.adjusts)), None):
                label += f" (given {rows[partner].label if partner in rows else partner})"
            labels.append(self.sentence(label))
            parts.append(effects[feature])
        others = sum(one["amount"] or 0 for one in reasons["columns"]) - sum(parts[1:])
        if outcome.change.is_visible(others):
            labels.append("Everything else")
            parts.append(others)
            others = 0.0
        labels.append(f"Evidence of similar {self.noun}s")
        parts.append(reasons["similar_cases"] + others)
        base, *steps = outcome.amount.round_parts(parts, sum(parts))
        amounts = [outcome.amount.text(base), *map(outcome.change.signed, steps)]
        total = outcome.total_label, outcome.amount.text(sum(parts))
        return [*zip(labels, amounts, strict=True), total]

    def legend(
        self,
        outcome: AdjustedFigure | None,
        comparables: Sequence[Comparable | OtherComparable],
        own_rates: bool,
    ) -> list[str]:
        """Return the sentences that say how to read the grid."""
        if not comparables:
            return []
        legend = ["Dissimilarity sums up all the differences: 0 is an exact match."]
        if outcome and self.explanation.classes is not None:
            name = self.class_name(self.explanation.outputs[outcome.position])
            legend.append(f"A comparable scores 100% if it was {name}, and 0% if not.")
        if outcome and self.explanation.adjustments is not None:
            legend.append(f"An adjustment allows for one difference from {self.subject}.")
            if self.explanation.classes is not None:
                legend.append(
                    "A score may lie outside 0 to 100%; only their average is a probability."
                )
        if any(one.large_adjustment for one in comparables):
            legend.append(
                f"▲\u00a0Adjusted by more than the guideline of {MOST_NET_PERCENT:g}% net or "
                f"{MOST_GROSS_PERCENT:g}% gross."
            )
        if own_rates or any(
            isinstance(one, Comparable) and (one.forced or one.reweighted) for one in comparables
        ):
            legend.append("◆\u00a0Set by the preparer.")
        return legend
