"""What `fairshot tune` gains on a test split, and whether the shots or the decision rule did it.

    python benchmarks/tuning_gains.py DATA --out runs/gains --budget 2000 --cap 200

DATA holds train.csv, dev.csv and test.csv. The test rows are read only after the choice is made.
Every answer is cached under --out, so an interrupted run carries on.

`--cap` draws that many test rows for each label and group, and macro-F1 is weighted back to the
whole split. Paired tests take the rows as they are. "Answers alone" withholds the model's
probabilities from the same rule. The rows with no LLM use the whole development file.
"""

import argparse
import random
from collections import Counter
from contextlib import chdir, redirect_stdout
from dataclasses import replace
from pathlib import Path
from sys import stderr

import numpy as np
import tomlkit

from fairshot._cli.main import main
from fairshot_core.config import EMBEDDED_MODEL, load_config
from fairshot_core.datasets import read_task_file
from fairshot_core.progress import no_progress
from fairshot_core.stats import Scoring
from fairshot_core.tables import write_table
from fairshot_evaluator.compare import compare_runs
from fairshot_evaluator.runs import folder as run_folder
from fairshot_evaluator.runs.results import run_from_predictions
from fairshot_evaluator.tuning import candidates
from fairshot_evaluator.tuning.sample import SearchSample
from fairshot_selectors.decision.pool_model import PoolModel
from fairshot_selectors.decision.rule import NO_LABEL, read_rule
from fairshot_selectors.reweighing import cell_of
from fairshot_selectors.selector import ShotSelector

TASK = "task"


def parse():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default=EMBEDDED_MODEL)
    parser.add_argument("--base-url")
    parser.add_argument("--setting", action="append", default=[], help="A task key, in TOML.")
    parser.add_argument("--budget", default="3000")
    parser.add_argument("--cap", type=int, help="Test rows for each label and group.")
    parser.add_argument("--only", help="Start from this strategy, and search no other.")
    parser.add_argument("--refit", action="store_true", help="Only fit a rule to `similarity`.")
    parser.add_argument("--against", nargs="*", default=["zero-shot", "similarity", "fair"])
    return parser.parse_args()


def fairshot(*arguments):
    try:
        with redirect_stdout(stderr):
            main([str(argument) for argument in arguments])
    except SystemExit as stopped:
        if stopped.code:
            raise


def configure(name, options):
    backend = {"model": options.model} | (
        {"base_url": options.base_url} if options.base_url else {}
    )
    task = {"pool": str(options.data / "train.csv"), "strategy": options.only or "similarity"}
    task |= tomlkit.parse("\n".join(options.setting)).unwrap()
    settings = {"backends": {"model": backend}, "tasks": {TASK: task}}
    Path(name).write_text(tomlkit.dumps(settings), encoding="utf-8")
    return name


def capped(test, cap):
    order, seen, kept = list(range(len(test.examples))), Counter(), []
    random.Random(0).shuffle(order)
    for row in order:
        seen[cell := cell_of(test.examples[row])] += 1
        if cap is None or seen[cell] <= cap:
            kept.append(row)
    return replace(test, examples=tuple(test.examples[row] for row in sorted(kept)))


def replayed(config, strategy, folder):
    fairshot("eval", TASK, "test.csv", "--config", config, "--strategy", strategy, "--out", folder)
    return [run for run in run_folder.load(Path(folder)).runs if not run.earlier]


def from_answers_alone(rule, unruled, pool_model, test):
    """What the rule makes of the same answers when the backend gives no probabilities."""
    predictions = []
    for row, inputs in zip(
        unruled.rows, zip(*pool_model.scores(test.examples), strict=True), strict=True
    ):
        odds = rule.probabilities(row.prediction, None, inputs) if row.prediction else {None: 1}
        predictions.append(max(odds, key=odds.get))
    return run_from_predictions("tuned, answers alone", test, predictions, Scoring(), {})


def without_llm(pool_model, dev, sample, test):
    """The vote as it is, and the vote and the probe under a rule fitted on the development file."""
    fitted_on = SearchSample(dev.examples, sample.labels, Counter(map(cell_of, dev.examples)))
    vote, both = candidates.without_llm(fitted_on, pool_model)
    inputs = candidates.inputs_without_backend(sample, pool_model)
    for name, scores in ((vote.name, inputs.vote), (both.name, both.rule.scores(inputs))):
        predictions = [sample.labels[place] for place in scores.argmax(axis=1)]
        yield run_from_predictions(name, test, predictions, Scoring(), {})


def row_of(run, sample):
    numbers = {label: number for number, label in enumerate(sample.labels)}
    predicted = np.array([numbers.get(row.prediction, NO_LABEL) for row in run.rows])
    low, high = 100 * np.quantile(sample.macro_f1(predicted, sample.resamples), [0.025, 0.975])
    groups = run.figures.first_attribute
    bounds, floor = groups.assessment.gap_bounds, groups.assessment.noise_floor
    return [
        run.name,
        f"{100 * sample.macro_f1(predicted):.1f} ({low:.1f} to {high:.1f})",
        "{:.1f} ({:.1f} to {:.1f})".format(
            *(100 * share for share in (groups.one_minus_gap, *groups.one_minus_gap_ci))
        ),
        "-" if floor is None else f"{100 * floor:.1f}",
        f"{100 * bounds[0]:.1f} to {100 * bounds[1]:.1f}",
        f"{100 * groups.worst_group_recall:.1f}",
    ]


def measure(options):
    default, tuned = (configure(name, options) for name in ("default.toml", "tuned.toml"))
    search = ["--budget", options.budget, *(["--strategy", options.only] if options.only else [])]
    search += ["--refit"] * options.refit
    fairshot("tune", TASK, options.data / "dev.csv", "--config", tuned, "--write", *search)

    config = load_config(Path(default))
    train, dev, whole = (
        read_task_file(config.task(TASK).model_copy(update={"pool": options.data / f"{split}.csv"}))
        for split in ("train", "dev", "test")
    )
    test = capped(whole, options.cap)
    lines = [
        (example.id, example.text, example.label, example.groups.get("group", ""))
        for example in test.examples
    ]
    write_table(Path("test.csv"), ("id", "text", "label", "group"), lines)
    sample = SearchSample(test.examples, train.labels, Counter(map(cell_of, whole.examples)))

    chosen = load_config(Path(tuned)).task(TASK)
    ours = [
        replace(run, name=f"tuned: {run.name}") for run in replayed(tuned, chosen.strategy, "tuned")
    ]
    folder = config.state / "indexes"
    pool_model = PoolModel(
        ShotSelector(train, embedder=chosen.embedder, folder=folder), no_progress
    )
    if chosen.rule:
        others = [from_answers_alone(read_rule(chosen.rule), ours[1], pool_model, test)]
    else:
        others = []
    others += without_llm(pool_model, dev, sample, test)
    plain = [
        run
        for strategy in options.against
        for run in replayed(default, strategy, f"default-{strategy}")
    ]
    print(f"\n{options.data.name}, {len(test.examples):,} of {len(whole.examples):,} test rows")
    print(
        "| Set-up | Macro-F1 | 1-GAP | Noise floor | True gap | Worst group |\n" + "|---" * 6 + "|"
    )
    for run in [*plain, *reversed(ours), *others]:
        print(f"| {' | '.join(row_of(run, sample))} |")
    pairs = [(run, ours[0]) for run in plain]
    pairs += [(a, b) for a in plain for b in plain if (a.name, b.name) == ("similarity", "fair")]
    for first, second in pairs:
        changes = compare_runs(first, second).changes
        gap = next(iter(changes.one_minus_gap.values()))
        print(
            f"{second.name} against {first.name}, paired test on the rows as they are: "
            f"F1 p = {changes.macro_f1.p_value:.3f}, 1-GAP p = {gap.p_value:.3f}"
        )


if __name__ == "__main__":
    asked = parse()
    asked.out.mkdir(parents=True, exist_ok=True)
    with chdir(asked.out):
        measure(asked)
