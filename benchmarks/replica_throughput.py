"""What a request costs one worker, Redis and PostgreSQL, with a backend that answers at once.

    python benchmarks/replica_throughput.py

Needs the dev extra, wrk, nginx, Redis and PostgreSQL, and starts each on loopback. Prints the
tables of docs/deployment.md. Size by CPU time: the rate also depends on what else is running.
A second worker gets no requests, and shows what following the shared ledger costs each replica.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import services
from support.proxy import Proxy, served, write_config
from support.upstream import chat

KEY = "benchmark-key"
CONNECTIONS = 32
TARGET_RATE, UTILISATION = 10_000, 0.7
POOL_ROWS = 1000
TEXT_WORDS = 40
REPEATED_TEXTS = 200
FEEDBACK_BATCHES, FEEDBACK_BATCH = 20, 100
WORDS = re.findall(
    r"\w+",
    "my card was charged twice this month and the invoice shows a wrong address please send money "
    "back for lamp that never came after three weeks of waiting I called your office nobody knew",
)
# Name, task, distinct texts (0: every one is new), and the cache result that each must get.
CASES = (
    ("Cache hit", "tickets", REPEATED_TEXTS, "hit"),
    ("Miss, fixed shots", "fixed", 0, "miss"),
    ("Miss, `similarity`", "tickets", 0, "miss"),
)

LOAD = """
local count, task, distinct, prefix = 0
function init(arguments)
  task, distinct, prefix = arguments[1], tonumber(arguments[2]), arguments[3]
end
function request()
  count = count + 1
  local number = distinct > 0 and count % distinct or count
  local headers = {
    ["Authorization"] = "Bearer KEY",
    ["Content-Type"] = "application/json",
    ["X-Fairshot-Group"] = count % 2 == 0 and "English" or "German",
  }
  local body = '{"model": "%s", "messages": [{"role": "user", "content": "%s %d"}]}'
  return wrk.format("POST", "/v1/chat/completions", headers, body:format(task, prefix, number))
end
""".replace("KEY", KEY)


class Backend(services.Server):
    def prepare(self):
        temporary = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (self.folder / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; events {} http { access_log off;"
            + "".join(f"{name}_temp_path {name};" for name in temporary)
            + f"server {{ listen 127.0.0.1:{self.port}; default_type application/json;"
            + f"return 200 '{json.dumps(chat('billing'))}'; }} }}",
            encoding="ascii",
        )

    def command(self):
        nginx = services.program("nginx", also_in=["/usr/sbin"])
        return [nginx, "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]

    def is_ready(self):
        return services.answers(f"http://127.0.0.1:{self.port}")


@dataclass
class Bench:
    worker: Proxy
    bystander: Proxy
    redis: services.Redis
    database: services.Database

    def cpu_seconds(self):
        servers = (self.worker, self.bystander, self.redis, self.database.server)
        return [cpu_of(psutil.Process(server.process.pid)) for server in servers]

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

    def load(self, script, seconds, task, distinct, text):
        wrk = [services.program("wrk"), "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "-s", script]
        command = [*wrk, "--timeout", "30s", self.worker.origin, "--", task, str(distinct), text]
        said = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        if "Non-2xx" in said or "Socket errors" in said:
            sys.exit(f"Some requests failed:\n{said}")
        return float(re.search(r"Requests/sec: +(\S+)", said)[1])

    def lookups(self, result):
        return self.worker.metric("fairshot_cache_lookups_total", result=result) or 0

    def measure_requests(self, script, seconds, task, distinct, result):
        text = some_text()
        for number in range(distinct):
            self.worker.post(f"{text} {number}").raise_for_status()
        self.settle()
        rows, wanted, before = self.rows(), self.lookups(result), self.cpu_seconds()
        rate = self.load(script, seconds, task, distinct, text)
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


def cpu_of(process):
    """Its children's time too, whether they have ended or not."""
    times = process.cpu_times()
    seconds = times.user + times.system + times.children_user + times.children_system
    for child in process.children():
        with suppress(psutil.NoSuchProcess):
            seconds += cpu_of(child)
    return seconds


def some_text():
    return " ".join(random.choices(WORDS, k=TEXT_WORDS))


def start(stack, folder):
    backend, redis = stack.enter_context(Backend()), stack.enter_context(services.Redis())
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
        script = folder / "load.lua"
        script.write_text(LOAD, encoding="ascii")
        bench = start(stack, folder)
        for task in ("fixed", "tickets"):  # Opens the connections, and loads what loads late.
            bench.load(script, 1, task, 0, some_text())
        bench.settle()
        rows, before = bench.rows(), bench.ledger_bytes()

        print("| | A second | Worker, ms | Other worker, ms | Redis, ms | PostgreSQL, ms |")
        print("|---|--:|--:|--:|--:|--:|")
        costs = {}
        for name, *case in CASES:
            rate, costs[name] = bench.measure_requests(script, seconds, *case)
            print_row(name, rate, costs[name])
        rows = bench.rows() - rows
        row, logged = ((b - a) / rows for a, b in zip(before, bench.ledger_bytes(), strict=True))
        print_row(f"Gold label, in lists of {FEEDBACK_BATCH}", *bench.measure_feedback())

        memory = psutil.Process(bench.worker.process.pid).memory_info().rss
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
