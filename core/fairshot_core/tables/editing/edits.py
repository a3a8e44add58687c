"""What is to change in a table, and a file that has the changes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from fairshot_core.tables.header import Row
from fairshot_core.tables.table import Table, cell_text


@dataclass(frozen=True, slots=True)
class Edits:
    changed: dict[int, dict[int, str]] = field(default_factory=dict)
    """New cells, by the position of the row and then of the column."""
    added: list[Row] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.changed or self.added)

    def rows_after(self, table: Table) -> list[Row]:
        rows = list(table.rows)
        for at, cells in self.changed.items():
            rows[at] = tuple(cells.get(column, cell) for column, cell in enumerate(rows[at]))
        return rows + self.added


@dataclass(frozen=True, slots=True)
class Rewrite:
    content: bytes
    loss: str | None = None
    """How the file differs beyond the edits, if it may."""


def typed_like(text: str, other: object) -> object:
    """`text` as a number, truth value or list, if its column's `other` value is no string."""
    if other is None or isinstance(other, str):
        return text
    try:
        value = json.loads(text) if text else None
    except (ValueError, RecursionError):
        return text
    return value if same_cell(cell_text(value), text) else text


def same_cell(read: str, written: str) -> bool:
    """A column of numbers gives 1.5 back for 1.50."""
    return read == written or ("." in written and read == written.rstrip("0").removesuffix("."))


def filled_cells(row: Row) -> Mapping[int, str]:
    return {column: cell for column, cell in enumerate(row) if cell}
