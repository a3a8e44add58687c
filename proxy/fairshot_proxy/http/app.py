"""The proxy as an ASGI application."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from importlib.metadata import version

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from fairshot_core.api import Json
from fairshot_proxy.dashboard import page
from fairshot_proxy.errors import RefusedError
from fairshot_proxy.http.auth import ApiKeys
from fairshot_proxy.http.middleware import RequestMiddleware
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

_STRING: Json = {"type": "string"}
_INTEGER: Json = {"type": "integer", "minimum": 0}
_BOOLEAN: Json = {"type": "boolean"}
_OBJECT: Json = {"type": "object"}


def _object(*required: str, **properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(required)}


def _array(items: Json) -> Json:
    return {"type": "array", "items": items}


def _either(*schemas: Json) -> Json:
    return {"anyOf": list(schemas)}


_GROUP = _either(_STRING, {"type": "object", "additionalProperties": _STRING})
_REFERENCE = _either(_STRING, {"type": "integer"})
_PART = _object("type", type={"enum": ["text", "input_text", "image_url"]}, text=_STRING)
_MESSAGES = _array(
    _object(
        "role",
        "content",
        role={"enum": ["user", "system", "developer", "assistant", "tool"]},
        content=_either(_STRING, _array(_PART)),
    )
)
_COMMON = {
    "model": _STRING,
    "stream": _BOOLEAN,
    "fairshot": _object(
        group=_GROUP,
        reference=_REFERENCE,
        replay=_BOOLEAN,
        explain=_BOOLEAN,
        leave_out=_BOOLEAN,
        text=_STRING,
        strategy=_STRING,
        k=_INTEGER,
        seed=_INTEGER,
        sample=_INTEGER,
        setup=_OBJECT,
    ),
}
_TOOLS = {"tools": _array(_OBJECT), "tool_choice": _either(_STRING, _OBJECT)}
_JUDGEMENT = {"label": _STRING, "group": _GROUP, "task": _STRING}
_FEEDBACK = _either(
    _object("id", "label", id=_STRING, sampled=_BOOLEAN, **_JUDGEMENT),
    _object("reference", "label", reference=_REFERENCE, **_JUDGEMENT),
)
_ERASURE = _object("id", id=_STRING)
_BODIES = {
    "chat/completions": _object(
        "messages", messages=_MESSAGES, response_format=_OBJECT, **_TOOLS, **_COMMON
    ),
    "responses": _object(
        "input",
        input=_either(_STRING, _MESSAGES),
        instructions=_STRING,
        text=_OBJECT,
        **_TOOLS,
        **_COMMON,
    ),
    "completions": _object("prompt", prompt=_either(_STRING, _array(_STRING)), **_COMMON),
    "feedback": _either(_FEEDBACK, _array(_FEEDBACK)),
    "erase": _either(_ERASURE, _array(_ERASURE)),
}


def operation(path: str) -> Json:
    """What FastAPI cannot tell from the handler of `path`."""
    described: Json = {}
    if "{task}" in path:
        task = {"name": "task", "in": "path", "required": True, "schema": _STRING}
        described["parameters"] = [task]
    if body := _BODIES.get(path.partition("/v1/")[2]):
        content = {"application/json": {"schema": body}}
        described["requestBody"] = {"required": True, "content": content}
    return described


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
    """`alongside` is entered for as long as the application runs."""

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
