"""Working out which labelled rows are new to a pool, and which correct it."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Literal, TypeAlias

from fairshot_core.columns import listed
from fairshot_core.errors import InputError
from fairshot_core.label_sets import NONE, SEPARATOR
from fairshot_core.names import name_key, text_key
from fairshot_core.records import Item
from fairshot_core.tables import Table
from fairshot_core.tables.table import Edits
from fairshot_evaluator.pools.sheets import ColumnRoles, IncomingRow, IncomingRows

SameId: TypeAlias = Literal["replace", "add"] | None
"""What to do with a row that has one of the pool's ids, but another text."""

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class Correction:
    """A change to one cell of the pool's row `id`."""

    id: str
    column: str
    before: str
    after: str


@dataclass(slots=True)
class MergeResult:
    """The edits that take a sheet into a pool, and what to report of them."""

    edits: Edits = field(default_factory=Edits)
    added: list[str] = field(default_factory=list)
    """The new rows' ids."""
    corrections: list[Correction] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)


def merge_rows(
    table: Table, items: Sequence[Item], roles: ColumnRoles, incoming: IncomingRows, same_id: SameId
) -> MergeResult:
    """Match incoming rows to the pool's by id or text, and plan the edits.

    `items` are all the rows of `table`, those with no label too.
    """
    merger = _Merger(table, items, roles, incoming, same_id)
    for row in incoming.rows:
        merger.take(row)
    if merger.stale:
        log.warning(
            f"The rows {listed(merger.stale, 5)} get a new label, but keep their "
            f"{listed([table.columns[at] for at in roles.answers])}. Check that it still fits."
        )
    return merger.result


class _Merger:
    """Takes incoming rows one at a time, and remembers which examples they have claimed."""

    def __init__(
        self,
        table: Table,
        items: Sequence[Item],
        roles: ColumnRoles,
        incoming: IncomingRows,
        same_id: SameId,
    ) -> None:
        self._table, self._items, self._roles, self._same_id = table, items, roles, same_id
        self._has_pool_ids = incoming.has_pool_ids
        self._by_id = {item.id: at for at, item in enumerate(items) if incoming.has_pool_ids}
        self._by_text: dict[str, list[int]] = defaultdict(list)
        for at, item in enumerate(items):
            self._by_text[text_key(item.text)].append(at)
        # One id in a column that had none would change the id of every other row.
        given = [] if roles.id is None else [row[roles.id].strip() for row in table.rows]
        self._id_column = roles.id if any(given) else None
        self._taken = {item.id for item in items}
        self._numbered = all(map(_is_number, filter(None, given)))
        self._fresh_ids = self._generate_ids()
        self._claims: dict[int | str, IncomingRow] = {}
        self._reserved = {row.id for row in incoming.rows}
        # Beside texts, ids are more likely the file's own than the pool's row numbers.
        self._id_suffices = any(given) or not any(row.text for row in incoming.rows)
        self.stale: list[str] = []
        self.result = MergeResult(skipped=incoming.skipped.copy())

    def take(self, row: IncomingRow) -> None:
        if not row.text and not self._has_pool_ids:
            self.result.skipped["no_text"] += 1
            return
        matches = self._find_matches(row)
        claims: list[int | str] = [*matches] or [text_key(row.text)]
        earlier = [self._claims[claim] for claim in claims if claim in self._claims]
        if conflict := next((other for other in earlier if other.labels != row.labels), None):
            raise InputError(
                f"{row.place} gives the label {_shown(row)!r} to the example that {conflict.place} "
                f"calls {_shown(conflict)!r}. Keep one of them. Nothing was changed."
            )
        free = [at for at in matches if at not in self._claims]
        self._claims.update(dict.fromkeys(claims, row))
        if len(earlier) == len(claims):
            self.result.skipped["repeated"] += 1
        elif not matches:
            self._add(row)
        elif not sum(self._correct(at, row, matches) for at in free):
            self.result.skipped["unchanged"] += 1

    def _find_matches(self, row: IncomingRow) -> list[int]:
        """Return the pool's rows that `row` corrects. There are none for a new example."""
        at = self._by_id.get(row.id)
        if not row.text:
            if at is None or not self._id_suffices:
                lacks = f"the pool has no id {row.id[:60]!r}" if row.id else "no id"
                raise InputError(
                    f"{row.place} has a label, but no text, and {lacks}. Give it one, or delete "
                    "it. Nothing was changed."
                )
            return [at]
        same_text = self._by_text.get(text_key(row.text), [])
        if at is not None and (at in same_text or self._same_id == "replace"):
            return [at]
        # Two files that each count from 1 share ids by accident, and a guess would lose a row.
        if at is not None and self._id_column is not None and not (same_text or self._same_id):
            raise InputError(
                f"{row.place} has the id {row.id[:60]!r}, as has {self._table.place(at)}, but "
                "another text. Pass --same-id replace if such rows are corrections, or --same-id "
                "add if they are new examples. Nothing was changed."
            )
        return same_text

    def _correct(self, at: int, row: IncomingRow, copies: Sequence[int]) -> bool:
        """Plan the changes to the pool's row `at`, and return whether there are any."""
        roles, rows, before = self._roles, self._table.rows, self._table.rows[at]
        cells = {column: row.cells[column] for column in roles.answers if column in row.cells}
        if row.text and text_key(row.text) != text_key(self._items[at].text):
            cells |= {column: row.cells.get(column, "") for column in roles.text}
        gold = roles.gold[at]
        if gold is None or set(map(name_key, gold)) != set(map(name_key, row.labels)):
            cells |= {column: row.cells[column] for column in roles.label}
            if any(before[column] and column not in row.cells for column in roles.answers):
                self.stale.append(self._items[at].id)
        for column in row.cells.keys() & roles.groups.values():
            # People of two groups may have written one text. Naming one does not move the other.
            if name_key(row.cells[column]) not in {name_key(rows[copy][column]) for copy in copies}:
                cells[column] = row.cells[column]
        if cells := {
            column: cell for column, cell in sorted(cells.items()) if cell != before[column].strip()
        }:
            self.result.edits.changed[at] = cells
        self.result.corrections += [
            Correction(
                id=self._items[at].id,
                column=self._table.columns[column],
                before=before[column],
                after=cell,
            )
            for column, cell in cells.items()
        ]
        return bool(cells)

    def _add(self, row: IncomingRow) -> None:
        cells = [row.cells.get(at, "") for at in range(len(self._table.columns))]
        name = str(len(self._items) + len(self.result.added) + 1)
        if self._id_column is not None:
            fits = (
                row.id and row.id not in self._taken and (_is_number(row.id) or not self._numbered)
            )
            name = cells[self._id_column] = row.id if fits else next(self._fresh_ids)
            self._taken.add(name)
        elif self._roles.id is not None:
            cells[self._roles.id] = ""
        self.result.edits.added.append(tuple(cells))
        self.result.added.append(name)

    def _generate_ids(self) -> Iterator[str]:
        """Yield unused ids. They are numbers if the pool's ids are."""
        highest = max(map(int, filter(_is_number, self._taken)), default=0)
        names = map(str, count(highest + 1)) if self._numbered else map("added-{}".format, count(1))
        yield from (
            name for name in names if name not in self._taken and name not in self._reserved
        )


def _shown(row: IncomingRow) -> str:
    return SEPARATOR.join(row.labels) or NONE


def _is_number(name: str) -> bool:
    return name.isascii() and name.isdigit() and len(name) < 19
