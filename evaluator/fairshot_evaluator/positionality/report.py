"""The positionality report. It is for passing on, so it says nothing of a small group."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from rich.text import Text

from fairshot_core.errors import InputError
from fairshot_core.outputs import may_hold_work, record_beside
from fairshot_core.stats.bootstrap import Floats, Interval
from fairshot_core.storage import back_up, replacing
from fairshot_evaluator.positionality.analysis import (
    Alignment,
    Analysis,
    GroupComparison,
    GroupResult,
    PositionalityResult,
    extremes,
)
from fairshot_evaluator.positionality.scales import ValueMap
from fairshot_evaluator.positionality.stats import (
    CorrelationShift,
    MatchedDifference,
    PearsonCorrelation,
    Undefined,
)
from fairshot_evaluator.positionality.targets import RatingTarget
from fairshot_evaluator.reports import terminal
from fairshot_evaluator.reports.document import (
    Block,
    Cautions,
    Cell,
    Definitions,
    Fold,
    Heading,
    Page,
    Paragraph,
    Quote,
    Section,
    Table,
)
from fairshot_evaluator.reports.html import as_html
from fairshot_evaluator.reports.markdown import as_markdown
from fairshot_evaluator.reports.text import excerpt, name, quoted
from fairshot_evaluator.wording import counted

UNDEFINED = "undefined"


def two_places(value: float, *, signed: bool = False) -> str:
    return f"{value:+z.2f}" if signed else f"{value:z.2f}"


def between(interval: Interval | None) -> str:
    return "" if interval is None else f"{two_places(interval[0])} to {two_places(interval[1])}"


def p_text(p: float) -> str:
    return f"{p:.2g}" if p > 1e-99 else "<1e-99"


def higher_first(
    comparison: GroupComparison, found: MatchedDifference
) -> tuple[str, str, MatchedDifference]:
    first, second = comparison.groups
    return (first, second, found) if found.size >= 0 else (second, first, found.reversed())


def differences(
    analysis: Analysis, comparisons: Sequence[GroupComparison], display: Callable[[str], str] = str
) -> list[str]:
    """A sentence for each pair of groups that differs, the clearest first."""
    found = [
        (comparison, comparison.difference)
        for comparison in comparisons
        if isinstance(comparison.difference, MatchedDifference)
        and analysis.is_different(comparison)
    ]
    sentences = []
    for comparison, difference in sorted(found, key=lambda pair: pair[1].p):
        higher, lower, gap = higher_first(comparison, difference)
        sentences.append(
            f"“{display(comparison.target)}” is closer to “{display(higher)}” than to "
            f"“{display(lower)}” ({display(comparison.category)}): r is {two_places(gap.r[0])} "
            f"against {two_places(gap.r[1])} on {gap.items:,} shared items, a difference of "
            f"{two_places(gap.size)} (95% interval {between(gap.interval)})."
        )
    return sentences


def no_difference(comparisons: Sequence[GroupComparison]) -> str:
    tested = sum(isinstance(comparison.difference, MatchedDifference) for comparison in comparisons)
    if not tested:
        return "No two groups have enough annotators and shared items to be compared."
    return (
        "On shared items with equal numbers of raters, no two groups differ by more than chance "
        f"explains ({counted(tested, 'comparison')}). That does not show that they agree."
    )


class RedactedAnalysis:
    def __init__(self, analysis: Analysis, min_annotators: int) -> None:
        self.min_annotators = min_annotators
        self._too_few = Undefined(f"fewer than {min_annotators} annotators on these items")
        self.everyone = self._kept([analysis.everyone])
        categories = {name: self._kept(groups) for name, groups in analysis.categories.items()}
        self.hidden = {
            name: len(groups) - len(categories[name])
            for name, groups in analysis.categories.items()
        }
        names = {(name, group.name) for name, groups in categories.items() for group in groups}
        self.analysis = replace(
            analysis,
            categories=categories,
            comparisons=[
                self._comparison(comparison)
                for comparison in analysis.comparisons
                if all((comparison.category, group) in names for group in comparison.groups)
            ],
        )

    def omissions(self) -> Iterator[str]:
        if hidden := sum(self.hidden.values()):
            yield (
                f"This report leaves out {counted(hidden, 'group')} of fewer than "
                f"{self.min_annotators} people, who might be recognised."
            )

    def _kept(self, groups: list[GroupResult]) -> list[GroupResult]:
        return [
            replace(
                group, alignments={at: self._alignment(a) for at, a in group.alignments.items()}
            )
            for group in groups
            if group.people >= self.min_annotators
        ]

    def _alignment(self, alignment: Alignment) -> Alignment:
        if 0 < alignment.annotators < self.min_annotators:
            shift = alignment.shift and self._too_few
            return replace(alignment, correlation=self._too_few, shift=shift)
        return alignment

    def _comparison(self, comparison: GroupComparison) -> GroupComparison:
        found = comparison.difference
        if isinstance(found, MatchedDifference) and min(found.annotators) < self.min_annotators:
            return replace(comparison, difference=self._too_few)
        return comparison


_MAX_IN_FINDING = 2


def finding(redacted: RedactedAnalysis) -> list[str]:
    analysis = redacted.analysis
    if not redacted.everyone:
        return [
            f"Fewer than {redacted.min_annotators} people gave these ratings, "
            "so no figure is shown."
        ]
    sentences = differences(analysis, analysis.comparisons, name)
    if (more := len(sentences) - _MAX_IN_FINDING) > 0:
        sentences[_MAX_IN_FINDING:] = [f"Below: {counted(more, 'more such difference')}."]
    alignments = redacted.everyone[0].alignments
    r = {target: r for target, alignment in alignments.items() if (r := alignment.r) is not None}
    if not r:
        return ["No correlation is defined. The table gives the reasons."]
    best = max(r, key=r.__getitem__)
    closest = f", the highest of {len(r)}" if len(r) > 1 else ""
    return [
        f"{quoted(best)} has r = {two_places(r[best])} with the annotators as a whole{closest}."
        if r[best] > 0
        else "No label or model correlates positively with the annotators as a whole.",
        *(sentences or [no_difference(analysis.comparisons)]),
    ]


def like_for_like(redacted: RedactedAnalysis) -> Iterator[Block]:
    analysis = redacted.analysis
    if not analysis.comparisons:
        return
    yield Paragraph(
        "Each pair of groups is compared on the items that both rated, each item with as many "
        "raters from either. A cell is the first group’s r less the second’s, with a 95% interval "
        "that allows for other items and other people. It says “differs” only where that holds "
        "after Bonferroni’s correction for all of its column’s pairs, in every category."
    )
    pairs: dict[str, dict[tuple[str, str], list[GroupComparison]]] = defaultdict(dict)
    for comparison in analysis.comparisons:
        pairs[comparison.category].setdefault(comparison.groups, []).append(comparison)
    columns = ["Groups", *(name(target.name) for target in analysis.targets)]
    for category, compared in pairs.items():
        differing = {pair for pair, of in compared.items() if any(map(analysis.is_different, of))}
        rows = [
            [
                Cell(" − ".join(map(name, pair))),
                *(_cell_comparisons(analysis, comparison) for comparison in compared[pair]),
            ]
            for pair in sorted(compared, key=lambda pair: pair not in differing)
        ]
        table = Table(name(category), columns, rows, even=True)
        found = f"a difference in {len(differing) or 'none'} of {counted(len(rows), 'pair')}"
        yield Fold(f"{name(category)}: {found}", [table]) if len(rows) > 3 else table


def _cell_comparisons(analysis: Analysis, comparison: GroupComparison) -> Cell:
    if isinstance(found := comparison.difference, Undefined):
        return Cell(UNDEFINED, found.reason, shaded=True)
    differs = analysis.is_different(comparison)
    return Cell(
        two_places(found.size, signed=True) + " differs" * differs,
        f"{between(found.interval)}\n{found.items:,} items",
        strong=differs,
    )


def heat_map(redacted: RedactedAnalysis) -> Iterator[Block]:
    analysis = redacted.analysis
    if not redacted.everyone:
        return
    yield Paragraph(
        "Each cell is Pearson’s r between a group’s mean rating of each item and the column’s "
        "label or score, with its 95% interval and p. The deeper the blue, the closer they are; "
        f"orange is below zero. * marks p < {analysis.p_for_r:.3g}, and ▲ and ▼ a category’s "
        "highest and lowest. Groups rated different items, and a small group’s r is lower for its "
        "size alone: the like-for-like comparison allows for both."
    )
    targets = [target.name for target in analysis.targets]
    for category, groups in _blocks(redacted):
        marks = {target: extremes(groups, target) for target in targets}
        rows = [
            [
                Cell(name(group.name), _counts(group)),
                _alpha(group),
                *(_cell(analysis, group, target, marks[target]) for target in targets),
            ]
            for group in groups
        ]
        yield Table(name(category), ["GroupResult", "α", *map(name, targets)], rows, even=True)


def shifts(redacted: RedactedAnalysis) -> Iterator[Block]:
    runs = [target.name for target in redacted.analysis.targets if target.predicted]
    if len(runs) < 2 or not redacted.everyone:
        return
    first, *others = runs
    yield Paragraph(
        f"How far r moves from {quoted(first)} to each other run, on the items that both "
        "labelled, with a paired 95% interval. About one interval in twenty leaves out zero by "
        "chance alone."
    )
    for category, groups in _blocks(redacted):
        rows = [
            [Cell(name(group.name)), *(_shift(group.alignments[run]) for run in others)]
            for group in groups
        ]
        yield Table(name(category), ["GroupResult", *map(name, others)], rows, even=True)


def _blocks(redacted: RedactedAnalysis) -> list[tuple[str, Sequence[GroupResult]]]:
    named = [("All annotators", redacted.everyone), *redacted.analysis.categories.items()]
    return [(category, groups) for category, groups in named if groups]


def _counts(group: GroupResult) -> str:
    panel = group.panel
    return f"{group.people:,} people\n{len(panel.item):,} ratings\n{len(panel.items):,} items"


def _alpha(group: GroupResult) -> Cell:
    if isinstance(group.alpha, Undefined):
        return Cell(UNDEFINED, group.alpha.reason)
    return Cell(two_places(group.alpha))


def _cell(
    analysis: Analysis, group: GroupResult, target: str, marks: tuple[set[str], set[str]]
) -> Cell:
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
    if isinstance(shift := alignment.shift, CorrelationShift):
        moved = two_places(shift.difference, signed=True)
        return Cell(moved, between(shift.interval), heat=max(-1, min(shift.difference, 1)))
    return Cell(UNDEFINED, shift.reason if shift else "", shaded=True)


_ITEMS_A_GROUP = 5
_MIN_RATINGS = 2  # So that no one person's rating is shown.
_SMALLEST_GAP = 0.2
_MAX_TEXT_LENGTH = 600


def disagreements(result: PositionalityResult, redacted: RedactedAnalysis) -> Iterator[Block]:
    """With the first target that varies: by convention, the labels."""
    varying = (
        target for target in redacted.analysis.targets if target.missing < len(target.values)
    )
    target = next(
        (target for target in varying if np.nanmin(target.values) < np.nanmax(target.values)), None
    )
    if target is None or not redacted.everyone:
        return
    rated = _ends(redacted.everyone[0].panel.value, result.value_map)
    expected, stretched = target.values, ""
    if not set(expected[~np.isnan(expected)].tolist()) <= set(result.provenance.label_points):
        expected = np.interp(target.values, _ends(target.values, target.value_map), rated)
        stretched = (
            f", once that is stretched to the ratings’ range of {rated[0]:g} to {rated[1]:g}"
        )
    yield Paragraph(
        f"The items on which a group’s mean is furthest from {quoted(target.name)}{stretched}. "
        "An item needs "
        f"{_MIN_RATINGS} ratings from the group, and those with more come sooner. The texts "
        "are quoted as they are, and may be offensive."
    )
    categories = {
        category: groups for category, groups in redacted.analysis.categories.items() if groups
    }
    for category, groups in (categories or {"All annotators": redacted.everyone}).items():
        blocks: list[Block] = []
        for group in groups:
            rows = _furthest(group, expected, _SMALLEST_GAP * (rated[1] - rated[0]))
            quotes: list[Block] = [_quote(result, group, target, row) for row in rows]
            nothing = Paragraph("No item with enough ratings is far from it.")
            blocks += [Heading(name(group.name)), *(quotes or [nothing])]
        yield Fold(name(category), blocks)


def _ends(values: Floats, value_map: ValueMap) -> tuple[float, float]:
    points = list(value_map.numbers.values()) or values
    return float(np.nanmin(points)), float(np.nanmax(points))


def _furthest(group: GroupResult, expected: Floats, least: float) -> list[int]:
    panel = group.panel
    gap = np.abs(panel.means - expected[panel.items])
    rows = np.flatnonzero((gap > least) & (panel.counts >= _MIN_RATINGS))
    # As if one more rater had agreed with the label, so that two outliers do not outrank twenty.
    weight = gap[rows] * panel.counts[rows] / (panel.counts[rows] + 1)
    return [int(row) for row in rows[np.argsort(-weight, kind="stable")[:_ITEMS_A_GROUP]]]


def _quote(
    result: PositionalityResult, group: GroupResult, target: RatingTarget, row: int
) -> Quote:
    ratings, item = result.ratings, int(group.panel.items[row])
    # Markdown keeps only this line, so it must not hold a text that serves as its own id.
    has_id = ratings.positions.item != ratings.positions.text
    about = (
        f"{f'Item {name(ratings.item.values[item])}' if has_id else 'An item'}: "
        f"{name(target.name)} says {name(target.cells[item])}. The group’s mean is "
        f"{two_places(group.panel.means[row])}, from {group.panel.counts[row]:,} ratings."
    )
    return Quote(about, excerpt(ratings.texts[item], _MAX_TEXT_LENGTH) or None)


_MAX_NOTE_LENGTH = 5000


def data_statement(result: PositionalityResult, redacted: RedactedAnalysis) -> Iterator[Block]:
    provenance = result.provenance
    yield Heading("Who rated")
    yield Definitions([("Annotators", _workload(result)), *_demographics(result, redacted)])
    yield Heading("What they rated")
    collection = dict(provenance.collection)
    collection.setdefault("Sampling", "Not recorded. State it with --sampling.")
    yield _notes([*collection.items(), *_rows(result, redacted)])
    yield Heading("Design choices")
    if provenance.design_choices:
        yield Paragraph(f"As recorded in the task {quoted(provenance.task or '')}.")
        yield _notes(list(provenance.design_choices.items()))
    else:
        yield Paragraph(
            "None is recorded. Note who wrote the guidelines, who labelled the pool and how their "
            "disagreements were settled in the task’s design_choices."
        )


def method(result: PositionalityResult) -> Iterator[Block]:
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
            (
                "α",
                f"Krippendorff’s α ({settings.level}): how far a group’s members agree with each "
                "other. 1 is fully, and 0 no more than by chance.",
            ),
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


def _workload(result: PositionalityResult) -> str:
    ratings = result.ratings
    return (
        f"{len(ratings.annotator.values):,}. At the median, one gave "
        f"{counted(round(np.median(np.bincount(ratings.annotator.codes))), 'rating')} and an item "
        f"got {round(np.median(np.bincount(ratings.item.codes))):,}."
    )


def _demographics(
    result: PositionalityResult, redacted: RedactedAnalysis
) -> Iterator[tuple[str, str]]:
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


def _rows(result: PositionalityResult, redacted: RedactedAnalysis) -> Iterator[tuple[str, str]]:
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


log = logging.getLogger(__name__)


def write_report(result: PositionalityResult, out: Path, *, min_annotators: int) -> Path:
    """`out` is the HTML file, whose path is returned, or a folder, which gets Markdown too."""
    # Not report.html, which in a run folder is taken.
    html = out if out.suffix.lower() in (".html", ".htm") else out / "positionality.html"
    page = _outline(result, min_annotators)
    _write(html, as_html(page))
    if html != out:
        _write(html.with_suffix(".md"), as_markdown(page))
    return html


def _write(path: Path, text: str) -> None:
    try:
        if may_hold_work(path):
            log.warning(f"{path} may hold your own work, so it is kept as {back_up(path)}.")
        with replacing(path) as scratch:
            scratch.write_bytes(text.encode())
        record_beside(path)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Choose another folder."
        ) from error


def _outline(result: PositionalityResult, min_annotators: int) -> Page:
    ratings, redacted = result.ratings, RedactedAnalysis(result.analysis, min_annotators)
    subtitle = [
        name(Path(ratings.table.source).name),
        counted(len(ratings.item.codes), "rating"),
        counted(len(ratings.item.values), "item"),
        counted(len(ratings.annotator.values), "annotator"),
    ]
    cautions = [*redacted.omissions(), *(result.cautions() if redacted.everyone else ())]
    return Page(
        title="Whose judgement the labels and models reflect",
        subtitle=" · ".join(subtitle),
        finding=finding(redacted),
        opening=[Cautions(cautions)],
        sections=[
            Section("How closely each group is followed", list(heat_map(redacted))),
            Section("Whether the choice of shots moves it", list(shifts(redacted))),
            Section("Groups compared like for like", list(like_for_like(redacted))),
            Section("Where a group most disagrees", list(disagreements(result, redacted))),
            Section("Data statement", list(data_statement(result, redacted))),
            Section("Method", list(method(result))),
        ],
    )


_MAX_DIFFERENCES = 10


def render_findings(result: PositionalityResult, width: int) -> Text:
    return terminal.joined(_lines(result, width))


def _lines(result: PositionalityResult, width: int) -> Iterator[str | Text]:
    analysis, ratings = result.analysis, result.ratings
    yield terminal.heading(
        f"{ratings.table.source}: {counted(len(ratings.item.codes), 'rating')} of "
        f"{counted(len(ratings.item.values), 'item')} by "
        f"{counted(len(ratings.annotator.values), 'annotator')}"
    )
    yield from terminal.paragraph("", result.columns_used, width)
    for names, mapping in result.mappings():
        yield from terminal.paragraph("", f"{names}: {mapping}", width)
    blocks = [("All", [analysis.everyone]), *analysis.categories.items()]
    for category, groups in blocks:
        if groups:
            yield from _category(analysis, category, groups, width)
    if analysis.comparisons:
        yield from ("", terminal.heading("Like for like"))
        sentences = differences(analysis, analysis.comparisons)
        if len(sentences) > _MAX_DIFFERENCES:
            more = len(sentences) - _MAX_DIFFERENCES
            sentences[_MAX_DIFFERENCES:] = [f"And {more:,} more, which --json lists."]
        for sentence in sentences or [no_difference(analysis.comparisons)]:
            yield from terminal.paragraph("", sentence, width)
    if shifts := list(_shifts(analysis)):
        yield from ("", terminal.heading("Between runs"))
        yield from (line for shift in shifts for line in terminal.paragraph("", shift, width))
    legend = (
        f"Cells hold r [95% interval]. * is p < {analysis.p_for_r:.3g} (Bonferroni). ▲ and ▼ are "
        "a category's highest and lowest. A small group's r is lower for its size alone, so "
        f"compare groups like for like. α is Krippendorff's, {analysis.options.level}."
    )
    yield from terminal.note_lines([legend, *result.cautions()], width)


def _category(
    analysis: Analysis, category: str, groups: Sequence[GroupResult], width: int
) -> Iterator[str]:
    marks = {target.name: extremes(groups, target.name) for target in analysis.targets}
    rows = [[category, "People", "Ratings", "Items", "α", *marks]]
    reasons: dict[tuple[str, str], list[str]] = {}
    for group in groups:
        counts = group.people, len(group.panel.item), len(group.panel.items)
        alpha = UNDEFINED if isinstance(group.alpha, Undefined) else two_places(group.alpha)
        rows.append([group.name, *(f"{count:,}" for count in counts), alpha])
        if isinstance(group.alpha, Undefined):
            reasons[group.name, group.alpha.reason] = ["α"]
        for target, alignment in group.alignments.items():
            if isinstance(found := alignment.correlation, PearsonCorrelation):
                high, low = (group.name in names for names in marks[target])
                signs = "*" * analysis.is_significant(alignment) + "▲" * high + "▼" * low
                interval = between(found.interval).replace(" to", ",")
                rows[-1].append(f"{two_places(found.r)}{signs:2} [{interval}]")
            else:
                rows[-1].append(UNDEFINED)
                if alignment.items or analysis.everyone.alignments[target].items:
                    reasons.setdefault((group.name, found.reason), []).append(target)
    yield from terminal.table(rows, width)
    for (group_name, reason), figures in reasons.items():
        yield from terminal.paragraph("  ", f"{group_name}, {', '.join(figures)}: {reason}.", width)


def _shifts(analysis: Analysis) -> Iterator[str]:
    """Opposite moves cancel out among all annotators, so the groups' largest are named too."""
    first = next((target.name for target in analysis.targets if target.predicted), None)
    for target, alignment in analysis.everyone.alignments.items():
        if not isinstance(overall := alignment.shift, CorrelationShift):
            continue
        yield f"From “{first}” to “{target}”, r moves by {_moved(overall)} for all annotators."
        moves = [
            (shift, f"“{group.name}” ({category})")
            for category, groups in analysis.categories.items()
            for group in groups
            if isinstance(shift := group.alignments[target].shift, CorrelationShift)
        ]
        moves.sort(key=lambda move: move[0].difference)
        if len(moves) > 1 and moves[0][0].difference < moves[-1][0].difference:
            low, high = (f"{_moved(shift)} for {whom}" for shift, whom in (moves[0], moves[-1]))
            yield f"Among the groups, its moves run from {low} to {high}."


def _moved(shift: CorrelationShift) -> str:
    return f"{two_places(shift.difference, signed=True)} (95% interval {between(shift.interval)})"
