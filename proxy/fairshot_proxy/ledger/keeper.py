"""The ledger as a running proxy uses it: off the event loop, with its upkeep in the background."""

import asyncio
import contextvars
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import TypeVar

from fairshot_core.config import TaskConfig
from fairshot_proxy.cache import Cache, CacheError
from fairshot_proxy.ledger import removal, secret
from fairshot_proxy.ledger.errors import LaterReleaseError, LedgerError
from fairshot_proxy.ledger.lanes import Lane
from fairshot_proxy.ledger.settling import PAUSE_SECONDS
from fairshot_proxy.ledger.store import Ledger
from fairshot_proxy.ledger.upkeep import keep_up
from fairshot_proxy.logs import described, warn_rarely
from fairshot_proxy.signing import Signer

_REST_SECONDS = 2
_PATIENCE_SECONDS = 15

Result = TypeVar("Result")


class Keeper:
    def __init__(
        self,
        ledger: Ledger,
        cache: Cache,
        signer: Signer,
        tasks: Callable[[], Mapping[str, TaskConfig]],
    ) -> None:
        self.secret_differs = False
        self._ledger = ledger
        self._cache = cache
        self._signer = signer
        self._tasks = tasks
        self._requests = Lane(ledger, "requests", threads=4)
        self._background = Lane(ledger, "upkeep")
        self._upkeep: asyncio.Task[None] | None = None

    def prepare(self) -> None:
        """Open the ledger if it is there. Raises FairshotError if it never could be used."""
        try:
            self._check_secret(self._ledger)
        except LaterReleaseError:
            raise
        except LedgerError as error:
            warn_rarely("ledger_failed", f"Starting without the ledger. {error}")

    def start(self) -> None:
        """Called by whatever uses the ledger, since a mounted app is never told of start-up."""
        if self._upkeep is None or self._upkeep.done():
            # With a context of its own, so that its warnings do not bear some request's id.
            self._upkeep = asyncio.create_task(self._keep_up(), context=contextvars.Context())

    async def run(
        self, work: Callable[[Ledger], Result], *, patience: float = _PATIENCE_SECONDS
    ) -> Result:
        """Do `work` for a request. Raises LedgerError."""
        self.start()
        return await self._requests.run(work, patience)

    async def erase(self, ids: Collection[str]) -> int:
        """Raises LedgerError or CacheError, after which it is safe to ask again."""
        found = await self.run(partial(removal.erase, ids=ids))
        await clear_cache(self._requests, self._cache)
        return found

    async def close(self) -> None:
        if self._upkeep:
            self._upkeep.cancel()
            await asyncio.wait([self._upkeep])
            await self._background.finish()
        await asyncio.to_thread(self._ledger.close)

    async def _keep_up(self) -> None:
        while True:
            may_rest = True
            try:
                await self._background.run(self._check_secret)
                may_rest = await self._background.run(partial(keep_up, tasks=self._tasks()))
                await clear_cache(self._background, self._cache)
            except LedgerError as error:
                warn_rarely("ledger_failed", str(error))
            except CacheError as error:
                warn_rarely("erasure_waits", f"Erased answers are still in the cache. {error}")
            except Exception as error:  # Nobody awaits this task, and the gauges depend on it.
                warn_rarely("upkeep_failed", f"The ledger's upkeep failed: {described(error)}")
            await asyncio.sleep(_REST_SECONDS if may_rest else PAUSE_SECONDS)

    def _check_secret(self, ledger: Ledger) -> None:
        self.secret_differs = secret.differs(ledger, self._signer, claim=True)
        if self.secret_differs:
            warn_rarely("secret_differs", secret.MISMATCH)


async def clear_cache(lane: Lane, cache: Cache) -> None:
    """Delete the answers of all erased replies. The ledger keeps their keys until that is done."""
    if keys := await lane.run(removal.still_cached):
        await cache.delete(set(keys.values()))
        await lane.run(partial(removal.no_longer_cached, ids=keys))
