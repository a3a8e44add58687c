"""The cache on disk, shared by all of a machine's workers."""

import asyncio
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import diskcache
from diskcache.core import DBNAME, MODE_BINARY, MODE_RAW
from filelock import FileLock

from fairshot_core.errors import FairshotError
from fairshot_core.storage import private_folder
from fairshot_proxy.cache.base import CacheError, batches, pack, unpack
from fairshot_proxy.results import Answered

_PATIENCE_SECONDS = 5
_REST_SECONDS = 10
_CORRUPT = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

Result = TypeVar("Result")


class DiskCache:
    """Opened at its first use, and again after a failure. A corrupt one is emptied."""

    def __init__(self, folder: Path, size_limit: int) -> None:
        self._folder = folder
        self._resting_until = 0.0
        # Threads of its own, so that a hit never queues behind embedding or a model.
        self._reader = _Connection(folder, size_limit, "cache-reader")
        self._writer = _Connection(folder, size_limit, "cache-writer")

    async def get(self, key: str, ttl: float) -> Answered | None:
        def read(cache: diskcache.Cache) -> Answered | None:
            try:
                return unpack(cache.get(key), ttl)
            except ValueError:
                return None  # Pickled, so not ours: the next answer takes its place.

        return await self._run(self._reader, read)

    async def put(self, key: str, answered: Answered, ttl: float) -> None:
        entry = pack(answered)
        await self._run(self._writer, lambda cache: cache.set(key, entry, expire=ttl))

    async def delete(self, keys: Iterable[str]) -> None:
        def remove(batch: list[str], cache: diskcache.Cache) -> None:
            with cache.transact():
                for key in batch:
                    # `delete` passes over an expired entry, and leaves it in the file.
                    cache.set(key, b"")
                    cache.delete(key)

        for batch in batches(keys):
            await self._run(self._writer, partial(remove, batch))

    async def close(self) -> None:
        await self._reader.close()
        await self._writer.close()

    async def _run(
        self, connection: "_Connection", action: Callable[[diskcache.Cache], Result]
    ) -> Result:
        if time.monotonic() < self._resting_until:
            raise CacheError(f"{self._folder} is too slow.")
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                try:
                    return await connection.run(action)
                except _CorruptError as error:
                    await self.close()  # Windows deletes no open file.
                    await asyncio.to_thread(_empty, self._folder, error.file)
                    raise CacheError(f"{self._folder} was corrupt, and is now empty.") from error
        except (TimeoutError, diskcache.Timeout) as error:
            self._resting_until = time.monotonic() + _REST_SECONDS  # Or each request would wait.
            raise CacheError(f"{self._folder} is too slow.") from error
        except (OSError, sqlite3.Error, FairshotError) as error:
            raise CacheError(f"{self._folder}: {error}") from error


class _Connection:
    """A thread, and the database as that thread has it open."""

    def __init__(self, folder: Path, size_limit: int, name: str) -> None:
        self._folder = folder
        self._size_limit = size_limit
        self._thread = ThreadPoolExecutor(1, thread_name_prefix=name)
        self._cache: diskcache.Cache | None = None
        self._file: int | None = None

    async def run(self, action: Callable[[diskcache.Cache], Result]) -> Result:
        return await asyncio.wrap_future(self._thread.submit(self._run, action))

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._close))

    def _run(self, action: Callable[[diskcache.Cache], Result]) -> Result:
        try:
            # A file that was deleted under us would go on working, for this worker alone.
            if self._cache is None or self._file != _file_number(self._folder):
                self._open()
            return action(self._cache)
        except (OSError, sqlite3.Error) as error:
            self._close()
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _CORRUPT:
                raise _CorruptError(self._file) from error
            raise

    def _open(self) -> None:
        self._close()
        with _lock(private_folder(self._folder)):
            try:
                self._cache = diskcache.Cache(
                    str(self._folder),
                    timeout=_PATIENCE_SECONDS,
                    disk=_NoPickle,
                    size_limit=self._size_limit,
                    eviction_policy="least-recently-stored",  # Under it, a read writes nothing.
                )
            finally:
                self._file = _file_number(self._folder)

    def _close(self) -> None:
        cache, self._cache = self._cache, None
        if cache is not None:
            with suppress(sqlite3.Error):
                cache.close()


class _CorruptError(Exception):
    def __init__(self, file: int | None) -> None:
        self.file = file


class _NoPickle(diskcache.Disk):  # type: ignore[misc]
    """A row's own `mode` decides whether it is unpickled, so storing only bytes is not enough."""

    def fetch(self, mode: int, filename: str | None, value: Any, read: bool) -> Any:
        if mode not in (MODE_RAW, MODE_BINARY):
            raise ValueError("The cache holds an entry that Fairshot did not write.")
        return super().fetch(mode, filename, value, read)

    def get(self, key: Any, raw: bool) -> Any:
        if not raw:
            raise ValueError("The cache holds a key that Fairshot did not write.")
        return super().get(key, raw)


def _empty(folder: Path, corrupt_file: int | None) -> None:
    with _lock(folder):
        if _file_number(folder) != corrupt_file:
            return  # Another worker has seen to it.
        for large_entries in folder.glob("[0-9a-f][0-9a-f]"):
            shutil.rmtree(large_entries, ignore_errors=True)
        for suffix in ("-wal", "-shm", ""):
            (folder / f"{DBNAME}{suffix}").unlink(missing_ok=True)


def _lock(folder: Path) -> FileLock:
    """Held to open the database and to delete it, so that no one opens half of it."""
    return FileLock(folder / "cache.lock", timeout=_PATIENCE_SECONDS)


def _file_number(folder: Path) -> int | None:
    try:
        return Path(folder, DBNAME).stat().st_ino
    except FileNotFoundError:
        return None
