"""Two runs on the same rows: whether they differ by more than chance, and what a gate can catch.

The test swaps the runs' answers within rows. It leaves cells of five rows or fewer out of 1-GAP, if
others can be compared: they could show no change, and would hide one elsewhere.

What a gate can catch is the smallest true change that it finds four times in five. For a limit on
the gap, that comes from binomial sums for each label's two smallest and two largest cells. For a
baseline, right answers are broken until the paired test finds it, with the runs' disagreements as
noise.

On a multi-label task a row is swapped or resampled whole, with all of its labels.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf, sqrt
from typing import Literal, Self, TypeAlias

import numpy as np

from fairshot_core.label_sets import SEPARATOR
from fairshot_core.stats.bootstrap import (
    PERMUTATIONS,
    Floats,
    Integers,
    Interval,
    batches,
    holding,
    percentile_interval,
    permutation_p,
    ratio,
    resamples,
    totals,
)
from fairshot_core.stats.counts import (
    Cell,
    Column,
    Counts,
    Outcomes,
    comparable,
    group_columns,
    latest_rows,
    tally,
    text_column,
)
from fairshot_core.stats.gaps import (
    ALPHA,
    ConfidenceLimits,
    bonferroni_tail,
    lower_difference,
    one_minus_gap_of_draws,
)
from fairshot_core.stats.metrics import macro_f1_of_draws
from fairshot_core.stats.verdict import POWER, pooled_recall
from fairshot_core.stats.yes_no import YesNoQuestions, YesNoTable, f1_of_yeses

PairedTally: TypeAlias = tuple[str | None, str, str | None, str | None, int]
"""Group, gold label, the first run's prediction, the second's, and the number of such rows."""

# A smaller cell shows no change at 5% even if all its rows flip (p = 2 / 2**5). It could only hold
# the largest gap in both runs, and so hide a change in every other cell.
_SMALLEST_TESTED = 6
_GAPS = np.linspace(0, 1, 101).round(2)
_OUTCOMES = 128  # of a binomial: all of them in a small cell, and as many bins in a large one
_DRAWS = 1000


@dataclass(frozen=True, slots=True)
class PairedCounts:
    """Counts of the kinds of row, numbered so that a run is right where it answers `unit`."""

    figure: Callable[[Integers, Integers, Integers], Floats]
    """Takes the units, one run's answers and draws × kinds, and gives a value for each draw."""
    unit: Integers
    first: Integers
    second: Integers
    sizes: Integers
    cells: tuple[Cell, ...] = ()
    """For 1-GAP, the cell that each unit stands for. For macro-F1 the units are gold labels."""

    def figures(self) -> tuple[float, float]:
        """Return the figure of the first run and of the second."""
        runs = (self.figure(self.unit, run, self.sizes[None]) for run in (self.first, self.second))
        first, second = (float(run[0]) for run in runs)
        return first, second

    def differences(self, drawn: Integers) -> Floats:
        """Return the second run's figure minus the first's, for each draw of the kinds."""
        first, second = (self.figure(self.unit, run, drawn) for run in (self.first, self.second))
        return second - first

    def when_swapped(self, seed: int, count: int, held: Integers | int = 0) -> Floats:
        """Return the differences when a coin swaps the answers of each row that is not `held`."""
        random = np.random.default_rng(seed)
        differ = (self.first != self.second).reshape(len(self.sizes), -1).any(axis=1)
        free = (self.sizes - held) * differ
        both_ways = self.with_kinds(self.unit, self.second, self.first, np.zeros_like(free))
        swaps = (random.binomial(free, 0.5, (n, len(free))) for n in batches(count, len(free)))
        return np.concatenate(
            [both_ways.differences(np.hstack([self.sizes - swap, swap])) for swap in swaps]
        )

    def with_kinds(
        self, unit: Integers, first: Integers, second: Integers, sizes: Integers
    ) -> Self:
        """Return the counts with more kinds of row added."""
        return replace(
            self,
            unit=np.concatenate([self.unit, unit]),
            first=np.concatenate([self.first, first]),
            second=np.concatenate([self.second, second]),
            sizes=np.append(self.sizes, sizes),
        )

    def breaking(self, cell: Cell | None) -> tuple[Integers, Integers]:
        """Return each kind's rows that both runs get right, in one cell or in all.

        With them comes a wrong answer that the second run could give instead.
        """
        right = (self.first == self.unit) & (self.second == self.unit)
        if cell is not None:
            right &= self.unit == self.cells.index(cell)
        return self.sizes * right, (self.unit + 1) % (self.unit.max() + 1)


@dataclass(frozen=True, slots=True, kw_only=True)
class _PairedSets(PairedCounts):
    """A multi-label task's kinds. Each answer is a row of marks, as in `YesNoTable`.

    So is each unit, with the number of its group added at the end.
    """

    questions: YesNoQuestions
    groups: Mapping[str, int]

    def breaking(self, cell: Cell | None) -> tuple[Integers, Integers]:
        due, group = self.unit[:, :-1], self.unit[:, -1]
        if cell is None:  # The row loses all of its labels.
            right = ((self.first == due) & (self.second == due)).all(axis=1)
            return self.sizes * (right & due[:, ::2].any(axis=1)), np.zeros_like(self.second)
        column, wrong = self.questions.answers[cell.label], self.second.copy()
        wrong[:, column] = False
        right = (due & self.first & self.second)[:, column] * (group == self.groups[cell.group])
        return self.sizes * right, wrong


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    """One figure in both runs. Differences are the second minus the first."""

    first: float
    second: float
    interval: Interval | None
    """A bootstrap interval for the difference. It only describes: `p_value` decides."""
    p_value: float
    """The two-sided p-value, without repeats, and for 1-GAP without the tiniest cells."""
    tested_difference: float
    """The difference on the rows that `p_value` speaks of."""
    evidence: PairedCounts = field(repr=False, compare=False)

    @property
    def difference(self) -> float:
        return self.second - self.first

    @property
    def finding(self) -> Literal["better", "worse"] | None:
        """How the second run differs, if by more than chance."""
        if self.p_value >= ALPHA:
            return None
        return "better" if self.tested_difference > 0 else "worse"

    @property
    def worse(self) -> bool:
        return self.finding == "worse"


@dataclass(frozen=True, slots=True, kw_only=True)
class Changes:
    """How the second run differs from the first."""

    macro_f1: Change
    one_minus_gap: Mapping[str, Change | None]
    """The change for each attribute, or None where no label has two groups."""
    repeats: int
    """The number of rows whose text comes again in a later row."""


def measure_changes(first: Outcomes, second: Sequence[str | None], seed: int) -> Changes:
    """Compare `first` with `second`, which has the other run's prediction for each row."""
    answers = [Column.of(first.gold), Column.of(first.predicted), Column.of(second)]
    texts = text_column(first.texts)
    f1_pairs = _f1_set_pairs if first.multi_label else _f1_pairs
    gap_pairs = _gap_set_pairs if first.multi_label else _gap_pairs

    def tallies(groups: Column) -> tuple[list[PairedTally], list[PairedTally]]:
        columns = [groups, *answers]
        return list(tally(columns)), list(tally(columns, latest_rows(texts, groups)))

    def gap_change(groups: Column) -> Change | None:
        with_repeats, without = tallies(groups)
        every_row = gap_pairs(with_repeats)
        tested = gap_pairs(without, _SMALLEST_TESTED) or gap_pairs(without)
        return None if every_row is None or tested is None else _change(every_row, tested, seed)

    # For macro-F1 a text is a repeat in another group too: the same text flips the same way.
    every_row, distinct = map(f1_pairs, tallies(Column.filled(None, len(second))))
    return Changes(
        macro_f1=_change(every_row, distinct, seed),
        one_minus_gap={name: gap_change(groups) for name, groups in group_columns(first).items()},
        repeats=int(every_row.sizes.sum() - distinct.sizes.sum()),
    )


@dataclass(frozen=True, slots=True)
class Catchable:
    """The smallest true `size` that is caught in `cells`. None when not even the largest is."""

    size: float | None
    cells: tuple[Cell, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Reach:
    """What a gate can catch, where its rows see least and where they see most."""

    weakest: Catchable
    """Where the rows see least: this much is caught wherever it lies."""
    strongest: Catchable


def gap_reach(cells: Sequence[Cell], limit: float) -> Reach:
    """Find the true gaps that lift the lower bound above `limit`. A label must have two cells.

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
    """Return the chance that two cells, each a true recall and a support, prove over `limit`."""
    (high_hits, high_chance), (low_hits, low_chance) = _binomial(*high), _binomial(*low)
    lower = lower_difference(
        ConfidenceLimits.of(high_hits, high[1], tail)[:, None],
        ConfidenceLimits.of(low_hits, low[1], tail),
    )
    return float(high_chance @ (lower > limit) @ low_chance)


def catchable_f1_fall(change: Change, seed: int) -> float | None:
    """Return the fall in macro-F1 that the test finds, if rows break evenly over the labels."""
    found = _fewest_broken(change.evidence, None, seed)
    return None if found is None else found[1]


def recall_fall_reach(change: Change, seed: int) -> Reach:
    """Return the fall in one cell's recall that the paired test of 1-GAP finds.

    It tries the smallest and the largest cell, and those with the most and the least slack.
    """
    pairs = change.evidence

    def catchable(cell: Cell) -> Catchable:
        found = _fewest_broken(pairs, cell, seed)
        return Catchable(None if found is None else found[0] / cell.support, (cell,))

    by_size, slack = sorted(pairs.cells, key=_support), _slack(pairs.cells)
    loosest, tightest = (
        max(by_size, key=slack.__getitem__),
        min(by_size[::-1], key=slack.__getitem__),
    )
    tried = dict.fromkeys([by_size[0], loosest, tightest, by_size[-1]])
    found = [catchable(cell) for cell in tried]
    return Reach(weakest=max(found, key=_size), strongest=min(found[::-1], key=_size))


def _change(every_row: PairedCounts, distinct: PairedCounts, seed: int) -> Change:
    first, second = every_row.figures()
    tested = float(distinct.differences(distinct.sizes[None])[0])
    interval = percentile_interval(map(every_row.differences, resamples(every_row.sizes, seed)))
    return Change(
        first=first,
        second=second,
        interval=interval and holding(second - first, interval),
        p_value=permutation_p(abs(tested), np.abs(distinct.when_swapped(seed, PERMUTATIONS))),
        tested_difference=tested,
        evidence=distinct,
    )


def _f1_pairs(tallies: Sequence[PairedTally]) -> PairedCounts:
    labels = sorted({gold for _, gold, *_ in tallies})
    number: dict[str | None, int] = {label: i for i, label in enumerate(labels)}
    kinds = (
        (number[gold], number.get(first, len(labels)), number.get(second, len(labels)), n)
        for _, gold, first, second, n in tallies
    )
    return PairedCounts(macro_f1_of_draws, *_merge_kinds(kinds))


def _gap_pairs(tallies: Sequence[PairedTally], smallest: int = 1) -> PairedCounts | None:
    counts = Counts.from_tallies((group, gold, first, n) for group, gold, first, _, n in tallies)
    labels = comparable(cell for cell in counts.cells() if cell.support >= smallest)
    if not labels:
        return None
    cells = [cell for same_label in labels for cell in same_label]
    starts = np.cumsum([0, *map(len, labels[:-1])])
    number: dict[tuple[str | None, str], int] = {
        (cell.group, cell.label): i for i, cell in enumerate(cells)
    }

    def kind(row: PairedTally) -> tuple[int, int, int, int]:
        group, gold, first, second, n = row
        unit = number.get((group, gold), len(cells))  # the last unit: rows in no gap
        return unit, unit if first == gold else -1, unit if second == gold else -1, n

    def one_minus_gap(unit: Integers, answer: Integers, drawn: Integers) -> Floats:
        hits = totals(drawn * (answer == unit), unit, len(cells) + 1)
        recalls = ratio(hits, totals(drawn, unit, len(cells) + 1))
        return one_minus_gap_of_draws(recalls[:, :-1], starts)

    return PairedCounts(one_minus_gap, *_merge_kinds(map(kind, tallies)), cells=tuple(cells))


def _f1_set_pairs(tallies: Sequence[PairedTally]) -> PairedCounts:
    def f1(unit: Integers, answer: Integers, drawn: Integers) -> Floats:
        return f1_of_yeses(unit[:, :-1] > 0, answer > 0, drawn)

    return _set_pairs(tallies, f1)


def _gap_set_pairs(tallies: Sequence[PairedTally], smallest: int = 1) -> PairedCounts | None:
    def one_minus_gap(unit: Integers, answer: Integers, drawn: Integers) -> Floats:
        members = {group: np.flatnonzero(unit[:, -1] == at) for group, at in pairs.groups.items()}
        table = YesNoTable(pairs.questions, unit[:, :-1] > 0, answer > 0, drawn[0], members)
        return one_minus_gap_of_draws(table.recalls(names, drawn), starts)

    pairs = _set_pairs(tallies, one_minus_gap)
    # A label that only the second run gives has cells too.
    asked = (None, SEPARATOR.join(pairs.questions.labels), None, 1)
    firsts = [(group, gold, first, n) for group, gold, first, _, n in tallies]
    counts = Counts.from_tallies([*firsts, asked], multi_label=True)
    labels = comparable(cell for cell in counts.cells() if cell.support >= smallest)
    cells = tuple(cell for same_label in labels for cell in same_label)
    names = [(cell.label, cell.group) for cell in cells]
    starts = np.cumsum([0, *map(len, labels[:-1])])
    return replace(pairs, cells=cells) if cells else None


def _set_pairs(
    tallies: Sequence[PairedTally], figure: Callable[[Integers, Integers, Integers], Floats]
) -> _PairedSets:
    # Sorted, so that seeded results do not depend on row order.
    groups, *cells, sizes = zip(*sorted(tallies, key=repr), strict=True)
    questions = YesNoQuestions.of(cell for column in cells for cell in column)
    due, first, second = (questions.marks(column).astype(np.int64) for column in cells)
    number = {group: at for at, group in enumerate(sorted(set(filter(None, groups))))}
    unit = np.column_stack([due, [number.get(group, -1) for group in groups]])
    return _PairedSets(
        figure, unit, first, second, np.array(sizes), questions=questions, groups=number
    )


def _merge_kinds(
    kinds: Iterable[tuple[int, int, int, int]],
) -> tuple[Integers, Integers, Integers, Integers]:
    """Add up equal kinds, and sort them so that seeded results do not depend on row order."""
    sizes = Counter[tuple[int, int, int]]()
    for unit, first, second, n in kinds:
        sizes[unit, first, second] += n
    columns = np.array([(*kind, sizes[kind]) for kind in sorted(sizes)]).T
    return columns[0], columns[1], columns[2], columns[3]


def _slack(cells: Sequence[Cell]) -> dict[Cell, float]:
    """How far each cell's recall can fall before the largest gap grows."""
    behind: dict[Cell, float] = {}
    for same_label in comparable(cells):
        *_, second, best = sorted(same_label, key=lambda cell: cell.recall)
        behind |= {
            member: (second if member is best else best).recall - member.recall
            for member in same_label
        }
    largest = max(behind.values())
    return {cell: largest - gap for cell, gap in behind.items()}


def _fewest_broken(pairs: PairedCounts, cell: Cell | None, seed: int) -> tuple[int, float] | None:
    """How many rows must break for the test to see it, and the fall in the figure that they make.

    The rows on which the two runs already disagree are taken for noise, as likely to go either way.
    """
    breakable, wrong = pairs.breaking(cell)

    def fall(rows: int) -> float | None:
        broken = np.diff(np.cumsum(breakable) * rows // breakable.sum(), prepend=0)
        at = np.flatnonzero(broken)
        worse = replace(pairs, sizes=pairs.sizes - broken).with_kinds(
            pairs.unit[at], pairs.first[at], wrong[at], broken[at]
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


def _binomial(recall: float, support: int) -> tuple[Floats, Floats]:
    """Return numbers of hits, and the chance of each."""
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
