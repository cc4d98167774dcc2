"""Summarise an additive model's curves as `Rates`, on a sample of the training rows.

A number's rate is the least-squares slope of its curve over those rows, and a category's is its
difference from the commonest. The margins are those of a linear model with the same columns and the
additive model's residuals, so they widen where columns move together. A weak prior keeps them
finite where one column repeats another.

Everything is worked out on the scale of the scores, for one output, and converted at the end.
"""

from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.special import expit, logit

from nearkin._utils.errors import listing
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.auto.duplicates import duplicate_groups
from nearkin.auto.fit import MOST_ROWS
from nearkin.auto.gross_errors import residual_limit, winsorise
from nearkin.auto.head import AutoHead
from nearkin.auto.rate_settings import column_sources, sample_rows
from nearkin.auto.rate_shapes import describe_shape
from nearkin.auto.rates import Rate, Rates, brief, reading_notes
from nearkin.auto.reasons import typical_value
from nearkin.auto.user_rates import UserRate
from nearkin.core.source import NeighborSource
from nearkin.explain.amounts import rounded_like, signed
from nearkin.table.column import to_dates
from nearkin.table.column_map import ColumnSpan
from nearkin.table.differences import DAYS
from nearkin.table.fields import CATEGORIES, Field
from nearkin.table.units import unit_in_name

_Z = 1.96
_TAIL = 0.005
_FEWEST_ROWS = 5  # of a category that gets a rate of its own
_MOST_LEVELS = 60
_NEGLIGIBLE = 0.003  # of the deviation of the scores
_NOTABLE = 0.2  # of the deviation of a column's term
_STRAIGHT = 0.95  # the share of a curve's variance that its line explains
_NOTABLE_BEND = 0.02  # of the deviation of the scores
# Each unit serves a column that spans fewer days than this.
_TIME_UNITS = {"minute": 0.1, "hour": 3, "day": 90, "month": 3650, "year": np.inf}
_AVERAGED_ROWS = 250
_CURVE_POINTS = 60
_LEAST_PROBABILITY = 1e-6
_TEXT_OVERLAPS = (
    "where its words repeat another column, it takes over part of that column's rate. For rates "
    "that stand alone, fit without it"
)
_NO_RATES = "No rates were learned: the comparables predicted best without them."


class _Sampled(NamedTuple):
    """One of the user's columns in the sample.

    ``values`` are numbers, days or the categories' numbers, with NaN for missing; they are None for
    a kind that has no single value. ``term`` is all that it adds to each row's score. ``trend`` is
    what that value adds on average over the other columns, without a season. ``design`` is the
    column's part of the linear model: an indicator for each of ``levels``, or else one standardised
    column, of which a unit is ``deviation``.
    """

    field: Field
    values: Floats | None
    term: Floats
    trend: Floats
    levels: Ints
    design: sparse.csr_array
    deviation: float
    user_rate: UserRate | None


def estimate_rates(head: AutoHead, source: NeighborSource, output: int) -> Rates:
    """Return the rates of a model's value, or of the class with the code ``output``."""
    return _RateEstimator(head, source, output).rates()


class _RateEstimator:
    def __init__(self, head: AutoHead, source: NeighborSource, output: int) -> None:
        self.parameters, self.link = head.parameters, head.parameters.gam.link
        self.encoder, rows = source.encoder, sample_rows(source.n_rows)
        self.points, self.row_factor = source.as_queries().take(rows), source.n_rows / len(rows)
        self.terms = head.terms
        typical = typical_value(head.adjuster, self.terms)
        self.typical, self.class_name = float(typical[output]), None
        aggregator, numbers = source.aggregator_for(head.aggregator, rows)
        actual, gam = aggregator.outcomes(numbers)[:, output], head.parameters.gam
        fitted = gam.on_adjustment_scale(gam.scores(self.points))[:, output]
        self.contrast, self.weights = np.ones(1), np.ones(len(rows))
        if head.vote is not None:  # one class against the rest
            self.class_name = str(head.vote.classes[output])
            self.contrast = -typical / ((1 - self.typical) or 1)
            self.contrast[output] = 1
            fitted = fitted.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
            self.scores, self.weights = logit(fitted), fitted * (1 - fitted)
        self.residuals = (np.log(actual) if self.link == "log" else actual) - fitted
        if head.vote is None:
            deviations = self.residuals - np.median(self.residuals)
            self.residuals += winsorise(deviations, residual_limit(deviations)) - deviations
        self.learned_factor = min(source.n_rows, MOST_ROWS) / len(rows)

    def rates(self) -> Rates:
        terms = self.terms.at(self.points) @ self.contrast
        given = {rate.name: rate for rate in self.parameters.user_rates}
        self.deviation = float(terms.sum(1).std())
        sizes, least = terms.std(0), _NEGLIGIBLE * self.deviation
        columns = [
            self._sample(name, terms[:, at], given.get(name))
            for at in np.argsort(-sizes, kind="stable")
            if (name := self.terms.names[at]) in given or sizes[at] > least
        ]
        if not columns:
            return Rates({}, self.typical, self.class_name, [_NO_RATES])
        found = map(self._rate, columns, *self._linear_model(columns))
        rates = {rate.column: rate for rate in sorted(found, key=lambda one: one.source != "user")}
        duplicates = self._duplicates(rates)
        mentioned = {*rates, *chain(*duplicates)}
        others = [name for name in self.encoder.names_ if name not in mentioned]
        strength = self.parameters.hyperparameters.strength if sizes.any() else 1.0
        notes = reading_notes(self.typical, self.class_name, self.link, strength, others)
        notes += [
            f"{listing(group)} move together. One's rate may stand for the others', or offset "
            "them, so read them as one."
            for group in duplicates
        ]
        if self.parameters.hyperparameters.ridge < np.inf:
            notes.append("Each case's own comparables then raise or lower the learned rates.")
        return Rates(rates, self.typical, self.class_name, notes)

    def _duplicates(self, rates: dict[str, Rate]) -> list[list[str]]:
        """Return the groups of number columns that say much the same, if one has a rate."""
        columns = self.encoder.column_map_
        numbers = {
            name: columns.span(name).values(self.points)[:, 0].astype(float)
            for name in dict.fromkeys([*rates, *columns.names])
            if self.encoder.field(name).kind == "number"
        }
        return [group for group in duplicate_groups(numbers) if group[0] in rates]

    def _sample(self, name: str, term: Floats, user_rate: UserRate | None) -> _Sampled:
        field, span = self.encoder.field(name), self.encoder.column_map_.span(name)
        values, trend, levels = None, term, np.empty(0, np.int64)
        if field.kind in ("number", "date", "duration", *CATEGORIES):
            values = span.values(self.points)[:, 0].astype(float)
            trend = self._partial_dependence(span, values, field.kind in CATEGORIES)
        if values is not None and field.kind in CATEGORIES:
            if span.block == "numbers":
                order = np.argsort(numbers := field.level_numbers())
                values = np.interp(values, numbers[order], order).round()
            values[values < 0] = np.nan
            known = np.flatnonzero(np.isfinite(values))
            counts = np.bincount(values[known].astype(int), minlength=len(field.levels))
            levels = np.argsort(-counts, kind="stable")[: min(_MOST_LEVELS, (counts > 0).sum())]
            design = sparse.csr_array((values[:, None] == levels).astype(float))
            return _Sampled(field, values, term, trend, levels, design, 1.0, user_rate)
        line = term
        if values is not None and np.isfinite(values).any():
            line = values.clip(*_central_range(values))
        line = np.nan_to_num(line - np.nanmean(line))
        deviation = float(line.std()) or 1.0
        design = sparse.csr_array(line[:, None] / deviation)
        return _Sampled(field, values, term, trend, levels, design, deviation, user_rate)

    def _partial_dependence(self, span: ColumnSpan, values: Floats, is_category: bool) -> Floats:
        """Return a column's plain curve at each row, plus the mean of its pairs at that value."""
        gam, total = self.parameters.gam, np.zeros(len(values))
        reads_it = gam.basis.sources == column_sources(self.encoder.column_map_, span)[0]
        if not reads_it.any():
            return total
        plain = int(gam.basis.parents[reads_it.argmax(), 0])
        total += gam.term(self.points, plain) @ self.contrast
        is_parent = gam.basis.parents == plain
        pairs = np.flatnonzero(is_parent.any(1) & ~is_parent.all(1))
        grid = np.unique(values[np.isfinite(values)])
        if not len(pairs) or not len(grid):
            return total
        if not is_category:
            grid = grid[np.unique(np.linspace(0, len(grid) - 1, _CURVE_POINTS).astype(int))]
        rows = np.arange(0, len(values), len(values) // _AVERAGED_ROWS + 1)
        points = self.points.take(np.tile(rows, len(grid)))
        block = np.array(getattr(points, span.block), float if span.block == "numbers" else None)
        block[:, span.in_block.start] = np.repeat(grid, len(rows))
        points = points._replace(**{span.block: block})
        terms = np.sum([gam.term(points, int(pair)) @ self.contrast for pair in pairs], 0)
        return np.asarray(total + np.interp(values, grid, terms.reshape(len(grid), -1).mean(1)))

    def _linear_model(self, columns: list[_Sampled]) -> tuple[list[Floats], list[Floats]]:
        """Regress the residuals on the columns; return each one's coefficients and covariance."""
        constant = sparse.csr_array(np.ones((len(self.residuals), 1)))
        design = sparse.hstack([*(column.design for column in columns), constant], "csr")
        sizes = [column.design.shape[1] for column in columns]
        noise = 1.0 if self.class_name is not None else float(np.mean(self.residuals**2)) or 1e-300
        priors = [
            4 * column.term.var() / noise + (10 if column.user_rate else 0.25) for column in columns
        ]
        penalties = np.diag(1 / np.repeat([*priors, 1e6], [*sizes, 1]))

        def gram(weights: Floats) -> Floats:
            weighted = sparse.diags_array(weights * self.learned_factor) @ design
            return np.asarray((design.T @ weighted).toarray() + penalties)

        inverse = linalg.inv(gram(self.weights))
        coefficients = inverse @ (design.T @ self.residuals) * self.learned_factor
        covariance = inverse
        if self.class_name is None:  # where errors grow with the value, White's estimate is larger
            squares = (self.residuals - design @ coefficients) ** 2
            weights = np.maximum(squares, squares.mean() / 2) / noise
            covariance = noise * inverse @ gram(weights) @ inverse
        ends = np.cumsum(sizes)
        spans = [slice(end - size, end) for end, size in zip(ends, sizes, strict=True)]
        return [coefficients[span] for span in spans], [covariance[span, span] for span in spans]

    def _amounts(self, changes: Floats | float) -> Floats:
        """Convert changes of the scores to the target's units."""
        if self.class_name is not None:
            return np.asarray(expit(np.add.outer(changes, self.scores)).mean(-1) - self._share)
        return np.asarray(self.typical * np.expm1(changes) if self.link == "log" else changes)

    @property
    def _share(self) -> float:
        return float(expit(self.scores).mean())

    @property
    def _slope_factor(self) -> float:
        """What a small change of the scores is worth in the target's units."""
        if self.class_name is not None:
            return float(self.weights.mean())
        return self.typical if self.link == "log" else 1.0

    def _rate(self, column: _Sampled, coefficients: Floats, covariance: Floats) -> Rate:
        name, given, values = column.field.name, column.user_rate, column.values
        known = np.ones(len(column.term), bool) if values is None else np.isfinite(values)
        rate = Rate(name, "any", rows=round(known.sum() * self.row_factor))
        if values is None or not known.any():
            low, high = self._amounts(np.quantile(column.term, [0.05, 0.95])).tolist()
            rate = rate._replace(per="lowest 5% to highest 5%", amount=high - low)
            if column.field.kind == "text":
                rate = rate._replace(note=_TEXT_OVERLAPS)
            if self.link == "log":
                rate = rate._replace(percent=100 * (high - low) / (self.typical + low))
        elif len(column.levels):
            rate = self._category_rate(rate, column, values, covariance)
        else:
            rate = self._number_rate(rate, column, values, known, float(covariance[0, 0]) ** 0.5)
        if given is None:
            return rate
        if given.direction:
            asked = f"as you asked, it {given.wording}"
            return rate._replace(note="; ".join(filter(None, [asked, rate.note])))
        unit, note = 1.0, given.wording
        if len(column.levels):
            numbers = np.sort(column.field.level_numbers())
            unit = float(np.ptp(numbers)) / max(len(numbers) - 1, 1)
            rate = rate._replace(per=rate.per if len(numbers) == 2 else "per step")
        elif values is not None and known.any():
            unit = 1.0 if column.field.kind == "number" else DAYS[rate.per.removeprefix("per ")]
            factor = self._slope_factor * unit * rate.step
            suggested = coefficients[0] / column.deviation * factor
            slope = self._signed(rounded_like(suggested, (rate.margin or 0) * rate.step))
            margin = self._signed((rate.margin or 0) * rate.step, 2)[1:]
            note += f"; the data alone suggest {slope} ± {margin} {rate.per_step}"
        curve = rate.curve
        if curve is not None:
            to = curve[:, 0] * (unit if column.field.kind == "duration" else 1)
            curve = np.c_[curve[:, 0], given.adjustments(to, given.mean, self.typical)]
        return rate._replace(
            per=rate.per if given.adds else "any",
            amount=unit * (given.amount + given.share * self.typical),
            percent=100 * unit * given.share if given.share else None,
            margin=None,
            source="user",
            note=f"{'your rate is' if given.adds else 'as you asked, it is'} {note}",
            levels=(),
            curve=curve,
            step=1.0,
        )

    def _signed(self, amount: float, digits: int = 3) -> str:
        return signed(float(amount), self.class_name is not None, digits)

    def _number_rate(
        self, rate: Rate, column: _Sampled, values: Floats, known: Mask, error: float
    ) -> Rate:
        low, high = _central_range(values)
        inside = known & (values >= low) & (values <= high)
        order = np.argsort(values[inside], kind="stable")
        x, y, unit, step = values[inside][order], column.trend[inside][order], 1.0, 1.0
        slope, is_time = _slope(x, y), column.field.kind in ("date", "duration")
        if is_time:
            word = next(word for word, most in _TIME_UNITS.items() if high - low < most)
            rate, unit = rate._replace(per=f"per {word}"), DAYS[word]
        else:
            word = column.field.parameters.get("unit") or unit_in_name(column.field.name, x)
            rate = rate._replace(per=f"per {word}")
            round_step = np.floor(np.log10(column.deviation))
            is_small = self.class_name is not None or 0 < abs(slope * self._slope_factor) < 0.01
            if (is_small and round_step > 0) or (round_step < 0 and high - low <= 1 and any(x % 1)):
                step = float(10**round_step)

        def shown(value: float) -> float | str:
            is_date = column.field.kind == "date"
            return str(to_dates(np.floor([value]))[0]) if is_date else float(value / unit)

        factor, notes = self._slope_factor * unit, []
        distinct, firsts = np.unique(x, return_index=True)
        bend = (y - slope * x).var()
        if bend > max((1 - _STRAIGHT) * y.var(), (_NOTABLE_BEND * self.deviation) ** 2):
            notes.append(
                describe_shape(
                    distinct,
                    y[firsts],
                    lambda value: brief(shown(value)),
                    lambda slope: self._signed(slope * factor * step, 2),
                    lambda change: self._signed(change * self._slope_factor, 2),
                )
            )
        others = (column.term - column.trend)[inside]
        if others.std() > _NOTABLE * column.term.std() and column.field.kind == "date":
            swing = self._signed(np.ptp(others) * self._slope_factor, 2)[1:]
            notes.append(f"besides this trend, effects such as the season span {swing}")
        elif others.std() > _NOTABLE * column.term.std():
            partners = listing(self.terms.partners(column.field.name), 3) or "other columns"
            notes.append(f"what it is worth also depends on {partners}")
        picks = np.linspace(0, len(x) - 1, _CURVE_POINTS).astype(int)
        at_values, firsts = np.unique(x[picks], return_index=True)
        return rate._replace(
            amount=slope * factor,
            percent=100 * slope * unit if self.link == "log" else None,
            margin=_Z * error / column.deviation * factor,
            low=shown(low),
            high=shown(high),
            note="; ".join(filter(None, notes)),
            curve=np.c_[
                at_values / (unit if column.field.kind == "duration" else 1),
                self._amounts(y[picks][firsts] - y.mean()),
            ],
            step=step,
        )

    def _category_rate(
        self, rate: Rate, column: _Sampled, values: Floats, covariance: Floats
    ) -> Rate:
        counts, field = column.design.sum(0), column.field
        means, labels = column.design.T @ column.trend / counts, field.levels.labels
        ranks = means if field.kind == "unordered" else field.level_numbers()[column.levels]
        base = int(np.argmin(ranks)) if field.kind == "two_level" else 0
        levels = []
        for at in np.argsort(ranks, kind="stable"):
            if at == base or (counts[at] < _FEWEST_ROWS and field.kind != "two_level"):
                continue
            variance = covariance[at, at] + covariance[base, base] - 2 * covariance[at, base]
            changes = means[at] - means[base] + _Z * max(variance, 0) ** 0.5 * np.array([0, -1, 1])
            start = means[base] - means @ counts / counts.sum()
            amounts = self._amounts(start + changes) - self._amounts(start)
            if self.class_name is not None:  # of moving every row from one category to the other
                others = self.scores - np.nan_to_num(column.trend) + means[base]
                amounts = expit(np.add.outer(changes, others)).mean(1) - expit(others).mean()
            level = Rate(
                rate.column,
                f"{labels[column.levels[at]]} against {labels[column.levels[base]]}",
                float(amounts[0]),
                100 * float(np.expm1(changes[0])) if self.link == "log" else None,
                float(amounts[2] - amounts[1]) / 2,
                rows=round(counts[at] * self.row_factor),
            )
            levels.append(level)
        if field.kind == "two_level" and levels:
            return levels[0]
        against = labels[column.levels[base]]
        return rate._replace(per="by category", levels=tuple(levels), against=against)


def _central_range(values: Floats) -> tuple[float, float]:
    """Return the range of the known values without their tails, unless that leaves only one."""
    known = values[np.isfinite(values)]
    low, high = np.quantile(known, [_TAIL, 1 - _TAIL], method="nearest")
    return (low, high) if high > low else (known.min(), known.max())


def _slope(x: Floats, y: Floats) -> float:
    centred = x - x.mean()
    return float(centred @ (y - y.mean()) / (centred @ centred or 1))
