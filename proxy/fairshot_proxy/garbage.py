"""Keeping the garbage collector off the code and the pools, since each visit stalls requests."""

import asyncio
import gc
import time
from collections.abc import Iterator, Sized
from contextlib import contextmanager

_SLOW_START_SECONDS = 5
_POLL_SECONDS = 0.5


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
