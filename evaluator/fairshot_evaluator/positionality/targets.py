"""The targets that ratings are held against: a column of labels or scores, or predictions."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fairshot_core.columns import require_column
from fairshot_core.errors import InputError
from fairshot_core.names import Names, text_key
from fairshot_core.records import Item
from fairshot_core.stats.bootstrap import Floats
from fairshot_core.tables import Table
from fairshot_evaluator.evaluation import exclusive, journal_of
from fairshot_evaluator.positionality.ratings import CodedColumn, Ratings
from fairshot_evaluator.positionality.scales import (
    LabelScale,
    ValueMap,
    parse_number,
    unwrap_choice,
)
from fairshot_evaluator.replay.client import ReplayAnswer
from fairshot_evaluator.replay.retries import ReplayFailure
from fairshot_evaluator.runs.results import Row, Run
from fairshot_evaluator.sweep import RunPlan


@dataclass(frozen=True, slots=True, kw_only=True)
class RatingTarget:
    """A label or score for each rated item, from one source."""

    name: str
    origin: str
    cells: CodedColumn
    """For each item, its label or score as it was written."""
    values: Floats
    """For each item, its number, or NaN if it has none."""
    value_map: ValueMap
    predicted: bool = False
    """Whether it comes from a run, so that it can be compared with the other runs."""

    @property
    def missing(self) -> int:
        """How many items have no value."""
        return int(np.isnan(self.values).sum())


def target_from_column(
    ratings: Ratings, name: str, scale: LabelScale, rated: ValueMap
) -> RatingTarget:
    """Read a target from a column of the ratings. An item's value need be on only one row.

    `rated` is the ratings' own map, which the target's must fit.
    """
    sheet = ratings.sheet
    position = require_column(ratings.table, name, remedy="Correct --against.")
    name = ratings.table.columns[position]
    column = sheet.column(position).map_values(unwrap_choice).as_names()
    column = column.map_values(lambda cell: "" if scale.leaves_out(cell) else cell)

    def place_of(cell: str) -> str:
        return f"{sheet.place(np.argmax(column.where(cell.__eq__)))}, column {name!r}"

    value_map = scale.value_map(column.values, place_of, rated)
    cells, conflict = ratings.per_item(column)
    if (
        conflict is not None
        and (conflict := ratings.per_item(column.map_values(_as_number))[1]) is not None
    ):
        raise InputError(
            f"{sheet.place(conflict)}: {name!r} is {column[conflict][:60]!r} here, and "
            "something else in an earlier row of the same item. --against takes a column with one "
            "value for each item. Correct the row, or choose rows with --where."
        )
    return RatingTarget(
        name=name,
        origin="a column beside the ratings",
        cells=cells,
        values=cells.numbers(value_map),
        value_map=value_map,
    )


def target_from_run(
    ratings: Ratings, run: Run, folder: str, scale: LabelScale, rated: ValueMap
) -> RatingTarget:
    """Make a target of a saved run's predictions for the rated items."""
    rows = list(run.rows)
    known = [*run.task.get("labels", ()), *(row.label for row in rows)]
    labels = Names([*known, *(row.prediction for row in rows if row.prediction)])
    value_map = map_labels(list(labels), f"the run {run.name!r}", scale, rated)
    matches = _matching_rows(ratings, rows)
    if not any(matches):
        raise InputError(
            f"The run {run.name!r} in {folder} has none of the items of {ratings.table.source}, "
            "by text or by id. Evaluate the rated items, or classify them now with --task NAME."
        )
    predictions = [row.prediction if row else None for row in matches]
    origin = f"the predictions of a run in {folder}"
    return target_from_predictions(run.name, origin, predictions, scale, value_map)


def target_from_predictions(
    name: str, origin: str, labels: Sequence[str | None], scale: LabelScale, value_map: ValueMap
) -> RatingTarget:
    """Make a target of one label for each item, with None where the model gave none."""
    cells = CodedColumn.of(
        "" if label is None or scale.leaves_out(label) else label for label in labels
    )
    return RatingTarget(
        name=name,
        origin=origin,
        cells=cells,
        values=cells.numbers(value_map),
        value_map=value_map,
        predicted=True,
    )


def map_labels(labels: Sequence[str], owner: str, scale: LabelScale, rated: ValueMap) -> ValueMap:
    """Work out the numbers for a model's labels. `owner` names the model in error messages."""
    kept = [label for label in labels if not scale.leaves_out(label)]
    return scale.value_map(kept, lambda _: f"the labels of {owner}", rated)


def with_unique_names(targets: Sequence[RatingTarget]) -> list[RatingTarget]:
    """Number the targets that share a name, so a second `similarity` is `similarity (2)`."""
    named: dict[str, RatingTarget] = {}
    for target in targets:
        name, number = target.name, 1
        while name in named:
            name = f"{target.name} ({(number := number + 1)})"
        named[name] = replace(target, name=name)
    return list(named.values())


def table_of_items(
    ratings: Ratings, wanted: Collection[str], annotator_columns: Collection[str]
) -> Table:
    """Make a table with each item's `text`, and those `wanted` columns that describe the item.

    The `annotator_columns` are left out. A task's `gender` may be that of a text's author, and the
    annotator's must not stand in for it.
    """
    table = ratings.table
    columns = {} if ratings.positions.text is None else {"text": ratings.texts}
    personal = {table.find(name) for name in annotator_columns}
    for name in wanted:
        if (at := table.find(name)) is not None and at not in personal and name not in columns:
            cells, conflict = ratings.per_item(ratings.sheet.column(at).map_values(str.strip))
            if conflict is None:
                columns[name] = cells.cells()
    if not columns:
        raise InputError(
            f"{table.source} has no texts for --task to classify. Name their column with "
            "--text-column."
        )
    return Table(table.source, tuple(columns), list(zip(*columns.values(), strict=True)))


async def classify_items(
    plan: RunPlan, items: Sequence[Item], folder: Path
) -> list[ReplayAnswer | ReplayFailure | None]:
    """Ask the proxy for each item's label, with None for an item that has no text.

    As in `eval`, no item is its own shot. Answers are kept in `folder` until all have come.
    """
    rows = [row for row, item in enumerate(items) if item.text]
    if not rows:
        raise InputError("No rated item has a text to classify. Check --text-column.")
    journal = journal_of(folder, plan)
    async with exclusive(journal, plan.name):
        results, _ = await plan.replayer.replay(
            [items[row] for row in rows], journal, description=plan.name
        )
        if all(isinstance(result, ReplayAnswer) for result in results):
            journal.remove()
    by_row = dict(zip(rows, results, strict=True))
    return [by_row.get(row) for row in range(len(items))]


def _as_number(cell: str) -> str:
    """Spell a cell so that equal numbers, such as 0.5 and 0.50, are equal strings."""
    return cell if (number := parse_number(cell)) is None else repr(number + 0.0)


def _matching_rows(ratings: Ratings, rows: Sequence[Row]) -> list[Row | None]:
    """Find each item's row in a run.

    Texts decide where both sides have one, since a run's ids may be another file's row numbers.
    """
    by_id = {row.id: row for row in rows}
    by_text = {text_key(row.text): row for row in reversed(rows) if row.text}
    matches, by_number = [], False
    for item, text in zip(ratings.item.values, map(text_key, ratings.texts), strict=True):
        row = by_id.get(item)
        if row and text and row.text:
            row = row if text_key(row.text) == text else None
        elif row and item.isdigit():
            by_number = True
        matches.append(row or by_text.get(text))
    if by_number:
        ratings.warn(
            "For want of texts, items were matched to the run's rows by their numbers. "
            "Check that the ratings number them as the evaluated file does."
        )
    return matches
