"""Chat completions, Responses and legacy completions: for a task, or else passed through."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import Response

from fairshot_proxy.backends.base import Relay
from fairshot_proxy.backends.parameters import with_parameters
from fairshot_proxy.errors import FilteredError, RefusedError, invalid_request
from fairshot_proxy.http.limits import caller_of, check_size, named_task, parse_body, read_body
from fairshot_proxy.http.middleware import RequestContext, context_of
from fairshot_proxy.http.responses import CancellableResponse, Delivery, Finished, ResponseWriter
from fairshot_proxy.http.routes.passthrough import pass_generation
from fairshot_proxy.payloads import Json
from fairshot_proxy.protocols.extension import blocked, example_as_json, reply_for, reply_headers
from fairshot_proxy.protocols.generation import Incoming, options_of, query_for, task_in_body
from fairshot_proxy.query import Query
from fairshot_proxy.results import Outcome, Trace
from fairshot_proxy.wire import RESPONSES, WireFormat


async def generate(request: Request, wire: WireFormat) -> Response:
    visit = context_of(request)
    deployment = visit.service.deployment
    limits = deployment.config.limits
    setup = named_task(request, deployment)
    try:
        limit = "task_body_bytes" if setup else "passthrough_body_bytes"
        raw = await read_body(request, limits, limit)
        body = await parse_body(request, raw, limits)
        if not isinstance(body, dict):
            raise invalid_request("The request's body must be a JSON object.")
        incoming = Incoming(wire, body, visit.headers, caller_of(request))
        setup = setup or task_in_body(deployment, incoming)
        if setup is None:
            return pass_generation(request, incoming, raw)
        if previous := body.get("previous_response_id"):
            incoming.body = visit.response_ids.with_backends_previous_id(body)
        check_size(len(raw), limits, "task_body_bytes")
        options = options_of(incoming)
        if options.is_replay:
            visit.role.require_admin("A replay")
        reply_id = visit.id() if options.is_replay else visit.service.signer.new_id(setup.name)
        query = await query_for(deployment, setup, incoming, options, reply_id)
    except RefusedError:
        if setup:
            _count(visit, setup.name, "refused")
        raise
    visit.reply_id = query.id
    answering = _Answering(visit, query, Trace(), previous)
    work = answering.explain if options.explain else answering.deliver
    return CancellableResponse(work, query.setup.backends[0].config.timeout)


@dataclass(slots=True)
class _Answering:
    visit: RequestContext
    query: Query
    trace: Trace
    previous_id: object
    """The `previous_response_id` as the caller sent it."""

    async def deliver(self, sender: ResponseWriter) -> None:
        query = self.query
        delivery = Delivery(
            sender, query.wire, query.body, self._ids, lambda: reply_headers(self.trace)
        )
        if query.body.get("stream") and not query.gives_bare_label:
            await delivery.live(self._answer)
        else:
            await delivery.whole(await self._answer(None))

    async def explain(self, sender: ResponseWriter) -> None:
        query, setup = self.query, self.query.setup
        call, shots = await self.visit.service.pipeline.explain(query)
        _count(self.visit, setup.name, "replay")
        explanation = {
            "task": setup.name,
            "strategy": query.plan.strategy,
            "backend": setup.backends[0].name,
            "setup": setup.hash,
            "shots": list(map(example_as_json, shots)),
            "request": with_parameters(call.wire, call.body, call.parameters)
            | {"model": setup.backends[0].model},
            "prompt_tokens": sum(map(setup.backends[0].count_tokens, query.wire.texts(call.body))),
        }
        await sender.json(explanation, {"x-fairshot-id": query.id})

    def _ids(self, payload: Json) -> Json:
        query, answered = self.query, self.trace.answered
        if query.wire is not RESPONSES:
            return {"id": query.id}
        quoted = answered is not None and "quote_withheld" in answered.mishaps
        fetchable = self.trace.cache != "hit" and not quoted
        previous = {"previous_response_id": self.previous_id} if self.previous_id else {}
        return {
            "id": self.visit.response_ids.public(query.id, payload, fetchable=fetchable),
            **previous,
        }

    async def _answer(self, relay: Relay | None) -> Finished:
        service, trace = self.visit.service, self.trace
        if service.ledger_writer.failing and not self.query.replay:
            trace.mishaps.append("ledger_failed")
        with self._recorded(), trace.stage("total"):
            try:
                answered = await service.pipeline.answer(self.query, trace, relay)
            except FilteredError as error:
                raise blocked(self.query, error, trace) from None
            reply = reply_for(self.query, answered, trace)
        return Finished(reply.body, trace.backend_headers, {"fairshot": reply.account})

    @contextmanager
    def _recorded(self) -> Iterator[None]:
        outcome: Outcome = "error"
        try:
            yield
        except RefusedError:
            outcome = "refused"
            raise
        finally:
            outcome = self.trace.status or outcome
            self.visit.notes["cache"] = self.trace.cache
            _count(self.visit, self.query.setup.name, "replay" if self.query.replay else outcome)
            if not self.query.replay:
                self.visit.service.record(self.query, self.trace, outcome)


def _count(visit: RequestContext, task: str, outcome: Outcome) -> None:
    visit.notes |= {"task": task, "outcome": outcome}
    visit.service.traffic.requests(task, outcome).inc()
