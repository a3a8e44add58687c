"""Health and metrics."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from fairshot_proxy.ledger.store import LedgerError
from fairshot_proxy.logs import warn_rarely
from fairshot_proxy.routes.edge import visit_of
from fairshot_proxy.service import Service


async def health() -> Response:
    """Answers once the pools, indexes and models are loaded. No backend is called."""
    return JSONResponse({"status": "ok"})


async def metrics(request: Request) -> Response:
    """Prometheus metrics."""
    service = visit_of(request).service
    await service.ledger_writer.flush()
    content = await asyncio.to_thread(generate_latest, _Scrape(service))
    return Response(content, media_type="text/plain; version=0.0.4")


@dataclass(frozen=True)
class _Scrape:
    service: Service

    def collect(self) -> Iterable[Metric]:
        deployment = self.service.deployment
        yield from self.service.traffic.collect()
        up = not self.service.ledger_writer.failing
        try:
            setups = deployment.setups.values()
            yield from self.service.recall.collect(setups, deployment.config.limits.groups)
        except LedgerError as error:
            warn_rarely("ledger_failed", f"Recall cannot be shown. {error}")
            up = False
        yield GaugeMetricFamily("fairshot_ledger_up", "1 if the ledger can be used.", float(up))
