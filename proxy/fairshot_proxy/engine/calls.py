"""Getting one answer from a task's backend or its fallbacks, past a content filter if need be."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from fairshot_core.records import Example
from fairshot_proxy.backends.base import Backend, Call, Completion, Relay
from fairshot_proxy.backends.parameters import ParametersChangedError
from fairshot_proxy.engine.prompt import build_call, may_block
from fairshot_proxy.engine.quotes import Quotes, StreamGate
from fairshot_proxy.errors import ApiError, FilteredError, GatewayError, invalid_reply
from fairshot_proxy.query import Query
from fairshot_proxy.results import BackendResponse, Trace, WarningCode
from fairshot_proxy.wire.base import Usage
from fairshot_selectors.strategies import ZERO_SHOT

_SMALLEST_CONTEXT = 512


async def prepare_call(
    query: Query, ranked: Sequence[Example], backend: Backend
) -> tuple[Call, list[Example]]:
    if may_block(query, ranked, backend):
        return await asyncio.to_thread(build_call, query, ranked, backend)
    return build_call(query, ranked, backend)


@dataclass(slots=True)
class BackendCalls:
    """The calls for one query. Once the caller has been sent a word, no other call is made."""

    query: Query
    trace: Trace
    relay: Relay | None
    _gate: StreamGate | None = None
    _had_shots: bool = False

    async def answer(self, ranked: Sequence[Example] | None) -> BackendResponse:
        """The first real answer, or else what came of the first backend. Raises ApiError.

        `ranked` is None if the shots could not be chosen.
        """
        backend, *fallbacks = self.query.setup.backends
        result, blocked = await self._past_filter(ranked, backend)
        may_fall_back = blocked or (isinstance(result, ApiError) and result.transient)
        # A replay has no fallbacks: a measurement must not mix two models' answers.
        if may_fall_back and not (self.query.replay or self._has_relayed):
            for fallback in fallbacks:
                other, blocked = await self._past_filter(ranked, fallback)
                if self._has_relayed or (isinstance(other, BackendResponse) and not blocked):
                    result = other
                    break
        if isinstance(result, ApiError):
            raise result
        return result

    async def _past_filter(
        self, ranked: Sequence[Example] | None, backend: Backend
    ) -> tuple[BackendResponse | ApiError, bool]:
        """What came of one backend, and whether that is a content filter's block."""
        result, blocked = await self._attempt(ranked, backend)
        if blocked and self._had_shots and not self._has_relayed:
            # A moderation pool is full of what filters block. The text itself may be harmless.
            result, blocked = await self._attempt(None, backend)
            if isinstance(result, BackendResponse) and not blocked:
                result = replace(result, mishaps=[*result.mishaps, "shots_filtered"])
        if isinstance(result, ApiError) and not blocked:
            self.trace.failed_backends.append(backend.name)
        return result, blocked

    @property
    def _has_relayed(self) -> bool:
        return self._gate is not None and self._gate.opened

    async def _attempt(
        self, ranked: Sequence[Example] | None, backend: Backend
    ) -> tuple[BackendResponse | ApiError, bool]:
        try:
            answered = await self._ask(ranked, backend)
        except ApiError as error:
            return error, isinstance(error, FilteredError)
        return answered, self.query.wire.answers(answered.reply)[0].filtered

    async def _ask(self, ranked: Sequence[Example] | None, backend: Backend) -> BackendResponse:
        query, trace = self.query, self.trace
        with trace.stage("render"):
            call, shots = await prepare_call(query, ranked or [], backend)
        self._had_shots = bool(shots)
        quotes = Quotes(query, shots)
        with trace.stage("backend"):
            completion, gate = await self._complete(call, backend, quotes)
        usage = query.wire.usage(completion.reply)
        trace.usage = Usage(
            trace.usage.prompt + usage.prompt, trace.usage.completion + usage.completion
        )
        trace.backend_headers = completion.headers

        reply = quotes.removed_from(completion.reply)
        quoted, cut = reply != completion.reply, _looks_cut(call, usage.prompt)
        if quoted and gate.opened:
            message = "The answer went on to quote the task's examples, so it was stopped."
            raise GatewayError(502, "quote_withheld", message)
        gate.release()
        # A count below any model's context is more likely an odd way of counting than a cut.
        trace.sound = completion.finished and not (cut and usage.prompt >= _SMALLEST_CONTEXT)
        allowed = any(
            query.shape is None or query.shape.allows(shot.label) for shot in ranked or ()
        )
        happened: dict[WarningCode, bool] = {
            "prompt_cut": cut,
            "no_room_for_shots": allowed and not shots,
            "parameter_dropped": completion.dropped_parameters,
            "quote_withheld": quoted,
        }
        return BackendResponse(
            reply=reply,
            backend=backend.name,
            strategy=ZERO_SHOT if ranked is None else query.plan.strategy,
            shots=[shot.id for shot in shots],
            scores=completion.scores,
            mishaps=[kind for kind in happened if happened[kind]],
        )

    async def _complete(
        self, call: Call, backend: Backend, quotes: Quotes
    ) -> tuple[Completion, StreamGate]:
        # Each further attempt has learned of one more parameter, so they come to an end.
        while not self._has_relayed:
            gate = self._gate = StreamGate(self.query, quotes, self.relay)
            with suppress(ParametersChangedError):
                return await backend.answer(call, gate), gate
        raise invalid_reply("spent the task's limit on tokens before it had answered")


def _looks_cut(call: Call, counted: int) -> bool:
    """No tokenizer makes fewer tokens than words. A margin is left all the same."""
    prompt = " ".join(call.wire.texts(call.body))
    if not 0 < counted < prompt.count(" ") + prompt.count("\n"):  # Splitting is slow.
        return False
    words = len(prompt.split())
    return words - counted > max(50, words // 10)
