"""What the cascade saves, whether confidence can be believed, and whether the promise holds.

    python benchmarks/cascade.py
    python benchmarks/cascade.py DATA --out runs/cascade --base-url URL --model NAME --split test

Without DATA, it runs the simulation in promise.py. DATA holds train.csv, dev.csv and the split to
measure on, which is read only after `init` and `tune --cascade --write`. Figures on `dev` are
flattered, since the rule was fitted there. Indexes and answers are kept under --out.
"""

import argparse
import json
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import promise
from tuning_gains import TASK, UNTUNED, fairshot, flags

from fairshot._config import edit_task
from fairshot_core.stats import calibration_error
from fairshot_evaluator.runs import folder as run_folder

SUREST = 0.8


def parse():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", nargs="?", type=lambda path: Path(path).resolve())
    parser.add_argument("--out", type=Path, help="The folder for all its state.")
    parser.add_argument("--model", help="Default: the embedded one.")
    parser.add_argument("--base-url")
    parser.add_argument("--pool", default="train.csv", help="A file in DATA. Default: train.csv.")
    parser.add_argument("--split", default="dev", help="The file to measure on. Default: dev.")
    parser.add_argument("--max-group-loss", help="Default: that of `tune`.")
    parser.add_argument("--budget", help="Default: that of `tune`.")
    options = parser.parse_args()
    if options.data and not options.out:
        parser.error("DATA needs --out.")
    return options


def replayed(config, file, ask):
    """Return the run of `eval` under this `ask`. Its folder is new, and the cache is not."""
    variant, folder = Path(shutil.copy(config, f"{ask}.toml")), Path(f"eval-{ask}")
    edit_task(variant, TASK, {"ask": ask}, lambda edited: None)
    shutil.rmtree(folder, ignore_errors=True)
    printed = fairshot("eval", TASK, file, "--config", variant, "--out", folder, "--json")
    [run], [summary] = run_folder.load(folder).runs, json.loads(printed)["runs"]
    return run.rows, summary


def line(name, rows, summary):
    right = np.array([row.prediction == row.label for row in rows])
    confidence = np.array([row.confidence or 0 for row in rows])
    surest = np.argsort(-confidence, kind="stable")[: round(SUREST * len(rows))]
    shares = summary["macro_f1"], summary["backend_share"], right.mean(), right[surest].mean()
    cells = [f"{100 * share:.1f}" for share in shares]
    return f"| {name} | {' | '.join(cells)} | {calibration_error(confidence, right):.3f} |"


def losses(cascade, full):
    """Yield each group's lost share, as requests come and with every label weighted equally."""
    gold = np.array([row.label for row in full])
    pairs = zip(cascade, full, strict=True)
    lost = np.array([ours.prediction != ours.label == other.prediction for ours, other in pairs])
    members = {"All rows": np.ones(len(full), dtype=bool)}
    for attribute, group in sorted({pair for row in full for pair in row.groups.items()}):
        members[group] = np.array([row.groups.get(attribute) == group for row in full])
    for name, own in members.items():
        by_label = [lost[own & (gold == label)].mean() for label in set(gold[own])]
        yield name, lost[own].mean(), np.mean(by_label)


def measure(options):
    if not UNTUNED.exists():
        command = ["init", "--pool", options.data / options.pool, "--task", TASK]
        print(fairshot(*command, "--config", UNTUNED, *flags(options, "model", "base-url")))
    config = Path(shutil.copy(UNTUNED, "tuned.toml"))
    command = ["tune", TASK, options.data / "dev.csv", "--config", config, "--cascade", "--write"]
    tuned = json.loads(fairshot(*command, "--json", *flags(options, "max-group-loss", "budget")))
    found = tuned["cascade"]
    if not found["certified"]:
        raise SystemExit(f"No cascade was certified. These rows lack: {found['missing_rows']}")
    print(f'Chose "{tuned["chosen"]}" after {tuned["requests"]:,} requests. {found["promise"]}')
    print(f"It expects {100 * found['backend_share']:.1f}% of the calls.")

    file = options.data / f"{options.split}.csv"
    names = {"always": "Every call", "when-unsure": "The cascade", "never": "The pool alone"}
    runs = {ask: replayed(config, file, ask) for ask in names}
    print(f"\n{options.data.name}, the {len(runs['always'][0]):,} rows of {file.name}\n")
    print("| Set-up | Macro-F1 | Calls | Accuracy | Of the surest 80% | Calibration error |")
    print("|---" * 6 + "|")
    for ask, run in runs.items():
        print(line(names[ask], *run))
    print("\n| Group | Lost | Lost, with labels weighted equally |\n|---|---|---|")
    for name, plain, even in losses(runs["when-unsure"][0], runs["always"][0]):
        print(f"| {name} | {plain:.3f} | {even:.3f} |")


if __name__ == "__main__":
    asked = parse()
    if asked.data:
        asked.out.mkdir(parents=True, exist_ok=True)
        with chdir(asked.out):
            measure(asked)
    else:
        promise.report()
