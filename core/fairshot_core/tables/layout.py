"""Finding the table in a grid as people lay it out, with titles, gaps and footers."""

import logging
import re
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise, zip_longest
from typing import NamedTuple

from fairshot_core.errors import InputError
from fairshot_core.tables.table import Row, RowNumbers, Table, check_shape, column_key

SAMPLE_ROWS = 200
"""How many rows are looked at to find the header and the delimiter."""

_MAX_TITLE_ROWS = 8
_NAME = re.compile(r"(?=.*[^\W\d])\S+( \S+){0,3}")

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


class HeaderMatch(NamedTuple):
    """The row that names the columns."""

    position: int
    matches: int
    """How many of the expected names the row holds."""


def locate_table(grid: Grid, expected: Sequence[str]) -> Table:
    """Cut the header and the data rows out of a grid. Rows keep their uneven lengths."""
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
    row_numbers = RowNumbers("row", array("L", (at + 1 for at in used)), lines)
    return Table(grid.source, tuple(names), [grid.rows[at] for at in used], row_numbers)


def normalize_table(table: Table) -> Table:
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
    return _with_distinct_names(replace(table, columns=columns, rows=rows)).with_layout(
        positions=kept
    )


def find_header(rows: Sequence[Row], expected: Sequence[str]) -> HeaderMatch | None:
    """Pick the row that the layout points to, unless another has more expected names."""
    used = (at for at, row in enumerate(rows) if not is_blank(row))
    sample = list(islice(used, SAMPLE_ROWS))
    if not sample:
        return None
    by_layout = _header_by_layout(rows, sample)
    best = HeaderMatch(by_layout, count_expected(rows[by_layout], expected))
    for at in sample[:30]:
        if count_expected(rows[at], expected) <= best.matches:
            continue
        names = _candidate_names(rows, at, sample)
        matches = count_expected(names, expected)
        # Further down, one match may be a label that happens to read "text".
        stands_apart = at < by_layout or is_blank(rows[at - 1])
        believable = matches > 1 or (stands_apart and relevance(names, expected))
        if believable and matches > best.matches:
            best = HeaderMatch(at, matches)
    return best


def count_expected(names: Sequence[str], expected: Sequence[str]) -> int:
    """Count how many of the expected column names are among `names`."""
    keys = {column_key(name) for name in names if len(name) < 500}
    return len(keys.intersection(map(column_key, expected)))


def relevance(names: Sequence[str], expected: Sequence[str]) -> int:
    """Count expected names, less those that a codebook or a title is as likely to have."""
    keys = {column_key(name) for name in names if len(name) < 500} - {"id", "group"}
    found = keys.intersection(map(column_key, expected))
    return 0 if found == {"label"} else len(found)


def is_blank(row: Row) -> bool:
    """Tell whether a row holds nothing but space."""
    return not any(map(str.strip, row))


def non_empty_cells(row: Row) -> list[str]:
    """Return the cells that hold something, stripped."""
    return [text for cell in row if (text := cell.strip())]


def used_width(row: Row) -> int:
    """Return the length of `row` without its trailing empty cells."""
    return next((end for end in range(len(row), 0, -1) if row[end - 1].strip()), 0)


def _candidate_names(rows: Sequence[Row], at: int, sample: list[int]) -> list[str]:
    """Return a row's filled cells, less those that recur below it, as only values do."""
    keys = _column_keys(rows[at])
    # A repeat of the whole row is the header again, where files were pasted together.
    below = [
        other
        for other_at in sample
        if other_at > at and (other := _column_keys(rows[other_at])) != keys
    ]
    return [
        key
        for column, key in enumerate(keys)
        if key and not any(other[column : column + 1] == [key] for other in below)
    ]


def _column_keys(row: Row) -> list[str]:
    return [column_key(cell[:500]) for cell in row[: used_width(row)]]


def _header_by_layout(rows: Sequence[Row], sample: list[int]) -> int:
    at = _first_wide_row(rows, sample)
    if not _holds_only_names(rows, at, sample) and at and len(non_empty_cells(rows[at - 1])) > 1:
        return at - 1  # A header that leaves a column unnamed, or that starts with "#".
    # A title may be as wide as the data. Then a lone gap parts it from the names.
    gaps = [after for before, after in pairwise(sample) if after - before > 1 and after > at]
    near = sample[: _MAX_TITLE_ROWS + 1]
    if gaps and gaps[0] in near and len(gaps) < len(sample) / 4:
        names, below = rows[gaps[0]], [rows[row_at] for row_at in sample if row_at > gaps[0]]
        reads_as_names = used_width(names) >= used_width(rows[at]) and all(
            map(_NAME.fullmatch, non_empty_cells(names))
        )
        above = [row_at for row_at in sample if at <= row_at <= gaps[0]]
        holds_no_data = all(_holds_only_names(rows, row_at, sample) for row_at in above)
        if reads_as_names and holds_no_data and _has_categories(below):
            return gaps[0]
    return at


def _holds_only_names(rows: Sequence[Row], at: int, sample: list[int]) -> bool:
    return len(_candidate_names(rows, at, sample)) == len(non_empty_cells(_column_keys(rows[at])))


def _has_categories(rows: Sequence[Row]) -> bool:
    columns = map(non_empty_cells, zip_longest(*rows, fillvalue=""))
    return any(len(set(cells)) < len(cells) / 3 for cells in columns)


def _first_wide_row(rows: Sequence[Row], sample: list[int]) -> int:
    extents = Counter(used_width(rows[at]) for at in sample)
    width = max(extents, key=lambda width: (extents[width], width))
    several = any(
        len(non_empty_cells(rows[at])) > 1 for at in sample if used_width(rows[at]) == width
    )
    for at in sample:
        row = rows[at]
        is_title = row[0].startswith("# ") or (several and len(non_empty_cells(row)) == 1)
        if used_width(row) >= width and not is_title:
            return at
    return sample[0]


def _data_rows(rows: Sequence[Row], header_at: int) -> "array[int]":
    """List the positions under the header, less blank rows and repeats of the header."""
    header = [column_key(name) for name in non_empty_cells(rows[header_at])]
    last = max(at for at, name in enumerate(rows[header_at]) if name.strip())
    last_name = rows[header_at][last]

    def repeats_header(row: Row) -> bool:
        return len(header) > 1 and [column_key(cell) for cell in non_empty_cells(row)] == header

    used = array("L")
    for at in range(header_at + 1, len(rows)):
        row = rows[at]
        if len(row) > last and row[last] == last_name and repeats_header(row):
            continue
        if row and (row[0].strip() or not is_blank(row)):
            used.append(at)
    return used


def _footer_length(rows: Sequence[Row], used: Sequence[int], header_at: int) -> int:
    """Count the last rows that are totals or notes. A doubtful row is kept as data."""
    header = rows[header_at]
    if len(non_empty_cells(header)) < 2:
        return 0
    last_rows = [rows[at] for at in used[-SAMPLE_ROWS:]]
    length = 0
    for count in range(1, min(_MAX_FOOTER_ROWS, len(used) - 1) + 1):
        row, above = last_rows[-count], last_rows[:-count]
        if _is_total(row, above):
            length = count
            continue
        if len(non_empty_cells(row)) > 1:
            break
        after_gap = used[-count] - used[-count - 1] > 1
        gaps_are_rare = used[-count - 1] - header_at < 1.2 * (len(used) - count)
        stands_out = (
            after_gap and gaps_are_rare and all(len(non_empty_cells(other)) > 1 for other in above)
        )
        if stands_out or (
            _NOTE.match(non_empty_cells(row)[0]) and (after_gap or len(row) < len(header))
        ):
            length = count
    return length


def _is_total(row: Row, above: Sequence[Row]) -> bool:
    first, *figures = non_empty_cells(row)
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
