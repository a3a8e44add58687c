"""The page that a search leaves: its finding, the held-out figures, and the Pareto front."""

from collections.abc import Iterator, Sequence

import numpy as np
from rich.text import Text

from fairshot_core.columns import listed
from fairshot_core.stats.bootstrap import holding
from fairshot_evaluator.reports.document import (
    Block,
    Notes,
    TableCell,
    Fold,
    Document,
    Paragraph,
    ScatterPoint,
    Scatter,
    ReportSection,
    DataTable,
    pareto_front,
)
from fairshot_evaluator.reports.evaluation import overview
from fairshot_evaluator.reports.finding import setups_of
from fairshot_evaluator.reports.terminal import heading, joined, note_lines, paragraph, table
from fairshot_evaluator.reports.text import UNDEFINED_NUMBERS, figure, name, percent
from fairshot_evaluator.runs.results import Run
from fairshot_evaluator.tuning.candidates import Candidate, Reason
from fairshot_evaluator.tuning.search import SearchResult
from fairshot_evaluator.wording import counted, stray_groups, unanswered_part, warned

_BECAUSE: dict[Reason, str] = {
    "more-accurate": 'Use "{chosen}". It is clearly more accurate than the current "{current}".',
    "fairer": (
        'Use "{chosen}". Its recall is clearly more even than that of the current "{current}", '
        "and the worst-served group gains."
    ),
    "as-asked": (
        '"{chosen}" is the best of the kind that you asked for. It was not required to beat the '
        'current "{current}".'
    ),
    "above-random": 'Use "{chosen}". The current "{current}" is no better than guessing.',
    "nothing-better": 'Keep "{current}". Nothing was clearly better on these rows.',
    "nothing-above-random": (
        "No set-up that was tried is clearly better than guessing, so none is recommended. Look at "
        "the answers with `fairshot eval`, or try another backend."
    ),
}


def finding(outcome: SearchResult) -> list[str]:
    names = {"chosen": outcome.chosen.name, "current": outcome.current.name}
    sentences = [_BECAUSE[outcome.choice.reason].format_map(names)]
    if outcome.pool_does_as_well:
        sentences.append(
            "The pool alone, with no LLM, does as well here and costs nothing to call: "
            "`fairshot baseline` measures such classifiers."
        )
    return sentences


def cautions(outcome: SearchResult, runs: Sequence[Run]) -> Iterator[str]:
    by_name = {run.name: run.figures for run in runs}
    chosen, current = by_name[outcome.chosen.name], by_name[outcome.current.name]
    if not outcome.chosen.sample.has_groups:
        yield "No label has rows of two groups, so the search maximised F1."
    if (chosen.macro_f1 or 0) < (current.macro_f1 or 0) - outcome.options.max_f1_loss:
        yield (
            "On the held-out rows the choice has the lower F1. They are few, so check both "
            "set-ups on a test file before you switch."
        )
    if outcome.changed and not chosen.above_random:
        yield "The held-out rows do not show that the choice is better than guessing."
    if outcome.untried:
        yield f"The budget did not reach {', '.join(outcome.untried)}. Raise --budget to try them."
    sample = outcome.current.sample
    if sample.strays:
        named = listed([group for _, group in sample.strays], limit=5)
        yield (
            f"{outcome.source} has too few rows of {named} to judge, so the search gave them no "
            "say. They may be mistyped."
        )
    if sample.unjudged:
        missing = ", ".join(f'"{sample.labels[it]}"' for it in sample.unjudged)
        yield (
            f"{outcome.source} has no row of {missing}, so nothing here shows how those labels "
            "fare. A decision rule leaves such answers as they are."
        )
    if outcome.current.combiner:
        yield "The current rule may have been fitted on some of these rows, which flatters it."
    if outcome.failures:
        yield f"{counted(outcome.failures, 'call')} failed, and counted as misses."
    if outcome.filtered:
        yield f"A content filter blocked {counted(outcome.filtered, 'request')}. Each is a miss."
    yield from warned(outcome.warnings)
    groups = chosen.first_attribute
    if part := unanswered_part(groups):
        yield f"For the choice, on the held-out rows: {part}"
    if strays := stray_groups(groups):
        yield f"On the held-out rows: {strays}"


def effort(outcome: SearchResult) -> str:
    borrowed = f", {outcome.borrowed_rows:,} of them from the pool" * bool(outcome.borrowed_rows)
    return (
        f"{counted(len(outcome.tried), 'prompt')} took {outcome.requests:,} requests of the "
        f"budget of {outcome.options.budget:,}, and {outcome.backend_calls:,} reached the backend. "
        f"The finalists were judged on {len(outcome.current.predicted):,} rows{borrowed}."
    )


def tuning_report(task: str, outcome: SearchResult, runs: Sequence[Run]) -> Document:
    attribute = next(iter(runs[0].figures.attributes))
    held_out = [
        Paragraph(
            f"These {runs[0].figures.n:,} rows had no part in the choice. The folder held-out has "
            "their predictions and a full report."
        ),
        *overview(setups_of(runs), attribute),
    ]
    tried = [[TableCell(prompt.name), TableCell(f"{rows:,}")] for prompt, rows in outcome.tried.items()]
    return Document(
        title="Fairshot tuning",
        subtitle=f"{name(task)} · {name(outcome.source)}",
        finding=finding(outcome),
        opening=[Notes(list(cautions(outcome, runs)))],
        sections=[
            ReportSection("On the held-out rows", held_out),
            ReportSection(
                "The finalists, on the rows that drove the choice",
                [
                    Paragraph(f"{effort(outcome)} These figures flatter the choice."),
                    *_finalists(outcome),
                    Fold("Every prompt that was tried", [DataTable("", ["Prompt", "Rows"], tried)]),
                ],
            ),
        ],
    )


def _finalists(outcome: SearchResult) -> Iterator[Block]:
    finalists, has_groups = outcome.finalists, outcome.current.sample.has_groups
    places = {it: (it.macro_f1, it.fairness) for it in finalists if it.figures.above_random}
    best = pareto_front(list(places.values()))
    front = [it for it, place in places.items() if place in best and has_groups]
    if front:
        yield _chart(outcome, front)
    rows = []
    for number, it in enumerate(finalists, 1):
        tags = {
            "chosen": it is outcome.chosen,
            "current": it is outcome.current,
            "Pareto front": it in front,
            "not above random": it not in places,
        }
        figures = [it.macro_f1, 1 - it.unevenness, it.worst_group_recall][: 3 if has_groups else 1]
        head = TableCell(f"{number}. {it.name}", "\n".join(tag for tag, on in tags.items() if on))
        rows.append([head, *(TableCell(percent(each), strong=tags["chosen"]) for each in figures)])
    yield DataTable(
        "Every finalist (%)",
        ["Set-up", "Macro-F1", *["Evenness", "Worst group"] * has_groups],
        rows,
        "Macro-F1 is weighted back to the file's shares, and a new rule is cross-validated. "
        "A leaning rule favours the commoner labels.",
    )


def _chart(outcome: SearchResult, front: Sequence[Candidate]) -> Scatter:
    points = []
    for number, it in enumerate(outcome.finalists, 1):
        if it.figures.above_random:
            sample, times = it.sample, it.sample.resamples
            f1 = np.quantile(sample.macro_f1(it.predicted, times), [0.025, 0.975])
            points.append(
                ScatterPoint(
                    key=str(number),
                    name=str(number),
                    x=it.macro_f1,
                    y=it.fairness,
                    x_span=holding(it.macro_f1, (f1[0], f1[1])),
                    y_span=(it.fairness, it.fairness),
                    shape="circle" if it.prompt else "square",
                    on_front=it in front,
                    named=True,
                )
            )
    return Scatter(
        description="Macro-F1 against fairness for each finalist. The table gives the figures.",
        x_title="Macro-F1 (%): better",
        y_title="Mean of evenness and worst-group recall (%): fairer",
        points=points,
        x_floor=0,
        y_band=(1, 1),
        y_line=1,
        legend=[
            ("front", "Pareto front"),
            ("circle", "Set-up"),
            ("square", "No LLM"),
            ("line", "Perfect"),
        ],
        note=(
            "Evenness is like 1-GAP, but averages over every label and group, so that one thin "
            "cell does not decide it. Lines are F1's 95% intervals. Numbers are the table's."
        ),
    )


def render_tuning(outcome: SearchResult, runs: Sequence[Run], width: int) -> Text:
    has_groups = runs[0].figures.first_attribute.gap is not None
    rows = [["Set-up", "Macro-F1", "95% interval", "1-GAP", "True gap", "Worst group"]]
    for run in runs:
        groups = run.figures.first_attribute.main
        rows.append(
            [
                run.name,
                figure(run.figures.macro_f1),
                _between(run.figures.macro_f1_ci),
                figure(groups.one_minus_gap),
                _between(groups.assessment.gap_bounds),
                figure(groups.worst_group_recall),
            ]
        )
    return joined(
        [
            *(line for it in finding(outcome) for line in paragraph("", it, width)),
            "",
            heading(f"On {runs[0].figures.n:,} held-out rows, which had no part in the choice"),
            *table([row if has_groups else row[:3] for row in rows], width),
            "",
            *paragraph("", effort(outcome), width),
            *note_lines(cautions(outcome, runs), width),
        ]
    )


def _between(interval: tuple[float, float] | None) -> str:
    return UNDEFINED_NUMBERS if interval is None else " to ".join(figure(it, 2) for it in interval)
