"""From a grid as people lay it out, with titles, gaps and footers, to a table."""

import logging
import re
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise, zip_longest
from typing import NamedTuple

from fairshot_core.errors import InputError
from fairshot_core.tables.table import Places, Row, Table, check_shape, column_key

SAMPLE_ROWS = 200
"""How many rows are looked at to find the header and the delimiter."""
_MAX_TITLE_ROWS = 8
_NAME = re.compile(r"(?=.*[^\W\d])\S+( \S+){0,3}")


class Header(NamedTuple):
    position: int
    matches: int
    """How many of the expected names it holds."""


def is_blank(row: Row) -> bool:
    return not any(map(str.strip, row))


def filled(row: Row) -> list[str]:
    return [text for cell in row if (text := cell.strip())]


def extent(row: Row) -> int:
    """The length of `row` without its trailing empty cells."""
    return next((end for end in range(len(row), 0, -1) if row[end - 1].strip()), 0)


def count_expected(names: Sequence[str], expected: Sequence[str]) -> int:
    keys = {column_key(name) for name in names if len(name) < 500}
    return len(keys.intersection(map(column_key, expected)))


def relevance(names: Sequence[str], expected: Sequence[str]) -> int:
    """As `count_expected`, less the names that a codebook or a title is as likely to have."""
    keys = {column_key(name) for name in names if len(name) < 500} - {"id", "group"}
    found = keys.intersection(map(column_key, expected))
    return 0 if found == {"label"} else len(found)


def find_header(rows: Sequence[Row], expected: Sequence[str]) -> Header | None:
    """The row that the layout points to, unless another has more of the expected names."""
    used = (at for at, row in enumerate(rows) if not is_blank(row))
    sample = list(islice(used, SAMPLE_ROWS))
    if not sample:
        return None
    by_layout = _header_by_layout(rows, sample)
    best = Header(by_layout, count_expected(rows[by_layout], expected))
    for at in sample[:30]:
        if count_expected(rows[at], expected) <= best.matches:
            continue
        names = _names_in(rows, at, sample)
        matches = count_expected(names, expected)
        # Further down, one match may be a label that happens to read "text".
        stands_apart = at < by_layout or is_blank(rows[at - 1])
        believable = matches > 1 or (stands_apart and relevance(names, expected))
        if believable and matches > best.matches:
            best = Header(at, matches)
    return best


def _names_in(rows: Sequence[Row], at: int, sample: list[int]) -> list[str]:
    """The filled cells of a row, less those that recur below it, as only values do."""
    keys = _keys(rows[at])
    # A repeat of the whole row is the header again, where files were pasted together.
    below = [other for it in sample if it > at and (other := _keys(rows[it])) != keys]
    return [
        key
        for column, key in enumerate(keys)
        if key and not any(other[column : column + 1] == [key] for other in below)
    ]


def _keys(row: Row) -> list[str]:
    return [column_key(cell[:500]) for cell in row[: extent(row)]]


def _header_by_layout(rows: Sequence[Row], sample: list[int]) -> int:
    at = _first_wide_row(rows, sample)
    if not _holds_only_names(rows, at, sample) and at and len(filled(rows[at - 1])) > 1:
        return at - 1  # A header that leaves a column unnamed, or that starts with "#".
    # A title may be as wide as the data. Then a lone gap parts it from the names.
    gaps = [after for before, after in pairwise(sample) if after - before > 1 and after > at]
    near = sample[: _MAX_TITLE_ROWS + 1]
    if gaps and gaps[0] in near and len(gaps) < len(sample) / 4:
        names, below = rows[gaps[0]], [rows[it] for it in sample if it > gaps[0]]
        reads_as_names = extent(names) >= extent(rows[at]) and all(
            map(_NAME.fullmatch, filled(names))
        )
        above = [it for it in sample if at <= it <= gaps[0]]
        holds_no_data = all(_holds_only_names(rows, it, sample) for it in above)
        if reads_as_names and holds_no_data and _has_categories(below):
            return gaps[0]
    return at


def _holds_only_names(rows: Sequence[Row], at: int, sample: list[int]) -> bool:
    return len(_names_in(rows, at, sample)) == len(filled(_keys(rows[at])))


def _has_categories(rows: Sequence[Row]) -> bool:
    columns = map(filled, zip_longest(*rows, fillvalue=""))
    return any(len(set(cells)) < len(cells) / 3 for cells in columns)


def _first_wide_row(rows: Sequence[Row], sample: list[int]) -> int:
    extents = Counter(extent(rows[at]) for at in sample)
    width = max(extents, key=lambda width: (extents[width], width))
    several = any(len(filled(rows[at])) > 1 for at in sample if extent(rows[at]) == width)
    for at in sample:
        row = rows[at]
        is_title = row[0].startswith("# ") or (several and len(filled(row)) == 1)
        if extent(row) >= width and not is_title:
            return at
    return sample[0]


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
