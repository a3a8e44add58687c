"""The SQLite file that holds the cache on disk. Every call blocks."""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from fairshot_core.storage import create_file, private_folder
from fairshot_proxy.sqlite import empty_log, inserts, rewrite

NAME = "answers-1.sqlite3"
TIMEOUT_SECONDS = 5

_CORRUPT = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_TIDIES_A_FILLING = 100
_TIDY_SECONDS = 10
_TIDY_ROWS = 20_000
_EXPIRY_ROWS = 500

# A row's number says when it was stored, since storing a key again makes a new row.
_SCHEMA = """CREATE TABLE IF NOT EXISTS answers (
    number INTEGER PRIMARY KEY, key TEXT UNIQUE NOT NULL, expires REAL NOT NULL, entry BLOB NOT NULL
)"""
_INDEX = "CREATE INDEX IF NOT EXISTS answers_by_expiry ON answers (expires)"
_READ = "SELECT CAST(entry AS BLOB) FROM answers WHERE key = ? AND expires > ?"
_OLDEST = "SELECT number FROM answers ORDER BY number LIMIT ?"
_EXPIRED = "SELECT number FROM answers WHERE expires < ? LIMIT ?"
_STORED = "CAST(substr(entry, 10, 24) AS REAL)"  # The time that follows the checksum: see `pack`.
_USED_BYTES = """SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""


class Row(NamedTuple):
    key: str
    expires: float
    entry: bytes


class CorruptError(Exception):
    def __init__(self, file_number: int | None) -> None:
        self.file_number = file_number


class CacheFile:
    """One connection, for one thread at a time."""

    def __init__(self, folder: Path, size_limit: int) -> None:
        self._folder = folder
        self._path = str(folder / NAME)
        self._size_limit = size_limit
        self._connection: sqlite3.Connection | None = None
        self._file_number: int | None = None
        self._untidy_bytes = 0
        self._tidied_at = float("-inf")

    def read(self, key: str) -> bytes:
        """Empty if there is no such entry."""
        with self._opened() as connection:
            return _read(connection, key)

    def read_if_open(self, key: str) -> bytes | None:
        """Waits for no writer, and does nothing about an error."""
        connection = self._current()
        return _read(connection, key) if connection else None

    def write(self, rows: Sequence[Row]) -> None:
        with self._opened() as connection:
            for statement in inserts("INSERT OR REPLACE INTO answers", Row._fields, rows):
                connection.execute(*statement)
            self._untidy_bytes += sum(len(row.entry) for row in rows)
            grown = self._untidy_bytes * _TIDIES_A_FILLING > self._size_limit
            if grown or time.monotonic() - self._tidied_at > _TIDY_SECONDS:
                self._tidy(connection)

    def delete(self, keys: Sequence[str]) -> None:
        with self._opened() as connection:
            marks = ", ".join("?" * len(keys))
            connection.execute(f"DELETE FROM answers WHERE key IN ({marks})", keys)

    def expire(self, ttl: float) -> bool:
        """Delete some of the answers that are past their time. Returns whether more may be."""
        now, deleting = time.time(), "DELETE FROM answers WHERE number IN"
        with self._opened() as connection:
            expired = connection.execute(f"{deleting} ({_EXPIRED})", (now, _EXPIRY_ROWS)).rowcount
            # These were stored while `ttl` was longer.
            too_old = f"{deleting} ({_OLDEST}) AND {_STORED} < ?"
            lapsed = connection.execute(too_old, (_EXPIRY_ROWS, now - ttl)).rowcount
        return _EXPIRY_ROWS in (expired, lapsed)

    def empty_log(self, *, durably: bool = False) -> bool:
        """False if another connection needs it. Only `durably` does it outlast a power cut."""
        with self._opened() as connection:
            connection.execute(f"PRAGMA synchronous = {'FULL' if durably else 'OFF'}")
            emptied = empty_log(connection)
            connection.execute("PRAGMA synchronous = OFF")
        return emptied

    def rewrite(self) -> None:
        with self._opened() as connection:
            rewrite(connection)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(sqlite3.Error):
                connection.close()

    def _tidy(self, connection: sqlite3.Connection) -> None:
        """Drop the oldest answers until the rest fits."""
        self._untidy_bytes, self._tidied_at = 0, time.monotonic()
        oldest = f"DELETE FROM answers WHERE number IN ({_OLDEST})"
        rows = 1
        while connection.execute(_USED_BYTES).fetchone()[0] > self._size_limit:
            if not connection.execute(oldest, (rows,)).rowcount:
                return
            rows = min(2 * rows, _TIDY_ROWS)

    def _current(self) -> sqlite3.Connection | None:
        # A file that was deleted under us would go on working, for this worker alone.
        return self._connection if self._file_number == _file_number(self._path) else None

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            yield self._current() or self._open()
        except (OSError, sqlite3.Error, UnicodeDecodeError) as error:
            self.close()
            if _shows_damage(error):
                raise CorruptError(self._file_number) from error
            raise

    def _open(self) -> sqlite3.Connection:
        self.close()
        with _lock(private_folder(self._folder)):
            create_file(self._folder / NAME)
            connection = self._connection = sqlite3.connect(
                self._path, TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._file_number = _file_number(self._path)
            # A power cut may cost entries or the whole file, but each entry has a checksum.
            for setting in ("synchronous = OFF", "journal_mode = WAL", "secure_delete = ON"):
                connection.execute(f"PRAGMA {setting}")
            connection.execute(_SCHEMA)
            connection.execute(_INDEX)
        return connection


def remove(folder: Path, corrupt: CorruptError) -> None:
    with _lock(folder):
        if _file_number(str(folder / NAME)) == corrupt.file_number:  # Or another worker has.
            for suffix in ("-wal", "-shm", ""):
                (folder / f"{NAME}{suffix}").unlink(missing_ok=True)


def _read(connection: sqlite3.Connection, key: str) -> bytes:
    rows = connection.execute(_READ, (key, time.time())).fetchall()
    return (rows and rows[0][0]) or b""


def _shows_damage(error: Exception) -> bool:
    """The statements are fixed, so an error in one means that the file's schema is damaged."""
    code = getattr(error, "sqlite_errorcode", 0)
    cut_short = code == sqlite3.SQLITE_IOERR_SHORT_READ
    return cut_short or code & 0xFF in _CORRUPT or isinstance(error, UnicodeDecodeError)


def _lock(folder: Path) -> FileLock:
    """Held to open the database and to delete it, so that no one opens half of it."""
    return FileLock(folder / "cache.lock", timeout=TIMEOUT_SECONDS)


def _file_number(path: str) -> int | None:
    try:
        return os.stat(path).st_ino  # noqa: PTH116 (at every look-up, and Path is slower)
    except FileNotFoundError:
        return None
