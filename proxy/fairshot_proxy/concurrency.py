"""Limits on how much work runs at once, how much may wait, and how much memory requests hold."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from fairshot_proxy.errors import RefusedError


class ConcurrencyLimiter:
    def __init__(self, count: int, purpose: str) -> None:
        self._free = asyncio.Semaphore(count)
        self._purpose = purpose
        self._waiting = 0

    def take(self, most_waiting: int) -> AbstractAsyncContextManager[None]:
        """Enter it at once, to wait for a place. Raises a 503 if too many wait already."""
        if self._waiting >= most_waiting and self._free.locked():
            problem = f"Too many requests are waiting for {self._purpose}"
            raise _overloaded(problem, "waiting_requests", most_waiting)
        return self

    async def __aenter__(self) -> None:
        self._waiting += 1
        try:
            await self._free.acquire()
        finally:
            self._waiting -= 1

    async def __aexit__(self, *_: object) -> None:
        self._free.release()


class MemoryBudget:
    """What each of a worker's large requests holds. One alone is never refused."""

    def __init__(self) -> None:
        self._held: dict[object, int] = {}

    def hold(self, holder: object, size: int, most: int) -> None:
        """`size` takes the place of what `holder` held before."""
        others = sum(self._held.values()) - self._held.pop(holder, 0)
        if others and others + size > most:
            raise _overloaded("Too many large requests are under way", "held_body_bytes", most)
        self._held[holder] = size

    def release(self, holder: object) -> None:
        self._held.pop(holder, None)


def _overloaded(problem: str, key: str, value: int) -> RefusedError:
    message = f"{problem} (limits.{key} = {value}). Try again shortly."
    return RefusedError(503, "overloaded", message, headers={"retry-after": "1"})


Result = TypeVar("Result")


@dataclass
class _Flight(Generic[Result]):
    task: asyncio.Task[Result]
    waiting: int = 0


class SingleFlight(Generic[Result]):
    """The work belongs to no one caller: it goes on while any waits, and stops when none does."""

    def __init__(self) -> None:
        self._flights: dict[str, _Flight[Result]] = {}

    async def join(self, key: str, work: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
        """The result of the work under way for `key`. `work` is called only if there is none."""
        flight = self._flights.get(key)
        if flight is None or flight.task.done():
            flight = self._flights[key] = _Flight(asyncio.create_task(work()))
        flight.waiting += 1
        try:
            return await asyncio.shield(flight.task)
        finally:
            flight.waiting -= 1
            if not flight.waiting:
                flight.task.cancel()
                if self._flights.get(key) is flight:
                    del self._flights[key]
