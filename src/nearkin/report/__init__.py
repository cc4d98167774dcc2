"""Plots and HTML pages, made from result objects.

`plots`, `rate_plots`, `images` and `maps` draw on matplotlib axes, in one `style`. For a report,
`findings` gathers the results from `nearkin.selection`, and `tables` lays some of them out. `html`
fills the Jinja ``templates`` with all of these, and `privacy` decides which cells a page may show.

`grid` makes the view model of a sales-comparison grid (`grid_model`) from `features`, `amounts` and
`site_map`. The template ``grid.html`` and `workbook` both show it.
"""

from nearkin.report.html import write_explanations, write_report
from nearkin.report.images import plot_gallery, plot_image
from nearkin.report.maps import plot_map
from nearkin.report.plots import (
    plot_calibration,
    plot_confusion,
    plot_gains,
    plot_importance,
    plot_predictions,
    plot_roc,
    plot_spread,
    plot_tuning,
)
from nearkin.report.rate_plots import plot_rates
from nearkin.report.workbook import write_workbook

__all__ = [
    "plot_calibration",
    "plot_confusion",
    "plot_gains",
    "plot_gallery",
    "plot_image",
    "plot_importance",
    "plot_map",
    "plot_predictions",
    "plot_rates",
    "plot_roc",
    "plot_spread",
    "plot_tuning",
    "write_explanations",
    "write_report",
    "write_workbook",
]
