"""A client for one task of a proxy: what the proxy says of it, and the request for one text."""

import asyncio
import json
import random
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, Self, TypeAlias, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from fairshot_core.errors import ConfigError, RunStoppedError, unknown
from fairshot_core.label_sets import SEPARATOR, LabelSpace
from fairshot_core.records import Example
from fairshot_evaluator.replay.retries import Pacer, ReplayFailure

ALL_STRATEGIES = "all"
OK, UNSURE, UNPARSED, FILTERED = STATUSES = "ok", "unsure", "unparsed", "filtered"
BACKEND, COMBINED, POOL = SOURCES = "backend", "combined", "pool"
Body: TypeAlias = dict[str, Any]

_BACKOFF_SECONDS = (0.5, 1.0, 2.0)
_LONGEST_WAIT_SECONDS = 120
_PULSE_SECONDS = 15
_Reply = TypeVar("_Reply", bound=BaseModel)
_Result = TypeVar("_Result")


class CascadeInfo(BaseModel):
    """The cascade of a task that asks its backend only when unsure."""

    model_config = ConfigDict(frozen=True)

    threshold: float | None = None
    promise: str | None = None
    paused: str | None = None
    """Why every request goes to the backend, if it does."""


class TaskInfo(BaseModel):
    """The proxy's own account of a task. It, and no local file, says what is being measured."""

    model_config = ConfigDict(frozen=True)

    release: str
    name: str
    labels: tuple[str, ...]
    multi_label: bool = False
    setup: str
    strategy: str
    rule: bool = False
    """Whether a decision rule has the last word."""
    ask: Literal["always", "when-unsure", "never"] = "always"
    cascade: CascadeInfo | None = None
    unsure_below: float | None = None
    k: int
    seed: int
    backend: str
    model: str
    strategies: tuple[str, ...]
    aliases: dict[str, str]
    group_strategies: tuple[str, ...]
    match: str | None
    tolerance: float
    min_support: int
    groups: tuple[str, ...] | dict[str, tuple[str, ...]] | None
    derive: tuple[str, ...] = ()

    @property
    def label_space(self) -> LabelSpace:
        return LabelSpace(self.labels, self.multi_label)

    @property
    def cascades(self) -> bool:
        """Whether the pool model answers when it is sure, and the backend otherwise."""
        return self.cascade is not None and self.cascade.paused is None

    @property
    def deciding(self) -> dict[str, Any]:
        """Who decides and what is marked unsure, as far as either is not the default."""
        found: dict[str, Any] = {} if self.ask == "always" else {"ask": self.ask}
        if self.cascade:
            found["cascade_threshold"] = self.cascade.threshold if self.cascades else None
        if self.unsure_below:
            found["unsure_below"] = self.unsure_below
        return found

    def canonical_strategies(
        self, asked: Sequence[str], everything: Sequence[str] = ()
    ) -> list[str]:
        """Resolve aliases and `all`, which stands for `everything`, and drop repeats."""
        names: list[str] = []
        for name in asked:
            if name == ALL_STRATEGIES:
                names += everything or self.strategies
            elif (canonical := self.aliases.get(name, name)) in self.strategies:
                names.append(canonical)
            else:
                raise ConfigError(unknown("strategy", name, [*self.strategies, ALL_STRATEGIES]))
        return list(dict.fromkeys(names))


class SetupInfo(TaskInfo):
    """A task with a replay's overrides, and what only an admin is told of it."""

    pool: str
    """A hash of the pool's rows and the embedder."""
    prompt: str = ""
    """A hash of all else that decides the backend's answers, which a rule is bound to."""
    embedder: str
    uses_embedder: bool
    embedded: bool
    concurrency: int
    """How many calls the backend takes at a time."""
    input_price: float | None
    output_price: float | None
    settings: dict[str, Any]
    """The task's keys, without its paths."""


class RuleInfo(BaseModel):
    """What a reply says of the decision rule that had the last word on it."""

    backend_label: str | None
    """The backend's label, or on a multi-label task the cell of its labels."""

    @model_validator(mode="before")
    @classmethod
    def _join_labels(cls, fields: Any) -> Any:
        return _with_cell(fields, "backend_label")


class ReplayAnswer(BaseModel):
    """The `fairshot` field of the reply to a replay."""

    model_config = ConfigDict(frozen=True)

    label: str | None
    """The label, or on a multi-label task the cell of its labels, which may be ""."""
    status: str | None = None
    source: str | None = None
    confidence: float | None = None
    asked: bool = True
    """False if the pool model answered without the backend."""
    rule: RuleInfo | None = None
    warnings: tuple[str, ...] = ()
    scores: dict[str, float] | None = None
    answer: str | None
    mentions: tuple[str, ...] = ()
    refused: bool = False
    fillable: bool = True
    strategy: str
    shots: tuple[str, ...]
    cache: str
    setup: str
    in_pool: bool
    prompt_tokens: int = 0
    completion_tokens: int = 0
    """Both counts are the backend's, also for a cached answer, or 0 if it gave none."""
    seconds: float | None = None
    """How long the backend took, if this request called it."""

    @model_validator(mode="before")
    @classmethod
    def _join_labels(cls, fields: Any) -> Any:
        return _with_cell(fields, "label")

    @property
    def filtered(self) -> bool:
        """Whether a provider's content filter blocked the row, which is no failed call."""
        return self.status == FILTERED

    @property
    def filled_in(self) -> bool:
        """Whether the label is the pool model's, because the backend gave none."""
        unread = self.source == POOL or self.status in (UNPARSED, FILTERED)
        return self.label is not None and self.asked and unread

    @property
    def unsure(self) -> bool:
        return self.status == UNSURE

    @property
    def backend_label(self) -> str | None:
        """The label that the backend itself gave."""
        if self.rule:
            return self.rule.backend_label
        return self.label if self.asked and not self.filled_in else None


@dataclass(frozen=True, slots=True)
class TaskClient:
    """Makes the requests of one task, and retries those that fail for a passing reason."""

    http: httpx.AsyncClient
    task: TaskInfo
    pacer: Pacer = field(default_factory=Pacer)

    @classmethod
    async def open(cls, http: httpx.AsyncClient, name: str) -> Self:
        """Look the task up through `http`, whose `base_url` is the proxy's root."""
        request = http.build_request("GET", _task_path(name))
        reply = await while_alive(http, _send(http, request, Pacer()))
        if isinstance(reply, ReplayFailure) and reply.status == 404:
            raise ConfigError(f"{_address(http)} serves no task {name!r} ({reply}).")
        return cls(http, _parse(TaskInfo, reply, http))

    async def ask(
        self, route: str, body: Body, *, fresh: bool = False
    ) -> ReplayAnswer | ReplayFailure:
        """Classify one text. Raises RunStoppedError for a failure that every row would meet."""
        reply = await self._post(
            f"/v1{route}", body, {"cache-control": "no-cache"} if fresh else {}
        )
        if isinstance(reply, ReplayFailure):
            reply.stop_if_fatal()
            return reply
        return _parse(_AnswerReply, reply, self.http).fairshot

    async def ask_pool(self, route: str, body: Body) -> ReplayAnswer | None:
        """Return the pool model's answer if it gives one alone. No backend is called."""
        alone = body | {"fairshot": body["fairshot"] | {"pool_only": True}}
        reply = await self._post(f"/v1{route}", alone, retry=False)
        if isinstance(reply, ReplayFailure):  # Any but `backend_needed` is left for `ask` to meet.
            reply.stop_if_fatal()
            return None
        return _parse(_AnswerReply, reply, self.http).fairshot

    async def prompt_tokens(self, route: str, body: Body) -> int:
        """Count the tokens of the prompt that `ask` would cause. No backend is called."""
        return (await self._explain(route, body)).prompt_tokens

    async def in_pool(self, route: str, body: Body) -> bool:
        """Tell whether the pool holds the request's text. No backend is called."""
        return (await self._explain(route, body)).in_pool

    async def describe(self, overrides: Mapping[str, Any]) -> SetupInfo:
        """Ask which set-up the task has under `overrides`."""
        reply = await while_alive(self.http, self._post("/setup", overrides))
        if isinstance(reply, ReplayFailure) and reply.code == "invalid_override":
            raise ConfigError(f"{reply.message}.")
        return _parse(SetupInfo, reply, self.http)

    async def examples(self, ids: Sequence[str], *, pool: str) -> list[Example] | ReplayFailure:
        """Fetch rows of the pool by id, as long as the pool still has the hash `pool`."""
        reply = await while_alive(self.http, self._post("/examples", {"ids": ids, "pool": pool}))
        return (
            reply
            if isinstance(reply, ReplayFailure)
            else _parse(_ExamplesReply, reply, self.http).examples
        )

    async def _explain(self, route: str, body: Body) -> "_ExplainReply":
        explaining = body | {"fairshot": body["fairshot"] | {"explain": True}}
        reply = await while_alive(self.http, self._post(f"/v1{route}", explaining))
        return _parse(_ExplainReply, reply, self.http)

    async def _post(
        self,
        route: str,
        body: Mapping[str, Any],
        headers: Mapping[str, str] | None = None,
        *,
        retry: bool = True,
    ) -> httpx.Response | ReplayFailure:
        request = self.http.build_request(
            "POST",
            _task_url(str(self.http.base_url), self.task.name, route),
            content=json.dumps(body),  # httpx's own encoder fails on a lone surrogate
            headers={"content-type": "application/json", **(headers or {})},
        )
        return await _send(self.http, request, self.pacer, retry=retry)


async def while_alive(
    http: httpx.AsyncClient, work: Awaitable[_Result], on_pulse: Callable[[], None] = lambda: None
) -> _Result:
    """Await `work` for as long as the proxy answers its health check.

    A time-out on the requests could not tell a hung proxy from one with a slow backend.
    """
    task = asyncio.ensure_future(work)
    try:
        while not (await asyncio.wait([task], timeout=_PULSE_SECONDS))[0]:
            with suppress(httpx.RequestError):  # The work meets any other failure by itself.
                try:
                    await http.get("/healthz", timeout=_PULSE_SECONDS)
                except httpx.TimeoutException:
                    if not task.done():
                        raise RunStoppedError(
                            f"The proxy at {_address(http)} has stopped answering, even its "
                            "health check. Look at its log, and restart it."
                        ) from None
            on_pulse()
        return task.result()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


def _with_cell(fields: Any, name: str) -> Any:
    """Fill in a label, which a multi-label task's reply leaves null, from the list beside it."""
    labels = fields.get(f"{name}s") if isinstance(fields, dict) else None
    if isinstance(labels, list) and fields.get(name) is None:
        return fields | {name: SEPARATOR.join(map(str, labels))}
    return fields


class _AnswerReply(BaseModel):
    fairshot: ReplayAnswer


class _ExplainReply(BaseModel):
    prompt_tokens: int
    in_pool: bool = False


class _ExamplesReply(BaseModel):
    examples: list[Example]


async def _send(
    http: httpx.AsyncClient, request: httpx.Request, pacer: Pacer, *, retry: bool = True
) -> httpx.Response | ReplayFailure:
    """Send `request`: again after a rate limit, and a few times after a failure that may pass.

    Without `retry`, only a request that did not reach the proxy is sent again.
    """
    backoffs = iter(_BACKOFF_SECONDS)
    while True:
        await pacer.turn()
        try:
            response = await http.send(request)
        except httpx.RequestError as error:
            backoff, asked_to_wait = next(backoffs, None), 0.0
            if backoff is None:
                raise RunStoppedError(
                    f"The proxy at {_address(http)} cannot be reached ({type(error).__name__}). "
                    "Check the address, and that `fairshot serve` is running."
                ) from error
        else:
            # A provider may block a text with an error, which still has the `fairshot` field.
            if response.is_success or response.headers.get("x-fairshot-status") == FILTERED:
                pacer.succeeded()
                return response
            failure = ReplayFailure.of(response)
            if not retry:
                return failure
            if failure.is_rate_limit:
                await pacer.wait_out(failure)
                continue
            if failure.is_timeout:
                pacer.timed_out(failure)
            backoff, asked_to_wait = next(backoffs, None), failure.retry_after or 0.0
            too_long = asked_to_wait > _LONGEST_WAIT_SECONDS
            if backoff is None or too_long or not failure.worth_retrying:
                return failure
        await asyncio.sleep(max(asked_to_wait, backoff * random.uniform(0.75, 1)))


def _parse(
    kind: type[_Reply], reply: httpx.Response | ReplayFailure, http: httpx.AsyncClient
) -> _Reply:
    if isinstance(reply, ReplayFailure):
        reply.stop_if_fatal()
        raise RunStoppedError(f"The proxy at {_address(http)} answers with an error ({reply}).")
    try:
        return kind.model_validate_json(reply.content)
    except ValidationError as error:
        raise RunStoppedError(
            f"{_address(http)} does not answer as this release of Fairshot does. "
            "Give --url the address of `fairshot serve`."
        ) from error


def _task_path(name: str) -> str:
    return f"/tasks/{quote(name, safe='')}"


@lru_cache(maxsize=64)
def _task_url(root: str, name: str, route: str) -> httpx.URL:
    """Parse a route's address once. Doing so for each row slows a quick replay by a tenth."""
    return httpx.URL(root.rstrip("/") + _task_path(name) + route)


def _address(http: httpx.AsyncClient) -> str:
    return str(http.base_url.copy_with(userinfo=b"")).rstrip("/")
