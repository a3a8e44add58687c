"""Limits that a run must keep to, and the exit code that tells CI whether it did."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from fairshot_core.columns import listed
from fairshot_core.errors import ConfigError, InputError
from fairshot_core.stats import GroupFigures, Scoring
from fairshot_core.stats.counts import comparable
from fairshot_core.stats.figures import rows_needed_as_json
from fairshot_core.stats.gaps import largest_gap_among
from fairshot_core.stats.paired import (
    Change,
    Reach,
    catchable_f1_fall,
    gap_reach,
    recall_fall_reach,
)
from fairshot_core.stats.verdict import rows_needed
from fairshot_evaluator.deciding import gate_wording as words
from fairshot_evaluator.deciding.comparison import Comparison, compare_runs
from fairshot_evaluator.deciding.gate_report import Check, GateReport, Status
from fairshot_evaluator.deciding.matching import baseline_for
from fairshot_evaluator.runs.results import Evaluation, Run

__all__ = ["GateReport", "Gates", "check"]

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


def _checks(gates: Gates, run: Run) -> Iterator[Check]:
    figures = run.figures
    unfit = []
    if figures.errors:
        unfit.append(Check(gate="complete", status=Status.FAILED, reason=words.incomplete(figures)))
    if not figures.above_random:
        unfit.append(Check(gate="above-random", status=Status.FAILED, reason=words.random(figures)))
    yield from unfit
    for each in _limits(gates, run):
        # An unfit run passes nothing: one that always gives the same label has no gap at all.
        if not (unfit and each.status is Status.PASSED):
            yield each


def _limits(gates: Gates, run: Run) -> Iterator[Check]:
    if gates.min_f1 is not None:
        yield _min_f1(run, gates.min_f1, gates.strict)
    if gates.max_gap is not None:
        for attribute, groups in run.figures.attributes.items():
            yield replace(
                _max_gap(groups, gates.max_gap, gates, run.figures.scoring), attribute=attribute
            )
    if gates.baseline is not None:
        yield from _against(gates.baseline, run)


def _min_f1(run: Run, limit: float, strict: bool) -> Check:
    f1 = run.figures.macro_f1 or 0.0
    interval = run.figures.macro_f1_ci or (f1, f1)
    lowest = min(f1, interval[0])
    passed = (lowest if strict else f1) >= limit - 1e-12
    return Check(
        gate="min-f1",
        status=_status(passed),
        reason=words.min_f1(f1, interval, limit, passed=passed, strict=strict),
        evidence={"limit": limit, "macro_f1": f1, "macro_f1_ci": list(interval)},
        warnings=(words.f1_may_be_lower(lowest),) if passed and lowest < limit - 1e-12 else (),
    )


def _max_gap(groups: GroupFigures, limit: float, gates: Gates, scoring: Scoring) -> Check:
    cells, bounds = groups.assessment.cells, groups.assessment.gap_bounds
    without_repeats = largest_gap_among(cells)
    if bounds is None or groups.gap is None or without_repeats is None:
        return Check(gate="max-gap", status=Status.UNCHECKED, reason=words.no_gap(groups))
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
        return Check(gate="max-gap", status=Status.UNCHECKED, reason=reason)
    needed = None
    if not (passed or proven or cleared):
        support = scoring.min_support
        unsettled = groups.main.assessment.cells
        needed = rows_needed(unsettled, tolerance=limit, min_support=support, gap_detected=False)
    reach = gap_reach(cells, limit)
    warnings = list(words.unguarded(groups, limit)) if passed else []
    # Bounds that clear the limit are proof, however little might have been caught.
    if passed and not cleared and _misses(reach.weakest.size, max(2 * limit, limit + 0.05)):
        warnings.append(words.unproven(reach, limit, bounds[1], lenient=gates.lenient))
    return Check(
        gate="max-gap",
        status=_status(passed),
        reason=words.max_gap(groups, measured, bounds, limit, needed),
        evidence={
            "limit": limit,
            "gap": measured.size,
            "gap_bounds": list(bounds),
            "proven": proven,
            "rows_needed": needed and rows_needed_as_json(needed),
            "catchable": _reach_as_json(reach),
        },
        reach=words.gap_reach(reach, lenient=gates.lenient),
        warnings=tuple(warnings),
    )


def _unpaired(groups: GroupFigures) -> list[str]:
    paired = {cell.group for cells in comparable(groups.assessment.cells) for cell in cells}
    return sorted({cell.group for cell in groups.assessment.cells} - paired)


def _against(baseline: Evaluation, run: Run) -> list[Check]:
    try:
        held_to = baseline_for(run, baseline)
    except InputError as error:
        return [Check(gate="baseline", status=Status.UNCHECKED, reason=str(error))]
    seed = run.figures.scoring.seed
    checks = list(_changes(compare_runs(held_to, run, seed=seed), seed))
    if run.rule_left_out:
        checks[0] = replace(checks[0], warnings=(*checks[0].warnings, _WITHOUT_RULE))
    # A worsening that was found settles the gate, whatever else could not be seen.
    failed = any(each.status is Status.FAILED for each in checks)
    return [each for each in checks if not (failed and each.status is Status.UNCHECKED)]


def _changes(comparison: Comparison, seed: int) -> Iterator[Check]:
    name, changes = comparison.first.name, comparison.changes
    f1 = _f1_change(changes.macro_f1, name, seed)
    f1 = replace(f1, warnings=(*words.left_uncompared(comparison), *f1.warnings))
    if not (comparison.first.attributes or comparison.second.attributes):
        yield replace(f1, warnings=(*f1.warnings, _ONLY_F1))
        return
    yield f1
    for attribute, change in changes.one_minus_gap.items():
        yield replace(_gap_change(change, name, seed), attribute=attribute)


def _f1_change(change: Change, baseline: str, seed: int) -> Check:
    checked = _change("baseline-f1", "macro-F1", change, baseline)
    if change.worse:
        return checked
    fall = catchable_f1_fall(change, seed)
    if fall is None and not change.finding:
        return _blind(checked)
    return replace(
        checked,
        evidence=checked.evidence | {"catchable": fall},
        reach=words.f1_reach(fall),
        warnings=(words.blind_to_f1(fall),) if _misses(fall, _NOTABLE_F1_FALL) else (),
    )


def _gap_change(change: Change | None, baseline: str, seed: int) -> Check:
    if change is None:
        reason = "no label has shared rows in two groups. Check --group-column, or label more rows."
        return Check(gate="baseline-gap", status=Status.UNCHECKED, reason=reason)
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
        reach=f"{words.recall_reach(reach)} {_ONLY_LARGEST}",
        warnings=(words.blind_to_recall(reach),) if blind else (),
    )


def _change(gate: str, figure: str, change: Change, baseline: str) -> Check:
    return Check(
        gate=gate,
        status=_status(not change.worse),
        reason=words.change(figure, change, baseline),
        evidence={"baseline": baseline, "difference": change.difference, "p_value": change.p_value},
    )


def _blind(checked: Check) -> Check:
    reason = f"{checked.reason} But on these rows any fall could go unnoticed."
    return replace(checked, status=Status.UNCHECKED, reason=reason)


def _reach_as_json(reach: Reach) -> dict[str, Any]:
    return asdict(reach, dict_factory=lambda fields: {k: v for k, v in fields if k != "hits"})


def _misses(catchable: float | None, size: float) -> bool:
    return catchable is None or catchable > size


def _status(passed: bool) -> Status:
    return Status.PASSED if passed else Status.FAILED


def _check_fraction(option: str, value: float | None) -> None:
    if value is not None and not 0 <= value <= 1:
        hint = f" For {value:g}%, say {value / 100:g}." if 1 < value <= 100 else ""
        raise ConfigError(f"{option} must be a number from 0 to 1, not {value:g}.{hint}")
