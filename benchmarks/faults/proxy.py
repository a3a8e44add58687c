"""The `fairshot serve` that the faults happen to."""

import sqlite3
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from benchmarks.faults import texts
from benchmarks.faults.books import Stored
from benchmarks.faults.watchdog import is_alive, kill
from benchmarks.harness import services
from benchmarks.harness.servers import Fairshot

POOL_ROWS = 150
_USUAL_OPEN_FILES = 1024  # The soft limit in most shells, and under systemd.
_CONFIG = """\
state = "disk/state"
{settings.top_level}

[backends.mock]
model = "mock"
base_url = "http://127.0.0.1:{port}/v1"
timeout = {settings.timeout}

[tasks.{task}]
pool = "pool.csv"
strategy = "{settings.strategy}"
embedder = "{settings.embedder}"
template = "Text: {{text}}\\nAnswer: {{label}}"
"""


@dataclass(frozen=True, kw_only=True)
class Settings:
    workers: int = 1
    strategy: str = "random"
    embedder: str = "all-MiniLM-L6-v2"
    pool_rows: int = POOL_ROWS
    timeout: float = 60
    top_level: str = ""
    environment: Mapping[str, str] = field(default_factory=dict)


class Proxy(Fairshot):
    """All that it writes is under `disk`: its state, its log and its temporary files."""

    folder: Path

    def __init__(self, backend_port: int, settings: Settings) -> None:
        config = _CONFIG.format(settings=settings, port=backend_port, task=texts.TASK)
        super().__init__(config, env=dict(settings.environment))
        self.worker_count = settings.workers
        self._pool_rows = settings.pool_rows
        self._ledger_url = settings.environment.get("FAIRSHOT_LEDGER_URL")
        self._known: frozenset[psutil.Process] = frozenset()

    @property
    def disk(self) -> Path:
        return self.folder / "disk"

    def prepare(self) -> None:
        super().prepare()
        self.write_pool(self._pool_rows)
        self.disk.mkdir()
        (self.folder / "server.log").symlink_to(self.disk / "server.log")
        self.options["env"]["TMPDIR"] = str(self.disk)

    def write_pool(self, rows: int) -> None:
        lines = [
            f"{number},{text},{texts.label_for(text)},{texts.group_for(text)}\n"
            for number, text in enumerate(texts.pool(rows))
        ]
        scratch = self.folder / "pool.new"
        scratch.write_text("".join(["id,text,label,group\n", *lines]), encoding="ascii")
        scratch.replace(self.folder / "pool.csv")

    def command(self) -> list[str | Path]:
        limited = ["sh", "-c", f'ulimit -Sn {_USUAL_OPEN_FILES} && exec "$@"', "sh"]
        return [*limited, *super().command(), "--workers", str(self.worker_count)]

    def stop(self) -> None:
        processes = self.processes()
        super().stop()
        kill(processes)
        services.eventually(lambda: not any(map(is_alive, processes)))

    def processes(self) -> list[psutil.Process]:
        """All that live, orphans too."""
        known = set(self._known)
        if (started := self.process) and started.poll() is None:
            with suppress(psutil.NoSuchProcess):
                first = psutil.Process(started.pid)
                known |= {first, *first.children(recursive=True)}
        self._known = frozenset(filter(is_alive, known))
        return list(self._known)

    def busy_workers(self) -> list[psutil.Process]:
        """Those with a caller on the line, the busiest first."""
        callers = {}
        for process in self.processes():
            with suppress(psutil.Error):
                lines = process.net_connections("tcp4")
                callers[process] = sum(bool(it.raddr) and it.laddr[1] == self.port for it in lines)
        return sorted(filter(callers.get, callers), key=lambda it: -callers[it])

    def stored(self) -> Stored:
        connection: Any
        if self._ledger_url:
            import psycopg

            connection = psycopg.connect(self._ledger_url)
        else:
            path = self.disk / "state" / "ledger.sqlite3"
            connection = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)
        with closing(connection):
            return Stored(
                dict(connection.execute("SELECT id, label FROM predictions").fetchall()),
                dict(connection.execute("SELECT subject, label FROM feedback").fetchall()),
            )
