"""The report on a search: what to use, what changes, the held-out figures and the finalists."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairshot_core.columns import listed
from fairshot_core.derived import NO_DEMOGRAPHIC
from fairshot_core.headline import Evidence, Headline, headline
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
    TerminalOnly,
    pareto_front,
)
from fairshot_evaluator.reports.evaluation import overview
from fairshot_evaluator.reports.finding import SetupRuns, setups_of
from fairshot_evaluator.reports.text import (
    NO_FIGURE,
    counted,
    excerpt,
    figure,
    name,
    percent,
    quoted,
)
from fairshot_evaluator.reports.wording import (
    filled_in_note,
    strays_note,
    unanswered_note,
    warning_notes,
)
from fairshot_evaluator.runs.results import Run
from fairshot_evaluator.tuning.candidates import Candidate
from fairshot_evaluator.tuning.cascade_report import (
    cascade_notes,
    cascade_section,
    certified_headline,
)
from fairshot_evaluator.tuning.choice import Reason
from fairshot_evaluator.tuning.search import SearchResult

_BECAUSE: dict[Reason, str] = {
    "best-expected": "{chosen} was chosen because it is expected to do better than {current}.",
    "more-accurate": "{chosen} was chosen because it beat {current} on the rows of the search.",
    "fairer": (
        "{chosen} was chosen because, on the rows of the search, its recall was more even than "
        "that of {current}, and the worst-served group gained."
    ),
    "as-asked": (
        "{chosen} is the best of the kind that you asked for. It did not have to beat {current}."
    ),
    "above-random": "{chosen} was chosen because {current} is no better than guessing.",
    "nothing-better": "Nothing was clearly better than {current}.",
    "nothing-above-random": (
        "No set-up that was tried is clearly better than guessing, so none is recommended."
    ),
}
_ADVICE = {
    "clearly ahead": "Use the tuned set-up, which is clearly more accurate on fresh texts",
    "not clearly ahead": (
        "Check the tuned set-up on a test file, since it did no worse on fresh texts, but not "
        "clearly better"
    ),
    "behind, though not clearly": (
        "Check the tuned set-up on a test file, since it was somewhat less accurate on fresh texts"
    ),
    "clearly behind": "Beware that the tuned set-up is clearly less accurate on fresh texts",
}
_NOT_SET = "(not set)"
_LONGEST_VALUE = 600


@dataclass(frozen=True, slots=True, kw_only=True)
class Edit:
    """What tuning would change in the task, and whether it has."""

    task: str
    model: str
    keys: Mapping[str, tuple[str | None, str | None]]
    """Each key's old and new value, as they are written in the configuration."""
    applied: bool


def tuning_report(result: SearchResult, runs: Sequence[Run], edit: Edit) -> Document:
    """Build the report. `runs` are the set-ups on the held-out rows, with the choice first."""
    tried = ([prompt.name, f"{size:,}"] for prompt, size in result.tried.items())
    finalists: list[Block] = [
        InTerminal([Paragraph(_effort(result))]),
        Paragraph("These figures flatter the choice."),
        *_finalists(result),
        Fold("Every prompt that was tried", [DataTable.plain(["Prompt", "Rows"], tried)]),
    ]
    named = {run.name: SetupRuns(run.name, [run]) for run in runs}
    chosen, current = named[result.chosen.name], named[result.current.name]
    evidence = _evidence(chosen.runs[0], edit.task)
    said = headline(evidence, None if chosen is current else _evidence(current.runs[0], edit.task))
    said = said.under(f"With the {'current' if chosen is current else 'tuned'} set-up")
    step = _next_step(result, chosen, current, edit)
    also = [said.next_step] * (evidence.shows_a_gap or evidence.verdict is None)
    if result.cascade and result.cascade.cascade:
        also = [f"{said.finding} {said.certainty}", *also]
        said = Headline(*certified_headline(result.cascade), "")
    reasons = _reasons(result, chosen, current)
    return Document(
        title=f"Fairshot tuning of {quoted(edit.task)}",
        subtitle=f"{name(result.source)} · {name(edit.model)}",
        headline=said._replace(next_step=step),
        notes=[*also, *_notes(result, runs)],
        sections=[
            _what_changes(edit, reasons),
            *([cascade_section(result.cascade, result.source)] if result.cascade else []),
            _held_out_section(runs, refitted=bool(result.new_rule and result.changed)),
            ReportSection("The finalists, on the rows that drove the choice", finalists),
        ],
    )


def pool_alone_report(run: Run, edit: Edit) -> Document:
    """Build the report for a task that asks no backend, from its `run` on the held-out rows."""
    evidence = _evidence(run, edit.task)
    said = headline(evidence)
    reason = (
        'The task has ask = "never", so the pool model was weighed and calibrated with no backend '
        "call."
    )
    step = f"{_status(edit)}: measure it on a test file with `fairshot eval`."
    return Document(
        title=f"Fairshot tuning of {quoted(edit.task)}",
        subtitle=f"{name(run.source)} · no LLM",
        headline=said._replace(next_step=step if edit.applied else f"{_status(edit)}."),
        notes=[said.next_step]
        * (evidence.shows_a_gap or not (evidence.verdict and evidence.above_random)),
        sections=[_what_changes(edit, [reason]), _held_out_section([run], refitted=True)],
    )


def _evidence(run: Run, task: str) -> Evidence:
    return replace(Evidence.of(run.figures, task), tuned=True)


def _status(edit: Edit) -> str:
    if edit.applied:
        return "The change has been applied"
    return "Nothing has been applied yet: to do so, run the same command with `--write`"


def _next_step(result: SearchResult, chosen: SetupRuns, current: SetupRuns, edit: Edit) -> str:
    """Say what to do about the change, and whether it has been applied."""
    if result.choice.reason == "nothing-above-random":
        return (
            "Nothing that was tried is clearly better than guessing, so nothing was changed: read "
            "the answers with `fairshot eval`, or try another model."
        )
    no_cascade = result.cascade is not None and result.cascade.cascade is None
    if not edit.keys:
        if no_cascade:
            return "Nothing was changed, since no cascade can be promised: see below what it needs."
        return "Keep the current set-up, since nothing that was tried is clearly better."
    ending = "; no cascade can be promised, so every text goes to the model" * no_cascade
    if chosen is current:
        check = "; watch its spot checks on the dashboard" * (edit.applied and not no_cascade)
        return f"{_status(edit)}{check * (result.cascade is not None)}{ending}."
    lead = _ADVICE[_standing(chosen, current)]
    if edit.applied:
        return (
            f"{lead}{ending}; it has been applied, and `fairshot rollback {edit.task}` undoes it."
        )
    return f"{lead}{ending}; it is not yet applied: to do so, add `--write`."


def _standing(chosen: SetupRuns, current: SetupRuns) -> str:
    """Set the two against each other by the test that the held-out rows' own report uses."""
    ahead = chosen.f1.mean >= current.f1.mean
    if chosen.f1.overlaps(current.f1):
        return "not clearly ahead" if ahead else "behind, though not clearly"
    return "clearly ahead" if ahead else "clearly behind"


def _reasons(result: SearchResult, chosen: SetupRuns, current: SetupRuns) -> list[str]:
    names = {"chosen": quoted(chosen.name), "current": f"the current {quoted(current.name)}"}
    reasons = [_BECAUSE[result.choice.reason].format_map(names)]
    if chosen is not current:
        reasons[0] += (
            f" On the {chosen.runs[0].figures.n:,} held-out rows it is "
            f"{_standing(chosen, current)}, with a macro-F1 of {percent(chosen.f1.mean)}% against "
            f"{percent(current.f1.mean)}%."
        )
    if result.pool_does_as_well:
        reasons.append(
            "The pool alone, with no LLM, does as well here and costs nothing to call. To serve "
            'it, give the task ask = "never", and then run `fairshot tune` with --write.'
        )
    return reasons


def _what_changes(edit: Edit, reasons: Sequence[str]) -> ReportSection:
    """The terminal has the keys last, as lines of TOML that can be copied."""
    blocks: list[Block] = [InTerminal(list(map(Paragraph, reasons)))]
    if not edit.keys:
        return ReportSection("Nothing changes", blocks)
    rows = (
        [key, *(excerpt(value or _NOT_SET, _LONGEST_VALUE) for value in values)]
        for key, values in edit.keys.items()
    )
    table = DataTable.plain(["Setting", "Before", "After"], rows)
    title = "What was changed" if edit.applied else "What would change"
    return ReportSection(title, [*blocks, table])


def _held_out_section(runs: Sequence[Run], *, refitted: bool) -> ReportSection:
    figures = runs[0].figures
    rows, attribute = figures.n, min(figures.attributes, key=figures.uniform.__contains__)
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
        # With several set-ups, a page has these figures in the overview's table.
        (TerminalOnly if len(runs) > 1 else InTerminal)([in_brief]),
    ]
    return ReportSection("On the held-out rows", held_out)


def _notes(result: SearchResult, runs: Sequence[Run]) -> Iterator[str]:
    chosen = next(run.figures for run in runs if run.name == result.chosen.name)
    if chosen.derived:
        yield NO_DEMOGRAPHIC
    if not result.chosen.sample.has_groups:
        yield "No label has rows of two groups, so the search maximised F1."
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
