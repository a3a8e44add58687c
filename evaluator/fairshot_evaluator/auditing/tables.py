"""The tables that an audit adds to the evaluator's, for the page and the terminal alike."""

from collections.abc import Iterator, Mapping, Sequence

from fairshot_core.stats.bootstrap import holding
from fairshot_core.stats.selection import Selected, Selection
from fairshot_evaluator.auditing import wording
from fairshot_evaluator.auditing.coverage import Coverage, Covered
from fairshot_evaluator.auditing.period import minute
from fairshot_evaluator.auditing.results import (
    FOUR_FIFTHS,
    Audit,
    Impact,
    Part,
    Scope,
    lowest_impact,
)
from fairshot_evaluator.report.sections.overview import in_words
from fairshot_evaluator.reports.document import Cell, Table
from fairshot_evaluator.reports.text import UNDEFINED, between, name, percent, quoted

_MOST_ROWS = 60
_DIFFERENT_TRAFFIC = (
    "Set-ups saw different texts, often at different times, so a difference between them need not "
    "come from the set-up. To compare them on the same texts, use “fairshot eval”."
)


def selection_table(attribute: str, selection: Selection, label: str, scope: Scope) -> Table:
    categories = selection.labels[label]
    largest = sorted(categories, key=lambda each: -each.category.rows)[:_MOST_ROWS]
    shown = {each.category.group for each in largest}
    notes = list(wording.selection_notes(selection, label, scope))
    if any(_is_marked(each, scope) for each in largest):
        notes.append("▼ Below four fifths.")
    if len(largest) < len(categories):
        notes.append(f"Showing the largest {len(shown)} of {len(categories):,} (selection.csv).")
    rows = [_selection_row(each, scope) for each in categories if each.category.group in shown]
    unknown = [Cell("(unknown)"), Cell(f"{selection.unknown:,}"), *[Cell(UNDEFINED)] * 3]
    return Table(
        f"Given {quoted(label)}, by {name(attribute)}",
        ["Category", "Predictions", "Selected", "Selection rate (%)", "Impact ratio"],
        [*rows, unknown],
        " ".join(notes),
    )


def _selection_row(each: Selected, scope: Scope) -> list[Cell]:
    category, marked = each.category, _is_marked(each, scope)
    return [
        Cell(name(category.group) + "*" * category.small),
        Cell(f"{category.rows:,}"),
        Cell(f"{each.selected:,}"),
        Cell(percent(each.rate), between(each.rate_ci), bar=each.rate),
        Cell(
            wording.ratio(each.impact_ratio) + " ▼" * marked,
            wording.ratio_bounds(each.impact_ratio_bounds),
            strong=marked,
        ),
    ]


def _is_marked(each: Selected, scope: Scope) -> bool:
    """Being given an unfavourable label less often is no harm."""
    ratio = each.impact_ratio
    return bool(scope.favourable) and ratio is not None and ratio < FOUR_FIFTHS


def coverage_tables(coverage: Coverage) -> Iterator[Table]:
    for attribute, groups in coverage.by_group.items():
        yield _coverage_table(name(attribute), "Group", groups, "(unknown)")
    yield _coverage_table("the label given", "Label", coverage.by_prediction, "(no label)")


def _coverage_table(
    by: str, corner: str, covered: Mapping[str | None, Covered], nameless: str
) -> Table:
    shown = set(sorted(covered, key=lambda key: -covered[key].predictions)[:_MOST_ROWS])
    cut = f"Showing the largest {len(shown)} of {len(covered):,} (audit.json)."
    return Table(
        f"Feedback by {by}",
        [corner, "Predictions", "With feedback", "Share (%)", "From random samples"],
        [
            [
                Cell(nameless if key is None else name(key)),
                Cell(f"{each.predictions:,}"),
                Cell(f"{each.with_feedback:,}"),
                Cell(percent(each.share), bar=each.share),
                Cell(f"{each.sampled:,}"),
            ]
            for key, each in covered.items()
            if key in shown
        ],
        cut if len(shown) < len(covered) else "",
    )


def setup_tables(audit: Audit) -> Iterator[Table]:
    """One for what they are, then one for each attribute, so that like stands beside like."""
    columns = ["Set-up", "From and to (UTC)", "Predictions", "Macro-F1 (%)"]
    yield Table("Each set-up", columns, list(map(_setup_row, audit.by_setup)), _DIFFERENT_TRAFFIC)
    for attribute in audit.whole.run.figures.attributes if audit.scope.attributes else ():
        columns = ["Set-up", "Largest gap in recall (points)", "Verdict", "Lowest impact ratio"]
        rows = [_fairness_row(part, attribute) for part in audit.by_setup]
        width = len(columns) - (not audit.scope.favourable)
        title = f"Each set-up, by {name(attribute)}"
        yield Table(title, columns[:width], [row[:width] for row in rows])


def _setup_row(part: Part) -> list[Cell]:
    assert part.first is not None and part.last is not None, "a set-up is known by its predictions"
    figures = part.run.figures
    remarks = [between(figures.macro_f1_ci), "not above random" * (figures.above_random is False)]
    return [
        Cell(name(part.run.name), wording.described(part)),
        Cell(minute(part.first), f"to {minute(part.last)}"),
        Cell(f"{part.predictions:,}", f"{figures.n:,} judged"),
        Cell(percent(figures.macro_f1), "\n".join(filter(None, remarks))),
    ]


def _fairness_row(part: Part, attribute: str) -> list[Cell]:
    groups = part.run.figures.attributes[attribute]
    gap, bounds = groups.main.gap, groups.main.assessment.gap_bounds
    impacts = [each for each in part.impacts() if each.attribute == attribute]
    return [
        Cell(name(part.run.name)),
        Cell(
            percent(gap.size if gap else None),
            between(holding(gap.size, bounds) if gap and bounds else None),
        ),
        Cell(in_words(groups.assessment.verdict)),
        _lowest(impacts) if impacts else Cell(UNDEFINED),
    ]


def _lowest(impacts: Sequence[Impact]) -> Cell:
    lowest = lowest_impact(impacts)
    category = lowest.selected.category
    whose = name(category.group) + ", small" * category.small
    return Cell(wording.ratio(lowest.ratio), f"{wording.ratio_bounds(lowest.bounds)}\n{whose}")
