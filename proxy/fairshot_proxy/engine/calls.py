"""The backend stage: one response from a task's backend, past its filter or from a fallback."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeAlias

from fairshot_core.api import BackendResponse, ClassifyRequest, Usage, WarningCode
from fairshot_core.records import Example
from fairshot_proxy.backends.base import Backend, Call, Completion, Relay
from fairshot_proxy.backends.parameters import ParametersChangedError
from fairshot_proxy.engine.lookup import prompt_digest
from fairshot_proxy.engine.prompt import render
from fairshot_proxy.engine.quotes import QuoteFilter, StreamGate
from fairshot_proxy.engine.results import Meter, Result
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.errors import ApiError, FilteredError, invalid_reply
from fairshot_proxy.logs import warn_rarely
from fairshot_proxy.wire import WIRES
from fairshot_selectors.strategies import ZERO_SHOT

_SMALLEST_CONTEXT = 512
_ADVICE: dict[WarningCode, str] = {
    "prompt_cut": "counted fewer tokens than the prompt has words, so it probably cut the prompt. "
    "Raise its context size, or set `max_prompt_tokens`.",
    "no_room_for_shots": "was sent no shots, since none fitted. Raise `max_prompt_tokens`.",
    "shots_filtered": "blocked a prompt's shots, and answered without them.",
    "parameter_dropped": "refuses one of the task's `parameters`, which is left out.",
    "quote_withheld": "quoted the pool in its reply. That part was withheld.",
}

CallObserver: TypeAlias = Callable[[ClassifyRequest, str, Usage, bool], None]
"""Hears of each call as it ends: its backend, its tokens and whether it failed.

A call that others share may outlast the request that began it, so no decision can tell of it.
"""


@dataclass(slots=True)
class BackendCalls:
    """The calls for one request. Once the caller has been sent a word, no other call is made."""

    setup: Setup
    request: ClassifyRequest
    meter: Meter
    relay: Relay | None
    on_call: CallObserver
    _gate: StreamGate | None = None
    _had_shots: bool = False

    async def reuse(self, earlier: BackendResponse, ranked: Sequence[Example]) -> Result | None:
        """A response from before a pool edit, as a hit, if today's prompt is the very same."""
        with self.meter.stage("render"):
            call, shots = await render(self.setup, self.request, ranked, self.setup.backends[0])
        if prompt_digest(call) != earlier.prompt:
            return None
        ids = [shot.id for shot in shots]  # Rows without an id of their own may have moved.
        return Result(
            replace(earlier, shots=ids, setup=self.setup.answers_hash, evidence={}), "hit"
        )

    async def ask(self, ranked: Sequence[Example] | None) -> Result:
        """The first real answer, or else what came of the first backend.

        `ranked` is None if the shots could not be chosen.
        """
        backend, *fallbacks = self.setup.backends
        result, blocked = await self._ask_past_filter(ranked, backend)
        transient = isinstance(result.outcome, ApiError) and result.outcome.transient
        # A replay has no fallbacks: a measurement must not mix two models' answers.
        if (blocked or transient) and not (self.request.replay or self._has_relayed):
            for fallback in fallbacks:
                other, blocked = await self._ask_past_filter(ranked, fallback)
                if self._has_relayed or not (blocked or isinstance(other.outcome, ApiError)):
                    result = other
                    break
        if isinstance(response := result.outcome, BackendResponse):
            for code in response.warnings:
                warn_rarely(code, f"The backend {response.backend!r} {_ADVICE[code]}")
        return _with_shared_warning(result, "selection_failed") if ranked is None else result

    async def _ask_past_filter(
        self, ranked: Sequence[Example] | None, backend: Backend
    ) -> tuple[Result, bool]:
        """What came of one backend, and whether that is a content filter's block."""
        result, blocked = await self._attempt(ranked, backend)
        if blocked and self._had_shots and not self._has_relayed:
            # A moderation pool is full of what filters block. The text itself may be harmless.
            result, blocked = await self._attempt(None, backend)
            if not (blocked or isinstance(result.outcome, ApiError)):
                result = _with_shared_warning(result, "shots_filtered")
        return result, blocked

    @property
    def _has_relayed(self) -> bool:
        return self._gate is not None and self._gate.opened

    async def _attempt(
        self, ranked: Sequence[Example] | None, backend: Backend
    ) -> tuple[Result, bool]:
        usage, failed = Usage(), False
        try:
            with self.meter.stage("render"):
                call, shots = await render(self.setup, self.request, ranked or [], backend)
            self._had_shots = bool(shots)
            quotes = QuoteFilter(self.setup, self.request, shots)
            with self.meter.stage("backend"):
                completion, gate = await self._complete(call, backend, quotes)
            usage = call.wire.usage(completion.reply)
            body = gate.finish(completion.reply)
        except ApiError as error:
            failed = not isinstance(error, FilteredError)
            return Result(error), not failed
        finally:
            self.meter.usage += usage
            self.on_call(self.request, backend.name, usage, failed)

        shape, cut = self.request.shape, _looks_cut(call, usage.prompt)
        usable = any(shape is None or shape.allows(shot.label) for shot in ranked or ())
        happened: dict[WarningCode, bool] = {
            "prompt_cut": cut,
            "no_room_for_shots": usable and not shots,
            "parameter_dropped": completion.dropped_parameters,
            "quote_withheld": body != completion.reply,
        }
        response = BackendResponse(
            body=body,
            backend=backend.name,
            strategy=ZERO_SHOT if ranked is None else self.setup.plan(self.request.groups).strategy,
            shots=[shot.id for shot in shots],
            setup=self.setup.answers_hash,
            prompt=prompt_digest(call),
            usage=usage,
            scores=completion.scores,
            warnings=[code for code in happened if happened[code]],
        )
        # A count below any model's context is more likely an odd way of counting than a cut.
        complete = completion.finished and not (cut and usage.prompt >= _SMALLEST_CONTEXT)
        result = Result(response, headers=completion.headers, complete=complete)
        return result, WIRES[self.request.route].answers(body)[0].filtered

    async def _complete(
        self, call: Call, backend: Backend, quotes: QuoteFilter
    ) -> tuple[Completion, StreamGate]:
        # Each further attempt has learned of one more parameter, so they come to an end.
        while not self._has_relayed:
            gate = self._gate = StreamGate(self.setup, self.request, quotes, self.relay)
            with suppress(ParametersChangedError):
                return await backend.answer(call, gate), gate
        raise invalid_reply("spent the task's limit on tokens before it had answered")


def _with_shared_warning(result: Result, code: WarningCode) -> Result:
    """Put the warning on the response, if there is one, so that all who share it are warned."""
    response = result.outcome
    if isinstance(response, ApiError):
        return result.with_warning(code)
    return replace(result, outcome=replace(response, warnings=[*response.warnings, code]))


def _looks_cut(call: Call, counted: int) -> bool:
    """Whether the backend counted clearly fewer tokens than the prompt has words."""
    prompt = " ".join(call.wire.texts(call.body))
    if not 0 < counted < prompt.count(" ") + prompt.count("\n"):  # Splitting is slow.
        return False
    words = len(prompt.split())
    return words - counted > max(50, words // 10)
