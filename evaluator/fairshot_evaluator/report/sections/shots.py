"""Which groups and labels a run's shots came from."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence

from fairshot_core.records import Example
from fairshot_evaluator.reports.document import Block, Cell, Paragraph, grid
from fairshot_evaluator.reports.text import listed, name, percent, quoted
from fairshot_evaluator.runs.results import Row, Run
from fairshot_evaluator.wording import counted

_MOST_ROWS = 10_000
_NO_GROUP = "(no group)"


def shot_sources(run: Run) -> Iterator[Block]:
    if not run.shots:
        return
    rows = _sample(run.rows)
    uses = [(row, run.shots[shot]) for row in rows for shot in row.shots if shot in run.shots]
    if not uses:
        return
    attributes = list(dict.fromkeys(key for shot in run.shots.values() for key in shot.groups))
    yield Paragraph(_summary(uses, attributes, len(rows), sampled=len(rows) < len(run.rows)))
    if others := _fallbacks(rows, run.settings.get("strategy")):
        yield Paragraph(f"Of those rows, {listed(others)}.")
    for attribute in attributes or [""]:
        yield _shares([shot for _, shot in uses], attribute)


def _sample(rows: Sequence[Row]) -> Sequence[Row]:
    if len(rows) <= _MOST_ROWS:
        return rows
    return [rows[row] for row in random.Random(0).sample(range(len(rows)), _MOST_ROWS)]


def _fallbacks(rows: Sequence[Row], strategy: str | None) -> list[str]:
    ran = Counter(row.strategy for row in rows if strategy and row.strategy != strategy)
    return [f"{number:,} fell back to {quoted(other)}" for other, number in ran.items() if other]


def _summary(
    uses: Sequence[tuple[Row, Example]], attributes: Sequence[str], rows: int, *, sampled: bool
) -> str:
    same_label = sum(row.label == shot.label for row, shot in uses)
    alike = [f"{percent(same_label / len(uses))}% had the row’s gold label"]
    for attribute in attributes:
        same = [
            row.groups[attribute] == shot.groups.get(attribute)
            for row, shot in uses
            if attribute in row.groups
        ]
        if same:
            alike.append(f"{percent(sum(same) / len(same))}% the row’s {name(attribute)}")
    return (
        f"{'A random sample of' if sampled else 'The'} {counted(rows, 'row')} got "
        f"{counted(len(uses), 'shot')}, drawn from "
        f"{counted(len({shot.id for _, shot in uses}), 'example')} in the pool. "
        f"Of those shots, {listed(alike, most=len(alike))}."
    )


def _shares(shots: Sequence[Example], attribute: str) -> Block:
    pairs = Counter((shot.label, shot.groups.get(attribute, _NO_GROUP)) for shot in shots)
    labels, groups = Counter[str](), Counter[str]()
    for (label, group), times in pairs.items():
        labels[label] += times
        groups[group] += times

    def share(label: str | None, group: str | None) -> Cell:
        if label is None:
            times = len(shots) if group is None else groups[group]
        else:
            times = labels[label] if group is None else pairs[label, group]
        return Cell(percent(times / len(shots)), bar=times / len(shots))

    return grid(
        f"Share of all shots, by label{f' and {name(attribute)}' if attribute else ''} (%)",
        labels=[label for label, _ in labels.most_common()],
        groups=[group for group, _ in groups.most_common()] if attribute else [],
        cell=share,
        kept="the commonest",
        all_labels=True,
    )
