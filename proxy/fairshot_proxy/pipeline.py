"""The one path that every task's request takes: cache, select, render, backend, read, store."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from fairshot_core.devices import usable_cpus
from fairshot_core.errors import FairshotError
from fairshot_core.records import Example
from fairshot_proxy.admission import Places
from fairshot_proxy.backends.base import Backend, Call, Relay
from fairshot_proxy.cache import Cache, CacheError, MustWait
from fairshot_proxy.cache.flights import Flights
from fairshot_proxy.cache.key import cache_key
from fairshot_proxy.calls import build_call
from fairshot_proxy.documents import Json
from fairshot_proxy.errors import ApiError, BackendError, NoAnswerError
from fairshot_proxy.logs import described, warn_rarely
from fairshot_proxy.query import Query
from fairshot_proxy.results import Answered, Mishap, Trace
from fairshot_selectors.decision.rule import pool_says
from fairshot_selectors.strategies import ZERO_SHOT

_SMALLEST_CONTEXT = 512

_Found = TypeVar("_Found")


class Pipeline:
    def __init__(self, cache: Cache, ttl: float, on_asked: Callable[[Query, Trace], None]) -> None:
        """`on_asked` hears of each backend call when it ends, which may outlast its caller."""
        self.cache = cache
        self.ttl = ttl
        self._flights: Flights[Answered] = Flights()
        self._on_asked = on_asked
        self._selecting = Places(usable_cpus(), "their shots")

    async def answer(self, query: Query, trace: Trace, relay: Relay | None = None) -> Answered:
        """Raises ApiError. `relay` gets the backend's stream, if this query is what causes one."""
        if query.setup.rule is None:
            return await self._answer(query, trace, relay)
        # Nothing is relayed, since the label may yet change.
        return await self._with_evidence(query, await self._answer(query, trace, None), trace)

    async def _answer(self, query: Query, trace: Trace, relay: Relay | None) -> Answered:
        key = trace.cache_key = cache_key(query)
        if not query.read_cache:
            trace.cache = "bypass"
            return await self._ask_and_store(query, key, trace, relay)

        with trace.stage("cache"):
            peeked = self.cache.peek(key, self.ttl)
        trace.cache = "hit"  # Unless the work that runs is this query's own.
        if isinstance(peeked, Answered):
            return peeked

        async def look_up_or_ask() -> Answered:
            trace.cache = "miss"
            found = await self._look_up(key, trace) if isinstance(peeked, MustWait) else None
            return found or await self._ask_and_store(query, key, trace, relay)

        # A look-up that waits is inside the flight, or one could start after another has stored.
        # A replay never falls back or goes without shots, so it shares with no one who might.
        try:
            return await self._flights.join(f"{query.replay}{key}", look_up_or_ask)
        except BaseException as error:
            followed, trace.cache = trace.cache == "hit", "miss"
            # The backend may have objected to a field that is not in the key, such as `metadata`.
            if followed and isinstance(error, BackendError) and not error.transient:
                return await self._ask_and_store(query, key, trace, relay)
            raise

    async def explain(self, query: Query) -> tuple[Call, list[Example]]:
        """The call that `answer` would make."""
        ranked = await self._select(query, Trace())
        return await _build(query, ranked or [], query.setup.backends[0])

    async def _look_up(self, key: str, trace: Trace) -> Answered | None:
        found = None
        try:
            with trace.stage("cache"):
                found = await self.cache.get(key, self.ttl)
            trace.cache = "hit" if found else "miss"
        except CacheError as error:
            trace.cache = "bypass"
            _mishap(trace, "cache_failed", f"Going on without the cache. {error}")
        return found

    async def _ask_and_store(
        self, query: Query, key: str, trace: Trace, relay: Relay | None
    ) -> Answered:
        ranked = await self._select(query, trace)
        try:
            answered = await self._ask_in_turn(query, ranked, trace, relay)
        finally:
            self._on_asked(query, trace)
        # Stored with the answer, so that a hit needs no search.
        answered = await self._with_evidence(query, answered, trace)
        # A stand-in for the real answer must not outlive the failure that called for it.
        as_configured = ranked is not None and not trace.failed_backends and trace.sound
        said_something = all(it.text.strip() for it in query.wire.answers(answered.reply))
        usable = query.write_cache and "cache_failed" not in trace.mishaps
        if as_configured and said_something and usable:
            try:
                with trace.stage("store"):
                    reply = query.wire.impersonal(answered.reply)
                    kept = answered if reply is answered.reply else replace(answered, reply=reply)
                    await self.cache.put(key, kept, self.ttl)
            except CacheError as error:
                _mishap(trace, "cache_failed", f"An answer was not cached. {error}")
        return answered

    async def _select(self, query: Query, trace: Trace) -> list[Example] | None:
        """The shots, best first, or None if they could not be chosen."""
        setup, left_out = query.setup, _left_out(query)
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

    async def _with_evidence(self, query: Query, answered: Answered, trace: Trace) -> Answered:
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
                    lambda: pool_says(setup.selector, rule.probe, query.text, _left_out(query)),
                )
        except Exception as error:  # Even under overload: the answer is paid for.
            _go_on_without(query, trace, "rule_skipped", "decision rule", error)
            return answered
        return replace(answered, evidence={setup.hash: [it.tolist() for it in said]})

    async def _search(self, query: Query, work: Callable[[], _Found]) -> _Found:
        async with self._selecting.take(query.setup.backends[0].waiting_limit):
            return await asyncio.to_thread(work)

    async def _ask_in_turn(
        self, query: Query, ranked: Sequence[Example] | None, trace: Trace, relay: Relay | None
    ) -> Answered:
        """The first answer of the backend and its fallbacks, or else the first one's error."""
        relayed = False

        def watched(event: Json, headers: Mapping[str, str]) -> None:
            nonlocal relayed
            if relay:
                relayed = True
                relay(event, headers)

        errors: list[ApiError] = []
        # A replay has no fallbacks: a measurement must not mix two models' answers.
        for backend in query.setup.backends[: 1 if query.replay else None]:
            try:
                return await self._ask(query, ranked, backend, trace, watched)
            except ApiError as error:
                trace.failed_backends.append(backend.name)
                if relayed or not (errors or error.transient):
                    raise
                errors.append(error)
        raise errors[0]

    async def _ask(
        self,
        query: Query,
        ranked: Sequence[Example] | None,
        backend: Backend,
        trace: Trace,
        relay: Relay,
    ) -> Answered:
        with trace.stage("render"):
            call, shots = await _build(query, ranked or [], backend)
        with trace.stage("backend"):
            completion = await backend.answer(call, relay)
        trace.backend_headers = completion.headers
        trace.usage = query.wire.usage(completion.reply)
        trace.sound = completion.finished
        if _looks_cut(call, trace.usage.prompt):
            # A count below any model's context is more likely an odd way of counting than a cut.
            trace.sound &= trace.usage.prompt < _SMALLEST_CONTEXT
            _mishap(
                trace,
                "prompt_cut",
                f"The backend {backend.name!r} counted fewer tokens than the prompt has words, so "
                "it probably cut the prompt. Raise its context size, or set `max_prompt_tokens`.",
            )
        return Answered(
            reply=completion.reply,
            backend=backend.name,
            strategy=ZERO_SHOT if ranked is None else query.plan.strategy,
            shots=[shot.id for shot in shots],
            scores=completion.scores,
            mishaps=[it for it in trace.mishaps if it in ("selection_failed", "prompt_cut")],
        )


async def _build(
    query: Query, ranked: Sequence[Example], backend: Backend
) -> tuple[Call, list[Example]]:
    # Counting tokens with a real tokenizer is too slow for the event loop.
    if backend.picks_labels:
        return await asyncio.to_thread(build_call, query, ranked, backend)
    return build_call(query, ranked, backend)


def _left_out(query: Query) -> str | None:
    return query.own_text if query.leave_out else None


def _looks_cut(call: Call, counted: int) -> bool:
    """No tokenizer makes fewer tokens than words. A margin is left all the same."""
    prompt = " ".join(call.wire.texts(call.body))
    if not 0 < counted < prompt.count(" ") + prompt.count("\n"):  # Splitting is slow.
        return False
    words = len(prompt.split())
    return words - counted > max(50, words // 10)


def _go_on_without(query: Query, trace: Trace, kind: Mishap, what: str, error: Exception) -> None:
    """A replay does not go on: its answer would pass for the set-up's."""
    cause = str(error) if isinstance(error, FairshotError) else described(error)
    _mishap(trace, kind, f"Task {query.setup.name}: no {what}. {cause}")
    if query.replay:
        message = f"The {what} could not be worked out. The proxy's log says why."
        raise NoAnswerError(503, "selection_failed", message) from None


def _mishap(trace: Trace, kind: Mishap, message: str) -> None:
    trace.mishaps.append(kind)
    warn_rarely(kind, message)
