"""What a gate could have caught, four times in five, on the rows that it was given."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf, sqrt

import numpy as np

from fairshot_core.stats.counts import Cell, comparable
from fairshot_core.stats.gaps import ALPHA, Limits, bonferroni_tail, lower_difference
from fairshot_core.stats.paired import Change, Pairs
from fairshot_core.stats.resampling import Floats, Integers
from fairshot_core.stats.rows_needed import POWER, pooled_recall

_GAPS = np.linspace(0, 1, 101).round(2)
_OUTCOMES = 128  # of a binomial: all of them in a small cell, and as many bins in a large one
_DRAWS = 1000


@dataclass(frozen=True, slots=True)
class Catchable:
    """The smallest true `size` that is caught in `cells`. None when not even the largest is."""

    size: float | None
    cells: tuple[Cell, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Reach:
    weakest: Catchable
    """Where the rows see least: this much is caught wherever it lies."""
    strongest: Catchable


def gap_reach(cells: Sequence[Cell], limit: float) -> Reach:
    """The true gaps that lift the lower bound above `limit`. Some label must have two cells.

    Of two groups, the larger keeps the label's recall and the smaller falls below it.
    """
    labels = comparable(cells)
    tail = bonferroni_tail(labels)

    def catchable(low: Cell, high: Cell, recall: float) -> Catchable:
        def caught(gap: float) -> bool:
            top = max(recall, gap)
            return (
                chance_to_trip((top, high.support), (top - gap, low.support), limit, tail) >= POWER
            )

        found = bisect_left(_GAPS, True, key=caught)
        return Catchable(float(_GAPS[found]) if found < len(_GAPS) else None, (low, high))

    weakest, strongest = [], []
    for same_label in labels:
        by_size, recall = sorted(same_label, key=_support), pooled_recall(same_label)
        weakest.append(catchable(by_size[0], by_size[1], recall))
        strongest.append(catchable(by_size[-2], by_size[-1], recall))
    return Reach(weakest=max(weakest, key=_size), strongest=min(strongest, key=_size))


def chance_to_trip(
    high: tuple[float, int], low: tuple[float, int], limit: float, tail: float
) -> float:
    """That two cells, each a true recall and a support, give a lower limit above `limit`."""
    (high_hits, high_chance), (low_hits, low_chance) = _binomial(*high), _binomial(*low)
    lower = lower_difference(
        Limits.of(high_hits, high[1], tail)[:, None], Limits.of(low_hits, low[1], tail)
    )
    return float(high_chance @ (lower > limit) @ low_chance)


def catchable_f1_fall(change: Change, seed: int) -> float | None:
    """The fall in macro-F1 that the paired test finds, when rows break evenly over the labels."""
    pairs = change.evidence
    found = _fewest_broken(pairs, _right_in_both(pairs), seed)
    return None if found is None else found[1]


def recall_fall_reach(change: Change, seed: int) -> Reach:
    """The fall in recall that the paired test of 1-GAP finds, in the cells that differ most.

    Those are the smallest and the largest, and those with the most and the least slack.
    """
    pairs = change.evidence

    def catchable(cell: Cell) -> Catchable:
        breakable = _right_in_both(pairs) * (pairs.unit == pairs.cells.index(cell))
        found = _fewest_broken(pairs, breakable, seed)
        return Catchable(None if found is None else found[0] / cell.support, (cell,))

    by_size, slack = sorted(pairs.cells, key=_support), _slack(pairs.cells)
    loosest, tightest = (
        max(by_size, key=slack.__getitem__),
        min(by_size[::-1], key=slack.__getitem__),
    )
    tried = dict.fromkeys([by_size[0], loosest, tightest, by_size[-1]])
    found = [catchable(cell) for cell in tried]
    return Reach(weakest=max(found, key=_size), strongest=min(found[::-1], key=_size))


def _slack(cells: Sequence[Cell]) -> dict[Cell, float]:
    """How far each cell's recall can fall before the largest gap grows."""
    behind: dict[Cell, float] = {}
    for same_label in comparable(cells):
        *_, second, best = sorted(same_label, key=lambda cell: cell.recall)
        behind |= {it: (second if it is best else best).recall - it.recall for it in same_label}
    largest = max(behind.values())
    return {cell: largest - gap for cell, gap in behind.items()}


def _fewest_broken(pairs: Pairs, breakable: Integers, seed: int) -> tuple[int, float] | None:
    """How many rows must break for the test to see it, and the fall in the figure that they make.

    The rows on which the two runs already disagree are taken for noise, as likely to go either way.
    """

    def fall(rows: int) -> float | None:
        broken = np.diff(np.cumsum(breakable) * rows // breakable.sum(), prepend=0)
        at = np.flatnonzero(broken)
        unit = pairs.unit[at]
        worse = replace(pairs, sizes=pairs.sizes - broken).with_kinds(
            unit, unit, (unit + 1) % (pairs.unit.max() + 1), broken[at]
        )
        by_chance = np.sort(np.abs(worse.when_swapped(seed, _DRAWS)))
        falls = -worse.when_swapped(seed + 1, _DRAWS, np.append(broken * 0, broken[at]))
        caught = falls > by_chance[-int(ALPHA * _DRAWS)] + 1e-9
        return float(falls.mean()) if caught.mean() >= POWER else None

    if not breakable.any():
        return None
    steps = np.unique(np.geomspace(1, breakable.sum(), 127).round().astype(int)).tolist()
    found = bisect_left(steps, True, key=lambda rows: fall(rows) is not None)
    size = fall(steps[found]) if found < len(steps) else None
    return None if size is None else (steps[found], size)


def _right_in_both(pairs: Pairs) -> Integers:
    return np.asarray(pairs.sizes * (pairs.first == pairs.unit) * (pairs.second == pairs.unit))


def _binomial(recall: float, support: int) -> tuple[Floats, Floats]:
    """Numbers of hits, and the chance of each."""
    from scipy.special import bdtr

    spread = 5 * sqrt(support * recall * (1 - recall)) + 5
    fewest, most = max(0, recall * support - spread), min(support, recall * support + spread)
    ends = np.unique(np.linspace(fewest, most, _OUTCOMES).round())
    starts = np.append(ends[0], ends[:-1] + 1)
    return (starts + ends) / 2, np.diff(bdtr(ends, support, recall), prepend=0)


def _support(cell: Cell) -> int:
    return cell.support


def _size(catchable: Catchable) -> float:
    return inf if catchable.size is None else catchable.size
