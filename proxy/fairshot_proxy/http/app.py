"""The proxy as an ASGI application: every route, and its handler."""

from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from fairshot_proxy.dashboard import page
from fairshot_proxy.errors import RefusedError
from fairshot_proxy.http.auth import ApiKeys
from fairshot_proxy.http.middleware import RequestMiddleware
from fairshot_proxy.http.openapi import Endpoint, Handler, describe
from fairshot_proxy.http.routes import texts
from fairshot_proxy.http.routes.classification import generation_handler
from fairshot_proxy.http.routes.feedback import erase, feedback
from fairshot_proxy.http.routes.monitoring import Dashboard, health, metrics
from fairshot_proxy.http.routes.passthrough import pass_through
from fairshot_proxy.http.routes.review import ReviewRoutes
from fairshot_proxy.http.routes.tasks import (
    describe_setup,
    describe_task,
    get_model,
    list_examples,
    list_models,
)
from fairshot_proxy.service import Service
from fairshot_proxy.wire import WIRES

_ROOTS = ("/v1", "/tasks/{task}/v1")
_POSTS: dict[str, Handler] = {
    **{path: generation_handler(wire) for path, wire in WIRES.items()},
    "classify": texts.classify,
    "moderations": texts.moderate,
    "decisions": texts.decide,
    "feedback": feedback,
    "erase": erase,
}
"""What is posted below each root."""
# Where Azure's client calls, given `azure_endpoint` or `base_url`. The longer ones come first.
_AZURE_ROOTS = tuple(
    task + root
    for task in ("", "/tasks/{task}")
    for root in (
        *("/v1/deployments/{deployment}", "/openai/deployments/{deployment}"),
        *("/openai/v1", "/openai"),
    )
)
_METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"]


def build_app(
    service: Service,
    keys: ApiKeys,
    alongside: Callable[[], AbstractAsyncContextManager[object]] = nullcontext,
) -> FastAPI:
    """The application that serves `service`. `alongside` is entered for as long as it runs."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        service.async_ledger.start()  # Rows expire even if no request ever comes.
        try:
            async with alongside():
                yield
        finally:
            await service.close()

    app = FastAPI(
        title="Fairshot",
        version=version("fairshot"),
        lifespan=lifespan,
        docs_url=None,  # Both pages load scripts from other hosts.
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: _no_such_route},
    )

    # Plain routes: no handler uses dependency injection, which would add a fifth to a cache hit.
    review = ReviewRoutes(service)
    documented = [*_documented_routes(), *review.endpoints]
    for method, path, handler in documented:
        app.router.routes.append(_LoggedRoute(method, path, handler))
    app.openapi = cache(partial(describe, app, documented, review.bodies))  # type: ignore[method-assign]

    app.add_route(page.PATH, Dashboard(service).show)
    for root in _ROOTS:
        app.add_route(f"{root}/models/{{model:path}}", get_model)
    for root in _AZURE_ROOTS:
        for path, handler in _POSTS.items():
            app.add_route(f"{root}/{path}", handler, ["POST"])
    for root in (*_AZURE_ROOTS, *_ROOTS):
        app.add_route(f"{root}/{{path:path}}", pass_through, _METHODS)
    app.add_middleware(RequestMiddleware, service=service, keys=keys)
    return app


class _LoggedRoute(Route):
    """A plain route for just one method, which leaves its pattern in the scope for the log."""

    def __init__(self, method: str, path: str, handler: Handler) -> None:
        super().__init__(path, handler)
        self.methods = {method}

    def handle(self, scope: Scope, receive: Receive, send: Send) -> Coroutine[Any, Any, None]:
        scope["route"] = self
        return super().handle(scope, receive, send)


def _documented_routes() -> list[Endpoint]:
    """The routes in `/openapi.json`. The busiest come first, since they are tried in order."""
    return [
        *(
            ("POST", f"{root}/{path}", handler)
            for path, handler in _POSTS.items()
            for root in _ROOTS
        ),
        *(("GET", f"{root}/models", list_models) for root in _ROOTS),
        ("GET", "/tasks/{task}", describe_task),
        ("POST", "/tasks/{task}/setup", describe_setup),
        ("POST", "/tasks/{task}/examples", list_examples),
        ("GET", "/metrics", metrics),
        ("GET", "/healthz", health),
        ("GET", "/readyz", health),
    ]


async def _no_such_route(request: Request, error: HTTPException) -> Response:
    message = "There is no such route or method. A client's `base_url` should end in /v1."
    raise RefusedError(error.status_code, "route_not_found", message, headers=error.headers)
