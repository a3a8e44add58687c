"""Reading a request, within the limits."""

import asyncio
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.types import Message

from fairshot_core.config import Limits
from fairshot_proxy.errors import RefusedError, over_limit
from fairshot_proxy.http.middleware import context_of
from fairshot_proxy.payloads import deeper_than, parse

_SMALL_BYTES = 64 * 1024
_BYTES_A_VALUE = 48  # Once parsed, `[{},{},...]` takes thirty times its length.
_STALL_SECONDS = 30


async def read_body(request: Request, limits: Limits, key: str) -> bytes:
    """The body, refused as soon as it is known to be over the limit named `key`."""
    context = context_of(request)
    declared = context.headers.get("content-length", "")
    if declared.isascii() and declared.isdigit():
        check_size(int(declared[:20]), limits, key)
    chunks, size = [], 0
    while (message := await _next_piece(request))["type"] == "http.request":
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        check_size(size, limits, key)
        if size > _SMALL_BYTES:
            context.service.bodies.hold(context, size, limits.held_body_bytes)
        if not message.get("more_body"):
            return b"".join(chunks)
    raise ClientDisconnect


def check_size(size: int, limits: Limits, key: str) -> None:
    """Raise a 413 if `size` is over the limit named `key`."""
    if size > getattr(limits, key):
        raise over_limit(413, "The request's body is too large", key, getattr(limits, key))


async def read_json(request: Request, limits: Limits) -> Any:
    """Read and parse a body, up to the limit for passthrough."""
    raw = await read_body(request, limits, "passthrough_body_bytes")
    return await parse_body(request, raw, limits)


async def parse_body(request: Request, raw: bytes, limits: Limits) -> Any:
    """Parse a body. A large one is counted against the worker's memory, and parsed in a thread."""
    if len(raw) <= _SMALL_BYTES:
        return _parse_within_limits(raw, limits)
    context = context_of(request)
    values = sum(map(raw.count, (b",", b"{", b"[")))
    context.service.bodies.hold(context, len(raw) + values * _BYTES_A_VALUE, limits.held_body_bytes)
    return await asyncio.to_thread(_parse_within_limits, raw, limits)


async def _next_piece(request: Request) -> Message:
    try:
        async with asyncio.timeout(_STALL_SECONDS):
            return await request.receive()
    except TimeoutError:
        problem = f"Nothing more of the request's body came for {_STALL_SECONDS} s."
        raise RefusedError(408, "request_timeout", problem) from None


def _parse_within_limits(raw: bytes, limits: Limits) -> Any:
    try:
        document = parse(raw)
        few_brackets = raw.count(b"{") + raw.count(b"[") <= limits.json_depth
        if few_brackets or not deeper_than(document, limits.json_depth):
            return document
    except ValueError:
        raise RefusedError(400, "invalid_json", "The request's body is not valid JSON.") from None
    except RecursionError:
        pass
    raise over_limit(
        400, "The request's JSON is nested too deeply", "json_depth", limits.json_depth
    )
