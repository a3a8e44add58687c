"""What happens to every request: an id, the key check, errors as replies, and a line in the log."""

import logging
import re
import time
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fairshot_proxy.access import Role
from fairshot_proxy.dashboard import page
from fairshot_proxy.documents import Json
from fairshot_proxy.errors import ApiError, NoAnswerError
from fairshot_proxy.logs import log, request_id
from fairshot_proxy.service import Service

_OPEN_PATHS = ("/healthz", "/readyz")
_CLIENT_HUNG_UP = 499  # As nginx logs it.


class BrokenOffError(Exception):
    """A reply that has begun cannot be finished. Only a cut connection can tell the caller so."""


@dataclass
class Visit:
    """One HTTP request's standing."""

    service: Service
    id: str
    role: Role = field(default_factory=lambda: Role(admin=False))
    notes: Json = field(default_factory=dict)
    """For its line in the log."""

    def take_id(self, reply_id: str) -> None:
        self.id = reply_id
        request_id.set(reply_id)


def visit_of(request: Request) -> Visit:
    visit: Visit = request.scope["fairshot.visit"]
    return visit


class Edge:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        visit = scope["fairshot.visit"] = Visit(self._service, self._service.signer.new_id())
        outer_id = request_id.set(visit.id)
        _tidy_slashes(scope)
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        started, status = time.perf_counter(), 0

        async def watched(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            if path not in _OPEN_PATHS:
                visit.role = self._service.keys.role(Headers(scope=scope))
            await self._app(scope, receive, watched)
        except (ClientDisconnect, BrokenOffError):
            pass
        except Exception as error:
            reply = _as_reply(error, visit)
            if reply.status_code == 401 and path == page.PATH and _is_a_browsers(scope):
                reply = page.sign_in_page({"www-authenticate": "Bearer", "x-fairshot-id": visit.id})
            if not status:
                await reply(scope, receive, watched)
        finally:
            request_id.set(visit.id)
            _log(scope, path, status or _CLIENT_HUNG_UP, time.perf_counter() - started, visit)
            request_id.reset(outer_id)


def _tidy_slashes(scope: Scope) -> None:
    """A route with a stray slash would otherwise be passed through: `/v1/feedback/`, say."""
    if "//" in scope["path"] or scope["path"].endswith("/"):
        raw = (scope.get("raw_path") or b"").decode("latin-1").partition("?")[0]
        tidy, tidy_raw = (re.sub("/+", "/", it).rstrip("/") or "/" for it in (scope["path"], raw))
        scope.update(path=tidy, raw_path=tidy_raw.encode("latin-1"))


def _is_a_browsers(scope: Scope) -> bool:
    return "text/html" in Headers(scope=scope).get("accept", "")


def _as_reply(error: Exception, visit: Visit) -> Response:
    if not isinstance(error, ApiError):
        log.error("A request failed unexpectedly.", exc_info=error)
        error = NoAnswerError(500, "internal_error", "Fairshot failed. Its log says where.")
    return Response(error.content, error.status, error.headers | {"x-fairshot-id": visit.id})


def _log(scope: Scope, path: str, status: int, seconds: float, visit: Visit) -> None:
    level = logging.DEBUG if path in (*_OPEN_PATHS, "/metrics") else logging.INFO
    if log.isEnabledFor(level):
        # The route's pattern, since a caller may put anything in the path itself.
        route = getattr(scope.get("route"), "path", None)
        fields = {"method": scope["method"], "route": route, "status": status}
        fields |= {"milliseconds": round(seconds * 1000, 1), **visit.notes}
        log.log(level, "request", extra={"fields": fields})
