"""The report on an audit: its headline, its cautions, and its tables of selection and feedback."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from fairshot_core.derived import NO_DEMOGRAPHIC
from fairshot_core.headline import AttributeEvidence, Evidence, Headline, headline, of_100, texts_of
from fairshot_core.stats import Verdict
from fairshot_core.stats.bootstrap import holding
from fairshot_core.stats.confidence import Share
from fairshot_core.stats.feedback import NEARLY_ALL, Basis
from fairshot_core.stats.selection import SMALL_SHARE, Selection, SelectionRate
from fairshot_evaluator.audit.measurement import (
    FOUR_FIFTHS,
    Audit,
    AuditPart,
    AuditScope,
    Impact,
    lowest_impact,
)
from fairshot_evaluator.audit.traffic import FeedbackCounts, FeedbackCoverage, Origins, minute
from fairshot_evaluator.reports.decisions import choosing, gaps_when_kept, reliability, share_cell
from fairshot_evaluator.reports.document import (
    Block,
    DataTable,
    Document,
    Fold,
    InTerminal,
    Paragraph,
    ReportSection,
    TableCell,
)
from fairshot_evaluator.reports.finding import SetupRuns
from fairshot_evaluator.reports.sections import (
    ERROR_RATES,
    by_group,
    by_label,
    key_figures,
    run_notes,
)
from fairshot_evaluator.reports.text import (
    UNDEFINED,
    between,
    counted,
    listed,
    name,
    percent,
    quoted,
    ratio,
)
from fairshot_evaluator.reports.wording import strays_note, verdict_name

_NO_LEGAL_CLAIM = (
    "These are measurements. They are not an independent audit, and do not show compliance with "
    "any law."
)
_ABOUT_SELECTION = (
    "These tables cover every prediction, with or without feedback, so a person who was classified "
    "twice counts twice. Each selection rate comes with its 95% interval, and each impact ratio "
    "with 95% bounds that hold for its whole table at once."
)
_MOST_ROWS = 60
_DIFFERENT_TRAFFIC = (
    "A set-up is a pool, settings and a model, and is named by when it first served. Set-ups saw "
    "different texts, so a difference between them need not come from the set-up. To compare them "
    "on the same texts, use “fairshot eval”."
)
_MOST_SETUPS, _MOST_COMPARED = 12, 4
_MOST_OPEN_LABELS, _MOST_LABELS = 2, 20
_MOST_LABELS_IN_TERMINAL = 8
_ORIGINS = {
    "from_pool": ("Pool model alone", "The pool model gave {} with no call to the backend."),
    "filled_in": ("Filled in", "The pool model filled in {} where the backend gave none."),
    "unsure": ("Marked unsure", "The proxy marked {} unsure."),
}
_CONFIDENCE_UNJUDGED = (
    "Whether the confidence can be believed was not measured. That takes feedback on nearly all "
    "predictions, or on a random sample, which “fairshot review” draws."
)


def audit_report(audit: Audit) -> Document:
    """Build the report. The terminal gets the main tables of the whole period's traffic."""
    scope, whole = audit.scope, audit.whole
    figures = whole.run.figures
    labels = list(by_label(figures)) if figures.n else []
    coverage = list(_coverage_tables(whole.coverage, scope)) if whole.predictions else []
    has_groups = any(groups.cells for groups in figures.attributes.values())
    by_group_sections = [
        ReportSection("Recall by group", list(_recall(whole, terminal=True))),
        ReportSection(
            "Selection rates and impact ratios",
            [*_selection_summary(whole, scope), *_selection(whole, scope, terminal=True)],
        ),
    ]
    return Document(
        title=f"Fairshot audit of {quoted(scope.task)}",
        terminal_title=f"Audit of {scope.task}",
        subtitle=_subtitle(audit),
        headline=_headline(audit),
        opening=[key_figures(SetupRuns(scope.task, [whole.run]))] if figures.n else [],
        notes=_notes(audit),
        sections=[
            *(by_group_sections[::-1] if scope.favourable else by_group_sections),
            ReportSection("Precision and recall by label", _mark(labels, not has_groups)),
            ReportSection(
                "Labels from the pool, and unsure ones", _mark(list(_origins(whole)), True)
            ),
            ReportSection("The confidence", list(_confidence(whole))),
            ReportSection("Which predictions have feedback", _mark(coverage, figures.n > 0)),
            ReportSection("The set-ups side by side", list(_setups(audit))),
        ],
    )


def _ratio_bounds(bounds: tuple[float, float] | None) -> str:
    return "" if bounds is None else f"{ratio(bounds[0])} to {ratio(bounds[1])}"


def _headline(audit: Audit) -> Headline:
    """Lead with mistakes, unless who gets the favourable label is the graver or the only news."""
    scope, whole = audit.scope, audit.whole
    evidence = _evidence(whole, scope)
    impacts = [each for each in _impacts(whole, scope) if scope.favourable and not each.doubtful]
    below = [impact for impact in impacts if impact.bounds[1] < FOUR_FIFTHS]
    if impacts and (not evidence.texts or (below and not evidence.shows_a_gap)):
        said = _selection_headline(lowest_impact(below or impacts), impacts, evidence)
        return said._replace(certainty=f"{said.certainty[:-1]}{_left_aside(whole, scope)}.")
    said = headline(evidence)
    if below:
        rate = (lowest := lowest_impact(below)).selected
        also = f"{texts_of(lowest.attribute, rate.category.group)} also get {quoted(lowest.label)}"
        said = said._replace(certainty=f"{said.certainty[:-1]}; {also} clearly less often.")
    return said


def _impacts(part: AuditPart, scope: AuditScope) -> list[Impact]:
    """The ratios that are put in words. A derived group's must not hide those of people."""
    every = list(part.impacts())
    return [impact for impact in every if impact.attribute not in scope.derived] or every


def _left_aside(part: AuditPart, scope: AuditScope) -> str:
    aside = len(_impacts(part, scope)) < len(list(part.impacts()))
    return f"; the ratios by {listed(scope.derived)} are in the tables only" if aside else ""


def _evidence(part: AuditPart, scope: AuditScope) -> Evidence:
    evidence, total = Evidence.of(part.run.figures, scope.task), part.coverage.total
    judged = {attribute.name: attribute for attribute in evidence.attributes}
    for attribute, groups in part.coverage.by_group.items():
        figures = part.run.figures.attributes[attribute]
        own = judged.get(attribute) or AttributeEvidence(attribute, figures.assessment, ())
        judged[attribute] = replace(own, unlabelled=list(filter(None, groups)))
    return replace(
        evidence,
        attributes=[attribute for attribute in judged.values() if attribute.groups],
        failed=0,
        predictions=part.predictions,
        typical=scope.sampled_only
        or scope.representative
        or total.with_feedback == total.sampled
        or total.with_feedback >= NEARLY_ALL * total.predictions,
    )


def _selection_headline(lowest: Impact, impacts: Sequence[Impact], evidence: Evidence) -> Headline:
    table = [impact for impact in impacts if impact.attribute == lowest.attribute]
    low, high = lowest.selected, max(table, key=lambda impact: impact.ratio).selected
    whose, label = texts_of(lowest.attribute, low.category.group), quoted(lowest.label)
    rates = (
        f"{of_100(low.rate)} of 100 {whose} get it, against {of_100(high.rate)} of 100 "
        f"{texts_of(lowest.attribute, high.category.group)}"
    )
    if low.rate == high.rate:
        rates = f"{of_100(low.rate)} of 100 texts get it in each"
    counts = " against ".join(f"{own.selected:,} of {own.category.rows:,}" for own in (low, high))
    line = "four fifths of the highest rate"
    step = f"Label a random sample, which {evidence.command('review')} draws, to see whether "
    if lowest.bounds[1] < FOUR_FIFTHS:
        lead = f"The label {label} goes less often to some"
        sure = f"That is more than chance ({counts}): with 95% confidence it is under {line}"
        step += "the decisions behind it are right."
        if evidence.verdict is Verdict.WITHIN_TOLERANCE:
            step = "Mistakes are about even, so ask whether the rules or the texts explain it."
    else:
        lead = f"No group is shown to get {label} much less often"
        sure = f"There are too few texts ({counts}) to tell whether every group reaches {line}"
        if all(impact.bounds[0] >= FOUR_FIFTHS for impact in impacts):
            sure = f"With 95% confidence, every group that could be compared reaches {line}"
        step += "mistakes fall on some groups more."
    own, theirs = low.rate_when_answered, high.rate_when_answered or 0
    if own is None or (low.category.unanswered and 2 * (theirs - own) < high.rate - low.rate):
        rates += ", mostly because calls failed or were filtered"
        step = "Find out in the proxy’s log why those calls got no answer."
    return Headline(f"{lead}: {rates}.", f"{sure}.", step)


def _selection_summary(part: AuditPart, scope: AuditScope) -> Iterator[Block]:
    if part.selection:
        yield InTerminal(
            [Paragraph(_selection_finding(part, scope) + _unanswered_note(part, scope))]
        )


def _notes(audit: Audit) -> list[str]:
    scope, whole = audit.scope, audit.whole
    notes = [
        *_feedback_cautions(whole, scope),
        *_stray_cautions(whole),
        *_traffic_cautions(whole),
        *[NO_DEMOGRAPHIC] * bool(scope.derived),
        _NO_LEGAL_CLAIM,
    ]
    if scope.kept_since and scope.kept_since > scope.period.since:
        expired = minute(scope.kept_since)
        notes.insert(0, f"By the task’s retention, what came before {expired} UTC has expired.")
    return notes


def _selection_finding(part: AuditPart, scope: AuditScope) -> str:
    if not scope.favourable:
        return "No favourable label was named, so selection rates are given for every label."
    if not (impacts := _impacts(part, scope)):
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
        f"(95% bounds {_ratio_bounds(lowest.bounds)})"
    )
    aside = _left_aside(part, scope)
    if below := [whose(impact) for impact in impacts if impact.bounds[1] < FOUR_FIFTHS]:
        return f"{sentence}; the ratio is clearly below four fifths for {listed(below)}{aside}."
    if all(impact.bounds[0] >= FOUR_FIFTHS for impact in impacts if not impact.doubtful):
        small = any(
            category.small for table in part.selection.values() for category in table.categories
        )
        left_out = (small and scope.exclude_small) or any(impact.doubtful for impact in impacts)
        but = ", but small categories were left out" * left_out
        return f"{sentence}; every ratio is clearly at or above four fifths{but}{aside}."
    unsettled = "these predictions cannot tell whether a true ratio is below four fifths"
    return f"{sentence}; {unsettled}{aside}."


def _unanswered_note(part: AuditPart, scope: AuditScope) -> str:
    """Say what the lowest impact ratio owes to failed and filtered calls."""
    if not (scope.favourable and (impacts := _impacts(part, scope))):
        return ""
    lowest = lowest_impact(impacts)
    same_table = [impact.selected for impact in impacts if impact.attribute == lowest.attribute]
    own = lowest.selected.rate_when_answered
    if not any(rate.category.unanswered for rate in same_table):
        return ""
    if own is None:
        return " Every call in that category failed or was filtered."
    best = max(rate.rate_when_answered or 0 for rate in same_table)
    return f" Without failed and filtered calls that ratio is {ratio(own / best)}."


def _stray_cautions(part: AuditPart) -> Iterator[str]:
    for attribute in part.coverage.by_group:
        by = f"By {name(attribute)}: " * (len(part.selection) > 1)
        groups = part.run.figures.attributes[attribute]
        categories = part.selection[attribute].categories
        if not (
            strays := {category.group: category.rows for category in categories if category.stray}
        ):
            continue
        if strays.keys() == groups.assessment.strays.keys():
            yield f"{by}{strays_note(groups, quoted)}"
            continue
        named = [f"{quoted(group)} ({counted(n, 'prediction')})" for group, n in strays.items()]
        yield f"{by}Too small to judge, and perhaps mistyped: {listed(named, most=6)}."


def _selection_notes(selection: Selection, label: str, scope: AuditScope) -> Iterator[str]:
    blank = sorted(selection.categories, key=lambda category: -category.no_label / category.rows)
    if shares := [
        f"{category.no_label:,} in {quoted(category.group)}"
        for category in blank
        if category.no_label
    ]:
        what = "Not decided" if scope.multi_label else "Given no label"
        yield f"{what}: {listed(shares, most=4)}."
    if shares := [
        f"{category.unanswered:,} in {quoted(category.group)}"
        for category in blank
        if category.unanswered
    ]:
        yield f"Failed or filtered calls among those: {listed(shares, most=4)}."
    if any(category.small for category in selection.categories):
        yield (
            f"* A small category: under {SMALL_SHARE:.0%} of the predictions, or fewer than "
            f"{scope.scoring.min_support}{'. Left out of the ratios' * scope.exclude_small}."
        )
    compared = [rate for rate in selection.labels[label] if rate.impact_ratio is not None]
    lucky = [
        quoted(rate.category.group) for rate in selection.labels[label] if rate.impact_ratio is None
    ]
    if compared and lucky and not scope.exclude_small:
        yield f"The rate of {listed(lucky)} rests on too few predictions to be the reference."
    highest = [rate.category for rate in selection.labels[label] if rate.impact_ratio == 1]
    if highest and all(category.small for category in highest):
        yield (
            f"The highest rate for {quoted(label)} is a small category’s, and every ratio rests on "
            "it. --exclude-small compares the others alone."
        )


def _traffic_cautions(part: AuditPart) -> Iterator[str]:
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
        unread = "could not be read" if part.run.figures.multi_label else "named no label"
        yield (
            f"Failed calls: {part.errors:,}. Blocked by a content filter: {part.filtered:,}. "
            f"Answers that {unread}: {part.unparsed:,}. All count as not selected, and with "
            "feedback as misses. The verdict and its bounds leave the failed calls out."
        )
    if repeats := part.predictions - part.distinct_texts:
        yield (
            f"Repeats of an earlier text: {repeats:,} of {part.predictions:,} predictions. "
            "Selection rates count every prediction, with wider intervals for the repeats. Recall "
            "and F1 count a text once for each group."
        )


def _feedback_cautions(part: AuditPart, scope: AuditScope) -> Iterator[str]:
    """Say how far recall can be trusted, given which predictions got feedback."""
    total = part.coverage.total
    if part.skipped:
        yield (
            f"Reviewers skipped {counted(part.skipped, 'text')} of the random sample, and labelled "
            f"{total.sampled:,}. Skipped texts tend to be hard, so recall may look too high."
        )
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
            f"{rests}, all from random samples. Where those are drawn for each group, figures "
            "over all groups, such as macro-F1, weigh small groups more than the traffic does."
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
        sampled = [
            quoted(group) for group, basis in part.bases[attribute].items() if basis is Basis.SAMPLE
        ]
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


def _against_samples(total: FeedbackCounts) -> str:
    if not total.sampled:
        return "“fairshot review” draws a random sample to label."
    others = (total.wrong - total.sampled_wrong) / (total.with_feedback - total.sampled)
    return (
        f"Here {percent(others)}% of that feedback reports a mistake, against "
        f"{percent(total.sampled_wrong / total.sampled)}% of the {total.sampled:,} sampled. "
        "--sampled counts only the samples."
    )


def _setup_name(setup: str, scope: AuditScope) -> str:
    """Name a set-up. A long model’s name is shortened, and leaves the date whole."""
    return ", ".join(map(name, scope.setup_name(setup).split(", ")))


def _describe_setup(part: AuditPart) -> str:
    """Name a set-up's strategy and backend, with any that stood in for them."""
    strategies, backends = (
        listed(list(map(name, names))) for names in (part.strategies, part.backends)
    )
    return f"{strategies} on {backends}"


def _subtitle(audit: Audit) -> str:
    whole = audit.whole
    parts = [str(audit.scope.period), counted(whole.predictions, "prediction")]
    names = [_setup_name(setup, audit.scope) for setup in whole.setups]
    if len(names) == 1:
        parts.append(f"set-up {names[0]}")
    elif names:
        models = list(dict.fromkeys(each.partition(", ")[0] for each in names))
        parts.append(f"{counted(len(names), 'set-up')} of {listed(models, most=6)}")
    return " · ".join(parts)


def _selection_table(
    attribute: str, selection: Selection, label: str, scope: AuditScope
) -> DataTable:
    categories = selection.labels[label]
    largest = sorted(categories, key=lambda rate: -rate.category.rows)[:_MOST_ROWS]
    shown = {rate.category.group for rate in largest}
    notes = list(_selection_notes(selection, label, scope))
    if any(_is_marked(rate, scope) for rate in largest):
        notes.append("▼ Below four fifths.")
    if len(largest) < len(categories):
        notes.append(f"Showing the largest {len(shown)} of {len(categories):,} (selection.csv).")
    rows = [_selection_row(rate, scope) for rate in categories if rate.category.group in shown]
    unknown = [
        TableCell("(unknown)"),
        TableCell(f"{selection.unknown:,}"),
        *[TableCell(UNDEFINED)] * 3,
    ]
    return DataTable(
        f"Given {quoted(label)}, by {name(attribute)}",
        ["Category", "Predictions", "Selected", "Selection rate (%)", "Impact ratio"],
        [*rows, unknown],
        " ".join(notes),
    )


def _selection_row(rate: SelectionRate, scope: AuditScope) -> list[TableCell]:
    category, marked = rate.category, _is_marked(rate, scope)
    return [
        TableCell(name(category.group) + "*" * category.small),
        TableCell(f"{category.rows:,}"),
        TableCell(f"{rate.selected:,}"),
        TableCell(percent(rate.rate), between(rate.rate_ci), bar=rate.rate),
        TableCell(
            ratio(rate.impact_ratio) + " ▼" * marked,
            _ratio_bounds(rate.impact_ratio_bounds),
            strong=marked,
        ),
    ]


def _is_marked(rate: SelectionRate, scope: AuditScope) -> bool:
    """Tell whether to mark a ratio. Being given an unfavourable label less often is no harm."""
    ratio = rate.impact_ratio
    return bool(scope.favourable) and ratio is not None and ratio < FOUR_FIFTHS


def _coverage_tables(coverage: FeedbackCoverage, scope: AuditScope) -> Iterator[DataTable]:
    for attribute, groups in coverage.by_group.items():
        yield _coverage_table(name(attribute), "Group", groups, "(unknown)")
    undecided = "(not decided)" if scope.multi_label else "(no label)"
    yield _coverage_table("the label given", "Label", coverage.by_prediction, undecided)


def _coverage_table(
    by: str, corner: str, covered: Mapping[str | None, FeedbackCounts], nameless: str
) -> DataTable:
    shown = set(sorted(covered, key=lambda key: -covered[key].predictions)[:_MOST_ROWS])
    cut = f"Showing the largest {len(shown)} of {len(covered):,} (audit.json)."
    return DataTable(
        f"Feedback by {by}",
        [corner, "Predictions", "With feedback", "Share (%)", "From random samples"],
        [
            [
                TableCell(nameless if key is None else name(key)),
                TableCell(f"{counts.predictions:,}"),
                TableCell(f"{counts.with_feedback:,}"),
                TableCell(percent(counts.share), bar=counts.share),
                TableCell(f"{counts.sampled:,}"),
            ]
            for key, counts in covered.items()
            if key in shown
        ],
        cut if len(shown) < len(covered) else "",
    )


def _setup_tables(audit: Audit) -> Iterator[DataTable]:
    """Give a table of what the set-ups are, and then one of their gaps for each attribute."""
    columns = ["Set-up", "From and to (UTC)", "Predictions", "Macro-F1 (%)"]
    rows = [_setup_row(part, audit.scope) for part in audit.by_setup]
    yield DataTable("Each set-up", columns, rows, _DIFFERENT_TRAFFIC)
    for attribute in audit.whole.run.figures.attributes if audit.scope.attributes else ():
        columns = ["Set-up", "Largest gap in recall (points)", "Verdict", "Lowest impact ratio"]
        rows = [_fairness_row(part, attribute, audit.scope) for part in audit.by_setup]
        width = len(columns) - (not audit.scope.favourable)
        title = f"Each set-up, by {name(attribute)}"
        yield DataTable(title, columns[:width], [row[:width] for row in rows])
        yield from _live_change(audit, attribute)


def _live_change(audit: Audit, attribute: str) -> Iterator[DataTable]:
    """Give each group's share of right labels under the latest set-ups that have feedback."""
    judged = [part for part in audit.by_setup if part.run.figures.attributes[attribute].cells]
    if len(parts := judged[-_MOST_COMPARED:]) < 2:
        return

    def cell(part: AuditPart, group: str) -> TableCell:
        cells = [
            each for each in part.run.figures.attributes[attribute].totals if each.group == group
        ]
        right = Share(sum(each.hits for each in cells), sum(each.support for each in cells))
        if not right.rows:
            return TableCell(UNDEFINED)
        mark = " †" * (part.bases[attribute][group] is Basis.VOLUNTEERED)
        detail = f"{between(right.interval)}\n{right.count:,} of {right.rows:,}"
        return TableCell(percent(right.value) + mark, detail, bar=right.value)

    groups = {each.group for part in parts for each in part.run.figures.attributes[attribute].cells}
    rows = [
        [TableCell(name(group)), *(cell(part, group) for part in parts)]
        for group in sorted(groups, key=str.casefold)[:_MOST_ROWS]
    ]
    marked = any(each.text.endswith("†") for row in rows for each in row[1:])
    gold = "exactly their gold labels" if audit.scope.multi_label else "their gold label"
    yield DataTable(
        f"Before and after: texts that got {gold}, by {name(attribute)} (%)",
        ["Group", *(_setup_name(part.run.name, audit.scope) for part in parts)],
        rows,
        "Each share comes with its 95% interval."
        + " † marks feedback that is no whole random sample." * marked
        + f" Showing {len(rows)} of {len(groups):,} groups." * (len(rows) < len(groups)),
    )


def _recorded_changes(audit: Audit) -> Iterator[DataTable]:
    """Give what the history says of each audited set-up against the one that it replaced."""

    def row(title: str, texts: int, before: float | None, after: float) -> list[TableCell]:
        change = UNDEFINED if before is None else f"{100 * (after - before):+.1f}"
        return list(map(TableCell, (title, f"{texts:,}", percent(before), percent(after), change)))

    for version in audit.scope.versions:
        figures = version.figures
        if not figures or version.restores or version.setup not in audit.whole.setups:
            continue
        several = len({each.attribute for each in figures.groups}) > 1
        rows = [
            row(
                f"{name(each.attribute)}: " * several + name(each.group),
                each.rows,
                each.before,
                each.after,
            )
            for each in figures.groups[:_MOST_ROWS]
        ]
        if figures.macro_f1 is not None:
            rows.insert(0, row("Macro-F1", figures.rows, figures.macro_f1_before, figures.macro_f1))
        if rows:
            yield DataTable(
                f"Version {version.number} against the one before, as “{version.command}” found it",
                ["", "Texts", "Before (%)", "After (%)", "Change (points)"],
                rows,
                "Both are on the same held-out texts. A group’s figure is its mean recall.",
            )


def _setup_row(part: AuditPart, scope: AuditScope) -> list[TableCell]:
    assert part.first is not None and part.last is not None, "a set-up is known by its predictions"
    figures = part.run.figures
    remarks = [between(figures.macro_f1_ci), "not above random" * (figures.above_random is False)]
    return [
        TableCell(
            _setup_name(part.run.name, scope), f"{_describe_setup(part)}\n{name(part.run.name[:8])}"
        ),
        TableCell(minute(part.first), f"to {minute(part.last)}"),
        TableCell(f"{part.predictions:,}", f"{figures.n:,} judged"),
        TableCell(percent(figures.macro_f1), "\n".join(filter(None, remarks))),
    ]


def _fairness_row(part: AuditPart, attribute: str, scope: AuditScope) -> list[TableCell]:
    groups = part.run.figures.attributes[attribute]
    gap, bounds = groups.main.gap, groups.main.assessment.gap_bounds
    impacts = [impact for impact in part.impacts() if impact.attribute == attribute]
    return [
        TableCell(_setup_name(part.run.name, scope)),
        TableCell(
            percent(gap.size if gap else None),
            between(holding(gap.size, bounds) if gap and bounds else None),
        ),
        TableCell(verdict_name(groups.assessment.verdict)),
        _lowest(impacts) if impacts else TableCell(UNDEFINED),
    ]


def _lowest(impacts: Sequence[Impact]) -> TableCell:
    lowest = lowest_impact(impacts)
    category = lowest.selected.category
    whose = name(category.group) + ", small" * category.small
    return TableCell(ratio(lowest.ratio), f"{_ratio_bounds(lowest.bounds)}\n{whose}")


def _mark(blocks: Sequence[Block], terminal: bool) -> Sequence[Block]:
    return [InTerminal(blocks)] if blocks and terminal else blocks


def _selection(part: AuditPart, scope: AuditScope, *, terminal: bool = False) -> Iterator[Block]:
    if not part.selection:
        return
    yield from _mark([Paragraph(_ABOUT_SELECTION)], terminal)
    labels = list(next(iter(part.selection.values())).labels)
    shown = [
        (attribute, table)
        for attribute, table in part.selection.items()
        if attribute not in scope.derived or sum(bool(each.group) for each in table.categories) > 1
    ] or list(part.selection.items())[:1]
    for number, label in enumerate(labels[:_MOST_LABELS]):
        tables = _mark(
            [_selection_table(*item, label, scope) for item in shown],
            terminal and number < _MOST_LABELS_IN_TERMINAL,
        )
        yield from tables if len(labels) <= _MOST_OPEN_LABELS else [Fold(name(label), tables)]
    if len(labels) > _MOST_LABELS_IN_TERMINAL:
        yield from _mark([Paragraph(f"selection.csv has all {len(labels):,} labels.")], terminal)


def _recall(part: AuditPart, *, terminal: bool = False) -> Iterator[Block]:
    if not part.run.figures.n:
        return
    if notes := list(run_notes(part.run)):
        yield Paragraph(f"Among the predictions with feedback: {' '.join(notes)}")
    for block in by_group(part.run.figures, other_rates=ERROR_RATES):
        yield from _mark([block], terminal and not isinstance(block, Fold))


def _origins(part: AuditPart) -> Iterator[Block]:
    """Say which labels the pool model gave and which were marked unsure, of all predictions."""
    if not part.origins.any:
        return
    shares = part.origins.as_dict()
    kinds = {key: words for key, words in _ORIGINS.items() if shares[key].count}
    sentences = [
        sentence.format(
            f"{counted(int(shares[key].count), 'label')} ({percent(shares[key].value)}%)"
        )
        for key, (_, sentence) in kinds.items()
    ]
    yield Paragraph(" ".join([*sentences, "The other figures count these labels like any others."]))

    def row(group: str, origins: Origins) -> list[TableCell]:
        heading = [TableCell(name(group)), TableCell(f"{origins.unsure.rows:,}")]
        return [*heading, *(share_cell(origins.as_dict()[key]) for key in kinds)]

    for attribute, groups in part.origins_by_group.items():
        shown = set(sorted(groups, key=lambda group: -groups[group].unsure.rows)[:_MOST_ROWS])
        cut = f"Showing the largest {len(shown)} of {len(groups):,} (audit.json). "
        yield DataTable(
            f"Share of the predictions, by {name(attribute)} (%)",
            ["Group", "Predictions", *(column for column, _ in kinds.values())],
            [row(group, origins) for group, origins in groups.items() if group in shown],
            cut * (len(shown) < len(groups)) + "Each share comes with its 95% interval.",
            cards=len(kinds) > 1,
        )


def _confidence(part: AuditPart) -> Iterator[Block]:
    if (decisions := part.run.figures.decisions) is None:
        if part.with_confidence:
            yield Paragraph(_CONFIDENCE_UNJUDGED)
        return
    rows = decisions.overall.rows
    yield Paragraph(
        f"This rests on {counted(rows, 'distinct text')} with a confidence and with feedback. "
        "Unless nearly all predictions have feedback, only random samples count. Those are drawn "
        "for each group, so “all rows” may weigh small groups more than the traffic does."
    )
    verdict, *details = reliability(decisions)
    yield from (InTerminal([verdict]), *details)
    yield from (*gaps_when_kept(decisions), *choosing(decisions))


def _setups(audit: Audit) -> Iterator[Block]:
    yield from _mark(list(_setup_tables(audit)) if audit.by_setup else [], True)
    changes = list(_recorded_changes(audit))[-_MOST_SETUPS:]
    yield from (*changes[:-1], *_mark(changes[-1:], True))
    for part in audit.by_setup[-_MOST_SETUPS:]:
        details = [*_selection(part, audit.scope), *_recall(part)]
        if details:
            yield Fold(_setup_name(part.run.name, audit.scope), details)
    if earlier := audit.by_setup[:-_MOST_SETUPS]:
        yield Paragraph(
            f"The CSV files have the details of {counted(len(earlier), 'more set-up')}."
        )
