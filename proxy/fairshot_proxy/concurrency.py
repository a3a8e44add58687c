"""Sharing a worker between requests: limits on calls and memory, and one call for many callers."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from fairshot_proxy.errors import RefusedError

T = TypeVar("T")


class ConcurrencyLimiter:
    """A semaphore with a bounded queue. `purpose` says in the error what requests wait for."""

    def __init__(self, limit: int, purpose: str) -> None:
        self._semaphore = asyncio.Semaphore(limit)
        self._purpose = purpose
        self._waiting = 0

    def slot(self, max_waiting: int) -> AbstractAsyncContextManager[None]:
        """Enter the result at once, to wait for a slot. Raises a 503 if too many wait already."""
        if self._waiting >= max_waiting and self._semaphore.locked():
            problem = f"Too many requests are waiting for {self._purpose}"
            raise _overloaded(problem, "waiting_requests", max_waiting)
        return self

    async def __aenter__(self) -> None:
        self._waiting += 1
        try:
            await self._semaphore.acquire()
        finally:
            self._waiting -= 1

    async def __aexit__(self, *_: object) -> None:
        self._semaphore.release()


class MemoryBudget:
    """The bytes that a worker's large requests hold. One alone is never refused."""

    def __init__(self) -> None:
        self._held: dict[object, int] = {}

    def hold(self, holder: object, size: int, limit: int) -> None:
        """Count `size` in place of what `holder` held before. Raises a 503 above `limit`."""
        others = sum(self._held.values()) - self._held.pop(holder, 0)
        if others and others + size > limit:
            raise _overloaded("Too many large requests are under way", "held_body_bytes", limit)
        self._held[holder] = size

    def release(self, holder: object) -> None:
        self._held.pop(holder, None)


@dataclass
class _Flight(Generic[T]):
    task: asyncio.Task[T]
    waiting: int = 0


class SingleFlight(Generic[T]):
    """Runs one piece of work for all who ask for the same key at the same time.

    The work belongs to no one caller: it goes on while any waits, and stops when none does.
    """

    def __init__(self) -> None:
        self._flights: dict[Hashable, _Flight[T]] = {}

    async def run(
        self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]
    ) -> tuple[T, bool]:
        """The result for `key`, and whether it came from another caller's `work`."""
        flight, shared = self._flights.get(key), True
        if flight is None or flight.task.done():
            flight, shared = _Flight(asyncio.create_task(work())), False
            self._flights[key] = flight
        flight.waiting += 1
        try:
            return await asyncio.shield(flight.task), shared
        finally:
            flight.waiting -= 1
            if not flight.waiting:
                flight.task.cancel()
                if self._flights.get(key) is flight:
                    del self._flights[key]


def _overloaded(problem: str, key: str, value: int) -> RefusedError:
    message = f"{problem} (limits.{key} = {value}). Try again shortly."
    return RefusedError(503, "overloaded", message, headers={"retry-after": "1"})
