"""Statistics on arrays of ratings: agreement in a group, correlation, and matched comparison.

A correlation has one point for each item: a group's mean rating against the target's value.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple, Self, TypeAlias

import numpy as np
from scipy.sparse import csr_array
from scipy.special import betainc, ndtri, stdtr, stdtrit

from fairshot_core.stats.bootstrap import Floats, Integers, Interval, percentile_interval, resamples

AlphaLevel: TypeAlias = Literal["ordinal", "interval", "nominal"]
MIN_ANNOTATORS = 3

_MIN_ITEMS = 3
_MIN_ITEMS_FOR_BOOTSTRAP_ALONE = 30
_MAX_BLOCKS = 1000
_ROUNDING = 1e-12


_MIN_SHARED_ITEMS = 10
_MIN_STANDARD_ERROR = 1e-9


@dataclass(frozen=True, slots=True)
class Undefined:
    """A stand-in for a figure that the ratings cannot give, with the reason."""

    reason: str


@dataclass(frozen=True, slots=True)
class RatingCounts:
    """How often each item got each rating. The arrays have an entry for each such pair."""

    row: Integers
    """The item's position in its panel's `items`."""
    value: Floats
    count: Integers
    by_annotator: csr_array
    """Annotators × cells: 1 where the annotator gave that rating."""


class RaterPanel:
    """One group's ratings, summed by item.

    `item`, `annotator` and `value` have an entry for each rating, and nobody may have rated an item
    twice. `counts` and `means` have one for each of the distinct `items`.
    """

    def __init__(self, item: Integers, annotator: Integers, value: Floats) -> None:
        self.item, self.annotator, self.value = item, annotator, value
        self.items, self.row = np.unique(item, return_inverse=True)
        self.annotators, self._person = np.unique(annotator, return_inverse=True)
        self.counts = np.bincount(self.row)
        self.means = np.bincount(self.row, value) / self.counts

    @cached_property
    def scatter(self) -> Floats:
        """For each item, the sum of its ratings' squared distances from their mean."""
        return np.asarray(np.bincount(self.row, (self.value - self.means[self.row]) ** 2), float)

    @cached_property
    def cells(self) -> RatingCounts:
        """The ratings, with equal ones of an item taken together."""
        values, level = np.unique(self.value, return_inverse=True)
        keys, cell, count = np.unique(
            self.row * len(values) + level, return_inverse=True, return_counts=True
        )
        gave = csr_array(
            (np.ones(len(cell)), (self._person, cell)), shape=(len(self.annotators), len(keys))
        )
        return RatingCounts(keys // len(values), values[keys % len(values)], count, gave)

    def loads(self, rows: Integers) -> Floats:
        """Return each annotator's share of the means of the items at `rows`, without the zeros."""
        share = np.zeros(len(self.items))
        share[rows] = 1 / self.counts[rows]
        loads = np.asarray(np.bincount(self._person, share[self.row]), float)
        return loads[loads > 0]

    def without(self, annotators: Integers) -> Self:
        """Return the panel without these annotators."""
        if not len(annotators):
            return self
        kept = ~np.isin(self.annotator, annotators)
        return type(self)(self.item[kept], self.annotator[kept], self.value[kept])


@dataclass(frozen=True, slots=True)
class PearsonCorrelation:
    """Pearson's r, with its 95% interval and its two-sided p."""

    r: float
    interval: Interval | None
    p: float


@dataclass(frozen=True, slots=True)
class CorrelationShift:
    """One target's r minus another's, on the items that have both."""

    difference: float
    interval: Interval | None
    items: int


@dataclass(frozen=True, slots=True, kw_only=True)
class MatchedDifference:
    """Two groups' r on equal terms, and the test of their difference."""

    r: tuple[float, float]
    interval: Interval
    """The 95% interval of the first group's r minus the second's."""
    p: float
    items: int
    ratings: int
    """How many ratings each group has after thinning."""
    annotators: tuple[int, int]

    @property
    def size(self) -> float:
        """The first group's r minus the second's."""
        return self.r[0] - self.r[1]

    def reversed(self) -> "MatchedDifference":
        """Return the same comparison with the groups swapped."""
        low, high = self.interval
        return replace(
            self, r=self.r[::-1], interval=(-high, -low), annotators=self.annotators[::-1]
        )


def krippendorff_alpha(panel: RaterPanel, level: AlphaLevel = "ordinal") -> float | Undefined:
    """Compute Krippendorff's α, in time that does not grow with the points on the scale.

    Items are the units. One with a single rating pairs with nothing, and so plays no part.
    """
    cells = panel.cells
    pairable = panel.counts[cells.row] > 1
    if not pairable.any():
        return Undefined("no item was rated by two of the group")
    _, unit = np.unique(cells.row[pairable], return_inverse=True)
    values, point = np.unique(cells.value[pairable], return_inverse=True)
    if len(values) == 1:
        return Undefined("the items with several ratings all got the same one")
    count = cells.count[pairable].astype(float)
    totals = np.asarray(np.bincount(point, count), float)
    if level == "ordinal":  # Its distance between two points is that between their mid-ranks.
        values = np.cumsum(totals) - totals / 2
    positions = None if level == "nominal" else values
    within = _distances(unit, count, None if positions is None else positions[point])
    overall = _distances(np.zeros(len(totals), np.int64), totals, positions)[0]
    observed = (within / (np.bincount(unit, count) - 1)).sum()
    return float(1 - observed / (overall / (totals.sum() - 1)))


def correlate(means: Floats, target: Floats, *, seed: int) -> PearsonCorrelation | Undefined:
    """Correlate the items' mean ratings with a target, with a bootstrap interval over items."""
    if undefined := _why_undefined(means, target):
        return undefined
    terms = _moments(_centre(means), _centre(target))
    r = float(_pearson(terms.sum(axis=0)))
    # Student's t test, two-sided, in a form that holds at r = ±1.
    p = float(betainc(len(means) / 2 - 1, 0.5, 1 - r * r))
    interval = percentile_interval([_pearson(_bootstrap_sums(terms, seed))])
    if len(means) < _MIN_ITEMS_FOR_BOOTSTRAP_ALONE:
        # Resamples of a few items are too alike, and can leave out 0 where p is far above 0.05.
        ends = [*(interval or ()), *_fisher_interval(r, len(means))]
        interval = min(ends), max(ends)
    return PearsonCorrelation(r, interval, p)


def correlation_shift(
    means: Floats, before: Floats, after: Floats, *, seed: int
) -> CorrelationShift | Undefined:
    """Compute how far r moves from one target to another, with a paired bootstrap interval."""
    if undefined := _why_undefined(means, before) or _why_undefined(means, after):
        return undefined
    old, new = (_moments(_centre(means), _centre(target)) for target in (before, after))
    difference = float(_pearson(new.sum(axis=0)) - _pearson(old.sum(axis=0)))
    paired = _pearson(_bootstrap_sums(new, seed)) - _pearson(_bootstrap_sums(old, seed))
    return CorrelationShift(difference, percentile_interval([paired]), len(means))


class MatchedPair:
    """Two groups, compared on the items that both rated, with as many raters from each.

    People who belong to both groups are left out. A mean of few ratings is noisy, and noise lowers
    r. So on each item the group with more raters is thinned to the other's number. Nothing is
    drawn: the mean of k of n ratings has the mean of all n, and a known variance, s²(1/k - 1/n),
    and these enter r's sums.

    Items and people are both samples, and one person's habits show in all of their ratings. The
    variance is therefore a two-way cluster jackknife: that from leaving out each item, plus what
    leaving out each person adds to leaving out each rating.
    """

    def __init__(self, first: RaterPanel, second: RaterPanel) -> None:
        both = np.intersect1d(first.annotators, second.annotators, assume_unique=True)
        self._panels = first, second = first.without(both), second.without(both)
        self._items, *self._rows = np.intersect1d(
            first.items, second.items, assume_unique=True, return_indices=True
        )

    def difference(self, target: Floats) -> MatchedDifference | Undefined:
        """Compare the groups' r with `target`, which has a value or NaN for every item."""
        known = ~np.isnan(target[self._items])
        if len(known) and not known.any():
            return Undefined("the target has no value for the shared items")
        if known.sum() < _MIN_SHARED_ITEMS:
            return Undefined(f"too few shared items: a comparison needs {_MIN_SHARED_ITEMS}")
        rows = [shared[known] for shared in self._rows]
        loads = [panel.loads(at) for panel, at in zip(self._panels, rows, strict=True)]
        if min(map(len, loads)) < MIN_ANNOTATORS:
            return Undefined(f"too few annotators: each group needs {MIN_ANNOTATORS}")
        values = target[self._items[known]]
        values = values - values[0]  # Keeps the sums small, and a constant exactly constant.
        first, second = (
            _ItemSummaries(panel.counts, panel.means, panel.scatter).at(at)
            for panel, at in zip(self._panels, rows, strict=True)
        )
        terms = _thinned_moments(first, second, values)
        r = _pearson(terms.sum(axis=0))
        if np.isnan(r).any():
            return Undefined("the target or a group's ratings are constant over the shared items")
        variance = (
            _jackknife(terms.sum(axis=0) - terms, np.ones(len(terms)))
            + _annotator_variance(self._panels[0], rows[0], (first, second), terms, values)
            + _annotator_variance(self._panels[1], rows[1], (second, first), terms[:, ::-1], values)
        )
        if np.isnan(variance):
            return Undefined("r rests on a single item or annotator")
        # A few people who gave most of the ratings count as few (Kish's effective size).
        samples = min(len(terms), *(load.sum() ** 2 / (load**2).sum() for load in loads))
        interval, p = _t_test(
            r[0] - r[1], max(variance**0.5, _MIN_STANDARD_ERROR), max(samples - 1, 1)
        )
        return MatchedDifference(
            r=(float(r[0]), float(r[1])),
            interval=interval,
            p=p,
            items=len(terms),
            ratings=int(np.minimum(first.raters, second.raters).sum()),
            annotators=(len(loads[0]), len(loads[1])),
        )


class _ItemSummaries(NamedTuple):
    """The count, the mean and the scatter of one group's ratings of each item."""

    raters: Integers
    mean: Floats
    scatter: Floats

    def at(self, rows: Integers) -> "_ItemSummaries":
        return _ItemSummaries(self.raters[rows], self.mean[rows], self.scatter[rows])

    def less(self, value: Floats) -> "_ItemSummaries":
        """Return the summaries without one rating of each item, which has `value`."""
        rest = self.raters - 1
        mean = self.mean + (self.mean - value) / np.maximum(rest, 1)
        return _ItemSummaries(rest, mean, self.scatter - (value - self.mean) * (value - mean))

    def thinned(self, kept: Integers, target: Floats) -> Floats:
        """Return the `_moments` to expect if only `kept` ratings of each item counted."""
        variance = self.scatter / np.maximum(self.raters - 1, 1)
        noise = variance * (1 / np.maximum(kept, 1) - 1 / np.maximum(self.raters, 1))
        return np.asarray(_moments(self.mean, target, noise) * (kept > 0)[:, None])


def _distances(unit: Integers, count: Floats, position: Floats | None) -> Floats:
    """Sum the squared distances between each unit's ratings. Without positions, each is 0 or 1."""
    size = np.bincount(unit, count)
    if position is None:
        return np.asarray(size**2 - np.bincount(unit, count**2), float)
    mean = np.bincount(unit, count * position) / size
    return np.asarray(2 * size * np.bincount(unit, count * (position - mean[unit]) ** 2), float)


def _why_undefined(means: Floats, target: Floats) -> Undefined | None:
    if not len(means):
        return Undefined("the target has no value for these items")
    if len(means) < _MIN_ITEMS:
        return Undefined(f"too few items: r needs {_MIN_ITEMS}")
    if _is_constant(means):
        return Undefined("the ratings are constant over these items")
    if _is_constant(target):
        return Undefined("the target is constant over these items")
    return None


def _centre(values: Floats) -> Floats:
    return np.asarray(values - values.mean())


def _moments(x: Floats, y: Floats, x_noise: Floats | float = 0) -> Floats:
    """Return the six terms of each item whose sums give r. `x_noise` is added to x's variance."""
    return np.stack([np.ones(len(x)), x, y, x * x + x_noise, y * y, x * y], axis=-1)


def _pearson(sums: Floats) -> Floats:
    """Compute r from sums of `_moments` on the last axis. It is NaN if a side is constant."""
    n, x, y, xx, yy, xy = np.moveaxis(sums, -1, 0)
    spread_x, spread_y = n * xx - x * x, n * yy - y * y
    varies = (spread_x > _ROUNDING * n * xx) & (spread_y > _ROUNDING * n * yy)
    scale = np.sqrt(np.where(varies, spread_x * spread_y, np.nan))
    return np.asarray(np.clip((n * xy - x * y) / scale, -1, 1))


def _fisher_interval(r: float, items: int) -> Interval:
    """Compute the 95% interval from Fisher's z, in a form that stays finite at r = ±1."""
    if items <= 3:
        return -1.0, 1.0
    margin = float(np.tanh(ndtri(0.975) / np.sqrt(items - 3)))
    return (r - margin) / (1 - r * margin), (r + margin) / (1 + r * margin)


def _is_constant(values: Floats) -> bool:
    return bool(np.ptp(values) <= _ROUNDING * np.abs(values).max())


def _bootstrap_sums(terms: Floats, seed: int) -> Floats:
    """Return the terms' sums in each resample of the items. Equally many items resample alike.

    Very many items are first dealt at random into blocks, which leaves the sums' variance as it is.
    """
    if len(terms) > _MAX_BLOCKS:
        block = np.random.default_rng(seed).permutation(len(terms)) % _MAX_BLOCKS
        terms = np.stack([np.bincount(block, column) for column in terms.T], axis=-1)
    return _bootstrap_weights(len(terms), seed) @ terms


@lru_cache(maxsize=2)
def _bootstrap_weights(size: int, seed: int) -> Floats:
    return np.concatenate(list(resamples(np.ones(size, np.int64), seed))).astype(float)


def _thinned_moments(first: _ItemSummaries, second: _ItemSummaries, target: Floats) -> Floats:
    """Return an array of items × the two groups × r's six terms."""
    kept = np.minimum(first.raters, second.raters)
    return np.stack([first.thinned(kept, target), second.thinned(kept, target)], axis=1)


def _annotator_variance(
    panel: RaterPanel,
    rows: Integers,
    sides: tuple[_ItemSummaries, _ItemSummaries],
    terms: Floats,
    target: Floats,
) -> float:
    """Return the variance that comes from the same people rating several items.

    `panel` is that of the first of the two `sides`.
    """
    shared = np.full(len(panel.items), -1)
    shared[rows] = np.arange(len(rows))
    cells = np.flatnonzero(shared[panel.cells.row] >= 0)
    item = shared[panel.cells.row[cells]]
    own, other = sides
    # What the sums lose with one rating. A person has one to an item, so theirs add up.
    lost = terms[item] - _thinned_moments(
        own.at(item).less(panel.cells.value[cells]), other.at(item), target[item]
    )
    gave = panel.cells.by_annotator[:, cells]
    lost_by_person = (gave @ lost.reshape(len(lost), -1)).reshape(-1, *lost.shape[1:])
    sums = terms.sum(axis=0)
    by_person = _jackknife(sums - lost_by_person, np.minimum(gave.sum(axis=1), 1))
    by_rating = _jackknife(sums - lost, panel.cells.count[cells].astype(float))
    return float(np.maximum(by_person - by_rating, 0))


def _jackknife(left: Floats, times: Floats) -> float:
    """Estimate the difference's variance from the sums that are `left` by each deletion.

    `times` says how many deletions leave each of them.
    """
    r = _pearson(left)
    differences, count = r[:, 0] - r[:, 1], times.sum()
    deviations = differences - times @ differences / count
    return float((count - 1) / count * (times @ deviations**2))


def _t_test(size: float, error: float, freedom: float) -> tuple[Interval, float]:
    """Return the 95% interval and the two-sided p of a difference, by Student's t."""
    margin = stdtrit(freedom, 0.975) * error
    interval = max(float(size - margin), -2.0), min(float(size + margin), 2.0)
    return interval, float(2 * stdtr(freedom, -abs(size) / error))
