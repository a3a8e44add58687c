"""What every cache offers, and the form in which it keeps an answer."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Protocol
from zlib import crc32

import orjson

from fairshot_core.api import BackendResponse, Usage

_CHECKSUM_BYTES = 8
_BATCH = 500


class CacheError(Exception):
    """The cache cannot be read or written just now."""


class WouldBlockError(Exception):
    """The look-up cannot be done without waiting."""


class Cache(Protocol):
    """A store of responses. It opens at its first use and again after a failure, unaided."""

    def peek(self, key: str, ttl: float) -> BackendResponse | None:
        """As `get`, but at once. Raises WouldBlockError where that takes a wait."""

    async def get(self, key: str, ttl: float) -> BackendResponse | None:
        """The answer stored less than `ttl` seconds ago. A hit does not renew it."""

    async def put(self, key: str, response: BackendResponse, ttl: float) -> None:
        """Store `response` for `ttl` seconds."""

    async def delete(self, keys: Iterable[str]) -> None:
        """Remove `keys`. When this returns, no file holds their answers."""

    async def expire(self, ttl: float, keys: Iterable[str] = ()) -> None:
        """Remove the answers that have expired or are older than `ttl` seconds, and `keys`."""

    async def close(self) -> None: ...


def pack(key: str, response: BackendResponse) -> bytes:
    """A stored entry: a checksum, then JSON. The format's version is part of every key."""
    content = orjson.dumps([response.stored_at or time.time(), response])
    return _checksum(key, content) + content


def unpack(key: str, entry: bytes | None, ttl: float) -> BackendResponse | None:
    """The response in `entry`. None if it is absent, too old, damaged or a later release's."""
    if not entry or entry[:_CHECKSUM_BYTES] != _checksum(key, content := entry[_CHECKSUM_BYTES:]):
        return None
    try:
        stored, fields = orjson.loads(content)
        fields |= {"usage": Usage(**fields["usage"]), "stored_at": stored}
        # Checked here too, so that lowering `cache_ttl` applies to what is stored already.
        return BackendResponse(**fields) if time.time() - stored < ttl else None
    except (ValueError, TypeError, KeyError):
        return None


def _checksum(key: str, content: bytes) -> bytes:
    """A checksum of the key and the content, since a damaged index can lead to another entry."""
    return b"%08x" % crc32(content, crc32(key.encode()))


def batches(keys: Iterable[str]) -> Iterator[list[str]]:
    """`keys` in small lists, so that a large erasure holds no request up."""
    remaining = iter(keys)
    while batch := list(islice(remaining, _BATCH)):
        yield batch
