"""Random, awkward searches, and the check of one against the naive search."""

import numpy as np
from scipy import sparse
from search import naive_search as naive

from nearkin.distances import Points, Scales, fit_distance, takes_columns
from nearkin.search import Index, Rule, SearchRequest

METRICS = [
    ("euclidean", 2),
    ("manhattan", 1),
    ("chebyshev", np.inf),
    ("minkowski", 0.5),
    ("minkowski", 1.3),
    ("minkowski", 3),
    ("minkowski", 9),
    ("hamming", 1),
    ("gower", 1),
    ("cosine", 2),
    ("jaccard", 1),
    ("mahalanobis", 2),
    ("geographic", 1),
]
RULES = [
    Rule("same"),
    Rule("different"),
    Rule("before"),
    Rule("within", 2),
    Rule("within_share", 0.5),
    Rule("within_km", 4000),
]


def random_places(rng, n):
    return np.column_stack([rng.integers(-90, 91, n), rng.uniform(-180, 360, n).round(1)])


def random_numbers(rng, n, d, metric):
    shape = rng.choice(["normal", "grid", "tails", "clusters", "bytes", "sparse"])
    numbers = rng.normal(size=(n, d))
    if shape == "grid":
        numbers = rng.integers(0, 3, (n, d)) / 10
    elif shape == "tails":
        numbers = np.exp(2 * numbers)
    elif shape == "clusters":
        numbers = rng.normal(size=(5, d))[rng.integers(5, size=n)] + numbers / 50
    elif shape == "bytes":
        return rng.integers(0, 256, (n, d)).astype(np.uint8)
    elif shape == "sparse":
        numbers *= rng.random((n, d)) < rng.random(d) ** 3
    if metric != "mahalanobis" and rng.random() < 0.3:
        numbers[:, 0] = 7
    if metric != "cosine" and rng.random() < 0.25:
        return numbers + 1.7e9
    return numbers.astype(np.float32) if rng.random() < 0.3 else numbers


def random_case(seed, metric, as_sparse=False, most_rows=1800):
    """Return training rows, queries, scales and rules."""
    rng = np.random.default_rng(seed)
    n, q = int(rng.choice([3, 40, 300, most_rows])), 8
    d = int(rng.choice([1, 2, 3, 9, 20, 130]))
    n = max(n, 2 * d + 200) if metric == "mahalanobis" else n
    total = n + q
    numbers = random_numbers(rng, total, d, metric)
    if metric == "geographic":
        numbers, d = random_places(rng, total), 2
    mixed = takes_columns(metric) and not as_sparse
    counts = rng.choice([2, 5, 90], rng.choice([0, 0, 1, 3]) * mixed)
    codes = (rng.random((total, len(counts))) ** 2 * counts).astype(np.int32)
    places = random_places(rng, total)[:, : 2 * (mixed and n < 400 and rng.random() < 0.3)]
    rules = [rule for rule in RULES[: 5 + (n < 400)] if rng.random() < 0.4] * (rng.random() < 0.4)
    keys = [
        random_places(rng, total) if rule.kind == "within_km" else rng.integers(1, 7, (total, 1))
        for rule in rules
    ]
    keys = np.hstack([np.empty((total, 0)), *keys])
    keys[rng.random(keys.shape) < 0.02] = np.nan
    if mixed and numbers.dtype != np.uint8:
        for part in (slice(n), slice(n, None)):
            rate = rng.choice([0, 0, 0.05, 0.5])
            numbers[part][rng.random(numbers[part].shape) < rate] = np.nan
            codes[part][rng.random(codes[part].shape) < rate] = -1
            places[part][rng.random(len(places[part])) < rate] = np.nan
        if rng.random() < 0.3:
            codes[n:][rng.random(codes[n:].shape) < 0.2] = -2
            numbers[n, 0] = np.inf if not np.isnan(numbers[:n, 0]).all() else 0
            codes[0] = 0
    if numbers.dtype != np.uint8 and metric != "geographic":  # queries far from every row
        numbers[-4:] += rng.normal(size=(4, d)) * [[2], [10], [1e3], [1e6]]
    points = Points.of(numbers, codes, places, keys)
    picks = np.arange(n)
    if rng.random() < 0.3 and metric != "mahalanobis":
        picks[1:] = rng.integers(0, max(2, n // rng.choice([2, 50])), n - 1)
    train = points.take(picks)
    queries = Points.stack([points.take(slice(n, None)), train.take(slice(3))])
    width = d + len(counts) + places.shape[1] // 2
    scales = Scales(
        rng.choice([0.5, 1, 3], d),
        tuple(rng.choice([0.5, 1, 2], count) for count in counts),
        np.full(places.shape[1] // 2, 1e-3),
        rng.choice([0, 1, 1, 2.0], width) if rng.random() < 0.3 else np.ones(width),
        np.full(d, 2**0.5),
    )
    scales.weights[-1] = 1
    return train, queries, scales if takes_columns(metric) else None, rules


def held_groups(neighbours):
    """Return each query's tie groups as the naive search gives them."""
    rows = neighbours.expand()
    ties, found = rows.ties(), [{} for _ in range(len(neighbours))]
    for q, distance, row in zip(rows.query_indices(), ties.distance, rows.rows(), strict=True):
        found[q].setdefault(distance, []).append(int(row))
    return [[(distance, sorted(rows)) for distance, rows in groups.items()] for groups in found]


def check_case(seed, metric, p, algorithms, as_sparse=False, dtype=None):
    """Compare one random search with the naive one. A ``dtype`` spares compiling for the others."""
    train, queries, scales, rules = random_case(seed, metric, as_sparse)
    if dtype:
        train, queries = (x._replace(numbers=x.numbers.astype(dtype)) for x in (train, queries))
    rng, n = np.random.default_rng(seed), train.n_rows
    k = int(min(n, rng.choice([1, 2, 5, 17, 60, n])))
    allowed = rng.random(n) < 0.6 if rng.random() < 0.3 else None
    leave_out = np.append(np.full(queries.n_rows - 3, -1), [0, 1, 2]) if seed % 2 else None
    beyond, rows = bool(rng.integers(2)), []
    for q in range(queries.n_rows):
        found = naive.distances(metric, p, train, queries.take([q]), scales)
        found[~naive.eligible(rules, train.keys, queries.keys[q])] = np.nan
        if allowed is not None:
            found[~allowed] = np.nan
        if leave_out is not None and leave_out[q] >= 0:
            found[leave_out[q]] = np.nan
        rows.append(found)
    radius = None
    if rng.random() < 0.2:
        k, beyond, radius = None, False, np.quantile(np.nan_to_num(rows), rng.random())
        rows = [np.where(found <= radius * (1 + 1e-9), found, np.nan) for found in rows]
    expected = [naive.tie_groups(found, k or n) for found in rows]
    if as_sparse:
        train, queries = (x._replace(numbers=sparse.csr_array(x.numbers)) for x in (train, queries))
    distance = fit_distance(metric, train, scales, p)
    for algorithm in algorithms:
        if algorithm == "cover_tree" and not distance.is_metric:
            continue
        options = {
            "radius": radius,
            "leave_out": leave_out,
            "allowed": allowed,
            "next_distance": beyond,
        }
        neighbours = Index(train, distance, rules, algorithm).search(
            SearchRequest(queries, k, **options)
        )
        for q, (held, (groups, next_one)) in enumerate(
            zip(held_groups(neighbours), expected, strict=True)
        ):
            where = f"seed {seed}, {algorithm}, query {q}"
            assert [rows for _, rows in held] == [rows for _, rows in groups], where
            found = [d for d, _ in held] + [neighbours.next_distances[q]]
            wanted = [d for d, _ in groups] + [next_one if beyond else np.inf]
            np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-13, err_msg=where)
