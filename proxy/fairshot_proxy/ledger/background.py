"""The ledger as a running proxy uses it: off the event loop, with its upkeep in the background."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from fairshot_core.config import Config, TaskConfig
from fairshot_core.erasure import erase_from_files
from fairshot_proxy.cache import Cache, CacheError
from fairshot_proxy.ledger import backlog, store, writes
from fairshot_proxy.ledger.backlog import PAUSE_SECONDS
from fairshot_proxy.ledger.database import Transaction
from fairshot_proxy.ledger.records import (
    LaterReleaseError,
    LedgerError,
    Prediction,
    expires_before,
    window_start,
)
from fairshot_proxy.ledger.store import Ledger
from fairshot_proxy.ledger.writes import add_predictions
from fairshot_proxy.logs import describe_error, log, warn_rarely
from fairshot_proxy.signing import Signer

T = TypeVar("T")


_DUE_SECONDS = 2  # Newer work is left for the next round, or many workers would never rest.
_TURN_SECONDS = 2


_REST_SECONDS = 2
_TIMEOUT_SECONDS = 15


_BATCH_SECONDS = 0.25
_RETRY_SECONDS = 1.0
_MOMENT_SECONDS = 3
_MAX_BATCH = 2000
_MAX_WAITING = 100_000
_MAX_WAITING_CHARACTERS = 100_000_000  # Of stored texts, each of which may have a million.


class LedgerExecutor:
    """Threads for one kind of work, so that it queues behind no model and no other kind."""

    def __init__(self, ledger: Ledger, name: str, threads: int = 1) -> None:
        self._ledger = ledger
        self._threads = ThreadPoolExecutor(threads, thread_name_prefix=f"ledger-{name}")

    async def run(self, work: Callable[[Ledger], T], timeout: float | None = None) -> T:
        """Run `work` in a thread. Work that has begun when `timeout` runs out may still finish."""
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(timeout):
                return await loop.run_in_executor(self._threads, work, self._ledger)
        except TimeoutError:
            raise LedgerError(f"The ledger gave no answer in {timeout} s.") from None

    async def finish(self) -> None:
        """Wait for what an executor with one thread is doing."""
        await self.run(lambda _: None)


class BatchWriter:
    """Writes predictions in batches, so that no reply waits for the ledger.

    While the ledger fails, rows wait in memory. Beyond a bound, `on_lost` is told of each.
    """

    def __init__(self, ledger: Ledger, on_lost: Callable[[Prediction], None]) -> None:
        self.failing = False
        self._executor = LedgerExecutor(ledger, "writer")
        self._on_lost = on_lost
        self._waiting: list[Prediction] = []
        self._characters = 0
        self._writing = asyncio.Lock()
        self._flushes: set[asyncio.Task[None]] = set()
        self._task: asyncio.Task[None] | None = None

    def add(self, row: Prediction) -> None:
        if len(self._waiting) >= _MAX_WAITING or self._characters >= _MAX_WAITING_CHARACTERS:
            self._on_lost(row)
        else:
            self._waiting.append(row)
            self._characters += _length(row)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._write_until_empty())

    async def flush(self, *, even_if_failing: bool = True) -> None:
        """Write the rows that are waiting now, unless the ledger fails."""
        async with self._writing:
            if self.failing and not even_if_failing:
                return  # Or each of those that queued here would wait for it to fail again.
            for left in range(len(self._waiting), 0, -_MAX_BATCH):
                batch = self._waiting[: min(left, _MAX_BATCH)]
                try:
                    await self._executor.run(partial(add_predictions, rows=batch))
                except LedgerError as error:
                    self.failing = True
                    warn_rarely("ledger_failed", f"Predictions are waiting in memory. {error}")
                    return
                self.failing = False
                del self._waiting[: len(batch)]
                self._characters -= sum(map(_length, batch))

    async def write_now(self, awaited: Callable[[Prediction], bool]) -> None:
        """Flush if one of the waiting rows is awaited, and wait a moment for that."""
        if not self.failing and any(map(awaited, self._waiting)):
            flush = asyncio.create_task(self.flush(even_if_failing=False))
            self._flushes.add(flush)
            flush.add_done_callback(self._flushes.discard)
            await asyncio.wait([flush], timeout=_MOMENT_SECONDS)

    async def close(self) -> None:
        if self._task and not self._task.done():
            self._task.cancel()
            await asyncio.wait([self._task])
        # A task that is cancelled before it starts has written nothing.
        await self.flush(even_if_failing=False)
        if self._waiting:
            log.error("%d predictions are lost: the ledger is not available.", len(self._waiting))

    async def _write_until_empty(self) -> None:
        try:
            while self._waiting:
                await asyncio.sleep(_RETRY_SECONDS if self.failing else _BATCH_SECONDS)
                await self.flush()
        except asyncio.CancelledError:
            # A mounted app is never told of shutdown: its loop just cancels what is left.
            await self.flush()
            raise


class AsyncLedger:
    """The ledger for the event loop. It also settles, expires and erases in the background."""

    def __init__(
        self,
        ledger: Ledger,
        cache: Cache,
        signer: Signer,
        config: Callable[[], Config],
        drop_erased: Callable[[], Awaitable[None]],
    ) -> None:
        self.secret_differs = False
        self._ledger = ledger
        self._cache = cache
        self._signer = signer
        self._config = config
        self._drop_erased = drop_erased
        self._requests = LedgerExecutor(ledger, "requests", threads=4)
        self._background = LedgerExecutor(ledger, "upkeep")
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
        """Start the upkeep unless it is running.

        Whatever uses the ledger calls this, since a mounted app is never told of start-up.
        """
        if self._upkeep is None or self._upkeep.done():
            # With a context of its own, so that its warnings do not bear some request's id.
            self._upkeep = asyncio.create_task(
                self._maintain_forever(), context=contextvars.Context()
            )

    async def run(self, work: Callable[[Ledger], T], *, timeout: float = _TIMEOUT_SECONDS) -> T:
        """Do `work` for a request. Raises LedgerError."""
        self.start()
        return await self._requests.run(work, timeout)

    async def erase(self, ids: set[str]) -> int:
        self.start()
        try:
            return await erase(self._requests, self._cache, self._config(), ids, _TIMEOUT_SECONDS)
        finally:
            await self._drop_erased()

    async def close(self) -> None:
        if self._upkeep:
            self._upkeep.cancel()
            await asyncio.wait([self._upkeep])
            await self._background.finish()
        await asyncio.to_thread(self._ledger.close)

    async def _maintain_forever(self) -> None:
        while True:
            config, expired = self._config(), writes.ExpiryResult(True, [])
            with _logging_failures("Erased"):
                await self._background.run(self._check_secret)
                expired = await self._background.run(partial(maintain, config=config))
                await _clear_cache(self._background, self._cache)
            with _logging_failures("Erased"):
                await self._drop_erased()
            with _logging_failures("Expired"):  # Also while the ledger is down.
                await self._cache.expire(config.cache_ttl, expired.cache_keys)
            await asyncio.sleep(_REST_SECONDS if expired.done else PAUSE_SECONDS)

    def _check_secret(self, ledger: Ledger) -> None:
        self.secret_differs = store.secret_differs(ledger, self._signer, claim=True)
        if self.secret_differs:
            warn_rarely("secret_differs", store.SECRET_MISMATCH)


async def erase(
    executor: LedgerExecutor,
    cache: Cache,
    config: Config,
    ids: set[str],
    timeout: float | None = None,
) -> int:
    """Remove these replies from the ledger, the pools and the cache. Returns how many had a row.

    Raises LedgerError, CacheError or StillLearnedError, after which it is safe to ask again.
    """
    await executor.run(partial(writes.wait_for_rows, ids=ids), timeout)
    found = await executor.run(partial(writes.erase, ids=ids), timeout)
    try:
        await _clear_cache(executor, cache)
        await executor.run(Ledger.scrub, timeout)
    finally:
        await executor.run(lambda ledger: erase_from_files(config, partial(writes.erased, ledger)))
    return found


def maintain(ledger: Ledger, config: Config) -> writes.ExpiryResult:
    """Settle the tallies and delete what has expired, for a few seconds at most."""
    with ledger.reading() as transaction:
        tasks = config.tasks.items()
        due = {name: task for name, task in tasks if _is_due(transaction, name, task)}
    done, cache_keys = True, list[str]()
    if due:
        share = _TURN_SECONDS / len(due) / 2
        with ledger.turn() as mine:
            for name, task in due.items() if mine else ():
                done &= backlog.settle(ledger, name, window_start(task), seconds=share)
                if before := expires_before(task):
                    ttl = config.cache_ttl
                    expired = writes.expire(ledger, name, before, cache_ttl=ttl, seconds=share)
                    done &= expired.done
                    cache_keys += expired.cache_keys
    ledger.tidy()
    return writes.ExpiryResult(done, cache_keys)


def _length(row: Prediction) -> int:
    return len(row.text or "") + len(row.answer or "")


def _is_due(transaction: Transaction, name: str, task: TaskConfig) -> bool:
    if backlog.is_recounting(transaction, name):
        return True
    if (backlog.lag(transaction, name, window_start(task)) or 0) > _DUE_SECONDS:
        return True
    before = expires_before(task)
    return before is not None and writes.has_expired(transaction, name, before - _DUE_SECONDS)


async def _clear_cache(executor: LedgerExecutor, cache: Cache) -> None:
    """Delete the answers of all erased replies. The ledger keeps their keys until that is done."""
    if keys := await executor.run(writes.erased_cache_keys):
        await cache.delete(set(keys.values()))
        await executor.run(partial(writes.forget_cache_keys, ids=keys))


@contextmanager
def _logging_failures(answers: str) -> Iterator[None]:
    """Log any failure and go on. Nobody awaits the upkeep, and the gauges depend on it."""
    try:
        yield
    except LedgerError as error:
        warn_rarely("ledger_failed", str(error))
    except CacheError as error:
        warn_rarely("erasure_waits", f"{answers} answers are still in the cache. {error}")
    except Exception as error:
        warn_rarely("upkeep_failed", f"The ledger's upkeep failed: {describe_error(error)}")
