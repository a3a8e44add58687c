"""Which row of a sheet or text file names the columns."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice, pairwise, zip_longest
from typing import NamedTuple, TypeAlias

from fairshot_core.tables.table import column_key

Row: TypeAlias = Sequence[str]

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
