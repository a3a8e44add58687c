"""The positionality report, as one document for the terminal, HTML and Markdown.

The pages are for passing on, so they say nothing about a small group: their sections are built from
a `_RedactedAnalysis`. The terminal is for whoever holds the ratings, and its tables show every
group.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from fairshot_core.errors import InputError
from fairshot_core.outputs import may_hold_work, record_beside
from fairshot_core.stats.bootstrap import Floats, Interval
from fairshot_core.storage import atomic_write, back_up
from fairshot_evaluator.positionality.analysis import (
    Alignment,
    Analysis,
    GroupComparison,
    GroupResult,
    PositionalityResult,
    extremes,
)
from fairshot_evaluator.positionality.headline import positionality_headline, spreads
from fairshot_evaluator.positionality.scales import ValueMap
from fairshot_evaluator.positionality.stats import (
    CorrelationShift,
    MatchedDifference,
    PearsonCorrelation,
    Undefined,
)
from fairshot_evaluator.positionality.targets import RatingTarget
from fairshot_evaluator.reports.document import (
    Block,
    DataTable,
    Definitions,
    Document,
    Fold,
    Heading,
    Lines,
    Notes,
    Paragraph,
    Quote,
    ReportSection,
    TableCell,
    TerminalOnly,
)
from fairshot_evaluator.reports.html import as_html
from fairshot_evaluator.reports.markdown import as_markdown
from fairshot_evaluator.reports.text import counted, excerpt, listed, name, quoted

_UNDEFINED = "undefined"
_ITEMS_PER_GROUP = 5
_MIN_RATINGS = 2  # So that no one person's rating is shown.
_MIN_DISAGREEMENT = 0.2  # As a share of the ratings' range.
_MAX_TEXT_LENGTH = 600
_MAX_NOTE_LENGTH = 5000
_MAX_DIFFERENCES = 10
_Extremes: TypeAlias = tuple[set[str], set[str]]

log = logging.getLogger(__name__)


def build_report(result: PositionalityResult, *, min_annotators: int) -> Document:
    """Build the report. Its pages hide the groups with fewer than `min_annotators` people."""
    analysis, redacted = result.analysis, _RedactedAnalysis(result.analysis, min_annotators)
    source = result.ratings.table.source
    ratings = counted(len(result.ratings.item.codes), "rating")
    items = counted(len(result.ratings.item.values), "item")
    annotators = counted(len(result.ratings.annotator.values), "annotator")
    cautions = list(result.cautions())
    mappings = [f"{names}: {mapping}" for names, mapping in result.mappings()]
    in_full = [
        Heading(f"{source}: {ratings} of {items} by {annotators}"),
        Lines([result.columns_used, *mappings]),
        Paragraph(_legend(analysis)),
        *_compact_tables(analysis),
        *_difference_summary(analysis),
        *_shift_summary(analysis),
        Notes(cautions),
    ]
    disagreements = list(_disagreements(result, redacted))  # Reading the texts may warn.
    file = Path(source).name
    # The terminal has had these on its way, and a page must not show the file's folder.
    warnings = [warning.replace(source, file) for warning in result.ratings.warnings]
    targets = listed([name(target.name) for target in analysis.targets], most=6)
    return Document(
        title="Whose judgement the labels and models reflect",
        subtitle=" · ".join([name(file), ratings, items, annotators, f"against {targets}"]),
        headline=positionality_headline(
            redacted.analysis if redacted.everyone else None,
            min_annotators=min_annotators,
            hidden=any(redacted.hidden.values()),
            pooled_tasks=len(result.ratings.pooled_tasks),
            maybe_reversed=result.maybe_reversed,
        ),
        opening=[
            Notes([*redacted.omissions(), *([*warnings, *cautions] if redacted.everyone else ())]),
            TerminalOnly(in_full),
        ],
        sections=[
            ReportSection(title, list(blocks))
            for title, blocks in {
                "Who is followed most and least": _in_words(redacted),
                "How closely each group is followed": _heat_map(redacted),
                "Whether the choice of shots moves it": _shift_tables(redacted),
                "Groups compared like for like": _like_for_like(redacted),
                "Where a group most disagrees": disagreements,
                "Data statement": _data_statement(result, redacted),
                "Method": _method(result),
            }.items()
        ],
    )


def write_report(report: Document, out: Path) -> Path:
    """Write the report to an HTML file, or to a folder, which gets Markdown too.

    Returns the path of the HTML file.
    """
    # Not report.html, which in a run folder is taken.
    html = out if out.suffix.lower() in (".html", ".htm") else out / "positionality.html"
    _write(html, as_html(report))
    if html != out:
        _write(html.with_suffix(".md"), as_markdown(report))
    return html


def _write(path: Path, text: str) -> None:
    """Write a page, after backing up any earlier one that may have been edited."""
    try:
        if may_hold_work(path):
            log.warning(f"{path} may hold your own work, so it is kept as {back_up(path)}.")
        with atomic_write(path) as scratch:
            scratch.write_bytes(text.encode())
        record_beside(path)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Choose another folder."
        ) from error


class _RedactedAnalysis:
    """The part of an analysis that rests on enough people to be passed on.

    `everyone` is empty if even all the annotators together are too few. `hidden` counts the groups
    that were left out of each category.
    """

    def __init__(self, analysis: Analysis, min_annotators: int) -> None:
        self.min_annotators = min_annotators
        self._too_few = Undefined(f"fewer than {min_annotators} annotators on these items")
        self.everyone = self._visible_groups([analysis.everyone])
        categories = {
            name: self._visible_groups(groups) for name, groups in analysis.categories.items()
        }
        self.hidden = {
            name: len(groups) - len(categories[name])
            for name, groups in analysis.categories.items()
        }
        names = {(name, group.name) for name, groups in categories.items() for group in groups}
        self.analysis = replace(
            analysis,
            categories=categories,
            comparisons=[
                self._redact_comparison(comparison)
                for comparison in analysis.comparisons
                if all((comparison.category, group) in names for group in comparison.groups)
            ],
        )

    def omissions(self) -> Iterator[str]:
        """Yield a caution if any group was left out."""
        if hidden := sum(self.hidden.values()):
            yield (
                f"This report leaves out {counted(hidden, 'group')} of fewer than "
                f"{self.min_annotators} people, who might be recognised."
            )

    def _visible_groups(self, groups: list[GroupResult]) -> list[GroupResult]:
        return [
            replace(
                group,
                alignments={
                    target: self._redact_alignment(alignment)
                    for target, alignment in group.alignments.items()
                },
            )
            for group in groups
            if group.people >= self.min_annotators
        ]

    def _redact_alignment(self, alignment: Alignment) -> Alignment:
        if 0 < alignment.annotators < self.min_annotators:
            shift = alignment.shift and self._too_few
            return replace(alignment, correlation=self._too_few, shift=shift)
        return alignment

    def _redact_comparison(self, comparison: GroupComparison) -> GroupComparison:
        found = comparison.difference
        if isinstance(found, MatchedDifference) and min(found.annotators) < self.min_annotators:
            return replace(comparison, difference=self._too_few)
        return comparison


def _in_words(redacted: _RedactedAnalysis) -> Iterator[Block]:
    """Say which target is closest to all annotators, and each one's closest and furthest group."""
    if not redacted.everyone:
        return
    analysis, alignments = redacted.analysis, redacted.everyone[0].alignments
    if r := {target: found.r for target, found in alignments.items() if found.r is not None}:
        best = max(r, key=r.__getitem__)
        closest = f", the highest of {len(r)}" if len(r) > 1 else ""
        yield Paragraph(
            f"{quoted(best)} has r = {_decimal(r[best])} with the annotators as a whole{closest}."
            if r[best] > 0
            else "No label or model correlates positively with the annotators as a whole."
        )
    lines = [
        f"By {name(each.category)}, {quoted(each.target)} agrees most with {quoted(each.most)} "
        f"(r = {_decimal(each.r[0])}) and least with {quoted(each.least)} ({_decimal(each.r[1])})"
        f"{'' if each.proven else ', which may be chance'}."
        for each in spreads(analysis)[1:]  # The first is the headline.
    ]
    if lines:
        yield Lines(lines[:_MAX_DIFFERENCES])
    if rest := lines[_MAX_DIFFERENCES:]:
        yield Fold(f"{len(rest):,} more", [Lines(rest)])


def _difference_sentences(analysis: Analysis, display: Callable[[str], str]) -> list[str]:
    """Write a sentence for each pair of groups that differs, the clearest first, or say none does.

    `display` prepares the names of the groups and targets.
    """
    tested = [
        (comparison.difference, comparison)
        for comparison in analysis.comparisons
        if isinstance(comparison.difference, MatchedDifference)
    ]
    if not tested:
        return ["No two groups have enough annotators and shared items to be compared."]
    sentences = []
    for gap, comparison in sorted(tested, key=lambda pair: pair[0].p):
        if not analysis.is_different(comparison):
            continue
        higher, lower = map(display, comparison.groups)
        if gap.size < 0:
            higher, lower, gap = lower, higher, gap.reversed()
        sentences.append(
            f"“{display(comparison.target)}” is closer to “{higher}” than to “{lower}” "
            f"({display(comparison.category)}): r is {_decimal(gap.r[0])} against "
            f"{_decimal(gap.r[1])} on {gap.items:,} shared items, a difference of "
            f"{_decimal(gap.size)} (95% interval {_interval(gap.interval)})."
        )
    return sentences or [
        "On shared items with equal numbers of raters, no two groups differ by more than chance "
        f"explains ({counted(len(tested), 'comparison')}). That does not show that they agree."
    ]


def _heat_map(redacted: _RedactedAnalysis) -> Iterator[Block]:
    """Yield a table for each category, with its groups down and the targets across."""
    analysis = redacted.analysis
    if not redacted.everyone:
        return
    yield Paragraph(
        "Each cell is a group’s r with the column’s label or score, with its 95% interval and p. "
        "The stronger the blue, the closer they are; "
        f"orange is below zero. * marks p < {analysis.p_for_r:.3g}, and ▲ and ▼ a category’s "
        "highest and lowest. Groups rated different items, and a small group’s r is lower for its "
        "size alone: the like-for-like comparison allows for both."
    )
    targets = [target.name for target in analysis.targets]
    for category, groups in _visible_categories(redacted):
        marks = {target: extremes(groups, target) for target in targets}
        rows = [
            [
                TableCell(name(group.name), _counts(group)),
                _alpha_cell(group),
                *(_correlation_cell(analysis, group, target, marks[target]) for target in targets),
            ]
            for group in groups
        ]
        yield DataTable(name(category), ["Group", "α", *map(name, targets)], rows, even=True)


def _visible_categories(redacted: _RedactedAnalysis) -> list[tuple[str, Sequence[GroupResult]]]:
    named = [("All annotators", redacted.everyone), *redacted.analysis.categories.items()]
    return [(category, groups) for category, groups in named if groups]


def _counts(group: GroupResult) -> str:
    panel = group.panel
    return f"{group.people:,} people\n{len(panel.item):,} ratings\n{len(panel.items):,} items"


def _alpha_cell(group: GroupResult) -> TableCell:
    if isinstance(group.alpha, Undefined):
        return TableCell(_UNDEFINED, group.alpha.reason)
    return TableCell(_decimal(group.alpha))


def _correlation_cell(
    analysis: Analysis, group: GroupResult, target: str, marks: _Extremes
) -> TableCell:
    alignment = group.alignments[target]
    if isinstance(found := alignment.correlation, Undefined):
        return TableCell(_UNDEFINED, found.reason, shaded=True)
    high, low = (group.name in names for names in marks)
    text = _decimal(found.r) + "*" * analysis.is_significant(alignment) + " ▲" * high + " ▼" * low
    details = [_interval(found.interval), f"p {found.p:.2g}" if found.p > 1e-99 else "p <1e-99"]
    if alignment.items < len(group.panel.items):
        details.append(f"{alignment.items:,} items")
    return TableCell(text, "\n".join(filter(None, details)), heat=found.r)


def _shift_tables(redacted: _RedactedAnalysis) -> Iterator[Block]:
    """Yield tables of how each group's r moves from the first run to each other one."""
    runs = [target.name for target in redacted.analysis.targets if target.predicted]
    if len(runs) < 2 or not redacted.everyone:
        return
    first, *others = runs
    yield Paragraph(
        f"How far r moves from {quoted(first)} to each other run, on the items that both "
        "labelled, with a paired 95% interval. About one interval in twenty leaves out zero by "
        "chance alone."
    )
    for category, groups in _visible_categories(redacted):
        rows = [
            [TableCell(name(group.name)), *(_shift_cell(group.alignments[run]) for run in others)]
            for group in groups
        ]
        yield DataTable(name(category), ["Group", *map(name, others)], rows, even=True)


def _shift_cell(alignment: Alignment) -> TableCell:
    if isinstance(shift := alignment.shift, CorrelationShift):
        moved = _decimal(shift.difference, signed=True)
        return TableCell(moved, _interval(shift.interval), heat=max(-1, min(shift.difference, 1)))
    return TableCell(_UNDEFINED, shift.reason if shift else "", shaded=True)


def _like_for_like(redacted: _RedactedAnalysis) -> Iterator[Block]:
    """Yield a table of each category's pairs of groups, with those that differ first."""
    analysis = redacted.analysis
    if not analysis.comparisons:
        return
    yield Paragraph(
        "Each pair of groups is compared on the items that both rated, each item with as many "
        "raters from either. A cell is the first group’s r less the second’s, with a 95% interval "
        "that allows for other items and other people. It says “differs” only where that holds "
        "after Bonferroni’s correction for all of its column’s pairs, in every category."
    )
    yield Lines(_first_differences(analysis, name))
    pairs: dict[str, dict[tuple[str, str], list[GroupComparison]]] = defaultdict(dict)
    for comparison in analysis.comparisons:
        pairs[comparison.category].setdefault(comparison.groups, []).append(comparison)
    columns = ["Groups", *(name(target.name) for target in analysis.targets)]
    for category, compared in pairs.items():
        differing = {
            pair
            for pair, comparisons in compared.items()
            if any(map(analysis.is_different, comparisons))
        }
        rows = [
            [
                TableCell(" − ".join(map(name, pair))),
                *(_comparison_cell(analysis, comparison) for comparison in compared[pair]),
            ]
            for pair in sorted(compared, key=lambda pair: pair not in differing)
        ]
        table = DataTable(name(category), columns, rows, even=True)
        found = f"a difference in {len(differing) or 'none'} of {counted(len(rows), 'pair')}"
        yield Fold(f"{name(category)}: {found}", [table]) if len(rows) > 3 else table


def _comparison_cell(analysis: Analysis, comparison: GroupComparison) -> TableCell:
    if isinstance(found := comparison.difference, Undefined):
        return TableCell(_UNDEFINED, found.reason, shaded=True)
    differs = analysis.is_different(comparison)
    return TableCell(
        _decimal(found.size, signed=True) + " differs" * differs,
        f"{_interval(found.interval)}\n{found.items:,} items",
        strong=differs,
    )


def _disagreements(result: PositionalityResult, redacted: _RedactedAnalysis) -> Iterator[Block]:
    """Quote the items on which each group is furthest from the first target that varies."""
    varying = (
        target for target in redacted.analysis.targets if target.missing < len(target.values)
    )
    target = next(
        (target for target in varying if np.nanmin(target.values) < np.nanmax(target.values)), None
    )
    if target is None or not redacted.everyone:
        return
    rated = _scale_range(redacted.everyone[0].panel.value, result.value_map)
    expected, stretched = target.values, ""
    if not set(expected[~np.isnan(expected)].tolist()) <= set(result.provenance.label_points):
        expected = np.interp(target.values, _scale_range(target.values, target.value_map), rated)
        stretched = (
            f", once that is stretched to the ratings’ range of {rated[0]:g} to {rated[1]:g}"
        )
    yield Paragraph(
        f"The items on which a group’s mean is furthest from {quoted(target.name)}{stretched}. "
        f"An item needs {_MIN_RATINGS} ratings from the group, and those with more come sooner. "
        "The texts are quoted as they are, and may be offensive."
    )
    categories = {
        category: groups for category, groups in redacted.analysis.categories.items() if groups
    }
    for category, groups in (categories or {"All annotators": redacted.everyone}).items():
        blocks: list[Block] = []
        for group in groups:
            rows = _furthest(group, expected, _MIN_DISAGREEMENT * (rated[1] - rated[0]))
            quotes: list[Block] = [_quote(result, group, target, row) for row in rows]
            nothing = Paragraph("No item with enough ratings is far from it.")
            blocks += [Heading(name(group.name)), *(quotes or [nothing])]
        yield Fold(name(category), blocks)


def _scale_range(values: Floats, value_map: ValueMap) -> tuple[float, float]:
    points = list(value_map.numbers.values()) or values
    return float(np.nanmin(points)), float(np.nanmax(points))


def _furthest(group: GroupResult, expected: Floats, min_gap: float) -> list[int]:
    """Return the positions of the group's items whose mean is furthest from `expected`."""
    panel = group.panel
    gap = np.abs(panel.means - expected[panel.items])
    rows = np.flatnonzero((gap > min_gap) & (panel.counts >= _MIN_RATINGS))
    # As if one more rater had agreed with the label, so that two outliers do not outrank twenty.
    weight = gap[rows] * panel.counts[rows] / (panel.counts[rows] + 1)
    return [int(row) for row in rows[np.argsort(-weight, kind="stable")[:_ITEMS_PER_GROUP]]]


def _quote(
    result: PositionalityResult, group: GroupResult, target: RatingTarget, row: int
) -> Quote:
    ratings, item = result.ratings, int(group.panel.items[row])
    # Markdown keeps only this line, so it must not hold a text that serves as its own id.
    has_id = ratings.positions.item != ratings.positions.text
    about = (
        f"{f'Item {name(ratings.item.values[item])}' if has_id else 'An item'}: "
        f"{name(target.name)} says {name(target.cells[item])}. The group’s mean is "
        f"{_decimal(group.panel.means[row])}, from {group.panel.counts[row]:,} ratings."
    )
    return Quote(about, excerpt(ratings.texts[item], _MAX_TEXT_LENGTH) or None)


def _data_statement(result: PositionalityResult, redacted: _RedactedAnalysis) -> Iterator[Block]:
    """Say who rated what, and which choices were made in designing the task."""
    provenance = result.provenance
    yield Heading("Who rated")
    yield Definitions([("Annotators", _workload(result)), *_demographics(result, redacted)])
    yield Heading("What they rated")
    collection = dict(provenance.collection)
    collection.setdefault("Sampling", "Not recorded. State it with --sampling.")
    yield _notes([*collection.items(), *_row_notes(result, redacted)])
    yield Heading("Design choices")
    if provenance.design_choices:
        yield Paragraph(f"As recorded in the task {quoted(provenance.task or '')}.")
        yield _notes(list(provenance.design_choices.items()))
    else:
        yield Paragraph(
            "None is recorded. Note who wrote the guidelines, who labelled the pool and how their "
            "disagreements were settled in the task’s design_choices."
        )


def _workload(result: PositionalityResult) -> str:
    ratings = result.ratings
    return (
        f"{len(ratings.annotator.values):,}. At the median, one gave "
        f"{counted(round(np.median(np.bincount(ratings.annotator.codes))), 'rating')} and an item "
        f"got {round(np.median(np.bincount(ratings.item.codes))):,}."
    )


def _demographics(
    result: PositionalityResult, redacted: _RedactedAnalysis
) -> Iterator[tuple[str, str]]:
    """Yield each category with the sizes of its groups."""
    everyone = result.analysis.everyone.people
    for category, groups in redacted.analysis.categories.items():
        parts = [
            f"{name(group.name)}: {_share(group.people, everyone)}"
            for group in sorted(groups, key=lambda group: -group.people)
        ]
        # Small groups and silence are one count, so that subtraction does not give the first.
        named = np.unique(np.concatenate([[], *(group.panel.annotators for group in groups)]))
        if rest := everyone - len(named):
            others = (
                "not stated, or in a smaller group" if redacted.hidden[category] else "not stated"
            )
            parts.append(f"{others}: {_share(rest, everyone)}")
        yield name(category), "; ".join(parts)


def _share(people: int, everyone: int) -> str:
    return f"{people:,} ({100 * people / everyone:.1f}%)"


def _row_notes(
    result: PositionalityResult, redacted: _RedactedAnalysis
) -> Iterator[tuple[str, str]]:
    """Say which rows of the file were used, and which were not counted."""
    ratings = result.ratings
    if result.where and redacted.everyone:
        # Among several values, one may be a small group's name.
        tests = (
            f"{column} is {values[0] if len(values) == 1 else f'one of {len(values)} values'}"
            for column, values in result.where.items()
        )
        yield "Rows used", f"Those where {' and '.join(tests)}."
    if ratings.skipped or ratings.repeats:
        yield (
            "Rows not counted",
            f"{ratings.skipped:,} without an item, an annotator or a rating, and "
            f"{ratings.repeats:,} where the same person rated the same item again.",
        )


def _method(result: PositionalityResult) -> Iterator[Block]:
    """Say how the figures were made."""
    analysis = result.analysis
    settings = analysis.options
    rounding = "rounded to a whole number, half to even" if settings.rounded else "not rounded"
    yield _notes(
        [
            ("Columns", result.columns_used),
            *(("Values", f"{names}: {mapping}.") for names, mapping in result.mappings()),
            *((target.name, f"From {target.origin}.") for target in analysis.targets),
            (
                "r",
                f"One point for each item. The group’s mean is {rounding}. The interval is a "
                f"bootstrap over items (seed {settings.seed}), and so describes these annotators. "
                "With few items it is widened to take in Fisher’s. "
                f"Significance is {settings.significance:g}, divided by the number of groups.",
            ),
            ("α", f"Its level of measurement is {settings.level}."),
            (
                "Source",
                "Santy, Liang, Le Bras, Reinecke and Sap, “NLPositionality: Characterizing Design "
                "Biases of Datasets and Models”, ACL 2023. The like-for-like comparison is "
                "Fairshot’s addition, and never rounds.",
            ),
        ]
    )


def _notes(notes: list[tuple[str, str]]) -> Definitions:
    return Definitions([(name(topic), excerpt(note, _MAX_NOTE_LENGTH)) for topic, note in notes])


def _compact_tables(analysis: Analysis) -> Iterator[Block]:
    """Yield the heat map's figures with one line for each group, and why any is undefined."""
    for category, groups in [("All", [analysis.everyone]), *analysis.categories.items()]:
        if groups:
            marks = {target.name: extremes(groups, target.name) for target in analysis.targets}
            rows = [_compact_row(analysis, group, marks) for group in groups]
            yield DataTable.plain([category, "People", "Ratings", "Items", "α", *marks], rows)
            yield Lines([line for group in groups for line in _reasons(analysis, group)])


def _compact_row(analysis: Analysis, group: GroupResult, marks: dict[str, _Extremes]) -> list[str]:
    counts = group.people, len(group.panel.item), len(group.panel.items)
    row = [group.name, *(f"{count:,}" for count in counts), _alpha_cell(group).text]
    for target, alignment in group.alignments.items():
        text = _correlation_cell(analysis, group, target, marks[target]).text.replace(" ", "")
        if isinstance(found := alignment.correlation, PearsonCorrelation):
            # Padded to the width of two marks, so that the intervals line up.
            text = text.ljust(len(_decimal(found.r)) + 2)
            text += f" [{_interval(found.interval).replace(' to', ',')}]"
        row.append(text)
    return row


def _reasons(analysis: Analysis, group: GroupResult) -> list[str]:
    """Say why a group's figures are undefined. A target with no values has a caution instead."""
    figures: defaultdict[str, list[str]] = defaultdict(list)
    if isinstance(group.alpha, Undefined):
        figures[group.alpha.reason].append("α")
    for target, alignment in group.alignments.items():
        has_values = analysis.everyone.alignments[target].items > 0
        if has_values and isinstance(alignment.correlation, Undefined):
            figures[alignment.correlation.reason].append(target)
    return [f"  {group.name}, {', '.join(names)}: {reason}." for reason, names in figures.items()]


def _difference_summary(analysis: Analysis) -> Iterator[Block]:
    if analysis.comparisons:
        yield from (Heading("Like for like"), Lines(_first_differences(analysis, str)))


def _first_differences(analysis: Analysis, display: Callable[[str], str]) -> list[str]:
    sentences = _difference_sentences(analysis, display)
    if (more := len(sentences) - _MAX_DIFFERENCES) > 0:
        sentences[_MAX_DIFFERENCES:] = [f"And {more:,} more, which --json lists."]
    return sentences


def _shift_summary(analysis: Analysis) -> Iterator[Block]:
    """Say how r moves between runs, overall and for the groups at either extreme.

    Opposite moves of two groups would cancel out in the overall figure.
    """
    first = next((target.name for target in analysis.targets if target.predicted), None)
    lines = []
    for target, alignment in analysis.everyone.alignments.items():
        if not isinstance(overall := alignment.shift, CorrelationShift):
            continue
        lines.append(
            f"From “{first}” to “{target}”, r moves by {_shift_text(overall)} for all annotators."
        )
        moves = [
            (shift, f"{_shift_text(shift)} for “{group.name}” ({category})")
            for category, groups in analysis.categories.items()
            for group in groups
            if isinstance(shift := group.alignments[target].shift, CorrelationShift)
        ]
        moves.sort(key=lambda move: move[0].difference)
        if moves and moves[0][0].difference < moves[-1][0].difference:
            lines.append(f"Among the groups, its moves run from {moves[0][1]} to {moves[-1][1]}.")
    if lines:
        yield from (Heading("Between runs"), Lines(lines))


def _shift_text(shift: CorrelationShift) -> str:
    return f"{_decimal(shift.difference, signed=True)} (95% interval {_interval(shift.interval)})"


def _legend(analysis: Analysis) -> str:
    return (
        f"Cells hold r [95% interval]. * is p < {analysis.p_for_r:.3g} (Bonferroni). ▲ and ▼ are "
        "a category's highest and lowest. A small group's r is lower for its size alone, so "
        f"compare groups like for like. α is Krippendorff's, {analysis.options.level}."
    )


def _decimal(value: float, *, signed: bool = False) -> str:
    return f"{value:+z.2f}" if signed else f"{value:z.2f}"


def _interval(interval: Interval | None) -> str:
    return "" if interval is None else f"{_decimal(interval[0])} to {_decimal(interval[1])}"
