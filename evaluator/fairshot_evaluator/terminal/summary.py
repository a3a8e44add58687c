"""Each run's figures, verdict and recall table, and then the runs side by side."""

from collections import Counter
from collections.abc import Iterable, Iterator

from rich.text import Text

from fairshot_core.columns import listed
from fairshot_core.stats import Cell, Figures, Gap, GroupFigures, Verdict
from fairshot_core.stats.bootstrap import Interval
from fairshot_evaluator.reports.terminal import facts, heading, joined, note_lines, table
from fairshot_evaluator.reports.text import UNDEFINED_NUMBERS, estimate, figure, p_value
from fairshot_evaluator.runs.results import Evaluation, Run, gravest_attribute
from fairshot_evaluator.terminal.notes import group_notes, run_notes
from fairshot_evaluator.terminal.rows_needed import rows_needed_words
from fairshot_evaluator.wording import counted

_MOST_CELLS = 40  # of rates by group: beyond that the tables bury the verdict
_MOST_GROUPS = 50
_CONFUSIONS = 3
_IN_PLAIN_WORDS = {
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


def render(evaluation: Evaluation, width: int) -> Text:
    lines: list[str | Text] = []
    for run in evaluation.runs:
        lines += [*_run(run, width), ""]
    if len(evaluation.runs) > 1:
        lines += [heading("Side by side"), *_comparison(evaluation.runs, width), ""]
    return joined(lines[:-1])


def _run(run: Run, width: int) -> Iterator[str | Text]:
    figures = run.figures
    model = f", on {run.replayed.task.model}" if run.replayed else ""
    yield heading(f"{run.name}: {counted(figures.n, 'row')}{model}")
    yield ""
    f1 = estimate(figures.macro_f1, figures.macro_f1_ci)
    yield from facts([("Macro-F1", f"{f1}; chance is {figure(figures.chance_macro_f1)}")], width)
    yield from facts(_confusion_facts(figures), width)
    for attribute, groups in figures.attributes.items():
        if len(figures.attributes) > 1:
            yield from ("", heading(f"By {attribute}"), "")
        yield from facts(_gap_facts(groups, figures.scoring.tolerance), width)
        yield from table(_recall_rows(figures, groups), width)
        if groups is figures.first_attribute or 0 < len(groups.rates) <= _MOST_CELLS:
            yield from table(_rate_rows(figures, groups), width)
        notes = list(group_notes(groups, figures.scoring.min_support))
        if len(groups.rates) > _MOST_CELLS:
            notes.append("Precision and the other rates of each group are in --json.")
        if (total := len({cell.group for cell in groups.cells})) > _MOST_GROUPS:
            notes.append(f"The table has {_MOST_GROUPS} of {total:,} groups. All are in --json.")
        if attribute == list(figures.attributes)[-1]:
            notes += run_notes(run)
        yield from note_lines(notes, width)


def _gap_facts(groups: GroupFigures, tolerance: float) -> Iterator[tuple[str, str]]:
    gap, assessment = groups.gap, groups.assessment
    if gap is None or assessment.verdict is None or assessment.gap_bounds is None:
        yield "1-GAP", f"undefined: {groups.no_gap_reason}"
        return
    evenness = estimate(groups.one_minus_gap, groups.one_minus_gap_bounds)
    main, strays = groups.main, listed(list(assessment.strays), limit=3)
    if main is not groups:
        evenness += f". Without {strays}: {estimate(main.one_minus_gap, main.one_minus_gap_bounds)}"
    yield "1-GAP", evenness
    largest = _gap(groups, gap)
    if (leading := groups.leading_gap) and leading.size < gap.size:
        largest = f"{_gap(groups, leading)}. Counting cells that are too small: {largest}"
    yield "Largest gap", largest
    without = f", without {strays}" * (main is not groups)
    floor = figure(main.assessment.noise_floor)
    yield "Noise floor", f"{floor}, the 1-GAP of an even classifier here{without}"
    if main.worst_group_recall is not None:
        yield "Worst-group recall", figure(main.worst_group_recall) + without
    if groups.one_minus_gap_ci:
        low, high = map(figure, groups.one_minus_gap_ci)
        yield "Paper's bootstrap", f"{low} to {high} in 95% of resamples, which widen any gap"
    yield (
        "Kruskal-Wallis",
        _p(groups.kruskal_p, "; it flags even classifiers too", "all recalls are equal"),
    )
    yield "Permutation test", _p(assessment.p_value, "", "the cells are too small")
    low, high = map(figure, assessment.gap_bounds)
    counting = ", counting each text once" * bool(groups.repeats)
    yield "True largest gap", f"between {low} and {high}, with 95% confidence{counting}"
    words = _IN_PLAIN_WORDS[assessment.verdict].format(f"{tolerance:g}")
    yield "Verdict", f"{assessment.verdict}: {words}"
    if assessment.rows_needed:
        yield "Rows needed", rows_needed_words(assessment.rows_needed)


def _gap(groups: GroupFigures, gap: Gap) -> str:
    pair = " against ".join(f"{cell.group} {figure(cell.recall)}" for cell in groups.ends(gap))
    return f'{figure(gap.size)}, on "{gap.label}": {pair}' if gap.size else "none"


def _confusion_facts(figures: Figures) -> Iterator[tuple[str, str]]:
    wrong = [each for each in figures.confusions if each.prediction not in (each.label, None)]
    if wrong:
        named = (f'"{it.label}" as "{it.prediction}" ({it.rows:,})' for it in wrong[:_CONFUSIONS])
        yield "Most confused", ", ".join(named)


def _recall_rows(figures: Figures, groups: GroupFigures) -> list[list[str]]:
    small = {(cell.label, cell.group) for cell in groups.assessment.small_cells}
    shown = {
        (cell.label, cell.group): _recall(cell) + ("*" if (cell.label, cell.group) in small else "")
        for cell in groups.cells
    }
    sizes = Counter[str]()
    for cell in groups.cells:
        sizes[cell.group] += cell.support
    ends = [gap.highest, gap.lowest] if (gap := groups.leading_gap) else []
    kept = list(dict.fromkeys([*ends, *(group for group, _ in sizes.most_common())]))
    names = sorted(kept[:_MOST_GROUPS], key=lambda group: (group.casefold(), group))
    return [
        ["Recall (rows)", "All rows", *names],
        *(
            [
                each.label,
                _recall(each),
                *(shown.get((each.label, n), UNDEFINED_NUMBERS) for n in names),
            ]
            for each in figures.labels
        ),
    ]


def _rate_rows(figures: Figures, groups: GroupFigures) -> list[list[str]]:
    by_group = groups.rates if len(groups.rates) <= _MOST_CELLS else ()
    rows = [["Label and group", "Precision", "False-positive rate", "Selection rate"]]
    for overall in figures.label_rates:
        named = [(f"  {it.group}", it) for it in by_group if it.label == overall.label]
        for name, it in [(overall.label, overall), *named]:
            rates = it.precision, it.false_positive_rate, it.selection_rate
            rows.append([name, *(figure(rate, 2) for rate in rates)])
    return rows


def _comparison(runs: Iterable[Run], width: int) -> list[str]:
    rows = [["Run", "Macro-F1 [95%]", "1-GAP [95%]", "Verdict"]]
    caveats: dict[str, list[str]] = {"Incomplete": [], "Not above random": []}
    for run in runs:
        figures, attribute = run.figures, gravest_attribute(run.figures)
        groups = figures.attributes[attribute]
        f1 = _brief(figures.macro_f1, figures.macro_f1_ci)
        evenness = _brief(groups.main.one_minus_gap, groups.main.one_minus_gap_bounds)
        if groups.main is not groups:
            strays = listed(list(groups.assessment.strays), limit=3)
            caveats.setdefault(f"1-GAP without {strays}", []).append(run.name)
        rows.append([run.name, f1, evenness, groups.assessment.verdict or UNDEFINED_NUMBERS])
        if len(figures.attributes) > 1:
            caveats.setdefault(f"By {attribute}, the gravest attribute", []).append(run.name)
        if figures.errors:
            caveats["Incomplete"].append(run.name)
        if not figures.above_random:
            caveats["Not above random"].append(run.name)
    notes = (f"{caveat}: {', '.join(names)}." for caveat, names in caveats.items() if names)
    return [*table(rows, width), *note_lines(notes, width)]


def _brief(value: float | None, interval: Interval | None) -> str:
    return figure(value) + (f" [{', '.join(map(figure, interval))}]" if interval else "")


def _recall(cell: Cell) -> str:
    return f"{cell.recall:.2f} ({cell.support:,})"


def _p(value: float | None, remark: str, why_undefined: str) -> str:
    if value is None:
        return f"undefined: {why_undefined}"
    return p_value(value) + remark
