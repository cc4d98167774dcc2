"""Plots and HTML pages, made from result objects.

`plots`, `rate_plots`, `images` and `maps` draw on matplotlib axes, in one `style`. For a report,
`findings` gathers the results from `nearkin.selection`, `columns` describes the columns, and
`tables` lays some of that out. `html` fills the Jinja ``templates`` with all of these, and
`privacy` decides which cells a page may show.

`grid` makes the view model of a sales-comparison grid (`grid_model`) from `features`,
`grid_wording`, `adjustment_basis`, `others` and `site_map`. The template ``grid.html`` and
`workbook` both show it.
"""

from typing import TYPE_CHECKING

from nearkin._utils.lazy import lazy_exports

if TYPE_CHECKING:
    from nearkin.report.html import write_explanations as write_explanations
    from nearkin.report.html import write_report as write_report
    from nearkin.report.images import plot_gallery as plot_gallery
    from nearkin.report.images import plot_image as plot_image
    from nearkin.report.maps import plot_map as plot_map
    from nearkin.report.plots import plot_calibration as plot_calibration
    from nearkin.report.plots import plot_confusion as plot_confusion
    from nearkin.report.plots import plot_gains as plot_gains
    from nearkin.report.plots import plot_importance as plot_importance
    from nearkin.report.plots import plot_predictions as plot_predictions
    from nearkin.report.plots import plot_roc as plot_roc
    from nearkin.report.plots import plot_spread as plot_spread
    from nearkin.report.plots import plot_tuning as plot_tuning
    from nearkin.report.rate_plots import plot_rates as plot_rates
    from nearkin.report.workbook import write_workbook as write_workbook

# Imported on first use: a workbook needs no matplotlib.
__getattr__, __dir__, __all__ = lazy_exports(
    __name__,
    {
        "plot_calibration": "nearkin.report.plots",
        "plot_confusion": "nearkin.report.plots",
        "plot_gains": "nearkin.report.plots",
        "plot_gallery": "nearkin.report.images",
        "plot_image": "nearkin.report.images",
        "plot_importance": "nearkin.report.plots",
        "plot_map": "nearkin.report.maps",
        "plot_predictions": "nearkin.report.plots",
        "plot_rates": "nearkin.report.rate_plots",
        "plot_roc": "nearkin.report.plots",
        "plot_spread": "nearkin.report.plots",
        "plot_tuning": "nearkin.report.plots",
        "write_explanations": "nearkin.report.html",
        "write_report": "nearkin.report.html",
        "write_workbook": "nearkin.report.workbook",
    },
)
