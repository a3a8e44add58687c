"""What belongs to no task goes to the backend, and comes back, unchanged."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from urllib.parse import quote, unquote

import orjson
from starlette.requests import Request
from starlette.responses import Response

from fairshot_core.api import Caller, Json
from fairshot_proxy.backends.base import Backend, Call, Relay, downstream_headers
from fairshot_proxy.backends.compatible import CompatibleBackend
from fairshot_proxy.backends.parameters import ParametersChangedError
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.errors import ApiError, RefusedError, invalid_reply, invalid_request
from fairshot_proxy.http.limits import read_body
from fairshot_proxy.http.middleware import StreamAbortedError, context_of, named_task
from fairshot_proxy.http.responses import (
    CancellableResponse,
    ResponseWriter,
    relay_reply,
)
from fairshot_proxy.payloads import parse_object, without
from fairshot_proxy.protocols.generation import Reply
from fairshot_proxy.protocols.response_ids import ResponseIds
from fairshot_proxy.wire import WireFormat

_OUR_FORM_FIELD = re.compile(rb'\r\ncontent-disposition: *form-data; *name="fairshot["\[]', re.I)
_STORED_RESPONSE = re.compile(r"(?<=^responses/)resp_fs-[^/]+")


async def pass_through(request: Request) -> Response:
    """Any other route under /v1."""
    backend = _compatible(_backend(request))
    context = context_of(request)
    ids = context.response_ids
    content = await read_body(
        request, context.service.deployment.config.limits, "passthrough_body_bytes"
    )
    content = _without_our_fields(content, request.headers.get("content-type", ""), ids)
    path = _path_below_root(request)
    if stored := _STORED_RESPONSE.search(decoded := request.path_params["path"]):
        path = quote(decoded.replace(stored[0], ids.stored(stored[0])), safe="/=")
    caller = _at_deployment(context_of(request).caller(request), request)
    forward = partial(_forward, backend, request.method, path, content, caller)
    if stored and ids.owner:
        forward = partial(_fetch_own, backend, request.method, path, stored[0], caller)
    return CancellableResponse(forward, backend.config.timeout)


def pass_body(request: Request, route: str, raw: bytes, named: Setup | None = None) -> Response:
    """A request that was read, and that no task answers. `named` is the task in its `model`."""
    context = context_of(request)
    backend = _compatible(
        named.backends[0] if named and named.called_backends else _backend(request)
    )
    content = _without_our_fields(
        raw, request.headers.get("content-type", ""), context.response_ids
    )
    if named:  # The backend does not know the task's name.
        content = orjson.dumps((parse_object(content) or {}) | {"model": backend.model})
    caller = _at_deployment(context.caller(request), request)
    forward = partial(_forward, backend, "POST", route, content, caller)
    return CancellableResponse(forward, backend.config.timeout)


def pass_generation(request: Request, wire: WireFormat, body: Json, raw: bytes) -> Response:
    """A request on a generation route that belongs to no task. Any kind of backend takes it."""
    backend, context = _backend(request), context_of(request)
    caller = context.caller(request)
    if isinstance(backend, CompatibleBackend):
        content = _without_our_fields(raw, "application/json", context.response_ids)
        caller = _at_deployment(caller, request)
        forward = partial(_forward, backend, "POST", wire.path, content, caller)
        return CancellableResponse(forward, backend.config.timeout)

    async def answer(relay: Relay) -> Reply:
        while True:
            with suppress(ParametersChangedError):  # It has learned how this model takes a limit.
                completion = await backend.answer(
                    Call(wire, without(body, "fairshot"), caller), relay
                )
                return Reply(completion.reply, completion.headers)

    return CancellableResponse(
        lambda writer: relay_reply(writer, wire, body, answer), backend.config.timeout
    )


def _compatible(backend: Backend) -> CompatibleBackend:
    if not isinstance(backend, CompatibleBackend):
        raise RefusedError(
            404,
            "route_not_found",
            f"The backend {backend.name!r} has only the generation routes. Set `passthrough` to a "
            "backend with a `base_url`.",
        )
    return backend


def _at_deployment(caller: Caller, request: Request) -> Caller:
    """`caller` with the deployment in its path, if it speaks Azure's older API."""
    if not caller.query or "api-version" not in request.query_params:
        return caller
    deployment = request.path_params.get("deployment", "")
    _check_stays_below(deployment)
    return replace(caller, deployment=deployment)


def _check_stays_below(path: str) -> None:
    if any(segment in (".", "..") for segment in re.split(r"[/\\;]", unquote(path))):
        raise invalid_request("The path must stay below /v1.")


def _backend(request: Request) -> Backend:
    service = context_of(request).service
    setup = named_task(request, service.deployment)
    backend = service.deployment.passthrough or (
        next(iter(setup.called_backends), None) if setup else None
    )
    if backend is None:
        raise RefusedError(
            404,
            "task_not_found",
            "This request belongs to no task. Name one as the `model`, or set `passthrough` to "
            "the backend that should get such requests.",
        )
    service.traffic.passthrough(backend.name).inc()
    return backend


async def _forward(
    backend: CompatibleBackend,
    method: str,
    path: str,
    content: bytes,
    caller: Caller,
    writer: ResponseWriter,
) -> None:
    try:
        async with backend.slot(), backend.request(method, path, content, caller) as response:
            if response.status >= 400:
                raise await backend.error_from(response)
            if response.status >= 300:
                raise invalid_reply(f"{backend.name!r} sent a redirect. Check its `base_url`")
            headers = downstream_headers(response.headers, with_content=True)
            if response.content.is_eof() and (whole := await response.content.read()):
                await writer.whole(response.status, headers, whole)
                return
            await writer.start(response.status, headers)
            async for chunk in backend.chunks(response):
                await writer.write(chunk)
    except ApiError:
        if writer.started:
            raise StreamAbortedError from None
        raise
    await writer.finish()


async def _fetch_own(
    backend: CompatibleBackend,
    method: str,
    path: str,
    own_id: str,
    caller: Caller,
    writer: ResponseWriter,
) -> None:
    """Fetch or delete a stored response, without the backend's ids, which open it to any key."""
    caller = replace(caller, query="&".join(re.findall(r"api-version=[^&]*", caller.query)))
    async with backend.slot(), backend.request(method, path, b"", caller) as response:
        if response.status >= 400:
            raise await backend.error_from(response)
        document = parse_object(await backend.read(response)) or {}
    await writer.json(without(document, "previous_response_id") | {"id": own_id}, {})


def _path_below_root(request: Request) -> str:
    """The rest of the path as it was encoded, so that `org%2Fmodel` stays one segment."""
    decoded: str = request.path_params["path"]
    _check_stays_below(decoded)
    raw: str = (request.scope.get("raw_path") or b"").decode("latin-1").partition("?")[0]
    for slash in re.finditer("/", raw[:4096]):
        if unquote(raw[slash.end() :]) == decoded:
            return raw[slash.end() :]
    raise invalid_request("The path is not properly percent-encoded.")


def _without_our_fields(content: bytes, content_type: str, ids: ResponseIds) -> bytes:
    """`content` itself, byte for byte, unless it holds something that only Fairshot understands."""
    if boundary := re.search(r'^multipart/.*boundary="?([^";]+)', content_type[:500]):
        delimiter = b"--" + boundary[1].encode("latin-1")
        parts = content.split(delimiter)
        return delimiter.join(part for part in parts if not _OUR_FORM_FIELD.match(part))
    if not any(sign in content for sign in (b'"fairshot"', b"resp_fs-", b"\\u006", b"\\u007")):
        return content
    try:
        # The standard library's parser keeps huge integers and half emoji as they are.
        document = json.loads(content)
        if not isinstance(document, dict):
            return content
        cleaned = ids.for_passthrough(without(document, "fairshot"))
        return content if cleaned == document else json.dumps(cleaned).encode()
    except (ValueError, RecursionError):
        return content
