"""Callers that no HTTP library would be."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from benchmarks.faults.caller import CHAT_PATH
from benchmarks.faults.replies import Request


@asynccontextmanager
async def calling(
    port: int, request: Request, *, share: float = 1
) -> AsyncIterator[asyncio.StreamReader]:
    """Send `share` of the request's body, read nothing unless told to, and hang up at the end."""
    body = json.dumps(request.body()).encode()
    head = (
        f"POST {CHAT_PATH} HTTP/1.1\r\nhost: proxy\r\ncontent-type: application/json\r\n"
        f"content-length: {len(body)}\r\n\r\n"
    )
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(head.encode() + body[: int(len(body) * share)])
        await writer.drain()
        yield reader
    finally:
        writer.transport.abort()
