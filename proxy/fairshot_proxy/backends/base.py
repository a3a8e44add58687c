"""What every backend does: take a call in any wire format, and give back a checked reply.

Headers cross the proxy by an allow-list, both ways. A gateway behind Fairshot may take its target
or key from a header, and the HTTP client has already undone the reply's `Content-Encoding`.
"""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Callable, Container, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

from fairshot_core.api import Caller, Json
from fairshot_core.config import BackendConfig
from fairshot_core.config.schema import TOKEN_LIMITS, Route
from fairshot_core.errors import ConfigError
from fairshot_core.label_sets import split_set
from fairshot_core.progress import Progress
from fairshot_proxy.backends.parameters import ModelQuirks, ParametersChangedError, with_parameters
from fairshot_proxy.concurrency import ConcurrencyLimiter
from fairshot_proxy.errors import ApiError, invalid_reply
from fairshot_proxy.payloads import as_object, as_text, without
from fairshot_proxy.wire import CHAT, MESSAGES, WireFormat
from fairshot_proxy.wire.translation import from_chat, to_chat

_REQUEST_SHAPES = 256

_MESSAGE_TOKENS = 5
# Lao, Burmese, Amharic and their neighbours in Unicode, and emoji, often take a token a byte.
_SPELT_IN_BYTES = re.compile("[\u0e80-\u1cff\U00010000-\U0010ffff]")
# A Chinese, Japanese or Korean character says about as much as three letters.
_SYLLABLES = re.compile("[\u3040-\ud7af]")
_MAX_DISCOUNT = 4


Relay: TypeAlias = Callable[[Json, Mapping[str, str]], None]
"""Takes a stream's events as they arrive, with the headers that the stream came with."""


CREDENTIALS = ("authorization", "api-key", "x-api-key", "openai-organization", "openai-project")

_UPSTREAM = (
    *("accept", "content-type", "user-agent", "idempotency-key", "openai-beta", "anthropic-beta"),
    *("anthropic-version", "x-request-id", "x-client-request-id", "traceparent", "tracestate"),
    *("http-referer", "x-title"),
)
_DOWNSTREAM = (
    *("retry-after", "retry-after-ms", "x-should-retry", "x-request-id", "request-id"),
    *("apim-request-id", "openai-processing-ms", "openai-version", "openai-poll-after-ms"),
)
_CONTENT = ("content-type", "content-disposition", "cache-control", "etag", "last-modified")


@dataclass(slots=True)
class LabelChoices:
    """The closed set of answers, for a backend that picks one by likelihood."""

    words: Mapping[str, str]
    """What is scored for each label."""
    replies: Mapping[str, str]
    """What is sent back for each label: its words, or a JSON document."""
    tool: str | None = None

    @property
    def answers(self) -> Mapping[str, str]:
        """The words of each whole answer that a model can be asked the likelihood of."""
        return self.words

    def scores(self, shares: Mapping[str, float]) -> dict[str, float]:
        """Each label's probability, given that of each of the `answers`."""
        return dict(shares)

    def reply(self, scores: Mapping[str, float]) -> str:
        return self.replies[max(scores, key=scores.__getitem__)]


@dataclass(slots=True, kw_only=True)
class SetChoices(LabelChoices):
    """The same on a multi-label task, where `replies` has the cells that are worth scoring."""

    sets: Mapping[str, str]
    """The words for each of those cells."""
    write: Callable[[Iterable[str]], str | None]
    """Gives the reply for any labels, unless the request's schema forbids so many or so few."""

    @property
    def answers(self) -> Mapping[str, str]:
        return self.sets

    def scores(self, shares: Mapping[str, float]) -> dict[str, float]:
        found = dict.fromkeys(self.words, 0.0)
        for cell, share in shares.items():
            for label in split_set(cell):
                found[label] = min(found[label] + share, 1.0)
        return found

    def reply(self, scores: Mapping[str, float]) -> str:
        def lead(cell: str) -> float:
            return sum(scores[label] - 0.5 for label in split_set(cell))

        chosen = self.write(label for label in scores if scores[label] >= 0.5)
        return chosen or self.replies[max(self.replies, key=lead)]


@dataclass(slots=True)
class Call:
    """One request to a backend, with the shots already in its body."""

    wire: WireFormat
    body: Json
    caller: Caller
    shot_texts: Sequence[str] = ()
    """To be kept out of error messages."""
    choices: LabelChoices | None = None
    seed: str | None = None
    """Makes the embedded model's sampling repeatable, where the request has no seed of its own."""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """The task's, which are added to `body` once the route is known."""


@dataclass(slots=True)
class Completion:
    """A backend's whole reply to one call, in the call's wire format."""

    reply: Json
    headers: Mapping[str, str] = field(default_factory=dict)
    scores: Mapping[str, float] | None = None
    finished: bool = True
    """False for a stream that ended properly, but never said that its answer was complete."""
    dropped_parameters: bool = False
    """Whether the call went without one of the task's parameters, which the model refuses."""


class Backend(ABC):
    """A model that answers calls. A new kind implements `_send` for chat, and gets the rest.

    This class limits concurrency, translates the other wire formats to chat, and fits the task's
    `parameters` to the model.
    """

    picks_labels = False
    """Whether it takes `Call.choices`, and so wants a plain prompt whatever the answer's shape."""
    prompt_tokens: int | None = None
    """The default budget for a whole prompt, where the model's limit is known."""

    def __init__(self, name: str, config: BackendConfig, waiting_limit: int) -> None:
        self.name = name
        self.config = config
        self.waiting_limit = waiting_limit
        self._limiter = ConcurrencyLimiter(self._concurrency(), f"the backend {name!r}")
        self._quirks_for: Callable[[str], ModelQuirks] = lru_cache(_REQUEST_SHAPES)(
            lambda _: ModelQuirks()
        )

    @property
    def model(self) -> str:
        return self.config.model

    @cached_property
    def identity(self) -> list[object]:
        """What decides its answers, for the set-up's hash. Time-outs and limits do not."""
        return [self.config.model, self.config.base_url]

    def prepare(self, progress: Progress) -> None:
        """Do the slow, blocking set-up now, and raise FairshotError if calls could not work."""
        self.key()

    def key(self) -> str | None:
        """The key from `api_key_env`, if there is one. Raises ConfigError if it is not set."""
        variable = self.config.api_key_env
        if variable is None:
            return None
        key = os.environ.get(variable, "").strip()
        if not (key and key.isascii() and key.isprintable()):
            raise ConfigError(
                f"The backend {self.name!r} needs a key. Set the environment variable {variable} "
                f"to it, or remove `api_key_env` from [backends.{self.name}]."
            )
        return key

    @property
    def takes_callers_key(self) -> bool:
        return bool(self.config.forward_key)

    def credentials(self, caller: Caller) -> Mapping[str, str]:
        """The part of the caller's credentials that this backend would send upstream."""
        return {}

    def count_tokens(self, text: str) -> int:
        """A high estimate, with a message's overhead: a remote tokenizer is not known."""
        rare = 0 if text.isascii() else len(_SPELT_IN_BYTES.findall(text))
        return len(text.encode()) // 3 + 2 * rare + _MESSAGE_TOKENS if text else 0

    def count_fairly(self, text: str) -> int:
        """The tokens of an English text as long as this one, for a budget that is no hard limit.

        Hindi takes nearly three times the bytes of English, and would get a third of the shots.
        The count is at least a quarter of `count_tokens`, which bounds what the prompt really has.
        """
        tokens = self.count_tokens(text)
        if text.isascii():
            return tokens
        letters = len(text) + 2 * len(_SYLLABLES.findall(text))
        return max(letters // 3 + _MESSAGE_TOKENS, tokens // _MAX_DISCOUNT)

    async def answer(self, call: Call, relay: Relay | None = None) -> Completion:
        """The whole reply. A stream's events also go to `relay`.

        Raises ApiError, or ParametersChangedError if the same call is worth another attempt.
        """
        async with self.slot():
            return await self._by_some_route(call, relay)

    async def post(self, route: Route, body: Json, caller: Caller) -> Json | None:
        """The reply of a route that is no wire format, or None if the backend lacks the route."""
        return None

    def slot(self) -> AbstractAsyncContextManager[None]:
        """One of the `max_concurrency` calls that may run. Raises a 503 if too many wait."""
        return self._limiter.slot(self.waiting_limit)

    @abstractmethod
    async def _send(self, call: Call, relay: Relay | None) -> Completion: ...

    def _concurrency(self) -> int:
        return self.config.max_concurrency

    async def _by_some_route(self, call: Call, relay: Relay | None) -> Completion:
        return await (self._by_own_route(call, relay) if call.wire is CHAT else self._by_chat(call))

    async def _by_chat(self, call: Call) -> Completion:
        body, parameters = self._as_chat(call), call.parameters
        if call.wire is MESSAGES and "max_tokens" in body:
            # Anthropic's clients must send a limit. As a parameter, it is fitted to the model.
            limit = {"max_tokens": body.pop("max_tokens")}
            parameters = without(dict(parameters), *TOKEN_LIMITS) | limit
        as_chat = replace(call, wire=CHAT, body=body, parameters=parameters)
        chat = await self._by_some_route(as_chat, None)
        return replace(chat, reply=from_chat(call.wire, chat.reply, call.body))

    def _as_chat(self, call: Call) -> Json:
        return to_chat(call.wire, call.body)

    async def _by_own_route(self, call: Call, relay: Relay | None) -> Completion:
        if not call.parameters:
            return await self._send(call, relay)
        wire, body = call.wire, call.body
        # What a model refuses can depend on the rest: a temperature while it reasons, say.
        effort = body.get("reasoning_effort") or as_object(body.get("reasoning")).get("effort")
        fields = " ".join(sorted(filter(body.get, body)))
        quirks = self._quirks_for(f"{wire.name} {as_text(effort)} {fields}"[:1000])
        sent = quirks.adapt(call.parameters)
        try:
            completion = await self._send(
                replace(call, body=with_parameters(wire, body, sent)), relay
            )
        except ApiError as error:
            if error.status in (400, 422):
                quirks.learn_from_error(error, body, sent)
                if quirks.adapt(call.parameters) != sent:
                    raise ParametersChangedError from None
            raise
        quirks.learn_from_reply(wire, completion.reply, body, sent)
        if wire.answers(completion.reply)[0].cut_off and quirks.adapt(call.parameters) != sent:
            raise ParametersChangedError
        return replace(completion, dropped_parameters=len(sent) < len(call.parameters))

    async def _collect(
        self,
        wire: WireFormat,
        events: AsyncIterable[Json | None],
        headers: Mapping[str, str],
        relay: Relay | None,
    ) -> Completion:
        """Put a stream together, and relay it. A None among `events` marks its end."""
        seen, marked = [], False
        async for sent in events:
            if sent is None:
                marked = True
                continue
            event = without(sent, "fairshot")
            seen.append(event)
            if relay:
                relay(event, headers)
        finished = wire.is_finished(seen)
        if not (finished or marked):
            raise invalid_reply("ended its stream before the answer was finished")
        return Completion(
            wire.check_reply(wire.assemble(seen), self.model), headers, finished=finished
        )


def upstream_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """The caller's headers that every backend gets."""
    return select_headers(headers, _UPSTREAM, "x-stainless-")


def credentials_in(headers: Mapping[str, str]) -> dict[str, str]:
    """The headers that hold the caller's key and account."""
    return select_headers(headers, CREDENTIALS)


def downstream_headers(headers: Mapping[str, str], *, with_content: bool = False) -> dict[str, str]:
    """The backend's headers that the caller gets.

    `with_content` adds those that describe the body, for one that is relayed as it is.
    """
    names = _DOWNSTREAM + (_CONTENT if with_content else ())
    return select_headers(headers, names, "x-ratelimit-", "anthropic-ratelimit-")


def select_headers(
    headers: Mapping[str, str], names: Container[str], *prefixes: str
) -> dict[str, str]:
    """The headers with one of these `names` or `prefixes`, if their values are plain ASCII."""
    return {
        name: value
        for typed, value in headers.items()
        if ((name := typed.lower()) in names or name.startswith(prefixes))
        and value.isascii()
        and value.isprintable()
    }
