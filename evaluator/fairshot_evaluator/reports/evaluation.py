"""The report on an evaluation: what it says, in which order, and the files that hold it.

The sections that set the runs side by side are built here. `sections` has those about one run.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from fairshot_evaluator.reports import sections, write_pages
from fairshot_evaluator.reports.decisions import decision_sections
from fairshot_evaluator.reports.document import (
    Block,
    DataTable,
    Document,
    Fold,
    InTerminal,
    Notes,
    Paragraph,
    ReportSection,
    Scatter,
    ScatterPoint,
    TableCell,
    pareto_front,
)
from fairshot_evaluator.reports.finding import (
    SeedEstimate,
    SetupRuns,
    leader_headline,
    on_same_rows,
    rank_setups,
    ranking,
    setups_of,
    verdict_on,
)
from fairshot_evaluator.reports.sections import (
    ALL_RATES,
    CREDIT,
    by_group,
    by_label,
    key_figures,
    run_notes,
    shot_sources,
)
from fairshot_evaluator.reports.slices import slices_in_brief
from fairshot_evaluator.reports.spreadsheet import write_spreadsheet
from fairshot_evaluator.reports.summary import summary
from fairshot_evaluator.reports.text import (
    NO_FIGURE,
    UNDEFINED,
    between,
    counted,
    dollars,
    duration,
    listed,
    name,
    percent,
    points,
    quoted,
)
from fairshot_evaluator.runs.results import EvaluationResult, Run, RunUsage, unnamed_differences

_TITLE = "Fairshot evaluation"
_CROWD, _NAMED_IN_A_CROWD = 12, 3
_NEAR = 0.15
"""A run that is not above random stays off the chart if it would stretch the axis further."""
_SETTINGS = {"pool": "the pool or its embedder", "request": "the request"}
_MOST_COLUMNS = 4
_VARIED = ("backend", "k", "temperature", "attribute_prompt", "preset")
_PAPER_NOTE = (
    "Below each pair are its 95% intervals. The paper’s bootstrap is the middle 95% of 1-GAP in "
    "resamples of the rows, which widen any gap. As in the paper, every group counts here."
)
_READABLE_NOTE = "The paper’s code counts this way. The rest of this report counts them as misses."
_NO_MODEL = "F1 / 1-GAP"
_USAGE_COLUMNS = ["Run", "Tokens a row", "Cost of 1,000 rows", "Latency"]
_USAGE_NOTE = (
    "A cached answer counts with its original tokens, and not in the latency. "
    "A dash is a figure that is not known, such as the cost of a model with no listed price."
)
_POOL_USAGE_NOTE = (
    " A row that the pool model answered alone counts with no tokens, and not in the latency."
)
_MOST_OTHERS = 11
_ABOUT_SUMMARY = "These are the figures that the command prints, as fractions and not in percent."


def write_reports(evaluation: EvaluationResult, folder: Path) -> Path:
    """Write the HTML, Markdown and CSV reports into `folder`, and return the path of the HTML."""
    html = folder / "report.html"
    write_pages(evaluation_report(evaluation), html=html, markdown=folder / "report.md")
    write_spreadsheet(folder / "report.csv", evaluation.runs)
    return html


def terminal_report(runs: Sequence[Run]) -> Document:
    """Build the terminal's part of the report, without the work that only a page needs."""
    setups = rank_setups(setups_of(runs))
    return Document(
        title=_TITLE,
        headline=leader_headline(setups),
        opening=[InTerminal([Paragraph(ranking(setups))]), *summary(runs)],
        sections=slices_in_brief(setups[0].worst().run, named=len(runs) > 1),
    )


def evaluation_report(evaluation: EvaluationResult) -> Document:
    """Build the report, which leads with the best set-up and goes into its worst seed."""
    in_run_order = setups_of(evaluation.runs)
    leader, *others = setups = rank_setups(in_run_order)
    worst = leader.worst()
    run, attribute, has_gap = worst.run, worst.attribute, worst.verdict is not None
    whose = f" of {quoted(run.name)}" if len(evaluation.runs) > 1 else ""

    deciding = next((setup for setup in setups if setup.worst().run.figures.decisions), None)

    side_by_side = list(overview(setups, attribute))
    labels = ReportSection(f"Precision and recall{whose}, by label", list(by_label(run.figures)))
    groups = ReportSection(
        f"Recall{whose}, by group", list(by_group(run.figures, other_rates=ALL_RATES))
    )
    slices = slices_in_brief(run, named=bool(whose))
    if has_gap:
        first = [ReportSection("F1 against 1-GAP", side_by_side), groups]
    else:
        first = [labels, ReportSection("The runs side by side", side_by_side), groups]
    return Document(
        title=_TITLE,
        subtitle=_subtitle(evaluation),
        headline=leader_headline(setups),
        opening=[*map(Paragraph, filter(None, [ranking(setups)])), key_figures(leader)],
        notes=[*_comparability_notes(setups), *run_notes(run)],
        sections=[
            *([*first, *slices] if has_gap else [*slices, *first]),
            *_decision_sections(deciding, several=len(evaluation.runs) > 1),
            ReportSection("The paper’s table", list(_paper_tables(in_run_order, attribute))),
            ReportSection("Tokens, cost and latency", list(_usage_table(setups))),
            _shots_section(setups),
            ReportSection(
                "The errors behind the largest gap" if has_gap else "The commonest error",
                list(_errors(leader)),
            ),
            *([labels] if has_gap else []),
            ReportSection("The other runs in detail", list(_other_runs(others, deciding))),
            ReportSection(
                "All figures and tests",
                [Paragraph(_ABOUT_SUMMARY), *summary(evaluation.runs), Paragraph(CREDIT)],
            ),
        ],
    )


def overview(setups: Sequence[SetupRuns], attribute: str) -> Iterator[Block]:
    """Set the set-ups side by side, as a chart of F1 against 1-GAP and as a table."""
    evenness = {setup.name: found for setup in setups if (found := setup.evenness(attribute))}
    places = {
        setup.name: (setup.f1.mean, evenness[setup.name].mean)
        for setup in setups
        if setup.name in evenness and not setup.flaws and not setup.earlier
    }
    best = pareto_front(list(places.values())) if len(places) > 1 else set()
    front = {key for key, place in places.items() if place in best}
    groups = setups[0].worst(attribute).groups
    if groups.main is not groups:
        strays = listed([quoted(group) for group in groups.assessment.strays])
        yield Paragraph(f"These figures leave out {strays}, for want of rows. Verdicts do not.")
    if evenness:
        yield _chart(setups, attribute, evenness, front)
    if len(setups) > 1 or len(setups[0].runs) > 1:
        yield _runs_table(setups, attribute if evenness else None, front)


def _chart(
    setups: Sequence[SetupRuns],
    attribute: str,
    evenness: dict[str, SeedEstimate],
    front: set[str],
) -> Scatter:
    crowded = len(evenness) > _CROWD
    points = [
        ScatterPoint(
            key=str(number),
            name=name(setup.name),
            x=setup.f1.mean,
            y=evenness[setup.name].mean,
            x_span=setup.f1.interval,
            y_span=evenness[setup.name].interval,
            shape=_shape(setup),
            on_front=setup.name in front,
            named=not crowded or setup.name in front or number <= _NAMED_IN_A_CROWD,
        )
        for number, setup in enumerate(setups, 1)
        if setup.name in evenness
    ]
    edge = min((point.x_span[0] - _NEAR for point in points if point.shape != "cross"), default=0)
    shown = [point for point in points if point.shape != "cross" or point.x >= edge]
    figures = setups[0].runs[0].figures
    chance = figures.chance_macro_f1 or 0
    shapes = {point.shape for point in shown}
    legend = [
        ("front", "Pareto front", bool(front)),
        ("circle", "Run", "circle" in shapes),
        ("square", "Baseline, no LLM", "square" in shapes),
        ("cross", "Incomplete or not above random", "cross" in shapes),
        ("band", "Noise floor", True),
        ("line", "Tolerance", True),
        ("floor", "Worse than guessing", chance > min(point.x_span[0] for point in shown)),
    ]
    return Scatter(
        description=(
            f"Macro-F1 against 1-GAP for {listed([p.name for p in shown])}. The tables give the "
            "figures."
        ),
        x_title="Macro-F1 (%): better",
        y_title=f"1-GAP by {name(attribute)} (%): more even",
        points=shown,
        x_floor=chance,
        y_band=_noise_floors(setups, attribute),
        y_line=max(0, 1 - figures.scoring.tolerance),
        legend=[(symbol, meaning) for symbol, meaning, drawn in legend if drawn],
        note=_chart_note(bool(front), [point.name for point in points if point not in shown]),
    )


def _noise_floors(setups: Sequence[SetupRuns], attribute: str) -> tuple[float, float]:
    """Return the range of the set-ups' noise floors. That of a flawed one would say nothing."""
    floors = [(setup, floor.mean) for setup in setups if (floor := setup.noise_floor(attribute))]
    kept = [floor for setup, floor in floors if not setup.flaws] or [floor for _, floor in floors]
    return min(kept), max(kept)


def _shape(setup: SetupRuns) -> Literal["circle", "square", "cross"]:
    return "cross" if setup.flaws else "square" if setup.is_baseline else "circle"


def _chart_note(has_front: bool, left_off: Sequence[str]) -> str:
    note = (
        "Thin lines are 95% intervals. The upright ones bound the true 1-GAP, so a run is within "
        "tolerance only if its whole line is above the dashes."
    )
    if has_front:
        note += " The front joins the current runs that no other beats on both estimates."
    if left_off:
        note += f" Off the scale to the left: {listed(left_off, most=5)}."
    return note


def _runs_table(setups: Sequence[SetupRuns], attribute: str | None, front: set[str]) -> DataTable:
    columns = ["Run", "Macro-F1"]
    if attribute is not None:
        columns += ["1-GAP", "True gap", "Worst group", "Verdict"]
    rows = []
    for number, setup in enumerate(setups, 1):
        tags = [
            *(setup.flaws if attribute is None else setup.flaws[1:]),
            *["no LLM"] * setup.is_baseline,
            *_calls_tag(setup),
            *["Pareto front"] * (setup.name in front),
        ]
        if len(setup.runs) > 1:
            tags.append(f"{len(setup.runs)} seeds")
        cells = [
            (f"{number}. {name(setup.name)}", "\n".join(tags)),
            (percent(setup.f1.mean), _details(between(setup.f1.interval), setup, setup.f1)),
            *(_group_cells(setup, attribute) if attribute is not None else []),
        ]
        rows.append([TableCell(*cell, shaded=bool(setup.flaws)) for cell in cells])
    note = (
        "Under macro-F1 is its 95% interval. Runs whose intervals overlap may still differ: "
        "“fairshot compare” tests two of them row by row."
    )
    if any(len(setup.runs) > 1 for setup in setups):
        note += (
            " Over seeds, figures are means, intervals cover every seed’s, and the verdict is the "
            "worst."
        )
    return DataTable("Every run (%)", columns, rows, note, cards=attribute is not None)


def _calls_tag(setup: SetupRuns) -> list[str]:
    share = setup.backend_share
    return [] if share in (None, 1) else [f"{percent(share)}% of the calls"]


def _group_cells(setup: SetupRuns, attribute: str) -> list[tuple[str, str]]:
    evenness = setup.evenness(attribute)
    if evenness is None:
        return [(UNDEFINED, "")] * 4
    floor = setup.noise_floor(attribute)
    lowest = setup.of_groups(attribute, lambda groups: (groups.worst_group_recall, None))
    return [
        (
            percent(evenness.mean),
            _details(f"noise floor {percent(floor.mean if floor else None)}", setup, evenness),
        ),
        (between(setup.true_gap(attribute)), ""),
        (percent(lowest.mean if lowest else None), ""),
        verdict_on(setup, attribute),
    ]


def _details(detail: str, setup: SetupRuns, figure: SeedEstimate) -> str:
    return f"{detail}\nseeds {between(figure.spread)}" if len(setup.runs) > 1 else detail


def _comparability_notes(setups: Sequence[SetupRuns]) -> Iterator[str]:
    """Say what keeps the set-ups from being compared with each other."""
    if len(setups) > 1 and (failed := [quoted(setup.name) for setup in setups if setup.errors]):
        yield f"Incomplete, with failed calls that count as misses: {listed(failed, most=5)}."
    if not on_same_rows(setups):
        yield "The runs were measured on different rows, so their figures cannot be compared."
    if keys := unnamed_differences([run for setup in setups for run in setup.runs]):
        settings = listed([_SETTINGS.get(key, quoted(key)) for key in keys], most=6)
        yield (
            f"The runs differ in more than their names say: in {settings}. That may be why their "
            "figures differ. Run them again under one configuration before you choose."
        )
    if len(tolerances := sorted({setup.tolerance for setup in setups})) > 1:
        yield (
            f"The runs were judged at different tolerances ({listed(list(map(points, tolerances)))}"
            "), so their verdicts cannot be compared. The opening and the chart use "
            f"{points(setups[0].tolerance)}."
        )


def _paper_tables(setups: Sequence[SetupRuns], attribute: str) -> Iterator[Block]:
    """Give the table of Aguirre et al.: F1 / 1-GAP for each strategy and model, in run order."""
    if not any(setup.evenness(attribute) for setup in setups):
        return
    cells = [(setup, _paper_cell(setup, attribute, setup.flaws)) for setup in setups]
    yield from _strategy_tables(f"Macro-F1 / 1-GAP by {name(attribute)} (%)", cells, _PAPER_NOTE)
    cells = [
        (setup, _paper_cell(readable, attribute, setup.flaws))
        for setup in setups
        if (readable := _readable_only(setup)).runs
    ]
    if cells:
        yield from _strategy_tables(
            "The same, without answers that name no label", cells, _READABLE_NOTE
        )


def _readable_only(setup: SetupRuns) -> SetupRuns:
    runs = [replace(run, figures=run.readable_only) for run in setup.runs if run.readable_only]
    return SetupRuns(setup.name, runs)


def _strategy_tables(
    title: str, cells: Sequence[tuple[SetupRuns, TableCell]], note: str
) -> Iterator[DataTable]:
    places = _paper_places([setup for setup, _ in cells if not setup.is_baseline])
    placed = {places[setup.name]: cell for setup, cell in cells if not setup.is_baseline}
    strategies = list(dict.fromkeys(strategy for strategy, _ in placed))
    models = list(dict.fromkeys(model for _, model in placed)) or [_NO_MODEL]
    for start in range(0, len(models), _MOST_COLUMNS):
        columns, last = models[start : start + _MOST_COLUMNS], start + _MOST_COLUMNS >= len(models)
        rows = [
            [
                TableCell(name(strategy)),
                *(placed.get((strategy, column), TableCell(UNDEFINED)) for column in columns),
            ]
            for strategy in strategies
            if any((strategy, model) in placed for model in columns)
        ]
        rows += [
            [TableCell(name(setup.name), "baseline, no LLM"), replace(cell, span=len(columns))]
            for setup, cell in cells
            if setup.is_baseline and last
        ]
        heading = f"{title}, continued" if start else title
        yield DataTable(heading, ["Strategy", *columns], rows, note if last else "")


def _paper_places(setups: Sequence[SetupRuns]) -> dict[str, tuple[str, str]]:
    """Return each one's row and column: its strategy, and its model with whatever else varied."""
    settings = {setup.name: setup.runs[0].settings for setup in setups}
    with_shots = [own for own in settings.values() if own.get("strategy") != "zero-shot"]
    with_shots = [own for own in with_shots if own.get("ask") != "never"]
    asking = [own for own in settings.values() if own.get("ask") != "never"]
    varied = [
        key
        for key in _VARIED
        if len({own.get(key) for own in (with_shots if key == "k" else asking)}) > 1
    ]

    def column(own: Mapping[str, Any]) -> str:
        parts = [
            own.get("model"),
            *(f"{key}={own[key]}" for key in varied if own.get(key) is not None),
        ]
        return ", ".join(name(part) for part in parts if part) or _NO_MODEL

    places = {run: (own.get("strategy") or run, column(own)) for run, own in settings.items()}
    # Runs that differ in something else, such as the prompt, go by their names.
    sharing = Counter(places.values())
    return {run: at if sharing[at] == 1 else (run, at[1]) for run, at in places.items()}


def _paper_cell(setup: SetupRuns, attribute: str, flaws: Sequence[str]) -> TableCell:
    f1 = setup.f1
    evenness = setup.evenness(attribute, main=False)
    detail = f"{between(f1.interval)} / {between(evenness.interval) if evenness else UNDEFINED}"
    if resampled := setup.of_groups(
        attribute, lambda groups: (groups.one_minus_gap, groups.one_minus_gap_ci), main=False
    ):
        detail += f"\npaper’s bootstrap {between(resampled.interval)}"
    if len(setup.runs) > 1:
        detail += f"\nmean of {len(setup.runs)} seeds"
    return TableCell(
        f"{percent(f1.mean)} / {percent(evenness.mean if evenness else None)}",
        "\n".join([*flaws, detail]),
        shaded=bool(flaws),
    )


def _usage_table(setups: Sequence[SetupRuns]) -> Iterator[Block]:
    rows = []
    for setup in setups:
        seeds = [
            (run.usage, run.figures.n - run.figures.errors)
            for run in setup.runs
            if run.usage and run.figures.n > run.figures.errors
        ]
        if seeds:
            rows.append([TableCell(name(setup.name)), *_usage_cells(seeds)])
    if rows:
        spared = any(run.savings for setup in setups for run in setup.runs)
        note = _USAGE_NOTE + _POOL_USAGE_NOTE * spared
        yield DataTable("Mean tokens, dollars and median latency", _USAGE_COLUMNS, rows, note)


def _usage_cells(seeds: Sequence[tuple[RunUsage, int]]) -> list[TableCell]:
    """Average the usage of a set-up's runs, each of which comes with the rows that it answered."""
    prompt = fmean(usage.prompt_tokens / rows for usage, rows in seeds)
    answer = fmean(usage.completion_tokens / rows for usage, rows in seeds)
    cost = _mean(usage.cost and 1000 * usage.cost / rows for usage, rows in seeds)
    median = _mean(usage.latency_p50 for usage, _ in seeds)
    slow = _mean(usage.latency_p95 for usage, _ in seeds)
    tokens = TableCell(f"{prompt:,.0f} in", f"{answer:,.1f} out")
    return [
        tokens if prompt or answer else TableCell(NO_FIGURE),
        TableCell(dollars(cost)),
        TableCell(duration(median), "" if slow is None else f"p95 {duration(slow)}"),
    ]


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _subtitle(evaluation: EvaluationResult) -> str:
    runs = evaluation.runs
    source = evaluation.source or runs[0].source
    models = dict.fromkeys(name(model) for run in runs if (model := run.settings.get("model")))
    sizes = {run.figures.n for run in runs}
    parts = [
        name(source),
        counted(sizes.pop(), "row") if len(sizes) == 1 else "",
        counted(len(runs), "run"),
        listed(list(models)),
    ]
    return " · ".join(filter(None, parts))


def _shots_section(setups: Sequence[SetupRuns]) -> ReportSection:
    """Show the shots of the best run that had any."""
    runs = [setup.worst().run for setup in setups]
    run = next((run for run in runs if run.shots), runs[0])
    return ReportSection(
        f"Where the shots of {quoted(run.name)} came from", list(shot_sources(run))
    )


def _decision_sections(setup: SetupRuns | None, *, several: bool) -> list[ReportSection]:
    if setup is None:
        return []
    run = setup.worst().run
    return decision_sections(run, f" in {quoted(run.name)}" * several)


def _errors(setup: SetupRuns) -> Iterator[Block]:
    worst = setup.worst()
    if worst.verdict is not None:
        yield from sections.behind_gap(worst.run, worst.attribute)
    elif confusions := sections.confusions(worst.run.figures):
        yield from sections.behind_confusion(worst.run, confusions[0])


def _other_runs(setups: Sequence[SetupRuns], deciding: SetupRuns | None) -> Iterator[Block]:
    for setup in setups[:_MOST_OTHERS]:
        worst = setup.worst()
        run = worst.run
        tables = sections.by_label(run.figures) if worst.verdict is None else by_group(run.figures)
        decisions = [] if setup is deciding else decision_sections(run)
        folds = [Fold(section.title, section.blocks) for section in decisions if section.blocks]
        yield Fold(
            name(run.name) + (f" ({listed(setup.flaws)})" if setup.flaws else ""),
            [Notes(list(run_notes(run))), *tables, *folds, *shot_sources(run), *_errors(setup)],
        )
    if rest := setups[_MOST_OTHERS:]:
        yield Paragraph(f"report.csv has the figures of these and of the other {len(rest)}.")
