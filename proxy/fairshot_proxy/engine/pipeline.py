"""The one path that every task's request takes."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from typing import TypeAlias

from fairshot_core.api import BackendResponse, CacheResult, ClassifyRequest, Decision, Json
from fairshot_core.records import Example
from fairshot_proxy.backends.base import Call
from fairshot_proxy.cache import Cache
from fairshot_proxy.engine.calls import BackendCalls, CallObserver
from fairshot_proxy.engine.decision import decide, read, undecided
from fairshot_proxy.engine.lookup import ResponseCache
from fairshot_proxy.engine.pool_answers import (
    decide_alone,
    falls_to_pool,
    fill_in_failure,
    may_answer_alone,
)
from fairshot_proxy.engine.prompt import render
from fairshot_proxy.engine.results import Meter, Result
from fairshot_proxy.engine.selection import PoolSearch
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.errors import RefusedError

StreamListener: TypeAlias = Callable[[CacheResult, Json, Mapping[str, str]], None]
"""Takes a backend's events as they arrive, with the cache's result and the stream's headers."""
Turn: TypeAlias = AbstractAsyncContextManager[object]
AT_ONCE: Turn = nullcontext()


class Engine:
    """Decides requests. It outlives reloads, so each request brings its set-up."""

    def __init__(self, cache: Cache, cache_ttl: float, on_call: CallObserver) -> None:
        self.cache = ResponseCache(cache, cache_ttl)
        self._pool = PoolSearch()
        self._on_call = on_call

    async def classify(
        self,
        setup: Setup,
        request: ClassifyRequest,
        meter: Meter,
        listener: StreamListener | None = None,
        turn: Turn = AT_ONCE,
    ) -> Decision:
        """Decide `request`. If no backend answers, the decision says so and holds the error.

        `listener` hears the backend's stream if this request causes one. It hears nothing where
        the pool model has a say, since the label may yet change. `turn` is entered before the
        backend is asked, so that one caller's many texts do not all reach it at once.
        """
        # The pool model comes before the cache, so that no decision depends on what is cached.
        if decision := await self.answer_alone(setup, request, meter):
            return decision
        if request.replay and request.replay.pool_only:
            error = RefusedError(
                409, "backend_needed", "The pool model does not answer this alone."
            )
            return undecided(setup, request, error, meter, "bypass")
        async with turn:
            decision = await self.ask(setup, request, meter, listener)
        if falls_to_pool(setup, request, decision):
            answer = await self._pool.pool_answer(setup, request, meter)
            return fill_in_failure(setup, request, decision, answer)
        return decision

    async def answer_alone(
        self, setup: Setup, request: ClassifyRequest, meter: Meter
    ) -> Decision | None:
        """The pool model's decision, or None if the backend is needed."""
        if not may_answer_alone(setup, request):
            return None
        answer = await self._pool.pool_answer(setup, request, meter)
        return decide_alone(setup, request, answer, meter)

    async def ask(
        self,
        setup: Setup,
        request: ClassifyRequest,
        meter: Meter,
        listener: StreamListener | None = None,
    ) -> Decision:
        """The full set-up's decision: the backend's answer, weighed by any rule."""

        async def ask_backend(cache: CacheResult, earlier: BackendResponse | None) -> Result:
            shots = await self._pool.select_shots(setup, request, meter)
            relay = partial(listener, cache) if listener and not setup.uses_pool_model else None
            calls = BackendCalls(setup, request, meter, relay, self._on_call)
            reused = await calls.reuse(earlier, shots) if earlier and shots is not None else None
            result = reused or await calls.ask(shots)
            # The evidence is cached with the response, so that a hit needs no search.
            return await self._pool.add_evidence(setup, request, result, meter)

        result = await self.cache.fetch(setup, request, meter, on_miss=ask_backend)
        if result.cache == "hit":  # The response may be older than the rule.
            result = await self._pool.add_evidence(setup, request, result, meter)
        return decide(setup, request, result, read(setup, request, result), meter)

    async def explain(self, setup: Setup, request: ClassifyRequest) -> tuple[Call, list[Example]]:
        """The call that `classify` would make, and the shots in it."""
        shots = await self._pool.select_shots(setup, request, Meter())
        return await render(setup, request, shots or [], setup.backends[0])
