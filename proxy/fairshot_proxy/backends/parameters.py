"""A task's `parameters`, put in the words of the route and the model that get them.

They are written once, as for chat, and must then work for every caller. The caller's own fields
are never changed.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fairshot_core.api import Json
from fairshot_core.config.schema import TOKEN_LIMITS
from fairshot_proxy.errors import ApiError
from fairshot_proxy.payloads import as_count, as_object, as_text, without
from fairshot_proxy.wire import CHAT, COMPLETIONS, MESSAGES, RESPONSES, WireFormat

_LEAST_ON_RESPONSES = 16
_REASONING_TOKENS = 8192
_NOT_ON_RESPONSES = ("stop", "seed", "n", "frequency_penalty", "presence_penalty", "logit_bias")
_LOGPROBS = ("logprobs", "top_logprobs")
# Only these may be left out. Others, such as `store`, can be a promise to someone.
_SAMPLING = (*_NOT_ON_RESPONSES, *_LOGPROBS, "temperature", "top_p", "top_k", "min_p")
_UNSUPPORTED = re.compile(r"unsupported|n[o']t support|unknown_param|unrecognized|deprecated")
_OUT_OF_TOKENS = "output limit was reached"


class ParametersChangedError(Exception):
    """The model did not take the task's parameters as they were sent. The next attempt differs."""


def with_parameters(wire: WireFormat, body: Json, parameters: Mapping[str, Any]) -> Json:
    """`body`, with `parameters` wherever the caller has set none."""
    if not parameters:
        return body
    added = without(dict(parameters), *TOKEN_LIMITS)
    if name := _limit_to_add(body, parameters):
        limit = parameters[name]
        if wire is RESPONSES:
            added["max_output_tokens"] = max(as_count(limit), _LEAST_ON_RESPONSES)
        else:
            added[name if wire is CHAT and name != "max_output_tokens" else "max_tokens"] = limit
    if wire is RESPONSES:
        body, added = _for_responses(body, added)
    elif wire is MESSAGES:
        body, added = _for_messages(body, added)
    elif wire is COMPLETIONS and added.get("logprobs") is True:
        added["logprobs"] = min(as_count(added.pop("top_logprobs", 0)), 5)
    return body | {name: value for name, value in added.items() if body.get(name) is None}


def has_token_limit(fields: Mapping[str, Any]) -> bool:
    """Whether `fields` limit the answer's length, under any of the names for that."""
    return any(fields.get(name) is not None for name in TOKEN_LIMITS)


@dataclass(slots=True)
class ModelQuirks:
    """What a model turned out to need: learned from its replies, not guessed from its name."""

    refused: set[tuple[str, str]] = field(default_factory=set)
    """Parameters, each with the value that was refused."""
    reasons: bool = False
    """Whether hidden reasoning counts against the limit on an answer's length."""
    renames_limit: bool = False

    def adapt(self, parameters: Mapping[str, Any]) -> Json:
        """`parameters` as this model takes them."""
        fitted = {
            name: value
            for name, value in parameters.items()
            if (name, repr(value)) not in self.refused
        }
        for name in filter(parameters.get, TOKEN_LIMITS):
            limit = fitted.pop(name) + (_REASONING_TOKENS if self.reasons else 0)
            fitted["max_completion_tokens" if self.renames_limit else name] = limit
        return fitted

    def learn_from_error(self, error: ApiError, body: Json, sent: Mapping[str, Any]) -> None:
        """Note which of the parameters that were `sent` with `body` the `error` objects to."""
        detail = error.detail
        message = as_text(detail.get("message")).lower()
        has_limit = _limit_to_add(body, sent) is not None
        if has_limit and _OUT_OF_TOKENS in message:
            self.reasons = True
        elif _UNSUPPORTED.search(f"{detail.get('code')} {message}"):
            named = re.findall(r"\w+(?:\.\w+)*", f"{as_text(detail.get('param'))} {message}")
            ours = [name for name in sent if body.get(name) is None]
            culprit = next((name for name in named if name in (*ours, *TOKEN_LIMITS)), None)
            if culprit == "max_tokens" and has_limit:
                self.reasons = self.renames_limit = True
            elif culprit in _SAMPLING:
                together = _LOGPROBS if culprit in _LOGPROBS else (culprit,)
                self.refused |= {(name, repr(sent[name])) for name in together if name in sent}

    def learn_from_reply(self, wire: WireFormat, reply: Json, body: Json, sent: Json) -> None:
        """Note whether reasoning used up the limit on the answer's length."""
        answer = wire.answers(reply)[0]
        if answer.cut_off and not answer.filtered and _limit_to_add(body, sent):
            usage = as_object(reply.get("usage"))
            details = usage.get("completion_tokens_details") or usage.get("output_tokens_details")
            hidden = as_object(details).get("reasoning_tokens")
            shown = answer.text.startswith("<") or wire.without_reasoning(reply) != reply
            self.reasons |= bool(hidden or shown)


def _limit_to_add(body: Json, parameters: Mapping[str, Any]) -> str | None:
    return None if has_token_limit(body) else next(filter(parameters.get, TOKEN_LIMITS), None)


def _for_messages(body: Json, parameters: Json) -> tuple[Json, Json]:
    """The same for Anthropic's API."""
    wanted = as_object(as_object(parameters.get("response_format")).get("json_schema"))
    if schema := wanted.get("schema"):
        asked = {"format": {"type": "json_schema", "schema": schema}}
        body = body | {"output_config": asked | as_object(body.get("output_config"))}
    lacking = ("response_format", "reasoning_effort", "verbosity", *_LOGPROBS, *_NOT_ON_RESPONSES)
    taken = without(parameters, *lacking)
    if stop := parameters.get("stop"):
        taken["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    return body, taken


def _for_responses(body: Json, parameters: Json) -> tuple[Json, Json]:
    """`body` with what the Responses API nests, and the parameters that it takes as they are."""
    output_format = as_object(parameters.get("response_format"))
    flat = without(output_format, "json_schema") | as_object(output_format.get("json_schema"))
    for parent, key, value in [
        ("reasoning", "effort", parameters.get("reasoning_effort")),
        ("text", "verbosity", parameters.get("verbosity")),
        ("text", "format", flat),
    ]:
        if value:
            body = body | {parent: {key: value} | as_object(body.get(parent))}
    included, wanted = body.get("include") or [], "message.output_text.logprobs"
    if parameters.get("logprobs") and isinstance(included, list) and wanted not in included:
        body = body | {"include": [*included, wanted]}
    nested = ("reasoning_effort", "verbosity", "response_format", "logprobs")
    return body, without(parameters, *nested, *_NOT_ON_RESPONSES)
