"""The stages that search the pool: for a prompt's shots, a rule's evidence and its own answer."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar
from weakref import WeakSet

from fairshot_core.api import ClassifyRequest, WarningCode
from fairshot_core.errors import FairshotError
from fairshot_core.pretrained import usable_cpus
from fairshot_core.records import Example
from fairshot_proxy.concurrency import Batcher, ConcurrencyLimiter
from fairshot_proxy.engine.results import Meter, Result
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.errors import ApiError, GatewayError
from fairshot_proxy.logs import describe_error, warn_rarely
from fairshot_selectors.decision.cascade import PoolAnswer, pool_answers
from fairshot_selectors.embedders.base import BATCH_TEXTS
from fairshot_selectors.index import PoolIndex

T = TypeVar("T")

# All in a batch wait for all of it, so a long text goes alone.
_BATCH_CHARACTERS = 3000
_ANSWERS_A_TURN = 64


class PoolSearch:
    """Embeds texts in batches, and then searches: on the loop if that is quick, else in a thread.

    A text's vector is kept for its request's later stages, and depends on no other text.

    When a search fails, live traffic goes on without it. A replay gets an error instead, since its
    answer would pass for the set-up's.
    """

    def __init__(self) -> None:
        self._limiter = ConcurrencyLimiter(usable_cpus(), "their shots")
        self._embedding = Batcher(PoolIndex.embed_all, usable_cpus(), "the embedder")
        self._answering = Batcher(_pool_answers, 0, "the pool model")
        self._with_pool_model: WeakSet[Setup] = WeakSet()

    async def select_shots(
        self, setup: Setup, request: ClassifyRequest, meter: Meter
    ) -> list[Example] | None:
        """The shots, best first, or None if they could not be chosen. Raises ApiError."""
        text, plan, leave_out = request.text, setup.plan(request.groups), request.leave_out
        select = partial(setup.select, text, plan, leave_out=leave_out)
        try:
            with meter.stage("select"):
                if setup.selector.embeds(plan, setup.task.retrieval):
                    await self._embed(setup, text)
                if not setup.selects_quickly(text, plan, leave_out=leave_out):
                    return await self._in_thread(setup, select)
                shots = select()
        except ApiError:
            raise
        except Exception as error:  # A strategy may be another package's code.
            _warn(request, "selection_failed", "shots", error)
            if request.replay:
                raise _replay_error("shots") from None
            return None
        if plan.searches:
            # Other requests' searches come next, while the index is in the processor's cache.
            await asyncio.sleep(0)
        return shots

    async def add_evidence(
        self, setup: Setup, request: ClassifyRequest, result: Result, meter: Meter
    ) -> Result:
        """`result` with what the pool says of the text, if the task has a rule to apply."""
        response, rule = result.outcome, setup.rule
        if rule is None or isinstance(response, ApiError) or setup.hash in response.evidence:
            return result
        if "rule_skipped" in result.warnings:  # It has been tried for this request.
            return result
        # The rule was fitted on other answers than a stand-in's, and on texts alone.
        if setup.is_stand_in(response) or request.has_attachments:
            return result.with_warning("rule_skipped")
        try:
            evidence = await self._evidence(setup, request, meter)
        except Exception as error:  # Even under overload: the answer is paid for.
            _warn(request, "rule_skipped", "decision rule", error)
            if request.replay:
                return replace(result, outcome=_replay_error("decision rule"))
            return result.with_warning("rule_skipped")
        return replace(result, outcome=replace(response, evidence={setup.hash: evidence}))

    async def pool_answer(
        self, setup: Setup, request: ClassifyRequest, meter: Meter
    ) -> PoolAnswer | None:
        """The pool model's own answer, or None if it cannot be had."""
        try:
            with meter.stage("decide"):
                if setup not in self._with_pool_model:  # The first call may have to train it.
                    await asyncio.to_thread(setup.pool_model)
                    self._with_pool_model.add(setup)
                await self._embed(setup, request.text)
                return await self._answering.run(setup, request, share=1 / _ANSWERS_A_TURN)
        except Exception as error:  # The backend may still answer.
            _warn(request, "selection_failed", "answer from the pool", error)
            return None

    async def _evidence(
        self, setup: Setup, request: ClassifyRequest, meter: Meter
    ) -> list[list[float]]:
        with meter.stage("decide"):
            await self._embed(setup, request.text)
            return await self._in_thread(
                setup, lambda: setup.pool_model().evidence(request.text, request.leave_out)
            )

    async def _embed(self, setup: Setup, text: str) -> None:
        """Have the text's vector at hand, unless it takes no time to make."""
        index, limit = setup.selector.retriever.dense, setup.backends[0].waiting_limit
        if not index.embeds_quickly(text):
            share = max(1 / BATCH_TEXTS, len(text) / _BATCH_CHARACTERS)
            await self._embedding.run(index, text, share=share, max_waiting=limit)

    async def _in_thread(self, setup: Setup, search: Callable[[], T]) -> T:
        async with self._limiter.slot(setup.backends[0].waiting_limit):
            return await asyncio.to_thread(search)


def _pool_answers(setup: Setup, requests: list[ClassifyRequest]) -> list[PoolAnswer]:
    texts = [request.text for request in requests]
    leave_outs = [request.leave_out for request in requests]
    return pool_answers(setup.pool_model(), setup.rule, texts, leave_outs)


def _warn(request: ClassifyRequest, code: WarningCode, what: str, error: Exception) -> None:
    cause = str(error) if isinstance(error, FairshotError) else describe_error(error)
    warn_rarely(code, f"Task {request.task}: no {what}. {cause}")


def _replay_error(what: str) -> GatewayError:
    message = f"The {what} could not be worked out. The proxy's log says why."
    return GatewayError(503, "selection_failed", message)
