"""Picking up an edited configuration or pool without dropping a request."""

import asyncio
import os
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from weakref import WeakSet

from fairshot_core.config import Config, load_config
from fairshot_core.errors import FairshotError
from fairshot_proxy.deployment import Deployment
from fairshot_proxy.garbage import collect_replaced
from fairshot_proxy.logs import described, log
from fairshot_proxy.service import Service
from fairshot_selectors.selector import Selector

_POLL_SECONDS = 0.5


class Reloader:
    def __init__(self, service: Service, config_path: Path, watch_files: bool) -> None:
        self._service = service
        self._config_path = config_path
        self._watch_files = watch_files
        self._asked = asyncio.Event()
        self._replaced: WeakSet[Selector] = WeakSet()
        self._collecting: asyncio.Task[None] | None = None
        self._seen: dict[Path, tuple[int, ...] | None] = {}
        self._note_files(service.deployment.config)
        # Building an index takes a while, and a file that was edited meanwhile has not been read.
        read_at = service.deployment.read_at
        self._seen = {
            path: it if it and it[0] <= read_at else None for path, it in self._seen.items()
        }

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        if sys.platform != "win32":
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._asked.set)
        tasks = [asyncio.create_task(self._reload_when_asked())]
        if self._watch_files:
            tasks.append(asyncio.create_task(self._watch()))
        log.info("Serving.", extra={"fields": {"worker": os.getpid(), "setups": self._setups()}})
        try:
            yield
        finally:
            for task in filter(None, [*tasks, self._collecting]):
                task.cancel()

    async def _reload_when_asked(self) -> None:
        while await self._asked.wait():
            self._asked.clear()
            try:
                self._swap(await asyncio.to_thread(self._load))
            except Exception as error:  # Whatever is wrong with the new one, the old one serves on.
                cause = str(error) if isinstance(error, FairshotError) else described(error)
                log.error("Not reloaded; still serving the earlier set-up. %s", cause)
                self._service.traffic.reloads("failed").inc()
            else:
                log.info("Reloaded.", extra={"fields": {"setups": self._setups()}})
                self._service.traffic.reloads("ok").inc()
            if self._collecting:
                self._collecting.cancel()
            self._collecting = asyncio.create_task(collect_replaced(self._replaced))

    def _swap(self, deployment: Deployment) -> None:
        self._replaced.update(it.selector for it in self._service.deployment.setups.values())
        self._service.swap(deployment)

    def _setups(self) -> dict[str, str]:
        return {name: setup.hash for name, setup in self._service.deployment.setups.items()}

    def _load(self) -> Deployment:
        self._seen = {path: _stamp(path) for path in self._seen}
        config = load_config(self._config_path)
        self._note_files(config)
        deployment = Deployment(config, previous=self._service.deployment)
        deployment.prepare()
        return deployment

    def _note_files(self, config: Config) -> None:
        named = (path for task in config.tasks.values() for path in (task.pool, task.rule) if path)
        paths = [self._config_path, *named]
        self._seen = {path: self._seen.get(path) or _stamp(path) for path in paths}

    async def _watch(self) -> None:
        previous = asked_for = self._seen
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            current = {path: _stamp(path) for path in self._seen}
            # A file that is still being written must first stay the same for one round.
            if current == previous and current not in (self._seen, asked_for):
                asked_for = current
                self._asked.set()
            previous = current


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
