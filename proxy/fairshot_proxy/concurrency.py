"""Sharing a worker between requests: limits on calls and memory, batches and shared calls."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from itertools import islice
from math import ceil, inf
from typing import Any, Generic, TypeVar

from fairshot_proxy.errors import RefusedError

T = TypeVar("T")
Kind = TypeVar("Kind")
Item = TypeVar("Item")

# How far down the queue a batch looks for items of its kind.
_LOOK_AHEAD = 128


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


@dataclass(frozen=True, slots=True)
class _Queued(Generic[Kind, Item]):
    kind: Kind
    item: Item
    share: float


class Batcher(Generic[Kind, Item, T]):
    """Does together the work that piles up while its threads are busy. It never waits for more.

    Args:
        work: Gives the result of each of some items of one kind, whatever the others are.
        threads: How many batches run at once. With 0 they run on the event loop, and are made of
            what arrived in one turn of it.
        purpose: Says in the error what requests wait for.
    """

    def __init__(
        self, work: Callable[[Kind, list[Item]], Sequence[T]], threads: int, purpose: str
    ) -> None:
        self._work = work
        self._threads = threads
        self._purpose = purpose
        self._queue: dict[asyncio.Future[T], _Queued[Kind, Item]] = {}
        self._workers: list[asyncio.Task[None]] = []
        self._busy = 0

    async def run(self, kind: Kind, item: Item, *, share: float, max_waiting: float = inf) -> T:
        """The result for `item`, which fills `share` of a batch. Raises a 503 if too many wait."""
        self._workers = [worker for worker in self._workers if not worker.done()]
        if len(self._workers) < max(self._threads, 1):
            self._workers.append(asyncio.create_task(self._work_off_queue()))
        elif len(self._queue) + self._busy >= max_waiting + self._threads:
            problem = f"Too many requests are waiting for {self._purpose}"
            raise _overloaded(problem, "waiting_requests", max_waiting)
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._queue[result] = _Queued(kind, item, share)
        try:
            return await result
        finally:
            self._queue.pop(result, None)  # The caller may have hung up.

    async def _work_off_queue(self) -> None:
        while self._queue:
            kind, batch = self._next_batch()
            if self._threads:
                self._busy += 1
                try:
                    outcomes = await asyncio.to_thread(self._outcomes, kind, [*batch.values()])
                finally:
                    self._busy -= 1
            else:
                outcomes = self._outcomes(kind, [*batch.values()])
            for result, outcome in zip(batch, outcomes, strict=True):
                if result.done():
                    continue
                if isinstance(outcome, Exception):
                    result.set_exception(outcome)
                else:
                    result.set_result(outcome)
            if self._queue and not self._threads:
                await asyncio.sleep(0)

    def _next_batch(self) -> tuple[Kind, dict[asyncio.Future[T], Item]]:
        """The oldest item and those that fit beside it, with their part left for idle threads."""
        most = ceil(len(self._queue) / max(self._threads - self._busy, 1))
        kind, room = next(iter(self._queue.values())).kind, 1.0
        batch: dict[asyncio.Future[T], Item] = {}
        for result, queued in islice(self._queue.items(), _LOOK_AHEAD):
            if not batch or (queued.kind is kind and queued.share <= room and len(batch) < most):
                batch[result] = queued.item
                room -= queued.share
        for result in batch:
            del self._queue[result]
        return kind, batch

    def _outcomes(self, kind: Kind, items: list[Item]) -> Sequence[T | Exception]:
        """Each item's result or error. A batch that fails is done again one by one."""
        try:
            return self._work(kind, items)
        except Exception as error:
            if len(items) == 1:
                return [error]
        return [outcome for item in items for outcome in self._outcomes(kind, [item])]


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


def _overloaded(problem: str, key: str, value: float) -> RefusedError:
    message = f"{problem} (limits.{key} = {value}). Try again shortly."
    return RefusedError(503, "overloaded", message, headers={"retry-after": "1"})
