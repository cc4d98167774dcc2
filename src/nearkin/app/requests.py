"""What a front end can ask for.

Requests are frozen dataclasses of plain values, much as a user types them, so they can be compared,
stored as JSON and repeated. They say what to compute, never where to put it. Names of columns are
matched to the table's own later, forgiving letter case; one entry may list several, with commas.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from nearkin._utils.errors import Message, Setting
from nearkin.files.options import ReadOptions

Pairs = Sequence[tuple[str, str]]
"""Settings given as NAME=VALUE."""

TaskName = Literal["class", "value"]


class RequestError(ValueError):
    """A request that is wrong whatever the data: a malformed value, or options that conflict."""

    def __init__(self, *parts: str | Setting) -> None:
        super().__init__(Message(*parts))


def split_commas(text: str | None) -> list[str]:
    """Split a value such as ``"a, b"`` at its commas."""
    return [part.strip() for part in text.split(",")] if text else []


def parse_number(text: str, option: str) -> float:
    """Return the number that was given for an option."""
    try:
        return float(text)
    except ValueError:
        raise RequestError(Setting(option), f": {text!r} is not a number.") from None


@dataclass(frozen=True)
class ColumnOptions:
    """How to treat the columns, and which rows may be a case's neighbours.

    Attributes
    ----------
    ignore, use : sequence of str
        The columns to leave out; or the only ones to keep.
    show : sequence of str
        Columns to show beside the neighbours and to filter on, which play no part.
    kinds, levels, weights : pairs
        By column: its kind, its ordered categories, and its weight in the distance.
    places, dates : pairs
        The name of a column to build, and the columns to build it from.
    more : mapping
        Any other setting, as in an estimator's ``columns``.
    rates : pairs
        By column, the user's own rate, such as ``"45"`` or ``"0.5%/month"``.
    rises, falls, no_adjust : sequence of str
        The columns whose adjustments have a fixed direction, and those that get none.
    match, before, exclude_same, within
        The estimators' constraints of those names. An entry of ``before`` may read COL=LAG.
    """

    ignore: Sequence[str] = ()
    use: Sequence[str] = ()
    show: Sequence[str] = ()
    kinds: Pairs = ()
    levels: Pairs = ()
    weights: Pairs = ()
    places: Pairs = ()
    dates: Pairs = ()
    more: Mapping[str, object] = field(default_factory=dict)
    match: Sequence[str] = ()
    before: Sequence[str] = ()
    exclude_same: Sequence[str] = ()
    within: Pairs = ()
    rates: Pairs = ()
    rises: Sequence[str] = ()
    falls: Sequence[str] = ()
    no_adjust: Sequence[str] = ()


@dataclass(frozen=True)
class DistanceOptions:
    """A distance of the user's choice: the estimators' ``metric``, ``p`` and ``scale``."""

    metric: str | None = None
    p: float | None = None
    scale: str | None = None

    def arguments(self) -> dict[str, Any]:
        """Return the estimator arguments that were given. A scale may be a number to divide by."""
        scale: str | float | None = self.scale
        if self.scale and re.fullmatch(r"[\d.]+(e\d+)?", self.scale):
            scale = parse_number(self.scale, "scale") or self.scale
        given = {"metric": self.metric, "p": self.p, "scale": scale}
        return {name: value for name, value in given.items() if value is not None}


@dataclass(frozen=True)
class ValidationOptions:
    """How rows are held out for a score.

    Attributes
    ----------
    folds : str, optional
        Their number, or ``"loo"`` to leave one row out at a time.
    group : str, optional
        A column whose groups of rows are held out whole.
    time : str, optional
        A column by which later rows are predicted from earlier ones.
    """

    folds: str | None = None
    group: str | None = None
    time: str | None = None

    def __post_init__(self) -> None:
        group, time = Setting("group"), Setting("time")
        if self.folds is not None and not re.fullmatch(r"[2-9]|[1-9]\d+|loo", self.folds):
            raise RequestError(Setting("folds"), f" must be 2 or more, or loo; got {self.folds!r}.")
        if self.time and self.group:
            instead = Setting("exclude_same", self.group)
            raise RequestError("With ", time, ", use ", instead, " in place of ", group, ".")
        if self.folds == "loo" and (self.time or self.group):
            raise RequestError(
                Setting("folds", "loo"), " cannot go with ", group, " or ", time, "."
            )


@dataclass(frozen=True)
class TargetOptions:
    """What the target holds.

    Attributes
    ----------
    task : {"class", "value"}, optional
        By default it is guessed from the target.
    positive : str, optional
        The class that counts as the event.
    classes : str, optional
        The classes in order, with commas between them.
    class_weight : str, optional
        ``"balanced"``, or as in ``"yes=3,no=1"``.
    threshold : str, optional
        The probability from which the positive class is predicted, as ``"0.2"`` or ``"20%"``.
    costs : str, optional
        As in ``"miss=5,false_alarm=1"``. They choose the threshold, unless that is given.
    """

    task: TaskName | None = None
    positive: str | None = None
    classes: str | None = None
    class_weight: str | None = None
    threshold: str | None = None
    costs: str | None = None

    def decision_arguments(self) -> dict[str, Any]:
        """Return an Auto classifier's ``threshold`` and ``costs``, if they were given."""
        arguments: dict[str, Any] = {}
        if self.threshold:
            number = parse_number(self.threshold.removesuffix("%"), "threshold")
            arguments["threshold"] = number / 100 if self.threshold.endswith("%") else number
        for entry in split_commas(self.costs):
            name, sign, cost = entry.partition("=")
            if not sign:
                example = Setting("cost", "miss=5,false_alarm=1")
                raise RequestError(f"{entry!r} is not a named cost. Give ", example, ".")
            name = re.sub(r"[- ]", "_", name.strip().lower())
            arguments.setdefault("costs", {})[name] = parse_number(cost, "cost")
        return arguments


@dataclass(frozen=True)
class PlainOptions:
    """The options of a plain k-NN, which learns no distance. Giving any of them asks for one.

    Attributes
    ----------
    plain : bool
    ks : sequence of int
        The numbers of neighbours to choose among.
    kernel : str, optional
        How a neighbour's weight falls with distance; several, with commas, to choose among.
    scoring : str, optional
        The score that the choice maximises.
    tie_break : {"lowest", "nearest"}, optional
    row_weight : str, optional
        The column that weighs each row's vote.
    """

    plain: bool = False
    ks: Sequence[int] = ()
    kernel: str | None = None
    scoring: str | None = None
    tie_break: str | None = None
    row_weight: str | None = None


@dataclass(frozen=True)
class CaseOptions:
    """Which cases to answer.

    Attributes
    ----------
    values : pairs
        Without a table, the one case; with a table, columns to change in every row.
    as_of : str, optional
        The date to give the cases.
    rows, identifiers : sequence
        Answer only the rows with these numbers, counted from 1, or these identifiers.
    """

    values: Pairs = ()
    as_of: str | None = None
    rows: Sequence[int] = ()
    identifiers: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class TableRequest:
    """What every job that learns from a table takes.

    Attributes
    ----------
    table : str
        A path, or ``"-"`` for standard input.
    reading, columns, distance
    device : {"cpu", "cuda"}, optional
        Where to search; the CPU by default.
    threads : int, optional
        By default, all.
    """

    table: str
    reading: ReadOptions = field(default_factory=ReadOptions)
    columns: ColumnOptions = field(default_factory=ColumnOptions)
    distance: DistanceOptions = field(default_factory=DistanceOptions)
    threads: int | None = None
    device: str | None = None


@dataclass(frozen=True, kw_only=True)
class FitRequest(TableRequest):
    """Learn a model and score it.

    Attributes
    ----------
    targets : sequence of str
        The columns to predict.
    target, validation, plain
    test : str, optional
        A table to score the model on, instead of held-out rows.
    max_neighbors : int, optional
        The most neighbours that an Auto model may use.
    repeats : bool
        Whether one entity may be several of an Auto model's comparables.
    seed : int
        For the folds.
    on_cluster : bool
        Whether the workers of the current Dask client read and hold the rows.
    """

    targets: Sequence[str]
    target: TargetOptions = field(default_factory=TargetOptions)
    validation: ValidationOptions = field(default_factory=ValidationOptions)
    plain: PlainOptions = field(default_factory=PlainOptions)
    test: str | None = None
    max_neighbors: int | None = None
    repeats: bool = False
    seed: int = 0
    on_cluster: bool = False


@dataclass(frozen=True, kw_only=True)
class SimilarRequest(TableRequest):
    """List the ``k`` rows most like each case.

    The cases are the table ``queries``, the one in ``cases.values``, or else the table's own rows.
    """

    queries: str | None = None
    cases: CaseOptions = field(default_factory=CaseOptions)
    k: int | None = None
    on_cluster: bool = False


@dataclass(frozen=True, kw_only=True)
class ImputeRequest(TableRequest):
    """Fill the table's missing values from its own rows, or from the table ``donors``.

    The other fields are `KNNImputer`'s arguments.
    """

    donors: str | None = None
    k: int = 5
    strategy: str = "mean"
    kernel: str = "uniform"
    fallback: str = "typical"
    seed: int = 0

    def __post_init__(self) -> None:
        if self.columns.before or self.columns.exclude_same or self.columns.within:
            raise RequestError("Of the constraints, impute takes only ", Setting("match"), ".")


@dataclass(frozen=True, kw_only=True)
class FeaturesRequest(TableRequest):
    """Describe the neighbours of the table's own rows, out of fold, or those of ``queries``.

    ``only`` lists the features to make, with commas. The rows of a ``group`` share a fold.
    """

    target: str
    queries: str | None = None
    ks: Sequence[int] = ()
    only: str | None = None
    kernel: str = "uniform"
    task: TaskName | None = None
    folds: int | None = None
    group: str | None = None
    seed: int = 0


@dataclass(frozen=True, kw_only=True)
class EvaluateRequest:
    """Score a model on a table whose targets are known.

    Attributes
    ----------
    table, reading
    targets : sequence of str
        By default, the columns that the model was fitted to predict.
    validation : ValidationOptions
        If any is given, the model is fitted again on folds of this table.
    positive, ratios, by
        As in `nearkin.evaluate`.
    """

    table: str
    reading: ReadOptions = field(default_factory=ReadOptions)
    targets: Sequence[str] = ()
    validation: ValidationOptions = field(default_factory=ValidationOptions)
    positive: str | None = None
    ratios: bool = False
    by: str | None = None


@dataclass(frozen=True, kw_only=True)
class RatiosRequest:
    """Study values against sale prices.

    Attributes
    ----------
    table, reading
        The sales. A model's study needs no table.
    value, price, by : str, optional
        The columns of the values, the prices and the groups.
    trim, standard, min_sales
        As in `nearkin.selection.ratio_study`.
    """

    table: str | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)
    value: str | None = None
    price: str | None = None
    by: str | None = None
    trim: float | None = None
    standard: str = "residential"
    min_sales: int = 10


@dataclass(frozen=True, kw_only=True)
class CasesRequest:
    """What every job that answers cases takes: a ``table`` of them, or one in ``cases.values``.

    Attributes
    ----------
    table, reading, cases
    where : sequence of str
        Conditions that a comparable meets, such as ``"Terms=Normal"`` or ``"Beds>=3"``.
    within : pairs
        A column, or a latitude and a longitude, and how far a comparable may be from the case. An
        empty name stands for the model's only place or date.
    """

    table: str | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)
    cases: CaseOptions = field(default_factory=CaseOptions)
    where: Sequence[str] = ()
    within: Pairs = ()


@dataclass(frozen=True, kw_only=True)
class PredictRequest(CasesRequest):
    """Predict each case.

    Attributes
    ----------
    keep : sequence of str
        Columns to copy beside the answers. Identifiers always are.
    keep_all : bool
    coverage : float, optional
        How often an interval, or a set of classes, is to hold the truth.
    reasons : int, optional
        How many of each case's largest reasons to write in words.
    rates : pairs
        The user's own rates for this request, as in an Auto model's ``with_rates``.
    rank : bool
        Whether to sort the cases by risk, or by value, highest first, and to number them.
    on_cluster : bool
        Whether the workers of the current Dask client answer.
    """

    keep: Sequence[str] = ()
    keep_all: bool = False
    coverage: float | None = None
    reasons: int | None = None
    rates: Pairs = ()
    rank: bool = False
    on_cluster: bool = False


@dataclass(frozen=True, kw_only=True)
class ExplainRequest(CasesRequest):
    """Explain each case.

    Attributes
    ----------
    top : int
        The number of comparables to list; 0 lists all.
    without, include : sequence of str
        The identifiers of comparables to strike out, and to force in.
    comp_weights : pairs
        An identifier and its share of the weight, such as ``"40%"``.
    comps : int, optional
        The number of comparables. All of them are listed, unless ``top`` is changed.
    max_gross : str, optional
        The largest gross adjustment, such as ``"25%"``.
    rates : pairs
        The user's own rates for this request, as in an Auto model's ``with_rates``.
    repeats : bool
        Whether one entity may be several of the comparables.
    """

    top: int = 10
    without: Sequence[str] = ()
    include: Sequence[str] = ()
    comp_weights: Pairs = ()
    comps: int | None = None
    max_gross: str | None = None
    rates: Pairs = ()
    repeats: bool = False


@dataclass(frozen=True)
class UpdateRequest:
    """Add rows to a model, and remove others.

    Attributes
    ----------
    add : sequence of str
        The tables whose rows are added.
    remove : sequence of str
        The identifiers of the rows to remove; row numbers from 0 if the model has no identifier.
    by : str, optional
        The column of those identifiers.
    targets : sequence of str
        By default, the columns that the model was fitted to predict.
    row_weight : str, optional
        The column that holds the added rows' weights.
    reading : ReadOptions
    """

    add: Sequence[str] = ()
    remove: Sequence[str] = ()
    by: str | None = None
    targets: Sequence[str] = ()
    row_weight: str | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)
