"""The table of Aguirre et al.: F1 / 1-GAP for each strategy and model, and the baselines."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from fairshot_evaluator.report.contenders import Contender
from fairshot_evaluator.report.page.blocks import Block, Cell, Table
from fairshot_evaluator.report.page.text import UNDEFINED, between, name, percent

_MOST_COLUMNS = 4
_VARIED = ("backend", "k", "temperature", "attribute_prompt", "preset")
_NOTE = (
    "Below each pair are the paper’s 95% bootstrap intervals. That of 1-GAP leans low, since "
    "resampling widens the largest gap: decide by the verdict."
)


def paper_tables(contenders: Sequence[Contender], attribute: str) -> Iterator[Block]:
    """`contenders` are in the order in which they were run."""
    if not any(each.evenness(attribute) for each in contenders):
        return
    title = f"Macro-F1 / 1-GAP by {name(attribute)} (%)"
    yield from _tables(title, contenders, attribute, _NOTE)
    readable = [
        Contender(each.name, runs)
        for each in contenders
        if (
            runs := [
                replace(run, figures=found)
                for run in each.runs
                if (found := run.readable_only) and found.n
            ]
        )
    ]
    if readable:
        note = "The paper’s code counts this way. Elsewhere in this report such answers are misses."
        flaws = {each.name: each.flaws for each in contenders}
        yield from _tables(
            "The same, leaving out answers that name no label", readable, attribute, note, flaws
        )


def _tables(
    title: str,
    contenders: Sequence[Contender],
    attribute: str,
    note: str,
    flaws: Mapping[str, Sequence[str]] | None = None,
) -> Iterator[Table]:
    def cell(each: Contender | None) -> Cell:
        return (
            Cell(UNDEFINED)
            if each is None
            else _cell(each, attribute, flaws[each.name] if flaws else each.flaws)
        )

    placed = _placed([each for each in contenders if not each.is_baseline])
    strategies = list(dict.fromkeys(strategy for strategy, _ in placed))
    models = list(dict.fromkeys(model for _, model in placed)) or ["F1 / 1-GAP"]
    for start in range(0, len(models), _MOST_COLUMNS):
        columns, last = models[start : start + _MOST_COLUMNS], start + _MOST_COLUMNS >= len(models)
        rows = [
            [Cell(name(strategy)), *(cell(placed.get((strategy, model))) for model in columns)]
            for strategy in strategies
            if any((strategy, model) in placed for model in columns)
        ]
        rows += [
            [Cell(name(each.name), "baseline, no LLM"), replace(cell(each), span=len(columns))]
            for each in contenders
            if each.is_baseline and last
        ]
        yield Table(
            f"{title}, continued" if start else title,
            ["Strategy", *columns],
            rows,
            note if last else "",
        )


def _placed(contenders: Sequence[Contender]) -> dict[tuple[str, str], Contender]:
    """By strategy, and by the model with whatever else was varied."""
    settings = [each.runs[0].settings for each in contenders]
    varied = [key for key in _VARIED if len({each.get(key) for each in settings}) > 1]
    placed: dict[tuple[str, str], Contender] = {}
    for contender, own in zip(contenders, settings, strict=True):
        parts = [
            own.get("model"),
            *(f"{key} {own[key]}" for key in varied if own.get(key) is not None),
        ]
        model = ", ".join(name(str(part)) for part in parts if part) or "F1 / 1-GAP"
        strategy = own.get("strategy") or contender.name
        placed[contender.name if (strategy, model) in placed else strategy, model] = contender
    return placed


def _cell(contender: Contender, attribute: str, flaws: Sequence[str]) -> Cell:
    f1 = contender.f1
    evenness = contender.of_groups(attribute, lambda g: (g.one_minus_gap, g.one_minus_gap_ci))
    detail = f"{between(f1.interval)} / {between(evenness.interval) if evenness else UNDEFINED}"
    if len(contender.runs) > 1:
        detail += f"; mean of {len(contender.runs)} seeds"
    return Cell(
        f"{percent(f1.mean)} / {percent(evenness and evenness.mean)}",
        "; ".join([*flaws, detail]),
        shaded=bool(flaws),
    )
