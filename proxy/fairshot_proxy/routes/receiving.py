"""Reading a request, within the limits."""

import asyncio
from typing import Any
from urllib.parse import unquote

from starlette.requests import Request

from fairshot_core.config import Limits
from fairshot_proxy.backends.base import Caller
from fairshot_proxy.backends.headers import credentials_in, going_upstream
from fairshot_proxy.deployment import Deployment
from fairshot_proxy.documents import deeper_than, parse
from fairshot_proxy.errors import RefusedError, over_limit
from fairshot_proxy.routes.edge import visit_of
from fairshot_proxy.setups import Setup

_QUICK_TO_PARSE = 64 * 1024


def named_task(request: Request, deployment: Deployment) -> Setup | None:
    """The task in the path, or else in the header. Raises a 404 if there is no such task."""
    name = request.path_params.get("task") or unquote(request.headers.get("x-fairshot-task", ""))
    return deployment.named(name) if name else None


def caller_of(request: Request) -> Caller:
    headers = dict(request.headers)
    return Caller(
        headers=going_upstream(headers),
        credentials={} if visit_of(request).service.keys.on else credentials_in(headers),
        all_headers=headers,
        query=request.scope["query_string"].decode("latin-1"),
        retrying=headers.get("x-stainless-retry-count", "0") != "0",
    )


async def read_body(request: Request, limits: Limits, key: str) -> bytes:
    """The body, refused as soon as it is known to be over the limit named `key`."""
    declared = request.headers.get("content-length", "")
    if declared.isascii() and declared.isdigit():
        check_size(int(declared[:20]), limits, key)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        check_size(len(body), limits, key)
    return bytes(body)


def check_size(size: int, limits: Limits, key: str) -> None:
    if size > getattr(limits, key):
        raise over_limit(413, "The request's body is too large", key, getattr(limits, key))


async def read_json(request: Request, limits: Limits) -> Any:
    return await parse_body(await read_body(request, limits, "passthrough_body_bytes"), limits)


async def parse_body(raw: bytes, limits: Limits) -> Any:
    if len(raw) > _QUICK_TO_PARSE:
        return await asyncio.to_thread(_parsed, raw, limits)
    return _parsed(raw, limits)


def _parsed(raw: bytes, limits: Limits) -> Any:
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
