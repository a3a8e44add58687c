"""The `Table` that every reader returns, its cells and size limits, and the edits made to it."""

import json
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time
from functools import lru_cache
from typing import Any, Literal, Self, TypeAlias

from fairshot_core.errors import InputError
from fairshot_core.names import name_key

MAX_BYTES = 2_000_000_000
MAX_ROWS = 10_000_000
MAX_COLUMNS = 16_384
MAX_CELLS = 100_000_000
MAX_CELL_CHARACTERS = 10_000_000
EMPTY_LIST = "[]"
"""Writes a list with nothing in it, which is read back as an empty cell."""

Row: TypeAlias = Sequence[str]
"""The cells of one row."""

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060"))

_SURROGATE = re.compile("[\ud800-\udfff]")
_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"}
_MAX_EXPANSION = 100
_ALWAYS_UNPACKED = 100_000_000
_BYTES_PER_CELL = 8


@dataclass(frozen=True, slots=True)
class RowNumbers:
    """The number by which a person finds each row in their spreadsheet or editor."""

    unit: str = "row"
    numbers: Sequence[int] = range(2, 2**31)
    lines: Sequence[int] | None = None
    """The line on which each row starts, where texts with line breaks set the two apart."""

    def __getitem__(self, index: int) -> str:
        place = f"{self.unit} {self.numbers[index]}"
        if self.lines is None or self.lines[index] == self.numbers[index]:
            return place
        return f"{place} (line {self.lines[index]})"


@dataclass(frozen=True, slots=True)
class FileLayout:
    """Where and how a table is stored in its file, which editing the file needs to know."""

    format: Literal["delimited", "json", "parquet", "workbook"] | None = None
    positions: Sequence[int] = ()
    """Where each column is among the file's, which may include empty ones."""
    delimiter: str = ","
    sheet: str = ""
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """What the numbers in a column stand for, by the column's name."""
    questions: Sequence[str] = ()
    """The columns that annotators filled in, where an export tells them from the imported ones."""
    ballots: Mapping[str, Sequence[Sequence[str]]] = field(default_factory=dict)
    """In an export, by column: each row's answers, one for each annotator who finished it. They
    tell a text with no label from one that nobody labelled."""
    empty_lists: Mapping[str, Collection[int]] = field(default_factory=dict)
    """By column: the `row_numbers` of the cells that are empty because they hold `[]`, not null."""


@dataclass(frozen=True, slots=True)
class Table:
    """Rows of equal length under named columns. Every cell is a string, and "" when empty."""

    source: str
    """What to call the file in messages."""
    columns: tuple[str, ...]
    rows: Sequence[Sequence[str]]
    row_numbers: RowNumbers = RowNumbers()
    contested: frozenset[int] = frozenset()
    """Columns whose name the file also gives to a later column with other values."""
    comma_separated: bool = False
    """Whether a comma in a text could have moved cells."""
    layout: FileLayout = field(default_factory=FileLayout, compare=False)

    def with_layout(self, **layout: Any) -> Self:
        """Return a copy with these fields of its `FileLayout` replaced."""
        return replace(self, layout=replace(self.layout, **layout))

    def place(self, index: int) -> str:
        """Describe where `rows[index]` is, as in "train.csv, row 14"."""
        return f"{self.source}, {self.row_numbers[index]}"

    def find(self, name: str) -> int | None:
        """Return the position of a column, regardless of case and surrounding space, or None."""
        if name in self.columns:
            return self.columns.index(name)
        return _positions(self.columns).get(column_key(name))


def column_key(name: str) -> str:
    """Return a key that is equal for column names that a person would read as the same."""
    return name_key(name.translate(_INVISIBLE))


def cell_text(value: object) -> str:
    """Write a typed value, from JSON, Parquet or xlsx, as a person would have typed it."""
    match value:
        case str():
            return replace_surrogates(value)
        case None:
            return ""
        case bool():
            return "true" if value else "false"
        case float():
            return _format_float(value)
        case datetime():
            return value.isoformat(sep=" ").removesuffix(" 00:00:00")
        case date() | time():
            return value.isoformat()
        case bytes():
            return value.decode("utf-8", errors="replace")
        case list() | dict():
            return (
                replace_surrogates(json.dumps(value, ensure_ascii=False, default=str))
                if value
                else ""
            )
        case _:
            return str(value)


def clean_cell(cell: str) -> str:
    """Strip a cell of space and NULs. A spreadsheet's error, such as #N/A, counts as empty."""
    # Tokenizers and databases choke on NUL.
    text = cell.replace("\x00", "").strip()
    return "" if text in _SPREADSHEET_ERRORS else text


def replace_surrogates(text: str) -> str:
    """Put U+FFFD for each half of a broken emoji, which UTF-8 cannot hold."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


class TooLargeError(InputError):
    """A file is past one of the limits, which readers check before they do the work."""


def check_size(source: str, size: int) -> None:
    """Refuse a file of too many bytes."""
    if size > MAX_BYTES:
        raise _limit_error(source, f"{MAX_BYTES / 1e9:g} GB", "Save it in several parts.")


def check_shape(source: str, *, rows: int, columns: int) -> None:
    """Refuse a table with too many rows, columns or cells."""
    if columns > MAX_COLUMNS:
        raise _limit_error(
            source,
            f"{MAX_COLUMNS:,} columns",
            "Check that each text has a row of its own, and keep only the columns that you need.",
        )
    if rows > MAX_ROWS:
        raise _limit_error(source, f"{MAX_ROWS:,} rows", "Save it in several parts.")
    if rows * columns > MAX_CELLS:
        raise _limit_error(source, f"{MAX_CELLS:,} cells", "Keep only the columns that you need.")


def check_unpacked(source: str, *, packed: int, unpacked: int, cells: int = 0) -> None:
    """Refuse a small compressed file that would fill the memory. Empty cells count too."""
    most = min(MAX_BYTES, max(_ALWAYS_UNPACKED, _MAX_EXPANSION * packed))
    if unpacked + _BYTES_PER_CELL * cells > most:
        raise TooLargeError(
            f"{source} unpacks to more than {most / 1e6:,.0f} MB, which is the limit for a file "
            "of its size. Copy only the table to a new file, or save it as CSV."
        )


def long_cell_error(place: str) -> TooLargeError:
    """Build the error for a cell that is past `MAX_CELL_CHARACTERS`."""
    return TooLargeError(
        f"{place}: a cell has more than {MAX_CELL_CHARACTERS:,} characters, which is the limit. "
        'Shorten it, or look for a quote (") that is never closed.'
    )


@dataclass(frozen=True, slots=True)
class Edits:
    """Cells to change in a table and rows to add at its end, or else rows to remove."""

    changed: dict[int, dict[int, str]] = field(default_factory=dict)
    """New cells, by the position of the row and then of the column."""
    added: list[Row] = field(default_factory=list)
    removed: frozenset[int] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.changed or self.added or self.removed)

    def rows_after(self, table: Table) -> list[Row]:
        """Return the rows that `table` has once the edits are made."""
        rows = list(table.rows)
        for at, cells in self.changed.items():
            rows[at] = tuple(cells.get(column, cell) for column, cell in enumerate(rows[at]))
        return [row for at, row in enumerate(rows) if at not in self.removed] + self.added


@dataclass(frozen=True, slots=True)
class Rewrite:
    """The new content of an edited file."""

    content: bytes
    loss: str | None = None
    """How the file differs beyond the edits, in words for the user. None if it does not."""


def parse_like(text: str, other: object) -> object:
    """Parse `text` as a number, truth value or list, if `other` in its column is no string."""
    if other is None or isinstance(other, str):
        return text
    try:
        value = json.loads(text) if text else None
    except (ValueError, RecursionError):
        return text
    return value if same_cell(cell_text(value), text) else text


def same_cell(read: str, written: str) -> bool:
    """Tell whether a cell was read back as written. A number column gives 1.5 for 1.50."""
    if read == written or (read, written) == ("", EMPTY_LIST):
        return True
    return "." in written and read == written.rstrip("0").removesuffix(".")


def filled_cells(row: Row) -> Mapping[int, str]:
    """Return the cells that are not empty, by the position of their column."""
    return {column: cell for column, cell in enumerate(row) if cell}


@lru_cache(maxsize=8)
def _positions(columns: tuple[str, ...]) -> dict[str, int]:
    return {column_key(name): at for at, name in reversed(list(enumerate(columns)))}


def _format_float(value: float) -> str:
    if math.isnan(value):
        return ""
    # Spreadsheets show 15 digits, which hides the noise in 0.1 + 0.2.
    return str(int(value)) if value.is_integer() and abs(value) < 1e21 else f"{value:.15g}"


def _limit_error(source: str, limit: str, remedy: str) -> TooLargeError:
    return TooLargeError(f"{source} has more than {limit}, which is the limit. {remedy}")
