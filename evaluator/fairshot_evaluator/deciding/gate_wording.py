"""Why a gate passed or failed, and what it could have caught, in words."""

from collections.abc import Iterator

from fairshot_core.stats import Figures, Gap, GroupFigures, RowsNeeded
from fairshot_core.stats.bootstrap import Interval
from fairshot_core.stats.paired import Catchable, Change, Reach
from fairshot_evaluator.deciding.comparison import Comparison
from fairshot_evaluator.reports.text import estimate, figure, p_value
from fairshot_evaluator.terminal.rows_needed import rows_needed_words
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


def gap_reach(reach: Reach, *, lenient: bool) -> str:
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


def left_uncompared(comparison: Comparison) -> Iterator[str]:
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
