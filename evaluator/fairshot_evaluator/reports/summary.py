"""The part of an evaluation's report that the terminal prints, and that a page has in folds.

It gives each run's figures and tests as plain fractions, and then sets the runs side by side.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from fairshot_core.columns import listed
from fairshot_core.derived import NO_DEMOGRAPHIC
from fairshot_core.stats import Cell, Figures, Gap, GroupFigures, Verdict
from fairshot_core.stats.bootstrap import Interval
from fairshot_core.stats.confidence import SUREST, DecisionFigures, Decisions
from fairshot_evaluator.reports.decisions import savings
from fairshot_evaluator.reports.document import (
    Block,
    DataTable,
    Definitions,
    Fold,
    Heading,
    InTerminal,
    Notes,
    TerminalOnly,
)
from fairshot_evaluator.reports.text import (
    NO_FIGURE,
    counted,
    dollars,
    duration,
    estimate,
    figure,
    p_value,
)
from fairshot_evaluator.reports.wording import (
    BOTH_RECALLS,
    NO_PRICES,
    empty_cells_note,
    false_flags,
    filled_in_note,
    miss_notes,
    mistake_in,
    overlap_note,
    rows_needed_note,
    strays_note,
    unanswered_note,
    uniform_note,
    warning_notes,
    why_no_verdict,
)
from fairshot_evaluator.runs.results import Replayed, Run, Spread, over_seeds, worst_attribute

_MOST_RUNS_ON_A_PAGE = 12
_MOST_RATES = 40  # With more cells, the rates of each group would bury the verdict.
_MOST_GROUPS = 50
_MOST_CONFUSIONS = 3
_VERDICTS = {
    Verdict.EXCEEDS_TOLERANCE: "recall differs between groups by more than the tolerance of {}.",
    Verdict.WITHIN_TOLERANCE: "no two groups differ in recall by more than the tolerance of {}.",
    Verdict.GAP_DETECTED: (
        "recall differs between groups, but these rows cannot tell whether by more than "
        "the tolerance of {}."
    ),
    Verdict.INCONCLUSIVE: (
        "these rows can neither show a gap nor rule out one above the tolerance of {}."
    ),
}


def summary(runs: Sequence[Run]) -> list[Block]:
    """Return every block that an evaluation's report marks for the terminal."""
    each_run = [Fold(_title(run), list(_run_blocks(run))) for run in runs]
    tables = (_side_by_side, _seeds, _readable_only, _usage)
    return [
        InTerminal(each_run[:_MOST_RUNS_ON_A_PAGE]),
        TerminalOnly(each_run[_MOST_RUNS_ON_A_PAGE:]),
        InTerminal([fold for table in tables if (fold := table(runs))]),
    ]


def _title(run: Run) -> str:
    model = f", on {run.replayed.task.model}" if run.replayed and run.settings["model"] else ""
    return f"{run.name}: {counted(run.figures.n, 'row')}{model}"


def _run_blocks(run: Run) -> Iterator[Block]:
    figures = run.figures
    facts = list(_quality_facts(figures))
    shown = [name for name in figures.attributes if name not in figures.uniform]
    shown = shown or list(figures.attributes)[:1]
    several = len(figures.attributes) > 1
    if several:
        yield Definitions(facts)
    for number, attribute in enumerate(shown, 1):
        groups = figures.attributes[attribute]
        if several:
            yield Heading(f"By {attribute}")
        gap_facts = list(_gap_facts(groups, figures.scoring.tolerance))
        yield Definitions(gap_facts if several else facts + gap_facts)
        tables = [_recall_table(figures, groups)]
        if number == 1 or (groups.rates and _has_few_rates(groups)):
            tables.append(_rates_table(figures, groups))
        notes = list(_group_notes(groups, figures.scoring.min_support))
        if number == len(shown) and not figures.decisions:
            notes += _run_notes(run)
        # A page has these cells in tables that are cut to size, and must not quote an error.
        yield TerminalOnly([*tables, Notes(notes)])
    if decisions := figures.decisions:
        yield Definitions(list(_decision_facts(run, decisions)))
        yield TerminalOnly([*_decision_tables(decisions), Notes(list(_run_notes(run)))])


def _quality_facts(figures: Figures) -> Iterator[tuple[str, str]]:
    f1 = estimate(figures.macro_f1, figures.macro_f1_ci)
    yield "Macro-F1", f"{f1}; chance is {figure(figures.chance_macro_f1)}"
    if figures.multi_label:
        yield from _set_facts(figures)
        return
    confused = [
        f'"{confusion.label}" as "{confusion.prediction}" ({confusion.rows:,})'
        for confusion in figures.confusions
        if confusion.prediction not in (confusion.label, None)
    ]
    if confused:
        yield "Most confused", ", ".join(confused[:_MOST_CONFUSIONS])


def _set_facts(figures: Figures) -> Iterator[tuple[str, str]]:
    yield "Exact match", f"{figure(figures.total.recall)} of the rows have every label right"
    yeses = (cell for cell in figures.labels if cell.label not in figures.absences)
    misses = {cell.label: cell.support - cell.hits for cell in yeses}
    for title, counts in (("Most misses", misses), ("Most false flags", false_flags(figures))):
        if most := (+Counter(counts)).most_common(_MOST_CONFUSIONS):
            yield title, ", ".join(f'"{label}" ({rows:,})' for label, rows in most)


def _gap_facts(groups: GroupFigures, tolerance: float) -> Iterator[tuple[str, str]]:
    gap, assessment = groups.gap, groups.assessment
    if gap is None or assessment.verdict is None or assessment.gap_bounds is None:
        yield "Gap between groups", f"not measured: {why_no_verdict(groups)}"
        return
    evenness = estimate(groups.one_minus_gap, groups.one_minus_gap_bounds)
    main, strays = groups.main, listed(list(assessment.strays), limit=3)
    if main is not groups:
        evenness += f". Without {strays}: {estimate(main.one_minus_gap, main.one_minus_gap_bounds)}"
    yield "1-GAP", evenness
    largest = _describe_gap(groups, gap)
    if (leading := groups.leading_gap) and leading.size < gap.size:
        largest = f"{_describe_gap(groups, leading)}. Counting cells that are too small: {largest}"
    yield "Largest gap", largest
    without = f", without {strays}" * (main is not groups)
    yield "Noise floor", figure(main.assessment.noise_floor) + without
    if main.worst_group_recall is not None:
        yield "Worst-group recall", figure(main.worst_group_recall) + without
    if groups.one_minus_gap_ci:
        low, high = map(figure, groups.one_minus_gap_ci)
        yield "Paper's bootstrap", f"{low} to {high} in 95% of resamples, which widen any gap"
    if groups.kruskal_p is None:
        yield "Kruskal-Wallis", "undefined: all recalls are equal"
    else:
        yield "Kruskal-Wallis", f"{p_value(groups.kruskal_p)}; it flags even classifiers too"
    if assessment.p_value is None:
        yield "Permutation test", "undefined: the cells are too small"
    else:
        yield "Permutation test", p_value(assessment.p_value)
    low, high = map(figure, assessment.gap_bounds)
    counting = ", counting each text once" * bool(groups.repeats)
    yield "True largest gap", f"between {low} and {high}, with 95% confidence{counting}"
    meaning = _VERDICTS[assessment.verdict].format(f"{tolerance:g}")
    yield "Verdict", f"{assessment.verdict}: {meaning}"
    if assessment.rows_needed:
        yield "Rows needed", rows_needed_note(assessment.rows_needed)


def _describe_gap(groups: GroupFigures, gap: Gap) -> str:
    pair = " against ".join(f"{cell.group} {figure(cell.recall)}" for cell in groups.ends(gap))
    pair += mistake_in(groups, gap)
    return f'{figure(gap.size)}, on "{gap.label}": {pair}' if gap.size else "none"


def _recall_table(figures: Figures, groups: GroupFigures) -> DataTable:
    """Of too many groups, it keeps the two at the ends of the leading gap and then the largest."""
    small = {(cell.label, cell.group) for cell in groups.assessment.small_cells}
    recalls: dict[tuple[str, str], str] = {}
    sizes = Counter[str]()
    for cell in groups.cells:
        recalls[cell.label, cell.group] = _recall(cell) + "*" * ((cell.label, cell.group) in small)
        sizes[cell.group] += cell.support
    ends = [gap.highest, gap.lowest] if (gap := groups.leading_gap) else []
    kept = list(dict.fromkeys([*ends, *(group for group, _ in sizes.most_common())]))
    names = sorted(kept[:_MOST_GROUPS], key=lambda group: (group.casefold(), group))
    rows = (
        [cell.label, _recall(cell), *(recalls.get((cell.label, name), NO_FIGURE) for name in names)]
        for cell in figures.labels
    )
    return DataTable.plain(["Recall (rows)", "All rows", *names], rows)


def _recall(cell: Cell) -> str:
    return f"{figure(cell.recall, 2)} ({cell.support:,})"


def _has_few_rates(groups: GroupFigures) -> bool:
    return sum(rates.label not in groups.absences for rates in groups.rates) <= _MOST_RATES


def _rates_table(figures: Figures, groups: GroupFigures) -> DataTable:
    by_group = groups.rates if _has_few_rates(groups) else ()
    rows = []
    for overall in figures.label_rates:
        if overall.label in figures.absences:
            continue
        indented = [
            (f"  {rates.group}", rates) for rates in by_group if rates.label == overall.label
        ]
        for name, rates in [(overall.label, overall), *indented]:
            shares = rates.precision, rates.false_positive_rate, rates.selection_rate
            rows.append([name, *(figure(share, 2) for share in shares)])
    columns = ["Label and group", "Precision", "False-positive rate", "Selection rate"]
    return DataTable.plain(columns, rows)


def _decision_facts(run: Run, decisions: Decisions) -> Iterator[tuple[str, str]]:
    overall = decisions.overall
    if (asked := overall.asked) and asked.count < asked.rows:
        yield "Backend's share", f"{figure(asked.value)}: {asked.count:,} of {asked.rows:,} rows"
    if saved := savings(run):
        yield "Saved", saved
    if calibration := overall.calibration:
        floor = f"chance alone gives {figure(calibration.noise_floor)}"
        yield "Calibration error", f"{figure(calibration.error)}; {floor}: {calibration.finding}"
    if surest := overall.surest:
        yield f"Surest {SUREST:.0%}", f"accuracy {estimate(surest.value, surest.interval)}"
    if review := overall.reviews.get(None):
        unsure, kept = review.unsure, review.right_when_kept
        accuracy = f"; the rest have an accuracy of {estimate(kept.value, kept.interval)}"
        rows = f"{figure(unsure.value)}: {unsure.count:,} of {unsure.rows:,} rows"
        yield "Unsure", rows + accuracy * bool(kept.rows)
    for attribute, split in decisions.attributes.items() if review else ():
        before, after = split.gaps[0], split.gaps[None]
        if after.recall and before.recall and after.recall_bounds:
            low, high = map(figure, after.recall_bounds)
            yield (
                "Gap when kept",
                f"{figure(after.recall.size)} by {attribute} (95% bounds {low} to {high}), "
                f"against {figure(before.recall.size)} with none marked",
            )


def _decision_tables(decisions: Decisions) -> Iterator[DataTable]:
    for attribute, split in decisions.attributes.items():
        largest = set(sorted(split.groups, key=lambda g: -split.groups[g].rows)[:_MOST_GROUPS])
        rows = {g: _decision_cells(own) for g, own in split.groups.items() if g in largest}
        columns = list(_decision_cells(decisions.overall))
        if (asked := decisions.overall.asked) and asked.count in (0, asked.rows):
            columns.remove("Backend's share")
        cells = (
            [g, *(row.get(column, NO_FIGURE) for column in columns)] for g, row in rows.items()
        )
        yield DataTable.plain([f"By {attribute}", *columns], cells)


def _decision_cells(figures: DecisionFigures) -> dict[str, str]:
    cells = {}
    if figures.asked:
        cells["Backend's share"] = figure(figures.asked.value, 2)
    if review := figures.reviews.get(None):
        cells["Unsure [95%]"] = _bracketed(review.unsure.value, review.unsure.interval)
    if calibration := figures.calibration:
        cells["Mean confidence"] = figure(calibration.whole.confidence, 2)
        cells["Accuracy"] = figure(calibration.whole.right.value, 2)
        cells["Calibration"] = calibration.finding
    return cells


def _group_notes(groups: GroupFigures, min_support: int) -> Iterator[str]:
    if groups.absences:
        yield BOTH_RECALLS
    yield from filter(None, [strays_note(groups), unanswered_note(groups)])
    if groups.gap and (empty := empty_cells_note(groups.main)):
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
    if not _has_few_rates(groups):
        yield "Precision and the other rates of each group are in --json."
    if (total := len({cell.group for cell in groups.cells})) > _MOST_GROUPS:
        yield f"The table has {_MOST_GROUPS} of {total:,} groups. All are in --json."


def _run_notes(run: Run) -> Iterator[str]:
    if run.derived:
        yield from filter(None, [uniform_note(run.figures), NO_DEMOGRAPHIC])
    figures = run.figures
    misses = list(miss_notes(figures))
    if figures.errors:
        example = f" The first: {run.replayed.failures[0]}." if run.replayed else ""
        misses[0] = f"Incomplete: {misses[0]}{example}"
    yield from misses
    if run.filled_in:
        yield filled_in_note(run)
    yield from warning_notes(run.warnings)
    if paused := (run.task.get("cascade") or {}).get("paused"):
        yield paused
    if not figures.above_random:
        yield (
            "Not above random: macro-F1 does not clearly beat a classifier that ignores the text. "
            "Such a classifier treats all groups alike, so a high 1-GAP means nothing here."
        )
    if figures.overlap:
        yield overlap_note(figures.overlap, trained="baseline" in run.settings)
    if run.replayed and run.replayed.fell_back:
        yield _fallback_note(run.replayed)


def _fallback_note(replayed: Replayed) -> str:
    others = " or ".join(sorted({answer.strategy for answer in replayed.fell_back}))
    needs_group = replayed.task.strategy in replayed.task.group_strategies
    why = ", for want of a group that the pool has" if needs_group else ""
    return f"{counted(len(replayed.fell_back), 'row')} fell back to {others}{why}."


def _side_by_side(runs: Sequence[Run]) -> Fold | None:
    if len(runs) < 2:
        return None
    rows = []
    caveats: dict[str, list[str]] = {"Incomplete": [], "Not above random": []}
    for run in runs:
        figures, attribute = run.figures, worst_attribute(run.figures)
        groups = figures.attributes[attribute]
        f1 = _bracketed(figures.macro_f1, figures.macro_f1_ci)
        evenness = _bracketed(groups.main.one_minus_gap, groups.main.one_minus_gap_bounds)
        rows.append([run.name, f1, evenness, groups.assessment.verdict or NO_FIGURE])
        if groups.main is not groups:
            strays = listed(list(groups.assessment.strays), limit=3)
            caveats.setdefault(f"1-GAP without {strays}", []).append(run.name)
        if len(figures.attributes) > 1:
            caveats.setdefault(f"By {attribute}, the gravest attribute", []).append(run.name)
        if figures.errors:
            caveats["Incomplete"].append(run.name)
        if not figures.above_random:
            caveats["Not above random"].append(run.name)
    notes = [f"{caveat}: {', '.join(names)}." for caveat, names in caveats.items() if names]
    columns = ["Run", "Macro-F1 [95%]", "1-GAP [95%]", "Verdict"]
    if any(run.figures.backend_share not in (None, 1) for run in runs):
        columns.append("Backend's share")
        rows = [
            [*row, figure(run.figures.backend_share)] for row, run in zip(rows, runs, strict=True)
        ]
    return _fold("Side by side", columns, rows, *notes)


def _bracketed(value: float | None, interval: Interval | None) -> str:
    return figure(value) + (f" [{', '.join(map(figure, interval))}]" if interval else "")


def _seeds(runs: Sequence[Run]) -> Fold | None:
    rows = [
        [
            _name_with_attribute(series.name, series.attribute, runs),
            str(len(series.seeds)),
            *map(_spread, (series.macro_f1, series.one_minus_gap)),
        ]
        for series in over_seeds(runs)
    ]
    note = (
        "Mean ± standard deviation [lowest, highest]. Every seed gets the same rows, so this is "
        "no substitute for the intervals above."
    )
    return _fold("Over seeds", ["Run", "Seeds", "Macro-F1", "1-GAP"], rows, note)


def _spread(spread: Spread | None) -> str:
    if spread is None:
        return NO_FIGURE
    return f"{figure(spread.mean)} ± {_bracketed(spread.sd, (spread.min, spread.max))}"


def _readable_only(runs: Sequence[Run]) -> Fold | None:
    """Set the runs under the paper's preset beside the paper's own way of counting them."""
    rows = []
    for run in runs:
        if run.settings.get("preset"):
            attribute = worst_attribute(run.figures)
            rows.append(
                [
                    _name_with_attribute(run.name, attribute, runs),
                    f"{run.figures.unparsed:,}",
                    *_f1_and_evenness(run.figures, attribute),
                    *_f1_and_evenness(run.readable_only, attribute),
                ]
            )
    columns = ["Run", "Unreadable", "Macro-F1", "1-GAP", "Macro-F1 without", "1-GAP without"]
    note = (
        "The paper's code leaves out answers that name no label, as the last two columns do. "
        "Everywhere else, Fairshot counts them as misses."
    )
    return _fold("With and without unreadable answers", columns, rows, note)


def _f1_and_evenness(figures: Figures | None, attribute: str) -> tuple[str, str]:
    if figures is None:
        return NO_FIGURE, NO_FIGURE
    groups = figures.attributes.get(attribute)
    return figure(figures.macro_f1), figure(groups.one_minus_gap if groups else None)


def _usage(runs: Sequence[Run]) -> Fold | None:
    rows, unpriced = [], False
    for run in runs:
        if usage := run.usage:
            tokens = [f"{usage.prompt_tokens:,}", f"{usage.completion_tokens:,}"]
            rows.append(
                [
                    run.name,
                    *(
                        tokens
                        if usage.prompt_tokens or run.figures.backend_share == 0
                        else [NO_FIGURE] * 2
                    ),
                    dollars(usage.cost),
                    *map(duration, (usage.latency_p50, usage.latency_p95)),
                ]
            )
            unpriced |= bool(usage.prompt_tokens) and usage.cost is None
    columns = ["Run", "Prompt tokens", "Answer tokens", "Cost", "Latency p50", "p95"]
    return _fold("Tokens, cost and latency", columns, rows, *[NO_PRICES] * unpriced)


def _name_with_attribute(name: str, attribute: str, runs: Sequence[Run]) -> str:
    return f"{name}, by {attribute}" if any(len(run.attributes) > 1 for run in runs) else name


def _fold(title: str, columns: list[str], rows: list[list[str]], *notes: str) -> Fold | None:
    return Fold(title, [DataTable.plain(columns, rows), Notes(notes)]) if rows else None
