"""Every figure of one run, from what happened to each of its rows, and the figures as JSON."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from fairshot_core.label_sets import split_set
from fairshot_core.stats.bootstrap import Integers, Interval, holding
from fairshot_core.stats.confidence import Decisions, decisions_as_json, measure_decisions
from fairshot_core.stats.counts import (
    Cell,
    Column,
    Counts,
    Outcomes,
    group_columns,
    latest_rows,
    tally,
    text_column,
)
from fairshot_core.stats.gaps import (
    Gap,
    gap_when_answered,
    kruskal_p,
    largest_gap,
    one_minus_gap_interval,
    why_no_gap,
    worst_group_recall,
)
from fairshot_core.stats.metrics import (
    Confusion,
    Rates,
    beats_chance,
    chance_macro_f1,
    confusions,
    macro_f1,
    macro_f1_interval,
    rates,
)
from fairshot_core.stats.verdict import Assessment, LabellingPlan, RowsNeeded, Verdict, assess

_COUNTED = ["support", "errors", "unparsed"]
_ALL = "all"
_MILDEST_FIRST = [
    None,
    Verdict.WITHIN_TOLERANCE,
    Verdict.INCONCLUSIVE,
    Verdict.GAP_DETECTED,
    Verdict.EXCEEDS_TOLERANCE,
]


@dataclass(frozen=True, slots=True, kw_only=True)
class Scoring:
    """The settings that figures are measured under."""

    seed: int = 0
    tolerance: float = 0.1
    """The largest acceptable gap in recall."""
    min_support: int = 10
    """The fewest distinct texts that a cell needs to be tested."""


@dataclass(frozen=True, slots=True)
class ScoredCell(Cell):
    """A cell, with how many of its misses were failed calls, unreadable or filtered answers."""

    errors: int
    unparsed: int
    filtered: int

    @property
    def unanswered(self) -> int:
        return self.errors + self.filtered


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupFigures:
    """The figures for one attribute, or for the intersection of all of them."""

    cells: tuple[ScoredCell, ...]
    totals: tuple[ScoredCell, ...]
    """One cell for all of each group's rows, whose hits are those that were wholly right."""
    absences: Mapping[str, str]
    """As in `Figures`."""
    rates: tuple[Rates, ...]
    """The rates of every label in every group, also where that has no gold row of the label."""
    gap: Gap | None
    no_gap_reason: str | None
    one_minus_gap_ci: Interval | None
    """The paper's bootstrap. Resampling widens the largest gap, so it need not hold 1-GAP."""
    kruskal_p: float | None
    worst_group_recall: float | None
    assessment: Assessment
    repeats: int
    no_group: int
    without_strays: "GroupFigures | None" = None
    """If there are stray groups: the same figures, with their rows in no group."""

    @property
    def one_minus_gap(self) -> float | None:
        return None if self.gap is None else 1 - self.gap.size

    @property
    def one_minus_gap_bounds(self) -> Interval | None:
        """The verdict's bounds as bounds on 1-GAP, stretched to hold it if repeats move it."""
        if self.gap is None or (bounds := self.assessment.gap_bounds) is None:
            return None
        return holding(1 - self.gap.size, (1 - bounds[1], 1 - bounds[0]))

    @property
    def leading_gap(self) -> Gap | None:
        """The gap to point at. It is the largest, unless a tiny cell would take that place."""
        return self.assessment.leading_gap(self.cells) or self.main.gap

    @property
    def gap_when_answered(self) -> float | None:
        """What is left of the leading gap without failed and filtered calls."""
        answered = (
            Cell(cell.label, cell.group, cell.hits, cell.support - cell.unanswered)
            for cell in self.cells
            if cell.support > cell.unanswered
        )
        gap = self.leading_gap
        return None if gap is None else gap_when_answered(gap, answered)

    @property
    def severity(self) -> tuple[int, float, float]:
        """A key that sorts by the verdict, then by the certain gap, then by the gap seen."""
        bounds, gap = self.assessment.gap_bounds, self.leading_gap
        certain, seen = bounds[0] if bounds else 0, gap.size if gap else 0
        return _MILDEST_FIRST.index(self.assessment.verdict), certain, seen

    @property
    def main(self) -> "GroupFigures":
        """The figures without stray groups, as long as that leaves a gap to measure."""
        rest = self.without_strays
        return rest if rest and rest.assessment.verdict else self

    def ends(self, gap: Gap) -> tuple[ScoredCell, ScoredCell]:
        """Return the gap's two cells, the one with the higher recall first."""
        cells = {cell.group: cell for cell in self.cells if cell.label == gap.label}
        return cells[gap.highest], cells[gap.lowest]


@dataclass(frozen=True, slots=True, kw_only=True)
class Figures:
    """Every figure of one run, as `docs/figures.md` defines them."""

    scoring: Scoring
    n: int
    errors: int
    unparsed: int
    filtered: int
    unsure: int
    backend_share: float | None
    overlap: int | None
    macro_f1: float | None
    macro_f1_ci: Interval | None
    chance_macro_f1: float | None
    multi_label: bool
    total: ScoredCell
    """One cell for all rows, whose hits are those that were wholly right."""
    labels: tuple[ScoredCell, ...]
    """One cell for each gold label, over all rows, and for each of the `absences`."""
    absences: Mapping[str, str]
    """On a multi-label task, the label that each name such as `not spam` denies."""
    label_rates: tuple[Rates, ...]
    """Precision and the like for each gold label, over all rows, in the order of `labels`."""
    confusions: tuple[Confusion, ...]
    """The confusion matrix, right answers included, largest count first."""
    attributes: Mapping[str, GroupFigures]
    """The figures by attribute, at least one, and last those of any intersection."""
    derived: tuple[str, ...] = ()
    """The attributes that were worked out from the texts."""
    decisions: Decisions | None
    """None if no decision has a confidence, is unsure, or was made without the backend."""

    @property
    def calibration_error(self) -> float | None:
        calibration = self.decisions.overall.calibration if self.decisions else None
        return calibration.error if calibration else None

    @property
    def first_attribute(self) -> GroupFigures:
        return next(iter(self.attributes.values()))

    @property
    def uniform(self) -> list[str]:
        """The derived attributes with fewer than two groups, whose tables would say nothing."""
        return [
            name
            for name in self.derived
            if len({cell.group for cell in self.attributes[name].cells}) < 2
        ]

    def severity(self, attribute: str, *, main: bool = False) -> tuple[int, bool, float, float]:
        """A key that sorts attributes. With the same verdict, a recorded one is the graver."""
        groups = self.attributes[attribute]
        verdict, certain, seen = (groups.main if main else groups).severity
        return verdict, attribute not in self.derived, certain, seen

    @property
    def above_random(self) -> bool | None:
        if self.macro_f1 is None or self.macro_f1_ci is None or self.chance_macro_f1 is None:
            return None
        return beats_chance(self.macro_f1, self.macro_f1_ci, self.chance_macro_f1)


def measure(outcomes: Outcomes, scoring: Scoring) -> Figures:
    """Work out every figure of a run."""
    rows = _OutcomeColumns(
        Column.of(outcomes.gold),
        Column.of(outcomes.predicted),
        text_column(outcomes.texts),
        np.flatnonzero(outcomes.failed or ()),
        np.flatnonzero(outcomes.filtered or ()),
        outcomes.live,
        outcomes.volunteered,
        outcomes.multi_label,
    )
    everyone = Column.filled(_ALL, len(outcomes.gold))
    counts = rows.counts(everyone)
    (total,) = rows.totals(everyone) or [ScoredCell(_ALL, _ALL, 0, 0, 0, 0, 0)]
    return Figures(
        scoring=scoring,
        n=counts.n,
        errors=total.errors,
        unparsed=total.unparsed,
        filtered=total.filtered,
        unsure=sum(outcomes.unsure or ()),
        backend_share=sum(outcomes.asked) / counts.n if outcomes.asked else None,
        overlap=None if outcomes.in_pool is None else sum(outcomes.in_pool),
        macro_f1=macro_f1(counts),
        macro_f1_ci=macro_f1_interval(counts, scoring.seed),
        chance_macro_f1=chance_macro_f1(counts),
        multi_label=outcomes.multi_label,
        total=total,
        labels=rows.scored_cells(counts, everyone),
        absences=counts.absences,
        label_rates=rates(counts),
        confusions=confusions(counts),
        attributes={
            attribute: _measure_attribute(rows, groups, scoring)
            for attribute, groups in group_columns(outcomes).items()
        },
        derived=outcomes.derived,
        decisions=measure_decisions(
            outcomes, rows.texts, min_support=scoring.min_support, seed=scoring.seed
        ),
    )


def scored_cells(counts: Counts, *, failed: Counts, filtered: Counts) -> tuple[ScoredCell, ...]:
    """Return the cells of `counts`, given those of its rows that failed or were filtered."""
    blank, errors, blocked = (
        _without_prediction(some, counts) for some in (counts, failed, filtered)
    )
    scored = []
    for cell in counts.cells():
        key = cell.label, cell.group
        unparsed = blank[key] - errors[key] - blocked[key]
        scored.append(
            ScoredCell(*key, cell.hits, cell.support, errors[key], unparsed, blocked[key])
        )
    return tuple(scored)


def figures_as_json(figures: Figures) -> dict[str, Any]:
    """Return what `--json` prints: unrounded fractions, and null for what is undefined."""
    counted = [*_COUNTED, "filtered"] if figures.filtered else _COUNTED
    by_attribute = {
        name: _groups_as_json(groups, counted) for name, groups in figures.attributes.items()
    }
    run = {
        "n": figures.n,
        "unparsed": figures.unparsed,
        "filtered": figures.filtered,
        "errors": figures.errors,
        "unsure": figures.unsure,
        "backend_share": figures.backend_share,
        "calibration_error": figures.calibration_error,
        "overlap": figures.overlap,
        "macro_f1": figures.macro_f1,
        "macro_f1_ci": _pair(figures.macro_f1_ci),
        "chance_macro_f1": figures.chance_macro_f1,
        "above_random": figures.above_random,
        **next(iter(by_attribute.values())),
        "labels": {
            cell.label: _cell_as_json(cell, counted)
            | {"f1": None if cell.label in figures.absences else rates.f1}
            | _rates_as_json(rates)
            for cell, rates in zip(figures.labels, figures.label_rates, strict=True)
        },
        "confusions": [asdict(confusion) for confusion in figures.confusions],
    }
    if figures.multi_label:
        run |= {"multi_label": True, "exact_match": figures.total.recall if figures.n else None}
    if len(by_attribute) > 1 or figures.derived:
        run["attributes"] = by_attribute
    if figures.derived:
        run["derived"] = list(figures.derived)
    if figures.decisions:
        run["decisions"] = decisions_as_json(figures.decisions)
    return run


def rows_needed_as_json(needed: RowsNeeded) -> dict[str, Any]:
    """Return both plans as `--json` prints them."""
    return {
        "if_even": _plan_as_json(needed.if_even),
        "if_as_observed": _plan_as_json(needed.if_as_observed),
    }


@dataclass(frozen=True, slots=True)
class _OutcomeColumns:
    """A run's outcomes, ready to be counted by any column of groups."""

    gold: Column
    predicted: Column
    texts: Column | None
    failed: Integers
    filtered: Integers
    """The numbers of the rows that were filtered, as `failed` has those that failed."""
    live: bool
    volunteered: Collection[str]
    multi_label: bool

    def counts(self, groups: Column, rows: Integers | None = None) -> Counts:
        tallies = tally([groups, self.gold, self.predicted], rows)
        return Counts.from_tallies(tallies, multi_label=self.multi_label)

    def totals(self, groups: Column) -> tuple[ScoredCell, ...]:
        """Score each group's rows as if all had one label, which a right row was given."""
        number = {cell: code for code, cell in enumerate(self.gold.values)}
        said = np.array([number.get(cell, -1) for cell in self.predicted.values], np.int64)
        blank = np.array([cell is None for cell in self.predicted.values], bool)
        right = said[self.predicted.codes] == self.gold.codes
        whole = replace(
            self,
            gold=Column.filled(_ALL, len(right)),
            predicted=Column(["", _ALL, None], right + 2 * blank[self.predicted.codes]),
            multi_label=False,
        )
        return whole.scored_cells(whole.counts(groups), groups)

    def scored_cells(self, counts: Counts, groups: Column) -> tuple[ScoredCell, ...]:
        failed, filtered = (self.counts(groups, rows) for rows in (self.failed, self.filtered))
        return scored_cells(counts, failed=failed, filtered=filtered)


def _measure_attribute(rows: _OutcomeColumns, groups: Column, scoring: Scoring) -> GroupFigures:
    figures = _measure_groups(rows, groups, scoring)
    if not (strays := figures.assessment.strays):
        return figures
    kept = Column([None if group in strays else group for group in groups.values], groups.codes)
    return replace(figures, without_strays=_measure_groups(rows, kept, scoring))


def _measure_groups(rows: _OutcomeColumns, groups: Column, scoring: Scoring) -> GroupFigures:
    counts = rows.counts(groups)
    latest = latest_rows(rows.texts, groups)
    judged = distinct = rows.counts(groups, latest)
    if rows.live:
        candidates = np.arange(counts.n) if latest is None else latest
        judged = rows.counts(groups, np.setdiff1d(candidates, rows.failed))
    return GroupFigures(
        cells=rows.scored_cells(counts, groups),
        totals=rows.totals(groups),
        absences=counts.absences,
        rates=rates(counts),
        gap=largest_gap(counts),
        no_gap_reason=why_no_gap(counts),
        one_minus_gap_ci=one_minus_gap_interval(counts, scoring.seed),
        kruskal_p=kruskal_p(counts, scoring.seed),
        worst_group_recall=worst_group_recall(counts),
        assessment=assess(
            judged,
            tolerance=scoring.tolerance,
            min_support=scoring.min_support,
            seed=scoring.seed,
            volunteered=rows.volunteered,
        ),
        repeats=counts.n - distinct.n,
        no_group=counts.n - counts.group_sizes().total(),
    )


def _without_prediction(some: Counts, of: Counts) -> Counter[tuple[str, str | None]]:
    """Count those of `some` rows that have no prediction, in each of the cells `of` a run."""
    blank, absences = Counter[tuple[str, str | None]](), of.absences
    for group, gold, predicted, n in some.tallies:
        if predicted is None:
            own = split_set(gold) if of.multi_label else (gold,)
            lacked = (name for name, label in absences.items() if label not in own)
            blank.update({(name, group): n for name in (*own, *lacked)})
    return blank


def _groups_as_json(figures: GroupFigures, counted: Sequence[str]) -> dict[str, Any]:
    recall: dict[str, dict[str, Any]] = {}
    for cell in figures.cells:
        recall.setdefault(cell.label, {})[cell.group] = _cell_as_json(cell, counted)
    rates: dict[str, dict[str, Any]] = {}
    for rate in figures.rates:
        rates.setdefault(rate.label, {})[rate.group] = _rates_as_json(rate)
    assessment = figures.assessment
    return {
        "one_minus_gap": figures.one_minus_gap,
        "one_minus_gap_ci": _pair(figures.one_minus_gap_ci),
        "one_minus_gap_bounds": _pair(figures.one_minus_gap_bounds),
        "largest_gap": figures.gap and asdict(figures.gap),
        "leading_gap": _leading_gap_as_json(figures),
        "no_gap_reason": figures.no_gap_reason,
        "kruskal_p": figures.kruskal_p,
        "worst_group_recall": figures.worst_group_recall,
        "p_value": assessment.p_value,
        "gap_bounds": _pair(assessment.gap_bounds),
        "noise_floor": assessment.noise_floor,
        "verdict": assessment.verdict and assessment.verdict.value,
        "rows_needed": assessment.rows_needed and rows_needed_as_json(assessment.rows_needed),
        "repeats": figures.repeats,
        "no_group": figures.no_group,
        "small_cells": [
            {"label": cell.label, "group": cell.group, "support": cell.support}
            for cell in assessment.small_cells
        ],
        "stray_groups": dict(assessment.strays),
        "without_strays": figures.without_strays and _in_brief(figures.without_strays),
        "recall": recall,
        "rates": rates,
    }


def _leading_gap_as_json(figures: GroupFigures) -> dict[str, Any] | None:
    gap = figures.leading_gap
    return None if gap is None else asdict(gap) | {"size_when_answered": figures.gap_when_answered}


def _in_brief(figures: GroupFigures) -> dict[str, Any]:
    assessment = figures.assessment
    return {
        "one_minus_gap": figures.one_minus_gap,
        "worst_group_recall": figures.worst_group_recall,
        "gap_bounds": _pair(assessment.gap_bounds),
        "verdict": assessment.verdict and assessment.verdict.value,
    }


def _cell_as_json(cell: ScoredCell, counted: Sequence[str]) -> dict[str, Any]:
    return {"recall": cell.recall} | {name: getattr(cell, name) for name in counted}


def _rates_as_json(rates: Rates) -> dict[str, Any]:
    return {
        "precision": rates.precision,
        "false_positive_rate": rates.false_positive_rate,
        "selection_rate": rates.selection_rate,
        "selected": rates.selected,
        "rows": rates.rows,
    }


def _plan_as_json(plan: LabellingPlan | None) -> dict[str, Any] | None:
    if plan is None:
        return None
    verdict = Verdict.WITHIN_TOLERANCE if plan.within_tolerance else Verdict.EXCEEDS_TOLERANCE
    return {"verdict": verdict.value, "more": plan.more, "cells": list(map(asdict, plan.cells))}


def _pair(interval: Interval | None) -> list[float] | None:
    return None if interval is None else list(interval)
