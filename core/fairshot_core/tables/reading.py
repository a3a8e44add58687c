"""Reading a table from a data file or a data frame.

A file's content decides its format, since names are often wrong.
"""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fairshot_core.decoding import decode
from fairshot_core.errors import InputError
from fairshot_core.tables.delimited import read_delimited
from fairshot_core.tables.exports import class_names, decode_export
from fairshot_core.tables.json_records import read_json
from fairshot_core.tables.table import MAX_BYTES, RowNumbers, Table, cell_text, check_size

_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an old .xls workbook, or one with a password",
    b"\x1f\x8b": "compressed",
    b"%PDF": "a PDF",
    b"{\\rtf": "rich text",
    b"SQLite format": "a database",
    b"ARROW1": "an Arrow file",
}
_MARKUP = re.compile(r"\s*<(\?xml|!doctype|html|table)\b", re.IGNORECASE)
_JSON_START = re.compile(r'\s*(\{\s*["\'}]|\[\s*[\[\]{"])')
_MEANT_AS_JSON = re.compile(r'\s*([\[{/`#]|"[^\n,]*"\r?\n)')
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


def read_table(path: Path, *, expected: Sequence[str] = ()) -> Table:
    """Read a CSV, TSV, JSON, JSON Lines, Parquet or xlsx file, or an annotation tool's export.

    `expected` are column names that are hoped for. They help to find the header, the delimiter
    and the sheet, and need not be there.
    """
    return parse_table(read_bytes(path), path, expected)


def read_stored(path: Path, *, expected: Sequence[str] = ()) -> Table:
    """Read a table as stored: an export keeps each annotator's answer and its tool's codes."""
    return parse_stored(read_bytes(path), path, expected)


def as_table(source: Path | Table, *, expected: Sequence[str] = ()) -> Table:
    """Read a file, or decode a data frame's table and keep its rows, so results line up."""
    if isinstance(source, Table):
        return _decode_if_export(source, [*expected, "annotator"])
    return read_table(source, expected=expected)


def table_from_frame(frame: Any) -> Table:
    """Convert a pandas or polars frame, an Arrow table or a list of dicts, row for row."""
    named = _named_columns(frame)
    names = tuple(str(name) for name, _ in named)
    columns, empty_lists = [], {}
    for name, values in named:
        own = list(map(_to_python, values))
        columns.append(list(map(cell_text, own)))
        empty_lists[str(name)] = {
            at for at, value in enumerate(own) if isinstance(value, list) and not value
        }
    rows = list(zip(*columns, strict=True))
    repeated = frozenset(names.index(name) for name, count in Counter(names).items() if count > 1)
    table = Table("the data frame", names, rows, RowNumbers("position", range(len(rows))), repeated)
    is_arrow = hasattr(frame, "to_pydict")
    classes = class_names(frame.schema.metadata) if is_arrow else {}
    return table.with_layout(class_names=classes, empty_lists=empty_lists)


def is_pandas(frame: Any) -> bool:
    """Recognise a pandas frame without importing pandas."""
    return hasattr(frame, "iloc") and hasattr(frame, "columns")


def read_bytes(path: Path) -> bytes:
    """Read a data file or a pipe whole, within the size limit."""
    source = _short_name(path)
    if path.is_dir():
        raise InputError(f"{source} is a folder. Name a data file in it.")
    try:
        check_size(source, path.stat().st_size)
        if path.is_file():
            return path.read_bytes()
        with path.open("rb") as pipe:  # It has no size until it ends.
            raw = pipe.read(MAX_BYTES + 1)
        check_size(source, len(raw))
        return raw
    except FileNotFoundError:
        raise InputError(f"There is no file {source}. Check its name and folder.") from None
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from error


def parse_table(raw: bytes, path: Path, expected: Sequence[str]) -> Table:
    """Parse a file's bytes as `read_table` does. `path` only names the file."""
    return _decode_if_export(parse_stored(raw, path, expected), expected)


def parse_stored(raw: bytes, path: Path, expected: Sequence[str]) -> Table:
    """Parse a file's bytes as `read_stored` does. `path` only names the file."""
    source = _short_name(path)
    if raw.startswith(b"PK\x03\x04"):
        from fairshot_core.tables.workbook import read_workbook

        return read_workbook(raw, source, expected).with_layout(format="workbook")
    if raw.startswith(b"PAR1") and b"\x15" in raw[:64]:
        from fairshot_core.tables.parquet import read_parquet

        return read_parquet(raw, source).with_layout(format="parquet")
    for start, kind in _UNREADABLE.items():
        if raw.startswith(start):
            raise _unreadable_error(source, kind)
    text = decode(raw, source).text
    del raw
    if _MARKUP.match(text):
        raise _unreadable_error(source, "a web page or XML")
    named_json = path.suffix.lower() in _JSON_SUFFIXES
    if _JSON_START.match(text) or (named_json and _MEANT_AS_JSON.match(text)):
        return read_json(text, source, expected).with_layout(format="json")
    return read_delimited(text, source, expected)


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Silence logged warnings while a table is read a second time.

    This holds for the whole process, so a server must not use it.
    """
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


def _decode_if_export(table: Table, expected: Sequence[str]) -> Table:
    export = decode_export(table, expected)
    return export.table if export else table


def _short_name(path: Path) -> str:
    here = Path.cwd()
    return str(path.relative_to(here) if path != here and path.is_relative_to(here) else path)


def _unreadable_error(source: str, kind: str) -> InputError:
    return InputError(
        f"{source} is {kind}, which Fairshot cannot read. Save the table as a plain .xlsx, CSV, "
        "TSV, JSON, JSON Lines or Parquet file."
    )


def _named_columns(frame: Any) -> list[tuple[Any, Sequence[Any]]]:
    if is_pandas(frame):
        return [
            (name, series.astype(object).where(series.notna(), None))
            for name, series in frame.items()
        ]
    if hasattr(frame, "to_pydict"):
        return list(frame.to_pydict().items())
    if hasattr(frame, "get_columns"):
        return [(column.name, column.to_list()) for column in frame.get_columns()]
    if isinstance(frame, Sequence) and all(isinstance(record, Mapping) for record in frame):
        names = dict.fromkeys(name for record in frame for name in record)
        return [(name, [record.get(name) for record in frame]) for name in names]
    raise InputError(
        f"Cannot read a {type(frame).__name__}. Give a file's path, a data frame, or a list of "
        'records such as [{"text": "..."}].'
    )


def _to_python(value: Any) -> Any:
    """Convert NumPy's numbers and arrays to Python's own, and sets and tuples to lists."""
    if isinstance(value, set | frozenset | tuple):
        return list(value) if isinstance(value, tuple) else sorted(value, key=str)
    return value.tolist() if hasattr(value, "tolist") else value
