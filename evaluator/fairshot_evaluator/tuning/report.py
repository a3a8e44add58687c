"""The page that a search leaves: its finding, the held-out figures, and the Pareto front."""

from collections.abc import Iterator, Sequence

import numpy as np

from fairshot_core.stats.bootstrap import holding
from fairshot_evaluator.report.contenders import contenders_of
from fairshot_evaluator.report.sections.overview import overview
from fairshot_evaluator.reports.document import (
    Block,
    Cautions,
    Cell,
    Fold,
    Page,
    Paragraph,
    Point,
    Scatter,
    Section,
    Table,
    pareto_front,
)
from fairshot_evaluator.reports.text import name, percent
from fairshot_evaluator.runs.results import Run
from fairshot_evaluator.tuning import wording
from fairshot_evaluator.tuning.entrants import Entrant
from fairshot_evaluator.tuning.outcome import Outcome


def outline(task: str, outcome: Outcome, runs: Sequence[Run]) -> Page:
    attribute = next(iter(runs[0].figures.attributes))
    held_out = [
        Paragraph(
            f"These {runs[0].figures.n:,} rows had no part in the choice. The folder held-out has "
            "their predictions and a full report."
        ),
        *overview(contenders_of(runs), attribute),
    ]
    tried = [[Cell(prompt.name), Cell(f"{rows:,}")] for prompt, rows in outcome.tried.items()]
    return Page(
        title="Fairshot tuning",
        subtitle=f"{name(task)} · {name(outcome.source)}",
        finding=wording.finding(outcome),
        opening=[Cautions(list(wording.cautions(outcome, runs)))],
        sections=[
            Section("On the held-out rows", held_out),
            Section(
                "The finalists, on the rows that drove the choice",
                [
                    Paragraph(f"{wording.effort(outcome)} These figures flatter the choice."),
                    *_finalists(outcome),
                    Fold("Every prompt that was tried", [Table("", ["Prompt", "Rows"], tried)]),
                ],
            ),
        ],
    )


def _finalists(outcome: Outcome) -> Iterator[Block]:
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
        head = Cell(f"{number}. {it.name}", "\n".join(tag for tag, on in tags.items() if on))
        rows.append([head, *(Cell(percent(each), strong=tags["chosen"]) for each in figures)])
    yield Table(
        "Every finalist (%)",
        ["Set-up", "Macro-F1", *["Evenness", "Worst group"] * has_groups],
        rows,
        "Macro-F1 is weighted back to the file's shares, and a new rule is cross-validated. "
        "A leaning rule favours the commoner labels.",
    )


def _chart(outcome: Outcome, front: Sequence[Entrant]) -> Scatter:
    points = []
    for number, it in enumerate(outcome.finalists, 1):
        if it.figures.above_random:
            sample, times = it.sample, it.sample.resamples
            f1 = np.quantile(sample.macro_f1(it.predicted, times), [0.025, 0.975])
            points.append(
                Point(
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
