"""The cache on disk, shared by all of a machine's workers. It is diskcache, holding only bytes.

A look-up or a write takes less time than a trip to a thread, so it is done on the event loop while
the disk is quick and the file is not locked. Everything else is done in one thread, in order.
"""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import diskcache
from filelock import FileLock

from fairshot_core.api import BackendResponse
from fairshot_core.errors import FairshotError
from fairshot_core.storage import create_file, private_folder
from fairshot_proxy import sqlite
from fairshot_proxy.cache.base import CacheError, WouldBlockError, batches, pack, unpack

FILE_NAME = "cache.db"  # diskcache's own.

_TIMEOUT_SECONDS = 5
_SLOW_SECONDS = 0.05
_OFF_LOOP_SECONDS = 1  # After a slow look-up or write.
_BACK_OFF_SECONDS = 10  # After a time-out.
_EXPIRY_ROWS = 500
_SIZE_CHECKS = 100  # For each time that the cache is filled.
_CORRUPT = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_SETTINGS = {
    "cull_limit": 0,  # See `_Store.write`.
    "disk_min_file_size": 2**40,  # Every answer stays in the database, where erasure can reach it.
    "sqlite_secure_delete": 1,
    "sqlite_synchronous": 0,  # A power cut may cost entries, but each has a checksum.
    "sqlite_mmap_size": 0,  # To read a mapped file that was cut short ends the process.
}

T = TypeVar("T")


class _Entry(NamedTuple):
    content: bytes
    ttl: float
    stored_at: float | None


class DiskCache:
    """A `Cache` in `folder`. A corrupt one is emptied, and a slow one is left alone for a while."""

    def __init__(self, folder: Path, size_limit: int) -> None:
        self._folder = folder
        self._size_limit = size_limit
        self._store: _Store | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="cache")
        self._off_loop_until = self._back_off_until = 0.0
        self._unwritten: dict[str, _Entry] = {}

    def peek(self, key: str, ttl: float) -> BackendResponse | None:
        if (entry := self._try_on_loop(partial(_Store.read, key=key))) is None:
            raise WouldBlockError
        return unpack(key, entry, ttl)

    async def get(self, key: str, ttl: float) -> BackendResponse | None:
        return unpack(key, await self._run(partial(_Store.read, key=key)), ttl)

    async def put(self, key: str, response: BackendResponse, ttl: float) -> None:
        self._unwritten[key] = _Entry(pack(key, response), ttl, response.stored_at)
        try:
            await asyncio.sleep(0)  # The answers of one turn of the loop share a transaction.
        except asyncio.CancelledError:
            self._unwritten.pop(key, None)  # Or it could be written after its erasure.
            raise
        if key not in self._unwritten:
            return
        if (is_full := self._try_on_loop(partial(_Store.write, entries=self._unwritten))) is None:
            own = {key: self._unwritten.pop(key)}
            is_full = await self._run(partial(_Store.write, entries=own))
        else:
            self._unwritten.clear()
        if is_full:
            await self._run(_Store.cull)

    async def delete(self, keys: Iterable[str]) -> None:
        await self._delete(keys)
        await self._empty_log()  # First, or each failed try would add the whole file to the log.
        await self._run(_Store.rewrite)
        await self._empty_log()

    async def expire(self, ttl: float, keys: Iterable[str] = ()) -> None:
        if not self._folder.exists():
            return
        await self._delete(keys)
        while await self._run(partial(_Store.delete_older_than, ttl=ttl)):
            pass
        if not await self._run(_Store.empty_log):
            await self._empty_log()

    async def close(self) -> None:
        store, self._store = self._store, None
        if store is not None:  # It has a connection for each thread.
            store.close()
            await asyncio.wrap_future(self._thread.submit(store.close))

    def _try_on_loop(self, work: Callable[["_Store"], T]) -> T | None:
        """Do `work` at once, or return None if that is for the thread."""
        store, started = self._store, time.monotonic()
        if store is None or started < self._off_loop_until:
            return None
        try:
            return work(store) if store.is_current() else None
        except Exception:  # The thread meets it too, and knows what to do.
            return None
        finally:
            if (ended := time.monotonic()) - started > _SLOW_SECONDS:
                self._off_loop_until = ended + _OFF_LOOP_SECONDS

    async def _delete(self, keys: Iterable[str]) -> None:
        for batch in batches(keys):
            for key in batch:  # Or an answer that waits its turn would be written after this.
                self._unwritten.pop(key, None)
            await self._run(partial(_Store.delete_all, keys=batch))

    async def _empty_log(self) -> None:
        """Try a few times, so that answers are written in between."""
        for _ in range(sqlite.SCRUB_TRIES):
            if await self._run(partial(_Store.empty_log, durably=True)):
                return
            await asyncio.sleep(sqlite.SCRUB_PAUSE_SECONDS)
        raise CacheError(f"Another program is reading {self._folder / FILE_NAME}.")

    async def _run(self, work: Callable[["_Store"], T]) -> T:
        if time.monotonic() < self._back_off_until:
            raise CacheError(f"{self._folder} is too slow.")
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                return await asyncio.wrap_future(self._thread.submit(self._with_store, work))
        except (TimeoutError, diskcache.Timeout) as error:
            self._back_off_until = time.monotonic() + _BACK_OFF_SECONDS  # Or each request waits.
            raise CacheError(f"{self._folder} is too slow.") from error
        except (OSError, sqlite3.Error, FairshotError) as error:
            raise CacheError(f"{self._folder}: {error}") from error

    def _with_store(self, work: Callable[["_Store"], T]) -> T:
        """In the thread: open the cache if need be, and do `work`."""
        inode = _inode(self._folder / FILE_NAME)
        try:
            if (store := self._store) is None or store.inode != inode:
                store = self._store = self._open()
            return work(store)
        except Exception as error:
            if not _shows_damage(error):
                raise  # A cache that cannot be written still gives its hits.
        store = self._store = None  # Its connections close with it: Windows deletes no open file.
        with self._lock():
            if _inode(self._folder / FILE_NAME) == inode:  # Or another worker has replaced it.
                self._remove(FILE_NAME)
        raise CacheError(f"{self._folder} was corrupt, and is now empty.")

    def _open(self) -> "_Store":
        private_folder(self._folder)
        with self._lock():
            # Release 0.1.0's cache holds users' texts, and no erasure or expiry would reach them.
            self._remove("answers-1.sqlite3")
            create_file(self._folder / FILE_NAME)
            return _Store(self._folder, self._size_limit)

    def _remove(self, database: str) -> None:
        for suffix in ("-wal", "-shm", ""):
            (self._folder / f"{database}{suffix}").unlink(missing_ok=True)

    def _lock(self) -> FileLock:
        """Held to open the database and to delete it, so that no one opens half of it."""
        return FileLock(self._folder / "cache.lock", timeout=_TIMEOUT_SECONDS)


class _BytesOnly(diskcache.Disk):  # type: ignore[misc]
    """Never unpickles, whatever a row says of itself (CVE-2025-69872), and touches no file."""

    def fetch(self, mode: int, filename: str | None, value: object, read: bool) -> bytes:
        return value if isinstance(value, bytes) else b""

    def get(self, key: object, raw: bool) -> object:
        return key

    def remove(self, file_path: str) -> None:
        pass


class _Store(diskcache.Cache):  # type: ignore[misc]
    """diskcache, with the deletions that erasure and expiry need. Every call blocks."""

    def __init__(self, folder: Path, size_limit: int) -> None:
        self._path = str(folder / FILE_NAME)
        self.inode = _inode(self._path)
        self._unchecked_bytes = size_limit
        # Each thread has a connection. Only this one's waits for a lock, and not the event loop's.
        super().__init__(folder, 0, _BytesOnly, size_limit=size_limit, **_SETTINGS)
        self._sql(f"PRAGMA busy_timeout = {_TIMEOUT_SECONDS * 1000}")

    def is_current(self) -> bool:
        """A file that was deleted under us would go on working, for this worker alone."""
        return _inode(self._path) == self.inode

    def read(self, key: str) -> bytes:
        """The entry, or b"" if there is none."""
        entry: bytes = self.get(key, b"")
        return entry

    def write(self, entries: Mapping[str, _Entry]) -> bool:
        """Store entries, each for its own time. True if a check, now and then, finds it full."""
        with self.transact():
            for key, (content, ttl, stored_at) in entries.items():
                self.set(key, content, expire=ttl)
                if stored_at:  # Or a lowered `cache_ttl` would take it for a new answer.
                    self._sql("UPDATE Cache SET store_time = ? WHERE key = ?", (stored_at, key))
                self._unchecked_bytes += len(content)
        if self._unchecked_bytes * _SIZE_CHECKS < self.size_limit:
            return False
        self._unchecked_bytes = 0
        return bool(self.volume() > self.size_limit)

    def delete_all(self, keys: Iterable[str]) -> None:
        """Unlike `delete`, this also takes an entry that has expired."""
        with self.transact():
            self._con.executemany("DELETE FROM Cache WHERE key = ?", [(key,) for key in keys])

    def delete_older_than(self, ttl: float) -> bool:
        """Delete some of the entries that are past their own time or `ttl`. True if more may be."""
        now = time.time()
        due = "SELECT rowid FROM Cache WHERE expire_time < ? OR store_time < ? LIMIT ?"
        deleted = self._sql(
            f"DELETE FROM Cache WHERE rowid IN ({due})", (now, now - ttl, _EXPIRY_ROWS)
        )
        return bool(deleted.rowcount == _EXPIRY_ROWS)

    def empty_log(self, *, durably: bool = False) -> bool:
        """False if another connection needs it. Only `durably` does it outlast a power cut."""
        self._sql(f"PRAGMA synchronous = {'FULL' if durably else 'OFF'}")
        emptied = sqlite.empty_log(self._con)
        self._sql("PRAGMA synchronous = OFF")
        return emptied

    def rewrite(self) -> None:
        sqlite.rewrite(self._con)


def _shows_damage(error: Exception) -> bool:
    """Whether `error` comes from the file's content, and not from the disk or another process.

    The statements are fixed, and diskcache trusts the settings in its file, so damage to the schema
    or to those can raise almost anything.
    """
    if isinstance(error, sqlite3.OperationalError) and (
        code := getattr(error, "sqlite_errorcode", 0)
    ):
        return code == sqlite3.SQLITE_IOERR_SHORT_READ or code & 0xFF in _CORRUPT
    return not isinstance(error, OSError | diskcache.Timeout | FairshotError)


def _inode(path: Path | str) -> int | None:
    try:
        return os.stat(path).st_ino  # noqa: PTH116 (at every look-up, and Path is slower)
    except FileNotFoundError:
        return None
