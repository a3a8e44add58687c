"""What derived attributes cost, whom they find, and whether tuning on them helps the true groups.

    python -m benchmarks.derived DATA --out DIR [--base-url URL --model NAME] [--seeds N]

DATA holds train.csv, dev.csv and test.csv with a `group` column. `init` and `tune` get them without
it, and only the figures on the test rows read it. With no backend the task has ask = "never".
"""

import argparse
import json
import shutil
import time
from collections import Counter
from contextlib import chdir
from pathlib import Path
from statistics import fmean, quantiles

from benchmarks.tuning_gains import TASK, fairshot, flags
from fairshot_core.derived import DERIVABLE, derive
from fairshot_core.tables import read_table, write_table

UNTUNED = Path("untuned.toml")


def columns(path, *names):
    table = read_table(path)
    return [[row[table.find(name)] for name in names] for row in table.rows]


def cost(texts):
    derive("", DERIVABLE)
    times = []
    for text in texts:
        started = time.thread_time()
        derive(text, DERIVABLE)
        times.append(1000 * (time.thread_time() - started))
    p99 = quantiles(times, n=100)[-1]
    print(f"A text takes {fmean(times):.2f} ms on average, and {p99:.2f} ms at p99.")


def evaluated(config, file):
    return json.loads(fairshot("eval", TASK, file, "--config", config, "--json"))["runs"][0]


def worst_language(test):
    recall = evaluated(UNTUNED, "test.csv")["attributes"]["language"]["recall"]
    languages = {language for cells in recall.values() for language in cells}
    means = {
        language: fmean(cells[language]["recall"] for cells in recall.values() if language in cells)
        for language in languages
    }
    worst = min(means, key=means.get)
    rows = columns(test, "text", "group")
    truly = Counter(
        own for text, own in rows if derive(text, ["language"]).get("language") == worst
    )
    print(
        f"Untuned, the worst of {len(means)} languages is {worst}, at {means[worst]:.1%}: {truly}"
    )


def measure(options):
    for name in ("train.csv", "dev.csv", "test.csv"):
        write_table(Path(name), ("text", "label"), columns(options.data / name, "text", "label"))
    cost([text for [text] in columns(Path("dev.csv"), "text")])
    if not UNTUNED.exists():
        backend = flags(options, "model", "base-url")
        fairshot("init", "--pool", "train.csv", "--task", TASK, "--config", UNTUNED, *backend)
        with UNTUNED.open("a", encoding="utf-8") as file:
            file.write("" if backend else 'ask = "never"\n')
    test = options.data / "test.csv"
    worst_language(test)
    print("| Tuned on | Seed | Macro-F1 | Worst true group's recall | 1-GAP |\n" + "|---" * 5 + "|")
    for name, arguments in {
        "no groups": ["dev.csv"],
        "language": ["dev.csv", "--derive", "language"],
        "all three": ["dev.csv", "--derive", ",".join(DERIVABLE)],
        "the true groups": [options.data / "dev.csv"],
    }.items():
        for seed in range(options.seeds):
            config = shutil.copy(UNTUNED, "tuned.toml")
            fairshot("tune", TASK, *arguments, "--config", config, "--seed", seed, "--write")
            run = evaluated(config, test)
            figures = (run[key] for key in ("macro_f1", "worst_group_recall", "one_minus_gap"))
            print(f"| {name} | {seed} |", *(f"{100 * each:.1f} |" for each in figures), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("--out", type=Path, required=True, help="The folder for all its state.")
    parser.add_argument("--model")
    parser.add_argument("--base-url")
    parser.add_argument("--seeds", type=int, default=1)
    asked = parser.parse_args()
    asked.out.mkdir(parents=True, exist_ok=True)
    with chdir(asked.out):
        measure(asked)
