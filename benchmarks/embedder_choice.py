"""What another embedder gains in speed over the default, and costs in macro-F1 and 1-GAP.

    python benchmarks/embedder_choice.py DATA [DATA ...]
    python benchmarks/embedder_choice.py DATA --llm runs/embedders --cap 200

DATA holds train.csv and test.csv. The first form times both embedders, and labels each test text by
the vote of its 10 `similarity` shots. The second gives those shots to the embedded model, through
`fairshot eval`; its answers are cached in the folder, so an interrupted run carries on.
"""

import argparse
import time
from collections import Counter
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tomlkit
from tuning_gains import capped, fairshot

from fairshot_core.config import DEFAULT_EMBEDDER, EMBEDDED_MODEL, STATIC_EMBEDDER, TaskConfig
from fairshot_core.datasets import read_task_file
from fairshot_core.stats import Scoring
from fairshot_core.tables import write_table
from fairshot_evaluator.compare import compare_runs
from fairshot_evaluator.runs import folder as run_folder
from fairshot_evaluator.runs.results import run_from_predictions
from fairshot_evaluator.tuning.sample import SearchSample
from fairshot_selectors.embedders import find_embedder
from fairshot_selectors.questions import NO_LABEL
from fairshot_selectors.reweighing import cell_of
from fairshot_selectors.selector import ShotSelector

SHOTS = 10
TIMED_TEXTS = 500


def parse():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", nargs="+", type=lambda name: Path(name).resolve())
    parser.add_argument("--embedder", default=STATIC_EMBEDDER, help="The one to compare.")
    parser.add_argument("--llm", type=Path, metavar="FOLDER", help="Ask the embedded model.")
    parser.add_argument("--cap", type=int, help="Test rows for each label and group.")
    return parser.parse_args()


def timed(work):
    """Seconds on the clock, and of CPU."""
    started = np.array([time.perf_counter(), time.process_time()])
    work()
    return np.array([time.perf_counter(), time.process_time()]) - started


def voted(name, train, test):
    """The run of the shots' vote, and the cells of its line in the table of speeds."""
    embedder, texts = find_embedder(name), [example.text for example in test.examples]
    embedder.load()
    some = texts[:: -(-len(texts) // TIMED_TEXTS)]
    each = 1000 * timed(lambda: [embedder.embed([text]) for text in some]) / len(some)
    with TemporaryDirectory() as folder:
        selector = ShotSelector(train, embedder=embedder, folder=Path(folder))
        build = timed(lambda: selector.prepare("similarity"))
        plan = selector.plan("similarity", {})
        shots = [selector.select(text, plan, k=SHOTS, seed=0) for text in texts]
    # A tie goes to the label of the nearer shot.
    votes = [Counter(shot.label for shot in own).most_common(1)[0][0] for own in shots]
    speed = ["{:.3f} ({:.3f})".format(*each), "{:.2f} ({:.2f})".format(*build)]
    return run_from_predictions(name, test, votes, Scoring(), {}), speed


def replayed(name, data, test, folder):
    folder.mkdir(parents=True, exist_ok=True)
    name = str(Path(name).resolve()) if name != STATIC_EMBEDDER and Path(name).is_dir() else name
    task = {"pool": str(data / "train.csv"), "strategy": "similarity", "k": SHOTS, "embedder": name}
    settings = {"backends": {"model": {"model": EMBEDDED_MODEL}}, "tasks": {"task": task}}
    lines = [
        (example.id, example.text, example.label, example.groups.get("group", ""))
        for example in test.examples
    ]
    with chdir(folder):
        Path("fairshot.toml").write_text(tomlkit.dumps(settings), encoding="utf-8")
        write_table(Path("test.csv"), ("id", "text", "label", "group"), lines)
        fairshot("eval", "task", "test.csv", "--config", "fairshot.toml", "--out", "run")
        return next(run for run in run_folder.load(Path("run")).runs if not run.earlier)


def percent(value, interval, sign=""):
    if interval is None:
        return f"{100 * value:{sign}.1f}"
    low, high = (f"{100 * end:{sign}.1f}" for end in interval)
    return f"{100 * value:{sign}.1f} ({low} to {high})"


def qualities(names, runs, sample):
    """A line for each of two runs, and one for their paired difference."""
    numbers = {label: number for number, label in enumerate(sample.labels)}
    said = [np.array([numbers.get(row.prediction, NO_LABEL) for row in run.rows]) for run in runs]
    f1 = [sample.macro_f1(labels) for labels in said]
    draws = [sample.macro_f1(labels, sample.resamples) for labels in said]
    for name, run, score, drawn in zip(names, runs, f1, draws, strict=True):
        groups = run.figures.first_attribute
        floor = groups.assessment.noise_floor
        yield [
            name,
            percent(score, np.quantile(drawn, [0.025, 0.975])),
            percent(groups.one_minus_gap, groups.one_minus_gap_ci),
            "-" if floor is None else percent(floor, None),
            percent(groups.worst_group_recall, None),
        ]
    gap = next(iter(compare_runs(*runs).changes.one_minus_gap.values()))
    yield [
        "change",
        percent(f1[1] - f1[0], np.quantile(draws[1] - draws[0], [0.025, 0.975]), "+"),
        f"{percent(gap.difference, gap.interval, '+')}, p = {gap.p_value:.3f}",
        "",
        "",
    ]


def print_table(header, lines):
    for cells in (header, ["---"] * len(header), *lines):
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


def measure(data, options):
    train, whole = (
        read_task_file(TaskConfig(pool=data / f"{part}.csv")) for part in ("train", "test")
    )
    test = capped(whole, options.cap)
    embedders = {"default": DEFAULT_EMBEDDER, options.embedder: options.embedder}
    rows = f"{len(test.examples):,} of {len(whole.examples):,} test rows"
    print(f"{data.name}: a pool of {len(train.examples):,}, {rows}\n")
    if options.llm:
        folders = (options.llm / data.name / side for side in ("default", "other"))
        runs = [
            replayed(name, data, test, folder)
            for name, folder in zip(embedders.values(), folders, strict=True)
        ]
    else:
        runs, speeds = zip(*(voted(name, train, test) for name in embedders.values()), strict=True)
        lines = [[name, *speed] for name, speed in zip(embedders, speeds, strict=True)]
        print_table(["Embedder", "ms a text (CPU)", "s to index (CPU)"], lines)
    sample = SearchSample(test.examples, train.labels, Counter(map(cell_of, whole.examples)))
    header = ["Embedder", "Macro-F1", "1-GAP", "Noise floor", "Worst group"]
    print_table(header, qualities(embedders, runs, sample))


if __name__ == "__main__":
    asked = parse()
    for folder in asked.data:
        measure(folder, asked)
