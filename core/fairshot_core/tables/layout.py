"""From a grid as people lay it out, with titles, gaps and footers, to a table."""

import logging
import re
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fairshot_core.errors import InputError
from fairshot_core.tables.header import SAMPLE_ROWS, Row, filled, find_header, is_blank
from fairshot_core.tables.table import Places, Table, check_shape, column_key

_MAX_FOOTER_ROWS = 8
_TOTAL = re.compile(r"(grand |sub)?totals?:?|(sum|summe|gesamt|count):?", re.IGNORECASE)
_FIGURE = re.compile(r"[-+]?\d[\d.,' ]*( ?%| rows)?")
_NOTE = re.compile(
    r"# |\(?\d+ (rows?|records?)\b|(notes?|source|total)\b[\w ]*:|(generated|exported|end of)\b",
    re.IGNORECASE,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Grid:
    """Every row of a sheet or text file, blank ones included, each at its own length."""

    source: str
    rows: Sequence[Row]
    lines: Sequence[int] | None = None
    """The line on which each row starts, if some rows take several."""


def locate(grid: Grid, expected: Sequence[str]) -> Table:
    """The header and the data rows, as they are. `square` makes a proper table of them."""
    header = find_header(grid.rows, expected)
    if header is None:
        raise InputError(f"{grid.source} is empty. It needs a row of column names, then the data.")
    names = grid.rows[header.position]
    used = _data_rows(grid.rows, header.position)
    if footer := _footer_length(grid.rows, used, header.position):
        log.warning(
            f"{grid.source}, row {used[-footer] + 1}: from here on the file reads as totals or "
            "notes, which were left out."
        )
        del used[-footer:]
    lines = None if grid.lines is None else array("L", map(grid.lines.__getitem__, used))
    places = Places("row", array("L", (at + 1 for at in used)), lines)
    return Table(grid.source, tuple(names), [grid.rows[at] for at in used], places)


def square(table: Table) -> Table:
    """Pad short rows, drop columns with neither name nor values, and name each of the rest once."""
    lengths = set(map(len, table.rows))
    width = max(lengths | {len(table.columns)})
    check_shape(table.source, rows=len(table.rows), columns=width)
    names = [name.strip() for name in table.columns] + [""] * (width - len(table.columns))
    kept = [
        at
        for at, name in enumerate(names)
        if name or any(len(row) > at and row[at].strip() for row in table.rows)
    ]
    rows = table.rows
    if lengths != {width} or len(kept) < width:
        rows = [tuple(row[at] if at < len(row) else "" for at in kept) for row in rows]
    columns = tuple(names[at] or f"column {at + 1}" for at in kept)
    return _with_distinct_names(replace(table, columns=columns, rows=rows)).found_in(positions=kept)


def _data_rows(rows: Sequence[Row], header_at: int) -> "array[int]":
    """The positions under the header, less blank rows and the header's repeats."""
    header = [column_key(name) for name in filled(rows[header_at])]
    last = max(at for at, name in enumerate(rows[header_at]) if name.strip())
    last_name = rows[header_at][last]

    def repeats_header(row: Row) -> bool:
        return len(header) > 1 and [column_key(cell) for cell in filled(row)] == header

    used = array("L")
    for at in range(header_at + 1, len(rows)):
        row = rows[at]
        if len(row) > last and row[last] == last_name and repeats_header(row):
            continue
        if row and (row[0].strip() or not is_blank(row)):
            used.append(at)
    return used


def _footer_length(rows: Sequence[Row], used: Sequence[int], header_at: int) -> int:
    """How many of the last rows are totals or notes. In doubt a row is data."""
    header = rows[header_at]
    if len(filled(header)) < 2:
        return 0
    last_rows = [rows[at] for at in used[-SAMPLE_ROWS:]]
    length = 0
    for count in range(1, min(_MAX_FOOTER_ROWS, len(used) - 1) + 1):
        row, above = last_rows[-count], last_rows[:-count]
        if _is_total(row, above):
            length = count
            continue
        if len(filled(row)) > 1:
            break
        after_gap = used[-count] - used[-count - 1] > 1
        gaps_are_rare = used[-count - 1] - header_at < 1.2 * (len(used) - count)
        stands_out = after_gap and gaps_are_rare and all(len(filled(it)) > 1 for it in above)
        if stands_out or (_NOTE.match(filled(row)[0]) and (after_gap or len(row) < len(header))):
            length = count
    return length


def _is_total(row: Row, above: Sequence[Row]) -> bool:
    first, *figures = filled(row)
    if not (_TOTAL.fullmatch(first) and all(map(_FIGURE.fullmatch, figures))):
        return False
    # The text "Total" with the label 1 is data.
    seen = Counter(cell.strip() for other in above for cell in other)
    return bool(figures) and any(seen[figure] < 2 for figure in figures)


def _with_distinct_names(table: Table) -> Table:
    columns, contested = list(table.columns), set()
    taken, numbers = set(columns), Counter[str]()
    firsts: dict[str, int] = {}
    for at, name in enumerate(table.columns):
        first = firsts.setdefault(name, at)
        if first != at:
            if first not in contested and any(row[first] != row[at] for row in table.rows):
                contested.add(first)
            while columns[at] in taken:
                numbers[name] += 1
                columns[at] = f"{name} ({numbers[name] + 1})"
            taken.add(columns[at])
    return replace(table, columns=tuple(columns), contested=frozenset(contested))
