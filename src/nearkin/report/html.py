"""The HTML pages: each is one file that needs no network and runs no script.

Every list and every text is cut to a fixed length, so a report's size does not grow with the table.
"""

import io
import os
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import matplotlib.style
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup
from matplotlib.figure import Figure

from nearkin import __version__
from nearkin._utils.display import DisplayTable, printable
from nearkin._utils.errors import quietly
from nearkin._utils.typing import Ints
from nearkin.core.row_matching import spelling
from nearkin.explain import Explanation
from nearkin.explain.render import page_of
from nearkin.files.atomic import atomic_write
from nearkin.report import plots
from nearkin.report.findings import Findings
from nearkin.report.maps import locate, plot_map
from nearkin.report.privacy import Privacy
from nearkin.report.style import shorten
from nearkin.selection.predictions import Predictions
from nearkin.table import Table

MOST_PAGES = 1000

_LISTED = 10
_PANEL = 6
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "nearkin", "font.size": 9.5}


def write_report(
    path: str | os.PathLike[str],
    model: Any,
    X: Any,
    y: Any,
    *,
    test: tuple[Any, Any] | None = None,
    predictions: Predictions | None = None,
    cv: Any = None,
    groups: Any = None,
    other: Any = None,
    ratios: bool = False,
    by: Any = None,
    target: str | None = None,
    title: str | None = None,
    show_emails: bool = False,
) -> None:
    """Write one page on how good a model is, what it made of the table, and where it goes wrong.

    The page shows some training rows, each under one identifier.

    Parameters
    ----------
    path : where to write it
    model : a fitted nearkin classifier or regressor, or a `KNNSearchCV` of one
    X, y : the table and the targets that it was fitted on
    test : (X, y), optional
        Rows to score on. By default: a search's folds, an Auto model's held-out rows, or each
        training row without itself.
    predictions : Predictions, optional
        Those of the test rows, or else of ``X``, if they are already known.
    cv, groups : optional
        Score on these folds instead, as in `KNNSearchCV`.
    other : estimator, optional
        The second opinion, as in `second_opinion`.
    ratios, by : optional
        Add the ratio study, as in `evaluate`.
    target, title : str, optional
        What to call the target and the page.
    show_emails : bool, default=False
        Show e-mail addresses, which are otherwise hidden.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from nearkin import KNNRegressor
    >>> homes, prices = {"area": range(50, 90)}, range(100, 180, 2)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "report.html")
    ...     write_report(path, KNNRegressor().fit(homes, prices), homes, prices, target="price")
    ...     "Predicting price" in path.read_text("utf-8")
    True
    """
    with quietly():
        found = Findings(model, X, y, test, predictions, cv, groups, other, ratios, by)
        target = target or ", ".join(found.model.target_names_) or "the target"
        privacy = Privacy.of(found.model, show_emails)
        _write(
            path,
            "report.html",
            privacy,
            title=title or f"Predicting {target}",
            target=target,
            found=found,
            grids=found.evaluation.grids(),
            description=(description := found.model.encoder_.summary()),
            columns=_columns(found.model, description._grid()),
            settings=_settings(found.model),
            misses=_misses(found, privacy.identifier),
            disputes=_disputes(found, privacy.identifier),
            odd=_odd_rows(found, privacy.identifier),
            cases=[case._asdict() | _query(case.explanation, 10, privacy) for case in found.cases],
        )


def write_explanations(
    path: str | os.PathLike[str],
    explanation: Explanation,
    *,
    title: str | None = None,
    show_emails: bool = False,
) -> None:
    """Write a page for each query, all in one file: its answer, comparables, grid and map.

    Printed, each query starts a new sheet. There may be up to 1,000 queries. Rows are shown under
    one identifier, and e-mail addresses are hidden unless ``show_emails`` is true.
    """
    if len(explanation) > MOST_PAGES:
        raise ValueError(
            f"Pages are written for at most {MOST_PAGES:,} cases, and there are "
            f"{len(explanation):,}. Explain fewer rows, or take them as a table."
        )
    names = ", ".join(getattr(explanation.model, "target_names_", ()))
    usual = "Similar rows" if explanation.predictions is None else "Predictions, with their reasons"
    privacy = Privacy.of(explanation.model, show_emails)
    _write(
        path,
        "explanations.html",
        privacy,
        title=title or (f"{names}: {usual.lower()}" if names else usual),
        cases=[_query(query, 100, privacy) for query in explanation],
    )


def _write(path: str | os.PathLike[str], template: str, privacy: Privacy, **content: Any) -> None:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser draws the text, so a glyph that matplotlib's font lacks does no harm.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        page = _templates().get_template(template).render(content, privacy=privacy)
    with atomic_write(path) as file:
        file.write(privacy.text(page).encode(errors="replace"))  # the plots have text too


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("nearkin.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["text"] = _text
    templates.globals.update(svg=_svg, plots=plots, version=__version__)
    return templates


@pass_context
def _text(context: Context, value: Any, longest: int = 600) -> str:
    """Return a value as a page shows it. Addresses are hidden before a cut can disguise them."""
    return shorten(context["privacy"].text(printable(value)), longest)


def _svg(
    plot: Callable[..., object], *results: Any, size: tuple[float, float] = (4.6, 3.3)
) -> Markup:
    """Return a plot as inline SVG. matplotlib escapes the text in it."""
    figure, drawing = Figure(size, layout="constrained"), io.StringIO()
    plot(*results, ax=figure.subplots())
    unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(drawing, format="svg", metadata=unsigned)
    return Markup(drawing.getvalue()[drawing.getvalue().index("<svg") :])


def _query(told: Explanation, columns: int, privacy: Privacy) -> dict[str, Any]:
    """Return what the template shows of one query."""
    (record,) = told.to_dict()
    page = page_of(privacy.record(record), privacy.identifier or "", told.outputs, columns)
    if page.lines is None or page.grid is None:
        return {"page": page, "lines": None, "panels": [], "map": None}
    count, (header, rows, _) = len(told.rows), page.grid
    numbered = [[at + 1 if at < count else None, *row] for at, row in enumerate(page.lines.rows)]
    width = -(-count // -(-count // _PANEL))  # panels of equal width
    panels = []
    for start in range(2, len(header), width):
        names = (f"{start + at - 1}. {name}" for at, name in enumerate(header[start:][:width]))
        cells = [[*row[:2], *row[start : start + width]] for row in rows]
        panels.append(DisplayTable([*header[:2], *names], cells, range(width + 2)))
    return {
        "page": page,
        "lines": DisplayTable(["", *page.lines.header], numbered, (0, 1)),
        "panels": panels,
        "map": None if locate(told) is None else partial(plot_map, told),
    }


def _settings(model: Any) -> DisplayTable:
    kernel = model.aggregator_.weights
    learned = hasattr(model, "column_weights_")
    rows = [
        ["training rows", f"{model.n_samples_fit_:,}"],
        ["neighbours", f"{model._k:,}"],
        ["distance", "learned from the table" if learned else model.effective_metric_],
        ["neighbours' weights", kernel if isinstance(kernel, str | None) else "a function"],
    ]
    for name in "class_weight", "match", "before", "exclude_same", "within":
        if (value := getattr(model, name, None)) is not None and value != {}:
            rows.append([name.replace("_", " "), value])
    return DisplayTable(["setting", "value"], rows, (0, 1))


def _columns(model: Any, grid: DisplayTable) -> DisplayTable:
    """Add to the columns' treatments how much each counts, where the model has learned that."""
    if (shares := getattr(model, "column_weights_", None)) is None:
        return grid
    rows = sorted(grid.rows, key=lambda row: -shares.get(row[0], 2))  # those left out come first
    rows = [[name, f"{shares.get(name, 0):.1%}", *rest] for name, *rest in rows]
    return DisplayTable([grid.header[0], "share of distance", *grid.header[1:]], rows, (0, 2, 3, 4))


def _listing(name: str | None, table: Table, rows: Ints, columns: dict[str, Any]) -> DisplayTable:
    """Return some columns about these rows, after each one's identifier ``name`` or number."""
    name = name if name is not None and name in table else None
    labels = rows.tolist() if name is None else table[name].take(rows).display()
    cells = ["" if label is None else spelling(label) for label in labels]
    figures = (np.asarray(held).tolist() for held in columns.values())
    return DisplayTable([name or "row", *columns], list(zip(cells, *figures, strict=True)))


def _misses(found: Findings, identifier: str | None) -> DisplayTable:
    told = found.told.take(found.worst[:_LISTED])
    if told.classes is not None:
        told = told.take(told.actual != told.predicted)
    columns = {"actual": told.actual, "predicted": told.predicted}
    if told.probabilities is not None:
        columns["with probability"] = np.array([f"{p:.0%}" for p in told.probabilities.max(1)])
    return _listing(identifier, found.scored.table, told.row_numbers, columns)


def _odd_rows(found: Findings, identifier: str | None) -> dict[str, DisplayTable]:
    if found.odd is None:
        return {}
    (scores, against), listing = (
        found.odd,
        partial(_listing, identifier, found.model.training_set_.table),
    )
    far = scores.top(_LISTED)
    apart = {"outlier factor": scores.factor[far], "k-th distance": scores.distance[far]}
    said = {"actual": against.actual[:_LISTED], "neighbours": against.suggested[:_LISTED]}
    return {"outliers": listing(far, apart), "contradicted": listing(against.rows[:_LISTED], said)}


def _disputes(found: Findings, identifier: str | None) -> DisplayTable | None:
    if found.opinion is None:
        return None
    columns = found.opinion.table(_LISTED).to_dict()
    rows = np.array(columns.pop("row"))
    return _listing(identifier, found.scored.table, rows, columns)
