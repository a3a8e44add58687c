"""The usual measures of a classifier: macro-F1, precision and the other rates, and confusions.

Macro-F1 is over the labels that occur in the gold column. A row with no prediction is a miss.
On a multi-label task it is the mean F1 of those labels' yeses.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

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
from fairshot_core.stats.yes_no import f1_of_yeses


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
    """Return the mean F1 of the gold labels, or None if no row has one."""
    if not any(gold for _, gold, _, _ in counts.tallies):
        return None
    sizes, of_draws = _kinds(counts)
    return float(of_draws(sizes[None])[0])


def macro_f1_interval(counts: Counts, seed: int) -> Interval | None:
    """Return a 95% bootstrap interval for macro-F1, or None without rows."""
    if (f1 := macro_f1(counts)) is None:
        return None
    sizes, of_draws = _kinds(counts)
    interval = percentile_interval(map(of_draws, resamples(sizes, seed)))
    # Resamples that lose rare labels can all lie to one side of the figure itself.
    return interval and holding(f1, interval)


def chance_macro_f1(counts: Counts) -> float | None:
    """Return the better of a uniform random classifier's macro-F1 and a majority classifier's.

    On a multi-label task no guess scores higher than giving every text every label.
    """
    if not any(gold for _, gold, _, _ in counts.tallies):
        return None
    if table := counts.yes_no:
        shares = np.array(table.totals(table.due)[::2]) / counts.n
        return float(np.mean(2 * shares / (shares + 1), where=shares > 0))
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
    rows, selected = counts.group_sizes(), Counter[tuple[str | None, str | None]]()
    if table := counts.yes_no:
        for name in rows:
            given = zip(table.questions.answers, table.totals(table.given, name), strict=True)
            selected.update({(answer, name): n for answer, n in given})
    else:
        for group, _, predicted, n in counts.tallies:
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
    """Return the confusion matrix's non-empty cells, right answers included, largest first.

    On a multi-label task each label has a matrix of its own, as between `spam` and `not spam`.
    """
    rows = Counter[tuple[str, str | None]]()
    if table := counts.yes_no:
        answers = list(table.questions.answers)
        support, hits = table.totals(table.due), table.totals(table.due & table.given)
        blank = table.totals(table.due & ~table.given.any(axis=1, keepdims=True))
        for at, answer in enumerate(answers):
            rows[answer, answer], rows[answer, None] = hits[at], blank[at]
            rows[answer, answers[at ^ 1]] = support[at] - hits[at] - blank[at]
    else:
        for _, gold, predicted, n in counts.tallies:
            rows[gold, predicted] += n
    return tuple(Confusion(*pair, n) for pair, n in rows.most_common() if n)


def _kinds(counts: Counts) -> tuple[Integers, Callable[[Integers], Floats]]:
    """Return how many rows there are of each kind, and the macro-F1 of draws × kinds."""
    if table := counts.yes_no:
        return table.sizes, partial(f1_of_yeses, table.due, table.given)
    gold, predicted, sizes = _confusion_matrix(counts)
    return sizes, partial(macro_f1_of_draws, gold, predicted)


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
