"""Show why each adjustment of a grid is what it is: its rate, and what makes that rate vary."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
from scipy.special import exprel

from nearkin._utils.display import printable
from nearkin._utils.errors import counted, listing
from nearkin._utils.typing import Floats
from nearkin.auto.head import AutoHead
from nearkin.explain.amounts import FigureFormat
from nearkin.explain.export import Record
from nearkin.report.features import Feature
from nearkin.report.grid_model import Cell
from nearkin.report.grid_wording import GridWording
from nearkin.table.differences import DAYS
from nearkin.table.units import unit_in_name

_EVEN = 0.03  # rates that differ by less than this share count as one


class FeatureRates(NamedTuple):
    """The rates of one row of a grid: a cell for each comparable, their unit, and their cause."""

    cells: list[Cell]
    unit: str
    sentence: str


class AdjustmentBasis:
    """Works out the rates behind the adjustments of one explanation's grids."""

    def __init__(self, words: GridWording) -> None:
        self.words, self.encoder = words, words.explanation.model.encoder_
        head = words.explanation.model.snapshot().head
        self.head = head if isinstance(head, AutoHead) else None
        self.link = self.head.parameters.gam.link if self.head else None

    def introduction(self) -> str:
        """Return what holds for all the adjustments."""
        assert self.head is not None
        noun, n_rows = self.words.noun, self.words.explanation.model.training_set_.n_rows
        sentences = [f"Rates were learned from {counted(n_rows, noun)}, each with all else equal."]
        if self.link == "log":
            outcome = "price" if self.words.is_price else "value"
            sentences.append(
                f"They are percentages of a comparable's own {outcome}, so the same "
                "difference is worth more where that is higher."
            )
        elif self.link == "softmax":
            sentences.append(
                "They multiply the odds, so the same difference is worth most points where a "
                "comparable's chances were even."
            )
        if self.head.parameters.hyperparameters.ridge < np.inf:
            sentences.append(f"They were then fitted to the {noun}s nearest {self.words.subject}.")
        sentences += [
            f"{listing(group)} move together, so read their adjustments as one."
            for group in self.head.duplicates
        ]
        if self.link != "softmax":
            sentences.append("An adjustment is the difference times the rate after the @.")
            sentences.append("A range means that the rate changes with the value.")
        return " ".join(sentences)

    def rates(
        self, feature: Feature, record: Record, amounts: Floats, net: Floats, form: FigureFormat
    ) -> FeatureRates | None:
        """Return the rates that give a row's ``amounts``; None unless it holds numbers or dates.

        ``net`` is the sum of each comparable's learned adjustments.
        """
        if self.head is None or self.link == "softmax" or feature.kind not in ("number", "date"):
            return None
        values = _numbers([record, *record["neighbours"]], feature)
        with np.errstate(divide="ignore", invalid="ignore"):
            rates = amounts / (values[0] - values[1:])
        known = np.isfinite(rates) & (abs(amounts) >= 0.5 * 10.0**-form.decimals)
        if not known.any():
            return None
        name, unit = feature.sources[0], "month"
        if feature.kind == "number":
            unit = self.encoder.field(name).parameters.get("unit") or unit_in_name(name, values)
        form = form.sized_for((10 * rates[known]).tolist())
        if form.is_money and form.decimals == 0 and np.median(abs(rates[known])) < 100:
            form = form._replace(decimals=2)
        cells = [Cell.of(form, rate) for rate in np.where(known, rates, np.nan).tolist()]
        if not (given := record.get("user_rates", {}).get(name, "only")).startswith("only"):
            return FeatureRates(cells, unit, f"{given}, set by the preparer")
        if self.link == "log":  # undo the sharing out of the compounded percentages
            own = np.array([line["target"] for line in record["neighbours"]], float)
            with np.errstate(divide="ignore", invalid="ignore"):
                rates = 100 * rates / (own * exprel(np.log1p(net / own)))
        return FeatureRates(cells, unit, self._sentence(name, rates[known], unit, form))

    def _sentence(self, name: str, rates: Floats, unit: str, form: FigureFormat) -> str:
        assert self.head is not None

        def spell(rate: float) -> str:
            if self.link != "log":
                return form.text(rate)
            digits = np.format_float_positional(rate, 2, fractional=False, trim="-")
            return printable(digits).replace("-", "\u2212") + "%"

        ends = spell(rates.min()), spell(rates.max())
        if np.ptp(rates) <= _EVEN * abs(rates).max() or ends[0] == ends[1]:
            return f"{spell(float(np.median(rates)))} per {unit}"
        cause = ""
        if partners := self.head.terms.partners(name):
            partners = ["the location" if one == "place" else one for one in partners]
            cause = f", as it depends on {listing(partners, 3)}"
        return f"{ends[0]} to {ends[1]} per {unit}{cause}"


def _numbers(records: Sequence[Record], feature: Feature) -> Floats:
    """Return a column's values, with dates in months; NaN for any other."""

    def number(value: object) -> float:
        if isinstance(value, int | float):
            return value if feature.kind == "number" else np.nan
        try:
            moment = datetime.fromisoformat(str(value)).replace(tzinfo=None)
        except ValueError:
            return np.nan
        return (moment - datetime.min) / timedelta(days=DAYS["month"])

    if len(feature.sources) != 1:
        return np.full(len(records), np.nan)
    return np.array([number(record["values"].get(feature.sources[0])) for record in records])
