"""One task of a running proxy, as seen over HTTP."""

import asyncio
import json
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ConfigDict, ValidationError

from fairshot_core.errors import ConfigError, RunStoppedError, unknown
from fairshot_evaluator.failures import Failure
from fairshot_evaluator.requests import Body

ALL_STRATEGIES = "all"

_BACKOFF_SECONDS = (0.5, 1.0, 2.0)
_LONGEST_WAIT_SECONDS = 120

_Reply = TypeVar("_Reply", bound=BaseModel)


class TaskInfo(BaseModel):
    """The proxy's own account of a task. It, and no local file, says what is being measured."""

    model_config = ConfigDict(frozen=True)

    name: str
    labels: tuple[str, ...]
    setup: str
    strategy: str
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

    def canonical_strategies(self, asked: Sequence[str]) -> list[str]:
        """Resolve `all` and aliases, and drop repeats."""
        names: list[str] = []
        for name in asked:
            if name == ALL_STRATEGIES:
                names += self.strategies
            elif (canonical := self.aliases.get(name, name)) in self.strategies:
                names.append(canonical)
            else:
                raise ConfigError(unknown("strategy", name, [*self.strategies, ALL_STRATEGIES]))
        return list(dict.fromkeys(names))


class Answer(BaseModel):
    """The `fairshot` field of the reply to a replay."""

    model_config = ConfigDict(frozen=True)

    label: str | None
    answer: str | None
    strategy: str
    shots: tuple[str, ...]
    cache: str
    setup: str
    in_pool: bool


class _Answered(BaseModel):
    fairshot: Answer


@dataclass(frozen=True, slots=True)
class TaskClient:
    http: httpx.AsyncClient
    task: TaskInfo

    @classmethod
    async def open(cls, http: httpx.AsyncClient, name: str) -> Self:
        """Look the task up through `http`, whose `base_url` is the proxy's root."""
        reply = await _send(http, http.build_request("GET", _task_path(name)))
        if isinstance(reply, Failure):
            if reply.status == 404:
                raise ConfigError(f"{_address(http)} serves no task {name!r} ({reply}).")
            reply.stop_if_fatal()
            raise RunStoppedError(f"The proxy at {_address(http)} does not answer ({reply}).")
        return cls(http, _parse(TaskInfo, reply, http))

    async def ask(self, route: str, body: Body) -> Answer | Failure:
        """Raises RunStoppedError for a failure that is not this request's alone."""
        request = self.http.build_request(
            "POST",
            f"{_task_path(self.task.name)}/v1{route}",
            content=json.dumps(body),  # httpx's own encoder fails on a lone surrogate
            headers={"content-type": "application/json"},
        )
        reply = await _send(self.http, request)
        if isinstance(reply, Failure):
            reply.stop_if_fatal()
            return reply
        return _parse(_Answered, reply, self.http).fairshot


async def _send(http: httpx.AsyncClient, request: httpx.Request) -> httpx.Response | Failure:
    """Send `request`, and again a few times after a failure that may pass."""
    backoffs = iter(_BACKOFF_SECONDS)
    while True:
        backoff, asked_to_wait = next(backoffs, None), 0.0
        try:
            response = await http.send(request)
        except httpx.RequestError as error:
            if backoff is None:
                raise RunStoppedError(
                    f"The proxy at {_address(http)} cannot be reached ({type(error).__name__}). "
                    "Check the address, and that `fairshot serve` is running."
                ) from error
        else:
            if response.is_success:
                return response
            failure = Failure.of(response)
            asked_to_wait = failure.retry_after or 0.0
            too_long = asked_to_wait > _LONGEST_WAIT_SECONDS
            if backoff is None or too_long or not failure.worth_retrying:
                return failure
        await asyncio.sleep(max(asked_to_wait, backoff * random.uniform(0.75, 1)))


def _parse(kind: type[_Reply], response: httpx.Response, http: httpx.AsyncClient) -> _Reply:
    try:
        return kind.model_validate_json(response.content)
    except ValidationError as error:
        raise RunStoppedError(
            f"{_address(http)} does not answer as this release of Fairshot does. "
            "Give --url the address of `fairshot serve`."
        ) from error


def _task_path(name: str) -> str:
    return f"/tasks/{quote(name, safe='')}"


def _address(http: httpx.AsyncClient) -> str:
    return str(http.base_url.copy_with(userinfo=b"")).rstrip("/")
