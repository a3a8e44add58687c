"""The sections on a run's decisions: who made them, how sure they were, and who gets a review.

The reports on an evaluation and on live traffic share them. Each is empty for a run that has
nothing to show in it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from fairshot_core.stats.confidence import (
    ROWS_IN_A_BIN,
    SUREST,
    Calibration,
    CalibrationFinding,
    DecisionFigures,
    Decisions,
    GroupDecisions,
    ReviewGaps,
    Share,
)
from fairshot_evaluator.reports.document import (
    Block,
    DataTable,
    Definitions,
    Fold,
    Heading,
    LineChart,
    LineSeries,
    Paragraph,
    ReportSection,
    TableCell,
)
from fairshot_evaluator.reports.text import (
    UNDEFINED,
    between,
    counted,
    dollars,
    listed,
    name,
    percent,
    quoted,
)
from fairshot_evaluator.runs.results import Run

_Points: TypeAlias = Sequence[tuple[float, float]]

_ALL_ROWS = "All rows"
_SUREST = f"surest {SUREST:.0%}"
_MOST_LINES, _MOST_ROWS = 8, 30
_MOST_NARROW_COLUMNS = 3
_THIN_CELLS = (
    "A group with few kept rows of a label counts only in the bounds, so a smaller gap may just "
    "rest on fewer rows."
)
_INTERVALS = "The smaller figures are 95% intervals."
_FINDINGS = {
    CalibrationFinding.TOO_FEW: "too few rows",
    CalibrationFinding.NO_FAULT: "no fault found",
    CalibrationFinding.TOO_SURE: "too sure",
    CalibrationFinding.TOO_MODEST: "too modest",
    CalibrationFinding.UNEVEN: "off both ways",
}
_MEANINGS = {
    CalibrationFinding.TOO_FEW: "There are too few rows to judge the confidence.",
    CalibrationFinding.NO_FAULT: "Over all rows, the confidence shows no fault beyond chance.",
    CalibrationFinding.TOO_SURE: "It is too sure: it is right less often than it says.",
    CalibrationFinding.TOO_MODEST: "It is too modest: it is right more often than it says.",
    CalibrationFinding.UNEVEN: "It is too sure of some decisions, and too modest about others.",
}
_WHOLE_SET = "Here a decision is right only if all of its labels are: no miss and no false flag."


def decision_sections(run: Run, whose: str = "") -> list[ReportSection]:
    """Give the sections of a run, with `whose` in their titles if it is one of several."""
    if (decisions := run.figures.decisions) is None:
        return []
    whole = [Paragraph(_WHOLE_SET)] * run.figures.multi_label
    sections = [
        ReportSection(f"Calls to the backend{whose}", list(_backend_calls(run, decisions))),
        ReportSection(f"The confidence{whose}", list(reliability(decisions))),
        ReportSection(
            f"Unsure decisions{whose}",
            [*_marked(decisions, run.settings.get("unsure_below")), *choosing(decisions)],
        ),
    ]
    return [replace(own, blocks=[*whole, *own.blocks]) if own.blocks else own for own in sections]


def reliability(decisions: Decisions) -> Iterator[Block]:
    """Say whether the confidence can be believed, over all rows and in each group."""
    if (calibration := decisions.overall.calibration) is None:
        return
    whole = calibration.whole
    sentences = [
        _MEANINGS[calibration.finding],
        f"On average it was {percent(whole.confidence)}% sure, and {percent(whole.right.value)}% "
        f"right. The calibration error is {percent(calibration.error)} points, where chance alone "
        f"would give about {percent(calibration.noise_floor)}.",
        *_faulty_groups(decisions),
    ]
    if unknown := decisions.overall.rows - whole.right.rows:
        sentences.append(f"Left out: {counted(unknown, 'row')} with no decision or no confidence.")
    yield Paragraph(" ".join(sentences))
    series, cut = _series(decisions, _reliability_curve)
    yield LineChart(
        title="How often it is right, against how sure it is",
        x_title="Confidence (%)",
        y_title="Right (%)",
        series=series,
        diagonal="Right as often as it says",
        note=(
            f"Below the diagonal it is too sure. A point is a bin of at least {ROWS_IN_A_BIN} "
            f"rows, so a small group has few points or none. {cut}"
        ).strip(),
        table=DataTable.plain(
            ["Mean confidence", "Right", "95% interval"],
            (
                [percent(part.confidence), percent(part.right.value), between(part.right.interval)]
                for part in calibration.curve
            ),
            f"All rows, in {counted(len(calibration.curve), 'bin')} of equal size (%)",
        ),
    )
    yield from _by_group(
        decisions,
        "Calibration",
        ["Mean confidence", "Right", "Calibration error", "Finding"],
        lambda figures: _calibration_cells(figures.calibration),
        f"A group has one bin for each {ROWS_IN_A_BIN} rows, so compare its error with that of "
        "chance, and not with another group’s. A fault is named only if chance is unlikely to "
        "cause it in any group. “No fault found” does not rule out one within the interval.",
    )


def choosing(decisions: Decisions) -> Iterator[Block]:
    """Show what each value of `unsure_below` would do, and to whom."""
    overall = decisions.overall
    if overall.surest is None:
        return
    thresholds = _distinct_thresholds(overall)
    yield Heading("Choosing unsure_below")
    yield Paragraph(
        f"The {_SUREST} of the decisions are {_estimate(overall.surest, 'right')}, against "
        f"{percent(overall.reviews[0].right_when_kept.count / overall.rows)}% of all rows. A "
        "higher unsure_below keeps fewer and surer decisions, and sends the rest to a person. Take "
        "the lowest value at which the kept ones are right often enough, and look at who is sent."
    )
    series, cut = _series(decisions, lambda figures: figures.coverage)
    attribute, first = next(iter(decisions.attributes.items()), ("", None))
    columns = ["unsure_below", "Marked unsure", "Right when kept"]
    note = _INTERVALS
    if first:
        columns += [f"Most marked, by {name(attribute)}", "Gap in recall when kept"]
        note += " The gap is in points, over bounds on its true size. " + _THIN_CELLS
    rows = []
    for least in thresholds:
        review = overall.reviews[least]
        cells = [
            _threshold_cell(least),
            share_cell(review.unsure),
            share_cell(review.right_when_kept),
        ]
        rows.append([*cells, *(_group_effects(first, least) if first else [])])
    yield LineChart(
        title="Accuracy against coverage",
        x_title="Decisions kept, the surest first (%)",
        y_title="Right when kept (%)",
        series=series,
        note=f"Each line ranks its own rows. {cut}".strip() if first else "",
        table=DataTable("What each value would do (%)", columns, rows, note, cards=bool(first)),
    )
    marking = thresholds[1:]
    by_group = _by_group(
        decisions,
        "Marked unsure at each value",
        [f"{least:g}" for least in marking],
        lambda figures: [share_cell(figures.reviews[least].unsure) for least in marking],
        _INTERVALS,
    )
    if marking and first:
        yield Fold(
            "Who would be marked unsure, and the surest of each group",
            [*by_group, *_surest(decisions)],
        )


def gaps_when_kept(decisions: Decisions) -> Iterator[Paragraph]:
    """Say for each attribute who was marked unsure most, and what gap the kept decisions have."""
    for attribute, split in decisions.attributes.items():
        by = f"By {name(attribute)}: " * (len(decisions.attributes) > 1)
        if None in split.gaps and (sentences := [*_who_is_marked(split), *_gap_when_kept(split)]):
            yield Paragraph(by + " ".join(sentences))


def share_cell(share: Share | None) -> TableCell:
    """Write a share in percent, over its interval."""
    if share is None or share.value is None:
        return TableCell(UNDEFINED)
    return TableCell(percent(share.value), between(share.interval), bar=share.value)


def savings(run: Run) -> str:
    """Say what the calls that the pool model spared would have taken. It is empty without any."""
    if (spared := run.savings) is None:
        return ""
    saved = [counted(spared.calls, "call")]
    if spared.prompt_tokens:
        tokens = spared.prompt_tokens + (spared.completion_tokens or 0)
        saved.append(f"about {counted(tokens, 'token')}")
    if spared.cost:
        saved.append(f"about {dollars(spared.cost)}")
    basis = ", going by the mean of the calls that were made" * (len(saved) > 1)
    return f"{listed(saved)}{basis}"


def _backend_calls(run: Run, decisions: Decisions) -> Iterator[Block]:
    asked, alone = decisions.overall.asked, decisions.overall.right_when_unasked
    if asked is None or alone is None or not alone.rows:
        return
    if not asked.count:
        yield Paragraph("The pool model answered every row alone, and no backend was called.")
        return
    sentences = [
        f"The backend was asked about {asked.count:,} of {counted(asked.rows, 'row')} "
        f"({percent(asked.value)}%). The pool model answered the rest alone, and was "
        f"{_estimate(alone, 'right')} on those."
    ]
    if saved := savings(run):
        sentences.append(f"That saved {saved}.")
    if spot_check := run.task.get("settings", {}).get("spot_check"):
        sentences.append(
            f"In live traffic, spot checks send {100 * spot_check:g}% of the pool model’s answers "
            "to the backend too."
        )
    yield Paragraph(" ".join(sentences))
    if promise := (run.task.get("cascade") or {}).get("promise"):
        yield Definitions([("The cascade’s promise", promise)])
    yield from _by_group(
        decisions,
        "Calls",
        ["Sent to the backend", "Pool model right on the rest"],
        lambda figures: [share_cell(figures.asked), share_cell(figures.right_when_unasked)],
        _INTERVALS,
    )


def _marked(decisions: Decisions, unsure_below: float | None) -> Iterator[Block]:
    """Say who the run itself marked unsure, and what that leaves."""
    if (review := decisions.overall.reviews.get(None)) is None:
        if unsure_below:
            yield Paragraph(f"At unsure_below = {unsure_below:g}, no decision was marked unsure.")
        return
    unsure, kept = review.unsure, review.right_when_kept
    left = f"The {kept.rows:,} that were kept are {_estimate(kept, 'right')}."
    yield Paragraph(
        (f"At unsure_below = {unsure_below:g}, " if unsure_below else "")
        + f"{unsure.count:,} of {counted(unsure.rows, 'row')} ({percent(unsure.value)}%) were "
        f"marked unsure. {left if kept.rows else 'None was kept.'} The rest of this report scores "
        "an unsure decision by its label, like any other."
    )
    yield from gaps_when_kept(decisions)
    yield from _by_group(
        decisions,
        "Unsure decisions",
        ["Marked unsure", "Right when kept"],
        lambda figures: [
            share_cell(figures.reviews[None].unsure),
            share_cell(figures.reviews[None].right_when_kept),
        ],
        _INTERVALS,
    )


def _who_is_marked(split: GroupDecisions) -> Iterator[str]:
    gaps = split.gaps[None]
    if (gap := gaps.unsure) is None or not gap.size or gaps.unsure_bounds is None:
        return
    most, least = (
        f"{percent(split.groups[group].reviews[None].unsure.value)}% for {quoted(group)}"
        for group in (gap.highest, gap.lowest)
    )
    proven = gaps.unsure_bounds[0] > 0
    yield (
        f"The share that is marked unsure runs from {least} to {most}, "
        f"{'a difference beyond chance' if proven else 'a difference that chance could explain'}."
    )


def _gap_when_kept(split: GroupDecisions) -> Iterator[str]:
    before, after = split.gaps[0], split.gaps[None]
    if after.recall_bounds is None or before.recall_bounds is None:
        return
    yield (
        f"Among the kept decisions, the largest gap in recall is {_describe_gap(after)}. With "
        f"none marked it is {_describe_gap(before)}."
    )
    if after.recall and before.recall and after.recall.size < before.recall.size:
        yield _THIN_CELLS


def _describe_gap(gaps: ReviewGaps) -> str:
    bounds = between(gaps.recall_bounds)
    if (gap := gaps.recall) is None:
        return f"{bounds} points, with too few rows to say more"
    where = f", on {quoted(gap.label)}, with {quoted(gap.lowest)} behind" * bool(gap.size)
    return f"{percent(gap.size)} points{where} (95% bounds {bounds})"


def _faulty_groups(decisions: Decisions) -> Iterator[str]:
    for attribute, split in decisions.attributes.items():
        by = f" by {name(attribute)}" * (len(decisions.attributes) > 1)
        for finding in (finding for finding in CalibrationFinding if finding.is_fault):
            if groups := [
                quoted(group)
                for group, figures in split.groups.items()
                if figures.calibration and figures.calibration.finding is finding
            ]:
                yield f"For {listed(groups, most=5)}{by} it is {_FINDINGS[finding]}."


def _reliability_curve(figures: DecisionFigures) -> _Points:
    curve = figures.calibration.curve if figures.calibration else ()
    return [
        (part.confidence, part.right.count / part.right.rows)
        for part in curve
        if part.right.rows >= ROWS_IN_A_BIN
    ]


def _calibration_cells(calibration: Calibration | None) -> list[TableCell]:
    if calibration is None:
        return [TableCell(UNDEFINED)] * 4
    finding = calibration.finding
    error = TableCell(
        percent(calibration.error),
        f"by chance {percent(calibration.noise_floor)}\n{counted(calibration.bins, 'bin')}",
    )
    return [
        TableCell(percent(calibration.whole.confidence)),
        share_cell(calibration.whole.right),
        TableCell(UNDEFINED) if finding is CalibrationFinding.TOO_FEW else error,
        TableCell(_FINDINGS[finding].capitalize(), strong=finding.is_fault),
    ]


def _distinct_thresholds(overall: DecisionFigures) -> list[float]:
    """List the values of `unsure_below` that each mark more rows than the one before."""
    by_count: dict[float, float] = {}
    for least, review in overall.reviews.items():
        if least is not None and (review.right_when_kept.rows or not least):
            by_count.setdefault(review.unsure.count, least)
    return list(by_count.values())


def _threshold_cell(least: float) -> TableCell:
    return TableCell(f"Below {least:g}" if least else "Off")


def _group_effects(split: GroupDecisions, least: float) -> list[TableCell]:
    gaps, most = split.gaps[least], TableCell(UNDEFINED)
    if gaps.unsure and gaps.unsure.size:
        share = split.groups[gaps.unsure.highest].reviews[least].unsure
        most = TableCell(
            percent(share.value), f"{between(share.interval)}\n{name(gaps.unsure.highest)}"
        )
    size = gaps.recall.size if gaps.recall else None
    return [most, TableCell(percent(size), between(gaps.recall_bounds))]


def _surest(decisions: Decisions) -> Iterator[DataTable]:
    return _by_group(
        decisions,
        f"The {_SUREST}",
        ["Right"],
        lambda figures: [share_cell(figures.surest)],
        _INTERVALS,
    )


def _estimate(share: Share, what: str) -> str:
    return f"{percent(share.value)}% {what} (95% interval {between(share.interval)})"


def _largest(split: GroupDecisions, most: int) -> dict[str, DecisionFigures]:
    """Keep the `most` largest groups, and before them any whose confidence is at fault."""

    def rank(group: str) -> tuple[bool, int]:
        figures = split.groups[group]
        return bool(figures.calibration and figures.calibration.finding.is_fault), figures.rows

    kept = set(sorted(split.groups, key=rank, reverse=True)[:most])
    return {group: figures for group, figures in split.groups.items() if group in kept}


def _series(
    decisions: Decisions, points: Callable[[DecisionFigures], _Points]
) -> tuple[list[LineSeries], str]:
    """Give a line for all rows and for the first attribute's groups, and say if any is left out."""
    series, cut = [LineSeries(_ALL_ROWS, points(decisions.overall), strong=True)], ""
    if split := next(iter(decisions.attributes.values()), None):
        shown = _largest(split, _MOST_LINES)
        series += [LineSeries(name(group), points(figures)) for group, figures in shown.items()]
        if len(shown) < len(split.groups):
            cut = f"Only {len(shown)} of {len(split.groups):,} groups are drawn."
    return [line for line in series if line.points], cut


def _by_group(
    decisions: Decisions,
    title: str,
    columns: Sequence[str],
    cells: Callable[[DecisionFigures], Sequence[TableCell]],
    note: str,
) -> Iterator[DataTable]:
    """Give a table for each attribute, with a row for each group and a last one for all rows."""
    for attribute, split in decisions.attributes.items():
        shown = _largest(split, _MOST_ROWS)
        rows = [
            [TableCell(name(group), counted(figures.rows, "row")), *cells(figures)]
            for group, figures in [*shown.items(), (_ALL_ROWS, decisions.overall)]
        ]
        cut = f"Showing {len(shown)} of {len(split.groups):,} groups (--json has all). "
        yield DataTable(
            f"{title}, by {name(attribute)} (%)",
            ["Group", *columns],
            rows,
            cut * (len(shown) < len(split.groups)) + note,
            cards=len(columns) > _MOST_NARROW_COLUMNS,
        )
