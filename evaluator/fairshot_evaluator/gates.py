"""Limits that a run must keep to, and the exit code that tells CI whether it did."""

from collections.abc import Iterator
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
from fairshot_evaluator.compare import RunComparison, baseline_for, compare_runs
from fairshot_evaluator.reports.terminal import printable
from fairshot_evaluator.reports.text import estimate, figure, p_value
from fairshot_evaluator.reports.wording import rows_needed_words
from fairshot_evaluator.runs.results import Evaluation, Run
from fairshot_evaluator.wording import counted, empty_cells, stray_groups, unanswered_part

_OFTEN = "4 times in 5"


def incomplete(figures: Figures) -> str:
    return f"{counted(figures.errors, 'call')} failed, and an incomplete run passes no gate."


def random(figures: Figures) -> str:
    return (
        f"macro-F1 of {estimate(figures.macro_f1, figures.macro_f1_ci)} does not clearly beat "
        f"chance, which is {figure(figures.chance_macro_f1)}. Such a run passes no gate."
    )


def min_f1(f1: float, interval: Interval, limit: float, *, passed: bool, strict: bool) -> str:
    what = "its whole interval is" if strict else "it is"
    finding = (
        f"{what} at least" if passed else f"{'its interval reaches' if strict else what} below"
    )
    return f"macro-F1 is {estimate(f1, interval)}; {finding} {limit:g}."


def f1_may_be_lower(lowest: float) -> str:
    return f"it passed, but the true macro-F1 may be as low as {figure(lowest)}. --strict fails it."


def no_gap(groups: GroupFigures) -> str:
    return (
        f"no gap can be computed, because {groups.no_gap_reason}. "
        "Name the groups with --group-column, or leave out --max-gap."
    )


def max_gap(
    groups: GroupFigures, measured: Gap, bounds: Interval, limit: float, needed: RowsNeeded | None
) -> str:
    """`needed` is given if the gate failed although the rows prove no gap above the limit."""
    lower, upper = bounds
    between = f"the true largest gap is between {figure(lower)} and {figure(upper)}"
    seen = f"the measured gap is {figure(measured.size)}"
    if lower > limit:
        gap = groups.leading_gap or measured
        said = [
            f"a proven gap: {between}, so above {limit:g}.",
            f"It is {figure(gap.size)} {_place(gap)}.",
        ]
    elif measured.size > limit and upper <= limit:
        said = [f"{seen} {_place(measured)}. Only repeated texts put it above {limit:g}."]
    elif measured.size > limit:
        said = [
            f"{seen} {_place(measured)}, which is above {limit:g}.",
            f"There are too few rows to prove or clear it: {between}.",
        ]
    elif needed:
        said = [
            f"{seen}, but there are too few rows for --strict: {between}, which may be above "
            f"{limit:g}."
        ]
    else:
        return f"{seen}, so at most {limit:g}, and {between}."
    said += filter(None, [unanswered_part(groups), stray_groups(groups)])
    return " ".join([*said, *([rows_needed_words(needed, "limit")] if needed else [])])


def _place(gap: Gap) -> str:
    return f'on "{gap.label}", {gap.highest} against {gap.lowest}'


def gap_reach_gate_wording(reach: Reach, *, lenient: bool) -> str:
    weakest, strongest = reach.weakest, reach.strongest
    lead = f"Smallest true gap that these rows {'catch' if lenient else 'prove'} {_OFTEN}: "
    supports = [[cell.support for cell in each.cells] for each in (weakest, strongest)]
    if weakest.size == strongest.size or supports[0] == supports[1]:
        return f"{lead}{_size(weakest.size)}, limited by {_cells(weakest)}."
    return (
        f"{lead}{_size(weakest.size)} in {_cells(weakest)}; "
        f"at best {_size(strongest.size)}, in {_cells(strongest)}."
    )


def unproven(reach: Reach, limit: float, upper: float, *, lenient: bool) -> str:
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


def unguarded(groups: GroupFigures, limit: float) -> Iterator[str]:
    if limit == 1:
        yield "no gap is above 1, so this gate cannot fail. For 1%, say 0.01."
    if empty := empty_cells(groups):
        yield empty


def left_uncompared(comparison: RunComparison) -> Iterator[str]:
    first, second = comparison.first.figures, comparison.second.figures
    if comparison.only_in_first or comparison.only_in_second:
        why = f", of which {first.errors:,} failed and were left out" if first.errors else ""
        yield (
            f"only {counted(comparison.flipped.rows, 'row')} could be compared. This run has "
            f"{second.n:,}, and the baseline {first.n:,}{why}."
        )
    yield from filter(None, map(stray_groups, second.attributes.values()))
    for attribute, gap in comparison.changes.one_minus_gap.items():
        if gap is None and comparison.flipped_by_group[attribute]:
            yield f"1-GAP by {attribute} was not compared: no label has rows in two groups."


def change(name: str, change: Change, baseline: str) -> str:
    finding = f"significantly {change.finding}" if change.finding else "no significant change"
    tested = ""
    if abs(change.tested_difference - change.difference) >= 0.0005:
        tested = f", on {change.tested_difference:+.3f} without repeats or tiny cells"
    return (
        f"{name} is {figure(change.second)}, against {figure(change.first)} in {baseline}: "
        f"{finding} ({p_value(change.p_value)}{tested})."
    )


def f1_reach(fall: float | None) -> str:
    return f"Smallest fall in macro-F1 that these rows catch {_OFTEN}: {_size(fall, 3)}."


def blind_to_f1(fall: float | None) -> str:
    return f"this pass says little: {_fall(fall)} in macro-F1 could go unnoticed. Label more rows."


def recall_reach(reach: Reach) -> str:
    places = (f"{_size(it.size)} in {_cells(it)}" for it in (reach.weakest, reach.strongest))
    return f"Smallest fall in one cell's recall that 1-GAP catches {_OFTEN}: {'; '.join(places)}."


def blind_to_recall(reach: Reach) -> str:
    return (
        f"this pass says little: {_fall(reach.weakest.size)} in the recall of "
        f"{_cells(reach.weakest)} could go unnoticed. Label more rows, or add --max-gap."
    )


def _size(size: float | None, digits: int = 2) -> str:
    return "none at all" if size is None else f"{size:.{digits if size >= 0.01 else 4}f}"


def _fall(size: float | None) -> str:
    return "any fall" if size is None else f"a fall of up to {_size(size)}"


def _cells(catchable: Catchable) -> str:
    groups = (f"{cell.group} ({counted(cell.support, 'row')})" for cell in catchable.cells)
    return f'"{catchable.cells[0].label}" for {" and ".join(groups)}'


class GateStatus(StrEnum):
    """In the order of their exit codes."""

    PASSED = "passed"
    FAILED = "failed"
    UNCHECKED = "unchecked"


@dataclass(frozen=True, slots=True, kw_only=True)
class GateCheck:
    """One gate, on one run and perhaps one attribute."""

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
    checks: tuple[GateCheck, ...]

    @property
    def exit_code(self) -> int:
        """0 if all passed or there are none, 2 if any could not be checked, and otherwise 1."""
        return max((list(GateStatus).index(each.status) for each in self.checks), default=0)

    @property
    def warnings(self) -> list[str]:
        return [
            printable(f"{self._subject(each)}: {warning}")
            for each in self.checks
            for warning in each.warnings
        ]

    def lines(self) -> list[str]:
        """Unwrapped, and safe for a terminal. Empty without gates."""
        if not self.checks:
            return []
        lines = [f"Gates: {list(GateStatus)[self.exit_code]}"]
        for each in self.checks:
            lines.append(f"{each.status.upper()} {self._subject(each)}: {each.reason}")
            lines += [f"  {each.reach}"] if each.reach else []
        return list(map(printable, lines))

    def as_json(self) -> dict[str, Any]:
        checks = [
            {"run": each.run, "gate": each.gate, "attribute": each.attribute}
            | {"status": each.status.value, "reason": each.reason, **each.evidence}
            for each in self.checks
        ]
        code = self.exit_code
        return {"passed": not code, "exit_code": code, "checks": checks, "warnings": self.warnings}

    def _subject(self, check: GateCheck) -> str:
        several = len({each.attribute for each in self.checks} - {None}) > 1
        by = f" by {check.attribute}" if several and check.attribute else ""
        return f"{check.run}, {check.gate}{by}"


# A baseline gate has no limit of its own to be held against. Missing falls like these is blind.
_NOTABLE_F1_FALL = 0.05
_NOTABLE_RECALL_FALL = 0.2
_ONLY_F1 = "there are no groups, so only macro-F1 was gated. Name them with --group-column."
_WITHOUT_RULE = (
    "this run and its baseline were compared without the task's decision rule. Before you switch "
    "to it, fit a new one with `fairshot tune TASK FILE --refit --write`."
)
_ONLY_LARGEST = "Only the largest gap is tested, so a smaller one can grow unseen beneath it."


@dataclass(frozen=True, slots=True)
class Gates:
    min_f1: float | None = None
    max_gap: float | None = None
    strict: bool = False
    """Pass only when the whole interval keeps to the limit."""
    baseline: Evaluation | None = None
    lenient: bool = False
    """Fail `max_gap` only when the rows prove a larger gap."""

    def __post_init__(self) -> None:
        _check_fraction("--min-f1", self.min_f1)
        _check_fraction("--max-gap", self.max_gap)
        if self.strict and self.min_f1 is None and self.max_gap is None:
            raise ConfigError("--strict needs a limit to be strict about: --max-gap or --min-f1.")
        if self.lenient and self.strict:
            raise ConfigError("--strict and --lenient contradict each other. Give one of them.")
        if self.lenient and self.max_gap is None:
            raise ConfigError("--lenient needs a limit to be lenient about: --max-gap.")


def check(gates: Gates, evaluation: Evaluation) -> GateReport:
    """Hold every run, and each of its attributes, to every gate."""
    if gates == Gates():
        return GateReport(())
    return GateReport(
        tuple(replace(it, run=run.name) for run in evaluation.runs for it in _checks(gates, run))
    )


def _checks(gates: Gates, run: Run) -> Iterator[GateCheck]:
    figures = run.figures
    unfit = []
    if figures.errors:
        unfit.append(
            GateCheck(gate="complete", status=GateStatus.FAILED, reason=incomplete(figures))
        )
    if not figures.above_random:
        unfit.append(
            GateCheck(gate="above-random", status=GateStatus.FAILED, reason=random(figures))
        )
    yield from unfit
    for each in _limits(gates, run):
        # An unfit run passes nothing: one that always gives the same label has no gap at all.
        if not (unfit and each.status is GateStatus.PASSED):
            yield each


def _limits(gates: Gates, run: Run) -> Iterator[GateCheck]:
    if gates.min_f1 is not None:
        yield _min_f1(run, gates.min_f1, gates.strict)
    if gates.max_gap is not None:
        for attribute, groups in run.figures.attributes.items():
            yield replace(
                _max_gap(groups, gates.max_gap, gates, run.figures.scoring), attribute=attribute
            )
    if gates.baseline is not None:
        yield from _against(gates.baseline, run)


def _min_f1(run: Run, limit: float, strict: bool) -> GateCheck:
    f1 = run.figures.macro_f1 or 0.0
    interval = run.figures.macro_f1_ci or (f1, f1)
    lowest = min(f1, interval[0])
    passed = (lowest if strict else f1) >= limit - 1e-12
    return GateCheck(
        gate="min-f1",
        status=_status(passed),
        reason=min_f1(f1, interval, limit, passed=passed, strict=strict),
        evidence={"limit": limit, "macro_f1": f1, "macro_f1_ci": list(interval)},
        warnings=(f1_may_be_lower(lowest),) if passed and lowest < limit - 1e-12 else (),
    )


def _max_gap(groups: GroupFigures, limit: float, gates: Gates, scoring: Scoring) -> GateCheck:
    cells, bounds = groups.assessment.cells, groups.assessment.gap_bounds
    without_repeats = largest_gap_among(cells)
    if bounds is None or groups.gap is None or without_repeats is None:
        return GateCheck(gate="max-gap", status=GateStatus.UNCHECKED, reason=no_gap(groups))
    # Repeats of an easy text must not dilute a gap.
    measured = max(groups.gap, without_repeats, key=lambda gap: gap.size)
    proven, cleared = bounds[0] > limit, bounds[1] <= limit
    passed = not proven if gates.lenient else measured.size <= limit
    passed &= cleared or not gates.strict
    if passed and not gates.lenient and (unpaired := _unpaired(groups)):
        reason = (
            f"no gap can show for {listed(unpaired, limit=3)}: no other group has rows of the same "
            "label. Label more rows, or correct the group if it is mistyped."
        )
        return GateCheck(gate="max-gap", status=GateStatus.UNCHECKED, reason=reason)
    needed = None
    if not (passed or proven or cleared):
        support = scoring.min_support
        unsettled = groups.main.assessment.cells
        needed = rows_needed(unsettled, tolerance=limit, min_support=support, gap_detected=False)
    reach = gap_reach(cells, limit)
    warnings = list(unguarded(groups, limit)) if passed else []
    # Bounds that clear the limit are proof, however little might have been caught.
    if passed and not cleared and _misses(reach.weakest.size, max(2 * limit, limit + 0.05)):
        warnings.append(unproven(reach, limit, bounds[1], lenient=gates.lenient))
    return GateCheck(
        gate="max-gap",
        status=_status(passed),
        reason=max_gap(groups, measured, bounds, limit, needed),
        evidence={
            "limit": limit,
            "gap": measured.size,
            "gap_bounds": list(bounds),
            "proven": proven,
            "rows_needed": needed and rows_needed_as_json(needed),
            "catchable": _reach_as_json(reach),
        },
        reach=gap_reach_gate_wording(reach, lenient=gates.lenient),
        warnings=tuple(warnings),
    )


def _unpaired(groups: GroupFigures) -> list[str]:
    paired = {cell.group for cells in comparable(groups.assessment.cells) for cell in cells}
    return sorted({cell.group for cell in groups.assessment.cells} - paired)


def _against(baseline: Evaluation, run: Run) -> list[GateCheck]:
    try:
        held_to = baseline_for(run, baseline)
    except InputError as error:
        return [GateCheck(gate="baseline", status=GateStatus.UNCHECKED, reason=str(error))]
    seed = run.figures.scoring.seed
    checks = list(_changes(compare_runs(held_to, run, seed=seed), seed))
    if run.rule_left_out:
        checks[0] = replace(checks[0], warnings=(*checks[0].warnings, _WITHOUT_RULE))
    # A worsening that was found settles the gate, whatever else could not be seen.
    failed = any(each.status is GateStatus.FAILED for each in checks)
    return [each for each in checks if not (failed and each.status is GateStatus.UNCHECKED)]


def _changes(comparison: RunComparison, seed: int) -> Iterator[GateCheck]:
    name, changes = comparison.first.name, comparison.changes
    f1 = _f1_change(changes.macro_f1, name, seed)
    f1 = replace(f1, warnings=(*left_uncompared(comparison), *f1.warnings))
    if not (comparison.first.attributes or comparison.second.attributes):
        yield replace(f1, warnings=(*f1.warnings, _ONLY_F1))
        return
    yield f1
    for attribute, change in changes.one_minus_gap.items():
        yield replace(_gap_change(change, name, seed), attribute=attribute)


def _f1_change(change: Change, baseline: str, seed: int) -> GateCheck:
    checked = _change("baseline-f1", "macro-F1", change, baseline)
    if change.worse:
        return checked
    fall = catchable_f1_fall(change, seed)
    if fall is None and not change.finding:
        return _blind(checked)
    return replace(
        checked,
        evidence=checked.evidence | {"catchable": fall},
        reach=f1_reach(fall),
        warnings=(blind_to_f1(fall),) if _misses(fall, _NOTABLE_F1_FALL) else (),
    )


def _gap_change(change: Change | None, baseline: str, seed: int) -> GateCheck:
    if change is None:
        reason = "no label has shared rows in two groups. Check --group-column, or label more rows."
        return GateCheck(gate="baseline-gap", status=GateStatus.UNCHECKED, reason=reason)
    checked = _change("baseline-gap", "1-GAP", change, baseline)
    if change.worse:
        return checked
    reach = recall_fall_reach(change, seed)
    if reach.strongest.size is None and not change.finding:
        return _blind(checked)
    blind = _misses(reach.weakest.size, _NOTABLE_RECALL_FALL)
    return replace(
        checked,
        evidence=checked.evidence | {"catchable": _reach_as_json(reach)},
        reach=f"{recall_reach(reach)} {_ONLY_LARGEST}",
        warnings=(blind_to_recall(reach),) if blind else (),
    )


def _change(gate: str, figure: str, change: Change, baseline: str) -> GateCheck:
    return GateCheck(
        gate=gate,
        status=_status(not change.worse),
        reason=change(figure, change, baseline),
        evidence={"baseline": baseline, "difference": change.difference, "p_value": change.p_value},
    )


def _blind(checked: GateCheck) -> GateCheck:
    reason = f"{checked.reason} But on these rows any fall could go unnoticed."
    return replace(checked, status=GateStatus.UNCHECKED, reason=reason)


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
