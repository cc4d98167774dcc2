"""Deskewing: take most of the slant out of images, and even out their width.

An image's ink is whatever is brighter than its darkest value. The image is sheared and stretched
sideways about the ink's centre. Only a part is undone, so shapes that differ in these ways still
do, and a picture whose ink fills the frame evenly stays as it is.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.jit import frozen, jit
from nearkin._utils.typing import Floats

_UPRIGHT = 0.8  # the share of the slant that is taken out, of up to 45 degrees
_EVEN = 0.6  # the share of the logarithm of the ink's aspect, up to a factor of 2


def deskew(images: NDArray[Any], out: NDArray[np.float32]) -> None:
    """Write (n, height, width, channels) images to ``out``, deskewed."""
    count, height, width, channels = images.shape
    ink = np.subtract(images, images.min((1, 2, 3), keepdims=True), dtype=float)
    down = np.vander(np.arange(height, dtype=float), 3, increasing=True).T
    across = np.vander(np.arange(width, dtype=float).repeat(channels), 3, increasing=True)
    sums = down @ ink.reshape(count, height, -1) @ across
    mass = sums[:, :1, :1]
    (inked, x, xx), (y, xy, _), (yy, _, _) = (sums / np.where(mass > 0, mass, 1)).transpose(1, 2, 0)
    xx, xy, yy = xx - x * x + 1 / 12, xy - x * y, yy - y * y + 1 / 12  # a pixel is a square
    aspect = np.sqrt((xx - xy * xy / yy) / yy) * height / width
    slant, zoom = _UPRIGHT * (xy / yy).clip(-1, 1), (aspect ** (_EVEN * inked)).clip(0.5, 2)
    _resample(frozen(images), x - zoom * x - slant * y, slant, zoom, out)


@jit
def _resample(images: Any, corner: Floats, slant: Floats, zoom: Floats, out: Any) -> None:
    """Read each pixel (i, j) from row i at ``corner + slant * i + zoom * j``, or at its end."""
    count, height, width, channels = images.shape
    for n in range(count):
        for i in range(height):
            source, line, first, step = images[n, i], out[n, i], corner[n] + slant[n] * i, zoom[n]
            for c in range(channels):
                for j in range(width):
                    at = first + step * j
                    at = min(at, width - 1.0) if at > 0 else 0.0  # NaN too reads within the row
                    left = np.int64(at)
                    low = np.float64(source[np.uint64(left), c])
                    high = source[np.uint64(min(left + 1, width - 1)), c]
                    line[j, c] = low + (at - left) * (high - low)
