"""The result of `evaluate`: scores beside the trivial baseline, and how they are shown."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nearkin._utils.display import DisplayTable, page_html, page_text, printable
from nearkin._utils.errors import unknown
from nearkin._utils.typing import Floats, Frame, Ints
from nearkin.explain.amounts import FigureFormat
from nearkin.selection.decisions import GAINS_HEADING, Decisions
from nearkin.selection.predictions import Predictions
from nearkin.selection.ratios import FEWEST_SALES, Ratios
from nearkin.table import Table
from nearkin.table.column import for_json

TITLES = {
    "roc_auc": "ROC AUC",
    "roc_auc_ovr": "ROC AUC",
    "brier": "Brier score",
    "brier_score": "Brier score",
    "root_mean_squared_error": "RMSE",
    "f1": "F1",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "median_percentage_error": "median error, %",
    "cod": "COD",
    "prd": "PRD",
    "prb": "PRB",
}
_IN_TARGET_UNITS = ("rmse", "mae")
_MOST_CLASSES = 20


def title(name: str) -> str:
    """Return the name of a score as people write it."""
    name = name.removeprefix("neg_")
    return TITLES.get(name, name.replace("_", " "))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Evaluation:
    """How good some predictions are. Print it, show it in a notebook, or call `to_frame`.

    A figure that is undefined is NaN, and ``notes`` say why.

    Attributes
    ----------
    summary : str
        The result in plain words.
    scores, baseline : dict of float
        The model's scores, and those of always giving the training rows' class shares or mean.
        For classes: ``accuracy``, ``balanced_accuracy``, ``kappa``, ``roc_auc``, ``log_loss`` and
        ``brier``. For values: ``rmse``, ``mae``, ``r2`` and ``median_percentage_error``.
    margins : dict of float
        Each score's 95% margin of error, by the bootstrap. NaN with under five cases.
    per_target : dict of Evaluation
        With several targets, each one's own. ``scores`` then holds their mean, which is not shown.
    later : Evaluation or None
        Of the latest rows, predicted from the earlier ones alone, if a date matters.
    confusion : (classes, classes) int or None
        A row for each actual class, a column for each predicted one.
    per_class : dict of (classes,) arrays
        ``rows``, ``sensitivity`` (the class's accuracy), ``specificity``, ``precision``, ``f1`` and
        ``balanced_accuracy``, each class against the rest.
    decisions : Decisions or None
        For two classes with probabilities: the gains, the calibration, and what flagging does.
    ratios : list of Ratios
        The ratio study of all the rows, then of each group; empty unless asked for.
    notes : list of str
        What a reader of the scores should know.
    predictions : Predictions
        The rows that were scored.
    unanswered : int
        How many more had no prediction.

    See Also
    --------
    nearkin.evaluate : Makes one.

    Examples
    --------
    >>> from nearkin import evaluate
    >>> result = evaluate([100.0, 200.0], [110.0, 190.0])
    >>> result.scores["mae"], result.baseline["mae"]
    (10.0, 50.0)
    """

    summary: str
    scores: dict[str, float]
    margins: dict[str, float]
    baseline: dict[str, float]
    notes: list[str]
    predictions: Predictions
    unanswered: int = 0
    per_target: dict[str, "Evaluation"] = field(default_factory=dict)
    later: "Evaluation | None" = None
    confusion: Ints | None = None
    per_class: dict[str, Floats] = field(default_factory=dict)
    ratios: list[Ratios] = field(default_factory=list)
    decisions: Decisions | None = None

    @property
    def classes(self) -> list[Any]:
        """The classes in order; empty for values."""
        classes = self.predictions.classes
        return [] if classes is None else list(classes.tolist())

    def _parts(self) -> dict[str, dict[str, Any]]:
        """Return each table as plain columns."""
        parts: dict[str, dict[str, Any]] = {
            "scores": {
                "score": list(self.scores),
                "model": list(self.scores.values()),
                "baseline": list(self.baseline.values()),
                "margin": list(self.margins.values()),
            }
        }
        if self.per_target:
            each = [result._parts()["scores"] for result in self.per_target.values()]
            parts["scores"] = {
                "target": [name for name in self.per_target for _ in self.scores],
                **{name: [cell for part in each for cell in part[name]] for name in each[0]},
            }
        if self.confusion is not None:
            counts = zip(self.classes, self.confusion.T.tolist(), strict=True)
            parts["confusion"] = {
                "actual": self.classes,
                **{f"predicted_{name}": column for name, column in counts},
                "accuracy": self.per_class["sensitivity"].tolist(),
            }
            figures = {name: column.tolist() for name, column in self.per_class.items()}
            parts["classes"] = {"class": self.classes, **figures}
        if self.decisions and (bands := self.decisions.bands):
            parts["gains"] = dict(zip(bands[0]._fields, zip(*bands, strict=True), strict=True))
        if self.ratios:
            parts["ratios"] = dict(zip(Ratios._fields, zip(*self.ratios, strict=True), strict=True))
        return parts

    def to_frame(self, part: str = "scores", library: str | None = None) -> Frame:
        """Return one of the tables as a frame.

        Parameters
        ----------
        part : {"scores", "confusion", "classes", "gains", "ratios"}, default="scores"
            The middle three exist only for classes, and the last only if it was asked for.
        library : {"polars", "pandas", "pyarrow"}, optional
            By default pandas, unless it is absent or the program has imported Polars.

        Returns
        -------
        frame
        """
        parts = self._parts()
        if part not in parts:
            raise unknown("part", part, parts)
        return Table.of(parts[part]).to_frame(library)

    def to_dict(self) -> dict[str, Any]:
        """Return everything but the predictions as values that JSON can hold.

        Returns
        -------
        dict
            An undefined figure is None.
        """
        whole: dict[str, Any] = {
            "summary": self.summary,
            "rows": len(self.predictions.actual),
            "unanswered": self.unanswered,
            "scores": {name: for_json(value) for name, value in self.scores.items()},
            "margins": {name: for_json(value) for name, value in self.margins.items()},
            "baseline": {name: for_json(value) for name, value in self.baseline.items()},
            "notes": self.notes,
        }
        if self.per_target:
            whole["targets"] = {name: each.to_dict() for name, each in self.per_target.items()}
        if self.later is not None:
            whole["later"] = self.later.to_dict()
        if self.confusion is not None:
            whole["confusion"] = self.confusion.tolist()
        if self.decisions is not None:
            whole["decisions"] = self.decisions.to_dict()
        for name, columns in self._parts().items():
            if name in ("classes", "ratios"):
                rows = zip(*columns.values(), strict=True)
                whole[name] = [dict(zip(columns, map(for_json, row), strict=True)) for row in rows]
        return whole

    def grids(self) -> dict[str, DisplayTable]:
        """Return the tables for people to read, by heading.

        Returns
        -------
        dict of DisplayTable
        """
        each = {f"Scores for {name}": result for name, result in self.per_target.items()}
        each = each or {"Scores": self}
        if self.later is not None:
            each["Scores on later rows"] = self.later
        grids = {heading: result._score_table() for heading, result in each.items()}
        if self.confusion is not None:
            names, right = list(map(str, self.classes)), self.per_class["sensitivity"]
            if len(names) <= _MOST_CLASSES:
                rows = zip(names, self.confusion.tolist(), right, strict=True)
                grids["Confusion matrix"] = DisplayTable(
                    ["actual \\ predicted", *names, "accuracy"],
                    [[name, *row, "-" if np.isnan(s) else f"{s:.1%}"] for name, row, s in rows],
                )
            shown = np.sort(np.argsort(right, kind="stable")[:_MOST_CLASSES])
            worst = f"The {len(shown)} hardest of {len(names):,} classes"
            grids["By class" if len(shown) == len(names) else worst] = DisplayTable(
                ["class", *map(title, self.per_class)],
                [
                    [names[at], *(format_score(c[at]) for c in self.per_class.values())]
                    for at in shown
                ],
            )
        if self.decisions and self.decisions.bands:
            grids[GAINS_HEADING] = self.decisions.grid()
        if self.ratios:
            grids["Ratio study"] = DisplayTable(
                list(map(title, Ratios._fields)),
                [
                    [
                        "(none)" if group is None else str(group),
                        format_score(rows),
                        *(format_score(one) if rows >= FEWEST_SALES else "" for one in figures),
                    ]
                    for group, rows, *figures in self.ratios
                ],
            )
        return grids

    def _score_table(self) -> DisplayTable:
        rows = [
            [
                title(name),
                format_score(value, name),
                _format_margin(self.margins[name], value, name),
                format_score(self.baseline[name], name),
            ]
            for name, value in self.scores.items()
        ]
        return DisplayTable(["", "model", "± (95%)", "baseline"], rows)

    def _paragraphs(self) -> list[str]:
        """Return the summary and, where it adds to the confusion matrix, the decisions."""
        decisions = self.decisions
        if decisions and (decisions.bands or decisions.outcome.threshold is not None):
            return [self.summary, " ".join(decisions.sentences())]
        return [self.summary]

    def __repr__(self) -> str:
        return page_text([*self._paragraphs(), *(f"* {note}" for note in self.notes)], self.grids())

    def _repr_html_(self) -> str:
        return page_html([*self._paragraphs(), *self.notes], self.grids())


def with_margin(value: float, margin: float, name: str = "") -> str:
    """Format a score and, if it is known, its margin of error."""
    text = format_score(value, name)
    return text if np.isnan(margin) else f"{text} ± {_format_margin(margin, value, name)}"


def _format_margin(margin: float, value: float, name: str) -> str:
    """Format a margin with no more decimals than its score has, unless that would make it 0."""
    rounded = round(margin, FigureFormat().sized_like(abs(value)).decimals)
    return format_score((rounded or margin) if name in _IN_TARGET_UNITS else margin, name)


def format_score(value: float, name: str = "") -> str:
    """Format a score: to three decimals, unless its name says that it is in the target's units."""
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if np.isnan(value):
        return "-"
    return printable(value) if name in _IN_TARGET_UNITS else f"{round(value, 3) + 0.0:,.3f}"
