"""Distances that adapt to the pair or to the query, and so are too dear to take to every row.

Each measures the rows of a shortlist that somebody else has found. `images` has the tangent and
distortion distances, `straightening` what comes before them, `pixels` their compiled loops, and
`discriminant` Hastie and Tibshirani's.
"""

SHORTLISTS = {"tangent": 200, "distortion": 192, "dann": 500}
"""Each distance's name, and how many rows it re-ranks by default."""


def reranks(metric: object) -> bool:
    """Say whether a user's ``metric`` is one of these distances."""
    return isinstance(metric, str) and metric.lower() in SHORTLISTS
