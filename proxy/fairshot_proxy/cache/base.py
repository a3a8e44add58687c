"""What every cache offers, and the form in which it keeps an answer."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Protocol

import orjson
from pydantic import TypeAdapter

from fairshot_proxy.results import Answered

_ANSWERED = TypeAdapter(Answered)
_BATCH = 500


class CacheError(Exception):
    """The cache cannot be read or written just now."""


class Cache(Protocol):
    """Opened at its first use, and again after a failure, so it comes back unaided."""

    async def get(self, key: str, ttl: float) -> Answered | None:
        """The answer stored less than `ttl` seconds ago. A hit does not renew it."""

    async def put(self, key: str, answered: Answered, ttl: float) -> None: ...

    async def delete(self, keys: Iterable[str]) -> None:
        """When this returns, none of `keys` is stored."""

    async def close(self) -> None: ...


def pack(answered: Answered) -> bytes:
    """JSON. The format's version is part of every key."""
    return orjson.dumps([time.time(), answered])


def unpack(entry: bytes | None, ttl: float) -> Answered | None:
    try:
        stored, fields = orjson.loads(entry or b"")
        _ANSWERED.validate_python(fields)
        # Checked here too, so that lowering `cache_ttl` applies to what is stored already.
        return Answered(**fields) if time.time() - stored < ttl else None
    except (ValueError, TypeError):
        return None  # Absent, damaged or a later release's: the next answer takes its place.


def batches(keys: Iterable[str]) -> Iterator[list[str]]:
    """A few keys at a time, so that a large erasure holds no request up."""
    remaining = iter(keys)
    while batch := list(islice(remaining, _BATCH)):
        yield batch
