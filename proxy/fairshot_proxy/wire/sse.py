"""Server-sent events."""

from collections.abc import AsyncIterable, AsyncIterator

import orjson

from fairshot_core.api import Json

DONE = b"[DONE]"
HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",  # Or nginx holds the events back.
}


def encode(event: Json, name: str = "") -> bytes:
    """One event as it is sent, under `name` if it has one."""
    head = f"event: {name}\n".encode() if name and name.isprintable() else b""
    return head + b"data: " + orjson.dumps(event) + b"\n\n"


async def data_of(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Each event's data, wherever the network happened to cut the stream."""
    data: list[bytes] = []
    async for line in _lines(chunks):
        if line.startswith(b"data:"):
            data.append(line[5:].strip())
        elif not line:
            if any(data):
                yield b"\n".join(data)
            data = []
    if any(data):
        yield b"\n".join(data)


async def _lines(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    pending = bytearray()
    async for chunk in chunks:
        *ended, rest = chunk.split(b"\n")
        for piece in ended:
            yield (bytes(pending) + piece).removesuffix(b"\r")
            pending.clear()
        pending += rest
    yield bytes(pending)
