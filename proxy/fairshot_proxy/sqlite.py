"""Getting deleted rows out of a SQLite file for good, for the ledger and the cache."""

import sqlite3

_CHECKPOINT_MILLISECONDS = 100  # It shuts writers out while it waits for readers.
_MAX_REWRITE_BYTES = 100 * 2**20  # So does a rewrite, for under a second at this size.
_BYTES = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"

SCRUB_TRIES = 15
SCRUB_PAUSE_SECONDS = 0.1
"""How an erasure waits for a reader to let go of a log."""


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
    if connection.execute(_BYTES).fetchone()[0] <= _MAX_REWRITE_BYTES:
        connection.execute("VACUUM")
