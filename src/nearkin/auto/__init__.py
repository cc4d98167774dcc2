"""Estimators that need no settings: they learn the distance, k, the kernel and the adjustments.

A fitted model has three parts, which are learned and saved apart from the training rows:

- The **embedding** (`embedding`) maps rows to the space in which the ordinary search runs.
- The **adjuster** (`adjustment`) turns neighbours into a prediction. It corrects each one's target
  by an additive model (`parameters`) and a local linear fit (`local_linear`).
- The **calibrator** (`calibration`, `probabilities`) gives intervals, class sets and flags.

The first two store their curves in one spline basis (`basis`). `fit.learn` learns all three from
`training_data`: `candidates` builds rival embeddings with `gam`, `tails` and `metric_learning`,
`tuning` chooses among them on `folds`, `scoring` predicts held-out rows, and `extrapolation`
continues trends. `training_set` indexes the embedded rows, and `head` answers searched queries.
`base` and `estimators` are the public face. Their ``fit`` runs `table_fitting`, with `sharded` for
a Dask table. `updating` and `exposed_knots` serve ``add_rows`` and ``remove_rows``.

Before that, `reduction`, `ridge` and `residual_targets` reduce text and vectors to a few
coordinates. `derived` and `pairs` give the additive model more columns, such as a date's season or
a product of two columns.

`rate_estimation` summarises the curves as `rates`, and `reasons` splits an answer by them.
`rate_settings` reads what a user puts in a curve's place, as `user_rates`.
"""

from nearkin.auto.estimators import AutoKNNClassifier, AutoKNNRegressor
from nearkin.auto.head import Assessment
from nearkin.auto.rates import Rate, Rates

__all__ = ["Assessment", "AutoKNNClassifier", "AutoKNNRegressor", "Rate", "Rates"]
