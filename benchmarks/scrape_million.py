"""How long `/metrics` takes with a million rows in the ledger, and what keeping it so costs.

    python benchmarks/scrape_million.py [--rows N] [--database sqlite|postgres]

Every row is in the window and has feedback, which is the most work. The first fiftieth goes through
the ledger's own writer, and SQL copies it, in every table, under new ids, times and texts. The last
fiftieth goes through the writer again, which is timed then, on the full ledger. A real
`fairshot serve` is then scraped, at rest and under load.
Exits 1 if a median scrape takes 100 ms, or if the gauges differ from a recount of all the rows.
PostgreSQL is one that this script starts, on a loopback port.
"""

import argparse
import os
import random
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from math import isclose
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

import psutil
from sqlalchemy import func, insert, literal, select, text, update

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.ledger import label, prediction
from support.proxy import served, write_config
from support.services import Postgres, eventually
from support.upstream import Upstream

from fairshot_core.config import load_config
from fairshot_proxy.ledger import backlog, writes
from fairshot_proxy.ledger.schema import feedback, judgements, loaded_groups, predictions, tallies
from fairshot_proxy.ledger.store import Ledger

MOST_SECONDS = 0.1
LABELS = ["billing", "refund", *(f"label {number}" for number in range(6))]
GROUPS = {"gender": ["f", "m", "x"], "region": [f"region {number}" for number in range(7)]}
POOL = [(str(number), f"example {number}", name) for number, name in enumerate(LABELS)]
BATCH = 2000
PARTS = 50
SPAN = 29 * 86400


class Meter:
    """Wall time, and the CPU time of some processes with all their children."""

    def __init__(self, *pids):
        self.processes = [psutil.Process(pid) for pid in pids]
        self.wall, self.cpu = Counter(), Counter()

    def cpu_now(self):
        total = 0
        for process in self.processes:
            total += sum(process.cpu_times()[:4])
            if process.pid != os.getpid():
                total += sum(map(cpu_of, process.children()))
        return total

    @contextmanager
    def timing(self, name):
        cpu, wall = self.cpu_now(), time.perf_counter()
        yield
        self.wall[name] += time.perf_counter() - wall
        self.cpu[name] += self.cpu_now() - cpu

    def report(self, name, rows):
        wall, cpu = self.wall[name], self.cpu[name]
        print(f"  {name}: {rows / wall:,.0f} rows/s, {cpu / rows * 1e6:.0f} µs of CPU a row")


def cpu_of(process):
    try:
        return sum(process.cpu_times()[:2])
    except psutil.NoSuchProcess:
        return 0


def write(ledger, part, size, start, meter):
    """One part, by the ledger's own code. A tenth of the rows repeat a popular text.

    Ids and texts begin with a part's number. The last part's texts lie among all the others'.
    """
    dice = random.Random(part)
    for first in range(0, size, BATCH):
        rows, golds = [], []
        for number in range(first, min(first + BATCH, size)):
            popular = dice.random() < 0.1
            text_number = dice.randrange(size // 100 + 1) if popular else dice.getrandbits(120)
            golds.append(gold := dice.choice(LABELS))
            row = prediction(
                id=f"fs-{part:02}{number:058x}",
                time=start + SPAN * (part + number / size) / PARTS,
                label=gold if dice.random() < 0.8 else dice.choice(LABELS),
                groups={name: dice.choice(groups) for name, groups in GROUPS.items()},
                shots=[str(dice.randrange(10_000)) for _ in range(10)],
                text_hash=f"{dice.randint(0, part):02}{text_number:030x}",
                cache_key=dice.randbytes(32).hex(),
            )
            rows.append(row)
        items = list(map(label, rows, golds))
        with meter.timing("Writing predictions"):
            writes.add_predictions(ledger, rows)
        with meter.timing("Storing feedback"):
            writes.add_feedback(ledger, items)
        with meter.timing("Settling feedback"):
            backlog.settle(ledger, "tickets", 0)


def copy_first_part(transaction, part):
    for table in (predictions, feedback, judgements):
        [key] = table.primary_key
        changed = {
            key.name: literal(f"fs-{part:02}").concat(func.substr(key, 6)),
            "time": table.c.time + SPAN * part / PARTS,
        }
        if table is not feedback:
            changed["text_hash"] = literal(f"{part:02}").concat(func.substr(table.c.text_hash, 3))
        rows = select(*(changed.get(it.name, it) for it in table.c)).where(key < "fs-01")
        transaction.run(insert(table).from_select(table.c.keys(), rows))


def fill(ledger, count, pids):
    size, start = count // PARTS, time.time() - SPAN
    write(ledger, 0, size, start, Meter())
    for part in range(1, PARTS - 1):
        with ledger.changing() as transaction:
            copy_first_part(transaction, part)
    with ledger.changing() as transaction:
        transaction.run(update(tallies).values(n=tallies.c.n * (PARTS - 1)))
        if pids:
            transaction.run(text("ANALYZE"))  # As autovacuum would have, over the month.
    meter, rest = Meter(os.getpid(), *pids), count - size * (PARTS - 1)
    write(ledger, PARTS - 1, rest, start, meter)
    for name in meter.wall:
        meter.report(name, rest)


def recount(ledger, count):
    """Recall by gender, from the predictions and their feedback alone."""
    made, given = predictions.c, feedback.c
    joined = select(made.text_hash, made.groups, made.label, given.label).order_by(made.id)
    latest, labelled = {}, 0
    for part in range(PARTS):
        first, beyond = f"fs-{part:02}", f"fs-{part + 1:02}"
        own = [(it >= first) & (it < beyond) for it in (made.id, given.subject)]
        with ledger.reading() as transaction:
            rows = transaction.run(joined.where(given.subject == made.id, *own)).all()
        for hashed, groups, said, gold in rows:
            latest[hashed, loaded_groups(groups)["gender"]] = LABELS.index(gold), said == gold
        labelled += len(rows)
    assert labelled == count, f"The ledger has {labelled:,} labelled rows."
    outcomes = Counter((group, LABELS[gold], hit) for (_, group), (gold, hit) in latest.items())
    return {
        (group, gold): (hits := outcomes[group, gold, True]) / (hits + outcomes[group, gold, False])
        for group, gold, _ in outcomes
    }


def timed(action):
    started = time.perf_counter()
    action().raise_for_status()
    return time.perf_counter() - started


def summary(seconds):
    figures = median(seconds), quantiles(seconds, n=100, method="inclusive")[98], max(seconds)
    return "median {:.1f} ms, p99 {:.1f}, slowest {:.1f}".format(*(it * 1000 for it in figures))


@contextmanager
def meanwhile(action, pause):
    """Yields the times that `action` takes, repeated in a thread."""
    seconds, stop = [], threading.Event()

    def repeat():
        while not stop.wait(pause):
            seconds.append(timed(action))

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield seconds
    finally:
        stop.set()
        thread.join()


def scrape(proxy, recalls, count, database_pids):
    """Returns whether the scrapes were quick and right."""
    meter = Meter(proxy.process.pid, *database_pids)

    def get():
        return proxy.http.get("/metrics")

    print(f"  First scrape after a start: {timed(get) * 1000:.1f} ms")
    with meter.timing("scrapes"):
        at_rest = [timed(get) for _ in range(100)]
    series = sum(not line.startswith("#") for line in get().text.splitlines())
    print(
        f"  At rest: {summary(at_rest)}; {meter.cpu['scrapes'] * 10:.1f} ms of CPU; {series} series"
    )
    found = proxy.samples("fairshot_group_recall", attribute="gender")
    shown = {(it.labels["group"], it.labels["label"]): it.value for it in found}
    right = shown.keys() == recalls.keys() and all(isclose(shown[it], recalls[it]) for it in shown)
    right &= proxy.metric("fairshot_group_feedback", attribute="region") == count
    print(f"  The gauges {'equal' if right else 'DIFFER FROM'} a recount of the rows")
    with meter.timing("idle"):
        time.sleep(10)
    print(f"  Upkeep with nothing to do: {meter.cpu['idle'] / meter.wall['idle']:.1%} of a core")

    ids = [proxy.post(f"text {number}").json()["id"] for number in range(1000)]
    with meanwhile(proxy.post, 0.01) as alone:
        time.sleep(5)
    print(f"  Cached requests, alone: {summary(alone)}")
    items, lags = [{"id": it, "label": "billing"} for it in ids], []
    with (
        meanwhile(proxy.post, 0.01) as requests,
        meanwhile(lambda: proxy.feedback(items), 1),
        meanwhile(get, 0.5) as busy,
    ):
        for _ in range(10):
            time.sleep(2)
            lags.append(proxy.metric("fairshot_ledger_lag_seconds"))
    print("  With requests, and 1,000 labels after each second's pause:")
    print(f"    scrapes: {summary(busy)}; the figures lagged by up to {max(lags):.1f} s")
    print(f"    cached requests: {summary(requests)}")
    eventually(lambda: proxy.metric("fairshot_ledger_lag_seconds") == 0)
    return right and max(median(at_rest), median(busy)) < MOST_SECONDS


def age(ledger, count, meter):
    """The oldest 2% leave the window, and are then deleted."""
    edge = time.time() - SPAN * 0.98
    with meter.timing("Leaving the window"):
        backlog.settle(ledger, "tickets", edge)
    with meter.timing("Expiring"):
        writes.expire(ledger, "tickets", edge)
    meter.report("Leaving the window", count * 0.02)
    meter.report("Expiring", count * 0.02)


def measure(kind, count):
    print(f"{kind}, {count:,} rows", flush=True)
    with ExitStack() as stack:
        folder, top, pids = Path(stack.enter_context(TemporaryDirectory())), "", []
        if kind == "postgres":
            server = stack.enter_context(Postgres())
            top, pids = f'ledger_url = "{server.url_of("postgres")}"', [server.process.pid]
        whole = Meter(os.getpid(), *pids)
        cpu_before = whole.cpu_now()
        path = write_config(folder, stack.enter_context(Upstream()).url, top=top, pool=POOL)
        config = load_config(path)
        ledger = stack.enter_context(closing(Ledger(config, timeout=600)))
        fill(ledger, count, pids)
        recalls = recount(ledger, count)
        if pids:
            [[size]] = server.execute("SELECT pg_database_size('postgres')")
        else:
            size = (config.state / "ledger.sqlite3").stat().st_size
        print(f"  Size: {size / count:,.0f} bytes a row", flush=True)
        with served(path, "--log-level", "warning") as proxy:
            passed = scrape(proxy, recalls, count, pids)
        age(ledger, count, Meter(os.getpid(), *pids))
        print(f"  All this took {whole.cpu_now() - cpu_before:.0f} s of CPU time", flush=True)
        return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--database", choices=["sqlite", "postgres"], help="Default: both.")
    options = parser.parse_args()
    if options.rows < PARTS:
        parser.error(f"--rows must be at least {PARTS}.")
    for name in [it for it in os.environ if it.startswith("FAIRSHOT_")]:
        del os.environ[name]  # Never fill a real ledger.
    kinds = [options.database] if options.database else ["sqlite", "postgres"]
    passed = [measure(kind, options.rows) for kind in kinds]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
