"""What a front end can ask for.

Requests are frozen dataclasses of plain values, much as a user types them, so they can be compared,
stored as JSON and repeated. They say what to compute, never where to put it. Names of columns are
matched to the table's own later, forgiving letter case; one entry may list several, with commas.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from nearkin._utils.errors import Setting
from nearkin.app.option_groups import (
    CaseOptions,
    ColumnOptions,
    DistanceOptions,
    Pairs,
    PlainOptions,
    RequestError,
    TargetOptions,
    TaskName,
    ValidationOptions,
)
from nearkin.files.options import ReadOptions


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

    def search_arguments(self) -> dict[str, Any]:
        """Return an estimator's ``n_jobs`` and ``device``, and the distance if one was given."""
        return self.distance.arguments() | {
            "n_jobs": self.threads or -1,
            "device": self.device or "cpu",
        }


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
