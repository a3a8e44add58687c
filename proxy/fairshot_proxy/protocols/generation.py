"""The generation routes: chat completions, Responses, legacy completions and Anthropic's messages.

The backend is asked in the caller's own wire format, and the caller gets its reply with the
decision written in. So one adapter serves them all.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import orjson

from fairshot_core.api import CacheResult, Caller, ClassifyRequest, Decision, Json
from fairshot_core.config.schema import PROMPT_REVEALING_FIELDS
from fairshot_core.label_sets import NONE
from fairshot_proxy.backends.base import Relay
from fairshot_proxy.backends.parameters import with_parameters
from fairshot_proxy.engine.deployment import Deployment
from fairshot_proxy.engine.pipeline import StreamListener
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.errors import FilteredError, invalid_request, unsupported
from fairshot_proxy.payloads import as_object, as_text, parse_object, without
from fairshot_proxy.prompts.rewrite import needs_more_than_a_label
from fairshot_proxy.prompts.shapes import shape_for
from fairshot_proxy.protocols.extension import (
    CACHE_HEADER,
    ID_HEADER,
    RequestOptions,
    cache_permissions,
    decision_field,
    decision_headers,
)
from fairshot_proxy.protocols.response_ids import ResponseIds
from fairshot_proxy.wire import RESPONSES, WireFormat
from fairshot_proxy.wire.base import Answer


@dataclass(slots=True)
class Reply:
    """A finished reply, to be sent whole or as a stream."""

    body: Json
    headers: Mapping[str, str]
    closing_fields: Json = field(default_factory=dict)
    """Added to a whole reply, or to a stream's last event."""


@dataclass(slots=True)
class GenerationAdapter:
    """Translates one request on a generation route, and then its reply."""

    wire: WireFormat
    body: Json
    """As the caller sent it."""
    caller: Caller
    response_ids: ResponseIds
    bare_label: bool = False
    """Whether the caller gets only the label in place of the answer. Known once it is parsed."""

    def find_task(self, deployment: Deployment) -> Setup | None:
        return deployment.find(
            as_text(self.body.get("model")), self.wire.user_text(self.body) or ""
        )

    def parse(self, setup: Setup, options: RequestOptions, reply_id: str) -> ClassifyRequest:
        """Raises RefusedError if the task cannot take the request."""
        wire, headers, task = self.wire, self.caller.all_headers, setup.task
        body = self.response_ids.with_backends_previous_id(without(self.body, "fairshot"))
        _refuse_unsupported(body)
        message = wire.user_text(body) or ""
        cut_out = setup.text_in(message)
        text = message if cut_out is None else cut_out
        if not text.strip():
            raise invalid_request(
                f"The task {setup.name!r} found no text to classify. Send one text a request, as "
                "the last user message (or as the `prompt`)."
            )
        groups, reference = options.groups(setup, headers), options.checked_reference(headers)

        # Only the application's own words can ask for a shape: never the text to classify.
        pattern = None if cut_out is None else task.match
        own_words = "\n".join(filter(None, [wire.instructions(body), pattern]))
        asked = with_parameters(wire, body, task.parameters)
        shape = shape_for(wire.output_format(asked), own_words, text, setup.vocabulary, task)
        self.bare_label = task.reply == "label" and shape is None
        read_cache, write_cache = cache_permissions(headers)
        return ClassifyRequest(
            id=reply_id,
            task=setup.name,
            text=text,
            groups=groups,
            reference=reference,
            shape=shape,
            matched=cut_out is not None,
            has_attachments=setup.uses_pool_model and wire.has_attachments(body),
            wants_more=task.ask != "always"
            and (
                wire.wants_more(body)
                or needs_more_than_a_label(shape)
                or _has_context(setup, wire.earlier_turns(body))
            ),
            route=wire.path,
            body=body,
            caller=self.caller,
            replay=options.as_replay(setup, text),
            read_cache=read_cache,
            write_cache=write_cache,
        )

    def render(self, request: ClassifyRequest, decision: Decision) -> Reply:
        """The backend's reply with the decision in it. Raises the error of one without a reply."""
        extension = {"fairshot": decision_field(request, decision)}
        headers, error = decision_headers(decision), decision.error
        if isinstance(error, FilteredError):
            content = orjson.dumps((parse_object(error.content) or {}) | extension)
            raise FilteredError(error.status, content, error.headers | headers)
        if error:
            raise error
        body = self._with_decision(request, decision)
        # What the backend has stored is another request's, or has a quote that the reply lacks.
        fetchable = decision.cache != "hit" and "quote_withheld" not in decision.warnings
        ids = self._ids(request, body, fetchable=fetchable)
        headers = {**decision.backend_headers, **headers, ID_HEADER: ids["id"]}
        return Reply(body | ids, headers, extension)

    def stream_listener(self, request: ClassifyRequest, relay: Relay) -> StreamListener:
        """Passes the backend's events on to `relay`, under Fairshot's id."""
        ids: Json = {}

        def listen(cache: CacheResult, event: Json, headers: Mapping[str, str]) -> None:
            if not ids:
                ids.update(self._ids(request, event, fetchable=True))
            own = {CACHE_HEADER: cache, ID_HEADER: ids["id"]}
            relay(self.wire.event_with(event, ids), {**headers, **own})

        return listen

    def _with_decision(self, request: ClassifyRequest, decision: Decision) -> Json:
        wire, choices = self.wire, decision.choices
        if decision.response is None:
            body = wire.empty_reply(
                as_text(request.body.get("model")) or request.task, len(choices)
            )
        elif decision.cache == "hit":
            body = wire.as_reply_to(decision.response.body, request.body)
        else:
            body = decision.response.body
        if any(choice.replacement for choice in choices):
            changed = [each.replacement if each.source == "combined" else None for each in choices]
            filled = [each.replacement if each.source == "pool" else None for each in choices]
            # Any reasoning argued for another label.
            body = wire.without_reasoning(wire.with_answers(body, changed))
            body = wire.with_new_answers(
                body, filled, request.shape.tool if request.shape else None
            )
        if self.bare_label:
            labels = [None if choice.is_tool_call else choice.label for choice in decision.choices]
            if decision.multi_label:
                labels = [NONE if cell == "" else cell for cell in labels]
            body = wire.with_texts(body, labels)
        return body

    def _ids(self, request: ClassifyRequest, payload: Json, *, fetchable: bool) -> Json:
        """What takes the place of the backend's ids, given its reply or its first event."""
        if self.wire is not RESPONSES:
            return {"id": request.id}
        ids = {"id": self.response_ids.public(request.id, payload, fetchable=fetchable)}
        if previous := self.body.get("previous_response_id"):
            ids["previous_response_id"] = previous
        return ids


def _has_context(setup: Setup, turns: list[tuple[str, str]]) -> bool:
    """Whether earlier turns may bear on the label. The application's own examples do not."""
    roles, answers = [role for role, _ in turns], [text for _, text in turns[1::2]]
    alternate = roles == ["user", "assistant"] * len(answers)
    labels = (setup.read_label(Answer(text), None) for text in answers)
    return not alternate or None in labels


def _refuse_unsupported(body: Json) -> None:
    # A gateway behind Fairshot may unpack `extra_body`.
    for fields in (body, as_object(body.get("extra_body"))):
        for name in filter(fields.__contains__, PROMPT_REVEALING_FIELDS):
            # `prompt_logprobs = 0` asks for the prompt's tokens too.
            if fields[name] is not None and fields[name] is not False:
                raise unsupported(f"`{name}` would show the task's examples. Leave it out.", name)
    if body.get("background"):
        raise unsupported("A task must see the answer, so it takes no `background`.", "background")
    if not isinstance(body.get("stream"), bool | None):
        raise invalid_request("`stream` must be true or false.", "stream")
