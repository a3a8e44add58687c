"""The cache on disk, shared by all of a machine's workers."""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import diskcache
from diskcache.core import MODE_BINARY, MODE_RAW

from fairshot_core.errors import FairshotError
from fairshot_core.storage import private_folder
from fairshot_proxy.cache.base import CacheError, pack, unpack
from fairshot_proxy.results import Answered

__all__ = ["CacheError", "DiskCache"]

_PATIENCE_SECONDS = 5
_REST_SECONDS = 10

Result = TypeVar("Result")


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


class DiskCache:
    """Opened at its first use, and again after a failure, so it comes back unaided."""

    def __init__(self, folder: Path, size_limit: int) -> None:
        self._folder = folder
        self._size_limit = size_limit
        self._cache: diskcache.Cache | None = None
        self._resting_until = 0.0
        self._opening = threading.Lock()
        # Threads of its own, so that a hit never queues behind embedding or a model.
        self._reader = ThreadPoolExecutor(1, thread_name_prefix="cache-reader")
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="cache-writer")

    async def get(self, key: str, ttl: float) -> Answered | None:
        def read(cache: diskcache.Cache) -> Answered | None:
            try:
                return unpack(cache.get(key), ttl)
            except ValueError:
                return None

        return await self._run(self._reader, read)

    async def put(self, key: str, answered: Answered, ttl: float) -> None:
        entry = pack(answered)
        await self._run(self._writer, lambda cache: cache.set(key, entry, expire=ttl))

    async def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            await self._run(self._writer, partial(diskcache.Cache.delete, key=key, retry=True))

    async def close(self) -> None:
        """Each thread has its own connection to close."""
        if self._cache is not None:
            for thread in (self._reader, self._writer):
                await asyncio.get_running_loop().run_in_executor(thread, self._cache.close)

    async def _run(
        self, thread: ThreadPoolExecutor, action: Callable[[diskcache.Cache], Result]
    ) -> Result:
        if time.monotonic() < self._resting_until:
            raise CacheError(f"{self._folder} is too slow.")
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                loop = asyncio.get_running_loop()
                return await loop.run_in_executor(thread, lambda: action(self._open()))
        except (TimeoutError, diskcache.Timeout) as error:
            self._resting_until = time.monotonic() + _REST_SECONDS  # Or each request would wait.
            raise CacheError(f"{self._folder} is too slow.") from error
        except (OSError, sqlite3.Error, FairshotError) as error:
            self._cache = None
            raise CacheError(f"{self._folder}: {error}") from error

    def _open(self) -> diskcache.Cache:
        with self._opening:
            cache = self._cache
            if cache is None:
                cache = self._cache = diskcache.Cache(
                    str(private_folder(self._folder)),
                    timeout=_PATIENCE_SECONDS,
                    disk=_NoPickle,
                    size_limit=self._size_limit,
                    eviction_policy="least-recently-stored",  # Under it, a read writes nothing.
                )
            return cache
