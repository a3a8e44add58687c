"""The findings as text. It is for whoever holds the ratings, so small groups are shown."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from fairshot_evaluator.positionality import wording
from fairshot_evaluator.positionality.analysis import Analysis, Group, extremes
from fairshot_evaluator.positionality.findings import Findings
from fairshot_evaluator.positionality.stats.correlation import Change, Correlation
from fairshot_evaluator.positionality.stats.panel import Undefined
from fairshot_evaluator.positionality.wording import UNDEFINED, between, two_places
from fairshot_evaluator.reports import terminal
from fairshot_evaluator.wording import counted

_MOST_DIFFERENCES = 10


def render_findings(findings: Findings, width: int) -> Text:
    return terminal.joined(_lines(findings, width))


def _lines(findings: Findings, width: int) -> Iterator[str | Text]:
    analysis, ratings = findings.analysis, findings.ratings
    yield terminal.heading(
        f"{ratings.table.source}: {counted(len(ratings.item.codes), 'rating')} of "
        f"{counted(len(ratings.item.values), 'item')} by "
        f"{counted(len(ratings.annotator.values), 'annotator')}"
    )
    yield from terminal.paragraph("", findings.columns_used, width)
    for names, mapping in findings.mappings():
        yield from terminal.paragraph("", f"{names}: {mapping}", width)
    blocks = [("All", [analysis.everyone]), *analysis.categories.items()]
    for category, groups in blocks:
        if groups:
            yield from _category(analysis, category, groups, width)
    if analysis.comparisons:
        yield from ("", terminal.heading("Like for like"))
        sentences = wording.differences(analysis, analysis.comparisons)
        if len(sentences) > _MOST_DIFFERENCES:
            more = len(sentences) - _MOST_DIFFERENCES
            sentences[_MOST_DIFFERENCES:] = [f"And {more:,} more, which --json lists."]
        for sentence in sentences or [wording.no_difference(analysis.comparisons)]:
            yield from terminal.paragraph("", sentence, width)
    if shifts := list(_shifts(analysis)):
        yield from ("", terminal.heading("Between runs"))
        yield from (line for it in shifts for line in terminal.paragraph("", it, width))
    legend = (
        f"Cells hold r [95% interval]. * is p < {analysis.p_for_r:.3g} (Bonferroni). ▲ and ▼ are "
        "a category's highest and lowest. A small group's r is lower for its size alone, so "
        f"compare groups like for like. α is Krippendorff's, {analysis.method.level}."
    )
    yield from terminal.note_lines([legend, *findings.cautions()], width)


def _category(
    analysis: Analysis, category: str, groups: Sequence[Group], width: int
) -> Iterator[str]:
    marks = {target.name: extremes(groups, target.name) for target in analysis.targets}
    rows = [[category, "People", "Ratings", "Items", "α", *marks]]
    reasons: dict[tuple[str, str], list[str]] = {}
    for group in groups:
        counts = group.people, len(group.panel.item), len(group.panel.items)
        alpha = UNDEFINED if isinstance(group.alpha, Undefined) else two_places(group.alpha)
        rows.append([group.name, *(f"{it:,}" for it in counts), alpha])
        if isinstance(group.alpha, Undefined):
            reasons[group.name, group.alpha.reason] = ["α"]
        for target, alignment in group.alignments.items():
            if isinstance(found := alignment.correlation, Correlation):
                high, low = (group.name in names for names in marks[target])
                signs = "*" * analysis.is_significant(alignment) + "▲" * high + "▼" * low
                interval = between(found.interval).replace(" to", ",")
                rows[-1].append(f"{two_places(found.r)}{signs:2} [{interval}]")
            else:
                rows[-1].append(UNDEFINED)
                if alignment.items or analysis.everyone.alignments[target].items:
                    reasons.setdefault((group.name, found.reason), []).append(target)
    yield from terminal.table(rows, width)
    for (name, reason), figures in reasons.items():
        yield from terminal.paragraph("  ", f"{name}, {', '.join(figures)}: {reason}.", width)


def _shifts(analysis: Analysis) -> Iterator[str]:
    """Opposite moves cancel out among all annotators, so the groups' largest are named too."""
    first = next((it.name for it in analysis.targets if it.predicted), None)
    for target, alignment in analysis.everyone.alignments.items():
        if not isinstance(overall := alignment.shift, Change):
            continue
        yield f"From “{first}” to “{target}”, r moves by {_moved(overall)} for all annotators."
        moves = [
            (shift, f"“{group.name}” ({category})")
            for category, groups in analysis.categories.items()
            for group in groups
            if isinstance(shift := group.alignments[target].shift, Change)
        ]
        moves.sort(key=lambda it: it[0].difference)
        if len(moves) > 1 and moves[0][0].difference < moves[-1][0].difference:
            low, high = (f"{_moved(shift)} for {whom}" for shift, whom in (moves[0], moves[-1]))
            yield f"Among the groups, its moves run from {low} to {high}."


def _moved(shift: Change) -> str:
    return f"{two_places(shift.difference, signed=True)} (95% interval {between(shift.interval)})"
