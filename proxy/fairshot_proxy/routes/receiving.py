"""Reading a request, within the limits."""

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


def named_task(request: Request, deployment: Deployment) -> Setup | None:
    """The task in the path, or else in the header. Raises a 404 if there is no such task."""
    name = request.path_params.get("task") or unquote(request.headers.get("x-fairshot-task", ""))
    return deployment.named(name) if name else None


def caller_of(request: Request) -> Caller:
    headers = dict(request.headers)
    query = request.scope["query_string"].decode("latin-1")
    if "deployment" in request.path_params:
        # The version belongs to Azure's old paths, and the backend's `base_url` has its own.
        query = "&".join(it for it in query.split("&") if not it.startswith("api-version="))
    return Caller(
        headers=going_upstream(headers),
        credentials={} if visit_of(request).service.keys.on else credentials_in(headers),
        query=query,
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


def parse_body(raw: bytes, limits: Limits) -> Any:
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
