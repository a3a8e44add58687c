"""Two groups' r on the items that both rated, each item with as many raters from either group.

A mean of few ratings is noisy, and noise lowers r. So on each item the group with more raters is
thinned to the other's number. Nothing is drawn: the mean of k of n ratings has the mean of all n,
and a known variance, s²(1/k - 1/n), and these enter r's sums.

Items and people are both samples, and one person's habits show in all of their ratings. The
variance is therefore a two-way cluster jackknife: that from leaving out each item, plus what
leaving out each person adds to leaving out each rating.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from fairshot_core.stats.bootstrap import Floats, Integers, Interval
from fairshot_evaluator.positionality.stats.correlation import moments, pearson
from fairshot_evaluator.positionality.stats.panel import Panel, Undefined

FEWEST_SHARED_ITEMS = 10
FEWEST_ANNOTATORS = 3
_ROUNDING = 1e-9


@dataclass(frozen=True, slots=True, kw_only=True)
class Difference:
    r: tuple[float, float]
    interval: Interval
    """95%, for the first group's r less the second's."""
    p: float
    items: int
    ratings: int
    """From either group, after thinning."""
    annotators: tuple[int, int]

    @property
    def size(self) -> float:
        return self.r[0] - self.r[1]

    def reversed(self) -> "Difference":
        low, high = self.interval
        return replace(
            self, r=self.r[::-1], interval=(-high, -low), annotators=self.annotators[::-1]
        )


class _Side(NamedTuple):
    """One group's ratings of each item."""

    raters: Integers
    mean: Floats
    scatter: Floats

    def at(self, rows: Integers) -> "_Side":
        return _Side(self.raters[rows], self.mean[rows], self.scatter[rows])

    def less(self, value: Floats) -> "_Side":
        rest = self.raters - 1
        mean = self.mean + (self.mean - value) / np.maximum(rest, 1)
        return _Side(rest, mean, self.scatter - (value - self.mean) * (value - mean))

    def thinned(self, kept: Integers, target: Floats) -> Floats:
        variance = self.scatter / np.maximum(self.raters - 1, 1)
        noise = variance * (1 / np.maximum(kept, 1) - 1 / np.maximum(self.raters, 1))
        return np.asarray(moments(self.mean, target, noise) * (kept > 0)[:, None])


class Pair:
    """Two groups, without the people who belong to both."""

    def __init__(self, first: Panel, second: Panel) -> None:
        both = np.intersect1d(first.annotators, second.annotators, assume_unique=True)
        self._panels = first, second = first.without(both), second.without(both)
        self._items, *self._rows = np.intersect1d(
            first.items, second.items, assume_unique=True, return_indices=True
        )

    def difference(self, target: Floats) -> Difference | Undefined:
        """`target` has a value, or NaN, for every item."""
        known = ~np.isnan(target[self._items])
        if len(known) and not known.any():
            return Undefined("the target has no value for the shared items")
        if known.sum() < FEWEST_SHARED_ITEMS:
            return Undefined(f"too few shared items: a comparison needs {FEWEST_SHARED_ITEMS}")
        rows = [it[known] for it in self._rows]
        loads = [panel.loads(at) for panel, at in zip(self._panels, rows, strict=True)]
        if min(map(len, loads)) < FEWEST_ANNOTATORS:
            return Undefined(f"too few annotators: each group needs {FEWEST_ANNOTATORS}")
        values = target[self._items[known]]
        values = values - values[0]  # Keeps the sums small, and a constant exactly constant.
        first, second = (
            _Side(panel.counts, panel.means, panel.scatter).at(at)
            for panel, at in zip(self._panels, rows, strict=True)
        )
        terms = _terms(first, second, values)
        r = pearson(terms.sum(axis=0))
        if np.isnan(r).any():
            return Undefined("the target or a group's ratings are constant over the shared items")
        variance = (
            _jackknife(terms.sum(axis=0) - terms, np.ones(len(terms)))
            + _from_people(self._panels[0], rows[0], (first, second), terms, values)
            + _from_people(self._panels[1], rows[1], (second, first), terms[:, ::-1], values)
        )
        if np.isnan(variance):
            return Undefined("r rests on a single item or annotator")
        # A few people who gave most of the ratings count as few (Kish's effective size).
        samples = min(len(terms), *(it.sum() ** 2 / (it**2).sum() for it in loads))
        interval, p = _student(r[0] - r[1], max(variance**0.5, _ROUNDING), max(samples - 1, 1))
        return Difference(
            r=(float(r[0]), float(r[1])),
            interval=interval,
            p=p,
            items=len(terms),
            ratings=int(np.minimum(first.raters, second.raters).sum()),
            annotators=(len(loads[0]), len(loads[1])),
        )


def _terms(first: _Side, second: _Side, target: Floats) -> Floats:
    """Items × the two groups × r's six terms."""
    kept = np.minimum(first.raters, second.raters)
    return np.stack([first.thinned(kept, target), second.thinned(kept, target)], axis=1)


def _from_people(
    panel: Panel, rows: Integers, sides: tuple[_Side, _Side], terms: Floats, target: Floats
) -> float:
    """The variance that comes of the same people rating several items. `panel` is side one's."""
    shared = np.full(len(panel.items), -1)
    shared[rows] = np.arange(len(rows))
    cells = np.flatnonzero(shared[panel.cells.row] >= 0)
    item = shared[panel.cells.row[cells]]
    own, other = sides
    # What the sums lose with one rating. A person has one to an item, so theirs add up.
    lost = terms[item] - _terms(
        own.at(item).less(panel.cells.value[cells]), other.at(item), target[item]
    )
    gave = panel.cells.by_annotator[:, cells]
    lost_by_person = (gave @ lost.reshape(len(lost), -1)).reshape(-1, *lost.shape[1:])
    sums = terms.sum(axis=0)
    by_person = _jackknife(sums - lost_by_person, np.minimum(gave.sum(axis=1), 1))
    by_rating = _jackknife(sums - lost, panel.cells.count[cells].astype(float))
    return float(np.maximum(by_person - by_rating, 0))


def _jackknife(left: Floats, times: Floats) -> float:
    """The difference's variance, from the sums that are left, each of them so many `times`."""
    r = pearson(left)
    differences, count = r[:, 0] - r[:, 1], times.sum()
    deviations = differences - times @ differences / count
    return float((count - 1) / count * (times @ deviations**2))


def _student(size: float, error: float, freedom: float) -> tuple[Interval, float]:
    margin = stdtrit(freedom, 0.975) * error
    interval = max(float(size - margin), -2.0), min(float(size + margin), 2.0)
    return interval, float(2 * stdtr(freedom, -abs(size) / error))
