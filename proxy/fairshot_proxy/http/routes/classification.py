"""The generation routes: a task's request is classified, and any other is passed through."""

from collections.abc import Awaitable, Callable
from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from fairshot_core.api import ClassifyRequest, Json
from fairshot_proxy.backends.base import Relay
from fairshot_proxy.backends.parameters import with_parameters
from fairshot_proxy.engine.results import Meter
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.errors import RefusedError, invalid_request
from fairshot_proxy.http.limits import check_size, parse_body, read_body
from fairshot_proxy.http.middleware import RequestContext, context_of, named_task
from fairshot_proxy.http.responses import (
    CancellableResponse,
    ResponseWriter,
    relay_reply,
    send_reply,
)
from fairshot_proxy.http.routes.passthrough import pass_generation
from fairshot_proxy.protocols.extension import ID_HEADER, example_as_json, parse_options
from fairshot_proxy.protocols.generation import GenerationAdapter, Reply
from fairshot_proxy.wire import WireFormat


def generation_handler(wire: WireFormat) -> Callable[[Request], Awaitable[Response]]:
    """The handler of one wire format's route."""

    async def classify(request: Request) -> Response:
        """Classify a task's text with shots, or pass the request through."""
        return await generate(request, wire)

    return classify


async def generate(http: Request, wire: WireFormat) -> Response:
    """Find the request's task and parse it. The response that this returns does the rest."""
    context = context_of(http)
    service, deployment = context.service, context.service.deployment
    limits, setup = deployment.config.limits, named_task(http, deployment)
    try:
        limit = "task_body_bytes" if setup else "passthrough_body_bytes"
        raw = await read_body(http, limits, limit)
        body = await parse_body(http, raw, limits)
        if not isinstance(body, dict):
            raise invalid_request("The request's body must be a JSON object.")
        adapter = GenerationAdapter(wire, body, context.caller(http), context.response_ids)
        setup = setup or adapter.find_task(deployment)
        if setup is None:
            return pass_generation(http, wire, body, raw)

        check_size(len(raw), limits, "task_body_bytes")
        options = parse_options(body)
        if options.is_replay:
            context.role.require_admin("A replay")
            setup = await deployment.variant(setup, options.overrides)
        reply_id = context.id() if options.is_replay else service.signer.new_id(setup.name)
        request = adapter.parse(setup, options, reply_id)
    except RefusedError:
        if setup:
            _count(context, setup.name, "refused")
        raise
    context.reply_id = request.id
    setup = deployment.rolled_out(setup, request)
    if options.explain:
        work = partial(_explain, context, setup, request)
    else:
        work = partial(_classify, context, setup, request, adapter)
    return CancellableResponse(work, setup.backends[0].config.timeout)


async def _classify(
    context: RequestContext,
    setup: Setup,
    request: ClassifyRequest,
    adapter: GenerationAdapter,
    writer: ResponseWriter,
) -> None:
    async def reply(relay: Relay | None = None) -> Reply:
        listener = adapter.stream_listener(request, relay) if relay else None
        decision = await context.service.classify(setup, request, context.log_fields, listener)
        return adapter.render(request, decision)

    # A bare label is known only once the answer is whole.
    if request.body.get("stream") and not adapter.bare_label:
        await relay_reply(writer, adapter.wire, request.body, reply)
    else:
        await send_reply(writer, adapter.wire, request.body, await reply())


async def _explain(
    context: RequestContext, setup: Setup, request: ClassifyRequest, writer: ResponseWriter
) -> None:
    """Show the pool model's own answer, and the call that the backend would get. None is made."""
    backend, engine = setup.backends[0], context.service.engine
    alone = await engine.answer_alone(setup, request, Meter())
    if alone and alone.error:
        raise alone.error
    explanation: Json = {
        "task": setup.name,
        "strategy": setup.plan(request.groups).strategy,
        "backend": backend.name,
        "setup": setup.hash,
        "pool_answer": alone and {"label": alone.prediction, "confidence": alone.confidence},
        "in_pool": bool(request.replay and request.replay.in_pool),
        "shots": [],
        "request": None,
        "prompt_tokens": 0,
    }
    if setup.called_backends:
        call, shots = await engine.explain(setup, request)
        sent = with_parameters(call.wire, call.body, call.parameters) | {"model": backend.model}
        explanation |= {
            "shots": list(map(example_as_json, shots)),
            "request": sent,
            "prompt_tokens": sum(map(backend.count_tokens, call.wire.texts(call.body))),
        }
    _count(context, setup.name, "replay")
    await writer.json(explanation, {ID_HEADER: request.id})


def _count(context: RequestContext, task: str, outcome: str) -> None:
    """Count and log a task's request that ends without a decision."""
    context.log_fields |= {"task": task, "outcome": outcome}
    context.service.traffic.requests(task, outcome).inc()
