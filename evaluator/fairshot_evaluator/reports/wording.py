"""Sentences about a run's figures, which the reports, the comparisons and the gates share.

Where a function takes `shown`, that writes a label or a group: a page passes `name` or `quoted`.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from fairshot_core.stats import (
    Figures,
    Gap,
    GroupFigures,
    LabellingPlan,
    RowsNeeded,
    ScoredCell,
    Verdict,
)
from fairshot_evaluator.reports.text import (
    UNDEFINED,
    between,
    counted,
    listed,
    p_value,
    percent,
    quoted,
)
from fairshot_evaluator.runs.results import Run

NO_PRICES = "For a cost, give the backend `input_price` and `output_price`."
BOTH_RECALLS = (
    "Each label is a yes-or-no question with two recalls. Misses lower that of the label itself, "
    "and false flags lower that of “not” the label. The gap is the largest in either."
)
_MOST_NAMED = 3
_WARNINGS = {
    "shots_filtered": "went without shots, because a content filter blocked those",
    "no_room_for_shots": "went without shots, because `max_prompt_tokens` left no room",
    "parameter_dropped": "went without one of the task's `parameters`, which the model refused",
    "prompt_cut": "had a prompt that the backend probably cut",
    "rule_skipped": "went without the decision rule",
    "rule_stale": "went without the decision rule, which was fitted for another model or prompt",
    "cascade_paused": "went to the backend, because the cascade is paused",
}


def verdict_name(verdict: Verdict | None) -> str:
    """Write a verdict as words: Exceeds tolerance."""
    return UNDEFINED if verdict is None else verdict.replace("-", " ").capitalize()


def verdict_paragraph(groups: GroupFigures) -> str:
    """Give the verdict on one attribute, its evidence, and what would settle an open one."""
    assessment = groups.assessment
    if assessment.verdict is None:
        return f"There is no gap to measure, as {why_no_verdict(groups)}."
    test = "too few rows for a permutation test"
    if assessment.p_value is not None:
        test = f"permutation test {p_value(assessment.p_value)}"
    sentences = [
        f"{verdict_name(assessment.verdict)}: the true largest gap is "
        f"{between(assessment.gap_bounds)} points ({test})."
    ]
    if assessment.rows_needed and not assessment.volunteered:
        sentences += _rows_needed_in_brief(assessment.rows_needed)
    sentences += filter(None, [unanswered_note(groups, quoted)])
    if volunteered := [quoted(group) for group in assessment.volunteered]:
        sentences.append(f"The recall of {listed(volunteered)} rests on volunteered feedback.")
    if groups.no_group:
        sentences.append(f"Left out: {counted(groups.no_group, 'row')} with no group.")
    if groups.repeats:
        sentences.append(f"The verdict sets aside {counted(groups.repeats, 'repeat')} of a text.")
    return " ".join(sentences)


def mistake_in(groups: GroupFigures, gap: Gap) -> str:
    """On a multi-label task, say which mistake the gap's lower group gets, to follow its name."""
    if not groups.absences:
        return ""
    mistakes = "false flags" if gap.label in groups.absences else "misses"
    _, lower = groups.ends(gap)
    undecided = " or failures" * (
        gap.label in groups.absences and lower.unanswered + lower.unparsed > 0
    )
    return f", which gets more {mistakes}{undecided}"


def false_flags(figures: Figures) -> dict[str, int]:
    """Count the rows that were given each of a multi-label task's labels, and do not have it."""
    wrong = {
        each.prediction: each.rows for each in figures.confusions if each.label != each.prediction
    }
    return {label: wrong.get(label, 0) for label in figures.absences.values()}


def uniform_note(figures: Figures) -> str:
    """Say why some derived attributes have no tables. It is empty if all have."""
    names = " or ".join(figures.uniform)
    return (
        names and f"There is nothing to compare by {names}: the labelled texts form no two groups."
    )


def why_no_verdict(groups: GroupFigures) -> str:
    """Give the reason as a clause that can follow "as" or "because"."""
    return groups.no_gap_reason or "no label has rows in two groups once repeats are set aside"


def rows_needed_note(needed: RowsNeeded, line: str = "tolerance") -> str:
    """Say which rows to label, so as to show the gap to be on one side of the `line`."""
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


def miss_notes(
    figures: Figures, shown: Callable[[str], str] = str, most_groups: int | None = None
) -> Iterator[str]:
    """Count the failed calls, then the unreadable answers, then the filtered rows, by group."""

    def ending(count: Callable[[ScoredCell], int]) -> str:
        totals = Counter[str]()
        for cell in figures.first_attribute.totals:
            totals[cell.group] += count(cell)
        shares = [f"{shown(group)}: {rows:,}" for group, rows in totals.most_common() if rows]
        if most_groups is not None and len(shares) > most_groups:
            shares[most_groups:] = [f"{len(shares) - most_groups:,} more"]
        if totals and (ungrouped := count(figures.total) - totals.total()):
            shares.append(f"no group: {ungrouped:,}")
        by_group = f" ({', '.join(shares)})" if shares else ""
        where = " in both recalls of every label" * figures.multi_label
        return f"{by_group}. Each counts as a miss{where}."

    if figures.errors:
        yield f"{counted(figures.errors, 'call')} failed{ending(lambda cell: cell.errors)}"
    if figures.unparsed:
        answers = counted(figures.unparsed, "answer")
        what = "could not be read" if figures.multi_label else "named no label"
        yield f"{answers} {what}{ending(lambda cell: cell.unparsed)}"
    if figures.filtered:
        rows = counted(figures.filtered, "row")
        yield f"A content filter blocked {rows}{ending(lambda cell: cell.filtered)}"


def filled_in_note(run: Run, shown: Callable[[str], str] = str) -> str:
    """Count the rows that are scored by the pool model's label, by group."""
    attribute = next(iter(run.attributes), "")
    groups = Counter(filter(None, (row.groups.get(attribute) for row in run.filled_in)))
    shares = [f"{shown(group)}: {rows:,}" for group, rows in groups.most_common(_MOST_NAMED)]
    shares += [f"{len(groups) - _MOST_NAMED:,} more"] * (len(groups) > _MOST_NAMED)
    by_group = f" ({', '.join(shares)})" if shares else ""
    return (
        f"{counted(len(run.filled_in), 'row')} got no label from the backend{by_group}. The pool "
        "model filled each in, and that label is scored."
    )


def warning_notes(warnings: Mapping[str, int]) -> Iterator[str]:
    """Count the rows that, by the proxy's warnings, did not get the set-up that was asked for."""
    for code, what in _WARNINGS.items():
        if rows := warnings.get(code):
            yield f"{counted(rows, 'row')} {what}."


def overlap_note(rows: int, *, trained: bool) -> str:
    """Say how the test rows that the pool also holds were kept from flattering the run."""
    return f"The pool holds the text of {counted(rows, 'row')}. " + (
        "Those were left out of training."
        if trained
        else "Such a row and its near copies are never its shots."
    )


def empty_cells_note(groups: GroupFigures, shown: Callable[[str], str] = str) -> str | None:
    """Point out the pairs of a label and a group that have no rows, if there are any."""
    empty = [rates for rates in groups.rates if not rates.support]
    if not empty:
        return None
    return (
        f"No gap can show in {counted(len(empty), 'cell')} without rows, such as "
        f'"{shown(empty[0].label)}" for {shown(empty[0].group)}.'
    )


def strays_note(groups: GroupFigures, shown: Callable[[str], str] = '"{}"'.format) -> str | None:
    """Name the groups that may be mistyped, if any, and say what the figures are without them."""
    if not (strays := groups.assessment.strays):
        return None
    named = [f"{shown(group)} ({counted(rows, 'row')})" for group, rows in strays.items()]
    if len(named) > _MOST_NAMED:
        named[_MOST_NAMED:] = [f"{len(named) - _MOST_NAMED:,} more"]
    subject, verb, them = ("group", "is", "it") if len(strays) == 1 else ("groups", "are", "them")
    sentence = f"The {subject} {', '.join(named)} {verb} too small to judge, and may be mistyped."
    if (rest := groups.main) is groups or rest.gap is None:
        return sentence
    return (
        f"{sentence} Without {them} the largest gap is {percent(rest.gap.size)} points, and the "
        f"verdict is {rest.assessment.verdict}."
    )


def unanswered_note(
    groups: GroupFigures, shown: Callable[[str], str] = '"{}"'.format
) -> str | None:
    """Say how much of the leading gap is failed or filtered calls, if its two cells have any."""
    if (gap := groups.leading_gap) is None:
        return None
    ends = groups.ends(gap)
    kinds = {
        "failed": any(cell.errors for cell in ends),
        "filtered": any(cell.filtered for cell in ends),
    }
    if not (calls := " or ".join(kind for kind, occurs in kinds.items() if occurs).capitalize()):
        return None
    whole = f"the gap of {percent(gap.size)} points on {shown(gap.label)}"
    if (left := groups.gap_when_answered) is None:
        return f"{calls} calls decide {whole}: one of its two groups got no answer at all."
    among = f"Among the rows that were answered it is {percent(abs(left))} points"
    if left >= gap.size:
        return f"{calls} calls make up none of {whole}. {among}."
    part = min(gap.size, gap.size - left)
    other_way = ", the other way" * (left < 0)
    return f"{calls} calls make up {percent(part)} points of {whole}. {among}{other_way}."


def _plan(plan: LabellingPlan, line: str) -> str:
    side = "within" if plan.within_tolerance else "above"
    if not plan.cells:
        return f"another sample of this size would probably show the gap {side} the {line}."
    named = [
        f'{cell.more:,} of "{cell.label}" for {cell.group}' for cell in plan.cells[:_MOST_NAMED]
    ]
    if others := len(plan.cells) - len(named):
        named.append(f"the rest in {counted(others, 'other cell')}")
    shared = ", if each fills a cell of every label" * (
        plan.more < sum(cell.more for cell in plan.cells)
    )
    return (
        f"about {counted(plan.more, 'more row')} would show the gap {side} the {line}{shared}: "
        f"{', '.join(named)}."
    )


def _rows_needed_in_brief(needed: RowsNeeded) -> Iterator[str]:
    if plan := needed.if_even:
        yield f"If recall is truly even, showing it would take {_plan_in_brief(plan)}."
    if plan := needed.if_as_observed:
        side = "within" if plan.within_tolerance else "above"
        yield (
            f"If it is as seen here, showing the gap to be {side} tolerance would take "
            f"{_plan_in_brief(plan)}."
        )


def _plan_in_brief(plan: LabellingPlan) -> str:
    if not plan.cells:
        return "a new sample of this size"
    cell, total = plan.cells[0], f"about {counted(plan.more, 'more labelled row')}"
    where = f"{quoted(cell.label)} in {quoted(cell.group)}"
    if len(plan.cells) == 1:
        return f"{total}, of {where}"
    return f"{total} over {len(plan.cells):,} cells, starting with {cell.more:,} of {where}"
