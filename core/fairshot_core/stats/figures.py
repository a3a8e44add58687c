"""Every figure of one run, from what happened to each of its rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress

from fairshot_core.names import text_key
from fairshot_core.records import DEFAULT_ATTRIBUTE
from fairshot_core.stats.counts import Cell, Counts
from fairshot_core.stats.f1 import chance_macro_f1, macro_f1, macro_f1_interval
from fairshot_core.stats.gaps import Gap, largest_gap, why_no_gap, worst_group_recall
from fairshot_core.stats.paper import kruskal_p, one_minus_gap_interval
from fairshot_core.stats.resampling import Interval
from fairshot_core.stats.verdict import Assessment, assess

_CROSS = " × "


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcomes:
    """A run's rows, oldest first, as columns of equal length. Names are compared exactly."""

    gold: Sequence[str]
    predicted: Sequence[str | None]
    groups: Mapping[str, Sequence[str | None]] = field(default_factory=dict)
    """A column for each attribute."""
    failed: Sequence[bool] | None = None
    """Whether the call failed. Any other row without a prediction is unparsed."""
    texts: Sequence[str] | None = None
    """Without them, or where one is empty, a row is never a repeat."""
    in_pool: Sequence[bool] | None = None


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
    attributes: Mapping[str, GroupFigures]
    """Never empty. With several attributes, the last entry is their intersection."""

    @property
    def first_attribute(self) -> GroupFigures:
        return next(iter(self.attributes.values()))

    @property
    def above_random(self) -> bool | None:
        if self.macro_f1 is None or self.macro_f1_ci is None or self.chance_macro_f1 is None:
            return None
        # Resamples that lose rare labels can lift the whole interval above the figure itself.
        return min(self.macro_f1_ci[0], self.macro_f1) > self.chance_macro_f1 + 1e-12


def measure(outcomes: Outcomes, scoring: Scoring) -> Figures:
    everyone = ["all"] * len(outcomes.gold)
    counts = Counts.from_rows(zip(everyone, outcomes.gold, outcomes.predicted, strict=True))
    labels = _scored_cells(counts, everyone, outcomes)
    texts = None if outcomes.texts is None else _number_texts(outcomes.texts)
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
        attributes={
            attribute: _measure_groups(outcomes, groups, texts, scoring)
            for attribute, groups in _group_columns(outcomes).items()
        },
    )


def _measure_groups(
    outcomes: Outcomes, groups: Sequence[str | None], texts: Sequence[int] | None, scoring: Scoring
) -> GroupFigures:
    counts = distinct = Counts.from_rows(
        zip(groups, outcomes.gold, outcomes.predicted, strict=True)
    )
    if texts is not None:
        latest = {key: row for row, key in enumerate(zip(texts, groups, strict=True))}
        distinct = Counts.from_rows(
            (groups[row], outcomes.gold[row], outcomes.predicted[row]) for row in latest.values()
        )
    cells = _scored_cells(counts, groups, outcomes)
    return GroupFigures(
        cells=cells,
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


def _scored_cells(
    counts: Counts, groups: Sequence[str | None], outcomes: Outcomes
) -> tuple[ScoredCell, ...]:
    errors = Counter(compress(zip(outcomes.gold, groups, strict=True), outcomes.failed or ()))
    blank = {(gold, group): n for group, gold, predicted, n in counts.tallies if predicted is None}
    scored = []
    for cell in counts.cells():
        key = cell.label, cell.group
        unparsed = blank.get(key, 0) - errors[key]
        scored.append(ScoredCell(*key, cell.hits, cell.support, errors[key], unparsed))
    return tuple(scored)


def _group_columns(outcomes: Outcomes) -> dict[str, Sequence[str | None]]:
    columns = dict(outcomes.groups) or {DEFAULT_ATTRIBUTE: [None] * len(outcomes.gold)}
    if len(columns) > 1:
        crossed = {
            each: None if None in each else _CROSS.join(each)
            for each in set(zip(*columns.values(), strict=True))
        }
        intersection = [crossed[each] for each in zip(*columns.values(), strict=True)]
        columns[_CROSS.join(columns)] = intersection
    return columns


def _number_texts(texts: Sequence[str]) -> list[int]:
    """For each row, the number of the first row with the same text."""
    first: dict[str | int, int] = {}
    return [first.setdefault(text_key(text) or row, row) for row, text in enumerate(texts)]
