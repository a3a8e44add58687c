"""Asking the proxy for each rated item's label."""

from collections.abc import Collection, Sequence
from pathlib import Path

from fairshot_core.errors import InputError
from fairshot_core.records import Item
from fairshot_core.tables import Table
from fairshot_evaluator.positionality.reading.ratings import Ratings
from fairshot_evaluator.replay.client import Answer
from fairshot_evaluator.replay.retries import Failure
from fairshot_evaluator.runs import resuming
from fairshot_evaluator.sweeping.plans import Plan


def table_of_items(ratings: Ratings, wanted: Collection[str], of_people: Collection[str]) -> Table:
    """One row for each item, with its `text` and those `wanted` columns that describe it.

    A task's `gender` may be that of a text's author. The annotator's must not stand in for it.
    """
    table = ratings.table
    columns = {} if ratings.positions.text is None else {"text": ratings.texts}
    personal = {table.find(name) for name in of_people}
    for name in wanted:
        if (at := table.find(name)) is not None and at not in personal and name not in columns:
            cells, clash = ratings.per_item(ratings.sheet.column(at).respelt(str.strip))
            if clash is None:
                columns[name] = cells.cells()
    if not columns:
        raise InputError(
            f"{table.source} has no texts for --task to classify. Name their column with "
            "--text-column."
        )
    return Table(table.source, tuple(columns), list(zip(*columns.values(), strict=True)))


async def replay(plan: Plan, items: Sequence[Item], folder: Path) -> list[Answer | Failure | None]:
    """None for an item without a text. As in `eval`, no item is its own shot."""
    rows = [row for row, item in enumerate(items) if item.text]
    if not rows:
        raise InputError("No rated item has a text to classify. Check --text-column.")
    journal = resuming.journal_of(folder, plan)
    async with resuming.exclusive(journal, plan.name):
        results, _ = await plan.replayer.replay(
            [items[row] for row in rows], journal, description=plan.name
        )
        if all(isinstance(result, Answer) for result in results):
            journal.remove()
    by_row = dict(zip(rows, results, strict=True))
    return [by_row.get(row) for row in range(len(items))]
