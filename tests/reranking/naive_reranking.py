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

    margin = [(warp + 2, warp + 2)] * 2 + [(0, 0)] * 2
    ours, theirs = np.pad(edges(query), margin), np.pad(edges(image), margin)
    (rows, columns), total = edges(query).shape[:2], 0.0
    moves = range(-warp, warp + 1)
    for i in range(warp + 2, warp + 2 + rows, 2):
        for j in range(warp + 2, warp + 2 + columns, 2):
            others = [theirs[i + y :, j + x :][:3, :3] for y in moves for x in moves]
            total += min(((ours[i:, j:][:3, :3] - other) ** 2).sum() for other in others)
    return total**0.5


def straightened(image, shape):
    image = image.astype(float).reshape(*shape[:2], -1)
    ink, places = (image - image.min()).sum(2).ravel(), np.indices(shape[:2]).reshape(2, -1)
    if not ink.any():
        return image.ravel()
    y, x = np.average(places, 1, ink)
    (yy, xy), (_, xx) = np.cov(places, aweights=ink, bias=True) + np.eye(2) / 12
    zoom = np.clip((((xx - xy**2 / yy) / yy) ** 0.5 * shape[0] / shape[1]) ** 0.6, 0.5, 2)
    across, out = np.arange(shape[1]), np.empty_like(image)
    for i, channel in np.ndindex(shape[0], image.shape[2]):
        sources = x + zoom * (across - x) + 0.8 * np.clip(xy / yy, -1, 1) * (i - y)
        out[i, :, channel] = np.interp(sources, across, image[i, :, channel])
    return out.ravel()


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
