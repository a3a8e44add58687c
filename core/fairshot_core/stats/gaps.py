"""Differences in recall between groups: the largest one, and bounds on its true size.

`one_minus_gap_interval` and `kruskal_p` are the interval and the test that Aguirre et al. report.
The verdict rests on neither.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import comb
from statistics import fmean
from typing import Self

import numpy as np

from fairshot_core.stats.bootstrap import (
    RESAMPLES,
    Floats,
    Integers,
    Interval,
    percentile_interval,
    ratio,
    resamples,
)
from fairshot_core.stats.counts import Cell, Counts, comparable

ALPHA = 0.05

_KRUSKAL_RESAMPLES = 100


@dataclass(frozen=True, slots=True)
class Gap:
    """On `label`, the recall of the group `highest` is `size` above that of `lowest`."""

    size: float
    label: str
    highest: str
    lowest: str


@dataclass(frozen=True, slots=True)
class ConfidenceLimits:
    """Recalls, and how far below and above each its Clopper-Pearson limits lie."""

    recall: Floats
    below: Floats
    above: Floats

    @classmethod
    def of(cls, hits: Floats, support: Floats | Integers | int, tail: float) -> Self:
        recall = hits / support
        below = recall - _lower_limit(hits, support, tail)
        return cls(recall, below, 1 - _lower_limit(support - hits, support, tail) - recall)

    def __getitem__(self, index: int | tuple[slice, None]) -> Self:
        return type(self)(self.recall[index], self.below[index], self.above[index])


def largest_gap(counts: Counts) -> Gap | None:
    """Return the largest difference on any one label, or None when no label has two groups."""
    return largest_gap_among(counts.cells())


def largest_gap_among(cells: Iterable[Cell]) -> Gap | None:
    """Return the largest gap among `cells`, which must be in label order."""
    gaps = []
    for same_label in comparable(cells):
        low, *_, high = sorted(same_label, key=lambda cell: cell.recall)
        # One rounding, so that equal gaps are equal: 0.9 - 0.2 is not 1.0 - 0.3 in floats.
        size = (high.hits * low.support - low.hits * high.support) / (high.support * low.support)
        gaps.append(Gap(size, high.label, high.group, low.group))
    return max(gaps, key=lambda gap: gap.size, default=None)


def gap_when_answered(gap: Gap, answered: Iterable[Cell]) -> float | None:
    """Return the same two groups' difference, in cells without failed and filtered calls.

    It is negative if the other group is then ahead, and None if either has no answered row.
    """
    recall = {cell.group: cell.recall for cell in answered if cell.label == gap.label}
    if gap.highest not in recall or gap.lowest not in recall:
        return None
    return recall[gap.highest] - recall[gap.lowest]


def why_no_gap(counts: Counts) -> str | None:
    """Say why no gap can be measured, or return None if one can."""
    cells = counts.cells()
    if comparable(cells):
        return None
    if not cells:
        return "no row has a label" if counts.group_sizes() else "no row has a group"
    if len({cell.group for cell in cells}) == 1:
        return "there is only one group"
    return "no label has rows in two groups"


def worst_group_recall(counts: Counts) -> float | None:
    """Return the lowest of the groups' macro recalls, over the labels that every group has.

    On a multi-label task a label counts with both of its recalls, or not at all.
    """
    cells, absences = counts.cells(), counts.absences
    whole = len({cell.group for cell in cells}) * (2 if counts.multi_label else 1)
    cells_of = Counter(absences.get(cell.label, cell.label) for cell in cells)
    recalls = defaultdict(list)
    for cell in cells:
        if cells_of[absences.get(cell.label, cell.label)] == whole:
            recalls[cell.group].append(cell.recall)
    return min(map(fmean, recalls.values()), default=None)


def gap_bounds(counts: Counts, volunteered: Collection[str] = ()) -> Interval | None:
    """Simultaneous 95% bounds on the true largest gap, or None when no label has two groups.

    Each pair of groups in each label gets Newcombe's square-and-add interval, Bonferroni-corrected.
    It is built from Clopper-Pearson limits, since Wilson's cover too little on skewed cells.
    The recall of a `volunteered` group, whose rows are not representative, could be anything.
    """
    labels = comparable(counts.cells())
    if not labels:
        return None
    if any(cell.group in volunteered for cells in labels for cell in cells):
        of_the_others = gap_bounds(counts.without(volunteered))
        return of_the_others[0] if of_the_others else 0.0, 1.0
    tail = bonferroni_tail(labels)
    lower, upper = zip(*(_label_bounds(cells, tail) for cells in labels), strict=True)
    return max(0.0, *lower), min(1.0, max(upper))


def proven_apart(cells: Sequence[Cell], limit: float) -> set[Cell]:
    """Return the cells whose recall the bounds put more than `limit` from that of another."""
    labels, apart = comparable(cells), set[Cell]()
    if not labels:
        return apart
    tail = bonferroni_tail(labels)
    for same_label in labels:
        kinds = list({(cell.hits, cell.support) for cell in same_label})
        hits, support = np.array(kinds, dtype=float).T
        limits = ConfidenceLimits.of(hits, support, tail)
        ahead = lower_difference(limits[:, None], limits) > limit
        is_apart = dict(zip(kinds, np.any(ahead | ahead.T, axis=0).tolist(), strict=True))
        apart |= {cell for cell in same_label if is_apart[cell.hits, cell.support]}
    return apart


def surest_gap(cells: Sequence[Cell], first: Gap, limit: float) -> tuple[Cell, Cell, float]:
    """Return a higher cell, a lower one, and the least that their true gap can be.

    They are the ends of `first` if that is proven to be above `limit`, or if no other gap is.
    Otherwise they are the pair with the highest lower bound, since a wider gap may be mere noise.
    """
    labels = comparable(cells)
    tail = bonferroni_tail(labels)

    def surest(same_label: Sequence[Cell]) -> tuple[Cell, Cell, float]:
        kinds = list({(cell.hits, cell.support): cell for cell in same_label}.values())
        hits, support = np.array([(cell.hits, cell.support) for cell in kinds], dtype=float).T
        limits = ConfidenceLimits.of(hits, support, tail)
        lower = lower_difference(limits[:, None], limits)
        high, low = np.unravel_index(lower.argmax(), lower.shape)
        return kinds[high], kinds[low], float(lower.max())

    own = {cell.group: cell for cell in cells if cell.label == first.label}
    ends = own[first.highest], own[first.lowest]
    least, other = surest(ends)[2], max(map(surest, labels), key=lambda found: found[2])
    return other if least <= limit < other[2] else (*ends, least)


def pair_count(labels: Sequence[Sequence[Cell]]) -> int:
    """Count the pairs of groups that are compared, over all labels."""
    return sum(comb(len(cells), 2) for cells in labels)


def bonferroni_tail(labels: Sequence[Sequence[Cell]]) -> float:
    """Return the chance that each end of each pair's interval may miss with."""
    return ALPHA / (2 * pair_count(labels))


def lower_difference(first: ConfidenceLimits, second: ConfidenceLimits) -> Floats:
    """Newcombe's lower limit of `first - second`. The upper is minus that of `second - first`."""
    return np.asarray(first.recall - second.recall - np.hypot(first.below, second.above))


def one_minus_gap_of_draws(recalls: Floats, starts: Integers) -> Floats:
    """Return 1-GAP from draws × cells, NaN for an empty one. `starts` has each label's first."""
    gaps = np.fmax.reduceat(recalls, starts, axis=1) - np.fmin.reduceat(recalls, starts, axis=1)
    gaps[np.add.reduceat(~np.isnan(recalls), starts, axis=1) < 2] = np.nan
    return np.asarray(1 - np.fmax.reduce(gaps, axis=1))


def one_minus_gap_interval(counts: Counts, seed: int) -> Interval | None:
    """Return the middle 95% of 1-GAP over resamples of the rows."""
    labels = comparable(counts.cells())
    if not labels:
        return None
    cells = [cell for same_label in labels for cell in same_label]
    starts = np.cumsum([0, *map(len, labels[:-1])])
    resampled = _resampled_recalls(cells, counts, seed, RESAMPLES)
    return percentile_interval(one_minus_gap_of_draws(recalls, starts) for recalls in resampled)


def kruskal_p(counts: Counts, seed: int) -> float | None:
    """Kruskal-Wallis across the groups' resampled recalls, on the label with the largest gap."""
    gap = largest_gap(counts)
    if gap is None:
        return None
    cells = [cell for cell in counts.cells() if cell.label == gap.label]
    recalls = np.concatenate(list(_resampled_recalls(cells, counts, seed, _KRUSKAL_RESAMPLES)))
    return kruskal_wallis([group[~np.isnan(group)] for group in recalls.T])


def kruskal_wallis(samples: Sequence[Floats]) -> float | None:
    """Return the test's p-value, or None when all values are equal.

    It is written out here because importing scipy.stats takes a second.
    """
    from scipy.special import chdtrc

    values, position, ties = np.unique(
        np.concatenate(samples), return_inverse=True, return_counts=True
    )
    if len(values) < 2:
        return None
    ranks = (np.cumsum(ties) - (ties - 1) / 2)[position]
    by_sample = np.split(ranks, np.cumsum([len(sample) for sample in samples[:-1]]))
    middle = (len(ranks) + 1) / 2
    between = sum(len(own) * (own.mean() - middle) ** 2 for own in by_sample)
    # In this form H needs no separate correction for ties.
    return float(chdtrc(len(samples) - 1, between / ranks.var(ddof=1)))


def _label_bounds(cells: Sequence[Cell], tail: float) -> Interval:
    # A third cell with the same counts adds no new pair, and thousands of tiny groups are alike.
    alike = Counter((cell.hits, cell.support) for cell in cells)
    kept = [pair for pair, times in alike.items() for _ in range(min(times, 2))]
    hits, support = np.array(kept, dtype=float).T
    limits = ConfidenceLimits.of(hits, support, tail)
    lower = lower_difference(limits[:, None], limits)[~np.eye(len(kept), dtype=bool)]
    return float(lower.max()), float(-lower.min())


def _lower_limit(hits: Floats, support: Floats | Integers | int, tail: float) -> Floats:
    """Return Clopper-Pearson's lower limit. The upper is one minus the lower of the misses."""
    from scipy.special import betaincinv

    return np.where(hits > 0, betaincinv(np.where(hits > 0, hits, 1), support - hits + 1, tail), 0)


def _resampled_recalls(
    cells: Sequence[Cell], counts: Counts, seed: int, count: int
) -> Iterator[Floats]:
    """The recalls of `cells` in resamples of all rows. NaN where a cell comes out empty."""
    if table := counts.yes_no:
        names = [(cell.label, cell.group) for cell in cells]
        yield from (table.recalls(names, drawn) for drawn in resamples(table.sizes, seed, count))
        return
    hits = [cell.hits for cell in cells]
    misses = [cell.support - cell.hits for cell in cells]
    elsewhere = counts.n - sum(cell.support for cell in cells)
    for drawn in resamples(np.array([elsewhere, *hits, *misses]), seed, count):
        hit, missed = np.hsplit(drawn[:, 1:], 2)
        yield ratio(hit, hit + missed)
