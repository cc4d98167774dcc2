"""Moved to `nearkin.core.splitters`."""

from nearkin.core.splitters import FOLDS, count_folds, deal_folds

__all__ = ["FOLDS", "count_folds", "deal_folds"]
