"""A way past FastAPI, for the routes that carry the traffic."""

from collections.abc import Sequence
from functools import lru_cache

from starlette.requests import Request
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from fairshot_proxy.http.middleware import RequestMiddleware, own_path
from fairshot_proxy.service import Service

_REMEMBERED_PATHS = 256


class Shortcut:
    """`routes` take a POST, and their endpoints take the request and nothing else."""

    def __init__(self, app: ASGIApp, routes: Sequence[Route], service: Service) -> None:
        self._app = app
        self._direct = RequestMiddleware(_answer, service)
        self._routes = routes
        self._route_of = lru_cache(_REMEMBERED_PATHS)(self._match)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST" and (found := self._route_of(own_path(scope))):
            scope["route"], scope["path_params"] = found
            await self._direct(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _match(self, path: str) -> tuple[Route, dict[str, str]] | None:
        for route in self._routes:
            if match := route.path_regex.match(path):
                return route, match.groupdict()
        return None


async def _answer(scope: Scope, receive: Receive, send: Send) -> None:
    response = await scope["route"].endpoint(Request(scope, receive))
    await response(scope, receive, send)
