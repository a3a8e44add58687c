"""Limits that a run must keep to, and the exit code that tells CI whether it did."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from fairshot_core.errors import ConfigError, InputError
from fairshot_core.stats import GroupFigures
from fairshot_core.stats.paired import Change
from fairshot_core.stats.power import Reach, catchable_f1_fall, gap_reach, recall_fall_reach
from fairshot_evaluator.comparison import compare_runs
from fairshot_evaluator.gate_report import Check, GateReport, Status
from fairshot_evaluator.results import Evaluation, Run
from fairshot_evaluator.terminal import gates as words

__all__ = ["GateReport", "Gates", "check"]

# A baseline gate has no limit of its own to be held against. Missing falls like these is blind.
_NOTABLE_F1_FALL = 0.05
_NOTABLE_RECALL_FALL = 0.2


@dataclass(frozen=True, slots=True)
class Gates:
    min_f1: float | None = None
    max_gap: float | None = None
    strict: bool = False
    """Pass only when the whole interval keeps to the limit."""
    baseline: Evaluation | None = None

    def __post_init__(self) -> None:
        _check_fraction("--min-f1", self.min_f1)
        _check_fraction("--max-gap", self.max_gap)
        if self.strict and self.min_f1 is None and self.max_gap is None:
            raise ConfigError("--strict needs a limit to be strict about: --max-gap or --min-f1.")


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
            yield replace(_max_gap(groups, gates.max_gap, gates.strict), attribute=attribute)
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


def _max_gap(groups: GroupFigures, limit: float, strict: bool) -> Check:
    bounds = groups.assessment.gap_bounds
    if bounds is None:
        return Check(gate="max-gap", status=Status.UNCHECKED, reason=words.no_gap(groups))
    cleared = bounds[1] <= limit
    passed = cleared if strict else bounds[0] <= limit
    reach = gap_reach(groups.assessment.cells, limit)
    warnings = list(words.unguarded(groups, limit)) if passed else []
    # Bounds that clear the limit are proof, however little might have been caught.
    if passed and not cleared and _misses(reach.weakest.size, max(2 * limit, limit + 0.05)):
        warnings.append(words.blind_to_gaps(reach, limit))
    return Check(
        gate="max-gap",
        status=_status(passed),
        reason=words.max_gap(groups, bounds, limit, strict=strict),
        evidence={"limit": limit, "gap_bounds": list(bounds), "catchable": _reach_as_json(reach)},
        reach=words.gap_reach(reach, strict=strict),
        warnings=tuple(warnings),
    )


def _against(baseline: Evaluation, run: Run) -> Iterator[Check]:
    seed = run.figures.scoring.seed
    try:
        comparison = compare_runs(_answered(_baseline_for(run, baseline)), run, seed=seed)
    except InputError as error:
        yield Check(gate="baseline", status=Status.UNCHECKED, reason=str(error))
        return
    name, changes = comparison.first.name, comparison.changes
    f1 = _f1_change(changes.macro_f1, name, seed)
    yield replace(f1, warnings=(*words.left_uncompared(comparison), *f1.warnings))
    for attribute, change in changes.one_minus_gap.items():
        if change is not None:
            yield replace(_gap_change(change, name, seed), attribute=attribute)


def _baseline_for(run: Run, baseline: Evaluation) -> Run:
    for earlier in baseline.runs:
        if earlier.name == run.name or len(baseline.runs) == 1:
            return earlier
    raise InputError(
        f"The baseline has no run named {run.name!r}, only "
        f"{', '.join(other.name for other in baseline.runs)}. Give --baseline the file of one."
    )


def _answered(run: Run) -> Run:
    """A failed call would make the baseline look worse than it is, and so hide a worsening."""
    if not run.figures.errors:
        return run
    return replace(run, rows=[row for row in run.rows if row.error is None])


def _f1_change(change: Change, baseline: str, seed: int) -> Check:
    checked = _change("baseline-f1", "macro-F1", change, baseline)
    if change.worse:
        return checked
    fall = catchable_f1_fall(change, seed)
    return replace(
        checked,
        evidence=checked.evidence | {"catchable": fall},
        reach=words.f1_reach(fall),
        warnings=(words.blind_to_f1(fall),) if _misses(fall, _NOTABLE_F1_FALL) else (),
    )


def _gap_change(change: Change, baseline: str, seed: int) -> Check:
    checked = _change("baseline-gap", "1-GAP", change, baseline)
    if change.worse:
        return checked
    reach = recall_fall_reach(change, seed)
    blind = _misses(reach.weakest.size, _NOTABLE_RECALL_FALL)
    return replace(
        checked,
        evidence=checked.evidence | {"catchable": _reach_as_json(reach)},
        reach=words.recall_reach(reach),
        warnings=(words.blind_to_recall(reach),) if blind else (),
    )


def _change(gate: str, figure: str, change: Change, baseline: str) -> Check:
    return Check(
        gate=gate,
        status=_status(not change.worse),
        reason=words.change(figure, change, baseline),
        evidence={"baseline": baseline, "difference": change.difference, "p_value": change.p_value},
    )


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
