"""Texts that come with no prompt, as on `/v1/classify`, `/v1/moderations` and `/v1/decisions`.

Each is put into the request that the task's replays use, so that what `eval` measured and `tune`
certified holds for it too.
"""

from dataclasses import dataclass, replace

from fairshot_core.api import Caller, ClassifyRequest, Decision, Json, Scores
from fairshot_core.config import Limits
from fairshot_core.errors import FairshotError
from fairshot_core.records import Item
from fairshot_core.requests import build_request
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.errors import ApiError, GatewayError, invalid_request, over_limit
from fairshot_proxy.logs import warn_rarely
from fairshot_proxy.prompts.writer import MatchPattern
from fairshot_proxy.protocols.extension import RequestOptions, decision_field
from fairshot_proxy.protocols.generation import GenerationAdapter
from fairshot_proxy.protocols.response_ids import ResponseIds
from fairshot_proxy.signing import Signer
from fairshot_proxy.wire import WIRES


@dataclass(frozen=True, slots=True)
class Judged:
    """A text's request, and what came of it."""

    request: ClassifyRequest
    decision: Decision

    @property
    def field(self) -> Json:
        """The id that takes feedback, and all that a reply's `fairshot` field has."""
        return {"id": self.request.id} | decision_field(self.request, self.decision)

    @property
    def blocked(self) -> bool:
        """Whether a content filter or the model declined it. The pool may have labelled it."""
        decision = self.decision
        return decision.outcome == "filtered" or any(each.refused for each in decision.choices)

    @property
    def unread(self) -> ApiError:
        message = f"The backend's answer for {self.request.id} names none of the task's labels."
        return GatewayError(502, "unparsed", message)

    def scores(self, labels: list[str]) -> Scores:
        """Each label's probability, or 1 and 0 if there are none. Raises the error of no label."""
        decision = self.decision
        if decision.labels is None:
            raise decision.error if isinstance(decision.error, ApiError) else self.unread
        known = decision.scores or dict.fromkeys(decision.labels, 1.0)
        return {label: known.get(label, 0.0) for label in labels}


@dataclass(slots=True)
class TextParser:
    """Makes one HTTP request's texts into requests for a task."""

    setup: Setup
    caller: Caller
    signer: Signer
    response_ids: ResponseIds
    _plain: tuple[RequestOptions, ClassifyRequest] | None = None
    """The last request that differs from others with its options in nothing but its text."""

    def parse(self, text: str, options: RequestOptions) -> ClassifyRequest:
        """Raises ApiError if the task cannot take the text."""
        setup = self.setup
        if options.is_replay:
            raise invalid_request("Replays go to /v1/chat/completions.", "fairshot")
        text = setup.text_in(text) or text
        if not text.strip():
            raise invalid_request("There is no text to classify.", "input")
        item = Item(id="", text=text, fields=self._fields(text))
        try:
            route, body = build_request(
                setup.name, item, template=setup.template, match=setup.task.match
            )
        except FairshotError as error:
            warn_rarely("request_file", f"Task {setup.name}: {error}")
            message = "The task's `request` file cannot be used. The proxy's log says why."
            raise GatewayError(500, "internal_error", message) from None
        reply_id = self.signer.new_id(setup.name)
        if self._plain and self._plain[0] is options:  # It spares a fifth of a pool answer.
            return replace(self._plain[1], id=reply_id, text=text, body=body)
        adapter = GenerationAdapter(WIRES[route[1:]], body, self.caller, self.response_ids)
        request = adapter.parse(setup, options, reply_id)
        request = replace(request, text=text, label_only=True, wants_more=False)
        if not (setup.template or setup.pattern or request.shape):
            self._plain = options, request
        return request

    def _fields(self, text: str) -> dict[str, str]:
        """The values of the task's `input`, where its prompt has a place for each."""
        task = self.setup.task
        if not (task.input and (task.match or task.request)):
            return {}
        if (fields := MatchPattern(task.input, None).fields_in(text)) is None:
            raise invalid_request(f"Write the text as the task's `input` has it: {task.input}")
        return fields


def check_count(texts: int, limits: Limits) -> None:
    """Raise a 400 if one call has too many texts."""
    if texts > limits.classify_items:
        raise over_limit(400, "Too many texts in one call", "classify_items", limits.classify_items)
