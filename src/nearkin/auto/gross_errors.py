"""Keep a few gross errors in the target, such as a sale for a nominal 1, out of measures of spread.

The additive model has a Huber loss, so such a row hardly moves it. Its residual, squared, would
still outweigh all the others. So a residual far beyond the usual ones is winsorised.
"""

import numpy as np

from nearkin._utils.typing import Floats

_GROSS = 4.0  # times the limit: about 16 standard deviations


def residual_limit(residuals: Floats) -> float:
    """Return the size that ordinary residuals stay within: 4 standard deviations, if normal."""
    return float(2.5 * np.quantile(abs(residuals), 0.9)) or np.inf


def winsorise(residuals: Floats, limit: float, least_gross: float = 0.0) -> Floats:
    """Bring back to ``limit`` the residuals that are far past it, and past ``least_gross`` too.

    >>> winsorise(np.array([-12.0, -2.0, 0.5]), 1.0).tolist()
    [-1.0, -2.0, 0.5]
    """
    is_gross = abs(residuals) > max(_GROSS * limit, least_gross)
    return np.where(is_gross, np.copysign(limit, residuals), residuals)
