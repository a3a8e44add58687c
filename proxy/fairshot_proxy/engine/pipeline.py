"""The one path that every task's request takes: cache, select, render, backend, read, store."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from fairshot_core.errors import FairshotError
from fairshot_core.pretrained import usable_cpus
from fairshot_core.records import Example
from fairshot_proxy.backends.base import Call, Relay
from fairshot_proxy.backends.parameters import has_token_limit
from fairshot_proxy.cache import Cache, CacheError, MustWait
from fairshot_proxy.concurrency import ConcurrencyLimiter, SingleFlight
from fairshot_proxy.engine.calls import BackendCalls, prepare_call
from fairshot_proxy.engine.lookup import cache_key
from fairshot_proxy.errors import ApiError, BackendError, GatewayError
from fairshot_proxy.logs import describe_error, warn_rarely
from fairshot_proxy.query import Query
from fairshot_proxy.results import BackendResponse, Trace, WarningCode
from fairshot_proxy.wire.base import Answer
from fairshot_selectors.decision.rule import pool_says

_ADVICE: dict[WarningCode, str] = {
    "prompt_cut": "counted fewer tokens than the prompt has words, so it probably cut the prompt. "
    "Raise its context size, or set `max_prompt_tokens`.",
    "no_room_for_shots": "was sent no shots, since none fitted. Raise `max_prompt_tokens`.",
    "shots_filtered": "blocked a prompt's shots, and answered without them.",
    "parameter_dropped": "refuses one of the task's `parameters`, which is left out.",
    "quote_withheld": "quoted the pool in its reply. That part was withheld.",
}

_Found = TypeVar("_Found")


class Pipeline:
    def __init__(self, cache: Cache, ttl: float, on_asked: Callable[[Query, Trace], None]) -> None:
        """`on_asked` hears of each backend call when it ends, which may outlast its caller."""
        self.cache = cache
        self.ttl = ttl
        self._flights: SingleFlight[BackendResponse] = SingleFlight()
        self._on_asked = on_asked
        self._selecting = ConcurrencyLimiter(usable_cpus(), "their shots")

    async def answer(
        self, query: Query, trace: Trace, relay: Relay | None = None
    ) -> BackendResponse:
        """Raises ApiError. `relay` gets the backend's stream, if this query is what causes one."""
        if query.setup.rule is None:
            return await self._answer(query, trace, relay)
        # Nothing is relayed, since the label may yet change.
        return await self._with_evidence(query, await self._answer(query, trace, None), trace)

    async def _answer(self, query: Query, trace: Trace, relay: Relay | None) -> BackendResponse:
        key = trace.cache_key = cache_key(query)
        if not query.read_cache:
            trace.cache = "bypass"
            return await self._ask_and_store(query, key, trace, relay)

        with trace.stage("cache"):
            peeked = self.cache.peek(key, self._ttl_for(query))
        trace.cache = "hit"  # Unless the work that runs is this query's own.
        if isinstance(peeked, BackendResponse) and _serves(query, peeked):
            return peeked

        async def look_up_or_ask() -> BackendResponse:
            trace.cache = "miss"
            found = await self._look_up(query, key, trace) if isinstance(peeked, MustWait) else None
            return found or await self._ask_and_store(query, key, trace, relay)

        # A look-up that waits is inside the flight, or one could start after another has stored.
        # A replay never falls back or goes without shots, so it shares with no one who might.
        try:
            return await self._flights.join(f"{query.replay}{key}", look_up_or_ask)
        except BaseException as error:
            followed, trace.cache = trace.cache == "hit", "miss"
            # The backend may have objected to a field that is not in the key, such as `metadata`.
            if followed and type(error) is BackendError and not error.transient:
                return await self._ask_and_store(query, key, trace, relay)
            raise

    async def explain(self, query: Query) -> tuple[Call, list[Example]]:
        """The call that `answer` would make."""
        ranked = await self._select(query, Trace())
        return await prepare_call(query, ranked or [], query.setup.backends[0])

    def _ttl_for(self, query: Query) -> float:
        """An answer can repeat its text, so it does not outlive the task's `retention`."""
        retention = query.setup.task.retention
        return self.ttl if retention is None else min(self.ttl, retention.total_seconds())

    async def _look_up(self, query: Query, key: str, trace: Trace) -> BackendResponse | None:
        found = None
        try:
            with trace.stage("cache"):
                found = _serves(query, await self.cache.get(key, self._ttl_for(query)))
            trace.cache = "hit" if found else "miss"
        except CacheError as error:
            trace.cache = "bypass"
            _mishap(trace, "cache_failed", f"Going on without the cache. {error}")
        return found

    async def _ask_and_store(
        self, query: Query, key: str, trace: Trace, relay: Relay | None
    ) -> BackendResponse:
        ranked = await self._select(query, trace)
        try:
            answered = await BackendCalls(query, trace, relay).answer(ranked)
        finally:
            self._on_asked(query, trace)
        for kind in answered.mishaps:
            _mishap(trace, kind, f"The backend {answered.backend!r} {_ADVICE[kind]}")
        if ranked is None:
            answered = replace(answered, mishaps=[*answered.mishaps, "selection_failed"])
        # Stored with the answer, so that a hit needs no search.
        answered = await self._with_evidence(query, answered, trace)
        # A stand-in for the real answer must not outlive the failure that called for it.
        own = answered.backend == query.setup.backends[0].name
        as_configured = ranked is not None and own and trace.sound
        answers = query.wire.answers(answered.reply)
        said_something = all(answer.text.strip() for answer in answers)
        # A measurement keeps what it paid for, or asking twice would improve its figures.
        poor = any(_is_poor(query, answer) for answer in answers)
        usable = query.write_cache and "cache_failed" not in trace.mishaps
        if as_configured and said_something and usable and (query.replay or not poor):
            try:
                with trace.stage("store"):
                    reply = query.wire.impersonal(answered.reply)
                    kept = replace(answered, reply=reply, replays_only=poor)
                    await self.cache.put(key, kept, self._ttl_for(query))
            except CacheError as error:
                _mishap(trace, "cache_failed", f"An answer was not cached. {error}")
        return answered

    async def _select(self, query: Query, trace: Trace) -> list[Example] | None:
        """The shots, best first, or None if they could not be chosen."""
        setup, left_out = query.setup, query.left_out
        select = partial(setup.select, query.text, query.plan, leave_out=left_out)
        try:
            with trace.stage("select"):
                if not setup.selects_quickly(query.text, query.plan, leave_out=left_out):
                    return await self._search(query, select)
                shots = select()
        except ApiError:
            raise
        except Exception as error:  # A strategy may be another package's code.
            _go_on_without(query, trace, "selection_failed", "shots", error)
            return None
        if query.plan.searches:
            # Other requests' searches come next, while the index is in the processor's cache.
            await asyncio.sleep(0)
        return shots

    async def _with_evidence(
        self, query: Query, answered: BackendResponse, trace: Trace
    ) -> BackendResponse:
        """`answered`, with what the task's rule needs of the pool, if it has a rule to apply."""
        setup, rule = query.setup, query.setup.rule
        if rule is None or setup.hash in answered.evidence or "rule_skipped" in trace.mishaps:
            return answered
        if answered.backend != setup.backends[0].name or "selection_failed" in answered.mishaps:
            trace.mishaps.append("rule_skipped")  # It was fitted on other answers than this.
            return answered
        try:
            with trace.stage("decide"):
                said = await self._search(
                    query,
                    lambda: pool_says(setup.selector, rule.probe, query.text, query.left_out),
                )
        except Exception as error:  # Even under overload: the answer is paid for.
            _go_on_without(query, trace, "rule_skipped", "decision rule", error)
            return answered
        return replace(answered, evidence={setup.hash: [it.tolist() for it in said]})

    async def _search(self, query: Query, work: Callable[[], _Found]) -> _Found:
        async with self._selecting.take(query.setup.backends[0].waiting_limit):
            return await asyncio.to_thread(work)


def _is_poor(query: Query, answer: Answer) -> bool:
    """Whether another call may well do better. A bare label that met its token limit will not."""
    if query.label_in(answer) is None:
        return True
    return answer.cut_off and not any(
        map(has_token_limit, (query.body, query.setup.task.parameters))
    )


def _serves(query: Query, stored: BackendResponse | None) -> BackendResponse | None:
    return None if stored and stored.replays_only and not query.replay else stored


def _go_on_without(
    query: Query, trace: Trace, kind: WarningCode, what: str, error: Exception
) -> None:
    """A replay does not go on: its answer would pass for the set-up's."""
    cause = str(error) if isinstance(error, FairshotError) else describe_error(error)
    _mishap(trace, kind, f"Task {query.setup.name}: no {what}. {cause}")
    if query.replay:
        message = f"The {what} could not be worked out. The proxy's log says why."
        raise GatewayError(503, "selection_failed", message) from None


def _mishap(trace: Trace, kind: WarningCode, message: str) -> None:
    trace.mishaps.append(kind)
    warn_rarely(kind, message)
