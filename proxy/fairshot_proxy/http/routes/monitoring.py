"""The routes that operators use: health, metrics and the dashboard."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import Metric
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from fairshot_core.history import Version
from fairshot_core.names import name_key
from fairshot_core.records import DEFAULT_ATTRIBUTE
from fairshot_proxy.dashboard.page import reply
from fairshot_proxy.dashboard.scan import LedgerScan, ScanCache
from fairshot_proxy.dashboard.view import (
    Quality,
    SetupComparison,
    attributes_of,
    headlines,
    panels_of,
    routing_rows,
)
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.http.middleware import context_of
from fairshot_proxy.ledger.records import LedgerError, window_of
from fairshot_proxy.ledger.setups import versions_of
from fairshot_proxy.logs import warn_rarely
from fairshot_proxy.monitoring.figures import LiveFigures
from fairshot_proxy.monitoring.gauges import Snapshot, gauges
from fairshot_proxy.monitoring.traffic import OTHER, SPOT_CHECKS
from fairshot_proxy.service import Service

_REVIEW_PAGES = {"measure": "queue.html", "teach": "queue.html", "decisions": "decisions.html"}


async def health(request: Request) -> Response:
    """Answers once the pools, indexes and models are loaded. No backend is called."""
    return JSONResponse({"status": "ok"})


async def metrics(request: Request) -> Response:
    """Prometheus metrics."""
    service = context_of(request).service
    snapshot = None
    try:
        snapshot = await service.live_figures()
    except LedgerError as error:
        warn_rarely("ledger_failed", f"Recall cannot be shown. {error}")
    content = await asyncio.to_thread(generate_latest, _Scrape(service, snapshot))
    return Response(content, media_type="text/plain; version=0.0.4")


@dataclass(frozen=True)
class _Scrape:
    """The collector for one scrape: the counters, and the gauges of one snapshot."""

    service: Service
    snapshot: Snapshot | None

    def collect(self) -> Iterable[Metric]:
        service, setups = self.service, self.service.deployment.setups
        yield from (counters := list(service.traffic.collect()))
        checks = [
            each.labels
            for family in counters
            if family.name == SPOT_CHECKS
            for each in family.samples
        ]
        yield from gauges(
            {name: setup.task for name, setup in setups.items()},
            self.snapshot,
            stale_rules={name for name, setup in setups.items() if setup.rule_is_stale},
            cascades={name: setup.cascade for name, setup in setups.items()},
            spot_checked={(each["task"], each["attribute"], each["group"]) for each in checks},
            up=self.snapshot is not None and not service.ledger_writer.failing,
            secret_differs=service.async_ledger.secret_differs,
        )


@dataclass(slots=True)
class _DashboardData:
    """As much as the ledger gave."""

    live: LiveFigures | None = None
    scan: LedgerScan | None = None
    ledger_failed: bool = False
    versions: Sequence[Version] = ()


class Dashboard:
    """`GET /dashboard`. It keeps each task's scan between requests."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._scans = ScanCache(service.ledger)

    async def show(self, request: Request) -> Response:
        setups, asked = self._service.deployment.setups, request.query_params.get("task")
        setup = setups.get(asked or next(iter(setups), ""))
        if setup is None:
            return reply("no_task.html", status=404 if asked else 200, tasks=setups, setup=None)
        view = request.query_params.get("view")
        if view in _REVIEW_PAGES:
            live = None
            with suppress(LedgerError):  # The page says so when it asks for its first item.
                live = (await self._service.live_figures()).figures.get(setup.name)
            choices = {"labels": list(setup.vocabulary.labels), "groups": _groups_of(setup, live)}
            values = {"tasks": list(setups), "setup": setup, "view": view, "choices": choices}
            return reply(_REVIEW_PAGES[view], status=200, headers=None, **values)
        found = await self._read(setup)
        return await asyncio.to_thread(_page, request, list(setups), setup, found)

    async def _read(self, setup: Setup) -> _DashboardData:
        found, task = _DashboardData(), self._service.task_specs()[setup.name]
        state = self._service.deployment.config.state
        found.versions = await asyncio.to_thread(versions_of, state, setup.name)
        try:
            found.live = (await self._service.live_figures()).figures.get(setup.name)
            if found.live and found.live.traffic.predictions:
                found.scan = await self._scans.get(task, self._service.deployment.config)
        except LedgerError as error:
            warn_rarely("ledger_failed", f"The dashboard cannot show its figures. {error}")
            found.ledger_failed = True
        return found


def _groups_of(setup: Setup, live: LiveFigures | None) -> dict[str, list[str]]:
    """By attribute, the groups that traffic has had, or that the task or its pool names."""
    known = {
        attribute: [each.group for each in figures.traffic if each.group and each.group != OTHER]
        for attribute, figures in (live.attributes if live else {}).items()
        if attribute not in setup.groups.derived
    }
    listed, pool = setup.task.groups, setup.selector.pool
    if isinstance(listed, dict):
        return known | {name_key(attribute): list(groups) for attribute, groups in listed.items()}
    if listed:
        return {attribute: list(listed) for attribute in known or [DEFAULT_ATTRIBUTE]}
    if not known and len(pool.attributes) == 1:
        return {DEFAULT_ATTRIBUTE: list(setup.groups.in_pool)}
    return known


def _page(request: Request, tasks: list[str], setup: Setup, found: _DashboardData) -> Response:
    attributes = attributes_of(found.live, setup.task) if found.live else []
    by_name = {each.name: each for each in attributes}
    chosen = by_name.get(request.query_params.get("attribute", ""), next(iter(attributes), None))
    quality = Quality.of(found.live) if found.live else None
    periods = found.scan.periods if found.scan else []
    return reply(
        "task.html",
        tasks=tasks,
        setup=setup,
        view="figures",
        now=time.time(),
        window=window_of(setup.task),
        found=found,
        quality=quality,
        headlines=found.live and headlines(found.live, attributes, quality, setup.task),
        attributes=attributes,
        chosen=chosen,
        periods=periods,
        routing=found.scan
        and routing_rows(found.scan, chosen.name if chosen else None, setup.cascade),
        panels=panels_of(chosen, periods, setup.task.min_support) if chosen else [],
        other=OTHER,
        comparison=found.scan and SetupComparison.of(found.scan, chosen.name if chosen else None),
        changes=[each for each in found.versions if each.figures and not each.restores],
    )
