"""One gateway under one kind of traffic, with checks that it did the work that is claimed."""

import re
import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx

from benchmarks.harness import wrk
from benchmarks.harness.servers import Fairshot, HttpServer, InstantBackend
from benchmarks.harness.usage import cpu_seconds

CONNECTIONS = 32
IN_FLIGHT = 1000
_SETTLING_SECONDS = 0.6  # What a gateway puts off until after its replies is counted too.


@dataclass(frozen=True)
class Case:
    server: HttpServer
    traffic: wrk.Traffic
    recorded: bool = False
    """Whether each request must leave a row in Fairshot's ledger."""
    asks: bool = True
    """Whether a new text must reach the backend, or else be answered by the pool model."""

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


def measure(case: Case, backend: InstantBackend, seconds: int, *, warming: bool = True) -> Figures:
    server, pid = case.server, case.server.process.pid
    if warming or case.hits:  # LiteLLM's entries expire between rounds.
        warm(case)
    sound = partial(sound_rows, server.folder, hits=case.hits, asks=case.asks)
    recorded = sound if case.recorded else lambda: 0
    calls, rows, cpu = backend.calls(), recorded(), cpu_seconds(pid)
    busy = wrk.run(server.origin, case.traffic, connections=CONNECTIONS, seconds=seconds)
    time.sleep(_SETTLING_SECONDS)
    cpu = cpu_seconds(pid) - cpu
    alone = wrk.run(server.origin, case.traffic, connections=1, seconds=max(seconds // 4, 1))
    time.sleep(_SETTLING_SECONDS)

    replies, calls = busy.replies + alone.replies, backend.calls() - calls - 1
    # LiteLLM's cache drops an entry now and then.
    if calls > replies / 100 if case.hits or not case.asks else calls < replies:
        raise wrk.LoadError(f"The backend had {calls} calls for {replies} replies.")
    if case.recorded and (rows := recorded() - rows) < replies:
        raise wrk.LoadError(f"The ledger has {rows} sound rows for {replies} replies.")
    if isinstance(server, Fairshot):
        check_no_warning(server.log)
    return Figures(alone.p50, alone.p99, busy.rate, cpu / busy.replies)


def sound_rows(folder: Path, *, hits: bool, asks: bool = True) -> int:
    """Rows with a label, shots and the expected cache result. Going without is quicker."""
    sound = "shots != '[]'" if asks else "NOT asked AND confidence > 0"
    query = f"SELECT count(*) FROM predictions WHERE outcome = 'ok' AND {sound} AND cache = ?"
    cache = "hit" if hits else "miss" if asks else "bypass"
    with closing(sqlite3.connect(folder / ".fairshot" / "ledger.sqlite3")) as ledger:
        return ledger.execute(query, [cache]).fetchone()[0]


def check_no_warning(log: str) -> None:
    """A request that could not store its answer, say, gets a 200 all the same."""
    if warned := re.search(r'"level":"warning".*"request_id".*', log):
        raise wrk.LoadError(f"Fairshot warned of a request: {warned[0]}")


def check_none_starved(load: wrk.Load, connections: int) -> None:
    """wrk neither times nor counts a request that is never answered."""
    due = connections * (load.seconds / load.p99 - 2)  # The first and the last may be cut short.
    if load.replies < due:
        raise wrk.LoadError(f"Only {load.replies} replies of {due:.0f}: some connections got none.")
