"""The running proxy: what lasts for its whole life, and the deployment that a reload replaces."""

import asyncio
import time

from fairshot_core.names import text_key
from fairshot_proxy.access import Keys
from fairshot_proxy.cache.disk import DiskCache
from fairshot_proxy.deployment import Deployment
from fairshot_proxy.ledger.batching import BatchWriter
from fairshot_proxy.ledger.schema import Prediction
from fairshot_proxy.ledger.store import Ledger, LedgerError
from fairshot_proxy.logs import log, warn_rarely
from fairshot_proxy.metrics.recall import RecallGauges
from fairshot_proxy.metrics.traffic import Traffic
from fairshot_proxy.pipeline import Pipeline
from fairshot_proxy.query import Query
from fairshot_proxy.results import Outcome, Trace
from fairshot_proxy.signing import Signer, load_secret


class Service:
    def __init__(self, deployment: Deployment, keys: Keys) -> None:
        config = deployment.config
        self.deployment = deployment
        self.keys = keys
        self.signer = Signer(load_secret(config.state))
        self.traffic = Traffic()
        cache = DiskCache(config.state / "cache", config.cache_size_bytes)
        self.pipeline = Pipeline(cache, config.cache_ttl, self.traffic.observe_call)
        self.ledger = Ledger(config.state / "ledger.sqlite3")
        self.recall = RecallGauges(self.ledger)
        self.ledger_writer = BatchWriter(
            self.ledger, on_lost=lambda row: self.traffic.lost_rows.labels(row.task).inc()
        )

    def prepare(self) -> None:
        """Do all the slow set-up, and raise FairshotError if the proxy could not work."""
        try:
            self.ledger.check()
        except LedgerError as error:
            warn_rarely("ledger_failed", f"Starting without the ledger. {error}")
        self.deployment.prepare()

    def swap(self, deployment: Deployment) -> None:
        """Serve from `deployment`. Requests under way finish on the one that they began with."""
        old, new = self.deployment.config, deployment.config
        if (old.state, old.cache_size_bytes) != (new.state, new.cache_size_bytes):
            log.warning("A change to `state` or `cache_size_bytes` needs a restart.")
        self.deployment = deployment
        self.pipeline.ttl = new.cache_ttl

    def record(self, query: Query, trace: Trace, outcome: Outcome) -> None:
        """Count a live request and give it its ledger row, whether or not it was answered."""
        setup, answered = query.setup, trace.answered
        self.traffic.observe(query, trace, self.deployment.config.limits.groups)
        row = Prediction(
            id=query.id,
            time=time.time(),
            task=setup.name,
            setup=setup.hash,
            strategy=answered.strategy if answered else query.plan.strategy,
            backend=answered.backend if answered else setup.backends[0].name,
            outcome=outcome,
            label=trace.label,
            groups=query.groups,
            shots=list(answered.shots) if answered else [],
            cache=trace.cache,
            prompt_tokens=trace.usage.prompt,
            completion_tokens=trace.usage.completion,
            text_hash=self.signer.text_hash(text_key(query.text)),
            text=query.text if setup.task.store_text else None,
        )
        self.ledger_writer.add(row)

    async def close(self) -> None:
        await self.ledger_writer.close()
        await asyncio.to_thread(self.ledger.close)
        await self.pipeline.cache.close()
        await self.deployment.connections.close()
