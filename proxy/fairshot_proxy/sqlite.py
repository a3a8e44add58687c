"""Getting rows into a SQLite file quickly, and deleted ones out of it for good."""

import sqlite3
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

_MOST_ROWS = 256
_CHECKPOINT_MILLISECONDS = 100  # It shuts writers out while it waits for readers.
_LARGEST_REWRITE_BYTES = 100 * 2**20  # So does a rewrite, for under a second at this size.
_BYTES = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"

SCRUB_TRIES = 15
SCRUB_PAUSE_SECONDS = 0.1
"""How an erasure waits for a reader to let go of a log."""


def inserts(
    opening: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]
) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Statements with their parameters. Sizes are powers of two, so that few are ever compiled.

    `executemany` gives the interpreter up and takes it back for every row, which costs the event
    loop more than the inserting does. A statement of many rows does so once.
    """
    names, marks = '", "'.join(columns), f"({', '.join('?' * len(columns))})"
    done = 0
    while left := len(rows) - done:
        size = min(_MOST_ROWS, 1 << (left.bit_length() - 1))
        statement = f'{opening} ("{names}") VALUES {", ".join([marks] * size)}'
        yield statement, tuple(chain.from_iterable(rows[done : done + size]))
        done += size


def empty_log(connection: sqlite3.Connection) -> bool:
    """Empty the write-ahead log, which keeps deleted rows. False if another connection needs it."""
    [timeout] = connection.execute("PRAGMA busy_timeout").fetchone()
    connection.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_MILLISECONDS}")
    try:
        busy, *_ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    finally:
        connection.execute(f"PRAGMA busy_timeout = {timeout}")
    return not busy


def rewrite(connection: sqlite3.Connection) -> None:
    """Write the file anew, through its log, unless it is large.

    `secure_delete` overwrites a row where it lies. It misses the copy that about one row in a
    thousand leaves behind when SQLite moves it to another page.
    """
    if connection.execute(_BYTES).fetchone()[0] <= _LARGEST_REWRITE_BYTES:
        connection.execute("VACUUM")
