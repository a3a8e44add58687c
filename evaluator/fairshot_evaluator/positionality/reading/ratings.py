"""A file's ratings: one for each item and annotator, however many rows say it."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairshot_core.columns import require_column
from fairshot_core.errors import InputError
from fairshot_core.labels import warn_of_look_alikes
from fairshot_core.names import Names, name_key, text_key, tidy_name
from fairshot_core.stats.bootstrap import Integers
from fairshot_core.tables import Table
from fairshot_evaluator.positionality.reading.cells import groups_in, unwrapped
from fairshot_evaluator.positionality.reading.layout import Layout, Positions, find_columns
from fairshot_evaluator.positionality.reading.scale import Scale
from fairshot_evaluator.positionality.reading.sheet import Column, Sheet
from fairshot_evaluator.wording import counted

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Category:
    name: str
    groups: dict[str, Integers]
    """The positions of each group's ratings."""


@dataclass(frozen=True, kw_only=True)
class Ratings:
    item: Column
    annotator: Column
    answer: Column
    sheet: Sheet
    """The rows that hold a rating, repeats included."""
    of_row: Integers
    """For each row of `sheet`, the position of its rating."""
    positions: Positions
    skipped: int

    @property
    def table(self) -> Table:
        return self.sheet.table

    @property
    def repeats(self) -> int:
        return len(self.of_row) - len(self.item.codes)

    @cached_property
    def texts(self) -> list[str]:
        """One for each item, empty if it is not known."""
        if self.positions.text is None:
            return [""] * len(self.item.values)
        texts, clash = self.per_item(self.sheet.column(self.positions.text).respelt(str.strip))
        if clash is not None:
            keys = self.sheet.column(self.positions.text).respelt(text_key)
            if (clash := self.per_item(keys)[1]) is not None:
                log.warning(
                    f"{self.sheet.place(clash)}: this item has another text in an earlier row. "
                    "If they are two items, give them two ids, or choose rows with --where."
                )
        return texts.cells()

    def per_item(self, column: Column) -> tuple[Column, int | None]:
        """Each item's first filled cell of a `sheet` column, and the first row that differs."""
        item, filled = self.item.codes[self.of_row], np.flatnonzero(column.where(bool))
        codes = np.zeros(len(self.item.values), np.int64)
        codes[item] = column.codes
        items, first = np.unique(item[filled], return_index=True)
        codes[items] = column.codes[filled[first]]
        clashes = filled[codes[item[filled]] != column.codes[filled]]
        return Column(column.values, codes), int(clashes[0]) if len(clashes) else None

    def place_of(self, answer: str) -> str:
        rating = np.argmax(self.answer.codes == self.answer.values.index(answer))
        row = np.flatnonzero(self.of_row == rating)[-1]
        return f"{self.sheet.place(row)}, column {self.table.columns[self.positions.rating]!r}"

    def category(self, name: str, *, flag: str = "--by") -> Category:
        """A rating counts once in each group that any of its rows names."""
        position = require_column(self.table, name, remedy=f"Correct {flag}.")
        column, names = self.sheet.column(position), Names()
        rows_of = np.split(
            np.argsort(column.codes, kind="stable"), np.cumsum(np.bincount(column.codes))[:-1]
        )
        parts = defaultdict(list)
        for cell, rows in zip(column.values, rows_of, strict=True):
            for group in groups_in(cell):
                parts[names.add(group)].append(self.of_row[rows])
        warn_of_look_alikes(self.table, "groups", names)
        groups = {it: _distinct(np.concatenate(parts[it])) for it in sorted(parts, key=name_key)}
        category = Category(self.table.columns[position], groups)
        self._warn_of_gaps(category)
        return category

    def _warn_of_gaps(self, category: Category) -> None:
        grouped = np.zeros(len(self.item.codes), bool)
        for ratings in category.groups.values():
            grouped[ratings] = True
        people = self.annotator.codes
        if not category.groups:
            log.warning(f"{category.name!r} is empty in these rows, so it has no groups.")
        elif partly := len(np.intersect1d(people[grouped], people[~grouped])):
            log.warning(
                f"{category.name!r} is empty in only some rows of {counted(partly, 'annotator')}, "
                "and those ratings count in no group. To count them, fill it in on every row."
            )


def read_ratings(table: Table, layout: Layout, scale: Scale) -> Ratings:
    if not table.rows:
        raise InputError(f"{table.source} has no rows. It needs one for each rating.")
    at, sheet = find_columns(table, layout), Sheet.of(table)
    for name, wanted in layout.where.items():
        sheet = sheet.only(name, wanted)
    item = sheet.column(at.item).respelt(text_key if at.item == at.text else tidy_name)
    annotator = sheet.column(at.annotator).respelt(name_key)
    answer = sheet.column(at.rating).respelt(unwrapped).as_names()
    usable = item.where(bool) & annotator.where(bool) & ~answer.where(scale.leaves_out)
    if not usable.any():
        raise InputError(
            f"{table.source} has no row with an item, an annotator and a rating. "
            "Check --item, --annotator and --rating."
        )
    if skipped := int((~usable).sum()):
        log.warning(
            f"Skipped {skipped:,} of {len(usable):,} rows with no item, annotator or rating. "
            f"The first is {sheet.place(np.argmin(usable))}."
        )
        sheet = sheet.at(usable)
        item, annotator, answer = (it.at(usable) for it in (item, annotator, answer))
    pairs, of_row = np.unique(
        item.codes * len(annotator.values) + annotator.codes, return_inverse=True
    )
    last = np.zeros(len(pairs), np.int64)
    np.maximum.at(last, of_row, np.arange(len(of_row)))
    if len(replaced := np.flatnonzero(answer.codes != answer.codes[last][of_row])):
        log.warning(
            f"A later row gives another rating by the same annotator of the same item, and counts "
            f"in place of {counted(len(replaced), 'row')}. The first is {sheet.place(replaced[0])}."
        )
    _warn_of_mixed_items(sheet, item)
    return Ratings(
        item=item.at(last),
        annotator=annotator.at(last),
        answer=answer.at(last),
        sheet=sheet,
        of_row=of_row,
        positions=at,
        skipped=skipped,
    )


def _distinct(positions: Integers) -> Integers:
    """`np.unique` would hash them, which is much slower than sorting."""
    positions = np.sort(positions)
    return positions[np.diff(positions, prepend=-1) > 0]


def _warn_of_mixed_items(sheet: Sheet, item: Column) -> None:
    source = sheet.table.source
    if len(set(map(str.casefold, item.values))) < len(item.values):
        log.warning(f"{source} has item ids that differ only in case. They count as two items.")
    if (position := sheet.table.find("task")) is not None:
        tasks = [it for it in sheet.column(position).as_names().values if it]
        if 1 < len(tasks) < len(item.values):
            log.warning(
                f"{source} holds {len(tasks):,} tasks, whose ratings are taken together. "
                f"For one at a time, add: --where task={tasks[0][:60]}"
            )
