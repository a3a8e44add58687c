"""A limit on how much work runs at once, and on how much may wait for its turn."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fairshot_proxy.errors import RefusedError


class Places:
    def __init__(self, count: int, purpose: str) -> None:
        self._free = asyncio.Semaphore(count)
        self._purpose = purpose
        self._waiting = 0

    @asynccontextmanager
    async def take(self, most_waiting: int) -> AsyncIterator[None]:
        """Wait for a place, unless too many are waiting already."""
        if self._free.locked() and self._waiting >= most_waiting:
            raise RefusedError(
                503,
                "overloaded",
                f"Too many requests are waiting for {self._purpose} "
                f"(limits.waiting_requests = {most_waiting}). Try again shortly.",
                headers={"retry-after": "1"},
            )
        self._waiting += 1
        try:
            await self._free.acquire()
        finally:
            self._waiting -= 1
        try:
            yield
        finally:
            self._free.release()
