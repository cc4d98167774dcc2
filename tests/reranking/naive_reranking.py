"""The re-ranking distances, pair by pair and straight from their formulas."""

import numpy as np
from scipy.ndimage import correlate1d


def maps(image, shape, blur, step):
    """Return the blurred image and its slopes to the right and down: (rows, columns, channels)."""
    image = image.astype(float).reshape(*shape[:2], -1)
    reach = max(1, round(2.5 * blur))
    offsets = np.arange(-reach, reach + 1)
    bell = np.exp(-0.5 * (offsets / max(blur, 0.1)) ** 2)

    def smooth(values, axis):
        return correlate1d(values, bell / bell.sum(), axis, mode="nearest")

    def slope(values, axis):
        return correlate1d(values, offsets * bell / (offsets**2 @ bell), axis, mode="nearest")

    samples = tuple(slice((side - 1) % step // 2, None, step) for side in shape[:2])
    filtered = smooth(smooth(image, 1), 0), smooth(slope(image, 1), 0), slope(smooth(image, 1), 0)
    return [values[samples] for values in filtered]


def tangent(query, image, shape, blur, step, stiffness):
    values, tangents = [], []
    for pixels in query, image:
        value, right, down = maps(pixels, shape, blur, step)
        y, x, _ = np.indices(value.shape, float)
        x, y = x - x.mean(), y - y.mean()
        values.append(value.ravel() / (np.linalg.norm(value) or 1))

        tangents += [right, down, x * right, y * down, y * right, x * down, np.hypot(right, down)]
    T = np.column_stack([t.ravel() / (np.linalg.norm(t) or 1) for t in tangents])
    system = np.vstack([T, stiffness**0.5 * np.eye(14)])
    wanted = np.append(values[0] - values[1], np.zeros(14))
    return np.linalg.norm(system @ np.linalg.lstsq(system, wanted)[0] - wanted)


def distortion(query, image, shape, blur, step, warp):
    def edges(pixels):
        gradient = np.stack(maps(pixels, shape, blur, step)[1:], -1)
        length = np.linalg.norm(gradient, axis=-1, keepdims=True)
        return gradient / np.sqrt(np.where(length > 0, length, 1))

    ours, theirs = edges(query), np.pad(edges(image), [(warp, warp)] * 2 + [(0, 0)] * 2)
    (rows, columns), total = ours.shape[:2], 0.0
    shifted = [theirs[y : y + rows, x : x + columns] for y, x in np.ndindex(*[2 * warp + 1] * 2)]
    for i, j in np.ndindex(rows, columns):
        patch = slice(max(i - 1, 0), i + 2), slice(max(j - 1, 0), j + 2)
        total += min(((ours[patch] - moved[patch]) ** 2).sum() for moved in shifted) ** 2
    return total**0.5


def dann(query, X, y, neighborhood, epsilon=1.0, ridge=0.5):
    """Return the distance from a query to every row, in the form that the paper gives it."""
    apart = np.linalg.norm(X - query, axis=1)
    weights = (1 - (apart / np.sort(apart)[:neighborhood][-1]).clip(0, 1) ** 3) ** 3
    weights /= weights.sum()
    identity = np.eye(X.shape[1])
    within, between = 0 * identity, 0 * identity
    for label in set(y[weights > 0]):
        rows, shares = X[y == label], weights[y == label]
        mean = np.average(rows, 0, shares)
        within += (rows - mean).T * shares @ (rows - mean)
        between += shares.sum() * np.outer(mean - weights @ X, mean - weights @ X)
    within += ridge * np.diag(within + between).mean() * identity
    values, vectors = np.linalg.eigh(within)
    root = vectors / np.sqrt(values) @ vectors.T
    matrix = root @ (root @ between @ root + epsilon * identity) @ root
    return np.sqrt([(row - query) @ matrix @ (row - query) for row in X])
