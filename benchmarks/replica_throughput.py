"""What a request costs one worker, Redis and PostgreSQL, with a backend that answers at once.

    python -m benchmarks.replica_throughput

Needs the dev extra, wrk, nginx, Redis and PostgreSQL, and starts each on loopback. Prints the
tables behind docs/deployment.md. Size by CPU time: the rate also depends on what else is running.
A second worker gets no requests, and shows what following the shared ledger costs each replica.
"""

import argparse
import random
import re
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import psutil

from benchmarks.harness import services, usage, wrk
from benchmarks.harness.servers import InstantBackend

# isort: split
from support.proxy import Proxy, served, write_config

KEY = "benchmark-key"
CONNECTIONS = 32
TARGET_RATE, UTILISATION = 10_000, 0.7
POOL_ROWS = 1000
TEXT_WORDS = 40
TEXTS = 200
FEEDBACK_BATCHES, FEEDBACK_BATCH = 20, 100
WORDS = re.findall(
    r"\w+",
    "my card was charged twice this month and the invoice shows a wrong address please send money "
    "back for lamp that never came after three weeks of waiting I called your office nobody knew",
)
# Name, task, and the cache result that each request must get.
CASES = (
    ("Cache hit", "tickets", "hit"),
    ("Miss, fixed shots", "fixed", "miss"),
    ("Miss, `similarity`", "tickets", "miss"),
)


@dataclass
class Bench:
    worker: Proxy
    bystander: Proxy
    redis: services.Redis
    database: services.Database

    def cpu_seconds(self):
        servers = (self.worker, self.bystander, self.redis, self.database.server)
        return [usage.cpu_seconds(server.process.pid) for server in servers]

    def rows(self):
        return self.database.execute("SELECT count(*) FROM predictions")[0][0]

    def settle(self):
        """Wait until both workers' figures hold every request, so that all its work is counted."""

        def is_settled():
            time.sleep(1)
            requests = self.worker.metric("fairshot_requests_total")
            workers = (self.worker, self.bystander)
            return all(it.metric("fairshot_group_predictions") == requests for it in workers)

        services.eventually(is_settled, what="Figures that hold every request")

    def load(self, seconds, task, texts, *, distinct):
        headers = {"Authorization": f"Bearer {KEY}"}
        traffic = wrk.Traffic(task, texts, distinct, groups=("English", "German"), headers=headers)
        return wrk.run(self.worker.origin, traffic, connections=CONNECTIONS, seconds=seconds).rate

    def lookups(self, result):
        return self.worker.metric("fairshot_cache_lookups_total", result=result) or 0

    def measure_requests(self, seconds, task, result):
        texts = [some_text() for _ in range(TEXTS)]
        for text in texts if result == "hit" else ():
            self.worker.post(text).raise_for_status()
        self.settle()
        rows, wanted, before = self.rows(), self.lookups(result), self.cpu_seconds()
        rate = self.load(seconds, task, texts, distinct=result == "miss")
        self.settle()
        after, requests = self.cpu_seconds(), self.rows() - rows
        if (got := self.lookups(result) - wanted) < 0.99 * requests - CONNECTIONS:
            warnings = [it for it in self.worker.log_entries() if it["level"] != "info"]
            sys.exit(f"Only {got:.0f} of {requests} requests were a {result}. {warnings}")
        return rate, [(end - start) / requests for start, end in zip(before, after, strict=True)]

    def measure_feedback(self):
        count = FEEDBACK_BATCHES * FEEDBACK_BATCH
        ids = self.database.execute(
            "SELECT id FROM predictions ORDER BY random() LIMIT %s", [count]
        )
        labels = [{"id": id_, "label": "billing"} for (id_,) in ids]
        before, started = self.cpu_seconds(), time.perf_counter()
        for start in range(0, len(labels), FEEDBACK_BATCH):
            self.worker.feedback(labels[start : start + FEEDBACK_BATCH]).raise_for_status()
        rate = len(labels) / (time.perf_counter() - started)
        for worker in (self.worker, self.bystander):
            services.eventually(lambda it=worker: it.metric("fairshot_group_feedback") == len(ids))
        spent = zip(before, self.cpu_seconds(), strict=True)
        return rate, [(end - start) / len(labels) for start, end in spent]

    def ledger_bytes(self):
        """In the tables with their indexes, and written to the write-ahead log."""
        [sizes] = self.database.execute(
            "SELECT sum(pg_total_relation_size(relid)), pg_current_wal_lsn() - '0/0'"
            " FROM pg_stat_user_tables"
        )
        return [int(size) for size in sizes]

    def entry_bytes(self):
        with self.redis.client() as client:
            return fmean(client.memory_usage(client.randomkey()) for _ in range(100))


def some_text():
    return " ".join(random.choices(WORDS, k=TEXT_WORDS))


def start(stack, folder):
    backend = stack.enter_context(InstantBackend("billing"))
    redis = stack.enter_context(services.Redis())
    database = stack.enter_context(stack.enter_context(services.Postgres()).database())
    pool = [
        (str(row), some_text(), ("billing", "refund")[row % 2], ("English", "German")[row // 2 % 2])
        for row in range(POOL_ROWS)
    ]
    environment = {
        "FAIRSHOT_CACHE_URL": f"{redis.url}?socket_timeout=30",  # A busy machine is no outage.
        "FAIRSHOT_LEDGER_URL": database.url,
        "FAIRSHOT_STATE": str(folder / "state"),
        "FAIRSHOT_SECRET": "a secret for the benchmark",
        "FAIRSHOT_ADMIN_KEYS": KEY,
    }
    workers = []
    for name in ("worker", "bystander"):
        (folder / name).mkdir()
        config = write_config(
            folder / name,
            f"http://127.0.0.1:{backend.port}/v1",
            task='strategy = "similarity"\nk = 10',
            rest='[tasks.fixed]\npool = "pool.csv"\nstrategy = "representative"\nk = 10',
            pool=pool,
        )
        workers.append(stack.enter_context(served(config, env=environment)))
        workers[-1].http.headers.update({"authorization": f"Bearer {KEY}"})
    return Bench(*workers, redis, database)


def print_row(name, rate, costs):
    print(f"| {name} | {rate:,.0f} | " + " | ".join(f"{1000 * it:.3f}" for it in costs) + " |")


def print_sizing(costs, row_bytes, entry_bytes):
    print(
        f"\n| {TARGET_RATE:,} a second of | Workers | Redis cores | PostgreSQL cores "
        "| Ledger, GB a day | Cache, GB an hour |\n|---|--:|--:|--:|--:|--:|"
    )
    for name, *_, result in CASES:
        worker, other, redis, postgres = (TARGET_RATE * it / UTILISATION for it in costs[name])
        ledger = TARGET_RATE * 86_400 * row_bytes / 1e9
        cache = TARGET_RATE * 3600 * entry_bytes / 1e9 if result == "miss" else 0
        cores = f"{ceil(worker + other)} | {redis:.1f} | {postgres:.1f}"
        print(f"| {name} | {cores} | {ledger:.0f} | {cache:.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=int, default=10, help="of load for each case")
    seconds = parser.parse_args().seconds
    random.seed(0)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        bench = start(stack, folder)
        for task in ("fixed", "tickets"):  # Opens the connections, and loads what loads late.
            bench.load(1, task, [some_text()], distinct=True)
        bench.settle()
        rows, before = bench.rows(), bench.ledger_bytes()

        print("| | A second | Worker, ms | Other worker, ms | Redis, ms | PostgreSQL, ms |")
        print("|---|--:|--:|--:|--:|--:|")
        costs = {}
        for name, *case in CASES:
            rate, costs[name] = bench.measure_requests(seconds, *case)
            print_row(name, rate, costs[name])
        rows = bench.rows() - rows
        row, logged = ((b - a) / rows for a, b in zip(before, bench.ledger_bytes(), strict=True))
        print_row(f"Gold label, in lists of {FEEDBACK_BATCH}", *bench.measure_feedback())

        memory = usage.resident_bytes(bench.worker.process.pid)
        entry = bench.entry_bytes()
        print("\n| Stored | Bytes |\n|---|--:|")
        print(f"| Ledger row, with its indexes | {row:,.0f} |")
        print(f"| Write-ahead log for a row | {logged:,.0f} |")
        print(f"| Cache entry | {entry:,.0f} |")
        print(f"| Worker's memory | {memory / 1e6:.0f} million |")
        print_sizing(costs, row, entry)
        print(f"\nLoad average: {psutil.getloadavg()[0]:.1f}, on {psutil.cpu_count()} cores")


if __name__ == "__main__":
    main()
