"""Each run's figures, verdict and recall table, and then the runs side by side."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

from fairshot_core.columns import listed
from fairshot_core.stats import Cell, Figures, Gap, GroupFigures, Verdict
from fairshot_core.stats.bootstrap import Interval
from fairshot_evaluator.costs import CostEstimate, total
from fairshot_evaluator.reports.terminal import facts, heading, joined, note_lines, paragraph, table
from fairshot_evaluator.reports.text import UNDEFINED_NUMBERS, estimate, figure, p_value
from fairshot_evaluator.reports.wording import group_notes, rows_needed_words, run_notes
from fairshot_evaluator.runs.results import Evaluation, Run, Spread, over_seeds, worst_attribute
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
        figures, attribute = run.figures, worst_attribute(run.figures)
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


_PRICES = "For a cost, give the backend `input_price` and `output_price`."


def render_replays(evaluation: Evaluation, width: int) -> Text:
    """Empty, or else beginning with a blank line: it follows the runs' own figures."""
    text = Text()
    for section in (_seeds, _readable_only, _usage):
        heading, (header, *rows), note = section(evaluation.runs)
        if rows:
            text.append(f"\n\n{heading}", style="bold")
            text.append("\n" + _table_and_note([header, *rows], note, width))
    return text


def render_whereabouts(evaluation: Evaluation) -> str:
    """Where the answers came from and went. Unlike the figures, it differs between commands."""
    lines = []
    if replays := [run.replayed for run in evaluation.runs if run.replayed]:
        resumed = sum(len(each.resumed) for each in replays)
        earlier = f"{resumed:,} saved by an earlier command, " if resumed else ""
        lines.append(
            f"Answers: {earlier}{sum(each.from_cache for each in replays):,} from the cache, "
            f"{sum(each.from_backend for each in replays):,} from the backend."
        )
    if evaluation.folder is not None:
        lines.append(f"Predictions are saved in {evaluation.folder}")
        lines.append(f"The report is {evaluation.report}")
    return "\n".join(lines)


def render_estimates(estimates: Sequence[CostEstimate], width: int) -> str:
    shown = [*estimates, total(estimates)] if len(estimates) > 1 else estimates
    rows = [
        [it.name, *map(_count, (it.calls, it.prompt_tokens, it.completion_tokens)), _cost(it.cost)]
        for it in shown
    ]
    notes = [
        "The proxy's cache may save some calls. A remote model's prompt tokens are counted on the "
        "high side."
    ]
    if sizes := dict.fromkeys(
        f"{each.completion_tokens / each.calls:,.0f} tokens ({each.answer_basis})"
        for each in estimates
        if each.calls
    ):
        notes.append(
            f"An answer is taken as {' or '.join(sizes)}. To measure it, run with --limit 20."
        )
    if shown[-1].saved:
        notes.append(f"{shown[-1].saved:,} answers that an earlier command saved are not counted.")
    if shown[-1].cost is None:
        notes.append(_PRICES)
    header = ["Run", "Calls", "Prompt tokens", "Answer tokens", "Cost"]
    body = _table_and_note([header, *rows], " ".join(notes), width)
    return f"Dry run: no backend was called, and no run was saved.\n{body}"


def _seeds(runs: Sequence[Run]) -> tuple[str, list[list[str]], str]:
    rows = [
        [
            _by(it.name, it.attribute, runs),
            str(len(it.seeds)),
            _spread(it.macro_f1),
            _spread(it.one_minus_gap),
        ]
        for it in over_seeds(runs)
    ]
    note = (
        "Mean ± standard deviation [lowest, highest]. Every seed gets the same rows, so this is "
        "no substitute for the intervals above."
    )
    return "Over seeds", [["Run", "Seeds", "Macro-F1", "1-GAP"], *rows], note


def _readable_only(runs: Sequence[Run]) -> tuple[str, list[list[str]], str]:
    header = ["Run", "Unreadable", "Macro-F1", "1-GAP", "Macro-F1 without", "1-GAP without"]
    rows = []
    for run in runs:
        if run.settings.get("preset"):
            attribute = worst_attribute(run.figures)
            pairs = [*_pair(run.figures, attribute), *_pair(run.readable_only, attribute)]
            rows.append([_by(run.name, attribute, runs), _count(run.figures.unparsed), *pairs])
    note = (
        "The paper's code leaves out answers that name no label, as the last two columns do. "
        "Everywhere else, Fairshot counts them as misses."
    )
    return "With and without unreadable answers", [header, *rows], note


def _usage(runs: Sequence[Run]) -> tuple[str, list[list[str]], str]:
    header = ["Run", "Prompt tokens", "Answer tokens", "Cost", "Latency p50", "p95"]
    used = [(run.name, run.usage) for run in runs if run.usage]
    rows = [
        [
            name,
            *(
                _count(n) if it.prompt_tokens else UNDEFINED_NUMBERS
                for n in (it.prompt_tokens, it.completion_tokens)
            ),
            _cost(it.cost),
            *(
                UNDEFINED_NUMBERS if s is None else f"{s:.3f} s"
                for s in (it.latency_p50, it.latency_p95)
            ),
        ]
        for name, it in used
    ]
    unpriced = any(it.prompt_tokens and it.cost is None for _, it in used)
    return "Tokens, cost and latency", [header, *rows], _PRICES if unpriced else ""


def _table_and_note(rows: Sequence[Sequence[str]], note: str, width: int) -> str:
    notes = ["", *paragraph("Note: ", note, width)] if note else []
    return "\n".join([*table(rows, width), *notes])


def _by(name: str, attribute: str, runs: Sequence[Run]) -> str:
    return f"{name}, by {attribute}" if any(len(run.attributes) > 1 for run in runs) else name


def _pair(figures: Figures | None, attribute: str) -> Iterator[str]:
    groups = figures.attributes.get(attribute) if figures else None
    values = figures.macro_f1 if figures else None, groups.one_minus_gap if groups else None
    return map(figure, values)


def _spread(it: Spread | None) -> str:
    return f"{it.mean:.3f} ± {it.sd:.3f} [{it.min:.3f}, {it.max:.3f}]" if it else UNDEFINED_NUMBERS


def _count(number: int) -> str:
    return f"{number:,}"


def _cost(dollars: float | None) -> str:
    if dollars is None:
        return UNDEFINED_NUMBERS
    return f"${dollars:,.4f}" if 0 < dollars < 1 else f"${dollars:,.2f}"
