"""The time and memory that `fairshot score` takes on a million rows, beside Fairlearn's.

    python benchmarks/score_million.py

Exits 1 if Fairshot needs 10 s of CPU time or 1 GB, or if its figures differ from the peer's.
Linux and macOS only, since it reads each process's peak memory from `wait4`.
"""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
import time
from dataclasses import dataclass
from math import isclose
from pathlib import Path
from tempfile import TemporaryDirectory

MOST_SECONDS = 10
MOST_BYTES = 10**9
LABELS = [f"label {number}" for number in range(8)]
WORDS = [f"w{number}x" for number in range(5000)]
PLAIN = ("label", "prediction", "gender")
FULL = ("id", "text", "label", "prediction", "gender", "region")

# Point figures only: no interval, no test, and no repeats set aside.
PEER = """
import json, sys
import pandas as pd
from fairlearn.metrics import MetricFrame
from sklearn.metrics import accuracy_score, f1_score

file, *attributes = sys.argv[1:]
rows = pd.read_csv(file)
crossed = [[name] for name in attributes] + [attributes] * (len(attributes) > 1)
gaps = [
    MetricFrame(
        metrics=accuracy_score, y_true=rows.label, y_pred=rows.prediction,
        sensitive_features=rows[names], control_features=rows.label,
    ).difference().max()
    for names in crossed
]
print(json.dumps([f1_score(rows.label, rows.prediction, average="macro"), *(1 - g for g in gaps)]))
"""


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    memory: int
    output: str


def write_rows(path: Path, columns: tuple[str, ...], rows: int) -> None:
    """Row by row, because a child's peak memory starts from its parent's."""
    chance = random.Random(0)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        for number in range(rows):
            label = chance.choice(LABELS)
            row = {
                "id": number,
                "text": " ".join(chance.choices(WORDS, k=16)) if "text" in columns else "",
                "label": label,
                "prediction": label if chance.random() < 0.8 else chance.choice(LABELS),
                "gender": chance.choice(["f", "m", "x"]),
                "region": chance.choice(["north", "east", "south", "west"]),
            }
            writer.writerow(row)


def run(*arguments: str) -> Cost:
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout is not None
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"The command failed: {' '.join(arguments)}")
    memory = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, memory, output)


def agree(ours: Cost, peer: Cost) -> bool:
    (scored,) = json.loads(ours.output)["runs"]
    by_attribute = scored.get("attributes", {"": scored}).values()
    figures = [scored["macro_f1"], *(each["one_minus_gap"] for each in by_attribute)]
    return all(isclose(*pair) for pair in zip(figures, json.loads(peer.output), strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    print("| File | Tool | CPU time | Wall time | Peak memory |\n" + "|---" * 5 + "|")
    problems = []
    with TemporaryDirectory() as folder:
        file = Path(folder) / "predictions.csv"
        for name, columns in [("one attribute", PLAIN), ("texts and two attributes", FULL)]:
            write_rows(file, columns, rows)
            attributes = columns[columns.index("gender") :]
            groups = (f"--group-column={attribute}" for attribute in attributes)
            ours = run("-m", "fairshot", "score", str(file), "--json", *groups)
            peer = run("-c", PEER, str(file), *attributes)
            for tool, cost in [("Fairshot", ours), ("Fairlearn and scikit-learn", peer)]:
                print(
                    f"| {name}, {file.stat().st_size / 1e6:.0f} MB | {tool} | {cost.cpu:.1f} s "
                    f"| {cost.wall:.1f} s | {cost.memory / 1e6:,.0f} MB |",
                    flush=True,
                )
            if ours.cpu >= MOST_SECONDS or ours.memory >= MOST_BYTES:
                problems.append(f"Over the limit with {name}.")
            if not agree(ours, peer):
                problems.append(f"The figures differ with {name}.")
    print("\n" + ("\n".join(problems) or "Within the limits, and the figures agree."))
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
