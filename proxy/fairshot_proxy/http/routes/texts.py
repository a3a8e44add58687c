"""The routes whose texts come with no prompt: classify, moderations and decisions."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from starlette.requests import Request
from starlette.responses import Response

from fairshot_core.api import ClassifyRequest, Json
from fairshot_core.config.schema import Route
from fairshot_proxy.engine.deployment import Deployment
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.errors import ApiError, invalid_request
from fairshot_proxy.http.limits import check_size, parse_body, read_body
from fairshot_proxy.http.middleware import RequestContext, context_of, named_task
from fairshot_proxy.http.responses import CancellableResponse, ResponseWriter
from fairshot_proxy.http.routes.passthrough import pass_body
from fairshot_proxy.payloads import as_text
from fairshot_proxy.protocols import decisions, moderations
from fairshot_proxy.protocols.classify import ClassifyAdapter
from fairshot_proxy.protocols.extension import ID_HEADER, decision_headers, parse_options
from fairshot_proxy.protocols.texts import Judged, TextParser

T = TypeVar("T")
U = TypeVar("U")

_TEXTS_AT_ONCE = 128  # Enough to fill the pool model's batches.
_CALLS_AT_ONCE = 16


async def classify(http: Request) -> Response:
    """Classify one text or many. One that fails does not fail the others."""
    context = context_of(http)
    deployment = context.service.deployment
    setup, limits = named_task(http, deployment), deployment.config.limits
    body = await parse_body(http, await read_body(http, limits, "passthrough_body_bytes"), limits)
    if not isinstance(body, dict):
        raise invalid_request("The request's body must be a JSON object.")
    adapter = ClassifyAdapter.of(body, limits)
    if setup is None and not adapter.task and len(deployment.setups) != 1:
        raise invalid_request("Say which task is meant, with `task`.", "task")
    if setup and body.get("task") not in (None, setup.name):
        raise invalid_request(f"This address is for the task {setup.name!r}, and no other.", "task")
    setup = setup or deployment.named(adapter.task or next(iter(deployment.setups)))
    parsed = adapter.parse(_parser(http, setup), limits)
    if refused := sum(isinstance(each, ApiError) for each in parsed):
        context.service.traffic.requests(setup.name, "refused").inc(refused)

    async def work(writer: ResponseWriter) -> None:
        results = await _decide(context, deployment, setup, parsed)
        await writer.json(adapter.render(results), _headers(context, results))

    return CancellableResponse(work, setup.backends[0].config.timeout)


async def moderate(http: Request) -> Response:
    """Moderate texts by a task that has a `flag`, or pass the request through."""
    context = context_of(http)
    deployment = context.service.deployment
    raw, body = await _read(http, deployment)
    first = next(iter(moderations.texts_in(body) or ()), "")
    setup = named_task(http, deployment) or deployment.find(as_text(body.get("model")), first)
    if not (setup and setup.flags):
        return pass_body(http, "moderations", raw)
    adapter = moderations.ModerationAdapter.of(setup, body, deployment.config.limits)
    parser, options = _parser(http, setup), parse_options(body)
    parsed = [parser.parse(text, options) if text.strip() else None for text in adapter.texts]

    async def ask_backend() -> list[Json]:
        try:
            theirs = await _post(http, setup, "moderations", adapter.for_the_backend)
        except ApiError as error:
            if not (error.transient and setup.task.on_error == "pool") or adapter.has_images:
                raise
            theirs = None
        return adapter.check(theirs)

    async def work(writer: ResponseWriter) -> None:
        theirs, judged = await _together(ask_backend, context, deployment, setup, parsed)
        await writer.json(adapter.render(context.id(), judged, theirs), _headers(context, judged))

    return CancellableResponse(work, setup.backends[0].config.timeout)


async def decide(http: Request) -> Response:
    """Answer the questions about a task's labels. The backend gets any others."""
    context = context_of(http)
    deployment = context.service.deployment
    raw, body = await _read(http, deployment)
    text = decisions.text_in(body)
    setup = named_task(http, deployment) or deployment.find(as_text(body.get("model")), text)
    if setup is None or (adapter := decisions.DecisionsAdapter.of(setup, body)) is None:
        return pass_body(
            http, "decisions", raw, setup if setup and body.get("model") == setup.name else None
        )
    check_size(len(raw), deployment.config.limits, "task_body_bytes")
    request = _parser(http, setup).parse(text, parse_options(body))

    async def ask_backend() -> Json:
        return adapter.check(await _post(http, setup, "decisions", adapter.for_the_backend))

    async def work(writer: ResponseWriter) -> None:
        theirs, [judged] = await _together(ask_backend, context, deployment, setup, [request])
        await writer.json(adapter.render(judged, theirs), _headers(context, [judged]))

    return CancellableResponse(work, setup.backends[0].config.timeout)


async def _read(http: Request, deployment: Deployment) -> tuple[bytes, Json]:
    """The body as it came, and as an object. One that is no object is the backend's to refuse."""
    limits = deployment.config.limits
    raw = await read_body(http, limits, "passthrough_body_bytes")
    try:
        body = await parse_body(http, raw, limits)
    except ApiError as error:
        if error.detail["code"] != "invalid_json":
            raise
        body = None
    return raw, body if isinstance(body, dict) else {}


def _parser(http: Request, setup: Setup) -> TextParser:
    context = context_of(http)
    return TextParser(setup, context.caller(http), context.service.signer, context.response_ids)


async def _post(http: Request, setup: Setup, route: Route, body: Json | None) -> Json | None:
    """What the task's backend says on another route. None if it has none, or is not needed."""
    if body is None or not setup.called_backends:
        return None
    return await setup.backends[0].post(route, body, context_of(http).caller(http))


async def _decide(
    context: RequestContext,
    deployment: Deployment,
    setup: Setup,
    items: Sequence[ClassifyRequest | T],
) -> list[Judged | T]:
    """Decide each item that is a request, and leave the others in their places."""
    results: dict[int, Judged | T] = {}
    waiting, turn = enumerate(items), asyncio.Semaphore(_CALLS_AT_ONCE)

    async def work() -> None:
        for at, item in waiting:
            if not isinstance(item, ClassifyRequest):
                results[at] = item
                continue
            own = deployment.rolled_out(setup, item)
            decision = await context.service.classify(own, item, context.log_fields, turn=turn)
            results[at] = Judged(item, decision)

    if len(items) == 1:
        context.reply_id = getattr(items[0], "id", None)
        await work()
    else:
        async with asyncio.TaskGroup() as workers:
            for _ in items[:_TEXTS_AT_ONCE]:
                workers.create_task(work())
    return [results[at] for at in range(len(items))]


async def _together(
    ask_backend: Callable[[], Awaitable[U]],
    context: RequestContext,
    deployment: Deployment,
    setup: Setup,
    items: Sequence[ClassifyRequest | T],
) -> tuple[U, list[Judged | T]]:
    """Decide the items while the backend is asked the rest. If that fails, they are given up."""
    deciding = asyncio.create_task(_decide(context, deployment, setup, items))
    try:
        return await ask_backend(), await deciding
    finally:
        deciding.cancel()


def _headers(context: RequestContext, results: Sequence[object]) -> dict[str, str]:
    """A reply with one decision repeats it in its headers."""
    alone = results[0] if len(results) == 1 else None
    repeated = decision_headers(alone.decision) if isinstance(alone, Judged) else {}
    return repeated | {ID_HEADER: context.id()}
