"""One gateway under one kind of traffic, with checks that it did the work that is claimed."""

import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass

import httpx

from benchmarks.harness import wrk
from benchmarks.harness.servers import Fairshot, HttpServer, InstantBackend
from benchmarks.harness.usage import cpu_seconds

CONNECTIONS = 32
_SETTLING_SECONDS = 1  # What a gateway puts off until after its replies is counted too.


@dataclass(frozen=True)
class Case:
    server: HttpServer
    traffic: wrk.Traffic
    recorded: bool = False
    """Whether each request must leave a row in Fairshot's ledger."""

    @property
    def hits(self) -> bool:
        return not self.traffic.distinct


@dataclass(frozen=True)
class Figures:
    p50: float
    p99: float
    rate: float
    cpu: float
    """The gateway's, in seconds a request."""


def warm(case: Case) -> None:
    """Load what loads late, and fill the cache."""
    if case.hits:
        origin, headers = case.server.origin, case.traffic.headers
        with httpx.Client(base_url=origin, headers=headers, trust_env=False, timeout=60) as http:
            for text in case.traffic.texts:
                http.post(case.traffic.path, json=case.traffic.body(text)).raise_for_status()
    wrk.run(case.server.origin, case.traffic, connections=4, seconds=1)
    time.sleep(_SETTLING_SECONDS)


def measure(case: Case, backend: InstantBackend, seconds: int) -> Figures:
    server, pid = case.server, case.server.process.pid
    warm(case)
    calls, rows, cpu = backend.calls(), _rows(case), cpu_seconds(pid)
    busy = wrk.run(server.origin, case.traffic, connections=CONNECTIONS, seconds=seconds)
    time.sleep(_SETTLING_SECONDS)
    cpu = cpu_seconds(pid) - cpu
    alone = wrk.run(server.origin, case.traffic, connections=1, seconds=max(seconds // 2, 1))
    time.sleep(_SETTLING_SECONDS)

    replies, calls = busy.replies + alone.replies, backend.calls() - calls - 1
    if calls if case.hits else calls < replies:
        raise wrk.LoadError(f"The backend had {calls} calls for {replies} replies.")
    if case.recorded and (rows := _rows(case) - rows) < replies:
        raise wrk.LoadError(f"The ledger has {rows} rows for {replies} replies.")
    return Figures(alone.p50, alone.p99, busy.rate, cpu / busy.replies)


def _rows(case: Case) -> int:
    if not isinstance(case.server, Fairshot):
        return 0
    with closing(sqlite3.connect(case.server.folder / ".fairshot" / "ledger.sqlite3")) as ledger:
        return ledger.execute("SELECT count(*) FROM predictions").fetchone()[0]
