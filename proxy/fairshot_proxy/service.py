"""The running proxy: what lasts for its whole life, and the deployment that a reload replaces."""

import time

from fairshot_core.names import text_key
from fairshot_proxy.cache import open_cache
from fairshot_proxy.concurrency import MemoryBudget
from fairshot_proxy.engine.deployment import Deployment
from fairshot_proxy.engine.pipeline import Pipeline
from fairshot_proxy.http.auth import ApiKeys
from fairshot_proxy.ledger.background import AsyncLedger, BatchWriter
from fairshot_proxy.ledger.records import Prediction
from fairshot_proxy.ledger.store import Ledger
from fairshot_proxy.logs import log
from fairshot_proxy.monitoring.gauges import Monitor
from fairshot_proxy.monitoring.traffic import TrafficMetrics
from fairshot_proxy.query import Query
from fairshot_proxy.results import Outcome, Trace
from fairshot_proxy.signing import Signer, load_secret
from fairshot_proxy.wire.base import Usage

_NEED_A_RESTART = ("state", "cache_size_bytes", "cache_url", "ledger_url")


class Service:
    def __init__(self, deployment: Deployment, keys: ApiKeys) -> None:
        config = deployment.config
        self.deployment = deployment
        self.keys = keys
        self.secret = load_secret(config.state)
        self.signer = Signer(self.secret)
        self.traffic = TrafficMetrics()
        self.bodies = MemoryBudget()
        cache = open_cache(config)
        self.pipeline = Pipeline(cache, config.cache_ttl, self.traffic.observe_call)
        self.ledger = Ledger(config)
        self.async_ledger = AsyncLedger(
            self.ledger, cache, self.signer, lambda: self.deployment.config
        )
        self.ledger_writer = BatchWriter(
            self.ledger, on_lost=lambda row: self.traffic.lost_rows(row.task).inc()
        )
        self.monitor = Monitor(self.ledger, self.ledger_writer, lambda: self.deployment)

    def prepare(self) -> None:
        """Do all the slow set-up, and raise FairshotError if the proxy could not work."""
        self.async_ledger.prepare()
        self.deployment.prepare()

    def swap(self, deployment: Deployment) -> None:
        """Serve from `deployment`. Requests under way finish on the one that they began with."""
        old, new = self.deployment.config, deployment.config
        for key in _NEED_A_RESTART:
            if getattr(old, key) != getattr(new, key):
                log.warning("A change to `%s` needs a restart.", key)
        self.deployment = deployment
        self.pipeline.ttl = new.cache_ttl

    def record(self, query: Query, trace: Trace, outcome: Outcome) -> None:
        """Count a live request and give it its ledger row, whether or not it was answered."""
        setup, answered = query.setup, trace.answered
        config = self.deployment.config
        self.traffic.observe(query, trace, config.limits.groups)
        hit = trace.cache == "hit"
        saved = query.wire.usage(answered.reply) if answered and hit else Usage()
        row = Prediction(
            id=query.id,
            time=time.time(),
            task=setup.name,
            setup=setup.hash_with(answered.backend) if answered else setup.hash,
            strategy=answered.strategy if answered else query.plan.strategy,
            backend=answered.backend if answered else setup.backends[0].name,
            outcome=outcome,
            label=trace.label,
            groups=query.groups,
            shots=list(answered.shots) if answered else [],
            cache=trace.cache,
            cache_key=trace.cache_key,
            prompt_tokens=trace.usage.prompt,
            completion_tokens=trace.usage.completion,
            saved_prompt_tokens=saved.prompt,
            saved_completion_tokens=saved.completion,
            text_hash=self.signer.text_hash(text_key(query.text)),
            text=query.text if setup.task.store_text else None,
            reference=query.reference,
        )
        self.ledger_writer.add(row)
        self.async_ledger.start()
        if hit:
            self.traffic.observe_hit(row, config.backends.get(row.backend))

    async def close(self) -> None:
        await self.ledger_writer.close()
        await self.async_ledger.close()
        await self.pipeline.cache.close()
        await self.deployment.connections.close()
