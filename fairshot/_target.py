"""The task that rows are replayed through, and the connection to its proxy.

The proxy is either a running one or one that is started inside this process. The evaluator speaks
HTTP to both.
"""

import asyncio
import os
import re
import signal
import threading
from collections.abc import AsyncIterator, Generator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit
from urllib.request import getproxies

import httpx

from fairshot._config import only_task
from fairshot_core.columns import expected_names, require_column
from fairshot_core.config import Columns, Config, TaskConfig
from fairshot_core.datasets import dataset_from
from fairshot_core.errors import ConfigError, RunStoppedError, unknown
from fairshot_core.progress import Progress, no_progress
from fairshot_core.records import Dataset
from fairshot_core.requests import load_template
from fairshot_core.tables import Table, as_table
from fairshot_core.templates import placeholders
from fairshot_evaluator.replay.client import TaskClient, TaskInfo
from fairshot_evaluator.replay.replayer import DEFAULT_CONCURRENCY, Replayer
from fairshot_evaluator.replay.retries import BackendStoppedError
from fairshot_evaluator.runs.predictions import check_dataset

if TYPE_CHECKING:
    from fairshot_proxy.engine.deployment import Deployment
    from fairshot_proxy.service import Service

# The proxy has its own time-out for each backend, and answers when that runs out.
_TIMEOUT = httpx.Timeout(None, connect=5)
_NO_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=None)


@dataclass(frozen=True, slots=True)
class ProxyConnection:
    """An HTTP client for the proxy, and the deployment behind it if that is in this process."""

    http: httpx.AsyncClient
    task: str
    progress: Progress
    deployment: "Deployment | None" = None
    """The proxy's state, or None for a running proxy, which looks after its own models."""

    def prepare(
        self,
        *,
        strategies: Iterable[str] = (),
        backends: Iterable[str] = (),
        calls_backend: bool = True,
    ) -> None:
        """Load the models and indexes for these, or for the task's own. It may take minutes."""
        if self.deployment is None:
            return
        setup, known = self.deployment.setups[self.task], self.deployment.backends
        strategies, names = list(dict.fromkeys(strategies)), list(dict.fromkeys(backends))
        # A task that never asks its backend needs it only for another set-up's sake.
        if not names and (strategies or setup.called_backends):
            names = [setup.backends[0].name]
        for name in names:
            if name not in known:
                raise ConfigError(unknown("backend", name, known))
            if calls_backend:
                known[name].key()
        with _interruptible():
            for name in names:
                # The embedded model's tokenizer decides which shots fit, so it is always needed.
                if calls_backend or known[name].picks_labels:
                    setup.prepare_backend(known[name], self.progress)
            for strategy in strategies or [setup.strategy]:
                setup.prepare_selection(strategy)


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    """A task, and how to reach the proxy that serves it: at `url`, or else in this process."""

    task: str
    config: Config | None = None
    url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    """A key that is always sent to `url`. Without it, a proxy that asks gets an admin key."""
    request: Path | None = None
    """A request file to use in place of the task's own."""
    concurrency: int = DEFAULT_CONCURRENCY

    @property
    def settings(self) -> TaskConfig | None:
        """The task in the local configuration, which a proxy at `url` can do without."""
        if self.url is not None:
            return self.config.tasks.get(self.task) if self.config else None
        if self.config is None:
            raise ConfigError("Give a configuration, or the address of a running proxy.")
        return self.config.task(self.task)

    @property
    def pool(self) -> Path:
        if self.settings is None:
            raise ConfigError(
                f"No fairshot.toml here has the task {self.task!r}, so its pool cannot be "
                "replayed. Name a labelled FILE, or the configuration with --config."
            )
        if self.settings.pool is None:
            raise ConfigError(
                f"The task {self.task!r} has no `pool` file to replay. Name a labelled FILE, or "
                f"learn from reviewed traffic with `fairshot learn {self.task}`."
            )
        return self.settings.pool

    @property
    def runs_folder(self) -> Path:
        return (self.config.state if self.config else Path(".fairshot")) / "runs"

    def read(self, source: Path | Table, asked: Columns | None) -> tuple[Table, Columns]:
        """Read the table, and return it with the task's columns, or the `asked` in their place."""
        task = self.settings
        # Answer columns are left behind: they are part of the gold answer, not of a request.
        roles = set(Columns.model_fields)
        chosen = asked.model_dump(include=roles, exclude_none=True) if asked else {}
        columns = Columns(**(task.columns.model_dump(include=roles) if task else {}) | chosen)
        table = as_table(source, expected=expected_names(columns, task.input if task else None))
        # A file may lack a column of the task's, but never one that was asked for by name.
        for role, names in chosen.items():
            for name in [names] if isinstance(names, str) else names:
                require_column(table, name, remedy=f"Correct --{role}-column.")
        return table, columns

    def input(self, task: TaskInfo) -> str | None:
        """Return the template that makes a text from a row's columns, if it takes several."""
        if self.settings is not None:
            return self.settings.input
        return task.match if task.match and placeholders(task.match) != ["text"] else None

    def dataset(
        self, table: Table, columns: Columns, task: TaskInfo, *, forgiving: bool
    ) -> Dataset:
        """Read a table's labelled rows with the task's labels and groups, and check their size."""
        dataset = dataset_from(
            table,
            columns=columns,
            input=self.input(task),
            labels=task.labels,
            groups=task.groups,
            multi_label=task.multi_label,
            forgiving=forgiving,
        )
        check_dataset(dataset)
        return dataset

    @asynccontextmanager
    async def opened(self, progress: Progress) -> AsyncIterator[tuple[ProxyConnection, Replayer]]:
        """Connect to the proxy, and look the task up there."""
        request = self.request or (self.settings.request if self.settings else None)
        template = load_template(request) if request else None
        url = None if self.url is None else _proxy_root(self.url)
        async with connect(
            self.config,
            url=url,
            api_key=self.api_key,
            spare_key=admin_key() if url and not self.api_key else None,
            task=self.task,
            progress=progress,
        ) as connection:
            client = await TaskClient.open(connection.http, self.task)
            replayer = Replayer(
                client=client, template=template, concurrency=self.concurrency, progress=progress
            )
            yield connection, replayer

    def explained(self, error: RunStoppedError, task: TaskInfo) -> str:
        """Add the backend's address to an error, which the proxy keeps out of its own."""
        if not isinstance(error, BackendStoppedError):
            return str(error)
        own = self.config.backends[task.backend] if self.config and self.url is None else None
        address = f" at {own.base_url.partition('?')[0]}" if own and own.base_url else ""
        return f"{error} The backend is {task.backend!r}: {task.model}{address}."


@asynccontextmanager
async def connect(
    config: Config | None,
    *,
    url: str | None = None,
    api_key: str | None = None,
    spare_key: str | None = None,
    task: str,
    progress: Progress = no_progress,
) -> AsyncIterator[ProxyConnection]:
    """Connect to the proxy at `url`, or else start one for the task in this process.

    No model is loaded yet, so that bad input can be refused first. `api_key` goes with every
    request, and `spare_key` only to a Fairshot that asks for a key.
    """
    headers = {"authorization": f"Bearer {api_key}"} if api_key else {}
    if url is not None:
        async with httpx.AsyncClient(
            base_url=url,
            headers=headers,
            auth=_KeyOnChallenge(spare_key) if spare_key and not httpx.URL(url).userinfo else None,
            timeout=_TIMEOUT,
            limits=_NO_LIMITS,
            # With a transport of ours, httpx would ignore HTTPS_PROXY and its like.
            transport=None if getproxies() else _SmallPools(),
        ) as client:
            yield ProxyConnection(client, task, progress)
        return
    if config is None:
        raise ConfigError("Give a configuration, or the address of a running proxy.")

    from fairshot_proxy.engine.deployment import Deployment
    from fairshot_proxy.service import Service

    deployment = Deployment(only_task(config, task), progress=progress)
    service = Service(deployment)
    try:
        async with client_of(service) as client:
            yield ProxyConnection(client, task, progress, deployment)
    finally:
        await asyncio.shield(service.close())


def client_of(service: "Service") -> httpx.AsyncClient:
    """Return a client for a proxy in this process."""
    from fairshot_proxy.http.app import build_app
    from fairshot_proxy.http.auth import ApiKeys

    # No key is sent: with Fairshot's keys off, it would be taken for the backend's.
    transport = httpx.ASGITransport(build_app(service, ApiKeys()))
    return httpx.AsyncClient(base_url="http://localhost", transport=transport)


def admin_key(variable: str | None = None) -> str | None:
    """Return the first key in `variable`, or else in FAIRSHOT_ADMIN_KEYS."""
    keys = os.environ.get(variable or "FAIRSHOT_ADMIN_KEYS", "").split(",")
    key = next(filter(None, map(str.strip, keys)), None)
    # Neither message names the variable, in case the key itself was typed in its place.
    if key is None and variable is not None:
        raise ConfigError("The variable that --api-key-env names is not set. Put the key in it.")
    if key is not None and not (key.isascii() and key.isprintable()):
        raise ConfigError("The admin key holds a character that HTTP cannot carry. Copy it again.")
    return key


class _SmallPools(httpx.AsyncBaseTransport):
    """Gives each request in flight a pool of connections to itself, and reuses the pools.

    httpx looks at every connection of a pool for each request, which with 32 of them takes longer
    than the proxy does to answer.
    """

    def __init__(self) -> None:
        self._tls = httpx.create_ssl_context()
        self._idle: list[httpx.AsyncHTTPTransport] = []

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if not self._idle:
            self._idle.append(httpx.AsyncHTTPTransport(verify=self._tls, limits=_NO_LIMITS))
        pool = self._idle.pop()
        try:
            return await pool.handle_async_request(request)
        finally:
            self._idle.append(pool)

    async def aclose(self) -> None:
        for pool in self._idle:
            await pool.aclose()


class _KeyOnChallenge(httpx.Auth):
    """Sends a key only once a Fairshot has asked for one.

    That keeps it from a mistyped address, and from a proxy without keys, which would pass it on.
    """

    requires_response_body = True

    def __init__(self, key: str) -> None:
        self._key = key
        self._asked = False

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        if not self._asked:
            response = yield request
            own = "x-fairshot-error-source" not in response.headers
            if not (response.status_code == 401 and own and "FAIRSHOT_" in response.text):
                return
            self._asked = True
        request.headers["authorization"] = f"Bearer {self._key}"
        yield request


@contextmanager
def _interruptible() -> Iterator[None]:
    """Let Ctrl-C stop blocking work, where asyncio would hold it back until the next `await`."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _proxy_root(url: str) -> str:
    """Return the proxy's root, given whichever `base_url` an application uses."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ConfigError("--url needs a full address, such as http://127.0.0.1:8000.")
    return re.sub(r"(/tasks/[^/]+)?(/v1)?/*$", "", url, count=1)
