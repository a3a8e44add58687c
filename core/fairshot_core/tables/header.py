"""Which row of a sheet or text file names the columns."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple, TypeAlias

from fairshot_core.tables.table import column_key

Row: TypeAlias = Sequence[str]

SAMPLE_ROWS = 200
"""How many rows are looked at to find the header and the delimiter."""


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


def find_header(rows: Sequence[Row], expected: Sequence[str]) -> Header | None:
    """The row with the most expected names, or else the first that is as wide as the data."""
    used = (at for at, row in enumerate(rows) if not is_blank(row))
    sample = list(islice(used, SAMPLE_ROWS))
    if not sample:
        return None
    first_wide = _first_wide_row(rows, sample)
    best = Header(first_wide, count_expected(rows[first_wide], expected))
    for at in sample[:30]:
        matches = count_expected(rows[at], expected)
        # Further down, one match may be a label that happens to read "comment".
        believable = at < first_wide or matches > 1 or is_blank(rows[at - 1])
        if believable and (matches, -at) > (best.matches, -best.position) and matches:
            best = Header(at, matches)
    return best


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
