"""Pearson's r between a group's mean ratings and a target, with one point for each item."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import betainc, ndtri

from fairshot_core.stats.bootstrap import Floats, Interval, percentile_interval, resamples
from fairshot_evaluator.positionality.stats.panel import Undefined

FEWEST_ITEMS = 3
_FEWEST_FOR_BOOTSTRAP_ALONE = 30
_MOST_BLOCKS = 1000
_ROUNDING = 1e-12


@dataclass(frozen=True, slots=True)
class Correlation:
    r: float
    interval: Interval | None
    p: float


@dataclass(frozen=True, slots=True)
class Change:
    """One target's r less another's, on the items that have both."""

    difference: float
    interval: Interval | None
    items: int


def correlate(means: Floats, target: Floats, *, seed: int) -> Correlation | Undefined:
    if undefined := why_undefined(means, target):
        return undefined
    terms = moments(centred(means), centred(target))
    r = float(pearson(terms.sum(axis=0)))
    # Student's t test, two-sided, in a form that holds at r = ±1.
    p = float(betainc(len(means) / 2 - 1, 0.5, 1 - r * r))
    interval = percentile_interval([pearson(_resampled(terms, seed))])
    if len(means) < _FEWEST_FOR_BOOTSTRAP_ALONE:
        # Resamples of a few items are too alike, and can leave out 0 where p is far above 0.05.
        ends = [*(interval or ()), *_fisher_interval(r, len(means))]
        interval = min(ends), max(ends)
    return Correlation(r, interval, p)


def change(means: Floats, before: Floats, after: Floats, *, seed: int) -> Change | Undefined:
    if undefined := why_undefined(means, before) or why_undefined(means, after):
        return undefined
    old, new = (moments(centred(means), centred(it)) for it in (before, after))
    difference = float(pearson(new.sum(axis=0)) - pearson(old.sum(axis=0)))
    paired = pearson(_resampled(new, seed)) - pearson(_resampled(old, seed))
    return Change(difference, percentile_interval([paired]), len(means))


def why_undefined(means: Floats, target: Floats) -> Undefined | None:
    if not len(means):
        return Undefined("the target has no value for these items")
    if len(means) < FEWEST_ITEMS:
        return Undefined(f"too few items: r needs {FEWEST_ITEMS}")
    if _is_constant(means):
        return Undefined("the ratings are constant over these items")
    if _is_constant(target):
        return Undefined("the target is constant over these items")
    return None


def centred(values: Floats) -> Floats:
    return np.asarray(values - values.mean())


def moments(x: Floats, y: Floats, x_noise: Floats | float = 0) -> Floats:
    """Items × the six terms whose sums give r. `x_noise` is a variance to add to each x."""
    return np.stack([np.ones(len(x)), x, y, x * x + x_noise, y * y, x * y], axis=-1)


def pearson(sums: Floats) -> Floats:
    """r from sums of `moments` on the last axis. NaN where either side is constant."""
    n, x, y, xx, yy, xy = np.moveaxis(sums, -1, 0)
    spread_x, spread_y = n * xx - x * x, n * yy - y * y
    varies = (spread_x > _ROUNDING * n * xx) & (spread_y > _ROUNDING * n * yy)
    scale = np.sqrt(np.where(varies, spread_x * spread_y, np.nan))
    return np.asarray(np.clip((n * xy - x * y) / scale, -1, 1))


def _fisher_interval(r: float, items: int) -> Interval:
    """95%, from Fisher's z. tanh's rule for sums keeps it finite at r = ±1."""
    if items <= 3:
        return -1.0, 1.0
    margin = float(np.tanh(ndtri(0.975) / np.sqrt(items - 3)))
    return (r - margin) / (1 - r * margin), (r + margin) / (1 + r * margin)


def _is_constant(values: Floats) -> bool:
    return bool(np.ptp(values) <= _ROUNDING * np.abs(values).max())


def _resampled(terms: Floats, seed: int) -> Floats:
    """The sums in each bootstrap resample of the items, which depends on their number alone.

    Very many items are first dealt at random into blocks, which leaves the sums' variance as it is.
    """
    if len(terms) > _MOST_BLOCKS:
        block = np.random.default_rng(seed).permutation(len(terms)) % _MOST_BLOCKS
        terms = np.stack([np.bincount(block, column) for column in terms.T], axis=-1)
    return _draws(len(terms), seed) @ terms


@lru_cache(maxsize=2)
def _draws(size: int, seed: int) -> Floats:
    return np.concatenate(list(resamples(np.ones(size, np.int64), seed))).astype(float)
