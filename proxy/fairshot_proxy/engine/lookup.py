"""The cache stage: which requests share a response, and which responses are kept."""

from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from functools import partial
from hashlib import sha256
from typing import Any, TypeAlias

import orjson

from fairshot_core.api import BackendResponse, CacheResult, ClassifyRequest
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

_FORMAT = 3

# Every other field is part of the key, including those that Fairshot has never heard of.
_IGNORED_FIELDS = (
    "model",  # The backend's model takes its place.
    *("stream", "stream_options"),  # A stored answer is served in either form.
    *("user", "metadata", "safety_identifier", "prompt_cache_key"),  # The model never sees them.
)
_FEATURE_HEADERS = ("openai-beta", "anthropic-beta")

OnMiss: TypeAlias = Callable[[CacheResult], Awaitable[Result]]
"""Asks the backend. It is told whether the cache was missed or bypassed."""


def cache_key(setup: Setup, request: ClassifyRequest) -> str:
    """Equal for requests that may have the same answer.

    It needs no embedding and no search: the shots follow from the set-up, the plan and the text.
    """
    caller, backend, plan = request.caller, setup.backends[0], setup.plan(request.groups)
    kept_upstream = request.route == RESPONSES.path and request.body.get("store") is not False
    parts = [
        _FORMAT,
        setup.name,
        setup.answers_hash,  # A decision rule is applied to what is stored.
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

        async def ask(cache: CacheResult, *, cache_failed: bool = False) -> Result:
            try:
                result = replace(await on_miss(cache), cache=cache, cache_key=key)
            except ApiError as error:
                result = Result(error, cache, key)
            if cache_failed:
                return result.with_warning("cache_failed")
            if (entry := _entry_to_store(setup, request, result)) is None:
                return result
            try:
                with meter.stage("store"):
                    await self.store.put(key, entry, ttl)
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
            return _hit(request, key, stored) or await ask("miss")

        if not request.read_cache:
            return await ask("bypass")
        work: Callable[[], Coroutine[Any, Any, Result]] = partial(ask, "miss")
        try:
            with meter.stage("cache"):
                if hit := _hit(request, key, self.store.peek(key, ttl)):
                    return hit
        except WouldBlockError:
            work = look_up_or_ask

        # A replay never falls back or goes without shots, so it shares with no one who might.
        result, shared = await self._in_flight.run((key, bool(request.replay)), work)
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


def _hit(request: ClassifyRequest, key: str, stored: BackendResponse | None) -> Result | None:
    if stored is None or (stored.replays_only and not request.replay):
        return None
    return Result(stored, "hit", key)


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
