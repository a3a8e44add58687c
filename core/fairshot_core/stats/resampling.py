"""The bootstrap, on counts: resampling rows is a multinomial draw over the kinds of row."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Integers: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]
Interval: TypeAlias = tuple[float, float]

RESAMPLES = 1000


def resamples(sizes: Integers, seed: int, count: int = RESAMPLES) -> Iterator[Integers]:
    """How many rows of each kind there are in each of `count` resamples."""
    random = np.random.default_rng(seed)
    total = int(sizes.sum())
    shares = sizes / total
    return (random.multinomial(total, shares) for _ in range(count))


def percentile_interval(values: Iterable[float]) -> Interval | None:
    """The middle 95% of `values`. NaN, a resample in which the figure is undefined, is left out."""
    defined = [value for value in values if not np.isnan(value)]
    if not defined:
        return None
    low, high = np.percentile(defined, [2.5, 97.5])
    return float(low), float(high)
