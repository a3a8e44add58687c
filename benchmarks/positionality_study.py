"""Check `fairshot positionality` against figures computed from the NLPositionality ratings.

    python benchmarks/positionality_study.py FOLDER

FOLDER holds annotations.csv, the study's ratings, and expected.csv, computed from them with scipy
and the krippendorff package. Exits 1 if a count differs, or r or α by more than 0.005.
"""

import argparse
import csv
import json
import math
import subprocess
import sys
from pathlib import Path

TOLERANCE = 0.005
LEVELS = ("ordinal", "interval", "nominal")
COUNTS = {"ratings": "n_rows", "annotators": "n_annotators", "items": "n_items"}


def measured(folder: Path, task: str, rows: list[dict[str, str]], level: str) -> dict[tuple, dict]:
    command = [
        *(sys.executable, "-m", "fairshot", "positionality", str(folder / "annotations.csv")),
        *(f"--where=task={task}", "--round", f"--alpha-level={level}", "--json"),
        *dict.fromkeys(f"--by={row['attribute']}" for row in rows),
        *dict.fromkeys(f"--against={row['target']}" for row in rows),
    ]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return {(it["category"], it["group"], it["target"]): it for it in json.loads(output)["rows"]}


def distance(ours: float | None, expected: str) -> float:
    if ours is None or not expected:
        return 0 if ours is None and not expected else math.inf
    return abs(ours - float(expected))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    with (folder / "expected.csv").open(encoding="utf-8", newline="") as file:
        expected = list(csv.DictReader(file))
    print("| Task | α | Rows | Largest error in r | In α | In p, relative | Wrong counts |")
    print("|---" * 7 + "|")
    agree = bool(expected)
    for task in dict.fromkeys(row["task"] for row in expected):
        rows = [row for row in expected if row["task"] == task]
        for level in LEVELS:
            ours = measured(folder, task, rows, level)
            pairs = [(ours[row["attribute"], row["group"], row["target"]], row) for row in rows]
            r = max(distance(it["r"], row["pearson_r"]) for it, row in pairs)
            alpha = max(distance(it["alpha"], row[f"alpha_{level}"]) for it, row in pairs)
            p = max(distance(it["p"], row["p_value"]) / float(row["p_value"]) for it, row in pairs)
            wrong = sum(it[a] != int(row[b]) for it, row in pairs for a, b in COUNTS.items())
            print(f"| {task} | {level} | {len(rows)} | {r:.1e} | {alpha:.1e} | {p:.1e} | {wrong} |")
            agree &= max(r, alpha, p) <= TOLERANCE and not wrong
    print(f"\nAll {len(expected)} rows agree." if agree else "\nSome figures differ.")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
