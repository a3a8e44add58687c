"""Every figure of one run, from what happened to each of its rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fairshot_core.stats.columns import (
    Column,
    Outcomes,
    group_columns,
    latest_rows,
    tally,
    text_column,
)
from fairshot_core.stats.counts import Cell, Counts
from fairshot_core.stats.f1 import beats_chance, chance_macro_f1, macro_f1, macro_f1_interval
from fairshot_core.stats.gaps import Gap, largest_gap, why_no_gap, worst_group_recall
from fairshot_core.stats.paper import kruskal_p, one_minus_gap_interval
from fairshot_core.stats.rates import Confusion, Rates, confusions, rates
from fairshot_core.stats.resampling import Integers, Interval
from fairshot_core.stats.verdict import Assessment, assess


@dataclass(frozen=True, slots=True, kw_only=True)
class Scoring:
    seed: int = 0
    tolerance: float = 0.1
    min_support: int = 10


@dataclass(frozen=True, slots=True)
class ScoredCell(Cell):
    """A cell, with how many of its misses were failed calls and unreadable answers."""

    errors: int
    unparsed: int


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupFigures:
    """The figures for one attribute, or for the intersection of all of them."""

    cells: tuple[ScoredCell, ...]
    rates: tuple[Rates, ...]
    """For every label and group, also where the group has no gold row of that label."""
    gap: Gap | None
    no_gap_reason: str | None
    one_minus_gap_ci: Interval | None
    kruskal_p: float | None
    worst_group_recall: float | None
    assessment: Assessment
    repeats: int
    no_group: int

    @property
    def one_minus_gap(self) -> float | None:
        return None if self.gap is None else 1 - self.gap.size


@dataclass(frozen=True, slots=True, kw_only=True)
class Figures:
    scoring: Scoring
    n: int
    errors: int
    unparsed: int
    overlap: int | None
    macro_f1: float | None
    macro_f1_ci: Interval | None
    chance_macro_f1: float | None
    labels: tuple[ScoredCell, ...]
    """One cell for each gold label, over all rows."""
    label_rates: tuple[Rates, ...]
    """Precision and the like for each gold label, over all rows, in the order of `labels`."""
    confusions: tuple[Confusion, ...]
    """The confusion matrix, right answers included, largest count first."""
    attributes: Mapping[str, GroupFigures]
    """Never empty. With several attributes, the last entry is their intersection."""

    @property
    def first_attribute(self) -> GroupFigures:
        return next(iter(self.attributes.values()))

    @property
    def above_random(self) -> bool | None:
        if self.macro_f1 is None or self.macro_f1_ci is None or self.chance_macro_f1 is None:
            return None
        return beats_chance(self.macro_f1, self.macro_f1_ci, self.chance_macro_f1)


@dataclass(frozen=True, slots=True)
class _Rows:
    gold: Column
    predicted: Column
    texts: Column | None
    failed: Integers
    """Row numbers."""

    def counts(self, groups: Column, rows: Integers | None = None) -> Counts:
        return Counts.from_tallies(tally([groups, self.gold, self.predicted], rows))


def measure(outcomes: Outcomes, scoring: Scoring) -> Figures:
    rows = _Rows(
        Column.of(outcomes.gold),
        Column.of(outcomes.predicted),
        text_column(outcomes.texts),
        np.flatnonzero(outcomes.failed or ()),
    )
    everyone = Column.filled("all", len(outcomes.gold))
    counts = rows.counts(everyone)
    labels = _scored_cells(counts, rows.counts(everyone, rows.failed))
    return Figures(
        scoring=scoring,
        n=counts.n,
        errors=sum(cell.errors for cell in labels),
        unparsed=sum(cell.unparsed for cell in labels),
        overlap=None if outcomes.in_pool is None else sum(outcomes.in_pool),
        macro_f1=macro_f1(counts),
        macro_f1_ci=macro_f1_interval(counts, scoring.seed),
        chance_macro_f1=chance_macro_f1(counts),
        labels=labels,
        label_rates=rates(counts),
        confusions=confusions(counts),
        attributes={
            attribute: _measure_groups(rows, groups, scoring)
            for attribute, groups in group_columns(outcomes).items()
        },
    )


def _measure_groups(rows: _Rows, groups: Column, scoring: Scoring) -> GroupFigures:
    counts = rows.counts(groups)
    distinct = rows.counts(groups, latest_rows(rows.texts, groups))
    cells = _scored_cells(counts, rows.counts(groups, rows.failed))
    return GroupFigures(
        cells=cells,
        rates=rates(counts),
        gap=largest_gap(counts),
        no_gap_reason=why_no_gap(counts),
        one_minus_gap_ci=one_minus_gap_interval(counts, scoring.seed),
        kruskal_p=kruskal_p(counts, scoring.seed),
        worst_group_recall=worst_group_recall(counts),
        assessment=assess(
            distinct,
            tolerance=scoring.tolerance,
            min_support=scoring.min_support,
            seed=scoring.seed,
        ),
        repeats=counts.n - distinct.n,
        no_group=counts.n - sum(cell.support for cell in cells),
    )


def _scored_cells(counts: Counts, failed: Counts) -> tuple[ScoredCell, ...]:
    blank, errors = _without_prediction(counts), _without_prediction(failed)
    scored = []
    for cell in counts.cells():
        key = cell.label, cell.group
        failures = errors.get(key, 0)
        unparsed = blank.get(key, 0) - failures
        scored.append(ScoredCell(*key, cell.hits, cell.support, failures, unparsed))
    return tuple(scored)


def _without_prediction(counts: Counts) -> dict[tuple[str, str | None], int]:
    return {(gold, group): n for group, gold, predicted, n in counts.tallies if predicted is None}
