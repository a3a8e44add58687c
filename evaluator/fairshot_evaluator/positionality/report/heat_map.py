"""The study's table: groups down, and labels, models and strategies across."""

from collections.abc import Iterator, Sequence

from fairshot_evaluator.positionality.analysis import Alignment, Analysis, Group, extremes
from fairshot_evaluator.positionality.report.shown import Shown
from fairshot_evaluator.positionality.stats.correlation import Change
from fairshot_evaluator.positionality.stats.panel import Undefined
from fairshot_evaluator.positionality.wording import UNDEFINED, between, p_text, two_places
from fairshot_evaluator.reports.document import Block, Cell, Paragraph, Table
from fairshot_evaluator.reports.text import name, quoted


def heat_map(shown: Shown) -> Iterator[Block]:
    analysis = shown.analysis
    if not shown.everyone:
        return
    yield Paragraph(
        "Each cell is Pearson’s r between a group’s mean rating of each item and the column’s "
        "label or score, with its 95% interval and p. The deeper the blue, the closer they are; "
        f"orange is below zero. * marks p < {analysis.p_for_r:.3g}, and ▲ and ▼ a category’s "
        "highest and lowest. Groups rated different items, and a small group’s r is lower for its "
        "size alone: the like-for-like comparison allows for both."
    )
    targets = [target.name for target in analysis.targets]
    for category, groups in _blocks(shown):
        marks = {target: extremes(groups, target) for target in targets}
        rows = [
            [
                Cell(name(group.name), _counts(group)),
                _alpha(group),
                *(_cell(analysis, group, target, marks[target]) for target in targets),
            ]
            for group in groups
        ]
        yield Table(name(category), ["Group", "α", *map(name, targets)], rows, even=True)


def shifts(shown: Shown) -> Iterator[Block]:
    runs = [target.name for target in shown.analysis.targets if target.predicted]
    if len(runs) < 2 or not shown.everyone:
        return
    first, *others = runs
    yield Paragraph(
        f"How far r moves from {quoted(first)} to each other run, on the items that both "
        "labelled, with a paired 95% interval. About one interval in twenty leaves out zero by "
        "chance alone."
    )
    for category, groups in _blocks(shown):
        rows = [
            [Cell(name(it.name)), *(_shift(it.alignments[run]) for run in others)] for it in groups
        ]
        yield Table(name(category), ["Group", *map(name, others)], rows, even=True)


def _blocks(shown: Shown) -> list[tuple[str, Sequence[Group]]]:
    named = [("All annotators", shown.everyone), *shown.analysis.categories.items()]
    return [(category, groups) for category, groups in named if groups]


def _counts(group: Group) -> str:
    panel = group.panel
    return f"{group.people:,} people\n{len(panel.item):,} ratings\n{len(panel.items):,} items"


def _alpha(group: Group) -> Cell:
    if isinstance(group.alpha, Undefined):
        return Cell(UNDEFINED, group.alpha.reason)
    return Cell(two_places(group.alpha))


def _cell(analysis: Analysis, group: Group, target: str, marks: tuple[set[str], set[str]]) -> Cell:
    alignment = group.alignments[target]
    if isinstance(found := alignment.correlation, Undefined):
        return Cell(UNDEFINED, found.reason, shaded=True)
    high, low = (group.name in names for names in marks)
    text = two_places(found.r) + "*" * analysis.is_significant(alignment) + " ▲" * high + " ▼" * low
    details = [between(found.interval), f"p {p_text(found.p)}"]
    if alignment.items < len(group.panel.items):
        details.append(f"{alignment.items:,} items")
    return Cell(text, "\n".join(filter(None, details)), heat=found.r)


def _shift(alignment: Alignment) -> Cell:
    if isinstance(shift := alignment.shift, Change):
        moved = two_places(shift.difference, signed=True)
        return Cell(moved, between(shift.interval), heat=max(-1, min(shift.difference, 1)))
    return Cell(UNDEFINED, shift.reason if shift else "", shaded=True)
