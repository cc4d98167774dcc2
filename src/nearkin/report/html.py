"""The HTML pages: each is one file that needs no network and runs no script.

Every list and every text is cut to a fixed length, so a report's size does not grow with the table.
"""

import io
import os
import warnings
from collections.abc import Callable
from functools import cache, partial

import matplotlib.style
from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator

from nearkin import __version__
from nearkin._utils.display import DisplayTable, printable
from nearkin._utils.errors import quietly
from nearkin._utils.typing import ColumnLike, TableLike
from nearkin.core.splitters import CV
from nearkin.explain import Explanation
from nearkin.explain.render import page_of
from nearkin.files.atomic import atomic_write
from nearkin.models.predictors import Predictor
from nearkin.report import plots, tables
from nearkin.report.findings import Findings
from nearkin.report.maps import locate, plot_map
from nearkin.report.privacy import Privacy
from nearkin.report.style import shorten
from nearkin.selection.predictions import Predictions
from nearkin.selection.search_cv import KNNSearchCV

MOST_PAGES = 1000

_PANEL_COMPARABLES = 6
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "nearkin", "font.size": 9.5}


def write_report(
    path: str | os.PathLike[str],
    model: Predictor | KNNSearchCV,
    X: TableLike,
    y: ColumnLike,
    *,
    test: tuple[TableLike, ColumnLike] | None = None,
    predictions: Predictions | None = None,
    cv: CV = None,
    groups: ColumnLike | None = None,
    other: BaseEstimator | None = None,
    ratios: bool = False,
    by: str | ColumnLike | None = None,
    target: str | None = None,
    title: str | None = None,
    show_emails: bool = False,
) -> None:
    """Write one page on how good a model is, what it made of the table, and where it goes wrong.

    The page shows some training rows, each under one identifier.

    Parameters
    ----------
    path : str or path-like
        The HTML file to write. It appears only once it is complete.
    model : estimator
        A fitted nearkin classifier or regressor, or a `KNNSearchCV` of one.
    X : table of shape (rows, columns)
        The table that the model was fitted on.
    y : array-like of shape (rows,) or (rows, outputs)
        Its targets.
    test : (X, y), optional
        Rows to score on. By default: a search's folds, an Auto model's held-out rows, or each
        training row without itself.
    predictions : Predictions, optional
        Those of the test rows, or else of ``X``, if they are already known.
    cv : int, "loo", splitter or iterable of splits, optional
        Score on these folds instead.
    groups : array-like of shape (rows,), optional
        Rows of one group stay in one fold.
    other : estimator, optional
        The model for the second opinion. By default `second_opinion` chooses one.
    ratios : bool, default=False
        Add a ratio study of predicted over actual values.
    by : str or array-like of shape (rows,), optional
        A column's name, or a label for each scored row, by which to split the ratio study.
    target : str, optional
        What to call the target. By default the name that it had in ``fit``.
    title : str, optional
        The page's title.
    show_emails : bool, default=False
        Show e-mail addresses, which are otherwise hidden.

    See Also
    --------
    write_explanations : A page for each prediction.
    nearkin.evaluate : The scores alone.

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
        findings = Findings(model, X, y, test, predictions, cv, groups, other, ratios, by)
        target = target or ", ".join(findings.model.target_names_) or "the target"
        privacy = Privacy.of(findings.model, show_emails)
        _write(
            path,
            "report.html",
            privacy,
            title=title or f"Predicting {target}",
            target=target,
            findings=findings,
            grids=findings.evaluation.grids(),
            description=(description := findings.model.encoder_.summary()),
            columns=tables.columns(findings.model, description.display_table()),
            settings=tables.settings(findings.model),
            misses=tables.largest_errors(findings, privacy.identifier),
            disputes=tables.disagreements(findings, privacy.identifier),
            odd=tables.outliers(findings, privacy.identifier),
            cases=[
                case._asdict() | _case_content(case.explanation, 10, privacy)
                for case in findings.cases
            ],
        )


def write_explanations(
    path: str | os.PathLike[str],
    explanation: Explanation,
    *,
    title: str | None = None,
    show_emails: bool = False,
) -> None:
    """Write a page for each query, all in one file: its answer, comparables, grid and map.

    Printed, each query starts a new sheet. Rows are shown under one identifier.

    Parameters
    ----------
    path : str or path-like
        The HTML file to write. It appears only once it is complete.
    explanation : Explanation
        What a model's ``explain`` returns, for up to 1,000 queries.
    title : str, optional
        The page's title. By default it names the target.
    show_emails : bool, default=False
        Show e-mail addresses, which are otherwise hidden.

    See Also
    --------
    write_report : A page on the model as a whole.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from nearkin import KNNRegressor
    >>> model = KNNRegressor(2).fit({"area": [70, 80, 150]}, [200, 220, 400])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "cases.html")
    ...     write_explanations(path, model.explain({"area": [90]}))
    ...     "Case 0: 210" in path.read_text("utf-8")
    True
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
        cases=[_case_content(query, 100, privacy) for query in explanation],
    )


def _write(
    path: str | os.PathLike[str], template: str, privacy: Privacy, **content: object
) -> None:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser draws the text, so a glyph that matplotlib's font lacks does no harm.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        page = templates().get_template(template).render(content, privacy=privacy)
    with atomic_write(path) as file:
        file.write(privacy.text(page).encode(errors="replace"))  # the plots have text too


@cache
def templates() -> Environment:
    """Return the Jinja environment, which escapes all text. Rendering needs a ``privacy``."""
    environment = Environment(
        loader=PackageLoader("nearkin.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["text"] = _text
    environment.globals.update(svg=_svg, plots=plots, version=__version__)
    return environment


@pass_context
def _text(context: Context, value: object, longest: int = 600) -> str:
    """Return a value as a page shows it. Addresses are hidden before a cut can disguise them."""
    return shorten(context["privacy"].text(printable(value)), longest)


def _svg(
    plot: Callable[..., object], *results: object, size: tuple[float, float] = (4.6, 3.3)
) -> Markup:
    """Return a plot as inline SVG. matplotlib escapes the text in it."""
    figure, drawing = Figure(size, layout="constrained"), io.StringIO()
    plot(*results, ax=figure.subplots())
    unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(drawing, format="svg", metadata=unsigned)
    return Markup(drawing.getvalue()[drawing.getvalue().index("<svg") :])


def _case_content(explanation: Explanation, columns: int, privacy: Privacy) -> dict[str, object]:
    """Return what the templates show of one query, with a wide grid cut into panels."""
    (record,) = explanation.to_dict()
    page = page_of(privacy.record(record), privacy.identifier or "", explanation.outputs, columns)
    if page.lines is None or page.grid is None:
        return {"page": page, "lines": None, "panels": [], "map": None}
    count, (header, rows, _) = len(explanation.rows), page.grid
    numbered = [[at + 1 if at < count else None, *row] for at, row in enumerate(page.lines.rows)]
    width = -(-count // -(-count // _PANEL_COMPARABLES))  # panels of equal width
    panels = []
    for start in range(2, len(header), width):
        names = (f"{start + at - 1}. {name}" for at, name in enumerate(header[start:][:width]))
        cells = [[*row[:2], *row[start : start + width]] for row in rows]
        panels.append(DisplayTable([*header[:2], *names], cells, range(width + 2)))
    return {
        "page": page,
        "lines": DisplayTable(["", *page.lines.header], numbered, (0, 1)),
        "panels": panels,
        "map": None if locate(explanation) is None else partial(plot_map, explanation),
    }
