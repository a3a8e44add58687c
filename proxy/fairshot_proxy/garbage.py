"""Keeping the garbage collector off what is still in use, since each visit stalls requests."""

import asyncio
import gc
import time
from collections.abc import Iterator, Sized
from contextlib import contextmanager

from starlette.types import ASGIApp, Receive, Scope, Send

_SLOW_START_SECONDS = 5
_POLL_SECONDS = 0.5
_OBJECTS_A_REQUEST = 400  # One that waits for its backend holds about 275.


class Paced:
    """Lets new objects pile up in proportion to the requests under way.

    Otherwise, with a thousand in flight, a third of the time goes into finding that all are in use.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._usual = gc.get_threshold()[0]
        self._under_way = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._under_way += 1
        gc.set_threshold(self._usual + _OBJECTS_A_REQUEST * self._under_way)
        try:
            await self._app(scope, receive, send)
        finally:
            self._under_way -= 1


@contextmanager
def loading_for_good() -> Iterator[None]:
    """What is loaded inside is frozen: the collector passes over it until `collect_frozen`."""
    started = time.monotonic()
    gc.disable()
    try:
        yield
    finally:
        # A slow start has converted a model or built an index, and must not keep the leavings.
        if time.monotonic() - started > _SLOW_START_SECONDS:
            gc.collect()
        gc.freeze()
        gc.enable()


def collect_frozen() -> None:
    """Free what is no longer used, and freeze all the rest."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()


async def collect_replaced(replaced: Sized) -> None:
    """`replaced` refers weakly to what requests under way may still be using."""
    collect_frozen()
    if replaced:
        while replaced:  # noqa: ASYNC110 (nothing tells of the last request's end)
            await asyncio.sleep(_POLL_SECONDS)
        collect_frozen()
