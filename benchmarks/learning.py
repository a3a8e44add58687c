"""What `fairshot learn` gains on a stream of live requests, and what it costs in calls.

    python benchmarks/learning.py DATA --base-url URL --model NAME --pool pool-3.csv --split test

Each way starts a task with `init`, serves it with `serve`, sends the split's texts in order, and
runs `learn --write` after every 250. No way reads a gold label, except as its reviewer's answer.

- backend: from --pool, with `--from-backend` and no person.
- teach, measure: from the labels' names. A reviewer labels what that queue asks for.
- random: the same, with as many replies chosen at random and labelled through /v1/feedback.

Accuracy is of the replies as they were served. Calls are as a share of the requests.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import httpx
from prometheus_client.parser import text_string_to_metric_families

from fairshot_core.datasets import dataset_from
from fairshot_core.stats import Counts
from fairshot_core.stats.metrics import macro_f1
from fairshot_core.tables import read_table

TASK = "task"
WAYS = ("backend", "teach", "measure", "random")
CONCURRENCY = 8
PATIENCE_SECONDS = 300


@dataclass
class Round:
    """Some requests, and the run of `learn` that follows them."""

    rows: list
    replies: list
    spot_checks: int
    learn_calls: int = 0
    outcome: dict = field(default_factory=dict)

    @property
    def live_calls(self):
        return sum(reply["asked"] and reply["cache"] != "hit" for reply in self.replies)


def parse():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--split", default="dev", help="Files of DATA, such as dev or dev,train.")
    parser.add_argument("--rows", type=int, help="Send only so many. Default: all.")
    parser.add_argument("--pool", default="pool-3.csv", help="Where the way `backend` starts.")
    parser.add_argument("--ways", default="backend,teach,random", help=f"Any of {','.join(WAYS)}.")
    parser.add_argument("--every", type=int, default=250)
    parser.add_argument("--reviews", type=int, default=600, help="Spread evenly over the rounds.")
    parser.add_argument("--review-rounds", type=int, help="Default: all that `learn` follows.")
    parser.add_argument("--max-group-loss", help="Default: that of `learn`.")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def fairshot(folder, *arguments):
    command = [sys.executable, "-m", "fairshot", *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def eventually(found):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := found()):
        if time.monotonic() > deadline:
            raise SystemExit("The proxy did not get there.")
        time.sleep(0.1)
    return value


@contextmanager
def serving(folder):
    log = folder / "serve.log"
    with log.open("wb") as output:
        command = [sys.executable, "-m", "fairshot", "serve", "--port", "0"]
        process = subprocess.Popen(command, cwd=folder, stderr=output)
    try:
        found = eventually(lambda: re.search(r"listening on (\S+)\n", log.read_text("utf-8")))
        with httpx.Client(base_url=found[1], timeout=PATIENCE_SECONDS, trust_env=False) as http:
            yield http
    finally:
        process.terminate()
        process.wait()


def post(http, path, body):
    return http.post(path, json=body).raise_for_status().json()


def classify(http, row):
    body = {"model": TASK, "messages": [{"role": "user", "content": row.text}]}
    body |= {"fairshot": {"group": dict(row.groups)}} if row.groups else {}
    reply = post(http, f"/tasks/{TASK}/v1/chat/completions", body)
    return reply["fairshot"] | {"id": reply["id"]}


def spot_checks_so_far(http):
    """The proxy's own count. A scrape also writes the ledger's waiting rows."""
    time.sleep(0.2)  # No reply waits for its spot check.
    families = text_string_to_metric_families(http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    checks = [each for each in samples if each.name == "fairshot_spot_checks_total"]
    attribute = min((each.labels["attribute"] for each in checks), default=None)
    return int(sum(each.value for each in checks if each.labels["attribute"] == attribute))


def review(http, way, count, unlabelled, draw):
    """Label `count` replies, and take them out of `unlabelled`, which has their gold labels."""
    for _ in range(count):
        if way == "random":
            reply = draw.choice(list(unlabelled))
            post(http, "/v1/feedback", {"id": reply, "label": unlabelled.pop(reply)})
            continue
        asked = {"queue": way, "reviewer": "benchmark"}
        reply = post(http, f"/tasks/{TASK}/review/next", asked)["item"]["id"]
        label = {"queue": way, "id": reply, "label": unlabelled.pop(reply)}
        post(http, f"/tasks/{TASK}/review/label", label)


def run(way, stream, labels, options, folder):
    start = ["--pool", options.data / options.pool] if way == "backend" else ["--labels", labels]
    backend = ["--model", options.model, "--base-url", options.base_url]
    fairshot(folder, "init", "--task", TASK, *start, *backend)
    flags, config, header = [], folder / "fairshot.toml", f"[tasks.{TASK}]\n"
    added = {"backend": "store_text = true\n", "random": 'count_feedback = "representative"\n'}
    config.write_text(config.read_text("utf-8").replace(header, header + added.get(way, "")))
    if way == "backend":
        limit = ["--max-group-loss", options.max_group_loss] if options.max_group_loss else []
        flags = ["--from-backend", *limit]

    batches = [stream[at : at + options.every] for at in range(0, len(stream), options.every)]
    reviewed = 0 if way == "backend" else options.review_rounds or len(batches) - 1
    rounds, unlabelled, draw, checks = [], {}, Random(options.seed), 0
    with serving(folder) as http, ThreadPoolExecutor(CONCURRENCY) as threads:
        for number, rows in enumerate(batches):
            replies = list(threads.map(lambda row: classify(http, row), rows))
            earlier, checks = checks, spot_checks_so_far(http)
            rounds.append(done := Round(rows, replies, checks - earlier))
            unlabelled |= {reply["id"]: row.label for reply, row in zip(replies, rows, strict=True)}
            if number < reviewed:
                due = [options.reviews * turn // reviewed for turn in (number, number + 1)]
                review(http, way, due[1] - due[0], unlabelled, draw)
            if rows is not batches[-1]:
                done.outcome = json.loads(
                    fairshot(folder, "learn", TASK, *flags, "--write", "--json")
                )
                done.learn_calls = done.outcome["backend_calls"]
                old = replies[-1]["setup"]
                if done.outcome["written"]:
                    eventually(lambda old=old: http.get(f"/tasks/{TASK}").json()["setup"] != old)
            print(f"{way} {number + 1}: {described(done)}", file=sys.stderr)
    return rounds


def described(done):
    right = sum(
        reply["label"] == row.label for reply, row in zip(done.replies, done.rows, strict=True)
    )
    step = done.outcome.get("from_backend") or done.outcome.get("from_people") or {}
    said = [step.get("outcome"), step.get("objection"), "with a rule" * step.get("refitted", 0)]
    if compared := step.get("comparison"):
        said.append(f"+{compared['wins']} -{compared['losses']} of {compared['rows']}")
    calls = f"{done.live_calls} + {done.spot_checks} + {done.learn_calls} calls"
    return f"{100 * right / len(done.rows):.1f} right, {calls}, {' '.join(filter(None, said))}"


def line(name, rounds, first):
    """Measure from the request `first` on. A round's other calls are spread over its requests."""
    served, live, checks, learning, seen = [], 0, 0.0, 0.0, 0
    for done in rounds:
        pairs = list(zip(done.rows, done.replies, strict=True))[max(first - seen, 0) :]
        seen, part = seen + len(done.rows), len(pairs) / len(done.rows)
        served += [("all", row.label, reply["label"]) for row, reply in pairs]
        live += Round([], [reply for _, reply in pairs], 0).live_calls
        checks += part * done.spot_checks
        learning += part * done.learn_calls
    right = sum(gold == label for _, gold, label in served)
    counts = right, live + checks + learning, live, checks, learning
    accuracy, *calls = (100 * count / len(served) for count in counts)
    figures = accuracy, 100 * macro_f1(Counts.from_rows(served)), *calls
    return f"| {name} | {len(served):,} | {' | '.join(f'{each:.1f}' for each in figures)} |"


def main():
    options, began = parse(), time.monotonic()
    os.environ["FAIRSHOT_SECRET"] = f"a secret that makes the draws repeatable {options.seed}"
    files = [options.data / f"{name}.csv" for name in options.split.split(",")]
    stream = [row for file in files for row in dataset_from(read_table(file)).examples]
    if "train" in options.split and (options.data / options.pool).exists():
        pooled = {
            row.text for row in dataset_from(read_table(options.data / options.pool)).examples
        }
        stream = [row for row in stream if row.text not in pooled]
    stream = stream[: options.rows]
    labels = ",".join(dataset_from(read_table(options.data / "train.csv")).labels)
    lines = ["| Way | Requests | Accuracy | Macro-F1 | All calls | Live | Spot checks | By learn |"]
    lines.append("|---" * 8 + "|")
    for way in options.ways.split(","):
        with tempfile.TemporaryDirectory() as folder:
            rounds = run(way, stream, labels, options, Path(folder))
        lines.append(line(f"{way}, overall", rounds, 0))
        lines.append(line(f"{way}, last third", rounds, len(stream) * 2 // 3))
    print("\n".join(lines), f"\n\n{time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()
