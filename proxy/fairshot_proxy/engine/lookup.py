"""The cache stage: which requests share a response, and which responses are kept."""

import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from functools import partial
from hashlib import sha256
from typing import Any, TypeAlias

import orjson

from fairshot_core.api import BackendResponse, CacheResult, ClassifyRequest
from fairshot_proxy.backends.base import Call
from fairshot_proxy.backends.parameters import has_token_limit
from fairshot_proxy.cache import Cache, CacheError, WouldBlockError
from fairshot_proxy.concurrency import SingleFlight
from fairshot_proxy.engine.results import Meter, Result
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.errors import ApiError, BackendError
from fairshot_proxy.logs import warn_rarely
from fairshot_proxy.payloads import without
from fairshot_proxy.signing import key_digest
from fairshot_proxy.wire import RESPONSES, WIRES
from fairshot_proxy.wire.base import Answer

_FORMAT = 4
_LEAST_TTL = 0.001

# Every other field is part of the key, including those that Fairshot has never heard of.
_IGNORED_FIELDS = (
    "model",  # The backend's model takes its place.
    *("stream", "stream_options"),  # A stored answer is served in either form.
    *("user", "metadata", "safety_identifier", "prompt_cache_key"),  # The model never sees them.
)
_FEATURE_HEADERS = ("openai-beta", "anthropic-beta")

OnMiss: TypeAlias = Callable[[CacheResult, BackendResponse | None], Awaitable[Result]]
"""Gets a response. It is told whether the cache was missed or bypassed.

It is also given any response from before a pool edit, which it may find to be a hit after all.
"""


def cache_key(setup: Setup, request: ClassifyRequest) -> str:
    """Equal for requests that may have the same answer.

    It needs no embedding and no search: the shots follow from the pool, the plan and the text. The
    pool is left out, so that an answer can outlive an edit. The response says which pool it had.
    """
    caller, backend, plan = request.caller, setup.backends[0], setup.plan(request.groups)
    kept_upstream = request.route == RESPONSES.path and request.body.get("store") is not False
    parts = [
        _FORMAT,
        setup.name,
        setup.prompt_hash,  # A decision rule is applied to what is stored.
        request.route,
        without(request.body, *_IGNORED_FIELDS),
        [plan.strategy, plan.group],
        [request.leave_out, request.replay.sample if request.replay else 0],
        dict(request.groups) if setup.task.attribute_prompt else None,
        # An answer that one caller's key paid for, or was allowed, is not another's.
        dict(backend.credentials(caller)),
        None if backend.config.api_key_env else dict(caller.credentials),
        # Nor is a response that the backend keeps, and that its id leads to.
        key_digest(caller.all_headers).hex() if kept_upstream else None,
        [caller.query, *map(caller.headers.get, _FEATURE_HEADERS)],
    ]
    return sha256(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS)).hexdigest()


def prompt_digest(call: Call) -> str:
    """Equal for calls that ask the backend the same thing."""
    asked = [without(call.body, *_IGNORED_FIELDS), call.choices and dict(call.choices.replies)]
    return sha256(orjson.dumps(asked, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]


class ResponseCache:
    """Answers from the cache, or from an identical request in flight. It never costs an answer."""

    def __init__(self, store: Cache, ttl: float) -> None:
        self.store = store
        self.ttl = ttl
        self._in_flight: SingleFlight[Result] = SingleFlight()

    async def fetch(
        self, setup: Setup, request: ClassifyRequest, meter: Meter, on_miss: OnMiss
    ) -> Result:
        """The stored response, or else what `on_miss` gives, which is stored if it deserves it."""
        key, ttl = cache_key(setup, request), self._ttl_for(setup)

        async def ask(
            cache: CacheResult, earlier: BackendResponse | None = None, cache_failed: bool = False
        ) -> Result:
            try:
                result = await on_miss(cache, _usable(request, earlier))
                cache = "hit" if result.cache == "hit" else cache
                result = replace(result, cache=cache, cache_key=key)
            except ApiError as error:
                result = Result(error, cache, key)
            if cache_failed:
                return result.with_warning("cache_failed")
            if (entry := _entry_to_store(setup, request, result)) is None:
                return result
            try:
                with meter.stage("store"):
                    age = time.time() - entry.stored_at if entry.stored_at else 0
                    await self.store.put(key, entry, max(ttl - age, _LEAST_TTL))
            except CacheError as error:
                warn_rarely("cache_failed", f"An answer was not cached. {error}")
                return result.with_warning("cache_failed")
            return result

        # A look-up that waits is inside the flight, or a call could follow a stored answer.
        async def look_up_or_ask() -> Result:
            try:
                with meter.stage("cache"):
                    stored = await self.store.get(key, ttl)
            except CacheError as error:
                warn_rarely("cache_failed", f"Going on without the cache. {error}")
                return await ask("bypass", cache_failed=True)
            return _hit(setup, request, key, stored) or await ask("miss", stored)

        if not request.read_cache:
            return await ask("bypass")
        work: Callable[[], Coroutine[Any, Any, Result]] = look_up_or_ask
        with suppress(WouldBlockError), meter.stage("cache"):
            stored = self.store.peek(key, ttl)
            if hit := _hit(setup, request, key, stored):
                return hit
            work = partial(ask, "miss", stored)

        # A replay never falls back or goes without shots, so it shares with no one who might.
        result, shared = await self._in_flight.run(
            (key, setup.answers_hash, bool(request.replay)), work
        )
        if not shared:
            return result
        outcome = result.outcome
        # The backend may have objected to a field that is not in the key, such as `metadata`.
        if type(outcome) is BackendError and not outcome.transient:
            return await ask("miss")
        return Result(outcome, "miss" if isinstance(outcome, ApiError) else "hit", key)

    def _ttl_for(self, setup: Setup) -> float:
        """An answer can repeat its text, so it does not outlive the task's `retention`."""
        retention = setup.task.retention
        return self.ttl if retention is None else min(self.ttl, retention.total_seconds())


def _usable(request: ClassifyRequest, stored: BackendResponse | None) -> BackendResponse | None:
    return None if stored and stored.replays_only and not request.replay else stored


def _hit(
    setup: Setup, request: ClassifyRequest, key: str, stored: BackendResponse | None
) -> Result | None:
    if stored and stored.setup == setup.answers_hash and _usable(request, stored):
        return Result(stored, "hit", key)
    return None


def _entry_to_store(
    setup: Setup, request: ClassifyRequest, result: Result
) -> BackendResponse | None:
    """The response as the cache keeps it, or None if it must not be kept."""
    response, wire = result.outcome, WIRES[request.route]
    if isinstance(response, ApiError) or not (request.write_cache and result.complete):
        return None
    if setup.is_stand_in(response):  # It must not outlive the failure that called for it.
        return None
    answers = wire.answers(response.body)
    poor = any(_is_poor(setup, request, answer) for answer in answers)
    # A measurement keeps what it paid for, or asking twice would improve its figures.
    if (poor and not request.replay) or not all(answer.text.strip() for answer in answers):
        return None
    body = wire.without_echo(response.body)
    return (
        replace(response, body=body, replays_only=poor)
        if poor or body is not response.body
        else response
    )


def _is_poor(setup: Setup, request: ClassifyRequest, answer: Answer) -> bool:
    """Whether another call may well do better. A bare label that met its token limit will not."""
    if setup.read_label(answer, request.shape) is None:
        return True
    return answer.cut_off and not any(map(has_token_limit, (request.body, setup.task.parameters)))
