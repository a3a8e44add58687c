"""What ratings are held against: a column of labels or scores, or a model's predictions."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairshot_core.columns import require_column
from fairshot_core.errors import InputError
from fairshot_core.names import Names, text_key
from fairshot_core.stats.bootstrap import Floats
from fairshot_evaluator.positionality.reading.cells import number_in, unwrapped
from fairshot_evaluator.positionality.reading.ratings import Ratings
from fairshot_evaluator.positionality.reading.scale import Numbering, Scale
from fairshot_evaluator.positionality.reading.sheet import Column
from fairshot_evaluator.runs.results import Row, Run

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    name: str
    origin: str
    cells: Column
    """For each item, its label or score as it was written."""
    values: Floats
    """For each item. NaN where there is none."""
    numbering: Numbering
    predicted: bool = False
    """Whether it comes from a run, so that it can be compared with the other runs."""

    @property
    def missing(self) -> int:
        return int(np.isnan(self.values).sum())


def from_column(ratings: Ratings, name: str, scale: Scale, rated: Numbering) -> Target:
    """An item's value need only be on one of its rows."""
    sheet, position = (
        ratings.sheet,
        require_column(ratings.table, name, remedy="Correct --against."),
    )
    name = ratings.table.columns[position]
    column = sheet.column(position).respelt(unwrapped).as_names()
    column = column.respelt(lambda cell: "" if scale.leaves_out(cell) else cell)

    def where(cell: str) -> str:
        return f"{sheet.place(np.argmax(column.where(cell.__eq__)))}, column {name!r}"

    numbering = scale.numbering(column.values, where, rated)
    cells, clash = ratings.per_item(column)
    if clash is not None and (clash := ratings.per_item(column.respelt(_as_number))[1]) is not None:
        raise InputError(
            f"{sheet.place(clash)}: {name!r} is {column[clash][:60]!r} here, and something else in "
            "an earlier row of the same item. --against takes a column with one value for each "
            "item. Correct the row, or choose rows with --where."
        )
    return Target(
        name=name,
        origin="a column beside the ratings",
        cells=cells,
        values=numbering.values(cells),
        numbering=numbering,
    )


def from_predictions(
    name: str, origin: str, labels: Sequence[str | None], scale: Scale, numbering: Numbering
) -> Target:
    """One label for each item, or None where the model gave none."""
    cells = Column.of("" if it is None or scale.leaves_out(it) else it for it in labels)
    return Target(
        name=name,
        origin=origin,
        cells=cells,
        values=numbering.values(cells),
        numbering=numbering,
        predicted=True,
    )


def from_run(ratings: Ratings, run: Run, folder: str, scale: Scale, rated: Numbering) -> Target:
    rows = list(run.rows)
    known = [*run.task.get("labels", ()), *(row.label for row in rows)]
    labels = Names([*known, *(row.prediction for row in rows if row.prediction)])
    numbering = number_labels(list(labels), f"the run {run.name!r}", scale, rated)
    matches = _matching_rows(ratings, rows)
    if not any(matches):
        raise InputError(
            f"The run {run.name!r} in {folder} has none of the items of {ratings.table.source}, "
            "by text or by id. Evaluate the rated items, or classify them now with --task NAME."
        )
    predictions = [row.prediction if row else None for row in matches]
    origin = f"the predictions of a run in {folder}"
    return from_predictions(run.name, origin, predictions, scale, numbering)


def number_labels(labels: Sequence[str], whose: str, scale: Scale, rated: Numbering) -> Numbering:
    kept = [label for label in labels if not scale.leaves_out(label)]
    return scale.numbering(kept, lambda _: f"the labels of {whose}", rated)


def distinctly_named(targets: Sequence[Target]) -> list[Target]:
    """A second `similarity` becomes `similarity (2)`."""
    named: dict[str, Target] = {}
    for target in targets:
        name, number = target.name, 1
        while name in named:
            name = f"{target.name} ({(number := number + 1)})"
        named[name] = replace(target, name=name)
    return list(named.values())


def _as_number(cell: str) -> str:
    """Equal for 0.5 and 0.50."""
    return cell if (number := number_in(cell)) is None else repr(number + 0.0)


def _matching_rows(ratings: Ratings, rows: Sequence[Row]) -> list[Row | None]:
    """Texts decide where both sides have one: a run's ids may be another file's row numbers."""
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
        log.warning(
            "For want of texts, items were matched to the run's rows by their numbers. "
            "Check that the ratings number them as the evaluated file does."
        )
    return matches
