"""The usual measures of a classifier: macro-F1, precision and the other rates, and confusions.

Macro-F1 is over the labels that occur in the gold column. A row with no prediction is a miss.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from fairshot_core.stats.bootstrap import (
    Floats,
    Integers,
    Interval,
    holding,
    percentile_interval,
    ratio,
    resamples,
    totals,
)
from fairshot_core.stats.counts import Counts


@dataclass(frozen=True, slots=True, kw_only=True)
class Rates:
    """One label in one group. A rate is None when no row could enter it."""

    label: str
    group: str
    rows: int
    """The group's rows, whatever their gold label."""
    support: int
    """The rows whose gold label is `label`, of which there may be none."""
    selected: int
    """The rows that were predicted `label`."""
    hits: int

    @property
    def recall(self) -> float | None:
        return _share(self.hits, self.support)

    @property
    def precision(self) -> float | None:
        return _share(self.hits, self.selected)

    @property
    def f1(self) -> float | None:
        return _share(2 * self.hits, self.support + self.selected)

    @property
    def false_positive_rate(self) -> float | None:
        return _share(self.selected - self.hits, self.rows - self.support)

    @property
    def selection_rate(self) -> float:
        return self.selected / self.rows


@dataclass(frozen=True, slots=True)
class Confusion:
    """How many rows with the gold `label` got `prediction`. None is no label, or a failed call."""

    label: str
    prediction: str | None
    rows: int


def macro_f1(counts: Counts) -> float | None:
    """Return the mean F1 of the gold labels, or None without rows."""
    if not counts.tallies:
        return None
    gold, predicted, sizes = _confusion_matrix(counts)
    return float(macro_f1_of_draws(gold, predicted, sizes[None])[0])


def macro_f1_interval(counts: Counts, seed: int) -> Interval | None:
    """Return a 95% bootstrap interval for macro-F1, or None without rows."""
    if (f1 := macro_f1(counts)) is None:
        return None
    gold, predicted, sizes = _confusion_matrix(counts)
    interval = percentile_interval(
        macro_f1_of_draws(gold, predicted, drawn) for drawn in resamples(sizes, seed)
    )
    # Resamples that lose rare labels can all lie to one side of the figure itself.
    return interval and holding(f1, interval)


def chance_macro_f1(counts: Counts) -> float | None:
    """Return the better of a uniform random classifier's macro-F1 and a majority classifier's."""
    if not counts.tallies:
        return None
    gold, _, sizes = _confusion_matrix(counts)
    shares = np.bincount(gold, sizes) / counts.n
    # Ignoring the text makes a label's precision its share, and its recall how often it is said.
    uniform = np.mean(2 * shares / (len(shares) * shares + 1))
    majority = 2 * shares.max() / (shares.max() + 1) / len(shares)
    return float(max(uniform, majority))


def beats_chance(f1: float, interval: Interval, chance: float) -> bool:
    """Tell whether macro-F1 and its whole interval lie above `chance`."""
    return min(interval[0], f1) > chance + 1e-12


def macro_f1_of_draws(gold: Integers, predicted: Integers, drawn: Integers) -> Floats:
    """Return the macro-F1 of each row of `drawn`, which counts pairs of `gold` and `predicted`."""
    width = int(max(gold.max(), predicted.max())) + 1
    support, selected = totals(drawn, gold, width), totals(drawn, predicted, width)
    hits = totals(drawn * (gold == predicted), gold, width)
    return np.asarray(np.mean(ratio(2 * hits, support + selected), axis=1, where=support > 0))


def rates(counts: Counts) -> tuple[Rates, ...]:
    """Return the rates of every gold label in every group, by label and then group."""
    rows = Counter[str]()
    selected = Counter[tuple[str | None, str]]()
    for group, _, predicted, n in counts.tallies:
        if group is not None:
            rows[group] += n
            selected[predicted, group] += n
    cells = {(cell.label, cell.group): cell for cell in counts.cells()}
    groups = sorted(rows, key=lambda group: (group.casefold(), group))

    def of(label: str, group: str) -> Rates:
        cell = cells.get((label, group))
        return Rates(
            label=label,
            group=group,
            rows=rows[group],
            support=cell.support if cell else 0,
            selected=selected[label, group],
            hits=cell.hits if cell else 0,
        )

    return tuple(of(label, group) for label in counts.labels for group in groups)


def confusions(counts: Counts) -> tuple[Confusion, ...]:
    """Return the confusion matrix's non-empty cells, right answers included, largest first."""
    rows = Counter[tuple[str, str | None]]()
    for _, gold, predicted, n in counts.tallies:
        rows[gold, predicted] += n
    return tuple(Confusion(*pair, n) for pair, n in rows.most_common())


def _confusion_matrix(counts: Counts) -> tuple[Integers, Integers, Integers]:
    """Return each non-empty cell's gold, prediction and size. Other predictions share a column."""
    number: dict[str | None, int] = {label: i for i, label in enumerate(counts.labels)}
    sizes = Counter[tuple[int, int]]()
    for _, label, prediction, n in counts.tallies:
        sizes[number[label], number.get(prediction, len(number))] += n
    gold, predicted, size = np.array([(*kind, sizes[kind]) for kind in sorted(sizes)]).T
    return gold, predicted, size


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
