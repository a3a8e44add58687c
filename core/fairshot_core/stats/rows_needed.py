"""How many more labelled rows would settle a verdict.

That depends on the true recalls, which are the very thing in doubt, so there are two answers: for
an even classifier, and for recalls that stay as observed. Each is the size at which the bounds
decide even on a sample as unlucky as one in five.
"""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist

import numpy as np

from fairshot_core.stats.counts import Cell, comparable
from fairshot_core.stats.gaps import Limits, bonferroni_tail, lower_difference, pair_count

POWER = 0.8
MOST_ROWS = 100_000
"""A cell that needs more has a gap so near the tolerance that no test set will settle it."""


@dataclass(frozen=True, slots=True)
class Shortfall:
    """A cell with `support` distinct texts needs about `more` new ones."""

    label: str
    group: str
    support: int
    more: int


@dataclass(frozen=True, slots=True)
class Plan:
    """Rows to label, after which the bounds would show the gap to be within tolerance, or not."""

    within_tolerance: bool
    cells: tuple[Shortfall, ...]
    """Those that need the most come first."""

    @property
    def more(self) -> int:
        return sum(cell.more for cell in self.cells)


@dataclass(frozen=True, slots=True, kw_only=True)
class RowsNeeded:
    if_even: Plan | None
    """If all groups truly have their label's recall. None once a gap is detected, or when the
    tolerance is about 0."""
    if_as_observed: Plan | None
    """If the true recalls are the observed ones. None when the gap is about the tolerance."""


def rows_needed(
    cells: Sequence[Cell], *, tolerance: float, min_support: int, gap_detected: bool
) -> RowsNeeded:
    """`cells` are in label order, and some label has two of them."""
    labels = comparable(cells)
    planner = _Planner(cells, labels, tolerance, min_support)
    extremes = [(max(same, key=_recall), min(same, key=_recall)) for same in labels]
    high, low = max(extremes, key=lambda pair: pair[0].recall - pair[1].recall)
    if high.recall - low.recall > tolerance:
        as_observed = planner.to_convict(high, low)
    else:
        as_observed = planner.to_clear([(a.recall, b.recall) for a, b in extremes])
    even = [(recall, recall) for recall in map(pooled_recall, labels)]
    return RowsNeeded(
        if_even=None if gap_detected else planner.to_clear(even), if_as_observed=as_observed
    )


def pooled_recall(cells: Sequence[Cell]) -> float:
    """By Laplace's rule: a few rows that are all hits do not promise a recall without variance."""
    return (sum(cell.hits for cell in cells) + 1) / (sum(cell.support for cell in cells) + 2)


@dataclass(frozen=True, slots=True)
class _Planner:
    cells: Sequence[Cell]
    labels: Sequence[Sequence[Cell]]
    tolerance: float
    min_support: int

    def to_convict(self, high: Cell, low: Cell) -> Plan | None:
        """One pair above the tolerance is enough, so only its two cells grow."""
        tail, luck = bonferroni_tail(self.labels), -NormalDist().inv_cdf(POWER)

        def settled(size: int) -> bool:
            sizes = max(size, high.support), max(size, low.support)
            first, second = _sample((high.recall, low.recall), sizes, luck, tail)
            return bool(lower_difference(first, second) > self.tolerance)

        size = self._smallest(settled)
        return None if size is None else Plan(False, _shortfalls({high: size, low: size}))

    def to_clear(self, recalls: Sequence[tuple[float, float]]) -> Plan | None:
        """`recalls` are each label's highest and lowest. Every pair must come out within."""
        tail = bonferroni_tail(self.labels)
        # Šidák's correction, since bad luck in any one pair, either way, spoils the verdict.
        luck = NormalDist().inv_cdf((1 + POWER ** (1 / pair_count(self.labels))) / 2)
        targets = dict.fromkeys(self.cells, self.min_support)
        for same, pair in zip(self.labels, recalls, strict=True):
            size = self._size_to_clear(same, pair, luck, tail)
            if size is None:
                return None
            targets |= dict.fromkeys(same, size)
        return Plan(True, _shortfalls(targets))

    def _size_to_clear(
        self, same_label: Sequence[Cell], recalls: tuple[float, float], luck: float, tail: float
    ) -> int | None:
        smallest, next_smallest, *_ = sorted(cell.support for cell in same_label)

        def settled(size: int) -> bool:
            sizes = max(size, smallest), max(size, next_smallest)
            samples = (_sample(recalls, each, luck, tail) for each in (sizes, sizes[::-1]))
            return all(-lower_difference(low, high) <= self.tolerance for high, low in samples)

        return self._smallest(settled)

    def _smallest(self, settled: Callable[[int], bool]) -> int | None:
        sizes = range(self.min_support, max(MOST_ROWS, self.min_support) + 1)
        found = bisect_left(sizes, True, key=settled)
        return sizes[found] if found < len(sizes) else None


def _sample(
    recalls: tuple[float, float], sizes: tuple[int, int], luck: float, tail: float
) -> tuple[Limits, Limits]:
    """The likeliest two cells whose difference is `luck` standard errors above the true one."""
    recall, support = np.array(recalls), np.array(sizes)
    variance = recall * (1 - recall) / support
    shift = luck * variance / (sqrt(variance.sum()) or 1) * np.array([1, -1])
    limits = Limits.of(np.clip(recall + shift, 0, 1) * support, support, tail)
    return limits[0], limits[1]


def _shortfalls(targets: Mapping[Cell, int]) -> tuple[Shortfall, ...]:
    short = [
        Shortfall(cell.label, cell.group, cell.support, _rounded_up(target - cell.support))
        for cell, target in targets.items()
        if target > cell.support
    ]
    return tuple(sorted(short, key=lambda cell: -cell.more))


def _rounded_up(rows: int) -> int:
    """To two significant digits, which is all that an estimate deserves."""
    step = int(10 ** max(0, len(str(rows)) - 2))
    return -(-rows // step) * step


def _recall(cell: Cell) -> float:
    return cell.recall
