"""The bootstrap, on counts: resampling rows is a multinomial draw over the kinds of row."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Integers: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]
Interval: TypeAlias = tuple[float, float]

RESAMPLES = 1000
PERMUTATIONS = 2000
_NUMBERS_AT_A_TIME = 250_000


def batches(count: int, width: int) -> Iterator[int]:
    """Split `count` draws of `width` numbers, so that very wide tables still fit in memory."""
    size = max(1, _NUMBERS_AT_A_TIME // width)
    return (min(size, count - done) for done in range(0, count, size))


def resamples(sizes: Integers, seed: int, count: int = RESAMPLES) -> Iterator[Integers]:
    """Draw how many rows of each kind `count` resamples have, as batches of draws × kinds."""
    random = np.random.default_rng(seed)
    total = int(sizes.sum())
    return (random.multinomial(total, sizes / total, n) for n in batches(count, len(sizes)))


def totals(drawn: Integers, bins: Integers, width: int) -> Floats:
    """Add up draws × kinds into draws × `width`, each kind into its bin."""
    places = np.arange(len(drawn))[:, None] * width + bins
    summed = np.bincount(places.ravel(), drawn.ravel(), len(drawn) * width)
    return np.asarray(summed, dtype=float).reshape(-1, width)


def ratio(part: Floats | Integers, whole: Floats | Integers) -> Floats:
    """Divide, with NaN where `whole` is 0."""
    return np.asarray(np.divide(part, whole, out=np.full(part.shape, np.nan), where=whole > 0))


def percentile_interval(batched: Iterable[Floats]) -> Interval | None:
    """Return the middle 95% of the values, without the resamples where they are NaN."""
    values = np.concatenate(list(batched))
    if np.isnan(values).all():
        return None
    low, high = np.nanpercentile(values, [2.5, 97.5])
    return float(low), float(high)


def holding(estimate: float, interval: Interval) -> Interval:
    """Stretch `interval`, if need be, so that `estimate` lies in it."""
    return min(interval[0], estimate), max(interval[1], estimate)


def permutation_p(observed: float, shuffled: Floats) -> float:
    """Return a p-value. The observed table counts as a shuffle, so that it is never too small."""
    # The same table in another order must count as a tie, despite rounding.
    as_large = shuffled >= observed * (1 - 1e-9) - 1e-12
    return (1 + int(as_large.sum())) / (1 + len(shuffled))
