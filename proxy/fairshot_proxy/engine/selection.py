"""The stages that search the pool: for a prompt's shots, and for a rule's evidence."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from fairshot_core.api import ClassifyRequest, WarningCode
from fairshot_core.errors import FairshotError
from fairshot_core.pretrained import usable_cpus
from fairshot_core.records import Example
from fairshot_proxy.concurrency import ConcurrencyLimiter
from fairshot_proxy.engine.results import Meter, Result
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.errors import ApiError, GatewayError
from fairshot_proxy.logs import describe_error, warn_rarely
from fairshot_selectors.decision.cascade import PoolAnswer, pool_answers

T = TypeVar("T")


class PoolSearch:
    """Runs searches in threads, one for each core.

    When one fails, live traffic goes on without it. A replay gets an error instead, since its
    answer would pass for the set-up's.
    """

    def __init__(self) -> None:
        self._limiter = ConcurrencyLimiter(usable_cpus(), "their shots")

    async def select_shots(
        self, setup: Setup, request: ClassifyRequest, meter: Meter
    ) -> list[Example] | None:
        """The shots, best first, or None if they could not be chosen. Raises ApiError."""
        text, plan, leave_out = request.text, setup.plan(request.groups), request.leave_out
        select = partial(setup.select, text, plan, leave_out=leave_out)
        try:
            with meter.stage("select"):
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

        def answer() -> PoolAnswer:
            model = setup.pool_model()
            return pool_answers(model, setup.rule, [request.text], [request.leave_out])[0]

        try:
            with meter.stage("decide"):
                return await self._in_thread(setup, answer)
        except Exception as error:  # The backend may still answer.
            _warn(request, "selection_failed", "answer from the pool", error)
            return None

    async def _evidence(
        self, setup: Setup, request: ClassifyRequest, meter: Meter
    ) -> list[list[float]]:
        with meter.stage("decide"):
            return await self._in_thread(
                setup, lambda: setup.pool_model().evidence(request.text, request.leave_out)
            )

    async def _in_thread(self, setup: Setup, search: Callable[[], T]) -> T:
        async with self._limiter.slot(setup.backends[0].waiting_limit):
            return await asyncio.to_thread(search)


def _warn(request: ClassifyRequest, code: WarningCode, what: str, error: Exception) -> None:
    cause = str(error) if isinstance(error, FairshotError) else describe_error(error)
    warn_rarely(code, f"Task {request.task}: no {what}. {cause}")


def _replay_error(what: str) -> GatewayError:
    message = f"The {what} could not be worked out. The proxy's log says why."
    return GatewayError(503, "selection_failed", message)
