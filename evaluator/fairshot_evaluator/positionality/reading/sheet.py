"""Some rows of a table, read a column at a time. Each distinct cell is parsed only once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from operator import itemgetter
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fairshot_core.columns import listed, require_column
from fairshot_core.errors import InputError
from fairshot_core.names import Names, name_key
from fairshot_core.stats.bootstrap import Integers
from fairshot_core.tables import Table
from fairshot_evaluator.positionality.reading.cells import groups_in


@dataclass(frozen=True, slots=True)
class Column:
    values: list[str]
    """Its distinct cells."""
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
        return [self.values[code] for code in self.codes.tolist()]

    def where(self, test: Callable[[str], bool]) -> NDArray[np.bool_]:
        return np.array([test(value) for value in self.values], bool)[self.codes]

    def at(self, rows: Integers | NDArray[np.bool_]) -> Self:
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        return type(self)([self.values[code] for code in used.tolist()], codes)

    def respelt(self, spell: Callable[[str], str]) -> Self:
        """Cells that come out alike are merged. Sorting keeps the rows' order out of the codes."""
        spellings = [spell(value) for value in self.values]
        position = {value: at for at, value in enumerate(sorted(set(spellings)))}
        codes = np.array([position[value] for value in spellings], np.int64)
        return type(self)(list(position), codes[self.codes])

    def as_names(self) -> Self:
        """Case and spacing no longer tell cells apart."""
        return self.respelt(Names().add)


@dataclass(frozen=True, slots=True)
class Sheet:
    table: Table
    rows: Integers
    """Positions in the table."""

    @classmethod
    def of(cls, table: Table) -> Self:
        return cls(table, np.arange(len(table.rows)))

    def column(self, position: int) -> Column:
        rows = map(self.table.rows.__getitem__, self.rows.tolist())
        return Column.of(map(itemgetter(position), rows))

    def place(self, row: int | np.intp) -> str:
        return self.table.place(int(self.rows[row]))

    def at(self, rows: Integers | NDArray[np.bool_]) -> Self:
        return type(self)(self.table, self.rows[rows])

    def only(self, name: str, wanted: Sequence[str]) -> Self:
        """The rows whose column `name` holds one of `wanted`, alone or among others."""
        column = self.column(require_column(self.table, name, remedy="Correct --where."))
        keys = set(map(name_key, wanted))
        kept = column.where(
            lambda cell: not keys.isdisjoint(map(name_key, [cell, *groups_in(cell)]))
        )
        if not kept.any():
            raise InputError(
                f"No row of {self.table.source} is left with {listed(wanted)} in {name!r}, which "
                f"holds {listed(column.as_names().values, 10)}. Correct --where."
            )
        return self.at(kept)
