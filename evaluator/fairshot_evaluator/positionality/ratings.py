"""Reading a table that has one row for each rating.

Columns are held as codes, so that each distinct cell is parsed only once, however many rows there
are.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from operator import itemgetter
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fairshot_core.columns import listed, require_column
from fairshot_core.errors import InputError
from fairshot_core.labels import warn_of_look_alikes
from fairshot_core.names import Names, name_key, text_key, tidy_name
from fairshot_core.stats.bootstrap import Floats, Integers
from fairshot_core.tables import Table
from fairshot_core.tables.table import column_key
from fairshot_evaluator.positionality.scales import (
    LabelScale,
    ValueMap,
    parse_groups,
    unwrap_choice,
)
from fairshot_evaluator.reports.text import counted

# In order of preference, without spaces or underscores.
_USUAL_NAMES = {
    "item": ("item", "itemid", "exampleid", "textid", "postid", "commentid", "unitid", "taskid"),
    "annotator": (
        *("annotator", "annotatorid", "rater", "raterid", "worker", "workerid", "participant"),
        *("participantid", "coder", "labeler", "labeller", "reviewer", "user", "userid"),
    ),
    "rating": ("rating", "annotation", "judgement", "judgment", "answer", "response", "vote"),
    "text": ("text", "itemtext", "commenttext", "sentence", "post", "message", "content"),
}
_FLAGS = {"text": "--text-column"}

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class RatingsLayout:
    """The columns that the user has named. The others are looked for by their usual names."""

    item: str | None = None
    annotator: str | None = None
    rating: str | None = None
    text: str | None = None
    where: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """A row counts if each of these columns has one of its values."""

    @property
    def expected(self) -> list[str]:
        """The column names by which to recognise the table's header."""
        named = [self.item, self.annotator, self.rating, self.text, *self.where]
        return [*filter(None, named), *_USUAL_NAMES, "item_id", "annotator_id"]


@dataclass(frozen=True, slots=True, kw_only=True)
class ColumnPositions:
    """Where a table has the item, the annotator, the rating and the text."""

    item: int
    annotator: int
    rating: int
    text: int | None


@dataclass(frozen=True, slots=True)
class CodedColumn:
    """A column as its distinct values and a code for each row."""

    values: list[str]
    codes: Integers
    """For each row, the position of its cell in `values`."""

    @classmethod
    def of(cls, cells: Iterable[str]) -> Self:
        seen: dict[str, int] = defaultdict(count().__next__)
        codes = np.fromiter(map(seen.__getitem__, cells), np.int64)
        return cls(list(seen), codes)

    def __getitem__(self, row: int) -> str:
        return self.values[int(self.codes[row])]

    def cells(self) -> list[str]:
        """Return each row's cell."""
        return [self.values[code] for code in self.codes.tolist()]

    def numbers(self, value_map: ValueMap) -> Floats:
        """Return each row's number, or NaN if it has none."""
        return value_map.values(self.values)[self.codes]

    def where(self, test: Callable[[str], bool]) -> NDArray[np.bool_]:
        """Return a mask of the rows whose cell passes `test`."""
        return np.array([test(value) for value in self.values], bool)[self.codes]

    def at(self, rows: Integers | NDArray[np.bool_]) -> Self:
        """Return the column for some of the rows, without the values that they do not use."""
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        return type(self)([self.values[code] for code in used.tolist()], codes)

    def map_values(self, spell: Callable[[str], str]) -> Self:
        """Apply `spell` to every cell, and merge those that come out alike.

        The values are sorted, so that the codes do not depend on the order of the rows.
        """
        spellings = [spell(value) for value in self.values]
        position = {value: at for at, value in enumerate(sorted(set(spellings)))}
        codes = np.array([position[value] for value in spellings], np.int64)
        return type(self)(list(position), codes[self.codes])

    def as_names(self) -> Self:
        """Merge the cells that differ only in case and spacing."""
        return self.map_values(Names().add)


@dataclass(frozen=True, slots=True)
class RowSelection:
    """Some rows of a table, to be read a column at a time."""

    table: Table
    rows: Integers
    """The positions of the rows in the table."""

    @classmethod
    def of(cls, table: Table) -> Self:
        return cls(table, np.arange(len(table.rows)))

    def column(self, position: int) -> CodedColumn:
        rows = map(self.table.rows.__getitem__, self.rows.tolist())
        return CodedColumn.of(map(itemgetter(position), rows))

    def place(self, row: int | np.intp) -> str:
        """Say where one of these rows is in the file, for a message."""
        return self.table.place(int(self.rows[row]))

    def at(self, rows: Integers | NDArray[np.bool_]) -> Self:
        return type(self)(self.table, self.rows[rows])

    def only(self, name: str, wanted: Sequence[str]) -> Self:
        """Keep the rows whose column `name` holds one of `wanted`, alone or among others."""
        column = self.column(require_column(self.table, name, remedy="Correct --where."))
        keys = set(map(name_key, wanted))
        kept = column.where(
            lambda cell: not keys.isdisjoint(map(name_key, [cell, *parse_groups(cell)]))
        )
        if not kept.any():
            raise InputError(
                f"No row of {self.table.source} is left with {listed(wanted)} in {name!r}, which "
                f"holds {listed(column.as_names().values, 10)}. Correct --where."
            )
        return self.at(kept)


@dataclass(frozen=True, slots=True)
class DemographicCategory:
    """A way to divide the annotators, such as gender, with its groups."""

    name: str
    groups: dict[str, Integers]
    """The positions of each group's ratings."""


@dataclass(frozen=True, kw_only=True)
class Ratings:
    """A file's ratings: one for each item and annotator, however many rows repeat it.

    `item`, `annotator` and `answer` have an entry for each rating.
    """

    item: CodedColumn
    annotator: CodedColumn
    answer: CodedColumn
    sheet: RowSelection
    """The rows that hold a rating, repeats included."""
    of_row: Integers
    """For each row of `sheet`, the position of its rating."""
    positions: ColumnPositions
    skipped: int
    warnings: list[str] = field(default_factory=list)
    """What was logged about them that a reader of any report must know too."""

    def warn(self, message: str) -> None:
        log.warning(message)
        self.warnings.append(message)

    @cached_property
    def pooled_tasks(self) -> list[str]:
        """The values of a column `task`, if it shows that several tasks are taken together."""
        if (position := self.table.find("task")) is None:
            return []
        tasks = [value for value in self.sheet.column(position).as_names().values if value]
        return tasks if 1 < len(tasks) < len(self.item.values) else []

    @property
    def table(self) -> Table:
        return self.sheet.table

    @property
    def repeats(self) -> int:
        """How many rows repeat an earlier row's item and annotator."""
        return len(self.of_row) - len(self.item.codes)

    @cached_property
    def texts(self) -> list[str]:
        """Each item's text, or "" if it is not known."""
        if self.positions.text is None:
            return [""] * len(self.item.values)
        texts, conflict = self.per_item(
            self.sheet.column(self.positions.text).map_values(str.strip)
        )
        if conflict is not None:
            keys = self.sheet.column(self.positions.text).map_values(text_key)
            if (conflict := self.per_item(keys)[1]) is not None:
                self.warn(
                    f"{self.sheet.place(conflict)}: this item has another text in an earlier row. "
                    "If they are two items, give them two ids, or choose rows with --where."
                )
        return texts.cells()

    def per_item(self, column: CodedColumn) -> tuple[CodedColumn, int | None]:
        """Reduce a column of `sheet` to each item's first filled cell.

        Also returns the first row that conflicts with an earlier one of its item, if there is one.
        """
        item, filled = self.item.codes[self.of_row], np.flatnonzero(column.where(bool))
        codes = np.zeros(len(self.item.values), np.int64)
        codes[item] = column.codes
        items, first = np.unique(item[filled], return_index=True)
        codes[items] = column.codes[filled[first]]
        conflicts = filled[codes[item[filled]] != column.codes[filled]]
        return CodedColumn(column.values, codes), int(conflicts[0]) if len(conflicts) else None

    def place_of(self, answer: str) -> str:
        """Say where the file has this answer, for a message."""
        rating = np.argmax(self.answer.codes == self.answer.values.index(answer))
        row = np.flatnonzero(self.of_row == rating)[-1]
        return f"{self.sheet.place(row)}, column {self.table.columns[self.positions.rating]!r}"

    def category(self, name: str, *, flag: str = "--by") -> DemographicCategory:
        """Read the groups in column `name`. A rating counts once in each that its rows name."""
        position = require_column(self.table, name, remedy=f"Correct {flag}.")
        column, names = self.sheet.column(position), Names()
        rows_of = np.split(
            np.argsort(column.codes, kind="stable"), np.cumsum(np.bincount(column.codes))[:-1]
        )
        parts = defaultdict(list)
        for cell, rows in zip(column.values, rows_of, strict=True):
            for group in parse_groups(cell):
                parts[names.add(group)].append(self.of_row[rows])
        warn_of_look_alikes(self.table, "groups", names)
        groups = {
            group: _distinct(np.concatenate(parts[group])) for group in sorted(parts, key=name_key)
        }
        category = DemographicCategory(self.table.columns[position], groups)
        self._warn_of_gaps(category)
        return category

    def _warn_of_gaps(self, category: DemographicCategory) -> None:
        grouped = np.zeros(len(self.item.codes), bool)
        for ratings in category.groups.values():
            grouped[ratings] = True
        people = self.annotator.codes
        if not category.groups:
            self.warn(f"{category.name!r} is empty in these rows, so it has no groups.")
        elif partly := len(np.intersect1d(people[grouped], people[~grouped])):
            self.warn(
                f"{category.name!r} is empty in only some rows of {counted(partly, 'annotator')}, "
                "and those ratings count in no group. To count them, fill it in on every row."
            )


def read_ratings(table: Table, layout: RatingsLayout, scale: LabelScale) -> Ratings:
    """Read the ratings in `table`, and warn of rows that are skipped.

    If someone rated an item twice, the later rating counts.
    """
    if not table.rows:
        raise InputError(f"{table.source} has no rows. It needs one for each rating.")
    at, sheet = _find_columns(table, layout), RowSelection.of(table)
    for name, wanted in layout.where.items():
        sheet = sheet.only(name, wanted)
    item = sheet.column(at.item).map_values(text_key if at.item == at.text else tidy_name)
    annotator = sheet.column(at.annotator).map_values(name_key)
    answer = sheet.column(at.rating).map_values(unwrap_choice).as_names()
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
        item, annotator, answer = (column.at(usable) for column in (item, annotator, answer))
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
    ratings = Ratings(
        item=item.at(last),
        annotator=annotator.at(last),
        answer=answer.at(last),
        sheet=sheet,
        of_row=of_row,
        positions=at,
        skipped=skipped,
    )
    _warn_of_mixed_items(ratings)
    return ratings


def _find_columns(table: Table, layout: RatingsLayout) -> ColumnPositions:
    """Find the columns. A file without ids for its items may tell them apart by their texts."""
    found = {role: _find_column(table, role, getattr(layout, role)) for role in _USUAL_NAMES}
    if found["item"] is None:
        found["item"] = table.find("id") if found["text"] is None else found["text"]
    item, annotator, rating = found["item"], found["annotator"], found["rating"]
    if item is None or annotator is None or rating is None:
        missing = [role for role, at in found.items() if at is None and role != "text"]
        raise InputError(
            f"{table.source} needs one row per rating, and has no column for the "
            f"{' or the '.join(missing)}. Its columns are {listed(table.columns) or 'none'}. "
            f"Say which, as in: {' '.join(f'--{role} NAME' for role in missing)}"
        )
    if len({item, annotator, rating}) < 3:
        raise InputError("--item, --annotator and --rating must name three different columns.")
    return ColumnPositions(item=item, annotator=annotator, rating=rating, text=found["text"])


def _find_column(table: Table, role: str, name: str | None) -> int | None:
    if name is None:
        present = {_bare_name(column): column for column in reversed(table.columns)}
        name = next((present[usual] for usual in _USUAL_NAMES[role] if usual in present), None)
    remedy = f"Name the right one with {_FLAGS.get(role, f'--{role}')} NAME."
    return None if name is None else require_column(table, name, remedy=remedy)


def _bare_name(name: str) -> str:
    return re.sub(r"[\s_.-]", "", column_key(name))


def _distinct(positions: Integers) -> Integers:
    """Return the distinct positions by sorting, which is much quicker than `np.unique`'s hash."""
    positions = np.sort(positions)
    return positions[np.diff(positions, prepend=-1) > 0]


def _warn_of_mixed_items(ratings: Ratings) -> None:
    source, ids = ratings.table.source, ratings.item.values
    if len(set(map(str.casefold, ids))) < len(ids):
        ratings.warn(f"{source} has item ids that differ only in case. They count as two items.")
    if tasks := ratings.pooled_tasks:
        ratings.warn(
            f"{source} holds {len(tasks):,} tasks, whose ratings are taken together. "
            f"For one at a time, add: --where task={tasks[0][:60]}"
        )
