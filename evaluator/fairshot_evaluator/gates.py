"""Limits that a run must keep to, and the exit code that tells CI whether it did.

A pass is worth only what the rows could have shown, so each gate also says what it would have
caught, and warns if that is little. A gate that could not have failed is `unchecked`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any

from fairshot_core.columns import listed
from fairshot_core.errors import ConfigError, InputError
from fairshot_core.stats import Figures, Gap, GroupFigures, RowsNeeded, Scoring
from fairshot_core.stats.bootstrap import Interval
from fairshot_core.stats.counts import comparable
from fairshot_core.stats.figures import rows_needed_as_json
from fairshot_core.stats.gaps import largest_gap_among
from fairshot_core.stats.paired import (
    Catchable,
    Change,
    Reach,
    catchable_f1_fall,
    gap_reach,
    recall_fall_reach,
)
from fairshot_core.stats.verdict import rows_needed
from fairshot_evaluator.compare import RunComparison, baseline_for, compare_runs, describe_test
from fairshot_evaluator.reports.document import Document, InTerminal, Lines
from fairshot_evaluator.reports.text import counted, estimate, figure, printable
from fairshot_evaluator.reports.wording import (
    empty_cells_note,
    mistake_in,
    rows_needed_note,
    strays_note,
    unanswered_note,
    why_no_verdict,
)
from fairshot_evaluator.runs.results import EvaluationResult, Run

_OFTEN = "4 times in 5"
# A baseline gate has no limit of its own to be held against. Missing falls like these is blind.
_NOTABLE_F1_FALL = 0.05
_NOTABLE_RECALL_FALL = 0.2
_NAME_GROUPS = "Name them with --group-column, or gate on derived ones, as with --derive language."
_ONLY_F1 = f"there are no groups, so only macro-F1 was gated. {_NAME_GROUPS}"
_WITHOUT_RULE = (
    "this run and its baseline were compared without the task's decision rule. Before you switch "
    "to it, fit a new one with `fairshot tune TASK FILE --refit --write`."
)


@dataclass(frozen=True, slots=True)
class Gates:
    """The limits that were asked for. With none, nothing is checked."""

    min_f1: float | None = None
    max_gap: float | None = None
    strict: bool = False
    """Whether to pass only when the whole interval keeps to the limit."""
    baseline: EvaluationResult | None = None
    """Earlier runs, than which a run must not be significantly worse."""
    lenient: bool = False
    """Whether to fail `max_gap` only when the rows prove a larger gap."""
    derived: tuple[str, ...] = field(default=(), compare=False)
    """The derived attributes that are gated too. A run's others are only reported."""

    def covers(self, attribute: str, derived: tuple[str, ...]) -> bool:
        return attribute in self.derived or attribute not in derived

    def __post_init__(self) -> None:
        _check_fraction("--min-f1", self.min_f1)
        _check_fraction("--max-gap", self.max_gap)
        if self.strict and self.min_f1 is None and self.max_gap is None:
            raise ConfigError("--strict needs a limit to be strict about: --max-gap or --min-f1.")
        if self.lenient and self.strict:
            raise ConfigError("--strict and --lenient contradict each other. Give one of them.")
        if self.lenient and self.max_gap is None:
            raise ConfigError("--lenient needs a limit to be lenient about: --max-gap.")


class GateStatus(StrEnum):
    """How a check ended, in the order of the exit codes."""

    PASSED = "passed"
    FAILED = "failed"
    UNCHECKED = "unchecked"


@dataclass(frozen=True, slots=True, kw_only=True)
class GateCheck:
    """The result of one gate, on one run and perhaps one attribute."""

    gate: str
    status: GateStatus
    reason: str
    run: str = ""
    attribute: str | None = None
    evidence: dict[str, Any] = field(default_factory=dict)
    reach: str | None = None
    """What the gate could have caught."""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class GateReport:
    """The results of all gates, as an exit code, as lines and as JSON."""

    checks: tuple[GateCheck, ...]

    @property
    def exit_code(self) -> int:
        """0 if all passed or there are none, 2 if any could not be checked, and otherwise 1."""
        return max((list(GateStatus).index(check.status) for check in self.checks), default=0)

    @property
    def warnings(self) -> list[str]:
        return [
            printable(f"{self._subject(check)}: {warning}")
            for check in self.checks
            for warning in check.warnings
        ]

    def lines(self) -> list[str]:
        """Say how each check ended and why, in lines that are safe for a terminal."""
        if not self.checks:
            return []
        lines = [f"Gates: {list(GateStatus)[self.exit_code]}"]
        for check in self.checks:
            lines.append(f"{check.status.upper()} {self._subject(check)}: {check.reason}")
            lines += [f"  {check.reach}"] if check.reach else []
        return list(map(printable, lines))

    def as_document(self) -> Document:
        """Return the lines and the warnings as a report, which a CI log gets unwrapped."""
        lines = [*self.lines(), *(f"Warning: {warning}" for warning in self.warnings)]
        return Document(title="Fairshot gates", opening=[InTerminal([Lines(lines, wrap=False)])])

    def as_json(self) -> dict[str, Any]:
        checks = [
            {"run": check.run, "gate": check.gate, "attribute": check.attribute}
            | {"status": check.status.value, "reason": check.reason, **check.evidence}
            for check in self.checks
        ]
        code = self.exit_code
        return {"passed": not code, "exit_code": code, "checks": checks, "warnings": self.warnings}

    def _subject(self, check: GateCheck) -> str:
        several = len({check.attribute for check in self.checks} - {None}) > 1
        by = f" by {check.attribute}" if several and check.attribute else ""
        return f"{check.run}, {check.gate}{by}"


def check(gates: Gates, evaluation: EvaluationResult) -> GateReport:
    """Hold every run, and each of its attributes, to every gate."""
    if gates == Gates():
        return GateReport(())
    return GateReport(
        tuple(
            replace(checked, run=run.name)
            for run in evaluation.runs
            for checked in _checks(gates, run)
        )
    )


def _checks(gates: Gates, run: Run) -> Iterator[GateCheck]:
    unfit = list(_check_fitness(run.figures))
    yield from unfit
    for checked in _check_limits(gates, run):
        # An unfit run passes nothing: one that always gives the same label has no gap at all.
        if not (unfit and checked.status is GateStatus.PASSED):
            yield checked


def _check_fitness(figures: Figures) -> Iterator[GateCheck]:
    """Fail a run that is incomplete, or no better than guessing."""
    if figures.errors:
        reason = f"{counted(figures.errors, 'call')} failed, and an incomplete run passes no gate."
        yield GateCheck(gate="complete", status=GateStatus.FAILED, reason=reason)
    if not figures.above_random:
        reason = (
            f"macro-F1 of {estimate(figures.macro_f1, figures.macro_f1_ci)} does not clearly beat "
            f"chance, which is {figure(figures.chance_macro_f1)}. Such a run passes no gate."
        )
        yield GateCheck(gate="above-random", status=GateStatus.FAILED, reason=reason)


def _check_limits(gates: Gates, run: Run) -> Iterator[GateCheck]:
    if gates.min_f1 is not None:
        yield _check_min_f1(run, gates.min_f1, gates.strict)
    if gates.max_gap is not None:
        gated = [name for name in run.figures.attributes if gates.covers(name, run.derived)]
        for name in gated:
            groups, scoring = run.figures.attributes[name], run.figures.scoring
            check = _check_max_gap(groups, gates.max_gap, gates, scoring)
            if name in run.figures.uniform:
                reason = f"the texts form no two groups. Leave {name} out of --derive."
                check = replace(check, reason=f"no gap can be computed, because {reason}")
            yield replace(check, attribute=name)
        if not gated:
            reason = f"no gap is gated, because there are no groups. {_NAME_GROUPS}"
            yield GateCheck(gate="max-gap", status=GateStatus.UNCHECKED, reason=reason)
    if gates.baseline is not None:
        yield from _check_baseline(gates, gates.baseline, run)


def _check_min_f1(run: Run, limit: float, strict: bool) -> GateCheck:
    f1 = run.figures.macro_f1 or 0.0
    interval = run.figures.macro_f1_ci or (f1, f1)
    lowest = min(f1, interval[0])
    passed = (lowest if strict else f1) >= limit - 1e-12
    if strict:
        finding = "its whole interval is at least" if passed else "its interval reaches below"
    else:
        finding = "it is at least" if passed else "it is below"
    doubt = (
        f"it passed, but the true macro-F1 may be as low as {figure(lowest)}. --strict fails it."
    )
    return GateCheck(
        gate="min-f1",
        status=_status(passed),
        reason=f"macro-F1 is {estimate(f1, interval)}; {finding} {limit:g}.",
        evidence={"limit": limit, "macro_f1": f1, "macro_f1_ci": list(interval)},
        warnings=(doubt,) if passed and lowest < limit - 1e-12 else (),
    )


def _check_max_gap(groups: GroupFigures, limit: float, gates: Gates, scoring: Scoring) -> GateCheck:
    cells, bounds = groups.assessment.cells, groups.assessment.gap_bounds
    without_repeats = largest_gap_among(cells)
    if bounds is None or groups.gap is None or without_repeats is None:
        reason = (
            f"no gap can be computed, because {why_no_verdict(groups)}. "
            "Name the groups with --group-column or --derive, or leave out --max-gap."
        )
        return GateCheck(gate="max-gap", status=GateStatus.UNCHECKED, reason=reason)
    # Repeats of an easy text must not dilute a gap.
    measured = max(groups.gap, without_repeats, key=lambda gap: gap.size)
    proven, cleared = bounds[0] > limit, bounds[1] <= limit
    passed = not proven if gates.lenient else measured.size <= limit
    passed &= cleared or not gates.strict
    if passed and not gates.lenient and (unpaired := _unpaired_groups(groups)):
        reason = (
            f"no gap can show for {listed(unpaired, limit=3)}: no other group has rows of the same "
            "label. Label more rows, or correct the group if it is mistyped."
        )
        return GateCheck(gate="max-gap", status=GateStatus.UNCHECKED, reason=reason)
    needed = None
    if not (passed or proven or cleared):
        support = scoring.min_support
        unsettled = groups.main.assessment.cells
        needed = rows_needed(
            unsettled,
            tolerance=limit,
            min_support=support,
            gap_detected=False,
            absences=groups.absences,
        )
    reach = gap_reach(cells, limit)
    warnings = list(_unguarded_warnings(groups, limit)) if passed else []
    # Bounds that clear the limit are proof, however little might have been caught.
    if passed and not cleared and _misses(reach.weakest.size, max(2 * limit, limit + 0.05)):
        warnings.append(_unproven_warning(reach, limit, bounds[1], lenient=gates.lenient))
    return GateCheck(
        gate="max-gap",
        status=_status(passed),
        reason=_max_gap_reason(groups, measured, bounds, limit, needed),
        evidence={
            "limit": limit,
            "gap": measured.size,
            "gap_bounds": list(bounds),
            "proven": proven,
            "rows_needed": needed and rows_needed_as_json(needed),
            "catchable": _reach_as_json(reach),
        },
        reach=_describe_gap_reach(reach, lenient=gates.lenient),
        warnings=tuple(warnings),
    )


def _unpaired_groups(groups: GroupFigures) -> list[str]:
    paired = {cell.group for cells in comparable(groups.assessment.cells) for cell in cells}
    return sorted({cell.group for cell in groups.assessment.cells} - paired)


def _max_gap_reason(
    groups: GroupFigures, measured: Gap, bounds: Interval, limit: float, needed: RowsNeeded | None
) -> str:
    """Explain the result. `needed` is given if the gate failed although no gap was proven."""
    lower, upper = bounds
    between = f"the true largest gap is between {figure(lower)} and {figure(upper)}"
    seen = f"the measured gap is {figure(measured.size)}"
    if lower > limit:
        gap = groups.leading_gap or measured
        sentences = [
            f"a proven gap: {between}, so above {limit:g}.",
            f"It is {figure(gap.size)} {_place(groups, gap)}.",
        ]
    elif measured.size > limit and upper <= limit:
        sentences = [
            f"{seen} {_place(groups, measured)}. Only repeated texts put it above {limit:g}."
        ]
    elif measured.size > limit:
        but = "and that is" if groups.absences else "which is"
        sentences = [
            f"{seen} {_place(groups, measured)}, {but} above {limit:g}.",
            f"There are too few rows to prove or clear it: {between}.",
        ]
    elif needed:
        sentences = [
            f"{seen}, but there are too few rows for --strict: {between}, which may be above "
            f"{limit:g}."
        ]
    else:
        return f"{seen}, so at most {limit:g}, and {between}."
    sentences += filter(None, [unanswered_note(groups), strays_note(groups)])
    return " ".join([*sentences, *([rows_needed_note(needed, "limit")] if needed else [])])


def _describe_gap_reach(reach: Reach, *, lenient: bool) -> str:
    weakest, strongest = reach.weakest, reach.strongest
    lead = f"Smallest true gap that these rows {'catch' if lenient else 'prove'} {_OFTEN}: "
    supports = [[cell.support for cell in end.cells] for end in (weakest, strongest)]
    if weakest.size == strongest.size or supports[0] == supports[1]:
        return f"{lead}{_size(weakest.size)}, limited by {_cells(weakest)}."
    return (
        f"{lead}{_size(weakest.size)} in {_cells(weakest)}; "
        f"at best {_size(strongest.size)}, in {_cells(strongest)}."
    )


def _unproven_warning(reach: Reach, limit: float, upper: float, *, lenient: bool) -> str:
    if not lenient:
        return (
            f"it passed, but the true gap may be as large as {figure(upper)}, as the rows are few "
            f"in {_cells(reach.weakest)}. --strict fails it."
        )
    size = reach.weakest.size
    missed = "a gap of any size" if size is None else f"a true gap of up to {_size(size)}"
    return (
        f"this pass says little. The limit is {limit:g}, but {missed} could go unnoticed in "
        f"{_cells(reach.weakest)}. Label more rows, or drop --lenient."
    )


def _unguarded_warnings(groups: GroupFigures, limit: float) -> Iterator[str]:
    if limit == 1:
        yield "no gap is above 1, so this gate cannot fail. For 1%, say 0.01."
    if empty := empty_cells_note(groups):
        yield empty


def _check_baseline(gates: Gates, baseline: EvaluationResult, run: Run) -> list[GateCheck]:
    try:
        held_to = baseline_for(run, baseline)
    except InputError as error:
        return [GateCheck(gate="baseline", status=GateStatus.UNCHECKED, reason=str(error))]
    seed = run.figures.scoring.seed
    checks = list(_check_changes(gates, compare_runs(held_to, run, seed=seed), seed))
    if run.rule_left_out:
        checks[0] = replace(checks[0], warnings=(*checks[0].warnings, _WITHOUT_RULE))
    # A worsening that was found settles the gate, whatever else could not be seen.
    failed = any(checked.status is GateStatus.FAILED for checked in checks)
    return [
        checked for checked in checks if not (failed and checked.status is GateStatus.UNCHECKED)
    ]


def _check_changes(gates: Gates, comparison: RunComparison, seed: int) -> Iterator[GateCheck]:
    name, changes = comparison.first.name, comparison.changes
    outcomes = comparison.paired.outcomes
    gated = {
        attribute: change
        for attribute, change in changes.one_minus_gap.items()
        if outcomes.groups and gates.covers(attribute, outcomes.derived)
    }
    f1 = _check_f1_change(changes.macro_f1, name, seed)
    warnings = (*_uncompared_warnings(comparison, gated), *f1.warnings, *[_ONLY_F1] * (not gated))
    yield replace(f1, warnings=warnings)
    for attribute, change in gated.items():
        yield replace(_check_gap_change(change, name, seed), attribute=attribute)


def _uncompared_warnings(
    comparison: RunComparison, gated: Mapping[str, Change | None]
) -> Iterator[str]:
    first, second = comparison.first.figures, comparison.second.figures
    if comparison.only_in_first or comparison.only_in_second:
        why = f", of which {first.errors:,} failed and were left out" if first.errors else ""
        yield (
            f"only {counted(comparison.flipped.rows, 'row')} could be compared. This run has "
            f"{second.n:,}, and the baseline {first.n:,}{why}."
        )
    yield from filter(None, map(strays_note, second.attributes.values()))
    for attribute, gap in gated.items():
        if gap is None and comparison.flipped_by_group[attribute]:
            yield f"1-GAP by {attribute} was not compared: no label has rows in two groups."


def _check_f1_change(change: Change, baseline: str, seed: int) -> GateCheck:
    checked = _check_change("baseline-f1", "macro-F1", change, baseline)
    if change.worse:
        return checked
    fall = catchable_f1_fall(change, seed)
    if fall is None and not change.finding:
        return _blind(checked)
    doubt = f"this pass says little: {_fall(fall)} in macro-F1 could go unnoticed. Label more rows."
    return replace(
        checked,
        evidence=checked.evidence | {"catchable": fall},
        reach=f"Smallest fall in macro-F1 that these rows catch {_OFTEN}: {_size(fall, 3)}.",
        warnings=(doubt,) if _misses(fall, _NOTABLE_F1_FALL) else (),
    )


def _check_gap_change(change: Change | None, baseline: str, seed: int) -> GateCheck:
    if change is None:
        reason = "no label has shared rows in two groups. Check --group-column, or label more rows."
        return GateCheck(gate="baseline-gap", status=GateStatus.UNCHECKED, reason=reason)
    checked = _check_change("baseline-gap", "1-GAP", change, baseline)
    if change.worse:
        return checked
    reach = recall_fall_reach(change, seed)
    if reach.strongest.size is None and not change.finding:
        return _blind(checked)
    weakest = reach.weakest
    places = "; ".join(f"{_size(end.size)} in {_cells(end)}" for end in (weakest, reach.strongest))
    doubt = (
        f"this pass says little: {_fall(weakest.size)} in the recall of {_cells(weakest)} could go "
        "unnoticed. Label more rows, or add --max-gap."
    )
    return replace(
        checked,
        evidence=checked.evidence | {"catchable": _reach_as_json(reach)},
        reach=(
            f"Smallest fall in one cell's recall that 1-GAP catches {_OFTEN}: {places}. Only the "
            "largest gap is tested, so a smaller one can grow unseen beneath it."
        ),
        warnings=(doubt,) if _misses(weakest.size, _NOTABLE_RECALL_FALL) else (),
    )


def _check_change(gate: str, name: str, change: Change, baseline: str) -> GateCheck:
    finding = f"significantly {change.finding}" if change.finding else "no significant change"
    return GateCheck(
        gate=gate,
        status=_status(not change.worse),
        reason=(
            f"{name} is {figure(change.second)}, against {figure(change.first)} in {baseline}: "
            f"{finding} ({describe_test(change)})."
        ),
        evidence={"baseline": baseline, "difference": change.difference, "p_value": change.p_value},
    )


def _blind(checked: GateCheck) -> GateCheck:
    """Turn a pass into `unchecked`, for rows on which the gate could not have failed."""
    reason = f"{checked.reason} But on these rows any fall could go unnoticed."
    return replace(checked, status=GateStatus.UNCHECKED, reason=reason)


def _place(groups: GroupFigures, gap: Gap) -> str:
    return f'on "{gap.label}", {gap.highest} against {gap.lowest}{mistake_in(groups, gap)}'


def _size(size: float | None, digits: int = 2) -> str:
    return "none at all" if size is None else figure(size, digits if size >= 0.01 else 4)


def _fall(size: float | None) -> str:
    return "any fall" if size is None else f"a fall of up to {_size(size)}"


def _cells(catchable: Catchable) -> str:
    groups = (f"{cell.group} ({counted(cell.support, 'row')})" for cell in catchable.cells)
    return f'"{catchable.cells[0].label}" for {" and ".join(groups)}'


def _reach_as_json(reach: Reach) -> dict[str, Any]:
    return asdict(reach, dict_factory=lambda fields: {k: v for k, v in fields if k != "hits"})


def _misses(catchable: float | None, size: float) -> bool:
    return catchable is None or catchable > size


def _status(passed: bool) -> GateStatus:
    return GateStatus.PASSED if passed else GateStatus.FAILED


def _check_fraction(option: str, value: float | None) -> None:
    if value is not None and not 0 <= value <= 1:
        hint = f" For {value:g}%, say {value / 100:g}." if 1 < value <= 100 else ""
        raise ConfigError(f"{option} must be a number from 0 to 1, not {value:g}.{hint}")
