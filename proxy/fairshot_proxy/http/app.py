"""The proxy as an ASGI application: every route, and its handler."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from importlib.metadata import version

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from fairshot_proxy.dashboard import page
from fairshot_proxy.errors import RefusedError
from fairshot_proxy.http.auth import ApiKeys
from fairshot_proxy.http.middleware import RequestMiddleware
from fairshot_proxy.http.openapi import operation
from fairshot_proxy.http.routes.classification import generate
from fairshot_proxy.http.routes.feedback import erase, feedback
from fairshot_proxy.http.routes.monitoring import Dashboard, health, metrics
from fairshot_proxy.http.routes.passthrough import pass_through
from fairshot_proxy.http.routes.tasks import (
    describe_setup,
    describe_task,
    get_model,
    list_examples,
    list_models,
)
from fairshot_proxy.service import Service
from fairshot_proxy.wire import WIRES, WireFormat

_ROOTS = ("/v1", "/tasks/{task}/v1")
_GENERATION = {f"{root}/{wire.path}": wire for root in _ROOTS for wire in WIRES.values()}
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

    def add(method: str, path: str, handler: Callable[..., Awaitable[Response]]) -> None:
        app.add_api_route(path, handler, methods=[method], openapi_extra=operation(path))

    for path, wire in _GENERATION.items():
        add("POST", path, _generation(wire))
    for root in _ROOTS:
        add("POST", f"{root}/feedback", feedback)
        add("POST", f"{root}/erase", erase)
        add("GET", f"{root}/models", list_models)
        app.add_route(f"{root}/models/{{model:path}}", get_model)
    add("GET", "/tasks/{task}", describe_task)
    add("POST", "/tasks/{task}/setup", describe_setup)
    add("POST", "/tasks/{task}/examples", list_examples)
    add("GET", "/metrics", metrics)
    app.add_route(page.PATH, Dashboard(service).show)
    add("GET", "/healthz", health)
    add("GET", "/readyz", health)
    for root in _AZURE_ROOTS:
        app.add_route(f"{root}/feedback", feedback, ["POST"])
        app.add_route(f"{root}/erase", erase, ["POST"])
        for wire in WIRES.values():
            app.add_route(f"{root}/{wire.path}", _generation(wire), ["POST"])
    for root in (*_AZURE_ROOTS, *_ROOTS):
        app.add_route(f"{root}/{{path:path}}", pass_through, _METHODS)

    app.add_middleware(RequestMiddleware, service=service, keys=keys)
    return app


def _generation(wire: WireFormat) -> Callable[[Request], Awaitable[Response]]:
    async def classify(request: Request) -> Response:
        """Classify a task's text with shots, or pass the request through."""
        return await generate(request, wire)

    return classify


async def _no_such_route(request: Request, error: HTTPException) -> Response:
    message = "There is no such route or method. A client's `base_url` should end in /v1."
    raise RefusedError(error.status_code, "route_not_found", message, headers=error.headers)
