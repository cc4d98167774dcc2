"""The margin of error of a score, by the bootstrap."""

from collections.abc import Callable

import numpy as np

from nearkin._utils.typing import Ints

_Z = 1.96  # standard errors in a 95% margin
_FEWEST_GROUPS = 5


def bootstrap_margins(
    score: Callable[[Ints], dict[str, float]], groups: Ints, most_rows: int, repeats: int = 100
) -> dict[str, float]:
    """Return the 95% margin of each score that ``score`` gives for some positions.

    Whole ``groups`` are drawn, as their rows tend to be right or wrong together. Past
    ``most_rows`` the draws are smaller, and their spread is scaled to the whole. A margin is NaN if
    the groups are too few, or its score is mostly undefined.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    sizes, members = np.bincount(groups), np.argsort(groups, kind="stable")
    if len(sizes) < _FEWEST_GROUPS:
        return dict.fromkeys(score(members), np.nan)
    drawn = int(np.clip(len(sizes) * most_rows // len(groups), _FEWEST_GROUPS, len(sizes)))
    ends, random, samples = np.cumsum(sizes), np.random.default_rng(0), []
    for _ in range(repeats):
        picked = random.integers(len(sizes), size=drawn)
        counts = sizes[picked]
        places = np.repeat(ends[picked] - np.cumsum(counts), counts) + np.arange(counts.sum())
        samples.append(score(members[places]))
    margins = {}
    for name in samples[0]:
        values = np.array([sample[name] for sample in samples])
        values = values[np.isfinite(values)]
        spread = values.std(ddof=1) if 2 * len(values) > repeats else np.nan
        margins[name] = float(_Z * spread * np.sqrt(drawn / len(sizes)))
    return margins
