"""The live figures as they are now, for a scrape or a page."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from fairshot_proxy.deployment import Deployment
from fairshot_proxy.ledger import settling, tallies
from fairshot_proxy.ledger.batching import BatchWriter
from fairshot_proxy.ledger.errors import LedgerError
from fairshot_proxy.ledger.lanes import Lane
from fairshot_proxy.ledger.store import Ledger
from fairshot_proxy.ledger.tallies import Tallies
from fairshot_proxy.ledger.terms import Terms
from fairshot_proxy.metrics.figures import LiveFigures, live_figures

_MOST_LAG_SECONDS = 14  # And up to a second more while a row waits in its worker's batch.
_PATIENCE_SECONDS = 5  # Prometheus gives up after 10, and the counters would be lost too.
_QUIET_PREDICTIONS = 10_000
_SETTLING_SECONDS = 1


@dataclass(frozen=True, slots=True)
class Reading:
    figures: dict[str, LiveFigures]
    """Without the tasks whose tallies are too far behind."""
    lags: dict[str, float]


@dataclass(frozen=True, slots=True)
class _Counted:
    terms: Terms
    lag: float | None
    tallies: Tallies


class Monitor:
    """A quiet ledger is settled first, so that whoever tries feedback sees it count at once.

    A busy one is only read: writing would mean waiting for other writers.
    """

    def __init__(
        self, ledger: Ledger, writer: BatchWriter, deployment: Callable[[], Deployment]
    ) -> None:
        self._writer = writer
        self._deployment = deployment
        self._lane = Lane(ledger, "monitor")
        self._busy = False
        self._overdue: set[asyncio.Task[list[_Counted]]] = set()

    async def reading(self) -> Reading:
        """Raises LedgerError."""
        deployment = self._deployment()
        if not self._overdue:
            task = asyncio.create_task(self._read(list(map(Terms.of, deployment.setups.values()))))
            task.add_done_callback(self._forget)
            await asyncio.wait([task], timeout=_PATIENCE_SECONDS)
            if task.done():
                counted, most_groups = task.result(), deployment.config.limits.groups
                return await self._lane.run(lambda _: _reading(counted, most_groups))
            self._overdue.add(task)  # Until it ends, there is no point in waiting for another.
        raise LedgerError(f"The ledger gave no answer in {_PATIENCE_SECONDS} s.")

    async def _read(self, tasks: Sequence[Terms]) -> list[_Counted]:
        if not self._busy:
            await self._writer.flush()
        counted = await self._lane.run(partial(_counted, tasks=tasks))
        self._busy = sum(it.tallies[tallies.PREDICTIONS] for it in counted) > _QUIET_PREDICTIONS
        if not self._busy and (behind := [it.terms for it in counted if it.lag is not None]):
            await self._lane.run(partial(_settle, tasks=behind))
            counted = await self._lane.run(partial(_counted, tasks=tasks))
        return counted

    def _forget(self, task: asyncio.Task[list[_Counted]]) -> None:
        self._overdue.discard(task)
        if not task.cancelled():
            task.exception()  # Or asyncio would log a failure that nobody waited for.


def _settle(ledger: Ledger, tasks: Sequence[Terms]) -> None:
    for terms in tasks:
        settling.settle(ledger, terms.name, terms.since(), seconds=_SETTLING_SECONDS / len(tasks))


def _counted(ledger: Ledger, tasks: Sequence[Terms]) -> list[_Counted]:
    with ledger.reading() as transaction:
        return [
            _Counted(
                terms,
                settling.lag(transaction, terms.name, terms.since()),
                tallies.read(transaction, terms.name),
            )
            for terms in tasks
        ]


def _reading(counted: Sequence[_Counted], most_groups: int) -> Reading:
    fresh = [it for it in counted if (it.lag or 0) <= _MOST_LAG_SECONDS]
    return Reading(
        figures={it.terms.name: live_figures(it.tallies, it.terms, most_groups) for it in fresh},
        lags={it.terms.name: it.lag or 0.0 for it in counted},
    )
