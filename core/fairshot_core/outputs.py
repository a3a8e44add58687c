"""Protecting a person's edits to the files that Fairshot writes.

A command records the checksum of each result that it writes, and replaces only a file that still
has it. A folder keeps its checksums in its own record, and a lone file in a hidden one beside it. A
table with no checksum is judged by whether its replacement repeats its rows.
"""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from fairshot_core.errors import InputError
from fairshot_core.names import text_key
from fairshot_core.storage import atomic_write, back_up
from fairshot_core.tables import read_table, write_table
from fairshot_core.tables.reading import suppress_warnings
from fairshot_core.tables.table import Row, Table

log = logging.getLogger(__name__)


def checksum(path: Path) -> str:
    """Hash a file. The hash ignores the kind of line ending, since git may change that."""
    digest = sha256()
    with path.open("rb") as lines:
        for line in lines:
            digest.update(line.rstrip(b"\r\n") + b"\n")
    return digest.hexdigest()


def checksums(paths: Iterable[Path]) -> dict[str, str]:
    """Return each file's checksum by its name."""
    return {path.name: checksum(path) for path in paths}


def check_unedited(paths: Iterable[Path], recorded: Mapping[str, str]) -> None:
    """Raise if a file no longer has the checksum that is `recorded` under its name."""
    for path in paths:
        if path.name in recorded and _has_content(path) and checksum(path) != recorded[path.name]:
            raise InputError(
                f"{path} was edited after Fairshot wrote it, and this command would replace it. "
                "Rename it to keep the edits, or delete it. Then run the command again."
            )


def prepare_to_replace(paths: Sequence[Path], recorded: Mapping[str, str]) -> None:
    """Prepare to replace files: refuse edited ones, and back up those with no checksum."""
    check_unedited(paths, recorded)
    for path in paths:
        if path.name not in recorded and _has_content(path):
            backup = back_up(path)
            log.warning(f"Nothing shows whether {path} was edited, so it is kept as {backup.name}.")


def recorded_beside(*paths: Path) -> dict[str, str]:
    """Read the checksums that lie beside lone files, by file name."""
    recorded = {}
    for path in paths:
        with suppress(FileNotFoundError):
            recorded[path.name] = _record_of(path).read_text("ascii", errors="replace").strip()
    return recorded


def check_lone_files(*paths: Path) -> None:
    """Raise if a file no longer has the checksum that lies beside it."""
    check_unedited(paths, recorded_beside(*paths))


def record_beside(*paths: Path) -> None:
    """Write each file's checksum to a hidden file beside it."""
    for path in paths:
        with atomic_write(_record_of(path)) as scratch:
            scratch.write_text(checksum(path) + "\n", encoding="ascii")


def may_hold_work(path: Path) -> bool:
    """Tell whether a lone file has content that is not known to be as Fairshot left it."""
    return _has_content(path) and recorded_beside(path) != checksums([path])


def write_lone_table(
    path: Path,
    columns: Sequence[str],
    rows: Sequence[Sequence[str]],
    *,
    may_change: Callable[[Mapping[str, str]], bool] = lambda row: False,
) -> None:
    """Write a table, unless that would replace edits or rows that it does not repeat.

    `may_change` picks the earlier rows that need not be repeated.
    """
    recorded = recorded_beside(path)
    check_unedited([path], recorded)
    if not recorded and _has_content(path):
        old = read_table(path, expected=columns)
        for at in _lost_rows(old, columns, rows, key=text_key):
            if not may_change(dict(zip(old.columns, old.rows[at], strict=True))):
                raise InputError(
                    f"{old.place(at)} differs from what would be written over it, and may have "
                    "been corrected by hand. Rename the file to keep it, or delete it. Then run "
                    "the command again."
                )
        if path.suffix.lower() == ".xlsx":  # It may have comments, or other sheets.
            prepare_to_replace([path], recorded)
    _record_of(path).unlink(missing_ok=True)
    write_table(path, columns, rows)
    record_beside(path)


def back_up_if_rows_lost(path: Path, columns: Sequence[str], rows: Iterable[Row]) -> None:
    """Before `path` is replaced, keep a copy if it has a row or column that is not among these.

    This is for tables that people are meant to edit, such as a pool, which get no checksum. A
    workbook is always kept, as it can also hold notes and other sheets.
    """
    if not _has_content(path):
        return
    with suppress(InputError), suppress_warnings():
        old = read_table(path, expected=columns)
        is_plain = old.layout.format != "workbook" and old.columns == tuple(columns)
        if is_plain and not _lost_rows(old, columns, rows, key=str):
            return
    log.warning(f"{path} may hold work that the new file lacks, so it is kept as {back_up(path)}.")


def _lost_rows(
    old: Table, columns: Sequence[str], rows: Iterable[Row], *, key: Callable[[str], str]
) -> list[int]:
    """List the rows of `old` that `rows` do not repeat. Cells are compared by their `key`."""
    kept = {
        tuple(key(cells.get(name, "")) for name in old.columns)
        for cells in (dict(zip(columns, row, strict=True)) for row in rows)
    }
    return [at for at, row in enumerate(old.rows) if tuple(map(key, row)) not in kept]


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _record_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")
