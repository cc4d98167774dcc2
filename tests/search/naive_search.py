"""The search by its definition, in loops that are right by inspection. Imports nothing of ours."""

import math

import numpy as np
from scipy.spatial import distance as scipy_distance

KM = 6371.0088


def arc(a, b):
    (north, east), (other_north, other_east) = np.radians(a), np.radians(b)
    squared = math.sin((north - other_north) / 2) ** 2
    squared += math.cos(north) * math.cos(other_north) * math.sin((east - other_east) / 2) ** 2
    return 2 * math.asin(math.sqrt(min(squared, 1)))


def column_terms(metric, p, train, query, scales):
    """Return (rows, columns) terms: NaN where the row has a gap, and for the query's gaps too."""
    counting = metric in ("hamming", "gower")
    p = 1 if counting or p == np.inf else p
    columns = []
    for j, values in enumerate(train.numbers.astype(float).T):
        asked = float(query.numbers[0, j])
        apart = np.abs(values - asked)
        if np.isinf(asked):
            size = np.where(np.isnan(values), np.nan, 1 if counting else scales.unseen[j])
        elif metric == "hamming":
            size = np.sign(apart)
        elif metric == "gower":
            width = np.fmax.reduce(values) - np.fmin.reduce(values)
            size = apart / width if width > 0 else apart * 0
        else:
            size = apart * scales.numbers[j]
        columns.append(size**p)
    for j, codes in enumerate(train.codes.T):
        asked, sides = query.codes[0, j], scales.levels[j] ** p
        if counting:
            cost = np.ones(len(codes))
        elif asked == -2:
            cost = np.full(len(codes), sides.mean() * (1 if metric == "chebyshev" else 2))
        else:
            cost = (np.maximum if metric == "chebyshev" else np.add)(sides[codes], sides[asked])
        columns.append(np.where((codes == -1) | (asked == -1), np.nan, cost * (codes != asked)))
    for j in range(train.places.shape[1] // 2):
        places, asked = train.places[:, 2 * j : 2 * j + 2], query.places[0, 2 * j : 2 * j + 2]
        angles = np.array([np.nan if np.isnan(x + asked).any() else arc(x, asked) for x in places])
        if metric == "gower":
            north, east = np.radians(places).T
            sphere = np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)
            chord = np.linalg.norm([np.fmax.reduce(x) - np.fmin.reduce(x) for x in sphere])
            angles = angles / (2 * math.asin(min(chord / 2, 1))) if chord > 0 else angles * 0
        size = np.sign(angles) if metric == "hamming" else angles
        columns.append(size if counting else (size * KM * scales.places[j]) ** p)
    return np.array(columns).T * scales.weights


def distances(metric, p, train, query, scales):
    """Return the distance from one query to every row; NaN where the pair is ineligible."""
    p = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}.get(metric, p)
    rows, asked = train.numbers.astype(float), query.numbers.astype(float)
    if metric == "geographic":
        return np.array([KM * arc(row, asked[0]) for row in rows])
    if metric == "cosine":
        lengths = np.linalg.norm(rows, axis=1, keepdims=True), np.linalg.norm(asked)
        with np.errstate(invalid="ignore"):
            half = ((rows / lengths[0] - asked / lengths[1]) ** 2).sum(axis=1) / 2
        return np.nan_to_num(np.where(half < 1e-30, 0, half), nan=1)
    if metric == "jaccard":
        return scipy_distance.cdist(asked != 0, rows != 0, metric)[0]
    if metric == "mahalanobis":
        covariance = np.atleast_2d(np.cov((rows - rows[0]).T))
        units = np.outer(*[np.where(np.diag(covariance) > 0, np.diag(covariance), 1) ** 0.5] * 2)
        inverse = np.linalg.pinv(covariance / units, rcond=1e-12, hermitian=True) / units
        return np.sqrt(np.abs(((rows - asked) @ inverse * (rows - asked)).sum(axis=1)))
    terms = column_terms(metric, p, train, query, scales)
    gaps = [np.isnan(asked[0]), query.codes[0] == -1, np.isnan(query.places[0, ::2])]
    weight = scales.weights @ ~np.concatenate(gaps)
    if weight == 0:
        return np.full(len(rows), np.nan)
    known = ~np.isnan(terms)
    if metric == "gower":
        with np.errstate(invalid="ignore"):
            return np.nansum(terms, axis=1) / (known @ scales.weights)
    terms = np.where(known, terms, np.nansum(terms, axis=0) / np.maximum(known.sum(axis=0), 1))
    if metric == "hamming":
        return terms.sum(axis=1) / weight
    return terms.max(axis=1) if p == np.inf else terms.sum(axis=1) ** (1 / p)


def eligible(rules, keys, own):
    """Return which rows obey the rules for a query with its own keys."""
    kept, j = ~np.isnan(keys + own).any(axis=1), 0
    for kind, amount in rules:
        values, margin = keys[:, j], amount * (1 + 1e-9)
        if kind == "within_km":
            angles = [
                k and arc(x[j : j + 2], own[j : j + 2]) for k, x in zip(kept, keys, strict=True)
            ]
            kept &= KM * np.array(angles) <= margin
            j += 1
        else:
            kept &= {
                "same": values == own[j],
                "different": values != own[j],
                "before": values < own[j],
                "within": np.abs(values - own[j]) <= margin,
                "within_share": np.abs(values - own[j]) <= margin * abs(own[j]),
            }[kind]
        j += 1
    return kept


def tie_groups(distances, k):
    """Return the groups that hold k places, each (distance, rows), and the next distance."""
    groups = []
    for places, row in enumerate(np.argsort(distances)[: (~np.isnan(distances)).sum()]):
        if groups and distances[row] <= groups[-1][0] * (1 + 1e-9):
            groups[-1][1].append(int(row))
        elif places >= k:
            return [(d, sorted(rows)) for d, rows in groups], distances[row]
        else:
            groups.append((distances[row], [int(row)]))
    return [(d, sorted(rows)) for d, rows in groups], np.inf
