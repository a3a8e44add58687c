"""The cache in Redis, shared by all replicas."""

import math
from collections.abc import Iterable

from redis.asyncio import Redis

from fairshot_proxy.cache.base import CacheError, pack, unpack
from fairshot_proxy.results import Answered

_PREFIX = "fairshot:answer:"


class RedisCache:
    def __init__(self, url: str) -> None:
        self._client = Redis.from_url(url, socket_timeout=1, socket_connect_timeout=1)

    async def get(self, key: str, ttl: float) -> Answered | None:
        return unpack(await self._run("GET", _PREFIX + key), ttl)

    async def put(self, key: str, answered: Answered, ttl: float) -> None:
        await self._run("SET", _PREFIX + key, pack(answered), "PX", math.ceil(ttl * 1000))

    async def delete(self, keys: Iterable[str]) -> None:
        if names := [_PREFIX + key for key in keys]:
            await self._run("DEL", *names)

    async def close(self) -> None:
        await self._client.aclose()

    async def _run(self, *command):
        from redis import RedisError

        try:
            return await self._client.execute_command(*command)
        except (RedisError, OSError) as error:
            raise CacheError(f"Redis: {error}") from None
