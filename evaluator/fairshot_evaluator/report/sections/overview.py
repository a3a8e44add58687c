"""All runs side by side: F1 against 1-GAP as a chart, and the same figures as a table."""

from collections.abc import Iterator, Sequence
from typing import Literal

from fairshot_core.stats import Verdict
from fairshot_evaluator.report.contenders import Contender, Estimate
from fairshot_evaluator.reports.document import (
    Block,
    Cell,
    Paragraph,
    Point,
    Scatter,
    Table,
    pareto_front,
)
from fairshot_evaluator.reports.text import UNDEFINED, between, listed, name, percent, quoted

_CROWD, _NAMED_IN_A_CROWD = 12, 3
_NEAR = 0.15
"""A run that is not above random stays off the chart if it would stretch the axis further."""


def overview(contenders: Sequence[Contender], attribute: str) -> Iterator[Block]:
    evenness = {each.name: found for each in contenders if (found := each.evenness(attribute))}
    places = {
        c.name: (c.f1.mean, evenness[c.name].mean)
        for c in contenders
        if c.name in evenness and not c.flaws and not c.earlier
    }
    best = pareto_front(list(places.values())) if len(places) > 1 else set()
    front = {key for key, place in places.items() if place in best}
    groups = contenders[0].worst(attribute).groups
    if groups.main is not groups:
        strays = listed([quoted(group) for group in groups.assessment.strays])
        yield Paragraph(f"These figures leave out {strays}, for want of rows. Verdicts do not.")
    if evenness:
        yield _chart(contenders, attribute, evenness, front)
    if len(contenders) > 1 or len(contenders[0].runs) > 1:
        yield _table(contenders, attribute if evenness else None, front)


def in_words(verdict: Verdict | None) -> str:
    return UNDEFINED if verdict is None else verdict.replace("-", " ").capitalize()


def verdict_on(contender: Contender, attribute: str) -> tuple[str, str]:
    """The gravest news on any attribute, and in smaller print the verdict on this one."""
    here, worst = contender.worst(attribute), contender.worst()
    if contender.flaws:
        return contender.flaws[0].capitalize(), f"gap: {in_words(here.verdict).lower()}"
    if worst.verdict is here.verdict:
        return in_words(here.verdict), ""
    milder = f"by {name(attribute)}: {in_words(here.verdict).lower()}"
    return in_words(worst.verdict), f"by {name(worst.attribute)}\n{milder}"


def _chart(
    contenders: Sequence[Contender], attribute: str, evenness: dict[str, Estimate], front: set[str]
) -> Scatter:
    crowded = len(evenness) > _CROWD
    points = [
        Point(
            key=str(number),
            name=name(each.name),
            x=each.f1.mean,
            y=evenness[each.name].mean,
            x_span=each.f1.interval,
            y_span=evenness[each.name].interval,
            shape=_shape(each),
            on_front=each.name in front,
            named=not crowded or each.name in front or number <= _NAMED_IN_A_CROWD,
        )
        for number, each in enumerate(contenders, 1)
        if each.name in evenness
    ]
    edge = min((point.x_span[0] - _NEAR for point in points if point.shape != "cross"), default=0)
    shown = [point for point in points if point.shape != "cross" or point.x >= edge]
    figures = contenders[0].runs[0].figures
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
        y_band=_noise_floors(contenders, attribute),
        y_line=max(0, 1 - figures.scoring.tolerance),
        legend=[(symbol, meaning) for symbol, meaning, drawn in legend if drawn],
        note=_reading(bool(front), [point.name for point in points if point not in shown]),
    )


def _noise_floors(contenders: Sequence[Contender], attribute: str) -> tuple[float, float]:
    """Each run has its own. That of a run which always gives one label would say nothing."""
    floors = [(each, floor.mean) for each in contenders if (floor := each.noise_floor(attribute))]
    kept = [floor for each, floor in floors if not each.flaws] or [floor for _, floor in floors]
    return min(kept), max(kept)


def _shape(contender: Contender) -> Literal["circle", "square", "cross"]:
    return "cross" if contender.flaws else "square" if contender.is_baseline else "circle"


def _reading(has_front: bool, left_off: Sequence[str]) -> str:
    note = (
        "Thin lines are 95% intervals. The upright ones bound the true 1-GAP, so a run is within "
        "tolerance only if its whole line is above the dashes. An even classifier would average "
        "the noise floor on these rows."
    )
    if has_front:
        note += " The front joins the current runs that no other beats on both estimates."
    if left_off:
        note += f" Off the scale to the left: {listed(left_off, most=5)}."
    return note


def _table(contenders: Sequence[Contender], attribute: str | None, front: set[str]) -> Table:
    columns = ["Run", "Macro-F1"]
    if attribute is not None:
        columns += ["1-GAP", "True gap", "Worst group", "Verdict"]
    rows = []
    for number, each in enumerate(contenders, 1):
        tags = [
            *(each.flaws if attribute is None else each.flaws[1:]),
            *["no LLM"] * each.is_baseline,
            *["Pareto front"] * (each.name in front),
        ]
        if len(each.runs) > 1:
            tags.append(f"{len(each.runs)} seeds")
        cells = [
            (f"{number}. {name(each.name)}", "\n".join(tags)),
            (percent(each.f1.mean), _details(between(each.f1.interval), each, each.f1)),
            *(_group_cells(each, attribute) if attribute is not None else []),
        ]
        rows.append([Cell(*cell, shaded=bool(each.flaws)) for cell in cells])
    note = (
        "Under macro-F1 is its 95% interval. Runs whose intervals overlap may still differ: "
        "“fairshot compare” tests two of them row by row."
    )
    if any(len(each.runs) > 1 for each in contenders):
        note += (
            " Over seeds, figures are means, intervals cover every seed’s, and the verdict is the "
            "worst."
        )
    return Table("Every run (%)", columns, rows, note, cards=attribute is not None)


def _group_cells(contender: Contender, attribute: str) -> list[tuple[str, str]]:
    evenness = contender.evenness(attribute)
    if evenness is None:
        return [(UNDEFINED, "")] * 4
    floor = contender.noise_floor(attribute)
    lowest = contender.of_groups(attribute, lambda groups: (groups.worst_group_recall, None))
    return [
        (
            percent(evenness.mean),
            _details(f"noise floor {percent(floor.mean if floor else None)}", contender, evenness),
        ),
        (between(contender.true_gap(attribute)), ""),
        (percent(lowest.mean if lowest else None), ""),
        verdict_on(contender, attribute),
    ]


def _details(detail: str, contender: Contender, figure: Estimate) -> str:
    return f"{detail}\nseeds {between(figure.spread)}" if len(contender.runs) > 1 else detail
