"""Calling the ledger from the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from fairshot_proxy.ledger.errors import LedgerError
from fairshot_proxy.ledger.store import Ledger

Result = TypeVar("Result")


class Lane:
    """Threads for one kind of work, so that it queues behind no model and no other kind."""

    def __init__(self, ledger: Ledger, name: str, threads: int = 1) -> None:
        self._ledger = ledger
        self._threads = ThreadPoolExecutor(threads, thread_name_prefix=f"ledger-{name}")

    async def run(self, work: Callable[[Ledger], Result], patience: float | None = None) -> Result:
        """Work that has begun when `patience` runs out may still be completed."""
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(patience):
                return await loop.run_in_executor(self._threads, work, self._ledger)
        except TimeoutError:
            raise LedgerError(f"The ledger gave no answer in {patience} s.") from None

    async def finish(self) -> None:
        """Wait for what a lane of one thread is doing."""
        await self.run(lambda _: None)
