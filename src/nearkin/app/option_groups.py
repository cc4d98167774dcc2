"""The groups of options that requests are made of, and how their typed values are read.

Like `nearkin.app.requests`, this loads no numerical library.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from nearkin._utils.errors import Message, Setting

SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
"""The words that a user may give for a separator that is hard to type."""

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
        if self.scale and re.fullmatch(r"[\d.]+(e[+-]?\d+)?", self.scale, re.I):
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
