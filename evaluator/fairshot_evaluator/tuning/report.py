"""The report on a search: what to use, the held-out figures, and the finalists' Pareto front."""

from collections.abc import Iterator, Sequence

import numpy as np

from fairshot_core.columns import listed
from fairshot_core.stats.bootstrap import holding
from fairshot_evaluator.reports.document import (
    Block,
    DataTable,
    Document,
    Fold,
    InTerminal,
    Paragraph,
    ReportSection,
    Scatter,
    ScatterPoint,
    TableCell,
    pareto_front,
)
from fairshot_evaluator.reports.evaluation import overview
from fairshot_evaluator.reports.finding import setups_of
from fairshot_evaluator.reports.text import NO_FIGURE, counted, figure, name, percent
from fairshot_evaluator.reports.wording import (
    filled_in_note,
    strays_note,
    unanswered_note,
    warning_notes,
)
from fairshot_evaluator.runs.results import Run
from fairshot_evaluator.tuning.candidates import Candidate
from fairshot_evaluator.tuning.cascade_report import cascade_finding, cascade_notes, cascade_section
from fairshot_evaluator.tuning.choice import Reason
from fairshot_evaluator.tuning.search import SearchResult

_BECAUSE: dict[Reason, str] = {
    "best-expected": 'Use "{chosen}". It is expected to do better than the current "{current}".',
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


def tuning_report(task: str, result: SearchResult, runs: Sequence[Run]) -> Document:
    """Build the report. `runs` are the set-ups on the held-out rows, with the choice first."""
    tried = ([prompt.name, f"{size:,}"] for prompt, size in result.tried.items())
    finalists: list[Block] = [
        InTerminal([Paragraph(_effort(result))]),
        Paragraph("These figures flatter the choice."),
        *_finalists(result),
        Fold("Every prompt that was tried", [DataTable.plain(["Prompt", "Rows"], tried)]),
    ]
    return Document(
        title="Fairshot tuning",
        subtitle=f"{name(task)} · {name(result.source)}",
        finding=_finding(result),
        notes=list(_notes(result, runs)),
        sections=[
            *([cascade_section(result.cascade)] if result.cascade else []),
            _held_out_section(runs, refitted=bool(result.new_rule and result.changed)),
            ReportSection("The finalists, on the rows that drove the choice", finalists),
        ],
    )


def pool_alone_report(task: str, source: str, run: Run) -> Document:
    """Build the report for a task that asks no backend, from its `run` on the held-out rows."""
    guesses = "The held-out rows do not show that the pool alone is better than guessing."
    return Document(
        title="Fairshot tuning",
        subtitle=f"{name(task)} · {name(source)}",
        finding=[
            'The task has ask = "never", so the pool model was weighed and calibrated with no '
            "backend call."
        ],
        notes=[guesses] * (not run.figures.above_random),
        sections=[_held_out_section([run], refitted=True)],
    )


def _held_out_section(runs: Sequence[Run], *, refitted: bool) -> ReportSection:
    rows, attribute = runs[0].figures.n, next(iter(runs[0].figures.attributes))
    in_brief = Fold(
        f"On {rows:,} held-out rows, which had no part in the choice", [_held_out_table(runs)]
    )
    held_out: list[Block] = [
        Paragraph(
            f"These {rows:,} rows had no part in the choice. The folder held-out has their "
            "predictions and a full report."
            + " The rule that is saved was then fitted on them too."
            * refitted
        ),
        *overview(setups_of(runs), attribute),
        InTerminal([in_brief]),
    ]
    return ReportSection("On the held-out rows", held_out)


def _finding(result: SearchResult) -> list[str]:
    names = {"chosen": result.chosen.name, "current": result.current.name}
    sentences = [_BECAUSE[result.choice.reason].format_map(names)]
    if result.cascade:
        sentences += cascade_finding(result.cascade, result.source)
    if result.pool_does_as_well:
        sentences.append(
            "The pool alone, with no LLM, does as well here and costs nothing to call. To serve "
            'it, give the task ask = "never", and then run `fairshot tune` with --write.'
        )
    return sentences


def _notes(result: SearchResult, runs: Sequence[Run]) -> Iterator[str]:
    by_name = {run.name: run.figures for run in runs}
    chosen, current = by_name[result.chosen.name], by_name[result.current.name]
    if not result.chosen.sample.has_groups:
        yield "No label has rows of two groups, so the search maximised F1."
    if (chosen.macro_f1 or 0) < (current.macro_f1 or 0) - result.options.max_f1_loss:
        yield (
            "On the held-out rows the choice has the lower F1. They are few, so check both "
            "set-ups on a test file before you switch."
        )
    if result.changed and not chosen.above_random:
        yield "The held-out rows do not show that the choice is better than guessing."
    if result.untried:
        yield f"The budget did not reach {', '.join(result.untried)}. Raise --budget to try them."
    sample = result.chosen.sample
    if sample.strays:
        named = listed([group for _, group in sample.strays], limit=5)
        yield (
            f"{result.source} has too few rows of {named} to judge, so the search gave them no "
            "say. They may be mistyped."
        )
    if sample.unjudged:
        missing = ", ".join(f'"{sample.labels[place]}"' for place in sample.unjudged)
        yield (
            f"{result.source} has no row of {missing}, so nothing here shows how those labels "
            "fare. A decision rule leaves such answers as they are."
        )
    if runs[0].filled_in:
        yield f"On the held-out rows, {filled_in_note(runs[0], name)}"
    if result.cascade:
        yield from cascade_notes(result.cascade, result.source)
    if result.current.rule:
        yield "The current rule may have been fitted on some of these rows, which flatters it."
    if result.failures:
        yield f"{counted(result.failures, 'call')} failed, and counted as misses."
    if result.filtered:
        yield f"A content filter blocked {counted(result.filtered, 'request')}. Each is a miss."
    yield from warning_notes(result.warnings)
    groups = chosen.first_attribute
    if part := unanswered_note(groups):
        yield f"For the choice, on the held-out rows: {part}"
    if strays := strays_note(groups):
        yield f"On the held-out rows: {strays}"


def _effort(result: SearchResult) -> str:
    borrowed = f", {result.borrowed_rows:,} of them from the pool" * bool(result.borrowed_rows)
    return (
        f"{counted(len(result.tried), 'prompt')} took {result.requests:,} requests of the "
        f"budget of {result.options.budget:,}, and {result.backend_calls:,} reached the backend. "
        f"The finalists were judged on {len(result.chosen.predicted):,} rows{borrowed}."
    )


def _held_out_table(runs: Sequence[Run]) -> DataTable:
    def bounds(interval: tuple[float, float] | None) -> str:
        return NO_FIGURE if interval is None else " to ".join(figure(end, 2) for end in interval)

    def row(run: Run) -> list[str]:
        figures, groups = run.figures, run.figures.first_attribute.main
        return [
            run.name,
            *(figure(figures.macro_f1), bounds(figures.macro_f1_ci)),
            *(figure(groups.one_minus_gap), bounds(groups.assessment.gap_bounds)),
            figure(groups.worst_group_recall),
        ]

    columns = ["Set-up", "Macro-F1", "95% interval", "1-GAP", "True gap", "Worst group"]
    shown = len(columns) if runs[0].figures.first_attribute.gap else 3
    return DataTable.plain(columns[:shown], (row(run)[:shown] for run in runs))


def _finalists(result: SearchResult) -> Iterator[Block]:
    finalists, has_groups = result.finalists, result.chosen.sample.has_groups
    places = {
        finalist: (finalist.macro_f1, finalist.fairness)
        for finalist in finalists
        if finalist.figures.above_random
    }
    best = pareto_front(list(places.values()))
    front = [candidate for candidate, place in places.items() if place in best and has_groups]
    if front:
        yield _chart(result, front)
    rows = []
    for number, candidate in enumerate(finalists, 1):
        tags = {
            "chosen": candidate is result.chosen,
            "current": candidate.name == result.current.name,
            "Pareto front": candidate in front,
            "not above random": candidate not in places,
        }
        figures = [candidate.macro_f1, 1 - candidate.unevenness, candidate.worst_group_recall][
            : 3 if has_groups else 1
        ]
        head = TableCell(
            f"{number}. {candidate.name}", "\n".join(tag for tag, on in tags.items() if on)
        )
        rows.append(
            [head, *(TableCell(percent(value), strong=tags["chosen"]) for value in figures)]
        )
    yield DataTable(
        "Every finalist (%)",
        ["Set-up", "Macro-F1", *["Evenness", "Worst group"] * has_groups],
        rows,
        "Macro-F1 is weighted back to the file's shares, and a new rule is cross-validated. "
        "A leaning rule goes that far towards the labels' real shares.",
    )


def _chart(result: SearchResult, front: Sequence[Candidate]) -> Scatter:
    points = []
    for number, candidate in enumerate(result.finalists, 1):
        if candidate.figures.above_random:
            sample, times = candidate.sample, candidate.sample.resamples
            f1 = np.quantile(sample.macro_f1(candidate.predicted, times), [0.025, 0.975])
            points.append(
                ScatterPoint(
                    key=str(number),
                    name=str(number),
                    x=candidate.macro_f1,
                    y=candidate.fairness,
                    x_span=holding(candidate.macro_f1, (f1[0], f1[1])),
                    y_span=(candidate.fairness, candidate.fairness),
                    shape="circle" if candidate.prompt else "square",
                    on_front=candidate in front,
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
