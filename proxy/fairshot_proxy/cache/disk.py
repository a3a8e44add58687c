"""The cache on disk, shared by all of a machine's workers.

A look-up takes less time than a trip to a thread, so it is done on the event loop while the disk is
quick. Answers that arrive together are written together, in a thread.
"""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from fairshot_core.errors import FairshotError
from fairshot_proxy.cache.base import CacheError, MustWait, batches, pack, unpack
from fairshot_proxy.cache.file import NAME, TIMEOUT_SECONDS, CacheFile, CorruptError, Row, remove
from fairshot_proxy.results import BackendResponse
from fairshot_proxy.sqlite import SCRUB_PAUSE_SECONDS, SCRUB_TRIES

_REST_SECONDS = 10
_SLOW_SECONDS = 0.05
_WARY_SECONDS = 1

Result = TypeVar("Result")


@dataclass
class _Batch:
    rows: list[Row] = field(default_factory=list)
    waiting: list[asyncio.Future[None]] = field(default_factory=list)


class DiskCache:
    """Opened at its first use, and again after a failure. A corrupt one is emptied."""

    def __init__(self, folder: Path, size_limit: int) -> None:
        self._folder = folder
        self._reader = _Lane(CacheFile(folder, size_limit), "cache-reader")
        self._writer = _Lane(CacheFile(folder, size_limit), "cache-writer")
        self._resting_until = self._wary_until = 0.0
        self._next = _Batch()
        self._writing: asyncio.Task[None] | None = None

    def peek(self, key: str, ttl: float) -> BackendResponse | MustWait | None:
        started = time.monotonic()
        if started < self._wary_until or self._reader.unfinished:
            return MustWait()
        try:
            entry = self._reader.file.read_if_open(key)
        except (OSError, sqlite3.Error, UnicodeDecodeError):
            return MustWait()  # The thread meets it too, and knows what to do.
        if (ended := time.monotonic()) - started > _SLOW_SECONDS:
            self._wary_until = ended + _WARY_SECONDS
        return MustWait() if entry is None else unpack(key, entry, ttl)

    async def get(self, key: str, ttl: float) -> BackendResponse | None:
        entry = await self._run(self._reader, partial(self._reader.file.read, key))
        return unpack(key, entry, ttl)

    async def put(self, key: str, answered: BackendResponse, ttl: float) -> None:
        written = asyncio.get_running_loop().create_future()
        self._next.rows.append(Row(key, time.time() + ttl, pack(key, answered)))
        self._next.waiting.append(written)
        if self._writing is None or self._writing.done():
            self._writing = asyncio.create_task(self._write_until_none_waits())
        await written

    async def delete(self, keys: Iterable[str]) -> None:
        await self._delete(keys)
        await self._empty_log()  # First, or each failed try would add the whole file to the log.
        await self._run(self._writer, self._writer.file.rewrite)
        await self._empty_log()

    async def expire(self, ttl: float, keys: Iterable[str] = ()) -> None:
        if not (self._folder / NAME).exists():
            return
        await self._delete(keys)
        while await self._run(self._writer, partial(self._writer.file.expire, ttl)):
            pass
        if not await self._run(self._writer, self._writer.file.empty_log):
            await self._empty_log()

    async def close(self) -> None:
        for lane in (self._reader, self._writer):
            await lane.run(lane.file.close)

    async def _delete(self, keys: Iterable[str]) -> None:
        for batch in batches(keys):
            # Or an answer that still waits for its turn would be written after its deletion.
            self._next.rows = [row for row in self._next.rows if row.key not in batch]
            await self._run(self._writer, partial(self._writer.file.delete, batch))

    async def _empty_log(self) -> None:
        """In short tries, between which answers are written."""
        for _ in range(SCRUB_TRIES):
            if await self._run(self._writer, partial(self._writer.file.empty_log, durably=True)):
                return
            await asyncio.sleep(SCRUB_PAUSE_SECONDS)
        raise CacheError(f"Another program is reading {self._folder / NAME}.")

    async def _write_until_none_waits(self) -> None:
        while self._next.waiting:
            batch, self._next = self._next, _Batch()
            failure: str | None = f"{self._folder} was not written."
            try:
                await self._run(self._writer, partial(self._writer.file.write, batch.rows))
                failure = None
            except CacheError as error:
                failure = str(error)
            finally:
                for written in batch.waiting:
                    _settle(written, failure)

    async def _run(self, lane: "_Lane", work: Callable[[], Result]) -> Result:
        if time.monotonic() < self._resting_until:
            raise CacheError(f"{self._folder} is too slow.")
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                try:
                    return await lane.run(work)
                except CorruptError as error:
                    await self.close()  # Windows deletes no open file.
                    await asyncio.to_thread(remove, self._folder, error)
                    raise CacheError(f"{self._folder} was corrupt, and is now empty.") from error
        except TimeoutError as error:
            self._resting_until = time.monotonic() + _REST_SECONDS  # Or each request would wait.
            raise CacheError(f"{self._folder} is too slow.") from error
        except (OSError, sqlite3.Error, FairshotError) as error:
            raise CacheError(f"{self._folder}: {error}") from error


class _Lane:
    """A connection with its own thread, so that it never queues behind embedding or a model."""

    def __init__(self, file: CacheFile, name: str) -> None:
        self.file = file
        self._thread = ThreadPoolExecutor(1, thread_name_prefix=name)
        self.unfinished: set[Future[Any]] = set()

    async def run(self, work: Callable[[], Result]) -> Result:
        started = self._thread.submit(work)
        self.unfinished.add(started)
        started.add_done_callback(self.unfinished.discard)
        return await asyncio.wrap_future(started)


def _settle(written: asyncio.Future[None], failure: str | None) -> None:
    with suppress(asyncio.InvalidStateError):  # Its caller has hung up.
        if failure:
            written.set_exception(CacheError(failure))
        else:
            written.set_result(None)
