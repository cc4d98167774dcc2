"""The HTML pages: each is one file that needs no network and runs no script.

Every list and every text is cut to a fixed length, so a report's size does not grow with the table.
"""

import io
import os
import threading
import warnings
from collections.abc import Callable
from functools import partial

import matplotlib.style
from markupsafe import Markup
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator

from nearkin._utils.errors import quietly
from nearkin._utils.typing import ColumnLike, TableLike
from nearkin.core.splitters import CV
from nearkin.explain import Explanation
from nearkin.files.atomic import atomic_write
from nearkin.models.predictors import Predictor
from nearkin.report import plots, tables
from nearkin.report.columns import describe_columns, measured_columns
from nearkin.report.findings import Findings
from nearkin.report.grid import MOST_FEATURES, comparison_grids
from nearkin.report.grid_wording import predicts_price
from nearkin.report.privacy import Privacy
from nearkin.report.rate_plots import plot_rates
from nearkin.report.style import filtering_labels
from nearkin.report.templating import templates
from nearkin.selection.predictions import Predictions
from nearkin.selection.search_cv import KNNSearchCV

_DEFAULT_TOP, _TWO_PANELS = 10, 8  # a third panel would leave no room to list the other comparables
_MOST_OTHERS = 200
MOST_PAGES = 1000

_EXAMPLE_FEATURES = 12
_DRAWING = threading.Lock()  # matplotlib's settings are global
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
    row_numbers: tuple[ColumnLike, ColumnLike] | None = None,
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
    row_numbers : (array-like, array-like), optional
        The number in its file of each row of ``X``, and of each scored row. By default rows are
        numbered from 0.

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
        findings = Findings(
            model, X, y, test, predictions, cv, groups, other, ratios, by, row_numbers
        )
        target = target or ", ".join(findings.model.target_names_) or "the target"
        privacy = Privacy.of(findings.model, show_emails)
        example_grid = partial(
            comparison_grids, most_features=_EXAMPLE_FEATURES, numbered=True, privacy=privacy
        )
        page = _render(
            "report.html",
            privacy,
            title=title or f"Predicting {target}",
            target=target,
            findings=findings,
            grids=findings.evaluation.grids(),
            description=(description := describe_columns(findings.model)),
            n_measured=len(measured_columns(findings.model)),
            columns=tables.columns(findings.model, description.display_table()),
            settings=tables.settings(findings.model),
            misses=tables.largest_errors(findings, privacy.identifier),
            disputes=tables.disagreements(findings, privacy.identifier),
            odd=tables.outliers(findings, privacy.identifier),
            cases=[(case, example_grid(case.explanation)[0]) for case in findings.cases],
            svg=plot_as_svg,
            plots=plots,
            rates=getattr(findings.model, "rates_", None),
            plot_rates=plot_rates,
        )
    _save(path, page)


def write_explanations(
    path: str | os.PathLike[str],
    explanation: Explanation,
    *,
    title: str | None = None,
    show_emails: bool = False,
    currency: str | None = None,
    all_columns: bool = False,
) -> None:
    """Write a page to hand over for each query: its answer, comparison grid and map.

    All are in one file. Printed, each query starts a new sheet. Rows are headed by their address
    or name, if the table has such a column, and show one identifier. Comparables that carry
    weight but are not in the grid are listed below it.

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
    currency : str, optional
        The sign to put before amounts, such as ``"$"``. A model that was fitted on the command
        line knows that of its file.
    all_columns : bool, default=False
        Give every column a row of the grid, not only the 24 that matter most.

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
    ...     "<strong>210.0</strong>" in path.read_text("utf-8")
    True
    """
    _save(path, explanations_page(explanation, title, show_emails, currency, all_columns))


def explanations_page(
    explanation: Explanation,
    title: str | None = None,
    show_emails: bool = False,
    currency: str | None = None,
    all_columns: bool = False,
) -> str:
    """Return the HTML that `write_explanations` writes."""
    if len(explanation) > MOST_PAGES:
        raise ValueError(
            f"Pages are written for at most {MOST_PAGES:,} cases, and there are "
            f"{len(explanation):,}. Explain fewer rows, or take them as a table."
        )
    names = ", ".join(getattr(explanation.model, "target_names_", ()))
    usual = "Similar rows" if explanation.predictions is None else "Comparable cases"
    privacy = Privacy.of(explanation.model, show_emails, with_heading=True)
    most = None if all_columns else MOST_FEATURES
    if explanation.request.top == _DEFAULT_TOP and explanation.rest.rows.any():
        with quietly():
            explanation = explanation.answering(explanation.request._replace(top=_TWO_PANELS))
    grids = comparison_grids(
        explanation,
        currency=currency,
        most_features=most,
        most_others=_MOST_OTHERS,
        privacy=privacy,
    )
    if predicts_price(explanation.model):
        names, usual = "", "Sales comparison"
    title = title or (f"{names}: {usual.lower()}" if names else usual)
    return _render("explanations.html", privacy, title=title, grids=grids)


def _render(template: str, privacy: Privacy, **content: object) -> str:
    with filtering_labels(privacy.text):
        page = templates().get_template(template).render(content, privacy=privacy)
    return privacy.text(page)  # captions and attributes have text too


def _save(path: str | os.PathLike[str], page: str) -> None:
    with atomic_write(path) as file:
        file.write(page.encode(errors="replace"))


def plot_as_svg(
    plot: Callable[..., object], *results: object, size: tuple[float, float] = (4.6, 3.3)
) -> Markup:
    """Return a plot as inline SVG. matplotlib escapes the text in it."""
    # The browser draws the text, so a glyph that matplotlib's font lacks does no harm. The filter
    # matches only warnings about this module's own calls.
    warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not", module=__name__)
    drawing, unsigned = io.StringIO(), dict.fromkeys(["Creator", "Date", "Format", "Type"])
    with _DRAWING, matplotlib.style.context(["default", _STYLE]):
        figure = Figure(size, layout="constrained")
        plot(*results, ax=figure.subplots())
        figure.savefig(drawing, format="svg", metadata=unsigned)
    return Markup(drawing.getvalue()[drawing.getvalue().index("<svg") :])
