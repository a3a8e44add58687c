"""The steady traffic that every fault happens under."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from benchmarks.faults import texts
from benchmarks.faults.caller import Caller
from benchmarks.faults.replies import Request

RATE = 80
"""Classifications a second. Half of the task's replies get feedback on top of that."""

_AT_ONCE = 12  # A machine that cannot keep up gets less, and not a queue without end.
_chance = random.Random(0)


@asynccontextmanager
async def repeating(action: Callable[[], Awaitable[object]], rate: float) -> AsyncIterator[None]:
    """Start `action` `rate` times a second. All that have started finish before the end."""
    places = asyncio.Semaphore(_AT_ONCE)

    async def once() -> None:
        try:
            await action()
        finally:
            places.release()

    async def keep_starting() -> None:
        due = time.monotonic()
        while True:
            await places.acquire()
            group.create_task(once())
            due = max(due + 1 / rate, time.monotonic() - 0.1)  # No burst after a stall.
            await asyncio.sleep(due - time.monotonic())

    failure = None
    async with asyncio.TaskGroup() as group:
        starter = group.create_task(keep_starting())
        try:
            yield
        except Exception as error:  # A request that was cancelled would be missing from the books.
            failure = error
        starter.cancel()
    if failure:
        raise failure


async def one_request(caller: Caller) -> None:
    """A hit, a miss, a stream or a passthrough. Feedback follows at once: the worst case."""
    request = Request(
        _chance.choice(texts.POPULAR) if _chance.random() < 0.5 else texts.fresh(),
        passthrough=_chance.random() < 0.15,
        stream=_chance.random() < 0.25,
        # New connections now and then, so that every worker gets some.
        headers={"connection": "close"} if _chance.random() < 0.2 else {},
    )
    started, findings = time.monotonic(), caller.findings
    verdict = await caller.ask(request)
    findings.slowest_seconds = max(findings.slowest_seconds, time.monotonic() - started)
    if verdict.answered_id and _chance.random() < 0.5:
        await caller.label(verdict.answered_id)


async def all_works(caller: Caller) -> bool:
    """A miss, a hit on it, a stream, a passthrough and feedback, with not even a warning."""
    request = Request()
    miss = await caller.ask(request)
    if miss.troubles or not miss.answered_id:
        return False
    hit, *others = await asyncio.gather(
        caller.ask(request),
        caller.ask(Request(stream=True)),
        caller.ask(Request(passthrough=True)),
        caller.label(miss.answered_id),
    )
    return hit.cache == "hit" and not any(it.troubles for it in (hit, *others))
