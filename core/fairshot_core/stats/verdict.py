"""Whether the groups' true recalls differ by more than the tolerance, and what would settle it.

How many more labelled rows an open verdict needs depends on the true recalls, which are the very
thing in doubt. So there are two answers: for an even classifier, and for recalls that stay as
observed. Each is the size at which the bounds decide even on a sample as unlucky as one in five.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from math import sqrt
from statistics import NormalDist
from typing import TypeAlias

import numpy as np

from fairshot_core.stats.bootstrap import (
    PERMUTATIONS,
    Floats,
    Integers,
    Interval,
    batches,
    permutation_p,
)
from fairshot_core.stats.counts import Cell, Counts, comparable, is_stray
from fairshot_core.stats.gaps import (
    ALPHA,
    ConfidenceLimits,
    Gap,
    bonferroni_tail,
    gap_bounds,
    largest_gap_among,
    lower_difference,
    pair_count,
    proven_apart,
)
from fairshot_core.stats.yes_no import YesNoTable

POWER = 0.8

_MOST_ROWS = 100_000
"""A cell that needs more has a gap so near the tolerance that no test set will settle it."""
_Statistic: TypeAlias = Callable[[Integers | Floats, Integers], Floats]
"""From one label's hits (permutations × groups) and supports to a value for each permutation."""


class Verdict(StrEnum):
    """What the rows show of the largest gap in recall, as `docs/figures.md` defines it."""

    EXCEEDS_TOLERANCE = "exceeds-tolerance"
    WITHIN_TOLERANCE = "within-tolerance"
    GAP_DETECTED = "gap-detected"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True, slots=True)
class Shortfall:
    """A cell with `support` distinct texts needs about `more` new ones."""

    label: str
    group: str
    support: int
    more: int


@dataclass(frozen=True, slots=True)
class LabellingPlan:
    """Rows to label, after which the bounds would show the gap to be within tolerance, or not."""

    within_tolerance: bool
    cells: tuple[Shortfall, ...]
    """The cells that need more rows, the neediest first."""
    absences: Mapping[str, str] = field(default_factory=dict, compare=False)

    @property
    def more(self) -> int:
        """The fewest texts that it takes. On a multi-label task, each serves every label."""
        needs: dict[str, Counter[str]] = {}
        for cell in self.cells:
            question = self.absences.get(cell.label, cell.label) if self.absences else ""
            needs.setdefault(cell.group, Counter())[question] += cell.more
        return sum(max(questions.values()) for questions in needs.values())


@dataclass(frozen=True, slots=True, kw_only=True)
class RowsNeeded:
    """The rows that would settle an open verdict, under two guesses at the true recalls."""

    if_even: LabellingPlan | None
    """The plan if recall is truly even. None once a gap is detected, or for a tolerance near 0."""
    if_as_observed: LabellingPlan | None
    """The plan if the observed recalls are true. None when the gap is about the tolerance."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Assessment:
    """The verdict and its evidence, which are None when no label has two groups."""

    verdict: Verdict | None
    p_value: float | None
    """The permutation test's, which needs a label with two cells of `min_support` rows."""
    gap_bounds: Interval | None
    noise_floor: float | None
    rows_needed: RowsNeeded | None
    """What would settle a verdict of `inconclusive` or `gap-detected`."""
    cells: tuple[Cell, ...]
    """The cells that were judged, without repeats."""
    small_cells: tuple[Cell, ...]
    witnesses: frozenset[tuple[str, str]]
    """Label and group of the cells that are not small, or that prove a gap all the same."""
    strays: Mapping[str, int]
    """The groups that may be mistyped, with their rows: tiny beside the others, and no witness."""
    volunteered: tuple[str, ...]
    """The groups whose rows are not representative, and so prove nothing."""

    def leading_gap(self, cells: Iterable[Cell] | None = None) -> Gap | None:
        """Return the gap for a finding to name: the largest between witnesses, if there are two.

        A cell of one row has a recall of 0 or 1, and so would take the largest gap from any real
        one. `cells` may give the same cells with their repeats.
        """
        return largest_gap_among(
            cell for cell in cells or self.cells if (cell.label, cell.group) in self.witnesses
        )


def assess(
    counts: Counts,
    *,
    tolerance: float,
    min_support: int,
    seed: int,
    volunteered: Collection[str] = (),
) -> Assessment:
    """Judge `counts`, which must hold one row for each distinct text and group."""
    cells = counts.cells()
    volunteered = tuple(dict.fromkeys(cell.group for cell in cells if cell.group in volunteered))
    verdict, p_value, bounds = judge(
        counts, tolerance=tolerance, min_support=min_support, seed=seed, volunteered=volunteered
    )
    trusted = [cell for cell in cells if cell.group not in volunteered]
    small = tuple(cell for cell in cells if cell.support < min_support)
    proven = proven_apart(trusted, tolerance) if small else set()
    witnesses = [cell for cell in trusted if cell.support >= min_support or cell in proven]
    needed = None
    if verdict in (Verdict.INCONCLUSIVE, Verdict.GAP_DETECTED):
        detected = verdict is Verdict.GAP_DETECTED
        needed = rows_needed(
            cells,
            tolerance=tolerance,
            min_support=min_support,
            gap_detected=detected,
            absences=counts.absences,
        )
    return Assessment(
        verdict=verdict,
        p_value=p_value,
        gap_bounds=bounds,
        # Small cells count here because they count in 1-GAP, which this is read against.
        noise_floor=_noise_floor(cells, counts.yes_no, seed),
        rows_needed=needed,
        cells=tuple(cells),
        small_cells=small,
        witnesses=frozenset((cell.label, cell.group) for cell in witnesses),
        strays=_strays(counts, {cell.group for cell in witnesses}, min_support),
        volunteered=volunteered,
    )


def judge(
    counts: Counts,
    *,
    tolerance: float,
    min_support: int,
    seed: int,
    volunteered: Collection[str] = (),
) -> tuple[Verdict | None, float | None, Interval | None]:
    """Return the verdict, with the p-value and the bounds that it rests on."""
    cells = counts.cells()
    large = [
        cell for cell in cells if cell.support >= min_support and cell.group not in volunteered
    ]
    p_value, bounds = _p_value(large, counts.yes_no, seed), gap_bounds(counts, volunteered)
    if bounds is None:
        verdict = None
    elif bounds[0] > tolerance:
        verdict = Verdict.EXCEEDS_TOLERANCE
    elif bounds[1] <= tolerance and len(large) == len(cells):
        verdict = Verdict.WITHIN_TOLERANCE
    elif p_value is not None and p_value < ALPHA:
        verdict = Verdict.GAP_DETECTED
    else:
        verdict = Verdict.INCONCLUSIVE
    return verdict, p_value, bounds


def rows_needed(
    cells: Sequence[Cell],
    *,
    tolerance: float,
    min_support: int,
    gap_detected: bool,
    absences: Mapping[str, str] | None = None,
) -> RowsNeeded:
    """Plan the rows to label. `cells` are in label order, and some label has two of them."""
    labels = comparable(cells)
    planner = _Planner(cells, labels, tolerance, min_support, absences or {})
    extremes = [(max(same, key=_recall), min(same, key=_recall)) for same in labels]
    high, low = max(extremes, key=lambda pair: pair[0].recall - pair[1].recall)
    if high.recall - low.recall > tolerance:
        as_observed = planner.to_show_above(high, low)
    else:
        as_observed = planner.to_show_within([(a.recall, b.recall) for a, b in extremes])
    even = [(recall, recall) for recall in map(pooled_recall, labels)]
    return RowsNeeded(
        if_even=None if gap_detected else planner.to_show_within(even), if_as_observed=as_observed
    )


def pooled_recall(cells: Sequence[Cell]) -> float:
    """Estimate the cells' shared recall by Laplace's rule, which never gives 0 or 1."""
    return (sum(cell.hits for cell in cells) + 1) / (sum(cell.support for cell in cells) + 2)


@dataclass(frozen=True, slots=True)
class _Planner:
    """Finds the smallest cells at which the bounds would settle the verdict."""

    cells: Sequence[Cell]
    labels: Sequence[Sequence[Cell]]
    tolerance: float
    min_support: int
    absences: Mapping[str, str]

    def to_show_above(self, high: Cell, low: Cell) -> LabellingPlan | None:
        """Plan for one pair above the tolerance, which is enough, so only its cells grow."""
        tail, z_score = bonferroni_tail(self.labels), -NormalDist().inv_cdf(POWER)

        def settled(size: int) -> bool:
            sizes = max(size, high.support), max(size, low.support)
            first, second = _unlucky_sample((high.recall, low.recall), sizes, z_score, tail)
            return bool(lower_difference(first, second) > self.tolerance)

        size = self._smallest(settled)
        if size is None:
            return None
        return LabellingPlan(False, _shortfalls({high: size, low: size}), self.absences)

    def to_show_within(self, recalls: Sequence[tuple[float, float]]) -> LabellingPlan | None:
        """Plan for every pair to be within. `recalls` are each label's highest and lowest."""
        tail = bonferroni_tail(self.labels)
        # Šidák's correction, since bad luck in any one pair, either way, spoils the verdict.
        z_score = NormalDist().inv_cdf((1 + POWER ** (1 / pair_count(self.labels))) / 2)
        targets = dict.fromkeys(self.cells, self.min_support)
        for same, pair in zip(self.labels, recalls, strict=True):
            size = self._size_to_show_within(same, pair, z_score, tail)
            if size is None:
                return None
            targets |= dict.fromkeys(same, size)
        return LabellingPlan(True, _shortfalls(targets), self.absences)

    def _size_to_show_within(
        self, same_label: Sequence[Cell], recalls: tuple[float, float], z_score: float, tail: float
    ) -> int | None:
        smallest, next_smallest, *_ = sorted(cell.support for cell in same_label)

        def settled(size: int) -> bool:
            sizes = max(size, smallest), max(size, next_smallest)
            samples = (
                _unlucky_sample(recalls, order, z_score, tail) for order in (sizes, sizes[::-1])
            )
            return all(-lower_difference(low, high) <= self.tolerance for high, low in samples)

        return self._smallest(settled)

    def _smallest(self, settled: Callable[[int], bool]) -> int | None:
        sizes = range(self.min_support, max(_MOST_ROWS, self.min_support) + 1)
        found = bisect_left(sizes, True, key=settled)
        return sizes[found] if found < len(sizes) else None


def _unlucky_sample(
    recalls: tuple[float, float], sizes: tuple[int, int], z_score: float, tail: float
) -> tuple[ConfidenceLimits, ConfidenceLimits]:
    """The likeliest two cells whose difference is `z_score` standard errors above the true one."""
    recall, support = np.array(recalls), np.array(sizes)
    variance = recall * (1 - recall) / support
    shift = z_score * variance / (sqrt(variance.sum()) or 1) * np.array([1, -1])
    limits = ConfidenceLimits.of(np.clip(recall + shift, 0, 1) * support, support, tail)
    return limits[0], limits[1]


def _shortfalls(targets: Mapping[Cell, int]) -> tuple[Shortfall, ...]:
    short = [
        Shortfall(cell.label, cell.group, cell.support, _round_up(target - cell.support))
        for cell, target in targets.items()
        if target > cell.support
    ]
    return tuple(sorted(short, key=lambda cell: -cell.more))


def _round_up(rows: int) -> int:
    """Round up to two significant digits, which is all that an estimate deserves."""
    step = int(10 ** max(0, len(str(rows)) - 2))
    return -(-rows // step) * step


def _recall(cell: Cell) -> float:
    return cell.recall


def _strays(counts: Counts, witnesses: set[str], min_support: int) -> dict[str, int]:
    rows = counts.group_sizes()
    largest = max(rows.values(), default=0)
    return {
        group: rows[group]
        for group in sorted(rows.keys() - witnesses)
        if is_stray(rows[group], largest, min_support)
    }


def _p_value(cells: Sequence[Cell], table: YesNoTable | None, seed: int) -> float | None:
    labels = comparable(cells)
    if not labels:
        return None
    observed = max(
        _chi_square(hits[None], rows)[0] for hits, rows in map(_hits_and_support, labels)
    )
    return permutation_p(observed, _largest_when_shuffled(labels, table, _chi_square, seed))


def _noise_floor(cells: Sequence[Cell], table: YesNoTable | None, seed: int) -> float | None:
    """Return the 1-GAP that an even classifier would average on cells of these sizes."""
    labels = comparable(cells)
    return float(1 - _largest_when_shuffled(labels, table, _gap, seed).mean()) if labels else None


def _hits_and_support(cells: Sequence[Cell]) -> tuple[Integers, Integers]:
    return np.array([cell.hits for cell in cells]), np.array([cell.support for cell in cells])


def _largest_when_shuffled(
    labels: Sequence[Sequence[Cell]], table: YesNoTable | None, statistic: _Statistic, seed: int
) -> Floats:
    """Shuffle each label's hits among its groups, and take the largest statistic over labels.

    Labels that share their texts are lucky together. So with a `table`, each label keeps its exact
    shuffles, and those are lined up in the order of draws that have the rows' own correlation (Iman
    and Conover, 1982).
    """
    random = np.random.default_rng(seed)
    largest = np.zeros(PERMUTATIONS)
    correlated = table and _correlated_hits(labels, table, seed)
    for hits, support in map(_hits_and_support, labels):
        shuffles = (
            random.multivariate_hypergeometric(support, int(hits.sum()), count)
            for count in batches(PERMUTATIONS, len(support))
        )
        values = np.concatenate([statistic(shuffle, support) for shuffle in shuffles])
        if correlated:
            ranks = np.argsort(statistic(next(correlated), support), kind="stable")
            values[ranks] = np.sort(values)
        largest = np.maximum(largest, values)
    return largest


def _correlated_hits(
    labels: Sequence[Sequence[Cell]], table: YesNoTable, seed: int
) -> Iterator[Floats]:
    """Yield each label's hits under an even classifier, as draws × groups with a fixed total."""
    counted = list(map(_hits_and_support, labels))
    widths = [len(cells) for cells in labels]
    pooled = [hits.sum() / support.sum() for hits, support in counted]
    names = [(cell.label, cell.group) for cells in labels for cell in cells]
    noise = table.noise(names, np.repeat(pooled, widths), PERMUTATIONS, seed)
    for (hits, support), own in zip(counted, np.hsplit(noise, np.cumsum(widths)[:-1]), strict=True):
        yield own + (hits.sum() - own.sum(axis=1, keepdims=True)) * support / support.sum()


def _chi_square(hits: Integers | Floats, support: Integers) -> Floats:
    pooled = hits[0].sum() / support.sum()
    if pooled in (0, 1):
        return np.zeros(len(hits))
    deviations = (hits - pooled * support) ** 2 / (support * pooled * (1 - pooled))
    return np.asarray(deviations.sum(axis=1))


def _gap(hits: Integers | Floats, support: Integers) -> Floats:
    return np.asarray(np.ptp(hits / support, axis=1))
