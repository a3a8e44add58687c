"""Sending many rows through the proxy at once, and noticing when there is no use going on."""

import asyncio
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any

from fairshot_core.errors import RunStoppedError
from fairshot_core.progress import Progress, no_progress
from fairshot_core.records import Item
from fairshot_evaluator.client import Answer, TaskClient
from fairshot_evaluator.failures import BackendStoppedError, Failure
from fairshot_evaluator.requests import Body, build_request

DEFAULT_CONCURRENCY = 16
_FAILURES_IN_A_ROW = 32


@dataclass(frozen=True, slots=True, kw_only=True)
class Replayer:
    client: TaskClient
    template: Body | None = None
    concurrency: int = DEFAULT_CONCURRENCY
    progress: Progress = no_progress

    def request(self, item: Item, overrides: Mapping[str, Any]) -> tuple[str, Body]:
        task = self.client.task
        route, body = build_request(task.name, item, template=self.template, match=task.match)
        group = {"group": dict(item.groups)} if item.groups else {}
        return route, {**body, "fairshot": {"replay": True, **overrides, **group}}

    async def replay(
        self,
        items: Sequence[Item],
        overrides: Mapping[str, Any],
        *,
        description: str,
        known: Mapping[int, Answer] | None = None,
        on_answer: Callable[[int, Answer], None] = lambda row, answer: None,
    ) -> list[Answer | Failure]:
        """A result for each item, in order. `known` has the rows that an earlier try answered."""
        results: dict[int, Answer | Failure] = dict(known or {})
        watch = _Watch(len(items))

        async def work(turns: Iterator[tuple[int, int]], advance: Callable[[int], None]) -> None:
            for turn, row in turns:
                if row not in results:
                    result = await self.client.ask(*self.request(items[row], overrides))
                    watch.check(turn, result)
                    results[row] = result
                    if isinstance(result, Answer):
                        on_answer(row, result)
                    advance(1)

        # In a file sorted by group, one group's failures would otherwise look like an outage.
        turns = enumerate(shuffled_rows(len(items), seed=0))
        with self.progress(description, len(items)) as advance:
            advance(len(results))
            try:
                async with asyncio.TaskGroup() as workers:
                    for _ in range(min(self.concurrency, len(items))):
                        workers.create_task(work(turns, advance))
            except ExceptionGroup as stopped:
                first = stopped.exceptions[0]
                raise first from first.__cause__
        return [results[row] for row in range(len(items))]


def shuffled_rows(total: int, *, seed: int) -> list[int]:
    rows = list(range(total))
    random.Random(seed).shuffle(rows)
    return rows


class _Watch:
    """Stops a replay whose answers stop coming, or start coming from another set-up."""

    def __init__(self, total: int) -> None:
        self._limit = min(total, _FAILURES_IN_A_ROW)
        self._failed: set[int] = set()
        self._setup: str | None = None

    def check(self, turn: int, result: Answer | Failure) -> None:
        if isinstance(result, Answer):
            self._setup = self._setup or result.setup
            if result.setup != self._setup:
                raise RunStoppedError(
                    "The task's pool or settings changed during the run, so its answers would "
                    "mix two set-ups. Run the command again."
                )
            return
        # Counted in the order sent: retries make failures arrive late, and so in bunches.
        self._failed.add(turn)
        if self._streak(turn, -1) + self._streak(turn + 1, 1) >= self._limit:
            kind = BackendStoppedError if result.blames_backend else RunStoppedError
            rows = f"{self._limit} rows in a row" if self._limit > 1 else "The only row"
            raise kind(f"{rows} failed, so the run was stopped ({result}).")

    def _streak(self, start: int, step: int) -> int:
        return sum(1 for _ in takewhile(self._failed.__contains__, count(start, step)))
