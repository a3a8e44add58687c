"""Sends many rows through the proxy at once, and keeps each answer on disk as it arrives.

An interrupted command carries on from that journal. A replay stops when there is no use in going
on.
"""

import asyncio
import hashlib
import json
import logging
import random
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import count, takewhile
from math import inf
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from fairshot_core.errors import RunStoppedError
from fairshot_core.progress import Progress, no_progress
from fairshot_core.records import Item
from fairshot_core.requests import build_request
from fairshot_core.storage import create_file
from fairshot_evaluator.replay.client import (
    Body,
    ReplayAnswer,
    SetupInfo,
    TaskClient,
    TaskInfo,
    while_alive,
)
from fairshot_evaluator.replay.retries import BackendStoppedError, ReplayFailure

DEFAULT_CONCURRENCY = 16

_POOL_CONCURRENCY = 32
"""Enough to fill the batches in which the proxy embeds. None of them reaches a backend."""
_FAILURES_IN_A_ROW = 32
_LONG_SILENCE_SECONDS = 60

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Journal:
    """A file of answers, one to a line, each under the key of its request."""

    path: Path
    max_age: float = inf
    """The age in seconds at which an answer is asked for again."""

    def answers_for(self, keys: Sequence[str]) -> dict[int, ReplayAnswer]:
        """Return the answers that are kept, by the position of their key.

        An empty one is left out, as in the proxy's cache: the backend may have recovered since.
        """
        answers, oldest = {}, time.time() - self.max_age
        with suppress(FileNotFoundError), self.path.open("rb") as lines:
            for text in lines:
                with suppress(ValidationError):  # a line that a crash cut short
                    line = _JournalLine.model_validate_json(text)
                    answer = line.answer
                    said = answer.backend_label is not None or (answer.answer or "").strip()
                    usable = said or answer.filtered or answer.refused or not answer.asked
                    if usable and line.time >= oldest:
                        answers[line.key] = answer
        return {row: answers[key] for row, key in enumerate(keys) if key in answers}

    @contextmanager
    def appending(self) -> Iterator[Callable[[str, ReplayAnswer], None]]:
        """Yield a function that adds one answer. A file that stays empty is removed."""
        create_file(self.path)
        try:
            with self.path.open("ab", buffering=0) as file:

                def append(key: str, answer: ReplayAnswer) -> None:
                    # The line break comes first, to end a line that was cut short.
                    line = _JournalLine(version=1, key=key, answer=answer, time=time.time())
                    file.write(b"\n" + line.model_dump_json().encode())

                yield append
        finally:
            if self.path.exists() and not self.path.stat().st_size:
                self.remove()

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)


@dataclass(frozen=True, slots=True, kw_only=True)
class Replayer:
    """Replays rows under one set-up of a task."""

    client: TaskClient
    template: Body | None = None
    """The application's own request, with placeholders, if one was given."""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """Keys of the request that take the place of the template's and the task's."""
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """What the request's `fairshot` field changes about the task."""
    derived: tuple[str, ...] = ()
    """The rows' attributes that are not sent, since no live request has them in its prompt."""
    fresh: bool = False
    """Whether the backend is asked even for what the proxy's cache holds."""
    concurrency: int = DEFAULT_CONCURRENCY
    """The most requests at a time that may reach the backend."""
    progress: Progress = no_progress

    def under(self, setup: SetupInfo, overrides: Mapping[str, Any]) -> Self:
        """Return a replayer for the `setup` that the proxy said these `overrides` get."""
        return replace(
            self,
            client=replace(self.client, task=setup),
            overrides=overrides,
            # More would only queue in the proxy, and the wait would pass for the backend's time.
            concurrency=min(self.concurrency, setup.concurrency),
        )

    def request(self, item: Item) -> tuple[str, Body]:
        """Return the route and the body that replay `item`."""
        task = self.client.task
        route, body = build_request(task.name, item, template=self.template, match=task.match)
        given = {name: own for name, own in item.groups.items() if name not in self.derived}
        group = {"group": given} if given else {}
        options = {"replay": True, **self.overrides, **group}
        if self.template is not None:
            # The proxy cannot find the row's text among the request's other words by itself.
            options["text"] = item.text
        return route, {**body, **self.parameters, "fairshot": options}

    def keys(self, items: Sequence[Item]) -> list[str]:
        """Return the key under which a journal keeps each item's answer."""
        return _request_keys(self.client.task, map(self.request, items))

    async def replay(
        self, items: Sequence[Item], journal: Journal, *, description: str
    ) -> tuple[list[ReplayAnswer | ReplayFailure], frozenset[int]]:
        """Return a result for each item, in order, and the rows that `journal` had answered."""
        keys = self.keys(items)
        known = journal.answers_for(keys)
        results: dict[int, ReplayAnswer | ReplayFailure] = dict(known)
        watchdog = _Watchdog(self.client, fresh=self.fresh)
        with journal.appending() as keep, self.progress(description, len(items)) as advance:
            advance(len(known))

            def record(row: int, result: ReplayAnswer | ReplayFailure) -> None:
                results[row] = result
                if isinstance(result, ReplayAnswer):
                    watchdog.check(result)
                    keep(keys[row], result)
                advance(1)

            left = {row: item for row, item in enumerate(items) if row not in known}
            await self.ask_pool(left, record)
            # In a file sorted by group, one group's failures would otherwise look like an outage.
            order = shuffled_rows(len(items), seed=0)
            turns = enumerate(row for row in order if row in known or row not in results)
            watchdog.expect(len(items) - len(results) + len(known))

            async def work() -> None:
                for turn, row in turns:
                    if row not in known:
                        result = await self.client.ask(*self.request(items[row]), fresh=self.fresh)
                        watchdog.count(turn, result)
                        record(row, result)

            workers = (work() for _ in range(min(self.concurrency, len(items))))
            await while_alive(self.client.http, _run_workers(workers), watchdog.warn_of_silence)
        return [results[row] for row in range(len(items))], frozenset(known)

    async def ask_pool(
        self, items: Mapping[int, Item], on_answer: Callable[[int, ReplayAnswer], None]
    ) -> None:
        """Offer many rows at once to the pool model, and pass on those that it answers alone."""
        task, waiting = self.client.task, iter(items.items())

        async def work() -> None:
            for row, item in waiting:
                if answer := await self.client.ask_pool(*self.request(item)):
                    on_answer(row, answer)

        if task.cascades or task.ask == "never":
            workers = (work() for _ in range(_POOL_CONCURRENCY))
            await while_alive(self.client.http, _run_workers(workers))


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplayResults:
    """What came back for the rows of a replay."""

    results: tuple[ReplayAnswer | ReplayFailure | None, ...]
    """One result for each row, or None where there was no text to send."""

    @property
    def answers(self) -> list[ReplayAnswer]:
        return [result for result in self.results if isinstance(result, ReplayAnswer)]

    @property
    def warnings(self) -> Counter[str]:
        """How many answers came with each of the proxy's warnings."""
        return Counter(warning for answer in self.answers for warning in answer.warnings)

    @property
    def failures(self) -> list[ReplayFailure]:
        return [result for result in self.results if isinstance(result, ReplayFailure)]


def shuffled_rows(total: int, *, seed: int) -> list[int]:
    """Return the numbers from 0 up to `total`, in an order that depends only on the seed."""
    rows = list(range(total))
    random.Random(seed).shuffle(rows)
    return rows


class _JournalLine(BaseModel):
    """One answer in a journal, with the time at which it came."""

    version: Literal[1]
    key: str
    answer: ReplayAnswer
    time: float = 0


def _request_keys(task: TaskInfo, requests: Iterable[tuple[str, Body]]) -> list[str]:
    """Give each request a key that changes with the set-up, so no stale answer is ever found."""
    keys, seen = [], Counter[str]()
    for route, body in requests:
        # Another release may read another label from the same words.
        deciding = [task.release, task.name, task.setup, task.backend, task.model, route, body]
        # Under a rule, only an answer that has the backend's own label and a confidence will do.
        deciding += ["backend_label", "confidence"] * task.rule
        deciding += sorted(task.deciding.items())
        key = hashlib.sha256(json.dumps(deciding, sort_keys=True).encode()).hexdigest()
        seen[key] += 1  # Rows that are alike may still have got different answers.
        keys.append(f"{key}/{seen[key]}")
    return keys


def _marked_otherwise(answer: ReplayAnswer, unsure_below: float) -> bool:
    """Tell whether the proxy used another `unsure_below`, which no set-up's hash would show."""
    if answer.label is None or answer.filtered:
        return False
    return answer.unsure != ((answer.confidence or 0) < unsure_below)


async def _run_workers(workers: Iterable[Coroutine[Any, Any, None]]) -> None:
    """Run the workers until all are done, or raise the error of the first that fails."""
    try:
        async with asyncio.TaskGroup() as group:
            for worker in workers:
                group.create_task(worker)
    except ExceptionGroup as stopped:
        first = stopped.exceptions[0]
        raise first from first.__cause__


class _Watchdog:
    """Stops a replay whose answers stop coming, or start coming from another set-up."""

    def __init__(self, client: TaskClient, *, fresh: bool) -> None:
        self._fresh = fresh
        self._limit = _FAILURES_IN_A_ROW
        self._client = client
        self._failed: set[int] = set()
        self._last_answer = time.monotonic()

    def check(self, answer: ReplayAnswer) -> None:
        task = self._client.task
        if answer.setup != task.setup or _marked_otherwise(answer, task.unsure_below or 0):
            raise RunStoppedError(
                "The task's pool or settings changed during the run, so its answers would "
                "mix two set-ups."
            )
        if self._fresh and answer.cache == "hit":
            raise RunStoppedError(
                "The proxy answered from its cache, although it was told to ask the backend. "
                "Let the header Cache-Control through whatever stands in front of it."
            )

    def expect(self, turns: int) -> None:
        """Start to watch the rows that need the backend. The pool's answers say nothing of it."""
        self._limit = min(turns, _FAILURES_IN_A_ROW)
        self._last_answer = time.monotonic()

    def count(self, turn: int, result: ReplayAnswer | ReplayFailure) -> None:
        self._last_answer = time.monotonic()
        if isinstance(result, ReplayAnswer):
            return
        # Counted in the order sent: retries make failures arrive late, and so in bunches.
        self._failed.add(turn)
        if self._streak(turn, -1) + self._streak(turn + 1, 1) >= self._limit:
            kind = BackendStoppedError if result.blames_backend else RunStoppedError
            rows = f"{self._limit} rows in a row" if self._limit > 1 else "The only row"
            raise kind(f"{rows} failed, so the run was stopped ({result}).")

    def warn_of_silence(self) -> None:
        if self._client.pacer.paused:
            self._last_answer = time.monotonic()
        elif time.monotonic() - self._last_answer > _LONG_SILENCE_SECONDS:
            self._last_answer = float("inf")  # Once for each silence.
            log.warning(
                f"The backend {self._client.task.backend!r} has given no answer for a minute. "
                "It is waited for until its `timeout`. Ctrl-C keeps the answers so far."
            )

    def _streak(self, start: int, step: int) -> int:
        return sum(1 for _ in takewhile(self._failed.__contains__, count(start, step)))
