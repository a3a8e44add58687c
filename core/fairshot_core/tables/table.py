"""A table, and where each of its rows came from."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time
from functools import lru_cache
from typing import Any, Literal, Self, TypeAlias

from fairshot_core.errors import InputError
from fairshot_core.names import name_key

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060"))


def column_key(name: str) -> str:
    """Equal for column names that a person would read as the same."""
    return name_key(name.translate(_INVISIBLE))


@dataclass(frozen=True, slots=True)
class Places:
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
class Origin:
    """How a table lies in its file, for editing it there."""

    format: Literal["delimited", "json", "parquet", "workbook"] | None = None
    positions: Sequence[int] = ()
    """Where each column is among the file's, which may include empty ones."""
    delimiter: str = ","
    sheet: str = ""
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """What the numbers in a column stand for, by the column's name."""
    questions: Sequence[str] = ()
    """The columns that annotators filled in, where an export tells them from the imported ones."""


@dataclass(frozen=True, slots=True)
class Table:
    """Rows of equal length. Every cell is a string, and "" when empty."""

    source: str
    """What to call the file in messages."""
    columns: tuple[str, ...]
    rows: Sequence[Sequence[str]]
    places: Places = Places()
    contested: frozenset[int] = frozenset()
    """Columns whose name the file also gives to a later column with other values."""
    comma_separated: bool = False
    """Whether a comma in a text could have moved cells."""
    origin: Origin = field(default_factory=Origin, compare=False)

    def found_in(self, **origin: Any) -> Self:
        return replace(self, origin=replace(self.origin, **origin))

    def place(self, index: int) -> str:
        """Where `rows[index]` is, as in "train.csv, row 14"."""
        return f"{self.source}, {self.places[index]}"

    def find(self, name: str) -> int | None:
        """The position of a column, regardless of case and surrounding space."""
        if name in self.columns:
            return self.columns.index(name)
        return _positions(self.columns).get(column_key(name))


@lru_cache(maxsize=8)
def _positions(columns: tuple[str, ...]) -> dict[str, int]:
    return {column_key(name): at for at, name in reversed(list(enumerate(columns)))}


_SURROGATE = re.compile("[\ud800-\udfff]")
_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"}


def encodable(text: str) -> str:
    """`text` with U+FFFD for each half of a broken emoji, which UTF-8 cannot hold."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def cell_text(value: object) -> str:
    match value:
        case str():
            return encodable(value)
        case None:
            return ""
        case bool():
            return "true" if value else "false"
        case float():
            return _number(value)
        case datetime():
            return value.isoformat(sep=" ").removesuffix(" 00:00:00")
        case date() | time():
            return value.isoformat()
        case bytes():
            return value.decode("utf-8", errors="replace")
        case list() | dict():
            return encodable(json.dumps(value, ensure_ascii=False, default=str)) if value else ""
        case _:
            return str(value)


def _number(value: float) -> str:
    if math.isnan(value):
        return ""
    # Spreadsheets show 15 digits, which hides the noise in 0.1 + 0.2.
    return str(int(value)) if value.is_integer() and abs(value) < 1e21 else f"{value:.15g}"


def clean_cell(cell: str) -> str:
    """What a cell says. A spreadsheet's error says nothing."""
    # Tokenizers and databases choke on NUL.
    text = cell.replace("\x00", "").strip()
    return "" if text in _SPREADSHEET_ERRORS else text


MAX_BYTES = 2_000_000_000
MAX_ROWS = 10_000_000
MAX_COLUMNS = 16_384
MAX_CELLS = 100_000_000
MAX_CELL_CHARACTERS = 10_000_000
_MAX_EXPANSION = 100
_ALWAYS_UNPACKED = 100_000_000
_BYTES_A_CELL = 8


class TooLargeError(InputError):
    """A file is past one of the limits."""


def check_size(source: str, size: int) -> None:
    if size > MAX_BYTES:
        raise _past(source, f"{MAX_BYTES / 1e9:g} GB", "Save it in several parts.")


def check_shape(source: str, *, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise _past(
            source,
            f"{MAX_COLUMNS:,} columns",
            "Check that each text has a row of its own, and keep only the columns that you need.",
        )
    if rows > MAX_ROWS:
        raise _past(source, f"{MAX_ROWS:,} rows", "Save it in several parts.")
    if rows * columns > MAX_CELLS:
        raise _past(source, f"{MAX_CELLS:,} cells", "Keep only the columns that you need.")


def check_unpacked(source: str, *, packed: int, unpacked: int, cells: int = 0) -> None:
    """Refuse a small file that would fill the memory. Even an empty cell takes some."""
    most = min(MAX_BYTES, max(_ALWAYS_UNPACKED, _MAX_EXPANSION * packed))
    if unpacked + _BYTES_A_CELL * cells > most:
        raise TooLargeError(
            f"{source} unpacks to more than {most / 1e6:,.0f} MB, which is the limit for a file "
            "of its size. Copy only the table to a new file, or save it as CSV."
        )


def long_cell(place: str) -> TooLargeError:
    return TooLargeError(
        f"{place}: a cell has more than {MAX_CELL_CHARACTERS:,} characters, which is the limit. "
        'Shorten it, or look for a quote (") that is never closed.'
    )


def _past(source: str, limit: str, remedy: str) -> TooLargeError:
    return TooLargeError(f"{source} has more than {limit}, which is the limit. {remedy}")


Row: TypeAlias = Sequence[str]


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
