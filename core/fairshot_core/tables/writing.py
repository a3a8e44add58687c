"""Writing a table so that spreadsheets show it, and `read_table` returns it, as it is."""

import codecs
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

from fairshot_core.errors import InputError
from fairshot_core.storage import atomic_write
from fairshot_core.tables.formulas import guard_rows
from fairshot_core.tables.table import Row, replace_surrogates

# Every delimiter is quoted, not just the file's own, so that no reader has to guess.
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n\x00\x1a]|^[ \ufeff]')


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Write the format that the suffix names. `path` is replaced whole or not at all."""
    check_writable(path)
    try:
        with atomic_write(path) as scratch, scratch.open("wb") as file:
            _write(file, path.suffix, columns, rows)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. If another program has it open, close it."
        ) from error


def table_bytes(suffix: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> bytes:
    """Return what `write_table` would write to a file with this suffix."""
    file = io.BytesIO()
    _write(file, suffix, columns, rows)
    return file.getvalue()


def check_writable(path: Path) -> None:
    """Raise early what would stop `write_table`. Missing folders are no obstacle."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / 'labelled.csv'}.")
    if path.suffix.lower() not in _WRITERS:
        raise InputError(
            f"Cannot tell which format to write {path} in. "
            f"End its name with one of {', '.join(_WRITERS)}."
        )
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir():
        raise InputError(f"Cannot write {path}: {folder} is a file. Choose another folder.")
    if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise InputError(f"Cannot write {path}: permission denied. Choose another place.")


def _write(file: BinaryIO, suffix: str, columns: Row, rows: Iterable[Row]) -> None:
    cells = [tuple(map(replace_surrogates, row)) for row in rows]
    _WRITERS[suffix.lower()](file, tuple(map(replace_surrogates, columns)), cells)


def _write_delimited(file: BinaryIO, columns: Row, rows: Sequence[Row], *, delimiter: str) -> None:
    lines = [_format_line(row, delimiter) for row in guard_rows([columns, *rows])]
    # Excel needs the byte-order mark to see UTF-8. Other programs are happier without it.
    # With NULs in it, a file with no mark could be taken for UTF-16.
    if not all(line.isascii() and "\x00" not in line for line in lines):
        file.write(codecs.BOM_UTF8)
    file.writelines(line.encode() for line in lines)


def _format_line(row: Row, delimiter: str) -> str:
    # Quoting all of a row that spans lines tells it from a stray quote that swallows rows.
    spans_lines = "\n" in "".join(row)
    cells = (
        '"' + cell.replace('"', '""') + '"' if spans_lines or _NEEDS_QUOTES.search(cell) else cell
        for cell in row
    )
    return delimiter.join(cells) + "\n"


def _json_objects(columns: Row, rows: Sequence[Row]) -> Iterable[str]:
    return (json.dumps(dict(zip(columns, row, strict=True)), ensure_ascii=False) for row in rows)


def _write_json(file: BinaryIO, columns: Row, rows: Sequence[Row]) -> None:
    file.write(("[\n" + ",\n".join(_json_objects(columns, rows)) + "\n]\n").encode())


def _write_json_lines(file: BinaryIO, columns: Row, rows: Sequence[Row]) -> None:
    file.writelines(f"{line}\n".encode() for line in _json_objects(columns, rows))


def _write_parquet(file: BinaryIO, columns: Row, rows: Sequence[Row]) -> None:
    from fairshot_core.tables.parquet import write_parquet

    write_parquet(file, columns, rows)


def _write_workbook(file: BinaryIO, columns: Row, rows: Sequence[Row]) -> None:
    from fairshot_core.tables.workbook import write_workbook

    write_workbook(file, columns, rows)


_WRITERS: dict[str, Callable[[BinaryIO, Row, Sequence[Row]], None]] = {
    ".csv": partial(_write_delimited, delimiter=","),
    ".tsv": partial(_write_delimited, delimiter="\t"),
    ".json": _write_json,
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
    ".xlsx": _write_workbook,
}
