"""Which character separates the cells of a text file."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from fairshot_core.tables.header import SAMPLE_ROWS, Row, filled, find_header, is_blank
from fairshot_core.tables.table import MAX_CELL_CHARACTERS, MAX_COLUMNS

ONE_COLUMN = "\ud800"
"""A delimiter that no decoded text holds: a lone surrogate."""
_DELIMITERS = "\t;|,"  # On equal evidence the first wins: it is the least likely in a sentence.
_SAMPLE_CHARACTERS = 1_000_000


class Dialect(NamedTuple):
    delimiter: str
    spaced: bool = False
    """Whether a space follows each delimiter, as in `id, text, label`."""


class _Fit(NamedTuple):
    """How well a dialect explains a file. Better fits sort later."""

    expected_names: int
    regular_rows: float
    width: int


def lines_of(text: str) -> Iterator[str]:
    # `str.splitlines` also breaks at U+2028 and form feeds; `StringIO` takes 4 bytes a character.
    return io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8", newline="")


def find_dialect(text: str, expected: Sequence[str], delimiter: str | None = None) -> Dialect:
    """The dialect that finds the expected names, or else the one that gives even rows."""
    # The limit is global, and its default refuses a text of 131,073 characters.
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    sample = text[:_SAMPLE_CHARACTERS]
    fits: dict[Dialect, _Fit] = {}
    for candidate in delimiter or _DELIMITERS + ONE_COLUMN:
        if found := _try(candidate, sample, expected):
            fits[found[0]] = found[1]
    return max(fits, key=fits.__getitem__, default=Dialect(delimiter or ONE_COLUMN))


def _try(delimiter: str, sample: str, expected: Sequence[str]) -> tuple[Dialect, _Fit] | None:
    reader = csv.reader(lines_of(sample), delimiter=delimiter)
    rows = [row[:MAX_COLUMNS] for row in islice(reader, 2 * SAMPLE_ROWS)]
    header = find_header(rows, expected)
    if header is None:
        return None
    names = rows[header.position]
    if delimiter == ONE_COLUMN:
        return Dialect(delimiter), _Fit(header.matches, -1, 1)
    used = [row for row in rows if not is_blank(row)]
    regular = sum(1 < len(row) <= len(names) for row in used) / len(used)
    # Under a lone name, a sentence with a comma in it is not the header of a table.
    believable = header.matches or names is used[0] or (regular >= 0.5 and _are_names(names))
    if len(names) < 2 or not believable:
        return None
    spaced = all(name.startswith(" ") for name in names[1:])
    return Dialect(delimiter, spaced), _Fit(header.matches, regular, len(names))


def _are_names(row: Row) -> bool:
    return not row[1].startswith(" ") and any(len(name.split()) <= 4 for name in filled(row))
