"""What Fairshot adds to a request, beside LiteLLM's proxy, TensorZero and a bare forwarder.

    python -m benchmarks.overhead FOLDER...

The folders hold train.csv and dev.csv with text, label and group, and 11,000 rows between them.
Needs the dev extra, nginx and wrk. It keeps the peers and the indexes in the user's cache folder,
and `--prepare` only makes those. Prints the tables behind docs/results.md, and exits with 1 if a
target is missed.

Latency is at one connection and the rate at 32, each the median of three rounds. nginx answers at
once, and shares the cores with wrk and the gateway, which has one worker. A miss or a pool answer
is for a real post with a number added so that none repeats, and hits cycle through 100. Fairshot
checks a key, adds 10 shots from a pool of 10,000, and has its cache, ledger, metrics and request
log on. The pool of 100,000 is made up with texts that join the halves of two posts. LiteLLM checks
a key, has no database and caches in memory. TensorZero only forwards, and checks no key. Every
reply must be a 200, nginx's count of calls must fit the kind of request, and each request to a task
must leave a ledger row.
"""

import argparse
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import astuple
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean, median

from benchmarks.harness import wrk
from benchmarks.harness.servers import HttpServer, InstantBackend
from benchmarks.harness.usage import allow_open_files, machine, private_bytes, resident_bytes
from benchmarks.overhead import peers, tables
from benchmarks.overhead.measuring import (
    IN_FLIGHT,
    Case,
    Figures,
    check_no_warning,
    check_none_starved,
    measure,
)
from benchmarks.overhead.tables import Gateway, Route
from benchmarks.overhead.workload import LARGE_POOL_ROWS, TASK, Workload

_COMPARED_AT_START = (Gateway.FAIRSHOT, Gateway.LITELLM, Gateway.UNCACHED)
_OWN_SERVER = (
    *("FIXED", "STATIC", "POOL_CHARACTERS", "POOL_STATIC", "POOL"),
    *("HYBRID", "HYBRID_LARGE", "HYBRID_STATIC", "HYBRID_STATIC_LARGE"),
)


def gateways(workload: Workload, backend_url: str) -> dict[Gateway, HttpServer]:
    fairshot = partial(workload.fairshot, backend_url)
    alone, hybrid = partial(fairshot, ask="never"), partial(fairshot, retrieval="hybrid")
    return {
        Gateway.FAIRSHOT: fairshot(),
        Gateway.STATIC: fairshot(embedder="static"),
        Gateway.FIXED: fairshot(strategy="representative"),
        Gateway.POOL_CHARACTERS: alone(embedder="none"),
        Gateway.POOL_STATIC: alone(embedder="static"),
        Gateway.POOL: alone(),
        Gateway.HYBRID: hybrid(),
        Gateway.HYBRID_LARGE: hybrid(LARGE_POOL_ROWS),
        Gateway.HYBRID_STATIC: hybrid(embedder="static"),
        Gateway.HYBRID_STATIC_LARGE: hybrid(LARGE_POOL_ROWS, embedder="static"),
        Gateway.LITELLM: peers.LiteLlm(backend_url, cache=True),
        Gateway.UNCACHED: peers.LiteLlm(backend_url, cache=False),
        Gateway.TENSORZERO: peers.TensorZero(backend_url),
        Gateway.FLOOR: peers.Floor(backend_url),
    }


def cases(workload: Workload, servers: dict[Gateway, HttpServer]) -> dict[Route, Case]:
    new, repeated = workload.traffic, partial(workload.traffic, repeated=True)
    fairshot, litellm = servers[Gateway.FAIRSHOT], servers[Gateway.LITELLM]
    tensorzero = new("tensorzero::model_name::mock", root="/openai/v1")
    return {
        Route.HIT: Case(fairshot, repeated(TASK), recorded=True),
        Route.PASSTHROUGH: Case(fairshot, new("mock")),
        Route.SIMILARITY: Case(fairshot, new(TASK), recorded=True),
        **{
            Route[name]: Case(
                servers[Gateway[name]], new(TASK), recorded=True, asks="POOL" not in name
            )
            for name in _OWN_SERVER
        },
        Route.LITELLM_HIT: Case(litellm, repeated("mock")),
        Route.LITELLM_MISS: Case(litellm, new("mock")),
        Route.LITELLM_UNCACHED: Case(servers[Gateway.UNCACHED], new("mock")),
        Route.TENSORZERO: Case(servers[Gateway.TENSORZERO], tensorzero),
        Route.FLOOR: Case(servers[Gateway.FLOOR], new("mock")),
    }


def start_up_seconds(servers: dict[Gateway, HttpServer], rounds: int) -> dict[Gateway, float]:
    """Of restarts, so that indexes are built and code is compiled. In turns, as the loads are."""
    times: dict[Gateway, list[float]] = {name: [] for name in servers}
    for turn, (name, server) in product(range(rounds), servers.items()):
        if turn and name not in _COMPARED_AT_START:
            continue
        server.stop()
        server.start()
        times[name].append(server.start_up_seconds)
    return {name: median(all_) for name, all_ in times.items()}


def help_seconds() -> float:
    command, times = [Path(sys.executable).with_name("fairshot"), "--help"], []
    for _ in range(9):
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    return median(times)


def in_flight(workload: Workload, seconds: int) -> dict[tuple[Route, bool], wrk.Load]:
    """By the route, and whether the first requests were staggered. Each meets a new server."""
    loads = {}
    with peers.SlowBackend(workload.answer) as backend:
        url = f"{backend.origin}/v1"
        for staggered, route in product((True, False), tables.IN_FLIGHT_ROUTES):
            floor = route is Route.FLOOR
            traffic = workload.traffic(TASK if route is Route.FIXED else "mock")
            fixed = workload.fairshot(url, strategy="representative")
            with peers.Floor(url) if floor else fixed as server:
                load = wrk.run(
                    server.origin,
                    traffic,
                    connections=IN_FLIGHT,
                    seconds=seconds,
                    staggered=staggered,
                )
                check_no_warning(server.log)
            check_none_starved(load, IN_FLIGHT)
            loads[route, staggered] = load
    return loads


def compare(workload: Workload, rounds: int, seconds: int) -> tables.Results:
    with ExitStack() as running:
        backend = running.enter_context(InstantBackend(workload.answer))
        servers = gateways(workload, f"{backend.origin}/v1")
        for server in servers.values():
            running.enter_context(server)
        start_up = start_up_seconds(servers, rounds)
        seen: dict[Route, list[Figures]] = {route: [] for route in Route}
        for turn in range(rounds):  # In turns, so that a slow minute spares no one.
            for route, case in cases(workload, servers).items():
                seen[route].append(measure(case, backend, seconds, warming=not turn))
                print(f"{route}: {seen[route][-1].rate:,.0f} a second", file=sys.stderr)
        memory, private_memory = (
            {name: size(server.process.pid) for name, server in servers.items()}
            for size in (resident_bytes, private_bytes)
        )
    return tables.Results(
        figures={
            route: Figures(*map(median, zip(*map(astuple, all_), strict=True)))
            for route, all_ in seen.items()
        },
        rates={route: [it.rate for it in all_] for route, all_ in seen.items()},
        start_up=start_up,
        memory=memory,
        private_memory=private_memory,
        help_seconds=help_seconds(),
        in_flight=in_flight(workload, 3 * seconds),
    )


def prepare(workload: Workload) -> None:
    with InstantBackend(workload.answer) as backend:
        for name, server in gateways(workload, f"{backend.origin}/v1").items():
            with server:
                print(f"{name}: ready in {server.start_up_seconds:.1f} s", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--rounds", type=int, default=3, help="of which the median is shown")
    parser.add_argument("--seconds", type=int, default=3, help="of load in each")
    parser.add_argument("--prepare", action="store_true", help="install and index, and no more")
    options = parser.parse_args()
    allow_open_files(4 * IN_FLIGHT)
    workload = Workload.read(options.folders)
    if options.prepare:
        prepare(workload)
        return
    try:
        results = compare(workload, options.rounds, options.seconds)
    except wrk.LoadError as error:
        sys.exit(str(error))
    words = fmean(len(text.split()) for text in workload.texts)
    print(f"{machine()}. {len(workload.texts):,} texts of {words:.0f} words on average.")
    sys.exit(0 if tables.show(results) else 1)


if __name__ == "__main__":
    main()
