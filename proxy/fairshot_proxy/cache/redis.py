"""The cache in Redis, shared by all replicas."""

import asyncio
import math
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from redis import exceptions
from redis.asyncio import ConnectionPool, Redis
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from fairshot_core.api import BackendResponse
from fairshot_core.errors import ConfigError
from fairshot_proxy.cache.base import CacheError, WouldBlockError, batches, pack, unpack

_PREFIX = "fairshot:answer:"
_CONNECTIONS = 16
_TIMEOUT_SECONDS = 0.5
_LONG_TIMEOUT_SECONDS = 5.0  # Where no classification is waiting.
_PROBE_SECONDS = 0.5
_MAX_TTL_SECONDS = 100 * 365 * 24 * 3600  # Redis refuses a time that overflows.


class RedisCache:
    """A `Cache` in Redis.

    Once Redis fails to answer, no request waits for it until it has answered a probe.
    """

    def __init__(self, url: str) -> None:
        self._pool, self._timeout = _open_pool(url)
        self._long_timeout = max(self._timeout, _LONG_TIMEOUT_SECONDS)
        self._password: str | None = self._pool.connection_kwargs.get("password")
        self._client = Redis(connection_pool=self._pool)
        self._connections = asyncio.Semaphore(self._pool.max_connections)
        self._probe: asyncio.Task[None] | None = None
        self._trouble = ""

    def peek(self, key: str, ttl: float) -> None:
        raise WouldBlockError

    async def get(self, key: str, ttl: float) -> BackendResponse | None:
        # Unlike GET, MGET takes a key of another type for an absent one.
        [entry] = await self._run_unless_down("MGET", _PREFIX + key)
        return unpack(key, entry, ttl)

    async def put(self, key: str, response: BackendResponse, ttl: float) -> None:
        milliseconds = math.ceil(min(ttl, _MAX_TTL_SECONDS) * 1000)
        await self._run_unless_down("SET", _PREFIX + key, pack(key, response), "PX", milliseconds)

    async def delete(self, keys: Iterable[str]) -> None:
        for batch in batches(keys):
            await self._run(self._long_timeout, "DEL", *(_PREFIX + key for key in batch))

    async def expire(self, ttl: float, keys: Iterable[str] = ()) -> None:
        """Remove `keys`. Redis expires each other answer by itself, after its own `ttl`."""
        await self.delete(keys)

    async def close(self) -> None:
        if self._probe:
            self._probe.cancel()
            await asyncio.wait([self._probe])
        await self._disconnect(busy_too=True)

    async def _run_unless_down(self, *command: str | bytes | int) -> Any:
        if self._is_down:
            raise CacheError(self._trouble)
        try:
            return await self._run(self._timeout, *command)
        except _RedisDownError as error:
            if not self._is_down:
                self._trouble = str(error)
                self._probe = asyncio.create_task(self._wait_for_redis())
            raise

    @property
    def _is_down(self) -> bool:
        return self._probe is not None and not self._probe.done()

    async def _wait_for_redis(self) -> None:
        while True:
            try:
                # A write, since during a failover Redis answers reads and holds writes back.
                await self._run(self._long_timeout, "DEL", _PREFIX)
            except _RedisDownError as error:
                self._trouble = str(error)
                await asyncio.sleep(_PROBE_SECONDS)
                continue
            except CacheError:
                pass  # A refusal is an answer.
            return

    async def _run(self, timeout: float, *command: str | bytes | int) -> Any:
        try:
            async with asyncio.timeout(timeout), self._connections:
                return await self._client.execute_command(*command)  # type: ignore[no-untyped-call]
        except TimeoutError:
            raise _RedisDownError(f"Redis did not answer in {timeout:g} s.") from None
        except exceptions.ResponseError as error:
            if isinstance(error, exceptions.ReadOnlyError | exceptions.MasterDownError):
                await self._disconnect(busy_too=False)  # The address may lead to a new primary.
            raise CacheError(self._error_message(error)) from None
        except (exceptions.RedisError, OSError, UnicodeError) as error:
            raise _RedisDownError(self._error_message(error)) from None

    async def _disconnect(self, *, busy_too: bool) -> None:
        with suppress(exceptions.RedisError, OSError):
            async with asyncio.timeout(self._timeout):
                await self._pool.disconnect(inuse_connections=busy_too)

    def _error_message(self, error: Exception) -> str:
        # A server that does not know a command quotes its arguments, and AUTH is a command.
        said = str(error).replace(self._password, "***") if self._password else str(error)
        return f"Redis: {said}"


class _RedisDownError(CacheError):
    """Redis gave no answer. Unlike a refusal, that may have taken time, and would again."""


def _open_pool(url: str) -> tuple[ConnectionPool, float]:
    """The pool, and how long a request may wait for Redis. Nothing connects yet."""
    options: dict[str, Any] = {
        "max_connections": _CONNECTIONS,
        "protocol": 2,
        # Once more, at once: an idle connection may have been closed without a word.
        "retry": Retry(NoBackoff(), 1, supported_errors=(exceptions.ConnectionError,)),
        "retry_on_error": [exceptions.ConnectionError],
    }
    with suppress(TypeError, ValueError, exceptions.RedisError):  # They may quote the password.
        options.update(parse_url(url))
        timeout = options.get("socket_timeout", _TIMEOUT_SECONDS)
        options["socket_timeout"] = None  # Our limit covers the wait for a connection too.
        pool = ConnectionPool(**options)
        pool.make_connection()  # type: ignore[no-untyped-call]
        if 0 < timeout < math.inf:
            return pool, timeout
    raise ConfigError(
        "`cache_url` (FAIRSHOT_CACHE_URL) has a port or an option that cannot be used. Write it "
        "like redis://:PASSWORD@HOST:6379/0?socket_timeout=0.5."
    )
