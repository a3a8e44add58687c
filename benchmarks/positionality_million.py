"""The time and memory that `fairshot positionality` takes on a million ratings, report included.

    python benchmarks/positionality_million.py

Three categories (3, 7 and 40 groups, some people in two) against a label and two scores. Exits 1
if a run needs a minute of CPU time. Linux and macOS only, like score_million.py.
"""

import argparse
import csv
import json
import random
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from score_million import WORDS, run

MOST_SECONDS = 60
CATEGORIES = {"gender": 3, "ethnicity": 7, "country": 40}
TARGETS = ("label", "first_model", "second_model")
SHAPES = [(1000, 20_000), (20_000, 5000), (200_000, 2000)]
"""Items and annotators."""


def write_ratings(path: Path, ratings: int, items: int, annotators: int) -> None:
    chance = random.Random(0)

    def groups(name: str, count: int) -> str:
        sizes = [1 / rank for rank in range(1, count + 1)]
        drawn = chance.choices(range(count), sizes, k=1 + (chance.random() < 0.05))
        return ";".join(f"{name} {number}" for number in drawn)

    people = [[groups(*it) for it in CATEGORIES.items()] for _ in range(annotators)]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["item", "annotator", "rating", "text", *TARGETS, *CATEGORIES])
        for item in range(items):
            text, severity = " ".join(chance.choices(WORDS, k=16)), chance.gauss(0, 1)
            scores = [round(severity + chance.gauss(0, noise), 4) for noise in (0.5, 1)]
            for person in chance.sample(range(annotators), ratings // items):
                rating = min(5, max(1, round(3 + severity + chance.gauss(0, 1))))
                row = [item, person, rating, text, int(severity > 0), *scores, *people[person]]
                writer.writerow(row)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ratings", type=int, default=1_000_000)
    ratings = parser.parse_args().ratings
    if ratings < (most_items := SHAPES[-1][0]):
        parser.error(f"--ratings must be at least {most_items}, one for each item.")
    print("| Items | Annotators | File | CPU time | Wall time | Peak memory |\n" + "|---" * 6 + "|")
    slowest = 0.0
    with TemporaryDirectory() as folder:
        file = Path(folder) / "ratings.csv"
        for items, annotators in SHAPES:
            write_ratings(file, ratings, items, annotators)
            flags = [*(f"--by={it}" for it in CATEGORIES), *(f"--against={it}" for it in TARGETS)]
            cost = run(
                "-m", "fairshot", "positionality", str(file), *flags, "--json", "--out", folder
            )
            counted = json.loads(cost.output)["everyone"][0]["ratings"]
            if counted != ratings // items * items:
                sys.exit(f"Only {counted:,} ratings were counted.")
            print(
                f"| {items:,} | {annotators:,} | {file.stat().st_size / 1e6:.0f} MB "
                f"| {cost.cpu:.1f} s | {cost.wall:.1f} s | {cost.memory / 1e6:,.0f} MB |",
                flush=True,
            )
            slowest = max(slowest, cost.cpu)
    print("\nWithin the limit." if slowest < MOST_SECONDS else "\nOver the limit.")
    return int(slowest >= MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
