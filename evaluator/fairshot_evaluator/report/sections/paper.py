"""The table of Aguirre et al.: F1 / 1-GAP for each strategy and model, and the baselines."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fairshot_evaluator.report.contenders import Contender
from fairshot_evaluator.reports.document import Block, Cell, Table
from fairshot_evaluator.reports.text import UNDEFINED, between, name, percent

_MOST_COLUMNS = 4
_VARIED = ("backend", "k", "temperature", "attribute_prompt", "preset")
_NOTE = (
    "Below each pair are its 95% intervals. The paper’s bootstrap is the middle 95% of 1-GAP in "
    "resamples of the rows, which widen any gap. As in the paper, every group counts here."
)
_READABLE_NOTE = "The paper’s code counts this way. The rest of this report counts them as misses."
_NO_MODEL = "F1 / 1-GAP"


def paper_tables(contenders: Sequence[Contender], attribute: str) -> Iterator[Block]:
    """`contenders` are in the order in which they were run."""
    if not any(each.evenness(attribute) for each in contenders):
        return
    cells = [(each, _cell(each, attribute, each.flaws)) for each in contenders]
    yield from _tables(f"Macro-F1 / 1-GAP by {name(attribute)} (%)", cells, _NOTE)
    cells = [
        (each, _cell(readable, attribute, each.flaws))
        for each in contenders
        if (readable := _readable_only(each)).runs
    ]
    if cells:
        yield from _tables("The same, without answers that name no label", cells, _READABLE_NOTE)


def _readable_only(contender: Contender) -> Contender:
    runs = [replace(run, figures=run.readable_only) for run in contender.runs if run.readable_only]
    return Contender(contender.name, runs)


def _tables(title: str, cells: Sequence[tuple[Contender, Cell]], note: str) -> Iterator[Table]:
    places = _places([each for each, _ in cells if not each.is_baseline])
    placed = {places[each.name]: cell for each, cell in cells if not each.is_baseline}
    strategies = list(dict.fromkeys(strategy for strategy, _ in placed))
    models = list(dict.fromkeys(model for _, model in placed)) or [_NO_MODEL]
    for start in range(0, len(models), _MOST_COLUMNS):
        columns, last = models[start : start + _MOST_COLUMNS], start + _MOST_COLUMNS >= len(models)
        rows = [
            [Cell(name(strategy)), *(placed.get((strategy, it), Cell(UNDEFINED)) for it in columns)]
            for strategy in strategies
            if any((strategy, model) in placed for model in columns)
        ]
        rows += [
            [Cell(name(each.name), "baseline, no LLM"), replace(cell, span=len(columns))]
            for each, cell in cells
            if each.is_baseline and last
        ]
        heading = f"{title}, continued" if start else title
        yield Table(heading, ["Strategy", *columns], rows, note if last else "")


def _places(contenders: Sequence[Contender]) -> dict[str, tuple[str, str]]:
    """Each one's row and column: its strategy, and its model with whatever else was varied."""
    settings = {each.name: each.runs[0].settings for each in contenders}
    with_shots = [own for own in settings.values() if own.get("strategy") != "zero-shot"]
    varied = [
        key
        for key in _VARIED
        if len({own.get(key) for own in (with_shots if key == "k" else settings.values())}) > 1
    ]

    def column(own: Mapping[str, Any]) -> str:
        parts = [
            own.get("model"),
            *(f"{key}={own[key]}" for key in varied if own.get(key) is not None),
        ]
        return ", ".join(name(part) for part in parts if part) or _NO_MODEL

    places = {run: (own.get("strategy", run), column(own)) for run, own in settings.items()}
    # Runs that differ in something else, such as the prompt, go by their names.
    sharing = Counter(places.values())
    return {run: at if sharing[at] == 1 else (run, at[1]) for run, at in places.items()}


def _cell(contender: Contender, attribute: str, flaws: Sequence[str]) -> Cell:
    f1 = contender.f1
    evenness = contender.evenness(attribute, main=False)
    detail = f"{between(f1.interval)} / {between(evenness.interval) if evenness else UNDEFINED}"
    if resampled := contender.of_groups(
        attribute, lambda groups: (groups.one_minus_gap, groups.one_minus_gap_ci), main=False
    ):
        detail += f"\npaper’s bootstrap {between(resampled.interval)}"
    if len(contender.runs) > 1:
        detail += f"\nmean of {len(contender.runs)} seeds"
    return Cell(
        f"{percent(f1.mean)} / {percent(evenness.mean if evenness else None)}",
        "\n".join([*flaws, detail]),
        shaded=bool(flaws),
    )
