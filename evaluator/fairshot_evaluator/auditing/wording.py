"""What an audit says in words, on the page and in the terminal alike."""

from collections.abc import Iterator
from math import floor

from fairshot_core.stats.feedback import NEARLY_ALL, Basis
from fairshot_core.stats.selection import SMALL_SHARE, Selection
from fairshot_evaluator.auditing.coverage import Covered
from fairshot_evaluator.auditing.period import minute
from fairshot_evaluator.auditing.results import (
    FOUR_FIFTHS,
    Audit,
    Impact,
    Part,
    Scope,
    lowest_impact,
)
from fairshot_evaluator.report.contenders import Contender
from fairshot_evaluator.report.finding import finding
from fairshot_evaluator.reports.text import UNDEFINED, listed, name, percent, quoted
from fairshot_evaluator.wording import counted, stray_groups

_NO_LEGAL_CLAIM = (
    "These are measurements. They are not an independent audit, and do not show compliance with "
    "any law."
)
ABOUT_SELECTION = (
    "These tables cover every prediction, with or without feedback. Each rate comes with its 95% "
    "interval, and each ratio with 95% bounds."
)


def ratio(value: float | None) -> str:
    """Rounded down, so that a ratio just under four fifths is never shown as 0.800."""
    return UNDEFINED if value is None else f"{floor(1000 * value + 1e-9) / 1000:.3f}"


def ratio_bounds(bounds: tuple[float, float] | None) -> str:
    return "" if bounds is None else f"{ratio(bounds[0])} to {ratio(bounds[1])}"


def findings(audit: Audit) -> list[str]:
    scope, whole = audit.scope, audit.whole
    selection = _selection_finding(whole, scope) + _unanswered_part(whole, scope)
    if whole.run.figures.n:
        return [*finding([Contender(scope.task, [whole.run])]), selection]
    return [selection, _without_recall(whole, scope)] if whole.predictions else [selection]


def cautions(audit: Audit) -> list[str]:
    scope, whole = audit.scope, audit.whole
    said = [
        *_feedback_cautions(whole, scope),
        *_stray_cautions(whole),
        *_traffic_cautions(whole),
        _NO_LEGAL_CLAIM,
    ]
    if scope.kept_since and scope.kept_since > scope.period.since:
        expired = minute(scope.kept_since)
        said.insert(0, f"By the task’s retention, what came before {expired} UTC has expired.")
    return said


def _selection_finding(part: Part, scope: Scope) -> str:
    if not part.predictions:
        return "The ledger has no prediction in this period."
    if not part.selection:
        return "No prediction has a group, so groups cannot be compared."
    if not scope.favourable:
        return "No favourable label was named, so selection rates are given for every label."
    if not (impacts := list(part.impacts())):
        return "There is no impact ratio: that takes two groups, and someone who was selected."
    lowest = lowest_impact(impacts)
    category = lowest.selected.category

    def whose(impact: Impact) -> str:
        """A bare “yes” or “other” could belong to any of several attributes."""
        by = f" by {name(impact.attribute)}" if len(part.selection) > 1 else ""
        return quoted(impact.selected.category.group) + by

    sentence = (
        f"The lowest impact ratio for {quoted(lowest.label)} is {ratio(lowest.ratio)}, for "
        f"{whose(lowest)}{', a small category' * category.small} "
        f"(95% bounds {ratio_bounds(lowest.bounds)})"
    )
    if below := [whose(it) for it in impacts if it.bounds[1] < FOUR_FIFTHS]:
        return f"{sentence}; the ratio is clearly below four fifths for {listed(below)}."
    if all(each.bounds[0] >= FOUR_FIFTHS for each in impacts if not each.doubtful):
        small = any(it.small for table in part.selection.values() for it in table.categories)
        left_out = (small and scope.exclude_small) or any(each.doubtful for each in impacts)
        but = ", but small categories were left out" * left_out
        return f"{sentence}; every ratio is clearly at or above four fifths{but}."
    return f"{sentence}; these predictions cannot tell whether a true ratio is below four fifths."


def _unanswered_part(part: Part, scope: Scope) -> str:
    """What the lowest impact ratio owes to failed and filtered calls."""
    if not (scope.favourable and (impacts := list(part.impacts()))):
        return ""
    lowest = lowest_impact(impacts)
    same_table = [each.selected for each in impacts if each.attribute == lowest.attribute]
    own = lowest.selected.rate_when_answered
    if not any(each.category.unanswered for each in same_table):
        return ""
    if own is None:
        return " Every call in that category failed or was filtered."
    best = max(each.rate_when_answered or 0 for each in same_table)
    return f" Without failed and filtered calls that ratio is {ratio(own / best)}."


def _stray_cautions(part: Part) -> Iterator[str]:
    for attribute in part.coverage.by_group:
        by = f"By {name(attribute)}: " * (len(part.selection) > 1)
        groups = part.run.figures.attributes[attribute]
        categories = part.selection[attribute].categories
        if not (strays := {each.group: each.rows for each in categories if each.stray}):
            continue
        if strays.keys() == groups.assessment.strays.keys():
            yield f"{by}{stray_groups(groups, quoted)}"
            continue
        named = [f"{quoted(group)} ({counted(n, 'prediction')})" for group, n in strays.items()]
        yield f"{by}Too small to judge, and perhaps mistyped: {listed(named, most=6)}."


def _without_recall(part: Part, scope: Scope) -> str:
    source = " from a random sample" if scope.sampled_only else ""
    return (
        f"Recall was not measured, as none of the {counted(part.predictions, 'prediction')} has "
        f"feedback{source}. “fairshot review” draws a sample to label."
    )


def selection_notes(selection: Selection, label: str, scope: Scope) -> Iterator[str]:
    blank = sorted(selection.categories, key=lambda each: -each.no_label / each.rows)
    if shares := [f"{it.no_label:,} in {quoted(it.group)}" for it in blank if it.no_label]:
        yield f"Given no label: {listed(shares, most=4)}."
    if shares := [f"{c.unanswered:,} in {quoted(c.group)}" for c in blank if c.unanswered]:
        yield f"Failed or filtered calls among those: {listed(shares, most=4)}."
    if any(each.small for each in selection.categories):
        yield (
            f"* A small category: under {SMALL_SHARE:.0%} of the predictions, or fewer than "
            f"{scope.scoring.min_support}{'. Left out of the ratios' * scope.exclude_small}."
        )
    compared = [each for each in selection.labels[label] if each.impact_ratio is not None]
    lucky = [quoted(e.category.group) for e in selection.labels[label] if e.impact_ratio is None]
    if compared and lucky and not scope.exclude_small:
        yield f"The rate of {listed(lucky)} rests on too few predictions to be the reference."
    highest = [it.category for it in selection.labels[label] if it.impact_ratio == 1]
    if highest and all(each.small for each in highest):
        yield (
            f"The highest rate for {quoted(label)} is a small category’s, and every ratio rests on "
            "it. --exclude-small compares the others alone."
        )


def _traffic_cautions(part: Part) -> Iterator[str]:
    unknown = [
        f"{name(attribute)} for {groups[None].predictions:,}"
        for attribute, groups in part.coverage.by_group.items()
        if None in groups
    ]
    if unknown:
        yield (
            f"Unknown, among {counted(part.predictions, 'prediction')}: {', '.join(unknown)}. They "
            "are in no rate, ratio or gap by that attribute, and may differ from the rest."
        )
    if part.errors or part.unparsed or part.filtered:
        yield (
            f"Failed calls: {part.errors:,}. Blocked by a content filter: {part.filtered:,}. "
            f"Answers that named no label: {part.unparsed:,}. All count as not selected, and with "
            "feedback as misses. The verdict and its bounds leave the failed calls out."
        )
    if repeats := part.predictions - part.distinct_texts:
        yield (
            f"Repeats of an earlier text: {repeats:,} of {part.predictions:,} predictions. "
            "Selection rates count every prediction, with wider intervals for the repeats. Recall "
            "and F1 count a text once for each group."
        )


def _feedback_cautions(part: Part, scope: Scope) -> Iterator[str]:
    """How far recall can be trusted, given which predictions got feedback."""
    total = part.coverage.total
    used = total.sampled if scope.sampled_only else total.with_feedback
    if not used:
        return
    rests = (
        f"Recall and F1 rest on feedback for {used:,} of {counted(total.predictions, 'prediction')}"
        f" ({percent(used / total.predictions)}%)"
    )
    if used == total.predictions or (scope.representative and not scope.sampled_only):
        yield f"{rests}."
    elif used == total.sampled:
        yield (
            f"{rests}, all from random samples. Those are drawn for each group, so figures over "
            "all groups, such as macro-F1, weigh small groups more than the traffic does."
        )
    else:
        yield (
            f"{rests}, of which {used - total.sampled:,} did not come from a random sample. "
            "Feedback that favours mistakes makes recall and F1 look too low. "
            f"{_against_samples(total)}"
        )
    for attribute, groups in part.coverage.by_group.items():
        figures = part.run.figures.attributes[attribute]
        judged = {cell.group for cell in figures.cells}
        few = f"By {name(attribute)}, feedback covers under {NEARLY_ALL:.0%} of"
        if volunteered := [quoted(group) for group in figures.assessment.volunteered]:
            yield (
                f"{few} {listed(volunteered, most=6)}. It may not be typical, so it proves no gap "
                "and rules none out. Label a random sample, which “fairshot review” draws."
            )
        sampled = [quoted(g) for g, basis in part.bases[attribute].items() if basis is Basis.SAMPLE]
        if sampled and used > total.sampled:
            yield f"{few} {listed(sampled, most=6)}, so there only the random sample counts."
        if not judged:
            why = "No sample was drawn by" if scope.sampled_only else "No feedback has a known"
            yield f"{why} {name(attribute)}, so recall cannot be compared by it."
        elif unjudged := [quoted(group) for group in groups if group and group not in judged]:
            yield (
                f"The verdict by {name(attribute)} says nothing of {listed(unjudged, most=6)}, "
                "for want of feedback."
            )


def _against_samples(total: Covered) -> str:
    if not total.sampled:
        return "“fairshot review” draws a random sample to label."
    others = (total.wrong - total.sampled_wrong) / (total.with_feedback - total.sampled)
    return (
        f"Here {percent(others)}% of that feedback reports a mistake, against "
        f"{percent(total.sampled_wrong / total.sampled)}% of the {total.sampled:,} sampled. "
        "--sampled counts only the samples."
    )


def described(part: Part) -> str:
    """A set-up's strategy and backend, with any that stood in for them."""
    strategies, backends = (listed(list(map(name, it))) for it in (part.strategies, part.backends))
    return f"{strategies} on {backends}"


def subtitle(audit: Audit) -> str:
    whole = audit.whole
    parts = [str(audit.scope.period), counted(whole.predictions, "prediction")]
    if len(whole.setups) == 1:
        parts.append(f"set-up {name(whole.setups[0])}, {described(whole)}")
    elif whole.setups:
        parts.append(counted(len(whole.setups), "set-up"))
    return " · ".join(parts)
