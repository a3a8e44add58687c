"""Running the proxy on uvicorn, in one process or several, and reloading it in place."""

import asyncio
import errno
import os
import signal
import socket
import stat
import sys
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from ipaddress import ip_address
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from weakref import WeakSet

import uvicorn
from starlette.types import ASGIApp

from fairshot_core.config import Config, load_config
from fairshot_core.errors import ConfigError, FairshotError
from fairshot_core.history import reload_signal
from fairshot_core.progress import Progress, no_progress
from fairshot_proxy import runtime
from fairshot_proxy.engine.deployment import Deployment
from fairshot_proxy.http.app import build_app
from fairshot_proxy.http.auth import ApiKeys
from fairshot_proxy.logs import describe_error, log, log_json
from fairshot_proxy.runtime import collect_replaced
from fairshot_proxy.service import Service
from fairshot_selectors.selector import ShotSelector

_POLL_SECONDS = 0.5
_DOUBTFUL_SECONDS = 10
_SHRUNK_TO = 0.9


_DRAIN_SECONDS = 25  # Kubernetes kills a pod 30 s after SIGTERM.
_KEEP_ALIVE_SECONDS = 75  # Longer than load balancers keep an idle connection.
_BACKLOG = 2048
_RESTART_SECONDS = 1


@dataclass(frozen=True, kw_only=True)
class Server:
    """What `fairshot serve` runs."""

    config_path: Path
    host: str = "127.0.0.1"
    port: int = 8000
    workers: int = 1
    reload: bool = False
    no_auth: bool = False
    log_level: str = "info"

    def run(self, progress: Progress, on_ready: Callable[[str, list[str]], None]) -> None:
        """Serve until stopped. `on_ready` gets the address and the tasks' names."""
        runtime.trim_heap_periodically()
        runtime.ignore_sighup()
        runtime.raise_open_file_limit()
        with self._listen() as listener:
            # With several workers this builds each index once, and finds errors before any starts.
            service = self._service(progress)
            host = f"[{self.host}]" if ":" in self.host else self.host
            on_ready(f"http://{host}:{listener.getsockname()[1]}", list(service.deployment.setups))
            log_json(self.log_level)
            if self.workers == 1:
                with suppress(KeyboardInterrupt):
                    uvicorn.Server(self._uvicorn(partial(self._app, service))).run([listener])
                return
            service.ledger.close()
            del service
            runtime.collect_frozen()
            with runtime.shared_metrics():
                runtime.Supervisor(self._uvicorn(self._worker_app), [listener]).run()

    def _listen(self) -> socket.socket:
        place = f"{self.host}:{self.port}"
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
            family, *_, address = found[0]
            guarded = self.no_auth or ApiKeys.from_environment().on
            if not (guarded or ip_address(address[0]).is_loopback):
                raise ConfigError(
                    f"Anyone who can reach {place} could use your backend and read your pool. Set "
                    "FAIRSHOT_API_KEYS, or pass --no-auth if something else guards the port."
                )
            return socket.create_server(address, family=family, backlog=_BACKLOG)
        except (OSError, UnicodeError) as error:
            if getattr(error, "errno", None) == errno.EADDRINUSE:
                raise ConfigError(
                    f"Port {self.port} on {self.host} is already in use. Stop what is listening "
                    "there, or choose another with --port."
                ) from None
            raise ConfigError(
                f"Cannot listen on {place}: {error}. Check --host and --port."
            ) from None

    def _service(self, progress: Progress) -> Service:
        with runtime.freezing_loaded_objects():
            deployment = Deployment(load_config(self.config_path), progress=progress)
            service = Service(deployment)
            service.prepare()
        return service

    def _app(self, service: Service) -> ASGIApp:
        @asynccontextmanager
        async def alongside() -> AsyncIterator[None]:
            async with Reloader(service, self.config_path, self.reload).running():
                yield
            runtime.tidy_up_if_orphaned()

        import_module("scipy.special")  # Or the first scrape would, and hold up requests.
        keys = ApiKeys.from_environment(no_auth=self.no_auth, host=self.host)
        return runtime.GcPacer(build_app(service, keys, alongside))

    def _worker_app(self) -> ASGIApp:
        runtime.trim_heap_periodically()
        runtime.ignore_sighup()
        runtime.stop_with_the_supervisor()
        log_json(self.log_level)
        try:
            return self._app(self._service(no_progress))
        except FairshotError as error:
            log.error("A worker could not start. %s", error)
            # It is tried again while the others serve on. Uvicorn's own code would stop them all.
            time.sleep(_RESTART_SECONDS)
            sys.exit(1)

    def _uvicorn(self, factory: Callable[[], ASGIApp]) -> uvicorn.Config:
        return uvicorn.Config(
            factory,
            factory=True,
            workers=self.workers,
            ws="none",
            backlog=_BACKLOG,
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,  # Nothing here asks for the caller's address or scheme.
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
            # Importing a large library can keep a healthy worker from answering for a while.
            timeout_worker_healthcheck=60,
        )


class _FileState(NamedTuple):
    """What tells that a file has changed, or is only half written."""

    modified: int
    size: int
    inode: int
    ends_a_line: bool


class Reloader:
    """Picks up an edited configuration or pool without dropping a request.

    It reloads on SIGHUP, when `learn` or `rollback` asks it to and, with `watch_files`, whenever a
    file changes.
    """

    def __init__(self, service: Service, config_path: Path, watch_files: bool) -> None:
        self._service = service
        self._config_path = config_path
        self._watch_files = watch_files
        self._asked = asyncio.Event()
        self._replaced: WeakSet[ShotSelector] = WeakSet()
        self._collecting: asyncio.Task[None] | None = None
        self._seen: dict[Path, _FileState | None] = {}
        self._note_files(service.deployment.config)
        # Building an index takes a while, and a file that was edited meanwhile has not been read.
        read_at = service.deployment.read_at
        self._seen = {
            path: state if state and state.modified <= read_at else None
            for path, state in self._seen.items()
        }
        self._served = dict(self._seen)
        self._signal = reload_signal(service.deployment.config.state)
        signalled = _stamp(self._signal)
        self._signalled = signalled if signalled and signalled.modified <= read_at else None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Reload as need be, for as long as this is entered."""
        if sys.platform != "win32":
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._asked.set)
        tasks = list(map(asyncio.create_task, (self._reload_when_asked(), self._watch())))
        log.info("Serving.", extra={"fields": {"worker": os.getpid(), "setups": self._setups()}})
        try:
            yield
        finally:
            for task in filter(None, [*tasks, self._collecting]):
                task.cancel()

    async def _reload_when_asked(self) -> None:
        while await self._asked.wait():
            try:
                self._swap(await self._load_settled())
            except Exception as error:  # Whatever is wrong with the new one, the old one serves on.
                cause = str(error) if isinstance(error, FairshotError) else describe_error(error)
                log.error("Not reloaded; still serving the earlier set-up. %s", cause)
                self._service.traffic.reloads("failed").inc()
            else:
                log.info("Reloaded.", extra={"fields": {"setups": self._setups()}})
                self._service.traffic.reloads("ok").inc()
            if self._collecting:
                self._collecting.cancel()
            self._collecting = asyncio.create_task(collect_replaced(self._replaced))

    def _swap(self, deployment: Deployment) -> None:
        self._replaced.update(setup.selector for setup in self._service.deployment.setups.values())
        self._service.swap(deployment)
        self._served = dict(self._seen)

    def _setups(self) -> dict[str, str]:
        return {name: setup.hash for name, setup in self._service.deployment.setups.items()}

    async def _load_settled(self) -> Deployment:
        """Read the files once nobody is writing them, and again if they change meanwhile."""
        while True:
            await self._wait_for_writers()
            self._asked.clear()  # This reading answers every request so far.
            settled = dict(self._seen)
            config = await asyncio.to_thread(load_config, self._config_path)
            self._note_files(config)
            if self._seen.keys() <= settled.keys():  # A newly named pool must settle too.
                previous = self._service.deployment
                deployment = await asyncio.to_thread(Deployment, config, previous=previous)
                if self._stamps() == self._seen:
                    return await asyncio.to_thread(self._service.prepared, deployment)

    async def _wait_for_writers(self) -> None:
        """Return when the files have stayed the same for as long as their state calls for."""
        self._seen, since, told = self._stamps(), time.monotonic(), False
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if (current := self._stamps()) != self._seen:
                self._seen, since = current, time.monotonic()
                continue
            changed = [path for path in current if current[path] != self._served.get(path)]
            held = await asyncio.to_thread(_open_for_writing, changed)
            cut = {path for path in changed if self._looks_cut_off(path, is_held=path in held)}
            # Either sign alone may be innocent: rows get deleted, and editors keep a file open.
            waited = time.monotonic() - since >= _DOUBTFUL_SECONDS
            if not (cut or held) or (waited and not cut & held):
                return
            if not told:
                log.warning("%s may be half written. Waiting for it to settle.", min(cut | held))
                told = True

    def _looks_cut_off(self, path: Path, *, is_held: bool) -> bool:
        """Whether a pool was emptied and refilled, and is now short or ends mid-row."""
        old, new = self._served.get(path), self._seen[path]
        if path == self._config_path or not (old and new):
            return False
        if old.inode != new.inode and not is_held:  # It was renamed into place, and so is whole.
            return False
        return new.size < _SHRUNK_TO * old.size or (old.ends_a_line and not new.ends_a_line)

    def _stamps(self) -> dict[Path, _FileState | None]:
        return {path: _stamp(path) for path in self._seen}

    def _note_files(self, config: Config) -> None:
        named = [(task.pool, task.learned, task.rule) for task in config.tasks.values()]
        paths = [self._config_path, *filter(None, chain.from_iterable(named))]
        self._seen = {path: self._seen.get(path) or _stamp(path) for path in paths}

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            signalled, self._signalled = self._signalled, _stamp(self._signal)
            if signalled != self._signalled or (self._watch_files and self._stamps() != self._seen):
                self._asked.set()


def _stamp(path: Path) -> _FileState | None:
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            file.seek(max(0, status.st_size - 1))
            return _FileState(
                status.st_mtime_ns, status.st_size, status.st_ino, file.read(1) == b"\n"
            )
    except OSError:
        return None


def _open_for_writing(paths: Sequence[Path]) -> set[Path]:
    """The `paths` that a process has open to write. Only Linux tells, and only of one's own."""
    targets = {path.resolve(): path for path in paths}
    found = set()
    for process in Path("/proc").glob("[0-9]*") if targets else ():
        with suppress(OSError):  # It has ended, or is someone else's.
            for descriptor in (process / "fd").iterdir():
                with suppress(OSError):
                    path = targets.get(descriptor.readlink())
                    if path and descriptor.lstat().st_mode & stat.S_IWUSR:
                        found.add(path)
    return found
