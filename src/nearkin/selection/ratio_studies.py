"""A full ratio study: the figures of `ratios`, with intervals, against the IAAO's ranges.

The median's interval comes from order statistics, and PRB's from its regression. Those of COD and
PRD come from a seeded bootstrap.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from sklearn.base import BaseEstimator, clone

from nearkin._utils.display import DisplayTable, page_html, page_text, printable
from nearkin._utils.errors import Message, Setting, counted, unknown
from nearkin._utils.typing import ColumnLike, Floats, Frame, Ints
from nearkin.models.predictors import Predictor
from nearkin.selection.held_out import fitted_model
from nearkin.selection.predictions import out_of_fold
from nearkin.selection.ratios import FEWEST_SALES, group_members, price_bias_terms, ratio_figures
from nearkin.table import Column, Table
from nearkin.table.column import for_json
from nearkin.table.fields import Field

COD_RANGES = {"residential": (5, 15), "homogeneous": (5, 10), "income": (5, 20), "land": (5, 25)}
"""The IAAO's range for COD, by type of property."""

_FAR = 5  # times the median ratio, as a nominal or mistyped price gives
_RANGES = {"median_ratio": (0.9, 1.1), "prd": (0.98, 1.03), "prb": (-0.05, 0.05)}
_HEADINGS = {"median_ratio": "median ratio", "cod": "COD", "prd": "PRD", "prb": "PRB"}
_MARKS = {"within": "", "outside": "* ", "clearly outside": "! "}
_CONFIDENCE = 0.95
_RESAMPLES = 400
_LARGEST_RESAMPLE = 2000


class Statistic(NamedTuple):
    """A figure, its 95% interval, and how it stands to the IAAO's range.

    The ``standing`` is ``within``, ``outside``, or ``clearly outside`` if the whole interval is.
    """

    value: float
    low: float
    high: float
    standing: str


class Stratum(NamedTuple):
    """The study of some of the sales. A figure that they are too few to give is None.

    ``part`` is ``all``, ``group`` or ``price decile``, and ``group`` says which.
    """

    part: str
    group: Any
    sales: int
    median_ratio: Statistic | None = None
    cod: Statistic | None = None
    prd: Statistic | None = None
    prb: Statistic | None = None


@dataclass(frozen=True, repr=False)
class RatioStudy:
    """What `ratio_study` returns. Print it, or call `to_frame` or `to_dict`.

    Attributes
    ----------
    overall : Stratum
        The number of ``sales``, and ``median_ratio``, ``cod``, ``prd`` and ``prb``. Each of those
        has a ``value``, an interval from ``low`` to ``high``, and a ``standing``.
    groups, deciles : list of Stratum
        The same for each group, and for each tenth of the sales by price. A decile has no PRD or
        PRB, since those compare low prices with high ones.
    ranges : dict
        The IAAO's range for each figure.
    trimmed : ndarray of int
        The positions of the sales that were trimmed.
    notes : list of str

    See Also
    --------
    ratio_study : Makes these.

    Examples
    --------
    >>> prices = np.arange(100.0, 300.0, 10)
    >>> ratio_study(0.8 * prices, prices).overall.median_ratio.standing
    'clearly outside'
    """

    overall: Stratum
    groups: list[Stratum]
    deciles: list[Stratum]
    ranges: dict[str, tuple[float, float]]
    trimmed: Ints
    notes: list[str]

    def to_dict(self) -> list[dict[str, Any]]:
        """Return a flat record for all the sales, for each group and for each decile.

        Returns
        -------
        list of dict
            Each has ``part``, ``group`` and ``sales``, then ``cod``, ``cod_low``, ``cod_high`` and
            ``cod_standing``, and likewise for the other figures.
        """
        records = []
        for stratum in self.overall, *self.groups, *self.deciles:
            group = None if stratum.group is None else str(stratum.group)
            record: dict[str, Any] = {"part": stratum.part, "group": group, "sales": stratum.sales}
            for name in _HEADINGS:
                keys = name, f"{name}_low", f"{name}_high", f"{name}_standing"
                cells = getattr(stratum, name) or [None] * len(keys)
                record |= dict(zip(keys, map(for_json, cells), strict=True))
            records.append(record)
        return records

    def to_frame(self) -> Frame:
        """Return the records of `to_dict` as a table.

        Returns
        -------
        polars.DataFrame
        """
        import polars as pl

        return pl.DataFrame(self.to_dict(), infer_schema_length=None)

    def _sentences(self) -> list[str]:
        return [
            f"Ratio study of {counted(self.overall.sales, 'sale')}.",
            *self.notes,
            "* marks a figure outside the IAAO range; ! one whose whole 95% interval is outside.",
        ]

    def table(self) -> DisplayTable:
        """Lay out the figures for all the sales, with their intervals and the IAAO's ranges.

        Returns
        -------
        DisplayTable
        """
        rows = [
            [
                heading,
                *_figure_texts(name, figure),
                "{:g} to {:g}".format(*self.ranges[name]),
                figure.standing,
            ]
            for name, heading in _HEADINGS.items()
            if (figure := getattr(self.overall, name))
        ]
        return DisplayTable(["", "", "95% interval", "IAAO range", ""], rows, (0, 4))

    def _tables(self) -> dict[str, DisplayTable]:
        parts = {"By group": self.groups, "By sale price": self.deciles}
        return {"All sales": self.table()} | {
            name: _table(some) for name, some in parts.items() if some
        }

    def __repr__(self) -> str:
        return page_text(self._sentences(), self._tables(), 120)

    def _repr_html_(self) -> str:
        return page_html(self._sentences(), self._tables())


def ratio_study(
    values: ColumnLike | BaseEstimator,
    prices: ColumnLike | None = None,
    *,
    by: str | ColumnLike | None = None,
    trim: float | None = None,
    standard: str = "residential",
    min_sales: int = FEWEST_SALES,
) -> RatioStudy:
    """Study appraised values against sale prices, as the IAAO's Standard on Ratio Studies does.

    Sales without a value and a price above 0 are left out, and counted in the notes.

    Parameters
    ----------
    values : array-like of shape (sales,), or a fitted nearkin regressor
        Any values, such as assessments. A model is studied on all its training rows, each valued
        by a fit that did not see it.
    prices : array-like of shape (sales,), optional
        The sale prices. A model has its own.
    by : array-like of shape (sales,) or str, optional
        Each sale's group. For a model it may be a column's name.
    trim : float, optional
        Leave out ratios more than this many interquartile ranges beyond the quartiles of all the
        sales. The IAAO calls those beyond 1.5 outliers, and those beyond 3 extreme.
    standard : {"residential", "homogeneous", "income", "land"}, default="residential"
        The type of property, which sets the upper limit for COD: 15, 10, 20 or 25.
    min_sales : int, default=10
        Fewer sales than this get no figures.

    Returns
    -------
    RatioStudy

    Raises
    ------
    ValueError
        If the lengths differ, or if there are fewer than ``min_sales`` usable sales.

    See Also
    --------
    nearkin.evaluate : A model's errors.

    Examples
    --------
    >>> prices = np.arange(100.0, 300.0, 10)
    >>> study = ratio_study(prices * np.tile([0.9, 1.1], 10), prices)
    >>> round(study.overall.cod.value, 1), study.overall.cod.standing
    (10.0, 'within')
    """
    if standard not in COD_RANGES:
        raise unknown("standard", standard, list(COD_RANGES))
    if trim is not None and not trim > 0:
        raise ValueError(Message(Setting("trim"), f" must be above 0, such as 3; got {trim}."))
    if min_sales < 3:
        raise ValueError(Message(Setting("min_sales"), f" must be 3 or more; got {min_sales}."))
    notes = []
    if isinstance(values, BaseEstimator):
        if prices is not None:
            raise ValueError("A model is studied on its own training rows, so give it no prices.")
        model, values = fitted_model(values), values_out_of_fold(values)
        prices = model.aggregator_.y.ravel()
        by = model.training_set_.table[by] if isinstance(by, str) else by
        notes.append("Each sale was valued by a fit that did not see it.")
    if prices is None or isinstance(by, str):
        raise ValueError("Give a price for each value, and with `by` a group for each.")
    values, prices = _numbers(values, "values"), _numbers(prices, "prices")
    groups = None if by is None else by if isinstance(by, Column) else Column.of(by, "by")
    lengths = [len(values), len(prices), *([] if groups is None else [len(groups.values)])]
    if len(set(lengths)) > 1:
        raise ValueError(f"Values, prices and groups must be as many; got {lengths} of them.")

    rows, trimmed = _usable(values, prices, trim, notes)
    if len(rows) < min_sales:
        raise ValueError(
            f"A ratio study needs at least {min_sales} sales with a value and a price above 0; "
            f"there are {len(rows)}."
        )
    ranges = _RANGES | {"cod": COD_RANGES[standard]}
    values, prices = values[rows], prices[rows]

    def study(part: str, group: object, members: Ints) -> Stratum:
        if len(members) < min_sales:
            return Stratum(part, group, len(members))
        figures = _statistics(values[members], prices[members], ranges)
        return Stratum(part, group, len(members), *figures[: 2 if part == "price decile" else 4])

    members = {} if groups is None else group_members(groups.take(rows))
    strata = [study("group", group, np.array(members[group])) for group in members]
    deciles = [study("price decile", *decile) for decile in _deciles(prices)]
    if any(stratum.sales < min_sales for stratum in (*strata, *deciles)):
        notes.append(f"Fewer than {min_sales} sales get no figures.")
    notes.append("Chance alone lifts the ratios at the lowest prices: judge bias by PRB.")
    overall = study("all", "all", np.arange(len(rows)))
    return RatioStudy(overall, strata, deciles, ranges, trimmed, notes)


def values_out_of_fold(estimator: BaseEstimator) -> Floats:
    """Return a regressor's value for each training row, from a fit that did not see that row."""
    model = fitted_model(estimator)
    if (
        not isinstance(model, Predictor)
        or hasattr(model, "classes_")
        or model.aggregator_.width > 1
    ):
        raise ValueError("A ratio study needs a nearkin model that predicts one value.")
    count, predictions = model.n_samples_fit_, getattr(estimator, "held_out_", None)
    if predictions is None or len(np.unique(predictions.row_numbers)) < count:
        table, aggregator = model.training_set_.table, model.aggregator_
        fresh = _for_refitting(model, table)
        predictions = out_of_fold(
            fresh, table, aggregator.y.ravel(), sample_weight=aggregator.row_weights
        )
    values = np.full(count, np.nan)
    values[predictions.row_numbers] = predictions.predicted.ravel()
    return values


def _for_refitting(model: Predictor, table: Table) -> BaseEstimator:
    """Return an unfitted copy that suits a part of the table which the model holds."""
    fresh = clone(model)
    if "cv" in fresh.get_params():  # its own folds may list rows of the whole table
        fresh.set_params(cv=None)
    if isinstance(model.columns, Mapping):  # a model does not hold the columns that it ignores
        fields = {name: model.encoder_.field(name) for name in model.columns}
        held = [name for name, field in fields.items() if field.sources or field.name in table]
        fresh.set_params(columns={fields[name].name: model.columns[name] for name in held})
    return fresh


def _numbers(cells: ColumnLike, name: str) -> Floats:
    return Field(name).numbers(Column.of(cells, name)).astype(float)


def _usable(
    values: Floats, prices: Floats, trim: float | None, notes: list[str]
) -> tuple[Ints, Ints]:
    """Return the rows to study and the trimmed ones, and add to the notes what was left out."""
    rows = np.flatnonzero((values > 0) & (prices > 0) & np.isfinite(values + prices))
    if unusable := len(values) - len(rows):
        notes.append(f"Left out {counted(unusable, 'row')} without a value and a price above 0.")
    if not len(rows):
        return rows, rows
    ratios = values[rows] / prices[rows]
    if trim is None:
        relative = ratios / np.median(ratios)
        if n_far := int(np.count_nonzero((relative > _FAR) | (relative < 1 / _FAR))):
            notes.append(
                f"The ratio of {counted(n_far, 'sale')} is over {_FAR} times the median, or under "
                f"1/{_FAR} of it. Such sales can dominate the COD, PRD and PRB: check or trim them."
            )
        return rows, rows[:0]
    first, third = np.percentile(ratios, [25, 75])
    low, high = first - trim * (third - first), third + trim * (third - first)
    beyond = (ratios < low) | (ratios > high)
    notes.append(
        f"Trimmed {counted(int(beyond.sum()), 'sale')} ({beyond.mean():.1%}) with a ratio below "
        f"{max(low, 0):.3f} or above {high:.3f}."
    )
    return rows[~beyond], rows[beyond]


def _deciles(prices: Floats) -> list[tuple[str, Ints]]:
    """Return each tenth of the sales under its range of prices. Equal prices stay together."""
    tenths = np.searchsorted(np.quantile(prices, np.arange(1, 10) / 10), prices)
    members = (np.flatnonzero(tenths == tenth) for tenth in np.unique(tenths))
    return [
        (f"{printable(prices[rows].min())} to {printable(prices[rows].max())}", rows)
        for rows in members
    ]


def _statistics(
    values: Floats, prices: Floats, ranges: dict[str, tuple[float, float]]
) -> list[Statistic | None]:
    """Return the median ratio, COD, PRD and PRB of some sales."""
    order = np.lexsort((values, prices))  # so that the bootstrap does not depend on row order
    values, prices, count = values[order], prices[order], len(values)
    median, cod, prd, prb = ratio_figures(prices, values)
    quantile = stats.t.ppf((1 + _CONFIDENCE) / 2, count - 2)

    ratios = np.sort(values / prices)
    rank = max(int(stats.binom.ppf((1 - _CONFIDENCE) / 2, count, 0.5)), 1)
    # A smaller resample varies more than the whole, by the square root of the sizes' ratio.
    size = min(count, _LARGEST_RESAMPLE)
    drawn = np.random.default_rng(0).integers(count, size=(_RESAMPLES, size))
    _, cods, prds, _ = ratio_figures(prices[drawn], values[drawn])
    cod_margin, prd_margin = (quantile * one.std() * np.sqrt(size / count) for one in (cods, prds))
    cod_factor = np.exp(cod_margin / cod) if cod else 1.0  # COD is skewed, and never negative
    change, doublings = price_bias_terms(prices, values, median)
    residuals = change - change.mean() - prb * doublings
    prb_margin = quantile * np.sqrt(
        residuals @ residuals / (count - 2) / (doublings @ doublings or 1)
    )
    intervals = {
        "median_ratio": (median, ratios[rank - 1], ratios[-rank]),
        "cod": (cod, cod / cod_factor, cod * cod_factor),
        "prd": (prd, prd - prd_margin, prd + prd_margin),
        "prb": (prb, prb - prb_margin, prb + prb_margin),
    }
    return [_judged(ranges[name], *map(float, ends)) for name, ends in intervals.items()]


def _judged(limits: tuple[float, float], value: float, low: float, high: float) -> Statistic | None:
    if np.isnan(value):
        return None
    least, most = limits[0] - 1e-12, limits[1] + 1e-12
    outside = "clearly outside" if high < least or low > most else "outside"
    return Statistic(value, low, high, "within" if least <= value <= most else outside)


def _figure_texts(name: str, figure: Statistic | None) -> tuple[str, str]:
    """Return a figure with its mark, and its interval."""
    if figure is None:
        return "", ""
    value, low, high = (f"{one:z.{1 if name == 'cod' else 3}f}" for one in figure[:3])
    return f"{_MARKS[figure.standing]}{value}", f"{low} to {high}"


def _table(strata: list[Stratum]) -> DisplayTable:
    """Lay out each stratum's figures, with their intervals on a second line."""
    names = [name for name in _HEADINGS if any(getattr(one, name) for one in strata)]
    rows = []
    for stratum in strata:
        texts = [_figure_texts(name, getattr(stratum, name)) for name in names]
        group = "(none)" if stratum.group is None else str(stratum.group)
        rows.append([group, f"{stratum.sales:,}", *(figure for figure, _ in texts)])
        if stratum.median_ratio:
            rows.append(["", "", *(interval for _, interval in texts)])
    return DisplayTable(["", "sales", *(_HEADINGS[name] for name in names)], rows)
