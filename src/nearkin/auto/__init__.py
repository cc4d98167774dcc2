"""Estimators that need no settings: they learn the distance, k, the kernel and the adjustments.

`learning.learn` turns rows in memory into a `Recipe`, which holds no rows: a `Space` in which the
ordinary search runs, a curve per column, and a few settings. `appraisal` applies a recipe to a
neighbourhood, and `estimators` joins the two to a table. Files are not known here.
"""

from nearkin.auto.base import Assessment
from nearkin.auto.estimators import AutoKNNClassifier, AutoKNNRegressor

__all__ = ["Assessment", "AutoKNNClassifier", "AutoKNNRegressor"]
