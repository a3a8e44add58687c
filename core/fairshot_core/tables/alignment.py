"""Signs that a stray delimiter, line break or quote has put cells in the wrong place.

The evidence is a value, such as a label, that other rows have in another column.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from fairshot_core.errors import InputError
from fairshot_core.tables.header import Row, extent
from fairshot_core.tables.table import Table

_SAMPLE_ROWS = 5000
_SEVERAL_ROWS = 3
_DELIMITER_NAMES = {",": "comma", ";": "semicolon", "\t": "tab"}


class _UsualValues:
    def __init__(self, rows: Iterable[Row], width: int) -> None:
        sample = list(islice((row for row in rows if len(row) == width), _SAMPLE_ROWS))
        self._columns = [{row[at].strip() for row in sample} - {""} for at in range(width)]
        self._all_distinct = [len(seen) == len(sample) for seen in self._columns]

    def count(self, row: Row, shift: int = 0) -> int:
        """How many cells hold a value of their column, once moved right by `shift`."""
        return sum(
            cell.strip() in self._columns[at]
            for at, cell in enumerate(row, shift)
            if 0 <= at < len(self._columns)
        )

    def fits(self, cell: str, at: int) -> bool:
        """Whether other rows have `cell` there. The 2 of "2,000" is no sign of the id 2."""
        return cell in self._columns[at] and not (cell.isdigit() and self._all_distinct[at])


def check_alignment(table: Table, delimiter: str) -> None:
    """Refuse a row that is too long, or that fits better when read from its end."""
    lengths = Counter(map(len, table.rows))
    header, named = len(table.columns), extent(table.columns)
    if not lengths or (set(lengths) == {header} and named == header):
        return
    usual = max(lengths, key=lambda length: (lengths[length], length == header))
    within_names = (row for row in table.rows if extent(row) <= named)
    values = _UsualValues(within_names, usual)
    for index, row in enumerate(table.rows):
        shift = usual - len(row) or min(0, named - extent(row))
        # A sentence that was cut at a comma goes on with a space.
        was_cut = len(row) > max(usual, header) and any(re.match(r" \w", cell) for cell in row[1:])
        is_shifted = shift and values.count(row, shift) > values.count(row)
        if extent(row) > header or was_cut or is_shifted:
            name = _DELIMITER_NAMES.get(delimiter, repr(delimiter))
            raise InputError(
                f"{table.place(index)} has {len(row)} cells under {named} column names, and they "
                f"do not line up. Look for a missing cell, or for a text that holds a {name} or a "
                'line break and needs double quotes (") around it.'
            )


def rows_that_swallow_others(
    rows: Sequence[Row], starts: Sequence[int], delimiter: str
) -> Iterator[tuple[int, bool]]:
    """The position of each row whose quoted cell seems to hold other rows, and if that is sure."""
    spanning = {at for at in range(len(rows)) if starts[at + 1] - starts[at] > 1}
    width = Counter(len(row) for row in rows if row).most_common(1)[0][0]
    values = _UsualValues((row for at, row in enumerate(rows) if at not in spanning), width)
    for at in sorted(spanning):
        row = rows[at]
        cells = (column for column, cell in enumerate(row[:width]) if "\n" in cell)
        if any(_holds_rows(row, column, width, delimiter, values) for column in cells):
            lines = (line.split(delimiter) for cell in row for line in cell.split("\n")[1:-1])
            whole = sum(len(it) == width and _reads_as_row(it, values) for it in lines)
            yield at, whole >= _SEVERAL_ROWS or len(row) != width


def _reads_as_row(cells: Row, values: _UsualValues) -> bool:
    if any(cell.startswith(" ") for cell in cells):  # A sentence with a comma.
        return False
    return cells[0].isdigit() or any(values.fits(cell, at) for at, cell in enumerate(cells))


def _holds_rows(row: Row, column: int, width: int, delimiter: str, values: _UsualValues) -> bool:
    """Whether the cell's first line ends as a row does, or its second starts as one."""
    first, second = (line.split(delimiter) for line in re.split(r"\n+", row[column])[:2])
    after = width - column - 1
    if len(first) <= after or len(second) <= column:
        return False
    ending = enumerate(first[len(first) - after :], column + 1)
    has_next_id = column > 0 and _is_next_number(row[0], second[0])
    return has_next_id or any(
        values.fits(cell, at) for at, cell in (*ending, *enumerate(second[:column]))
    )


def _is_next_number(first: str, second: str) -> bool:
    numbers = re.fullmatch(r"(\d{1,18}) (\d{1,18})", f"{first} {second}")
    return numbers is not None and int(numbers[2]) == int(numbers[1]) + 1
