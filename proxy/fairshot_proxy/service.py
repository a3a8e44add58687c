"""The running proxy: what lasts for its whole life, and the deployment that a reload replaces."""

import asyncio
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from weakref import WeakKeyDictionary

from fairshot_core.api import CacheResult, ClassifyRequest, Decision, Json
from fairshot_proxy.cache import open_cache
from fairshot_proxy.concurrency import MemoryBudget
from fairshot_proxy.engine.decision import undecided
from fairshot_proxy.engine.deployment import Deployment
from fairshot_proxy.engine.pipeline import AT_ONCE, Engine, StreamListener, Turn
from fairshot_proxy.engine.results import Meter
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.ledger import writes
from fairshot_proxy.ledger.background import AsyncLedger, BatchWriter
from fairshot_proxy.ledger.records import LedgerError, Prediction, TaskSpec
from fairshot_proxy.ledger.store import Ledger
from fairshot_proxy.logs import describe_error, log, warn_rarely
from fairshot_proxy.monitoring.gauges import Monitor, Snapshot
from fairshot_proxy.monitoring.traffic import TrafficMetrics
from fairshot_proxy.signing import Signer, load_secret
from fairshot_selectors.selector import ShotSelector

_NEED_A_RESTART = ("state", "cache_size_bytes", "cache_url", "ledger_url")
_MAX_SPOT_CHECKS = 256
_LAST_CHECKS_SECONDS = 2
_NO_BACKEND = "pool model"


class Service:
    """The engine, the ledger and the metrics, wired together. It knows nothing of HTTP."""

    def __init__(self, deployment: Deployment) -> None:
        config = deployment.config
        self.deployment = deployment
        self.secret = load_secret(config.state)
        self.signer = Signer(self.secret)
        self.traffic = TrafficMetrics()
        self.bodies = MemoryBudget()
        self._cache = open_cache(config)
        self.engine = Engine(self._cache, config.cache_ttl, self.traffic.observe_call)
        self.ledger = Ledger(config)
        self.async_ledger = AsyncLedger(
            self.ledger, self._cache, self.signer, lambda: self.deployment.config, self.drop_erased
        )
        self.ledger_writer = BatchWriter(
            self.ledger, on_lost=lambda row: self.traffic.lost_rows(row.task).inc()
        )
        self._monitor = Monitor(self.ledger, self.ledger_writer)
        self._spot_checks: set[asyncio.Task[None]] = set()
        self._markers = WeakKeyDictionary[ShotSelector, Callable[[str], str]]()
        self._dropping = asyncio.Lock()
        self._erasures_seen: int | None = None

    def prepare(self) -> None:
        """Do all the slow set-up, and raise FairshotError if the proxy could not work."""
        self.async_ledger.prepare()
        self.deployment = self.prepared(self.deployment)

    def prepared(self, deployment: Deployment) -> Deployment:
        """`deployment` ready to serve, and with no erased text: its files may be from before."""
        if replies := deployment.learned_replies:
            try:
                if erased := writes.erased(self.ledger, replies):
                    deployment = deployment.without(erased)
            except LedgerError:
                self._erasures_seen = None  # The upkeep looks once the ledger is back.
        deployment.prepare()
        return deployment

    async def drop_erased(self) -> None:
        """Stop serving the learned texts of replies that were erased, by any worker or command."""
        async with self._dropping:
            while replies := (deployment := self.deployment).learned_replies:
                count = await self.async_ledger.run(writes.count_erasures)
                if count == self._erasures_seen:
                    return
                if erased := await self.async_ledger.run(partial(writes.erased, ids=replies)):
                    smaller = await asyncio.to_thread(deployment.without, erased)
                    await asyncio.to_thread(smaller.prepare)
                    if self.deployment is not deployment:  # A reload came first.
                        continue
                    self.swap(smaller)
                self._erasures_seen = count

    def swap(self, deployment: Deployment) -> None:
        """Serve from `deployment`. Requests under way finish on the one that they began with."""
        old, new = self.deployment.config, deployment.config
        for key in _NEED_A_RESTART:
            if getattr(old, key) != getattr(new, key):
                log.warning("A change to `%s` needs a restart.", key)
        self.deployment, self._erasures_seen = deployment, None
        self.engine.cache.ttl = new.cache_ttl

    def task_specs(self) -> dict[str, TaskSpec]:
        return {
            name: TaskSpec(name, setup.task, setup.vocabulary.labels, setup.groups)
            for name, setup in self.deployment.setups.items()
        }

    async def live_figures(self) -> Snapshot:
        """Every task's recall and gaps as the ledger has them now. Raises LedgerError."""
        self.async_ledger.start()
        max_groups = self.deployment.config.limits.groups
        return await self._monitor.snapshot(self.task_specs().values(), max_groups)

    async def classify(
        self,
        setup: Setup,
        request: ClassifyRequest,
        log_fields: Json,
        listener: StreamListener | None = None,
        turn: Turn = AT_ONCE,
    ) -> Decision:
        """Decide `request`, and record it in the ledger, metrics and log, however it ends."""
        meter, ledger_is_failing = Meter(), self.ledger_writer.failing
        try:
            decision = await self.engine.classify(setup, request, meter, listener, turn)
        except BaseException as error:  # The caller has hung up, or Fairshot has a bug.
            cache: CacheResult = "miss" if request.read_cache else "bypass"
            decision = undecided(setup, request, error, meter, cache)
            raise
        finally:
            if ledger_is_failing and not request.replay:
                decision = replace(decision, warnings=decision.warnings | {"ledger_failed"})
            outcome = "replay" if request.replay else decision.outcome
            log_fields |= {"cache": decision.cache, "task": request.task, "outcome": outcome}
            self.traffic.requests(request.task, outcome).inc()
            if not request.replay:
                self._record(setup, request, decision)
        if not (decision.asked or request.replay) and setup.task.ask == "when-unsure":
            self._maybe_spot_check(setup, request, decision)
        return decision

    def _maybe_spot_check(self, setup: Setup, request: ClassifyRequest, answer: Decision) -> None:
        # A slow backend costs checks, and never memory or the places of callers who wait for it.
        room = min(_MAX_SPOT_CHECKS, max(setup.backends[0].config.max_concurrency // 4, 1))
        if random.random() < setup.task.spot_check and len(self._spot_checks) < room:
            check = asyncio.create_task(self._spot_check(setup, request, answer))
            self._spot_checks.add(check)
            check.add_done_callback(self._spot_checks.discard)

    async def _spot_check(self, setup: Setup, request: ClassifyRequest, answer: Decision) -> None:
        """Have the full set-up decide what the pool model answered, and record if they differ."""
        # A cached answer would hide a change of model, and a stored one could outlive an erasure.
        fresh = replace(request, read_cache=False, write_cache=False)
        try:
            full = await self.engine.ask(setup, fresh, Meter())
            cell = full.prediction
            if cell is None or not full.response or setup.is_stand_in(full.response):
                return
            config = self.deployment.config
            self.traffic.observe_spot_check(
                _with_derived(setup, request), agreed=cell == answer.prediction, config=config
            )
            await self.ledger_writer.write_now(lambda row: row.id == request.id)
            await self.async_ledger.run(
                partial(writes.add_spot_check, reply_id=request.id, label=cell, usage=full.usage)
            )
        except Exception as error:  # Nobody awaits it.
            warn_rarely("spot_check", f"A spot check was lost: {describe_error(error)}")

    def _record(self, setup: Setup, request: ClassifyRequest, decision: Decision) -> None:
        request = _with_derived(setup, request)
        self.traffic.observe(request, decision, self.deployment.config)
        store_text = setup.task.store_text
        model = next((each.model for each in setup.backends if each.name == decision.backend), "")
        row = Prediction.of(
            request,
            decision,
            self.signer.text_hash(request.text),
            store_text=store_text,
            model=_NO_BACKEND if setup.task.ask == "never" else model,
            shot_marks=self._shot_marks(setup, decision.shots) if store_text else (),
        )
        self.ledger_writer.add(row)
        self.async_ledger.start()

    def _shot_marks(self, setup: Setup, ids: Sequence[str]) -> list[str]:
        if (mark := self._markers.get(setup.selector)) is None:
            signer, pool = self.signer, {row.id: row for row in setup.selector.pool.examples}
            mark = cache(lambda shot: signer.shot_mark(pool[shot]) if shot in pool else "")
            self._markers[setup.selector] = mark
        return list(map(mark, ids))

    async def close(self) -> None:
        if self._spot_checks:
            _, unfinished = await asyncio.wait(self._spot_checks, timeout=_LAST_CHECKS_SECONDS)
            for check in unfinished:
                check.cancel()
        await self.ledger_writer.close()
        await self.async_ledger.close()
        await self._cache.close()
        await self.deployment.connections.close()


def _with_derived(setup: Setup, request: ClassifyRequest) -> ClassifyRequest:
    """`request` as it is counted. The engine never gets this one, so no answer depends on it."""
    groups = setup.groups.with_derived(request.groups, request.text)
    return request if groups is request.groups else replace(request, groups=groups)
