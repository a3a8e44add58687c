"""What a reader must know before trusting a run's figures."""

from collections import Counter
from collections.abc import Callable, Iterator

from fairshot_core.stats import Figures, GroupFigures, LabellingPlan, RowsNeeded, ScoredCell
from fairshot_evaluator.runs.results import Replayed, Run
from fairshot_evaluator.wording import (
    counted,
    empty_cells,
    overlap,
    stray_groups,
    unanswered_part,
    warned,
)


def run_notes(run: Run) -> Iterator[str]:
    figures = run.figures
    if figures.errors:
        example = f" The first: {run.replayed.failures[0]}." if run.replayed else ""
        yield (
            f"Incomplete: {counted(figures.errors, 'call')} failed"
            f"{_by_group(figures, lambda cell: cell.errors)}. Each counts as a miss.{example}"
        )
    if figures.unparsed:
        yield (
            f"{counted(figures.unparsed, 'answer')} named no label"
            f"{_by_group(figures, lambda cell: cell.unparsed)}. Each counts as a miss."
        )
    if figures.filtered:
        yield (
            f"A content filter blocked {counted(figures.filtered, 'row')}"
            f"{_by_group(figures, lambda cell: cell.filtered)}. Each counts as a miss."
        )
    yield from warned(run.warnings)
    if not figures.above_random:
        yield (
            "Not above random: macro-F1 does not clearly beat a classifier that ignores the text. "
            "Such a classifier treats all groups alike, so a high 1-GAP means nothing here."
        )
    if figures.overlap:
        yield overlap(figures.overlap, trained="baseline" in run.settings)
    if run.replayed and run.replayed.fell_back:
        yield _fallback(run.replayed)


def group_notes(groups: GroupFigures, min_support: int) -> Iterator[str]:
    yield from filter(None, [stray_groups(groups), unanswered_part(groups)])
    if groups.gap and (empty := empty_cells(groups.main)):
        yield empty
    if small := groups.assessment.small_cells:
        yield (
            f"* marks {counted(len(small), 'cell')} with fewer than {min_support} distinct texts, "
            "left out of the permutation test."
        )
    if groups.cells and groups.no_group:
        yield f"{counted(groups.no_group, 'row')} with no group: counted in macro-F1, in no gap."
    if groups.gap and groups.repeats:
        yield (
            f"{counted(groups.repeats, 'repeat')} of a text within its group: "
            "set aside for the verdict."
        )


def _fallback(replayed: Replayed) -> str:
    others = " or ".join(sorted({answer.strategy for answer in replayed.fell_back}))
    needs_group = replayed.strategy in replayed.task.group_strategies
    why = ", for want of a group that the pool has" if needs_group else ""
    return f"{counted(len(replayed.fell_back), 'row')} fell back to {others}{why}."


def _by_group(figures: Figures, count: Callable[[ScoredCell], int]) -> str:
    totals = Counter[str]()
    for cell in figures.first_attribute.cells:
        totals[cell.group] += count(cell)
    shares = [f"{group}: {number:,}" for group, number in totals.most_common() if number]
    if totals and (ungrouped := sum(map(count, figures.labels)) - totals.total()):
        shares.append(f"no group: {ungrouped:,}")
    return f" ({', '.join(shares)})" if shares else ""


_CELLS_NAMED = 3


def rows_needed_words(needed: RowsNeeded, line: str = "tolerance") -> str:
    sentences = []
    if needed.if_even:
        sentences.append(f"If the groups are truly even, {_plan(needed.if_even, line)}")
    if needed.if_as_observed:
        sentences.append(f"If the observed recalls hold, {_plan(needed.if_as_observed, line)}")
    else:
        sentences.append(
            f"The observed gap is about the {line}: if it holds, no practical number of rows "
            "will settle it."
        )
    return " ".join(sentences)


def _plan(plan: LabellingPlan, line: str) -> str:
    finding = "within" if plan.within_tolerance else "above"
    if not plan.cells:
        return f"another sample of this size would probably show the gap {finding} the {line}."
    named = [f'{it.more:,} of "{it.label}" for {it.group}' for it in plan.cells[:_CELLS_NAMED]]
    if others := len(plan.cells) - len(named):
        named.append(f"the rest in {counted(others, 'other cell')}")
    return (
        f"about {counted(plan.more, 'more row')} would show the gap {finding} the {line}: "
        f"{', '.join(named)}."
    )
