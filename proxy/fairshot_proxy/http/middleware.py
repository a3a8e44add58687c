"""What happens to every request: an id, the key check, errors as replies, and a line in the log."""

import logging
import re
import time
from collections.abc import Awaitable
from dataclasses import dataclass, field
from urllib.parse import unquote

import orjson
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fairshot_core.api import Caller, Json
from fairshot_proxy.backends.base import credentials_in, upstream_headers
from fairshot_proxy.dashboard import page
from fairshot_proxy.engine.deployment import Deployment
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.errors import ApiError, BackendError, GatewayError
from fairshot_proxy.http.auth import ApiKeys, Role
from fairshot_proxy.logs import log, log_request, request_id
from fairshot_proxy.payloads import parse_object
from fairshot_proxy.protocols.response_ids import ResponseIds
from fairshot_proxy.service import Service
from fairshot_proxy.signing import key_digest
from fairshot_proxy.wire import anthropic

_OPEN_PATHS = ("/healthz", "/readyz")
_CLIENT_HUNG_UP = 499  # As nginx logs it.


class StreamAbortedError(Exception):
    """A reply that has begun cannot be finished. Only a cut connection can tell the caller so."""


@dataclass(eq=False, slots=True)
class RequestContext:
    """What the handlers know of one HTTP request, beyond what Starlette does."""

    service: Service
    keys: ApiKeys
    headers: dict[str, str]
    """By their names in lower case. Of two with one name, the first."""
    role: Role = Role.CALLER
    log_fields: Json = field(default_factory=dict)
    """Added to its line in the log."""
    reply_id: str | None = None
    """A task's reply has an id of its own, which takes feedback."""

    def id(self) -> str:
        """The reply's id. One is made only when needed, since most requests get a task's."""
        self.reply_id = self.reply_id or self.service.signer.new_id()
        return self.reply_id

    @property
    def response_ids(self) -> ResponseIds:
        owner = b"" if self.role.admin else key_digest(self.headers)
        return ResponseIds(self.service.secret, owner)

    def caller(self, request: Request) -> Caller:
        """What of the request may go on to a backend."""
        return Caller(
            headers=upstream_headers(self.headers),
            credentials={} if self.keys.on else credentials_in(self.headers),
            all_headers=self.headers,
            query=request.scope["query_string"].decode("latin-1"),
            retrying=self.headers.get("x-stainless-retry-count", "0") != "0",
        )


def context_of(request: Request) -> RequestContext:
    """The context that `RequestMiddleware` gave the request."""
    context: RequestContext = request.scope["fairshot.context"]
    return context


def named_task(request: Request, deployment: Deployment) -> Setup | None:
    """The task in the path, or else in the header. Raises a 404 if there is no such task."""
    in_header = context_of(request).headers.get("x-fairshot-task", "")
    name = request.path_params.get("task") or unquote(in_header)
    return deployment.named(name) if name else None


class RequestMiddleware:
    """Gives each request its context, checks its key, turns errors into replies, and logs it."""

    def __init__(self, app: ASGIApp, service: Service, keys: ApiKeys) -> None:
        self._keys = keys
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        service = self._service
        headers = {a.decode("latin-1"): b.decode("latin-1") for a, b in reversed(scope["headers"])}
        context = scope["fairshot.context"] = RequestContext(service, self._keys, headers)
        outer_id = request_id.set(context.id)
        _tidy_slashes(scope)
        path = scope["path"].removeprefix(scope.get("root_path", ""))  # It may be mounted.
        started, status = time.perf_counter(), 0

        def watched(message: Message) -> Awaitable[None]:
            nonlocal status
            status = message.get("status", status)
            return send(message)

        try:
            if path not in _OPEN_PATHS:
                context.role = self._keys.admit(scope, path, headers)
            await self._app(scope, receive, watched)
        except (ClientDisconnect, StreamAbortedError):
            pass
        except Exception as error:
            reply = _as_reply(error, context, path)
            from_a_browser = "text/html" in headers.get("accept", "")
            if reply.status_code == 401 and path == page.PATH and from_a_browser:
                reply = page.sign_in_page(
                    {"www-authenticate": "Bearer", "x-fairshot-id": context.id()}
                )
            if not status:
                await reply(scope, receive, watched)
        finally:
            service.bodies.release(context)
            _log(scope, path, status or _CLIENT_HUNG_UP, time.perf_counter() - started, context)
            request_id.reset(outer_id)


def _tidy_slashes(scope: Scope) -> None:
    """Drop stray slashes, or a route such as `/v1/feedback/` would be passed through."""
    if "//" in scope["path"] or scope["path"].endswith("/"):
        raw = (scope.get("raw_path") or b"").decode("latin-1").partition("?")[0]
        tidy, tidy_raw = (
            re.sub("/+", "/", path).rstrip("/") or "/" for path in (scope["path"], raw)
        )
        scope.update(path=tidy, raw_path=tidy_raw.encode("latin-1"))


def _as_reply(error: Exception, context: RequestContext, path: str) -> Response:
    if not isinstance(error, ApiError):
        log.error("A request failed unexpectedly.", exc_info=error)
        error = GatewayError(500, "internal_error", "Fairshot failed. Its log says where.")
    content, headers = error.content, error.headers | {"x-fairshot-id": context.id()}
    passed_through = isinstance(error, BackendError) and "task" not in context.log_fields
    if path.endswith(("/v1/messages", "/v1/messages/count_tokens")) and not passed_through:
        given = parse_object(content) or {}
        if given.get("type") != "error":
            content = orjson.dumps(given | anthropic.error_of(error.status, error.detail))
            headers["content-type"] = "application/json"
    return Response(content, error.status, headers)


def _log(scope: Scope, path: str, status: int, seconds: float, context: RequestContext) -> None:
    level = logging.DEBUG if path in (*_OPEN_PATHS, "/metrics") else logging.INFO
    if log.isEnabledFor(level):
        # The route's pattern, since a caller may put anything in the path itself.
        route = getattr(scope.get("route"), "path", None)
        fields = {"method": scope["method"], "route": route, "status": status}
        fields |= {"milliseconds": round(seconds * 1000, 1), **context.log_fields}
        log_request(level, fields)
