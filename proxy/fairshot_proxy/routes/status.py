"""Health and metrics."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import Metric
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from fairshot_proxy.ledger.errors import LedgerError
from fairshot_proxy.logs import warn_rarely
from fairshot_proxy.metrics.gauges import gauges
from fairshot_proxy.metrics.monitor import Reading
from fairshot_proxy.routes.edge import visit_of
from fairshot_proxy.service import Service


async def health() -> Response:
    """Answers once the pools, indexes and models are loaded. No backend is called."""
    return JSONResponse({"status": "ok"})


async def metrics(request: Request) -> Response:
    """Prometheus metrics."""
    service = visit_of(request).service
    service.keeper.start()
    reading = None
    try:
        reading = await service.monitor.reading()
    except LedgerError as error:
        warn_rarely("ledger_failed", f"Recall cannot be shown. {error}")
    content = await asyncio.to_thread(generate_latest, _Scrape(service, reading))
    return Response(content, media_type="text/plain; version=0.0.4")


@dataclass(frozen=True)
class _Scrape:
    service: Service
    reading: Reading | None

    def collect(self) -> Iterable[Metric]:
        service = self.service
        yield from service.traffic.collect()
        yield from gauges(
            service.deployment.config.tasks,
            self.reading,
            up=self.reading is not None and not service.ledger_writer.failing,
            secret_differs=service.keeper.secret_differs,
        )
